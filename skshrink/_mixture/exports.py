"""Clusters in the scale of the input, for ``clusters_``."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._covariance.params import CovarianceParams
from .._stats import Gaussian, Moments, Sketch, Spectrum, SufficientStatistics
from .._stats.rescale import rescale
from .scorer import Scorer
from .shrinkage import NEIGHBORS, compute_targets, make_moments


class ExportedCluster(NamedTuple):
    params: CovarianceParams
    stats: SufficientStatistics
    estimate: Gaussian  # the one that prediction uses, before the shared ridge


def export_clusters(scorer: Scorer) -> Iterator[ExportedCluster]:
    clusters = scorer.clusters
    scaler = scorer.mixture.scaler
    rule = scorer.mixture.config.rule
    params = CovarianceParams(
        rule.shrinkage, "identity" if rule.target == NEIGHBORS else rule.target
    )
    targets = (
        compute_targets(clusters, scorer.mixture.config.rule)
        if rule.target == NEIGHBORS and not clusters.bases
        else None
    )
    for index, (covariance, intensity) in enumerate(zip(*scorer.estimates)):
        mean = clusters.means[index].astype(float)
        moments = make_moments(clusters, index)
        spectrum = Spectrum.from_matrix(covariance.astype(float))
        stats: SufficientStatistics = replace(moments, mean=mean)
        if clusters.bases:
            basis = clusters.bases.directions[clusters.class_indices[index]].astype(
                float
            )
            n_outside = clusters.n_features - len(basis)
            residual = (
                float(clusters.weights @ clusters.residuals / clusters.weights.sum())
                / n_outside
            )
            spectrum = Spectrum(
                spectrum.axes @ basis,
                spectrum.variances,
                max(residual, spectrum.variances[-1]),
            )
            stats = _make_sketch(moments, mean, basis, float(clusters.residuals[index]))
            params = CovarianceParams(max_rank=len(basis), target="identity")
        elif targets is not None:
            params = params._replace(
                target=targets[index] * np.outer(scaler.scale, scaler.scale)
            )
        stats = rescale(
            replace(stats, weight=float(clusters.weights[index])),
            scaler.scale,
            scaler.center,
        )
        yield ExportedCluster(
            params,
            stats,
            Gaussian(stats.mean, spectrum, float(intensity), scaler.scale),
        )


def compute_feature_importances(scorer: Scorer) -> np.ndarray:
    """Return each feature's variance over all rows, in the metric of a typical cluster.

    That has the feature weights in its scale, and for few features the fitted ridge.
    """
    clusters = scorer.clusters
    fractions = clusters.weights / clusters.weights.sum()
    variances = fractions @ (clusters.means - fractions @ clusters.means) ** 2
    if (within := clusters.mean_covariance) is not None:
        variances += within.diagonal()
    importances: np.ndarray = variances * scorer.precisions
    return importances if importances.any() else np.ones(len(importances))


def _make_sketch(
    moments: Moments, mean: np.ndarray, basis: np.ndarray, residual: float
) -> Sketch:
    """Express moments within `basis` in all features."""
    axes, variances = moments.eigen.axes, moments.eigen.variances
    is_used = variances > 1e-6 * variances[0]
    return replace(
        Sketch.empty(len(mean), len(basis)),
        inverse_effective_size=moments.inverse_effective_size,
        mean=mean,
        factor=axes[is_used] @ basis * np.sqrt(variances[is_used, None]),
        discarded=residual,
        fourth=moments.fourth + residual * (2 * moments.trace + residual),
    )
