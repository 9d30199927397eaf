"""Every estimator supports scikit-learn's callbacks and metadata routing."""

import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.callback import (
    AutoPropagatedCallbackMixin,
    FitCallback,
    ProgressBar,
    ScoringMonitor,
)
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_callback_support
from sklearn.utils.validation import has_fit_parameter

from skshrink import StreamPipeline, make_stream_pipeline, make_task_scorer
from tests.common.subjects import (
    BATCHES,
    SUBJECTS,
    X_TEST,
    Y_TEST,
    X,
    compute_outputs,
    compute_reference_outputs,
    every_estimator,
    fit_batches,
    parametrize_subjects,
    y,
)

LEARNING_METHODS = (
    "fit",
    "partial_fit",
    "fit_task",
    "fit_transform",
    "partial_fit_transform",
    "fit_predict",
)
every_network = parametrize_subjects(lambda model: "max_iter" in model.get_params())
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "error::pytest.PytestUnhandledThreadExceptionWarning",
)


class Recorder(FitCallback):
    """Logs each hook, and runs `action(estimator, context)` at the end of a task."""

    def __init__(self, action=None):
        self.action, self.events, self.contexts = action, [], []

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append("begin")

    def on_fit_task_end(self, estimator, context):
        self.events.append("end")
        self.contexts.append(context)
        return self.action and self.action(estimator, context)

    def teardown(self, estimator, context):
        self.events.append("teardown")


class PropagatedRecorder(AutoPropagatedCallbackMixin, Recorder):
    max_propagation_depth = None


class EpochLimit(FitCallback):
    def __init__(self, n_epochs):
        self.n_epochs = n_epochs

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        if context.task_name != "epoch":
            return False
        self.last_estimator = fitted_estimator
        return context.task_id + 1 >= self.n_epochs


def enable_network(model):
    """Give cluster-select the hard gate, so that it has a single training loop."""
    return model.set_params(gate="hard") if "gate" in model.get_params() else model


def find_callback_state(model):
    steps = [step for _, step in getattr(model, "steps", ())]
    names = [name for estimator in (model, *steps) for name in vars(estimator)]
    return [name for name in names if "callback" in name or "reporter" in name]


def sum_outputs(estimator, X, y):
    return float(np.exp(np.minimum(compute_outputs(estimator, X), 0)).sum())


@every_estimator
def test_check_callback_support(model):
    check_callback_support(type(model).__name__, enable_network(model))


@every_estimator
def test_each_call_is_one_root_task(model):
    for method in filter(lambda name: hasattr(model, name), LEARNING_METHODS):
        recorder = Recorder()
        getattr(model.set_callbacks(recorder), method)(X[:60], y[:60])
        assert (recorder.events[0], recorder.events[-1]) == ("setup", "teardown")
        assert recorder.events.count("begin") == recorder.events.count("end")
        assert [context.parent for context in recorder.contexts].count(None) == 1
        assert not find_callback_state(model.set_callbacks())


@every_estimator
def test_single_rows_are_reported_after_late_set_callbacks(model):
    recorder = Recorder()
    model.partial_fit(X[:300], y[:300]).set_callbacks(recorder)
    fit_batches(model, batches=[slice(row, row + 1) for row in range(300, 305)])
    assert recorder.events.count("setup") == 5


@every_estimator
def test_scoring_monitor_scores_each_call_and_changes_no_result(model):
    expected, monitor = (
        compute_reference_outputs(model),
        ScoringMonitor(scoring_train=sum_outputs),
    )
    fit_batches(model.set_callbacks(monitor)).partial_fit(X[:0], y[:0])
    assert_array_equal(compute_outputs(model), expected)
    assert len(monitor.get_logs("all")) == len(BATCHES)

    expected = compute_outputs(clone(enable_network(model)).set_callbacks().fit(X, y))
    assert_array_equal(compute_outputs(model.fit(X, y)), expected)
    assert monitor.get_logs().train_scores[0]["score"] == sum_outputs(model, X, y)


@every_estimator
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_validation_data_is_routed_to_callbacks(model, method):
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val=sum_outputs)
        learning_method = getattr(model.set_callbacks(monitor), method)
        learning_method(X[:60], y[:60], X_val=X_TEST, y_val=Y_TEST)
        score = monitor.get_logs().val_scores[0]["score"]
        assert score == sum_outputs(model, X_TEST, Y_TEST)
        with pytest.raises(TypeError, match="X_val"):
            getattr(model.set_callbacks(), method)(X[:1], y[:1], X_val=X_TEST)
        fit_batches(model)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_pipeline_transforms_validation_data_for_its_final_step(method):
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="accuracy")
        model = clone(SUBJECTS["pipeline"])
        model[-1].set_callbacks(monitor)
        getattr(model, method)(
            X + 1e3 * np.arange(6), y, X_val=X_TEST + 1e3 * np.arange(6), y_val=Y_TEST
        )
    assert monitor.get_logs().val_scores[0]["accuracy"] == 1


@pytest.mark.parametrize("routing", [False, True])
def test_callbacks_receive_sample_weight(routing):
    noisy_y, weights = np.where(np.arange(len(y)) < 40, 0, y), np.arange(len(y))
    with config_context(enable_metadata_routing=routing):
        monitor = ScoringMonitor(scoring_train="accuracy")
        model = clone(SUBJECTS["lda"]).set_callbacks(monitor).fit(X, noisy_y, weights)
    score = monitor.get_logs().train_scores[0]["accuracy"]
    assert score == model.score(X, noisy_y, weights) != model.score(X, noisy_y)


