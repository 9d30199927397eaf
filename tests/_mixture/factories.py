"""Batches, clusters and scorers for the tests of the mixture."""

from dataclasses import replace

import numpy as np

from skshrink._base.batch import LabeledBatch
from skshrink._mixture import MixtureConfig, Scorer
from skshrink._mixture.calibration import Calibration
from skshrink._mixture.clusters import MIN_SUBSPACE_FEATURES, Clusters, mask_missing
from skshrink._mixture.mixture import Mixture
from skshrink._mixture.shrinkage import ClusterRule


def make_batch(X, class_indices, batch_times=None):
    times = np.arange(len(X))
    arrivals = np.c_[times, times if batch_times is None else batch_times]
    return LabeledBatch(X, class_indices, np.ones(len(X)), arrivals)


def make_clusters(X, groups, weights=None, n_batches=3):
    """Put each row in the cluster of its group. Groups 2k and 2k + 1 share a class."""
    weights = np.ones(len(X)) if weights is None else weights
    clusters = Clusters.empty(
        X.shape[1], has_bases=X.shape[1] >= MIN_SUBSPACE_FEATURES, keep_pooled=True
    )
    for part in np.array_split(np.arange(len(X)), n_batches):
        part = part[np.argsort(groups[part], kind="stable")]
        new_classes = np.unique(groups)[len(clusters) :] // 2
        rows = X[part].astype(clusters.means.dtype)
        batch, observed = mask_missing(
            LabeledBatch(rows, groups[part] // 2, weights[part])
        )
        clusters = clusters.add_rows(batch, observed, groups[part], new_classes)
    return clusters


def make_scorer(X, class_indices, *, max_clusters=8, euclidean=False, **calibration):
    """Learn all rows, with no validation set and no network."""
    config = MixtureConfig(max_clusters, 0, euclidean, None, ClusterRule(), 0)
    mixture = Mixture.empty(config, X.shape[1], X.dtype).learn(
        make_batch(X, class_indices)
    )
    return Scorer(mixture, replace(Calibration.from_defaults(mixture), **calibration))
