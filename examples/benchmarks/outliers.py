"""Measure OnlineOutlierDetector beside its peers; needs river."""

import time
import warnings
from functools import partial

import numpy as np
from common import parser, print_table, read
from river.anomaly import HalfSpaceTrees
from scipy.signal import lfilter
from sklearn.covariance import EllipticEnvelope, EmpiricalCovariance, MinCovDet
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import StandardScaler, minmax_scale

from skshrink.outliers import OnlineOutlierDetector

FAULT_START = 160  # in each run of tennessee_eastman
RATE, WINDOW, REFIT_INTERVAL = 0.01, 2000, 500


def format_percent(values):
    return f"{100 * np.mean(values):.1f}"


# Each `run_` function learns `n_first` rows, then predicts and learns batches of
# `size`. It returns the alarms of the later rows.
def run_detector(X, n_first, size, **params):
    model, alarms = OnlineOutlierDetector(**params).fit(X[:n_first]), []
    for start in range(n_first, len(X), size):
        alarms.append(model.predict(X[start : start + size]) == -1)
        model.partial_fit(X[start : start + size])
    return np.concatenate(alarms)


def run_rolling_quantile(X, n_first, size):
    tail, alarms = RATE / 2 / X.shape[1], []
    for start in range(n_first, len(X), size):
        low, high = np.quantile(X[:start][-WINDOW:], [tail, 1 - tail], axis=0)
        batch = X[start : start + size]
        alarms.append(((batch < low) | (batch > high)).any(axis=1))
    return np.concatenate(alarms)


def run_isolation_forest(X, n_first, size, refit=False):
    model, alarms = IsolationForest(contamination=RATE, random_state=0), []
    interval = REFIT_INTERVAL if refit else len(X)
    for start in range(n_first, len(X), interval):
        model.fit(X[:start][-WINDOW:])
        alarms.append(model.predict(X[start : start + interval]) == -1)
    return np.concatenate(alarms)


def run_half_space_trees(X, n_first, size, refit=False):
    """Scale by the learned range, and alarm above a quantile of the latest scores."""
    low, high = np.minimum.accumulate(X), np.maximum.accumulate(X)
    low[:n_first], high[:n_first] = low[n_first - 1], high[n_first - 1]
    if not refit:
        low, high = low[0], high[0]
    scaled = (X - low) / np.where(high > low, high - low, 1)
    rows, model = (
        [dict(enumerate(row)) for row in scaled.tolist()],
        HalfSpaceTrees(seed=0),
    )
    for row in rows[:n_first]:
        model.learn_one(row)
    scores, alarms = list(map(model.score_one, rows[:n_first])), []
    if not refit:
        later_scores = np.array(list(map(model.score_one, rows[n_first:])))
        return later_scores > np.quantile(scores, 1 - RATE)
    for start in range(n_first, len(X), size):
        threshold = np.quantile(scores[-WINDOW:], 1 - RATE)
        scores += map(model.score_one, rows[start : start + size])
        alarms.append(np.array(scores[start:]) > threshold)
        for row in rows[start : start + size]:
            model.learn_one(row)
    return np.concatenate(alarms)


def measure_real_sensors(directory):
    skab, nab = read("skab", directory), read("nab", directory).values()
    runs = [skab["run"] == run for run in np.unique(skab["run"])]
    is_faulty = np.concatenate([skab["y"][run][400:] for run in runs])
    methods = {
        "OnlineOutlierDetector": run_detector,
        "with halflife=500": partial(run_detector, halflife=500),
        "rolling quantile": run_rolling_quantile,
        "IsolationForest, fixed": run_isolation_forest,
        "IsolationForest, refitted": partial(run_isolation_forest, refit=True),
        "HalfSpaceTrees, fixed": run_half_space_trees,
        "HalfSpaceTrees, updated": partial(run_half_space_trees, refit=True),
    }
    pump_table, metric_table = [], []
    for name, run_method in methods.items():
        alarms = np.concatenate([run_method(skab["X"][run], 400, 10) for run in runs])
        results = (
            run_method(skab["X_healthy"], 400, 20),
            alarms[~is_faulty],
            alarms[is_faulty],
        )
        pump_table.append([name, *map(format_percent, results)])
        false_alarm_rates, hits = [], []
        for series in nab:
            alarms, windows = run_method(series[:, :1], 600, 50), series[600:, 1]
            false_alarm_rates.append(alarms[windows == 0].mean())
            hits += [alarms[windows == window].any() for window in set(windows) - {0}]
        results = false_alarm_rates, np.median(false_alarm_rates), hits
        metric_table.append([name, *map(format_percent, results)])
    print_table(["skab, %", "normal run", "false alarms", "recall"], pump_table)
    print_table(["nab, %", "false alarms, mean", "median", "windows hit"], metric_table)


