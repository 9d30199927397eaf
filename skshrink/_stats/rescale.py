"""Affine transformation of sufficient statistics, without their rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from .moments import ColumnMoments, Moments
from .sketch import Sketch
from .sufficient_statistics import SufficientStatistics


def rescale(
    stats: SufficientStatistics, factors: np.ndarray, shift: np.ndarray
) -> SufficientStatistics:
    """Return the statistics of ``rows * factors + shift``.

    `factors` and `shift` have shape (n_features,). The result is exact if the factors
    are equal. Otherwise the mean and the retained second moment are exact, and the
    kurtosis, which affects only the shrinkage intensity, is preserved.
    """
    per_column = isinstance(stats, ColumnMoments)
    exponent = stats._choose_exponent(stats._compute_max_abs(factors[np.newaxis]))
    stats = replace(
        stats,
        mean=stats.mean * factors + shift,
        mean_error=stats.mean_error * factors,
        exponent=stats.exponent + exponent,
    )
    factors = np.ldexp(factors, -exponent)
    fields: dict[str, Any]
    if isinstance(stats, Sketch):
        factor = stats.factor * factors
        # Assume that the discarded variance scales as the retained variance does.
        retained_trace = np.vdot(stats.factor, stats.factor)
        discarded = stats.discarded * float(
            np.vdot(factor, factor) / retained_trace if retained_trace else 1
        )
        fields = {"factor": factor, "discarded": discarded}
    else:
        assert isinstance(stats, Moments)
        pairs = np.outer(factors, factors)
        fields = {"second": stats.second * pairs}
    if per_column:
        third = stats.third * pairs * factors[:, None]
        fourth = stats.fourth * pairs**2
        return replace(stats, third=third, fourth=fourth, **fields)
    rescaled = replace(stats, **fields)._compress()
    trace_ratio = rescaled._trace / stats._trace if stats._trace else 1.0
    third, fourth = stats.third * factors * trace_ratio, stats.fourth * trace_ratio**2
    return replace(rescaled, third=third, fourth=fourth)
