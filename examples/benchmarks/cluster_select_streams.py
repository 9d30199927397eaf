"""Cluster-select on dependent rows, and as useless columns are added."""

from functools import partial
from time import perf_counter

import numpy as np
from common import batches, parser, print_table, read_table
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, roc_auc_score

from skshrink import ClusterSelectClassifier, TableEncoder, make_stream_pipeline

N_FLIGHTS, CHUNK_ROWS = 30_000, 2000
CHUNK_STARTS = range(CHUNK_ROWS, N_FLIGHTS, CHUNK_ROWS)
WIDTHS = (16, 24, 32, 48, 49, 64, 96, 127, 128, 256, 512)


def predict_with_cluster_select(X, y, seed):
    classifier = ClusterSelectClassifier(random_state=seed)
    model = make_stream_pipeline(TableEncoder(), classifier)
    parts = []
    for i in CHUNK_STARTS:
        model.partial_fit(X[i - CHUNK_ROWS : i], y[i - CHUNK_ROWS : i])
        parts.append(model.predict_proba(X[i : i + CHUNK_ROWS])[:, 1])
    return np.concatenate(parts)


def predict_with_boosting(X, y, seed, **params):
    """Refit on all earlier rows. Text with too many values for it becomes codes."""
    X = X.copy()
    for name in X.select_dtypes(exclude="number"):
        column = X[name].astype("category")
        X[name] = column if len(column.cat.categories) < 255 else column.cat.codes
    model = HistGradientBoostingClassifier(random_state=seed, **params)
    parts = [
        model.fit(X[:i], y[:i]).predict_proba(X[i : i + CHUNK_ROWS])[:, 1]
        for i in CHUNK_STARTS
    ]
    return np.concatenate(parts)


def predict_base_rate(X, y, seed):
    return np.repeat([y[:i].mean() for i in CHUNK_STARTS], CHUNK_ROWS)


def measure_flights(data_directory, seeds):
    X, y = (part[:N_FLIGHTS] for part in read_table("flights", data_directory))
    methods = {
        "cluster-select": predict_with_cluster_select,
        "boosting, refitted": predict_with_boosting,
        "the same, max_depth=2": partial(predict_with_boosting, max_depth=2),
        "running base rate": predict_base_rate,
    }
    rows = []
    for name, predict in methods.items():
        results = []
        for seed in seeds:
            start, proba = perf_counter(), predict(X, y, seed)
            seconds, actual = perf_counter() - start, y[CHUNK_ROWS:]
            results.append(
                [log_loss(actual, proba), roc_auc_score(actual, proba), seconds]
            )
        loss, auc, seconds = np.mean(results, axis=0)
        rows.append([name, f"{loss:.3f}", f"{auc:.3f}", f"{seconds:.1f}"])
    print_table(["flights", "log loss", "AUC", "seconds"], rows)


def measure_width(n_features, seed):
    """Return the accuracy in percent, and the seconds of a pass and a prediction."""
    X, y = make_classification(
        6000,
        6,
        n_informative=6,
        n_redundant=0,
        n_classes=4,
        n_clusters_per_class=3,
        class_sep=1.5,
        random_state=seed,
    )
    X = np.c_[X, np.random.default_rng(seed).normal(size=(6000, n_features - 6))]
    start, model = perf_counter(), ClusterSelectClassifier(random_state=seed)
    for batch in batches(X, y, np.arange(4000)):
        model.partial_fit(*batch)
    return 100 * model.score(X[4000:], y[4000:]), perf_counter() - start


def measure_widths(seeds):
    rows = []
    for n_features in WIDTHS:
        results = [measure_width(n_features, seed) for seed in seeds]
        accuracy, seconds = np.mean(results, axis=0)
        rows.append([n_features, f"{accuracy:.1f}", f"{seconds:.2f}"])
    print_table(["columns", "accuracy", "seconds"], rows)


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    measure_flights(options.data, range(3))
    measure_widths(range(10, 15))
