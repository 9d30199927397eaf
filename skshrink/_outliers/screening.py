"""Separating faults from chance alarms and from drift, before rows are learned."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._base.record import Record
from .scorer import Scorer

#: A fault starts in a segment of rows with more alarms than this.
MAX_CHANCE_ALARMS = 2
SEGMENT_ROWS = 32
_MAX_RECOVERY_ALARMS = 1
_LEVEL_GAIN = 0.25  # of each segment
# At this drift ratio, a column's squared deviation from the level counts half.
_HALVING_DRIFT_RATIO = 100.0


@dataclass(frozen=True, eq=False)
class FaultFilter(Record, saved_as="FaultFilter"):
    """The recent level of the inliers, and whether the last segment was in a fault.

    Drift is gradual, so its rows are near the level even when they are far from the
    mean. A fault is abrupt, and the level does not follow it.
    """

    level: np.ndarray | None = None  # (n_features,); None is the mean
    is_in_fault: bool = False

    def classify_rows(
        self, rows: np.ndarray, scores: np.ndarray, scorer: Scorer, threshold: float
    ) -> tuple[FaultFilter, np.ndarray, np.ndarray]:
        """Return the new filter, and masks of the alarms and of the rows in a fault.

        `rows` has shape (n_rows, n_features). A fault includes the rows between its
        alarms, or a weak one would be learned gradually.
        """
        mean, is_in_fault = scorer.estimate.mean, self.is_in_fault
        level = mean if self.level is None else self.level
        weights: np.ndarray = (1 + scorer.drift_ratios / _HALVING_DRIFT_RATIO) ** -0.5
        is_alarm, is_faulty = scores > threshold, np.empty(len(rows), dtype=bool)
        n_segments = max(len(rows) // SEGMENT_ROWS, 1)
        edges = (len(rows) * i // n_segments for i in range(n_segments + 1))
        for start, end in pairwise(edges):
            deviations, alarms = rows[start:end] - level, is_alarm[start:end]
            limit = _MAX_RECOVERY_ALARMS if is_in_fault else MAX_CHANCE_ALARMS
            if np.count_nonzero(alarms) > limit:
                alarms &= scorer.compute_scores(mean + weights * deviations) > threshold
            has_fault = bool(np.count_nonzero(alarms) > limit)
            # A weak fault has a few clean segments, but rarely two in a row.
            is_faulty[start:end], is_in_fault = has_fault or is_in_fault, has_fault
            if not has_fault:
                inliers: np.ndarray = deviations[~alarms]
                inliers[np.isnan(inliers)] = 0
                level = level + _LEVEL_GAIN / (end - start) * inliers.sum(axis=0)
        return FaultFilter(level, is_in_fault), is_alarm, is_faulty
