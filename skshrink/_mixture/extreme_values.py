"""Tell an outlier or a sentinel from a new class or a lasting shift."""

import numpy as np

from .._base.batch import LabeledBatch
from .._stats.extreme_counts import ExtremeCounts
from .._stats.scaling import OUTLIER_THRESHOLD, SENTINEL_FACTOR, get_max_abs_value
from .clusters import Clusters

#: Extreme values are accepted when a class's new rows have at least this many.
MIN_SUPPORT = 3
# And this fraction of them. A repeated value may be a sentinel, and needs all but it.
_SUPPORT_FRACTION = 0.25


def mask_outliers(
    batch: LabeledBatch,
    features: np.ndarray,
    clusters: Clusters,
) -> ExtremeCounts:
    """Clip, in place, the scaled values that lie far from what their class has had.

    Those that are farther still become NaN, and are returned as counts. Only `features`
    have extreme values.
    """
    rows, class_indices = batch.rows, batch.class_indices
    magnitudes = np.abs(rows[:, features])
    row_indices, positions = np.nonzero(magnitudes > OUTLIER_THRESHOLD)
    columns = features[positions]
    values, classes = rows[row_indices, columns], class_indices[row_indices]
    signs = np.sign(values)
    keys = (classes * rows.shape[1] + columns) * 2 + (values > 0)
    _, first, groups, counts = np.unique(keys, True, True, True)

    # The farthest mean that each class has on that side of that feature.
    group_classes: np.ndarray = classes[first]
    starts, stops = np.searchsorted(
        clusters.class_indices, [group_classes, group_classes + 1]
    )
    extents = np.zeros(len(first))
    for offset in range((stops - starts).max()):
        has_more = starts + offset < stops
        cells = first[has_more]
        means: np.ndarray = clusters.means[starts[has_more] + offset, columns[cells]]
        extents[has_more] = np.maximum(extents[has_more], signs[cells] * means)
    n_rows = np.bincount(class_indices)[group_classes]
    first_values: np.ndarray = values[first]
    varies = np.bincount(groups, values != first_values[groups]) > counts / 2
    is_supported = counts >= MIN_SUPPORT
    is_new_class = (starts == stops) & (2 * counts > n_rows)
    required: np.ndarray = np.where(varies, _SUPPORT_FRACTION, 1 - _SUPPORT_FRACTION)
    is_accepted = (is_supported | is_new_class) & (counts >= required * n_rows)

    # A shift that all classes make must not be learned for only some, and part them.
    means = clusters.means[clusters.counts >= MIN_SUPPORT][:, features]
    far = np.nonzero(np.abs(means) > OUTLIER_THRESHOLD / 2)
    octaves = _encode_octaves(values, positions)
    confirmed = octaves[(is_accepted & is_supported)[groups]]
    known = np.sort(np.append(_encode_octaves(means[far], far[1]), confirmed))
    lower, upper = np.searchsorted(known, [octaves - 1, octaves + 1])
    is_accepted = is_accepted[groups] | (lower < upper)

    extents = extents[groups]
    limits: np.ndarray = np.where(is_accepted, np.inf, OUTLIER_THRESHOLD + 2 * extents)
    limits = np.minimum(limits, get_max_abs_value(rows.dtype))
    inliers: np.ndarray = np.where(magnitudes <= OUTLIER_THRESHOLD, magnitudes, 0)
    usual: np.ndarray = np.maximum(inliers.max(axis=0)[positions], extents)
    thresholds: np.ndarray = np.maximum(limits, SENTINEL_FACTOR * usual)
    is_sentinel = ~is_accepted & (np.abs(values) > thresholds)
    clipped: np.ndarray = np.clip(values, -limits, limits)
    rows[row_indices, columns] = np.where(is_sentinel, np.nan, clipped)
    entries = classes, 2 * columns + (values > 0), batch.weights[row_indices]
    return ExtremeCounts(*(each[is_sentinel] for each in entries))


def _encode_octaves(values: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Map extreme values to one axis: by feature, by sign, and then by octave."""
    magnitudes: np.ndarray = np.minimum(np.abs(values), get_max_abs_value(values.dtype))
    return 100 * (2 * features + (values > 0)) + np.log2(magnitudes, dtype=np.float64)
