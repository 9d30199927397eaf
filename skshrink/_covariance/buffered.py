"""A history with a row buffer, so that a small batch costs only a copy."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._base.blocks import iter_blocks, to_array
from .._base.buffer import EMPTY_BUFFER, RowBuffer
from .._base.packing import Packed, unpack_rows
from .._base.record import Record
from .._base.threads import run_in_threads, split_work
from .._base.validation import check_finite
from .._stats import marginals, targets
from .._stats.gaussian import Gaussian, compute_log_normalizer
from .._stats.missing_values import AnyStatistics, get_complete_stats
from .._stats.moments import Moments
from .._stats.running import RunningStatistics
from .._stats.sufficient_statistics import NotFiniteError
from .._stats.targets import ShrinkageConfig
from .window import Window
from .woodbury import compute_updated_scores

# The range in which updating a factorization is faster than recomputing it.
_WOODBURY_MIN_FEATURES = 128
_WOODBURY_MAX_QUERIES = 8


@dataclass(frozen=True, eq=False)
class BufferedHistory(Record, saved_as="Stream"):
    """The learned state of a covariance estimator.

    Only writes flush the buffer. Reads use a temporary view, so reading or saving
    leaves later results bit-identical. The `rows` to score are dense or CSR, of shape
    (n_rows, n_features).
    """

    history: RunningStatistics | Window
    buffer: RowBuffer[Packed] = EMPTY_BUFFER

    @property
    def n_rows(self) -> int:
        return self.history.n_rows + self.buffer.n_rows

    @property
    def capacity(self) -> int:
        """The maximum number of buffered rows."""
        p = self.history.n_features
        rows = 512
        if p >= _WOODBURY_MIN_FEATURES:  # also the period of refactorization
            rows = min(max(min(p // 3, 160), p // 5, 120), rows)
        return min(rows, self.history.block_rows)

    def append_batches(self, batches: tuple[Packed, ...], n_rows: int) -> Self:
        """Buffer packed `batches` of `n_rows` in all, flushing first if necessary."""
        if self.buffer.n_rows + n_rows > self.capacity:
            return type(self)(self.flushed, RowBuffer(batches, n_rows))
        return type(self)(self.history, self.buffer.extend(batches, n_rows))

    def with_recent_rows(self, rows: tuple[Packed, ...]) -> BufferedHistory:
        """Return a view with packed single `rows` appended, cached by identity."""
        if not rows:
            return self
        cached_key, view = self._memo.get("view", (None, None))
        if rows is not cached_key:
            view = self.append_batches(rows, len(rows))
            self._memo["view"] = rows, view
        return view

    @cached_property
    def flushed(self) -> RunningStatistics | Window:
        """The history with the buffered rows accumulated."""
        if not self.buffer:
            return self.history
        return self.history.extend(
            *unpack_rows(self.buffer.parts, self.history.n_features)
        )

    @property
    def stats(self) -> AnyStatistics:
        return self.flushed.stats

    @cached_property
    def _memo(self) -> dict[str, Any]:
        return {}

    def estimate(self, config: ShrinkageConfig) -> Gaussian:
        """Return the estimate, which is cached for the latest `config`."""
        cached_key, estimate = self._memo.get("estimate", (None, None))
        if config != cached_key:
            estimate = targets.estimate_covariance(self.stats, config)
            self._memo["estimate"] = config, estimate
        return estimate

    @np.errstate(over="ignore", invalid="ignore")
    def compute_distances(self, rows: Any, config: ShrinkageConfig) -> np.ndarray:
        """Return squared Mahalanobis distances, of shape (n_rows,)."""
        if scores := self._score_by_woodbury(rows, config, with_log_det=False):
            return scores[0]
        return self._score_blocks(marginals.compute_distances, rows, config)

    @np.errstate(over="ignore", invalid="ignore")
    def compute_log_densities(self, rows: Any, config: ShrinkageConfig) -> np.ndarray:
        """Return log-densities, of shape (n_rows,)."""
        if scores := self._score_by_woodbury(rows, config, with_log_det=True):
            return compute_log_normalizer(rows.shape[1], scores[1]) - scores[0] / 2
        return self._score_blocks(marginals.compute_log_densities, rows, config)

    @np.errstate(over="ignore", invalid="ignore")
    def compute_total_score(self, rows: Any, config: ShrinkageConfig) -> float:
        """Return the sum of the rows' log-densities."""
        n_rows, p = rows.shape
        if n_rows > 4 * p and isinstance(get_complete_stats(self.stats), Moments):
            estimate = self.estimate(config)
            if not estimate.is_singular:
                total = estimate.compute_total_distance(self._iter_dense_blocks(rows))
                if math.isfinite(total):
                    return n_rows * estimate.log_normalizer - total / 2
        return float(self.compute_log_densities(rows, config).sum())

    def score_in_threads(
        self,
        method: Callable[..., Any],
        rows: Any,
        config: ShrinkageConfig,
        n_jobs: int | None,
    ) -> list[Any]:
        """Call the scoring `method` on each job's slice of `rows`."""
        spans = split_work(rows.shape[0], self.history.block_rows, n_jobs)
        try:
            if len(spans) == 1:
                return [method(self, rows, config)]
            self.estimate(config).log_normalizer  # noqa: B018 (factorize once, for all)
            return run_in_threads(lambda span: method(self, rows[span], config), spans)
        except NotFiniteError:
            check_finite(rows, allow_nan=True)
            raise

    def _score_by_woodbury(
        self, rows: Any, config: ShrinkageConfig, *, with_log_det: bool
    ) -> tuple[np.ndarray, float] | None:
        """Score a few complete rows by a low-rank update; None if not applicable."""
        history = self.history
        if (
            history.n_features >= _WOODBURY_MIN_FEATURES
            and self.buffer
            and 0 < rows.shape[0] <= _WOODBURY_MAX_QUERIES
            and config.rule != "nonlinear"
            and isinstance(config.target, str)
            and isinstance(history, RunningStatistics)
            and type(history.stats) is Moments
            and history.stats.exponent == 0
        ):
            queries = to_array(rows).astype(np.float64, copy=False)
            return compute_updated_scores(
                history, self.buffer, queries, config, with_log_det
            )
        return None

    def _score_blocks(
        self, score_block: Callable[..., np.ndarray], rows: Any, config: ShrinkageConfig
    ) -> np.ndarray:
        estimate = self.estimate(config)
        parts = [
            score_block(estimate, block) for block in self._iter_dense_blocks(rows)
        ]
        return np.concatenate(parts or [np.empty(0)])

    def _iter_dense_blocks(self, rows: Any) -> Iterator[np.ndarray]:
        for block, _ in iter_blocks(rows, None, self.history.block_rows):
            yield to_array(block)
