"""The metrics and the kernels, against plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skshrink._mixture import Scorer
from skshrink._mixture.clusters import MIN_SUBSPACE_FEATURES
from skshrink._mixture.kernels import Singletons
from skshrink._mixture.scorer import DISTANCE_OFFSET
from skshrink._stats.triangles import compute_whiteners
from tests._mixture.factories import make_scorer


def expand_covariances(scorer):
    """Return the matrices, in all features, whose inverses define the distances."""
    clusters, identity = scorer.clusters, np.eye(scorer.clusters.n_features)
    if scorer.mixture.config.euclidean:
        return np.tile(identity * scorer.ridge, (len(clusters), 1, 1))
    if not clusters.bases:
        return scorer.estimates.covariances + identity * scorer.ridge
    bases = clusters.bases.directions[clusters.class_indices].astype(float)
    inside = scorer.estimates.covariances + scorer.ridge[0] * np.eye(
        clusters.bases.rank
    )
    outside = (
        (identity - bases.mT @ bases)
        * scorer.ridge[0]
        / scorer.calibration.residual_weight
    )
    return bases.mT @ inside @ bases + outside


@pytest.mark.parametrize("euclidean", [False, True])
@pytest.mark.parametrize("n_features, rtol", [(5, 1e-8), (MIN_SUBSPACE_FEATURES, 2e-3)])
def test_distances_are_mahalanobis_distances(rng, n_features, rtol, euclidean):
    X = rng.normal(size=(600, n_features)) @ rng.normal(size=(n_features, n_features))
    ridge = rng.uniform(0.1, 2, 5) if n_features == 5 else np.full(n_features, 2.0)
    scorer = make_scorer(X, np.arange(600) % 3, euclidean=euclidean, ridge=ridge)
    assert len(scorer.clusters) > 3
    covariances, prepared = expand_covariances(scorer), scorer.prepare(X[:6])
    log_dets = np.linalg.slogdet(covariances)[1]
    assert_allclose(
        scorer.metric.log_dets[:, 0], log_dets - log_dets.mean(), atol=10 * rtol
    )
    offsets = prepared - scorer.clusters.means[:, None]
    expected = np.vecdot(offsets @ np.linalg.inv(covariances), offsets)
    assert_allclose(
        scorer.measure(X[:6], prepared).distances - DISTANCE_OFFSET, expected, rtol
    )
    for run in scorer._class_runs.values():
        assert_allclose(
            scorer.metric.compute_distances(prepared, run), expected[run], rtol
        )


@pytest.mark.parametrize("n_features", [5, MIN_SUBSPACE_FEATURES])
@pytest.mark.parametrize("by_class", [False, True])
def test_only_candidate_classes_get_distances(rng, monkeypatch, n_features, by_class):
    X, candidates = rng.normal(size=(600, n_features)), rng.random((3, 20)) < 0.4
    scorer = make_scorer(X, np.arange(600) % 3)
    prepared = scorer.prepare(X[:20])
    expected = scorer.measure(X[:20], prepared).distances
    expected[~candidates[scorer.clusters.class_indices]] = np.inf
    monkeypatch.setattr(Scorer, "_is_sparse", lambda *_: by_class)
    assert_allclose(
        scorer.measure(X[:20], prepared, candidates).distances, expected, 1e-4
    )


@pytest.mark.parametrize("n_active", [1, 4, 100])
@pytest.mark.parametrize("has_singletons", [False, True])
def test_kernels_sum_the_active_clusters_of_each_class(rng, n_active, has_singletons):
    X = rng.normal(size=(300, 3))
    scorer = make_scorer(
        X, np.arange(300) % 3, max_clusters=12, inverse_temperature=2.0
    )
    clusters, log_dets = scorer.clusters, scorer.metric.log_dets[:, 0]
    distances = scorer.measure(X[:9], scorer.prepare(X[:9])).distances
    singletons = Singletons(
        rng.uniform(2, 5, 9), rng.integers(3, size=9), rng.random(9)
    )
    expected = np.zeros((2, 3, 9))
    for row, own in enumerate(distances.T):
        terms = []
        for index, class_index in enumerate(clusters.class_indices):
            is_nearest_of_class = (
                own[index] == own[clusters.class_indices == class_index].min()
            )
            if is_nearest_of_class or index in np.argsort(own)[:n_active]:
                terms.append(
                    (
                        own[index],
                        class_index,
                        clusters.fractions[index] * (1 + 1 / 100) ** 2,
                        log_dets[index],
                    )
                )
        if has_singletons:
            terms.append((*(field[row] for field in singletons), 0))
        nearest = min(term[0] for term in terms)
        for distance, class_index, fraction, log_det in terms:
            gaussian = np.exp(-2 * (distance + log_det) / nearest)
            expected[:, class_index, row] += fraction * np.array(
                [gaussian, distance**-2]
            )
    actual = scorer.kernels.compute_scores(
        distances, n_active, singletons if has_singletons else None
    )
    assert_allclose(
        np.diff(actual, axis=1), np.diff(np.log(expected), axis=1), atol=1e-9
    )


@pytest.mark.parametrize("n_matrices, size", [(1, 1), (2, 5), (40, 13), (100, 32)])
def test_whiteners_invert(rng, n_matrices, size):
    roots = rng.normal(size=(n_matrices, size, 2 * size))
    matrices = roots @ roots.swapaxes(1, 2)
    actual = compute_whiteners(matrices)
    assert_allclose(actual.swapaxes(1, 2) @ actual, np.linalg.inv(matrices), atol=1e-9)
