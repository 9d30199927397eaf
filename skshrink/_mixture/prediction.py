"""A row's logits: the network shortlists its classes, and their clusters rank them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .calibration import Ensemble
from .groups import add_counts
from .kernels import KERNELS, Singletons
from .prototypes import Prototypes
from .scorer import CLASS_SCORES, DISTANCE_OFFSET, BaseModels, Scorer

_maximum = np.maximum.reduce


class _Coefficients(NamedTuple):
    """Both ensembles as arrays: the shortlist's first, and then the final one's."""

    names: tuple[str, ...]  # of the scores that need no distances
    weights: np.ndarray  # (2, len(names))
    offsets: np.ndarray  # (2, n_classes, 1), the log priors plus the intercepts
    kernel_weights: np.ndarray
    log_priors: np.ndarray  # (n_classes, 1), finite
    thresholds: np.ndarray  # (n_classes, 1), on the shortlist's logits


@dataclass(frozen=True, eq=False)
class Predictor:
    """`is_new` marks the classes that had no rows when the calibration was fitted."""

    scorer: Scorer
    is_new: np.ndarray

    def compute_logits(
        self,
        rows: np.ndarray,
        prototypes: Prototypes,
        n_active: int,
        base_models: BaseModels,
    ) -> np.ndarray:
        """Return unnormalized log-probabilities, of shape (n_classes, n_rows).

        A class that is not on a row's shortlist keeps the logit that excluded it.
        """
        scorer, coefficients = self.scorer, self._coefficients
        calibration, n_classes = scorer.calibration, len(self.is_new)
        prepared = scorer.prepare(rows)
        inputs = scorer.project(prepared)
        keys = scorer.embed(prepared, inputs)
        costs = prototypes.compute_costs(keys)
        given = {
            name: histograms.compute_scores(rows, n_classes)
            for name, histograms in calibration.histograms.items()
        }
        if scorer.mixture.extremes:
            given["extreme_values"] = scorer.score_extremes(rows)
        if base_models.network and not calibration.network:
            given["network"] = base_models.network(rows)
        if recent := calibration.recent:
            distances = prototypes.compute_row_distances(keys, costs)
            given["recent"] = recent.compute_scores(prototypes, distances, n_classes)
        scores = scorer.score_classes(coefficients.names, prepared, inputs, given)
        sums = coefficients.weights @ scores.reshape(len(scores), n_classes * len(rows))
        logits, final = sums.reshape(2, n_classes, -1) + coefficients.offsets

        logits -= _maximum(logits)
        candidates = logits > coefficients.thresholds
        # The network may be older than the nearest cluster or buffered row.
        candidates[
            prototypes.class_indices[costs.argmin(axis=1)], np.arange(len(rows))
        ] = True
        if not len(ambiguous := (np.add.reduce(candidates) > 1).nonzero()[0]):
            return logits
        if len(ambiguous) < len(rows):
            rows = rows[ambiguous]
            prepared = prepared[ambiguous]
            costs = costs[ambiguous]
            candidates, final = candidates[:, ambiguous], final[:, ambiguous]
        measurement = scorer.measure(rows, prepared, candidates)
        singletons = self._find_singletons(prepared, prototypes, costs)
        kernels = scorer.kernels.compute_scores(
            measurement.distances, n_active, singletons
        )
        final += (coefficients.kernel_weights @ kernels.reshape(2, -1)).reshape(
            final.shape
        )
        for name, model in base_models.measured.items():
            if weight := calibration.final.weights.get(name):
                final += weight * model(measurement)
        if singletons and calibration.damping < 1:
            # The prior must not outvote a near copy in the buffer, so damp it too.
            is_copy = singletons.distances < measurement.distances.min(axis=0)
            final[:, is_copy] -= (1 - calibration.damping) * coefficients.log_priors
        final -= _maximum(final, where=candidates, initial=-np.inf)
        logits[:, ambiguous] = np.where(candidates, final, logits[:, ambiguous])
        return logits

    def compute_normality(
        self, rows: np.ndarray, prototypes: Prototypes | None
    ) -> np.ndarray:
        """Return minus the log of each row's distance to the nearest cluster.

        What clipping took off a row counts too.
        """
        scorer = self.scorer
        prepared = scorer.prepare(rows)
        distances = scorer.measure(rows, prepared).distances.min(axis=0)
        if prototypes is not None:
            costs = prototypes.compute_costs(scorer.embed(prepared))
            if singletons := self._find_singletons(prepared, prototypes, costs):
                distances = np.minimum(distances, singletons.distances)
        excess: np.ndarray = np.nan_to_num(
            scorer.mixture.scaler.transform(rows, np.float64) - prepared
        )
        np.clip(excess, -1e100, 1e100, out=excess)
        return -np.log(distances + excess**2 @ scorer.precisions)

    def _find_singletons(
        self, prepared: np.ndarray, prototypes: Prototypes, costs: np.ndarray
    ) -> Singletons | None:
        scorer = self.scorer
        if scorer.calibration.recent or not len(prototypes.rows):
            return None
        nearest = costs[:, prototypes.n_clusters :].argmin(axis=1)
        offsets = prepared - prototypes.rows[nearest]
        classes = prototypes.row_classes[nearest]
        fractions = prototypes.weights[nearest] / scorer.clusters.class_weights[classes]
        distances = (offsets * offsets) @ scorer.precisions + DISTANCE_OFFSET
        return Singletons(distances, classes, np.minimum(fractions, 1))

    @cached_property
    def _coefficients(self) -> _Coefficients:
        calibration, dtype = self.scorer.calibration, self.scorer.mixture.dtype
        ensembles: list[Ensemble] = [calibration.shortlist, calibration.final]
        extremes = ["extreme_values"] if self.scorer.mixture.extremes else []
        names = tuple(
            name
            for name in (*CLASS_SCORES, *calibration.histograms, *extremes, "recent")
            if any(ensemble.weights.get(name) for ensemble in ensembles)
        )
        weights = [[each.weights.get(name, 0) for name in names] for each in ensembles]
        with np.errstate(divide="ignore"):
            log_priors: np.ndarray = np.log(self.scorer.clusters.class_weights)
        log_priors -= log_priors.max()
        offsets = [add_counts(log_priors, each.intercepts) for each in ensembles]
        # The prior excludes no class, since `class_weight` may cancel it.
        thresholds = np.where(self.is_new, -np.inf, log_priors - calibration.margin)
        return _Coefficients(
            names,
            np.array(weights, dtype),
            np.array(offsets, dtype)[:, :, None],
            np.array([calibration.final.weights[name] for name in KERNELS], dtype),
            np.nan_to_num(log_priors, neginf=0)[:, None].astype(dtype),
            thresholds[:, None].astype(dtype),
        )
