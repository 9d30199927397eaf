"""Figures 2 and 3 of the sequential shrinkage paper: two tasks, one after the other.

Each system gets the same number of random settings. The one with the lowest sum of
the two validation errors, at any point of the second task, is run again and scored
on the test rows.
"""

import warnings

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit
from scipy.stats import loguniform
from shared import arguments, load, print_table, save, split
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterSampler
from sklearn.neural_network import MLPRegressor

from skshrink import ClusterSelectClassifier
from skshrink.baselines import CompetitiveMLPClassifier
from skshrink.evaluation import (
    PossibilitiesFrontierDisplay,
    evaluate_scenario,
    permute_features,
    reuse_labels,
)

PAPER = {"gate": "hard", "neurons_per_cluster": 1, "random_state": 0}
CLUSTER_SPACE = {
    "max_clusters": [100, 200, 400],
    "n_active": [2, 4, 8, 16],
    "learning_rate_init": loguniform(1e-2, 3),
}
NETWORK_SPACE = {
    "hidden_layer_sizes": [(128,), (512,), (128, 128)],
    "solver": ["sgd", "adam"],
    "learning_rate_init": loguniform(1e-4, 3e-2),
}
SYSTEMS = {
    "Maxout": (
        CompetitiveMLPClassifier(activation="maxout", random_state=0),
        NETWORK_SPACE,
    ),
    "LWTA": (
        CompetitiveMLPClassifier(activation="lwta", random_state=0),
        NETWORK_SPACE,
    ),
    "Hard gate, Euclidean": (
        ClusterSelectClassifier(metric="euclidean", **PAPER),
        CLUSTER_SPACE,
    ),
    "Hard gate, Mahalanobis": (ClusterSelectClassifier(**PAPER), CLUSTER_SPACE),
    "Default, not searched": (ClusterSelectClassifier(random_state=0), None),
}


def autoencoded(data):
    """Replace the pixels by the 50 hidden activations of an autoencoder."""
    coder = MLPRegressor(
        hidden_layer_sizes=(50,),
        activation="logistic",
        learning_rate_init=3e-3,
        max_iter=10,
        random_state=0,
    )
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        coder.fit(data.X_train, data.X_train)
    X_train, X_test = (
        expit(X @ coder.coefs_[0] + coder.intercepts_[0])
        for X in (data.X_train, data.X_test)
    )
    return data._replace(X_train=X_train, X_test=X_test)


def noisy(data):
    """Add noise of unit variance to standardised rows."""
    rng = np.random.default_rng(0)
    X_train, X_test = (
        X + rng.standard_normal(X.shape, np.float32)
        for X in (data.X_train, data.X_test)
    )
    return data._replace(X_train=X_train, X_test=X_test)


def run(estimator, make_scenario, data, n_epochs, n_checkpoints=20):
    test = (data.X_test, data.y_test)
    scenario = make_scenario(data.X_train, data.y_train, 2, test=test, random_state=0)
    return evaluate_scenario(
        estimator,
        scenario,
        n_epochs=n_epochs,
        n_checkpoints=n_checkpoints,
        verbose=False,
    )


def best_errors(result):
    """Return both errors at the point of the second task where their sum is least."""
    errors = 1 - result.accuracy_curve[result.current_task == 1]
    return errors[errors.sum(axis=1).argmin()]


def search(estimator, space, make_scenario, data, n_epochs, n_trials):
    validation = split(data.X_train, data.y_train, 1 / 6)

    def loss(settings):
        candidate = clone(estimator).set_params(**settings)
        return best_errors(run(candidate, make_scenario, validation, n_epochs)).sum()

    trials = ParameterSampler(space, n_trials, random_state=0)
    return min(trials, key=loss)


def compare(title, ax, make_scenario, data, n_epochs, n_trials):
    rows = []
    for name, (estimator, space) in SYSTEMS.items():
        if space:
            best = search(estimator, space, make_scenario, data, n_epochs, n_trials)
            print(f"{title}, {name}: {best}")
            estimator = clone(estimator).set_params(**best)
        result = run(estimator, make_scenario, data, n_epochs, n_checkpoints=60)
        PossibilitiesFrontierDisplay(result, name=name).plot(ax)
        errors = [*best_errors(result), *(1 - result.accuracy_matrix[-1])]
        rows.append([name, *(f"{100 * error:.1f}" for error in errors)])
    ax.set_title(title)
    ax.get_legend().remove()
    print_table(
        [title, "best: first", "best: second", "end: first", "end: second"], rows
    )


def main():
    options = arguments(__doc__)
    if options.quick:
        pictures = readings = load("digits", None)
        titles, epochs, n_trials = ["Digits", "Noisy digits"], [1, 1], 1
    else:
        pictures, readings = (
            load("mnist", options.data),
            load("gas_drift", options.data),
        )
        titles, epochs, n_trials = ["MNIST", "Gas sensors"], [2, 10], 8
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    compare(titles[0], left, reuse_labels, autoencoded(pictures), epochs[0], n_trials)
    compare(titles[1], right, permute_features, noisy(readings), epochs[1], n_trials)
    figure.legend(handles=left.lines, loc="outside lower center", ncols=len(SYSTEMS))
    save(figure, options.output / "frontiers.png")


if __name__ == "__main__":
    main()
