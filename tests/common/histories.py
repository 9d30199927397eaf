"""Fixture training histories: each reaches state that a short stream does not.

Only public names are used, so that any release can write its own fixtures from here.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import zoom
from scipy.signal import lfilter
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from skshrink import (
    ClusterSelectClassifier,
    OnlineDiscriminantAnalysis,
    OnlineShrinkageCovariance,
    PCPClassifier,
    TableEncoder,
    make_stream_pipeline,
)
from skshrink.baselines import EWCClassifier, OWMClassifier, ReservoirClassifier


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def load_digit_subset(labels=(1, 3, 5, 7, 8, 9), side=8):
    X, y = load_digits(return_X_y=True)
    X, y = X[np.isin(y, labels)], y[np.isin(y, labels)]
    X = zoom(X.reshape(-1, 8, 8), (1, side / 8, side / 8), order=1).reshape(len(y), -1)
    order = np.random.RandomState(0).permutation(len(y))
    train, test = order[: len(y) // 2], order[len(y) // 2 :]
    return Data(X[train], y[train], X[test], y[test])


def make_wedge():
    """Two classes that Gaussians cannot separate, in columns of different scales."""
    X = np.random.RandomState(0).uniform(-1, 1, size=(8000, 2))
    y = (X[:, 1] > 2 * np.abs(X[:, 0]) - 1).astype(int)
    X = X * [1, 500] + [3, 0]
    return Data(X[:6000], y[:6000], X[6000:], y[6000:])


def make_late_column():
    X, y, X_test, y_test = load_digit_subset(side=4)
    late = np.where(np.arange(len(y)) < 250, 0, 100 * y)
    return Data(np.c_[X, late], y, np.c_[X_test, 100 * y_test], y_test)


def corrupt_data(data):
    """Set a tenth of the values to NaN, and one to an extreme value."""
    X = np.where(np.random.RandomState(0).rand(*data.X.shape) < 0.1, np.nan, data.X)
    X[300, 5] = 1e12
    return data._replace(X=X)


def make_table():
    def make_frame(X, y):
        days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(y)), "D")
        numbers = pd.DataFrame(X[:, 5:8], columns=["a", "b", "c"])
        return numbers.assign(kind=np.where(y < 6, "low", "high"), day=days)

    X, y, X_test, y_test = corrupt_data(load_digit_subset(side=4))
    return Data(make_frame(X, y), y, make_frame(X_test, y_test), y_test)


def make_few_rows(n_rows):
    """Four overlapping classes, with too few training rows for a validation set."""
    rng = np.random.RandomState(0)
    y = np.arange(2000) % 4
    X = rng.normal(size=(4, 8))[y] + rng.normal(size=(2000, 8))
    return Data(X[:n_rows], y[:n_rows], X[1000:], y[1000:])


def make_drifting_rows():
    """Labels come in runs, and the boundary between them rotates."""
    rng = np.random.RandomState(0)
    X = lfilter([0.3], [1, -0.95], rng.normal(size=(1300, 3)), axis=0)
    angles = np.minimum(np.arange(1300), 900) / 600
    y = (X[:, 0] * np.cos(angles) + X[:, 1] * np.sin(angles) > 0).astype(int)
    return Data(X[:1000], y[:1000], X[1000:], y[1000:])


def make_late_categories():
    """A table sorted by store: most stores, and a column's values, come late."""
    rng = np.random.RandomState(0)
    stores = np.r_[np.sort(rng.randint(14, size=700)), rng.randint(14, size=200)]
    y = stores % 3
    X = pd.DataFrame(
        {
            "store": [f"s{store}" for store in stores],
            "coupon": np.where(stores > 5, rng.choice(["a", "b"], 900), None),
            "amount": rng.normal(size=900) + y,
        }
    )
    return Data(X[:700], y[:700], X[700:], y[700:])


def fit_stream(model, data, stop=None, size=40):
    X, y = data.X[:stop], data.y[:stop]
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    return model


def sort_by_class(data):
    order = np.argsort(data.y, kind="stable")
    return data._replace(X=data.X[order], y=data.y[order])


TASKS = {"a": (1, 3), "b": (5, 7), "c": (8, 9)}


def fit_tasks(model, data):
    for task, labels in TASKS.items():
        task_mask = np.isin(data.y, labels)
        model.fit_task(data.X[task_mask], data.y[task_mask], task=task)
    return model


def make_cluster_select(**params):
    return ClusterSelectClassifier(**{"max_clusters": 12, "random_state": 0} | params)


def make_pcp(sizes, **params):
    return PCPClassifier(sizes, max_iter=40, random_state=0, **params)


def fit_pcp_with_revisited_task(data):
    """Task "b" trains again after another has read it, and is left in mid-stream."""
    model, task_mask = fit_tasks(make_pcp((128,)), data), np.isin(data.y, TASKS["b"])
    return model.partial_fit(data.X[task_mask][:50], data.y[task_mask][:50], task="b")


def fit_with_buffered_rows(model, data):
    return fit_stream(model, data, -5).partial_fit(data.X[-5:], data.y[-5:])


def make_scaled_pipeline(final_step, *steps):
    return make_stream_pipeline(StandardScaler(), *steps, final_step, warm_up_rows=200)


class History(NamedTuple):
    data: Callable[[], Data]
    fit_model: Callable[[Data], Any]


