"""The column scales, and the rescaling of statistics."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skshrink._stats import ColumnMoments, Moments, Sketch
from skshrink._stats.rescale import rescale
from skshrink._stats.scaling import (
    ColumnScaler,
    compute_medians,
    estimate_column_scales,
)

X = np.random.default_rng(0).normal(size=(1000, 4))


def estimate_scales(rows):
    return estimate_column_scales(rows, compute_medians(rows))


def test_comparable_columns_have_one_scale_and_others_do_not():
    assert np.ptp(estimate_scales(X * [1, 2, 3, 2])) == 0
    assert_allclose(
        estimate_scales(X * [1, 1e3, 1e-3, 2]) / [1, 1e3, 1e-3, 2], 1.65, rtol=0.1
    )


@pytest.mark.parametrize("fraction", [0.001, 0.05, 0.3])
@pytest.mark.parametrize("value", [-9999, 1e300, np.nan])
def test_sentinels_do_not_set_a_scale(fraction, value):
    clean = X * [1, 10, 0.1, 0] + 5
    corrupted = np.where(
        np.random.default_rng(1).random(X.shape) < fraction, value, clean
    )
    assert_allclose(
        estimate_scales(corrupted)[:3], estimate_scales(clean)[:3], rtol=0.5
    )


def test_a_rarely_nonzero_pixel_keeps_the_scale_of_the_others():
    pixels = np.random.default_rng(0).random((300, 200)) * (np.arange(200) < 150)
    pixels[:3, 150:] = 0.01
    assert np.ptp(estimate_scales(pixels)) == 0


def test_values_are_clipped_and_sentinels_become_missing():
    scaler = ColumnScaler.from_center_and_scale(
        np.full(1, 10.0), np.full(1, 2.0)
    ).extend_range(-np.ones(1), np.ones(1))
    X = np.array([[11.0], [15], [-9999], [np.nan], [9999]])
    rows, incomplete = scaler.transform_clipped(X, float, np.array([[True, False]]))
    assert_array_equal(rows[:, 0], [0.5, 1.125, np.nan, np.nan, 1.125])
    assert_array_equal(incomplete, [2, 3])


@pytest.mark.parametrize(
    "empty_accumulator", [Moments.empty(4), ColumnMoments.empty(4), Sketch.empty(4, 4)]
)
@pytest.mark.parametrize(
    "factors, rule",
    [
        ([3, 3, 3, 3], "lancewicki"),
        ([1e120] * 4, "ledoit_wolf"),
        ([1, 9, 0.1, 2], "oas"),
    ],
)
def test_rescaling_statistics_equals_rescaling_their_rows(
    rng, empty_accumulator, factors, rule
):
    X, factors = (
        rng.exponential(size=(30, 4)) @ rng.normal(size=(4, 4)),
        np.array(factors),
    )
    shift = 5.0 * factors
    actual = rescale(empty_accumulator.add(X), factors.astype(float), shift).estimate(
        rule
    )
    expected = empty_accumulator.add(X * factors + shift).estimate(rule)
    assert_allclose(actual.mean, expected.mean)
    assert_allclose(actual.covariance, expected.covariance)
