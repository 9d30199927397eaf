"""When the mixture's column scaler changes, and what that does to its clusters."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from .._base.batch import LabeledBatch
from .._stats.scaling import (
    OUTLIER_THRESHOLD,
    ColumnScaler,
    compute_medians,
    estimate_column_scales,
    get_max_abs_value,
)
from .clusters import Clusters
from .extreme_values import MIN_SUPPORT
from .groups import compute_traces

#: With this fraction of its latest values extreme, a feature may need a new scale.
SHIFT_FRACTION = 0.125
# New scales cost a pass over all clusters, so they may be off by this factor.
_SCALE_TOLERANCE = 1.5
_MAX_SAMPLE_VALUES, _MIN_SAMPLE_ROWS = 2**15, 256


def has_variance_shift(rows: np.ndarray, scaler: ColumnScaler) -> bool:
    """Tell from a few rows whether some feature has many extreme values."""
    scaled = scaler.transform(rows[:: len(rows) // 64 + 1], np.float32)
    return bool(
        (np.abs(scaled) > OUTLIER_THRESHOLD).mean(axis=0).max() > SHIFT_FRACTION
    )


def estimate_center_and_scale(
    typical: np.ndarray, latest: np.ndarray, dtype: DTypeLike = np.float64
) -> tuple[np.ndarray, np.ndarray]:
    """Return a robust center and scale for each feature, or NaN where rows show none.

    They suit the `typical` rows, unless many of the `latest` are extreme and differ
    widely among themselves. That is a variance shift; a stuck sensor repeats itself.
    """
    samples = [_subsample(typical)]
    if latest is not typical:
        samples.append(_subsample(latest))
    center = compute_medians(samples[0]).astype(np.float64)
    if np.isnan(center).any():
        center = np.where(np.isnan(center), compute_medians(samples[-1]), center)
    scale = estimate_column_scales(samples[0], center)
    for rows in samples:
        with np.errstate(over="ignore"):
            is_extreme = np.abs(rows - center) > OUTLIER_THRESHOLD * scale
        min_count = max(SHIFT_FRACTION * len(rows), MIN_SUPPORT)
        if len(shifted := np.flatnonzero(is_extreme.sum(axis=0) > min_count)):
            values = np.where(is_extreme[:, shifted], rows[:, shifted], np.nan)
            medians = compute_medians(values)
            deviations = compute_medians(np.abs(values - medians))
            # Such values must not saturate either.
            offsets: np.ndarray = np.abs(medians - center[shifted]) * (deviations > 0)
            floors: np.ndarray = 4 * offsets / get_max_abs_value(dtype)
            required: np.ndarray = np.maximum(deviations, floors)
            current: np.ndarray = scale[shifted]
            scale[shifted] = np.fmax(current, required)
    return center, scale


@np.errstate(over="ignore")
def refit_scaler(
    old: ColumnScaler, clusters: Clusters, sample: LabeledBatch, latest: np.ndarray
) -> ColumnScaler:
    """Return a scaler that suits the stream, which is the `old` one if it does."""
    dtype = clusters.means.dtype
    # Of a short stream, the latest rows are more than the sample has.
    use_sample = len(clusters) and 4 * len(sample) > len(latest)
    typical = sample.rows if use_sample else latest
    center, scale = estimate_center_and_scale(typical, latest, dtype)
    is_sampled = np.isin(clusters.class_indices, sample.class_indices)
    if not (use_sample and is_sampled.mean() > 0.5):
        # Earlier rows that the estimate has not seen may have varied more.
        scale = np.where(old.low < old.high, np.fmax(scale, old.scale), scale)
    scale = np.where(np.isfinite(scale), scale, old.scale)
    center = np.where(np.isnan(center), old.center, center)
    has_moved = np.abs(center - old.center) > get_max_abs_value(dtype) ** 0.5 * scale
    log_ratio = np.abs(np.log(scale) - np.log(old.scale)).max()
    if len(clusters) and log_ratio < np.log(_SCALE_TOLERANCE) and not has_moved.any():
        return old
    return replace(old, center=center, scale=scale)


def merge_scalers(first: ColumnScaler, second: ColumnScaler) -> ColumnScaler:
    """Take the larger scale of those that have seen a feature vary, and both ranges."""
    scale = np.fmax(
        *(np.where(s.low < s.high, s.scale, np.nan) for s in (first, second))
    )
    has_values = first.low <= first.high
    default_scale: np.ndarray = np.where(has_values, first.scale, second.scale)
    return ColumnScaler(
        np.where(has_values, first.center, second.center),
        np.where(scale > 0, scale, default_scale),
        np.fmin(first.low, second.low),
        np.fmax(first.high, second.high),
    )


@np.errstate(over="ignore")
def rescale_clusters(
    clusters: Clusters, old: ColumnScaler, new: ColumnScaler
) -> Clusters:
    """Rescale moments from the `old` scaler to the `new`, within the dtype's limit."""
    if new is old or not len(clusters):
        return clusters
    dtype = clusters.means.dtype
    (low, high), limit = old.bounds, get_max_abs_value(dtype)
    max_factors: np.ndarray = limit / np.maximum(high - low, 1)
    factors: np.ndarray = np.minimum(old.scale / new.scale, max_factors)
    pivot: np.ndarray = np.clip((new.center - old.center) / old.scale, low, high)
    shift: np.ndarray = (old.center - new.center + pivot * old.scale) / new.scale
    shift = np.clip(shift, -limit, limit) - factors * pivot

    means: np.ndarray = np.where(clusters.coverage, clusters.means * factors + shift, 0)
    moved = replace(clusters, means=means.astype(dtype))
    if clusters.bases is None:
        covariances = clusters.covariances * np.outer(factors, factors)
        moved = moved.transform_moments(covariances, clusters.thirds * factors)
    else:
        moved = moved.rotate(*clusters.bases.rescale(factors))
    # The variance that the covariances leave out lies in the same features as the rest.
    inside = compute_traces(clusters.covariances).sum()
    growth = compute_traces(moved.covariances).sum() / inside if inside else 1.0
    if (pooled := clusters.pooled) is not None:
        pooled = pooled * np.outer(factors, factors).astype(dtype)
    return replace(moved, residuals=clusters.residuals * growth, pooled=pooled)


def _subsample(rows: np.ndarray) -> np.ndarray:
    size = max(_MAX_SAMPLE_VALUES // rows.shape[1], _MIN_SAMPLE_ROWS)
    if len(rows) <= size:
        return rows
    return rows[np.random.default_rng(0).choice(len(rows), size, replace=False)]
