"""Repair of a covariance whose pairs of columns come from different rows.

Each step is continuous, and vanishes with the missing values. All matrices have shape
(n_features, n_features).
"""

import math
from typing import NamedTuple, Self

import numpy as np

from .matrices import DenseMatrix, add_to_diagonal, standardize_matrix

# The first steps impute from one factor; more would fit the initial zeros.
_N_ONE_FACTOR_STEPS, _N_IMPUTATION_STEPS = 3, 6
# Above this multiple of the norm of a row's errors, an eigenvalue needs no repair.
_MIN_SAFE_EIGENVALUE = 6.0
# The next two were chosen on simulations and on validation windows of stock returns.
# The floor of the eigenvalues, as a multiple of the norm of a row's errors.
_NOISE_FLOOR = 8.0
# The pairwise estimate's error over its sampling error; the repair adds bias.
_ERROR_INFLATION = 3.0
# With a smaller fraction of missing values, the floor is reduced.
_FULL_FLOOR_FRACTION = 0.02
# A column is unrepresented if the complete rows have less than this of its variance.
_MIN_VARIANCE_RATIO = 0.3


class PairwiseCorrelations(NamedTuple):
    """Positive semi-definite correlations, and the error due to missing values."""

    values: np.ndarray
    noise_floors: np.ndarray  # (n_features,); smaller eigenvalues may be pure error
    error_variance: float  # of an entry, on average

    @classmethod
    def from_pairs(
        cls,
        correlations: np.ndarray,
        fractions: np.ndarray,
        dof: float,
        *,
        denoise: bool = True,
    ) -> Self:
        """Move each correlation toward a factor model, as far as its error warrants.

        A pair has `fractions` of the rows, which have `dof` degrees of freedom in all.
        The diagonal of `correlations` is overwritten.
        `denoise` flattens the small eigenvalues, which misleads the nonlinear rule.
        """
        dof = max(dof, 1.0)
        # The variance of each correlation about its value on complete rows.
        pair_dof: np.ndarray = np.maximum(fractions * (dof + 1) - 2, 1e-3)
        errors: np.ndarray = abs(1 - fractions) / pair_dof
        # No repair is needed while the errors are small beside every eigenvalue.
        correlations = _fill_diagonal(correlations, 1.0)
        norm = math.sqrt(max(np.add.reduce(errors).tolist()))
        min_eigenvalue = float(np.linalg.eigvalsh(correlations)[0])
        if min_eigenvalue >= _MIN_SAFE_EIGENVALUE * norm:
            return cls(correlations, np.zeros(len(errors)), 0.0)
        strength = min(
            2 - 2 * min_eigenvalue / (_MIN_SAFE_EIGENVALUE * norm + 1e-300), 1
        )
        correlations = correlations.clip(-1, 1)
        pair_weights = _fill_diagonal(fractions * fractions, 0.0)
        pair_weights /= pair_weights.sum() or 1.0
        values = _fill_diagonal(fractions * correlations, 1.0)
        for step in range(_N_IMPUTATION_STEPS):
            eigenvalues, axes = np.linalg.eigh(values)
            edge = _estimate_bulk_edge(eigenvalues, dof)
            if step < _N_ONE_FACTOR_STEPS:
                edge = eigenvalues[:-1].max(initial=edge)
            clipped = np.maximum(eigenvalues, edge)
            variances: np.ndarray = clipped - edge * (edge / clipped)
            factor_model: np.ndarray = (axes * variances) @ axes.T
            residuals = correlations - factor_model
            excess: np.ndarray = residuals * residuals - np.minimum(errors, 1.0)
            signal = max(float(np.vdot(pair_weights, excess)), 1 / dof)
            reliability = signal / (signal + errors)
            values = _fill_diagonal(factor_model + reliability * residuals, 1.0)
        errors *= reliability
        unexplained: np.ndarray = np.maximum(1 - values * values, 0.0) ** 2
        # A pair's error is charged to the column that has the missing values.
        missing: np.ndarray = np.maximum(1 - fractions.diagonal(), 1e-12)
        charges: np.ndarray = (
            2 * missing[:, np.newaxis] / np.add.outer(missing, missing)
        )
        noise = np.vecdot(unexplained * charges, reliability * errors)
        values, residual_variances = _denoise_bulk(
            values, float(np.median(noise)), dof, denoise
        )
        floors: np.ndarray = np.minimum(
            _NOISE_FLOOR * np.sqrt(noise), residual_variances
        )
        floors *= min(math.sqrt(missing.mean() / _FULL_FLOOR_FRACTION), 1.0)
        values = strength * values + (1 - strength) * correlations
        return cls(values, strength * floors, strength * float(errors.mean()))

    def select(self, columns: np.ndarray) -> Self:
        values = self.values[np.ix_(columns, columns)]
        return type(self)(values, self.noise_floors[columns], self.error_variance)

    def correct_covariance(
        self,
        covariance: np.ndarray,
        complete: np.ndarray | None,
        complete_fraction: float,
        complete_dof: float,
    ) -> tuple[DenseMatrix, np.ndarray]:
        """Correct the small eigenvalues of a `covariance` that was built on `values`.

        `complete` is the same estimate from the complete rows alone, or None if
        `complete_dof` is at most 1. Also returns the matrix that keeps the part of a
        row vector in which the pairwise estimate is trusted.
        """
        variances = covariance.diagonal()
        std_devs: np.ndarray = np.sqrt(np.where(variances > 0, variances, 1.0))
        scales = np.outer(std_devs, std_devs)
        values, min_eigenvalue = _raise_eigenvalues(
            _fill_diagonal(covariance / scales, 1.0), self.noise_floors
        )
        projection = np.eye(len(values))
        if complete is not None and self.error_variance and complete_fraction < 1:
            error_ratio = self.error_variance * (complete_dof - 1)
            error_ratio *= _ERROR_INFLATION / (1 - complete_fraction)
            values, min_eigenvalue, projection = _restore_small_eigenvalues(
                values, min_eigenvalue, complete / scales, complete_dof, error_ratio
            )
        scales *= np.outer(variances > 0, variances > 0)
        matrix = DenseMatrix(values * scales, min_eigenvalue * float(variances.min()))
        return matrix, projection * std_devs / std_devs[:, np.newaxis]


