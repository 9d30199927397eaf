"""Data and models that the discriminant's tests share."""

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skshrink import OnlineDiscriminantAnalysis, OnlineShrinkageCovariance

_X, _y = load_digits(return_X_y=True)
DIGITS = train_test_split(_X, _y, random_state=0, stratify=_y)

LDA, QDA = OnlineDiscriminantAnalysis(), OnlineDiscriminantAnalysis(pooling=0)
MODELS = [
    LDA,
    QDA,
    OnlineDiscriminantAnalysis(
        pooling=0.5, covariance_estimator=OnlineShrinkageCovariance(shrinkage="oas")
    ),
    OnlineDiscriminantAnalysis(
        covariance_estimator=OnlineShrinkageCovariance(target="diagonal")
    ),
]


def make_blobs(n_rows, n_features=5, seed=0):
    """Four overlapping classes, with correlated columns."""
    fixed, rng = np.random.default_rng(99), np.random.default_rng(seed)
    y = rng.choice(4, n_rows, p=[0.1, 0.2, 0.3, 0.4])
    mixing = np.eye(n_features) + 0.5 * fixed.normal(size=(n_features, n_features))
    centers = 1.5 * fixed.normal(size=(4, n_features))
    return rng.normal(size=(n_rows, n_features)) @ mixing + centers[y], y


def insert_missing(X, fraction=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < fraction, np.nan, X)


def make_dirty_rows(n_rows):
    """Blobs with missing values in half of the rows, and two outliers."""
    X, y = make_blobs(n_rows)
    X[::2] = insert_missing(X[::2], 0.3)
    X[3], X[n_rows // 2 + 1, 2] = 1e9, -9999
    return X, y


def fit_stream(model, X, y, size=100):
    model = clone(model)
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    return model


def assert_same(model, expected, X, tolerance=1e-8):
    assert model.classes_.tolist() == expected.classes_.tolist()
    for read in (
        lambda m: m.class_count_,
        lambda m: m.means_,
        lambda m: m.covariance_,
        lambda m: m.predict_proba(X),
    ):
        scale = abs(read(expected)).max()
        np.testing.assert_allclose(read(model), read(expected), 0, tolerance * scale)
