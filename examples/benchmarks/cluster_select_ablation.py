"""What each score and each heuristic of cluster-select contributes.

Each line takes one thing out, by patching private names, and gives the change in
accuracy on validation rows.
"""

from dataclasses import replace
from functools import cache, partial
from unittest.mock import patch

import numpy as np
from cluster_select_accuracy import hashed_messages, one_pass, stream
from common import TABLES, class_order, load, parser, print_table, split
from sklearn.datasets import make_hastie_10_2

from skshrink import ClusterSelectClassifier
from skshrink._mixture import assignment, classifier, ensembles, mixture, refit
from skshrink._mixture.calibration import Calibration
from skshrink._mixture.class_models import ClassModels
from skshrink._mixture.network import DenseNetwork
from skshrink._mixture.shrinkage import ClusterRule
from skshrink._stats import scaling


def remove_score(name):
    def compute_zeros(models, rows):
        return np.zeros((len(models.clusters.n_rows), len(rows)))

    return patch.object(ClassModels, f"score_{name}", compute_zeros)


def remove_network():
    def compute_zeros(_, inputs, n_classes):
        return np.zeros((n_classes, len(inputs)))

    return patch.object(DenseNetwork, "compute_scores", compute_zeros)


def replace_defaults(**changes):
    from_defaults = Calibration.from_defaults
    return patch.object(
        Calibration, "from_defaults", lambda *a: replace(from_defaults(*a), **changes)
    )


def replace_rule(**changes):
    def make_rule(*args):
        return replace(ClusterRule(*args), **changes)

    return patch.object(classifier, "ClusterRule", make_rule)


ABLATIONS = {
    **{
        f"{name} score": partial(remove_score, name)
        for name in ("linear", "quadratic", "counts", "scarcity")
    },
    "histograms": lambda: patch.object(refit, "_count_histograms", lambda *_: {}),
    "network": remove_network,
    "shrinkage": lambda: replace_rule(shrinkage=0.0),
    "priors in the target": lambda: replace_rule(prior_rows=(0, 0)),
    "fitted ridge": lambda: patch.object(refit, "_MIN_RIDGE_ROWS", np.inf),
    "feature weights": lambda: patch.object(
        mixture, "are_most_informative", lambda *_: True
    ),
    "intercepts": lambda: patch.object(ensembles, "PRIOR_STD", 1e-4),
    "residual weight": lambda: replace_defaults(residual_weight=1.0),
    "larger scale for indicators": lambda: patch.object(scaling, "_INDICATOR_SCALE", 1),
    "seeds short of their rows": lambda: patch.object(assignment, "_SEED_SHORTFALL", 0),
    "steps of k-means": lambda: patch.object(assignment, "_LLOYD_STEPS", 0),
    "seeding ahead": lambda: patch.object(mixture, "_EXPECTED_GROWTH", 1),
    "seeding on a shift": lambda: patch.object(assignment, "_SHIFT_RATIO", 1e9),
}


def accuracy(model, data):
    return 100 * model.score(data.X_test, data.y_test)


def measure(get, folder, seeds):
    def passes(data, seeds=seeds[:1], **options):
        return np.mean(
            [accuracy(one_pass(data, seed, **options), data) for seed in seeds]
        )

    mnist, rings = get("mnist"), make_hastie_10_2(6000, random_state=1)
    reused = mnist._replace(y_train=mnist.y_train % 5, y_test=mnist.y_test % 5)
    order = class_order(mnist.y_train, at_a_time=5)
    tiny = get("clinc150")
    rare = (tiny.y_train % 10 > 0) | (
        np.random.default_rng(0).random(len(tiny.y_train)) < 0.06
    )
    tiny = tiny._replace(X_train=tiny.X_train[rare], y_train=tiny.y_train[rare])
    return {
        "tables": np.mean([passes(get(name), seeds, at_a_time=1) for name in TABLES]),
        "soybean": passes(get("soybean"), seeds, at_a_time=1),
        "email": passes(get("email"), seeds, at_a_time=1),
        "letter": passes(get("letter"), seeds),
        "hastie": passes(split(rings[0], (rings[1] > 0) * 1), seeds, at_a_time=1),
        "emnist26": passes(get("emnist26"), at_a_time=26),
        "cifar": passes(get("cifar10_features")),
        "reused": accuracy(
            stream(ClusterSelectClassifier(random_state=0), reused, order), reused
        ),
        "rare": passes(tiny),
        "text": passes(hashed_messages(folder, validation=True)),
    }


if __name__ == "__main__":
    folder = parser(__doc__).parse_args().data
    get = cache(partial(load, folder=folder, validation=True))
    whole = measure(get, folder, range(3))
    rows = [["nothing", *(f"{value:.2f}" for value in whole.values())]]
    for name, ablation in ABLATIONS.items():
        with ablation():
            found = measure(get, folder, range(3))
        rows.append([name, *(f"{found[key] - whole[key]:+.2f}" for key in whole)])
    print_table(["without", *whole], rows)
