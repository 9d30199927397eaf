"""Estimates from sufficient statistics: target selection and missing values."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from .completion import complete_moments
from .gaussian import Gaussian
from .matrices import (
    DenseMatrix,
    Matrix,
    Spectrum,
    add_to_diagonal,
    compute_null_tolerance,
    standardize_matrix,
)
from .missing_values import AnyStatistics, IncompleteStatistics
from .moments import ColumnMoments, Moments
from .rules import (
    EPS,
    UNBIASED_RULES,
    Rule,
    RuleStatistics,
    compute_correlation_intensity,
    needs_fourth_moment,
    shrink_linearly,
    shrink_toward_matrix,
)
from .target_matrix import TargetMatrix

# "auto" keeps the identity target while it changes no variance by more than this
# factor, beyond the sampling noise of equal variances at this significance level.
_MAX_DISTORTION, _SIGNIFICANCE = 1.2, 0.01
# Over this further factor, its weight falls to zero.
_BLEND_RANGE = 3.0
# The column means are corrected only by the excess over this squared distance.
_MAX_MEAN_DISTANCE = 0.1
_MAX_EXPONENT = 1023  # of a finite float64


class ShrinkageConfig(NamedTuple):
    """The settings that convert sufficient statistics to an estimate."""

    rule: Rule
    target: str | TargetMatrix
    rounding: float = EPS  # the relative precision of the coarsest input dtype

    @property
    def chooses_target(self) -> bool:
        """Whether the data decide; scikit-learn's rules always use the identity."""
        return self.target == "auto" and self.rule in UNBIASED_RULES


def estimate_covariance(stats: AnyStatistics, config: ShrinkageConfig) -> Gaussian:
    """Return the shrunk estimate for any kind of `stats`."""
    if isinstance(stats, IncompleteStatistics):
        return _estimate_incomplete(stats, config)
    if not isinstance(stats, Moments):
        return stats.estimate(config.rule)
    if isinstance(config.target, TargetMatrix):
        return _estimate_with_matrix_target(stats, config.rule, config.target)
    if isinstance(stats, ColumnMoments) and config.rule != "nonlinear":
        return stats.estimate(config.rule)
    if config.target == "diagonal":
        return _shrink_toward_diagonal(stats, config)
    identity, weight = _shrink_toward_identity(stats, config)
    if not weight:
        return identity()
    diagonal = _pad_variances(_shrink_toward_diagonal(stats, config), stats.n_samples)
    if weight == 1:
        return diagonal
    blend = _express_in_scale(other := identity(), diagonal)
    blend *= 1 - weight
    blend += weight * diagonal.matrix.to_dense()
    return replace(
        diagonal,
        matrix=DenseMatrix(blend, weight * _get_min_eigenvalue(diagonal.matrix)),
        intensity=(1 - weight) * other.intensity + weight * diagonal.intensity,
    )