@parametrize_subjects(lambda model: has_fit_parameter(model, "task"))
def test_a_task_scorer_monitors_a_fit_of_several_tasks(model):
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_train=make_task_scorer(accuracy_score))
        model.set_params(max_iter=3).set_callbacks(monitor).fit(X, y, task=y // 2)
    root, *epochs = (row["score"] for row in monitor.get_logs().train_scores)
    assert len(epochs) == model.n_iter_ == 6
    assert root == epochs[-1] == model.score(X, y, task=y // 2)


@every_network
def test_a_stop_request_ends_training_at_the_reported_estimator(model):
    limit = EpochLimit(2)
    enable_network(model).set_callbacks(limit).fit(X, y)
    assert len(model.loss_curve_) == 2
    assert_array_equal(compute_outputs(limit.last_estimator), compute_outputs(model))


@every_estimator
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_error_rolls_back_and_leaves_no_callback_state(model, method):
    def raise_error(estimator, context):
        raise RuntimeError("callback failed")

    expected = joblib.hash(fit_batches(model, batches=BATCHES[:2]))
    for recorder, rows in [(Recorder(raise_error), X), (Recorder(), X + np.inf)]:
        with pytest.raises((RuntimeError, ValueError), match=r"failed|inf|NaN"):
            getattr(model.set_callbacks(recorder), method)(rows + 1, y)
        assert recorder.events[-1] == "teardown"
        assert not find_callback_state(model.set_callbacks())
        assert joblib.hash(model) == expected


@every_estimator
def test_a_checkpoint_holds_no_context_or_propagated_callback(model):
    checkpoints = []

    def save_checkpoint(estimator, context):
        if estimator is model and context.source_task_name:
            checkpoints.append(pickle.dumps(estimator))

    make_pipeline(model).set_callbacks(PropagatedRecorder(save_checkpoint)).fit(X, y)
    (restored,) = map(pickle.loads, checkpoints)
    assert not find_callback_state(restored) + find_callback_state(model)
    assert_array_equal(compute_outputs(restored), compute_outputs(model))


@every_estimator
def test_progress_bar_propagates_through_a_stream_pipeline(model, capsys):
    pipeline = make_stream_pipeline(StandardScaler(), model, warm_up_rows=100)
    pipeline.set_callbacks(ProgressBar())
    fit_batches(pipeline, batches=BATCHES[:4])
    assert f"{type(model).__name__} - partial_fit" in capsys.readouterr().out
    pipeline.fit(X[:60], y[:60])
    assert f"{type(model).__name__} - fit" in capsys.readouterr().out
    assert not find_callback_state(pipeline.set_callbacks())


@pytest.fixture(autouse=True)
def widen_console(monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")


@every_estimator
def test_callbacks_propagate_through_a_search(model):
    recorder = PropagatedRecorder()
    search = GridSearchCV(model, {}, scoring=sum_outputs, cv=2, error_score="raise")
    search.set_callbacks(recorder).fit(X[:60], y[:60])
    roots = [
        context
        for context in recorder.contexts
        if context.source_estimator_name == "GridSearchCV"
    ]
    assert [root.estimator_name for root in roots] == [type(model).__name__] * 3
    assert recorder.events.count("setup") == 1
    assert not find_callback_state(search.best_estimator_)


@every_network
def test_verbose_shows_epochs_in_fit_only(model, capsys):
    enable_network(model).set_params(verbose=True, max_iter=3)
    make_pipeline(StandardScaler(), model).fit(X, y)
    assert "3/3" in capsys.readouterr().err
    assert not find_callback_state(model)
    model.partial_fit(X, y)
    assert capsys.readouterr().err == ""
    model.set_callbacks(ProgressBar()).fit(X, y)
    output = capsys.readouterr()
    # The bar of each loop replaces that of the previous one.
    assert ("gated neurons" if hasattr(model, "gate") else "training") in output.out
    assert output.err == ""


@parametrize_subjects(
    lambda model: is_classifier(model) or has_fit_parameter(model, "sample_weight")
)
def test_sample_weight_is_routed_by_default(model):
    weights, split = 1.0 + y, [(np.arange(300), np.arange(300, 400))]
    expected = clone(model).fit(X[:300], y[:300], sample_weight=weights[:300])
    with config_context(enable_metadata_routing=True):
        results = cross_validate(
            model,
            X,
            y,
            cv=split,
            params={"sample_weight": weights},
            return_estimator=True,
            error_score="raise",
        )
    assert_array_equal(
        compute_outputs(results["estimator"][0]), compute_outputs(expected)
    )


def test_a_pipeline_routes_sample_weight_and_task_to_partial_fit():
    model = StreamPipeline([("scale", StandardScaler()), ("pcp", SUBJECTS["pcp"])])
    params = {"sample_weight": 1.0 + y, "task": y // 2}
    expected = clone(model).partial_fit(X, y, **params)
    with config_context(enable_metadata_routing=True):
        actual = clone(model).partial_fit(X, y, **params)
    assert actual[-1].tasks_ == expected[-1].tasks_
    assert_array_equal(compute_outputs(actual), compute_outputs(expected))
