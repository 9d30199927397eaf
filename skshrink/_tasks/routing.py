"""Decide which task learns which rows. Nothing here changes its arguments."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from .._base.batch import LabeledBatch
from .boundaries import BoundaryDetector
from .registry import TaskRegistry, parse_task_ids


def iter_groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray | slice]]:
    """Yield each distinct key, in sorted order, with the positions that hold it."""
    if len(keys) and (keys == keys[0]).all():
        yield int(keys[0]), slice(None)
    elif len(keys):
        order = np.argsort(keys, kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[positions[0]]), positions


def sum_by_label(
    log_proba: np.ndarray, labels: np.ndarray, n_labels: int
) -> np.ndarray:
    """Add up the probabilities of columns that have these `labels`, in logarithms."""
    result = np.full((len(log_proba), n_labels), -np.inf, log_proba.dtype)
    if np.bincount(labels).max() == 1:
        result[:, labels] = log_proba
    else:
        np.logaddexp.at(result.T, labels, log_proba.T)
    return result


class Assignment(NamedTuple):
    """Rows for the task at position `task`, and its class indices after these."""

    task: int
    labels: np.ndarray
    batch: LabeledBatch


class Routing(NamedTuple):
    """What is known of the tasks after a batch, and which of them learns which rows."""

    registry: TaskRegistry
    boundaries: BoundaryDetector
    assignments: tuple[Assignment, ...] = ()

    def assign(self, task_id: Hashable, batch: LabeledBatch) -> Self:
        """Give rows to a task, which may be new."""
        registry = self.registry.assign_labels(task_id, batch.class_indices)
        opens_task, task = len(registry.ids) > len(self.registry.ids), registry.latest
        return type(self)(
            registry,
            self.boundaries.count_labels(batch.class_indices, opens_task),
            (*self.assignments, Assignment(task, registry.labels[task], batch)),
        )


def route_by_id(routing: Routing, batch: LabeledBatch, task: Any) -> Routing:
    """Send each row to its id in `task`."""
    ids, positions = parse_task_ids(task, len(batch))
    routing.registry.check_capacity(ids)
    counted = batch.weights > 0
    batch = batch[counted]
    for position, rows in iter_groups(positions[counted]):
        routing = routing.assign(ids[position], batch[rows])
    return routing


def route_by_label(routing: Routing, batch: LabeledBatch) -> Routing:
    """Send known labels to the task that last had them, and test the others.

    A label that had only a few rows counts as new when its frequency surges.
    """
    if not routing.registry.ids:
        return routing.assign(0, batch)
    label_tasks = routing.registry.pad_label_tasks(batch.class_indices)
    boundaries, surging = routing.boundaries.find_surges(
        batch.class_indices, label_tasks
    )
    label_tasks[surging] = -1
    registry = replace(routing.registry, label_tasks=label_tasks)
    routing = Routing(registry, boundaries, routing.assignments)
    label_tasks = label_tasks[batch.class_indices]
    for task, rows in iter_groups(label_tasks):
        if task >= 0:
            routing = routing.assign(routing.registry.ids[task], batch[rows])
    is_new, is_buffer_empty = label_tasks < 0, routing.boundaries.buffer is None
    if is_buffer_empty and not is_new.any():
        return routing
    n_passed = np.count_nonzero(~is_new[is_new.argmax() if is_buffer_empty else 0 :])
    boundaries, decisions = routing.boundaries.test_new_labels(
        batch[is_new], int(n_passed)
    )
    routing = routing._replace(boundaries=boundaries)
    for part, opens_task in decisions:
        registry = routing.registry
        task_id = (
            registry.find_unused_id() if opens_task else registry.ids[registry.latest]
        )
        routing = routing.assign(task_id, part)
    return routing
