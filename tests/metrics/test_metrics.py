import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skshrink import PCPClassifier, make_task_scorer

# The tasks share their inputs and disagree on every label: only the id can help.
X = np.random.default_rng(0).normal(size=(240, 2))
TASK = np.arange(240) % 2
y = (X[:, 0] > 0) ^ TASK
MODEL = PCPClassifier((16,), max_iter=30, learning_rate_init=0.01, random_state=0)
PIPELINE = make_pipeline(StandardScaler(), MODEL)


@pytest.fixture(autouse=True)
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("estimator", [MODEL, PIPELINE])
def test_task_reaches_fit_and_score(estimator):
    assert cross_val_score(estimator, X, y, cv=2, params={"task": TASK}).min() > 0.9


@pytest.mark.parametrize("scoring", [None, make_task_scorer(accuracy_score)])
def test_task_passes_through_a_search(scoring):
    grid = {"pcpclassifier__alpha": [0, 1e4]}
    search = GridSearchCV(PIPELINE, grid, cv=2, scoring=scoring, error_score="raise")
    assert search.fit(X, y, task=TASK).best_score_ > 0.9
    assert search.score(X, y, task=TASK) > 0.9


def test_a_pipeline_passes_task_on():
    assert clone(PIPELINE).fit(X, y, task=TASK).score(X, y, task=TASK) > 0.9


def test_only_the_task_scorer_passes_task():
    scoring = {
        "inferred": "accuracy",
        "auc": make_task_scorer(roc_auc_score, response_method="predict_proba"),
        "loss": make_task_scorer(
            log_loss, response_method="predict_proba", greater_is_better=False
        ),
    }
    scores = cross_validate(
        PIPELINE, X, y, cv=2, scoring=scoring, params={"task": TASK}
    )
    assert scores["test_inferred"].max() < 0.7
    assert scores["test_auc"].min() > 0.95
    assert -0.4 < scores["test_loss"].min() <= scores["test_loss"].max() < 0


def test_scoring_without_task_is_refused():
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        make_task_scorer(accuracy_score)(MODEL, X, y)
