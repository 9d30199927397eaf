"""The alarm threshold and the outlier fence, from the scores of inliers.

Scores above the threshold are alarms, and some alarms are chance. Scores above the
fence are too high for that. `scores` has shape (n_scores,).
"""

import math

import numpy as np
from scipy.special import chdtri

from .scorer import CHANGED_CONSTANT_SCORE

#: The false alarm rate of the threshold that selects the rows to learn.
SCREENING_RATE = 0.01
# The threshold while there are too few scores. Its square root leaves seven decimal
# places to `decision_function`.
_MAX_THRESHOLD = 1e18
# A quantile with fewer scores above it than this is extrapolated.
_MIN_TAIL_SCORES = 10
_TIE_MARGIN = 0.3
_MIN_TAIL_LENGTH = 0.4  # relative to that of normal rows
_MAX_RATIO = 1e40  # of an extrapolation, so that it is finite


def compute_threshold(scores: np.ndarray, rate: float, tie_rate: float) -> float:
    """Return the value that at most a fraction `rate` of new scores exceeds.

    `scores` is sorted. Each update moves all scores slightly, so the threshold must not
    lie in a dense cluster of them: it keeps a margin above the median, and above the
    tied scores of columns in which a fraction `tie_rate` of the values repeats.
    """
    if len(scores) < _MIN_TAIL_SCORES:
        return _MAX_THRESHOLD
    dof = max(float(scores.mean()), 1)
    normal_tail_length = float(chdtri(dof, rate) - chdtri(dof, 0.5))
    above_median = (
        estimate_quantile(scores, 0.5) + _MIN_TAIL_LENGTH * normal_tail_length
    )
    margin = 1 + _TIE_MARGIN * tie_rate / math.sqrt(dof)
    above_ties = margin * estimate_quantile(scores, 2 * rate)
    threshold = max(estimate_quantile(scores, rate), above_median, above_ties)
    return min(threshold, _MAX_THRESHOLD)


def compute_fence(scores: np.ndarray, rate: float, n_varying: int) -> float:
    """Extrapolate the last decade of the tail of sorted `scores` by one and a half."""
    rate = min(rate, SCREENING_RATE)
    low, high = estimate_quantile(scores, 10 * rate), estimate_quantile(scores, rate)
    fence = high * (min(high / low, _MAX_RATIO) ** 1.5 if low else 4)
    # The scores of discrete rows are spaced apart, so their tail may only seem to end.
    normal_fence = float(chdtri(max(n_varying, 1), rate / 100))
    return min(max(fence, normal_fence), CHANGED_CONSTANT_SCORE)


def extend_inliers(
    scores: np.ndarray, is_inlier: np.ndarray, rate: float, n_varying: int
) -> np.ndarray:
    """Add to the mask `is_inlier` the rows below its fence, until there are none."""
    while not is_inlier.all():
        inlier_scores = np.sort(scores[is_inlier & (scores < CHANGED_CONSTANT_SCORE)])
        fence = compute_fence(inlier_scores, rate, n_varying)
        if not (is_added := ~is_inlier & (scores <= fence)).any():
            break
        is_inlier = is_inlier | is_added
    return is_inlier


def estimate_quantile(scores: np.ndarray, rate: float) -> float:
    """Return the value that a fraction `rate` of new scores exceeds.

    `scores` is sorted. A Pareto tail is fitted to the last few (Hill, 1975), which
    overestimates a lighter tail.
    """
    if (n_scores := len(scores)) < _MIN_TAIL_SCORES:
        return _MAX_THRESHOLD
    rank, n_tail = rate * (n_scores + 1), min(_MIN_TAIL_SCORES, n_scores // 2)
    if round(rank) >= n_tail:
        return float(scores[-min(round(rank), n_scores)])
    if not (base := float(scores[-n_tail])):
        return float(scores[-1])
    logs: np.ndarray = np.log(scores[-n_tail:])
    power = (float(logs.sum()) - n_tail * math.log(base)) / (n_tail - 1)
    return base * math.exp(min(power * math.log(n_tail / rank), math.log(_MAX_RATIO)))
