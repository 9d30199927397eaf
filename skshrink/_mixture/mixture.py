"""Clusters for each class under one budget, and the validation rows they exclude."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._base.batch import LabeledBatch
from .._base.record import Record
from .._stats.extreme_counts import ExtremeCounts
from .._stats.scaling import OUTLIER_THRESHOLD, ColumnScaler
from .assignment import ROWS_PER_CLUSTER, assign_rows
from .clusters import (
    MIN_SUBSPACE_FEATURES,
    MIN_UNCALIBRATED_SUBSPACE_FEATURES,
    Clusters,
    mask_missing,
)
from .extreme_values import mask_outliers
from .feature_weights import MAX_SAMPLE_ROWS, are_most_informative, fit_feature_weights
from .groups import add_counts
from .merging import concatenate_clusters, merge_to_budget, relabel_clusters
from .scaling import has_variance_shift, merge_scalers, refit_scaler, rescale_clusters
from .shrinkage import ClusterRule
from .validation import RowSample, compute_keys

_MAX_CLUSTERS_PER_CLASS = 44
# A class that keeps arriving gets the clusters of one this many times its size.
_EXPECTED_GROWTH = 8
# Feature weights are refitted when the stream doubles, or when this fraction of the
# classes pass one of these sizes.
_CLASS_MILESTONES, _MIN_GROWN_FRACTION = (32, 512), 1 / 8


@dataclass(frozen=True, eq=False)
class MixtureConfig(Record, saved_as="MixtureSettings"):
    max_clusters: int
    max_held_out: int
    euclidean: bool
    halflife: float | None
    rule: ClusterRule
    seed: int
    #: False for the paper's hard gate, which has no refits and no feature weights.
    is_calibrated: bool = True


@dataclass(frozen=True, eq=False)
class Mixture(Record, saved_as="LabelMixture"):
    """All rows that have been flushed: most in `clusters`, some in `validation`."""

    config: MixtureConfig
    scaler: ColumnScaler
    feature_weights: np.ndarray  # (n_features,), which divide the scales of `scaler`
    clusters: Clusters
    extremes: ExtremeCounts  # of the values that the clusters count as missing
    validation: RowSample
    clock: int = 0  # the time at which the clusters have their present weights

    @classmethod
    def empty(cls, config: MixtureConfig, n_features: int, dtype: Any) -> Self:
        center, scale = np.zeros(n_features), np.ones(n_features)
        has_bases = n_features >= (
            MIN_SUBSPACE_FEATURES
            if config.is_calibrated
            else MIN_UNCALIBRATED_SUBSPACE_FEATURES
        )
        return cls(
            config,
            ColumnScaler.from_center_and_scale(center, scale),
            np.ones(n_features),
            Clusters.empty(
                n_features, has_bases=has_bases, keep_pooled=not config.euclidean
            ),
            ExtremeCounts.empty(),
            RowSample.empty(n_features, dtype),
        )

    @property
    def dtype(self) -> np.dtype:
        return self.clusters.means.dtype

    @cached_property
    def n_rows(self) -> np.ndarray:
        """The number of rows of each class, the validation rows included."""
        counts = np.bincount(self.validation.batch.class_indices)
        return add_counts(self.clusters.n_rows, counts)

    def learn(self, batch: LabeledBatch, *, growing: bool = False) -> Self:
        """Offer rows to the validation set, and add the others to the clusters.

        In a stream that is `growing`, classes that keep arriving get their clusters
        early: late ones would get few rows.
        """
        mixture, rejected = self.hold_out(batch)
        classes = batch.class_indices if growing else batch.class_indices[:0]
        arriving = np.intersect1d(
            classes[: len(batch) // 2], classes[-len(batch) // 4 :]
        )
        return mixture.add_to_clusters(rejected, arriving)

    def hold_out(self, batch: LabeledBatch) -> tuple[Self, LabeledBatch]:
        """Update the validation set and the scaler; also return the rows left over."""
        if not len(batch):
            return self, batch
        validation, rejected = self._offer_to_validation(batch)
        mixture, n_old = replace(self, validation=validation), int(self.n_rows.sum())
        n_rows = add_counts(self.n_rows, np.bincount(batch.class_indices))
        before, after = np.searchsorted(
            _CLASS_MILESTONES, [add_counts(self.n_rows, 0 * n_rows), n_rows]
        )
        has_doubled = (n_old + len(batch)).bit_length() > n_old.bit_length()
        has_grown = has_doubled or np.mean(after > before) >= _MIN_GROWN_FRACTION
        scaler = previous = self._unweighted_scaler
        weights, bases = self.feature_weights, self.clusters.bases
        # With few features, a refit's ridge for each one does better than weights.
        is_fit_due = has_grown and bases and self.config.is_calibrated
        if is_fit_due and are_most_informative(validation.batch, scaler):
            is_fit_due, weights = False, np.ones(batch.n_features)
        if (
            is_fit_due
            or has_doubled
            or not bases
            or has_variance_shift(batch.rows, scaler)
        ):
            sample = batch[:0] if self.config.halflife else validation.batch
            scaler = refit_scaler(scaler, self.clusters, sample, batch.rows)
        if is_fit_due:
            sample = validation.draw_earlier(rejected, MAX_SAMPLE_ROWS)
            weights = fit_feature_weights(sample, scaler, n_rows)
        if scaler is not previous or not np.array_equal(weights, self.feature_weights):
            mixture = mixture._rescale(scaler, weights)
        return mixture, rejected

    @property
    def _unweighted_scaler(self) -> ColumnScaler:
        return replace(self.scaler, scale=self.scaler.scale * self.feature_weights)

    def _rescale(self, unweighted: ColumnScaler, weights: np.ndarray) -> Self:
        scaler = replace(unweighted, scale=unweighted.scale / weights)
        clusters = rescale_clusters(self.clusters, self.scaler, scaler)
        return replace(self, scaler=scaler, feature_weights=weights, clusters=clusters)

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map each class index through `new_indices`; -1 drops the class."""
        clusters = relabel_clusters(self.clusters, new_indices)
        validation = self.validation.relabel(new_indices)
        mixture = replace(
            self,
            clusters=clusters,
            extremes=self.extremes.relabel(new_indices),
            validation=validation,
        )
        if len(clusters):
            return mixture
        # A refit needs clusters, and with a half-life all rows may be validation rows.
        batch = validation.batch
        empty = RowSample.empty(batch.n_features, batch.rows.dtype)
        mixture = replace(mixture, validation=empty)
        return mixture.add_to_clusters(batch)

    def merge(self, other: Self, class_indices: np.ndarray) -> Self:
        """Add `other`, whose classes have these `class_indices` here."""
        if not other.n_rows.any():
            return self
        offered = other.validation.relabel(class_indices)
        scaler = merge_scalers(self._unweighted_scaler, other._unweighted_scaler)
        weights = max(other, self, key=lambda m: m.n_rows.sum()).feature_weights
        merged = self._rescale(scaler, weights)
        left, right = merged.clusters, other._rescale(scaler, weights).clusters
        new_indices = np.append(
            np.arange(len(left.n_rows)), class_indices[: len(right.n_rows)]
        )
        clusters = relabel_clusters(concatenate_clusters(left, right), new_indices)
        limits = np.maximum(
            add_counts(np.bincount(left.class_indices), 0 * clusters.n_rows),
            self._count_clusters(clusters.n_rows),
        )
        # Below full weight, repeated merges keep singletons and join large clusters.
        clusters = merge_to_budget(clusters, self.config.max_clusters, limits, 1.0)
        validation, rejected = self.validation.hold_out(
            offered.batch, offered.keys, self.config.max_held_out, clusters.n_rows
        )
        extremes = self.extremes.merge(other.extremes.relabel(class_indices))
        merged = replace(
            merged, clusters=clusters, extremes=extremes, validation=validation
        )
        return merged.add_to_clusters(rejected)

    def _offer_to_validation(
        self, batch: LabeledBatch
    ) -> tuple[RowSample, LabeledBatch]:
        config = self.config
        if config.halflife:  # then the latest rows are the ones to validate on
            half = (int(self.n_rows.sum()) + len(batch)) // 2
            size = min(config.max_held_out, half, int(config.halflife))
            return self.validation.keep_latest(batch, size)
        keys, n_clustered = compute_keys(batch), self.clusters.n_rows
        return self.validation.hold_out(batch, keys, config.max_held_out, n_clustered)

    def add_to_clusters(self, batch: LabeledBatch, arriving: ArrayLike = ()) -> Self:
        """Add unscaled rows; the classes `arriving` expect many more."""
        if not len(batch):
            return self
        config, scaler, clusters = self.config, self.scaler, self.clusters
        batch = batch[np.argsort(batch.class_indices, kind="stable")]
        rows, classes = scaler.transform(batch.rows, self.dtype), batch.class_indices
        batch, extremes = replace(batch, source=rows), self.extremes
        clock, limits = max(self.clock, int(batch.times.max())), None
        n_rows = add_counts(clusters.n_rows, np.bincount(classes))
        if halflife := config.halflife:
            decay = 0.5 ** ((clock - self.clock) / halflife)
            clusters, extremes = (
                clusters.scale_weights(decay),
                extremes.scale_weights(decay),
            )
            batch = batch.scale_weights(compute_decay(clock - batch.times, halflife))
            # Where the past decays, new clusters replace old ones.
            limits = np.full(len(n_rows), _MAX_CLUSTERS_PER_CLASS)

        low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
        if len(extreme := np.flatnonzero(np.fmax(-low, high) > OUTLIER_THRESHOLD)):
            extremes = extremes.merge(mask_outliers(batch, extreme, clusters))
            low[extreme] = np.fmin.reduce(rows[:, extreme])
            high[extreme] = np.fmax.reduce(rows[:, extreme])

        expected = n_rows.copy()
        expected[classes[np.isin(classes, arriving)]] *= _EXPECTED_GROWTH
        allowance = max(config.max_clusters // int(np.count_nonzero(n_rows)), 1)
        n_clusters = np.minimum(self._count_clusters(expected), allowance)
        rng = np.random.default_rng([config.seed, int(n_rows.sum())])
        batch, observed = mask_missing(batch)
        assignments = assign_rows(batch, observed, clusters, n_clusters, rng)
        clusters = clusters.add_rows(batch, observed, *assignments)
        return replace(
            self,
            scaler=scaler.extend_range(low, high),
            clusters=merge_to_budget(clusters, config.max_clusters, limits),
            extremes=extremes,
            clock=clock,
        )

    def _count_clusters(self, n_rows: np.ndarray) -> np.ndarray:
        """Return how many clusters classes of these sizes would get with no budget."""
        # More features need more rows in a cluster, and most in a class's first one.
        width = min(self.clusters.n_features, 128)
        rows_each = np.clip(width // 3, ROWS_PER_CLUSTER // 2, 2 * ROWS_PER_CLUSTER)
        n_clusters: np.ndarray = 1 + (n_rows - width // 2) // rows_each
        return np.clip(n_clusters, 1, _MAX_CLUSTERS_PER_CLASS)


def compute_decay(ages: np.ndarray, halflife: float) -> np.ndarray:
    """Return the factor on the weights of rows of these ages, short of underflow."""
    return 0.5 ** np.minimum(ages / halflife, 100)
