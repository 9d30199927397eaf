"""Rows drawn from the clusters, and their projection to the network's inputs."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skshrink._mixture.projection import Projection
from skshrink._mixture.sampling import draw_rows
from skshrink._mixture.shrinkage import ClusterRule, shrink_clusters
from tests._mixture.factories import make_clusters, make_scorer


@pytest.mark.parametrize("n_features", [5, 140])
@pytest.mark.parametrize("is_projected", [False, True])
def test_drawn_rows_have_their_cluster_s_moments(rng, n_features, is_projected):
    groups = np.arange(1200) % 4
    X = rng.normal(size=(1200, n_features)) * np.linspace(1, 2, n_features)
    X += (1 + groups[:, None]) * (1 + rng.normal(size=(1200, 1)) / 4)
    clusters, counts = make_clusters(X, groups), np.array([8000, 0, 0, 9000])
    covariances = shrink_clusters(clusters, ClusterRule()).covariances
    matrix = rng.normal(size=(n_features, 4)).astype(
        X.dtype if n_features == 5 else "f"
    )
    if is_projected:
        rows = draw_rows(clusters, covariances, counts, rng, matrix)
    else:
        rows = draw_rows(clusters, covariances, counts, rng) @ matrix
    assert len(rows) == counts.sum()
    for index, own in zip([0, 3], np.split(rows, [8000])):
        covariance = covariances[index]
        if clusters.bases:
            basis = clusters.bases.directions[clusters.class_indices[index]]
            outside = np.eye(n_features) - basis.T @ basis
            covariance = (
                basis.T @ covariance @ basis + outside @ clusters.pooled @ outside
            )
        whitener = np.linalg.inv(np.linalg.cholesky(matrix.T @ covariance @ matrix))
        whitened = (own - clusters.means[index] @ matrix) @ whitener.T
        assert_allclose(whitened.mean(axis=0), 0, atol=0.05)
        assert_allclose(np.cov(whitened.T), np.eye(4), atol=0.06)


@pytest.mark.parametrize("n_features", [5, 140])
def test_a_projection_gives_the_same_inputs_under_a_changed_scaler(rng, n_features):
    class_indices = np.arange(300) % 3
    X = 50 + 7 * rng.normal(size=(300, n_features)) + 5 * class_indices[:, None]
    scorer = make_scorer(X, class_indices)
    old = scorer.mixture.scaler
    projection = Projection.fit(scorer.class_models, np.arange(3), old, rng)
    expected = (X - projection.center) / projection.scale @ projection.matrix
    assert_allclose(expected.mean(axis=0), 0, atol=1e-4)
    scale = old.scale * rng.uniform(0.1, 1.9, n_features)
    for scaler in old, replace(old, center=old.center + 30, scale=scale):
        matrix, offset = projection.adapt_to(scaler, np.dtype(float))
        assert_allclose(
            scaler.transform(X, float) @ matrix + offset, expected, atol=1e-6
        )
