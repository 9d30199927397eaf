"""Outlier-robust column scales, and the range of the learned values.

`rows` has shape (n_rows, n_features), and NaN is a missing value.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from .._base.record import Record

#: A scaled value of greater magnitude than this is extreme.
OUTLIER_THRESHOLD = 8.0
#: A value this many times beyond the ordinary range is a sentinel, and treated as
#: missing.
SENTINEL_FACTOR = 4.0
_MAX_MEDIAN_RATIO = 100  # times the median deviation
#: Scaled values are clipped here, so that their squares leave precision for ordinary
#: distances.
MAX_ABS_VALUE = 1e4
_MAX_ABS_FLOAT32 = 256.0
# Columns whose robust scales are within this factor of the median share one scale.
_COMPARABLE_RATIO = 4.0
# Pixels at an image's border vary less than the others, but need the same scale.
_COMPARABLE_FRACTION = 0.75
_MIN_SHARED_SCALE_COLUMNS = 128
_RARE_FRACTION = 0.02
# At unit scale, indicator columns would dominate continuous ones in clustering.
_INDICATOR_SCALE, _INDICATOR_FRACTION = 4.0, 0.85


@dataclass(frozen=True, eq=False)
class ColumnScaler(Record, saved_as="ColumnScaler"):
    """An affine map of the columns; every field has shape (n_features,).

    `low` and `high` bound the learned values, before scaling.
    """

    center: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def from_center_and_scale(cls, center: np.ndarray, scale: np.ndarray) -> Self:
        """Return a scaler with an empty learned range."""
        infinities = np.full(len(center), np.inf)
        return cls(center, scale, infinities, -infinities)

    @np.errstate(over="ignore")
    def transform(self, rows: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Return ``(rows - center) / scale`` as a new array of `dtype`."""
        is_float32 = rows.dtype == dtype == np.float32 and self._float32_parameters
        center, scale = (
            self._float32_parameters if is_float32 else (self.center, self.scale)
        )
        scaled = rows - center
        scaled /= scale
        return scaled.astype(dtype, copy=False)

    @cached_property
    def _float32_parameters(self) -> tuple[np.ndarray, ...]:
        """`center` and `scale` in float32, or () if they exceed its range."""
        largest = max(self.scale.max(), np.abs(self.center).max())
        if self.scale.min() < 1e-30 or largest > 1e30:
            return ()
        return self.center.astype(np.float32), self.scale.astype(np.float32)

    def extend_range(self, low: np.ndarray, high: np.ndarray) -> Self:
        """Extend the learned range to the scaled values `low` and `high`."""
        return replace(
            self,
            low=np.fmin(self.low, self.center + self.scale * low),
            high=np.fmax(self.high, self.center + self.scale * high),
        )

    @cached_property
    def bounds(self) -> np.ndarray:
        """The scaled learned range (2, n_features); zeros for an all-missing column."""
        bounds = (np.array([self.low, self.high]) - self.center) / self.scale
        observed: np.ndarray = np.where(self.low <= self.high, bounds, 0)
        return np.clip(observed, -MAX_ABS_VALUE, MAX_ABS_VALUE)

    @cached_property
    def _limits(self) -> dict[str, tuple[np.ndarray, ...]]:
        """By dtype code: the clipping limits, and the excess that marks a sentinel."""
        low, high = self.bounds
        margin = (high - low) / 16
        limits = (
            low - margin,
            high + margin,
            np.maximum(SENTINEL_FACTOR * (high - low) / 2, 1),
        )
        return {
            char: tuple(
                np.clip(
                    limits, -get_max_abs_value(char), get_max_abs_value(char)
                ).astype(char)
            )
            for char in "fd"
        }

    def transform_clipped(
        self,
        rows: np.ndarray,
        dtype: DTypeLike,
        has_sentinels: np.ndarray | bool = False,
    ) -> tuple[np.ndarray, Any]:
        """Scale `rows`, and clip them to the learned range plus a margin.

        Values far beyond it become NaN where `has_sentinels`, of shape (n_features, 2),
        marks the feature's low or high tail. Also returns the indices of the rows that
        have a NaN.
        """
        scaled = self.transform(rows, dtype)
        low, high, _ = self._limits[scaled.dtype.char]
        lower_clipped: np.ndarray = np.maximum(scaled, low)
        clipped = np.minimum(lower_clipped, high)
        if not np.count_nonzero(clipped != scaled):
            return clipped, ()
        if np.any(has_sentinels):
            is_sentinel = self.find_extremes(scaled) & has_sentinels
            clipped[is_sentinel[:, :, 0] | is_sentinel[:, :, 1]] = np.nan
        return clipped, np.flatnonzero(np.isnan(np.vecdot(clipped, clipped)))

    def find_extremes(self, scaled: np.ndarray) -> np.ndarray:
        """Mark, as (n_rows, n_features, 2), values far below and above the range."""
        low, high, max_excess = self._limits[scaled.dtype.char]
        return np.stack([scaled < low - max_excess, scaled > high + max_excess], axis=2)


