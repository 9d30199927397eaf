"""PCP in service: unknown rows, changing classes and tasks, and when training stops."""

import gc
import pickle
import warnings
import weakref
from copy import deepcopy

import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from skshrink import OnlineShrinkageCovariance, PCPClassifier, make_stream_pipeline

X, y = load_digits(return_X_y=True)
X = np.tile(X, 3).astype(np.float32)  # wide enough for tasks to share directions
TRAIN, TEST = (y < 6) & (np.arange(len(y)) % 2 == 0), np.arange(len(y)) % 2 == 1
KNOWN = TEST & (y < 6)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make_model(**params):
    defaults = {"hidden_layer_sizes": (192,), "max_iter": 20, "random_state": 0}
    return PCPClassifier(**defaults | params)


@pytest.fixture(scope="module")
def trained():
    return make_model().fit(X[TRAIN], y[TRAIN], task=y[TRAIN] // 2)


@pytest.fixture
def model(trained):
    return deepcopy(trained)


def predict_task_proba(model, task):
    return model.predict_proba(X[:50], task=task)[:, model.classes_ // 2 == task]


def test_unknown_classes_score_low(model):
    assert roc_auc_score(y[TEST] < 6, model.score_samples(X[TEST])) > 0.93
    assert 0.01 < np.mean(model.typicality(X[KNOWN]) < 0.05) < 0.12


def test_without_validation_rows_there_is_no_typicality():
    model = make_model(max_held_out=0).fit(X[TRAIN], y[TRAIN], task=y[TRAIN] // 2)
    assert model.score(X[KNOWN], y[KNOWN]) > 0.95
    assert X[TRAIN][9].tobytes() not in pickle.dumps(model)
    with pytest.raises(ValueError, match="max_held_out"):
        model.typicality(X)


@pytest.mark.parametrize("batch_size", [2, 30, 600])
@pytest.mark.parametrize("task", [None, "a"])
def test_with_max_held_out_zero_no_row_outlives_a_call(batch_size, task):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 0, 2], [150, 150, 295, 5])
    labels[:300] = rng.permutation(labels[:300])
    rows = rng.normal(size=(600, 8)) + 4 * np.eye(8)[labels]
    rows[400::70, 5] = 20  # which starts a test for a variance shift
    model = make_model(hidden_layer_sizes=64, max_held_out=0)
    for stop in range(batch_size, 601, batch_size):
        batch = slice(stop - batch_size, stop)
        model.partial_fit(rows[batch], labels[batch], task=task)
        if stop % 30 == 0:
            saved = pickle.dumps(model)
            assert not any(row.tobytes() in saved for row in rows[:stop])
    assert model.score(rows, labels, task=task) > 0.95


@pytest.mark.parametrize("batch_size", [1, 7])
def test_with_max_held_out_zero_tasks_are_still_found_and_learned(batch_size):
    labels = np.arange(280) % 2 + 2 * (np.arange(280) >= 140)
    rows = np.random.default_rng(0).normal(size=(280, 4)) + 5 * np.eye(4)[labels]
    model = make_model(hidden_layer_sizes=32, max_held_out=0)
    for batch in np.split(np.arange(280), 280 // batch_size):
        model.partial_fit(rows[batch], labels[batch])
    assert model.tasks_ == [0, 1]
    assert model.score(rows, labels, task=labels // 2) > 0.95


def test_a_deferred_refit_holds_no_earlier_state():
    model, references = make_model(hidden_layer_sizes=8), []
    for rows in np.array_split(np.arange(len(y)), 12):
        model.partial_fit(X[rows], y[rows])
        references += map(weakref.ref, (model._stream, model._state.streams[0]))
    gc.collect()
    assert [reference() for reference in references[:-2]] == [None] * 22


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.partial_fit(X[y > 5], y[y > 5]),
        lambda model: model.partial_fit(X[y > 5], y[y > 5], task="new"),
        lambda model: model.fit_task(X[y > 5], y[y > 5]),
        lambda model: model.drop_task(0),
        lambda model: model.rename_classes({1: 0}),
    ],
)
def test_after_the_first_read_predict_never_refits(model, change, monkeypatch):
    model.predict(X[:1])
    change(model)
    monkeypatch.setattr("skshrink._mixture.refit.calibrate", pytest.fail)
    assert model.predict(X[y == 3])[0] == 3


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (2, 0), (1, 2)])
def test_dropping_a_task_leaves_the_others_bit_for_bit(model, order):
    assert model._state.tasks[2].dependencies == (0, 1) or model._state.tasks[
        2
    ].dependencies == (0,)
    before = {task: predict_task_proba(model, task) for task in model.tasks_}
    for dropped in order:
        model = pickle.loads(pickle.dumps(model.drop_task(dropped)))
        del before[dropped]
        assert model.tasks_ == list(before)
        assert set(model.classes_ // 2) == set(before)
        for task, expected in before.items():
            assert_array_equal(predict_task_proba(model, task), expected)
        kept = TEST & np.isin(y, model.classes_)
        assert model.score(X[kept], y[kept]) > 0.97
    model.fit_task(X[y > 7], y[y > 7], task=4)
    directions = model.components_[0]
    assert_allclose(directions @ directions.T, np.eye(len(directions)), atol=1e-4)
    assert model.score(X[y > 7], y[y > 7]) > 0.95


def test_a_dropped_task_leaves_no_row_and_no_unread_weight(model):
    n_parameters, free = model.n_parameters_, model.n_free_directions_
    rows = X[y > 7][:100]
    model.partial_fit(rows, y[y > 7][:100], task="brief").fit_task(X[y == 7], y[y == 7])
    model.drop_task("brief").drop_task(model.tasks_[-1])
    saved = pickle.dumps(model)
    assert not any(row.tobytes() in saved for row in rows)
    assert (model.n_parameters_, model.n_free_directions_) == (n_parameters, free)


def test_a_label_that_another_task_has_moves_to_that_task(model):
    model.fit_task(X[y == 1], y[y == 1], task="again").drop_task("again")
    model.partial_fit(X[y == 1], y[y == 1])
    assert model.tasks_ == [0, 1, 2]
    assert model.score(X[KNOWN], y[KNOWN]) > 0.97


def test_rows_that_came_with_an_id_stay_with_it_when_their_label_moves_on(model):
    rows = np.r_[X[y == 6], X[y == 7][:5]]
    model.partial_fit(rows, [6] * (len(rows) - 5) + [7] * 5, task="mine")
    model.partial_fit(X[KNOWN], y[KNOWN])
    for batch in np.array_split(X[y == 7][5:], 3):
        model.partial_fit(batch, [7] * len(batch))
    saved = pickle.dumps(model.drop_task("mine"))
    assert not any(row.tobytes() in saved for row in rows)
    assert model.score(X[y == 7], y[y == 7]) > 0.9


def test_an_invalid_drop_changes_nothing(model):
    before = joblib.hash(model.drop_task(0).drop_task(1))
    for task, message in [(0, "Unknown task"), (2, "only task")]:
        with pytest.raises(ValueError, match=message):
            model.drop_task(task)
    assert joblib.hash(model) == before


def test_renaming_changes_only_the_names(model):
    before = model.predict_proba(X), model.predict_proba(X, task=1)
    model.rename_classes({label: 5 - label for label in range(6)})
    assert_array_equal(model.predict_proba(X)[:, ::-1], before[0])
    assert_array_equal(model.predict_proba(X, task=1)[:, ::-1], before[1])


@pytest.mark.parametrize("joined", [{1: 0}, {2: 0}, {1: 0, 2: 0, 3: 0}])
def test_merged_classes_add_up_and_resume_learning(model, joined):
    before, labels = (
        predict_task_proba(model, 2),
        np.array([joined.get(k, k) for k in y]),
    )
    model.rename_classes(joined)
    assert_array_equal(predict_task_proba(model, 2), before)
    for _ in range(2):
        assert_allclose(model.predict_proba(X, task=0).sum(axis=1), 1, rtol=1e-5)
        assert model.score(X[KNOWN], labels[KNOWN]) > 0.97
        assert model.score(X[KNOWN], labels[KNOWN], task=y[KNOWN] // 2) > 0.97
        model.partial_fit(X[TRAIN], labels[TRAIN], task=y[TRAIN] // 2)


def test_rows_buffered_for_a_boundary_survive_changes(model):
    model.partial_fit(X[y == 9][:5], [9] * 5).drop_task(0).rename_classes({3: 2})
    model.partial_fit(X[y == 9][5:], y[y == 9][5:])
    assert_array_equal(model.classes_, [2, 4, 5, 9])
    assert model.score(X[y == 9], y[y == 9]) > 0.95


@pytest.mark.parametrize("task", [0, None])
def test_class_weight_multiplies_the_odds_without_relearning(task):
    rows, labels = make_blobs([900, 100], centers=[[0, 0], [1, 1]], random_state=0)
    model = make_model().fit(rows, labels)

    def compute_log_odds(class_weight):
        model.set_params(class_weight=class_weight)
        return np.diff(model.predict_log_proba(rows, task=task))

    assert_allclose(compute_log_odds({1: 4}) - compute_log_odds(None), np.log(4))
    assert_allclose(
        compute_log_odds("balanced") - compute_log_odds(None), np.log(9), atol=0.05
    )


def test_balanced_weights_within_a_task_do_not_follow_other_tasks(model):
    before = predict_task_proba(model.set_params(class_weight="balanced"), 0)
    model.fit_task(X[y % 7 == 0], y[y % 7 == 0], task="overlapping")
    assert_array_equal(predict_task_proba(model, 0), before)


def test_every_method_is_reached_through_a_pipeline():
    pipeline = make_stream_pipeline(StandardScaler(), make_model())
    pipeline.fit(X[TRAIN], y[TRAIN], pcpclassifier__task=y[TRAIN] // 2)
    pipeline.drop_task(0).rename_classes({2: 20})
    assert_array_equal(pipeline.classes_, [3, 4, 5, 20])
    for method in (pipeline.score_samples, pipeline.typicality):
        assert method(X[y == 3]).mean() > method(X[y == 0]).mean()


def test_hashed_text_at_the_default_width():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(3), 60)
    texts = [" ".join(f"w{k}x{i}" for i in rng.integers(12, size=4)) for k in labels]
    pipeline = make_stream_pipeline(
        HashingVectorizer(), make_model(hidden_layer_sizes=16)
    )
    for start in range(0, 180, 60):
        pipeline.partial_fit(texts[start : start + 50], labels[start : start + 50])
    assert pipeline.score(texts, labels) > 0.95


def test_a_size_limit_names_only_parameters_that_pcp_has():
    model = make_model(
        hidden_layer_sizes=2, covariance_estimator=OnlineShrinkageCovariance()
    )
    with pytest.raises(ValueError, match="max_held_out") as error:
        model.fit(np.eye(2, 400_000), [0, 1])
    assert "max_clusters" not in str(error.value)


@pytest.mark.parametrize("n_rows", [150, 600])
@pytest.mark.parametrize("seed", range(2))
def test_fit_stops_on_a_few_overlapping_rows(n_rows, seed):
    rows, labels = make_blobs(n_rows, 5, cluster_std=6, random_state=seed)
    with warnings.catch_warnings(action="error"):
        model = PCPClassifier((64,), random_state=seed).fit(rows, labels)
    assert model.n_iter_ < 200


@pytest.mark.parametrize("n_rows", [100, 1000])
def test_fit_warns_at_max_iter_and_can_be_told_never_to_stop(n_rows):
    model = make_model(hidden_layer_sizes=8, max_iter=70, n_iter_no_change=np.inf)
    with pytest.warns(ConvergenceWarning, match="max_iter=70"):
        model.fit(*make_blobs(n_rows, cluster_std=9, random_state=0))
    assert model.n_iter_ == 70


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), max_held_out=st.sampled_from([0, 20, 2048]))
def test_any_sequence_of_calls_leaves_a_valid_model(seed, max_held_out):
    rng = np.random.default_rng(seed)
    model = make_model(hidden_layer_sizes=8, max_iter=2, max_held_out=max_held_out)
    for step in range(10):
        action = rng.integers(6) if step else 0
        labels = rng.choice(rng.integers(8, size=3), rng.choice([1, 5, 40, 300]))
        rows = rng.normal(size=(len(labels), 3)) + labels[:, None]
        rows[rng.random(rows.shape) < 0.05] = rng.choice([np.nan, 1e12])
        if action < 3:
            model.partial_fit(rows, labels, task=[None, None, step % 3][action])
        elif action == 3:
            model.fit_task(rows, labels, task=step % 3)
        elif action == 4:
            model.rename_classes({rng.choice(model.classes_): rng.integers(8)})
        elif len(set(model._inference.tasks) - {-1}) > 1:
            model.drop_task(model.tasks_[rng.integers(len(model.tasks_))])
        model.set_params(class_weight=[None, "balanced"][step % 2])
        with warnings.catch_warnings(action="error"):
            for task in (None, *model.tasks_):
                assert_allclose(model.predict_proba(rows[:5], task=task).sum(axis=1), 1)
