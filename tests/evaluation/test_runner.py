import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from skshrink import OnlineDiscriminantAnalysis
from skshrink.evaluation import (
    Task,
    evaluate_scenario,
    predict_then_learn,
    split_by_class,
)

X, y = load_digits(return_X_y=True)
SCENARIO = split_by_class(X, y, 5, random_state=0)


class LastLabelClassifier(ClassifierMixin, BaseEstimator):
    """Predicts the last label that it saw, and logs its calls."""

    def partial_fit(self, X, y, task=None):
        self.calls_ = [*getattr(self, "calls_", []), (np.array(y), task)]
        self.asked_ = getattr(self, "asked_", set())
        return self

    fit_task = partial_fit

    def predict(self, X, task=None):
        self.asked_.add(task)
        return np.full(len(X), self.calls_[-1][0][-1])


def make_scenario(*labels):
    return [
        Task(i, np.zeros((len(y), 1)), y, np.zeros((len(y), 1)), y)
        for i, y in enumerate(labels)
    ]


def test_matrix_and_summaries_worked_by_hand():
    result = evaluate_scenario(
        LastLabelClassifier(), make_scenario([1, 0, 0, 0], [0, 2, 1, 1])
    )
    assert_allclose(result.accuracy_matrix, [[0.75, 0.25], [0.25, 0.5]])
    assert result.average_accuracy == 0.375
    assert result.forgetting == -result.backward_transfer == 0.5
    assert result.forward_transfer == pytest.approx(0.25 - 1 / 3)
    assert (result.fit_times > 0).all()
    assert (result.score_times > 0).all()


def test_equals_a_plain_loop_and_leaves_the_estimator_unfitted():
    estimator = SGDClassifier(random_state=0)
    result = evaluate_scenario(estimator, SCENARIO, batch_size=100)
    assert not hasattr(estimator, "coef_")
    for task, row in zip(SCENARIO, result.accuracy_matrix):
        for start in range(0, len(task.y_train), 100):
            rows = slice(start, start + 100)
            estimator.partial_fit(task.X_train[rows], task.y_train[rows], range(10))
        assert_allclose(row, [estimator.score(t.X_test, t.y_test) for t in SCENARIO])


@pytest.mark.parametrize(
    "task_ids, learning, predicting",
    [(False, [None, None], {None}), ("train", [0, 1], {None}), (True, [0, 1], {0, 1})],
)
def test_task_ids_are_given_or_withheld(task_ids, learning, predicting):
    result = evaluate_scenario(
        LastLabelClassifier(), make_scenario([0], [1]), task_ids=task_ids
    )
    assert [task for _, task in result.estimator.calls_] == learning
    assert result.estimator.asked_ == predicting
    assert np.isnan(result.accuracy_matrix[0, 1]) == (task_ids is True)


@pytest.mark.parametrize("estimator", [MultinomialNB(), SGDClassifier(random_state=0)])
def test_ids_restrict_other_classifiers_to_the_labels_of_the_task(estimator):
    one_class_each = split_by_class(X, y, 10, random_state=0)
    result = evaluate_scenario(estimator, one_class_each, task_ids=True)
    assert (result.accuracy_matrix == 1).all()


def test_ids_with_a_binary_decision_function():
    scenario, estimator = SCENARIO[:1], SGDClassifier(random_state=0)
    assert evaluate_scenario(estimator, scenario, task_ids=True).average_accuracy > 0.95


def test_each_epoch_sees_each_row_once():
    result = evaluate_scenario(
        LastLabelClassifier(), make_scenario(np.arange(10)), batch_size=4, n_epochs=2
    )
    batches = [labels for labels, _ in result.estimator.calls_]
    assert [len(batch) for batch in batches] == [4, 4, 2] * 2
    first, second = np.concatenate(batches).reshape(2, 10).tolist()
    assert first == sorted(second) == list(range(10)) != second


