"""The moments that rows with missing values would have had without them."""

from dataclasses import replace

import numpy as np
from scipy.special import polygamma

from .correlations import PairwiseCorrelations
from .missing_values import IncompleteStatistics
from .moments import Moments
from .pair_moments import PairMoments
from .rules import UNBIASED_RULES, Rule

# A variance from fewer values than this borrows from the other columns.
_MIN_RELIABLE_VALUES = 30
# Fewer equal values than this do not show that a column is constant.
_MIN_CONSTANT_VALUES = 5


def complete_moments(
    stats: IncompleteStatistics, rule: Rule
) -> tuple[Moments, PairwiseCorrelations]:
    """Return the estimated moments of all rows, and their repaired correlations.

    Each variance has its own degrees of freedom once `rule` has applied the common bias
    correction.
    """
    pairs = stats.pairs
    n_means, n_samples = int(not pairs.assume_centered), max(pairs.n_samples, 1.0)
    fractions = pairs.counts / n_samples
    correlations = PairwiseCorrelations.from_pairs(
        pairs.compute_correlations(),
        fractions,
        n_samples - n_means,
        denoise=rule != "nonlinear",
    )
    std_devs = pairs.standard_deviations / np.sqrt(_compute_period_variances(pairs))
    counts = pairs.counts.diagonal()
    dof: np.ndarray = np.where(counts > n_means + 1e-9, counts - n_means, 0.0)
    if rule in UNBIASED_RULES:
        factors: np.ndarray = 1 + n_means / np.where(dof, dof, 1.0)
        std_devs *= np.sqrt(factors * (1 - n_means / n_samples))
    moments = stats.complete.with_covariance(
        pairs.mean,
        _shrink_standard_deviations(std_devs, dof, n_samples - n_means),
        correlations.values,
        _estimate_kurtosis(stats),
    )
    return replace(moments, weight=n_samples), correlations


def _compute_period_variances(pairs: PairMoments) -> np.ndarray:
    """Return how much the other columns vary in the rows that have each column.

    A column that was observed only in a calm period would otherwise look safest.
    """
    overall = pairs.variances.diagonal()[:, np.newaxis]
    is_known = (pairs.counts > 2.5) & (overall > 0) & (pairs.variances > 0)
    ratios = np.divide(
        pairs.variances, overall, out=np.ones_like(pairs.variances), where=is_known
    )
    medians: np.ndarray = np.median(ratios, axis=0)
    logs: np.ndarray = np.log(medians.clip(0.1, 10))
    # A difference counts from one standard error on, and in full from three.
    counts = np.maximum(pairs.counts.diagonal(), 1.0)
    variances: np.ndarray = np.maximum(2 / counts - 2 / counts.max(), 1e-12)
    z_scores: np.ndarray = abs(logs) / np.sqrt(variances)
    significance: np.ndarray = np.clip((z_scores - 1) / 2, 0, 1)
    return np.exp(significance * logs)


def _shrink_standard_deviations(
    std_devs: np.ndarray, dof: np.ndarray, max_dof: float
) -> np.ndarray:
    """Shrink the logarithms of those with few `dof` toward the median column's.

    The weight is that of empirical Bayes, so columns of unrelated scales are kept.
    """
    if not len(varying := np.flatnonzero(std_devs * dof)):
        return np.where(dof, 0.0, 1.0)
    logs, known_dof = np.log(std_devs[varying]), dof[varying]
    order = np.argsort(logs)
    weights = known_dof[order] / known_dof.sum()
    positions: np.ndarray = weights.cumsum() - weights / 2
    low, median, high = np.interp([0.25, 0.5, 0.75], positions, logs[order])
    prior_variance = max(((high - low) / 1.35) ** 2, 0.1)
    scarcity = np.maximum(1 - known_dof / min(max_dof, _MIN_RELIABLE_VALUES), 0.0)
    noise: np.ndarray = scarcity * polygamma(1, known_dof / 2)
    shifts: np.ndarray = (median - logs) * noise / (noise + prior_variance)
    is_unknown = dof < min(max_dof / 2, _MIN_CONSTANT_VALUES - 1.5)
    result = np.where(is_unknown | (dof == 0), np.exp(median), 0.0)
    result[varying] = std_devs[varying] * np.exp(shifts)
    return result


def _estimate_kurtosis(stats: IncompleteStatistics) -> float:
    """Return `Moments.kurtosis` of all rows.

    The incomplete rows get that of the complete ones, if there are enough.
    """
    pairs, is_observed = stats.incomplete, stats.incomplete.counts.diagonal() > 0
    n_samples = max(pairs.n_samples, 1.0)
    dof = n_samples - (not pairs.assume_centered)
    n_complete = n_samples * stats.complete.weight / stats.incomplete_weight
    n_complete = min(n_complete, stats.complete.n_samples)
    excess = max(stats.complete.kurtosis - 1, 0)
    excess *= n_complete / (n_complete + _MIN_RELIABLE_VALUES)
    incomplete = stats.complete.with_covariance(
        np.where(is_observed, pairs.mean, stats.pairs.mean),
        np.where(
            is_observed, pairs.standard_deviations, stats.pairs.standard_deviations
        ),
        pairs.compute_correlations(),
        (1 + excess) * dof / (dof + 2),  # with the sample bias of few rows
    )
    incomplete = replace(incomplete, weight=stats.incomplete_weight)
    return stats.complete.merge(incomplete).kurtosis
