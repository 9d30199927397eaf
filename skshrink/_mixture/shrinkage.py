"""Each cluster's shrinkage estimate: equation (3) with the intensity (9).

A cluster is what `OnlineShrinkageCovariance` makes of its scaled rows. By default the
target is the covariance of its neighbors, so it keeps their shape while it is small.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._base.record import Record
from .._stats import Moments, Rule, Spectrum
from .._stats.matrices import add_to_diagonal
from .._stats.rules import RuleStatistics, shrink_linearly, shrink_toward_matrix
from .._stats.targets import ShrinkageConfig, estimate_covariance
from .clusters import Clusters
from .groups import compute_traces, get_diagonals, slice_runs

#: The `ClusterRule.target` that stands for each cluster's neighbors.
NEIGHBORS = "neighbors"
# Keeps the target definite where a feature is constant, in typical variances.
_TARGET_FLOOR = 0.02


@dataclass(frozen=True, eq=False)
class ClusterRule(Record, saved_as="ClusterRule"):
    """The parameters of `OnlineShrinkageCovariance` that the clusters follow.

    The target's constants are saved too, since a calibration depends on them.
    """

    shrinkage: Rule = "lancewicki"
    target: str = NEIGHBORS
    max_rank: int | None = None
    # A neighbor's weight in the target falls with this power of its squared distance.
    neighbor_power: int = 6
    # There, the class's covariance and the pooled one count as so many rows.
    prior_rows: tuple[int, int] = (15, 20)


class ClusterEstimates(NamedTuple):
    """Shrunk covariances, in the coordinates of `Clusters.covariances`."""

    covariances: np.ndarray  # (n_clusters, rank, rank)
    intensities: np.ndarray  # (n_clusters,)


def shrink_clusters(clusters: Clusters, rule: ClusterRule) -> ClusterEstimates:
    """Apply `rule` to all clusters at once."""
    clusters = correct_for_coverage(clusters)
    if rule.shrinkage == "nonlinear" or rule.target == "diagonal" or rule.max_rank:
        return _shrink_separately(clusters, rule)
    samples, statistics = clusters.covariances, _compute_rule_statistics(clusters)
    if rule.target == NEIGHBORS:
        targets = compute_targets(clusters, rule)
        norms, products = (_multiply(targets, m).tolist() for m in (targets, samples))
        coefficients = [
            shrink_toward_matrix(rule.shrinkage, *arguments)
            for arguments in zip(statistics, norms, products)
        ]
    else:
        targets = np.broadcast_to(
            np.eye(samples.shape[1], dtype=samples.dtype), samples.shape
        )
        coefficients = [shrink_linearly(rule.shrinkage, each) for each in statistics]
    intensities, *factors = np.array(coefficients).T
    of_sample, of_target = np.array(factors, samples.dtype)[:, :, None, None]
    covariances = of_sample * samples
    covariances += of_target * targets
    return ClusterEstimates(covariances, intensities)


def compute_targets(clusters: Clusters, rule: ClusterRule) -> np.ndarray:
    """Return, for each cluster, a weighted covariance of its class's other clusters.

    It includes half the scatter of the nearest ones' means about the cluster's own.
    """
    samples, dtype = clusters.covariances, clusters.covariances.dtype
    power, (class_rows, pooled_rows) = rule.neighbor_power, rule.prior_rows
    centers, targets = clusters.project(clusters.means), _project_pooled(clusters)
    for run in slice_runs(clusters.class_indices).values():
        if (size := run.stop - run.start) == 1:
            continue
        offsets: np.ndarray = centers[run] - centers[run, None]
        distances = np.vecdot(offsets, offsets).astype(float) + 1e-20
        np.fill_diagonal(distances, np.inf)
        ratios: np.ndarray = distances.min(axis=1, keepdims=True) / distances
        weights: np.ndarray = clusters.fractions[run] * ratios**power + 1e-300
        np.fill_diagonal(weights, 0)
        weights /= weights.sum(axis=1, keepdims=True)
        # Neighbors with few rows defer to the class, and a small class to all classes.
        inverse_sizes = clusters.inverse_effective_sizes[run]
        of_class = _weigh_prior(class_rows, 1 / (weights**2 @ inverse_sizes))
        others: np.ndarray = (1 - np.eye(size)) / inverse_sizes
        of_pooled = _weigh_prior(pooled_rows, n_rows := others.sum(axis=1))
        weights *= (1 - of_class) * (1 - of_pooled)
        weights = np.where(weights > 1e-6, weights, 0).astype(dtype)  # no subnormals
        weighted: np.ndarray = offsets * (weights / 2)[:, :, None]
        between = weighted.mT @ offsets
        weights += of_class * (1 - of_pooled) / n_rows[:, None] * others
        within: np.ndarray = weights @ samples[run].reshape(size, -1)
        targets[run] *= of_pooled.astype(dtype)[:, :, None]
        targets[run] += between + within.reshape(between.shape)
    get_diagonals(targets)[:] += _TARGET_FLOOR * clusters.variance
    return targets


def _weigh_prior(n_prior_rows: int, n_rows: np.ndarray) -> np.ndarray:
    """Return, as a column, the weight of a prior beside each of `n_rows`."""
    return n_prior_rows / (n_prior_rows + n_rows[:, None])


def make_moments(clusters: Clusters, index: int) -> Moments:
    """Return one cluster's moments about the origin, in its own coordinates."""
    return replace(
        Moments.empty(clusters.covariances.shape[1]),
        weight=1 / clusters.inverse_effective_sizes[index],
        inverse_effective_size=clusters.inverse_effective_sizes[index],
        second=clusters.covariances[index].astype(float),
        third=clusters.thirds[index],
        fourth=clusters.fourths[index],
    )


