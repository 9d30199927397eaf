"""Draw rows from the clusters."""

import numpy as np

from .._stats.matrices import add_to_diagonal
from .clusters import Clusters
from .distances import add_jitter
from .groups import slice_runs


def draw_rows(
    clusters: Clusters,
    covariances: np.ndarray,
    counts: np.ndarray,
    rng: np.random.Generator,
    matrix: np.ndarray | None = None,
) -> np.ndarray:
    """Draw `counts` scaled rows from each cluster's Gaussian, in the clusters' order.

    Outside its class's basis, a row gets noise from the pooled covariance. With a
    `matrix` of shape (n_features, n_components), the result is ``rows @ matrix``, at a
    cost that does not grow with n_features.
    """
    dtype = clusters.means.dtype
    indices = np.repeat(np.arange(len(clusters)), counts)
    runs = slice_runs(indices)
    roots = np.linalg.cholesky(
        add_jitter(covariances[list(runs)], 1e-9 * clusters.variance)
    )
    offsets = rng.standard_normal((len(indices), covariances.shape[1]), dtype)
    for root, run in zip(roots, runs.values()):
        offsets[run] = offsets[run] @ root.T
    if clusters.bases is None:
        offsets += clusters.means[indices]
        return offsets if matrix is None else offsets @ matrix
    by_class = slice_runs(clusters.class_indices[indices])
    if matrix is None:
        rows = _draw_pooled_noise(clusters, len(indices), rng)
        for class_index, run in by_class.items():
            basis = clusters.bases.directions[class_index]
            rows[run] += (offsets[run] - rows[run] @ basis.T) @ basis
        return rows + clusters.means[indices]

    directions = clusters.bases.directions[list(by_class)]
    mapped: np.ndarray = directions @ matrix
    roots = np.linalg.cholesky(_project_residuals(clusters, directions, matrix, mapped))
    rows = (clusters.means @ matrix)[indices]
    for basis, root, run in zip(mapped, roots.astype(dtype), by_class.values()):
        rows[run] += offsets[run] @ basis
        rows[run] += rng.standard_normal(rows[run].shape, dtype) @ root.T
    return rows


def multiply_by_pooled(clusters: Clusters, matrix: np.ndarray) -> np.ndarray:
    """Multiply by the covariance within clusters; spherical where it is not kept."""
    pooled = clusters.mean_covariance
    if pooled is None:
        return matrix * clusters.variance
    return pooled @ matrix.astype(pooled.dtype, copy=False)


def _draw_pooled_noise(
    clusters: Clusters, n_rows: int, rng: np.random.Generator
) -> np.ndarray:
    noise = rng.standard_normal((n_rows, clusters.n_features), np.float32)
    if clusters.pooled is None:
        return noise * clusters.variance**0.5
    pooled = add_jitter(clusters.pooled[None], 1e-9 * clusters.variance)[0]
    return noise @ np.linalg.cholesky(pooled).T


def _project_residuals(
    clusters: Clusters, directions: np.ndarray, matrix: np.ndarray, mapped: np.ndarray
) -> np.ndarray:
    """Return P' (I - B'B) W (I - B'B) P for each basis B, without a square of W's size.

    P is `matrix`, W the pooled covariance, and `mapped` holds each B P.
    """
    image = multiply_by_pooled(clusters, matrix)
    flat = directions.reshape(-1, clusters.n_features)
    images = multiply_by_pooled(clusters, flat.T).T.reshape(directions.shape)
    inner: np.ndarray = (images @ directions.mT) @ mapped
    half: np.ndarray = mapped.mT @ (inner / 2 - directions @ image)
    total = matrix.T @ image
    total = add_to_diagonal(total, 1e-4 * total.trace() + 1e-30)
    return (half + half.mT + total).astype(float)
