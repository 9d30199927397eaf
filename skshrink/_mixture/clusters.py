"""The moments of every cluster as stacked arrays, and how rows update them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._base.batch import LabeledBatch
from .._base.record import Record
from .._stats.matrices import add_to_diagonal, compute_squared_norms
from .._stats.moment_update import merge_means, shift_moments
from .bases import Bases, Rotation
from .groups import add_counts, add_scatters, compute_traces, make_sum_matrix

#: From this many features on, clusters keep their moments in a basis for each class.
#: Full covariances stay affordable for longer if no ridge is fitted for each feature.
MIN_SUBSPACE_FEATURES, MIN_UNCALIBRATED_SUBSPACE_FEATURES = 49, 128
#: Past this many, the covariance pooled over clusters is not kept.
MAX_POOLED_FEATURES = 2048
# Past this many, it takes a falling fraction of the rows.
_MAX_FULLY_POOLED_FEATURES = 512
# Weights decay no further, so that a class is never lost to underflow.
_MIN_WEIGHT = 1e-100
#: The fields that have an entry for each cluster.
STACKED_FIELDS = (
    *("class_indices", "ids", "weights", "inverse_effective_sizes", "means"),
    *("covariances", "thirds", "fourths", "residuals", "coverage"),
)


@dataclass(frozen=True, eq=False)
class Clusters(Record, saved_as="Clusters"):
    """The fields of `Moments` for each cluster of scaled rows, sorted by class.

    With `bases`, the second to fourth moments are those of the rows' coordinates in
    their class's basis; otherwise rank is n_features. A missing value counts as no
    deviation from the mean.
    """

    class_indices: np.ndarray  # (n_clusters,)
    ids: np.ndarray  # stay with a cluster until it is merged
    weights: np.ndarray
    inverse_effective_sizes: np.ndarray  # sum of w^2, over weight^2
    means: np.ndarray  # (n_clusters, n_features)
    covariances: np.ndarray  # (n_clusters, rank, rank), with divisor n
    thirds: np.ndarray  # (n_clusters, rank), the mean of |y|^2 y
    fourths: np.ndarray  # the mean of |y|^4, which is nu / n in (12)
    residuals: np.ndarray  # the variance that `covariances` leave out
    #: The fraction of the weight that had each feature; one column if all had all.
    coverage: np.ndarray
    n_rows: np.ndarray  # (n_classes,)
    next_id: int
    bases: Bases | None
    pooled: np.ndarray | None  # with `bases`, the mean covariance in all features

    @classmethod
    def empty(cls, n_features: int, *, has_bases: bool, keep_pooled: bool) -> Self:
        dtype: Any = np.float64
        rank, bases, pooled = n_features, None, None
        if has_bases:
            dtype, bases = np.float32, Bases.empty(n_features)
            rank = bases.rank
            if keep_pooled and n_features <= MAX_POOLED_FEATURES:
                pooled = np.zeros((n_features, n_features), dtype)
        indices, values = np.empty(0, np.intp), np.empty(0)
        return cls(
            class_indices=indices,
            ids=indices,
            weights=values,
            inverse_effective_sizes=values,
            means=np.empty((0, n_features), dtype),
            covariances=np.empty((0, rank, rank), dtype),
            thirds=np.empty((0, rank)),
            fourths=values,
            residuals=values,
            coverage=np.empty((0, 1), dtype),
            n_rows=indices,
            next_id=0,
            bases=bases,
            pooled=pooled,
        )

    def __len__(self) -> int:
        return len(self.class_indices)

    @property
    def n_features(self) -> int:
        return self.means.shape[1]

    @cached_property
    def traces(self) -> np.ndarray:
        return compute_traces(self.covariances) + self.residuals

    @cached_property
    def class_weights(self) -> np.ndarray:
        return np.bincount(self.class_indices, self.weights, len(self.n_rows))

    @cached_property
    def fractions(self) -> np.ndarray:
        """Each cluster's fraction of its class's weight."""
        return self.weights / self.class_weights[self.class_indices]

    @cached_property
    def counts(self) -> np.ndarray:
        """Each cluster's part of its class's rows."""
        return self.fractions * self.n_rows[self.class_indices]

    @cached_property
    def variance(self) -> float:
        """The variance per feature of a typical cluster; ridges are multiples of it."""
        if (varies := self.traces > 0).any():
            traces, weights = self.traces[varies], self.weights[varies]
            trace = np.quantile(traces, 0.5, weights=weights, method="inverted_cdf")
        else:
            trace = self.means.var(axis=0).sum() or 1.0
        return max(float(trace) / self.n_features, 1e-10)

    @cached_property
    def mean_covariance(self) -> np.ndarray | None:
        """The weighted mean of the covariances in all features, where it is kept."""
        if self.bases:
            return self.pooled
        fractions = self.weights / self.weights.sum()
        residual = fractions @ self.residuals / self.n_features
        return add_to_diagonal(np.tensordot(fractions, self.covariances, 1), residual)

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Express a vector for each cluster in the coordinates of its covariance."""
        return (
            self.bases.project(vectors, self.class_indices) if self.bases else vectors
        )

    def take(self, indices: np.ndarray) -> Self:
        taken = {name: getattr(self, name)[indices] for name in STACKED_FIELDS}
        return replace(self, **taken)

    def scale_weights(self, factor: float) -> Self:
        floors: np.ndarray = np.minimum(self.weights, _MIN_WEIGHT)
        return replace(self, weights=np.maximum(self.weights * factor, floors))

    def shift_higher_moments(self, d: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `thirds` and `fourths` about mean + d, for d of (n_clusters, rank)."""
        second_d = np.matvec(self.covariances, d)
        traces = compute_traces(self.covariances)
        return shift_moments(
            self.thirds, self.fourths, traces, second_d, d.astype(float)
        )

    def transform_moments(self, covariances: np.ndarray, thirds: np.ndarray) -> Self:
        """Replace the moments after a linear map, which keeps each kurtosis.

        `thirds` are mapped as vectors. That is exact if the map preserves angles.
        """
        before = compute_traces(self.covariances).astype(float)
        growth: np.ndarray = compute_traces(covariances) / np.where(before, before, 1)
        return replace(
            self,
            covariances=covariances,
            thirds=thirds * growth[:, None],
            fourths=self.fourths * growth**2,
        )

    def rotate(self, bases: Bases, rotation: Rotation) -> Self:
        """Move to new bases. The variance that they lose joins `residuals`."""
        if not len(rotation.class_indices):
            return replace(self, bases=bases)
        covariances = self.covariances[:, : bases.rank, : bases.rank].copy()
        thirds, rotated = self.thirds[:, : bases.rank].copy(), rotation.class_indices
        edges = np.searchsorted(self.class_indices, [rotated, rotated + 1]).tolist()
        for matrix, run in zip(rotation.matrices, map(slice, *edges)):
            covariances[run] = matrix @ self.covariances[run] @ matrix.T
            thirds[run] = self.thirds[run] @ matrix.T
        residuals = np.maximum(self.traces - compute_traces(covariances), 0)
        moved = self.transform_moments(covariances, thirds)
        return replace(moved, bases=bases, residuals=residuals)

    def add_rows(
        self,
        batch: LabeledBatch,
        observed: np.ndarray | None,
        assignments: np.ndarray,
        new_classes: np.ndarray,
    ) -> Self:
        """Update the moments exactly: equations (13), (14) and (23), for many rows.

        `batch` is scaled and sorted by class, with zeros where `observed` has them.
        `assignments` index these clusters, followed by one for each of `new_classes`.
        """
        whole, assignments = self._add_empty_clusters(new_classes, assignments)
        # Most batches of an ordered stream reach few clusters, so update only those.
        indices, assignments = np.unique(assignments, return_inverse=True)
        size, dtype, old_means = len(indices), self.means.dtype, whole.means[indices]
        added, averages, coverage = average_groups(batch, observed, assignments, size)
        weights = whole.weights[indices] + added
        retained = whole.weights[indices] / weights
        fractions = batch.weights / weights[assignments]
        old_coverage = retained.astype(dtype)[:, None] * whole.coverage[indices]
        coverage = old_coverage + (added / weights).astype(dtype)[:, None] * coverage
        old_fractions = old_coverage / np.where(coverage, coverage, 1)
        means, _, difference = merge_means(averages, old_means, old_fractions)
        # Measured from here, the rows' scatter includes that between the two means.
        origins = averages + np.sqrt(old_fractions) * difference
        deviations = origins[assignments]
        np.subtract(batch.rows, deviations, out=deviations)
        if observed is not None:
            deviations *= observed
        n_rows = add_counts(self.n_rows, np.bincount(batch.class_indices))

        coordinates, residuals = deviations, np.zeros(size)
        if self.bases:
            whole, coordinates = whole._update_bases(batch, deviations, n_rows)
            norms = compute_squared_norms(deviations) - compute_squared_norms(
                coordinates
            )
            residuals = np.bincount(assignments, fractions * np.maximum(norms, 0), size)
        old = whole.take(indices)
        thirds, fourths = old.shift_higher_moments(old.project(means - old_means))
        centered = coordinates + old.project(origins - means)[assignments]
        if observed is not None and not self.bases:
            centered *= observed
        norms = compute_squared_norms(centered).astype(float)
        new_thirds = make_sum_matrix(assignments, fractions * norms, size) @ centered
        new_fourths = np.bincount(assignments, fractions * norms**2, size)
        covariances = old.covariances  # a copy
        covariances *= retained.astype(dtype)[:, None, None]
        coordinates *= np.sqrt(fractions).astype(dtype)[:, None]
        add_scatters(covariances, coordinates, assignments)
        squares = np.bincount(assignments, fractions**2, size)
        return replace(whole, n_rows=n_rows)._put(
            indices,
            weights=weights,
            inverse_effective_sizes=retained**2 * old.inverse_effective_sizes + squares,
            means=means,
            covariances=covariances,
            thirds=retained[:, None] * thirds + new_thirds,
            fourths=retained * fourths + new_fourths,
            residuals=retained * old.residuals + residuals,
            coverage=coverage,
        )

    def _put(self, indices: np.ndarray, **fields: Any) -> Self:
        """Replace the entries at `indices` of some stacked fields."""
        for name, values in fields.items():
            if len(indices) < len(self):  # `coverage` may gain columns
                shape = len(self), *values.shape[1:]
                fields[name] = np.broadcast_to(getattr(self, name), shape).copy()
                fields[name][indices] = values
        if not (fields["coverage"] < 1 - 1e-6).any():
            fields["coverage"] = np.ones((len(self), 1), self.means.dtype)
        return replace(self, **fields)

    def _add_empty_clusters(
        self, new_classes: np.ndarray, assignments: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Insert a cluster for each of `new_classes`, and renumber `assignments`."""
        if not (n_new := len(new_classes)):
            return self, assignments
        class_indices = np.append(self.class_indices, new_classes)
        order = np.argsort(class_indices, kind="stable")
        fields: dict[str, Any] = {}
        for name in STACKED_FIELDS:
            values = getattr(self, name)
            fields[name] = np.zeros((len(order), *values.shape[1:]), values.dtype)
            fields[name][order < len(self)] = values
        fields["class_indices"] = class_indices[order]
        fields["ids"] = np.append(self.ids, self.next_id + np.arange(n_new))[order]
        grown = replace(self, next_id=self.next_id + n_new, **fields)
        return grown, np.argsort(order)[assignments]

    def _update_bases(
        self, batch: LabeledBatch, deviations: np.ndarray, new_n_rows: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Add rows to `bases` and `pooled`; also return their coordinates."""
        assert self.bases is not None
        n_rows, classes = add_counts(self.n_rows, 0 * new_n_rows), batch.class_indices
        has_doubled = np.frexp(new_n_rows)[1] > np.frexp(n_rows)[1]
        totals = add_counts(self.class_weights, np.bincount(classes, batch.weights))
        bases, rotation, coordinates = self.bases.add_rows(
            deviations, classes, batch.weights / totals[classes], has_doubled
        )
        pooled = self._update_pooled(deviations, batch.weights, new_n_rows.sum())
        return replace(self.rotate(bases, rotation), pooled=pooled), coordinates

    def _update_pooled(
        self, deviations: np.ndarray, weights: np.ndarray, n_rows: int
    ) -> np.ndarray | None:
        if self.pooled is None:
            return None
        fraction = float(weights.sum() / (weights.sum() + self.weights.sum()))
        p = self.n_features
        stride = 1 if p <= _MAX_FULLY_POOLED_FEATURES else 1 + n_rows // (4 * p)
        weights = weights[::stride]
        factors: np.ndarray = np.sqrt(fraction * weights / weights.sum())
        rows = deviations[::stride] * factors.astype(deviations.dtype)[:, None]
        pooled = rows.T @ rows
        pooled += (1 - fraction) * self.pooled
        return pooled


def mask_missing(batch: LabeledBatch) -> tuple[LabeledBatch, np.ndarray | None]:
    """Put zeros for NaN; also return the mask of observed values, if any is missing."""
    rows = batch.rows
    if not np.isnan(np.vdot(rows, rows)):
        return batch, None
    missing = np.isnan(rows)
    observed = (~missing).astype(rows.dtype)
    return replace(batch, source=np.where(missing, 0, rows)), observed


def average_groups(
    batch: LabeledBatch, observed: np.ndarray | None, groups: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each group's weight, mean and `Clusters.coverage`."""
    totals = np.bincount(groups, batch.weights, n_groups)
    fractions = (batch.weights / totals[groups]).astype(batch.rows.dtype)
    average = make_sum_matrix(groups, fractions, n_groups)
    if observed is None:
        return totals, average @ batch.rows, np.ones((n_groups, 1), fractions.dtype)
    coverage = average @ observed
    return totals, (average @ batch.rows) / np.where(coverage, coverage, 1), coverage
