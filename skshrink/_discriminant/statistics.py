"""The accumulated moments of labeled rows, complete or not."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._base import Rows
from .._base.batch import LabeledBatch
from .._base.blocks import to_array
from .._base.record import Record
from .._stats import Moments
from .._stats.class_moments import PerClassMoments, PooledMoments
from .._stats.extreme_counts import ExtremeCounts
from .._stats.extreme_values import ColumnScatter, compute_ranges
from .completion import ClassSums, Completion, complete_class_moments
from .incomplete import IncompleteRows
from .sparse_moments import add_sparse

_BLOCK_VALUES = 2**21
# Below this density, a sparse product is faster than a dense one.
_MAX_SPARSE_DENSITY = 0.04


@dataclass(frozen=True, eq=False)
class ClassStatistics(Record, saved_as="ClassStatistics"):
    """Arrays have an entry for each class index. Extreme values count as missing."""

    complete: PerClassMoments | PooledMoments
    incomplete: IncompleteRows
    extreme_counts: ExtremeCounts
    ranges: np.ndarray  # as in `ColumnScatter`; NaN unless `is_dense`
    # For hashed rows only: the weight of the rows in which each column is not zero.
    nonzero_weights: np.ndarray | None

    @classmethod
    def empty(cls, complete: PerClassMoments | PooledMoments, *, hashed: bool) -> Self:
        p = complete.empty_accumulator.n_features
        empty = IncompleteRows((), {}), ExtremeCounts.empty(), np.full((2, p), np.nan)
        return cls(complete, *empty, np.zeros(p) if hashed else None)

    @property
    def is_hashed(self) -> bool:
        return self.nonzero_weights is not None

    @cached_property
    def is_dense(self) -> bool:
        """Whether missing and extreme values are supported."""
        return not self.is_hashed and isinstance(
            self.complete.empty_accumulator, Moments
        )

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, batch: LabeledBatch) -> Self:
        """Accumulate rows class by class, so that a block touches few classes."""
        complete, incomplete = self.complete, self.incomplete
        nonzero, rows, ranges = self.nonzero_weights, batch.rows, self.ranges
        if nonzero is not None:
            nonzero = nonzero + batch.weights @ (rows != 0)
        if (
            sparse.issparse(rows)
            and isinstance(complete, PooledMoments)
            and isinstance(complete.empty_accumulator, Moments)
            and rows.nnz < _MAX_SPARSE_DENSITY * math.prod(rows.shape)
            and batch.weights.any()
            and not has_nan(rows)
        ):
            complete = add_sparse(complete, batch.drop_zero_weights())
            if self.is_dense:
                rows = batch.drop_zero_weights().rows
                ends = [rows.min(axis=0).toarray(), rows.max(axis=0).toarray()]
                ranges = _extend_ranges(ranges, np.vstack(ends))
            return type(self)(
                complete, incomplete, self.extreme_counts, ranges, nonzero
            )
        order = np.argsort(batch.class_indices, kind="stable")
        ordered_weights: np.ndarray = batch.weights[order]
        order = order[ordered_weights > 0]
        size = max(_BLOCK_VALUES // batch.n_features, 64)
        size = min(complete.empty_accumulator.block_rows, size)
        for start in range(0, len(order), size):
            indices = order[start : start + size]
            block = to_array(rows[indices])
            if self.is_dense:
                ranges = _extend_ranges(ranges, block)
            if has_nan(block):
                is_incomplete = np.isnan(block).any(axis=1)
                stored = batch[indices[is_incomplete]].copy_dense(np.float64)
                incomplete = incomplete.compact().add(stored)
                block, indices = block[~is_incomplete], indices[~is_incomplete]
            if len(indices):
                labels, weights = batch.class_indices[indices], batch.weights[indices]
                complete = complete.add(block, labels, weights)
        return type(self)(complete, incomplete, self.extreme_counts, ranges, nonzero)

    def add_counts(self, counts: ExtremeCounts | None) -> Self:
        if not counts:
            return self
        return replace(self, extreme_counts=self.extreme_counts.merge(counts))

    def merge(self, other: Self, class_indices: np.ndarray) -> Self:
        """Merge `other`, whose class i has the index ``class_indices[i]`` in `self`."""
        moments: Any = other.complete  # of the same type
        nonzero: Any = self.nonzero_weights
        return type(self)(
            self.complete.merge(moments, class_indices),
            self.incomplete.merge(other.incomplete.relabel(class_indices)),
            self.extreme_counts.merge(other.extreme_counts.relabel(class_indices)),
            _extend_ranges(self.ranges, other.ranges),
            None if nonzero is None else nonzero + other.nonzero_weights,
        )

    def scale_weights(self, factor: float) -> Self:
        if factor == 1:
            return self
        nonzero = self.nonzero_weights
        return type(self)(
            self.complete.scale_weights(factor),
            self.incomplete.scale_weights(factor),
            self.extreme_counts.scale_weights(factor),
            self.ranges,
            None if nonzero is None else nonzero * factor,
        )

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map class i to ``new_indices[i]``; equal indices merge, and -1 drops."""
        complete, nonzero = self.complete.relabel(new_indices), self.nonzero_weights
        if nonzero is not None and self.weights.any():
            nonzero = nonzero * (complete.weights.sum() / self.weights.sum())
        incomplete = self.incomplete.relabel(new_indices)
        counts = self.extreme_counts.relabel(new_indices)
        return type(self)(complete, incomplete, counts, self.ranges, nonzero)

    @cached_property
    def weights(self) -> np.ndarray:
        """The weight of each class."""
        parts: list[Any] = [
            (batch.class_indices, batch.weights) for batch in self.incomplete.batches
        ]
        parts += [([i], [part.weight]) for i, part in self.incomplete.summed.items()]
        weights = self.complete.weights
        if not parts:
            return weights
        parts.append((np.arange(len(weights)), weights))
        return np.bincount(*map(np.concatenate, zip(*parts)))

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def sums(self) -> ClassSums:
        return ClassSums.from_moments(self.complete, self.incomplete)

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")
    def column_scatter(self) -> ColumnScatter:
        """The moments of each column, over all classes."""
        complete, p = self.complete, self.complete.empty_accumulator.n_features
        weights = [np.broadcast_to(complete.weights, (p, len(complete.weights))).T]
        means, scatters = [complete.means.reshape(-1, p)], complete.column_scatters
        for batch in self.incomplete.batches:
            weights.append(batch.weights[:, np.newaxis] * ~np.isnan(batch.rows))
            means.append(np.nan_to_num(batch.rows))
        for part in self.incomplete.summed.values():
            weights.append(part.pairs.weights.diagonal())
            means.append(part.pairs.mean)
            scatters = scatters + weights[-1] * part.pairs.standard_deviations**2
        return ColumnScatter.from_groups(
            np.vstack(weights), np.vstack(means), scatters, self.ranges
        )

    @cached_property
    def radii(self) -> np.ndarray:
        """See `ColumnScatter.compute_radii`."""
        return self.column_scatter.compute_radii()

    @cached_property
    def pooled(self) -> PerClassMoments | PooledMoments:
        """Moments that give the means, and the covariance that the classes share."""
        if not self.incomplete:
            return self.complete
        result = self._completion
        within = _make_moments(result, np.zeros_like(result.std_devs), self.complete)
        return PooledMoments.from_within(within, result.weights, result.means)

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")
    def per_class(self) -> PerClassMoments:
        """Each class's moments, with the pooled variance in a column that it lacks."""
        assert isinstance(self.complete, PerClassMoments)
        if not self.incomplete:
            return self.complete
        pooled, group_stats = self._completion, []
        for index, weight in enumerate(pooled.weights):
            if not weight:
                group_stats.append(Moments.empty(len(pooled.std_devs)))
                continue
            alone = self.relabel(
                np.where(np.arange(len(pooled.weights)) == index, 0, -1)
            )
            result = complete_class_moments(alone.sums)
            # Correlations with the rounding error that `remove` leaves would be random.
            std_devs = result.std_devs * (result.std_devs > 1e-6 * pooled.std_devs)
            is_lacking = (alone.column_scatter.weights < weight / 2) & (std_devs == 0)
            result = result._replace(
                std_devs=np.where(is_lacking, pooled.std_devs, std_devs)
            )
            group_stats.append(
                _make_moments(result, pooled.means[index], alone.complete)
            )
        return PerClassMoments(Moments.empty(len(pooled.std_devs)), tuple(group_stats))

    @property
    def unknown(self) -> np.ndarray | None:
        """A mask of the columns that a class has never had, while others have."""
        return self._completion.unknown if self.incomplete else None

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")
    def _completion(self) -> Completion:
        return complete_class_moments(self.sums)


