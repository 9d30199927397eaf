"""Tell a column's sentinels, such as -9999, from extreme values that are signal.

A sentinel occurs in every class alike. Arrays have a leading axis of two: the low side
of each column, and its high side.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammaln

from .._base.record import Record
from .._stats.scaling import OUTLIER_THRESHOLD, SENTINEL_FACTOR, ColumnScaler

_SIGNS = np.array([[-1], [1]])
# The log Bayes factor at which extreme values are signal: a constant, which bounds the
# false positives at e^-7 however often it is tested, plus a minimum for each value.
_MIN_LOG_FACTOR, _MIN_LOG_FACTOR_PER_VALUE = 7.0, 0.25


def compute_limits(columns: ColumnScaler) -> np.ndarray:
    """Return the scaled magnitudes (2, n_features) above which a value is extreme."""
    return SENTINEL_FACTOR * np.maximum(columns.bounds * _SIGNS, OUTLIER_THRESHOLD)


@dataclass(frozen=True, eq=False)
class Sentinels(Record, saved_as="Sentinels"):
    """The extreme values that a scaler's learned range does not cover."""

    nearest: np.ndarray  # (2, n_features), unscaled; infinite where there are none
    counts: np.ndarray  # (2, n_features, n_classes); no classes until there is one

    @classmethod
    def empty(cls, n_features: int) -> Self:
        nearest = _SIGNS * np.full(n_features, np.inf)
        return cls(nearest, np.zeros((2, n_features, 0), np.int32))

    @np.errstate(over="ignore")
    def compute_thresholds(self, columns: ColumnScaler) -> np.ndarray:
        """Return the scaled magnitudes above which an extreme value is missing."""
        magnitudes: np.ndarray = _SIGNS * columns.transform(self.nearest, np.float64)
        if self.counts.sum() <= 1:  # a single value may be the end of a heavy tail
            return np.full_like(magnitudes, np.inf)
        return magnitudes / 2

    @np.errstate(over="ignore")
    def learn(
        self,
        columns: ColumnScaler,
        rows: np.ndarray,
        class_indices: np.ndarray,
        class_counts: np.ndarray,
    ) -> tuple[Self, ColumnScaler]:
        """Extend the range of `columns` to `rows`, except for their sentinels.

        `class_counts` covers the whole stream, these rows included.
        """
        cells = np.nonzero((rows < columns.low) | (rows > columns.high))
        classes, features, values = class_indices[cells[0]], cells[1], rows[cells]
        sides = (values > columns.center[features]).astype(np.intp)
        offsets: np.ndarray = values - columns.center[features]
        magnitudes: np.ndarray = np.abs(offsets) / columns.scale[features]
        is_extreme = np.ones(len(values), dtype=bool)
        while True:  # each extension raises the limits, and so follows a heavy tail
            limits: np.ndarray = compute_limits(columns)[sides, features]
            if not (is_new := is_extreme & (magnitudes <= limits)).any():
                break
            columns = _extend_range(columns, features[is_new], values[is_new])
            is_extreme &= ~is_new

        sentinels = self._drop_covered(columns)
        if not is_extreme.any():
            return sentinels, columns
        sides, features, values = (a[is_extreme] for a in (sides, features, values))
        n_new_classes = len(class_counts) - sentinels.counts.shape[2]
        counts = np.pad(sentinels.counts, [(0, 0), (0, 0), (0, n_new_classes)])
        np.add.at(counts, (sides, features, classes[is_extreme]), 1)
        nearest = _SIGNS * sentinels.nearest
        np.minimum.at(nearest, (sides, features), _SIGNS[sides, 0] * values)
        tested: np.ndarray = counts[sides, features]
        required = _MIN_LOG_FACTOR + _MIN_LOG_FACTOR_PER_VALUE * tested.sum(axis=1)
        is_signal = compute_log_bayes_factors(tested, class_counts) > required
        columns = _extend_range(columns, features[is_signal], values[is_signal])
        return type(self)(_SIGNS * nearest, counts)._drop_covered(columns), columns

    def _drop_covered(self, columns: ColumnScaler) -> Self:
        """Reset each side whose range has grown to its nearest extreme value."""
        if not self.counts.size:
            return self
        magnitudes: np.ndarray = _SIGNS * columns.transform(self.nearest, np.float64)
        is_covered = magnitudes <= compute_limits(columns)
        is_covered |= (columns.low <= self.nearest) & (self.nearest <= columns.high)
        nearest = np.where(is_covered, _SIGNS * np.inf, self.nearest)
        return type(self)(nearest, self.counts * ~is_covered[:, :, None])


def _extend_range(
    columns: ColumnScaler, features: np.ndarray, values: np.ndarray
) -> ColumnScaler:
    low, high, values = columns.low.copy(), columns.high.copy(), values.astype(float)
    np.minimum.at(low, features, values)
    np.maximum.at(high, features, values)
    return replace(columns, low=low, high=high)


def compute_log_bayes_factors(
    counts: np.ndarray, class_counts: np.ndarray
) -> np.ndarray:
    """Test each row of `counts`, of shape (n_tests, n_classes), against the priors.

    The alternative is a Dirichlet of concentration one about the priors.
    """
    priors: np.ndarray = np.maximum(class_counts, 1e-9) / class_counts.sum()
    terms: np.ndarray = gammaln(priors + counts) - gammaln(priors)
    log_factors: np.ndarray = terms.sum(axis=1) - counts @ np.log(priors)
    return log_factors - gammaln(1 + counts.sum(axis=1))
