"""Which clusters' neurons fire for a row, and how strongly."""

from typing import NamedTuple, Self

import numpy as np

from .._mixture import Measurement
from .._mixture.clusters import Clusters
from .._mixture.distances import DiagonalMetric

# Above that of the kernels, so that a neuron sees rows of rival classes too.
_GATE_TEMPERATURE = 4
# In typical radii. A neuron grows with the distance, so beyond this its gate narrows.
_MAX_FULL_DISTANCE = 2


def compute_radius(clusters: Clusters) -> float:
    """Return the RMS distance of a typical cluster's rows from its mean."""
    return (clusters.variance * clusters.n_features) ** 0.5


class Gates(NamedTuple):
    """The ids of each row's active clusters, and the factors on their neurons."""

    ids: np.ndarray  # (n_rows, n_active)
    values: np.ndarray  # (n_rows, n_active)

    @classmethod
    def select(cls, measurement: Measurement, n_active: int, *, hard: bool) -> Self:
        """Activate the nearest clusters by (31): alike if `hard`, else by density."""
        scorer, _, rows, distances = measurement
        clusters, distances = scorer.clusters, np.ascontiguousarray(distances.T)
        n_active = min(n_active, len(clusters))
        active = np.argpartition(distances, n_active - 1, axis=1)[:, :n_active]
        if hard:
            values = np.full(active.shape, n_active**-0.5)
        else:
            costs = np.take_along_axis(distances, active, axis=1)
            sharpness = scorer.calibration.inverse_temperature / _GATE_TEMPERATURE
            factors: np.ndarray = -sharpness / costs.min(axis=1, keepdims=True)
            costs += scorer.metric.log_dets[active, 0]
            values = np.exp(factors * (costs - costs.min(axis=1, keepdims=True)))
            values = np.sqrt(values / values.sum(axis=1, keepdims=True))
        metric = DiagonalMetric.from_means(
            clusters.means, np.ones(rows.shape[1], rows.dtype)
        )
        lengths = np.sqrt(
            np.take_along_axis(metric.compute_distances(rows).T, active, axis=1)
        )
        values /= np.maximum(
            lengths / (_MAX_FULL_DISTANCE * compute_radius(clusters)), 1
        )
        return cls(clusters.ids[active], values.astype(rows.dtype))

    def to_dense(self, ids: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """Return the values of `rows`, with a column for each of the sorted `ids`."""
        active = self.ids[rows]
        columns: np.ndarray = np.minimum(np.searchsorted(ids, active), len(ids) - 1)
        columns[ids[columns] != active] = len(ids)  # a spare column
        values = np.zeros((len(active), len(ids) + 1), dtype=self.values.dtype)
        np.put_along_axis(values, columns, self.values[rows], axis=1)
        return values[:, :-1]
