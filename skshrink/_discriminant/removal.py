"""Subtraction of rows from a stream, with checks for cancellation."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._base.batch import LabeledBatch
from .._covariance.removal import subtract_pair_moments
from .._stats import Moments, SufficientStatistics
from .._stats.class_moments import PerClassMoments, PooledMoments, pad_classes
from .._stats.extreme_counts import ExtremeCounts
from .._stats.matrices import add_to_diagonal
from .._stats.pair_moments import divide_or_zero
from .incomplete import ClassPairs, IncompleteRows
from .statistics import ClassStatistics
from .stream import ClassStream

# The minimum remaining fraction of a sum, which leaves ten correct digits.
_MIN_REMAINDER = 1e-5
# Below this fraction, a remainder cannot be told from rounding error.
_TOLERANCE = 1e-12


@np.errstate(over="ignore", invalid="ignore")
def remove(stream: ClassStream, batch: LabeledBatch, *, fourth: bool) -> ClassStream:
    """Return `stream` without `batch`; the rule may need the `fourth` moment."""
    if stream.halflife is not None:
        raise ValueError(
            "remove cannot be combined with halflife: the weight that a row has left "
            "is not known."
        )
    if not isinstance(stream.empty_accumulator, Moments):
        raise ValueError(
            "remove cannot be combined with covariance_estimator__max_rank, which has "
            "discarded a part of each row."
        )
    if not batch.weights.any():
        return stream
    stream, batch = stream.flush(), batch.drop_zero_weights()
    total, retained = stream.summed, stream.retained
    n_rows = max(stream.n_rows - len(batch), 0)
    incomplete, counts = total.incomplete, total.extreme_counts
    if total.is_dense:  # rows that were stored whole leave no rounding error
        batch, removed_counts = stream.sentinels.mask(batch.copy_dense(np.float64))
        if removed_counts:
            counts = _subtract_counts(counts, removed_counts)
        retained, batch = _cancel_common_rows(retained, batch)
        stored, batch = _cancel_common_rows(total.sums.rows, batch)
        incomplete = replace(incomplete, batches=()).add(stored)
    high_water = total.complete.column_scatters
    for part in incomplete.summed.values():
        variances: np.ndarray = part.pairs.standard_deviations**2
        high_water = high_water + part.pairs.weights.diagonal() * variances
    if stream.high_water is not None:
        high_water = np.maximum(high_water, stream.high_water)
    empty = total.complete.scale_weights(0.0)
    removed = ClassStatistics.empty(empty, hashed=total.is_hashed).add(batch)
    nonzero: Any = total.nonzero_weights
    remaining = ClassStatistics(
        _subtract_moments(total.complete, removed.complete),
        _subtract_incomplete(incomplete, removed.incomplete),
        counts,
        total.ranges,
        None if nonzero is None else nonzero - removed.nonzero_weights,
    )
    stream = replace(
        stream,
        summed=remaining,
        retained=retained,
        sentinels=stream.sentinels.select(counts),
        n_rows=n_rows,
        high_water=high_water,
    )
    is_stale = total.ranges == removed.ranges
    min_fraction = _MIN_REMAINDER**0.5 if fourth else _MIN_REMAINDER
    return _check_remainder(stream, min_fraction).shrink_ranges(is_stale)


def _make_not_learned_error(reason: str) -> ValueError:
    return ValueError(f"These rows and weights cannot all have been learned: {reason}.")


def _make_cancellation_error() -> ValueError:
    return ValueError(
        "The rows of X dominate the learned sums, so the remainder would be lost to "
        "cancellation. Refit without them."
    )


def _subtract_weights(total: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Subtract, with exactly zero for a class that has no rows left."""
    remaining = total - removed
    if (remaining < -_TOLERANCE * total).any():
        raise _make_not_learned_error("they weigh more than their class's learned rows")
    remaining[remaining <= _TOLERANCE * total] = 0
    if ((remaining > 0) & (remaining < _MIN_REMAINDER * total)).any():
        raise _make_cancellation_error()
    return remaining


