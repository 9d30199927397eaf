"""The detector's statistics, against plain transcriptions and known distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from skshrink._outliers.differences import Differences, Widening
from skshrink._outliers.initial_fit import accumulate_rows
from skshrink._outliers.scorer import Scorer
from skshrink._outliers.threshold import estimate_quantile
from skshrink._stats.targets import ShrinkageConfig
from tests._outliers.streams import draw_sensors

VALUES = st.sampled_from([np.nan, 0.0, 1.0, -2.5, 7.0])
BATCHES = arrays(float, st.tuples(st.integers(0, 12), st.just(2)), elements=VALUES)


def compute_widening(X):
    return Differences.from_rows(X).compute_widening(
        accumulate_rows(X), allows_drift=True
    )


@given(BATCHES, BATCHES)
def test_merged_differences_equal_those_of_each_column(first, second):
    actual = Differences.from_rows(first).merge(Differences.from_rows(second))
    for j in range(2):
        columns = first[:, j], second[:, j]
        steps = np.concatenate([abs(np.diff(c[~np.isnan(c)])) for c in columns])
        changes = steps[steps > 0]
        assert (actual.n_pairs[j], actual.n_changes[j]) == (len(steps), len(changes))
        assert_allclose(actual.mean_step[j] * len(changes), changes.sum())
        assert_allclose(actual.rms_step[j] ** 2 * len(changes), changes @ changes)


def test_independent_continuous_columns_are_not_widened():
    assert not np.any(compute_widening(draw_sensors(np.random.default_rng(0), 500)))


@pytest.mark.parametrize("std_dev", [0.2, 3, 10])
def test_the_noise_of_a_quantized_column_is_near_its_rounding_error(std_dev):
    X = np.round(np.random.default_rng(0).normal(0, std_dev, (20_000, 1)))
    assert compute_widening(X).noise_scales == pytest.approx(12**-0.5, rel=0.3)


@pytest.mark.parametrize("r", [0.8, 0.95])
def test_the_drift_ratio_follows_the_effective_sample_size(r):
    noise = np.random.default_rng(0).normal(size=(n := 50_000, 1))
    expected = 400 * (2 / (n * (1 - r)) - 4 / n)
    actual = compute_widening(lfilter([1], [1, -r], noise, axis=0)).drift_ratios
    assert actual == pytest.approx(expected, rel=0.1)


def test_widened_scores_equal_the_formula():
    X = draw_sensors(np.random.default_rng(0), 200, 3) * [1, 1e3, 1e-3]
    widening = Widening(np.array([0, 300, 0]), np.array([5, 0, 0.5]))
    config = ShrinkageConfig("nonlinear", "diagonal")
    scorer = Scorer.from_stats(accumulate_rows(X), config, np.full(3, True), widening)
    S = scorer.estimate.covariance
    noisy = S + np.diag(widening.noise_scales**2)
    squared_correlations = S**2 / np.outer(S.diagonal(), S.diagonal())
    ratios = widening.drift_ratios**2 / (squared_correlations @ widening.drift_ratios)
    precision = np.linalg.inv(noisy + S @ np.diag(ratios / S.diagonal()) @ S)
    precision *= 3 / np.trace(precision @ noisy)
    deviations = X - X.mean(axis=0)
    expected = np.einsum("ij,jk,ik->i", deviations, precision, deviations)
    assert_allclose(scorer.compute_scores(X), expected)


@pytest.mark.parametrize("n_scores, rate", [(5000, 0.01), (300, 0.01), (300, 0.5)])
def test_a_quantile_has_its_exceedance_rate_under_a_pareto_tail(n_scores, rate):
    scores = np.sort(np.random.default_rng(0).random((200, n_scores)) ** -0.5)
    quantiles = np.array([estimate_quantile(row, rate) for row in scores])
    assert np.mean(quantiles**-2) == pytest.approx(rate, rel=0.2)
