"""The initial fit, on rows of which a few may be outliers.

`rows` is dense or CSR, of shape (n_rows, n_features), and NaN is a missing value.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .._base import to_dense
from .._base.blocks import iter_blocks
from .._stats import Moments
from .._stats.missing_values import AnyStatistics, add_rows
from .._stats.scaling import OUTLIER_THRESHOLD, compute_medians
from .._stats.targets import ShrinkageConfig
from .differences import Differences, Widening
from .scorer import BLOCK_ROWS, CHANGED_CONSTANT_SCORE, Scorer, iter_dense
from .threshold import compute_fence, extend_inliers

#: A column that leaves one value fewer times than this is constant, with outliers.
MIN_CHANGES = 3
_SUPPORT_FRACTION, _MAX_STEPS = 0.85, 8
_TOLERANCE = 0.05  # the fraction of rows that may still enter or leave the support
# With about a whole step as noise, a discrete column's rare values are no outliers,
# even in every column of a row.
_SUPPORT_NOISE_FACTOR = 4.0
_N_FOLDS, _MIN_ROWS = 4, 10
_MIN_COLUMN_VALUES = 50
_N_EM_STEPS, _N_FOLD_EM_STEPS = 8, 2


@dataclass(frozen=True, eq=False)
class InitialFit:
    """A batch of rows, and the settings with which to fit it from no state."""

    rows: Any
    config: ShrinkageConfig
    rate: float
    allows_drift: bool = False

    @cached_property
    def is_active(self) -> np.ndarray:
        """Whether each column has enough values to be scored."""
        counts = self._value_counts
        enough = min(counts.max() / 2, max(_MIN_COLUMN_VALUES, 2 * len(counts)))
        return counts >= max(enough, 1)

    def fit_inliers(
        self, is_trusted: np.ndarray
    ) -> tuple[Moments, Differences, np.ndarray]:
        """Return the statistics and out-of-sample scores of the inliers.

        Rows in the mask `is_trusted` are always inliers.
        """
        rows = imputed = self.rows
        is_inlier = is_trusted if is_trusted.all() else is_trusted | self.find_inliers()
        if self._value_counts.min() < len(is_inlier):
            imputed = self._impute_rows(is_inlier)
        if len(is_inlier) < _MIN_ROWS:
            differences = Differences.from_rows(to_dense(rows))
            return accumulate_rows(imputed), differences, np.empty(0)
        stats, differences, scores = self._cross_validate(imputed, is_inlier)
        # The support was scored in sample, so other rows may only have seemed outliers.
        inlier_scores = np.sort(scores[is_inlier & (scores < CHANGED_CONSTANT_SCORE)])
        n_varying = int(np.count_nonzero(differences.n_changes))
        extended = is_inlier | (
            scores <= compute_fence(inlier_scores, self.rate, n_varying)
        )
        if extended.sum() > is_inlier.sum():
            stats, differences, scores = self._cross_validate(imputed, extended)
        return stats, differences, scores[extended & (scores < CHANGED_CONSTANT_SCORE)]

    @np.errstate(over="ignore", divide="ignore", invalid="ignore")
    def find_inliers(self) -> np.ndarray:
        """Return a mask of the rows near the support, found by concentration steps.

        Those are the steps of Rousseeuw and Van Driessen (1999), from a single start.
        """
        if (n_rows := self.rows.shape[0]) < _MIN_ROWS:
            return np.full(n_rows, True)
        sample = self._subsample_rows(self.rows)
        medians = np.where(self.is_active, compute_medians(sample), np.nan)
        deviations: np.ndarray = abs(sample - medians)
        deviations[deviations == 0] = np.nan  # or a discrete column has no scale
        scales = compute_medians(deviations)
        scales[(deviations > 0).sum(axis=0) < MIN_CHANGES] = 0
        scores = np.fmax.reduce(deviations / scales, axis=1, initial=0.0)
        support = _find_support(scores)
        # These include a discrete column's rare values, which the support may lack.
        differences = Differences.from_rows(
            sample[support | (scores <= OUTLIER_THRESHOLD)]
        )
        # A weak linear rule is enough to rank rows, and much faster.
        intensity = min(sample.shape[1] / len(sample), 0.7) ** 2
        config = self.config._replace(rule=intensity, target="diagonal")
        stats = accumulate_rows(sample[support])
        noise_scales, ratios = differences.compute_widening(stats, allows_drift=False)
        widening = Widening(_SUPPORT_NOISE_FACTOR * noise_scales, ratios)
        for _ in range(_MAX_STEPS):
            scorer = Scorer.from_stats(stats, config, self.is_active, widening)
            scores = scorer.compute_scores(sample)
            support, previous = _find_support(scores), support
            if (support != previous).mean() <= _TOLERANCE:
                break
            stats = accumulate_rows(sample[support])
        if len(sample) < n_rows:
            scores = scorer.compute_scores(self.rows)
        return extend_inliers(
            scores, _find_support(scores), self.rate, len(scorer.varying)
        )

    @cached_property
    def _value_counts(self) -> np.ndarray:
        n_missing = (np.isnan(block).sum(axis=0) for block in iter_dense(self.rows))
        return self.rows.shape[0] - sum(n_missing, np.zeros(self.rows.shape[1]))

    @property
    def _sample_size(self) -> int:
        return max(2000, 10 * self.rows.shape[1])

    def _subsample_rows(self, rows: Any) -> np.ndarray:
        return to_dense(rows[:: max(rows.shape[0] // self._sample_size, 1)])

    def _cross_validate(
        self, imputed: Any, is_inlier: np.ndarray
    ) -> tuple[Moments, Differences, np.ndarray]:
        """Return the statistics of the inliers, and every row's out-of-fold score.

        Successive rows are alike, so shuffled folds would underestimate the scores.
        """
        rows, n_rows = self.rows, len(is_inlier)
        blocks = _iter_selected(rows, is_inlier)
        differences = reduce(Differences.merge, map(Differences.from_rows, blocks))
        edges = [n_rows * i // _N_FOLDS for i in range(_N_FOLDS + 1)]
        folds = [slice(*ends) for ends in pairwise(edges)]
        parts = [accumulate_rows(imputed[fold], is_inlier[fold]) for fold in folds]
        after = Moments.empty(rows.shape[1])
        before = list(accumulate(parts, Moments.merge, initial=after))
        widening = differences.compute_widening(
            before[-1], allows_drift=self.allows_drift
        )
        scores = np.empty(n_rows)
        for i in reversed(range(_N_FOLDS)):
            stats = before[i].merge(after)
            if imputed is not rows and n_rows <= self._sample_size:
                # The imputed values of the other folds depend on this one.
                is_training = is_inlier.copy()
                is_training[folds[i]] = False
                training_rows = to_dense(rows[is_training])
                stats = self._run_em(
                    stats, self.config, training_rows, _N_FOLD_EM_STEPS
                )
            scorer = Scorer.from_stats(stats, self.config, self.is_active, widening)
            scores[folds[i]] = scorer.compute_scores(rows[folds[i]])
            after = parts[i].merge(after) if i else after
        return before[-1], differences, scores

    def _impute_rows(self, is_inlier: np.ndarray) -> np.ndarray:
        """Impute by stochastic EM, starting from the pairwise estimate."""
        sample = self._subsample_rows(self.rows[is_inlier])
        linear = self.config._replace(rule="lancewicki")  # robust to pairwise noise
        stats = self._run_em(accumulate_rows(sample), linear, sample, _N_EM_STEPS)
        scorer = Scorer.from_stats(stats, self.config, self.is_active)
        rng = np.random.default_rng(0)
        blocks = [scorer.impute_rows(block, rng) for block in iter_dense(self.rows)]
        return np.concatenate(blocks)

    def _run_em(
        self, stats: Any, first_config: ShrinkageConfig, rows: np.ndarray, n_steps: int
    ) -> Any:
        rng = np.random.default_rng(n_steps)
        for step in range(n_steps):
            config = self.config if step else first_config
            scorer = Scorer.from_stats(stats, config, self.is_active)
            stats = accumulate_rows(scorer.impute_rows(rows, rng))
        return stats


def accumulate_rows(rows: Any, mask: np.ndarray | None = None) -> Any:
    """Return the statistics of ``rows[mask]``, which are `Moments` if none has NaN."""
    stats: AnyStatistics = Moments.empty(rows.shape[1])
    for block in _iter_selected(rows, mask):
        stats = add_rows(stats, block, None)
    return stats


def _iter_selected(rows: Any, mask: np.ndarray | None) -> Iterator[np.ndarray]:
    for block, block_mask in iter_blocks(rows, mask, BLOCK_ROWS):
        yield to_dense(block if block_mask is None else block[block_mask])


def _find_support(scores: np.ndarray) -> np.ndarray:
    index = int(_SUPPORT_FRACTION * (len(scores) - 1))
    return scores <= np.partition(scores, index)[index]
