import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skshrink.baselines import ReservoirClassifier
from tests._cluster_select.streams import BY_PAIR, X_TEST, Y_TEST, X, Y, learn_stream


def fit_reservoir(estimator, max_rows=300, X=X[BY_PAIR], y=Y[BY_PAIR]):
    return learn_stream(X, y, model=ReservoirClassifier(estimator, max_rows=max_rows))


def test_every_class_stays_in_a_bounded_sample():
    model = fit_reservoir(KNeighborsClassifier(1))
    assert model.estimator_.n_samples_fit_ == 300
    assert model.score(X_TEST, Y_TEST) > 0.94


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        DummyClassifier(),
        make_pipeline(StandardScaler(), make_pipeline(DummyClassifier())),
        KNeighborsClassifier(100),  # which takes no sample_weight
    ],
)
def test_probabilities_have_the_priors_of_the_stream(estimator, routing):
    y = np.repeat([1, 0], [100, 900])
    with config_context(enable_metadata_routing=routing):
        model = fit_reservoir(estimator, 100, np.zeros((1000, 1)), y)
        assert_allclose(model.predict_proba([[0]]), [[0.9, 0.1]])


def test_the_estimator_gets_the_real_labels():
    y = np.repeat(["z", "a", "m"], 200)
    estimator = DecisionTreeClassifier(class_weight={"a": 8, "m": 1, "z": 1})
    model = fit_reservoir(estimator, 90, np.zeros((600, 1)), y)
    assert_array_equal(model.estimator_.classes_, ["a", "m", "z"])
    assert_allclose(model.predict_proba([[0]]), [[0.8, 0.1, 0.1]])


@pytest.mark.parametrize("period", [24, 89, 144])
def test_the_sample_covers_a_periodic_stream(period):
    phases = np.arange(9000)[:, None] % period
    model = fit_reservoir(KNeighborsClassifier(1), 1000, phases, np.arange(9000) > 8990)
    distances, _ = model.estimator_.kneighbors(phases[:period])
    assert np.mean(distances == 0) > 0.97


def test_the_sample_does_not_depend_on_the_batch_size():
    streamed = fit_reservoir(KNeighborsClassifier())
    whole = ReservoirClassifier(KNeighborsClassifier(), max_rows=300)
    whole.fit(X[BY_PAIR], Y[BY_PAIR])
    assert_array_equal(streamed.predict_proba(X_TEST), whole.predict_proba(X_TEST))


def test_it_refits_only_when_something_has_changed():
    model = fit_reservoir(DecisionTreeClassifier(random_state=0))
    first = model.estimator_
    assert model.estimator_ is first
    assert model.set_params(estimator__max_depth=1).estimator_.get_depth() == 1
    assert model.partial_fit(X[:9], Y[:9]).estimator_ is not first


def test_a_saved_model_gives_the_same_predictions():
    model = fit_reservoir(DecisionTreeClassifier(random_state=0))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_one_class_and_no_probabilities():
    model = ReservoirClassifier(LinearSVC()).partial_fit(X[:5], ["a"] * 5)
    assert_array_equal(model.predict(X[:2]), ["a", "a"])
    assert not hasattr(model, "predict_proba")
    assert fit_reservoir(LinearSVC()).score(X_TEST, Y_TEST) > 0.85


def test_missing_values_and_weights_need_the_estimators_support():
    incomplete = np.where(X == 7, np.nan, X)
    assert (
        fit_reservoir(
            HistGradientBoostingClassifier(max_iter=5), 300, incomplete, Y
        ).score(incomplete, Y)
        > 0.7
    )
    with pytest.raises(ValueError, match="NaN"):
        fit_reservoir(KNeighborsClassifier(), 300, incomplete, Y)
    with pytest.raises(ValueError, match="sample_weight"):
        ReservoirClassifier(KNeighborsClassifier()).fit(X, Y, sample_weight=Y + 1)
