"""Ways to cut one labelled data set into a sequence of tasks."""

from collections.abc import Hashable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import (
    check_array,
    check_consistent_length,
    check_random_state,
    check_scalar,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from .._base.dataframes import (
    as_table,
    get_column_names,
    take_columns,
    take_rows,
    to_array,
    to_numeric_matrix,
)
from .._base.labels import check_labels

Seed = int | np.random.RandomState | None


class Task(NamedTuple):
    """One stage of a stream. A scenario is any sequence of these.

    Attributes
    ----------
    name : str
        What displays call the task.
    X_train : array-like of shape (n_train, n_features)
        Rows to learn, in the order in which they arrive.
    y_train : ndarray of shape (n_train,)
        Their labels.
    X_test : array-like of shape (n_test, n_features)
        Rows to score on.
    y_test : ndarray of shape (n_test,)
        Their labels.

    Examples
    --------
    >>> import numpy as np
    >>> from skshrink.evaluation import Task
    >>> X, y = np.eye(4), np.array([0, 1, 0, 1])
    >>> Task("spring", X[:2], y[:2], X[2:], y[2:]).name
    'spring'
    """

    name: str
    X_train: Any
    y_train: NDArray
    X_test: Any
    y_test: NDArray


def split_by_class(
    X: ArrayLike,
    y: ArrayLike,
    n_tasks: int,
    *,
    test: float | tuple[ArrayLike, ArrayLike] = 0.25,
    random_state: Seed = None,
) -> list[Task]:
    """Make a task of each consecutive group of classes.

    Parameters
    ----------
    X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
        Rows. They are shuffled within each task.
    y : array-like of shape (n_samples,)
        Labels. Classes are grouped in sorted order.
    n_tasks : int
        Number of tasks. If the classes do not divide evenly, the first tasks
        get one more.
    test : float or tuple of (X_test, y_test), default=0.25
        The share of each class to hold out for scoring, or a test set.
    random_state : int, RandomState instance or None, default=None
        Seeds the held-out share and the order of the rows.

    Returns
    -------
    scenario : list of Task
        The tasks, in order.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skshrink.evaluation import split_by_class
    >>> X, y = load_digits(return_X_y=True)
    >>> [task.name for task in split_by_class(X, y, n_tasks=3)]
    ['0 to 3', '4, 5, 6', '7, 8, 9']
    """
    data = _shuffled_split(X, y, test, check_random_state(random_state))
    return [_keep_classes(data, group) for group in _class_groups(data, n_tasks)]


def reuse_labels(
    X: ArrayLike,
    y: ArrayLike,
    n_tasks: int = 2,
    *,
    test: float | tuple[ArrayLike, ArrayLike] = 0.25,
    random_state: Seed = None,
) -> list[Task]:
    """Split by class, and give every task the labels of the first.

    With ten digits and two tasks, 5 to 9 are relabelled 0 to 4: the labels stay
    while their inputs move.

    Parameters
    ----------
    X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
        Rows. They are shuffled within each task.
    y : array-like of shape (n_samples,)
        Labels. Classes are grouped in sorted order.
    n_tasks : int, default=2
        Number of tasks.
    test : float or tuple of (X_test, y_test), default=0.25
        The share of each class to hold out for scoring, or a test set.
    random_state : int, RandomState instance or None, default=None
        Seeds the held-out share and the order of the rows.

    Returns
    -------
    scenario : list of Task
        The tasks, named for their original classes.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skshrink.evaluation import reuse_labels
    >>> first, second = reuse_labels(*load_digits(return_X_y=True))
    >>> second.name, sorted(set(second.y_train.tolist()))
    ('5 to 9', [0, 1, 2, 3, 4])
    """
    data = _shuffled_split(X, y, test, check_random_state(random_state))
    groups = _class_groups(data, n_tasks)
    scenario = []
    for group in groups:
        task = _keep_classes(data, group)
        y_train = groups[0][np.searchsorted(group, task.y_train)]
        y_test = groups[0][np.searchsorted(group, task.y_test)]
        scenario.append(task._replace(y_train=y_train, y_test=y_test))
    return scenario


def permute_features(
    X: ArrayLike,
    y: ArrayLike,
    n_tasks: int,
    *,
    test: float | tuple[ArrayLike, ArrayLike] = 0.25,
    random_state: Seed = None,
) -> Sequence[Task]:
    """Repeat the whole data set, with its columns in a new order each time.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        Numeric rows. They are shuffled, and column names are dropped.
    y : array-like of shape (n_samples,)
        Labels, shared by all tasks.
    n_tasks : int
        Number of tasks. The first keeps the original order of the columns.
    test : float or tuple of (X_test, y_test), default=0.25
        The share of each class to hold out for scoring, or a test set.
    random_state : int, RandomState instance or None, default=None
        Seeds the held-out share, the order of the rows and the permutations.

    Returns
    -------
    scenario : sequence of Task
        The tasks. Each is built when it is asked for, so the training rows are
        not held `n_tasks` times.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skshrink.evaluation import permute_features
    >>> X, y = load_digits(return_X_y=True)
    >>> [task.name for task in permute_features(X, y, n_tasks=3)]
    ['original', 'permutation 1', 'permutation 2']
    """
    check_scalar(n_tasks, "n_tasks", Integral, min_val=1)
    rng = check_random_state(random_state)
    data = _shuffled_split(X, y, test, rng)
    data = data._replace(
        X_train=_to_matrix(data.X_train),
        X_test=_to_matrix(data.X_test),
    )
    n_features = data.X_train.shape[1]
    orders = [rng.permutation(n_features) for _ in range(n_tasks - 1)]
    return _PermutedTasks(data, [np.arange(n_features), *orders])


def split_by_column(
    X: ArrayLike,
    y: ArrayLike,
    column: ArrayLike | Hashable,
    *,
    test: float = 0.25,
    random_state: Seed = None,
) -> list[Task]:
    """Make a task of each value of a column, such as a batch or a date.

    Parameters
    ----------
    X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
        Rows. They keep their order within each task.
    y : array-like of shape (n_samples,)
        Labels.
    column : array-like of shape (n_samples,), or a column name
        The task of each row. A named column of a DataFrame is removed from the
        features.
    test : float, default=0.25
        The share of each class of each task to hold out for scoring.
    random_state : int, RandomState instance or None, default=None
        Seeds the held-out share.

    Returns
    -------
    scenario : list of Task
        The tasks, in the order in which their values first appear.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skshrink.evaluation import split_by_column
    >>> X, y = load_iris(return_X_y=True)
    >>> [task.name for task in split_by_column(X, y, ["May", "June"] * 75)]
    ['May', 'June']
    """
    table, labels = check_labeled_table(X, y)
    if np.ndim(column) == 0:  # type: ignore[arg-type]
        names = get_column_names(table) or ()
        if column not in names:
            raise ValueError(
                f"X has no column named {column!r}. Pass a DataFrame that has one, "
                "or pass the task of each row as an array."
            )
        others = [index for index, name in enumerate(names) if name != column]
        column = take_columns(table, names.index(column))
        table = take_columns(table, others)
    values = column_or_1d(to_array(column, "column"))
    if values.dtype.kind == "M":
        values = np.datetime_as_string(values, unit="auto")
    check_consistent_length(labels, values)

    rows_of: dict[str, list[int]] = {}
    for row, value in enumerate(values):
        rows_of.setdefault(str(value), []).append(row)
    rng = check_random_state(random_state)
    scenario = []
    for name, rows in rows_of.items():
        if name in {"None", "nan", "NaT", "<NA>"}:
            raise ValueError(f"The task of row {rows[0]} is missing.")
        task = _hold_out(take_rows(table, np.array(rows)), labels[rows], test, rng)
        scenario.append(_checked(task._replace(name=name)))
    return scenario


def check_labeled_table(X: ArrayLike, y: ArrayLike) -> tuple[Any, NDArray]:
    """Return X ready for `take_rows`, and y as a matching array of class labels."""
    table, labels = as_table(X), column_or_1d(to_array(y, "y"))
    check_labels(labels)
    check_consistent_length(table, labels)
    check_classification_targets(labels)
    return table, labels


class _PermutedTasks(Sequence[Task]):
    def __init__(self, data: Task, orders: list[NDArray]) -> None:
        self._data = data
        self._orders = orders

    def __len__(self) -> int:
        return len(self._orders)

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> list[Task]: ...
    def __getitem__(self, index: int | slice) -> Task | list[Task]:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[i] for i in position]
        order = self._orders[position]
        return self._data._replace(
            name=f"permutation {position}" if position else "original",
            X_train=_take_columns(self._data.X_train, order),
            X_test=_take_columns(self._data.X_test, order),
        )


