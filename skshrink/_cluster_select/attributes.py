"""What a user can inspect of the model, in the scale of the input."""

import numpy as np

from .._base import Rows
from .._mixture import MixtureStream, Scorer
from .._mixture.sampling import draw_rows
from .model import ClusterSelect


def get_layers(
    model: ClusterSelect, class_order: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the weights and the intercepts, with outputs in `class_order`."""
    scorer, n_classes = model.stream.complete_scorer, len(class_order)
    if model.hard and model.gated:
        gated = model.gated.add_classes(n_classes)
        input_weights, biases, output_weights = gated.get_parameters(
            scorer.clusters.ids
        )
        outputs = gated.output_indices[class_order]
        return [input_weights.T, output_weights[:, outputs]], [
            biases,
            np.zeros(n_classes),
        ]
    network = scorer.calibration.network
    assert network is not None
    projection, classes = network.projection, network.class_indices
    coefs = [layer.astype(float) for layer in network.layers.coefs]
    intercepts = [layer.astype(float) for layer in network.layers.intercepts]
    coefs[0] = projection.matrix @ coefs[0] / projection.scale[:, None]
    intercepts[0] -= projection.center @ coefs[0]
    priors: np.ndarray = scorer.clusters.class_weights / scorer.clusters.weights.sum()
    intercepts[-1] += np.log(priors[classes])
    for layers in coefs, intercepts:  # a class without an output gets zeros
        padded = np.zeros((*layers[-1].shape[:-1], n_classes))
        padded[..., classes] = layers[-1]
        layers[-1] = padded[..., class_order]
    return coefs, intercepts


def get_losses(model: ClusterSelect) -> tuple[float, ...]:
    if model.uses_hard_gate:
        return model.hard_losses
    network = model.stream.scorer.calibration.network
    assert network is not None
    return network.losses


def sample_rows(
    scorer: Scorer, n_rows: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return unscaled rows and their class indices."""
    clusters, scaler = scorer.clusters, scorer.mixture.scaler
    counts = rng.multinomial(n_rows, clusters.weights / clusters.weights.sum())
    rows = draw_rows(clusters, scorer.estimates.covariances, counts, rng)
    rows[:, scaler.low == scaler.high] = scaler.bounds[0, scaler.low == scaler.high]
    return scaler.center + scaler.scale * rows, np.repeat(
        clusters.class_indices, counts
    )


def find_nearest_clusters(stream: MixtureStream, X: Rows) -> np.ndarray:
    scorer = stream.complete_scorer
    blocks = (
        scorer.measure(rows, scorer.prepare(rows)) for rows in stream.iter_blocks(X)
    )
    nearest = (block.distances.argmin(axis=0) for block in blocks)
    return np.concatenate([np.empty(0, np.intp), *nearest])
