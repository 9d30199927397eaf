"""Drift, under a `halflife`."""

import numpy as np
import pytest
from sklearn.datasets import (
    make_blobs,
)

from skshrink import ClusterSelectClassifier
from skshrink.evaluation import predict_then_learn
from tests._cluster_select.streams import BY_PAIR, X_TEST, X, Y, learn_stream

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_halflife_follows_labels_that_swap():
    X_, y = make_blobs(4000, 3, centers=2, random_state=0)
    swapped = np.append(y[:3000], 1 - y[3000:])
    assert learn_stream(X_, swapped, halflife=150).score(X_, 1 - y) > 0.97
    assert learn_stream(X_, swapped).score(X_, 1 - y) < 0.6


def test_a_very_short_halflife_loses_no_label_to_underflow():
    model = learn_stream(X[BY_PAIR], Y[BY_PAIR], halflife=0.1)
    assert np.isfinite(model.predict_log_proba(X_TEST)).all()


def make_label_runs(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(rng.integers(3, size=n_rows // 20), 20)
    return rng.normal(size=(n_rows, 3)) + 0.5 * np.eye(3)[labels], labels


def test_recent_rows_count_only_with_a_halflife():
    rows, labels = make_label_runs(1500)
    decaying, plain = (
        ClusterSelectClassifier(halflife=halflife, random_state=0)
        for halflife in (200, None)
    )
    assert predict_then_learn(decaying, rows, labels).accuracy > 0.9
    assert predict_then_learn(plain, rows, labels).accuracy < 0.7


def test_runs_within_a_batch_do_not_mislead_a_halflife():
    def compute_accuracy(seed, halflife):
        rows, labels = make_label_runs(6000, seed)
        model = learn_stream(rows[:4000], labels[:4000], 400, halflife=halflife)
        return model.score(rows[4000:], labels[4000:])

    # A stream tests on only a hundred runs, so one alone says little.
    losses = [
        compute_accuracy(seed, None) - compute_accuracy(seed, 1000) for seed in range(8)
    ]
    assert np.mean(losses) < 0.025
