"""Impute the missing values of rows whose class is not known."""

import numpy as np

from .._stats.matrices import compute_squared_norms
from .clusters import Clusters
from .distances import DiagonalMetric

_KERNEL_POWER = 6
_REGRESSION_STEPS = 5


def impute_rows(
    rows: np.ndarray,
    clusters: Clusters,
    metric: DiagonalMetric,
    covariance: np.ndarray | None,
) -> np.ndarray:
    """Fill NaN from the cluster means that are near in each row's observed features.

    With `covariance`, the row's offset from them there predicts its offset elsewhere.
    """
    missing, means = np.isnan(rows), clusters.means
    distances = metric.compute_distances(np.where(missing, 0, rows))
    distances += (metric.factors * means / 2) @ missing.T.astype(rows.dtype)
    distances = np.maximum(distances, 0) + 2
    weights = (distances.min(axis=0) / distances) ** _KERNEL_POWER
    weights *= np.maximum(clusters.weights / clusters.weights.max(), 1e-10)[:, None]
    expected = (weights / weights.sum(axis=0)).T @ means
    if covariance is not None:
        offsets = np.where(missing, 0, rows - expected)
        expected += regress_missing(offsets, ~missing, covariance)
    return np.where(missing, expected, rows)


def regress_missing(
    offsets: np.ndarray, observed: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Predict all of each row's offsets from the `observed`, by conjugate gradients."""
    residual, direction, result = offsets.copy(), offsets.copy(), np.zeros_like(offsets)
    norms = compute_squared_norms(residual)
    for _ in range(_REGRESSION_STEPS):
        image = direction @ covariance
        curvatures: np.ndarray = np.einsum("ij,ij->i", direction, image) + 1e-30
        steps = (norms / curvatures)[:, None]
        result += steps * image
        residual -= steps * image * observed
        norms, previous = compute_squared_norms(residual), norms + 1e-30
        direction = residual + (norms / previous)[:, None] * direction
    return result
