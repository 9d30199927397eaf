"""The state of PCP: shared weights stored as blocks, each belonging to one task.

A hidden layer's shared weights are the sum over tasks of ``Q_k @ B_k``, where the
columns of all the ``Q_k`` are orthonormal. Training only its own ``B_k``, a task moves
the weights orthogonally to every earlier task's directions. That is equation (8) of the
paper with no projector to multiply by, and it leaves the earlier blocks bit for bit.
"""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from .._base.batch import LabeledBatch
from .._base.record import Record
from .._nn import Block, Network, OptimizerState
from .._tasks import InputScaler

# A task that has had no rows for this long releases what only training needs.
_IDLE_ROWS = 4096
_MAX_ACCURATE_LOSS = 0.4


@dataclass(frozen=True, eq=False)
class TaskStream(Record, saved_as="TaskStream"):
    """The state of a task's training between two batches."""

    optimizer: OptimizerState
    warm_up: LabeledBatch | None = None  # the rows, until they suffice for directions
    residual_fraction: float = 0.0  # of recent inputs, outside those directions
    seen_at: int = 0
    recent_frequencies: np.ndarray | None = None  # (n_outputs,)
    loss: float = np.inf


@dataclass(frozen=True, eq=False)
class TaskModel(Record, saved_as="TaskModel"):
    """One task's part of the model.

    In each hidden layer of `network`, the first `n_shared` directions are the task's
    block of the shared weights, and the others are private. A layer without a basis is
    dense and private. `n_shared` is None until directions are chosen.
    """

    scaler: InputScaler
    network: Network
    dependencies: tuple[int, ...]  # the tasks whose blocks it adds to its own
    totals: np.ndarray  # (n_outputs,), the weight of each output's rows
    #: The network's weight among its labels without an id, besides the fitted one.
    ensemble_weight: float = 0.0
    n_shared: tuple[int, ...] | None = None
    #: The blocks that other tasks read, once this one has resumed on a private copy.
    frozen_blocks: dict[int, Block] | None = None
    #: The network has not trained on rows with lower keys than this.
    max_key: float = 0.0

    @cached_property
    def shared_blocks(self) -> dict[int, Block]:
        """The task's block of the shared weights, in each layer where it has one."""
        if self.frozen_blocks is not None:
            return self.frozen_blocks
        bases, coefs = self.network.bases, self.network.coefs
        return {
            layer: Block(basis[:, :n], coefs[layer][:n])
            for layer, (basis, n) in enumerate(zip(bases, self.n_shared or ()))
            if basis is not None and n
        }

    @property
    def n_parameters(self) -> int:
        arrays = [*self.network.bases, *self.network.parameters]
        n_frozen = sum(
            block.n_parameters for block in (self.frozen_blocks or {}).values()
        )
        return n_frozen + sum(array.size for array in arrays if array is not None)


