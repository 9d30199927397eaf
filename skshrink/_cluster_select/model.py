"""Cluster-select: the mixture with its dense network, and the gated neurons."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from .._base import Rows
from .._base.batch import LabeledBatch
from .._base.callbacks import Reporter
from .._base.record import Record
from .._mixture import (
    BaseModels,
    MixtureStream,
    NetworkConfig,
    Refit,
    Scorer,
    refit_mixture,
)
from .._mixture.calibration import Calibration
from .._mixture.mixture import compute_decay
from .._mixture.network import DenseNetwork, train_on_draws
from .._mixture.refit import calibrate
from .gated_network import GatedNetwork
from .training import Trainer

# The hard gate sees a row once, so on a short stream its batches are smaller.
_MAX_BATCH_FRACTION, _MIN_BATCH_SIZE = 1 / 12, 16


@dataclass(frozen=True, eq=False)
class ClusterSelect(Record, saved_as="Selection"):
    """All that `ClusterSelectClassifier` has learned.

    With the `hard` gate, the outputs of `gated` are the logits, with no refits.
    Otherwise they are one more score, from neurons that only `fit` trains.
    """

    stream: MixtureStream
    gated: GatedNetwork | None
    hard: bool
    initial_params: dict[str, Any]
    hard_losses: tuple[float, ...] = ()  # of each epoch, and each flush

    @property
    def uses_hard_gate(self) -> bool:
        """Without neurons, the hard gate leaves the decision to the mixture."""
        return self.hard and self.gated is not None

    def compute_logits(self, X: Rows, n_active: int) -> np.ndarray:
        """Return unnormalized log-probabilities, of shape (n_rows, n_classes)."""
        if not (self.hard and self.gated):
            return self.stream.compute_logits(
                X, n_active, self._get_base_models(n_active)
            )
        scorer, blocks = self.stream.scorer, []
        for rows in self.stream.iter_blocks(X):
            measurement = scorer.measure(rows, scorer.prepare(rows))
            blocks.append(
                self.gated.compute_scores(measurement, n_active=n_active, hard=True).T
            )
        return np.where(
            scorer.clusters.class_weights > 0, np.concatenate(blocks), -np.inf
        )

    def learn(self, batch: LabeledBatch, config: NetworkConfig) -> Self:
        """Add a stream's batch, whose weights are all positive."""
        if not self.uses_hard_gate:
            stream = self.stream.learn(batch).schedule(
                batch.class_indices, partial(self._make_refit, config)
            )
            return type(self)(stream, self.gated, self.hard, self.initial_params)
        model = self
        for part in self.stream.split(batch):
            model = replace(model, stream=model.stream.append(part, self.stream.clock))
            if model.stream.is_flush_due:
                model = model._flush_and_train(config)
        stream = model.stream.schedule(batch.class_indices, lambda: None)
        model = replace(model, stream=stream)
        # Only training shows rows to the hard gate, so a checkpoint is a flush.
        return (
            model._flush_and_train(config)
            if stream.checkpoint.snapshot.buffer
            else model
        )

    def fit(
        self,
        batch: LabeledBatch,
        config: NetworkConfig,
        n_neurons: int,
        max_iter: int,
        reporter: Reporter,
    ) -> Self:
        """Cluster all rows in one pass, and then train the networks on them."""
        stream, rng = self.stream, self._make_rng()
        if not (halflife := stream.mixture.config.halflife):
            batch = batch[rng.permutation(len(batch))]
        parts = list(stream.split(batch))
        with reporter.track_loop("clusters", "batch", len(parts)) as indices:
            for index in indices:
                stream = stream.append(parts[index], 0).flush()
        model, mixture = replace(self, stream=stream.refresh(None)), stream.mixture
        if halflife:
            batch = batch.scale_weights(
                compute_decay(np.arange(len(batch))[::-1], halflife)
            )
        if self.hard and self.gated:
            trainer = Trainer(model.stream.scorer, config, rng, True, max_iter)
            reporter = reporter.add_converter(lambda gated: replace(model, gated=gated))
            gated, losses = trainer.train_gated(self.gated, mixture, batch, reporter)
            return replace(model, gated=gated, hard_losses=losses)

        batch = batch[~np.isin(np.arange(len(batch)), mixture.validation.sampled.times)]
        scorer = Scorer(mixture, Calibration.from_defaults(mixture))
        finish = partial(model._calibrate, scorer, config.n_active)
        trainer = Trainer(scorer, config, rng, False, max_iter)
        dense = train_on_draws(
            mixture, scorer.estimates.covariances, scorer.class_models, config
        )
        dense = trainer.train_dense(dense, batch, reporter.add_converter(finish))
        if not n_neurons:
            return finish(dense)
        n_inputs = dense.projection.matrix.shape[1]
        gated = GatedNetwork.empty(n_neurons, n_inputs, mixture.dtype, dense.projection)
        reporter = reporter.add_converter(partial(finish, dense))
        return finish(dense, trainer.train_gated(gated, mixture, batch, reporter)[0])

    def refresh(self, config: NetworkConfig) -> Self:
        """Set a checkpoint now, with a refit that is computed when it is read."""
        model = replace(
            self, gated=self.gated and self.gated.prune(self.stream.mixture.clusters)
        )
        refit = None if self.uses_hard_gate else model._make_refit(config)
        return replace(model, stream=self.stream.refresh(refit))

    def complete_migration(self, config: NetworkConfig) -> Self:
        refit = None if self.uses_hard_gate else self._make_refit(config)
        return replace(self, stream=self.stream.complete_migration(config, refit))

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map class indices; -1 drops a class. `refresh` must follow.

        The soft gate's neurons were all trained against the old classes, so they go.
        """
        gated = self.gated.relabel(new_indices) if self.hard and self.gated else None
        return replace(self, stream=self.stream.relabel(new_indices), gated=gated)

    def merge(self, other: Self, class_indices: np.ndarray) -> Self:
        """Add `other`, whose classes have these indices here. `refresh` must follow."""
        gated = None
        if self.hard and self.gated and other.gated:
            gated = self.gated.merge(
                other.gated, class_indices, self.stream.mixture.clusters.next_id
            )
        return replace(
            self, stream=self.stream.merge(other.stream, class_indices), gated=gated
        )

    def _get_base_models(self, n_active: int) -> BaseModels:
        if self.gated is None:
            return BaseModels()
        gated = partial(self.gated.compute_scores, n_active=n_active, hard=False)
        return BaseModels({"gated": gated})

    def _make_refit(self, config: NetworkConfig) -> Refit:
        return partial(
            refit_mixture,
            config=config,
            base_models=self._get_base_models(config.n_active),
        )

    def _calibrate(
        self,
        scorer: Scorer,
        n_active: int,
        dense: DenseNetwork,
        gated: GatedNetwork | None = None,
    ) -> Self:
        model = replace(self, gated=gated)
        refit = partial(
            calibrate, scorer, dense, n_active, model._get_base_models(n_active)
        )
        return replace(model, stream=self.stream.refresh(lambda _: refit()))

    def _flush_and_train(self, config: NetworkConfig) -> Self:
        """Flush the buffer, and train the hard gate's neurons on its rows."""
        assert self.gated is not None
        batch = LabeledBatch.concatenate(self.stream.buffer.parts)
        stream = self.stream.flush()
        batch_size = max(int(_MAX_BATCH_FRACTION * stream.clock), _MIN_BATCH_SIZE)
        config = replace(config, batch_size=min(config.batch_size, batch_size))
        trainer = Trainer(stream.scorer, config, self._make_rng(), hard=True)
        gated, losses = trainer.train_gated(self.gated, stream.mixture, batch)
        return replace(
            self, stream=stream, gated=gated, hard_losses=self.hard_losses + losses
        )

    def _make_rng(self) -> np.random.Generator:
        return np.random.default_rng(
            [self.stream.mixture.config.seed, self.stream.clock, 1]
        )
