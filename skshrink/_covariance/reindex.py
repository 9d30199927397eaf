"""Selection and addition of columns in a learned covariance state."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._stats.missing_values import (
    IncompleteStatistics,
    check_pair_moments_size,
    merge_maxima,
)
from .._stats.moments import ColumnMoments, Moments
from .._stats.pair_moments import PairMoments
from .._stats.running import RunningStatistics
from .buffered import BufferedHistory
from .window import Window

# A higher kurtosis ratio than this may come from a sentinel in a dropped column.
_MAX_KURTOSIS_RATIO = 3.0


def reindex(
    stream: BufferedHistory, empty_accumulator: Any, columns: np.ndarray
) -> RunningStatistics | Window:
    """Select the indices `columns` of `stream`; -1 adds a column.

    `empty_accumulator` has len(columns) features.
    """
    if adds_columns := (columns < 0).any():
        check_pair_moments_size(len(columns))
    history = stream.flushed
    if isinstance(history, Window):
        for block in history.blocks:
            selected: np.ndarray = block.rows[:, columns]
            rows = np.where(columns < 0, np.nan, selected)
            empty_accumulator = empty_accumulator.extend(rows, block.weights)
        return replace(empty_accumulator, n_rows=history.n_rows)
    stats, high_water = history.stats, history.high_water
    if not stats.weight:
        return replace(empty_accumulator, n_rows=history.n_rows)
    if high_water is not None:
        high_water = np.broadcast_to(high_water, (2, history.n_features))[:, columns]
    if adds_columns:  # every row so far becomes incomplete
        stats = _add_missing_columns(stats, empty_accumulator.stats, columns)
        pair_high_water: np.ndarray | None = None
        if high_water is not None:
            second_high_water: np.ndarray = high_water[0]
            pair_high_water = np.where(columns < 0, -np.inf, second_high_water)
        stats = replace(
            stats, high_water=merge_maxima(stats.high_water, pair_high_water)
        )
        high_water = None
    elif isinstance(stats, IncompleteStatistics):
        stats = _select_pairs(stats, stats.incomplete, columns)
        stats = replace(stats, complete=_select_moments(stats.complete, columns))
    else:
        assert isinstance(stats, Moments)
        stats = _select_moments(stats, columns)
    return replace(history, stats=stats, high_water=high_water)


def _add_missing_columns(
    stats: Any, empty_accumulator: Moments, columns: np.ndarray
) -> IncompleteStatistics:
    if not isinstance(stats, IncompleteStatistics):
        # Select first: pairwise moments of all the old columns may be oversized.
        is_new = columns < 0
        moments = _select_moments(stats, np.where(is_new, columns.max(), columns))
        indices = np.where(is_new, -1, np.arange(len(columns)))
        pairs = PairMoments.from_complete(moments).select(indices)
        return IncompleteStatistics(empty_accumulator, pairs, stats.weight)
    selected = _select_pairs(stats, stats.pairs, columns)
    return replace(selected, complete=empty_accumulator, incomplete_weight=stats.weight)


def _select_pairs(
    stats: IncompleteStatistics, pairs: PairMoments, columns: np.ndarray
) -> IncompleteStatistics:
    high_water, dropped = stats.high_water, (columns >= 0).sum() < stats.n_features
    if high_water is not None:
        selected_high_water: np.ndarray = high_water[columns]
        high_water = np.where(columns < 0, -np.inf, selected_high_water)
    return replace(
        stats,
        incomplete=pairs.select(columns),
        overlapping=stats.overlapping or bool(dropped),
        high_water=high_water,
    )


def _select_moments(moments: Moments, columns: np.ndarray) -> Moments:
    pairs = np.ix_(columns, columns)
    selected = replace(
        moments,
        mean=moments.mean[columns],
        mean_error=moments.mean_error[columns],
        second=moments.second[pairs],
    )
    if isinstance(moments, ColumnMoments):
        third, fourth = moments.third[pairs], moments.fourth[pairs]
        exponent = moments.exponent[columns]
        return replace(selected, exponent=exponent, third=third, fourth=fourth)
    if len(columns) == moments.n_features or not moments.has_variance:
        return replace(selected, third=moments.third[columns])
    # The higher moments, which affect only the intensity, are sums over all columns.
    exponent = selected._choose_exponent(selected.standard_deviations.max())
    selected = replace(selected, third=np.zeros(len(columns)), fourth=0.0)
    selected = selected._with_exponent(exponent)
    ratio = min(moments.fourth / moments.normal_fourth, _MAX_KURTOSIS_RATIO)
    fourth = max(ratio * selected.normal_fourth, selected._trace**2)
    return replace(selected, fourth=fourth)