def get_max_abs_value(dtype: DTypeLike) -> float:
    return _MAX_ABS_FLOAT32 if np.dtype(dtype) == np.float32 else MAX_ABS_VALUE


def compute_medians(rows: np.ndarray) -> np.ndarray:
    """Return each column's upper median, or NaN if it is all missing.

    It is an observed value, so a constant column's deviations are exactly zero.
    """
    n_present = len(rows) - np.isnan(rows).sum(axis=0)
    return np.sort(rows, axis=0)[n_present // 2, np.arange(rows.shape[1])]


def compute_robust_scales(rows: np.ndarray) -> np.ndarray:
    """Return each column's 90th percentile of the non-zero magnitudes of `rows`.

    `rows` is centered. A standard deviation would be too small for a sparse column and
    too large for one with an outlier. Magnitudes above `_MAX_MEDIAN_RATIO` times the
    median are excluded, since a sentinel may be frequent. An all-zero column gets NaN.
    """
    with np.errstate(over="ignore"):
        magnitudes: np.ndarray = np.abs(rows)
        np.fmax(magnitudes, 0, out=magnitudes)  # NaN becomes zero
        ordered = np.sort(magnitudes, axis=0)
        columns, n_varying = np.arange(rows.shape[1]), np.count_nonzero(ordered, axis=0)
        medians = ordered[len(rows) - 1 - n_varying // 2, columns]
        n_extreme = np.count_nonzero(ordered > _MAX_MEDIAN_RATIO * medians, axis=0)
    n_left = n_varying - n_extreme
    # In a sparse column, the outliers may exceed a tenth of the non-zero values.
    skipped = np.clip(
        1 + len(rows) // 100, n_left // 10, np.maximum(n_left - 1, 0) // 2
    )
    quantiles = ordered[len(rows) - 1 - n_extreme - skipped, columns]
    return np.where(n_varying, quantiles.astype(np.float64), np.nan)


@np.errstate(over="ignore")
def estimate_column_scales(rows: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Return each column's scale about `center`, or NaN if all columns are constant.

    Pixels and principal components must keep their relative magnitudes, so comparable
    columns share one scale. Otherwise each column has its own.
    """
    offsets = rows - center
    robust_scales = compute_robust_scales(offsets)
    nonzero_fractions = (np.abs(offsets) > 0).mean(axis=0)
    if not nonzero_fractions.any():
        return robust_scales
    # A few large values in an otherwise constant column may all be outliers.
    rare = nonzero_fractions < min(
        _RARE_FRACTION + 2 / len(rows), nonzero_fractions.max()
    )
    robust_scales[
        rare & (robust_scales / _COMPARABLE_RATIO > robust_scales[~rare].max())
    ] = np.nan
    median_scale = np.nanmedian(robust_scales)
    scales = np.where(robust_scales > 0, robust_scales, median_scale)
    comparable = (scales <= _COMPARABLE_RATIO * median_scale) & (
        scales >= median_scale / _COMPARABLE_RATIO
    )
    # Weight by the non-zero fraction: the scale of a sparse column is unreliable.
    mostly_comparable = (
        nonzero_fractions @ comparable >= _COMPARABLE_FRACTION * nonzero_fractions.sum()
    )
    if mostly_comparable and len(center) >= _MIN_SHARED_SCALE_COLUMNS:
        largest = np.where(
            nonzero_fractions > 0.5, _COMPARABLE_RATIO**2 * scales, np.inf
        )
        return np.clip(median_scale, scales / _COMPARABLE_RATIO, largest)
    mode_fractions = np.maximum(
        *((offsets == s).mean(axis=0) for s in (robust_scales, -robust_scales))
    )
    two_valued = mode_fractions > _INDICATOR_FRACTION * nonzero_fractions
    return np.where(
        two_valued,
        _INDICATOR_SCALE * scales,
        median_scale if comparable.all() else scales,
    )
