"""Where new clusters are seeded, which cluster a row joins, and which ones merge."""

from typing import NamedTuple, Self

import numpy as np

from .._base.batch import LabeledBatch
from .._stats.matrices import compute_squared_norms
from .clusters import Clusters, average_groups
from .groups import rank_within_groups, slice_runs

#: A cluster is worth seeding for about this many rows.
ROWS_PER_CLUSTER = 10
_LLOYD_STEPS = 2
# A class has shifted when its rows are this much farther from its clusters than usual.
_SHIFT_RATIO = 1.2
# In many dimensions a single row is farther from all others than any mean is, and would
# attract none of them. So a seed stops short of its row, by this fraction of the
# distance, or of the usual distance to a mean if that is less.
_SEED_SHORTFALL = 0.8


class _Centers(NamedTuple):
    """The centers that compete for a batch, sorted by class."""

    means: np.ndarray
    class_indices: np.ndarray
    cluster_indices: np.ndarray  # -1 for a seed

    def add_seeds(self, means: np.ndarray, class_indices: np.ndarray) -> Self:
        seeds = means, class_indices, np.full(len(class_indices), -1)
        order = np.argsort(np.append(self.class_indices, class_indices), kind="stable")
        return type(self)(*(np.concatenate(pair)[order] for pair in zip(self, seeds)))


