"""Extreme scales, degenerate rows and bounded memory."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import pinvh

from skshrink import OnlineShrinkageCovariance
from tests._covariance.oracles import (
    RULES,
    assert_close,
    compute_covariance,
    fit_in_batches,
    make_skewed_rows,
)

X = make_skewed_rows(600, 4)
each_accumulator = pytest.mark.parametrize(
    "params", [{}, {"target": "diagonal"}, {"max_rank": 4}], ids=str
)


def merge_row_by_row(rows, **params):
    model = OnlineShrinkageCovariance(**params)
    for row in rows[:, None]:
        model.merge(OnlineShrinkageCovariance(**params).fit(row))
    return model


@each_accumulator
@pytest.mark.parametrize("scale", [1e-153, 1e-60, 1e29, 1e80, 1e153])
@pytest.mark.parametrize("size", [1, 600])
def test_any_scale_within_float64_range(params, scale, size):
    plain = OnlineShrinkageCovariance(**params).fit(X)
    model = fit_in_batches(OnlineShrinkageCovariance(**params), X * scale, size=size)
    assert_close(model.covariance_ / scale / scale, plain.covariance_)
    assert_close(model.precision_ * scale * scale, plain.precision_)
    assert_close(model.score(X * scale) + 4 * np.log(scale), plain.score(X))


@each_accumulator
def test_the_scale_may_jump_in_mid_stream(params):
    rows = np.concatenate([X[:20] * 1e-100, X[20:40] * 1e100, X[40:60]])
    expected = OnlineShrinkageCovariance(**params).fit(rows / 1e100).covariance_
    assert_close(merge_row_by_row(rows, **params).covariance_ / 1e200, expected)


def test_large_early_values_decay():
    model = OnlineShrinkageCovariance(halflife=2).fit(X * 1e100)
    for _ in range(6):
        model.partial_fit(X)
    assert_close(model.covariance_, compute_covariance(X, halflife=2))


@each_accumulator
def test_an_offset_of_a_billion_loses_no_precision(params):
    rows = X[:100] + 1e9
    expected = OnlineShrinkageCovariance(**params).fit(rows - 1e9).covariance_
    assert_close(merge_row_by_row(rows, **params).covariance_, expected, 1e-13)


@pytest.mark.parametrize("rule", RULES)
def test_the_diagonal_target_follows_any_rescaling(rule):
    rows, scales = np.c_[X, np.full(len(X), 0.1)], np.array([1e-140, 3, 1e140, 1e-5, 7])
    model = OnlineShrinkageCovariance(shrinkage=rule, target="diagonal")
    expected, distances = model.fit(rows).covariance_, model.mahalanobis(rows)
    fit_in_batches(model.fit(rows[:1] * scales), rows[1:] * scales, size=250)
    assert_close(model.covariance_ / np.outer(scales, scales), expected)
    assert_close(model.mahalanobis(rows * scales), distances)
    assert not expected[-1].any()


@pytest.mark.parametrize("size", [1, 100])
def test_an_evicted_outlier_leaves_no_rounding_error(size):
    spiked = X.copy()
    spiked[549] = 1e12
    models = [OnlineShrinkageCovariance(window=50) for _ in range(2)]
    with_spike, without = (
        fit_in_batches(m, r, size=size) for m, r in zip(models, [spiked, X])
    )
    assert_array_equal(with_spike.covariance_, without.covariance_)


@pytest.mark.parametrize("size", [1, 7, 600])
def test_rows_that_left_the_window_are_not_saved(size):
    model = fit_in_batches(OnlineShrinkageCovariance(window=50), X[:590], size=size)
    saved = pickle.dumps(model)
    assert [row.tobytes() in saved for row in X[:590]] == [False] * 540 + [True] * 50
    resumed = pickle.loads(saved).partial_fit(X[590:])
    assert_array_equal(resumed.covariance_, model.partial_fit(X[590:]).covariance_)


@pytest.mark.parametrize("rule", [*RULES, 0.0])
@pytest.mark.parametrize("target", ["auto", "identity", "diagonal"])
@pytest.mark.parametrize(
    "rows",
    [X[:1], X[:2], X[:9, :1], np.full((5, 3), 0.1), np.c_[X[:9], X[:9, 0], np.ones(9)]],
    ids=["one row", "two rows", "one column", "equal rows", "dependent columns"],
)
def test_degenerate_rows_give_finite_results(rule, target, rows):
    model = OnlineShrinkageCovariance(shrinkage=rule, target=target).fit(rows)
    C, P = model.covariance_, model.precision_
    assert 0 <= model.shrinkage_ <= 1
    assert np.isfinite([*model.score_samples(rows), *model.mahalanobis(rows + 1)]).all()
    assert_close(C @ P @ C, C, 1e-8)
    if target == "identity":
        # The default cut-off is no larger than the rounding of a null eigenvalue.
        assert_close(P, pinvh(C, rtol=1e-12), 1e-8)


def test_the_default_rule_shrinks_fully_until_it_has_three_rows():
    intensities = [
        OnlineShrinkageCovariance().fit(X[:n]).shrinkage_ for n in (1, 2, 99)
    ]
    assert intensities[:2] == [1, 1]
    assert intensities[2] < 1


def test_a_window_of_zero_weight_rows_is_empty():
    model = OnlineShrinkageCovariance(window=3).fit(X).partial_fit(X[:3], None, [0] * 3)
    assert not model.covariance_.any()


def test_large_matrices_are_inverted_and_applied_in_blocks():
    rows = make_skewed_rows(300, 150)
    model = OnlineShrinkageCovariance().fit(rows)
    precision = np.linalg.inv(compute_covariance(rows))
    deviations = rows - rows.mean(axis=0)
    assert_close(model.precision_, precision)
    assert_allclose(
        model.mahalanobis(rows), np.sum(deviations @ precision * deviations, 1)
    )


@pytest.mark.parametrize("params", [{}, {"window": 100}, {"max_rank": 2}], ids=str)
def test_saved_state_does_not_grow(params):
    model = fit_in_batches(OnlineShrinkageCovariance(**params), np.tile(X, (20, 1)))
    assert len(pickle.dumps(model)) < 30_000


def test_fit_reads_a_memory_map_in_blocks(tmp_path):
    rows = np.lib.format.open_memmap(
        tmp_path / "X.npy", "w+", np.float32, (600_000, 16)
    )
    rows[:] = np.tile(make_skewed_rows(600, 16), (1000, 1))
    tracemalloc.start()
    model = OnlineShrinkageCovariance(shrinkage=0.1).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 5
    assert_close(model.covariance_, compute_covariance(rows[:600], shrinkage=0.1))
