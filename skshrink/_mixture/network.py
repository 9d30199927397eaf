"""The dense network, and its training on rows drawn from the clusters.

The draws cover all classes equally, so the network cannot forget and does not depend on
the order of the stream. Its logits are log-likelihoods, up to a constant for each row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from .._base.record import Record
from .._nn import Network, Parameters, Schedule, softmax_cross_entropy, train
from .._nn.training import Objective
from .class_models import ClassModels
from .mixture import Mixture
from .projection import Projection
from .sampling import draw_rows

#: With more classes than this, the heaviest get the outputs, so that cost is bounded.
MAX_OUTPUTS = 256
#: The L2 penalty, which keeps the network from fitting the noise of the draws.
WEIGHT_DECAY = 1e-3
_EPOCH_ROWS, _MAX_DRAWN_EPOCHS = 2000, 24


@dataclass(frozen=True)
class NetworkConfig:
    """The parameters that a refit uses."""

    n_active: int = 8
    hidden_layer_sizes: tuple[int, ...] = (256,)
    learning_rate: float = 0.01
    batch_size: int = 200


@dataclass(frozen=True, eq=False)
class DenseNetwork(Record, saved_as="DenseNetwork"):
    """`layers` read rows through `projection`, with outputs for `class_indices`."""

    projection: Projection
    layers: Network
    class_indices: np.ndarray
    losses: tuple[float, ...]  # of each epoch

    def with_parameters(self, parameters: Sequence[np.ndarray]) -> Self:
        return replace(self, layers=self.layers.with_parameters(parameters))

    def compute_scores(self, inputs: np.ndarray, n_classes: int) -> np.ndarray:
        """Return (n_classes, n_rows); a class without an output ties with the best."""
        logits = self.layers.compute_logits(inputs).T
        if len(logits) == n_classes:
            return logits
        scores = logits.max(axis=0, keepdims=True).repeat(n_classes, axis=0)
        scores[self.class_indices] = logits
        return scores


def train_on_draws(
    mixture: Mixture,
    covariances: np.ndarray,
    models: ClassModels,
    config: NetworkConfig,
) -> DenseNetwork:
    """Train a new network on the clusters of `mixture`, which have `covariances`."""
    clusters, rng = mixture.clusters, np.random.default_rng([mixture.config.seed, 2])
    heaviest = np.argsort(-clusters.class_weights, kind="stable")[:MAX_OUTPUTS]
    classes = np.intersect1d(heaviest, np.flatnonzero(clusters.class_weights))
    projection = Projection.fit(models, classes, mixture.scaler, rng)
    matrix, offset = projection.adapt_to(mixture.scaler, mixture.dtype)

    n_epochs = _count_epochs(mixture)
    n_draws = _EPOCH_ROWS * min(n_epochs, _MAX_DRAWN_EPOCHS)
    weights = clusters.fractions * np.isin(clusters.class_indices, classes)
    edges: np.ndarray = np.round(n_draws * weights.cumsum() / weights.sum())
    counts = np.diff(edges, prepend=0).astype(np.intp)
    inputs = draw_rows(clusters, covariances, counts, rng, matrix) + offset
    targets = np.repeat(np.searchsorted(classes, clusters.class_indices), counts)
    inputs, row_weights = inputs.astype(np.float32, copy=False), np.ones(n_draws)
    order = iter(np.resize(rng.permutation(n_draws), (n_epochs, _EPOCH_ROWS)))

    sizes = [matrix.shape[1], *config.hidden_layer_sizes]
    layers = Network.initialize(sizes, rng).with_outputs(len(classes))
    objective = make_objective(layers, inputs, targets, row_weights)
    schedule = Schedule(
        "adam", config.learning_rate, config.batch_size, n_epochs, linear_decay=True
    )
    network = DenseNetwork(projection, layers, classes, ())
    result = train(
        layers.parameters,
        objective,
        order,
        schedule,
        rng,
    )
    return replace(network.with_parameters(result.parameters), losses=result.losses)


def make_objective(
    layers: Network,
    inputs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray | None = None,
) -> Objective:
    """Return the penalized log-loss of the logits plus `offsets`, for `train`."""

    def compute_loss(logits: np.ndarray, batch: np.ndarray) -> tuple[float, np.ndarray]:
        logits = logits if offsets is None else logits + offsets
        return softmax_cross_entropy(logits, targets[batch], weights[batch])

    def objective(
        parameters: Parameters, batch: np.ndarray
    ) -> tuple[float, Parameters]:
        return layers.with_parameters(parameters).compute_loss_and_gradients(
            inputs[batch], partial(compute_loss, batch=batch), WEIGHT_DECAY * len(batch)
        )

    return objective


def _count_epochs(mixture: Mixture) -> int:
    """Train longer on a longer stream, at a falling cost for each of its rows."""
    n_rows = min(mixture.n_rows.sum(), 3 * (mixture.config.halflife or math.inf))
    return 1 + math.ceil(min(math.sqrt(n_rows) / 5, 2 * math.log2(n_rows + 1)))
