"""Accuracy of ClusterSelectClassifier, with default parameters, beside its peers."""

import pickle
import warnings
from functools import cache, partial

import numpy as np
from common import (
    TABLES,
    Split,
    batches,
    class_order,
    load,
    parser,
    print_table,
    read,
    read_table,
    split,
)
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC

from skshrink import ClusterSelectClassifier
from skshrink.baselines import ReservoirClassifier
from skshrink.evaluation import predict_then_learn

DATA_SETS = ("mnist", "emnist26", "letter", "gas_drift", "cifar10_features", "clinc150")


def stream(model, data, order, batch_size=200):
    classes = np.unique(data.y_train)
    for X, y in batches(data.X_train, data.y_train, order, batch_size):
        model.partial_fit(X, y, classes=classes)
    return model


def one_pass(data, seed=0, *, at_a_time=2, batch_size=200, **params):
    order = class_order(data.y_train, seed, at_a_time)
    model = ClusterSelectClassifier(random_state=seed, **params)
    return stream(model, data, order, batch_size)


def percent(models, data):
    return f"{100 * np.mean([m.score(data.X_test, data.y_test) for m in models]):.2f}"


def calibration_error(model, data, n_bins=15):
    """Expected calibration error of the top label, over bins of equal width."""
    proba = model.predict_proba(data.X_test)
    confidence = proba.max(axis=1)
    right = model.classes_[proba.argmax(axis=1)] == data.y_test
    bins = np.minimum(confidence * n_bins, n_bins - 1).astype(int)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(right)


def offline_mlp(data):
    return MLPClassifier((256,), random_state=0).fit(data.X_train, data.y_train)


def headline(get, seeds):
    """One pass, two classes at a time."""
    rows = []
    for name in DATA_SETS:
        data = get(name)
        whole = [one_pass(data, seed) for seed in seeds]
        none_held = [one_pass(data, seed, max_held_out=0) for seed in seeds]
        error = np.mean([calibration_error(model, data) for model in whole])
        scores = [
            percent(models, data)
            for models in (whole, none_held, [one_pass(data, gate="hard")])
        ]
        rows.append(
            [name, *scores, f"{error:.3f}", f"{len(pickle.dumps(whole[0])) / 1e6:.1f}"]
        )
    print_table(
        ["data", "default", "none held", "hard gate", "calibration error", "saved MB"],
        rows,
    )


def trees():
    return ReservoirClassifier(
        HistGradientBoostingClassifier(l2_regularization=1, max_bins=63, random_state=0)
    )


def peers(get, seeds):
    """The same pass by other models, and the MLP on all rows."""
    rows = []
    for name in DATA_SETS:
        data = get(name)
        streaming = (
            MLPClassifier((256,), random_state=0),
            trees(),
            ReservoirClassifier(MLPClassifier((256,), random_state=0)),
        )
        models = [stream(model, data, class_order(data.y_train)) for model in streaming]
        rows.append(
            [name, *(percent([model], data) for model in [*models, offline_mlp(data)])]
        )
    print_table(
        ["data", "MLP, stream", "reservoir, trees", "reservoir, MLP", "MLP, offline"],
        rows,
    )


def tables(get, seeds):
    """The ten tables, one class after another."""
    found = {}
    for name in TABLES:
        data = get(name)
        groups = (
            [one_pass(data, seed, at_a_time=1) for seed in seeds],
            [one_pass(data, seed, at_a_time=1000) for seed in seeds],
            [one_pass(data, seed, at_a_time=1, max_held_out=0) for seed in seeds],
            [stream(trees(), data, class_order(data.y_train, at_a_time=1))],
            [RandomForestClassifier(random_state=0).fit(data.X_train, data.y_train)],
        )
        found[name] = [float(percent(models, data)) for models in groups]
    found["mean"] = np.mean(list(found.values()), axis=0)
    print_table(
        [
            "table",
            "class order",
            "shuffled",
            "none held",
            "reservoir, trees",
            "forest, offline",
        ],
        [
            [name, *(f"{value:.1f}" for value in values)]
            for name, values in found.items()
        ],
    )


