"""Successive differences, which show how discrete and how slow each column is."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from .._base.record import Record
from .._stats.missing_values import AnyStatistics, IncompleteStatistics

#: Differences are clipped here, so that their sums are finite.
MAX_STEP = 1e300
# The noise of a discrete column, in mean steps, if it has many ties or few.
_BASE_NOISE, _ROUNDING_NOISE = 0.35, 0.9
# It is larger after only one or two changes, and if the steps have a heavy tail.
_FEW_CHANGES_NOISE = 2.0
_HEAVY_TAIL_NOISE, _MAX_LIGHT_TAIL_RATIO = 5.0, 1.2
# Drift multiplies a variance by about 1 + _DRIFT_FACTOR / effective sample size.
_DRIFT_FACTOR = 400.0
# A smaller effective sample size is smoother than a random walk.
_TREND_SIZE = 0.25


class Widening(NamedTuple):
    """The variance to add to each column; both fields have shape (n_features,)."""

    noise_scales: np.ndarray  # standard deviations of independent noise
    drift_ratios: np.ndarray  # relative to the column's variance


@dataclass(frozen=True, eq=False)
class Differences(Record, saved_as="Differences"):
    """Statistics of the differences between each column's successive observed values.

    Every field has shape (n_features,).
    """

    n_pairs: np.ndarray
    n_changes: np.ndarray  # the pairs that differ
    mean_step: np.ndarray  # the mean of their absolute differences
    rms_step: np.ndarray  # and the root mean square

    @classmethod
    @np.errstate(over="ignore")
    def from_rows(cls, rows: np.ndarray) -> Self:
        """Accumulate `rows` of shape (n_rows, n_features), skipping over NaN."""
        previous = rows
        if (is_missing := np.isnan(rows)).any():
            positions: np.ndarray = np.arange(len(rows))[:, np.newaxis]
            indices: np.ndarray = np.maximum.accumulate(~is_missing * positions)
            previous = np.take_along_axis(rows, indices, axis=0)
        steps: np.ndarray = abs(rows[1:] - previous[:-1])
        n_pairs, n_changes = (steps >= 0).sum(axis=0), (steps > 0).sum(axis=0)
        steps = np.fmin(np.fmax(steps, 0), MAX_STEP)  # NaN becomes zero
        divisors: np.ndarray = np.maximum(n_changes, 1)
        mean_step: np.ndarray = steps.sum(axis=0) / divisors
        steps /= np.where(mean_step > 0, mean_step, 1)  # so that squares are finite
        mean_squares: np.ndarray = np.einsum("ij,ij->j", steps, steps) / divisors
        return cls(n_pairs, n_changes, mean_step, mean_step * np.sqrt(mean_squares))

    def merge(self, later: Differences, decay: float | np.ndarray = 1.0) -> Differences:
        """Merge `later`, after multiplying the counts of `self` by `decay`."""
        n_changes: np.ndarray = decay * self.n_changes + later.n_changes
        b: np.ndarray = later.n_changes / np.where(n_changes > 0, n_changes, 1)
        a: np.ndarray = 1 - b
        return Differences(
            decay * self.n_pairs + later.n_pairs,
            n_changes,
            a * self.mean_step + b * later.mean_step,
            np.hypot(a**0.5 * self.rms_step, b**0.5 * later.rms_step),
        )

    @property
    def max_tie_rate(self) -> float:
        """The largest fraction of ties in a column that is not constant."""
        return 1 - float(self._change_rates.min(where=self.n_changes > 0, initial=1))

    def compute_widening(self, stats: AnyStatistics, *, allows_drift: bool) -> Widening:
        """Return the allowance for what the rows in `stats` cannot have shown.

        A column's effective sample size is the sum of its squared differences over four
        variances: for normal values with autocorrelation r, n (1 - r) / 2. Drift is
        allowed for from r = 0.5. A trend, such as a clock, correlates with any other,
        so it also gets noise that covers that relation.
        """
        std_devs, n_samples = get_std_devs(stats), max(stats.weight, 1)
        divisors: np.ndarray = np.where(std_devs > 0, std_devs, np.inf)
        steps: np.ndarray = np.minimum(self.mean_step, 1e3 * std_devs) / divisors
        sizes: np.ndarray = self._change_rates * steps**2 * (n_samples * math.pi / 8)
        inverses: np.ndarray = 1 / np.where(sizes > 1e-30, sizes, np.inf)
        trend_ratios: np.ndarray = np.maximum(_TREND_SIZE * inverses - 1, 0)
        trend_scales: np.ndarray = std_devs * np.sqrt(trend_ratios)
        excess: np.ndarray = np.minimum(inverses, 1 / _TREND_SIZE) - 4 / n_samples
        return Widening(
            np.hypot(self._compute_resolutions(std_devs), trend_scales),
            allows_drift * _DRIFT_FACTOR * np.maximum(excess, 0),
        )

    @property
    def _change_rates(self) -> np.ndarray:
        return np.minimum(self.n_changes / np.maximum(self.n_pairs, 1), 1)

    def _compute_resolutions(self, std_devs: np.ndarray) -> np.ndarray:
        """Return a fraction of each column's step, times its fraction of ties.

        That is zero for a continuous column, and near the rounding error of a quantized
        one. In a column that rarely leaves one value, it bounds the score of doing so.
        """
        is_varying: np.ndarray = (std_devs > 0) | (self.n_changes >= 1)
        # A step expires when its count has decayed.
        steps: np.ndarray = self.mean_step * np.minimum(self.n_changes, is_varying)
        counts: np.ndarray = np.maximum(self.n_changes, 1)
        divisors: np.ndarray = np.where(self.mean_step > 0, self.mean_step, np.inf)
        tail_excess: np.ndarray = self.rms_step / divisors - _MAX_LIGHT_TAIL_RATIO
        tie_rates: np.ndarray = 1 - self._change_rates
        factors: np.ndarray = _BASE_NOISE * tie_rates + _FEW_CHANGES_NOISE / counts**2
        factors += _ROUNDING_NOISE * self._change_rates**4
        factors += _HEAVY_TAIL_NOISE * np.maximum(tail_excess, 0)
        return tie_rates * steps * factors


def get_std_devs(stats: Any) -> np.ndarray:
    """Return the columns' standard deviations in complete or incomplete `stats`."""
    is_incomplete = isinstance(stats, IncompleteStatistics)
    return (stats.pairs if is_incomplete else stats).standard_deviations
