"""`rename_classes` and `drop_classes`."""

import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

from skshrink import (
    ClusterSelectClassifier,
    make_stream_pipeline,
)
from tests._cluster_select.streams import (
    X_TEST,
    Y_TEST,
    X,
    Y,
    count_saved_rows,
    learn_stream,
    make_eight_classes,
    make_split,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CONFIGURATIONS = pytest.mark.parametrize(
    "n_rows, n_features, params",
    [
        (600, 12, {}),
        (2600, 12, {}),
        (2600, 150, {}),
        (5000, 12, {"max_clusters": 16}),
        (3000, 12, {"gate": "hard"}),
    ],
)


def test_renaming_changes_names_alone():
    model = learn_stream(X, Y)
    before = model.predict_proba(X_TEST)
    model.rename_classes({0: 9, 9: 0})
    assert_array_equal(model.predict_proba(X_TEST), before[:, [9, *range(1, 9), 0]])


@CONFIGURATIONS
def test_joined_classes_become_one(n_rows, n_features, params):
    rows, labels, test, test_labels = make_split(n_rows, n_features)
    model = learn_stream(rows, labels, 200, **params)
    before = learn_stream(rows, labels // 2, 200, **params).score(
        test, test_labels // 2
    )
    model.rename_classes({label: "abcd"[label // 2] for label in range(8)})
    assert_array_equal(model.classes_, list("abcd"))
    names = model.classes_
    assert model.score(test, names[test_labels // 2]) > before - 0.02
    assert (
        learn_stream(rows, names[labels // 2], 200, model).score(
            test, names[test_labels // 2]
        )
        > before - 0.03
    )


@CONFIGURATIONS
def test_a_dropped_class_leaves_no_row_and_can_return(n_rows, n_features, params):
    rows, labels, test, test_labels = make_split(n_rows, n_features)
    model = learn_stream(rows, labels, 200, **params).drop_classes([0, 5])
    is_dropped, is_kept = np.isin(labels, [0, 5]), ~np.isin(test_labels, [0, 5])
    assert_array_equal(np.unique(model.cluster_labels_), model.classes_)
    assert_array_equal(model.classes_, [1, 2, 3, 4, 6, 7])
    assert count_saved_rows(model, rows[is_dropped][::5]) == 0
    peers = (ClusterSelectClassifier(random_state=seed, **params) for seed in range(3))
    peers = (
        learn_stream(rows[~is_dropped], labels[~is_dropped], 200, peer)
        for peer in peers
    )
    expected = np.mean(
        [peer.score(test[is_kept], test_labels[is_kept]) for peer in peers]
    )
    model = pickle.loads(pickle.dumps(model))
    assert model.score(test[is_kept], test_labels[is_kept]) > expected - 0.02
    assert (
        learn_stream(rows[is_dropped], labels[is_dropped], 200, model).score(
            test[~is_kept], test_labels[~is_kept]
        )
        > 0.75
    )


@pytest.mark.parametrize("n_features", [12, 150])
def test_all_flushed_rows_can_be_dropped(n_features):
    rows, labels = make_eight_classes(2400, n_features)
    model = learn_stream(rows[:2048], np.full(2048, 9), 512)
    learn_stream(rows[2048:], labels[2048:], model=model).drop_classes([9])
    assert model.score(rows, labels) > 0.75


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda model: model.drop_classes([3, 77]), "77"),
        (lambda model: model.drop_classes(range(10)), "every class"),
        (lambda model: model.rename_classes({77: 1}), "77"),
        (lambda model: model.merge(learn_stream(X[:, :9], Y)), "features"),
    ],
)
def test_a_failed_change_changes_nothing(call, cause):
    model = learn_stream(X, Y).partial_fit(X[:1], Y[:1], classes=[10])
    before = joblib.hash(model)
    with pytest.raises(ValueError, match=cause):
        call(model)
    assert joblib.hash(model) == before


@pytest.mark.parametrize("warm_up_rows", [100, 5000])
def test_the_methods_work_through_a_pipeline(warm_up_rows):
    model = make_stream_pipeline(
        StandardScaler(),
        ClusterSelectClassifier(random_state=0),
        warm_up_rows=warm_up_rows,
    )
    learn_stream(X[:400], Y[:400], model=model).drop_classes([9]).rename_classes(
        {8: 80}
    )
    learn_stream(X[Y < 8], Y[Y < 8], model=model)
    assert_array_equal(model.classes_, [*range(8), 80])
    assert (
        model.typicality(X_TEST[Y_TEST == 9]).mean()
        < model.typicality(X_TEST[Y_TEST < 8]).mean() / 2
    )


@pytest.mark.parametrize("gate", ["soft", "hard"])
def test_a_dropped_class_leaves_no_output_and_no_neuron(gate):
    rows, labels = make_eight_classes(500)
    model = ClusterSelectClassifier(gate=gate, max_iter=2, random_state=0).fit(
        rows, labels
    )
    assert model._state.gated.n_outputs == 8
    model.drop_classes([0, 5])
    assert model.coefs_[-1].shape[1] == len(model.intercepts_[-1]) == 6
    state = model._state
    if gate == "hard":
        assert state.gated.n_outputs == 6
        assert_array_equal(state.gated.ids, np.sort(state.stream.mixture.clusters.ids))
    else:
        assert state.gated is None
        assert state.stream.scorer.calibration.network.layers.coefs[-1].shape[1] == 6


@pytest.mark.parametrize("gate", ["soft", "hard"])
def test_the_remaining_classes_may_have_only_validation_rows(gate):
    labels = np.r_[np.zeros(2028, int), np.arange(20) % 2 + 1]
    rows = np.random.default_rng(0).normal(size=(2048, 3)) + 9 * labels[:, None]
    model = ClusterSelectClassifier(halflife=50, gate=gate, random_state=0)
    model.partial_fit(rows, labels).drop_classes([0])
    assert_allclose(model.predict_proba(rows[-20:]).sum(axis=1), 1)
    assert np.isfinite(model.score_samples(rows[-20:])).all()
    if len(model._stream.scorer.mixture.validation):
        assert np.isfinite(model.typicality(rows[-20:])).all()
