"""A hidden layer whose neurons belong to clusters and fire only through their gates."""

import numpy as np

from .._nn import Parameters, softmax_cross_entropy


def compute_outputs(
    parameters: Parameters, inputs: np.ndarray, centers: np.ndarray, gates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the outputs, and the hidden activations before their gates.

    `parameters` are the input weights (n_clusters, n_neurons, n_inputs), the biases
    (n_clusters, n_neurons) and the output weights (n_clusters, n_neurons, n_outputs).
    A neuron reads `inputs` relative to its cluster's row of `centers`; `gates` is
    (n_rows, n_clusters). Outputs have no bias, since every row would train it.
    """
    input_weights, biases, output_weights = parameters
    hidden = inputs @ input_weights.reshape(biases.size, -1).T
    hidden += (biases - np.matvec(input_weights, centers)).ravel()
    np.maximum(hidden, 0, out=hidden)
    gated = hidden * np.repeat(gates, biases.shape[1], axis=1)
    return gated @ output_weights.reshape(biases.size, -1), hidden


def compute_loss_and_gradients(
    parameters: Parameters,
    inputs: np.ndarray,
    centers: np.ndarray,
    gates: np.ndarray,
    offsets: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, list[np.ndarray]]:
    """Return the softmax loss of ``offsets + outputs``, and its gradients."""
    input_weights, biases, output_weights = parameters
    outputs, hidden = compute_outputs(parameters, inputs, centers, gates)
    loss, of_outputs = softmax_cross_entropy(offsets + outputs, targets, weights)
    neuron_gates = np.repeat(gates, biases.shape[1], axis=1)
    of_output_weights = (hidden * neuron_gates).T @ of_outputs
    of_hidden = of_outputs @ output_weights.reshape(biases.size, -1).T
    of_hidden *= neuron_gates * (hidden > 0)
    of_biases = of_hidden.sum(axis=0).reshape(biases.shape)
    of_input_weights = (of_hidden.T @ inputs).reshape(input_weights.shape)
    of_input_weights -= of_biases[:, :, None] * centers[:, None]
    return loss, [
        of_input_weights,
        of_biases,
        of_output_weights.reshape(output_weights.shape),
    ]
