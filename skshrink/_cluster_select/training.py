"""Training on real rows: the networks in `fit`, and the hard gate's in a stream."""

from dataclasses import dataclass, replace

import numpy as np

from .._base.batch import LabeledBatch
from .._base.callbacks import NULL_REPORTER, Reporter
from .._mixture import NetworkConfig, Scorer
from .._mixture.mixture import Mixture
from .._mixture.network import DenseNetwork, make_objective
from .._nn import Schedule, split_validation, train
from .gated_network import GatedNetwork
from .gates import Gates

_STOPPING_FRACTION, _MIN_STOPPING_ROWS = 0.1, 20
_AVERAGE_STEPS = 300
# Gates need the distances to all clusters, so the soft gate trains on a sample.
_MAX_SOFT_GATE_ROWS = 2**14
# Its epochs cost many times the dense network's, and later ones add no accuracy.
_MAX_SOFT_GATE_EPOCHS = 6


@dataclass(frozen=True)
class Trainer:
    """Trains on unscaled rows, which it reads through `scorer`."""

    scorer: Scorer
    config: NetworkConfig
    rng: np.random.Generator
    hard: bool
    max_iter: int = 1

    def train_dense(
        self, network: DenseNetwork, batch: LabeledBatch, reporter: Reporter
    ) -> DenseNetwork:
        """Continue from `network`, until the validation rows' loss stops falling."""
        mixture, classes = self.scorer.mixture, network.class_indices
        matrix, offset = network.projection.adapt_to(mixture.scaler, mixture.dtype)
        parts = [
            part[np.isin(part.class_indices, classes)]
            for part in (batch, mixture.validation.sampled)
        ]
        inputs = np.concatenate(
            [
                self.scorer.prepare(block.copy_rows()) @ matrix + offset
                for part in parts
                for block in part.iter_blocks(self.scorer.block_rows)
            ],
            dtype=np.float32,
        )
        targets = np.searchsorted(
            classes, np.concatenate([part.class_indices for part in parts])
        )
        weights = (
            np.concatenate([part.weights for part in parts]) / batch.weights.mean()
        )
        # With the priors as offsets, the logits stay log-likelihoods.
        offsets = np.log(mixture.clusters.class_weights[classes]).astype(np.float32)
        objective = make_objective(network.layers, inputs, targets, weights, offsets)
        rows, validation = np.split(np.arange(len(inputs)), [len(parts[0])])
        result = train(
            network.layers.parameters,
            objective,
            rows,
            replace(self._schedule, average_steps=_AVERAGE_STEPS),
            self.rng,
            validation_loss=(lambda p: objective(p, validation)[0])
            if len(validation) >= _MIN_STOPPING_ROWS
            else None,
            reporter=reporter.add_converter(network.with_parameters),
        )
        return replace(network.with_parameters(result.parameters), losses=result.losses)

    def train_gated(
        self,
        network: GatedNetwork,
        mixture: Mixture,
        batch: LabeledBatch,
        reporter: Reporter = NULL_REPORTER,
    ) -> tuple[GatedNetwork, tuple[float, ...]]:
        """Train neurons for the clusters of `mixture`; also return the losses."""
        scorer, network = self.scorer, network.follow(mixture, self.rng)
        if not self.hard and len(batch) > _MAX_SOFT_GATE_ROWS:
            batch = batch[self.rng.choice(len(batch), _MAX_SOFT_GATE_ROWS, False)]
        parts = []
        for block in batch.iter_blocks(scorer.block_rows):
            rows = block.copy_rows()
            measurement = scorer.measure(rows, prepared := scorer.prepare(rows))
            gates = Gates.select(measurement, self.config.n_active, hard=self.hard)
            parts.append((network.compute_inputs(scorer.mixture, prepared), *gates))
        inputs, ids, values = map(np.concatenate, zip(*parts))

        totals = np.bincount(
            network.output_indices[: len(mixture.n_rows)],
            mixture.n_rows,
            network.n_outputs,
        )
        with np.errstate(divide="ignore"):
            offsets = np.log(totals > 0 if self.hard else totals, dtype=inputs.dtype)
        validation = None
        if self.max_iter > 1:
            validation = split_validation(
                batch.class_indices, _STOPPING_FRACTION, self.rng
            )[1]
            validation = validation if len(validation) >= _MIN_STOPPING_ROWS else None
        batch = LabeledBatch(inputs, batch.class_indices, batch.weights)
        schedule = self._schedule
        if not self.hard:
            n_epochs = min(self.max_iter, _MAX_SOFT_GATE_EPOCHS)
            schedule = replace(schedule, max_iter=n_epochs)
        arguments = offsets, schedule, self.rng, validation, reporter
        return network.train(scorer.mixture, batch, Gates(ids, values), *arguments)

    @property
    def _schedule(self) -> Schedule:
        solver, config = "sgd" if self.hard else "adam", self.config
        return Schedule(
            solver, config.learning_rate, config.batch_size, self.max_iter, 2, 1e-3
        )
