"""PCP on difficult streams: wrong labels, class order, outliers and missing values."""

from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split

from skshrink import ClusterSelectClassifier, PCPClassifier
from skshrink._base.batch import LabeledBatch
from skshrink._mixture.validation import compute_keys

X, X_TEST, y, Y_TEST = train_test_split(
    *load_digits(return_X_y=True), random_state=0, stratify=load_digits().target
)
BY_CLASS = np.argsort(y, kind="stable")
with_and_without_id = pytest.mark.parametrize("task", ["a", None])


def learn_stream(rows, labels, batch_size=50, model=None, **params):
    model = model or PCPClassifier(random_state=0)
    for start in range(0, len(labels), batch_size):
        batch = slice(start, start + batch_size)
        model.partial_fit(rows[batch], labels[batch], **params)
    return model


def make_eight_classes(n_rows):
    return make_classification(
        n_rows, 12, n_informative=8, n_classes=8, n_clusters_per_class=1, random_state=0
    )


def make_disordered_stream(kind):
    rng, order, labels = np.random.default_rng(0), BY_CLASS, y.copy()
    if kind == "wrong labels":
        labels[rng.choice(BY_CLASS[:100], 8, replace=False)] = np.arange(2, 10)
    elif kind == "mixed start":
        order = np.r_[np.arange(30), 30 + np.argsort(y[30:], kind="stable")]
    elif kind == "blurred":
        order = np.argsort(y + rng.normal(size=len(y)))
    elif kind == "returning":
        order = np.r_[BY_CLASS[::2], BY_CLASS[1::2]]
    return X[order], labels[order]


@pytest.mark.parametrize(
    "kind", ["wrong labels", "mixed start", "blurred", "returning"]
)
def test_wrong_task_boundaries_cost_little(kind):
    model = learn_stream(*make_disordered_stream(kind))
    assert model.score(X_TEST, Y_TEST) > 0.96
    assert len(model.tasks_) >= 4


def test_without_ids_the_clusters_are_those_of_cluster_select():
    rows, labels = make_eight_classes(5000)
    order = np.argsort(labels + np.random.default_rng(0).normal(size=5000))
    actual, expected = (
        learn_stream(rows[order], labels[order], 200, model)._stream
        for model in (
            PCPClassifier((8,), random_state=0),
            ClusterSelectClassifier(random_state=0),
        )
    )
    assert_allclose(
        actual.complete_scorer.clusters.means, expected.complete_scorer.clusters.means
    )


@pytest.mark.parametrize("task", [None, "a"])
def test_a_network_that_memorizes_noise_gets_no_weight(task):
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(1500, 40)), rng.integers(2, size=1500)
    model = learn_stream(rows, labels, 100, task=task)
    assert model.score(rows, labels, task=model.tasks_[0]) > 0.7
    assert model._stream.scorer.calibration.final.weights["tasks"] < 0.2


def test_a_network_more_accurate_than_the_clusters_decides():
    rows = np.random.default_rng(0).normal(size=(14_000, 130))
    labels = rows[:, 0] * rows[:, 1] > 0
    model, test = (
        learn_stream(rows[:12_000], labels[:12_000], 200),
        (rows[12_000:], labels[12_000:]),
    )
    assert model.score(*test) > max(model.score(*test, task=0) - 0.02, 0.8)


def test_a_task_in_class_order_is_learned():
    model = learn_stream(X[BY_CLASS], y[BY_CLASS], task="a")
    assert model.score(X_TEST, Y_TEST, task="a") > 0.96


@pytest.mark.parametrize("max_held_out", [0, 2048])
@pytest.mark.parametrize("copies", [1, 3])  # full covariances, and subspaces
def test_a_task_that_comes_back_with_new_classes_keeps_the_old(max_held_out, copies):
    rows, test = np.tile(X, copies), np.tile(X_TEST, copies)
    model = PCPClassifier((64,), max_held_out=max_held_out, random_state=0)
    model.fit_task(rows[y < 7], y[y < 7], task="a")
    learn_stream(rows[y >= 7], y[y >= 7], model=model, task="a")
    assert model.score(test, Y_TEST, task="a") > 0.9


@with_and_without_id
def test_an_outlier_row_in_the_first_batch(task):
    rows = X.copy()
    rows[3] = 1e12
    assert learn_stream(rows, y, 100, task=task).score(X_TEST, Y_TEST, task=task) > 0.95


@with_and_without_id
@pytest.mark.parametrize("before", [1e-6, np.nan])
def test_a_variance_shift_in_a_constant_or_missing_column(task, before):
    rows, labels = make_eight_classes(4000)
    noise = np.random.default_rng(0).normal(size=4000)
    rows = np.c_[rows, noise * np.where(np.arange(4000) < 2500, before, 1)]
    shifted, without = (
        learn_stream(A[:3000], labels[:3000], 100, task=task).score(
            A[3000:], labels[3000:], task=task
        )
        for A in (rows, rows[:, :-1])
    )
    assert shifted > without - 0.025


