"""The learned state of a stream of labeled rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._base import Rows
from .._base.batch import LabeledBatch
from .._base.blocks import to_array
from .._base.buffer import EMPTY_BUFFER, RowBuffer
from .._base.hashing import hash_features
from .._base.record import Record
from .._stats import Sketch, SufficientStatistics
from .._stats.extreme_counts import ExtremeCounts
from .._stats.extreme_values import compute_ranges
from .._stats.pair_moments import divide_or_zero
from .screening import Screening, Sentinels, mask_values
from .statistics import ClassStatistics, compute_sum_of_squares, has_nan

# The size of a block to screen; a sparse one is made dense.
_DENSE_BLOCK_VALUES, _SPARSE_BLOCK_VALUES = 2**24, 2**22
_MIN_BUFFER_ROWS, _MAX_BUFFER_ROWS = 256, 1024
_SPARSE_BUFFER_ROWS = 4096
# Fewer rows cannot show which values are extreme, so all of them are retained.
_MIN_SCREENED_ROWS = 64
# Concatenating buffered batches of this few values costs less than reading each.
_SMALL_BATCH_VALUES = 2048
# Smaller values and weights can be squared and summed.
_MAX_SAFE_VALUE = 1e150
# No weight decays further in one step, so that the total never reaches zero.
_MIN_DECAY = 1e-100


@dataclass(frozen=True, eq=False)
class ClassStream(Record, saved_as="ClassStream"):
    """Each row is in one of `summed`, `retained` and `buffer`."""

    summed: ClassStatistics
    retained: LabeledBatch  # rows that may hold an extreme value
    sentinels: Sentinels  # already masked and counted, except in `buffer`
    halflife: float | None
    buffer: RowBuffer[LabeledBatch] = EMPTY_BUFFER  # only writes flush it
    n_rows: int = 0  # outside `buffer`, whatever their weight
    high_water: np.ndarray | None = None  # the scatter that rows were removed from

    @classmethod
    def empty(cls, summed: ClassStatistics, halflife: float | None) -> Self:
        no_rows = LabeledBatch.empty(summed.complete.empty_accumulator.n_features)
        return cls(summed, no_rows, Sentinels.empty(), halflife)

    @property
    def empty_accumulator(self) -> SufficientStatistics:
        return self.summed.complete.empty_accumulator

    @property
    def n_features(self) -> int:
        return self.retained.n_features

    def prepare_rows(self, rows: Rows) -> Rows:
        """Return validated rows in the columns of the moments."""
        if self.summed.is_hashed:
            rows = sparse.csr_array(rows) if not sparse.issparse(rows) else rows
            if has_nan(rows):  # a missing value adds nothing to its column's sum
                rows = rows.copy()
                rows.data[np.isnan(rows.data)] = 0
            return hash_features(rows, self.n_features)
        if isinstance(self.empty_accumulator, Sketch) and has_nan(rows):
            raise ValueError(
                "X contains NaN, and missing values need the full covariance. Impute "
                "them, or leave covariance_estimator__max_rank unset."
            )
        return rows

    def extend(
        self, rows: Rows, class_indices: np.ndarray, weights: np.ndarray
    ) -> Self:
        """Learn prepared rows."""
        if not (n_rows := len(class_indices)):
            return self
        if n_rows > (capacity := self._capacity):
            stream = self.flush()._add(LabeledBatch(rows, class_indices, weights))
        else:
            if not self.summed.is_hashed:
                rows = np.array(to_array(rows), dtype=np.float64, order="C")
            stream = self.flush() if self.buffer.n_rows + n_rows > capacity else self
            stream = stream._append(LabeledBatch(rows, class_indices, weights))
        # What might overflow must raise now, and not in a later call.
        if not (_is_safe(rows) and _is_safe(weights)):
            stream = stream.flush()
            _ = stream.statistics.pooled
        return stream

    def merge(self, later: Self, class_indices: np.ndarray) -> Self:
        """Merge `later`, whose classes have these `class_indices`."""
        later = later.flush()
        stream = self.flush()._advance(later.n_rows)
        marks = [s.high_water for s in (stream, later) if s.high_water is not None]
        merged = replace(
            stream,
            summed=stream.summed.merge(later.summed, class_indices),
            sentinels=stream.sentinels.merge(later.sentinels),
            high_water=np.sum(marks, axis=0) if marks else None,
        )
        if not merged.summed.is_dense:
            return merged
        return merged._screen(later.retained.relabel(class_indices), merged.n_rows)

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map class i to ``new_indices[i]``; equal indices merge, and -1 drops."""
        if (new_indices == np.arange(len(new_indices))).all():
            return self
        stream = self.flush()
        before, summed = stream.summed, stream.summed.relabel(new_indices)
        stream = replace(
            stream,
            summed=summed,
            retained=stream.retained.relabel(new_indices),
            sentinels=stream.sentinels.select(summed.extreme_counts),
        )
        if new_indices.min() >= 0 or not summed.is_dense:
            return stream
        if (high_water := stream.high_water) is not None:  # scaled like the scatter
            scatters = (each.column_scatter.scatters for each in (summed, before))
            high_water = high_water * np.minimum(divide_or_zero(*scatters), 1)
        return replace(stream, high_water=high_water).shrink_ranges(True)

    def shrink_ranges(self, is_stale: np.ndarray | bool) -> Self:
        """Apply `ColumnScatter.shrink_ranges`, after rows were taken out."""
        if not (self.summed.is_dense and (weight := self.summed.total_weight)):
            return self
        row_weight = weight / max(self.n_rows, 1)
        ranges = self.summed.column_scatter.shrink_ranges(row_weight, is_stale)
        return replace(self, summed=replace(self.summed, ranges=ranges))

    def flush(self) -> Self:
        """Return the same stream with an empty buffer."""
        if not self.buffer:
            return self
        batch = LabeledBatch.concatenate(self.buffer.parts)
        return replace(self, buffer=EMPTY_BUFFER)._add(batch)

    @cached_property
    def statistics(self) -> ClassStatistics:
        """The statistics of all rows."""
        batch, decay, counts = self.mask_unsummed_rows()
        statistics = self.summed.scale_weights(decay)
        for part in counts:
            statistics = statistics.add_counts(part)
        return statistics.add(batch) if len(batch) else statistics

    def mask_unsummed_rows(
        self,
    ) -> tuple[LabeledBatch, float, list[ExtremeCounts | None]]:
        """Return the retained and buffered rows, with NaN for their extreme values.

        Also returns the factor on the weights of `summed`, and those values' counts.
        """
        counts: list[ExtremeCounts | None] = []
        batch, decay = self.retained, 1.0
        if self.buffer:
            latest = LabeledBatch.concatenate(self.buffer.parts)
            if self.halflife:
                decay = self._compute_decay(self.buffer.n_rows)
                batch, latest = batch.scale_weights(decay), self._decay_rows(latest)
            latest, *counts = self.sentinels.mask(latest)
            batch = LabeledBatch.concatenate([batch, latest]).drop_zero_weights()
        if not self.summed.is_dense:
            return batch, decay, counts
        n_summed = max(self.n_rows - len(self.retained), 0)
        is_light = batch.weights.sum() <= 2 * decay * self.summed.total_weight
        radius = self.summed.radii[int(is_light)]
        if found := Screening.from_batch(batch, self.summed, n_summed, radius, decay):
            batch, more_counts = mask_values(batch, found.rows, found.tails)
            counts.append(more_counts)
        return batch, decay, counts

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """A cache for readers."""
        return {}

    def _compute_decay(self, n_rows: int) -> float:
        """Return the factor on the earlier rows' weights after `n_rows` more."""
        if not self.halflife:
            return 1.0
        total = self.summed.total_weight or float(self.retained.weights.sum())
        lowest = min(_MIN_DECAY / total, 1.0) if 0 < total < 1 else _MIN_DECAY
        return max(2 ** (-n_rows / self.halflife), lowest)

    def _decay_rows(self, batch: LabeledBatch) -> LabeledBatch:
        """Weight the rows of the latest batch by their age."""
        if not self.halflife:
            return batch
        halvings = np.arange(1 - len(batch), 1) / self.halflife
        return batch.scale_weights(np.maximum(np.exp2(halvings), _MIN_DECAY))

    @property
    def _capacity(self) -> int:
        """The size of the buffer; wide rows share more passes over the matrix."""
        if self.summed.is_hashed:
            return _SPARSE_BUFFER_ROWS
        if isinstance(accumulator := self.empty_accumulator, Sketch):
            return min(accumulator.block_rows, _MIN_BUFFER_ROWS)
        return min(max(2 * self.n_features, _MIN_BUFFER_ROWS), _MAX_BUFFER_ROWS)

    def _append(self, batch: LabeledBatch) -> Self:
        parts, n_rows = self.buffer.parts, self.buffer.n_rows + len(batch.weights)
        if parts and len(parts[-1].weights) * self.n_features < _SMALL_BATCH_VALUES:
            parts, batch = parts[:-1], LabeledBatch.concatenate((parts[-1], batch))
        return replace(self, buffer=RowBuffer((*parts, batch), n_rows))

    def _advance(self, n_rows: int) -> Self:
        """Count `n_rows` more rows, and decay the earlier ones."""
        factor = self._compute_decay(n_rows)
        return replace(
            self,
            summed=self.summed.scale_weights(factor),
            retained=self.retained.scale_weights(factor).drop_zero_weights(),
            n_rows=self.n_rows + n_rows,
        )

    def _add(self, batch: LabeledBatch) -> Self:
        """Accumulate `batch`, which may be the caller's array, after a flush."""
        stream, batch = self._advance(len(batch)), self._decay_rows(batch)
        if not self.summed.is_dense:
            return replace(stream, summed=stream.summed.add(batch))
        is_sparse = sparse.issparse(batch.rows)
        n_values = _SPARSE_BLOCK_VALUES if is_sparse else _DENSE_BLOCK_VALUES
        start, max_size = 0, max(n_values // self.n_features, _MIN_BUFFER_ROWS)
        while start < len(batch):
            # The earlier rows give the columns' scales, so the first blocks are small.
            size = min(max(16 * (self.n_rows + start), _MIN_BUFFER_ROWS), max_size)
            block = batch[start : start + size] if start or len(batch) > size else batch
            start += size
            stream = stream._screen(block, self.n_rows + min(start, len(batch)))
        return stream

    def _screen(self, batch: LabeledBatch, n_rows: int) -> Self:
        """Retain or accumulate `retained` and `batch`, which make `n_rows` in all."""
        batch, counts = self.sentinels.mask(batch)
        retained, more_counts = self.sentinels.mask(self.retained)
        summed, sentinels = self.summed, self.sentinels
        is_candidate = batch.weights > 0
        if summed.total_weight and len(batch):
            is_candidate &= _find_rows_outside(batch.rows, summed)
        summed = summed.add(batch.scale_weights(~is_candidate))
        candidates = batch[is_candidate].copy_dense(np.float64)
        retained = LabeledBatch.concatenate([retained, candidates])
        # Releasing rows is a pass over the matrix, so wide ones wait for more.
        if (
            n_rows >= _MIN_SCREENED_ROWS
            and len(retained) > (self._capacity - _MIN_BUFFER_ROWS) // 4
        ):
            n_summed = max(n_rows - len(retained), 0)
            found = Screening.from_batch(retained, summed, n_summed, summed.radii[0])
            if found and found.is_frequent.any():
                sentinels = sentinels.merge(found.find_sentinels(retained))
                retained, new_counts = sentinels.mask(retained)
                summed = summed.add_counts(new_counts)
            is_retained = found.is_retained if found else np.zeros(len(retained), bool)
            summed, retained = summed.add(retained[~is_retained]), retained[is_retained]
        summed = summed.add_counts(counts).add_counts(more_counts)
        return replace(
            self,
            summed=replace(summed, incomplete=summed.incomplete.compact()),
            retained=retained,
            sentinels=sentinels,
        )


def _find_rows_outside(rows: Rows, summed: ClassStatistics) -> np.ndarray:
    """Return a mask of the rows with a value outside the radius of `summed`."""
    means, radius = summed.column_scatter.means, summed.radii[0]
    values, bounds = to_array(rows), np.array([means - radius, means + radius])
    lowest, highest = compute_ranges(values)
    columns = np.flatnonzero((lowest < bounds[0]) | (highest > bounds[1]))
    values, (low, high) = values.take(columns, axis=1), bounds[:, columns]
    return ((values < low) | (values > high)).any(axis=1)


def _is_safe(rows: Rows) -> bool:
    if compute_sum_of_squares(rows) < _MAX_SAFE_VALUE**2:
        return True
    values = rows if isinstance(rows, np.ndarray) else rows.data
    return not float(np.fmax.reduce(abs(values), axis=None)) > _MAX_SAFE_VALUE
