"""Find task boundaries in a stream that gives only labels."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import hypergeom

from .._base.batch import LabeledBatch
from .._base.record import Record
from .._mixture.groups import add_counts

_SIGNIFICANCE = 1e-8
# Enough rows for a new task's other labels to show up before it opens.
_MIN_ROWS = 16
_MAX_BUFFERED_ROWS = 256
_MAX_PASSED_ROWS = 1024
# A label is rare while it has this many times fewer rows than another of its task.
# It surges once the latest rows have it that many times as often as earlier ones.
_RARE_FACTOR = 8
_LATEST_ROWS = 64
# The labels that have just opened a task differ by a few rows through chance alone.
_SLACK = 3


class Decision(NamedTuple):
    """Rows with new labels whose task is now known: a new one, or else the latest."""

    batch: LabeledBatch
    opens_task: bool


@dataclass(frozen=True, eq=False)
class BoundaryDetector(Record, saved_as="BoundaryFinder"):
    """Decides whether new labels open a task or belong to the latest one.

    New labels open a task if they arrive too often to have been missed by chance
    until now. One row cannot show that, so their rows are buffered until it is clear.

    `counts` holds the rows of each label since the last boundary, and `n_passed`
    counts the rows with known labels that have arrived after the buffered ones.
    `n_single` labels had one row when buffering began. `totals` holds the rows of
    each label over the whole stream, which ended with `latest`.
    """

    counts: np.ndarray
    totals: np.ndarray
    latest: np.ndarray
    buffer: LabeledBatch | None = None
    n_passed: int = 0
    n_single: int = 0

    @classmethod
    def empty(cls) -> Self:
        return cls(*np.empty((3, 0), dtype=np.intp))

    def count_labels(self, class_indices: np.ndarray, opens_task: bool) -> Self:
        """Count the labels that a task is learning."""
        counts = np.bincount(class_indices, minlength=len(self.counts))
        if not opens_task:
            counts[: len(self.counts)] += self.counts
        totals = add_counts(self.totals, np.bincount(class_indices))
        return type(self)(
            counts, totals, self.latest, self.buffer, self.n_passed, self.n_single
        )

    def find_surges(
        self, class_indices: np.ndarray, label_tasks: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Find a batch's labels that were rare in their tasks, and now surge."""
        size = max(_LATEST_ROWS, len(class_indices))
        latest = np.concatenate([self.latest, class_indices])[-size:]
        n_single = self.n_single if self.buffer else np.count_nonzero(self.counts == 1)
        after = replace(
            self, latest=latest[-_LATEST_ROWS:].copy(), n_single=int(n_single)
        )
        n_labels = len(label_tasks)
        in_batch = np.bincount(class_indices, minlength=n_labels)
        now = np.bincount(latest, minlength=n_labels)
        before = np.maximum(add_counts(self.totals, in_batch - now), 0)
        n_before = before.sum()
        surges = now * n_before > _RARE_FACTOR * before * len(latest)
        labels = np.flatnonzero(surges & (in_batch > 0) & (label_tasks >= 0))
        if not len(labels):
            return after, labels
        task_maxima = np.zeros(label_tasks.max() + 2, np.intp)
        np.maximum.at(task_maxima, label_tasks, before)
        counts: np.ndarray = before[labels] + _SLACK
        tasks: np.ndarray = label_tasks[labels]
        max_counts: np.ndarray = task_maxima[tasks]
        rare: np.ndarray = _RARE_FACTOR * counts < max_counts
        labels = labels[rare]
        p_values = hypergeom.sf(
            now[labels] - 1, n_before + len(latest), (before + now)[labels], len(latest)
        )
        return after, labels[p_values < _SIGNIFICANCE]

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map each class index through `new_indices`; -1 drops the class."""
        latest = new_indices[self.latest]
        return type(self)(
            _relabel_counts(self.counts, new_indices),
            _relabel_counts(self.totals, new_indices),
            latest[latest >= 0],
            (self.buffer and self.buffer.relabel(new_indices)) or None,
            self.n_passed,
            self.n_single,
        )

    def test_new_labels(
        self, new: LabeledBatch, n_known: int
    ) -> tuple[Self, list[Decision]]:
        """Take rows with `new` labels, and the number of other rows that came after."""
        parts = [part for part in (self.buffer, new) if part]
        if not parts:
            return self, []
        n_new, n_passed = sum(map(len, parts)), self.n_passed + n_known
        n_before = max(int(self.counts.sum()) - n_passed, 0)
        opens = (
            n_new >= _MIN_ROWS
            and self._compute_p_value(n_before, n_new, n_passed) < _SIGNIFICANCE
        )
        if (
            opens
            or n_new > _MAX_BUFFERED_ROWS
            or n_passed >= min(n_before // 2, _MAX_PASSED_ROWS)
        ):
            decisions = [Decision(part, opens and part is parts[0]) for part in parts]
            return replace(self, buffer=None, n_passed=0), decisions
        buffer = new.copy_after(self.buffer) if new else self.buffer
        return replace(self, buffer=buffer, n_passed=n_passed), []

    def _compute_p_value(self, n_before: int, n_new: int, n_passed: int) -> float:
        """Fisher's exact test that new labels are no more common than they were."""
        # Labels seen once tell how often an unseen one is expected (Good, 1953). That
        # estimate is noisier than a count, so it is doubled.
        n_single = max(self.n_single, int(np.count_nonzero(self.counts == 1)))
        n_expected = min(2 * n_single, n_before)
        n_since = n_new + n_passed
        return hypergeom.sf(n_new - 1, n_before + n_since, n_expected + n_new, n_since)


def _relabel_counts(counts: np.ndarray, new_indices: np.ndarray) -> np.ndarray:
    return np.bincount(new_indices[: len(counts)] + 1, counts)[1:].astype(np.intp)
