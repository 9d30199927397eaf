"""`clusters_`, `covariance_estimator`, `sample` and `apply`."""

import pickle
from functools import cache

import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skshrink import (
    ClusterSelectClassifier,
    OnlineShrinkageCovariance,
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


def make_rows(n_rows=120, n_features=4):
    """Return two classes of skewed rows, whose columns have comparable scales."""
    rng, y = np.random.default_rng(0), np.arange(n_rows) % 2
    mixing = np.eye(n_features) + 1 / n_features
    return 100 + 7 * (
        rng.exponential(size=(n_rows, n_features)) @ mixing + y[:, None]
    ), y


@cache
def make_scaled_model(n_features):
    """Return a model, and its rows and labels; the columns have unequal scales."""
    rows, labels = make_eight_classes(1200, n_features)
    rows, labels = (
        (rows + 5) * np.geomspace(1e-3, 1e3, n_features),
        np.array(list("hgfedcba"))[labels],
    )
    return learn_stream(rows, labels, 400, max_clusters=16), rows, labels


WIDTHS = pytest.mark.parametrize("n_features", [12, 140])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_cluster_is_the_shrinkage_estimate_of_its_rows(method):
    rows, y = make_rows()
    model = getattr(
        ClusterSelectClassifier(max_clusters=2, max_iter=2, random_state=0), method
    )(rows, y)
    assert np.ptp(model._stream.complete_scorer.mixture.scaler.scale) == 0
    for cluster, label in zip(model.clusters_, model.cluster_labels_, strict=True):
        expected = OnlineShrinkageCovariance(target=cluster.target).fit(
            rows[y == label]
        )
        assert expected.shrinkage_ > 0.05
        assert cluster.shrinkage_ == pytest.approx(expected.shrinkage_)
        assert cluster.n_samples_seen_ == 60
        assert_allclose(cluster.location_, expected.location_)
        assert_allclose(cluster.covariance_, expected.covariance_)
        assert_allclose(cluster.mahalanobis(rows), expected.mahalanobis(rows))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"shrinkage": "ledoit_wolf"},
        {"shrinkage": "oas"},
        {"shrinkage": 0.3},
        {"shrinkage": "nonlinear"},
        {"target": "identity"},
        {"target": "diagonal", "shrinkage": "oas"},
        {"max_rank": 2},
    ],
    ids=str,
)
def test_a_cluster_equals_the_covariance_estimator_on_its_rows(params):
    template, (rows, y) = OnlineShrinkageCovariance(**params), make_rows()
    model = learn_stream(rows, y, max_clusters=2, covariance_estimator=template)
    for cluster, label in zip(model.clusters_, model.cluster_labels_, strict=True):
        expected = clone(template).fit(rows[y == label])
        assert cluster.shrinkage_ == pytest.approx(expected.shrinkage_)
        assert_allclose(cluster.covariance_, expected.covariance_, atol=1e-7)
    assert not hasattr(template, "n_features_in_")


@pytest.mark.parametrize(
    "params", [{"shrinkage": "nonlinear"}, {"target": "diagonal"}, {"max_rank": 5}]
)
def test_every_kind_of_covariance_estimator_classifies(params):
    estimator = OnlineShrinkageCovariance(**params)
    model = learn_stream(X[:600], Y[:600], 200, covariance_estimator=estimator)
    assert model.score(X_TEST, Y_TEST) > 0.9


@settings(max_examples=8)
@given(st.integers(1, 200), st.integers(1, 30), st.integers(0, 10))
def test_a_class_s_clusters_merge_to_the_moments_of_its_rows(batch_size, budget, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=250)
    rows = rng.exponential(size=(250, 3)) * [1, 30, 1e4] + y[:, None]
    template = OnlineShrinkageCovariance(shrinkage=0.0, target="identity")
    model = learn_stream(
        rows, y, batch_size, max_clusters=budget, covariance_estimator=template
    )
    assert len(model.clusters_) <= max(budget, 3)
    for label in range(3):
        total, *others = np.array(model.clusters_)[model.cluster_labels_ == label]
        for other in others:
            total.merge(other)
        assert_allclose(total.location_, rows[y == label].mean(axis=0))
        assert_allclose(total.covariance_, np.cov(rows[y == label].T, bias=True), 1e-6)