def _estimate_with_matrix_target(
    moments: Moments, rule: Rule, target: TargetMatrix
) -> Gaussian:
    """Evaluate a C + b T (3), where C and T may differ by any power of two."""
    second, normalized = moments.second, target.normalized
    terms = [(second, 2 * moments.exponent), (normalized, target.exponent)]
    # The intensity is scale-free, so evaluate it in the scale of the larger matrix.
    common = _find_max_exponent(terms)
    shift, target_shift = (exponent - common for _, exponent in terms)
    statistics = moments.get_rule_statistics()
    intensity, a, b = shrink_toward_matrix(
        rule,
        statistics._replace(
            trace=math.ldexp(statistics.trace, shift),
            squared_norm=math.ldexp(statistics.squared_norm, 2 * shift),
            fourth=math.ldexp(statistics.fourth, 2 * shift),
        ),
        math.ldexp(np.vdot(normalized, normalized), 2 * target_shift),
        math.ldexp(np.vdot(second, normalized), shift + target_shift),
    )
    # The larger matrix may have a weight of zero, so the sum has a scale of its own.
    terms = [(a * second, 2 * moments.exponent), (b * normalized, target.exponent)]
    half = min(_find_max_exponent(terms) // 2, _MAX_EXPONENT)
    sample_term, target_term = (np.ldexp(m, e - 2 * half) for m, e in terms)
    values: np.ndarray = sample_term + target_term
    eigenvalues = target.correlation_eigenvalues
    is_definite = eigenvalues[0] > compute_null_tolerance(eigenvalues[-1], len(values))
    if not (is_definite and target_term.diagonal().all()):
        matrix = DenseMatrix(values, 0.0)
        return Gaussian(moments.mean, matrix, intensity, math.ldexp(1, half))
    # Equilibrate, so that a column of small variance is not taken for a null direction.
    exponents: np.ndarray = np.frexp(values.diagonal())[1] // 2
    target_variances: np.ndarray = np.ldexp(target_term.diagonal(), -2 * exponents)
    values = np.ldexp(values, -np.add.outer(exponents, exponents))
    matrix = DenseMatrix(values, eigenvalues[0] * target_variances.min())
    return Gaussian(moments.mean, matrix, intensity, np.ldexp(1.0, exponents + half))


def _find_max_exponent(terms: list[tuple[np.ndarray, int]]) -> int:
    """Return the binary exponent of the largest variance in any matrix * 2**shift."""
    maxima = ((matrix.diagonal().max(), shift) for matrix, shift in terms)
    return max((math.frexp(m)[1] + shift for m, shift in maxima if m > 0), default=0)


def _shrink_toward_identity(
    moments: Moments, config: ShrinkageConfig
) -> tuple[Callable[[], Gaussian], float]:
    """Return a function that builds the estimate, and the diagonal target's weight."""
    variances, statistics = moments.second.diagonal(), moments.get_rule_statistics()
    spectrum, weight = None, 0.0
    if config.rule == "nonlinear":
        noise = _compute_rounding_noise(
            moments.mean, moments.standard_deviations, config
        )
        intensity, spectrum = moments.shrink_spectrum(
            config.rule, statistics, noise * variances
        )
        if config.chooses_target and (varying := variances > 0).any():
            shrunk = spectrum.variances @ spectrum.axes[:, varying] ** 2
            ratios = statistics.bias_correction * variances[varying] / shrunk
            weight = _weigh_distortion(ratios.min(), ratios.max(), statistics)
    else:
        intensity, scale, ridge = shrink_linearly(config.rule, statistics)
        if config.chooses_target:
            weight = compute_diagonal_weight(variances, intensity, statistics)

    def build_estimate() -> Gaussian:
        matrix = spectrum or moments.scale_and_add_ridge(scale, ridge)
        unit = math.ldexp(1, moments.exponent)
        return Gaussian(moments.mean, matrix, intensity, unit)

    return build_estimate, weight


def compute_diagonal_weight(
    variances: np.ndarray, intensity: float, statistics: RuleStatistics
) -> float:
    """Return the diagonal target's weight, given the identity target's `intensity`."""
    ordered = np.sort(variances)  # for few columns, faster than two reductions
    if not (highest := float(ordered[-1])) > 0:
        return 0.0
    if not (lowest := float(ordered[0])) > 0:
        lowest = float(ordered[ordered > 0][0])
    ridge = intensity * statistics.trace / statistics.n_features
    low = lowest / ((1 - intensity) * lowest + ridge)
    high = highest / ((1 - intensity) * highest + ridge)
    return _weigh_distortion(low, high, statistics)


def _weigh_distortion(low: float, high: float, statistics: RuleStatistics) -> float:
    """Map the extreme ratios of sample to shrunk variance to a weight from 0 to 1."""
    low, high = low * _MAX_DISTORTION, high / _MAX_DISTORTION
    if low >= 1 >= high:
        return 0.0
    # Assume normal rows: an estimated kurtosis would be inflated by a sentinel.
    dof, significance = max(statistics.dof, 1), _SIGNIFICANCE / statistics.n_features
    lower, upper = map(float, chdtri(dof, (1 - significance, significance)) / dof)
    if low * _BLEND_RANGE <= lower:
        return 1.0
    excess = min(math.log(max(lower / low, high / upper, 1), _BLEND_RANGE), 1.0)
    # Flat at the end, where the identity's ridge dominates the smallest variance.
    return 1 - (1 - excess) ** 2


def _shrink_toward_diagonal(moments: Moments, config: ShrinkageConfig) -> Gaussian:
    """Shrink the correlations of the non-constant columns, without their kurtosis."""
    p, std_devs = moments.n_features, moments.standard_deviations
    if not len(varying := np.flatnonzero(moments.second.diagonal() > 0)):
        zeros = DenseMatrix(np.zeros((p, p)), 0.0)
        return Gaussian(moments.mean, zeros, 1.0, np.ones(p))
    values, columns = standardize_matrix(moments.second), None
    if len(varying) < p:
        values, columns = values[np.ix_(varying, varying)], varying
    reduced = replace(
        Moments.empty(len(varying), moments.assume_centered),
        weight=moments.n_samples,
        second=values,
    )
    statistics, scale = reduced.get_rule_statistics(), std_devs[varying]
    matrix: DenseMatrix | Spectrum
    if config.rule == "nonlinear":
        noise = _compute_rounding_noise(moments.mean[varying], scale, config)
        intensity, matrix = reduced.shrink_spectrum(config.rule, statistics, noise)
    elif not needs_fourth_moment(config.rule):
        intensity, *coefficients = shrink_linearly(config.rule, statistics)
        matrix = reduced.scale_and_add_ridge(*coefficients)
    else:
        intensity = compute_correlation_intensity(statistics)
        values *= 1 - intensity
        matrix = DenseMatrix(add_to_diagonal(values, intensity), intensity)
        if config.rule in UNBIASED_RULES:
            scale = scale * math.sqrt(statistics.bias_correction)
    return Gaussian(moments.mean, matrix, intensity, scale, columns)


def _pad_variances(estimate: Gaussian, n_samples: float) -> Gaussian:
    """Give constant columns a ridge, as the identity target does, but from the median.

    Several constant columns indicate sparse data, in which a small variance is as
    accidental as a zero one. Such columns get a part of the ridge, unless their scale
    is too small for even one ordinary value.
    """
    if (varying := estimate.columns) is None:
        return estimate
    p, std_devs = len(estimate.mean), np.asarray(estimate.scale)
    median = np.quantile(std_devs, 0.5, method="lower")
    intensity = max(estimate.intensity, 1 / n_samples)
    variances: np.ndarray = np.square(np.minimum(std_devs, median) / median)
    # The floor over the variance; it vanishes below a variance of 0.01 / n_samples.
    plausibility: np.ndarray = np.minimum(100 * n_samples * variances, 1.0) ** 3
    floors = intensity * (p - len(varying) - 1) / p * plausibility
    ratios: np.ndarray = floors / np.maximum(variances, 1e-300)
    values, scales = np.eye(p), np.full(p, median * math.sqrt(intensity))
    values[np.ix_(varying, varying)] = add_to_diagonal(
        estimate.matrix.to_dense(), np.maximum(ratios - 1, 0.0)
    )
    scales[varying] = std_devs
    matrix = DenseMatrix(values, min(_get_min_eigenvalue(estimate.matrix), 1))
    return Gaussian(estimate.mean, matrix, estimate.intensity, scales)


def _estimate_incomplete(
    stats: IncompleteStatistics, config: ShrinkageConfig
) -> Gaussian:
    """Shrink as for complete rows, and then correct for the pairwise error."""
    moments, correlations = complete_moments(stats, config.rule)
    estimate = estimate_covariance(moments, config)
    columns = (
        np.arange(stats.n_features) if estimate.columns is None else estimate.columns
    )
    correlations, values = correlations.select(columns), estimate.matrix.to_dense()
    if config.rule == "nonlinear" and values.diagonal().all():
        # That rule takes an imputed column's lack of noise for a low variance.
        std_devs: np.ndarray = moments.standard_deviations[columns] / estimate.scale
        ratios: np.ndarray = std_devs / np.sqrt(values.diagonal())
        missing = 1 - stats.pairs.counts.diagonal()[columns] / moments.n_samples
        factors = np.maximum(ratios, 1.0) ** np.minimum(4 * missing, 1.0)
        values *= np.outer(factors, factors)
    fraction = stats.complete.weight / stats.weight
    dof = min(stats.complete.n_samples, fraction * moments.n_samples)
    dof -= not moments.assume_centered
    complete = None
    if dof > 1:
        complete = _express_in_scale(
            estimate_covariance(stats.complete, config), estimate
        )
    matrix, projection = correlations.correct_covariance(
        values, complete, fraction, dof
    )
    estimate = replace(estimate, matrix=matrix)
    if complete is None:
        return estimate
    # The column means may violate a collinearity that the covariance now has.
    offset = estimate.standardize(stats.complete.mean[np.newaxis] - estimate.mean)
    offset -= offset @ projection
    distance = float(matrix.compute_distances(offset)[0])
    if distance <= _MAX_MEAN_DISTANCE:
        return estimate
    mean, fraction = estimate.mean.copy(), 1 - math.sqrt(_MAX_MEAN_DISTANCE / distance)
    mean[columns] += fraction * estimate.scale * offset[0]
    return replace(estimate, mean=mean)


def _express_in_scale(estimate: Gaussian, reference: Gaussian) -> np.ndarray:
    """Return the covariance of `estimate` in the columns and scale of `reference`."""
    scales = np.ones(len(reference.mean))
    scales[slice(None) if reference.columns is None else reference.columns] = (
        reference.scale
    )
    scales = scales if estimate.columns is None else scales[estimate.columns]
    values = replace(estimate, scale=estimate.scale / scales).covariance
    columns = reference.columns
    return values if columns is None else values[np.ix_(columns, columns)]


def _get_min_eigenvalue(matrix: Matrix) -> float:
    """Return a lower bound, for a dense matrix or a spectrum with all its axes."""
    if isinstance(matrix, DenseMatrix):
        return matrix.min_eigenvalue
    assert isinstance(matrix, Spectrum)
    return float(matrix.variances.min())


def _compute_rounding_noise(
    mean: np.ndarray, std_devs: np.ndarray, config: ShrinkageConfig
) -> np.ndarray:
    """Bound the fraction of each column's variance that is rounding error."""
    offsets = np.minimum(config.rounding * abs(mean), 0.1 * std_devs)
    divisors: np.ndarray = np.where(std_devs > 0, std_devs, 1.0)
    return (offsets / divisors) ** 2 + config.rounding**2
