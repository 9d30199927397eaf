"""Summaries of a task-by-task accuracy matrix.

Entry ``[i, j]`` is the accuracy on task ``j`` after learning task ``i``.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def average_accuracy(matrix: ArrayLike) -> float:
    """Mean accuracy over all tasks after the last one has been learned.

    Parameters
    ----------
    matrix : array-like of shape (n_tasks, n_tasks)
        Accuracy on each task (columns) after learning each task (rows).

    Returns
    -------
    score : float
        The mean of the last row. Higher is better.

    Examples
    --------
    >>> from skshrink.evaluation import average_accuracy
    >>> average_accuracy([[1.0, 0.0], [0.5, 1.0]])
    0.75
    """
    return _mean(_square(matrix)[-1])


def backward_transfer(matrix: ArrayLike) -> float:
    """Mean change of a task's accuracy between just learning it and the end.

    Parameters
    ----------
    matrix : array-like of shape (n_tasks, n_tasks)
        Accuracy on each task (columns) after learning each task (rows).

    Returns
    -------
    score : float
        Averaged over all tasks but the last; NaN for a single task. It is
        negative when later tasks harmed earlier ones.

    Examples
    --------
    >>> from skshrink.evaluation import backward_transfer
    >>> backward_transfer([[1.0, 0.0], [0.5, 1.0]])
    -0.5
    """
    accuracy = _square(matrix)
    return _mean((accuracy[-1] - accuracy.diagonal())[:-1])


def forgetting(matrix: ArrayLike) -> float:
    """Mean drop from a task's best accuracy to its final one.

    The best is taken from the stage that learned the task up to the last stage
    but one.

    Parameters
    ----------
    matrix : array-like of shape (n_tasks, n_tasks)
        Accuracy on each task (columns) after learning each task (rows).

    Returns
    -------
    loss : float
        Averaged over all tasks but the last; NaN for a single task. Lower is
        better.

    Examples
    --------
    >>> from skshrink.evaluation import forgetting
    >>> forgetting([[1.0, 0.0], [0.5, 1.0]])
    0.5
    """
    accuracy = _square(matrix)
    earlier = range(len(accuracy) - 1)
    return _mean(np.array([accuracy[j:-1, j].max() - accuracy[-1, j] for j in earlier]))


def forward_transfer(matrix: ArrayLike, baseline: ArrayLike) -> float:
    """Mean accuracy on a task just before learning it, above a baseline.

    Parameters
    ----------
    matrix : array-like of shape (n_tasks, n_tasks)
        Accuracy on each task (columns) after learning each task (rows).
    baseline : float or array-like of shape (n_tasks,)
        Accuracy on each task without any learning, such as chance level.

    Returns
    -------
    score : float
        Averaged over all tasks but the first; NaN for a single task. It is
        positive when earlier tasks helped later ones.

    Examples
    --------
    >>> from skshrink.evaluation import forward_transfer
    >>> forward_transfer([[1.0, 0.75], [0.5, 1.0]], baseline=0.5)
    0.25
    """
    accuracy = _square(matrix)
    if np.shape(baseline) not in {(), (len(accuracy),)}:
        raise ValueError(
            f"baseline must be one number or one for each of {len(accuracy)} tasks; "
            f"got shape {np.shape(baseline)}."
        )
    return _mean(accuracy.diagonal(1) - np.broadcast_to(baseline, len(accuracy))[1:])


def _square(matrix: ArrayLike) -> NDArray:
    accuracy = np.asarray(matrix, dtype=float)
    if accuracy.ndim != 2 or not 0 < accuracy.shape[0] == accuracy.shape[1]:
        raise ValueError(
            f"matrix must have shape (n_tasks, n_tasks); got {accuracy.shape}."
        )
    return accuracy


def _mean(values: NDArray) -> float:
    return float(values.mean()) if values.size else np.nan
