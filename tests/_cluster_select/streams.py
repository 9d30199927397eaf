"""Small streams for cluster-select's tests."""

import pickle

import numpy as np
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split

from skshrink import ClusterSelectClassifier

X, X_TEST, Y, Y_TEST = train_test_split(*load_digits(return_X_y=True), random_state=0)
BY_PAIR = np.argsort(Y // 2, kind="stable")


def learn_stream(X, y, batch_size=50, model=None, **params):
    model = model or ClusterSelectClassifier(random_state=0, **params)
    for start in range(0, len(y), batch_size):
        model.partial_fit(X[start : start + batch_size], y[start : start + batch_size])
    return model


def make_eight_classes(n_rows, n_features=12):
    """Return rows in twelve directions, spread over `n_features` columns."""
    X, y = make_classification(
        n_rows, 12, n_informative=8, n_classes=8, n_clusters_per_class=1, random_state=0
    )
    if n_features > 12:
        rng = np.random.default_rng(0)
        X = X @ rng.normal(size=(12, n_features)) + rng.normal(
            size=(n_rows, n_features)
        )
    return X, y


def make_split(n_rows, n_features):
    rows, labels = make_eight_classes(n_rows + 1000, n_features)
    return rows[:n_rows], labels[:n_rows], rows[n_rows:], labels[n_rows:]


def count_saved_rows(model, rows):
    """Count the float64 `rows` that occur verbatim in the pickle of `model`."""
    saved = pickle.dumps(model)
    words = [np.frombuffer(saved, np.uint64, len(saved) // 8 - 1, i) for i in range(8)]
    first = np.sort(np.concatenate(words))
    keys = rows[:, 0].copy().view(np.uint64)
    candidates = rows[first.take(first.searchsorted(keys), mode="clip") == keys]
    return sum(row.tobytes() in saved for row in candidates)