@pytest.mark.parametrize(
    "n_checkpoints, rows_seen",
    [(1, [5, 7]), (2, [3, 5, 6, 7]), (99, [1, 2, 3, 4, 5, 6, 7])],
)
def test_checkpoints_are_spread_and_end_each_task(n_checkpoints, rows_seen):
    scenario = make_scenario([0, 0, 0, 0, 1], [2, 3])
    result = evaluate_scenario(
        LastLabelClassifier(), scenario, batch_size=1, n_checkpoints=n_checkpoints
    )
    assert_array_equal(result.rows_seen, rows_seen)
    assert_allclose(result.accuracy_matrix, [[0.2, 0], [0, 0.5]])


def test_fit_task_gets_each_task_whole():
    result = evaluate_scenario(
        LastLabelClassifier(), SCENARIO, method="fit_task", n_epochs=3
    )
    sizes = [len(labels) for labels, _ in result.estimator.calls_]
    assert sizes == [len(task.y_train) for task in SCENARIO]


def test_progress_is_shown_on_request(capsys):
    evaluate_scenario(LastLabelClassifier(), make_scenario([0, 1]))
    assert capsys.readouterr().err == ""
    evaluate_scenario(LastLabelClassifier(), make_scenario([0, 1]), verbose=True)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    "scenario, options, message",
    [
        ([], {}, "no tasks"),
        (make_scenario([0], []), {}, "Task 1 needs"),
        (SCENARIO, {"task_ids": "yes"}, "task_ids"),
        (SCENARIO, {"method": "fit"}, "method"),
        (SCENARIO, {"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_requests_are_named(scenario, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate_scenario(LastLabelClassifier(), scenario, **options)


def test_a_plain_pipeline_is_pointed_to_the_streaming_one():
    with pytest.raises(TypeError, match="StreamPipeline"):
        evaluate_scenario(make_pipeline(SGDClassifier()), SCENARIO)


def test_each_row_is_predicted_before_it_is_learned():
    result = predict_then_learn(LastLabelClassifier(), np.zeros((5, 1)), list("aabba"))
    assert result.y_pred.tolist() == list("aabb")
    assert result.y_true.tolist() == list("abba")
    assert result.accuracy == 0.5
    assert result.y_proba is result.log_loss is None


@pytest.mark.parametrize("batch_size", [1, 3, 7])
@pytest.mark.parametrize("label_delay", [0, 1, 6, 7])
def test_label_delay_withholds_the_latest_rows(batch_size, label_delay):
    positions = np.arange(20)
    result = predict_then_learn(
        LastLabelClassifier(),
        np.zeros((20, 1)),
        positions,
        batch_size=batch_size,
        label_delay=label_delay,
    )
    last_learned = positions // batch_size * batch_size - label_delay - 1
    assert_array_equal(result.y_pred, last_learned[last_learned >= 0])
    assert_array_equal(result.y_true, positions[last_learned >= 0])
    learned = np.concatenate([labels for labels, _ in result.estimator.calls_])
    assert_array_equal(learned, positions)


def test_probabilities_are_aligned_while_classes_arrive():
    order = np.argsort(-y + np.random.default_rng(0).normal(size=len(y)))
    rows, labels = X[order], y[order].astype(str)
    model = OnlineDiscriminantAnalysis()
    result = predict_then_learn(model, rows, labels, batch_size=300)
    assert_array_equal(result.classes[result.y_proba.argmax(axis=1)], result.y_pred)
    is_known = np.isin(result.classes, labels[:300])
    expected = model.partial_fit(rows[:300], labels[:300]).predict_proba(rows[300:600])
    assert_allclose(result.y_proba[:300, is_known], expected)
    assert not result.y_proba[:300, ~is_known].any()
    expected = log_loss(result.y_true, result.y_proba, labels=result.classes)
    assert result.log_loss == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_predict_then_learn_reads_frames_by_position():
    index = np.arange(len(y))[::-1]
    frame, series = pd.DataFrame(X, index).add_prefix("x"), pd.Series(y, index)
    result = predict_then_learn(MultinomialNB(), frame, series, batch_size=500)
    expected = predict_then_learn(MultinomialNB(), X, y, batch_size=500)
    assert_array_equal(result.y_pred, expected.y_pred)


@pytest.mark.parametrize(
    "params", [{"batch_size": len(y)}, {"label_delay": len(y) - 1}, {"label_delay": -1}]
)
def test_predict_then_learn_names_an_invalid_parameter(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        predict_then_learn(LastLabelClassifier(), X, y, **params)