def compute_recall(model, normal, faulty):
    """Return the fraction of `faulty` rows above all but 1% of the `normal` ones."""
    if hasattr(model, "mahalanobis"):
        scores = model.mahalanobis(normal), model.mahalanobis(faulty)
    else:
        scores = -model.score_samples(normal), -model.score_samples(faulty)
    return np.mean(scores[1] > np.quantile(scores[0], 1 - RATE))


def measure_plant(arrays, n_draws=5):
    train, normal = arrays["X_train"].astype(float), arrays["X_normal"].astype(float)
    faulty = np.concatenate(arrays["X_faults"][:, FAULT_START:]).astype(float)
    rng, contaminated = np.random.default_rng(0), []
    for _ in range(n_draws):
        contaminated.append(train.copy())
        contaminated[-1][rng.choice(500, 25, replace=False)] = rng.choice(faulty, 25)
    peers = [
        EmpiricalCovariance(),
        MinCovDet(random_state=0),
        LocalOutlierFactor(novelty=True),
        IsolationForest(random_state=0),
    ]
    table, scaler = [], StandardScaler().fit(train)
    for model in [OnlineOutlierDetector(), *peers]:
        transform = scaler.transform if model in peers else np.asarray
        clean, *others = (
            compute_recall(
                model.fit(transform(X)), transform(normal), transform(faulty)
            )
            for X in [train, *contaminated]
        )
        table.append([type(model).__name__, *map(format_percent, (clean, others))])
    print_table(["recall, %", "clean start", "5% faulty"], table)

    table, shifted = [], normal.copy()
    columns = rng.integers(train.shape[1], size=len(normal))
    entries = np.arange(len(normal)), columns
    shifted[entries] += 5 * train.std(axis=0)[columns]
    for fraction in (0, 0.02, 0.1):
        X, X_normal, X_faulty, X_shifted = (
            np.where(rng.random(rows.shape) < fraction, np.nan, rows)
            for rows in (train, normal, faulty, shifted)
        )
        model = OnlineOutlierDetector().fit(X)
        is_correct = model.contributions(X_shifted).argmax(axis=1) == columns
        results = (
            model.predict(X_normal) == -1,
            model.predict(X_faulty) == -1,
            is_correct[~np.isnan(X_shifted[entries])],
        )
        table.append([f"{fraction:.0%}", *map(format_percent, results)])
    print_table(["missing", "false alarms", "recall", "column identified"], table)


