"""The view of a stream that predictions use, built only when it is read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._base.batch import LabeledBatch
from .._base.buffer import EMPTY_BUFFER, RowBuffer
from .._base.record import Deferred, Record, resolve_deferred
from .calibration import Calibration
from .groups import add_counts
from .mixture import Mixture
from .prediction import Predictor
from .scorer import Scorer
from .validation import are_rows_dependent, reweight_classes


@dataclass(frozen=True, eq=False)
class Snapshot(Record, saved_as="Snapshot"):
    """A mixture, and the buffered rows that a reader adds to it."""

    mixture: Mixture
    buffer: RowBuffer[LabeledBatch] = EMPTY_BUFFER

    @cached_property
    def for_validation(self) -> Mixture:
        """The mixture whose clusters lack its validation rows."""
        mixture, rejected = self._split
        return mixture.add_to_clusters(rejected)

    @cached_property
    def for_prediction(self) -> Mixture:
        """The mixture with every row in its clusters, which must not learn more."""
        mixture, rejected = self._split
        return mixture.add_to_clusters(
            LabeledBatch.concatenate([rejected, mixture.validation.batch])
        )

    @cached_property
    def _split(self) -> tuple[Mixture, LabeledBatch]:
        return self.mixture.hold_out(self.batch)

    @property
    def batch(self) -> LabeledBatch:
        return LabeledBatch.concatenate(
            self.buffer.parts or [self.mixture.validation.batch[:0]]
        )


@dataclass(frozen=True, eq=False)
class Checkpoint(Record, saved_as="Checkpoint"):
    """A snapshot of `n_rows`, and a calibration fitted at `n_rows_at_refit`."""

    snapshot: Snapshot
    n_rows: np.ndarray  # (n_classes,)
    # A migration may leave None, which `MixtureStream.complete_migration` replaces.
    calibration: Calibration | Deferred
    n_rows_at_refit: np.ndarray

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.snapshot.for_prediction, resolve_deferred(self.calibration))

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(
            self.scorer, add_counts(self.n_rows_at_refit, 0 * self.n_rows) == 0
        )

    @cached_property
    def normality_distribution(self) -> tuple[np.ndarray, np.ndarray]:
        """The sampled rows' sorted normality, and the fraction below each index.

        Where rows are dependent, the latest rows take their place.
        """
        mixture = self.snapshot.for_validation
        scorer = Scorer(mixture, self.scorer.calibration)
        predictor = Predictor(scorer, self.predictor.is_new)
        blocks = mixture.validation.batch.iter_blocks(scorer.block_rows)
        every = np.concatenate(
            [predictor.compute_normality(b.rows, None) for b in blocks]
        )
        is_sampled = np.isfinite(mixture.validation.keys)
        batch, latest = (mixture.validation.batch[m] for m in (is_sampled, ~is_sampled))
        scores = every[is_sampled]
        if are_rows_dependent(batch, -scores, latest, -every[~is_sampled]):
            batch, scores = latest, every[~is_sampled]
        weights = reweight_classes(batch, self.scorer.clusters.class_weights)
        weights = weights[order := np.argsort(scores)].cumsum()
        return scores[order], np.append(0, weights / weights[-1])

    def prepare_after(self, previous: Checkpoint) -> None:
        """If the stream has been read, do now what the next reader would wait for."""
        if previous.cache:
            self.cache["was_read"] = True
            resolve_deferred(self.calibration)
        if "index" in previous.cache:  # else readers are too rare to afford each view
            _ = self.scorer.kernels

    @cached_property
    def cache(self) -> dict[str, Any]:
        """What readers have left, which is nothing until the stream's first read."""
        return {}
