"""Algorithm 1 of the PCP paper, on one batch of a task's stream."""

from dataclasses import dataclass, replace

import numpy as np

from .._base.batch import LabeledBatch
from .._nn import OptimizerState
from .._tasks import ScaledBatch
from .directions import MAX_WIDTH
from .model import SharedModel, TaskModel, TaskStream
from .rehearsal import Memory, add_rehearsed_rows
from .trainer import (
    MAX_RESIDUAL_FRACTION,
    PROBE_ROWS,
    WARM_UP_REPEATS,
    TaskTrainer,
    select_held_out,
)

# Rows with lower keys only validate the network. They are the last to leave the
# validation set; holding all of that out would cost a small task a quarter of its rows.
_MAX_KEY = 1 / 32
# The residual of the input layer is measured on so many rows in every so many.
_CHECK_ROWS, _CHECK_INTERVAL = 32, 512
_REPLAY_ROWS = 2048
# Under label skew, weights are averaged over half a replay batch, or so many steps.
_MIN_AVERAGE_STEPS = 16


@dataclass(frozen=True)
class StreamTrainer(TaskTrainer):
    """Without `keeps_rows`, nothing is held out, and a warm-up needs a large batch."""

    memory: Memory
    keeps_rows: bool

    def learn(self, batch: LabeledBatch) -> tuple[SharedModel, tuple[float, ...]]:
        """Return the new model, and the loss if any row was trained on."""
        task, n_rows = self._open_task(batch, is_whole=False), len(batch)
        n_earlier = task.scaler.n_rows - n_rows
        # A new optimizer's first steps are noisy, so earlier rows outweigh them.
        optimizer = OptimizerState(initial_weight=n_earlier / self.schedule.batch_size)
        stream = self.model.streams.get(self.index, TaskStream(optimizer))
        max_key = self.keeps_rows * (task.max_key if n_earlier else _MAX_KEY)
        task = replace(task, max_key=max_key)
        if max_key:
            task, batch = self._hold_out(task, stream, batch)
        scaled = ScaledBatch(batch, task.scaler)
        losses: tuple[float, ...] = ()
        n_required = self._n_warm_up_rows - len(stream.warm_up or ())
        if task.n_shared is None and len(batch) >= (
            1 if self.keeps_rows else n_required
        ):
            order = self.rng.permutation(len(scaled))
            task, stream, losses = self._warm_up(
                task, stream, scaled[order[:n_required]]
            )
            scaled = scaled[order[n_required:]]
        if scaled:
            task, stream = self._follow_input_shift(task, stream, scaled)
            task, stream = self._train_with_rehearsal(task, stream, scaled)
            losses = (stream.loss,)
        return self.model.with_task(self.index, task, stream, n_rows), losses

    @property
    def _n_warm_up_rows(self) -> int:
        n_features = self.model.sizes[0]
        return 256 if n_features > MAX_WIDTH else max(256, min(2 * n_features, 1536))

    def _hold_out(
        self, task: TaskModel, stream: TaskStream, batch: LabeledBatch
    ) -> tuple[TaskModel, LabeledBatch]:
        """Drop the rows below `max_key`, or lower it to zero if rows are discrete."""
        totals = np.bincount(batch.class_indices, batch.weights, self.n_outputs)
        is_held_out = select_held_out(batch, task.max_key, task.totals > totals)
        if task.n_shared is None and is_held_out.any():
            sample = batch.sample(PROBE_ROWS, self.rng).copy_after(stream.warm_up)
            is_natural = sample.find_copies().is_natural
            # Where rows repeat by nature, a key would hide a cell of the input.
            if len(is_natural) < len(sample) and is_natural.all():
                return replace(task, max_key=0.0), batch
        return task, batch[~is_held_out]

    def _warm_up(
        self, task: TaskModel, stream: TaskStream, new: ScaledBatch
    ) -> tuple[TaskModel, TaskStream, tuple[float, ...]]:
        """Train on a stream's first rows, and choose directions once they suffice."""
        scaled = replace(new, batch=new.batch.copy_after(stream.warm_up))
        rows = self.rng.integers(len(scaled), size=WARM_UP_REPEATS * len(new))
        task, result = self._run_epoch(task, scaled, rows, stream.optimizer)
        if len(scaled) < self._n_warm_up_rows:
            return task, TaskStream(result.state, scaled.batch), result.losses
        task = self._choose_directions(task, scaled, scaled[-PROBE_ROWS:])
        rows = self.rng.integers(len(scaled), size=2 * len(scaled))
        task, result = self._run_epoch(task, scaled, rows)
        return task, TaskStream(result.state), result.losses

    def _follow_input_shift(
        self, task: TaskModel, stream: TaskStream, scaled: ScaledBatch
    ) -> tuple[TaskModel, TaskStream]:
        """Make the input layer dense once recent rows lie outside its directions."""
        if self.rng.random() * _CHECK_INTERVAL >= max(len(scaled), _CHECK_ROWS):
            return task, stream
        residual = self._measure_residual(task, scaled.sample(_CHECK_ROWS, self.rng))
        step = min(len(scaled) / _CHECK_ROWS, 1) / 2
        residual = step * residual + (1 - step) * stream.residual_fraction
        if residual <= MAX_RESIDUAL_FRACTION:
            return task, replace(stream, residual_fraction=residual)
        stream = replace(stream, optimizer=OptimizerState(), residual_fraction=0.0)
        return self._make_input_dense(task), stream

    def _train_with_rehearsal(
        self, task: TaskModel, stream: TaskStream, scaled: ScaledBatch
    ) -> tuple[TaskModel, TaskStream]:
        if len(scaled) > _REPLAY_ROWS:
            scaled = scaled[self.rng.permutation(len(scaled))]
        state, recent, loss = stream.optimizer, stream.recent_frequencies, 0.0
        for block in scaled.batch.iter_blocks(_REPLAY_ROWS):
            batch, offsets, recent, is_skewed = add_rehearsed_rows(
                task, recent, block, self.memory, self.rng
            )
            n_steps = max(
                len(batch) // self.schedule.batch_size // 2, _MIN_AVERAGE_STEPS
            )
            task, result = self._run_epoch(
                task,
                replace(scaled, batch=batch),
                np.arange(len(batch)),
                state,
                offsets,
                n_steps if is_skewed else None,
            )
            state = result.state
            loss += result.losses[0] * len(block) / len(scaled)
        return task, replace(
            stream, optimizer=state, recent_frequencies=recent, loss=loss
        )
