"""Train the network, and fit the rest of a `Calibration` on the validation rows.

All of it sees only clusters that lack those rows.
"""

from dataclasses import replace

import numpy as np

from .._base.batch import LabeledBatch
from .calibration import Calibration, Ensemble
from .distances import select_features
from .ensembles import EnsembleFitter
from .histograms import Histograms
from .mixture import Mixture
from .network import DenseNetwork, NetworkConfig, train_on_draws
from .recent import RecentKernel
from .ridge import Components, fit_ridge
from .scorer import BaseModels, Scorer
from .validation import reweight_classes

_MIN_ROWS, _MIN_RIDGE_ROWS = 16, 64
# Scoring the rows may take so many multiplications, unless that leaves too few rows.
_MAX_MULTIPLICATIONS, _SUFFICIENT_ROWS = 2 * 10**9, 768
_MAX_LOW_RANK_RESIDUAL, _SMALL_RIDGE_FACTOR = 0.05, 0.1
_MAX_HISTOGRAMS = 128


def refit_mixture(
    mixture: Mixture, config: NetworkConfig, base_models: BaseModels
) -> Calibration:
    """Train a network on rows drawn from the clusters, and calibrate."""
    scorer = Scorer(mixture, Calibration.from_defaults(mixture))
    network = None
    if base_models.network is None:
        network = train_on_draws(
            mixture, scorer.estimates.covariances, scorer.class_models, config
        )
    return calibrate(scorer, network, config.n_active, base_models)


def add_network(
    mixture: Mixture, calibration: Calibration, config: NetworkConfig
) -> Calibration:
    """Train a network for a `calibration` that lacks one; the next refit weighs it."""
    scorer = Scorer(mixture, calibration)
    network = train_on_draws(
        mixture, scorer.estimates.covariances, scorer.class_models, config
    )
    final = replace(
        calibration.final, weights=calibration.final.weights | {"network": 0.0}
    )
    return replace(calibration, network=network, final=final)


def calibrate(
    scorer: Scorer, network: DenseNetwork | None, n_active: int, base_models: BaseModels
) -> Calibration:
    """Fit the ridge, the histograms, the ensembles and the margin."""
    mixture, clusters = scorer.mixture, scorer.clusters
    halflife = mixture.config.halflife
    calibration = scorer.calibration.with_network(network, base_models.measured)
    scorer = scorer.with_calibration(calibration)
    indices, latest = _select_rows(scorer, base_models.max_key)
    batch = mixture.validation.batch[indices]
    # A class without validation rows could only lose, so it takes no part: unless they
    # are the latest rows, where its absence is informative.
    sizes = np.bincount(batch.class_indices, minlength=len(clusters.n_rows))
    with np.errstate(divide="ignore"):
        offsets = np.log(clusters.class_weights if halflife else sizes)
    if len(batch) < _MIN_ROWS or np.isfinite(offsets).sum() < 2:
        return calibration
    batch = replace(batch, weights=reweight_classes(batch, sizes))
    latest = latest[sizes[latest.class_indices] > 0]

    calibration = replace(calibration, histograms=_count_histograms(scorer, batch))
    if (
        len(batch) >= _MIN_RIDGE_ROWS
        and np.ptp(batch.class_indices)
        and not mixture.config.euclidean
    ):
        fit = _select_subspace_ridge if clusters.bases else _fit_feature_ridge
        calibration = replace(calibration, ridge=fit(scorer, batch))
    scorer = scorer.with_calibration(calibration)
    fitter = EnsembleFitter(scorer, n_active, base_models, batch, offsets)
    if halflife and (fitted := _fit_recent_kernel(scorer)):
        return _fit_with_recent(fitter, fitted[0], fitted[1][: len(sizes), indices])
    calibration = fitter.fit(latest, {})
    fitter = replace(fitter, scorer=scorer.with_calibration(calibration))
    return calibration if halflife else fitter.fit_rare_intercepts()


