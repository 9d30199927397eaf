"""Time and size of ClusterSelectClassifier, beside its peers, from an empty model."""

import pickle
from functools import partial

import numpy as np
from common import (
    TABLES,
    batches,
    best_time,
    class_order,
    load,
    parser,
    print_table,
    read_table,
)
from river.forest import ARFClassifier
from scipy.stats import gmean
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from skshrink import ClusterSelectClassifier, OnlineShrinkageCovariance

ours = partial(ClusterSelectClassifier, random_state=0)
mlp = partial(MLPClassifier, (256,), random_state=0)
TIMES = ["ours (s)", "peer (s)", "speed-up"]


def compared(own_time, peer_time):
    return [f"{own_time:.2f}", f"{peer_time:.2f}", f"{peer_time / own_time:.2f}"]


def one_pass(make, stream, classes, X_test):
    """Learn the batches, then predict: the first prediction pays for the refit."""
    model = make()
    for X, y in stream:
        model.partial_fit(X, y, classes=classes)
    model.predict(X_test)
    return model


def predict_then_learn(make, X, y, size=1):
    model = make().partial_fit(X[:size], y[:size], classes=np.unique(y))
    for start in range(size, len(y), size):
        rows = slice(start, start + size)
        model.predict(X[rows])
        model.partial_fit(X[rows], y[rows])


def passes(folder):
    lines = []
    for name in ("mnist", "emnist26", "clinc150"):
        X, y, X_test, _ = load(name, folder)
        classes = np.unique(y)
        for order, at_a_time in (("class order", 2), ("shuffled", len(classes))):
            stream = list(batches(X, y, class_order(y, at_a_time=at_a_time)))
            jobs = [
                partial(one_pass, make, stream, classes, X_test[:200])
                for make in (ours, mlp)
            ]
            # Alternating, so that a slow period of the machine affects both.
            rounds = [[best_time(job, 1) for job in jobs] for _ in range(5)]
            times = np.min(rounds, axis=0)
            lines.append([name, order, *compared(*times)])
    print_table(["data", "order", *TIMES], lines)


def after_read(folder):
    """Time a pass that is read only at its end, and one that is also read early."""
    X, y, X_test, _ = load("mnist", folder)
    first, *stream = batches(X, y, class_order(y))

    def learn(is_read):
        model = ours().partial_fit(*first)
        if is_read:
            model.predict(X_test[:1])
        one_pass(lambda: model, stream, None, X_test[:200])

    seconds = [best_time(partial(learn, is_read), 1) for is_read in (False, True)]
    print_table(["unread (s)", "read once (s)"], [[f"{s:.1f}" for s in seconds]])


def converged(folder):
    """Time a pass and `fit` against an MLP that is trained to convergence."""

    def fit(make, X, y, X_test):
        make().fit(X, y).predict(X_test)

    with_estimator = partial(ours, covariance_estimator=OnlineShrinkageCovariance())
    times = {}
    for name in ("mnist", "letter", "gas_drift", "cifar10_features", "clinc150"):
        X, y, X_test, _ = load(name, folder)
        stream = list(batches(X, y, class_order(y)))
        jobs = (
            partial(one_pass, ours, stream, None, X_test),
            partial(one_pass, with_estimator, stream, None, X_test),
            partial(fit, ours, X, y, X_test),
            partial(fit, mlp, X, y, X_test),
        )
        times[name] = [best_time(job, 1) for job in jobs]
    times["geometric mean"] = gmean(list(times.values()))
    print_table(
        ["data", "pass (s)", "with an estimator (s)", "fit (s)", "MLP (s)"],
        [[name, *(f"{each:.2f}" for each in row)] for name, row in times.items()],
    )


def single_rows(folder):
    table, y = read_table("electricity", folder)
    X, y = table.to_numpy(float)[:10_000], y[:10_000]
    examples = [(dict(enumerate(r)), c) for r, c in zip(X.tolist(), y.tolist())]

    def by_river():
        model = ARFClassifier(seed=0)
        for row, label in examples:
            model.predict_one(row)
            model.learn_one(row, label)

    lines, forest_time = [], best_time(by_river, 1)
    for job, make, size in (
        ("electricity", ours, 1),
        ("electricity, halflife=500", partial(ours, halflife=500), 1),
        ("electricity, batches of 32", ours, 32),
    ):
        own_time = best_time(partial(predict_then_learn, make, X, y, size), 1)
        lines.append([job, "ARFClassifier", *compared(own_time, forest_time)])
    X, y = (part[:3000] for part in load("mnist", folder)[:2])
    times = (best_time(partial(predict_then_learn, m, X, y), 1) for m in (ours, mlp))
    lines.append(["mnist", "MLPClassifier", *compared(*times)])
    print_table(["stream", "peer", *TIMES], lines)


def tables(folder):
    def by_forest(X, y, X_test):
        RandomForestClassifier(random_state=0).fit(X, y).predict(X_test)

    times = {}
    for name in TABLES:
        X, y, X_test, _ = load(name, folder)
        stream = list(batches(X, y, class_order(y, at_a_time=1)))
        times[name] = (
            best_time(partial(one_pass, ours, stream, None, X_test), 1),
            best_time(partial(by_forest, X, y, X_test), 1),
        )
    times["geometric mean"] = gmean(list(times.values()))
    print_table(["table", *TIMES], [[n, *compared(*t)] for n, t in times.items()])


def trained(folder):
    """Time `predict` after one pass of MNIST, and follow the size over five."""
    X, y, X_test, y_test = load("mnist", folder)
    model, lines = ours(), []
    for n_passes in range(1, 6):
        for batch in batches(X, y, class_order(y, n_passes - 1)):
            model.partial_fit(*batch)
        if n_passes in (1, 5):
            size = f"{len(pickle.dumps(model)) / 1e6:.1f}"
            accuracy = f"{100 * model.score(X_test, y_test):.2f}"
            lines.append([n_passes, len(model.cluster_labels_), size, accuracy])
        if n_passes == 1:
            own_time = best_time(partial(model.predict, X_test))
    network = mlp().partial_fit(X, y, classes=np.unique(y))
    times = []
    for peer, repeats in (network, 3), (KNeighborsClassifier().fit(X, y), 1):
        peer_time = best_time(partial(peer.predict, X_test), repeats)
        times.append([type(peer).__name__, *compared(own_time, peer_time)])
    print_table(["predict 10,000 rows, against", *TIMES], times)
    print_table(["passes", "clusters", "saved size (MB)", "accuracy"], lines)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (passes, after_read, converged, single_rows, tables, trained)
    }
    command_line = parser(__doc__)
    command_line.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = command_line.parse_args()
    for part in arguments.parts:
        parts[part](arguments.data)
