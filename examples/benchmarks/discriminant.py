"""Compare OnlineDiscriminantAnalysis with scikit-learn's LDA."""

import pickle
import time
import tracemalloc
from functools import partial
from itertools import product

import numpy as np
from common import (
    batches,
    best_time,
    class_order,
    load,
    parser,
    print_table,
    read,
    read_table,
    split,
)
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from skshrink import (
    OnlineDiscriminantAnalysis,
    OnlineShrinkageCovariance,
    make_stream_pipeline,
)
from skshrink.evaluation import predict_then_learn

PEER = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")


def accuracy(directory, validation):
    identity = OnlineShrinkageCovariance(shrinkage="oas")
    models = {"scikit-learn LDA": PEER}
    for pooling in (1, 0.5, 0):
        models[f"pooling={pooling}"] = OnlineDiscriminantAnalysis(pooling=pooling)
    for pooling in (1, 0.5, 0):
        models[f"pooling={pooling}, identity target"] = OnlineDiscriminantAnalysis(
            pooling=pooling, covariance_estimator=identity
        )
    names = ["mnist", "cifar10_features", "emnist26", "letter", "gas_drift"]
    table = [[name] for name in models]
    for name in names if directory else names[:1]:
        data = load(name, directory, raw=name == "gas_drift", validation=validation)
        for row, model in zip(table, models.values()):
            fitted = clone(model).fit(data.X_train, data.y_train)
            row.append(f"{100 * fitted.score(data.X_test, data.y_test):.2f}")
    print_table(["accuracy, %", *names[: len(table[0]) - 1]], table)


def read_array(name, directory):
    table, y = read_table(name, directory)
    return table.to_numpy(float), y


def percent(model, X_train, y_train, X_test, y_test):
    return f"{100 * model.fit(X_train, y_train).score(X_test, y_test):.1f}"


def missing_values(directory):
    sets = {name: load(name, directory) for name in ("letter", "mnist")}
    sets["segment"] = split(*read_array("segment", directory))
    ours, table = OnlineDiscriminantAnalysis(), []
    imputed = make_pipeline(SimpleImputer(strategy="median"), ours)
    for name, data in sets.items():
        rng = np.random.default_rng(0)
        X_train, X_test = (
            np.where(rng.random(X.shape) < 0.2, np.nan, X) for X in data[::2]
        )
        incomplete = data._replace(X_train=X_train, X_test=X_test)
        scores = (
            percent(ours, *data),
            percent(imputed, *incomplete),
            percent(ours, *incomplete),
        )
        table.append([name, *scores])
    print_table(["accuracy, %", "complete", "median imputer", "with NaN"], table)


def unknown(directory):
    data = read("clinc150", directory)
    X, known, other = (
        data[f"X_{part}"].astype(float) for part in ("train", "test", "unknown")
    )
    model = OnlineDiscriminantAnalysis().fit(X, data["y_train"])
    neighbours = NearestNeighbors(n_neighbors=1).fit(X)
    rows = np.r_[known, other]
    scores = {
        "score_samples": model.score_samples(rows),
        "top probability": model.predict_proba(rows).max(axis=1),
        "nearest neighbour": -neighbours.kneighbors(rows)[0],
    }
    truth = np.arange(len(rows)) < len(known)
    table = [[name, f"{roc_auc_score(truth, s):.3f}"] for name, s in scores.items()]
    print_table(["score", "AUC"], table)


def text(directory):
    data, table = read("clinc150", directory), []
    X, y = data["text_train"], data["y_train"]
    ours = make_stream_pipeline(HashingVectorizer(), OnlineDiscriminantAnalysis())
    peer = make_pipeline(HashingVectorizer(), LinearSVC())
    for name, model in [("discriminant, streamed", ours), ("LinearSVC", peer)]:
        start = time.perf_counter()
        if model is peer:
            model.fit(X, y)
        else:
            for batch in batches(X, y, class_order(y)):
                model.partial_fit(*batch)
        score = model.score(data["text_test"], data["y_test"])
        seconds = time.perf_counter() - start
        size = len(pickle.dumps(ours)) if model is ours else peer[-1].coef_.nbytes
        table.append(
            [name, f"{100 * score:.1f}", f"{seconds:.1f}", f"{size / 1e6:.0f}"]
        )
    print_table(["model", "accuracy, %", "seconds", "saved, MB"], table)