def _to_matrix(X: Any) -> Any:
    if names := get_column_names(X):
        X = to_numeric_matrix(X, names)
    return check_array(X, accept_sparse="csr")


def _take_columns(X: Any, order: NDArray) -> Any:
    # X[:, order] comes back in Fortran order, where batches of rows are slow to read.
    return X.take(order, axis=1) if isinstance(X, np.ndarray) else X[:, order]


def _select(data: Task, train: NDArray, test: NDArray) -> Task:
    return Task(
        data.name,
        take_rows(data.X_train, train),
        data.y_train[train],
        take_rows(data.X_test, test),
        data.y_test[test],
    )


def _hold_out(X: Any, y: NDArray, share: Any, rng: np.random.RandomState) -> Task:
    """Split by class, leaving every class a row to train on however rare it is."""
    check_scalar(
        share, "test", Real, min_val=0, max_val=1, include_boundaries="neither"
    )
    _, class_indices, counts = np.unique(y, return_inverse=True, return_counts=True)
    held = np.zeros(len(y), dtype=bool)
    for rows in np.split(
        np.argsort(class_indices, kind="stable"), np.cumsum(counts)[:-1]
    ):
        n_held = min(round(share * len(rows)), len(rows) - 1)
        held[rng.choice(rows, n_held, replace=False)] = True
    return _select(Task("", X, y, X, y), np.flatnonzero(~held), np.flatnonzero(held))