def _spoilt(data, share, value):
    rng = np.random.default_rng(0)
    X_train, X_test = (
        np.where(rng.random(X.shape) < share, value, X).astype(X.dtype)
        for X in (data.X_train, data.X_test)
    )
    return data._replace(X_train=X_train, X_test=X_test)


def gaps(get, seeds):
    """Blank cells and sentinels, in training and test rows alike."""
    rows = []
    for name in ("letter", "segment", "mnist"):
        data = get(name)
        blank = _spoilt(data, 0.2, np.nan)
        fill = SimpleImputer(strategy="median").fit(blank.X_train).transform
        imputed = blank._replace(X_train=fill(blank.X_train), X_test=fill(blank.X_test))
        cases = data, blank, imputed, _spoilt(data, 0.001, -9999)
        rows.append(
            [
                name,
                *(
                    percent([one_pass(case, seed) for seed in seeds], case)
                    for case in cases
                ),
            ]
        )
    print_table(
        ["data", "clean", "20% blank", "the same, medians", "0.1% sentinels"], rows
    )


def service(get, seeds):
    """Shards and dropped classes."""
    rows = []
    for name in ("mnist", "letter", "clinc150", "emnist26"):
        data = get(name)
        X, y, X_test, y_test = data
        models = [one_pass(data), one_pass(data, at_a_time=1000)]
        for at_a_time in (1, 1000):
            models.append(merged := ClusterSelectClassifier(random_state=0))
            for shard in np.array_split(class_order(y, at_a_time=at_a_time), 8):
                merged.merge(stream(clone(merged), data, shard))
        scores = [percent([model], data) for model in models]
        rest = Split(
            X[y % 3 > 0], y[y % 3 > 0], X_test[y_test % 3 > 0], y_test[y_test % 3 > 0]
        )
        dropped = models[0].drop_classes(np.unique(y)[::3])
        rows.append(
            [name, *scores, percent([dropped], rest), percent([one_pass(rest)], rest)]
        )
    print_table(
        [
            "data",
            "class order",
            "shuffled",
            "class shards",
            "random shards",
            "dropped",
            "never seen",
        ],
        rows,
    )


def rare_classes(get, seeds):
    """class_weight on imbalanced streams; the test rows stay balanced."""
    clinc, mnist = (
        _keep(get("clinc150"), ([5] + [100] * 9) * 15),
        _keep(get("mnist"), [4750, 250] * 5),
    )
    rows = []
    for name, data, every in (("clinc150", clinc, 10), ("mnist", mnist, 2)):
        rare = data.y_test % every == (name == "mnist")
        few = data._replace(X_test=data.X_test[rare], y_test=data.y_test[rare])
        peer = LogisticRegression(
            C=10 if name == "clinc150" else 0.1, class_weight="balanced", max_iter=300
        )
        groups = {
            "default": [one_pass(data, seed) for seed in seeds],
            "balanced": [
                one_pass(data, seed, class_weight="balanced") for seed in seeds
            ],
            "balanced logistic regression": [peer.fit(data.X_train, data.y_train)],
        }
        rows += [
            [name, label, percent(models, data), percent(models, few)]
            for label, models in groups.items()
        ]
    print_table(["data", "model", "all classes", "rare classes"], rows)


def unknown(folder):
    """Out-of-scope messages against clinc150's test rows."""
    data, strangers = (
        load("clinc150", folder),
        read("clinc150", folder)["X_unknown"].astype(np.float32),
    )
    rows, known = (
        np.r_[data.X_test, strangers],
        np.arange(len(data.X_test) + len(strangers)) < len(data.X_test),
    )
    model = one_pass(data)
    scores = {
        "score_samples": model.score_samples(rows),
        "top probability": model.predict_proba(rows).max(axis=1),
        "nearest training row": (rows @ data.X_train.T).max(axis=1),
    }
    print_table(
        ["score", "AUC"],
        [[name, f"{roc_auc_score(known, s):.3f}"] for name, s in scores.items()],
    )
    cut = load("clinc150", folder, validation=True)
    typicalities = {
        "rows cut from the training part": one_pass(cut).typicality(cut.X_test),
        "test rows": model.typicality(data.X_test),
        "out-of-scope rows": model.typicality(strangers),
    }
    print_table(
        ["rows", "below 0.05, %"],
        [[name, f"{100 * np.mean(t < 0.05):.1f}"] for name, t in typicalities.items()],
    )


