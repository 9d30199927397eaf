"""Past the size limit for missing values, every method raises before it allocates."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skshrink import OnlineOutlierDetector, OnlineShrinkageCovariance

# One matrix takes 882 MB, which is within the limit; five pairwise matrices are not.
N_FEATURES = 10_500
each_history = pytest.mark.parametrize(
    "params",
    [{}, {"halflife": 50}, {"window": 20}, {"target": "diagonal"}, {"n_jobs": 2}],
    ids=str,
)


@contextmanager
def assert_raises_before_allocating(match="10,500 features with missing values"):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=match):
            yield
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50e6


def make_rows(n_rows):
    """Return rows with one missing value, in the last row."""
    rows = np.eye(n_rows, N_FEATURES)
    rows[-1, 0] = np.nan
    return rows


def fit_without_moments(**params):
    """Return a fitted estimator that has allocated no matrix yet."""
    return OnlineShrinkageCovariance(**params).fit(np.full((1, N_FEATURES), np.nan))


@each_history
@pytest.mark.parametrize("n_rows", [3, 300])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_fit(params, n_rows, container):
    rows = container(make_rows(n_rows))
    with assert_raises_before_allocating():
        OnlineShrinkageCovariance(**params).fit(rows)


@each_history
@pytest.mark.parametrize("n_rows", [1, 3, 600])
def test_partial_fit_neither_buffers_nor_flushes(params, n_rows):
    model, rows = fit_without_moments(**params), make_rows(n_rows)
    model.partial_fit(np.eye(2, N_FEATURES))
    with assert_raises_before_allocating():
        model.partial_fit(rows)
    assert model.n_samples_seen_ == 3


@each_history
def test_partial_fit_after_merge(params):
    model = fit_without_moments(**params).merge(fit_without_moments(**params))
    with assert_raises_before_allocating():
        model.partial_fit(make_rows(3))


def test_remove():
    model = fit_without_moments()
    with assert_raises_before_allocating():
        model.remove(make_rows(3))


@each_history
@pytest.mark.parametrize("value", [1.0, np.nan])
def test_reindex_that_adds_columns(params, value):
    model = OnlineShrinkageCovariance(**params).fit([[0, 1], [2, 4], [value, 3]])
    with assert_raises_before_allocating():
        model.reindex(range(N_FEATURES))
    assert model.covariance_.shape == (2, 2)


def test_reindex_to_few_columns_is_limited_by_the_new_feature_count():
    rows = np.eye(3, N_FEATURES)
    model = OnlineShrinkageCovariance().fit(rows).reindex([0, 1, N_FEATURES])
    expected = OnlineShrinkageCovariance().fit(np.c_[rows[:, :2], [np.nan] * 3])
    assert_allclose(model.covariance_, expected.covariance_, atol=1e-12)


def test_incomplete_rows_of_zero_weight_are_accepted():
    model = fit_without_moments().partial_fit(make_rows(2), sample_weight=[1, 0])
    assert model.n_samples_seen_ == 3


def test_outlier_detector():
    rows = make_rows(300)
    with assert_raises_before_allocating("10,500 features"):
        OnlineOutlierDetector().fit(rows)
