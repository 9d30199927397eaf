"""An index of the cluster means and of the rows that are in no cluster yet."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._base.batch import LabeledBatch
from .clusters import Clusters

_MAX_SHORT_KEY = 127


class Prototypes(NamedTuple):
    """The means of `n_clusters` clusters, and then rows in their order of arrival.

    They are searched by Euclidean distance between keys, which `Scorer.embed` makes.
    """

    n_clusters: int
    keys: np.ndarray  # (n_components, n_prototypes)
    half_norms: np.ndarray  # (n_prototypes,), of the keys
    class_indices: np.ndarray
    # The rest is for the rows alone.
    rows: np.ndarray  # prepared
    weights: np.ndarray
    times: np.ndarray

    def compute_costs(self, keys: np.ndarray) -> np.ndarray:
        """Return (|key - prototype|^2 - |key|^2) / 2, as (n_keys, n_prototypes)."""
        costs = keys @ self.keys
        return np.subtract(self.half_norms, costs, out=costs)

    def compute_row_distances(self, keys: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Turn the `costs` of `keys` into squared distances to the rows."""
        distances = 2 * costs[:, self.n_clusters :] + np.vecdot(keys, keys)[:, None]
        return np.abs(distances, out=distances)  # below zero only by rounding

    @property
    def row_classes(self) -> np.ndarray:
        return self.class_indices[self.n_clusters :]


class PrototypeIndex:
    """Appends rows without copying the earlier ones, which never change."""

    def __init__(self, clusters: Clusters, keys: np.ndarray, capacity: int) -> None:
        """Start from the `keys` of the cluster means, with room for `capacity` rows."""
        n_clusters, n_components = keys.shape
        size, self._n_rows = n_clusters + capacity, 0
        # Short keys are read fastest by component, and long ones written fastest whole.
        order: Any = "C" if n_components <= _MAX_SHORT_KEY else "F"
        self._arrays = Prototypes(
            n_clusters,
            np.empty((n_components, size), keys.dtype, order),
            np.empty(size, keys.dtype),
            np.empty(size, np.intp),
            np.empty((capacity, clusters.n_features), keys.dtype),
            np.empty(capacity),
            np.empty(capacity, np.intp),
        )
        self._write_keys(0, keys, clusters.class_indices)

    def append(
        self, batch: LabeledBatch, prepared: np.ndarray, keys: np.ndarray
    ) -> Self:
        arrays, new = self._arrays, slice(self._n_rows, self._n_rows + len(keys))
        self._write_keys(arrays.n_clusters + new.start, keys, batch.class_indices)
        arrays.rows[new], arrays.weights[new] = prepared, batch.weights
        arrays.times[new], self._n_rows = batch.times, new.stop
        return self

    def get_prototypes(self) -> Prototypes:
        n_clusters, keys, half_norms, classes, rows, weights, times = self._arrays
        n, end = self._n_rows, n_clusters + self._n_rows
        return Prototypes(
            n_clusters,
            keys[:, :end],
            half_norms[:end],
            classes[:end],
            rows[:n],
            weights[:n],
            times[:n],
        )

    def _write_keys(self, start: int, keys: np.ndarray, classes: np.ndarray) -> None:
        arrays, new = self._arrays, slice(start, start + len(keys))
        arrays.keys[:, new], arrays.half_norms[new] = keys.T, np.vecdot(keys, keys) / 2
        arrays.class_indices[new] = classes
