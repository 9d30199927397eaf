"""How time and size grow at ten times the rows, features, classes and tasks.

Rows stream in batches of 200, task after task. Each figure is a ratio to the first line
of its estimator: the time to learn the stream, the time to predict 2,000 rows, the peak
memory while learning, and the size of the saved model.
"""

import argparse
import pickle
import time
import tracemalloc

import numpy as np
from common import print_table
from sklearn.base import clone, is_classifier

from skshrink import (
    ClusterSelectClassifier,
    OnlineDiscriminantAnalysis,
    OnlineShrinkageCovariance,
    PCPClassifier,
)

USUAL = {"rows": 8000, "features": 50, "classes": 4, "tasks": 2}
ESTIMATORS = [
    (OnlineShrinkageCovariance(), ["rows", "features"]),
    (OnlineDiscriminantAnalysis(), ["rows", "features", "classes"]),
    (ClusterSelectClassifier(random_state=0), ["rows", "features", "classes"]),
    (PCPClassifier(random_state=0), list(USUAL)),
]


def make_stream(rows, features, classes, tasks):
    """Draw Gaussian classes whose centres are new in each task."""
    rng = np.random.default_rng(0)
    y, task = rng.integers(classes, size=rows), np.arange(rows) * tasks // rows
    centers = rng.normal(size=(tasks, classes, features))
    X = centers[task, y] + rng.normal(size=(rows, features))
    return X.astype(np.float32), y, task


def learn(estimator, X, y, task):
    model = clone(estimator)
    for start in range(0, len(y), 200):
        rows = slice(start, start + 200)
        ids = {"task": task[rows]} if isinstance(model, PCPClassifier) else {}
        model.partial_fit(X[rows], y[rows], **ids)
    return model


def measure(estimator, **size):
    X, y, task = make_stream(**size)
    tracemalloc.start()
    learn(estimator, X, y, task)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    start = time.perf_counter()
    model = learn(estimator, X, y, task)
    learned = time.perf_counter()
    (model.predict if is_classifier(model) else model.mahalanobis)(X[:: len(X) // 2000])
    answered = time.perf_counter()
    seconds = np.diff([start, learned, answered])
    return np.array([*1000 * seconds, peak / 1e6, len(pickle.dumps(model)) / 1e6])


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = []
    for estimator, axes in ESTIMATORS:
        usual = measure(estimator, **USUAL)
        cells = map("{:,.1f} {}".format, usual, ["ms", "ms", "MB", "MB"])
        rows.append([type(estimator).__name__, *cells])
        for axis in axes:
            ratios = measure(estimator, **USUAL | {axis: 10 * USUAL[axis]}) / usual
            rows.append([f"10 times the {axis}", *(f"{r:.1f}x" for r in ratios)])
    print_table(["case", "learn", "predict", "peak memory", "saved"], rows)


if __name__ == "__main__":
    main()