def _subtract_inverse_sizes(total: Any, removed: Any, a: float, b: float) -> float:
    """Return the inverse effective size; `a` and `b` are the operands' weights."""
    a, b = a / (a - b), b / (a - b)
    size = a * a * total.inverse_effective_size - b * b * removed.inverse_effective_size
    # Removing rows in other weights than they were added can put this out of range.
    return float(size) if 0 < size <= 1 else 1.0


def _subtract_counts(total: ExtremeCounts, removed: ExtremeCounts) -> ExtremeCounts:
    counts = total.merge(removed.scale_weights(-1.0))
    is_kept = counts.weights > _TOLERANCE * removed.weights.max()
    return ExtremeCounts(
        counts.class_indices[is_kept], counts.tails[is_kept], counts.weights[is_kept]
    )


def _subtract_moments(total: Any, removed: Any) -> PerClassMoments | PooledMoments:
    """Subtract two `PerClassMoments`, or two `PooledMoments`."""
    if not removed.weights.any():
        return total
    before = pad_classes(total.weights, len(removed.weights))
    weights = _subtract_weights(before, removed.weights)
    if isinstance(total, PerClassMoments):
        group_stats = (
            _subtract_class(*pair) if weight else total.empty_accumulator
            for weight, *pair in zip(weights, total.group_stats, removed.group_stats)
        )
        return replace(total, group_stats=tuple(group_stats))
    if not weights.any():
        return PooledMoments.empty(Moments.empty(total.means.shape[1]))
    differences = total.means - removed.means
    differences += total.mean_errors - removed.mean_errors
    ratios = divide_or_zero(removed.weights, weights)[:, np.newaxis]
    means = total.means + (total.mean_errors + ratios * differences)
    shift_weights: np.ndarray = before[:, np.newaxis]
    shift_weights = ratios * shift_weights
    shifts: np.ndarray = differences * np.sqrt(shift_weights)
    scatter = total.compute_scatter()[0] - removed.compute_scatter()[0]
    scatter -= shifts.T @ shifts
    if not np.isfinite(scatter).all():
        raise _make_cancellation_error()
    by_class = np.maximum(total.class_scatters - removed.class_scatters - shifts**2, 0)
    means[weights == 0] = by_class[weights == 0] = 0
    size = _subtract_inverse_sizes(total, removed, before.sum(), removed.weights.sum())
    return PooledMoments.from_covariance(
        scatter / weights.sum(), weights, size, (means, np.zeros_like(means)), by_class
    )


def _subtract_class(
    total: SufficientStatistics, removed: SufficientStatistics
) -> SufficientStatistics:
    remaining = total.merge(removed.scale_weights(-1.0))
    size = _subtract_inverse_sizes(total, removed, total.weight, removed.weight)
    fraction = abs(remaining.trace) * remaining.weight
    fraction /= total.trace * total.weight or 1.0
    if fraction < _TOLERANCE:  # the remaining rows are all equal
        row, weight = remaining.mean[np.newaxis], np.array([remaining.weight])
        remaining = remaining.scale_weights(0.0).add(row, weight)
    elif fraction < _MIN_REMAINDER:
        raise _make_cancellation_error()
    return replace(remaining, inverse_effective_size=size)


def _subtract_incomplete(
    total: IncompleteRows, removed: IncompleteRows
) -> IncompleteRows:
    summed, parts = dict(total.summed), list(removed.summed.items())
    for batch in removed.batches:
        parts += [
            (index, ClassPairs.from_batch(batch[batch.class_indices == index]))
            for index in np.unique(batch.class_indices).tolist()
        ]
    for index, part in parts:
        if (before := summed.pop(index, None)) is None:
            raise _make_not_learned_error("there is no such row with missing values")
        _subtract_weights(before.pairs.weights, part.pairs.weights)
        weights = np.array([[before.weight], [part.weight]])
        if weight := float(_subtract_weights(*weights)[0]):
            size = _subtract_inverse_sizes(before, part, before.weight, part.weight)
            pairs = subtract_pair_moments(before.pairs, part.pairs)
            summed[index] = ClassPairs(weight, size, pairs)
    return replace(total, summed=summed)


