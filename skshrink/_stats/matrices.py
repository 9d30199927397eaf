"""Dense and spectral representations of a covariance matrix and its inverse.

Multithreaded operations use NumPy only. SciPy has a second BLAS thread pool, and
alternating between the two is many times slower.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from scipy.linalg.blas import dtrsv

from .rules import EPS

_MAX_DIRECT_SIZE = 48
_PANEL_WIDTH = 48


class Matrix(Protocol):
    """A positive semi-definite matrix, applied to `rows` of shape (n_rows, n_features).

    The inverse, the distances and the determinant exclude its null space.
    """

    @property
    def rank(self) -> int: ...

    @property
    def log_det(self) -> float: ...

    @property
    def whitener(self) -> np.ndarray:
        """A W with W'W = inverse. A `Spectrum` must have all its axes."""

    def to_dense(self) -> np.ndarray:
        """Return the matrix as a new array."""

    def inverse(self) -> np.ndarray:
        """Return the pseudo-inverse as a new array."""

    def compute_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return y' inverse y for each row y."""

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """Return rows @ inverse."""

    def is_off_support(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that have a component in the null space."""


def compute_null_tolerance(max_eigenvalue: Any, size: int) -> Any:
    """Return the largest eigenvalue that can be pure rounding error."""
    return 4 * size * EPS * max_eigenvalue


def is_off_support(
    residuals: np.ndarray, total: np.ndarray, tolerance: Any
) -> np.ndarray:
    """Test squared null-space norms, which average at most `tolerance` in training."""
    return residuals > 1e4 * (tolerance + EPS * total)


def compute_squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def add_to_diagonal(matrix: np.ndarray, value: float | np.ndarray) -> np.ndarray:
    """Add `value` to the diagonal in place, and return `matrix`."""
    np.einsum("ii->i", matrix)[:] += value
    return matrix


def standardize_matrix(matrix: np.ndarray) -> np.ndarray:
    """Return the correlations of a covariance; all zero for a constant column."""
    variances = matrix.diagonal()
    inverse: np.ndarray = np.where(variances > 0, variances, np.inf) ** -0.5
    standardized = np.outer(inverse, inverse)  # which keeps symmetry exact
    standardized *= matrix
    return standardized


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A matrix given by variances along orthonormal axes, and a residual variance."""

    axes: np.ndarray  # (n_axes, n_features)
    variances: np.ndarray  # (n_axes,)
    residual_variance: float  # of every direction orthogonal to the axes

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Self:
        """Eigendecompose a symmetric `matrix`, largest variance first."""
        variances, axes = np.linalg.eigh(matrix)
        return cls(axes.T[::-1].copy(), np.maximum(variances[::-1], 0.0), 0.0)

    def scale_and_add_ridge(self, scale: float, ridge: float) -> Self:
        """Return scale * self + ridge * I."""
        return type(self)(
            self.axes,
            scale * self.variances + ridge,
            scale * self.residual_variance + ridge,
        )

    @property
    def _n_residual_axes(self) -> int:
        return self.axes.shape[1] - self.axes.shape[0]

    @cached_property
    def _inverted(self) -> Self:
        values = np.append(
            self.variances, self.residual_variance if self._n_residual_axes else 0.0
        )
        nonzero = values > compute_null_tolerance(values.max(), self.axes.shape[1])
        inverses = np.divide(1, values, out=np.zeros_like(values), where=nonzero)
        return type(self)(self.axes, inverses[:-1], float(inverses[-1]))

    @cached_property
    def _nonzero_inverses(self) -> np.ndarray:
        inverted = self._inverted
        values = np.append(
            inverted.variances,
            np.full(self._n_residual_axes, inverted.residual_variance),
        )
        return values[values > 0]

    @property
    def rank(self) -> int:
        return len(self._nonzero_inverses)

    @cached_property
    def log_det(self) -> float:
        return -float(np.log(self._nonzero_inverses).sum())

    @property
    def whitener(self) -> np.ndarray:
        inverses = self._inverted.variances
        return (self.axes * np.sqrt(inverses)[:, np.newaxis])[inverses > 0]

    def to_dense(self) -> np.ndarray:
        residual_variance = self.residual_variance if self._n_residual_axes else 0.0
        matrix = (self.axes.T * ((self.variances - residual_variance) / 2)) @ self.axes
        return add_to_diagonal(matrix + matrix.T, residual_variance)

    def inverse(self) -> np.ndarray:
        return self._inverted.to_dense()

    def compute_distances(self, rows: np.ndarray) -> np.ndarray:
        inverted = self._inverted
        projections = np.square(rows @ self.axes.T)
        residuals = np.maximum(
            compute_squared_norms(rows) - projections.sum(axis=1), 0.0
        )
        return projections @ inverted.variances + inverted.residual_variance * residuals

    def solve(self, rows: np.ndarray) -> np.ndarray:
        inverted = self._inverted
        projections = (rows @ self.axes.T) * (
            inverted.variances - inverted.residual_variance
        )
        return projections @ self.axes + inverted.residual_variance * rows

    def is_off_support(self, rows: np.ndarray) -> np.ndarray:
        inverted, total = self._inverted, compute_squared_norms(rows)
        projections = np.square(rows @ self.axes.T)
        residuals = projections @ (inverted.variances == 0)
        if self._n_residual_axes and not inverted.residual_variance:
            residuals += total - projections.sum(axis=1)
        tolerance = compute_null_tolerance(
            self.variances.max(initial=0.0), self.axes.shape[1]
        )
        return is_off_support(residuals, total, tolerance)


@dataclass(frozen=True, eq=False)
class DenseMatrix:
    """A dense matrix, factorized on first use."""

    values: np.ndarray
    min_eigenvalue: float  # a lower bound

    @cached_property
    def _is_definite(self) -> bool:
        return bool(
            self.min_eigenvalue
            > compute_null_tolerance(self.values.trace(), len(self.values))
        )

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum.from_matrix(self.values)

    @cached_property
    def _lower(self) -> np.ndarray:
        # Transposed, to avoid a reordering copy.
        return np.linalg.cholesky(self.values.T)

    @cached_property
    def whitener(self) -> np.ndarray:
        if self._is_definite:
            return _invert_lower(self._lower.copy())
        return self._spectrum.whitener

    @property
    def rank(self) -> int:
        return len(self.values) if self._is_definite else self._spectrum.rank

    @cached_property
    def log_det(self) -> float:
        if self._is_definite:
            return 2 * float(np.log(self._lower.diagonal()).sum())
        return self._spectrum.log_det

    def to_dense(self) -> np.ndarray:
        return self.values.copy()

    def inverse(self) -> np.ndarray:
        return self.whitener.T @ self.whitener

    def compute_distances(self, rows: np.ndarray) -> np.ndarray:
        if len(rows) == 1 and self._is_definite:  # cheaper than an inversion
            solved = dtrsv(self._lower.T, rows[0], trans=1)
            return np.array([solved.dot(solved)])
        whitener, p = self.whitener, len(self.values)
        if not self._is_definite or min(len(rows), p) < 2 * _PANEL_WIDTH:
            return compute_squared_norms(rows @ whitener.T)
        # The whitener is lower triangular, and panels skip most of its zeros.
        width, distances = max(_PANEL_WIDTH, p // 8), np.zeros(len(rows))
        for end in range(p, 0, -width):
            panel = whitener[max(end - width, 0) : end, :end]
            distances += compute_squared_norms(rows[:, :end] @ panel.T)
        return distances

    def solve(self, rows: np.ndarray) -> np.ndarray:
        return (rows @ self.whitener.T) @ self.whitener

    def is_off_support(self, rows: np.ndarray) -> np.ndarray:
        return self._spectrum.is_off_support(rows)


def _invert_lower(lower: np.ndarray) -> np.ndarray:
    """Invert a lower triangular matrix in place; NumPy has no routine for it."""
    if len(lower) <= _MAX_DIRECT_SIZE:
        lower[:] = np.linalg.inv(lower.T).T  # an upper triangle needs no pivoting
        return lower
    half = len(lower) // 2
    top, bottom = _invert_lower(lower[:half, :half]), _invert_lower(lower[half:, half:])
    np.negative(bottom @ (lower[half:, :half] @ top), out=lower[half:, :half])
    return lower