@WIDTHS
def test_clusters_are_in_the_scale_of_the_input(n_features):
    model, rows, labels = make_scaled_model(n_features)
    clusters = np.array(model.clusters_)[model.cluster_labels_ == "a"]
    own, sizes = rows[labels == "a"], [cluster.n_samples_seen_ for cluster in clusters]
    means = np.array([cluster.location_ for cluster in clusters])
    assert sum(sizes) == len(own)
    assert_allclose(
        np.average(means, 0, sizes) / own.std(axis=0),
        own.mean(axis=0) / own.std(axis=0),
        atol=1e-3,
    )
    variances = [cluster.covariance_.diagonal() for cluster in clusters] + (
        means - own.mean(axis=0)
    ) ** 2
    assert_allclose(np.average(variances, 0, sizes), own.var(axis=0), rtol=0.6)


@WIDTHS
def test_a_cluster_can_be_pickled(n_features):
    model, rows, _ = make_scaled_model(n_features)
    cluster = model.clusters_[0]
    loaded = pickle.loads(pickle.dumps(cluster))
    assert_array_equal(loaded.covariance_, cluster.covariance_)
    assert_allclose(loaded.mahalanobis(rows[:5]), cluster.mahalanobis(rows[:5]))
    assert loaded.shrinkage_ == cluster.shrinkage_


@WIDTHS
def test_a_cluster_can_learn_more_without_changing_the_model(n_features):
    model, rows, _ = make_scaled_model(n_features)
    cluster, before = model.clusters_[0], joblib.hash(model)
    n_rows, mean = cluster.n_samples_seen_, cluster.location_
    cluster.partial_fit(rows[:50])
    assert cluster.n_samples_seen_ == n_rows + 50
    assert_allclose(
        cluster.location_, (n_rows * mean + rows[:50].sum(axis=0)) / (n_rows + 50)
    )
    assert np.isfinite(cluster.mahalanobis(rows[:5])).all()
    assert joblib.hash(model) == before


def test_clusters_include_the_latest_row():
    rows, y = make_rows()
    model = learn_stream(rows[:-3], y[:-3])
    for index in range(117, 120):
        model.partial_fit(rows[[index]], y[[index]])
        assert sum(cluster.n_samples_seen_ for cluster in model.clusters_) == index + 1


@WIDTHS
def test_samples_have_the_moments_and_the_frequencies_of_their_classes(n_features):
    model, rows, labels = make_scaled_model(n_features)
    drawn, drawn_labels = model.sample(16_000)
    assert drawn.shape == (16_000, n_features)
    for label in model.classes_:
        actual, expected = drawn[drawn_labels == label], rows[labels == label]
        assert len(actual) / len(drawn) == pytest.approx(
            len(expected) / len(rows), abs=0.01
        )
        assert_allclose(
            (actual.mean(axis=0) - expected.mean(axis=0)) / expected.std(axis=0),
            0,
            atol=0.12,
        )
        assert_allclose(actual.std(axis=0), expected.std(axis=0), rtol=0.3)


def test_sample_follows_random_state_and_keeps_constant_columns():
    rows, y = make_rows()
    rows[:, 0] = 3.5
    seeded, unseeded = (
        ClusterSelectClassifier(random_state=seed).partial_fit(rows, y)
        for seed in (0, None)
    )
    assert_array_equal(seeded.sample(9)[0], seeded.sample(9)[0])
    assert not np.array_equal(unseeded.sample(9)[0], unseeded.sample(9)[0])
    assert_allclose(seeded.sample(9)[0][:, 0], 3.5)
    with pytest.raises(ValueError, match="n_samples"):
        seeded.sample(0)


@WIDTHS
def test_apply_returns_indices_into_clusters(n_features):
    model, rows, labels = make_scaled_model(n_features)
    means = [cluster.location_ for cluster in model.clusters_]
    assert_array_equal(model.apply(means), np.arange(len(means)))
    assert np.mean(model.cluster_labels_[model.apply(rows)] == labels) > 0.85