def _check_remainder(stream: ClassStream, min_fraction: float) -> ClassStream:
    """Raise if the remainder is wrong, and zero the rounding error of constants."""
    high_water: Any = stream.high_water
    summed, scales = stream.summed, np.sqrt(np.where(high_water > 0, high_water, 1.0))
    scatter = summed.complete.compute_scatter()[0] / scales / scales[:, np.newaxis]
    try:
        np.linalg.cholesky(add_to_diagonal(scatter, 1e-9))
    except np.linalg.LinAlgError:
        raise _make_not_learned_error("without them, a variance is negative") from None
    if not summed.weights.any():
        return replace(stream, high_water=None)
    # The retained rows are exact, and count toward the digits that remain.
    weights, means, scatters, _ = summed.column_scatter
    is_constant = abs(scatters) < _TOLERANCE * high_water
    noise = 1e-14 * scales / np.sqrt(np.where(weights, weights, 1.0))
    is_constant &= (abs(means) <= noise) | (abs(means) > 1e8 * noise)
    remaining = stream.statistics.pooled.column_scatters
    if ((abs(remaining) < min_fraction * high_water) & ~is_constant).any():
        raise _make_cancellation_error()
    if not is_constant.any():
        return stream
    rounded = [float(f"{mean:.12g}") for mean in means * (abs(means) > noise)]
    summed = _set_constants(summed, is_constant, np.array(rounded) * is_constant)
    return replace(stream, summed=summed, high_water=high_water * ~is_constant)


def _set_constants(
    statistics: ClassStatistics, is_constant: np.ndarray, values: np.ndarray
) -> ClassStatistics:
    """Set the columns `is_constant` to `values`, which is zero elsewhere."""
    varies = 1.0 - is_constant
    both = np.outer(varies, varies)

    def set_columns(stats: Any, mean: np.ndarray | float) -> SufficientStatistics:
        names = ("second", "third", "fourth")[: 3 if stats.third.ndim == 2 else 1]
        return replace(
            stats,
            mean=stats.mean * varies + mean,
            mean_error=stats.mean_error * varies,
            **{name: getattr(stats, name) * both for name in names},
        )

    moments, summed = statistics.complete, {}
    if isinstance(moments, PerClassMoments):
        group_stats = tuple(set_columns(stats, values) for stats in moments.group_stats)
        moments = replace(moments, group_stats=group_stats)
    else:
        moments = replace(
            moments,
            scatter=set_columns(moments.scatter, 0.0),
            means=moments.means * varies + values,
            mean_errors=moments.mean_errors * varies,
            class_scatters=moments.class_scatters * varies,
        )
    for index, part in statistics.incomplete.summed.items():
        pairs = replace(
            part.pairs,
            reference=part.pairs.reference * varies + values,
            means=part.pairs.means * varies[:, np.newaxis],
            variances=part.pairs.variances * varies[:, np.newaxis],
            covariances=part.pairs.covariances * both,
        )
        summed[index] = replace(part, pairs=pairs)
    incomplete = replace(statistics.incomplete, summed=summed)
    return replace(statistics, complete=moments, incomplete=incomplete)


def _cancel_common_rows(
    stored: LabeledBatch, removed: LabeledBatch
) -> tuple[LabeledBatch, LabeledBatch]:
    """Subtract from both dense batches the weight of the rows that they share."""
    if not (len(stored) and len(removed)):
        return stored, removed
    left, owed = stored.weights.copy(), removed.weights.copy()
    indices: dict[tuple[int, bytes], list[int]] = {}
    for i in np.flatnonzero(np.isin(stored.class_indices, removed.class_indices)):
        indices.setdefault(_get_row_key(stored, i), []).append(int(i))
    for j in np.flatnonzero(np.isin(removed.class_indices, stored.class_indices)):
        equal = indices.get(_get_row_key(removed, j), [])
        while equal and owed[j] > 0:
            common = min(left[equal[-1]], owed[j])
            left[equal[-1]] -= common
            owed[j] -= common
            if not left[equal[-1]]:
                equal.pop()
    return (
        replace(stored, weights=left)[left > 1e-12 * stored.weights],
        replace(removed, weights=owed)[owed > 1e-12 * removed.weights],
    )


def _get_row_key(batch: LabeledBatch, index: np.intp) -> tuple[int, bytes]:
    row = batch.rows[index]  # NaN and zero each have several bit patterns
    return batch.class_indices[index], np.where(
        np.isnan(row), np.nan, row + 0.0
    ).tobytes()
