"""Added and dropped columns, labeled results, and a halflife that is a duration."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from skshrink import OnlineShrinkageCovariance
from tests._covariance.oracles import assert_close, compute_covariance, make_skewed_rows

HOURS = np.random.default_rng(0).integers(1, 72, 300).cumsum()
TIMES = np.datetime64("2020-01-01T00") + HOURS.astype("timedelta64[h]")
FRAME = pd.DataFrame(make_skewed_rows(300, 4), pd.DatetimeIndex(TIMES), list("abcd"))
INCOMPLETE = FRAME.mask(np.random.default_rng(0).random(FRAME.shape) < 0.05)
MONTH = timedelta(days=30)


def fit_covariance(X, **params):
    return OnlineShrinkageCovariance(**params).fit(X)


@pytest.mark.parametrize("frame", [FRAME, INCOMPLETE], ids=["complete", "incomplete"])
@pytest.mark.parametrize("columns", ["dcba", "ca", "bxa", "abcdx"])
@pytest.mark.parametrize(
    "params",
    [
        {"shrinkage": "oas"},
        {"target": "diagonal"},
        {"window": 150},
        {"shrinkage": "nonlinear", "halflife": MONTH},
    ],
    ids=str,
)
def test_reindex_equals_having_learned_those_columns(frame, columns, params):
    columns = list(columns)
    expected_frame = frame.reindex(columns=columns)
    if "x" in columns:
        expected_frame.iloc[200:, columns.index("x")] = np.arange(100) % 7
    model = (
        fit_covariance(frame[:190], **params)
        .partial_fit(frame[190:200])
        .reindex(columns)
    )
    assert model.feature_names_in_.tolist() == columns
    model.partial_fit(expected_frame[200:])
    # The state does not record which rows had NaN only in the dropped columns.
    exact = frame is FRAME or len(columns) > 2 or "window" in params
    expected = fit_covariance(expected_frame, **params)
    assert_close(model.covariance_, expected.covariance_, 1e-9 if exact else 0.02)
    assert_close(model.pair_counts_, expected.pair_counts_)
    assert model.n_samples_seen_ == 300


def test_reordering_is_exact_and_dropping_forgets_a_sentinel():
    model = fit_covariance(FRAME).reindex(list("dcba"))
    assert_close(model.covariance_, compute_covariance(FRAME[list("dcba")]))
    spiked = FRAME.assign(e=np.r_[1e40, np.zeros(299)])
    assert_close(
        fit_covariance(spiked).reindex(FRAME.columns).covariance_,
        compute_covariance(FRAME),
        0.1,
    )


def test_rows_can_be_removed_after_reindex():
    model = fit_covariance(INCOMPLETE).remove(INCOMPLETE[:50]).reindex(list("abx"))
    table = INCOMPLETE.reindex(columns=list("abx"))
    assert_close(
        model.remove(table[50:99]).covariance_, fit_covariance(table[99:]).covariance_
    )
    model.reindex(["a", "b"]).remove(INCOMPLETE[["a", "b"]][99:150])
    # The state does not record which rows became complete, so it lacks their kurtosis.
    expected = fit_covariance(INCOMPLETE[["a", "b"]][150:], shrinkage="oas")
    model.set_params(shrinkage="oas")
    assert_close(model.covariance_, expected.covariance_, 0.02)
    assert_close(model.location_, expected.location_)


@pytest.mark.parametrize(
    "columns, cause",
    [
        (["a", "a"], "Several columns"),
        ([0, 1], "none of the names"),
        (["a", 1], "all be strings"),
        ("ab", "sequence of names"),
    ],
)
def test_invalid_reindex_raises_and_keeps_the_state(columns, cause):
    model = fit_covariance(FRAME)
    with pytest.raises((TypeError, ValueError), match=cause):
        model.reindex(columns)
    assert_close(model.to_frame().to_numpy(), compute_covariance(FRAME))


def test_reindex_uses_positions_without_names_and_raises_with_max_rank():
    model = (
        fit_covariance(FRAME.to_numpy()).reindex([2, 0]).partial_fit(np.ones((1, 2)))
    )
    assert model.to_frame().columns.tolist() == [2, 0]
    with pytest.raises(ValueError, match="reindex cannot be combined with max_rank"):
        fit_covariance(FRAME, max_rank=2).reindex(["a"])


@pytest.mark.parametrize(
    "names",
    [list("abcd"), [7, 5, 9, 1], pd.MultiIndex.from_product([["x", "y"], [1, 2]])],
)
def test_to_frame_is_a_labeled_copy(names):
    table = FRAME.set_axis(names, axis=1)
    model = pickle.loads(pickle.dumps(fit_covariance(table)))
    for kind in ("covariance", "correlation", "precision"):
        modified = model.to_frame(kind)
        modified.iloc[0, 0] = 99
        frame = model.to_frame(kind)
        assert frame.index.equals(table.columns)
        assert frame.columns.equals(table.columns)
        assert_array_equal(frame, getattr(model, f"{kind}_"))
    with pytest.raises(ValueError, match="kind"):
        model.to_frame("variance")


def test_a_constant_column_is_uncorrelated():
    model = fit_covariance(FRAME.assign(a=1.0), target="diagonal")
    assert_array_equal(model.correlation_[0], [1, 0, 0, 0])


@pytest.mark.parametrize(
    "halflife", [MONTH, pd.Timedelta("30D"), np.timedelta64(30, "D")]
)
@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        TIMES.tolist(),
        FRAME.index.tz_localize("Asia/Tokyo"),
        pl.Series(TIMES.tolist()),
        FRAME.index.to_period("h"),
        TIMES.astype("datetime64[s]").astype(str),
    ],
    ids=["numpy", "datetimes", "zoned", "polars", "periods", "strings"],
)
def test_weights_halve_as_time_passes(halflife, times):
    model, X = OnlineShrinkageCovariance(halflife=halflife), FRAME.to_numpy()
    for rows in (slice(100, 200), slice(100), slice(200, 201), slice(201, 300)):
        model = pickle.loads(
            pickle.dumps(model.partial_fit(X[rows], times=times[rows]))
        )
    weights = 0.5 ** ((HOURS[-1] - HOURS) / 720)
    assert_close(model.covariance_, compute_covariance(X, weights))


def test_fit_and_merge_use_the_times_of_the_index():
    expected = fit_covariance(INCOMPLETE, halflife=MONTH)
    means = INCOMPLETE.ewm(halflife=MONTH, times=INCOMPLETE.index).mean()
    assert_close(expected.location_, means.iloc[-1].to_numpy())
    for step in (1, -1):
        model = OnlineShrinkageCovariance(halflife=MONTH)
        for part in [INCOMPLETE[:100], INCOMPLETE[100:]][::step]:
            model.merge(fit_covariance(part, halflife=MONTH))
        assert_close(model.covariance_, expected.covariance_)


ENCODED_TIMES_WITH_NULL = pa.chunked_array(
    [pa.array([*TIMES.tolist()[1:], None]).dictionary_encode()]
)


@pytest.mark.parametrize(
    "params, times, cause",
    [
        ({"halflife": MONTH}, None, "needs a time"),
        ({"halflife": MONTH}, HOURS, "dates or times"),
        ({"halflife": MONTH}, ["20240101"] * 300, "YYYY-MM-DD"),
        ({"halflife": MONTH}, TIMES[1:], "shape"),
        ({"halflife": MONTH}, [None] * 300, "NaT"),
        ({"halflife": MONTH}, ENCODED_TIMES_WITH_NULL, "NaT"),
        ({"halflife": 30}, TIMES, "halflife that is a duration"),
        ({"halflife": -MONTH}, TIMES, "halflife must be a positive"),
        ({"halflife": np.timedelta64(1, "M")}, TIMES, "halflife must be a positive"),
        ({"halflife": MONTH, "window": 9}, TIMES, "window"),
    ],
)
def test_invalid_times_are_named(params, times, cause):
    with pytest.raises(ValueError, match=cause):
        OnlineShrinkageCovariance(**params).fit(FRAME.to_numpy(), times=times)