def _estimate_bulk_edge(eigenvalues: np.ndarray, dof: float) -> float:
    """Return the Marchenko-Pastur edge, above which an eigenvalue is a factor."""
    edge = (1 + math.sqrt(len(eigenvalues) / dof)) ** 2
    return edge * float(eigenvalues.clip(0, edge).mean())


def _denoise_bulk(
    correlations: np.ndarray, noise: float, dof: float, denoise: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Shrink what the factors leave toward its diagonal, by the fraction that is noise.

    `noise` is the squared norm of a row's errors. Returns positive semi-definite
    correlations, and each column's residual variance.
    """
    p = len(correlations)
    eigenvalues, axes = np.linalg.eigh(correlations)
    edge = _estimate_bulk_edge(eigenvalues, dof) + 2 * math.sqrt(noise)
    in_bulk: np.ndarray = np.clip(3 - eigenvalues / (edge / 2), 0, 1)
    size = max(float(in_bulk.sum()), 1.0)
    projection: np.ndarray = (axes * np.sqrt(in_bulk)) @ axes.T
    bulk: np.ndarray = (axes * (in_bulk * eigenvalues)) @ axes.T
    leverages = np.maximum(np.vecdot(projection, projection), 1e-6)
    variances: np.ndarray = np.clip(bulk.diagonal() / leverages, 0, 1)
    variances += math.sqrt(noise / size / p)  # the standard error of their mean
    bulk -= (projection * variances) @ projection
    dispersion = float(np.vdot(bulk, bulk)) * p / size**2
    bulk *= min(noise / dispersion, 1) if denoise and dispersion else 0.0
    # An eigenvalue that is still negative is an error of its own magnitude.
    eigenvalues, axes = np.linalg.eigh(correlations - bulk)
    factors: np.ndarray = axes * np.sqrt(abs(eigenvalues))
    return standardize_matrix(factors @ factors.T), variances


def _raise_eigenvalues(
    correlations: np.ndarray, floors: np.ndarray
) -> tuple[np.ndarray, float]:
    """Make `correlations` at least diag(floors), and restore their unit diagonal.

    Also returns a lower bound of the eigenvalues.
    """
    if not (highest := float(floors.max())):
        return correlations, 0.0
    roots: np.ndarray = np.sqrt(np.maximum(floors, 1e-3 * highest))
    eigenvalues, eigenvectors = np.linalg.eigh(correlations / np.outer(roots, roots))
    deficits: np.ndarray = np.sqrt(np.maximum(1 - eigenvalues, 0.0))
    factors: np.ndarray = eigenvectors * np.outer(roots, deficits)
    bound = max(float(eigenvalues[0]), 1.0) * float(roots.min()) ** 2 / 2
    return standardize_matrix(correlations + factors @ factors.T), bound


def _restore_small_eigenvalues(
    pairwise: np.ndarray,
    min_eigenvalue: float,
    complete: np.ndarray,
    dof: float,
    error_ratio: float,
) -> tuple[np.ndarray, float, np.ndarray]:
    """Take from `complete` the variances of the axes in which it is more accurate.

    The error of `complete` is relative, and that of `pairwise` absolute: they are equal
    at an eigenvalue of sqrt(error_ratio). So near-collinearity comes from `complete`.
    Also returns the new `min_eigenvalue`, a lower bound, and the operator that was
    applied to `pairwise`.
    """
    variances, p = complete.diagonal(), len(complete)
    # The complete rows may come from a calm period, or lack a column's rare values.
    level = min(max(float(np.median(variances)), 1e-3), 1.0)
    deficits = np.maximum(1 - variances / (_MIN_VARIANCE_RATIO * level), 0.0)
    eigenvalues, axes = np.linalg.eigh(add_to_diagonal(complete, deficits))
    eigenvalues = np.maximum(eigenvalues, 0.0)
    # Only the largest dof / 2 eigenvalues are reliable; the others may be as large.
    margin = np.interp(p - dof / 2, np.arange(p), eigenvalues)
    upper_bounds: np.ndarray = (eigenvalues + margin) / level
    squares: np.ndarray = upper_bounds * upper_bounds
    weights: np.ndarray = np.minimum(squares / error_ratio, 1.0)
    projection: np.ndarray = (axes * np.sqrt(weights)) @ axes.T
    retained: np.ndarray = (1 - weights) * eigenvalues
    values = projection @ pairwise @ projection + (axes * retained) @ axes.T
    bounds: np.ndarray = weights * min_eigenvalue + retained
    return (values + values.T) / 2, float(bounds.min()), projection


def _fill_diagonal(matrix: np.ndarray, value: float) -> np.ndarray:
    matrix.flat[:: len(matrix) + 1] = value
    return matrix
