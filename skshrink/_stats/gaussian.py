"""A shrunk Gaussian estimate, in the scale of the data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .matrices import DenseMatrix, Matrix
from .rules import EPS


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A Gaussian in which ``(x - mean)[columns] / scale`` has covariance `matrix`.

    `rows` and `deviations` have shape (n_rows, n_features). `location`, `covariance`,
    `precision` and `correlation` are exposed to users and never read internally, so a
    write to one affects no other result.
    """

    mean: np.ndarray
    matrix: Matrix
    intensity: float
    scale: float | np.ndarray = 1.0
    columns: np.ndarray | None = None  # the non-constant columns; None means all

    @cached_property
    def location(self) -> np.ndarray:
        return np.array(self.mean)

    @cached_property
    def covariance(self) -> np.ndarray:
        return self._to_data_scale(self.matrix.to_dense(), self.scale)

    @cached_property
    def precision(self) -> np.ndarray:
        return self._to_data_scale(self.matrix.inverse(), 1 / self.scale)

    @cached_property
    def correlation(self) -> np.ndarray:
        """The correlation matrix; a constant column is uncorrelated with the others."""
        matrix = self.matrix.to_dense()
        variances = matrix.diagonal()
        inverse = np.where(variances > 0, variances, np.inf) ** -0.5
        matrix = np.clip(self._to_data_scale(matrix, inverse), -1, 1)
        np.fill_diagonal(matrix, 1.0)
        return matrix

    @property
    def target(self) -> str:
        """The shrinkage target; only "diagonal" has a scale for each column."""
        return "diagonal" if isinstance(self.scale, np.ndarray) else "identity"

    @cached_property
    def dense(self) -> np.ndarray:
        return self.matrix.to_dense()

    @cached_property
    def inverse(self) -> np.ndarray:
        return self.matrix.inverse()

    @cached_property
    def whitener(self) -> np.ndarray:
        """The W with W'W = precision. Requires `columns` to be None."""
        return self.matrix.whitener / self.scale

    def marginalize(self, selected: np.ndarray) -> Gaussian:
        """Return the marginal of the `selected` sorted, non-constant column indices."""
        kept = np.arange(len(self.mean)) if self.columns is None else self.columns
        matrix, scale = self.matrix, self.scale
        if len(indices := np.searchsorted(kept, selected)) < len(kept):
            matrix = DenseMatrix(self.dense[np.ix_(indices, indices)], 0.0)
            scale = scale[indices] if isinstance(scale, np.ndarray) else scale
        return Gaussian(self.mean[selected], matrix, self.intensity, scale)

    @property
    def is_singular(self) -> bool:
        return self.matrix.rank < len(self.mean)

    @cached_property
    def log_normalizer(self) -> float:
        """The log-density at the mean; on the support, if `matrix` is singular."""
        rank = self.matrix.rank
        log_scale = rank * float(np.mean(np.log(self.scale)))
        return compute_log_normalizer(rank, self.matrix.log_det) - log_scale

    def standardize(self, deviations: np.ndarray) -> np.ndarray:
        """Return ``deviations[:, columns] / scale``."""
        if self.columns is not None:
            # Adding zero times the row sum propagates NaN from the excluded columns.
            deviations = deviations[:, self.columns] + 0 * deviations.sum(1)[:, None]
        return deviations if _is_one(self.scale) else deviations / self.scale

    def compute_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's squared Mahalanobis distance from the mean."""
        return self.matrix.compute_distances(self.standardize(rows - self.mean))

    def compute_log_densities(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's log-density, which is minus infinity off the support."""
        deviations = self.standardize(rows - self.mean)
        result = self.log_normalizer - self.matrix.compute_distances(deviations) / 2
        if self.matrix.rank < deviations.shape[1]:
            result[self.matrix.is_off_support(deviations)] = -np.inf
        if self.columns is not None:
            result[self.find_changed_constants(rows).any(axis=1)] = -np.inf
        return result

    def find_changed_constants(
        self, rows: np.ndarray, rounding: float = EPS
    ) -> np.ndarray:
        """Return a mask of the values that differ from their constant column's mean."""
        if self.columns is None:
            return np.zeros(rows.shape, dtype=bool)
        tolerance = 4 * rounding * abs(self.mean)
        tolerance[self.columns] = np.inf
        return abs(rows - self.mean) > tolerance

    def solve(self, deviations: np.ndarray) -> np.ndarray:
        """Return deviations @ precision, without forming the precision."""
        solved = np.zeros_like(deviations)
        columns = slice(None) if self.columns is None else self.columns
        solved[:, columns] = self.matrix.solve(self.standardize(deviations))
        solved[:, columns] /= self.scale
        return solved

    def compute_total_distance(self, blocks: Iterable[np.ndarray]) -> float:
        """Sum the squared distances of all rows, at half the per-row cost."""
        inverse, total = self.inverse, 0.0
        for block in blocks:
            deviations = self.standardize(block - self.mean)
            total += float(np.vdot(deviations.T @ deviations, inverse))
            if not math.isfinite(total):
                break
        return total

    def _to_data_scale(
        self, matrix: np.ndarray, scale: float | np.ndarray
    ) -> np.ndarray:
        if isinstance(scale, np.ndarray):
            matrix *= np.outer(scale, scale)
        elif scale != 1:
            matrix *= scale  # twice, because the square may overflow
            matrix *= scale
        if self.columns is None:
            return matrix
        padded = np.zeros((len(self.mean), len(self.mean)))
        padded[np.ix_(self.columns, self.columns)] = matrix
        return padded


def compute_log_normalizer(n_features: int, log_det: float) -> float:
    return -0.5 * (n_features * math.log(2 * math.pi) + log_det)


def _is_one(scale: float | np.ndarray) -> bool:
    return isinstance(scale, float) and scale == 1
