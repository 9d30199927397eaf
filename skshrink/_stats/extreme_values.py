"""Detection of extreme values, independent of the order of the rows.

A value is extreme if it is far from the rest of its column, and would dominate their
variance. That is known only at the end of a stream. But a column's range and scatter
only grow, so a value that is well short of that on arrival can be accumulated at once.
The rows of the other values are retained, and classified again at each read.
"""

from typing import Any, NamedTuple, Self

import numpy as np

# An extreme value's squared deviation exceeds these multiples of the variance, of the
# largest squared deviation and of the scatter of all nearer values.
# In a sparse column, a few values make up the scatter and show little of the range. So
# the last limit is for the second ratio times the cube of their effective number.
_EXTREME_RATIOS = 50.0**2, 3.0**2, 4.0, 1e5
_RETAINED_RATIOS = 10.0**2, 2.5**2, 1 / 16, 3e3
# More distinct values than this are a shift of the distribution.
_MAX_DISTINCT_VALUES = 32
# A value that occurs this often is classified for good, which bounds the memory.
_MAX_REPEATS = 64
_MIN_ORDINARY_ROWS = 16


class ValueMasks(NamedTuple):
    """Masks of shape (n_rows, n_columns)."""

    extreme: np.ndarray
    distant: np.ndarray  # far from the rest, whether or not it dominates
    frequent: np.ndarray
    retained: np.ndarray  # may be extreme, now or after more rows
    high: np.ndarray  # above the center


