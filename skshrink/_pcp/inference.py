"""The mixture over every task's labels, for predictions without a task id."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._base.batch import LabeledBatch
from .._base.record import Record
from .._mixture import MixtureStream

#: The task index of a label whose rows are still buffered for a boundary test.
NO_TASK = -1
# A high-dimensional row costs the clusters as much as the network. After so many rows,
# they may take only this fraction of each class that has so many.
_MIN_STREAM_ROWS, _SAMPLED_FRACTION, _MIN_CLASS_ROWS = 8192, 1 / 4, 1024


@dataclass(frozen=True, eq=False)
class TaskInference(Record, saved_as="TaskInference"):
    """A mixture whose classes are pairs of a task index and a class index.

    A pair moves with its label from task to task, so that the clusters do not depend
    on the inferred boundaries. Rows that come with a task id make their pair `fixed`.
    """

    clusters: MixtureStream
    tasks: np.ndarray  # (n_pairs,)
    labels: np.ndarray  # (n_pairs,)
    fixed: np.ndarray  # (n_pairs,)

    @classmethod
    def from_stream(cls, clusters: MixtureStream) -> Self:
        indices = np.empty(0, np.intp)
        return cls(clusters, indices, indices, np.empty(0, bool))

    def find_pairs(self, labels: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return for each of `labels` its last pair among `candidates`, or -1."""
        pairs = np.full(max(labels.max(), self.labels.max(initial=0)) + 1, -1)
        pairs[self.labels[candidates]] = candidates
        return pairs[labels]

    def find_task_pairs(self, task: int, labels: np.ndarray) -> np.ndarray:
        return self.find_pairs(labels, np.flatnonzero(self.tasks == task))

    def encode_with_id(self, task: int, labels: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the pair of each row of `task`, adding those that are new."""
        extended, pairs = self._add_pairs(
            self.find_task_pairs(task, labels), labels, task
        )
        fixed = extended.fixed.copy()
        fixed[pairs] = True
        return replace(extended, fixed=fixed), pairs

    def encode_without_id(
        self, labels: np.ndarray, label_tasks: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Return the pair of each row without a task id, adding those that are new."""
        is_current = self.tasks == self._look_up_tasks(label_tasks)
        candidates = np.append(np.flatnonzero(~self.fixed), np.flatnonzero(is_current))
        return self._add_pairs(self.find_pairs(labels, candidates), labels, NO_TASK)

    def move_pairs(self, label_tasks: np.ndarray) -> Self:
        """Move each pair that is not fixed to the task that last learned its label."""
        tasks = np.where(self.fixed, self.tasks, self._look_up_tasks(label_tasks))
        return replace(self, tasks=tasks)

    def learn(
        self,
        batch: LabeledBatch,
        max_held_out: int,
        sampler: np.random.Generator | None,
    ) -> Self:
        """Add rows whose class indices are pairs; a `sampler` may skip some."""
        stream = self.clusters.with_max_held_out(max_held_out)
        if (
            sampler
            and stream.mixture.clusters.bases
            and stream.clock >= _MIN_STREAM_ROWS
        ):
            sizes = np.append(stream.n_rows, 0).take(batch.class_indices, mode="clip")
            probabilities = np.where(sizes >= _MIN_CLASS_ROWS, _SAMPLED_FRACTION, 1)
            is_sampled = sampler.random(len(batch)) < probabilities
            batch = batch.scale_weights(1 / probabilities)[is_sampled]
        return replace(self, clusters=stream.learn(batch))

    def drop_task(self, task: int) -> Self:
        """Drop the pairs of a task, and renumber the later tasks."""
        kept = self.tasks != task
        clusters = self.clusters.flush().relabel(np.where(kept, kept.cumsum() - 1, -1))
        tasks = self.tasks - (self.tasks > task)
        return type(self)(clusters, tasks[kept], self.labels[kept], self.fixed[kept])

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map the class indices, and merge the pairs that become equal."""
        table = np.column_stack([self.tasks, new_indices[self.labels]])
        distinct, pairs = np.unique(table, axis=0, return_inverse=True)
        clusters = self.clusters.flush().relabel(pairs.ravel())
        tasks, labels = distinct.T.copy()
        fixed = np.bincount(pairs.ravel(), self.fixed) > 0
        fixed |= (np.bincount(labels)[labels] > 1) & (tasks != NO_TASK)
        return type(self)(clusters, tasks, labels, fixed)

    def _look_up_tasks(self, label_tasks: np.ndarray) -> np.ndarray:
        return np.append(label_tasks, NO_TASK).take(self.labels, mode="clip")

    def _add_pairs(
        self, pairs: np.ndarray, labels: np.ndarray, task: int
    ) -> tuple[Self, np.ndarray]:
        """Give `task` a new pair for each of `labels` whose entry in `pairs` is -1."""
        if pairs.min() >= 0:
            return self, pairs
        unpaired: np.ndarray = labels[pairs < 0]
        new, positions = np.unique(unpaired, return_inverse=True)
        pairs[pairs < 0] = len(self.labels) + positions
        tasks = np.append(self.tasks, np.full(len(new), task))
        labels, fixed = np.append(self.labels, new), np.pad(self.fixed, (0, len(new)))
        return type(self)(self.clusters, tasks, labels, fixed), pairs
