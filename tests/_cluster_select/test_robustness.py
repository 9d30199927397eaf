"""Order, outliers, missing values and useless columns cost little accuracy."""

import pickle
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import (
    make_classification,
    make_hastie_10_2,
)
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.impute import SimpleImputer

from skshrink import (
    ClusterSelectClassifier,
    make_stream_pipeline,
)
from tests._cluster_select.streams import (
    learn_stream,
    make_eight_classes,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

WIDTHS = pytest.mark.parametrize("n_features", [12, 150])


def compute_accuracy(X, y, n_test=1000):
    return learn_stream(X[:-n_test], y[:-n_test], 200).score(X[-n_test:], y[-n_test:])


@cache
def compute_clean_accuracy(n_features):
    return compute_accuracy(*make_eight_classes(6000, n_features))


@pytest.mark.parametrize(
    "X, y",
    [
        make_hastie_10_2(6000, random_state=0),
        make_classification(6000, weights=[0.85], flip_y=0.05, random_state=0),
        make_classification(6000, n_informative=5, n_classes=3, random_state=0),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_a_few_classes_in_order_do_as_well_as_shuffled(X, y, direction):
    order = np.r_[np.argsort(direction * y[:5000], kind="stable"), 5000:6000]
    assert compute_accuracy(X[order], y[order]) > compute_accuracy(X, y) - 0.02


@pytest.mark.parametrize(
    "n_features, value, fraction",
    [
        (12, -9999, 0.001),
        (12, 999, 0.01),
        (12, -1e300, 0.01),
        (150, 999, 0.01),
        (150, 1e12, 0.001),
    ],
)
def test_scattered_sentinels(n_features, value, fraction):
    X, y = make_eight_classes(6000, n_features)
    X[np.random.default_rng(0).random(X.shape) < fraction] = value
    assert compute_accuracy(X, y) > compute_clean_accuracy(n_features) - 0.01 - fraction


@pytest.mark.parametrize(
    "n_features, rows, columns",
    [
        (12, 0, slice(None)),
        (12, 4999, slice(None)),
        (12, slice(2100, 2400), 3),
        (12, slice(2100, 2400), slice(None)),
        (12, slice(4900, 5000), 3),
        (150, 1, 3),
        (150, slice(2100, 2400), slice(None)),
    ],
    ids=str,
)
def test_outliers_early_late_and_in_bursts(n_features, rows, columns):
    X, y = make_eight_classes(6000, n_features)
    X[rows, columns] = 1e12
    assert compute_accuracy(X, y) > compute_clean_accuracy(n_features) - 0.015


TIME = np.arange(6000)
NOISE = np.random.default_rng(0).normal(size=6000)
USELESS_COLUMNS = {
    "constant": np.full(6000, 7.0),
    "changes in the stream": np.where(TIME < 4600, 0, 20),
    "changes after it": np.where(TIME < 5000, 0, 20),
    "jumps far": NOISE + np.where(TIME < 3600, 0, 1e5),
    "variance grows": NOISE * np.where(TIME < 3000, 1e-6, 1),
    "variance grows after the stream": NOISE * np.where(TIME < 5000, 1e-6, 1),
    "variance falls": NOISE * np.where(TIME < 2000, 1e6, 1),
    "counter": np.where(TIME < 5000, TIME, 20_000 + TIME),
    "timestamp": 1.7e18 + 6e10 * TIME,
    "empty": np.full(6000, np.nan),
    "indicators": np.eye(50)[np.random.default_rng(0).integers(50, size=6000)],
}


@pytest.mark.parametrize(
    "n_features, kind",
    [(12, kind) for kind in USELESS_COLUMNS]
    + [(150, kind) for kind in ("jumps far", "variance grows", "timestamp")],
)
def test_a_useless_column(n_features, kind):
    X, y = make_eight_classes(6000, n_features)
    assert (
        compute_accuracy(np.c_[X, USELESS_COLUMNS[kind]], y)
        > compute_clean_accuracy(n_features) - 0.035
    )


@pytest.mark.parametrize("distance", [30, 1e3, 1e9])
@pytest.mark.parametrize("n_rows", [1, 300])
def test_a_far_class_is_no_outlier(distance, n_rows):
    X, y = make_eight_classes(4000)
    model = learn_stream(X[:3000], y[:3000], 200)
    model.partial_fit(X[:n_rows] + distance, np.full(n_rows, 8))
    assert (model.predict(X[3000:3100] + distance) == 8).all()
    assert model.score(X[3000:], y[3000:]) > 0.9


@pytest.mark.parametrize("n_features, shift", [(12, 50), (12, 1e5), (150, 1e3)])
def test_a_lasting_shift_of_all_classes_is_learned(n_features, shift):
    X, y = make_eight_classes(9000, n_features)
    X[3600:, :3] += shift
    assert compute_accuracy(X, y) > compute_clean_accuracy(n_features) - 0.035


@pytest.mark.parametrize("n_features, distance", [(12, 30), (12, 3e3), (150, 3e3)])
def test_a_far_class_that_becomes_the_majority_does_not_harm_the_others(
    n_features, distance
):
    X, y = make_eight_classes(9000, n_features)
    X[2500:8000], y[2500:8000] = X[2500:8000] + distance, 8
    assert compute_accuracy(X, y) > compute_clean_accuracy(n_features) - 0.05


@WIDTHS
def test_missing_values_beat_median_imputation(n_features):
    X, y = make_eight_classes(6000, n_features)
    X[np.random.default_rng(0).random(X.shape) < 0.3] = np.nan
    assert compute_accuracy(X, y) >= compute_accuracy(
        SimpleImputer(strategy="median").fit_transform(X), y
    )


@WIDTHS
def test_missingness_is_predictive(n_features):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, n_features)), rng.integers(2, size=3000)
    X[rng.random(3000) < np.where(y, 0.9, 0.1), 0] = np.nan
    assert compute_accuracy(X, y) > 0.85


def test_a_column_that_arrives_late_is_used():
    accuracies = []
    for rng in map(np.random.default_rng, range(5)):
        y = rng.integers(4, size=7000)
        X = np.c_[rng.normal(size=(7000, 3)), 1e3 * (y + 0.1 * rng.normal(size=7000))]
        X[:4500, 3] = np.nan
        accuracies.append(compute_accuracy(X, y))
    assert np.median(accuracies) > 0.95


def test_a_row_of_only_missing_values_gets_probabilities():
    model = learn_stream(*make_eight_classes(500))
    assert_allclose(model.predict_proba(np.full((1, 12), np.nan)).sum(), 1)


def test_size_is_linear_in_the_classes():
    def measure_size(n_classes):
        rng, y = np.random.default_rng(0), np.repeat(np.arange(n_classes), 8)
        X = rng.normal(size=(n_classes, 16))[y] + 0.3 * rng.normal(size=(len(y), 16))
        model = learn_stream(X, y, 2000)
        assert model.score(X[::40], y[::40]) > 0.99
        return len(pickle.dumps(model))

    assert measure_size(2000) < 4.2 * measure_size(500)


def test_text_at_the_vectorizer_s_default_width():
    rng, y = np.random.default_rng(0), np.repeat(np.arange(6), 60)
    texts = [
        " ".join(
            f"w{word}"
            for word in [
                *rng.integers(200, size=5),
                *(1000 + 9 * label + rng.integers(9, size=2)),
            ]
        )
        for label in y
    ]
    model = make_stream_pipeline(
        HashingVectorizer(), ClusterSelectClassifier(random_state=0)
    )
    assert (
        learn_stream(texts[::2], y[::2], 90, model).score(texts[1::2], y[1::2]) > 0.95
    )
    assert model[-1].n_features_in_ == 2**20
