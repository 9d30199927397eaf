"""Statistics of rows with missing values. Complete streams do not allocate them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._base.blocks import iter_blocks, to_array
from .._base.record import Record
from .._base.validation import MAX_STATE_BYTES, check_size
from .moments import Moments
from .pair_moments import MATRIX_FIELDS, PairMoments
from .rules import EPS
from .sufficient_statistics import NotFiniteError, SufficientStatistics

_BYTES_PER_PAIR = 8 * len(MATRIX_FIELDS)


@dataclass(frozen=True, eq=False)
class IncompleteStatistics(Record, saved_as="GappySummary"):
    """Separate statistics for the complete and the incomplete rows.

    The exact rules therefore apply again once the incomplete rows are removed or have
    decayed.
    """

    complete: Moments
    incomplete: PairMoments
    incomplete_weight: float
    # Whether `incomplete` may hold rows that became complete when a column was dropped.
    overlapping: bool = False
    # As in `RunningStatistics`, for each column of `incomplete`.
    high_water: np.ndarray | None = None

    @property
    def n_features(self) -> int:
        return self.complete.n_features

    @property
    def block_rows(self) -> int:
        return self.complete.block_rows

    @property
    def weight(self) -> float:
        return self.complete.weight + self.incomplete_weight

    @cached_property
    def pairs(self) -> PairMoments:
        """The moments of all the rows."""
        if not self.complete.weight:
            return self.incomplete
        return self.incomplete.merge(PairMoments.from_complete(self.complete))

    def scale_weights(self, factor: float) -> Self:
        return replace(
            self,
            complete=self.complete.scale_weights(factor),
            incomplete=self.incomplete.scale_weights(factor),
            incomplete_weight=self.incomplete_weight * factor,
        )


type AnyStatistics = SufficientStatistics | IncompleteStatistics


def get_complete_stats(stats: AnyStatistics) -> SufficientStatistics:
    return stats.complete if isinstance(stats, IncompleteStatistics) else stats


def count_pairs(stats: AnyStatistics) -> np.ndarray:
    """Return the sample size of each pair of columns, as a new array."""
    if isinstance(stats, IncompleteStatistics):
        return stats.pairs.counts.copy()
    return np.full((stats.n_features,) * 2, stats.n_samples)


def check_pair_moments_size(n_features: int) -> None:
    """Raise `ValueError` if a `PairMoments` would exceed the size limit."""
    description = f"A covariance of {n_features:,} features with missing values"
    advice = "Impute the missing values, or use fewer features."
    check_size(_BYTES_PER_PAIR * n_features**2, description, advice)


def check_incomplete_rows(rows: Any, weights: np.ndarray | None) -> None:
    """Raise `ValueError` if dense or CSR `rows` need an oversized `PairMoments`.

    Call it before any of the rows is accumulated or stored. Within the size limit,
    it does not read them.
    """
    if _BYTES_PER_PAIR * rows.shape[1] ** 2 > MAX_STATE_BYTES:
        for block, block_weights in iter_blocks(rows, weights, 64):
            if _classify_rows(to_array(block), block_weights)[1].any():
                check_pair_moments_size(rows.shape[1])


def _classify_rows(
    rows: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the complete rows, and of the incomplete ones that count."""
    n_missing = np.isnan(rows).sum(axis=1)
    is_incomplete = (n_missing > 0) & (n_missing < rows.shape[1])
    if weights is not None:
        is_incomplete &= weights > 0
    return n_missing == 0, is_incomplete


def add_rows(
    stats: AnyStatistics, rows: Any, weights: np.ndarray | None
) -> AnyStatistics:
    """Extend `SufficientStatistics.add` to `rows` in which NaN is a missing value."""
    if isinstance(stats, SufficientStatistics):
        try:
            return stats.add(rows, weights)
        except NotFiniteError:  # scanning for NaN first would slow complete streams
            if not isinstance(stats, Moments):
                raise
    rows = to_array(rows)
    is_complete, is_incomplete = _classify_rows(rows, weights)
    complete = get_complete_stats(stats).add(*_select_rows(rows, weights, is_complete))
    if not is_incomplete.any():
        return _combine_stats(complete, stats)
    assert isinstance(complete, Moments)
    rows, weights = _select_rows(rows, weights, is_incomplete)
    with np.errstate(over="ignore", invalid="ignore"):
        weight = float(len(rows) if weights is None else weights.sum())
        pairs = PairMoments.from_rows(rows, weights, complete.assume_centered)
    return _combine_stats(
        complete, stats, IncompleteStatistics(complete, pairs, weight)
    )


def merge_stats(first: AnyStatistics, second: AnyStatistics) -> AnyStatistics:
    """Extend `SufficientStatistics.merge` to statistics with missing values."""
    return _combine_stats(
        get_complete_stats(first).merge(get_complete_stats(second)), first, second
    )


def _combine_stats(
    complete: SufficientStatistics, *sources: AnyStatistics
) -> AnyStatistics:
    """Combine `complete` with the incomplete rows of one or two `sources`."""
    if not (parts := [s for s in sources if isinstance(s, IncompleteStatistics)]):
        return complete
    weight = sum(part.incomplete_weight for part in parts)
    if not math.isfinite(weight + complete.weight):
        raise ValueError("The sum of sample_weight is too large for float64.")
    if weight <= EPS * complete.weight:
        return complete
    assert isinstance(complete, Moments)
    first, *others = parts
    with np.errstate(over="ignore", invalid="ignore"):
        pairs = (
            first.incomplete.merge(others[0].incomplete) if others else first.incomplete
        )
    return IncompleteStatistics(
        complete,
        pairs,
        weight,
        any(part.overlapping for part in parts),
        merge_maxima(*(part.high_water for part in parts)),
    )


def merge_maxima(*arrays: np.ndarray | None) -> np.ndarray | None:
    """Return the elementwise maximum of the `arrays` that are not None."""
    known = [array for array in arrays if array is not None]
    return np.max(np.broadcast_arrays(*known), axis=0) if known else None


def _select_rows(
    rows: np.ndarray, weights: np.ndarray | None, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    if mask.all():
        return rows, weights
    return rows[mask], None if weights is None else weights[mask]
