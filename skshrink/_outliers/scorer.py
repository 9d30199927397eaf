"""Squared Mahalanobis distances of rows, and each column's contribution."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._base import to_dense
from .._base.blocks import iter_blocks
from .._stats import Gaussian, Moments, marginals, targets
from .._stats.matrices import (
    DenseMatrix,
    Spectrum,
    add_to_diagonal,
    compute_squared_norms,
    standardize_matrix,
)
from .._stats.missing_values import AnyStatistics
from .._stats.rules import needs_fourth_moment
from .differences import MAX_STEP, Widening, get_std_devs

#: A change in a constant column scores more than this.
CHANGED_CONSTANT_SCORE = 1e12
BLOCK_ROWS = 4096
# Values are clipped at this many standard deviations, so that scores are finite.
_MAX_Z_SCORE = 1e50
_MIN_LOG = -750.0  # below the logarithm of any positive float64


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores that are comparable between patterns of missing values.

    `rows` is dense float64 of shape (n_rows, n_features), and `rounding` is the
    relative precision of its original dtype. A column that is in neither `varying` nor
    `constant` has too few values, and is ignored.
    """

    estimate: Gaussian  # of all columns, as learned
    gaussian: Gaussian  # of the `varying` columns, widened for noise and drift
    varying: np.ndarray
    constant: np.ndarray
    drift_ratios: np.ndarray  # (n_features,)
    rounding: float

    @classmethod
    def from_stats(
        cls,
        stats: AnyStatistics,
        config: targets.ShrinkageConfig,
        is_active: np.ndarray,
        widening: Widening | None = None,
    ) -> Self:
        """Estimate the covariance, to score the columns in the mask `is_active`."""
        estimate = _estimate_gaussian(stats, config)
        noise_scales, drift_ratios = widening or np.zeros((2, stats.n_features))
        rounding_errors: np.ndarray = config.rounding * abs(estimate.mean)
        is_varying = np.maximum(get_std_devs(stats), noise_scales) > rounding_errors
        varying = np.flatnonzero(is_active & is_varying)
        constant = np.flatnonzero(is_active & ~is_varying)
        if drift_ratios.any() or noise_scales.any():
            gaussian = _widen_marginal(
                estimate, varying, noise_scales[varying], drift_ratios[varying]
            )
        else:
            gaussian = estimate.marginalize(varying)
        return cls(estimate, gaussian, varying, constant, drift_ratios, config.rounding)

    def score_row(self, row: np.ndarray) -> float | None:
        """Score a finite `row` in a few NumPy calls; return None if it needs more."""
        if (parameters := self._row_parameters) is None:
            return None
        mean, whitener, constants = parameters
        if len(row) != len(mean):
            if row[self.constant].tolist() != constants:
                return None
            row = row[self.varying]
        whitened = whitener.dot(row - mean)
        score = float(np.vdot(whitened, whitened))
        return score if score < _MAX_Z_SCORE**2 else None

    def compute_scores(self, rows: Any, rounding: float = 0.0) -> np.ndarray:
        """Return the scores (n_rows,) of `rows`, which may be CSR or of any dtype."""
        parts = [self._score_block(block, rounding) for block in iter_dense(rows)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])

    def compute_contributions(self, rows: np.ndarray, rounding: float) -> np.ndarray:
        """Return each value's squared z-score, conditional on the rest of its row."""
        result, gaussian = np.zeros(rows.shape), self.gaussian
        if len(self.varying):
            values = _clip_values(rows[:, self.varying], gaussian)
            result[:, self.varying] = marginals.compute_conditional_scores(
                gaussian, values
            )
        result[:, self.constant] = self._score_constants(rows, rounding)
        return result

    def impute_rows(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return `rows`, with each NaN sampled conditionally on the rest of its row.

        Pairwise estimates would blur the tight relations in which faults show. An
        ignored column is set to its mean.
        """
        is_kept, estimate = np.full(rows.shape[1], False), self.estimate
        is_kept[self.varying] = is_kept[self.constant] = True
        is_missing = np.isnan(rows)
        if is_kept.all() and not is_missing.any():
            return rows
        result = np.where(is_kept & ~is_missing, rows, estimate.mean)
        columns = self.varying
        if estimate.columns is not None:  # some may have noise and no variance
            columns = np.intersect1d(columns, estimate.columns, assume_unique=True)
        is_incomplete: np.ndarray = is_missing[:, columns].any(axis=1)
        if is_incomplete.any() and estimate.matrix.rank:
            # Sampling from the widened Gaussian would widen it at every update.
            gaussian = estimate.marginalize(columns)
            entries = np.ix_(is_incomplete, columns)
            values: np.ndarray = rows[entries]
            samples = marginals.draw_missing_values(
                gaussian, _clip_values(values, gaussian), rng
            )
            result[entries] = np.where(np.isnan(values), samples, values)
        return result

    def winsorize_rows(
        self, rows: np.ndarray, max_score: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `rows` and their scores, moved toward the mean to `max_score`."""
        rows, mean = rows.copy(), self.gaussian.mean
        scores = self.compute_scores(rows)
        entries = np.ix_(is_high := scores > max_score, self.varying)
        ratios: np.ndarray = max_score / scores[is_high, np.newaxis]
        deviations: np.ndarray = _clip_values(rows[entries], self.gaussian) - mean
        rows[entries] = mean + np.sqrt(ratios) * deviations
        return rows, np.minimum(scores, max_score)

    @np.errstate(over="ignore")
    def measure_changes(self, rows: np.ndarray, rounding: float = 0.0) -> np.ndarray:
        """Return the absolute changes (n_rows, n_constant) of the constant columns."""
        constants: np.ndarray = self.estimate.mean[self.constant]
        changes: np.ndarray = abs(rows[:, self.constant] - constants)
        tolerances = 4 * max(rounding, self.rounding) * abs(constants)
        return np.where(changes > tolerances, np.minimum(changes, MAX_STEP), 0.0)

    @cached_property
    def _row_parameters(self) -> tuple[np.ndarray, np.ndarray, list[float]] | None:
        """The inputs of `score_row`, unless a column is ignored or could overflow."""
        n_active = len(self.varying) + len(self.constant)
        if not len(self.varying) or n_active < len(self.estimate.mean):
            return None
        if np.min(self.gaussian.scale) < _MAX_Z_SCORE**-2:
            return None
        constants = self.estimate.mean[self.constant].tolist()
        return self.gaussian.mean, self.gaussian.whitener, constants

    @np.errstate(over="ignore", invalid="ignore")
    def _score_block(self, rows: np.ndarray, rounding: float) -> np.ndarray:
        scores, gaussian = np.zeros(len(rows)), self.gaussian
        if n_varying := len(self.varying):
            values = rows if rows.shape[1] == n_varying else rows[:, self.varying]
            scores = compute_squared_norms(
                (values - gaussian.mean) @ gaussian.whitener.T
            )
            dof = rows.shape[1] - len(self.constant)
            # The other rows have a missing value, an ignored column or an overflow.
            is_final: np.ndarray = scores < (_MAX_Z_SCORE**2 if n_varying == dof else 0)
            if not is_final.all():
                values = _clip_values(values[~is_final], gaussian)
                n_observed = n_varying - np.isnan(values).sum(axis=1)
                distances = marginals.compute_distances(gaussian, values)
                scores[~is_final] = _convert_chi_squared(distances, n_observed, dof)
        if len(self.constant):
            scores += self._score_constants(rows, rounding).sum(axis=1)
        return scores

    def _score_constants(self, rows: np.ndarray, rounding: float) -> np.ndarray:
        """Score changes by their logarithm, which ranks them at any scale."""
        changes = self.measure_changes(rows, rounding)
        logs = np.log(changes, out=np.full(changes.shape, _MIN_LOG), where=changes > 0)
        return CHANGED_CONSTANT_SCORE * (logs - _MIN_LOG)


def iter_dense(rows: Any) -> Iterator[np.ndarray]:
    """Split dense or CSR `rows` into dense float64 blocks."""
    return (to_dense(block) for block, _ in iter_blocks(rows, None, BLOCK_ROWS))


@np.errstate(over="ignore")
def _clip_values(values: np.ndarray, gaussian: Gaussian) -> np.ndarray:
    radius = _MAX_Z_SCORE * gaussian.scale
    clipped: np.ndarray = np.maximum(values, gaussian.mean - radius)
    return np.minimum(clipped, gaussian.mean + radius)


def _widen_marginal(
    estimate: Gaussian,
    selected: np.ndarray,
    noise_scales: np.ndarray,
    drift_ratios: np.ndarray,
) -> Gaussian:
    """Return the marginal of the `selected` columns, with noise and drift added.

    Drift is added along each column's regression line, R + R diag(ratios) R, which
    keeps tight relations tight.
    """
    n_features = len(estimate.mean)
    correlations, std_devs = standardize_matrix(estimate.dense), np.zeros(n_features)
    columns = np.arange(n_features) if estimate.columns is None else estimate.columns
    std_devs[columns] = estimate.scale * np.sqrt(estimate.dense.diagonal())
    if min(len(columns), len(selected)) < n_features:
        padded = np.zeros((n_features, n_features))
        padded[np.ix_(columns, columns)] = correlations
        correlations, std_devs = padded[np.ix_(selected, selected)], std_devs[selected]
    scales: np.ndarray = np.hypot(std_devs, noise_scales)
    signal: np.ndarray = std_devs / scales
    loadings: np.ndarray = correlations * signal
    matrix: np.ndarray = loadings * signal[:, np.newaxis]
    add_to_diagonal(matrix, (noise_scales / scales) ** 2)
    # Correlated columns drift together, so they share one allowance.
    totals: np.ndarray = correlations**2 @ drift_ratios
    drift_ratios = drift_ratios**2 / np.where(totals > 0, totals, 1)
    base: Any = estimate.matrix
    lowest = base.variances.min() if isinstance(base, Spectrum) else base.min_eigenvalue
    bound = lowest / max(estimate.dense.diagonal().max(), 1)  # selects Cholesky
    widened = DenseMatrix(matrix + (loadings.T * drift_ratios) @ loadings, bound)
    if drift_ratios.any():
        # Restore the mean score, so that old scores stay valid as the ratios change.
        scales *= math.sqrt(np.vdot(widened.inverse(), matrix) / widened.rank)
    return Gaussian(estimate.mean[selected], widened, estimate.intensity, scales)


def _estimate_gaussian(
    stats: AnyStatistics, config: targets.ShrinkageConfig
) -> Gaussian:
    if not isinstance(stats, Moments) or config.target != "diagonal":
        return targets.estimate_covariance(stats, config)
    if config.rule == "nonlinear":
        return _tighten_exact_relations(
            targets.estimate_covariance(stats, config), stats
        )
    if needs_fourth_moment(config.rule):  # which `Moments` lacks for scaled columns
        return targets.estimate_covariance(stats, config)
    return stats.estimate_with_scales(stats.standard_deviations, config.rule)


def _tighten_exact_relations(estimate: Gaussian, moments: Moments) -> Gaussian:
    """Reduce the variance of the directions in which none of many rows has varied.

    The nonlinear rule gives them a floor, which would hide a broken relation.
    """
    spectrum = estimate.matrix
    if moments.n_samples <= 2 * moments.n_features or not isinstance(
        spectrum, Spectrum
    ):
        return estimate
    second = moments.second
    if estimate.columns is not None:
        second = second[np.ix_(estimate.columns, estimate.columns)]
    axes = spectrum.axes / np.sqrt(second.diagonal())
    sample_variances = np.einsum("ij,ij->i", axes @ second, axes)
    max_variances: np.ndarray = np.maximum(100 * sample_variances, 1e-8)
    if (spectrum.variances <= max_variances).all():
        return estimate
    variances = np.minimum(spectrum.variances, max_variances)
    return replace(estimate, matrix=replace(spectrum, variances=variances))


def _convert_chi_squared(
    scores: np.ndarray, dof: np.ndarray, new_dof: int
) -> np.ndarray:
    """Map `scores` with `dof` degrees of freedom to the same quantiles of `new_dof`.

    Their cube roots are close to normal (Wilson and Hilferty, 1931).
    """
    has_values, dof = dof > 0, np.maximum(dof, 1)
    means: np.ndarray = 1 - 2 / 9 / dof
    deviations: np.ndarray = np.cbrt(scores / dof) - means
    ratios: np.ndarray = np.sqrt(dof / new_dof)
    roots: np.ndarray = 1 - 2 / 9 / new_dof + deviations * ratios
    return np.where(has_values & (roots > 0), new_dof * roots**3, 0.0)
