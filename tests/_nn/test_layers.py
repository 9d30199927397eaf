import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime

from skshrink._nn import Block, Network, softmax_cross_entropy
from skshrink._nn.activations import ACTIVATIONS


def make_random_network(activation, rng):
    """Return a float64 network with a dense, a subspace and an output layer."""
    network = Network.initialize([5, 6, 4], rng, activation).with_outputs(3)
    width = network.coefs[1].shape[1]
    trainable, frozen = (
        Block(rng.normal(size=(6, k)), np.ones((k, width))) for k in (2, 3)
    )
    frozen = Block(frozen.basis, rng.normal(size=(3, width)))
    network = network.with_layer(1, trainable, frozen)
    parameters = [rng.normal(0, 0.5, array.shape) for array in network.parameters]
    return network.with_parameters(parameters)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("alpha", [0.3, [0.1, 0, 2]])
def test_gradients_match_finite_differences(activation, alpha):
    rng = np.random.default_rng(0)
    network = make_random_network(activation, rng)
    X, y, weights = rng.normal(size=(7, 5)), rng.integers(3, size=7), rng.random(7)
    shapes = [array.shape for array in network.parameters]
    ends = np.cumsum([array.size for array in network.parameters])

    def evaluate(flat):
        parameters = map(np.reshape, np.split(flat, ends[:-1]), shapes)
        return network.with_parameters(list(parameters)).compute_loss_and_gradients(
            X, lambda logits: softmax_cross_entropy(logits, y, weights), alpha
        )

    flat = np.concatenate(network.parameters, axis=None)
    numeric = approx_fprime(flat, lambda flat: evaluate(flat)[0])
    assert_allclose(np.concatenate(evaluate(flat)[1], axis=None), numeric, atol=1e-5)


def test_blocks_act_as_their_dense_weights():
    rng = np.random.default_rng(0)
    network = make_random_network("relu", rng)
    X = hidden = rng.normal(size=(7, 5))
    for layer, intercept in enumerate(network.intercepts):
        logits = hidden @ network.get_weights(layer) + intercept
        hidden = np.maximum(logits, 0)
    assert_allclose(network.compute_logits(X), logits)


def test_competitive_activations_on_a_worked_example():
    preactivations = np.array([[1.0, -4.0, 3.0, -5.0]])
    assert_array_equal(ACTIVATIONS["maxout"].forward(preactivations), [[3, -4]])
    assert_array_equal(ACTIVATIONS["lwta"].forward(preactivations), [[0, -4, 3, 0]])
