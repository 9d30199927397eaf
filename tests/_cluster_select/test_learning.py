"""Accuracy in any order, and the validation of parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.covariance import LedoitWolf
from sklearn.datasets import (
    load_wine,
    make_blobs,
    make_circles,
    make_gaussian_quantiles,
)
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestCentroid

from skshrink import ClusterSelectClassifier, OnlineShrinkageCovariance
from tests._cluster_select.streams import (
    BY_PAIR,
    X_TEST,
    Y_TEST,
    X,
    Y,
    learn_stream,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("batch_size", [1, 50, 10_000])
@pytest.mark.parametrize("order", [np.arange(len(Y)), BY_PAIR, np.argsort(Y)])
def test_any_order_and_batch_size_learns_all_digits(order, batch_size):
    assert learn_stream(X[order], Y[order], batch_size).score(X_TEST, Y_TEST) > 0.975


def test_labels_that_are_reused_keep_their_first_meaning():
    order = np.argsort(Y // 5, kind="stable")
    assert learn_stream(X[order], Y[order] % 5).score(X_TEST, Y_TEST % 5) > 0.97


def test_a_label_that_moves_gets_new_clusters_and_keeps_the_old():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 3000, 4))
    model = learn_stream(first, np.zeros(3000))
    before = len(model.clusters_)
    learn_stream(second + 8, np.zeros(3000), model=model)
    stayed = [np.abs(cluster.location_).max() < 4 for cluster in model.clusters_]
    assert sum(stayed) >= before - 1
    assert len(stayed) - sum(stayed) > 10


@pytest.mark.parametrize("scale, offset", [(255, 0), (1e-30, 0), (1e100, 0), (1, 1e9)])
def test_a_common_scale_or_offset_changes_nothing(scale, offset):
    X_, y = make_blobs(600, 5, centers=4, cluster_std=4, random_state=0)
    moved = X_ * scale + offset
    assert_allclose(
        learn_stream(moved, y, max_held_out=0).predict_proba(moved),
        learn_stream(X_, y, max_held_out=0).predict_proba(X_),
        atol=1e-3,
    )
    # The validation set depends on the rows' values, as it would on a seed.
    expected = learn_stream(X_, y).predict(X_)
    assert learn_stream(moved, y).score(moved, expected) > 0.92


def test_columns_in_different_scales_need_no_scaling():
    X_, X_test, y, y_test = train_test_split(
        *load_wine(return_X_y=True), random_state=0
    )
    order = np.argsort(y)
    assert learn_stream(X_[order], y[order], 5).score(X_test, y_test) > 0.93


def test_an_outlier_harms_neither_learning_nor_prediction():
    corrupted = X.astype(np.float32)
    corrupted[700, 20] = 1e12
    model = learn_stream(corrupted, Y)
    assert model.score(X_TEST, Y_TEST) > 0.97
    assert_allclose(
        model.predict_proba(np.full((1, 64), 1e38, np.float32)).sum(), 1, rtol=1e-5
    )


def test_a_class_that_arrives_after_the_budget_is_full_is_learned():
    model = learn_stream(X[BY_PAIR], Y[BY_PAIR], max_clusters=6)
    assert_array_equal(model.cluster_labels_, np.arange(10))
    assert model.score(X_TEST[Y_TEST == 9], Y_TEST[Y_TEST == 9]) > 0.9


def test_one_row_of_a_new_class_is_enough_to_predict_it():
    X_, y = make_blobs(2000, 4, centers=3, random_state=0)
    model = learn_stream(X_, y).partial_fit([[15, 15, 15, 15]], [7])
    assert model.predict([[15, 14, 15, 15]]) == [7]


def test_a_declared_class_has_no_probability_until_it_has_rows():
    model = ClusterSelectClassifier().partial_fit(X[Y > 6], Y[Y > 6], classes=range(10))
    assert_array_equal(model.predict_proba(X_TEST).any(axis=0), np.arange(10) > 6)
    assert model.coefs_[1].shape[1] == 10


def test_probabilities_are_calibrated_where_classes_overlap():
    X_, y = make_blobs(8000, 10, centers=6, cluster_std=9, random_state=0)
    order = np.argsort(y[:5000] // 2, kind="stable")
    model = learn_stream(X_[order], y[order], 200)
    confidence = model.predict_proba(X_[5000:]).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(X_[5000:], y[5000:]), abs=0.03)


@pytest.mark.parametrize("metric", ["mahalanobis", "euclidean"])
@pytest.mark.parametrize("gate", ["soft", "hard"])
def test_each_gate_and_metric_separates_two_rings(gate, metric):
    X_, y = make_circles(1500, noise=0.05, factor=0.4, random_state=0)
    params = {"gate": gate, "metric": metric, "neurons_per_cluster": 1}
    assert learn_stream(X_, y, **params).score(X_, y) > 0.95
    model = ClusterSelectClassifier(random_state=0, **params).fit(X_, y)
    assert model.score(X_, y) > 0.97


def test_the_metric_decides_the_nearest_of_two_elongated_clusters():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1000)
    X_ = np.column_stack([rng.normal(size=1000) * 9, y + rng.normal(size=1000) / 9])
    X_ = X_ @ [[1, 1], [-1, 1]]
    scores = {}
    for metric in "mahalanobis", "euclidean":
        model = learn_stream(X_, y, max_clusters=2, metric=metric)
        scores[metric] = np.mean(model.cluster_labels_[model.apply(X_)] == y)
    assert scores["mahalanobis"] > 0.98
    assert scores["euclidean"] < 0.8


def test_partial_fit_continues_after_fit():
    model = ClusterSelectClassifier(random_state=0).fit(X[Y < 5], Y[Y < 5])
    assert learn_stream(X[Y >= 5], Y[Y >= 5], model=model).score(X_TEST, Y_TEST) > 0.975


def test_verbose_shows_progress(capsys):
    ClusterSelectClassifier(verbose=True).fit(X[:300], Y[:300])
    assert "clusters" in capsys.readouterr().err


@pytest.mark.parametrize(
    "params, cause",
    [
        ({"gate": "open"}, "gate"),
        ({"metric": "cosine"}, "metric"),
        ({"n_active": 0}, "n_active"),
        ({"hidden_layer_sizes": (8, 0)}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": "large"}, "hidden_layer_sizes"),
        ({"batch_size": "all"}, "batch_size"),
        ({"halflife": 0}, "halflife"),
        ({"learning_rate_init": np.nan}, "learning_rate_init"),
        ({"max_clusters": 10**7}, "max_clusters"),
        ({"covariance_estimator": LedoitWolf()}, "covariance_estimator"),
        ({"covariance_estimator": OnlineShrinkageCovariance(window=5)}, "window"),
    ],
)
def test_a_bad_parameter_is_named(params, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        ClusterSelectClassifier(**params).fit(X, Y)


def test_classes_that_differ_only_in_variance_are_separated():
    X_, y = make_gaussian_quantiles(
        n_samples=4000, n_features=10, n_classes=2, random_state=0
    )
    model = ClusterSelectClassifier(random_state=0).fit(X_[:3000], y[:3000])
    assert model.score(X_[3000:], y[3000:]) > 0.9


def test_high_dimensional_sparse_counts_are_learned():
    rng = np.random.default_rng(0)
    y, rates = rng.integers(3, size=900), rng.gamma(1, 0.02, size=(3, 2500))
    counts = sparse.csr_array(rng.poisson(rates[y]))
    assert learn_stream(counts[:600], y[:600], 200).score(counts[600:], y[600:]) > 0.95


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-100, 1e100])
@pytest.mark.parametrize("float32_first", [False, True])
def test_float32_rows_mix_with_float64_rows_beyond_their_range(scale, float32_first):
    batches = [X[:200] * scale, X[:200].astype(np.float32)]
    model = ClusterSelectClassifier(random_state=0)
    for rows in batches[::-1] if float32_first else batches:
        model.partial_fit(rows, Y[:200])
        assert np.isfinite(model.predict_proba(batches[1])).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_separable_validation_set_keeps_the_scores_weighted(seed):
    rng, labels = np.random.default_rng(0), np.tile(np.arange(100), 10)
    centers = rng.normal(size=(100, 32))
    rows, test = (centers[labels] + 0.8 * rng.normal(size=(1000, 32)) for _ in range(2))
    order, model = rng.permutation(1000), ClusterSelectClassifier(random_state=seed)
    assert (
        learn_stream(rows[order], labels[order], 100, model).score(test, labels) > 0.985
    )


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_thirty_rows_do_about_as_well_as_the_nearest_centroid(method):
    differences = []
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(len(Y))
        indices = np.concatenate([order[Y[order] == digit][:3] for digit in range(10)])
        model = getattr(ClusterSelectClassifier(random_state=seed), method)(
            X[indices], Y[indices]
        )
        baseline = NearestCentroid().fit(X[indices], Y[indices])
        differences.append(model.score(X_TEST, Y_TEST) - baseline.score(X_TEST, Y_TEST))
    assert np.mean(differences) > -0.02


@pytest.mark.parametrize("n_classes", [200, 300])
def test_hundreds_of_classes_are_learned_in_order(n_classes):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(n_classes), 20)
    centers = rng.normal(size=(n_classes, 16))
    rows, test = (centers[y] + 0.3 * rng.normal(size=(len(y), 16)) for _ in range(2))
    model = learn_stream(rows, y, 200)
    is_correct = model.predict(test[::4]) == y[::4]
    assert is_correct.mean() > 0.98
    assert is_correct[:200].mean() > 0.97
    assert is_correct[-200:].mean() > 0.97
    assert model.coefs_[-1].shape[1] == n_classes