def assign_rows(
    batch: LabeledBatch,
    observed: np.ndarray | None,
    clusters: Clusters,
    n_clusters: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Give each row a cluster, seeding new ones until each class has `n_clusters`.

    `batch` and `observed` are as for `Clusters.add_rows`. Returns each row's index
    among the existing clusters followed by the new ones, and the new ones' classes.
    """
    n_classes = len(n_clusters)
    owners = clusters.class_indices
    classes = batch.class_indices
    # The mean squared distance from a class's rows to the true means.
    dof = np.bincount(owners, np.maximum(clusters.counts - 1, 0), n_classes)
    scatter = np.bincount(owners, clusters.counts * clusters.traces, n_classes)
    usual: np.ndarray = scatter / np.maximum(dof, 1)
    competing = np.flatnonzero(np.isin(owners, classes))
    centers = _Centers(clusters.means[competing], owners[competing], competing)
    if len(new_classes := np.setdiff1d(classes, owners)):
        means = average_groups(batch, observed, classes, n_classes)[1]
        centers = centers.add_seeds(means[new_classes], new_classes)
    nearest, distances = find_nearest(batch, observed, *centers[:2])
    distances = np.maximum(distances + compute_squared_norms(batch.rows), 0)
    n_seeds = np.maximum(
        n_clusters - np.bincount(centers.class_indices, minlength=n_classes),
        _count_seeds_for_shifts(distances, classes, usual, dof, n_clusters),
    )
    if len(seeds := _draw_seeds(classes, distances, n_seeds, rng)):
        origins = centers.means[nearest[seeds]]
        seed_classes: np.ndarray = classes[seeds]
        ratios: np.ndarray = usual[seed_classes] / distances[seeds]
        ratios = np.minimum(ratios, 1)
        lengths: np.ndarray = 1 - _SEED_SHORTFALL * np.where(ratios, np.sqrt(ratios), 1)
        steps = lengths.astype(origins.dtype)[:, None] * (batch.rows[seeds] - origins)
        if observed is not None:
            steps *= observed[seeds]
        centers = centers.add_seeds(origins + steps, classes[seeds])
        weights = np.append(clusters.weights, 0)[centers.cluster_indices]
        nearest = _run_k_means(batch, observed, centers, weights)
    indices = centers.cluster_indices
    is_new = (indices < 0) & (np.bincount(nearest, minlength=len(indices)) > 0)
    indices = np.where(is_new, len(owners) - 1 + is_new.cumsum(), indices)
    return indices[nearest], centers.class_indices[is_new]


def find_nearest(
    batch: LabeledBatch,
    observed: np.ndarray | None,
    means: np.ndarray,
    class_indices: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Find each row's nearest mean of its own class, on its observed features.

    Returns indices into `means`, which are sorted by class, and squared distances less
    the rows' squared norms.
    """
    rows, factors, norms = batch.rows, -2 * means, compute_squared_norms(means)
    nearest, distances = np.empty(len(rows), np.intp), np.empty(len(rows), rows.dtype)
    mean_runs = slice_runs(class_indices)
    for class_index, run in slice_runs(batch.class_indices).items():
        own = mean_runs[class_index]
        costs = rows[run] @ factors[own].T
        costs += norms[own] if observed is None else observed[run] @ means[own].T ** 2
        best = costs.argmin(axis=1)
        nearest[run] = own.start + best
        distances[run] = costs[np.arange(len(best)), best]
    return nearest, distances


def _count_seeds_for_shifts(
    distances: np.ndarray,
    class_indices: np.ndarray,
    usual: np.ndarray,
    dof: np.ndarray,
    n_clusters: np.ndarray,
) -> np.ndarray:
    """Count, by class, the clusters to add for rows that lie farther than is `usual`.

    A class that has clearly shifted gets a full set there. A few distant rows get
    clusters for their fraction of the class's scatter.
    """
    n_classes = len(n_clusters)
    n_rows = np.bincount(class_indices, minlength=n_classes)
    totals = np.bincount(class_indices, distances, n_classes)
    excess: np.ndarray = totals - _SHIFT_RATIO * n_rows * usual
    means: np.ndarray = totals / np.maximum(n_rows, 1)
    deviations: np.ndarray = distances - means[class_indices]
    noise: np.ndarray = np.sqrt(np.bincount(class_indices, deviations**2, n_classes))
    has_shifted = (excess > 3 * noise) & (n_rows >= ROWS_PER_CLUSTER)
    has_shifted &= dof >= ROWS_PER_CLUSTER * n_clusters  # small clusters understate it
    scatter: np.ndarray = np.maximum(totals + dof * usual, 1e-300)
    fractions: np.ndarray = np.where(has_shifted, 1, excess / scatter)
    limits: np.ndarray = np.ceil(n_rows / (2 * ROWS_PER_CLUSTER))
    return np.minimum(fractions * n_clusters * (usual > 0), limits).astype(int)


def _draw_seeds(
    class_indices: np.ndarray,
    distances: np.ndarray,
    n_seeds: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw up to `n_seeds` rows of each class by squared distance, as in k-means++."""
    rows = np.flatnonzero((n_seeds[class_indices] > 0) & (distances > 0))
    keys: np.ndarray = rng.exponential(size=len(rows)) / distances[rows]
    rows = rows[np.argsort(keys)]
    classes: np.ndarray = class_indices[rows]
    return rows[rank_within_groups(classes) < n_seeds[classes]]


def _run_k_means(
    batch: LabeledBatch,
    observed: np.ndarray | None,
    centers: _Centers,
    earlier_weights: np.ndarray,
) -> np.ndarray:
    """Return each row's center after Lloyd steps that count the earlier rows too."""
    means, class_indices = centers[:2]
    for _ in range(_LLOYD_STEPS):
        nearest = find_nearest(batch, observed, means, class_indices)[0]
        totals, averages, coverage = average_groups(
            batch, observed, nearest, len(means)
        )
        fractions: np.ndarray = totals / np.where(totals, totals + earlier_weights, 1)
        rates = (fractions[:, None] * coverage).astype(averages.dtype)
        means = means + rates * (averages - means)
    return find_nearest(batch, observed, means, class_indices)[0]


def group_by_ward(means: np.ndarray, weights: np.ndarray, n_groups: int) -> np.ndarray:
    """Join the pair whose union adds least scatter (Ward) until `n_groups` are left.

    Returns for each mean the index of the first one in its group.
    """
    weights, groups = weights / weights.max(), np.arange(len(weights))
    centered = means - means[0].astype(np.float64)
    norms = compute_squared_norms(centered)
    costs = norms + norms[:, None] - 2 * centered @ centered.T
    costs *= weights * weights[:, None] / (weights + weights[:, None])
    np.fill_diagonal(costs, np.inf)
    for _ in range(len(weights) - n_groups):
        i, j = sorted(divmod(int(costs.argmin()), len(weights)))
        # The Lance-Williams update.
        joined = (weights + weights[i]) * costs[i] + (weights + weights[j]) * costs[j]
        joined = (joined - weights * costs[i, j]) / (weights + weights[i] + weights[j])
        costs[i] = costs[:, i] = joined
        costs[j] = costs[:, j] = np.inf
        weights[i] += weights[j]
        groups[groups == j] = i
    return groups
