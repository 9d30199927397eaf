"""Squared Mahalanobis distances from rows to clusters, equation (31) of the paper.

Results have shape (n_clusters, n_rows).
"""

from functools import cache
from typing import NamedTuple, Protocol, Self

import numpy as np

from .._stats.matrices import compute_squared_norms
from .._stats.triangles import compute_whiteners
from .clusters import Clusters
from .groups import get_diagonals

_MAX_CACHED_VALUES = 2**18
# Means this many squared radii from the origin would cancel in float32.
_MAX_FLOAT32_NORM = 1e3
_ALL = slice(None)


class Metric(Protocol):
    @property
    def log_dets(self) -> np.ndarray:
        """Of shape (n_clusters, 1), less their mean: a single row counts as zero."""

    @property
    def n_coefficients(self) -> int:
        """The multiplications that measure one row against all clusters."""

    def compute_distances(self, rows: np.ndarray, run: slice = _ALL) -> np.ndarray:
        """Measure (n_rows, n_features) against all clusters, or those of one class."""


class DiagonalMetric(NamedTuple):
    """Clusters that share one diagonal covariance."""

    factors: np.ndarray  # the means times -2 and the `precisions`
    norms: np.ndarray
    precisions: np.ndarray

    @classmethod
    def from_means(cls, means: np.ndarray, precisions: np.ndarray) -> Self:
        factors = means * precisions
        norms = np.vecdot(factors, means)[:, None]
        factors *= -2
        return cls(factors, norms, precisions)

    @property
    def log_dets(self) -> np.ndarray:
        return np.zeros_like(self.norms)

    @property
    def n_coefficients(self) -> int:
        return self.factors.size

    def compute_distances(self, rows: np.ndarray, run: slice = _ALL) -> np.ndarray:
        distances = self.factors[run] @ rows.T
        distances += self.norms[run]
        distances += (rows * rows) @ self.precisions
        return np.maximum(distances, 0, out=distances)


class FullMetric(NamedTuple):
    """Full covariances. A distance is linear in the products of pairs of features.

    So one matrix product gives them all. It needs float64, since its terms cancel.
    """

    coefficients: np.ndarray  # (n_clusters, n_pairs)
    log_dets: np.ndarray
    forms: np.ndarray  # as `_make_forms` returns them
    features: np.ndarray  # those of a row that the covariances cover

    @classmethod
    def from_covariances(
        cls,
        means: np.ndarray,
        covariances: np.ndarray,
        ridge: np.ndarray,
        features: np.ndarray,
    ) -> Self:
        """Cover `features` only; the other arguments are for all features."""
        precisions, log_dets = _invert(
            select_features(covariances, features), ridge[features]
        )
        forms = _make_forms(precisions, means[:, features])
        first, second = get_pair_indices(len(features))
        flat_indices = first * (len(features) + 1) + second
        coefficients = forms.reshape(len(means), -1).take(flat_indices, axis=1)
        coefficients *= 2 - (first == second)
        return cls(coefficients, log_dets, forms, features)

    @property
    def n_coefficients(self) -> int:
        return self.coefficients.size

    def compute_distances(self, rows: np.ndarray, run: slice = _ALL) -> np.ndarray:
        products = multiply_pairs(rows.take(self.features, axis=1))
        distances = self.coefficients[run] @ products
        return np.maximum(distances, 0, out=distances)


