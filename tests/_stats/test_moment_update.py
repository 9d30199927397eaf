"""The moment update against moments computed directly from the rows."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skshrink._stats.moment_update import add_exactly, merge_means, shift_moments

N_FEATURES = 3
# Axes of length N_FEATURES expose broadcasting along the wrong axis.
each_batch_shape = pytest.mark.parametrize(
    "batch_shape", [(), (1,), (3,), (5,), (3, 3), (2, 4)], ids=str
)


def make_weighted_rows(batch_shape, n_rows, seed):
    rng = np.random.default_rng(seed)
    rows = rng.exponential(size=(*batch_shape, n_rows, N_FEATURES)) + seed
    return rows, rng.uniform(0.1, 2, size=(*batch_shape, n_rows, 1))


def compute_mean(values, weights):
    return (weights * values).sum(axis=-2) / weights.sum(axis=-2)


def compute_moments(rows, weights, center):
    """Return the means of y y', |y|^2 y and |y|^4, for y = row - center."""
    y = rows - center[..., np.newaxis, :]
    squared_norms = (y**2).sum(axis=-1, keepdims=True)
    return (
        (weights * y).mT @ y / weights.sum(axis=-2, keepdims=True),
        compute_mean(squared_norms * y, weights),
        compute_mean(squared_norms**2, weights)[..., 0],
    )


@each_batch_shape
def test_merge_means_gives_the_joint_mean_and_covariance(batch_shape):
    rows, weights = make_weighted_rows(batch_shape, 11, seed=1)
    parts = list(zip(np.split(rows, [7], axis=-2), np.split(weights, [7], axis=-2)))
    means = [compute_mean(*part) for part in parts]
    a, b = (part_weights.sum(-2) / weights.sum(-2) for _, part_weights in parts)

    mean, _, d = merge_means(*means, b)

    assert_allclose(mean, compute_mean(rows, weights), rtol=1e-13)
    first, second = (compute_moments(*part, m)[0] for part, m in zip(parts, means))
    a, b = a[..., np.newaxis], b[..., np.newaxis]
    outer = d[..., :, np.newaxis] * d[..., np.newaxis, :]
    expected = compute_moments(rows, weights, mean)[0]
    assert_allclose(a * first + b * second + a * b * outer, expected, atol=1e-13)


@each_batch_shape
def test_mean_errors_preserve_precision_at_a_large_offset(batch_shape):
    offset = 2.0**40
    rows = make_weighted_rows(batch_shape, 200, seed=0)[0] + offset
    mean, error = rows[..., 0, :], 0.0
    for index in range(1, 200):
        mean, error, _ = merge_means(mean, rows[..., index, :], 1 / (index + 1), error)
    assert_allclose((mean - offset) + error, (rows - offset).mean(axis=-2), rtol=1e-13)


@each_batch_shape
def test_shift_moments_gives_the_moments_about_the_new_center(batch_shape):
    rows, weights = make_weighted_rows(batch_shape, 9, seed=2)
    mean = compute_mean(rows, weights)
    d = np.random.default_rng(0).normal(size=mean.shape)
    second, third, fourth = compute_moments(rows, weights, mean)

    actual = shift_moments(
        third, fourth, np.linalg.trace(second), np.matvec(second, d), d
    )

    _, expected_third, expected_fourth = compute_moments(rows, weights, mean + d)
    assert_allclose(actual[0], expected_third, atol=1e-11, strict=True)
    assert_allclose(actual[1], expected_fourth, rtol=1e-12, strict=True)


@given(a=st.floats(-1e300, 1e300), b=st.floats(-1e300, 1e300))
def test_add_exactly_returns_the_exact_rounding_error(a, b):
    total, error = add_exactly(np.float64(a), np.float64(b))
    assert total == a + b
    assert Fraction(total) + Fraction(error) == Fraction(a) + Fraction(b)
