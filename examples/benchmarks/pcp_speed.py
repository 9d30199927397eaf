"""Time PCPClassifier against a projected PyTorch loop and against MLPClassifier.

PyTorch is needed for the first table only: ``pip install torch``.
"""

import tracemalloc
import warnings
from copy import deepcopy

import numpy as np
from common import best_time, load, parser, print_table
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from skshrink import PCPClassifier

PAPER_SIZES, PAPER_BATCH = (800, 800), 40


def make_network(cls, epochs, sizes, batch_size):
    """Make a network that never stops early."""
    return cls(
        sizes,
        batch_size=batch_size,
        max_iter=epochs,
        n_iter_no_change=np.inf,
        random_state=0,
    )


def measure_pytorch_rate(X, y, project):
    """Return the rows a second of momentum SGD, with or without projected gradients."""
    import torch
    from torch import nn

    layers = [nn.Linear(784, 800), nn.Linear(800, 800), nn.Linear(800, 10)]
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    projectors = []
    for layer in layers:
        used = torch.linalg.qr(torch.randn(layer.in_features, 100)).Q
        projectors.append(torch.eye(layer.in_features) - used @ used.T)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
    X, y = torch.from_numpy(X), torch.from_numpy(y).long()

    def epoch():
        for rows in torch.randperm(len(X)).split(PAPER_BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(X[rows]), y[rows]).backward()
            for layer, projector in zip(layers, projectors) if project else ():
                layer.weight.grad = layer.weight.grad @ projector
            optimizer.step()

    return len(X) / best_time(epoch, 2)


def compare_with_pytorch(data):
    X, y = data.X_train, data.y_train
    rates = {}
    for epochs in (2, 10):
        model = make_network(PCPClassifier, epochs, PAPER_SIZES, PAPER_BATCH)
        # With no validation split, an epoch covers every row, as PyTorch's does.
        model.set_params(validation_fraction=0)
        seconds = best_time(lambda model=model: model.fit(X, y, task=y // 2), 1)
        rates[f"PCPClassifier, {epochs} epochs a task"] = epochs * len(y) / seconds
    rates["PyTorch, plain"] = measure_pytorch_rate(X[:8000], y[:8000], project=False)
    projected = measure_pytorch_rate(X[:8000], y[:8000], project=True)
    rates["PyTorch, projected"] = projected
    print_table(
        ["784-800-800, batches of 40", "rows a second", "over projected"],
        [[name, f"{r:,.0f}", f"{r / projected:.1f}x"] for name, r in rates.items()],
    )


def compare_epochs_with_mlp(data_directory):
    table = []
    for name, sizes, dtype, epochs in [
        ("mnist", (256, 256), np.float32, 10),
        ("mnist", (256, 256), np.float64, 10),
        ("mnist", (100,), np.float32, 20),
        ("letter", (256, 256), np.float32, 20),
        ("digits", (256, 256), np.float64, 100),
    ]:
        if data_directory is None and name == "letter":
            continue
        data = load(name, data_directory)
        X, y = data.X_train.astype(dtype), data.y_train
        pcp = make_network(PCPClassifier, epochs, sizes, 128)
        pcp.set_params(validation_fraction=0)
        # MLPClassifier has no fixed cost, so a few epochs give its rate.
        mlp = make_network(MLPClassifier, max(epochs // 4, 3), sizes, 128)
        seconds = [
            best_time(lambda m=m, X=X, y=y: m.fit(X, y), 1) / m.n_iter_
            for m in (pcp, mlp)
        ]
        table.append(
            [name, sizes, dtype.__name__, epochs]
            + [f"{1000 * s:,.0f} ms" for s in seconds]
            + [f"{seconds[1] / seconds[0]:.1f}x"]
        )
    print_table(
        ["fit, an epoch", "layers", "dtype", "epochs", "PCP", "MLP", "ratio"], table
    )


def compare_calls_with_mlp(data):
    X, y = data.X_train, data.y_train
    pcp = PCPClassifier(random_state=0).partial_fit(X[:10_000], y[:10_000])
    mlp = MLPClassifier((256, 256), random_state=0)
    mlp.partial_fit(X[:10_000], y[:10_000], classes=np.unique(y))

    fitted = PCPClassifier(random_state=0).fit(X[:10_000], y[:10_000])

    def measure_rate(model, method, size, n_rows, **params):
        def job():
            for first in range(10_000, 10_000 + n_rows, size):
                batch = X[first : first + size], y[first : first + size]
                if method == "partial_fit":
                    copy.partial_fit(*batch)
                else:
                    copy.predict(batch[0], **params)

        times = []
        for _ in range(3):
            copy = deepcopy(model) if method == "partial_fit" else model
            times.append(best_time(job, 1))
        return n_rows / min(times)

    table = []
    for name, model, job, params in [
        ("partial_fit", pcp, ("partial_fit", 1, 500), {}),
        ("partial_fit", pcp, ("partial_fit", 200, 40_000), {}),
        ("predict with an id", pcp, ("predict", 1, 1000), {"task": 0}),
        ("predict with an id", pcp, ("predict", 10_000, 10_000), {"task": 0}),
        ("predict without", pcp, ("predict", 1, 1000), {}),
        ("predict without", pcp, ("predict", 10_000, 10_000), {}),
        ("predict without, after fit", fitted, ("predict", 1, 1000), {}),
        ("predict without, after fit", fitted, ("predict", 10_000, 10_000), {}),
    ]:
        rates = [measure_rate(model, *job, **params), measure_rate(mlp, *job)]
        cells = [f"{r:,.0f}" for r in rates]
        table.append([name, f"{job[1]:,}", *cells, f"{rates[0] / rates[1]:.2f}x"])
    print_table(["rows a second", "batch", "PCP", "MLP", "ratio"], table)


def report_peak_memory(data):
    table = []
    for n_rows in (15_000, 60_000):
        tracemalloc.start()
        model = PCPClassifier(max_iter=1, random_state=0)
        model.fit(data.X_train[:n_rows], data.y_train[:n_rows])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sizes = (data.X_train[:n_rows].nbytes, peak)
        table.append([f"{n_rows:,}", *(f"{size / 1e6:.0f} MB" for size in sizes)])
    print_table(["rows", "X", "peak of fit beyond X"], table)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--no-torch", action="store_true", help="skip that table")
    options = arguments.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    mnist = load("mnist", options.data)
    compare_epochs_with_mlp(options.data)
    compare_calls_with_mlp(mnist)
    report_peak_memory(mnist)
    if not options.no_torch:
        compare_with_pytorch(mnist)
