"""Missing values, in learning and in scoring."""

import pickle
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import multivariate_normal

from skshrink import OnlineShrinkageCovariance
from tests._covariance.oracles import (
    RULES,
    assert_close,
    compute_covariance,
    fit_in_batches,
    make_skewed_rows,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def insert_missing(X, fraction, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < fraction, np.nan, X)


def fit_covariance(X, weights=None, **params):
    return OnlineShrinkageCovariance(**params).fit(X, sample_weight=weights)


def assert_same(model, expected, tol=1e-9):
    std_devs = np.sqrt(expected.covariance_.diagonal())
    difference = (model.covariance_ - expected.covariance_) / np.outer(
        std_devs, std_devs
    )
    assert abs(difference).max() < tol
    assert_allclose(model.location_, expected.location_, rtol=tol, atol=tol)
    assert_allclose(model.pair_counts_, expected.pair_counts_, rtol=tol)


COMPLETE = make_skewed_rows(700, 6)
X = insert_missing(COMPLETE, 0.1)
X[:500, 0] = X[650:, 1] = X[40] = np.nan  # a listing, a delisting and a holiday
WEIGHTS = np.random.default_rng(0).choice([0, 0.5, 1, 3], len(X))
WEIGHTS[:2] = 1


def test_without_shrinkage_it_tends_to_the_pairwise_estimate():
    table = pd.DataFrame(insert_missing(make_skewed_rows(20_000, 3), 0.3))
    model = fit_covariance(table, shrinkage=0)
    assert_close(model.covariance_, table.cov().to_numpy(), 0.02)
    assert_close(model.location_, table.mean().to_numpy())
    assert_array_equal(model.pair_counts_, table.notna().T @ (1 * table.notna()))


def test_the_default_nears_the_complete_estimate():
    model, expected = fit_covariance(X), fit_covariance(COMPLETE)
    assert_allclose(model.covariance_.diagonal(), np.nanvar(X, axis=0), rtol=0.1)
    assert abs(model.correlation_ - expected.correlation_)[1:, 1:].max() < 0.06


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("target", ["auto", "identity", "diagonal"])
@pytest.mark.parametrize(
    "extra_params",
    [{}, {"assume_centered": True}, {"halflife": 60}, {"window": 600, "halflife": 300}],
    ids=str,
)
def test_chunking_and_merging_do_not_change_results(rule, target, extra_params):
    params = {"shrinkage": rule, "target": target, **extra_params}
    expected = fit_covariance(X, WEIGHTS, **params)
    assert np.linalg.eigvalsh(expected.covariance_)[0] > 0
    assert_same(
        fit_in_batches(OnlineShrinkageCovariance(**params), X, WEIGHTS, 7), expected
    )
    cuts = [1, 2, 300, 660]
    parts = map(
        lambda *a: fit_covariance(*a, **params),
        np.split(X, cuts),
        np.split(WEIGHTS, cuts),
    )
    assert_same(reduce(OnlineShrinkageCovariance.merge, parts), expected)


@given(
    seed=st.integers(0, 99),
    n_rows=st.integers(2, 40),
    fraction=st.sampled_from([0.05, 0.4, 0.8]),
    offset=st.sampled_from([0, 1e9]),
)
def test_any_missingness_pattern_in_any_order(seed, n_rows, fraction, offset):
    rows = insert_missing(make_skewed_rows(n_rows, 5, seed) + offset, fraction, seed)
    rows[0, :2] = np.nan, offset
    expected = fit_covariance(rows)
    assert np.linalg.eigvalsh(expected.correlation_)[0] > 1e-6
    order = np.random.default_rng(seed).permutation(n_rows)
    parts = (fit_covariance(rows[[i]]) for i in order)
    assert_same(reduce(OnlineShrinkageCovariance.merge, parts), expected)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
@pytest.mark.parametrize("size", [1, 700])
def test_any_scale(scale, size):
    scales = np.array([scale, 1, 1, 1, 1, 1]) if size > 1 else np.full(6, scale)
    params = {"target": "diagonal" if size > 1 else "auto"}
    model = fit_in_batches(OnlineShrinkageCovariance(**params), X * scales, size=size)
    assert_close(
        model.covariance_ / scales / scales[:, None],
        fit_covariance(X, **params).covariance_,
    )


@pytest.mark.parametrize("row", [0, 600])
def test_a_sentinel_distorts_no_other_column(row):
    rows = X.copy()
    rows[row, 2] = 1e12
    model = fit_covariance(rows)
    assert_same(fit_in_batches(OnlineShrinkageCovariance(), rows, size=90), model)
    others = np.ix_(*[[1, 3, 4, 5]] * 2)
    assert_allclose(
        model.covariance_[others], fit_covariance(X).covariance_[others], atol=0.1
    )


def test_counts_equal_repeated_rows_and_small_weights_equal_none():
    counts = np.arange(len(X)) % 3
    assert_same(fit_covariance(X, counts), fit_covariance(X.repeat(counts, axis=0)))
    assert_same(fit_covariance(X, np.full(len(X), 1e-200)), fit_covariance(X))


def test_other_containers_threads_and_saving():
    rows = np.tile(X, (50, 1))
    assert_same(fit_covariance(rows, n_jobs=2), fit_covariance(rows))
    assert_same(fit_covariance(sparse.csr_array(X)), fit_covariance(X))
    assert_same(
        fit_covariance(np.ma.array(COMPLETE, mask=np.isnan(X))), fit_covariance(X)
    )
    model = pickle.loads(pickle.dumps(fit_covariance(X[:300]).partial_fit(X[300:310])))
    assert_same(model.partial_fit(X[310:]), fit_covariance(X))


@pytest.mark.parametrize("params", [{"window": 90}, {"halflife": 9}], ids=str)
def test_the_exact_rule_applies_once_incomplete_rows_have_expired(params):
    model = fit_covariance(X, **params).partial_fit(COMPLETE)
    assert_close(model.covariance_, fit_covariance(COMPLETE, **params).covariance_)


def test_an_all_nan_row_is_ignored():
    model = fit_covariance(np.r_[COMPLETE, np.full((1, 6), np.nan)])
    assert_close(model.covariance_, compute_covariance(COMPLETE))
    assert not fit_covariance(np.full((3, 2), np.nan)).pair_counts_.any()


@pytest.mark.parametrize("n_values", [0, 1, 2, 3])
def test_a_column_of_few_values_does_not_affect_the_others(n_values):
    rows = np.c_[X, np.full(len(X), np.nan)]
    rows[600 : 600 + n_values, 6] = [7, 8, 10][:n_values]
    model, without_column = fit_covariance(rows), fit_covariance(X)
    assert model.pair_counts_[6, 6] == n_values
    assert abs(model.correlation_[:6, :6] - without_column.correlation_).max() < 0.06
    assert abs(model.correlation_[6, :6]).max() < 0.1
    if n_values < 2:
        std_devs = np.sqrt(model.covariance_.diagonal())
        assert std_devs[6] == pytest.approx(np.median(std_devs[:6]), rel=0.1)
        assert model.location_[6] == 7 * n_values


def test_correlations_without_common_rows_are_imputed():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 20))
    rows[:1000, :5] = rows[1000:, 5:10] = np.nan
    model = fit_covariance(rows)
    assert not model.pair_counts_[:5, 5:10].any()
    assert_allclose(model.correlation_, (1 + np.eye(20)) / 2, atol=0.1)


