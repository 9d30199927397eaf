"""Bring raw columns to the scale that a network's initial weights assume."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from .._base.batch import LabeledBatch
from .._base.record import Record
from .._mixture.groups import add_counts
from .._mixture.scaling import SHIFT_FRACTION, estimate_center_and_scale
from .._stats.scaling import (
    OUTLIER_THRESHOLD,
    ColumnScaler,
    compute_medians,
    compute_robust_scales,
)
from .imputer import MAX_FEATURES, MAX_ROWS, Imputer
from .sentinels import Sentinels, compute_limits

BLOCK_ROWS = 1024
# How much of the start of a stream sets its scale.
_SAMPLE_ROWS, _SAMPLE_VALUES = 256, 2**21
# A variance shift is tested on this many rows, and needs this many large values.
_SHIFT_TEST_ROWS, _MIN_SHIFTED_ROWS = 128, 3
# Above this scaled magnitude, values grow only by their logarithm.
_LINEAR_RANGE = 5.0


@dataclass(frozen=True, eq=False)
class InputScaler(Record, saved_as="InputScaler"):
    """The scale of a network's inputs and sample weights.

    Trained weights depend on it, so once it `is_fixed` only a constant column, or one
    with a variance shift, gets a new scale. `buffer` holds a stream's first rows until
    then, and afterwards the rows since a large value, until they suffice for a test.
    """

    columns: ColumnScaler
    sentinels: Sentinels
    class_counts: np.ndarray  # (n_classes,)
    gain: float = 1.0  # brings the mean variance of the scaled columns to one
    is_fixed: bool = False
    buffer: LabeledBatch | None = None
    imputer: Imputer | None = None
    mean_weight: float = 0.0
    n_rows: int = 0

    @classmethod
    def empty(cls, n_features: int) -> Self:
        center, scale = np.zeros(n_features), np.ones(n_features)
        columns = ColumnScaler.from_center_and_scale(center, scale)
        return cls(columns, Sentinels.empty(n_features), np.empty(0, np.intp))

    def learn(
        self, batch: LabeledBatch, rng: np.random.Generator, is_whole: bool
    ) -> Self:
        """Update the scale on a whole task, or on one batch of a stream."""
        scaler = self
        if not self.is_fixed:
            scaler = self._refit(batch.sample(BLOCK_ROWS, rng), is_whole)
        if len(batch) > BLOCK_ROWS:  # so that each block is representative
            batch = batch[rng.permutation(len(batch))]
        for block in batch.iter_blocks(BLOCK_ROWS):
            scaler = scaler._learn_block(block, is_whole)
        n_rows = self.n_rows + len(batch)
        shift = float(((batch.weights - self.mean_weight) / n_rows).sum())
        scaler = replace(scaler, mean_weight=self.mean_weight + shift, n_rows=n_rows)
        return scaler.fix() if is_whole else scaler

    def fix(self) -> Self:
        """Fix the scale, and release the buffered rows."""
        return replace(self, is_fixed=True, buffer=None)

    def transform(self, rows: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
        """Scale in the precision of `rows`, and return a new array of `dtype`."""
        scaled, observed = self._scale(rows, dtype)
        if self.imputer is not None and observed is not None:
            self.imputer.impute(scaled, observed)
        return scaled

    @np.errstate(over="ignore", invalid="ignore")
    def _scale(
        self, rows: np.ndarray, dtype: DTypeLike
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Set missing values to zero; if there are any, also mark the observed ones."""
        scaled = np.ascontiguousarray(self._gained_columns.transform(rows, dtype))
        scaled[:, self._constant_features] = 0
        flat, linear = scaled.reshape(-1), _LINEAR_RANGE * self.gain
        indices = np.flatnonzero(~(np.abs(flat) <= linear))
        if not len(indices):
            return scaled, None
        values = flat[indices]
        limits, thresholds = self._limits[:, (values > 0) * 1, indices % rows.shape[1]]
        is_observed = np.abs(values) <= thresholds
        ratios: np.ndarray = np.minimum(np.abs(values), limits) / linear
        compressed: np.ndarray = linear * (1 + np.log(ratios))
        flat[indices] = np.where(is_observed, np.copysign(compressed, values), 0)
        if is_observed.all():
            return scaled, None
        observed = np.ones(rows.shape, dtype=bool)
        observed.flat[indices] = is_observed
        return scaled, observed

    @cached_property
    def _gained_columns(self) -> ColumnScaler:
        return replace(self.columns, scale=self.columns.scale / self.gain)

    @cached_property
    def _constant_features(self) -> np.ndarray:
        return np.flatnonzero(~(self.columns.low < self.columns.high))

    @cached_property
    def _limits(self) -> np.ndarray:
        """The magnitudes at which values are clipped, and above which are missing."""
        limits = compute_limits(self.columns)
        thresholds = np.maximum(self.sentinels.compute_thresholds(self.columns), limits)
        return self.gain * np.array([limits, thresholds])

    def _refit(self, new: LabeledBatch, is_whole: bool) -> Self:
        """Buffer a stream's first rows, and fit again whenever they have doubled."""
        sample, n_rows = new.copy_after(self.buffer), self.n_rows + len(new)
        if not (is_whole or n_rows.bit_length() > self.n_rows.bit_length()):
            return replace(self, buffer=sample)
        rows = sample.rows
        if self.n_rows and not self.buffer:
            # The rows were released, so points within their range take their place.
            old = self.columns
            points = old.center + old.scale * np.vstack([old.bounds / 2, 0 * old.scale])
            rows = np.vstack([rows, np.where(old.low <= old.high, points, np.nan)])
        center, scale = estimate_center_and_scale(rows, rows)
        columns = ColumnScaler.from_center_and_scale(
            np.nan_to_num(center), np.nan_to_num(scale, nan=1)
        )
        empty, zeros = Sentinels.empty(len(center)), np.zeros(len(rows), np.intp)
        _, columns = empty.learn(columns, rows, zeros, np.array([len(rows)]))
        scaler = replace(self, columns=columns, sentinels=empty, gain=1.0)
        is_inlier = (columns.low <= rows) & (rows <= columns.high)
        scaled, _ = scaler._scale(np.where(is_inlier, rows, np.nan), np.float32)
        if variance := float(scaled.var(axis=0).mean()):
            center = columns.center + scaled.mean(axis=0) * columns.scale
            scaler = replace(
                scaler, columns=replace(columns, center=center), gain=variance**-0.5
            )
        if self.buffer:
            scaler = scaler._learn_range(self.buffer)
        if is_whole or n_rows >= min(_SAMPLE_ROWS, _SAMPLE_VALUES / len(center)):
            return scaler.fix()
        return replace(scaler, buffer=sample)

    def _learn_block(self, block: LabeledBatch, is_whole: bool) -> Self:
        block, columns = block.copy_dense(), self.columns
        rows, counts = block.rows, np.bincount(block.class_indices)
        scaler = replace(self, class_counts=add_counts(self.class_counts, counts))
        is_outside = ((rows < columns.low) | (rows > columns.high)).any(axis=0)
        if is_outside.any() or self.buffer:
            columns = _scale_new_features(columns, rows, is_outside)
            scaler = replace(scaler, columns=columns)
            if self.is_fixed:
                scaler = scaler._follow_shift(block, is_outside, is_whole)
            scaler = scaler._learn_range(block)
        if self.is_fixed and rows.shape[1] <= MAX_FEATURES:
            return scaler._learn_imputation(rows)
        return scaler

    def _learn_imputation(self, rows: np.ndarray) -> Self:
        """Accumulate the moments of the rows, from the first missing value on."""
        imputer = self.imputer
        if imputer is None and np.isnan(rows).any():
            imputer = Imputer.empty(rows.shape[1])
        if imputer is None or imputer.n_rows >= MAX_ROWS:
            return self
        scaled, observed = self._scale(rows, np.float32)
        observed = np.ones(rows.shape, dtype=bool) if observed is None else observed
        return replace(self, imputer=imputer.learn(scaled, observed))

    def _learn_range(self, batch: LabeledBatch) -> Self:
        sentinels, columns = self.sentinels.learn(
            self.columns, batch.rows, batch.class_indices, self.class_counts
        )
        return replace(self, sentinels=sentinels, columns=columns)

    def _follow_shift(
        self, block: LabeledBatch, is_outside: np.ndarray, is_whole: bool
    ) -> Self:
        """Buffer the rows from a new large value on, and then test for a shift."""
        if not self.buffer:
            scaled = self.columns.transform(block.rows, block.rows.dtype)[:, is_outside]
            if not (np.abs(scaled) > OUTLIER_THRESHOLD).any():
                return self
        buffer = block.copy_after(self.buffer)
        is_full = is_whole or len(buffer) >= _SHIFT_TEST_ROWS
        # The first block is tested too, since the buffer may be released at once.
        if self.buffer and not is_full:
            return replace(self, buffer=buffer)
        columns = _rescale_shifted_features(self.columns, buffer.rows)
        return replace(self, columns=columns, buffer=None if is_full else buffer)


