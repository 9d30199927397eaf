"""Integration with scikit-learn's meta-estimators and third-party libraries."""

import doctest
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import ConnectivityMeasure
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.covariance import LedoitWolf
from sklearn.datasets import load_wine
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import HalvingGridSearchCV, learning_curve
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils import shuffle

from skshrink import (
    ClusterSelectClassifier,
    OnlineDiscriminantAnalysis,
    OnlineShrinkageCovariance,
    PCPClassifier,
    make_stream_pipeline,
)

X, y = shuffle(*load_wine(return_X_y=True), random_state=0)
X = scale(X)


@pytest.fixture(
    params=[
        ClusterSelectClassifier(random_state=0),
        PCPClassifier(random_state=0),
        OnlineDiscriminantAnalysis(),
        make_stream_pipeline(StandardScaler(), OnlineDiscriminantAnalysis()),
    ],
    ids=lambda model: type(model).__name__,
)
def classifier(request):
    return clone(request.param)


@pytest.mark.parametrize("kind", ["correlation", "precision", "tangent"])
def test_nilearn_connectivity_equals_that_of_ledoit_wolf(kind):
    subjects = np.array_split(X, 4)
    model = OnlineShrinkageCovariance(shrinkage="ledoit_wolf")
    actual, expected = (
        ConnectivityMeasure(estimator, kind=kind).fit_transform(subjects)
        for estimator in (model, LedoitWolf())
    )
    assert_allclose(actual, expected, atol=1e-8)


def test_calibration(classifier):
    calibrated = CalibratedClassifierCV(classifier, cv=2).fit(X[:120], y[:120])
    assert calibrated.score(X[120:], y[120:]) > 0.9


def test_incremental_learning_curve(classifier):
    _, _, scores = learning_curve(
        classifier,
        X,
        y,
        train_sizes=[3, 30, 60, 89],
        cv=2,
        exploit_incremental_learning=True,
        error_score="raise",
    )
    assert scores[-1].mean() > max(0.85, scores[0].mean())


def test_successive_halving(classifier):
    (name,) = (n for n in classifier.get_params() if n.endswith("covariance_estimator"))
    grid = {name: [OnlineShrinkageCovariance(shrinkage=s) for s in ("oas", 0.5)]}
    search = HalvingGridSearchCV(
        classifier, grid, factor=2, cv=2, random_state=0, error_score="raise"
    )
    assert search.fit(X, y).best_score_ > 0.85


def test_river_progressive_validation(classifier):
    pytest.importorskip("river")
    from river import compat, evaluate, metrics, stream

    wrapped = compat.SKL2RiverClassifier(classifier, classes=[0, 1, 2])
    rows = stream.iter_array(X, y)
    assert evaluate.progressive_val_score(rows, wrapped, metrics.Accuracy()).get() > 0.8


def test_the_skfolio_adapter_streams_a_panel_with_missing_values():
    pytest.importorskip("skfolio")
    page = (Path(__file__).parents[2] / "doc/guide/recipes.rst").read_text()
    section, names = page.partition("skfolio\n---")[2], {}
    for example in doctest.DocTestParser().get_examples(section):
        if example.source.startswith(("from", "import", "class")):
            exec(example.source, names)
    returns = pd.DataFrame(X / 100).add_prefix("asset")
    returns.iloc[:100, 0] = returns.iloc[::9, 1] = np.nan

    adapter = names["Shrinkage"](halflife=90).fit(returns[:110])
    assert np.isnan(adapter.covariance_).all(axis=0).tolist() == [True] + [False] * 12
    expected = OnlineShrinkageCovariance(halflife=90).fit(returns).covariance_
    assert_allclose(adapter.partial_fit(returns[110:]).covariance_, expected)
    assert_allclose(adapter.fit(returns).covariance_, expected)
    assert_allclose(clone(adapter).fit(returns).covariance_, expected)
    delisted = adapter.partial_fit(returns[-10:].assign(asset2=np.nan)).covariance_
    assert np.flatnonzero(np.isnan(delisted.diagonal())).tolist() == [2]
