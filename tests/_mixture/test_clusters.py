"""The clusters' moments, against the rows that they were made from."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skshrink._mixture.clusters import MIN_SUBSPACE_FEATURES
from skshrink._mixture.groups import add_scatters
from skshrink._mixture.merging import (
    concatenate_clusters,
    merge_groups,
    relabel_clusters,
)
from skshrink._mixture.scaling import rescale_clusters
from skshrink._stats.scaling import (
    ColumnScaler,
)
from tests._mixture.factories import make_clusters


def expand_moments(clusters):
    """Return the covariances and the third moments in all features."""
    if not clusters.bases:
        return clusters.covariances, clusters.thirds
    bases = clusters.bases.directions[clusters.class_indices]
    return bases.mT @ clusters.covariances @ bases, np.vecmat(clusters.thirds, bases)


def assert_moments(clusters, X, groups, weights, tolerance, *, higher=True):
    covariances, thirds = expand_moments(clusters)
    for index, group in enumerate(np.unique(groups)):
        rows, own = X[groups == group], weights[groups == group]
        mean, covariance = (
            np.average(rows, 0, own),
            np.cov(rows.T, aweights=own, bias=True),
        )
        assert clusters.weights[index] == pytest.approx(own.sum())
        assert clusters.inverse_effective_sizes[index] == pytest.approx(
            own @ own / own.sum() ** 2
        )
        assert_allclose(clusters.means[index], mean, atol=tolerance)
        assert_allclose(covariances[index], covariance, atol=tolerance)
        assert clusters.traces[index] == pytest.approx(covariance.trace(), rel=1e-4)
        if higher:
            norms = ((rows - mean) ** 2).sum(axis=1)
            third = np.average(norms[:, None] * (rows - mean), 0, own)
            assert_allclose(thirds[index], third, atol=tolerance * np.abs(third).max())
            assert_allclose(
                clusters.fourths[index], np.average(norms**2, 0, own), tolerance
            )


def make_rows(rng, n_features):
    """Return skewed rows of rank five, their groups and their weights."""
    X = rng.exponential(size=(240, 5)) @ rng.normal(size=(5, n_features)) / 3
    return X, np.arange(240) % 4, rng.random(240) + 0.1


WIDTHS = pytest.mark.parametrize(
    "n_features, tolerance", [(5, 1e-9), (MIN_SUBSPACE_FEATURES, 2e-3)]
)


@WIDTHS
@pytest.mark.parametrize("n_batches", [1, 7])
def test_moments_are_those_of_the_rows(rng, n_features, tolerance, n_batches):
    data = make_rows(rng, n_features)
    assert_moments(make_clusters(*data, n_batches), *data, tolerance)


@WIDTHS
def test_merging_equals_learning_together(rng, n_features, tolerance):
    X, groups, weights = make_rows(rng, n_features)
    clusters = make_clusters(X, groups, weights)
    merged = merge_groups(clusters, clusters.class_indices)
    assert_moments(merged, X, groups // 2, weights, tolerance)


@WIDTHS
@pytest.mark.parametrize("is_equal", [True, False])
def test_rescaling_equals_rescaling_the_rows(rng, n_features, tolerance, is_equal):
    X, groups, weights = make_rows(rng, n_features)
    old = ColumnScaler.from_center_and_scale(np.zeros(n_features), np.ones(n_features))
    old = old.extend_range(X.min(axis=0), X.max(axis=0))
    scale = np.full(n_features, 1.7) if is_equal else rng.uniform(0.5, 2, n_features)
    new = replace(old, center=rng.normal(size=n_features), scale=scale)
    rescaled = rescale_clusters(make_clusters(X, groups, weights), old, new)
    assert_moments(
        rescaled, new.transform(X, float), groups, weights, tolerance, higher=is_equal
    )


@WIDTHS
def test_classes_from_two_models_can_be_joined(rng, n_features, tolerance):
    X, groups, weights = make_rows(rng, n_features)
    is_second = np.arange(240) >= 120
    halves = (
        make_clusters(X[mask], groups[mask], weights[mask])
        for mask in (~is_second, is_second)
    )
    joined = relabel_clusters(concatenate_clusters(*halves), np.array([0, -1, 0, -1]))
    assert_array_equal(joined.n_rows, [120])
    kept = groups < 2
    assert_moments(
        joined, X[kept], (groups + 2 * is_second)[kept], weights[kept], tolerance
    )


def test_variance_outside_the_basis_is_kept_as_a_residual(rng):
    X, groups = rng.normal(size=(2000, 128)), np.arange(2000) % 2
    clusters = make_clusters(X, groups)
    assert_allclose(
        clusters.traces, [X[groups == g].var(axis=0).sum() for g in (0, 1)], 1e-4
    )
    assert (clusters.residuals > 0.2 * clusters.traces).all()
    within = np.mean([np.cov(X[groups == g].T, bias=True) for g in (0, 1)], axis=0)
    assert_allclose(clusters.pooled, within, atol=1e-4)


def test_an_incomplete_column_has_the_mean_and_variance_of_its_values(rng):
    X, groups, _ = make_rows(rng, 5)
    X[rng.random(X.shape) < 0.3], X[:100, 0] = np.nan, np.nan
    clusters = make_clusters(X, groups)
    for each, owners in (
        (clusters, groups),
        (merge_groups(clusters, clusters.class_indices), groups // 2),
    ):
        for index in range(len(each)):
            rows = X[owners == index]
            assert_allclose(each.means[index], np.nanmean(rows, axis=0))
            variances = each.covariances[index].diagonal() / each.coverage[index]
            assert_allclose(variances, np.nanvar(rows, axis=0))


@given(st.lists(st.integers(0, 6), min_size=1, max_size=60))
def test_add_scatters_sums_outer_products_by_group(groups):
    groups, matrices = np.array(groups), np.ones((7, 3, 3))
    rows = np.random.default_rng(0).normal(size=(len(groups), 3))
    add_scatters(matrices, rows, groups)
    for group, matrix in enumerate(matrices):
        assert_allclose(matrix, 1 + rows[groups == group].T @ rows[groups == group])
