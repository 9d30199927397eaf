"""The dense network, and its parameters and attributes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skshrink import ClusterSelectClassifier
from tests._cluster_select.streams import (
    X,
    Y,
    learn_stream,
    make_split,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


ROWS, LABELS, TEST_ROWS, TEST_LABELS = make_split(600, 12)
METHODS = pytest.mark.parametrize("method", ["fit", "partial_fit"])


def train_model(method, rows=ROWS, labels=LABELS, **params):
    return getattr(ClusterSelectClassifier(random_state=0, **params), method)(
        rows, labels
    )


def predict_with_layers(model, rows):
    for coefs, intercepts in zip(model.coefs_[:-1], model.intercepts_):
        rows = np.maximum(rows @ coefs + intercepts, 0)
    return model.classes_[
        (rows @ model.coefs_[-1] + model.intercepts_[-1]).argmax(axis=1)
    ]


@METHODS
@pytest.mark.parametrize("n_features", [12, 150])
def test_the_layers_alone_classify_unscaled_rows(method, n_features):
    rows, labels, test, test_labels = make_split(1500, n_features)
    scale, names = np.geomspace(0.01, 100, n_features), np.array(list("cahbgdfe"))
    model = (
        learn_stream((rows + 9) * scale, names[labels], 100)
        if method == "partial_fit"
        else train_model(method, (rows + 9) * scale, names[labels], max_iter=3)
    )
    assert (
        np.mean(predict_with_layers(model, (test + 9) * scale) == names[test_labels])
        > 0.8
    )


@METHODS
@pytest.mark.parametrize(
    "sizes, expected", [((), []), ((32, 16), [32, 16]), (20, [20]), ([24], [24])]
)
def test_hidden_layer_sizes_sets_the_shapes(method, sizes, expected):
    model = train_model(method, hidden_layer_sizes=sizes, max_iter=2)
    assert [each.shape for each in model.coefs_] == list(
        zip([12, *expected], [*expected, 8])
    )
    assert [each.shape for each in model.intercepts_] == [
        (size,) for size in [*expected, 8]
    ]
    assert np.mean(predict_with_layers(model, TEST_ROWS) == TEST_LABELS) > 0.55


def test_the_loss_curve_grows_along_a_stream():
    model, lengths = ClusterSelectClassifier(random_state=0), []
    for part in np.split(np.arange(600), [40, 200]):
        curve = model.partial_fit(ROWS[part], LABELS[part]).loss_curve_
        assert model.loss_ == curve[-1] < curve[0]
        assert model.n_iter_ == len(curve)
        lengths.append(len(curve))
    assert lengths[0] < lengths[1] < lengths[2]


def test_max_iter_bounds_the_epochs_of_fit():
    assert train_model("fit", max_iter=2).n_iter_ == 2
    assert train_model("fit").n_iter_ > 2


@METHODS
def test_batch_size_auto_is_the_default(method):
    assert_array_equal(
        train_model(method, batch_size="auto", max_iter=2).predict_proba(TEST_ROWS),
        train_model(method, max_iter=2).predict_proba(TEST_ROWS),
    )


@METHODS
@pytest.mark.parametrize(
    "params",
    [{"learning_rate_init": 0.001}, {"batch_size": 100}, {"n_active": 1}],
    ids=str,
)
def test_a_parameter_changes_the_predictions(method, params):
    changed, default = (
        train_model(method, max_iter=2, **each).predict_proba(TEST_ROWS)
        for each in (params, {})
    )
    assert np.abs(changed - default).max() > 0.01


def test_fit_learns_a_boundary_that_two_gaussians_cannot():
    rows = np.random.default_rng(0).uniform(-1, 1, size=(6000, 2))
    labels = (rows[:, 1] > np.abs(rows[:, 0]) * 2 - 1).astype(int)
    model = train_model("fit", rows, labels, max_clusters=2)
    nearest = np.mean(model.cluster_labels_[model.apply(rows)] == labels)
    assert np.mean(predict_with_layers(model, rows) == labels) > nearest + 0.02
    assert model.score(rows, labels) > nearest + 0.02


def test_fit_trains_the_gated_neurons():
    gated = train_model("fit", neurons_per_cluster=3, max_iter=2)._state.gated
    assert gated.parameters[2].shape[1:] == (3, 8)
    assert gated.parameters[2].any(axis=(1, 2)).all()


@METHODS
def test_the_network_contributes_to_the_logits_of_digits(method):
    assert train_model(method, X, Y, max_iter=2).network_weight_ > 0


def test_hidden_layer_sizes_may_change_from_an_array_to_a_tuple():
    model = train_model("partial_fit", hidden_layer_sizes=np.array([4, 4]))
    model.set_params(hidden_layer_sizes=(5, 5)).partial_fit(TEST_ROWS, TEST_LABELS)
    assert model.coefs_[1].shape == (5, 5)
