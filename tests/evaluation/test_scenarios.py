import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from skshrink.evaluation import (
    permute_features,
    reuse_labels,
    split_by_class,
    split_by_column,
)

# Column 0 numbers the rows, so that each can be traced to its source.
X = np.arange(120)[:, None] + 1000 * np.arange(6.0)
y = np.repeat(np.arange(6), 20)


def source(rows):
    rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
    return rows[:, 0].astype(int)


@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        np.ndarray.tolist,
        sparse.coo_matrix,
        pl.DataFrame,
        lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]),
    ],
)
def test_split_by_class_uses_each_row_once_with_its_label(container):
    scenario = split_by_class(container(X), y, 4, random_state=0)
    assert [task.name for task in scenario] == ["0, 1", "2, 3", "4", "5"]
    used = []
    for task in scenario:
        assert_array_equal(y[source(task.X_train)], task.y_train)
        assert_array_equal(y[source(task.X_test)], task.y_test)
        assert set(np.unique(task.y_test, return_counts=True)[1]) == {5}
        used += [*source(task.X_train), *source(task.X_test)]
    assert sorted(used) == list(range(120))


def test_rows_are_shuffled_reproducibly():
    first, again = (split_by_class(X, y, 2, random_state=0)[0] for _ in range(2))
    assert_array_equal(first.X_train, again.X_train)
    assert (np.diff(first.y_train) < 0).any()


def test_a_given_test_set_is_used_whole():
    (task,) = split_by_class(X[::2], y[::2], 1, test=(X[1::2], y[1::2]))
    assert_array_equal(task.X_test, X[1::2])
    assert sorted(source(task.X_train)) == list(range(0, 120, 2))


def test_a_class_of_one_row_is_learned():
    (task,) = split_by_class(X[:21], y[:21], 1, test=0.9)
    assert 1 in task.y_train


def test_reuse_labels_maps_each_group_onto_the_first():
    names = np.array(list("abcdef"))
    for task in reuse_labels(X, pd.Categorical(names[y]), 3):
        assert_array_equal(task.y_train, names[y[source(task.X_train)] % 2])
        assert_array_equal(task.y_test, names[y[source(task.X_test)] % 2])


def test_one_permutation_serves_training_and_test_rows():
    scenario = permute_features(X, y, 3, random_state=0)
    original, *others = scenario
    assert_array_equal(original.X_train, X[source(original.X_train)])
    orders = [(task.X_train[0] // 1000).astype(int) for task in others]
    assert len({tuple(order) for order in [range(6), *orders]}) == 3
    for task, order in zip(scenario[1:], orders):
        assert_array_equal(task.X_train, original.X_train[:, order])
        assert_array_equal(task.X_test, original.X_test[:, order])


def test_sparse_rows_are_permuted_like_dense_ones():
    dense = permute_features(X, y, 2, random_state=0)[-1]
    task = permute_features(sparse.csr_array(X), y, 2, random_state=0)[-1]
    assert_array_equal(task.X_train.toarray(), dense.X_train)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_date_column_gives_tasks_in_order_of_appearance(library):
    days = np.array(["2020-02-01", "2020-01-01"] * 60, dtype="datetime64[ns]")
    frame = library.DataFrame({"row": X[:, 0], "day": days})
    scenario = split_by_column(frame, y, "day")
    assert [task.name for task in scenario] == ["2020-02-01", "2020-01-01"]
    for parity, task in enumerate(scenario):
        assert list(task.X_train.columns) == ["row"]
        assert (source(task.X_train) % 2 == parity).all()
        assert (np.diff(source(task.X_train)) > 0).all()


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: split_by_class(X, y, 7), "only 6 classes"),
        (lambda: split_by_class(X, y, 0), "n_tasks"),
        (lambda: split_by_class(X, y, 2, test=1.0), "test"),
        (lambda: split_by_class(X, y[1:], 2), "inconsistent"),
        (lambda: split_by_class(X, y + 0.5, 2), "continuous"),
        (lambda: split_by_column(X, y, "day"), "no column named 'day'"),
        (lambda: split_by_column(X, y, np.arange(120)), "none to score on"),
        (lambda: split_by_column(X, y, [1.0] * 119 + [np.nan]), "row 119 is missing"),
        (lambda: split_by_column(X, y, pd.array([None] + [1] * 119)), "row 0 is"),
    ],
)
def test_bad_requests_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
