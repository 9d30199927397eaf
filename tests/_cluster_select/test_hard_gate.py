"""The paper's method, in which the gated neurons decide alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import (
    make_blobs,
)

from tests._cluster_select.streams import (
    X_TEST,
    Y_TEST,
    X,
    Y,
    learn_stream,
    make_eight_classes,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_the_layers_are_those_of_the_gated_neurons():
    model = learn_stream(X[:600], Y[:600], 200, gate="hard", neurons_per_cluster=2)
    n_neurons = 2 * len(model.clusters_)
    assert [each.shape for each in model.coefs_] == [(64, n_neurons), (n_neurons, 10)]
    assert [each.shape for each in model.intercepts_] == [(n_neurons,), (10,)]
    assert model.coefs_[1].any()
    assert model.loss_ < model.loss_curve_[0]


def test_class_weight_multiplies_the_odds():
    rows, labels = make_blobs([900, 100], 3, cluster_std=9, random_state=0)
    model = learn_stream(rows, labels, 200, gate="hard")
    odds = np.diff(model.predict_log_proba(rows))
    weighted = model.set_params(class_weight={1: 4}).predict_log_proba(rows)
    assert_allclose(np.diff(weighted) - odds, np.log(4))


def test_a_stream_never_refits_the_calibration():
    rows, labels = make_eight_classes(5000)
    model = learn_stream(rows[:200], labels[:200], 200, gate="hard")
    calibration = model._stream.scorer.calibration
    assert learn_stream(rows[200:], labels[200:], 200, model).score(rows, labels) > 0.75
    assert model._stream.scorer.calibration is calibration
    assert calibration.network is None


@pytest.mark.parametrize("metric, limit", [("mahalanobis", 0.1), ("euclidean", 0.15)])
def test_reused_labels_cause_limited_forgetting(metric, limit):
    first, second = (np.tile(np.flatnonzero(mask), 4) for mask in (Y < 5, Y >= 5))
    first_test = X_TEST[Y_TEST < 5], Y_TEST[Y_TEST < 5]
    model = learn_stream(X[first], Y[first], gate="hard", metric=metric)
    before = model.score(*first_test)
    learn_stream(X[second], Y[second] - 5, model=model)
    assert before > 0.9
    assert model.score(*first_test) > before - limit
    assert model.score(X_TEST[Y_TEST >= 5], Y_TEST[Y_TEST >= 5] - 5) > 0.9


def test_one_pass_over_a_short_stream_learns_five_digits():
    model = learn_stream(X[Y < 5], Y[Y < 5], gate="hard")
    assert model.score(X_TEST[Y_TEST < 5], Y_TEST[Y_TEST < 5]) > 0.75
