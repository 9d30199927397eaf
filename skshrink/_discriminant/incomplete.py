"""Labeled rows with missing values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._base import check_size
from .._base.batch import LabeledBatch
from .._base.record import Record
from .._stats.pair_moments import MATRIX_FIELDS, PairMoments


@dataclass(frozen=True, eq=False)
class ClassPairs(Record, saved_as="ClassPairs"):
    """The pairwise moments of one class's incomplete rows, and their total weight."""

    weight: float
    inverse_effective_size: float  # as in `SufficientStatistics`
    pairs: PairMoments

    @classmethod
    def from_batch(cls, batch: LabeledBatch) -> Self:
        weight = float(batch.weights.sum())
        pairs = PairMoments.from_rows(batch.rows, batch.weights, assume_centered=False)
        return cls(weight, float(np.square(batch.weights / weight).sum()), pairs)

    def merge(self, other: Self) -> Self:
        weight = self.weight + other.weight
        a, b = self.weight / weight, other.weight / weight
        return type(self)(
            weight,
            a * a * self.inverse_effective_size + b * b * other.inverse_effective_size,
            self.pairs.merge(other.pairs),
        )

    def scale_weights(self, factor: float) -> Self:
        pairs = self.pairs.scale_weights(factor)
        return replace(self, weight=self.weight * factor, pairs=pairs)


@dataclass(frozen=True, eq=False)
class IncompleteRows(Record, saved_as="IncompleteRows"):
    """The scatter about a class's final mean needs that class's own `PairMoments`.

    So its rows are stored as they are, until those matrices are about as small.
    """

    batches: tuple[LabeledBatch, ...]
    summed: dict[int, ClassPairs]  # by class index

    def __bool__(self) -> bool:
        return bool(self.batches or self.summed)

    def add(self, batch: LabeledBatch) -> Self:
        """Store dense rows, without copying them."""
        return self.merge(type(self)((batch,), {})) if len(batch) else self

    def merge(self, other: Self) -> Self:
        summed = _merge_by_class([*self.summed.items(), *other.summed.items()])
        return type(self)(self.batches + other.batches, summed)

    def compact(self) -> Self:
        """Accumulate the rows of the classes that have many."""
        if not self.batches:
            return self
        p = self.batches[0].n_features
        counts = np.bincount(np.concatenate([b.class_indices for b in self.batches]))
        if counts.max() <= max(5 * p, 64) and len(self.batches) <= 64:
            return self
        is_large = counts > 3 * p
        large = np.flatnonzero(is_large).tolist()
        check_size(
            8 * len(MATRIX_FIELDS) * p * p * len({*large, *self.summed}),
            f"The moments of rows with missing values, for {p:,} features,",
            "Impute the missing values, or use fewer features.",
        )
        rows = LabeledBatch.concatenate(self.batches)
        new = {i: ClassPairs.from_batch(rows[rows.class_indices == i]) for i in large}
        merged = type(self)((), self.summed).merge(type(self)((), new))
        return merged.add(rows[~is_large[rows.class_indices]])

    def scale_weights(self, factor: float) -> Self:
        summed = {i: part.scale_weights(factor) for i, part in self.summed.items()}
        return type(self)(
            tuple(batch.scale_weights(factor) for batch in self.batches),
            {i: part for i, part in summed.items() if part.weight > 0},
        )

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map class i to ``new_indices[i]``; equal indices merge, and -1 drops."""
        batches = (batch.relabel(new_indices) for batch in self.batches)
        summed = [(int(new_indices[i]), part) for i, part in self.summed.items()]
        kept = _merge_by_class([(i, part) for i, part in summed if i >= 0])
        return type(self)(tuple(filter(len, batches)), kept)


def _merge_by_class(parts: list[tuple[int, ClassPairs]]) -> dict[int, ClassPairs]:
    merged: dict[int, ClassPairs] = {}
    for index, part in parts:
        merged[index] = merged[index].merge(part) if index in merged else part
    return merged