def drift(directory):
    table = []
    for name in ("electricity", "outdoor", "weather"):
        X, y = (part[:10_000] for part in read_array(name, directory))
        models = [OnlineDiscriminantAnalysis(halflife=h) for h in (None, 500, 50)]
        scores = [predict_then_learn(model, X, y).accuracy for model in models]
        scores.append(np.mean(y[1:] == y[:-1]))
        table.append([name, *(f"{100 * score:.1f}" for score in scores)])
    header = ["accuracy, %", "no halflife", "halflife=500", "halflife=50"]
    print_table([*header, "repeat the last label"], table)


def single_rows(directory):
    from river import forest, naive_bayes

    X, y = (part[:10_000] for part in read_array("electricity", directory))
    dicts, classes = [dict(enumerate(row)) for row in X.tolist()], np.unique(y)

    incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)

    def by_array(model, predict, X=X):
        model = clone(model).partial_fit(X[:2], y[:2], classes)
        for i in range(2, len(y)):
            if predict:
                model.predict(X[i : i + 1])
            model.partial_fit(X[i : i + 1], y[i : i + 1])

    def by_dict(model, predict):
        model = model.clone()
        for row, label in zip(dicts, y.tolist()):
            if predict:
                model.predict_one(row)
            model.learn_one(row, label)

    table = []
    for name, run, model in [
        ("discriminant", by_array, OnlineDiscriminantAnalysis()),
        (
            "discriminant, 10% missing",
            partial(by_array, X=incomplete),
            OnlineDiscriminantAnalysis(),
        ),
        ("scikit-learn GaussianNB", by_array, GaussianNB()),
        ("river GaussianNB", by_dict, naive_bayes.GaussianNB()),
        ("river ARFClassifier", by_dict, forest.ARFClassifier(seed=0)),
    ]:
        with np.errstate(all="ignore"):
            times = [best_time(partial(run, model, p), 2) for p in (False, True)]
        table.append([name, *(f"{len(y) / t:,.0f}" for t in times)])
    print_table(["rows a second", "learn", "predict, then learn"], table)


def fit_and_predict(model, data):
    return clone(model).fit(data.X_train, data.y_train).predict(data.X_test[:1])


def stream(parts):
    model = OnlineDiscriminantAnalysis()
    for X, y in parts:
        model.partial_fit(X, y)
    return model.predict(X[:1])


def speed(directory):
    table = []
    names = ["mnist", "cifar10_features"] if directory else ["mnist"]
    for name, dtype in product(names, ["float32", "float64"]):
        data, ours = load(name, directory), OnlineDiscriminantAnalysis()
        data = data._replace(X_train=data.X_train.astype(dtype))
        parts = list(batches(data.X_train, data.y_train, class_order(data.y_train)))
        peer_fit = best_time(partial(fit_and_predict, PEER, data))
        own_fit = best_time(partial(fit_and_predict, ours, data))
        streamed = best_time(partial(stream, parts))
        times = [f"{1e3 * t:.0f}" for t in (peer_fit, own_fit, streamed)]
        table.append([f"{name}, {dtype}", *times, f"{peer_fit / own_fit:.1f}x"])
    header = ["data", "scikit-learn, ms", "fit, ms", "batches of 200, ms"]
    print_table([*header, "speed-up of fit"], table)


def memory(n_classes=1000, n_features=2048):
    rng = np.random.default_rng(0)
    y = np.arange(5 * n_classes) % n_classes
    X = rng.standard_normal((len(y), n_features), dtype=np.float32)
    tracemalloc.start()
    model = OnlineDiscriminantAnalysis().fit(X, y)
    kept = tracemalloc.get_traced_memory()[0]
    model.partial_fit(X, y).predict(X[:1000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print_table(
        ["classes", "features", "state, MB", "peak while learning and predicting, MB"],
        [[n_classes, n_features, f"{kept / 1e6:.0f}", f"{peak / 1e6:.0f}"]],
    )


if __name__ == "__main__":
    arguments = parser(__doc__)
    jobs = {
        job.__name__: job
        for job in (missing_values, unknown, text, drift, single_rows, speed)
    }
    arguments.add_argument("what", choices=["accuracy", *jobs, "memory"])
    arguments.add_argument("--validation", action="store_true")
    options = arguments.parse_args()
    if options.what == "accuracy":
        accuracy(options.data, options.validation)
    elif options.what == "memory":
        memory()
    else:
        jobs[options.what](options.data)
