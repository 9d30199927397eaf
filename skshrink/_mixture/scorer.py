"""A mixture and a calibration, prepared to measure and score blocks of rows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._stats.extreme_counts import ExtremeCounts
from .._stats.matrices import add_to_diagonal
from .._stats.scaling import MAX_ABS_VALUE
from .calibration import Calibration
from .class_models import ClassModels
from .clusters import Clusters
from .distances import DiagonalMetric, FullMetric, Metric, SubspaceMetric
from .extreme_values import MIN_SUPPORT
from .groups import get_diagonals, slice_runs
from .imputation import impute_rows
from .kernels import MAX_LOG_ODDS, Kernels
from .mixture import Mixture
from .shrinkage import ClusterEstimates, shrink_clusters

#: What `Scorer.score_classes` computes itself.
CLASS_SCORES = ("network", "linear", "quadratic", "counts", "scarcity")
#: Added to every distance, to bound their ratios for a row that lies on a mean.
DISTANCE_OFFSET = 2
# The variance of a row that is its own cluster, as a fraction of a cluster's.
_SINGLETON_VARIANCE = 0.5
# Measuring one class's clusters apart costs as much as so many multiplications.
_CALL_COST = 2**19
_BLOCK_VALUES, _MAX_CACHED_VALUES = 2**21, 2**12


class Measurement(NamedTuple):
    """A block of rows, and their distances to the clusters of `scorer`."""

    scorer: Scorer
    rows: np.ndarray  # as they were given
    prepared: np.ndarray
    distances: np.ndarray  # (n_clusters, n_rows); infinite outside a row's shortlist


class BaseModels(NamedTuple):
    """Models outside the mixture, which give scores of shape (n_classes, n_rows)."""

    #: By name, those that need a row's distances.
    measured: Mapping[str, Callable[[Measurement], np.ndarray]] = {}
    #: Maps unscaled rows to log-likelihoods, in place of a network trained on draws.
    network: Callable[[np.ndarray], np.ndarray] | None = None
    #: The models have not trained on the rows with lower keys than this.
    max_key: float = np.inf


@dataclass(frozen=True, eq=False)
class Scorer:
    """Each part is built when it is first needed."""

    mixture: Mixture
    calibration: Calibration

    def with_calibration(self, calibration: Calibration) -> Scorer:
        """Replace the calibration, and keep the estimates, which are independent."""
        scorer = Scorer(self.mixture, calibration)
        scorer.__dict__.update(estimates=self.estimates)
        if calibration.ridge is self.calibration.ridge:
            scorer.__dict__.update(class_models=self.class_models)
        return scorer

    @cached_property
    def clusters(self) -> Clusters:
        return self.mixture.clusters

    @cached_property
    def estimates(self) -> ClusterEstimates:
        return shrink_clusters(self.clusters, self.mixture.config.rule)

    @cached_property
    def ridge(self) -> np.ndarray:
        return self.calibration.ridge * self.clusters.variance

    @cached_property
    def varying_features(self) -> np.ndarray:
        """The features that full covariances cover; the others have had one value."""
        low, high = self.mixture.scaler.bounds
        return np.flatnonzero(low < high) if (low < high).any() else np.arange(1)

    @cached_property
    def has_full_metric(self) -> bool:
        return not (self.clusters.bases or self.mixture.config.euclidean)

    @cached_property
    def metric(self) -> Metric:
        """Equation (31), with each cluster's estimate plus the shared ridge."""
        clusters, ridge = self.clusters, self.ridge
        if self.mixture.config.euclidean:
            return DiagonalMetric.from_means(
                clusters.means, (1 / ridge).astype(self.mixture.dtype)
            )
        covariances = self.estimates.covariances
        if clusters.bases:
            weight = self.calibration.residual_weight
            return SubspaceMetric.from_covariances(
                clusters, covariances, float(ridge.mean()), weight
            )
        return FullMetric.from_covariances(
            clusters.means, covariances, ridge, self.varying_features
        )

    @cached_property
    def kernels(self) -> Kernels:
        factor = self.calibration.inverse_temperature
        return Kernels.from_clusters(self.clusters, self.metric.log_dets, factor)

    @cached_property
    def precisions(self) -> np.ndarray:
        """The diagonal metric of a row that is in no cluster yet."""
        clusters = self.clusters
        variances: np.ndarray | float = clusters.variance
        if self.has_full_metric:
            variances = (
                clusters.weights
                @ get_diagonals(clusters.covariances)
                / clusters.weights.sum()
            )
        variances = self.ridge + _SINGLETON_VARIANCE * variances
        return (1 / variances).astype(self.mixture.dtype)

    @cached_property
    def class_models(self) -> ClassModels:
        return ClassModels(
            self.clusters,
            self.varying_features,
            self.ridge * self.calibration.quadratic_ridge_factor,
        )

    @cached_property
    def block_rows(self) -> int:
        """How many rows to score at once, for speed in bounded memory."""
        width = self.clusters.n_features
        if self.has_full_metric:
            width = 2 * len(self.varying_features) ** 2
        return max(_BLOCK_VALUES // max(2 * len(self.clusters), width), 64)

    def prepare(self, rows: np.ndarray) -> np.ndarray:
        """Scale rows, clip them to about the learned range, and impute their NaN."""
        # A stream often learns the few rows that it has just predicted.
        key = rows.size <= _MAX_CACHED_VALUES and (rows.dtype, rows.tobytes())
        if key and (latest := self._latest[0])[0] == key:
            return latest[1]
        rows, incomplete = self.mixture.scaler.transform_clipped(
            rows, self.mixture.dtype, self.has_sentinels
        )
        if len(incomplete):
            rows[incomplete] = impute_rows(
                rows[incomplete], self.clusters, *self._imputation
            )
        if key:
            self._latest[0] = key, rows
        return rows

    def score_extremes(self, rows: np.ndarray) -> np.ndarray:
        """Sum the log-ratios of unscaled rows' extreme values: (n_classes, n_rows)."""
        scaler, totals = self.mixture.scaler, self.clusters.class_weights
        is_extreme = scaler.find_extremes(scaler.transform(rows, self.mixture.dtype))
        is_extreme = is_extreme.reshape(len(rows), -1)
        if not len(tails := np.flatnonzero(is_extreme.any(axis=0))):
            return np.zeros((len(totals), len(rows)))
        return self._extremes.compute_log_ratios(tails, totals) @ is_extreme[:, tails].T

    @cached_property
    def has_sentinels(self) -> np.ndarray | bool:
        """Mark the tails with so many extreme values that these count as missing."""
        tails, weights = self._extremes.tails, self._extremes.weights
        totals = np.bincount(tails, weights, 2 * self.clusters.n_features)
        is_frequent = totals.reshape(-1, 2) > MIN_SUPPORT - 0.5
        return is_frequent if is_frequent.any() else False

    @cached_property
    def _extremes(self) -> ExtremeCounts:
        """The mixture's counts, in units of rows."""
        clusters = self.clusters
        n_rows = (1 / clusters.inverse_effective_sizes).sum()
        return self.mixture.extremes.scale_weights(n_rows / clusters.weights.sum())

    def project(self, prepared: np.ndarray) -> np.ndarray:
        """Return the network's inputs; without a network, the rows themselves."""
        if self._projection is None:
            return prepared
        inputs = prepared @ self._projection[0]
        inputs += self._projection[1]
        return inputs

    def embed(
        self, prepared: np.ndarray, inputs: np.ndarray | None = None
    ) -> np.ndarray:
        """Return keys for `Prototypes`, given the result of `project` if known."""
        if self._key_factors is not None:
            return prepared * self._key_factors
        return self.project(prepared) if inputs is None else inputs

    def score_classes(
        self,
        names: Iterable[str],
        prepared: np.ndarray,
        inputs: np.ndarray,
        given: Mapping[str, np.ndarray],
    ) -> np.ndarray:
        """Stack scores that need no distances, as (n_scores, n_classes, n_rows).

        They come from the network, from `ClassModels`, or else from `given`.
        """
        network, n_classes = self.calibration.network, len(self.clusters.n_rows)
        scores = [
            given[name]
            if name in given
            else network.compute_scores(inputs, n_classes)
            if name == "network" and network
            else getattr(self.class_models, f"score_{name}")(prepared)
            for name in names
        ]
        stack = np.array(scores, prepared.dtype).reshape(-1, n_classes, len(prepared))
        stack -= np.maximum.reduce(stack, axis=1, keepdims=True)
        return np.maximum(stack, -MAX_LOG_ODDS, out=stack)

    def measure(
        self,
        rows: np.ndarray,
        prepared: np.ndarray,
        candidates: np.ndarray | None = None,
    ) -> Measurement:
        """Measure each row against all clusters, or those of its `candidates`.

        `candidates` is a mask of shape (n_classes, n_rows).
        """
        if candidates is None or not self._is_sparse(candidates):
            distances = self.metric.compute_distances(prepared)
            if candidates is not None:
                distances[~candidates.take(self.clusters.class_indices, axis=0)] = (
                    np.inf
                )
        else:
            distances = np.full((len(self.clusters), len(rows)), np.inf, prepared.dtype)
            for class_index in np.flatnonzero(candidates.any(axis=1)).tolist():
                run = self._class_runs[class_index]
                indices = candidates[class_index].nonzero()[0]
                distances[run, indices] = self.metric.compute_distances(
                    prepared[indices], run
                )
        distances += DISTANCE_OFFSET
        return Measurement(self, rows, prepared, distances)

    def _is_sparse(self, candidates: np.ndarray) -> bool:
        """Tell whether measuring class by class is faster than all at once."""
        # For a few rows, the time goes into reading the coefficients.
        cost = self.metric.n_coefficients * max(candidates.shape[1], 8)
        if cost < 2 * _CALL_COST:
            return False
        n_calls = np.count_nonzero(candidates.any(axis=1))
        return bool(n_calls * _CALL_COST < cost * (0.75 - candidates.mean()))

    @cached_property
    def _class_runs(self) -> dict[int, slice]:
        return slice_runs(self.clusters.class_indices)

    @cached_property
    def _projection(self) -> tuple[np.ndarray, np.ndarray] | None:
        network, mixture = self.calibration.network, self.mixture
        if network is None:
            return None
        return network.projection.adapt_to(mixture.scaler, mixture.dtype)

    @cached_property
    def _key_factors(self) -> np.ndarray | None:
        """What multiplies a row to make its key; None where keys are projected."""
        if recent := self.calibration.recent:  # whose fit holds in its own metric only
            ratios: np.ndarray = self.mixture.scaler.scale / recent.scale
            return np.clip(ratios, 1 / MAX_ABS_VALUE, MAX_ABS_VALUE).astype(
                self.mixture.dtype
            )
        return None if self.clusters.bases else np.sqrt(self.precisions)

    @cached_property
    def _latest(self) -> list[tuple[Any, Any]]:
        return [(None, None)]

    @cached_property
    def _imputation(self) -> tuple[DiagonalMetric, np.ndarray | None]:
        metric = DiagonalMetric.from_means(self.clusters.means, self.precisions)
        if (pooled := self.class_models.pooled) is None:
            return metric, None
        return metric, add_to_diagonal(pooled.astype(self.mixture.dtype), self.ridge)
