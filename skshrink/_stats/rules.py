"""Shrinkage rules, as pure functions of a few statistics.

Equation numbers are those of Lancewicki, Goodrich and Arel (2015). C is the covariance
with divisor n, and y is a centered row.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

#: One of `RULE_NAMES`, or a fixed intensity.
type Rule = str | float

EPS = float(np.finfo(np.float64).eps)
# Effective sample sizes have rounding error; below this they count as zero.
_COUNT_TOLERANCE = 1e-9


@cache
def get_relative_precision(dtype: np.dtype) -> float:
    """Return the relative precision of `dtype`; infinity if it is not numeric."""
    if dtype.kind == "f":
        return max(float(np.finfo(dtype).eps), EPS)
    return EPS if dtype.kind in "biu" else math.inf


class RuleStatistics(NamedTuple):
    """The inputs of a linear shrinkage rule."""

    n_samples: float
    n_means: int  # degrees of freedom spent on estimating means
    n_features: int
    trace: float  # tr C
    squared_norm: float  # |C|_F^2
    fourth: float  # mean of |y|^4, which is nu / n in (12)

    @property
    def dof(self) -> float:
        return self.n_samples - self.n_means

    @property
    def dispersion(self) -> float:
        """The squared distance from C to its target (4)."""
        return self.squared_norm - self.trace**2 / self.n_features

    @property
    def bias_correction(self) -> float:
        """The factor that turns C into the unbiased covariance (2)."""
        return self.n_samples / self.dof if self.dof > _COUNT_TOLERANCE else 1.0


def _divide_and_clip(numerator: float, denominator: float) -> float:
    return min(max(numerator / denominator, 0.0), 1.0) if denominator > 0 else 1.0


def compute_lancewicki_intensity(statistics: RuleStatistics) -> float:
    """Evaluate equation (9), without the factor that it shares with (10) and (11)."""
    if statistics.dof - 1 <= _COUNT_TOLERANCE:
        return 1.0
    variance_of_sample = statistics.fourth - statistics.squared_norm
    variance_of_target = (
        statistics.fourth - statistics.trace**2
    ) / statistics.n_features
    return _divide_and_clip(
        variance_of_sample - variance_of_target,
        (statistics.dof - 1) * statistics.dispersion,
    )


def compute_ledoit_wolf_intensity(statistics: RuleStatistics) -> float:
    """Return the intensity of Ledoit and Wolf (2004), as scikit-learn computes it."""
    if statistics.dispersion <= 0:
        return 0.0
    return _divide_and_clip(
        statistics.fourth - statistics.squared_norm,
        statistics.n_samples * statistics.dispersion,
    )


def compute_oas_intensity(statistics: RuleStatistics) -> float:
    """Return the intensity of Chen et al. (2010), as scikit-learn computes it."""
    return _divide_and_clip(
        statistics.squared_norm + statistics.trace**2,
        (statistics.n_samples + 1) * statistics.dispersion,
    )


def compute_correlation_intensity(statistics: RuleStatistics) -> float:
    """Return the intensity for a correlation matrix, without its fourth moment.

    It is the correlations' sampling variance, (1 + r^2) / dof, over their squares.
    """
    p = statistics.n_features
    squares = statistics.squared_norm - p
    noise, signal = p * (p - 1) + squares, statistics.dof * squares
    return noise / signal if signal > noise > 0 else float(p > 1)


_LINEAR_RULES = {
    "lancewicki": compute_lancewicki_intensity,
    "ledoit_wolf": compute_ledoit_wolf_intensity,
    "oas": compute_oas_intensity,
}
RULE_NAMES = (*_LINEAR_RULES, "nonlinear")
#: The rules that start from the unbiased covariance.
UNBIASED_RULES = ("lancewicki", "nonlinear")


def needs_fourth_moment(rule: Rule) -> bool:
    return rule in ("lancewicki", "ledoit_wolf")


def shrink_linearly(
    rule: Rule, statistics: RuleStatistics
) -> tuple[float, float, float]:
    """Return the intensity, and the a and b that make a C + b I equation (3)."""
    if isinstance(rule, str):
        intensity = (
            _LINEAR_RULES[rule](statistics) if statistics.n_features > 1 else 0.0
        )
    else:
        intensity = float(rule)
    scale = statistics.bias_correction if rule == "lancewicki" else 1.0
    mean_variance = statistics.trace / statistics.n_features
    return intensity, scale * (1 - intensity), scale * intensity * mean_variance


def shrink_toward_matrix(
    rule: Rule, statistics: RuleStatistics, target_norm: float, inner_product: float
) -> tuple[float, float, float]:
    """Return the intensity, and the a and b that make a C + b T equation (3).

    `target_norm` is |T|_F^2 and `inner_product` is <C, T>. A given T has no variance,
    so the intensity (8) is the variance of the sample over its distance from T.
    """
    scale = statistics.bias_correction if rule == "lancewicki" else 1.0
    norm, n_samples = statistics.squared_norm, statistics.n_samples
    distance = norm - 2 * inner_product / scale + target_norm / scale**2
    if not isinstance(rule, str):
        intensity = float(rule)
    elif rule == "oas":
        variance = norm + statistics.trace**2
        intensity = _divide_and_clip(variance, (n_samples + 1) * distance)
    else:
        divisor = statistics.dof - 1 if rule == "lancewicki" else n_samples
        divisor *= divisor > _COUNT_TOLERANCE
        intensity = _divide_and_clip(statistics.fourth - norm, divisor * distance)
    return intensity, scale * (1 - intensity), intensity


def shrink_nonlinearly(
    eigenvalues: np.ndarray, column_variances: np.ndarray, statistics: RuleStatistics
) -> tuple[float, np.ndarray]:
    """Apply the quadratic-inverse shrinkage of Ledoit and Wolf (2022).

    `eigenvalues` (largest first) and `column_variances` belong to a non-zero C, and
    have shape (n_features,). Returns the intensity of the nearest linear rule, and the
    shrunk eigenvalues.
    """
    p, n = len(eigenvalues), max(math.floor(statistics.dof + _COUNT_TOLERANCE), 1)
    noise = eigenvalues[0] * p * EPS
    rank = int(np.count_nonzero(eigenvalues > noise))
    # Constant or duplicate columns confine the rows to a subspace, so shrink in it. The
    # other directions get a floor that decreases with the sample size.
    n_varying = max(int(np.count_nonzero(column_variances > noise)), rank)
    dimension = rank if rank < n else n_varying
    subspace_values = _shrink_quadratic_inverse(eigenvalues[:dimension], n)
    floor = subspace_values.min() * math.sqrt(min(dimension / n, 1)) * dimension / p
    shrunk = np.concatenate([subspace_values, np.full(p - dimension, floor)])
    shrunk *= statistics.trace / shrunk.sum()
    before, after = eigenvalues - statistics.trace / p, shrunk - statistics.trace / p
    intensity = _divide_and_clip(before @ (before - after), before @ before)
    return float(intensity), statistics.bias_correction * shrunk


def _shrink_quadratic_inverse(eigenvalues: np.ndarray, n: int) -> np.ndarray:
    """Shrink p eigenvalues of which the first min(p, n) are positive."""
    p = len(eigenvalues)
    c = p / n
    positive = eigenvalues[: min(p, n)]
    bandwidth = (min(c, 1 / c) ** 2 / p) ** 0.35
    # Relative differences of the inverse eigenvalues are scale-free, so nothing
    # overflows.
    divisors: np.ndarray = positive[:, np.newaxis]
    differences = 1 - positive / divisors
    kernel = 1 / (differences**2 + bandwidth**2)
    theta = (differences * kernel).mean(axis=1)
    amplitude = theta**2 + (bandwidth * kernel.mean(axis=1)) ** 2
    if p <= n:
        shrunk = positive / ((1 - c) ** 2 + 2 * c * (1 - c) * theta + c**2 * amplitude)
    else:
        null = 1 / ((c - 1) * np.mean(1 / positive))
        shrunk = np.concatenate([positive / amplitude, np.full(p - n, null)])
    # With n near p, the smallest eigenvalues are near zero by chance, and the formula
    # is unstable for each of them. Their mean is stable.
    n_unstable = min(math.isqrt(p - 1) + 4, 8) - abs(p - n)
    if n_unstable > 0:
        last = shrunk[max(len(positive) - n_unstable, 0) :]
        last[:] = last.mean()
    return shrunk
