"""Replacement of extreme values by NaN, and their counts by class."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .._base.batch import LabeledBatch
from .._base.blocks import to_array
from .._base.record import Record
from .._stats.class_moments import pad_classes
from .._stats.extreme_counts import ExtremeCounts
from .statistics import ClassStatistics

# A class that is extreme in this fraction of its rows is merely far away.
_DISTANT_CLASS_FRACTION = 0.75


@dataclass(frozen=True, eq=False)
class Sentinels(Record, saved_as="ClassSentinels"):
    """Extreme values that were frequent, and are masked on arrival from then on."""

    tails: np.ndarray  # as in `ExtremeCounts`
    values: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, np.intp), np.empty(0))

    def __len__(self) -> int:
        return len(self.tails)

    def merge(self, other: Self) -> Self:
        pairs = np.hstack([[part.tails, part.values] for part in (self, other)])
        tails, values = np.unique(pairs, axis=1)
        return type(self)(tails.astype(np.intp), values)

    def select(self, counts: ExtremeCounts) -> Self:
        """Keep those whose tails still have `counts`."""
        is_kept = np.isin(self.tails, counts.tails)
        return type(self)(self.tails[is_kept], self.values[is_kept])

    def mask(self, batch: LabeledBatch) -> tuple[LabeledBatch, ExtremeCounts | None]:
        """Return `batch` with NaN for the sentinels, and their counts if it has any."""
        if not len(self):
            return batch, None
        is_equal = to_array(batch.rows[:, self.tails // 2]) == self.values
        rows, matches = np.nonzero(is_equal & (batch.weights[:, np.newaxis] > 0))
        return mask_values(batch, rows, self.tails[matches])


class Screening(NamedTuple):
    """The extreme values of a batch, as row indices and tails."""

    rows: np.ndarray
    tails: np.ndarray
    is_frequent: np.ndarray  # for each of those values
    is_retained: np.ndarray  # for each row of the batch

    @classmethod
    def from_batch(
        cls,
        batch: LabeledBatch,
        summed: ClassStatistics,
        n_summed: int,
        radius: np.ndarray,
        decay: float = 1.0,
    ) -> Self | None:
        """Screen a dense `batch` that follows `n_summed` rows, whose weights `decay`.

        Only columns with a value outside `radius` count. Returns None if none does.
        """
        scatter, values, weights = summed.column_scatter, batch.rows, batch.weights
        if not (is_outside := abs(values - scatter.means) > radius).any():
            return None
        scatter, outside = scatter.scale_weights(decay), is_outside.any(0).nonzero()[0]
        if not len(columns := scatter.find_separated_columns(values, weights, outside)):
            return None
        masks = scatter.classify_values(values, weights, columns, n_summed)
        if masks.extreme.any() and len(columns) < len(outside):
            masks = scatter.classify_values(
                values, weights, columns := outside, n_summed
            )
        # A row of sentinels has them in its constant and sparse columns too.
        is_extreme = masks.distant & masks.extreme.any(axis=1, keepdims=True)
        rows, positions = np.nonzero(is_extreme | masks.extreme)
        tails = 2 * columns[positions] + masks.high[rows, positions]
        totals = np.bincount(batch.class_indices, batch.weights)
        totals += pad_classes(decay * summed.weights, len(totals))[: len(totals)]
        classes = batch.class_indices[rows]
        _, groups = np.unique(tails * len(totals) + classes, return_inverse=True)
        group_weights = np.bincount(groups, batch.weights[rows])
        is_kept = group_weights[groups] < _DISTANT_CLASS_FRACTION * totals[classes]
        is_frequent = masks.frequent[rows, positions]
        is_retained = masks.retained.any(axis=1)
        return cls(rows[is_kept], tails[is_kept], is_frequent[is_kept], is_retained)

    def find_sentinels(self, batch: LabeledBatch) -> Sentinels:
        rows, tails = self.rows[self.is_frequent], self.tails[self.is_frequent]
        return Sentinels(tails, batch.rows[rows, tails // 2])


def mask_values(
    batch: LabeledBatch, rows: np.ndarray, tails: np.ndarray
) -> tuple[LabeledBatch, ExtremeCounts | None]:
    """Return a copy with NaN in those `rows` and `tails`, and their counts."""
    if not len(rows):
        return batch, None
    values = np.array(to_array(batch.rows), dtype=np.float64)
    values[rows, tails // 2] = np.nan
    counts = ExtremeCounts(batch.class_indices[rows], tails, batch.weights[rows])
    return replace(batch, source=values), ExtremeCounts.empty().merge(counts)
