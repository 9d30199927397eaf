"""The estimators behave as scikit-learn expects."""

import pkgutil
import subprocess
import sys
from importlib import import_module
from inspect import isclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted

import skshrink
from skshrink import (
    ClusterSelectClassifier,
    OnlineDiscriminantAnalysis,
    OnlineShrinkageCovariance,
    PCPClassifier,
    StreamPipeline,
)
from skshrink.baselines import ReservoirClassifier
from tests.common.subjects import SUBJECTS, compute_outputs

CLASSIFIERS = [ClusterSelectClassifier, PCPClassifier, OnlineDiscriminantAnalysis]
# A pipeline fails some checks, as scikit-learn's does, so it has its own test.
ESTIMATORS = sorted(
    {type(subject) for subject in SUBJECTS.values()} - {StreamPipeline}, key=str
)
X, y = load_wine(return_X_y=True, as_frame=True)


def make_default(Estimator, **params):
    if Estimator is ReservoirClassifier:
        params.setdefault("estimator", DecisionTreeClassifier(random_state=0))
    return Estimator(**params)


def make_seeded(Estimator, **params):
    if "random_state" in make_default(Estimator).get_params():
        params["random_state"] = 0
    return make_default(Estimator, **params)


def test_every_public_estimator_is_a_subject():
    names = [
        info.name for info in pkgutil.walk_packages(skshrink.__path__, "skshrink.")
    ]
    modules = [import_module(name) for name in names if "._" not in name]
    members = [getattr(module, name) for module in modules for name in dir(module)]
    public_estimators = {
        member
        for member in members
        if isclass(member)
        and issubclass(member, BaseEstimator)
        and member.__module__ in {module.__name__ for module in modules}
        and not member.__name__.startswith("_")
    }
    assert public_estimators == {type(subject) for subject in SUBJECTS.values()}


@pytest.mark.parametrize(
    "statement, unused_module",
    [
        ("import skshrink", "numpy"),
        ("from skshrink import TableEncoder", "skshrink._stats"),
        ("from skshrink import OnlineShrinkageCovariance", "skshrink._mixture"),
    ],
)
def test_imports_are_lazy(statement, unused_module):
    program = f"{statement}; import sys; print(*sys.modules)"
    root = Path(skshrink.__file__).parents[1]
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=root, text=True
    )
    assert unused_module not in output.split()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("Estimator", ESTIMATORS)
def test_plain_check_estimator(Estimator):
    estimator_checks.check_estimator(make_default(Estimator))


@pytest.mark.parametrize("Estimator", ESTIMATORS)
def test_dataframe_column_names(Estimator):
    check = estimator_checks.check_dataframe_column_names_consistency
    check(Estimator.__name__, make_default(Estimator))


@pytest.mark.filterwarnings("ignore")
def test_stream_pipeline_passes_every_check_that_a_plain_one_does():
    def list_failed_checks(Class):
        steps = [("scale", StandardScaler()), ("model", OnlineDiscriminantAnalysis())]
        results = estimator_checks.check_estimator(Class(steps), on_fail=None)
        return {r["check_name"] for r in results if r["status"] == "failed"}

    assert list_failed_checks(StreamPipeline) <= list_failed_checks(Pipeline)


@pytest.mark.parametrize("Estimator", ESTIMATORS)
def test_clone_is_unfitted_and_learns_the_same(Estimator):
    model = make_seeded(Estimator).fit(X, y)
    cloned = clone(model)
    with pytest.raises(NotFittedError):
        check_is_fitted(cloned)
    assert_array_equal(compute_outputs(cloned.fit(X, y), X), compute_outputs(model, X))
    assert_array_equal(cloned.feature_names_in_, X.columns)


@pytest.mark.parametrize("Estimator", ESTIMATORS)
def test_every_invalid_parameter_is_named(Estimator):
    names = make_default(Estimator).get_params(deep=False).keys()
    for name in names - {"verbose", "random_state"}:
        model = make_default(Estimator, **{name: "nonsense"})
        with pytest.raises((ValueError, TypeError), match=name):
            model.fit(X, y)
        assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("Classifier", CLASSIFIERS)
def test_cross_validation_of_a_pipeline(Classifier):
    pipeline = make_pipeline(StandardScaler(), make_seeded(Classifier))
    assert cross_val_score(pipeline, X, y, cv=3).mean() > 0.92


@pytest.mark.parametrize("Classifier", CLASSIFIERS)
def test_parallel_search_reaches_the_covariance_estimator(Classifier):
    model = make_seeded(Classifier, covariance_estimator=OnlineShrinkageCovariance())
    search = GridSearchCV(
        StreamPipeline([("scale", StandardScaler()), ("model", model)]),
        {"model__covariance_estimator__shrinkage": ["oas", 0.9]},
        cv=2,
        n_jobs=2,
        error_score="raise",
    ).fit(X, y)
    assert search.best_score_ > 0.9
    (best,) = search.best_params_.values()
    assert search.best_estimator_[-1].covariance_estimator.shrinkage == best


def test_search_prefers_shrinkage_when_rows_are_few():
    rows = np.random.default_rng(0).normal(size=(30, 40))
    search = GridSearchCV(OnlineShrinkageCovariance(), {"shrinkage": [0.01, "oas"]})
    assert search.fit(rows).best_params_ == {"shrinkage": "oas"}