class ColumnScatter(NamedTuple):
    """The weight, mean, sum of squared deviations and range of each column's values."""

    weights: np.ndarray
    means: np.ndarray
    scatters: np.ndarray
    ranges: np.ndarray  # (2, n_columns), the lowest and the highest; NaN without values

    @classmethod
    def from_groups(
        cls,
        weights: np.ndarray,
        means: np.ndarray,
        scatters: np.ndarray,
        ranges: np.ndarray,
    ) -> Self:
        """Merge groups of values; `weights` and `means` are (n_groups, n_columns).

        `scatters` holds the sums within the groups, of shape (n_columns,).
        """
        totals = weights.sum(axis=0)
        if not len(means):
            return cls(totals, totals, scatters, ranges)
        # Starting from one of the means keeps a constant column exact.
        reference = np.take_along_axis(means, weights.argmax(axis=0)[np.newaxis], 0)[0]
        deviations = means - reference
        np.putmask(deviations, weights == 0, 0.0)
        sums = np.einsum("ij,ij->j", weights, deviations)
        deviations -= (offsets := sums / np.where(totals, totals, 1.0))
        between = np.einsum("ij,ij,ij->j", weights, deviations, deviations)
        return cls(totals, reference + offsets, scatters + between, ranges)

    def scale_weights(self, factor: float) -> Self:
        return self._replace(
            weights=self.weights * factor, scatters=self.scatters * factor
        )

    def compute_radii(self) -> np.ndarray:
        """Return two distances from the means, of shape (2, n_columns).

        Within the first, no value is retained. Within the second, none is extreme until
        the weight has grown fourfold.
        """
        extents = np.nan_to_num(abs(self.ranges - self.means).max(axis=0))
        variances = abs(self.scatters) / np.where(self.weights, self.weights, np.inf)
        ratios = [[_RETAINED_RATIOS[0]], [_EXTREME_RATIOS[0] / 4]]
        return np.maximum(2 * extents, np.sqrt(variances * ratios))

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def find_separated_columns(
        self, rows: np.ndarray, weights: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return the `columns` in which `classify_values` may retain a value."""
        values = rows[:, columns]
        center = self._find_center(values, weights, columns)
        extents = np.fmax.reduce(abs(self.ranges[:, columns] - center), initial=0.0)
        ordered = np.fmax(abs(values - center).T, extents[:, np.newaxis], order="C")
        ordered = np.column_stack([extents, np.sort(ordered)])[:, ::-1]
        outer, inner = ordered[:, :-1], ordered[:, 1:]
        squares = np.square(inner)
        scatters = squares[:, ::-1].cumsum(axis=1)[:, ::-1]
        scatters += self.scatters[columns, np.newaxis] / weights.min()
        n_effective = np.fmin(scatters / squares, 100.0)
        separation = np.where(inner, np.square(outer / inner), 0.0)
        support = separation * n_effective * n_effective * n_effective
        is_separated = (separation > 4) & (support > _RETAINED_RATIOS[3] / 2)
        is_separated[:, :2] |= (outer[:, :2] > 0) & (inner[:, :2] == 0)
        is_separated &= (outer > inner).cumsum(axis=1) <= _MAX_DISTINCT_VALUES
        return columns[is_separated.any(axis=1)]

    def _find_center(
        self, values: np.ndarray, weights: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return the means, or the medians of `values` where those weigh more."""
        is_observed = ~np.isnan(values)
        if (is_heavier := self.weights[columns] >= weights @ is_observed).all():
            return self.means[columns]
        middle = np.maximum(is_observed.sum(axis=0) - 1, 0) // 2
        medians = np.sort(values, axis=0)[middle, np.arange(len(columns))]
        return np.where(is_heavier, self.means[columns], medians)

    def shrink_ranges(
        self, row_weight: float, is_stale: np.ndarray | bool
    ) -> np.ndarray:
        """Return the `ranges` that the scatter allows, after rows were taken out.

        The ends `is_stale` may be values of those rows, so they are rounded outward.
        """
        limits: np.ndarray = np.sqrt(abs(self.scatters) / row_weight)
        deviations: np.ndarray = self.ranges - self.means
        signs, exponents = np.sign(deviations), np.frexp(deviations)[1]
        rounded: np.ndarray = self.means + np.ldexp(signs, exponents)
        ranges: np.ndarray = np.where(is_stale, rounded, self.ranges)
        # Beyond the limit, the true end is unknown; at it, the column would be sparse.
        estimates: np.ndarray = self.means + signs * limits / 3
        is_impossible: np.ndarray = abs(ranges - self.means) > 1.01 * limits
        return np.where(is_impossible, estimates, ranges)

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def classify_values(
        self, rows: np.ndarray, weights: np.ndarray, columns: np.ndarray, n_earlier: int
    ) -> ValueMasks:
        """Classify the `columns` of more `rows`, which follow `n_earlier` rows.

        Values are sorted by their distance from the center, and each distinct one is
        compared with all that are nearer. `weights` is positive, of shape (n_rows,).
        """
        values, n_rows = rows[:, columns], len(rows)
        weight, mean, scatter, ranges = (each[..., columns] for each in self)
        center = self._find_center(values, weights, columns)
        deviations = values - center
        is_high = deviations > 0
        # The factor keeps equal values adjacent. NaN goes last.
        order = np.argsort(abs(deviations) * (1 + 1e-12 * is_high), axis=0)
        deviations = np.take_along_axis(deviations, order, axis=0)
        is_observed = deviations == deviations
        deviations[~is_observed] = 0
        weights = weights[order] * is_observed

        def accumulate(initial: np.ndarray, terms: np.ndarray) -> np.ndarray:
            return np.vstack([initial, terms]).cumsum(axis=0)

        offset = np.where(weight, mean - center, 0.0)
        totals = accumulate(weight, weights)
        moments = weights * deviations
        sums = accumulate(weight * offset, moments)[:-1]
        squares = accumulate(scatter + weight * offset**2, moments * deviations)[:-1]
        means = sums / totals[:-1]
        scatters = np.maximum(squares - sums * means, 0.0)
        variances, distances = scatters / totals[:-1], (deviations - means) ** 2

        positions = np.arange(n_rows)[:, np.newaxis]
        is_first = np.diff(deviations, axis=0, prepend=np.nan) != 0
        starts = np.maximum.accumulate(positions * is_first, axis=0)
        next_starts = np.where(np.roll(is_first, -1, axis=0), positions + 1, n_rows)
        stops = np.minimum.accumulate(next_starts[::-1], axis=0)[::-1]
        repeats = stops - starts
        is_first &= is_observed
        group_weights = np.take_along_axis(totals, stops, axis=0) - totals[:-1]
        dominance = group_weights * distances / scatters
        is_outer = is_first[::-1].cumsum(axis=0)[::-1] <= _MAX_DISTINCT_VALUES
        is_outer &= is_first & (2 * totals[:-1] >= totals[-1])

        is_outer &= positions + n_earlier >= _MIN_ORDINARY_ROWS
        low, high = ranges - center
        previous = np.vstack([np.zeros_like(center), distances[:-1]])
        previous = np.fmax(previous, np.fmax(high - means, means - low) ** 2)
        separation = distances / previous
        n_effective = np.fmax(scatters / (weights * previous), 1.0)
        ratios = (
            distances / variances,
            separation,
            dominance,
            separation * n_effective**3,
        )

        def exceed(minima: tuple[float, ...]) -> np.ndarray:
            return is_outer & np.all([r > m for r, m in zip(ratios, minima)], axis=0)

        is_distant = exceed(_EXTREME_RATIOS[:2])
        is_extreme = exceed(_EXTREME_RATIOS) & (scatters > 0)
        # Beside a constant, many values are those of a sparse or an indicator column.
        is_retained = exceed(_RETAINED_RATIOS)
        is_retained &= (scatters > 0) | (is_observed.sum(axis=0) - positions <= 2)

        def extend_outward(mask: np.ndarray) -> np.ndarray:
            return np.logical_or.accumulate(mask, axis=0) & is_observed

        is_frequent = repeats >= _MAX_REPEATS
        is_retained = extend_outward(is_retained) & ~is_frequent
        flags = [extend_outward(is_extreme), extend_outward(is_distant)]
        packed = np.empty(order.shape, dtype=np.uint8)  # to undo the sort only once
        bits = np.packbits([*flags, is_frequent, is_retained], axis=0)[0]
        np.put_along_axis(packed, order, bits, axis=0)
        extreme, distant, frequent, retained = (
            packed & (128 >> i) > 0 for i in range(4)
        )
        return ValueMasks(extreme, distant, frequent, retained, is_high)


def compute_ranges(rows: np.ndarray, *, skip_nan: bool = True) -> np.ndarray:
    """Return the lowest and the highest value of each column; (2, n_features)."""
    low: Any = np.fmin if skip_nan else np.minimum
    high: Any = np.fmax if skip_nan else np.maximum
    (n_rows, p), n_folded = rows.shape, len(rows) - len(rows) % 32
    if n_rows >= 64 and p <= 128 and rows.flags.c_contiguous:
        long = rows[:n_folded].reshape(-1, 32 * p)  # NumPy is slow over short rows
        ends = np.array([low.reduce(long), high.reduce(long)]).reshape(-1, p)
        rows = np.concatenate([ends, rows[n_folded:]])
    return np.array([low.reduce(rows), high.reduce(rows)])
