"""The outlier detector's interface, on unusual rows and with trusted ones."""

import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils import estimator_checks

from skshrink import OnlineOutlierDetector, OnlineShrinkageCovariance
from tests._outliers.streams import (
    FAULT,
    compute_alarm_rate,
    draw_sensors,
    remove_values,
    stream_rows,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator():
    estimator_checks.check_estimator(OnlineOutlierDetector())
    check = estimator_checks.check_dataframe_column_names_consistency
    check("OnlineOutlierDetector", OnlineOutlierDetector())


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5])
@pytest.mark.parametrize("is_changed", [False, True])
def test_other_false_alarm_rates(rng, rate, is_changed):
    detector = OnlineOutlierDetector(false_alarm_rate=0.01 if is_changed else rate)
    detector.fit(draw_sensors(rng, 500)).set_params(false_alarm_rate=rate)
    detector.partial_fit(draw_sensors(rng, 30_000))
    assert compute_alarm_rate(detector, draw_sensors(rng, 50_000)) == pytest.approx(
        rate, rel=0.35
    )


def test_a_new_false_alarm_rate_applies_at_once(rng):
    X = draw_sensors(rng, 3000)
    detector = OnlineOutlierDetector().fit(X).set_params(false_alarm_rate=0.1)
    assert compute_alarm_rate(detector, X) == pytest.approx(0.1, rel=0.1)
    detector.set_params(false_alarm_rate=0.7)
    for method in detector.predict, detector.partial_fit:
        with pytest.raises(ValueError, match="false_alarm_rate"):
            method(X[:1])


@pytest.mark.parametrize("value", [50, -9999, 1.7e308])
@pytest.mark.parametrize("halflife", [None, 500])
def test_isolated_outliers_barely_change_the_model(rng, value, halflife):
    X = draw_sensors(rng, 2000)
    contaminated = X.copy()
    contaminated[[150, 700, 701, 1500]] = value * FAULT
    expected, actual = (
        OnlineOutlierDetector(halflife=halflife).fit(X[:100]) for _ in range(2)
    )
    expected.partial_fit(X[100:])
    assert stream_rows(actual, contaminated[100:], batch_size=1)[50]
    assert_allclose(actual.score_samples(X), expected.score_samples(X), atol=0.3)
    assert actual.contributions([value * FAULT]).argmax() == 2


@pytest.mark.parametrize("size", [3, 1e300])
@pytest.mark.parametrize("indices", [slice(None, None, 10), slice(200, 250)])
def test_outliers_in_the_first_batch_are_excluded(rng, size, indices):
    X = draw_sensors(rng, 500)
    X[indices] += size * FAULT
    detector = OnlineOutlierDetector().fit(X)
    assert compute_alarm_rate(detector, X[indices]) == 1
    assert compute_alarm_rate(detector, draw_sensors(rng, 2000)) < 0.03
    assert compute_alarm_rate(detector, draw_sensors(rng, 2000) + 1.5 * FAULT) > 0.9


