"""Task ids and boundaries, through the cheapest classifier that has them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skshrink.baselines import CompetitiveMLPClassifier

X, y = np.arange(4.0)[:, None], np.array([0, 1, 2, 3])


def make_model():
    return CompetitiveMLPClassifier((), max_iter=1, random_state=0)


def learn_stream(labels, size):
    model = make_model()
    for start in range(0, len(labels), size):
        batch = labels[start : start + size]
        model.partial_fit(np.zeros((len(batch), 1)), batch)
    return model


def get_label_sets(model):
    proba = [model.predict_proba([[0.0]], task=task)[0] for task in model.tasks_]
    return [model.classes_[row > 0].tolist() for row in proba]


@pytest.mark.parametrize(
    "task, ids",
    [
        (None, [0]),
        ("abcd", ["abcd"]),
        ((1, 2, 3, 4), [(1, 2, 3, 4)]),
        (np.int64(7), [7]),
        (range(4), [0, 1, 2, 3]),
        (["b", "b", 1, ("a", 2)], ["b", 1, ("a", 2)]),
        (np.array([[5], [5], [2], [2]]), [5, 2]),
        (pd.Series(list("baab"), index=[9, 8, 7, 6], dtype="category"), ["b", "a"]),
    ],
)
def test_any_hashable_is_an_id(task, ids):
    model = make_model().fit(X, y, task=task)
    assert model.tasks_ == ids
    assert [type(task_id) for task_id in model.tasks_] == [type(i) for i in ids]
    assert model.predict(X, task=task).shape == (4,)


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_a_time_finds_its_task_whatever_its_unit_and_library(unit):
    day, span = (
        np.datetime64("2024-01-02", unit),
        np.timedelta64(1, "D").astype(f"m8[{unit}]"),
    )
    model = make_model().fit(X, y, task=[day, day, span, span])
    for same in (
        pd.Timestamp(day),
        pd.Timestamp(day).to_pydatetime(),
        day.astype("M8[h]"),
    ):
        assert set(model.predict(X, task=same)) <= {0, 1}
    assert set(model.predict(X, task=pd.Timedelta(days=1))) <= {2, 3}
    with pytest.raises(ValueError, match="Unknown task"):
        model.predict(X, task=pd.Timestamp(day) + pd.Timedelta(1, "ns"))


def test_dates_are_found_in_any_form():
    days = pd.to_datetime(["2024-01-01"] * 2 + ["2024-01-02"] * 2)
    model = make_model().fit(X, y, task=pd.Series(days))
    for day in (days[2], np.datetime64("2024-01-02"), list(days[2:]) * 2):
        assert set(model.predict(X, task=day)) <= {2, 3}


@pytest.mark.parametrize(
    "task, message",
    [
        ([0, 1], "2 ids and X has 4 rows"),
        (np.zeros((4, 2)), "shape"),
        ({"a": 1}, "hashable"),
        ([[0]] * 4, "hashable"),
        ([0, 0, 1, None], "missing id"),
        (np.array([0, 0, 1, np.nan]), "missing id"),
        ([0, 0, 1, pd.NA], "missing id"),
    ],
)
def test_invalid_ids_raise_and_change_nothing(task, message):
    model = make_model().fit(X[:2], y[:2])
    with pytest.raises(ValueError, match=message):
        model.partial_fit(X, y, task=task)
    assert model.tasks_ == [0]
    assert_array_equal(model.classes_, [0, 1])


def test_an_unknown_id_lists_the_known_ones():
    model = make_model().fit(X, y, task=["a", "a", "b", "b"])
    with pytest.raises(ValueError, match=r"Unknown task 'c'.*\['a', 'b'\]"):
        model.predict(X, task="c")


def test_an_id_for_every_row_raises():
    with pytest.raises(ValueError, match="limit is 10,000"):
        make_model().fit(np.zeros((10_001, 1)), np.zeros(10_001), task=range(10_001))


def test_automatic_ids_avoid_the_given_ones():
    assert make_model().fit_task(X, y, task=1).fit_task(X, y).tasks_ == [1, 2]


@pytest.mark.parametrize("task", [None, "a", ["a", "a", "b", "b"]])
def test_loss_curve_accumulates_over_partial_fit_calls(task):
    model = make_model().set_params(max_iter=3).fit(X, y)
    before = model.loss_curve_
    for _ in range(5):
        model.partial_fit(X, y, task=task)
    assert (len(before), len(model.loss_curve_), model.n_iter_) == (3, 8, 1)
    assert model.loss_curve_[:3] == before
    assert len(model.fit_task(X, y).loss_curve_) == model.n_iter_ == 3


def test_rows_of_no_weight_open_no_task():
    model = make_model().fit(X, y, sample_weight=[1, 1, 0, 0], task=[0, 0, 1, 1])
    model.partial_fit(X[:0], y[:0], task="empty").partial_fit(X[:0], y[:0])
    assert model.tasks_ == [0]
    assert model.n_iter_ == 1


@given(
    seed=st.integers(0, 10**6),
    n_classes=st.sampled_from([2, 10, 300]),
    skew=st.sampled_from([0, 2]),
    size=st.sampled_from([1, 3, 100]),
)
def test_a_shuffled_stream_stays_one_task(seed, n_classes, skew, size):
    frequencies = 1 / np.arange(1.0, n_classes + 1) ** skew
    rng = np.random.default_rng(seed)
    labels = rng.choice(n_classes, 150 + 5 * size, p=frequencies / frequencies.sum())
    assert learn_stream(labels, size).tasks_ == [0]


@given(
    seed=st.integers(0, 10**6),
    at_a_time=st.sampled_from([1, 2, 5]),
    size=st.sampled_from([1, 7, 70]),
)
def test_a_class_ordered_stream_opens_a_task_for_each_group(seed, at_a_time, size):
    groups = np.arange(3 * at_a_time).reshape(3, -1)
    rng = np.random.default_rng(seed)
    labels = np.concatenate([rng.choice(group, 100) for group in groups])
    assert get_label_sets(learn_stream(labels, size)) == groups.tolist()


def test_a_blurred_boundary_opens_a_task_and_old_labels_keep_their_task():
    rng = np.random.default_rng(0)
    labels = np.concatenate([rng.choice(2, 300), rng.choice(4, 200), rng.choice(2, 50)])
    assert get_label_sets(learn_stream(labels, 10)) == [[0, 1], [2, 3]]


def test_a_rare_late_label_joins_the_running_task():
    labels = np.insert(np.arange(400) % 2, 200, 2)
    assert get_label_sets(learn_stream(labels, 10)) == [[0, 1, 2]]


@pytest.mark.parametrize("size", [1, 20, 200])
@pytest.mark.parametrize("n_mislabeled", [3, 30])
def test_labels_that_had_only_mislabeled_rows_still_open_a_task(size, n_mislabeled):
    rng = np.random.default_rng(0)
    labels = np.concatenate([first + rng.choice(2, 400) for first in (0, 2, 4)])
    labels[rng.choice(300, n_mislabeled, replace=False)] = (
        2 + np.arange(n_mislabeled) % 4
    )
    assert get_label_sets(learn_stream(labels, size))[-2:] == [[2, 3], [4, 5]]


@pytest.mark.parametrize("size", [10, 200])
@pytest.mark.parametrize("skew", [0, 1])
def test_a_thousand_shuffled_classes_stay_one_task(size, skew):
    frequencies = 1 / np.arange(1.0, 1001) ** skew
    labels = np.random.default_rng(0).choice(
        1000, 6000, p=frequencies / frequencies.sum()
    )
    assert learn_stream(labels, size).tasks_ == [0]


@pytest.mark.parametrize("n_classes, size", [(100, 30), (100, 100), (1000, 500)])
@pytest.mark.parametrize("seed", range(3))
def test_a_shuffled_set_of_many_small_classes_stays_one_task(n_classes, size, seed):
    labels = np.random.default_rng(seed).permutation(10 * n_classes) % n_classes
    assert learn_stream(labels, size).tasks_ == [0]