def _project_pooled(clusters: Clusters) -> np.ndarray:
    """Return the shrunk covariance within all clusters, in each one's coordinates."""
    p, dtype = clusters.n_features, clusters.covariances.dtype
    if (pooled := clusters.mean_covariance) is None:
        identity = np.eye(clusters.covariances.shape[1], dtype=dtype)
        return np.tile(clusters.variance * identity, (len(clusters), 1, 1))
    n_rows = float((1 / clusters.inverse_effective_sizes).sum())
    dof = max(n_rows - len(clusters), 1.0)
    trace, norm = float(pooled.trace()), float(np.vdot(pooled, pooled))
    statistics = RuleStatistics(dof, 0, p, trace, norm, np.nan)
    _, scale, ridge = shrink_linearly("oas", statistics)
    pooled = add_to_diagonal(scale * pooled, ridge) * (n_rows / dof)
    if clusters.bases is None:
        return np.tile(pooled, (len(clusters), 1, 1))
    directions = clusters.bases.directions
    images = (directions.reshape(-1, p) @ pooled).reshape(directions.shape)
    return (images @ directions.mT)[clusters.class_indices]


def correct_for_coverage(clusters: Clusters) -> Clusters:
    """Undo the loss of variance from counting missing values as no deviation."""
    if clusters.coverage.shape[1] == 1 or clusters.bases:
        return clusters
    is_observed = clusters.coverage > 0
    factors: np.ndarray = np.where(is_observed, clusters.coverage, 1) ** -0.5
    covariances = clusters.covariances * factors[:, None] * factors[:, :, None]
    get_diagonals(covariances)[~is_observed] = (
        1  # the feature's scale, for lack of data
    )
    return clusters.transform_moments(covariances, clusters.thirds)


def _compute_rule_statistics(clusters: Clusters) -> list[RuleStatistics]:
    samples = clusters.covariances
    sizes = 1 / clusters.inverse_effective_sizes
    columns = (
        sizes,
        compute_traces(samples),
        _multiply(samples, samples),
        clusters.fourths,
    )
    return [
        RuleStatistics(n_rows, 1, samples.shape[1], *others)
        for n_rows, *others in zip(*(column.tolist() for column in columns))
    ]


def _multiply(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Frobenius inner product of each pair of matrices."""
    return np.vecdot(first.reshape(len(first), -1), second.reshape(len(first), -1))


def _shrink_separately(clusters: Clusters, rule: ClusterRule) -> ClusterEstimates:
    """Apply a rule that needs each cluster's eigenvalues or correlations."""
    config = ShrinkageConfig(rule.shrinkage, rule.target)
    covariances = np.empty_like(clusters.covariances)
    intensities = np.empty(len(clusters))
    for index in range(len(clusters)):
        moments = make_moments(clusters, index)
        if rule.max_rank and (rank := rule.max_rank) < moments.n_features:
            axes, variances = moments.eigen.axes, moments.eigen.variances
            spectrum = Spectrum(axes[:rank], variances[:rank], variances[rank:].mean())
            moments = replace(moments, second=spectrum.to_dense())
        estimate = estimate_covariance(moments, config)
        covariances[index], intensities[index] = estimate.covariance, estimate.intensity
    return ClusterEstimates(covariances, intensities)