@with_and_without_id
@pytest.mark.parametrize("batch_size", [200, None])
def test_probability_is_monotone_in_large_values(task, batch_size):
    rng = np.random.default_rng(0)
    labels, rows = rng.random(3000) < 0.05, rng.normal(size=(3000, 4))
    rows[:, 0] += 10 * labels
    model = PCPClassifier((64,), random_state=0)
    if batch_size:
        learn_stream(rows, labels, batch_size, model, task=task)
    else:
        model.fit(rows, labels, task=task)
    probes = np.outer([20, 60, 1000, 1e12], [1, 0, 0, 0])
    assert model.predict_proba(probes, task=task)[:, 1].min() > 0.9


@with_and_without_id
def test_sentinels_cost_less_than_a_point(task):
    rows, labels = make_eight_classes(6000)
    is_sentinel = np.random.default_rng(0).random(rows.shape) < 0.002
    clean, actual = (
        learn_stream(A[:4000], labels[:4000], 200, task=task).score(
            A[4000:], labels[4000:], task=task
        )
        for A in (rows, np.where(is_sentinel, -99_999, rows))
    )
    assert actual > clean - 0.01


def test_a_class_of_extreme_values_is_learned_within_its_task():
    rng = np.random.default_rng(0)
    labels, rows = rng.random(5000) < 0.1, rng.normal(size=(5000, 6))
    rows[labels, rng.integers(6, size=labels.sum())] += rng.uniform(
        1e3, 2e3, labels.sum()
    )
    model = learn_stream(rows[:4000], labels[:4000], 200, task="a")
    assert model.score(rows[4000:], labels[4000:], task="a") > 0.99


@pytest.mark.parametrize("batch_size", [1, 100])
def test_no_cell_of_discrete_rows_is_held_out(batch_size):
    cells = np.indices((4, 4)).reshape(2, -1).T
    batches = (
        LabeledBatch(cells + shift, *np.ones((2, 16), int)) for shift in count(0.0)
    )
    cells = next(each.rows for each in batches if compute_keys(each).min() < 1 / 32)
    indices = np.random.default_rng(0).integers(16, size=1200)
    model = learn_stream(cells[indices], indices, batch_size, task="a")
    assert model._state.tasks[0].max_key == 0
    assert model.score(cells, np.arange(16), task="a") == 1


def test_a_very_rare_class_is_learned_within_its_task():
    rng, labels = np.random.default_rng(0), np.arange(10_000) % 500 == 499
    rows = rng.normal(size=(10_000, 4))
    model = learn_stream(rows + np.outer(labels, [6, 0, 0, 0]), labels, 200, task="a")
    assert model.predict(rows + np.eye(4)[0] * 6, task="a").mean() > 0.9
    assert model.predict(rows, task="a").mean() < 0.001


@with_and_without_id
def test_missing_values_cost_less_than_under_a_median_imputer(task):
    rng = np.random.default_rng(0)
    incomplete = [np.where(rng.random(A.shape) < 0.3, np.nan, A) for A in (X, X_TEST)]
    imputed_rows = [
        np.where(np.isnan(A), np.nanmedian(incomplete[0], axis=0), A)
        for A in incomplete
    ]
    actual, imputed = (
        learn_stream(rows, y, 100, task=task).score(test, Y_TEST, task=task)
        for rows, test in (incomplete, imputed_rows)
    )
    assert actual > imputed


def test_clusters_sample_a_long_easy_stream_of_wide_rows_and_keep_its_priors():
    rng = np.random.default_rng(0)
    labels = rng.random(14_000) < 0.1
    rows = rng.normal(size=(14_000, 128)).astype(np.float32) + 0.5 * labels[:, None]
    model = learn_stream(rows, labels, 200, PCPClassifier((16,), random_state=0))
    assert model._stream.clock < 11_000
    assert_allclose(
        model._stream.complete_scorer.clusters.class_weights,
        np.bincount(labels),
        rtol=0.1,
    )
    assert model.score(rows, labels) > 0.99


def test_rows_of_little_weight_are_seldom_rehearsed():
    wrong = np.arange(len(y)) % 2 == 1
    labels, model = np.where(wrong, 9 - y, y), PCPClassifier(random_state=0)
    for rows in np.array_split(np.arange(len(y)), 13):
        weights = np.where(wrong[rows], 1e-6, 1)
        model.partial_fit(X[rows], labels[rows], sample_weight=weights, task="a")
    assert model.score(X_TEST, Y_TEST, task="a") > 0.9


def test_a_hundred_shuffled_classes_of_ten_rows():
    rng, labels = np.random.default_rng(0), np.tile(np.arange(100), 10)
    centers = rng.normal(size=(100, 32))
    rows, test = (centers[labels] + 0.8 * rng.normal(size=(1000, 32)) for _ in range(2))
    order = rng.permutation(1000)
    model = learn_stream(rows[order], labels[order], 100)
    assert model.tasks_ == [0]
    assert model.score(test, labels) > 0.97