@cache
def hashed_messages(folder, validation=False):
    arrays, hashed = read("clinc150", folder), HashingVectorizer().transform
    data = Split(
        hashed(arrays["text_train"]),
        arrays["y_train"].astype(int),
        hashed(arrays["text_test"]),
        arrays["y_test"],
    )
    return split(data.X_train, data.y_train, 1 / 6) if validation else data


def text(folder):
    """clinc150's messages through HashingVectorizer()."""
    data = hashed_messages(folder)
    used = np.unique(data.X_train.indices)
    narrow = data._replace(X_train=data.X_train[:, used], X_test=data.X_test[:, used])
    models = [one_pass(data, seed) for seed in range(3)]
    size = len(pickle.dumps(models[0])) / 1e6
    print(
        f"Text: {percent(models, data)} in {size:.0f} MB; "
        f"LinearSVC {percent([LinearSVC().fit(*narrow[:2])], narrow)}\n"
    )


def orders(get, seeds):
    """The same rows in other orders and batch sizes."""
    rows = []
    for name in DATA_SETS:
        data = get(name)
        first, second = np.array_split(
            np.random.default_rng(0).permutation(len(data.y_train)), 2
        )
        twice = np.concatenate(
            [half[class_order(data.y_train[half])] for half in (first, second)]
        )
        models = (
            one_pass(data, at_a_time=1000),
            one_pass(data, at_a_time=1),
            one_pass(data, batch_size=1),
            one_pass(data, batch_size=10_000),
            stream(ClusterSelectClassifier(random_state=0), data, twice),
        )
        rows.append([name, *(percent([model], data) for model in models)])
    header = ["shuffled", "one class", "batch 1", "batch 10,000", "classes return"]
    print_table(["data", *header], rows)


def inputs(get, seeds):
    """Reused labels and unscaled inputs."""
    mnist, pixels = get("mnist"), get("mnist", raw=True)
    reused = mnist._replace(y_train=mnist.y_train % 5, y_test=mnist.y_test % 5)
    models = [
        stream(
            ClusterSelectClassifier(random_state=seed),
            reused,
            class_order(mnist.y_train, seed, 5),
        )
        for seed in seeds
    ]
    rows = [["mnist, 5-9 reuse the labels of 0-4", percent(models, reused)]]
    offset = mnist._replace(X_train=mnist.X_train + 1e4, X_test=mnist.X_test + 1e4)
    for label, data in [
        ("mnist, pixels of 0-255", pixels),
        ("mnist, plus 10,000 in float32", offset),
        ("gas_drift, raw", get("gas_drift", raw=True)),
    ]:
        rows.append([label, percent([one_pass(data, seed) for seed in seeds], data)])
    print_table(["input", "accuracy"], rows)


def network(get, seeds):
    """`fit`, with and without gated neurons, and the dense network by itself."""
    rows = []
    for name in DATA_SETS:
        data = get(name)
        fitted = [
            [
                ClusterSelectClassifier(neurons_per_cluster=n, random_state=seed).fit(
                    data.X_train, data.y_train
                )
                for seed in seeds
            ]
            for n in (4, 0)
        ]
        alone = (score_layers(model, data) for model in (fitted[0][0], one_pass(data)))
        rows.append([name, *(percent(models, data) for models in fitted), *alone])
    header = ["fit", "no gated neurons", "network, fit", "network, stream"]
    print_table(["data", *header], rows)


def score_layers(model, data):
    """Return the accuracy of `coefs_` and `intercepts_`, as a plain MLP."""
    activations = data.X_test
    for weights, intercepts in zip(model.coefs_, model.intercepts_):
        logits = activations @ weights + intercepts
        activations = np.maximum(logits, 0)
    return f"{100 * np.mean(model.classes_[logits.argmax(axis=1)] == data.y_test):.2f}"