@np.errstate(over="ignore")
def _scale_new_features(
    columns: ColumnScaler, rows: np.ndarray, is_outside: np.ndarray
) -> ColumnScaler:
    """Scale the features that first have a value or vary: no weight has used them."""
    features = np.flatnonzero(is_outside & ~(columns.low < columns.high))
    if not len(features):
        return columns
    values, center, scale = (
        rows[:, features],
        columns.center.copy(),
        columns.scale.copy(),
    )
    was_missing = (columns.low > columns.high)[features]
    center[features[was_missing]] = compute_medians(values[:, was_missing])
    offsets: np.ndarray = values - center[features]
    deviations = compute_robust_scales(offsets)
    # A larger deviation may be an outlier, so the test for a shift must confirm it.
    is_plausible: np.ndarray = deviations <= OUTLIER_THRESHOLD * scale[features]
    scale[features[is_plausible]] = deviations[is_plausible]
    return replace(columns, center=center, scale=scale)


@np.errstate(over="ignore", invalid="ignore")
def _rescale_shifted_features(columns: ColumnScaler, rows: np.ndarray) -> ColumnScaler:
    """Give a new scale to each feature whose large values are many and dispersed."""
    is_large = np.abs(columns.transform(rows, rows.dtype)) > OUTLIER_THRESHOLD
    features = np.flatnonzero(is_large.sum(axis=0) >= _MIN_SHIFTED_ROWS)
    is_large = is_large[:, features]
    centered: np.ndarray = rows[:, features] - columns.center[features]
    offsets = np.where(is_large, centered, np.nan)
    # A new class, or a stuck sensor, has large values that are close to each other.
    deviations: np.ndarray = np.abs(offsets - compute_medians(offsets))
    is_shifted = compute_medians(deviations) > 2 * columns.scale[features]
    is_shifted &= is_large.mean(axis=0) > SHIFT_FRACTION
    is_shifted |= (columns.low == columns.high)[features]
    scale = columns.scale.copy()
    scale[features[is_shifted]] = compute_robust_scales(offsets[:, is_shifted])
    return replace(columns, scale=scale)
