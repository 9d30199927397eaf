"""Subtraction of rows from sufficient statistics, with checks for cancellation."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._stats.matrices import add_to_diagonal
from .._stats.missing_values import (
    AnyStatistics,
    IncompleteStatistics,
    check_incomplete_rows,
    get_complete_stats,
    merge_maxima,
)
from .._stats.moments import ColumnMoments, Moments
from .._stats.pair_moments import VARIANCE_TOLERANCE, PairMoments
from .._stats.rules import EPS
from .._stats.running import RunningStatistics
from .._stats.sufficient_statistics import SufficientStatistics

# The minimum remaining fraction of a sum, which leaves about six correct digits.
_MIN_REMAINDER = 1e6 * EPS
_NOT_LEARNED = "The rows of X, with sample_weight, cannot all have been learned: "


def remove(
    history: RunningStatistics,
    empty_accumulator: RunningStatistics,
    rows: Any,
    weights: np.ndarray | None,
) -> RunningStatistics:
    """Return `history` without `rows` (n_rows, n_features) and `weights` (n_rows,).

    Raises `ValueError` if they cannot have been learned, or on catastrophic
    cancellation.
    """
    check_incomplete_rows(rows, weights)
    total, removed = history.stats, empty_accumulator.extend(rows, weights).stats
    n_rows = max(history.n_rows - rows.shape[0], 0)
    if not removed.weight:
        return replace(history, n_rows=n_rows)
    if not isinstance(total, IncompleteStatistics):
        if isinstance(removed, IncompleteStatistics):
            raise ValueError(_NOT_LEARNED + "X has NaN, and no learned row does.")
        return _subtract_complete(history, empty_accumulator, removed, n_rows)

    if total.overlapping:  # a complete row may be in either part, so merge the parts
        assert isinstance(empty_accumulator.stats, Moments)
        total = replace(
            total,
            complete=empty_accumulator.stats,
            incomplete=total.pairs,
            incomplete_weight=total.weight,
        )
        pairs = _get_pair_moments(removed)
        remaining = _subtract_pairs(total, pairs, removed.weight)
        return replace(empty_accumulator, stats=remaining, n_rows=n_rows)
    history = replace(history, stats=total.complete)
    if (complete := get_complete_stats(removed)).weight:
        n_remaining = _count_remaining_rows(total.complete, complete)
        history = _subtract_complete(history, empty_accumulator, complete, n_remaining)
    assert isinstance(history.stats, Moments)
    remaining = total = replace(total, complete=history.stats)
    if isinstance(removed, IncompleteStatistics):
        remaining = _subtract_pairs(
            total, removed.incomplete, removed.incomplete_weight
        )
    return replace(history, stats=remaining, n_rows=n_rows)


def _get_pair_moments(stats: Any) -> PairMoments:
    is_incomplete = isinstance(stats, IncompleteStatistics)
    return stats.pairs if is_incomplete else PairMoments.from_complete(stats)


def _compute_remaining_fraction(total: float, removed: float) -> float:
    if not total or (fraction := 1 - removed / total) < -_MIN_REMAINDER:
        raise ValueError(
            f"{_NOT_LEARNED}their weight is {removed:g}, and that of the "
            f"corresponding learned rows is {total:g}."
        )
    return fraction


def _count_remaining_rows(total: Moments, removed: SufficientStatistics) -> int:
    """Infer from the weights whether 0, 1 or more rows (returned as 2) remain."""
    fraction = _compute_remaining_fraction(total.weight, removed.weight)
    if fraction < _MIN_REMAINDER:
        return 0
    squares = (
        total.inverse_effective_size
        - removed.inverse_effective_size * (1 - fraction) ** 2
    )
    return 1 if abs(squares / fraction**2 - 1) < 1e-6 else 2


def _subtract_complete(
    history: RunningStatistics,
    empty_accumulator: RunningStatistics,
    removed: Any,
    n_rows: int,
) -> RunningStatistics:
    total = history.stats
    assert isinstance(total, Moments)
    if _compute_remaining_fraction(total.weight, removed.weight) < _MIN_REMAINDER:
        if n_rows:
            raise _make_cancellation_error()
        return empty_accumulator

    high_water: Any = merge_maxima(_compute_log_sums(total), history.high_water)
    remaining = total.merge(removed.scale_weights(-1.0))
    # Removing rows in other weights than they were added can put this out of range.
    if not 0 < remaining.inverse_effective_size <= 1:
        remaining = replace(remaining, inverse_effective_size=1.0)
    if _is_single_row(remaining, n_rows, high_water):
        row, weight = remaining.mean[np.newaxis], np.array([remaining.weight])
        return replace(empty_accumulator.extend(row, weight), n_rows=1)
    sums, max_sums = _compute_log_sums(remaining), high_water
    if not isinstance(remaining, ColumnMoments):
        # A column may have become constant; zero its rounding error.
        varying = sums[0] > max_sums[0] + np.log2(1e3 * EPS)
        remaining = replace(
            remaining, second=remaining.second * np.outer(varying, varying)
        )
        sums, max_sums = sums.max(axis=1), max_sums.max(axis=1)
    if (sums < max_sums + np.log2(_MIN_REMAINDER)).any():
        raise _make_cancellation_error()
    if not _is_positive_semidefinite(remaining):
        raise ValueError(_NOT_LEARNED + "without them, a variance is negative.")
    return replace(history, stats=remaining, n_rows=n_rows, high_water=high_water)


def _subtract_pairs(
    total: IncompleteStatistics, removed: PairMoments, weight: float
) -> AnyStatistics:
    before = total.incomplete
    if (removed.weights > (1 + _MIN_REMAINDER) * before.weights).any():
        raise ValueError(_NOT_LEARNED + "their missing values are in other columns.")
    if _compute_remaining_fraction(total.incomplete_weight, weight) < _MIN_REMAINDER:
        return total.complete
    remaining = subtract_pair_moments(before, removed)
    high_water: Any = merge_maxima(_compute_log_pair_sums(before), total.high_water)
    result = replace(
        total,
        incomplete=remaining,
        incomplete_weight=total.incomplete_weight - weight,
        high_water=high_water,
    )
    has_variance = result.pairs.counts.diagonal() > 1 + 1e-6
    min_sums = high_water + np.log2(_MIN_REMAINDER)
    cancelled = _compute_log_pair_sums(result.pairs) < min_sums
    if (cancelled & has_variance).any():
        raise _make_cancellation_error()
    return result


def subtract_pair_moments(before: PairMoments, removed: PairMoments) -> PairMoments:
    """Subtract rows whose weights were checked; raise if a variance is negative."""
    is_kept = before.weights - removed.weights > _MIN_REMAINDER * before.weights
    # Make the weights of pairs with no remaining rows cancel exactly.
    removed = replace(
        removed,
        weights=np.where(is_kept, removed.weights, before.weights),
    )
    remaining = before.merge(removed.scale_weights(-1.0))
    sums = remaining.weights * remaining.variances
    old_sums = before.weights * before.variances
    old_sums = np.ldexp(
        old_sums, 2 * (before.exponent - remaining.exponent)[:, np.newaxis]
    )
    if (sums < -1e-5 * old_sums).diagonal().any():
        raise ValueError(_NOT_LEARNED + "without them, a variance is negative.")
    inverse_effective_size = remaining.inverse_effective_size
    return replace(
        remaining,
        inverse_effective_size=np.where(
            (inverse_effective_size > 0) & (inverse_effective_size < 1),
            inverse_effective_size,
            1,
        ),
        variances=np.where(
            sums > VARIANCE_TOLERANCE * old_sums, remaining.variances, 0.0
        ),
    )


@np.errstate(divide="ignore")
def _compute_log_pair_sums(pairs: PairMoments) -> np.ndarray:
    return np.log2(pairs.weights.diagonal()) + 2 * np.log2(pairs.standard_deviations)


def _make_cancellation_error() -> ValueError:
    return ValueError(
        "The rows of X dominate the learned sums, so the remainder would be lost to "
        "cancellation. Refit without them, or set window, which never subtracts."
    )


def _compute_log_sums(stats: Moments) -> np.ndarray:
    """Return log2 of the sums of w y^2 and w y^4, of shape (2, n_features)."""
    fourth = stats.fourth  # for `Moments`, one scalar for all columns
    fourth = fourth.diagonal() if isinstance(stats, ColumnMoments) else fourth
    means = np.array(np.broadcast_arrays(stats.second.diagonal(), fourth))
    log_scales = np.array([[2], [4]]) * stats.exponent
    with np.errstate(divide="ignore"):
        return np.log2(abs(means)) + np.log2(stats.weight) + log_scales


def _is_single_row(remaining: Moments, n_rows: int, high_water: np.ndarray) -> bool:
    """Test whether one row remains, with zero variance and an accurate mean."""
    if n_rows != 1 or remaining.assume_centered:
        return False
    max_sum = high_water[0].max()
    max_std_dev = np.exp2((max_sum - np.log2(remaining.weight)) / 2)
    remaining_sum = _compute_log_sums(remaining)[0].max()
    is_negligible = remaining_sum <= max_sum + np.log2(_MIN_REMAINDER)
    return bool(
        is_negligible and _MIN_REMAINDER * max_std_dev <= abs(remaining.mean).max()
    )


def _is_positive_semidefinite(remaining: Moments) -> bool:
    variances = remaining.second.diagonal()
    scale = variances if isinstance(remaining, ColumnMoments) else variances.sum()
    tolerance = 1e-5 * scale + np.finfo(np.float64).tiny
    try:
        np.linalg.cholesky(add_to_diagonal(remaining.second.copy(), tolerance))
    except np.linalg.LinAlgError:
        return False
    return True
