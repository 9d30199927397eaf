"""Fit the two ensembles of a `Calibration`: the weights of the scores, and intercepts.

Rows count as the validation set has them, so rare classes weigh more than in the
stream. The offsets allow for that, and predictions use the true priors instead.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax
from sklearn.utils import gen_batches

from .._base.batch import LabeledBatch
from .calibration import MIN_MARGIN, Calibration, Ensemble
from .kernels import KERNELS
from .prediction import Predictor
from .prototypes import PrototypeIndex
from .scorer import BaseModels, Scorer
from .stacking import PRIOR_STD, Comparisons, fit_weights
from .validation import are_rows_dependent, reweight_classes

# Consecutive rows are dependent, so each counts as this fraction of a sampled one.
_CONSECUTIVE_ROW_WEIGHT = 0.25
# The latest rows may all be of a new kind, so they cannot take a weight lower than this
# fraction, at which the scores still rank the classes.
_MIN_WEIGHT_FRACTION = 0.02
# Rows with a smaller fraction of values that are not zero may be counts of words.
_MAX_SPARSE_DENSITY = 0.1
# A class that the network puts further behind than this is no rival for the kernels.
_CANDIDATE_MARGIN = 2 * MIN_MARGIN
# A class is rare if another has this many times its weight.
_MIN_RARE_RATIO = 8
# The probability, in validation rows, that one rare class may take, and that all may.
_MAX_RARE_ROWS, _MAX_TOTAL_RARE_ROWS = 0.5, 4


@dataclass(frozen=True, eq=False)
class EnsembleFitter:
    """`scorer` has the rest of the calibration, and the weights that are the prior."""

    scorer: Scorer
    n_active: int
    base_models: BaseModels
    sampled: LabeledBatch
    offsets: np.ndarray  # (n_classes,); minus infinity where a class takes no part

    def fit(self, latest: LabeledBatch, given: dict[str, np.ndarray]) -> Calibration:
        """Fit on the sampled rows, and again on the `latest` if rows are dependent.

        `given` has the sampled rows' score "recent", if there is one.
        """
        calibration, n_classes = self.scorer.calibration, len(self.offsets)
        histograms, weights = calibration.histograms, self.sampled.weights
        given = given | {
            name: each.compute_leave_one_out_scores(self.sampled, n_classes)
            for name, each in histograms.items()
        }
        comparisons, distances = self._compare(self.sampled, given)
        if calibration.recent:
            weights = weights * _CONSECUTIVE_ROW_WEIGHT
        # Consecutive rows bring their classes in runs, which intercepts would follow.
        std = PRIOR_STD / 10 if self.scorer.mixture.config.halflife else PRIOR_STD
        fits = [
            fit_weights(comparisons, weights, prior, self.offsets, std)
            for prior in self._priors
        ]
        shortlist, final = (
            comparisons.compute_logits(weights, self.offsets + intercepts)[0]
            for weights, intercepts in fits
        )
        # The shortlist must contain the correct predictions of the final logits. Their
        # minimum would let a single row slow down every prediction.
        lowest = np.quantile(np.r_[shortlist[final == 0], 0], 0.001)
        margin = max(MIN_MARGIN, 1 - float(lowest))

        # Some sampled rows arrived among the latest, and are their near copies.
        earlier = self.sampled[self.sampled.times < latest.times.min(initial=2**62)]
        if len(latest) and len(earlier):
            given = {
                name: each.recount(earlier).compute_scores(latest.rows, n_classes)
                for name, each in histograms.items()
            }
            comparisons, latest_distances = self._compare(latest, given)
            if are_rows_dependent(self.sampled, distances, latest, latest_distances):
                factors = [self._fit_damping(comparisons, latest, *f) for f in fits]
                fits = [(c * w, c * b) for c, (w, b) in zip(factors, fits)]
                calibration = replace(calibration, damping=factors[1])
        ensembles = [
            Ensemble(dict(zip(self._names, weights.tolist())), intercepts)
            for weights, intercepts in fits
        ]
        return replace(
            calibration, shortlist=ensembles[0], final=ensembles[1], margin=margin
        )

    def fit_rare_intercepts(self) -> Calibration:
        """Raise the priors of classes that are too small to validate, while harmless.

        The weights suit overlapping classes, so such a class could not overcome its
        prior even far from all others.
        """
        scorer, sampled = self.scorer, self.sampled
        calibration, weights = scorer.calibration, scorer.clusters.class_weights
        is_rare = (weights > 0) & (_MIN_RARE_RATIO * weights < weights.max())
        is_rare[sampled.class_indices] = False
        if not (n_rare := np.count_nonzero(is_rare)):
            return calibration
        predictor, taken = Predictor(scorer, is_rare), np.full(n_rare, 1e-30)
        index = PrototypeIndex(scorer.clusters, scorer.embed(scorer.clusters.means), 0)
        arguments = index.get_prototypes(), self.n_active, self.base_models
        for block in sampled.iter_blocks(scorer.block_rows):
            proba = softmax(predictor.compute_logits(block.rows, *arguments), axis=0)
            taken += proba[is_rare].sum(axis=1)
        rare_weights: np.ndarray = weights[is_rare]
        expected: np.ndarray = len(sampled) / weights.sum() * rare_weights
        allowed = expected.clip(min(_MAX_RARE_ROWS, _MAX_TOTAL_RARE_ROWS / n_rare))
        factors: np.ndarray = np.minimum(allowed / taken, weights.max() / rare_weights)
        intercepts = calibration.final.intercepts.copy()
        intercepts[is_rare] = np.log(factors)
        final = replace(calibration.final, intercepts=intercepts)
        return replace(calibration, final=final)

    @cached_property
    def _class_scores(self) -> list[str]:
        """The names of the scores that need no distances."""
        calibration = self.scorer.calibration
        names = [*calibration.final.weights, "scarcity", *calibration.histograms]
        density = np.mean(self.sampled.rows[:16] != 0)
        if self.scorer.clusters.bases and density < _MAX_SPARSE_DENSITY:
            names.append("counts")
        measured = *KERNELS, *self.base_models.measured
        return [name for name in dict.fromkeys(names) if name not in measured]

    @cached_property
    def _names(self) -> list[str]:
        return [*self._class_scores, *KERNELS, *self.base_models.measured]

    @cached_property
    def _priors(self) -> tuple[np.ndarray, np.ndarray]:
        """The initial weights of the shortlist, which has fewer, and of the final."""
        shortlist, final = (
            self.scorer.calibration.shortlist,
            self.scorer.calibration.final,
        )
        return (
            np.array([shortlist.weights.get(name, 0.0) for name in self._class_scores]),
            np.array([final.weights.get(name, 0.0) for name in self._names]),
        )

    def _fit_damping(
        self,
        comparisons: Comparisons,
        latest: LabeledBatch,
        weights: np.ndarray,
        intercepts: np.ndarray,
    ) -> float:
        """Return the factor on a fit that suits rows without near copies.

        The latest rows' own intercepts reflect their moment only, and are discarded.
        """
        scores = np.tensordot(
            weights.astype(np.float32), comparisons.scores[: len(weights)], 1
        )
        scores += intercepts.astype(np.float32).take(comparisons.class_indices)
        scores -= scores[0]
        combined = Comparisons(scores[None], comparisons.class_indices)
        row_weights = reweight_classes(latest, np.exp(self.offsets))
        row_weights *= _CONSECUTIVE_ROW_WEIGHT / row_weights.mean()
        factor = fit_weights(combined, row_weights, np.full(1, 0.5), self.offsets)[0]
        # The rows may be a few groups, so take off half the factor's standard error.
        margins = scores[1:].max(axis=0)[np.argsort(latest.times)].astype(float)
        n_independent = np.sum(np.diff(margins) ** 2) / (2 * margins.var() + 1e-9)
        factor -= 1 / (margins.std() * n_independent**0.5 + 1e-9)
        return factor.clip(_MIN_WEIGHT_FRACTION, 1).item()

    def _compare(
        self, batch: LabeledBatch, given: dict[str, np.ndarray]
    ) -> tuple[Comparisons, np.ndarray]:
        """Score rows; also return each one's log distance to its nearest cluster."""
        scorer, models, n_classes = self.scorer, self.base_models, len(self.offsets)
        parts, distances = [], []
        for block in gen_batches(len(batch), scorer.block_rows):
            rows, targets = batch.rows[block], batch.class_indices[block]
            own = {name: each[:, block] for name, each in given.items()}
            own["extreme_values"] = scorer.score_extremes(rows)
            if models.network:
                own["network"] = models.network(rows)[:n_classes]
            prepared, names = scorer.prepare(rows), self._class_scores
            scores = scorer.score_classes(
                names, prepared, scorer.project(prepared), own
            )
            candidates = None
            if scorer.clusters.bases:  # whose distances dominate the cost of a fit
                candidates = scores[names.index("network")] > -_CANDIDATE_MARGIN
                candidates[targets, np.arange(len(rows))] = True
            measurement = scorer.measure(rows, prepared, candidates)
            scores = np.concatenate(
                [
                    scores,
                    scorer.kernels.compute_scores(measurement.distances, self.n_active),
                    *(
                        f(measurement)[None, :n_classes]
                        for f in models.measured.values()
                    ),
                ],
                dtype=np.float32,
            )
            parts.append(
                Comparisons.select(scores, self._priors[1], self.offsets, targets)
            )
            distances.append(measurement.distances.min(axis=0))
        fields = (np.concatenate(part, axis=-1) for part in zip(*parts))
        return Comparisons(*fields), np.log(np.concatenate(distances))
