"""Repeated and dependent rows, irrelevant columns, extreme values and tiny classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss

from skshrink import ClusterSelectClassifier
from skshrink._mixture import mixture, refit
from tests._cluster_select.streams import X_TEST, X, Y, count_saved_rows, learn_stream

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("n_rows", [100, 1000])
def test_weights_equal_repeated_and_shuffled_rows(rng, n_rows):
    counts = rng.integers(4, size=n_rows)
    repeated = rng.permutation(np.arange(n_rows).repeat(counts))
    model = ClusterSelectClassifier(random_state=0)
    expected = model.fit(X[repeated], Y[repeated]).predict_proba(X_TEST)
    actual = model.fit(X[:n_rows], Y[:n_rows], counts).predict_proba(X_TEST)
    assert_allclose(actual, expected, atol=1e-9)


def test_more_epochs_keep_the_model_calibrated():
    rows, labels = make_classification(4000, flip_y=0.3, random_state=0)
    once, often = (
        learn_stream(np.tile(rows[:1000], (n, 1)), np.tile(labels[:1000], n), 200)
        for n in (1, 6)
    )
    losses = [
        log_loss(labels[1000:], m.predict_proba(rows[1000:])) for m in (once, often)
    ]
    assert losses[1] < losses[0] + 0.02
    assert np.mean(often.typicality(rows[1000:]) < 0.05) < 0.1


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_copies_of_discrete_rows_are_learned(rng, method):
    categories, table = rng.integers(40, size=3000), rng.integers(2, size=40)
    model = ClusterSelectClassifier(random_state=0)
    getattr(model, method)(np.eye(40)[categories], table[categories])
    assert log_loss(table, model.predict_proba(np.eye(40))) < 0.05


@pytest.mark.parametrize("is_sorted", [False, True])
def test_groups_of_near_copies_do_not_make_it_overconfident(rng, is_sorted):
    groups = np.arange(8000) // 10
    rows = rng.normal(size=(800, 6))[groups] + 0.05 * rng.normal(size=(8000, 6))
    labels = rng.integers(2, size=800)[groups]
    order = np.argsort(labels[:4000] * is_sorted, kind="stable")
    model = learn_stream(rows[order], labels[order], 200)
    assert log_loss(labels[4000:], model.predict_proba(rows[4000:])) < 0.76
    assert np.mean(model.typicality(rows[4000:]) < 0.05) < 0.15


@pytest.mark.parametrize("n_features", [20, 48, 49, 200])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_one_indicator_is_found_at_any_width(rng, n_features, is_sorted):
    labels, rows = rng.integers(2, size=4000), 100 * rng.normal(size=(4000, n_features))
    rows[:, 3] = rng.random(4000) < np.where(labels, 0.9, 0.02)
    order = np.argsort(labels[:3000] * is_sorted, kind="stable")
    model = learn_stream(rows[order], labels[order], 200)
    assert model.score(rows[3000:], labels[3000:]) > 0.91
    assert model.feature_importances_.argmax() == 3
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_a_model_with_full_covariances_merges_with_one_that_has_bases(monkeypatch):
    with monkeypatch.context() as patch:  # as in a model of format 2
        patch.setattr(mixture, "MIN_SUBSPACE_FEATURES", 128)
        full = ClusterSelectClassifier(random_state=0).fit(X[Y < 5], Y[Y < 5])
    other = ClusterSelectClassifier(random_state=0).fit(X[Y >= 5], Y[Y >= 5])
    assert full.merge(other).partial_fit(X[:50], Y[:50]).score(X, Y) > 0.98


@pytest.mark.parametrize("n_features, size", [(5, 40), (5, -1e6), (80, 200)])
@pytest.mark.parametrize("halflife", [None, 5000])
def test_a_class_of_spikes_is_found(rng, n_features, size, halflife):
    labels, rows = rng.random(9000) < 0.1, rng.normal(size=(9000, n_features))
    spikes = np.flatnonzero(labels)
    columns = rng.integers(5, size=len(spikes))
    rows[spikes, columns] += size * rng.uniform(1, 2, len(spikes))
    model = learn_stream(rows[:7000], labels[:7000], 200, halflife=halflife)
    assert model.score(rows[7000:], labels[7000:]) > 0.99


def test_counts_of_extreme_values_merge_and_drop_with_their_class(rng):
    labels, rows = np.arange(6000) % 3, rng.normal(size=(6000, 3))
    rows[1::60, 0] = 777
    plain, spiked = (
        ClusterSelectClassifier(random_state=0).fit(rows[mask], labels[mask])
        for mask in (labels == 2, labels < 2)
    )
    assert plain.merge(spiked).predict_proba([[900, 0, 0]])[0, 1] > 0.95
    assert not plain.drop_classes([1])._stream.scorer.mixture.extremes


def test_a_value_beyond_anything_learned_keeps_its_direction(rng):
    labels, rows = rng.random(4000) < 0.05, rng.normal(size=(4000, 3))
    rows[:, 1] -= 8 * labels
    model = learn_stream(rows, labels, 200)
    assert model.predict(np.outer([10, 100, 1e4, 1e30], [0, -1, 0])).all()


@pytest.mark.parametrize("n_features, distance", [(10, 3), (100, 0.8)])
def test_a_class_of_one_row_is_predicted_near_that_row(rng, n_features, distance):
    centers, labels = distance * rng.normal(size=(10, n_features)), np.arange(1000) % 10
    stream = rng.permutation(np.r_[rng.integers(4, size=6000), 4:10])
    model = learn_stream(rng.normal(centers[stream]), stream, 200)
    is_correct = model.predict(rng.normal(centers[labels])) == labels
    assert is_correct[labels >= 4].mean() > 0.85
    assert is_correct[labels < 4].mean() > 0.99


def test_a_class_of_one_row_among_others_takes_little_from_them(rng):
    rows, labels = rng.normal(size=(3000, 4)), np.r_[2, rng.integers(2, size=2999)]
    assert learn_stream(rows, labels, 200).predict_proba(rows)[:, 2].mean() < 0.01


def test_a_rare_class_is_found_under_a_halflife(rng):
    labels, rows = rng.random(15_000) < 0.005, rng.normal(size=(15_000, 5))
    rows[:, 0] += 6 * labels
    model = learn_stream(rows, labels, 500, halflife=3000)
    assert model.predict(rng.normal([6, 0, 0, 0, 0], size=(500, 5))).mean() > 0.93


def test_after_the_first_read_no_prediction_runs_a_refit(monkeypatch):
    calls, calibrate = [], refit.calibrate
    monkeypatch.setattr(refit, "calibrate", lambda *a: calls.append(1) or calibrate(*a))
    model = learn_stream(X[:400], Y[:400])
    assert not calls
    model.predict(X_TEST)
    for change in (
        lambda: learn_stream(X[400:], Y[400:], 300, model),
        lambda: model.drop_classes([0]),
        lambda: model.rename_classes({1: 2}),
        lambda: model.merge(learn_stream(X[:200], Y[:200])),
    ):
        calls.clear()
        change()
        assert calls
        calls.clear()
        model.predict(X_TEST)
        assert not calls


def test_early_refits_change_no_result():
    read = learn_stream(X[:300], Y[:300], 300)
    read.predict(X_TEST)
    actual = learn_stream(X[300:], Y[300:], 300, read).predict_proba(X_TEST)
    assert_array_equal(actual, learn_stream(X, Y, 300).predict_proba(X_TEST))


@pytest.mark.parametrize("params", [{}, {"gate": "hard"}, {"halflife": 100}])
@pytest.mark.parametrize("batch_size", [7, 300])
def test_with_no_validation_rows_no_row_is_saved(rng, params, batch_size):
    rows, labels = rng.normal(size=(300, 6)), np.arange(300) % 2
    model = learn_stream(rows, labels, batch_size, max_held_out=0, **params)
    assert count_saved_rows(model, rows) == 0


def test_dependent_rows_follow_a_near_copy_in_the_buffer_despite_the_prior(rng):
    groups = np.arange(4000) // 10
    rows = rng.normal(size=(400, 6))[groups] + 0.01 * rng.normal(size=(4000, 6))
    model = learn_stream(rows, (rng.random(400) < 0.2)[groups], 200)
    assert model._stream.scorer.calibration.damping < 0.2
    new = rng.normal(size=(8, 6))
    assert model.partial_fit(new, np.ones(8, bool)).predict(new + 0.01).all()
