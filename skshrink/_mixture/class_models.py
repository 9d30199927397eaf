"""Scores from all of a class's rows, for signals that its clusters spread too thin."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._stats import Gaussian, Spectrum
from .._stats.discriminants import LinearDiscriminant
from .._stats.matrices import DenseMatrix, Matrix, add_to_diagonal
from .clusters import Clusters
from .distances import FullMetric
from .groups import get_diagonals, make_sum_matrix
from .merging import merge_groups
from .shrinkage import correct_for_coverage

# Of the covariance that all classes share, in typical variances.
_POOLED_RIDGE = 0.01
# The count that each word is taken to have had in each class, in scaled units.
_COUNT_PRIOR = 0.02


@dataclass(frozen=True, eq=False)
class ClassModels:
    """Each `score_` method maps (n_rows, n_features) to (n_classes, n_rows)."""

    clusters: Clusters
    features: np.ndarray  # those that the quadratic score covers
    ridge: np.ndarray  # of the quadratic score

    def score_linear(self, rows: np.ndarray) -> np.ndarray:
        """Linear discriminant analysis."""
        coefficients, intercepts = self.linear
        return coefficients @ rows.T + intercepts

    def score_quadratic(self, rows: np.ndarray) -> np.ndarray:
        """Quadratic discriminant analysis, which is one cluster for each class."""
        metric = self._quadratic
        return (metric.compute_distances(rows) + metric.log_dets) / -2

    def score_counts(self, rows: np.ndarray) -> np.ndarray:
        """Multinomial naive Bayes, with the two signs of a feature as two words."""
        return self._log_rates @ np.maximum(np.hstack([rows, -rows]), 0).T

    def score_scarcity(self, rows: np.ndarray) -> np.ndarray:
        """A class with few rows has clusters that fit its later rows badly."""
        return self._scarcity.repeat(len(rows), axis=1)

    @cached_property
    def means(self) -> np.ndarray:
        clusters, n_classes = self.clusters, len(self.clusters.n_rows)
        average = make_sum_matrix(clusters.class_indices, clusters.fractions, n_classes)
        coverage = average @ clusters.coverage
        sums = average @ (clusters.coverage * clusters.means)
        return sums / np.where(coverage, coverage, 1)

    @cached_property
    def pooled(self) -> np.ndarray | None:
        """The covariance within classes, where it is kept."""
        clusters = self.clusters
        if clusters.mean_covariance is None:
            return None
        fractions = clusters.weights / clusters.weights.sum()
        offsets = clusters.means - self.means[clusters.class_indices]
        offsets *= np.sqrt(fractions[:, None] * clusters.coverage)
        return offsets.T @ offsets + clusters.mean_covariance

    @cached_property
    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients (n_classes, n_features) and intercepts (n_classes, 1)."""
        clusters, p = self.clusters, self.clusters.n_features
        # With few rows for its width, the estimate is noisy and overconfident.
        ratio, dtype = p / clusters.n_rows.sum(), clusters.means.dtype
        matrix: Matrix = Spectrum(np.empty((0, p)), np.empty(0), clusters.variance)
        if self.pooled is not None:
            ridge = (_POOLED_RIDGE + min(ratio, 1) / 2) * clusters.variance
            ridges = ridge + 4 * p * np.finfo(dtype).eps * self.pooled.diagonal()
            matrix = DenseMatrix(add_to_diagonal(self.pooled.copy(), ridges), ridge)
        pooled = Gaussian(np.zeros(p), matrix, 0.0)
        model = LinearDiscriminant.from_pooled(
            self.means, clusters.class_weights, pooled
        )
        temperature = 1 + 2 * ratio
        intercepts = model.intercept[:, None] / temperature - self._absence_penalties
        return (model.coef / temperature).astype(dtype), intercepts.astype(dtype)

    @cached_property
    def _quadratic(self) -> FullMetric:
        merged = merge_groups(self.clusters, self.clusters.class_indices)
        indices = np.searchsorted(merged.class_indices, np.arange(len(merged.n_rows)))
        merged = correct_for_coverage(merged).take(np.minimum(indices, len(merged) - 1))
        get_diagonals(merged.covariances)[:] += merged.residuals[:, None] / len(
            self.ridge
        )
        metric = FullMetric.from_covariances(
            merged.means, merged.covariances, self.ridge, self.features
        )
        return metric._replace(log_dets=metric.log_dets + self._absence_penalties)

    @cached_property
    def _log_rates(self) -> np.ndarray:
        sums = self.means * self.clusters.n_rows[:, None]
        counts: np.ndarray = np.maximum(np.hstack([sums, -sums]), 0) + _COUNT_PRIOR
        return np.log(counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)

    @cached_property
    def _scarcity(self) -> np.ndarray:
        return 10 / np.sqrt(np.maximum(self.clusters.n_rows, 1))[:, None]

    @cached_property
    def _absence_penalties(self) -> np.ndarray:
        return np.where(self.clusters.class_weights > 0, 0, np.inf)[:, None]
