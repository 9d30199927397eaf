"""The linear model of low-dimensional rows, in few enough calls to follow each row.

Predicting and then learning rebuilds the model for every row, at a cost that lies in
the number of NumPy calls. This gives the scores of `Model`, or None.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .._stats.class_moments import PooledMoments
from .._stats.rules import Rule, RuleStatistics, shrink_linearly
from .completion import complete_class_moments
from .defaults import AUTOMATIC, choose_rule
from .model import MIN_MARGIN
from .stream import ClassStream

# With more features or classes than this, the arithmetic outweighs the calls.
_MAX_SIZE = 128


@dataclass(eq=False)
class Shortcut:
    """A linear discriminant that was shrunk toward the diagonal."""

    weights: np.ndarray
    center: np.ndarray
    inverse_scales: np.ndarray  # zero for a constant column
    means: np.ndarray  # standardized, of shape (n_features, n_classes)
    matrix: np.ndarray  # the shrunk correlations
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def from_stream(cls, stream: ClassStream, rule: Rule) -> Self | None:
        """Combine the cached sums with buffered rows of known classes."""
        moments = stream.summed.complete
        if not (
            stream.buffer
            and isinstance(moments, PooledMoments)
            and stream.summed.is_dense
            and not moments.scatter.exponent
            and max(len(stream.summed.weights), stream.n_features) <= _MAX_SIZE
        ):
            return None
        batch, decay, _ = stream.mask_unsummed_rows()
        sums = stream.summed.sums
        if not len(batch) or max(batch.class_indices.tolist()) >= len(sums.weights):
            return None
        weights, inverse_size, means, std_devs, matrix, unknown = (
            complete_class_moments(sums, batch, decay)
        )
        lowest, highest = np.minimum.reduce(means), np.maximum.reduce(means)
        p, total = int(np.count_nonzero(std_devs)), sum(weights.tolist())
        # A column without variance must be constant, and then takes no part.
        n_used = np.count_nonzero(std_devs + (highest - lowest))
        if unknown is not None or not 0 < p == n_used or 0 in weights.tolist():
            return None
        n, squared_norm = max(total, 1 / inverse_size), float(np.vdot(matrix, matrix))
        rule = choose_rule(n, p, squared_norm) if rule == AUTOMATIC else rule
        if rule == "nonlinear":
            return None
        statistics = RuleStatistics(n, len(means), p, p, squared_norm, np.nan)
        _, scale, ridge = shrink_linearly(rule, statistics)
        if not ridge > 1e-9:
            return None
        matrix *= scale
        matrix.flat[:: len(matrix) + 1] += ridge
        inverse = 1 / np.where(std_devs, std_devs, np.inf)
        center = lowest + weights.dot(means - lowest) / total
        means, margin = ((means - center) * inverse).T, MIN_MARGIN * std_devs
        return cls(
            weights, center, inverse, means, matrix, lowest - margin, highest + margin
        )

    def compute_log_likelihoods(self, rows: np.ndarray) -> np.ndarray | None:
        """Score complete rows, or one incomplete row, unless a value is extreme."""
        deviations = rows - self.center
        if ((rows < self.low) | (rows > self.high)).any():
            return None
        if not math.isnan(np.vdot(deviations, deviations)):
            coef, offsets = self._coefficients
            return deviations @ coef + offsets
        if len(rows) > 1:
            return None
        columns = (deviations == deviations).nonzero()[1]
        coef, offsets = _solve(
            self.matrix.take(columns, axis=0).take(columns, axis=1),
            self.means.take(columns, axis=0),
        )
        return (deviations * self.inverse_scales).take(columns, axis=1) @ coef + offsets

    @cached_property
    def _coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        coef, offsets = _solve(self.matrix, self.means)
        return coef * self.inverse_scales[:, np.newaxis], offsets


def _solve(matrix: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    coef = np.linalg.solve(matrix, means)
    return coef, np.vecdot(coef, means, axis=0) / -2
