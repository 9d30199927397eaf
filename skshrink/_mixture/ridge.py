"""Fit a ridge for each feature on the validation rows, to mute irrelevant features."""

from typing import NamedTuple

import numpy as np

from .._base.batch import LabeledBatch
from .distances import FullMetric, get_pair_indices, multiply_pairs
from .groups import get_diagonals
from .optimize import Objective, minimize_bounded

_DOF = 8
# Of the logarithm of a feature's ridge, about that of the common one.
_PRIOR_STD = 1.5
_MAX_STEPS = 10
_MAX_ROWS, _MAX_CLUSTERS = 1024, 512


class Components(NamedTuple):
    """Clusters that are sorted by class, with their fractions of their classes."""

    means: np.ndarray
    covariances: np.ndarray
    class_indices: np.ndarray
    fractions: np.ndarray


def fit_ridge(
    clusters: Components, ridge: np.ndarray, batch: LabeledBatch
) -> np.ndarray:
    """Return the factors on `ridge` that best classify a scaled, shuffled `batch`."""
    # With many classes, the first few in the batch stand for all.
    classes = batch.class_indices
    by_arrival = classes[np.sort(np.unique(classes, return_index=True)[1])]
    sizes: np.ndarray = np.bincount(clusters.class_indices)[by_arrival]
    n_classes = max(np.searchsorted(sizes.cumsum(), _MAX_CLUSTERS), 2)
    batch = batch[np.flatnonzero(np.isin(classes, by_arrival[:n_classes]))[:_MAX_ROWS]]
    is_used = np.isin(clusters.class_indices, batch.class_indices)
    objective = make_ridge_objective(
        Components(*(f[is_used] for f in clusters)), ridge, batch
    )
    start = np.zeros(len(ridge) + 2)
    logs = minimize_bounded(objective, start, -7, 12, maxfun=_MAX_STEPS)
    return np.exp(logs[:-2] + logs[-2])


def make_ridge_objective(
    clusters: Components, ridge: np.ndarray, batch: LabeledBatch
) -> Objective:
    """Return the penalized log-loss of a mixture of Student's t, with its gradient.

    Its arguments are the logarithms of a factor for each feature's ridge, of one for
    all, and of one for the log-likelihoods. With A a cluster's precision and d an
    offset from it, a Gaussian's log-density has the derivative ((A d)_j^2 - A_jj) / 2
    in the ridge of feature j.
    """
    p, products, row_weights = len(ridge), multiply_pairs(batch.rows), batch.weights
    classes, targets = np.unique(batch.class_indices, return_inverse=True)
    cells = targets, np.arange(len(batch))
    fractions = np.maximum(clusters.fractions, 1e-10).astype(np.float32)
    membership = (clusters.class_indices == classes[:, None]) * fractions
    log_priors = np.log(np.bincount(targets, row_weights))[:, None]
    first, second = get_pair_indices(p)
    pair_indices = np.empty((p + 1, p + 1), np.intp)
    pair_indices[first, second] = pair_indices[second, first] = np.arange(len(first))
    prior_stds = np.append(np.full(p, _PRIOR_STD), [2 * _PRIOR_STD, np.inf])

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        trial: np.ndarray = ridge * np.exp(logs[:p] + logs[p])
        inverse_temperature = float(np.exp(0.3 * logs[-1])) / 2
        metric = FullMetric.from_covariances(*clusters[:2], trial, np.arange(p))
        distances = (metric.coefficients @ products).astype(np.float32)
        np.maximum(distances, 0, out=distances)
        distances += _DOF
        kernel = np.log(distances)
        kernel *= -(_DOF + p) / 2
        kernel -= (metric.log_dets / 2).astype(np.float32)
        kernel -= kernel.max(axis=0)
        np.exp(np.maximum(kernel, -60, out=kernel), out=kernel)
        totals = membership @ kernel
        scores = np.log(totals)
        logits = inverse_temperature * scores + log_priors
        errors = np.exp(logits - logits.max(axis=0))
        errors /= errors.sum(axis=0)
        loss = -row_weights @ np.log(errors[cells] + 1e-300)
        errors[cells] -= 1
        errors *= row_weights
        kernel *= membership.T @ (inverse_temperature * errors / totals).astype(
            np.float32
        )
        cluster_errors = kernel.sum(axis=1)
        kernel /= distances
        moments = (kernel @ products.T).take(pair_indices, axis=1)
        forms = metric.forms[:, :p]
        slopes = (_DOF + p) * np.einsum("kij,kij->i", forms @ moments, forms)
        slopes = trial / 2 * (slopes - cluster_errors @ get_diagonals(forms[:, :, :p]))
        last = 0.3 * inverse_temperature * np.vdot(errors, scores)
        gradient = np.append(slopes, [slopes.sum(), last])
        penalties: np.ndarray = logs / prior_stds**2
        return loss + logs @ penalties / 2, gradient + penalties

    return objective
