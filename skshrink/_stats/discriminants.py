"""Gaussian classifiers built from class moments."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._base.blocks import to_array
from .class_moments import PerClassMoments, PooledMoments
from .gaussian import Gaussian
from .matrices import Spectrum
from .moments import Moments
from .rules import Rule, shrink_linearly
from .sufficient_statistics import SufficientStatistics
from .targets import compute_diagonal_weight


class DiscriminantConfig(NamedTuple):
    """The parameters that convert class moments to covariances."""

    pooling: float
    rule: Rule
    target: str


class _Shrinker:
    """Shrinks the pooled and the per-class covariances with the same column scales."""

    def __init__(
        self, moments: PerClassMoments | PooledMoments, config: DiscriminantConfig
    ) -> None:
        self.config, self.within = config, moments.pool_within_classes()
        seen = moments.weights > 0
        self.n_classes = int(seen.sum())
        seen_means: np.ndarray = moments.means[seen]
        self.mean_ranges = np.ptp(seen_means, axis=0)
        self.scales = None
        if power := self._compute_diagonal_weight():
            assert isinstance(self.within, Moments)
            # A column with no within-class variance is discriminative, so its scale
            # decreases with the sample size.
            std_devs = self.within.standard_deviations
            min_scale_ratio = self.within.n_samples**-0.5
            self.scales = np.where(
                std_devs > 0, std_devs, min_scale_ratio * self.mean_ranges
            )
            self.scales **= power

    def _compute_diagonal_weight(self) -> float:
        """Return the power of the standard deviations by which to scale the columns."""
        if self.config.target != "auto":
            return float(self.config.target == "diagonal")
        assert isinstance(self.within, Moments)
        statistics = self.within.get_rule_statistics(self.n_classes)
        # The pooled moments of the nonlinear rule lack the rows' fourth moment.
        rule = "oas" if self.config.rule == "nonlinear" else self.config.rule
        intensity, _, _ = shrink_linearly(rule, statistics)
        return compute_diagonal_weight(
            self.within.second.diagonal(), intensity, statistics
        )

    def estimate_pooled(self) -> Gaussian:
        if self.within.has_variance:
            return self._shrink(self.within, self.n_classes)
        # With one distinct row per class, fall back to the nearest class mean.
        p, scale_factor = self.within.n_features, float(self.mean_ranges.max()) or 1.0
        scale = (
            scale_factor
            if self.scales is None
            else np.where(self.scales, self.scales, scale_factor)
        )
        isotropic = Spectrum(np.empty((0, p)), np.empty(0), 1.0)
        return Gaussian(np.zeros(p), isotropic, 1.0, scale)

    def estimate_class(self, class_stats: SufficientStatistics) -> Gaussian:
        """Blend with the pooled covariance and shrink, as in Friedman's RDA."""
        pooling = self.config.pooling
        if not class_stats.has_variance:
            return replace(self.estimate_pooled(), mean=class_stats.mean)
        if not pooling:
            return self._shrink(class_stats, 1)
        blend = replace(class_stats.move_to_origin(), weight=1 - pooling).merge(
            replace(self.within, weight=pooling)
        )
        # The effective sample size of the blend, in which the class's rows occur twice.
        class_fraction = (1 - pooling) ** 2
        n = 1 / (
            class_fraction / class_stats.n_samples
            + (1 - class_fraction) / self.within.n_samples
        )
        return self._shrink(
            replace(blend, mean=class_stats.mean, weight=n, inverse_effective_size=1.0),
            1,
        )

    def _shrink(self, stats: SufficientStatistics, n_means: int) -> Gaussian:
        if self.scales is None:
            return stats.estimate(self.config.rule, n_means)
        assert isinstance(stats, Moments)
        return stats.estimate_with_scales(self.scales, self.config.rule, n_means)


@dataclass(frozen=True, eq=False)
class LinearDiscriminant:
    """Gaussian classes with a shared covariance."""

    pooled: Gaussian
    center: np.ndarray  # (n_features,); centering preserves precision at large offsets
    coef: np.ndarray  # (n_classes, n_features)
    offsets: np.ndarray  # (n_classes,); log-likelihoods at `center`, up to a constant

    @classmethod
    def from_moments(
        cls, moments: PerClassMoments | PooledMoments, config: DiscriminantConfig
    ) -> Self:
        pooled = _Shrinker(moments, config).estimate_pooled()
        return cls.from_pooled(moments.means, moments.weights, pooled)

    @classmethod
    def from_pooled(
        cls, means: np.ndarray, weights: np.ndarray, pooled: Gaussian
    ) -> Self:
        """Build a discriminant with the covariance of `pooled`.

        `means` has shape (n_classes, n_features), and `weights` (n_classes,).
        """
        reference = means[weights.argmax()]
        center = reference + (weights / weights.sum()) @ (means - reference)
        nonempty: np.ndarray = weights[:, np.newaxis] > 0
        deviations = np.where(nonempty, means - center, 0.0)
        coef = pooled.solve(deviations)
        return cls(pooled, center, coef, -np.einsum("ij,ij->i", coef, deviations) / 2)

    @cached_property
    def intercept(self) -> np.ndarray:
        return self.offsets - self.coef @ self.center

    @cached_property
    def _needs_centering(self) -> bool:
        return bool((abs(self.coef) @ abs(self.center)).max() > 1e4)

    def compute_log_likelihoods(self, rows: Any) -> np.ndarray:
        """Map dense or CSR `rows` (n_rows, n_features) to (n_rows, n_classes)."""
        if sparse.issparse(rows) or not self._needs_centering:
            scores, offsets = rows @ self.coef.T, self.intercept
        else:
            scores, offsets = (rows - self.center) @ self.coef.T, self.offsets
        scores += offsets
        return scores


@dataclass(frozen=True, eq=False)
class QuadraticDiscriminant:
    """Gaussian classes with one covariance each."""

    gaussians: tuple[Gaussian, ...]

    @classmethod
    def from_moments(cls, moments: PerClassMoments, config: DiscriminantConfig) -> Self:
        return cls(
            tuple(map(_Shrinker(moments, config).estimate_class, moments.group_stats))
        )

    def compute_log_likelihoods(self, rows: Any) -> np.ndarray:
        """Map dense or CSR `rows` (n_rows, n_features) to (n_rows, n_classes)."""
        rows = np.asarray(to_array(rows), dtype=np.float64)
        scores = [
            g.log_normalizer - g.compute_distances(rows) / 2 for g in self.gaussians
        ]
        return np.array(scores).T
