"""From distances to a score for each class: the sum over its clusters that fire."""

from typing import NamedTuple, Self

import numpy as np

from .clusters import Clusters
from .groups import find_runs, make_sum_matrix

#: The names of the scores, in the order of `Kernels.compute_scores`.
KERNELS = ("gaussian", "heavy_tailed")
#: No score puts a class further behind the best than this, so none has a veto.
MAX_LOG_ODDS = 60.0
_minimum = np.minimum.reduce  # `ndarray.min` takes longer than a row's arithmetic


class Singletons(NamedTuple):
    """For each row, the nearest buffered row, which counts as one more cluster."""

    distances: np.ndarray
    class_indices: np.ndarray
    fractions: np.ndarray  # of its class's weight


class Kernels(NamedTuple):
    """A row's `n_active` nearest clusters fire, and so does each class's nearest."""

    membership: np.ndarray  # (n_classes, n_clusters), which averages each class
    starts: np.ndarray  # of each class's run of clusters
    run_indices: np.ndarray  # of each cluster
    log_dets: np.ndarray
    inverse_temperature: float

    @classmethod
    def from_clusters(
        cls, clusters: Clusters, log_dets: np.ndarray, inverse_temperature: float
    ) -> Self:
        classes = clusters.class_indices
        # The mean of n rows is farther from a new one than the true mean, by 1 + 1 / n.
        factors: np.ndarray = (1 + 1 / clusters.n_rows[classes]) ** inverse_temperature
        fractions = (np.maximum(clusters.fractions, 1e-10) * factors).astype(
            clusters.means.dtype
        )
        membership = make_sum_matrix(classes, fractions, len(clusters.n_rows))
        distinct, edges = find_runs(classes)
        run_indices = np.searchsorted(distinct, classes)
        return cls(membership, edges[:-1], run_indices, log_dets, inverse_temperature)

    def compute_scores(
        self, distances: np.ndarray, n_active: int, singletons: Singletons | None = None
    ) -> np.ndarray:
        """Map `distances`, (n_clusters, n_rows), to (2, n_classes, n_rows).

        The first kernel is the Gaussian density, at a temperature that grows with the
        nearest distance: in many dimensions, one cluster would otherwise decide alone.
        The second falls as a power of the distance.
        """
        n_clusters, n_rows = distances.shape
        size = n_clusters + (singletons is not None)
        costs = np.empty((2, size, n_rows), distances.dtype)
        gaussian, heavy_tailed = costs
        gaussian[:n_clusters] = distances
        if singletons is not None:
            gaussian[-1] = singletons.distances
        nearest = _minimum(gaussian)
        np.log(gaussian / nearest, out=heavy_tailed)
        gaussian[:n_clusters] += self.log_dets
        gaussian -= _minimum(gaussian)
        gaussian /= nearest
        costs *= -self.inverse_temperature
        kernels = np.exp(np.maximum(costs, -MAX_LOG_ODDS, out=costs), out=costs)
        if n_active < n_clusters:
            kernels[:, :n_clusters] *= self._find_firing(distances, n_active)
        totals = np.array([self.membership @ each[:n_clusters] for each in kernels])
        if singletons is not None:
            cells = slice(None), singletons.class_indices, np.arange(n_rows)
            totals[cells] += singletons.fractions * kernels[:, -1]
        totals += 1e-37  # a class may have no cluster
        return np.log(totals, out=totals)

    def _find_firing(self, distances: np.ndarray, n_active: int) -> np.ndarray:
        limits = np.minimum.reduceat(distances, self.starts)
        threshold = np.partition(distances, n_active - 1, axis=0)[n_active - 1]
        np.maximum(limits, threshold, out=limits)
        return distances <= limits.take(self.run_indices, axis=0)