def measure_simulated_streams(n_rows=20_000, n_draws=3):
    rng, times = np.random.default_rng(0), np.arange(n_rows)[:, np.newaxis]

    def draw_normal(n_features=10):
        return rng.normal(size=(n_rows, n_features)) + rng.normal(size=(n_rows, 1))

    def draw_mask(fraction):
        return rng.random((n_rows, 10)) < fraction

    kinds = {
        "normal": draw_normal,
        "normal, 100 columns": partial(draw_normal, 100),
        "Student, 3 degrees": lambda: (
            draw_normal() / rng.chisquare(3, (n_rows, 1)) ** 0.5
        ),
        "lognormal": lambda: np.exp(draw_normal()),
        "lognormal, 90% zeros": lambda: np.exp(draw_normal()) * draw_mask(0.1),
        "Poisson counts": lambda: rng.poisson(0.2, (n_rows, 10)),
        "quantized": lambda: np.round(0.15 * draw_normal()),
        "one-hot": lambda: np.eye(10)[rng.integers(10, size=n_rows)],
        "proportions": lambda: rng.dirichlet(np.ones(10), n_rows),
        "20% missing": lambda: np.where(draw_mask(0.2), np.nan, draw_normal()),
        "daily cycle": lambda: draw_normal() + 10 * np.sin(2 * np.pi * times / 288),
        "linear drift": lambda: draw_normal() + times / 500,
        "autocorrelation 0.9": lambda: lfilter([1], [1, -0.9], draw_normal(), axis=0),
        "autocorrelation 0.99": lambda: lfilter([1], [1, -0.99], draw_normal(), axis=0),
    }
    table = []
    for name, draw_rows in kinds.items():
        alarms = np.array([run_detector(draw_rows(), 20, 20) for _ in range(n_draws)])
        table.append(
            [name, *map(format_percent, np.split(alarms, [980, 4980], axis=1))]
        )
    print_table(["rows", "to 1,000", "to 5,000", "to 20,000"], table)


def fit_detector(X):
    model = OnlineOutlierDetector().fit(X)
    model.predict(X[:1])  # so that no work is deferred
    return model


def time_call(function, *args):
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def time_detector_rows(X, n_first):
    def stream_rows(model, rows):
        for row in rows:
            model.score_samples(row)
            model.partial_fit(row)

    return time_call(
        stream_rows, fit_detector(X[:n_first]), list(X[n_first:, np.newaxis])
    )


def time_river_rows(X, n_first):
    def stream_rows(model, rows):
        for row in rows:
            model.score_one(row)
            model.learn_one(row)

    rows = [dict(enumerate(row)) for row in minmax_scale(X).tolist()]
    stream_rows(model := HalfSpaceTrees(seed=0), rows[:n_first])
    return time_call(stream_rows, model, rows[n_first:])


def format_times(peer, own, factor):
    return f"{factor * peer:.1f}", f"{factor * own:.1f}", f"{peer / own:.1f}x"


def measure_speed(arrays, n_repeats=5):
    rng = np.random.default_rng(0)
    streams = {
        f"normal, {p} columns": rng.normal(size=(5000, p)) + rng.normal(size=(5000, 1))
        for p in (8, 200)
    }
    if arrays:
        normal = [arrays["X_train"], arrays["X_normal"]]
        normal += list(arrays["X_faults"][:, :FAULT_START])
        streams = {"the plant": np.concatenate(normal).astype(float)} | streams
    fit_table, row_table = [], []
    for name, X in streams.items():
        for n_rows in (500, 4800) if X.shape[1] < 100 else ():
            functions = EllipticEnvelope(random_state=0).fit, fit_detector
            times = [
                [time_call(f, X[:n_rows]) for f in functions] for _ in range(n_repeats)
            ]
            fit_table.append([name, n_rows, *format_times(*np.min(times, axis=0), 1e3)])
        for n_first in (500, 1):
            functions = time_river_rows, time_detector_rows
            times = [[f(X, n_first) for f in functions] for _ in range(n_repeats)]
            factor = 1e6 / (len(X) - n_first)
            row_table.append(
                [name, n_first, *format_times(*np.min(times, axis=0), factor)]
            )
    print_table(
        ["data", "rows", "EllipticEnvelope, ms", "ours, ms", "speed-up"], fit_table
    )
    print_table(
        ["data", "first rows", "HalfSpaceTrees, µs", "ours, µs", "speed-up"], row_table
    )


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("benchmark", choices=["sensors", "accuracy", "speed"])
    options = arguments.parse_args()
    arrays = options.data and read("tennessee_eastman", options.data)
    warnings.filterwarnings("ignore", module="sklearn.covariance")  # of its own steps
    if options.benchmark == "sensors":
        measure_real_sensors(options.data)
    elif options.benchmark == "speed":
        measure_speed(arrays)
    else:
        if arrays:
            measure_plant(arrays)
        measure_simulated_streams()
