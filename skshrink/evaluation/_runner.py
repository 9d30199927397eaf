"""Stream data through a classifier and record how well it does."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from time import perf_counter
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state, check_scalar, gen_batches

from .._base.dataframes import as_table, take_rows
from .._base.progress_bars import create_progress_bars
from . import _metrics
from ._adapter import ClassifierAdapter
from ._scenarios import Seed, Task, check_labeled_table

_PROGRESS_DELAY_SECONDS = 2


@dataclass(frozen=True, eq=False)
class ScenarioResult:
    """What :func:`evaluate_scenario` measured.

    Attributes
    ----------
    average_accuracy : float
        See :func:`average_accuracy`.
    forgetting : float
        See :func:`forgetting`.
    backward_transfer : float
        See :func:`backward_transfer`.
    forward_transfer : float
        See :func:`forward_transfer`. The baseline is a uniform guess among all
        labels, or among the task's own when prediction is given task ids.
    accuracy_matrix : ndarray of shape (n_tasks, n_tasks)
        Accuracy on each task (columns) after learning each task (rows). It is
        NaN where an estimator would be given the id of a task it has not met.
    accuracy_curve : ndarray of shape (n_points, n_tasks)
        Accuracy on each task at every checkpoint.
    rows_seen : ndarray of shape (n_points,)
        Rows streamed up to each checkpoint, counting every epoch.
    current_task : ndarray of shape (n_points,)
        Position of the task that was being learned at each checkpoint.
    fit_times : ndarray of shape (n_tasks,)
        Seconds spent learning each task.
    score_times : ndarray of shape (n_tasks,)
        Seconds spent scoring all tasks during and after each task.
    task_names : list of str
        The tasks' names.
    estimator : estimator
        The clone that learned the stream.
    """

    average_accuracy: float
    forgetting: float
    backward_transfer: float
    forward_transfer: float
    accuracy_matrix: NDArray = field(repr=False)
    accuracy_curve: NDArray = field(repr=False)
    rows_seen: NDArray = field(repr=False)
    current_task: NDArray = field(repr=False)
    fit_times: NDArray = field(repr=False)
    score_times: NDArray = field(repr=False)
    task_names: list[str] = field(repr=False)
    estimator: Any = field(repr=False)


@dataclass(frozen=True, eq=False)
class PredictThenLearnResult:
    """What :func:`predict_then_learn` measured.

    Attributes
    ----------
    accuracy : float
        Fraction of correct predictions, over the rows that arrived after the
        first labels did.
    log_loss : float or None
        Mean negative log-probability of those rows' labels. Probabilities are
        clipped at the machine epsilon, so a label that was never seen costs 36.
        None if the estimator has no `predict_proba`.
    y_true, y_pred : ndarray of shape (n_predicted,)
        Labels of those rows, and what was predicted before learning each.
    y_proba : ndarray of shape (n_predicted, n_classes), or None
        The probabilities that were predicted, in the order of `classes`.
    classes : ndarray of shape (n_classes,)
        All labels of the stream, sorted.
    fit_time, score_time : float
        Seconds spent in `partial_fit` and in `predict`.
    estimator : estimator
        The clone that learned the stream.
    """

    accuracy: float
    log_loss: float | None
    y_true: NDArray = field(repr=False)
    y_pred: NDArray = field(repr=False)
    y_proba: NDArray | None = field(repr=False)
    classes: NDArray = field(repr=False)
    fit_time: float = field(repr=False)
    score_time: float = field(repr=False)
    estimator: Any = field(repr=False)


def evaluate_scenario(
    estimator: Any,
    scenario: Sequence[Task],
    *,
    task_ids: bool | Literal["train"] = False,
    method: Literal["partial_fit", "fit_task"] = "partial_fit",
    batch_size: int = 200,
    n_epochs: int = 1,
    n_checkpoints: int = 1,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> ScenarioResult:
    """Learn the tasks in order, and score every task after each.

    Parameters
    ----------
    estimator : classifier
        Any classifier with `partial_fit`. It is cloned, and given `classes` if
        it needs them.
    scenario : sequence of Task
        For example from :func:`split_by_class`.
    task_ids : bool or "train", default=False
        Whether the estimator is told each row's task, as its position in the
        scenario: never, always, or only while it learns. When True, an
        estimator that takes no `task` chooses among that task's labels.
    method : {"partial_fit", "fit_task"}, default="partial_fit"
        Stream each task in batches, or hand it whole to `fit_task`, in which
        case the next three parameters have no effect.
    batch_size : int, default=200
        Rows in each call to `partial_fit`.
    n_epochs : int, default=1
        Passes over each task before the next. Later passes are shuffled.
    n_checkpoints : int, default=1
        How many times to score during each task, the last at its end; at most
        once a batch.
    random_state : int, RandomState instance or None, default=0
        Seeds the shuffling of later passes.
    verbose : bool, default=None
        Whether to show a progress bar. By default it appears on a terminal,
        once the run has taken two seconds.

    Returns
    -------
    result : ScenarioResult
        The accuracy matrix, its summaries, times and the fitted clone.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import SGDClassifier
    >>> from skshrink.evaluation import evaluate_scenario, split_by_class
    >>> scenario = split_by_class(*load_digits(return_X_y=True), 5, random_state=0)
    >>> result = evaluate_scenario(SGDClassifier(random_state=0), scenario)
    >>> result.accuracy_matrix.shape
    (5, 5)
    >>> result.forgetting > 0.5
    True
    """
    if task_ids not in (False, True, "train"):
        raise ValueError(f"task_ids must be False, True or 'train'; got {task_ids!r}.")
    if method not in ("partial_fit", "fit_task"):
        raise ValueError(f"method must be 'partial_fit' or 'fit_task'; got {method!r}.")
    check_scalar(batch_size, "batch_size", Integral, min_val=1)
    check_scalar(n_epochs, "n_epochs", Integral, min_val=1)
    check_scalar(n_checkpoints, "n_checkpoints", Integral, min_val=1)
    if len(scenario) == 0:
        raise ValueError("The scenario has no tasks.")

    test_sets = _TestSets(scenario, ids_given=bool(task_ids) and task_ids != "train")
    adapter = ClassifierAdapter(estimator, method, test_sets.classes)
    if method == "fit_task":
        batch_size, n_epochs = max(test_sets.train_sizes), 1
    rng = check_random_state(random_state)
    fit_times, score_times = np.zeros((2, len(scenario)))
    curve, rows_seen, current_task, n_rows = [], [], [], 0

    with _track_rows(n_epochs * sum(test_sets.train_sizes), verbose) as advance:
        for index, task in enumerate(scenario):
            n_batches = n_epochs * -(-len(task.y_train) // batch_size)
            batches = _iter_batches(task, batch_size, n_epochs, rng)
            for done, (X, y) in enumerate(batches):
                start = perf_counter()
                adapter.learn(X, y, index if task_ids else None)
                fit_times[index] += perf_counter() - start
                n_rows += len(y)
                advance(len(y), test_sets.names[index])
                if (done + 1) * n_checkpoints % n_batches < n_checkpoints:
                    start = perf_counter()
                    curve.append(test_sets.score(adapter, index))
                    score_times[index] += perf_counter() - start
                    rows_seen.append(n_rows)
                    current_task.append(index)

    task_ends = np.cumsum(np.bincount(current_task)) - 1
    matrix = np.array(curve)[task_ends]
    return ScenarioResult(
        average_accuracy=_metrics.average_accuracy(matrix),
        forgetting=_metrics.forgetting(matrix),
        backward_transfer=_metrics.backward_transfer(matrix),
        forward_transfer=_metrics.forward_transfer(
            matrix, test_sets.get_chance_levels()
        ),
        accuracy_matrix=matrix,
        accuracy_curve=np.array(curve),
        rows_seen=np.array(rows_seen),
        current_task=np.array(current_task),
        fit_times=fit_times,
        score_times=score_times,
        task_names=test_sets.names,
        estimator=adapter.estimator,
    )


def predict_then_learn(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    batch_size: int = 1,
    label_delay: int = 0,
    verbose: bool | None = None,
) -> PredictThenLearnResult:
    """Predict each batch of a stream before learning from it.

    Every row that arrives after the first labels is a test row once, so nothing is
    held out. This is also called prequential or progressive validation.

    Parameters
    ----------
    estimator : classifier
        Any classifier with `partial_fit`. It is cloned, and given `classes` if
        it needs them.
    X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
        Rows, in the order of arrival.
    y : array-like of shape (n_samples,)
        Labels.
    batch_size : int, default=1
        Rows that are predicted before their labels are revealed.
    label_delay : int, default=0
        How many rows the labels lag behind: a batch is predicted by a model that
        lacks the `label_delay` rows before it. Those at the end are learned last.
    verbose : bool, default=None
        Whether to show a progress bar. By default it appears on a terminal,
        once the run has taken two seconds.

    Returns
    -------
    result : PredictThenLearnResult
        The accuracy, the log loss, the predictions for other metrics, and times.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import MultinomialNB
    >>> from skshrink.evaluation import predict_then_learn
    >>> X, y = load_digits(return_X_y=True)
    >>> predict_then_learn(MultinomialNB(), X, y, batch_size=50)
    PredictThenLearnResult(accuracy=0.8..., log_loss=...)
    """
    table, labels = check_labeled_table(X, y)
    check_scalar(batch_size, "batch_size", Integral, min_val=1)
    check_scalar(label_delay, "label_delay", Integral, min_val=0)
    start = (label_delay // batch_size + 1) * batch_size
    if start >= len(labels):
        raise ValueError(
            f"With batch_size={batch_size} and label_delay={label_delay}, all "
            f"{len(labels)} rows arrive before any label, and none is left to predict."
        )
    classes, class_indices = np.unique(labels, return_inverse=True)
    adapter = ClassifierAdapter(estimator, "partial_fit", classes)
    model, y_true = adapter.estimator, labels[start:].copy()
    has_proba = hasattr(model, "predict_proba")
    proba = np.zeros((len(labels), len(classes) * has_proba))
    predictions, n_learned, fit_time, score_time = [], 0, 0.0, 0.0
    with _track_rows(len(labels), verbose) as advance:
        for rows in gen_batches(len(labels), batch_size):
            if n_learned:
                batch, start_time = take_rows(table, rows), perf_counter()
                predictions.append(model.predict(batch))
                score_time += perf_counter() - start_time
                if has_proba:
                    columns = np.searchsorted(classes, model.classes_)
                    proba[rows, columns] = model.predict_proba(batch)
            n_labeled = rows.stop - label_delay * (rows.stop < len(labels))
            if n_labeled > n_learned:
                labeled, n_learned = slice(n_learned, n_labeled), n_labeled
                batch, start_time = take_rows(table, labeled), perf_counter()
                adapter.learn(batch, labels[labeled])
                fit_time += perf_counter() - start_time
            advance(rows.stop - rows.start, "rows")
    y_pred, y_proba, log_loss = np.concatenate(predictions), None, None
    if has_proba:
        y_proba = proba[start:]
        likelihoods = y_proba[np.arange(len(y_true)), class_indices[start:]]
        log_loss = -float(np.log(likelihoods.clip(np.finfo(float).eps)).mean())
    accuracy = float(np.mean(y_true == y_pred))
    return PredictThenLearnResult(
        accuracy,
        log_loss,
        y_true,
        y_pred,
        y_proba,
        classes,
        fit_time,
        score_time,
        model,
    )


class _TestSets:
    """The test rows of every task, read in one pass over the scenario."""

    def __init__(self, scenario: Sequence[Task], ids_given: bool) -> None:
        self.ids_given = ids_given
        self.names, self.train_sizes, self.labels, self.tests = [], [], [], []
        for task in scenario:
            if len(task.y_train) == 0 or len(task.y_test) == 0:
                raise ValueError(f"Task {task.name!r} needs training and test rows.")
            _, y_train = check_labeled_table(task.X_train, task.y_train)
            self.names.append(str(task.name))
            self.train_sizes.append(len(y_train))
            self.labels.append(np.unique(y_train))
            self.tests.append(check_labeled_table(task.X_test, task.y_test))
        self.classes = np.unique(np.concatenate(self.labels))

    def get_chance_levels(self) -> list[float]:
        return [1 / len(own if self.ids_given else self.classes) for own in self.labels]

    def score(self, adapter: ClassifierAdapter, current: int) -> NDArray:
        accuracy = np.full(len(self.tests), np.nan)
        for index, (X, y) in enumerate(self.tests):
            if not self.ids_given:
                accuracy[index] = np.mean(adapter.estimator.predict(X) == y)
            elif index <= current or not adapter.takes_task:
                predicted = adapter.predict_within(X, index, self.labels[index])
                accuracy[index] = np.mean(predicted == y)
        return accuracy


def _iter_batches(
    task: Task, batch_size: int, n_epochs: int, rng: np.random.RandomState
) -> Iterator[tuple[Any, NDArray]]:
    X, y = as_table(task.X_train), np.ravel(task.y_train)
    for epoch in range(n_epochs):
        order = rng.permutation(len(y)) if epoch else None
        for batch in gen_batches(len(y), batch_size):
            rows = batch if order is None else order[batch]
            yield take_rows(X, rows), y[rows]


@contextmanager
def _track_rows(
    n_rows: int, verbose: bool | None
) -> Iterator[Callable[[int, str], None]]:
    """Yield a function that adds a row count to a progress bar, and labels it."""
    bars = create_progress_bars(transient=verbose is None)
    bar_id = bars.add_task("", total=n_rows)
    is_enabled = bars.console.is_terminal if verbose is None else verbose
    start_time = perf_counter() + (0 if verbose else _PROGRESS_DELAY_SECONDS)

    def advance(row_count: int, description: str) -> None:
        if is_enabled:
            bars.update(bar_id, advance=row_count, description=description)
            if perf_counter() >= start_time:
                bars.start()

    try:
        advance(0, "")
        yield advance
    finally:
        if bars.live.is_started:
            bars.stop()