def _make_moments(
    result: Completion, mean: np.ndarray, complete: PerClassMoments | PooledMoments
) -> Moments:
    """Give the incomplete rows normal tails, and the `complete` ones their own."""
    weight, kurtosis = float(result.weights.sum()), 1.0
    if isinstance(complete, PerClassMoments) and complete.weights.any():
        within = complete.pool_within_classes()
        assert isinstance(within, Moments)
        kurtosis += (within.kurtosis - 1) * within.weight / weight
    moments = Moments.empty(len(mean)).with_covariance(
        mean, result.std_devs, result.correlations, kurtosis
    )
    return replace(
        moments, weight=weight, inverse_effective_size=result.inverse_effective_size
    )


def _extend_ranges(ranges: np.ndarray, rows: np.ndarray) -> np.ndarray:
    low, high = compute_ranges(rows)
    lowest: np.ndarray = np.fmin(ranges[0], low)
    highest: np.ndarray = np.fmax(ranges[1], high)
    return np.array([lowest, highest])


def has_nan(rows: Rows) -> bool:
    """Test `rows`, which have no infinity, for NaN."""
    return math.isnan(compute_sum_of_squares(rows))


def compute_sum_of_squares(rows: Rows) -> float:
    values = rows if isinstance(rows, np.ndarray) else rows.data
    if values.dtype.kind != "f":
        return 0.0
    values = values.T if values.flags.f_contiguous else values
    return float(np.vdot(values, values))