def _keep(data, counts):
    rows = np.concatenate(
        [np.flatnonzero(data.y_train == c)[:n] for c, n in enumerate(counts)]
    )
    return data._replace(X_train=data.X_train[rows], y_train=data.y_train[rows])


def _with_wrong_labels(data, share):
    rng, n_classes = np.random.default_rng(0), int(data.y_train.max()) + 1
    wrong = rng.random(len(data.y_train)) < share
    shifts = wrong * rng.integers(1, n_classes, len(wrong))
    return data._replace(y_train=(data.y_train + shifts) % n_classes)


def _many_classes(n_classes=500):
    X, y = make_classification(
        60 * n_classes,
        32,
        n_informative=24,
        n_classes=n_classes,
        n_clusters_per_class=1,
        class_sep=2.0,
        flip_y=0,
        random_state=0,
    )
    return split(X.astype(np.float32), y)


def hard_cases(get, seeds):
    """Few rows, imbalance, wrong labels and many classes. The peers see all rows."""
    mnist, letter = get("mnist"), get("letter")
    cases = {
        "mnist, ten rows a class": _keep(mnist, [10] * 10),
        "letter, ten rows a class": _keep(letter, [10] * 26),
        "mnist, odd digits 5:95": _keep(mnist, [4750, 250] * 5),
        "letter, odd letters 5:95": _keep(letter, [475, 25] * 13),
        "mnist, 10% wrong labels": _with_wrong_labels(mnist, 0.1),
        "letter, 10% wrong labels": _with_wrong_labels(letter, 0.1),
        "500 classes": _many_classes(),
    }
    rows = []
    for label, data in cases.items():
        lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
        # Stopping early is the MLP's defence against wrong labels.
        mlp = MLPClassifier((256,), early_stopping="wrong" in label, random_state=0)
        peers = [peer.fit(data.X_train, data.y_train) for peer in (lda, mlp)]
        rows.append(
            [label, *(percent([model], data) for model in (one_pass(data), *peers))]
        )
    print_table(["case", "ours, one pass", "shrinkage LDA", "MLP, offline"], rows)


def _river_accuracy(model, X, y):
    right = 0
    for index, (row, label) in enumerate(zip(X.tolist(), y.tolist())):
        features = dict(enumerate(row))
        right += index > 0 and model.predict_one(features) == label
        model.learn_one(features, label)
    return right / (len(y) - 1)


def drift(folder):
    """Predict, then learn, each raw row in time order."""
    from river import forest, neighbors, preprocessing

    gas = read("gas_drift", folder)
    streams = {
        name: read_table(name, folder) for name in ("electricity", "outdoor", "weather")
    }
    rows = []
    for name, (X, y) in (streams | {"gas_drift": (gas["X"], gas["y"])}).items():
        X, y = np.array(X[:10_000], dtype=float, order="C"), y[:10_000]
        ours = (
            ClusterSelectClassifier(halflife=h, random_state=0) for h in (500, None)
        )
        scores = [predict_then_learn(model, X, y).accuracy for model in ours]
        knn = [
            preprocessing.StandardScaler()
            | neighbors.KNNClassifier(k, engine=neighbors.LazySearch(window_size=500))
            for k in (1, 5)
        ]
        scores.append(_river_accuracy(forest.ARFClassifier(seed=0), X, y))
        scores.append(max(_river_accuracy(peer, X, y) for peer in knn))
        scores.append(np.mean(y[1:] == y[:-1]))
        rows.append([name, *(f"{100 * score:.1f}" for score in scores)])
    print_table(
        [
            "stream",
            "halflife=500",
            "default",
            "river's forest",
            "river's neighbours",
            "last label",
        ],
        rows,
    )


if __name__ == "__main__":
    on_splits = (
        headline,
        peers,
        tables,
        orders,
        inputs,
        gaps,
        network,
        hard_cases,
        service,
        rare_classes,
    )
    parts = {part.__name__: part for part in (*on_splits, unknown, text, drift)}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument(
        "--validation", action="store_true", help="score on validation rows"
    )
    options = arguments.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    get = partial(load, folder=options.data, validation=options.validation)
    for part in map(parts.get, options.parts):
        part(get, range(options.seeds)) if part in on_splits else part(options.data)
