"""Ways to make a scenario less tidy. Each changes the training rows alone."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from .._base import check_number
from .._base.dataframes import stack_rows, take_rows
from ._scenarios import Seed, Task, check_labeled_table


def mislabel(
    scenario: Sequence[Task], share: float = 0.02, *, random_state: Seed = None
) -> list[Task]:
    """Give a share of the training rows a wrong label.

    Parameters
    ----------
    scenario : sequence of Task
        For example from :func:`split_by_class`. It is left unchanged.
    share : float, default=0.02
        The share of all training rows that are mislabelled. Each gets any
        other label of the scenario, even one whose task is still to come.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of rows and labels.

    Returns
    -------
    scenario : list of Task
        The same tasks, with the rows in the same order.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skshrink.evaluation import mislabel, split_by_class
    >>> tidy = split_by_class(*load_digits(return_X_y=True), 5, random_state=0)
    >>> noisy = mislabel(tidy, random_state=0)
    >>> sum(int((a.y_train != b.y_train).sum()) for a, b in zip(tidy, noisy))
    27
    """
    check_number(share, "share", min_val=0, max_val=1)
    tasks, rng = _check_scenario(scenario), check_random_state(random_state)
    labels = np.concatenate([task.y_train for task in tasks])
    classes, class_indices = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError("The scenario has one class, so no label can be wrong.")
    wrong = rng.choice(
        len(class_indices), round(share * len(class_indices)), replace=False
    )
    class_indices[wrong] += rng.randint(1, len(classes), len(wrong))
    parts = np.split(
        classes[class_indices % len(classes)], _count_rows(tasks).cumsum()[:-1]
    )
    return [task._replace(y_train=part) for task, part in zip(tasks, parts)]


def blur_boundaries(
    scenario: Sequence[Task], blur: float = 0.5, *, random_state: Seed = None
) -> list[Task]:
    """Let each task fade into the next.

    The training rows are sorted by their task's position plus normal noise.

    Parameters
    ----------
    scenario : sequence of Task
        For example from :func:`split_by_class`. It is left unchanged.
    blur : float, default=0.5
        The standard deviation of the noise, in tasks. At 0.5, about a third of
        a middle task's rows come from its neighbours.
    random_state : int, RandomState instance or None, default=None
        Seeds the noise.

    Returns
    -------
    scenario : list of Task
        The tasks, each with as many training rows as before.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skshrink.evaluation import blur_boundaries, split_by_class
    >>> tidy = split_by_class(*load_iris(return_X_y=True), 3, random_state=0)
    >>> sorted(set(blur_boundaries(tidy, random_state=0)[1].y_train.tolist()))
    [0, 1, 2]
    """
    check_number(blur, "blur", min_val=0)
    tasks, rng = _check_scenario(scenario), check_random_state(random_state)
    positions = np.repeat(np.arange(len(tasks)), _count_rows(tasks))
    order = np.argsort(rng.normal(positions, blur), kind="stable")
    return _reorder_rows(tasks, np.split(order, _count_rows(tasks).cumsum()[:-1]))


def mix_start(
    scenario: Sequence[Task], n_rows: int = 30, *, random_state: Seed = None
) -> list[Task]:
    """Move a few rows, drawn from all tasks, to the start of the stream.

    Parameters
    ----------
    scenario : sequence of Task
        For example from :func:`split_by_class`. It is left unchanged.
    n_rows : int, default=30
        How many training rows to move. Every task keeps at least one.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of rows.

    Returns
    -------
    scenario : list of Task
        The tasks, of which the first begins with the mixed rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skshrink.evaluation import mix_start, split_by_class
    >>> tidy = split_by_class(*load_iris(return_X_y=True), 3, random_state=0)
    >>> sorted(set(mix_start(tidy, random_state=0)[0].y_train[:30].tolist()))
    [0, 1, 2]
    """
    tasks, rng = _check_scenario(scenario), check_random_state(random_state)
    ends = _count_rows(tasks).cumsum()
    every = np.arange(ends[-1])
    movable = np.delete(every, ends - 1)
    check_number(n_rows, "n_rows", Integral, min_val=0, max_val=len(movable))
    moved = rng.choice(movable, n_rows, replace=False)
    positions = [np.setdiff1d(own, moved) for own in np.split(every, ends[:-1])]
    return _reorder_rows(tasks, [np.concatenate([moved, positions[0]]), *positions[1:]])


def revisit_tasks(scenario: Sequence[Task], n_visits: int = 2) -> list[Task]:
    """Go round the tasks several times, with new training rows on each visit.

    Parameters
    ----------
    scenario : sequence of Task
        For example from :func:`split_by_class`. It is left unchanged.
    n_visits : int, default=2
        Into how many parts each task's training rows are cut, in order.

    Returns
    -------
    scenario : list of Task
        A task for each visit, with the test rows of the original. Under
        `task_ids`, each visit has an id of its own.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skshrink.evaluation import revisit_tasks, split_by_class
    >>> tidy = split_by_class(*load_iris(return_X_y=True), 2)
    >>> [task.name for task in revisit_tasks(tidy)]
    ['0, 1', '2', '0, 1 (visit 2)', '2 (visit 2)']
    """
    tasks = _check_scenario(scenario)
    check_number(
        n_visits, "n_visits", Integral, min_val=1, max_val=min(_count_rows(tasks))
    )
    visits = []
    for visit in range(n_visits):
        for task in tasks:
            rows = np.array_split(np.arange(len(task.y_train)), n_visits)[visit]
            name = f"{task.name} (visit {visit + 1})" if visit else task.name
            X, y = take_rows(task.X_train, rows), task.y_train[rows]
            visits.append(task._replace(name=name, X_train=X, y_train=y))
    return visits


def _check_scenario(scenario: Sequence[Task]) -> list[Task]:
    """Return the tasks, with training rows that can be taken by position."""
    if len(scenario) == 0:
        raise ValueError("The scenario has no tasks.")
    tasks = []
    for task in scenario:
        X, y = check_labeled_table(task.X_train, task.y_train)
        tasks.append(task._replace(X_train=X, y_train=y))
    return tasks


def _count_rows(tasks: list[Task]) -> NDArray:
    return np.array([len(task.y_train) for task in tasks])


def _reorder_rows(tasks: list[Task], positions: list[Any]) -> list[Task]:
    """Give each task the training rows at these positions in the whole stream."""
    X = stack_rows([task.X_train for task in tasks])
    y = np.concatenate([task.y_train for task in tasks])
    return [
        task._replace(X_train=take_rows(X, rows), y_train=y[rows])
        for task, rows in zip(tasks, positions)
    ]
