"""Base of the baselines that train one dense network on every task."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base import Rows, get_float_dtype, to_dense
from .._base.batch import LabeledBatch
from .._base.callbacks import NULL_REPORTER
from .._base.record import Record
from .._nn import Network, OptimizerState, Parameters, Schedule, train
from .._nn.training import Objective
from .._tasks import (
    Assignment,
    InputScaler,
    ScaledBatch,
    TaskClassifier,
    route_by_label,
)

_RECENT_ROWS = 64


@dataclass(frozen=True, eq=False)
class SingleNetwork(Record, saved_as="SingleNetwork"):
    """A network with an output for each class index, and the task it last learned.

    `recent` holds the last class indices since a boundary, on a stream without ids.
    """

    network: Network
    scaler: InputScaler
    task: int = 0
    optimizer: OptimizerState | None = None
    recent: tuple[int, ...] = ()


class SingleNetworkClassifier(TaskClassifier):
    """Fine-tunes one network; a subclass adds its defense against forgetting."""

    _learned = (*TaskClassifier._learned, "_memory")
    _state: SingleNetwork

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights on the scaled inputs; outputs in order of arrival."""
        return [np.array(coefs) for coefs in self._state.network.coefs]

    def _initialize(self, n_features: int, dtype: np.dtype) -> None:
        sizes = [n_features, *self._hidden_sizes]
        activation = getattr(self, "activation", "relu")
        self._state = SingleNetwork(
            Network.initialize(sizes, self._make_rng(), activation),
            InputScaler.empty(n_features),
        )

    def _learn_without_ids(self, batch: LabeledBatch) -> list[float]:
        """Learn the batch at once: with no ids, labels that arrive together compete."""
        n_tasks = len(self._registry.ids)
        self._registry, self._boundaries, _ = route_by_label(self._routing, batch)
        recent = (*self._state.recent, *batch.class_indices.tolist())
        task = self._registry.latest
        part = Assignment(task, self._registry.labels[task], batch)
        losses = self._learn(part, False, self._make_rng(), recent)
        recent = recent[-_RECENT_ROWS:] if len(self._registry.ids) == n_tasks else ()
        self._state = replace(self._state, recent=recent)
        return list(losses)

    def _learn(
        self,
        part: Assignment,
        is_whole: bool,
        rng: np.random.Generator,
        recent: tuple[int, ...] = (),
    ) -> tuple[float, ...]:
        state, (task, _, batch) = self._state, part
        scaled = ScaledBatch(batch, state.scaler.learn(batch, rng, is_whole))
        self._state = SingleNetwork(
            state.network.with_outputs(len(self._labels)),
            scaled.scaler,
            task,
            state.optimizer if task == state.task else None,
            recent,
        )
        schedule = Schedule(
            getattr(self, "solver", "sgd"),
            self.learning_rate_init,
            self.batch_size,
            self.max_iter,
        )
        schedule = schedule if is_whole else schedule.adapt_to_batch(len(scaled))
        return self._train(scaled, schedule, is_whole, task != state.task, rng)

    def _train(
        self,
        scaled: ScaledBatch,
        schedule: Schedule,
        is_whole: bool,
        task_changed: bool,
        rng: np.random.Generator,
    ) -> tuple[float, ...]:
        """Train `_state`, and return each epoch's loss."""
        return self._minimize(
            self._make_objective(scaled), scaled, schedule, is_whole, rng
        )

    def _make_output_mask(self) -> np.ndarray:
        """Return what to add to the logits to leave only the current labels."""
        mask = np.full(len(self._labels), -np.inf, dtype=np.float32)
        mask[self._registry.labels[self._state.task]] = 0
        mask[list(self._state.recent)] = 0
        return mask

    def _make_objective(self, scaled: ScaledBatch) -> Objective:
        return scaled.make_objective(
            self._state.network, offsets=self._make_output_mask()
        )

    def _minimize(
        self,
        objective: Objective,
        scaled: ScaledBatch,
        schedule: Schedule,
        is_whole: bool,
        rng: np.random.Generator,
    ) -> tuple[float, ...]:
        network = self._state.network

        def to_attributes(parameters: Parameters) -> dict[str, Any]:
            trained = network.with_parameters(parameters)
            return {"_state": replace(self._state, network=trained)}

        reporter = self._reporter if is_whole else NULL_REPORTER
        parameters, optimizer, losses, _ = train(
            network.parameters,
            objective,
            np.arange(len(scaled)),
            schedule,
            rng,
            state=self._state.optimizer,
            reporter=reporter.add_converter(to_attributes),
        )
        network = network.with_parameters(parameters)
        self._state = replace(self._state, network=network, optimizer=optimizer)
        return losses

    def _compute_logits(self, block: Rows) -> np.ndarray:
        rows = to_dense(block, get_float_dtype(block))
        logits = self._state.network.compute_logits(
            self._state.scaler.transform(rows, rows.dtype)
        )
        # A label that was only declared, or only had rows of weight zero, is left out.
        learned = self._registry.pad_label_tasks(np.arange(logits.shape[1])) >= 0
        if buffer := self._boundaries.buffer:
            learned[buffer.class_indices] = True
        return np.where(learned, logits, -np.inf)

    def _compute_task_logits(self, task: int, rows: np.ndarray) -> np.ndarray:
        return self._compute_logits(rows)[:, self._registry.labels[task]]