class SubspaceMetric(NamedTuple):
    """Covariances within each class's basis, and a ridge in all directions.

    A distance is the Euclidean one, corrected by a quadratic form within the basis.
    """

    euclidean: DiagonalMetric
    log_dets: np.ndarray
    forms: np.ndarray  # (n_clusters, rank + 1, rank + 1)
    directions: np.ndarray  # (n_classes, rank, n_features)
    class_indices: np.ndarray

    @classmethod
    def from_covariances(
        cls,
        clusters: Clusters,
        covariances: np.ndarray,
        ridge: float,
        residual_weight: float,
    ) -> Self:
        """`residual_weight` multiplies the distance outside a class's basis."""
        assert clusters.bases is not None
        means = clusters.means
        p = clusters.n_features
        precision = residual_weight / ridge
        if compute_squared_norms(means).max() > _MAX_FLOAT32_NORM * ridge * p:
            means, covariances = (
                means.astype(float),
                add_jitter(covariances, 0).astype(float),
            )
        precisions, log_dets = _invert(covariances, ridge)
        get_diagonals(precisions)[:] -= precision
        return cls(
            DiagonalMetric.from_means(means, np.full(p, precision, means.dtype)),
            log_dets,
            _make_forms(precisions, clusters.project(means)),
            clusters.bases.directions.astype(means.dtype, copy=False),
            clusters.class_indices,
        )

    @property
    def n_coefficients(self) -> int:
        return self.forms.size + self.directions.size + self.euclidean.n_coefficients

    def compute_distances(self, rows: np.ndarray, run: slice = _ALL) -> np.ndarray:
        rows = rows.astype(self.forms.dtype, copy=False)
        distances = self.euclidean.compute_distances(rows, run)
        forms, class_indices = self.forms[run], self.class_indices[run]
        directions = self.directions[class_indices[0] : class_indices[-1] + 1]
        n_classes, rank, p = directions.shape
        coordinates = np.ones((n_classes, rank + 1, len(rows)), rows.dtype)
        projected: np.ndarray = directions.reshape(-1, p) @ rows.T
        coordinates[:, :-1] = projected.reshape(n_classes, rank, -1)
        size = _MAX_CACHED_VALUES // coordinates[0].size + 1
        for start in range(0, len(forms), size):
            block = slice(start, start + size)
            if n_classes == 1:  # one large product is faster than a stack of small ones
                own = coordinates
                images = forms[block].reshape(-1, rank + 1) @ own[0]
                images = images.reshape(-1, *own.shape[1:])
            else:
                own = coordinates[class_indices[block] - class_indices[0]]
                images = forms[block] @ own
            distances[block] += np.einsum("kin,kin->kn", images, own)
        return np.maximum(distances, 0, out=distances)


@cache
def get_pair_indices(n_features: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(n_features + 1)


def multiply_pairs(rows: np.ndarray) -> np.ndarray:
    """Multiply each pair of features, and a constant 1; gives (n_pairs, n_rows)."""
    columns = np.empty((rows.shape[1] + 1, len(rows)))
    columns[:-1], columns[-1] = rows.T, 1
    first, second = get_pair_indices(rows.shape[1])
    products = columns.take(first, axis=0)
    products *= columns.take(second, axis=0)
    return products


def select_features(covariances: np.ndarray, features: np.ndarray) -> np.ndarray:
    if len(features) == covariances.shape[1]:
        return covariances
    return covariances.take(features, axis=1).take(features, axis=2)


def add_jitter(covariances: np.ndarray, ridge: np.ndarray | float) -> np.ndarray:
    """Return new matrices with `ridge`, and enough more to outweigh their rounding."""
    covariances = covariances.copy()
    diagonals, eps = get_diagonals(covariances), np.finfo(covariances.dtype).eps
    # In a basis, rounding errors are the size of the largest variances.
    in_basis = covariances.dtype == np.float32
    sizes = diagonals.sum(axis=1, keepdims=True) if in_basis else diagonals
    diagonals += 4 * diagonals.shape[1] * eps * sizes
    diagonals += ridge
    return covariances


def _invert(
    covariances: np.ndarray, ridge: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverses of the covariances plus `ridge`, and `Metric.log_dets`."""
    whiteners = compute_whiteners(add_jitter(covariances, ridge))
    log_dets = -2 * np.log(get_diagonals(whiteners)).sum(axis=1, keepdims=True)
    return whiteners.mT.copy() @ whiteners, log_dets - log_dets.mean()


def _make_forms(precisions: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return (x - m)' A (x - m) as a quadratic form in x with a last entry of 1."""
    size, rank = means.shape
    forms = np.empty((size, rank + 1, rank + 1), precisions.dtype)
    linear = -np.matvec(precisions, means)
    forms[:, :-1, :-1] = precisions
    forms[:, -1, :-1] = forms[:, :-1, -1] = linear
    forms[:, -1, -1] = -np.vecdot(linear, means)
    return forms
