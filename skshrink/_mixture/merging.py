"""Merge, relabel and concatenate clusters, without their rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._stats.matrices import compute_squared_norms
from .assignment import group_by_ward
from .bases import Bases, Rotation
from .clusters import STACKED_FIELDS, Clusters
from .groups import (
    add_scatters,
    compute_traces,
    find_runs,
    make_sum_matrix,
    rank_within_groups,
)


def merge_to_budget(
    clusters: Clusters,
    budget: int,
    class_limits: np.ndarray | None = None,
    weight_exponent: float = 0.5,
) -> Clusters:
    """Merge within the classes that have most clusters; each keeps at least one.

    In a stream, a `weight_exponent` of 1 would leave a class's new region few clusters.
    """
    classes, edges = find_runs(clusters.class_indices)
    sizes = np.diff(edges)
    n_kept = sizes if class_limits is None else np.minimum(sizes, class_limits[classes])
    if n_kept.sum() > budget:
        owners = np.repeat(np.arange(len(n_kept)), n_kept)
        order = np.argsort(rank_within_groups(owners), kind="stable")
        n_kept = np.bincount(owners[order[: max(budget, len(n_kept))]])
    if (n_kept == sizes).all():
        return clusters
    groups = np.arange(len(clusters))
    for index in np.flatnonzero(n_kept < sizes):
        run = slice(edges[index], edges[index + 1])
        means, weights = clusters.means[run], clusters.weights[run] ** weight_exponent
        groups[run] = run.start + group_by_ward(means, weights, n_kept[index])
    return merge_groups(clusters, groups)


def merge_groups(clusters: Clusters, groups: np.ndarray) -> Clusters:
    """Merge the clusters of one class that have the same value in `groups`.

    The values rise with the classes. The heaviest cluster of a group keeps its id.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    dtype, size = clusters.means.dtype, int(groups.max()) + 1
    weights = np.bincount(groups, clusters.weights)
    fractions = clusters.weights / weights[groups]
    average = make_sum_matrix(groups, fractions.astype(dtype), size)
    coverage = average @ clusters.coverage
    sums = average @ (clusters.coverage * clusters.means)
    means = sums / np.where(coverage, coverage, 1)
    offsets = (means[groups] - clusters.means) * np.sqrt(clusters.coverage)
    coordinates = clusters.project(offsets)
    outside = compute_squared_norms(offsets) - compute_squared_norms(coordinates)
    residuals: np.ndarray = clusters.residuals + np.maximum(outside, 0)
    thirds, fourths = clusters.shift_higher_moments(coordinates)
    covariances = average @ clusters.covariances.reshape(len(clusters), -1)
    covariances = covariances.reshape(size, *clusters.covariances.shape[1:])
    roots: np.ndarray = np.sqrt(fractions, dtype=dtype)
    add_scatters(covariances, coordinates * roots[:, None], groups)
    order = np.lexsort((-clusters.weights, groups))
    heaviest = order[find_runs(groups[order])[1][:-1]]
    squares = fractions**2 * clusters.inverse_effective_sizes
    return replace(
        clusters,
        class_indices=clusters.class_indices[heaviest],
        ids=clusters.ids[heaviest],
        weights=weights,
        inverse_effective_sizes=np.bincount(groups, squares),
        means=means,
        covariances=covariances,
        thirds=average @ thirds,
        fourths=average @ fourths,
        residuals=np.bincount(groups, fractions * residuals),
        coverage=coverage,
    )


def relabel_clusters(clusters: Clusters, new_indices: np.ndarray) -> Clusters:
    """Map each class index through `new_indices`; -1 drops the class's clusters."""
    new_indices, n_rows = new_indices[: len(clusters.n_rows)], clusters.n_rows
    if not (is_kept := (new_indices >= 0) & (n_rows > 0)).any():
        keep_pooled = clusters.pooled is not None
        empty = Clusters.empty(
            clusters.n_features, has_bases=bool(clusters.bases), keep_pooled=keep_pooled
        )
        return replace(empty, next_id=clusters.next_id)
    if clusters.bases:
        kept_indices = np.where(is_kept, new_indices, -1)
        rotated = clusters.bases.relabel(kept_indices, clusters.class_weights)
        clusters = clusters.rotate(*rotated)
    class_indices = new_indices[clusters.class_indices]
    order = np.argsort(class_indices, kind="stable")
    n_rows = np.bincount(new_indices[is_kept], n_rows[is_kept]).astype(np.intp)
    relabeled = replace(clusters, class_indices=class_indices, n_rows=n_rows)
    return relabeled.take(order[class_indices[order] >= 0])


def concatenate_clusters(first: Clusters, second: Clusters) -> Clusters:
    """Append the classes of `second` to those of `first`, under the same scaler."""
    if bool(first.bases) != bool(second.bases):
        first, second = _move_to_bases(first), _move_to_bases(second)
    second = replace(
        second,
        class_indices=second.class_indices + len(first.n_rows),
        ids=second.ids + first.next_id,
    )
    bases = pooled = None
    if first.bases and second.bases:
        rank = min(first.bases.rank, second.bases.rank)
        both = first.bases, second.bases
        bases = Bases(
            np.concatenate([each.directions[:, :rank] for each in both]),
            np.concatenate([each.images[:, :rank] for each in both]),
        )
        first, second = _truncate(first, bases), _truncate(second, bases)
    if first.pooled is not None and second.pooled is not None:
        total = first.weights.sum() + second.weights.sum()
        fraction = float(second.weights.sum() / total)
        pooled = (1 - fraction) * first.pooled + fraction * second.pooled
    width = max(first.coverage.shape[1], second.coverage.shape[1])
    parts = [
        replace(part, coverage=np.broadcast_to(part.coverage, (len(part), width)))
        for part in (first, second)
    ]
    fields: dict[str, Any] = {
        name: np.concatenate(
            [getattr(part, name) for part in parts], dtype=getattr(first, name).dtype
        )
        for name in (*STACKED_FIELDS, "n_rows")
    }
    next_id = first.next_id + second.next_id
    return replace(first, next_id=next_id, bases=bases, pooled=pooled, **fields)


def _move_to_bases(clusters: Clusters) -> Clusters:
    """Project full covariances, which a saved model may have at any width below 128."""
    if clusters.bases:
        return clusters
    n_classes, p = len(clusters.n_rows), clusters.n_features
    average = make_sum_matrix(clusters.class_indices, clusters.fractions, n_classes)
    means = (average @ clusters.covariances.reshape(-1, p * p)).reshape(-1, p, p)
    directions = np.linalg.eigh(means)[1].mT[:, ::-1][:, : Bases.empty(p).rank]
    bases = Bases(directions.astype("f"), (directions @ means).astype("f"))
    moved = clusters.rotate(bases, Rotation(np.arange(n_classes), directions))
    assert clusters.mean_covariance is not None
    return replace(
        moved,
        means=moved.means.astype("f"),
        covariances=moved.covariances.astype("f"),
        coverage=moved.coverage.astype("f"),
        pooled=clusters.mean_covariance.astype("f"),
    )


def _truncate(clusters: Clusters, bases: Bases) -> Clusters:
    """Keep the leading coordinates, as many as the rank of `bases`."""
    rank = bases.rank
    covariances = clusters.covariances[:, :rank, :rank]
    truncated = clusters.transform_moments(covariances, clusters.thirds[:, :rank])
    return replace(truncated, residuals=clusters.traces - compute_traces(covariances))