@dataclass(frozen=True, eq=False)
class SharedModel(Record, saved_as="SharedModel"):
    """Every task's part, and the streams of the tasks that have had rows lately.

    `dropped` keeps, under negative keys, dropped tasks' blocks that others read.
    """

    sizes: tuple[int, ...]
    tasks: tuple[TaskModel, ...] = ()
    streams: dict[int, TaskStream] = field(default_factory=dict)
    n_rows: int = 0
    dropped: dict[int, dict[int, Block]] = field(default_factory=dict)

    @property
    def block_owners(self) -> tuple[int, ...]:
        """The tasks that hold a shared block in some layer."""
        own = (index for index, task in enumerate(self.tasks) if task.shared_blocks)
        return (*self.dropped, *own)

    @property
    def has_accurate_stream(self) -> bool:
        """Whether one network has all labels, and gets most of their rows right."""
        stream = self.streams.get(0) if len(self.tasks) == 1 else None
        return stream is not None and stream.loss < _MAX_ACCURATE_LOSS

    @property
    def n_parameters(self) -> int:
        blocks = [
            block for layers in self.dropped.values() for block in layers.values()
        ]
        own = sum(task.n_parameters for task in self.tasks)
        return own + sum(block.n_parameters for block in blocks)

    def join_blocks(self, layer: int, owners: Iterable[int]) -> Block:
        """Join the shared blocks that the tasks `owners` have in a hidden layer."""
        n_in, n_out = self.sizes[layer : layer + 2]
        bases = [np.empty((0, n_in), np.float32)]
        coefs = [np.empty((0, n_out), np.float32)]
        for index in owners:
            shared_blocks = (
                self.dropped[index] if index < 0 else self.tasks[index].shared_blocks
            )
            if (block := shared_blocks.get(layer)) is not None:
                bases.append(cast(np.ndarray, block.basis).T)
                coefs.append(block.coefs)
        # A fixed layout: BLAS rounds differently for another, as after loading.
        basis = np.asfortranarray(np.concatenate(bases).T)
        return Block(basis, np.ascontiguousarray(np.concatenate(coefs)))

    def get_used_directions(self) -> list[np.ndarray]:
        """Return each hidden layer's shared directions, as rows."""
        layers = range(len(self.sizes) - 1)
        blocks = (self.join_blocks(layer, self.block_owners) for layer in layers)
        return [cast(np.ndarray, block.basis).T for block in blocks]

    def count_directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Count the shared and the private directions, by task and hidden layer."""
        shared, private = np.zeros((2, len(self.tasks), len(self.sizes) - 1), int)
        for index, task in enumerate(self.tasks):
            for layer, block in task.shared_blocks.items():
                shared[index, layer] = len(block.coefs)
            private[index] = [len(coefs) for coefs in task.network.coefs[:-1]]
            if task.frozen_blocks is None:
                private[index] -= shared[index]
        return shared, private

    def assemble_network(self, task: TaskModel, n_rows: int = 0) -> Network:
        """Add to a task's network the blocks that it reads, to run on `n_rows` rows."""
        frozen = {}
        for layer, basis in enumerate(task.network.bases):
            if basis is None or not task.dependencies:
                continue
            block = self.join_blocks(layer, task.dependencies)
            n_in, n_out = self.sizes[layer : layer + 2]
            rank = len(block.coefs)
            saving_by_row = rank * (n_in + n_out) - n_in * n_out
            if n_rows * saving_by_row > n_in * rank * n_out:
                block = Block(None, block.to_dense())
            if rank:
                frozen[layer] = block
        return replace(task.network, frozen=frozen)

    def compute_logits(self, index: int, rows: np.ndarray) -> np.ndarray:
        """Run a task's network on raw rows, in their precision."""
        task = self.tasks[index]
        inputs = task.scaler.transform(rows, rows.dtype)
        return self.assemble_network(task, len(rows)).compute_logits(inputs)

    def reopen_task(self, index: int) -> TaskModel:
        """Return a task, ready to train without changing what other tasks read."""
        task = self.tasks[index]
        if (
            task.shared_blocks
            and task.frozen_blocks is None
            and self._has_dependents(index)
        ):
            return replace(task, frozen_blocks=task.shared_blocks)
        return task

    def _has_dependents(self, index: int) -> bool:
        return any(index in task.dependencies for task in self.tasks)

    def with_task(
        self, index: int, task: TaskModel, stream: TaskStream | None, n_rows: int
    ) -> Self:
        """Store a task that has just learned `n_rows` rows."""
        task = replace(task, network=replace(task.network, frozen={}))
        tasks = [*self.tasks[:index], task, *self.tasks[index + 1 :]]
        now = self.n_rows + n_rows
        streams = {
            other: each for other, each in self.streams.items() if other != index
        }
        if stream is not None:
            streams[index] = replace(stream, seen_at=now)
        model = type(self)(self.sizes, tuple(tasks), streams, now, self.dropped)
        return model.close_idle_streams(now - _IDLE_ROWS)

    def close_idle_streams(self, before: int) -> Self:
        """Release what only training needs, in tasks that have had no rows since."""
        idle = {index for index, each in self.streams.items() if each.seen_at < before}
        if not idle:
            return self
        tasks = tuple(
            replace(task, scaler=task.scaler.fix()) if index in idle else task
            for index, task in enumerate(self.tasks)
        )
        streams = {i: each for i, each in self.streams.items() if i not in idle}
        return replace(self, tasks=tasks, streams=streams)

    def release_rows(self) -> Self:
        """Drop the rows that open streams have buffered for a warm-up or a scale."""
        tasks = list(self.tasks)
        for index in self.streams:
            scaler = replace(tasks[index].scaler, buffer=None)
            tasks[index] = replace(tasks[index], scaler=scaler)
        streams = {i: replace(each, warm_up=None) for i, each in self.streams.items()}
        return replace(self, tasks=tuple(tasks), streams=streams)

    def drop_task(self, index: int) -> Self:
        """Drop a task, except for the shared blocks that other tasks read."""
        key = min(self.dropped, default=0) - 1

        def renumber(other: int) -> int:
            return key if other == index else other - (other > index)

        tasks = tuple(
            replace(task, dependencies=tuple(map(renumber, task.dependencies)))
            for task in (*self.tasks[:index], *self.tasks[index + 1 :])
        )
        read = {other for task in tasks for other in task.dependencies}
        dropped = self.dropped | {key: deepcopy(self.tasks[index].shared_blocks)}
        return type(self)(
            self.sizes,
            tasks,
            {renumber(i): stream for i, stream in self.streams.items() if i != index},
            self.n_rows,
            {other: blocks for other, blocks in dropped.items() if other in read},
        )
