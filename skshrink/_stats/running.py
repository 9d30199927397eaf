"""Sufficient statistics of a whole stream, with optional exponential decay."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._base.blocks import iter_blocks
from .._base.record import Record
from .missing_values import AnyStatistics, add_rows, merge_maxima, merge_stats


@dataclass(frozen=True, eq=False)
class RunningStatistics(Record, saved_as="Running"):
    """The statistics of all rows so far; weights halve every `halflife` rows."""

    stats: AnyStatistics
    halflife: float | None = None
    n_rows: int = 0
    # For each column, log2 of the largest second- and fourth-power sums that rows were
    # subtracted from. `stats` still has rounding errors relative to them.
    high_water: np.ndarray | None = None

    @property
    def n_features(self) -> int:
        return self.stats.n_features

    @property
    def block_rows(self) -> int:
        return self.stats.block_rows

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """A cache for readers, valid for this record's `stats`."""
        return {}

    def compute_decay(self, age: Any) -> Any:
        """Return the factor on a row's weight after `age` later rows."""
        return 1.0 if self.halflife is None else 2.0 ** (-age / self.halflife)

    def scale_weights(self, factor: float) -> Self:
        """Multiply every row's weight by `factor`."""
        return replace(self, stats=self.stats.scale_weights(factor))

    def extend(self, rows: Any, weights: np.ndarray | None) -> Self:
        """Accumulate dense or CSR `rows` (n_rows, n_features), a block at a time."""
        stats = self.stats
        for block, block_weights in iter_blocks(rows, weights, self.block_rows):
            if self.halflife is not None:
                stats = stats.scale_weights(self.compute_decay(block.shape[0]))
                decay = self.compute_decay(np.arange(block.shape[0])[::-1])
                block_weights = (
                    decay if block_weights is None else decay * block_weights
                )
            stats = add_rows(stats, block, block_weights)
        return replace(self, stats=stats, n_rows=self.n_rows + rows.shape[0])

    def merge(self, later: Self) -> Self:
        """Merge `later`, whose rows count as the more recent ones."""
        stats = self.stats.scale_weights(self.compute_decay(later.n_rows))
        return replace(
            self,
            stats=merge_stats(stats, later.stats),
            n_rows=self.n_rows + later.n_rows,
            high_water=merge_maxima(self.high_water, later.high_water),
        )
