"""Task ids, and the labels that each task has had."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from itertools import count
from typing import Any, Self

import numpy as np

from .._base.dataframes import to_array
from .._base.record import Record

MAX_TASKS = 10_000


def parse_task_ids(task: Any, n_rows: int) -> tuple[list[Hashable], np.ndarray]:
    """Read one id, or one per row; return the ids in order, and each row's position."""
    if isinstance(task, Hashable) and not isinstance(task, range):
        return [_check_id(task)], np.zeros(n_rows, dtype=np.intp)
    if not isinstance(task, list):
        task = to_array(task, "task")
        if task.shape[1:] not in [(), (1,)] or task.ndim == 0:
            raise ValueError(
                f"task must be one hashable id, or one per row; got shape {task.shape}."
            )
        task = task.ravel() if task.dtype.kind in "Mm" else task.ravel().tolist()
    if len(task) != n_rows:
        raise ValueError(
            f"task has {len(task)} ids and X has {n_rows} rows. Pass one id for all "
            f"rows, or one for each."
        )
    try:
        positions = {task_id: i for i, task_id in enumerate(dict.fromkeys(task))}
    except TypeError as error:
        raise ValueError(f"Each id in task must be hashable: {error}.") from None
    ids = [_check_id(task_id) for task_id in positions]
    return ids, np.fromiter(map(positions.get, task), np.intp, n_rows)


def _check_id(task_id: Any) -> Hashable:
    # NaN is not equal to itself, and pandas' NA answers with another NA.
    is_itself = task_id == task_id
    if task_id is None or not (isinstance(is_itself, bool | np.bool_) and is_itself):
        raise ValueError(f"task holds a missing id: {task_id!r}.")
    is_plain = isinstance(task_id, np.generic) and task_id.dtype.kind not in "Mm"
    return task_id.item() if is_plain else task_id


def _make_key(task_id: Any) -> Hashable:
    """Make equal times hash alike, which NumPy's and pandas' do not in all versions."""
    if isinstance(task_id, date | timedelta) and not getattr(task_id, "tzinfo", None):
        convert = np.timedelta64 if isinstance(task_id, timedelta) else np.datetime64
        task_id = (
            task_id.to_numpy() if hasattr(task_id, "to_numpy") else convert(task_id)
        )
    if not isinstance(task_id, np.datetime64 | np.timedelta64):
        return task_id
    kind = task_id.dtype.kind
    coarse = task_id.astype(f"{kind}8[us]")
    remainder = (task_id - coarse).astype("m8[ns]")
    return (
        coarse.dtype.str,
        int(coarse.astype(np.int64)),
        int(remainder.astype(np.int64)),
    )


@dataclass(frozen=True, eq=False)
class TaskRegistry(Record, saved_as="TaskBook"):
    """Tasks in order of arrival; other code knows a task by its position.

    `labels` holds each task's class indices, in the order of its outputs; classes that
    were joined keep an output each. `label_tasks` gives for each class index the task
    that last learned it, or -1.
    """

    ids: tuple[Hashable, ...]
    labels: tuple[np.ndarray, ...]
    label_tasks: np.ndarray
    latest: int

    @classmethod
    def empty(cls) -> Self:
        return cls((), (), np.empty(0, dtype=np.intp), -1)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {
            _make_key(task_id): position for position, task_id in enumerate(self.ids)
        }

    def find_unused_id(self) -> int:
        return next(i for i in count(len(self.ids)) if i not in self._positions)

    def get_index(self, task_id: Hashable) -> int:
        if _make_key(task_id) not in self._positions:
            raise ValueError(
                f"Unknown task {task_id!r}. The known tasks are {list(self.ids)}; "
                f"leave task out to have it inferred."
            )
        return self._positions[_make_key(task_id)]

    def check_capacity(self, ids: Iterable[Hashable]) -> None:
        total = len(self.ids) + sum(
            _make_key(task_id) not in self._positions for task_id in ids
        )
        if total > MAX_TASKS:
            raise ValueError(
                f"task brings the number of tasks to {total:,}, and the limit is "
                f"{MAX_TASKS:,}. Rows that belong together must share one id."
            )

    def get_outputs(self, task: int, class_indices: np.ndarray) -> np.ndarray:
        """Translate class indices into the outputs of `task`."""
        labels = self.labels[task]
        order = np.argsort(labels, kind="stable")
        return order[np.searchsorted(labels, class_indices, sorter=order)]

    def pad_label_tasks(self, class_indices: np.ndarray) -> np.ndarray:
        """Return a copy of `label_tasks` that is long enough for `class_indices`."""
        label_tasks = np.full(
            max(len(self.label_tasks), class_indices.max(initial=0) + 1), -1
        )
        label_tasks[: len(self.label_tasks)] = self.label_tasks
        return label_tasks

    def assign_labels(self, task_id: Hashable, class_indices: np.ndarray) -> Self:
        """Record that a task, which may be new, now learns `class_indices`."""
        task = self._positions.get(_make_key(task_id), len(self.ids))
        label_tasks = self.pad_label_tasks(class_indices)
        if task == self.latest and (label_tasks[class_indices] == task).all():
            return self
        label_tasks[class_indices] = task
        ids, labels = self.ids, list(self.labels)
        if task == len(ids):
            ids, labels = (*ids, task_id), [*labels, class_indices[:0]]
        labels[task] = np.append(
            labels[task], np.setdiff1d(class_indices, labels[task])
        )
        return type(self)(ids, tuple(labels), label_tasks, task)

    def drop_task(self, task: int) -> Self:
        """Drop a task. Its labels move to the last other task that has them."""
        kept = [index for index in range(len(self.ids)) if index != task]
        shifted: np.ndarray = self.label_tasks - (self.label_tasks > task)
        label_tasks = np.where(self.label_tasks == task, -1, shifted)
        for position, index in reversed(list(enumerate(kept))):
            labels = self.labels[index]
            old_tasks: np.ndarray = self.label_tasks[labels]
            new_tasks: np.ndarray = label_tasks[labels]
            unassigned: np.ndarray = labels[(old_tasks == task) & (new_tasks < 0)]
            label_tasks[unassigned] = position
        return type(self)(
            tuple(self.ids[index] for index in kept),
            tuple(self.labels[index] for index in kept),
            label_tasks,
            kept.index(self.latest) if self.latest in kept else len(kept) - 1,
        )

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Give each class index its new one; -1 drops a label that no task has."""
        label_tasks = np.full(new_indices.max() + 2, -1)
        np.maximum.at(
            label_tasks, new_indices[: len(self.label_tasks)], self.label_tasks
        )
        labels = tuple(new_indices[labels] for labels in self.labels)
        return type(self)(self.ids, labels, label_tasks[:-1], self.latest)