@pytest.mark.parametrize("change", [lambda X: X + 3 * FAULT, lambda X: 3 * X])
@pytest.mark.parametrize("size", [1, 150])
@pytest.mark.parametrize("n_first", [120, 20_000])
def test_trusted_rows_accept_a_new_regime(rng, change, size, n_first):
    detector = OnlineOutlierDetector().fit(draw_sensors(rng, n_first))
    assert stream_rows(detector, change(draw_sensors(rng, 300))).mean() > 0.8
    for rows in np.split(change(draw_sensors(rng, 150)), 150 // size):
        detector.partial_fit(rows, trusted=True)
    assert stream_rows(detector, change(draw_sensors(rng, 1000))).mean() < 0.05
    assert (
        compute_alarm_rate(detector, change(draw_sensors(rng, 100) + 3 * FAULT[::-1]))
        > 0.95
    )


@pytest.mark.parametrize("size", [30, 1e6])
@pytest.mark.parametrize("n_first", [0, 3000])
def test_a_rare_outlier_among_trusted_rows_is_not_learned(rng, size, n_first):
    detector, X = OnlineOutlierDetector(), draw_sensors(rng, 300) + 10 * FAULT
    if n_first:
        detector.fit(draw_sensors(rng, n_first))
    X[5, 1] += size
    detector.partial_fit(X, trusted=True)
    assert compute_alarm_rate(detector, X[6:]) < 0.03
    assert compute_alarm_rate(detector, X + 2 * np.eye(6)[1]) > 0.95


def test_a_minority_regime_among_trusted_rows_is_learned(rng):
    X = draw_sensors(rng, 1000)
    X[::12] += 5 * FAULT
    assert (
        compute_alarm_rate(
            OnlineOutlierDetector().partial_fit(X, trusted=True), X[::12]
        )
        < 0.2
    )


@pytest.mark.parametrize("n_first", [5, 400])
def test_trusted_inliers_give_the_plain_covariance(rng, n_first):
    X = draw_sensors(rng, 500)
    detector = OnlineOutlierDetector().partial_fit(X[:n_first], trusted=True)
    detector.partial_fit(X[n_first:], trusted=True)
    expected = OnlineShrinkageCovariance(shrinkage="nonlinear", target="diagonal").fit(
        X
    )
    assert_allclose(detector.covariance_, expected.covariance_)
    assert_allclose(detector.location_, expected.location_)
    assert_allclose(detector.score_samples(X), -(expected.mahalanobis(X) ** 0.5))


def test_halflife_follows_slow_drift(rng):
    X = draw_sensors(rng, 6000) + np.outer(np.arange(6000) / 1000, FAULT)
    detector = OnlineOutlierDetector(halflife=100).fit(X[:1000])
    assert stream_rows(detector, X[1000:]).mean() < 0.02
    assert compute_alarm_rate(detector, X[:100]) == 1


@pytest.mark.parametrize("value, changed", [(0, 1e-9), (1e6, 1e6 + 1e-3), (0.3, 0.31)])
def test_a_change_in_a_constant_column_is_an_alarm(rng, value, changed):
    X = np.c_[draw_sensors(rng, 600), np.full(600, value)]
    X[77, 6] = 5
    detector = OnlineOutlierDetector().fit(X[:400])
    assert compute_alarm_rate(detector, X[400:] * (1 + 2e-16)) < 0.05
    X[400:, 6] = changed
    assert stream_rows(detector, X[400:], batch_size=1).all()
    assert (detector.contributions(X[400:]).argmax(axis=1) == 6).all()
    assert (
        compute_alarm_rate(detector.partial_fit(X[400:500], trusted=True), X[500:])
        < 0.05
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_breaking_an_exact_relation_is_an_alarm(rng, dtype):
    X = draw_sensors(rng, 3000)
    X = np.c_[X, 1.8 * X[:, 0] + 32, np.zeros(3000)].astype(dtype)
    detector = OnlineOutlierDetector().fit(X[:500])
    assert stream_rows(detector, X[500:]).mean() < 0.02
    assert compute_alarm_rate(detector, X + 0.01 * np.eye(8)[6]) == 1


@pytest.mark.parametrize("n_features, halflife", [(4, 5), (10, 10), (50, 25)])
def test_a_short_halflife_does_not_stop_learning(rng, n_features, halflife):
    X = rng.normal(size=(4000, n_features)) @ rng.normal(size=(n_features, n_features))
    detector = OnlineOutlierDetector(halflife=halflife).fit(X[:500])
    assert stream_rows(detector, X[500:], batch_size=20).mean() < 0.03


def test_missing_values_in_the_first_rows_after_a_constant_history(rng):
    X = np.r_[np.zeros((300, 2)), remove_values(rng, rng.normal(size=(1000, 2)), 0.3)]
    detector = OnlineOutlierDetector(halflife=100).fit(X[:300])
    assert stream_rows(detector, X[300:])[300:].mean() < 0.03


def test_degenerate_rows():
    detector = OnlineOutlierDetector().fit(np.ones((300, 2))).partial_fit([[1, 1]])
    assert detector.predict([[1, 1], [1, 2], [np.nan, 1]]).tolist() == [1, -1, 1]
    for first in ([[1.0, 2.0]], [[np.nan, np.nan]]):
        detector = OnlineOutlierDetector().fit(first).partial_fit(np.empty((0, 2)))
        assert detector.predict([[5, 5]]) == 1
        assert np.isfinite(detector.contributions([[5, 5]])).all()


@pytest.mark.parametrize("fraction", [0, 0.1])
def test_column_scales_do_not_matter(rng, fraction):
    X, scales = (
        remove_values(rng, draw_sensors(rng, 1500), fraction),
        10.0 ** np.r_[-9, 0, 3, 9, 0, 1],
    )
    plain, scaled = (
        OnlineOutlierDetector().fit(Z[:300]).partial_fit(Z[300:]).decision_function(Z)
        for Z in (X, (X + 5) * scales)
    )
    assert_allclose(scaled, plain, atol=1e-6)


def test_contributions_are_squared_conditional_z_scores(rng):
    detector = OnlineOutlierDetector().fit(draw_sensors(rng, 500))
    rows = remove_values(rng, draw_sensors(rng, 30) + 2 * FAULT, 0.2)
    for row, actual in zip(rows, detector.contributions(rows)):
        is_observed = ~np.isnan(row)
        precision = np.linalg.inv(detector.covariance_[is_observed][:, is_observed])
        gradient = precision @ (row - detector.location_)[is_observed]
        assert_allclose(actual[is_observed], gradient**2 / precision.diagonal())
        assert not actual[~is_observed].any()


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_contributions_keep_the_library_and_column_names(rng, make_frame):
    X = draw_sensors(rng, 50)
    frame = make_frame(dict(zip("abcdef", X.T)))
    actual = OnlineOutlierDetector().fit(frame).contributions(frame)
    assert type(actual) is type(frame)
    assert_allclose(actual["c"], OnlineOutlierDetector().fit(X).contributions(X)[:, 2])


def test_contributions_keep_a_pandas_index_and_any_names(rng):
    frame = pd.DataFrame(
        draw_sensors(rng, 50, 3), index=range(100, 150), columns=[7, 7, 3]
    )
    actual = OnlineOutlierDetector().fit(frame).contributions(frame[-2:])
    assert (list(actual.index), list(actual.columns)) == ([148, 149], [7, 7, 3])


def test_an_intermittent_fault_in_a_constant_column_keeps_alarming(rng):
    X = np.c_[draw_sensors(rng, 8000), np.arange(8000) > 1000]
    X[:, 6] *= rng.poisson(0.3, 8000)
    detector = OnlineOutlierDetector().fit(X[:500]).partial_fit(X[500:])
    assert compute_alarm_rate(detector, X[X[:, 6] > 0]) == 1


def test_a_late_sensor_is_learned_and_then_scored(rng):
    X = draw_sensors(rng, 4000)
    X[:, 2] = 1000 + 50 * X[:, 2]
    X[:1000, 2] = X[1500:1600] = np.nan
    detector = OnlineOutlierDetector().fit(X[:500])
    assert stream_rows(detector, X[500:], batch_size=1).mean() < 0.02
    assert compute_alarm_rate(detector, X[3000:] + 100 * FAULT) > 0.95


@pytest.mark.parametrize("fraction", [0.002, 0.05, 0.2])
@pytest.mark.parametrize("n_complete", [0, 500])
@pytest.mark.parametrize("halflife", [None, 200])
def test_missing_values_preserve_tight_relations(rng, fraction, n_complete, halflife):
    X = rng.normal(size=(4000, 3)) @ rng.normal(size=(3, 12))
    X += 0.03 * rng.normal(size=X.shape)
    incomplete = np.r_[X[:n_complete], remove_values(rng, X[n_complete:], fraction)]
    detector = OnlineOutlierDetector(halflife=halflife).fit(incomplete[:500])
    assert stream_rows(detector, incomplete[500:], batch_size=100).mean() < 0.025
    assert compute_alarm_rate(detector, X + 0.3 * np.eye(12)[0]) > 0.9


def test_a_sensor_that_returns_after_many_missing_values_is_learned_again(rng):
    X = draw_sensors(rng, 4000)
    X[500:2500, 2] = np.nan
    X[2500:, 2] += 30
    detector = OnlineOutlierDetector(halflife=100).fit(X[:500])
    assert stream_rows(detector, X[500:]).mean() < 0.025
    assert compute_alarm_rate(detector, X[3500:] + 2 * FAULT) > 0.95


def test_batch_sizes_containers_and_saving_change_nothing(rng):
    X = draw_sensors(rng, 1500).astype(np.float32)
    X[900:1000] += FAULT
    expected = OnlineOutlierDetector().fit(X[:20]).partial_fit(X[20:])
    detector = OnlineOutlierDetector().fit(sparse.csr_array(X[:20]))
    stream_rows(detector, X[20:130], batch_size=1)
    saved = skops.io.dumps(detector)
    detector = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    detector = pickle.loads(pickle.dumps(detector.partial_fit(X[130:950])))
    detector.partial_fit(sparse.csr_array(X[950:]))
    decisions = detector.decision_function(sparse.csr_array(X))
    assert_allclose(decisions, expected.decision_function(X), atol=1e-9)


def test_the_state_stays_small_and_shares_no_memory(rng):
    X = draw_sensors(rng, 150)
    detector = OnlineOutlierDetector().fit(X)
    before, X[:] = joblib.hash(detector), 0
    assert joblib.hash(detector) == before
    detector.partial_fit(draw_sensors(rng, 50_000)).partial_fit(
        draw_sensors(rng, 9000) + FAULT
    )
    assert len(pickle.dumps(detector)) < 100_000


@pytest.mark.parametrize("target", ["diagonal", "identity"])
@pytest.mark.parametrize("rule", ["oas", 0.5])
def test_the_covariance_estimator_sets_the_rule(rng, target, rule):
    X = draw_sensors(rng, 50)
    estimator = OnlineShrinkageCovariance(shrinkage=rule, target=target)
    detector = OnlineOutlierDetector(covariance_estimator=estimator)
    detector.partial_fit(X, trusted=True)
    assert_allclose(detector.covariance_, estimator.fit(X).covariance_)


@pytest.mark.parametrize("target", ["auto", "identity"])
@pytest.mark.parametrize("rule", ["lancewicki", "ledoit_wolf", "oas", 0.01])
def test_other_covariance_estimators(rng, target, rule):
    estimator = OnlineShrinkageCovariance(shrinkage=rule, target=target)
    detector = OnlineOutlierDetector(covariance_estimator=estimator)
    detector.fit(draw_sensors(rng, 500))
    assert stream_rows(detector, draw_sensors(rng, 2000)).mean() < 0.02
    assert compute_alarm_rate(detector, draw_sensors(rng, 100) + 2 * FAULT) > 0.95


@pytest.mark.parametrize(
    "name, value",
    [
        ("false_alarm_rate", 0),
        ("false_alarm_rate", 0.6),
        ("halflife", "long"),
        ("covariance_estimator", "oas"),
        ("covariance_estimator", OnlineShrinkageCovariance(max_rank=2)),
        ("covariance_estimator", OnlineShrinkageCovariance(window=20)),
    ],
)
def test_invalid_parameters_are_named(rng, name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        OnlineOutlierDetector(**{name: value}).fit(draw_sensors(rng, 20))


def test_a_failed_call_changes_nothing(rng):
    table = pd.DataFrame(draw_sensors(rng, 300))
    detector = OnlineOutlierDetector().fit(table)
    expected = detector.decision_function(table)
    with pytest.raises(ValueError, match="same order"):
        detector.partial_fit(table.iloc[:, ::-1])
    with pytest.raises(ValueError, match="infinity"):
        detector.fit([[np.inf]])
    with pytest.raises(ValueError, match="limit is"):
        detector.fit(np.zeros((2, 100_000)))
    with pytest.raises(TypeError, match="trusted"):
        detector.partial_fit(table, trusted="no")
    with pytest.raises(ValueError, match="halflife was changed"):
        detector.set_params(halflife=9).partial_fit(table)
    assert_array_equal(detector.decision_function(table), expected)
