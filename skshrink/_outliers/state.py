"""The detector's learned state, and its updates."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._base import to_dense
from .._base.record import Record
from .._stats import Rule
from .._stats.running import RunningStatistics
from .._stats.targets import ShrinkageConfig
from .differences import MAX_STEP, Differences
from .initial_fit import MIN_CHANGES, InitialFit, accumulate_rows
from .scorer import Scorer
from .screening import MAX_CHANCE_ALARMS, SEGMENT_ROWS, FaultFilter
from .threshold import (
    SCREENING_RATE,
    compute_fence,
    compute_threshold,
    estimate_quantile,
)

# With fewer rows than this, the threshold is too uncertain to exclude any.
_MIN_SCREENING_ROWS = 100
# The screening threshold of a drifting stream is this much farther from the median.
_DRIFT_MARGIN = 0.3
# The alarms that count toward the threshold, as a fraction of the learned rows.
_MAX_COUNTED_FRACTION = 0.04
# Outliers in a larger fraction of the rows are a regime or a fault, and not chance.
_RARE_FRACTION = 0.02
# The history may outweigh the trusted rows of a new regime by at most this factor.
_MAX_WEIGHT_RATIO = 3


@dataclass(frozen=True, eq=False)
class DetectorState(Record, saved_as="DetectorState"):
    """The statistics of the learned rows, and their scores from before learning.

    While the covariance changes too fast for old scores to stay valid, the state is in
    its warm-up: it stores its rows, and every update repeats the initial fit.
    """

    rate: float
    rule: Rule
    target: Any  # as in `ShrinkageConfig`
    rounding: float
    history: RunningStatistics
    differences: Differences
    column_weights: np.ndarray  # of the observed values; a column is active from 1
    scores: np.ndarray  # oldest first
    fault_filter: FaultFilter = FaultFilter()
    warm_up_rows: np.ndarray | None = None
    is_trusted: np.ndarray | None = None  # for each of `warm_up_rows`
    late_rows: np.ndarray | None = None  # rows with values in inactive columns

    @classmethod
    def from_rows(
        cls,
        rows: Any,
        is_trusted: np.ndarray,
        rate: float,
        config: ShrinkageConfig,
        halflife: float | None,
    ) -> Self:
        """Fit dense or CSR `rows`, excluding the outliers that are not trusted."""
        warm_up_size = _get_warm_up_size(rows.shape[1])
        if halflife:  # these have the sample size and the mean age of decaying rows
            latest = slice(-max(round(3 * halflife), warm_up_size), None)
            rows, is_trusted = rows[latest], is_trusted[latest]
        fit = InitialFit(rows, config, rate, allows_drift=not halflife)
        stats, differences, scores = fit.fit_inliers(is_trusted)
        if halflife and stats.weight:
            stats = stats.scale_weights(min(halflife / math.log(2) / stats.weight, 1))
        state = cls(
            rate,
            *config,
            RunningStatistics(stats, halflife),
            differences,
            fit.is_active * max(stats.weight, 1.0),
            _subsample_scores(scores, _get_max_scores(rate, halflife)),
        )
        if rows.shape[0] >= warm_up_size:
            return state
        return replace(state, warm_up_rows=to_dense(rows).copy(), is_trusted=is_trusted)

    @property
    def config(self) -> ShrinkageConfig:
        return ShrinkageConfig(self.rule, self.target, self.rounding)

    @cached_property
    def scorer(self) -> Scorer:
        stats, allows_drift = self.history.stats, not self.history.halflife
        widening = self.differences.compute_widening(stats, allows_drift=allows_drift)
        return Scorer.from_stats(stats, self.config, self._is_active, widening)

    @cached_property
    def threshold(self) -> float:
        return compute_threshold(
            self._sorted_scores, self.rate, self.differences.max_tie_rate
        )

    @cached_property
    def group_size(self) -> int:
        """The number of rows in the next update: a small fraction of those learned."""
        if self.warm_up_rows is not None:
            return max(len(self.warm_up_rows) // 2, 1)
        history = self.history
        size = min(history.stats.weight / 4, (history.halflife or math.inf) / 8)
        return max(int(min(size, max(512, 4 * history.n_features))), 8)

    def learn_group(self, rows: np.ndarray) -> DetectorState:
        """Learn from dense float64 `rows`, which may include faults."""
        if not len(rows := drop_empty_rows(rows)):
            return self
        if self.warm_up_rows is not None and (
            self.history.halflife or len(self.warm_up_rows) < _MIN_SCREENING_ROWS
        ):
            return self._refit(rows, trusted=False)
        masked, changes = self._mask_constant_changes(rows)
        if self.history.halflife:
            # A regime in a fraction f of the rows scores about n_features + 1 / f once
            # it is learned, so at this limit any frequent one widens the covariance.
            limit = len(self.scorer.varying) + 0.4 / min(self.rate, SCREENING_RATE)
            max_score = max(self._fence, limit)
            state = self._add_rows(*self.scorer.winsorize_rows(masked, max_score))
        else:
            state = self._add_inliers(rows, masked)
        if changes is None or self.warm_up_rows is not None:
            return state
        return replace(state, differences=state.differences.merge(changes))

    def learn_trusted(self, rows: np.ndarray) -> DetectorState:
        """Learn all of the dense float64 `rows`, at any score."""
        if not (n_rows := len(rows)):
            return self
        if self.warm_up_rows is not None:
            return self._refit(rows, trusted=True)
        state, scores = self, self.scorer.compute_scores(rows)
        n_alarms = np.count_nonzero(scores > self._screening_threshold)
        if (
            n_alarms > MAX_CHANCE_ALARMS + n_rows / 10
            or np.median(scores) > self._fence
        ):
            max_weight = max(
                _MAX_WEIGHT_RATIO * n_rows, _get_warm_up_size(rows.shape[1])
            )
            factor = min(max_weight / self.history.stats.weight, 1)
            state = replace(
                self,
                history=self.history.scale_weights(factor),
                fault_filter=FaultFilter(),
                scores=_subsample_scores(self.scores, max_weight),
            )
        # The second half is scored by a model that has seen their regime.
        first, second = np.array_split(rows, [n_rows // 2])
        state = state._add_rows(first, scores[:0])
        scores, max_score = state.scorer.compute_scores(second), self._fence
        if n_rows >= SEGMENT_ROWS and self._median_score:
            max_score *= max(float(np.median(scores)) / self._median_score, 1)
        return state._add_rows(second, np.minimum(scores, max_score))

    @property
    def _is_active(self) -> np.ndarray:
        return self.column_weights >= 1

    @cached_property
    def _sorted_scores(self) -> np.ndarray:
        return np.sort(self.scores)

    @property
    def _median_score(self) -> float:
        return estimate_quantile(self._sorted_scores, 0.5)

    @cached_property
    def _fence(self) -> float:
        return compute_fence(self._sorted_scores, self.rate, len(self.scorer.varying))

    @property
    def _screening_threshold(self) -> float:
        """The score above which a row is not learned.

        A sensor that drifts also takes small steps, which must not end the learning.
        """
        threshold = compute_threshold(
            self._sorted_scores, SCREENING_RATE, self.differences.max_tie_rate
        )
        threshold = min(threshold, self._fence)
        margin = _DRIFT_MARGIN * min(self.scorer.drift_ratios.max(), 1)
        return threshold + margin * max(threshold - self._median_score, 0)

    def _add_inliers(self, rows: np.ndarray, masked: np.ndarray) -> DetectorState:
        """Learn the `rows` that are neither alarms nor in a fault when `masked`."""
        scores, fence = self.scorer.compute_scores(masked), self._fence
        fault_filter, is_alarm, is_faulty = self.fault_filter.classify_rows(
            masked, scores, self.scorer, self._screening_threshold
        )
        if not (is_inlier := ~(is_faulty | is_alarm)).any():
            state = self
        elif self.warm_up_rows is not None:
            state = self._refit(rows[~is_faulty], trusted=False)
        else:
            # Without the chance alarms, which may come in runs, the threshold would
            # keep falling. Among frequent outliers, count only enough to hold it.
            has_outliers = np.mean(scores > fence) > _RARE_FRACTION
            fraction = SCREENING_RATE if has_outliers else _MAX_COUNTED_FRACTION
            is_counted: np.ndarray = is_alarm & (scores <= fence)
            is_counted &= is_counted.cumsum() <= round(fraction * is_inlier.sum())
            counted: np.ndarray = scores[is_inlier | is_counted]
            state = self._add_rows(masked[is_inlier], np.minimum(counted, fence))
        return replace(state, fault_filter=fault_filter)

    def _mask_constant_changes(
        self, rows: np.ndarray
    ) -> tuple[np.ndarray, Differences | None]:
        """Replace the changes of constant columns by NaN, and return their statistics.

        Those give a column a scale, after which its changes are learned. Without a
        half-life, frequent changes are a fault, and rare ones must recur in several
        groups.
        """
        changes, constant = self.scorer.measure_changes(rows), self.scorer.constant
        if not (is_changed := changes > 0).any():
            return rows, None
        counts: np.ndarray = is_changed.sum(axis=0)
        if not self.history.halflife:
            is_changed &= counts <= max(_RARE_FRACTION * len(rows), 2)
            counts = is_changed.any(axis=0) / MIN_CHANGES
        steps = changes.min(axis=0, where=is_changed, initial=MAX_STEP)
        fields, masked = np.zeros((4, rows.shape[1])), rows.copy()
        fields[1:, constant] = counts, steps, steps
        masked[:, constant] = np.where(is_changed, np.nan, rows[:, constant])
        return masked, Differences(*fields)

    def _add_rows(self, rows: np.ndarray, scores: np.ndarray) -> DetectorState:
        history, is_active = self.history, self._is_active
        # Old scores came from a model of fewer rows, so half as many expire as arrive.
        scores = np.concatenate([self.scores, scores])[len(scores) // 2 :]
        imputed = self.scorer.impute_rows(rows, np.random.default_rng(history.n_rows))
        is_observed, decay = ~np.isnan(rows), history.compute_decay(len(rows))
        weights: np.ndarray = decay * self.column_weights + is_observed.sum(axis=0)
        state = replace(
            self,
            history=history.extend(imputed, None),
            differences=self.differences.merge(Differences.from_rows(rows), decay),
            column_weights=is_active * weights,
            scores=scores[-_get_max_scores(self.rate, history.halflife) :],
        )
        if not (is_late := is_observed[:, ~is_active].any(axis=1)).any():
            return state
        return state._add_late_rows(np.where(is_active, imputed, rows)[is_late])

    def _add_late_rows(self, rows: np.ndarray) -> DetectorState:
        """Collect the values of inactive columns, and activate those with enough."""
        if self.late_rows is not None:
            rows = np.concatenate([self.late_rows, rows])
        if len(rows) < (warm_up_size := _get_warm_up_size(rows.shape[1])):
            return replace(self, late_rows=rows)
        fit = InitialFit(rows, self.config, self.rate)
        stats, differences, _ = fit.fit_inliers(np.full(len(rows), False))
        # The late rows may cover little of the history. So sample rows from the
        # history, and use the late ones only to impute the new columns from the old.
        rng, is_active = np.random.default_rng(0), self._is_active
        sample = np.full((8 * warm_up_size, rows.shape[1]), np.nan)
        sample[:, is_active] = self.scorer.impute_rows(sample, rng)[:, is_active]
        scorer = Scorer.from_stats(stats, self.config, fit.is_active)
        sample = np.where(is_active, sample, scorer.impute_rows(sample, rng))
        weight = min(self.history.stats.weight, len(sample))
        stats = accumulate_rows(sample).scale_weights(weight / len(sample))
        return replace(
            self,
            history=replace(self.history, stats=stats),
            differences=self.differences.merge(differences, decay=is_active),
            column_weights=np.where(
                is_active, self.column_weights, fit.is_active * weight
            ),
            fault_filter=FaultFilter(),
            late_rows=None,
        )

    def _refit(self, rows: np.ndarray, *, trusted: bool) -> DetectorState:
        assert self.warm_up_rows is not None
        assert self.is_trusted is not None
        return self.from_rows(
            np.concatenate([self.warm_up_rows, rows]),
            np.concatenate([self.is_trusted, np.full(len(rows), trusted)]),
            self.rate,
            self.config,
            self.history.halflife,
        )


def drop_empty_rows(rows: Any) -> Any:
    """Drop the rows that are all NaN, whose scores would lower the threshold."""
    if isinstance(rows, np.ndarray) and np.isnan(rows[:, 0]).any():
        return rows[~np.isnan(rows).all(axis=1)]
    return rows


def drop_rare_outliers(rows: Any, config: ShrinkageConfig, rate: float) -> Any:
    """Drop the outliers among trusted `rows`, unless they are enough to be a regime."""
    is_inlier = InitialFit(rows, config, rate).find_inliers()
    n_outliers = np.count_nonzero(~is_inlier)
    is_rare = 0 < n_outliers <= max(_RARE_FRACTION * len(is_inlier), 1)
    return rows[is_inlier] if is_rare else rows


def _get_warm_up_size(n_features: int) -> int:
    return max(2 * _MIN_SCREENING_ROWS, 4 * n_features)


def _get_max_scores(rate: float, halflife: float | None) -> int:
    """Return the number of scores to store, of which 10 to 40 are alarms."""
    rate = min(rate, SCREENING_RATE)
    size = min(max(2 * (halflife or math.inf), 10 / rate), 40 / rate)
    return round(min(size, 100_000))


def _subsample_scores(scores: np.ndarray, max_size: int) -> np.ndarray:
    return scores[:: max(math.ceil(len(scores) / max_size), 1)].copy()
