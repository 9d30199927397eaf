"""The weights of neighborhood components analysis."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skshrink._mixture.feature_weights import Neighbors, fit_feature_weights
from skshrink._stats.scaling import ColumnScaler
from tests._mixture.factories import make_batch


def compute_reference_losses(X, y, log_factors, n_queries, min_lag):
    losses = []
    for index in range(n_queries):
        kernel = np.exp(-((X - X[index]) ** 2) @ np.exp(log_factors))
        kernel[abs(np.arange(len(X)) - index) <= min_lag] = 0
        is_match = y == y[index]
        losses.append(
            -np.log(kernel @ is_match / kernel.sum() + 0.02 * is_match.mean())
        )
    return np.array(losses)


def test_the_loss_and_its_gradient_equal_a_plain_loop(rng):
    X, y, logs = rng.normal(size=(40, 3)), rng.integers(3, size=40), rng.normal(size=3)
    neighbors = Neighbors(make_batch(X.astype("f"), y), slice(15), np.full(40, 2))
    losses, gradient = neighbors.compute_loss(np.exp(logs))
    assert_allclose(losses, compute_reference_losses(X, y, logs, 15, 2), atol=1e-4)
    forward, backward = (
        np.array([compute_reference_losses(X, y, logs + s, 15, 2).sum() for s in steps])
        for steps in (1e-5 * np.eye(3), -1e-5 * np.eye(3))
    )
    assert_allclose(gradient, (forward - backward) / 2e-5, atol=1e-3)


def fit_weights(X, y):
    scaler = ColumnScaler.from_center_and_scale(
        np.zeros(X.shape[1]), np.ones(X.shape[1])
    )
    return fit_feature_weights(make_batch(X, y), scaler, np.bincount(y))


@pytest.mark.parametrize("kind", ["mean", "variance", "interaction"])
def test_irrelevant_features_are_muted(rng, kind):
    X = rng.normal(size=(1024, 60))
    score = {
        "mean": X[:, 0] + X[:, 1],
        "variance": X[:, 0] ** 2 + X[:, 1] ** 2 - 1.4,
        "interaction": X[:, 0] * X[:, 1],
    }[kind]
    weights = fit_weights(X, (score > 0).astype(int))
    assert weights[:2].min() > 10 * np.median(weights[2:])


def test_features_that_are_all_informative_keep_their_weights(rng):
    y = rng.integers(2, size=1024)
    X = rng.normal(size=(1024, 60)) + y[:, None] * rng.uniform(0.4, 1, 60)
    assert_array_equal(fit_weights(X, y), 1)
