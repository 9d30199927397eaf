"""Time OnlineShrinkageCovariance beside its peers; needs river and precise.

Every job ends by reading its result, so that work put off until then is counted.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
import precise
import river.covariance
from common import best_time, print_table
from scipy import linalg, sparse
from sklearn.covariance import LedoitWolf

from skshrink import OnlineShrinkageCovariance


def data(n_samples, n_features):
    """Return rows with a common factor, unequal variances and means far from zero."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_samples, n_features))
    X += rng.standard_normal((n_samples, 1))
    X *= rng.uniform(0.5, 2, n_features)
    X += 100
    return X


def stream(batches, **params):
    model = OnlineShrinkageCovariance(**params)
    for batch in batches:
        model.partial_fit(batch)
    return model.covariance_


def river_stream(rows):
    model = river.covariance.LedoitWolfCovariance(fading_factor=0.01)
    for row in rows:
        model.update(row)
    return model[0, 0]


def precise_stream(rows):
    model = precise.LedoitWolfCovariance()
    for row in rows:
        model.partial_fit(row)
    return model.covariance_


def time_each(job, items):
    """Return the microseconds that `job` takes for each of `items`."""
    return 1e6 * best_time(partial(job, items)) / len(items)


def one_row():
    table = []
    for p, n in [(10, 10_000), (100, 5000), (500, 2000)]:
        X = data(n, p)
        by_river = time_each(river_stream, [dict(enumerate(x)) for x in X.tolist()])
        by_precise = time_each(precise_stream, list(X))
        ours = time_each(stream, list(X[:, np.newaxis]))
        times = [f"{t:.1f}" for t in (by_river, by_precise, ours)]
        table.append([p, *times, f"{min(by_river, by_precise) / ours:.1f}x"])
    print_table(["p", "river, µs", "precise, µs", "ours, µs", "speed-up"], table)


def fit_then_precision():
    shapes = [(200, 20), (1000, 100), (10**6, 20), (200_000, 100), (20_000, 500)]
    table, ratios = [], []
    for n, p in [*shapes, (10_000, 2000), (200, 2000)]:
        X, repeats = data(n, p), 20 if n * p <= 10**5 else 3
        peer = best_time(lambda X=X: LedoitWolf().fit(X), 1 if p > 1000 else repeats)
        ours = best_time(
            lambda X=X: OnlineShrinkageCovariance().fit(X).precision_, repeats
        )
        ratios.append(peer / ours)
        times = [f"{1e3 * t:.2f}" for t in (peer, ours)]
        table.append([f"{n:,} x {p:,}", *times, f"{ratios[-1]:.1f}x"])
    table.append(["geometric mean", "", "", f"{np.exp(np.log(ratios).mean()):.1f}x"])
    print_table(["shape", "LedoitWolf, ms", "ours, ms", "speed-up"], table)


def against_blas():
    table = []
    for n, p in [(200_000, 100), (20_000, 500), (10_000, 2000)]:
        X = data(n, p)
        bare = best_time(lambda X=X: X.T @ X, 5)
        row = [f"{n:,} x {p:,}", f"{1e3 * bare:.1f}"]
        for rows in (X, X - 100):
            ours = best_time(partial(stream, [rows]), 5)
            row.append(f"{ours / bare:.2f}x")
        table.append(row)
    print_table(["shape", "X.T @ X, ms", "fit, mean 100", "fit, mean 0"], table)


def missing_values():
    table = []
    for n, p in [(500, 64), (100_000, 20), (20_000, 500)]:
        X = data(n, p)
        X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
        peer = best_time(pd.DataFrame(X).cov, 1 if p > 100 else 5)
        ours = best_time(partial(stream, [X]), 5)
        times = [f"{1e3 * t:.1f}" for t in (peer, ours)]
        table.append([f"{n:,} x {p:,}", *times, f"{peer / ours:.1f}x"])
    print_table(["shape", "DataFrame.cov, ms", "ours, ms", "speed-up"], table)


def score_then_learn():
    def ours(model, rows):
        model = OnlineShrinkageCovariance().merge(model)
        for row in rows:
            model.mahalanobis(row)
            model.partial_fit(row)

    def refactorize(matrix, rows):
        """Only factorise and solve: keeping the matrix up to date is not counted."""
        for row in rows:
            linalg.cho_solve(linalg.cho_factor(matrix, check_finite=False), row[0])

    table = []
    for p, n, decades in [(500, 704, 0), (1000, 600, 0), (500, 100, 4)]:
        X = data(2 * p + n, p) * np.logspace(0, decades, p)
        model, rows = OnlineShrinkageCovariance().fit(X[n:]), X[:n, np.newaxis]
        peer = time_each(partial(refactorize, model.covariance_), rows[:50])
        updated = time_each(partial(ours, model), rows)
        times = [f"{peer:.0f}", f"{updated:.0f}", f"{peer / updated:.1f}x"]
        table.append([p, model.target_, *times])
    print_table(["p", "target", "Cholesky per row, µs", "ours, µs", "speed-up"], table)


def scoring():
    X = data(100_000, 200)
    models = LedoitWolf().fit(X[:2000]), OnlineShrinkageCovariance().fit(X[:2000])
    threaded = OnlineShrinkageCovariance(n_jobs=2).fit(X[:2000])
    table = []
    for method in ("mahalanobis", "score"):
        peer, *ours = (
            best_time(partial(getattr(m, method), X)) for m in [*models, threaded]
        )
        cells = [f"{1e3 * t:.0f} ({peer / t:.1f}x)" for t in ours]
        table.append([method, f"{1e3 * peer:.0f}", *cells])
    table.append(["X.T @ X", f"{1e3 * best_time(lambda: X.T @ X):.0f}", "", ""])
    print_table(["100,000 x 200", "LedoitWolf, ms", "ours, ms", "n_jobs=2, ms"], table)


def other_inputs():
    columns = {}
    for p in (10, 100, 500):
        X = data(2048, p)
        frame, rows = pd.DataFrame(X).add_prefix("x"), list(X[:, np.newaxis])
        incomplete = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
        jobs = {
            "one row": partial(stream, rows),
            "one row, float32": partial(stream, [r.astype("float32") for r in rows]),
            "one row, DataFrame": partial(
                stream, [frame.iloc[[i]] for i in range(len(X))]
            ),
            "one row, CSR": partial(stream, [sparse.csr_array(r) for r in rows]),
            "one row, 10% missing": partial(stream, list(incomplete[:, np.newaxis])),
            "one row, halflife=250": partial(stream, rows, halflife=250),
            "one row, window=250": partial(stream, rows, window=250),
            "one row, max_rank=8": partial(stream, rows, max_rank=8),
            "one row, diagonal target": partial(stream, rows, target="diagonal"),
            "batches of 32": partial(stream, np.split(X, 64)),
        }
        for name, job in jobs.items():
            columns.setdefault(name, []).append(f"{1e6 * best_time(job) / len(X):.1f}")
    table = [[name, *times] for name, times in columns.items()]
    print_table(["µs a row", "p = 10", "p = 100", "p = 500"], table)


JOBS = [
    one_row,
    fit_then_precision,
    against_blas,
    missing_values,
    score_then_learn,
    scoring,
    other_inputs,
]

if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", nargs="+", choices=[job.__name__ for job in JOBS])
    only = arguments.parse_args().only
    for job in JOBS:
        if only is None or job.__name__ in only:
            job()