def _shuffled_split(
    X: ArrayLike, y: ArrayLike, test: Any, rng: np.random.RandomState
) -> Task:
    if isinstance(test, tuple | list):
        data = Task("", *check_labeled_table(X, y), *check_labeled_table(*test))
    else:
        data = _hold_out(*check_labeled_table(X, y), test, rng)
    order = rng.permutation(len(data.y_train))
    return data._replace(
        X_train=take_rows(data.X_train, order), y_train=data.y_train[order]
    )


def _class_groups(data: Task, n_tasks: int) -> list[NDArray]:
    classes = np.unique(data.y_train)
    check_scalar(n_tasks, "n_tasks", Integral, min_val=1)
    if n_tasks > len(classes):
        raise ValueError(f"n_tasks={n_tasks}, but y has only {len(classes)} classes.")
    return np.array_split(classes, n_tasks)


def _keep_classes(data: Task, classes: NDArray) -> Task:
    train = np.flatnonzero(np.isin(data.y_train, classes))
    test = np.flatnonzero(np.isin(data.y_test, classes))
    few = len(classes) <= 3
    name = ", ".join(map(str, classes)) if few else f"{classes[0]} to {classes[-1]}"
    return _checked(_select(data, train, test)._replace(name=name))


def _checked(task: Task) -> Task:
    if len(task.y_test) == 0:
        raise ValueError(
            f"Task {task.name!r} has {len(task.y_train)} rows to learn and none to "
            "score on. Use fewer, larger tasks or a larger test share."
        )
    return task