@pytest.mark.parametrize("target", ["auto", "diagonal"])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("removed", [slice(300), slice(500, None), slice(1, None, 2)])
def test_remove(target, weights, removed):
    kept = np.ones(len(X), bool)
    weights = np.ones(len(X)) if weights is None else weights
    kept[removed] = False
    model = fit_covariance(X, weights, target=target).remove(
        X[removed], weights[removed]
    )
    assert_same(model, fit_covariance(X[kept], weights[kept], target=target))
    assert model.n_samples_seen_ == kept.sum()


def test_removing_every_incomplete_row_restores_the_exact_rule():
    model = fit_covariance(COMPLETE).partial_fit(X[:50])
    for row in X[:50]:
        model.remove([row])
    assert_close(model.covariance_, compute_covariance(COMPLETE))


def test_remove_raises_on_unlearned_rows_and_cancellation():
    outlier = [[np.nan, 1e12, 0, 0, 0, 0]]
    for model, rows, cause in [
        (fit_covariance(COMPLETE), X[:1], "no learned row does"),
        (fit_covariance(X[:500]), X[651:660], "other columns"),
        (fit_covariance(X), X[:1] + 1e3, "negative"),
        (fit_covariance(X).partial_fit(outlier), outlier, "cancellation"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.remove(rows)


def test_max_rank_raises_on_missing_values():
    model = fit_covariance(COMPLETE, max_rank=2)
    for method in (model.partial_fit, model.score, model.fit):
        with pytest.raises(ValueError, match=r"NaN.*max_rank"):
            method(X[:1])


@pytest.mark.parametrize(
    "train, params",
    [
        (X, {}),
        (COMPLETE, {"shrinkage": "nonlinear"}),
        (COMPLETE * 1e40, {}),
        (COMPLETE[:, :3] @ COMPLETE[:3], {"shrinkage": 0}),
        (COMPLETE * [0, 1, 1, 1, 1, 1], {"target": "diagonal"}),
    ],
)
def test_a_row_is_scored_by_the_marginal_of_its_columns(train, params):
    model, rows = fit_covariance(train, **params), insert_missing(train[520:600], 0.4)
    rows[:10, :2] = rows[10:20, 1:] = rows[20] = np.nan
    densities, distances = np.zeros((2, len(rows)))
    for i, row in enumerate(rows):
        if (observed := ~np.isnan(row) & (model.covariance_.diagonal() > 0)).any():
            mean = model.location_[observed]
            distribution = multivariate_normal(
                mean, model.covariance_[observed][:, observed], True
            )
            densities[i] = distribution.logpdf(row[observed])
            distances[i] = 2 * (distribution.logpdf(mean) - densities[i])
    assert_close(model.score_samples(rows), densities)
    assert_close(model.score(rows), densities.mean())
    assert_close(model.mahalanobis(rows), distances)
    assert_close([model.mahalanobis([row])[0] for row in rows], distances)


def test_scoring_and_learning_high_dimensional_incomplete_rows_one_by_one():
    rows = make_skewed_rows(310, 128)
    rows[303, 0] = rows[306, 1] = np.nan
    model = fit_covariance(rows[:300])
    for n in range(300, 310):
        assert_close(
            model.mahalanobis(rows[[n]]),
            fit_covariance(rows[:n]).mahalanobis(rows[[n]]),
        )
        model.partial_fit(rows[[n]])


def test_a_fully_decayed_column_has_no_count_at_any_batch_size():
    rows = np.tile(COMPLETE, (3, 1))
    rows[100:, 0] = np.nan
    expected = fit_covariance(rows, halflife=3)
    assert expected.pair_counts_[0, 0] == 0
    assert_same(
        fit_in_batches(OnlineShrinkageCovariance(halflife=3), rows, size=600), expected
    )


@pytest.mark.parametrize("rule", ["lancewicki", "nonlinear"])
def test_pairwise_noise_is_not_taken_for_a_tight_relation(rule):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(900, 3)) @ rng.normal(size=(3, 5))
        rows += 0.1 * rng.normal(size=rows.shape)
        model = fit_covariance(insert_missing(rows[:500], 0.02, seed), shrinkage=rule)
        assert model.mahalanobis(rows[500:]).mean() < 2 * 5


@pytest.mark.parametrize("rule", ["lancewicki", "nonlinear"])
@pytest.mark.parametrize("noise", [0.01, 0.1, 0.3, 1])
@pytest.mark.parametrize("fraction", [0.003, 0.02, 0.05, None])
@pytest.mark.parametrize("shape", [(2, 40), (4, 8)], ids=str)
def test_missing_values_are_no_worse_than_dropped_rows(rule, noise, fraction, shape):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(800, shape[0])) @ rng.normal(size=shape)
    rows += noise * rng.normal(size=rows.shape)
    train = insert_missing(rows[:300], fraction or 0)
    if fraction is None:
        train[:250, 0] = np.nan
    kept, dropped = (
        fit_covariance(part, shrinkage=rule).score(rows[300:])
        for part in (train, train[~np.isnan(train).any(axis=1)])
    )
    assert kept > dropped - 0.02 * shape[1]


