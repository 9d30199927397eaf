"""The clusters' estimates, against `OnlineShrinkageCovariance` on the same rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skshrink import OnlineShrinkageCovariance
from skshrink._mixture.shrinkage import ClusterRule, compute_targets, shrink_clusters
from tests._mixture.factories import make_clusters


def make_rows(rng):
    """Return rows, groups and weights of six unequal clusters in three classes."""
    groups = np.r_[np.arange(6), rng.choice(6, 144, p=np.arange(1, 7) / 21)]
    mixing = rng.normal(size=(6, 5, 5)) + 2 * rng.normal(size=(5, 5))
    X = np.vecmat(rng.exponential(size=(150, 5)), mixing[groups])
    return X, groups, rng.random(150) + 0.5


def assert_estimate(estimates, index, expected):
    assert_allclose(estimates.intensities[index], expected.shrinkage_, 1e-7)
    assert_allclose(estimates.covariances[index], expected.covariance_, 1e-7, 1e-9)


@pytest.mark.parametrize("shrinkage", ["lancewicki", "ledoit_wolf", "oas", 0.3])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_each_cluster_is_shrunk_toward_its_neighbors(rng, shrinkage, is_weighted):
    X, groups, weights = make_rows(rng)
    weights = weights if is_weighted else np.ones(len(X))
    clusters = make_clusters(X, groups, weights)
    estimates = shrink_clusters(clusters, ClusterRule(shrinkage))
    assert ((estimates.intensities > 0.01) & (estimates.intensities < 0.99)).any()
    for index, target in enumerate(compute_targets(clusters, ClusterRule())):
        own = groups == index
        # A cluster's sample size is its effective size, whatever its weights sum to.
        weights[own] *= weights[own].sum() / (weights[own] @ weights[own])
        expected = OnlineShrinkageCovariance(shrinkage=shrinkage, target=target)
        assert_estimate(
            estimates, index, expected.fit(X[own], sample_weight=weights[own])
        )


@pytest.mark.parametrize(
    "shrinkage", ["lancewicki", "ledoit_wolf", "oas", 0.3, "nonlinear"]
)
def test_the_identity_target_follows_each_rule(rng, shrinkage):
    X, groups, _ = make_rows(rng)
    estimates = shrink_clusters(
        make_clusters(X, groups), ClusterRule(shrinkage, "identity")
    )
    expected = OnlineShrinkageCovariance(shrinkage=shrinkage, target="identity")
    for index in range(6):
        assert_estimate(estimates, index, expected.fit(X[groups == index]))


def test_a_target_resembles_the_neighbor_and_not_the_cluster(rng):
    groups = np.arange(4000) % 2
    stds = np.array([[1.0, 3], [3, 1]])
    clusters = make_clusters(rng.normal(size=(4000, 2)) * stds[groups], groups)
    assert_allclose(
        compute_targets(clusters, ClusterRule()), clusters.covariances[::-1], atol=0.15
    )
