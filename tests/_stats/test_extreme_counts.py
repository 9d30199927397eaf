"""Counts of extreme values, against dense counts and numerical integration."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from skshrink._stats.extreme_counts import ExtremeCounts

ENTRIES = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.integers(1, 9)))


def make_counts(entries):
    class_indices, tails, weights = np.array(entries, np.intp).reshape(-1, 3).T
    return ExtremeCounts.empty().merge(
        ExtremeCounts(class_indices, tails, 1.0 * weights)
    )


def to_dense(counts):
    dense = np.zeros((4, 6))
    np.add.at(dense, (counts.class_indices, counts.tails), counts.weights)
    return dense


@given(ENTRIES, ENTRIES)
def test_counts_merge_decay_and_relabel_as_dense_ones_do(first, second):
    first, second = make_counts(first), make_counts(second)
    merged = first.scale_weights(0.5).merge(second)
    expected = to_dense(first) / 2 + to_dense(second)
    assert_allclose(to_dense(merged), expected)
    assert len(merged) == np.count_nonzero(expected)
    relabeled = to_dense(merged.relabel(np.array([1, -1, 0, 1])))
    assert_allclose(relabeled[:2], [expected[2], expected[0] + expected[3]])
    assert not relabeled[2:].any()


def test_a_log_ratio_is_the_posterior_mean_of_the_relative_rate():
    totals, observed = np.array([900.0, 60, 40]), np.array([2, 3, 0])
    expected_counts = observed.sum() * totals / totals.sum()
    rates = stats.gamma(0.1, scale=10).ppf((np.arange(10**5) + 0.5) / 10**5)[:, None]
    likelihoods = stats.poisson.pmf(observed, rates * expected_counts)
    odds = np.prod(
        likelihoods.mean(axis=0) / stats.poisson.pmf(observed, expected_counts)
    )
    means = np.average(rates.repeat(3, axis=1), axis=0, weights=likelihoods)
    counts = make_counts([(0, 4, 2), (1, 4, 3)])
    actual = counts.compute_log_ratios(np.array([1, 4]), totals)
    assert_allclose(actual[:, 0], 0, atol=1e-12)
    assert_allclose(actual[:, 1], np.log((1 + odds * means) / (1 + odds)), atol=1e-3)


def test_a_sentinel_that_all_classes_have_favors_none():
    counts = make_counts([(0, 0, 43), (1, 0, 37), (2, 0, 1)])
    ratios = counts.compute_log_ratios(np.array([0]), np.array([2000.0, 2000, 20]))
    assert_allclose(ratios, 0, atol=0.05)
