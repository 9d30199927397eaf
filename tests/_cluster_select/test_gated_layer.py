"""The gated layer, against a loop and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skshrink._cluster_select.gated_layer import (
    compute_loss_and_gradients,
    compute_outputs,
)


@pytest.fixture
def layer():
    rng = np.random.default_rng(0)
    parameters = [rng.normal(size=shape) for shape in [(3, 2, 4), (3, 2), (3, 2, 5)]]
    gates = rng.random((6, 3)) * [1, 0, 1]
    return parameters, rng.normal(size=(6, 4)), rng.normal(size=(3, 4)), gates


def test_outputs_are_a_gated_sum_over_clusters(layer):
    (input_weights, biases, output_weights), rows, centers, gates = layer
    expected = [
        sum(
            gate
            * np.maximum(input_weights[k] @ (row - centers[k]) + biases[k], 0)
            @ output_weights[k]
            for k, gate in enumerate(row_gates)
        )
        for row, row_gates in zip(rows, gates)
    ]
    assert_allclose(compute_outputs(*layer)[0], expected)


def test_gradients_match_finite_differences_and_are_zero_for_inactive_clusters(layer):
    rng = np.random.default_rng(1)
    batch = rng.normal(size=(6, 5)), rng.integers(5, size=6), rng.random(6)
    _, gradients = compute_loss_and_gradients(*layer, *batch)
    for parameter, gradient in zip(layer[0], gradients):
        assert not gradient[1].any()
        for index in np.ndindex(parameter.shape):
            value, losses = parameter[index], []
            for step in (1e-6, -1e-6, 0):
                parameter[index] = value + step
                losses.append(compute_loss_and_gradients(*layer, *batch)[0])
            assert_allclose(gradient[index], (losses[0] - losses[1]) / 2e-6, atol=1e-7)
