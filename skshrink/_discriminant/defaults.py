"""How the covariance is shrunk when no `covariance_estimator` is given."""

import math
from dataclasses import replace

import numpy as np

from .._stats import Moments
from .._stats.discriminants import LinearDiscriminant
from .._stats.matrices import standardize_matrix
from .._stats.rules import Rule

#: Stands for the rule until the moments are known.
AUTOMATIC = "automatic"

# Standardizing rare words magnifies noise, so a sparse column's scale is at least this
# multiple of the median standard deviation.
_MIN_SPARSE_SCALE = 6.0
_MAX_INTENSITY = 0.9


def choose_rule(n_samples: float, n_features: float, squared_norm: float) -> Rule:
    """Choose by the squared norm of the correlation matrix.

    Where one direction holds nearly all the variance, the ridge of a linear rule would
    swamp every other.
    """
    others = 1 - math.sqrt(squared_norm) / max(n_features, 1)
    is_dominated = n_features > 1 and others < min(10 / n_samples, 0.01)
    return "nonlinear" if is_dominated and n_samples > 2 * n_features + 20 else "oas"


def choose_rule_for_moments(within: Moments) -> Rule:
    correlations = standardize_matrix(within.second)
    n_varying = int(np.count_nonzero(correlations.diagonal()))
    squared_norm = float(np.vdot(correlations, correlations))
    return choose_rule(within.n_samples, n_varying, squared_norm)


def compute_hashed_intensity(within: Moments, weights: np.ndarray) -> float:
    """Shrink by the rows that a class has for each column.

    Words are so rare and heavy-tailed that the rules would shrink far too little.
    """
    per_column = within.n_samples / np.count_nonzero(weights) / within.n_features
    return float(min(1 / (1 + 2 * per_column), _MAX_INTENSITY))


def build_hashed_discriminant(
    means: np.ndarray,
    weights: np.ndarray,
    within: Moments,
    intensity: float,
    is_numeric: np.ndarray,
) -> LinearDiscriminant:
    """Build LDA for words, whose noise grows with their mean in the class.

    A class's few frequent words would outweigh its many rare ones. So the coefficients
    follow a power of the means, down to the square root where rows are few. The columns
    `is_numeric` are given the variance of the average column, whatever their scale.
    """
    std_devs = within.standard_deviations
    is_numeric = is_numeric & (std_devs > 0)
    words: np.ndarray = std_devs[(std_devs > 0) & ~is_numeric]
    min_scale, level = std_devs.max(), 1.0
    if len(words):
        min_scale = _MIN_SPARSE_SCALE * np.median(words)
        level = math.sqrt(np.square(np.minimum(words / min_scale, 1)).mean())
    scales = np.where(is_numeric, std_devs / level, std_devs.clip(min_scale))
    pooled = within.estimate_with_scales(scales, intensity)
    plain, is_seen = LinearDiscriminant.from_pooled(means, weights, pooled), weights > 0
    deviations = (means - plain.center) * is_seen[:, np.newaxis] / scales
    damped = deviations - np.median(deviations[is_seen], axis=0)
    # Linear near zero, where a root would magnify rounding error.
    damped /= (abs(damped) + 1e-3) ** (intensity / _MAX_INTENSITY / 2)
    damped = (damped - weights @ damped / weights.sum()) * is_seen[:, np.newaxis]
    damped *= np.linalg.norm(deviations) / (np.linalg.norm(damped) or 1.0)
    coef = pooled.solve(damped * scales)
    offsets = np.einsum("ij,ij->i", coef, deviations * scales) / -2
    return replace(plain, coef=coef, offsets=offsets)