def load_small_digits():
    return load_digit_subset(side=4)


def load_large_digits():
    return load_digit_subset(side=12)


def load_few_large_digits():
    data = load_large_digits()
    return data._replace(X=data.X[:150], y=data.y[:150])


HISTORIES = {
    "pcp_shared_and_private": History(
        load_few_large_digits, fit_pcp_with_revisited_task
    ),
    "pcp_shared_only": History(
        lambda: load_digit_subset(side=6),
        lambda data: fit_tasks(make_pcp((24, 24), private_directions=False), data),
    ),
    "pcp_without_ids": History(
        load_small_digits,
        lambda data: fit_stream(
            PCPClassifier((32,), learning_rate_init=0.02, random_state=0),
            sort_by_class(data),
            stop=np.count_nonzero(data.y < 9) + 5,  # whose task is not yet known
            size=15,
        ),
    ),
    "cluster_select_narrow": History(
        make_wedge,
        lambda data: make_cluster_select(max_clusters=2, neurons_per_cluster=16).fit(
            *data[:2]
        ),
    ),
    "cluster_select_wide": History(
        load_large_digits,
        lambda data: make_cluster_select(max_clusters=6).fit(*data[:2]),
    ),
    "cluster_select_waiting": History(
        load_digit_subset,
        lambda data: fit_with_buffered_rows(make_cluster_select(), data),
    ),
    "cluster_select_hard": History(
        load_small_digits, lambda data: make_cluster_select(gate="hard").fit(*data[:2])
    ),
    "cluster_select_halflife": History(
        load_small_digits,
        lambda data: fit_stream(make_cluster_select(halflife=300), data),
    ),
    "cluster_select_gaps": History(
        lambda: corrupt_data(load_small_digits()),
        lambda data: make_cluster_select().fit(*data[:2]),
    ),
    "cluster_select_30_rows": History(
        lambda: make_few_rows(30),
        lambda data: ClusterSelectClassifier(random_state=0).fit(*data[:2]),
    ),
    "cluster_select_60_rows": History(
        lambda: make_few_rows(60),
        lambda data: fit_stream(ClusterSelectClassifier(random_state=0), data, size=7),
    ),
    "cluster_select_streamed_network": History(
        make_wedge,
        lambda data: fit_stream(
            make_cluster_select(max_clusters=2, neurons_per_cluster=16), data, size=200
        ),
    ),
    "cluster_select_recent_rows": History(
        make_drifting_rows,
        lambda data: fit_stream(make_cluster_select(halflife=200), data, size=1),
    ),
    "cluster_select_covariance_estimator": History(
        load_small_digits,
        lambda data: make_cluster_select(
            covariance_estimator=OnlineShrinkageCovariance(shrinkage="oas")
        ).fit(*data[:2]),
    ),
    "pcp_45_rows": History(
        lambda: make_few_rows(45),
        lambda data: fit_stream(make_pcp((16,)), data, size=15),
    ),
    "pcp_missing_values": History(
        lambda: corrupt_data(load_small_digits()),
        lambda data: fit_tasks(make_pcp((16,)), data),
    ),
    "pipeline_late_categories": History(
        make_late_categories,
        lambda data: fit_stream(
            make_stream_pipeline(
                TableEncoder(), OnlineDiscriminantAnalysis(), warm_up_rows=80
            ),
            data,
        ),
    ),
    "discriminant_gaps": History(
        lambda: corrupt_data(load_small_digits()),
        lambda data: fit_stream(OnlineDiscriminantAnalysis(halflife=1000), data),
    ),
    "reservoir": History(
        load_small_digits,
        lambda data: fit_stream(
            ReservoirClassifier(OnlineDiscriminantAnalysis(), max_rows=120), data
        ),
    ),
    "pipeline_table": History(
        make_table,
        lambda data: fit_stream(
            make_stream_pipeline(
                TableEncoder(), OnlineDiscriminantAnalysis(), warm_up_rows=200
            ),
            data,
        ),
    ),
    "ewc_anchored": History(
        load_small_digits,
        lambda data: fit_tasks(EWCClassifier((16,), random_state=0), data),
    ),
    "owm_projected": History(
        load_small_digits,
        lambda data: fit_tasks(OWMClassifier((16,), random_state=0), data),
    ),
    "pipeline_warming": History(
        load_small_digits,
        lambda data: fit_stream(
            make_scaled_pipeline(make_cluster_select(), PCA(8)), data, 130
        ),
    ),
    "pipeline_warmed": History(
        make_late_column,
        lambda data: fit_stream(
            make_scaled_pipeline(OnlineDiscriminantAnalysis()), data, 300
        ),
    ),
}


def compute_expected_outputs(model, data):
    """Return the outputs that later releases must reproduce."""
    expected = {"accuracy": model.score(data.X_test, data.y_test)}
    expected["classes"] = np.array(model.classes_)
    expected["proba"] = model.predict_proba(data.X_test[:40])
    for task in getattr(model, "tasks_", ()):
        expected["proba", task] = model.predict_proba(data.X_test[:40], task=task)
    if isinstance(model, ClusterSelectClassifier):
        expected["cluster_labels"] = model.cluster_labels_
        # The key is stored in released fixtures.
        expected["centres"] = np.array(
            [cluster.location_ for cluster in model.clusters_]
        )
    return expected
