"""Labeled rows as a network reads them: scaled, with weights of mean one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import geometric_mean
from typing import Self

import numpy as np

from .._base.batch import LabeledBatch, Selector
from .._nn import Network, Parameters, softmax_cross_entropy
from .._nn.training import Objective
from .scaler import BLOCK_ROWS, InputScaler

_MAX_CACHED_VALUES = 10_000_000
# Added to each layer's squared norm, since the output layer starts at zero.
_NORM_OFFSET = 0.1


def split_penalty(alpha: float, network: Network) -> float | list[float]:
    """Return L2 factors for the layers, inverse to their squared norms.

    ReLU layers can trade scale, so a plain L2 penalty makes small layers grow while
    large ones shrink. Its minimum over those trades depends on the geometric mean of
    the squared norms, and these factors give the gradient of that minimum.
    """
    if not alpha:
        return 0.0
    norms = [float(np.vdot(coefs, coefs)) + _NORM_OFFSET for coefs in network.coefs]
    return [alpha * geometric_mean(norms) / norm for norm in norms]


@dataclass(frozen=True)
class ScaledBatch:
    """Serves minibatches of `batch`, whose class indices are the network's outputs."""

    batch: LabeledBatch
    scaler: InputScaler
    #: Orthonormal columns; if given, the inputs are coordinates along them.
    basis: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, selector: Selector) -> Self:
        return replace(self, batch=self.batch[selector])

    def sample(self, max_rows: int, rng: np.random.Generator) -> Self:
        return replace(self, batch=self.batch.sample(max_rows, rng))

    def compute_inputs(self, selector: Selector = slice(None)) -> np.ndarray:
        inputs = self.scaler.transform(self.batch.copy_rows(selector))
        return inputs if self.basis is None else inputs @ self.basis

    def cache_inputs(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return `compute_inputs` for many epochs: a lookup, if the inputs fit."""
        width = self.batch.n_features if self.basis is None else self.basis.shape[1]
        if len(self) * width > _MAX_CACHED_VALUES:
            return self.compute_inputs
        cache, start = np.empty((len(self), width), np.float32), 0
        for inputs in self._iter_inputs():
            cache[start : start + len(inputs)] = inputs
            start += len(inputs)
        return cache.__getitem__

    def compute_logits(self, network: Network) -> np.ndarray:
        return np.concatenate(list(map(network.compute_logits, self._iter_inputs())))

    def compute_loss(
        self,
        logits: np.ndarray,
        selector: Selector = slice(None),
        factors: np.ndarray | float = 1.0,
    ) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient, with the row weights times `factors`."""
        weights = self.batch.weights[selector] / self.scaler.mean_weight * factors
        return softmax_cross_entropy(
            logits, self.batch.class_indices[selector], weights
        )

    def make_objective(
        self,
        network: Network,
        alpha: float = 0.0,
        offsets: np.ndarray | float = 0.0,
    ) -> Objective:
        """Return the penalized loss of `network`, with `offsets` on its logits."""

        def objective(
            parameters: Parameters, rows: np.ndarray
        ) -> tuple[float, Parameters]:
            trial = network.with_parameters(parameters)
            return trial.compute_loss_and_gradients(
                self.compute_inputs(rows),
                lambda logits: self.compute_loss(logits + offsets, rows),
                split_penalty(alpha, trial),
            )

        return objective

    def _iter_inputs(self) -> Iterator[np.ndarray]:
        for block in self.batch.iter_blocks(BLOCK_ROWS):
            yield replace(self, batch=block).compute_inputs()