@pytest.mark.parametrize("target", ["auto", "identity", "diagonal"])
@pytest.mark.parametrize("values", [[0.01, 0.0101], [0, 0], [0.01, 0.011, 0.0105]])
def test_a_column_of_few_values_does_not_dominate_a_portfolio(target, values):
    returns = np.random.default_rng(0).normal(0, 0.01, (250, 50))
    returns[: -len(values), 0], returns[-len(values) :, 0] = np.nan, values
    weights = fit_covariance(returns, target=target).precision_.sum(axis=1)
    assert weights[0] / weights.sum() < 0.06


def test_a_column_of_few_values_keeps_an_unrelated_scale():
    scales = np.logspace(-6, 6, 7)
    rows = np.random.default_rng(0).normal(size=(200, 7)) * scales
    rows[10:, 0] = np.nan
    assert 0.3 < fit_covariance(rows).covariance_[0, 0] ** 0.5 / scales[0] < 3


def test_a_column_from_a_calm_period_is_not_the_safest():
    rows = np.random.default_rng(0).normal(size=(500, 20))
    rows[:400] *= 2
    rows[:400, 0] = np.nan
    variances = fit_covariance(rows, target="diagonal").covariance_.diagonal()
    assert variances[0] == pytest.approx(np.median(variances), rel=0.3)


def test_a_rare_value_in_an_incomplete_row_keeps_its_variance():
    rows = np.c_[COMPLETE, np.zeros(700)]
    rows[5, 0], rows[5, 6] = np.nan, 30
    variance = fit_covariance(rows, shrinkage=0).covariance_[6, 6]
    assert variance == pytest.approx(rows[:, 6].var(), rel=0.05)


def test_the_count_of_a_stopped_column_halves_with_each_halflife():
    rows = COMPLETE.copy()
    rows[500:, 0] = rows[:690, 1] = np.nan
    counts = fit_covariance(rows, halflife=50).pair_counts_.diagonal()
    assert_allclose(counts[:2], [counts[2] / 2**4, 10], rtol=0.01)


@pytest.mark.parametrize("target", ["auto", "identity", "diagonal"])
def test_the_nonlinear_rule_keeps_the_variances_of_late_columns(target):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(130, 1)) + rng.normal(size=(130, 120))
    rows[:100, :30] = np.nan
    model = fit_covariance(rows, shrinkage="nonlinear", target=target)
    assert np.median(model.covariance_.diagonal()[:30]) == pytest.approx(2, rel=0.2)
