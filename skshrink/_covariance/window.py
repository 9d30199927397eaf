"""A sliding window over the latest rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from .._base.blocks import concatenate_rows, to_array
from .._base.record import Record
from .._stats.missing_values import AnyStatistics
from .._stats.running import RunningStatistics


@dataclass(frozen=True, eq=False)
class WindowBlock(Record, saved_as="WindowBlock"):
    """Consecutive rows of a window, whose statistics are computed on first read."""

    empty_accumulator: RunningStatistics
    rows: np.ndarray
    weights: np.ndarray | None

    @cached_property
    def running(self) -> RunningStatistics:
        return self.empty_accumulator.extend(self.rows, self.weights)

    def take_last(self, n_rows: int) -> Self:
        weights = None if self.weights is None else self.weights[-n_rows:]
        return type(self)(self.empty_accumulator, self.rows[-n_rows:], weights)


@dataclass(frozen=True, eq=False)
class Window(Record, saved_as="Window"):
    """The last `size` rows, in blocks.

    A read merges the blocks' statistics. Nothing is subtracted, so an evicted row
    leaves no rounding error.
    """

    empty_accumulator: RunningStatistics
    size: int
    blocks: tuple[WindowBlock, ...] = ()
    n_rows: int = 0

    @property
    def n_features(self) -> int:
        return self.empty_accumulator.n_features

    @property
    def block_rows(self) -> int:
        """The block size that balances recomputed rows against merges, per read."""
        balanced = max(512, 4 * self.n_features, 16 * math.isqrt(self.size))
        return min(balanced, 4 * self.empty_accumulator.block_rows)

    @cached_property
    def stats(self) -> AnyStatistics:
        parts = [block.running for block in self.blocks] or [self.empty_accumulator]
        return reduce(RunningStatistics.merge, parts).stats

    def extend(self, rows: Any, weights: np.ndarray | None) -> Self:
        """Append dense or CSR `rows` (n_rows, n_features), and evict the oldest."""
        n_rows, blocks = rows.shape[0], list(self.blocks)
        if n_rows > self.size:
            rows = rows[-self.size :]
            weights = None if weights is None else weights[-self.size :]
        # Blocks end at fixed positions, so they do not depend on the batch sizes.
        position, start = self.n_rows + n_rows - rows.shape[0], 0
        while start < rows.shape[0]:
            n_filled = (position + start) % self.block_rows
            span = slice(start, start + self.block_rows - n_filled)
            batches = [
                (to_array(rows[span]), None if weights is None else weights[span])
            ]
            if n_filled and blocks and len(blocks[-1].rows) <= n_filled:
                unfilled = blocks.pop()
                batches.insert(0, (unfilled.rows, unfilled.weights))
            blocks.append(
                WindowBlock(self.empty_accumulator, *concatenate_rows(batches))
            )
            start = span.stop
        return replace(
            self,
            blocks=_take_latest_blocks(blocks, self.size),
            n_rows=self.n_rows + n_rows,
        )

    def merge(self, later: Self) -> Self:
        """Append the rows of `later`."""
        merged = self
        for block in later.blocks:
            merged = merged.extend(block.rows, block.weights)
        return replace(merged, n_rows=self.n_rows + later.n_rows)


def _take_latest_blocks(
    blocks: list[WindowBlock], n_rows: int
) -> tuple[WindowBlock, ...]:
    latest = []
    for block in reversed(blocks):
        if n_rows <= 0:
            break
        latest.append(block if len(block.rows) <= n_rows else block.take_last(n_rows))
        n_rows -= len(block.rows)
    return tuple(reversed(latest))