def _fit_with_recent(
    fitter: EnsembleFitter, recent: RecentKernel, scores: np.ndarray
) -> Calibration:
    """Add the score of the recent rows, less the priors that it includes."""
    calibration, offsets = fitter.scorer.calibration, fitter.offsets
    log_priors: np.ndarray = np.where(np.isfinite(offsets), offsets - offsets.max(), 0)
    calibration = calibration.map_ensembles(
        lambda each: Ensemble(each.weights | {"recent": 1.0})
    )
    scorer = fitter.scorer.with_calibration(replace(calibration, recent=recent))
    given = {"recent": scores - log_priors[:, None]}
    calibration = replace(fitter, scorer=scorer).fit(fitter.sampled[:0], given)
    return calibration.map_ensembles(
        lambda e: Ensemble(e.weights, e.intercepts - e.weights["recent"] * log_priors)
    )


def _select_rows(scorer: Scorer, max_key: float) -> tuple[np.ndarray, LabeledBatch]:
    """Return shuffled indices of sampled rows, and the latest of the other rows.

    All are of classes that have clusters.
    """
    mixture, clusters = scorer.mixture, scorer.clusters
    batch, keys = mixture.validation.batch, mixture.validation.keys
    limit = max(
        _MAX_MULTIPLICATIONS // (clusters.covariances.size + 1), _SUFFICIENT_ROWS
    )
    # A row with no observed value would only act as a wrong label.
    rows = mixture.scaler.transform_clipped(
        batch.rows, mixture.dtype, scorer.has_sentinels
    )[0]
    is_usable = np.isin(batch.class_indices, clusters.class_indices)
    is_usable &= ~np.isnan(rows).all(axis=1)
    order = np.random.default_rng(mixture.config.seed).permutation(len(batch))
    order = order[is_usable[order]]
    latest = order[keys[order] == np.inf] if max_key == np.inf else order[:0]
    return order[keys[order] < max_key][:limit], batch[latest[: limit // 4]]


def _fit_feature_ridge(scorer: Scorer, batch: LabeledBatch) -> np.ndarray:
    clusters, features = scorer.clusters, scorer.varying_features
    components = Components(
        clusters.means[:, features],
        select_features(scorer.estimates.covariances, features),
        clusters.class_indices,
        clusters.fractions,
    )
    scaled = replace(batch, source=scorer.prepare(batch.rows)[:, features])
    ridge = scorer.calibration.ridge.copy()
    ridge[features] *= fit_ridge(components, scorer.ridge[features], scaled)
    return ridge


def _select_subspace_ridge(scorer: Scorer, batch: LabeledBatch) -> np.ndarray:
    """Where the bases miss little variance, try a smaller ridge too."""
    clusters, default = scorer.clusters, scorer.calibration
    if (
        clusters.weights
        @ (clusters.residuals - _MAX_LOW_RANK_RESIDUAL * clusters.traces)
        > 0
    ):
        return default.ridge
    prepared = scorer.prepare(batch.rows)

    def count_errors(ridge: np.ndarray) -> float:
        trial = scorer.with_calibration(replace(default, ridge=ridge))
        distances = trial.measure(batch.rows, prepared).distances
        scores = trial.kernels.compute_scores(distances, len(clusters)).sum(axis=0)
        return float(batch.weights @ (scores.argmax(axis=0) != batch.class_indices))

    return min(default.ridge, _SMALL_RIDGE_FACTOR * default.ridge, key=count_errors)


def _count_histograms(scorer: Scorer, batch: LabeledBatch) -> dict[str, Histograms]:
    histograms, config = {}, scorer.mixture.config
    # A linear score does as well on a feature with two values.
    rows = batch.rows[:_SUFFICIENT_ROWS]
    is_inner = (rows > np.fmin.reduce(rows)) & (rows < np.fmax.reduce(rows))
    columns = np.flatnonzero(is_inner.any(axis=0))
    # The latest rows come in runs, so leaving one out would not be a fair test.
    if 0 < len(columns) <= _MAX_HISTOGRAMS and not (
        config.halflife or config.euclidean
    ):
        histograms["values"] = Histograms.from_values(batch, columns)
    if np.isnan(batch.rows).any():
        histograms["missing_values"] = Histograms.from_missing_values(batch)
    return histograms


def _fit_recent_kernel(scorer: Scorer) -> tuple[RecentKernel, np.ndarray] | None:
    mixture, roots = scorer.mixture, np.sqrt(scorer.precisions)
    batch = mixture.validation.batch
    keys = scorer.prepare(batch.rows) * roots
    return RecentKernel.fit(
        batch, keys, mixture.scaler.scale / roots, len(mixture.n_rows)
    )
