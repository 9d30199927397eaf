"""When the mixture's rows are flushed to its clusters, and when it is refitted.

Learning only buffers rows, and flushes them when the buffer is full. A reader uses a
view that has the buffered rows up to the last checkpoint in its clusters, and counts
each later row as a cluster of its own. Checkpoints and refits are due by row counts
alone, and computed only when read. So a pass with no reads pays for one of each, and
reading changes no result.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np

from .._base import Rows, get_float_dtype, to_dense
from .._base.batch import LabeledBatch
from .._base.blocks import to_array
from .._base.buffer import EMPTY_BUFFER, RowBuffer
from .._base.record import Deferred, Record, resolve_deferred
from .calibration import Calibration
from .checkpoint import Checkpoint, Snapshot
from .groups import add_counts
from .mixture import Mixture, MixtureConfig
from .network import NetworkConfig
from .prototypes import PrototypeIndex, Prototypes
from .refit import add_network
from .scorer import BaseModels, Scorer

#: Fits a calibration to a mixture whose clusters lack its validation rows.
type Refit = Callable[[Mixture], Calibration]

#: The buffer holds fewer rows than this, and fewer still if they have many features.
MAX_BUFFERED_ROWS = 2048
_MAX_BUFFERED_VALUES = 1_650_000
# A checkpoint is due when a class has grown by this fraction.
_CHECKPOINT_GROWTH = 1 / 4
# A refit is due when this fraction of the classes have grown, when those that have
# doubled hold this fraction of the rows, or after so many half-lives.
_REFIT_CLASS_FRACTION, _REFIT_ROW_FRACTION, _REFIT_HALFLIVES = 1 / 16, 1 / 128, 2
# The factors on those intervals for large batches, and for costly or drifting rows.
_LARGE_BATCH_ROWS, _LARGE_BATCH_INTERVAL, _SHORT_INTERVAL = 100, 1 / 8, 1 / 2
# Fewer rows than this serve as well singly, unless they double their class.
_MIN_CHECKPOINT_ROWS = 8
_MAX_PARTS = 128


@dataclass(frozen=True, eq=False)
class MixtureStream(Record, saved_as="MixtureStream"):
    """A classifier from online clusters, in class indices."""

    checkpoint: Checkpoint
    later: RowBuffer[LabeledBatch]  # the rows since the checkpoint
    n_rows: np.ndarray  # (n_classes,)
    clock: int = 0  # counts the rows, dropped ones too
    n_batches: int = 0

    @classmethod
    def empty(cls, config: MixtureConfig, n_features: int, dtype: Any) -> Self:
        mixture, counts = Mixture.empty(config, n_features, dtype), np.empty(0, np.intp)
        calibration = Calibration.from_defaults(mixture)
        checkpoint = Checkpoint(Snapshot(mixture), counts, calibration, counts)
        return cls(checkpoint, EMPTY_BUFFER, counts)

    @property
    def mixture(self) -> Mixture:
        """All that has been flushed."""
        return self.checkpoint.snapshot.mixture

    @property
    def buffer(self) -> RowBuffer[LabeledBatch]:
        """All that has not."""
        return self.checkpoint.snapshot.buffer + self.later

    @property
    def scorer(self) -> Scorer:
        return self.checkpoint.scorer

    @cached_property
    def complete_scorer(self) -> Scorer:
        """`scorer`, with the rows since the checkpoint in its clusters too."""
        if not self.later:
            return self.scorer
        return Scorer(
            Snapshot(self.mixture, self.buffer).for_prediction, self.scorer.calibration
        )

    @property
    def capacity(self) -> int:
        n_features = len(self.mixture.scaler.scale)
        return min(MAX_BUFFERED_ROWS, max(_MAX_BUFFERED_VALUES // n_features, 64))

    @property
    def n_free_rows(self) -> int:
        return (
            self.capacity - self.checkpoint.snapshot.buffer.n_rows - self.later.n_rows
        )

    @property
    def is_flush_due(self) -> bool:
        """With no validation rows allowed, no buffered row may outlive a call."""
        return self.n_free_rows <= 0 or not self.mixture.config.max_held_out

    def learn(self, batch: LabeledBatch) -> Self:
        """Add a batch whose weights are all positive. `schedule` must follow."""
        stream = self
        for part in self.split(batch):
            stream = stream.append(part, self.clock)
            if stream.is_flush_due:
                stream = stream.flush()
        return stream

    def split(self, batch: LabeledBatch) -> Iterator[LabeledBatch]:
        """Cut a batch where the buffer will be full."""
        start, stop = 0, max(self.n_free_rows, 1)
        if len(batch) <= stop:
            yield batch
            return
        while start < len(batch):
            yield batch[start:stop]
            start, stop = stop, stop + self.capacity

    def append(self, part: LabeledBatch, batch_time: int) -> Self:
        """Buffer a copy of rows from the batch that began at `batch_time`."""
        rows = to_array(part.rows).astype(get_float_dtype(part.source), order="C")
        n_rows, arrivals = len(rows), np.array([[self.clock, batch_time]])
        if n_rows > 1:
            arrivals = arrivals.repeat(n_rows, axis=0)
            arrivals[:, 0] += np.arange(n_rows)
        owned = LabeledBatch(rows, part.class_indices, part.weights, arrivals)
        later = self.later.extend((owned,), n_rows)
        if len(later.parts) > _MAX_PARTS:
            later = later.compact(LabeledBatch.concatenate)
        return type(self)(
            self.checkpoint,
            later,
            add_counts(self.n_rows, np.bincount(part.class_indices)),
            self.clock + n_rows,
            self.n_batches + (batch_time == self.clock),
        )

    def flush(self) -> Self:
        """Move every buffered row to the clusters or the validation set."""
        batch = Snapshot(self.mixture, self.buffer).batch
        mixture = self.mixture.learn(batch, growing=self.n_free_rows <= 0)
        return self._with_snapshot(Snapshot(mixture))

    def schedule(
        self, class_indices: np.ndarray, refit: Callable[[], Refit | None]
    ) -> Self:
        """Set a checkpoint and defer a refit, if due after a batch of these classes."""
        stream = self
        if self.later and self._is_checkpoint_due(class_indices):
            stream = self._with_snapshot(Snapshot(self.mixture, self.buffer))
        if stream.later.n_rows < len(class_indices) and stream._is_refit_due():
            return stream.refresh(refit())
        return stream

    def refresh(self, refit: Refit | None) -> Self:
        """Set a checkpoint now, and defer a refit; None keeps the calibration."""
        stream = (
            self._with_snapshot(Snapshot(self.mixture, self.buffer))
            if self.later
            else self
        )
        snapshot = stream.checkpoint.snapshot
        calibration = stream.checkpoint.calibration
        if refit is not None:
            calibration = Deferred(lambda: refit(snapshot.for_validation))
        return replace(
            stream,
            checkpoint=Checkpoint(snapshot, self.n_rows, calibration, self.n_rows),
        )

    def complete_migration(self, config: NetworkConfig, refit: Refit | None) -> Self:
        """Defer the training that a stream from an older saved format lacks."""
        checkpoint = self.checkpoint
        snapshot, calibration = checkpoint.snapshot, checkpoint.calibration
        if calibration is None:
            defaults = replace(
                checkpoint, calibration=Calibration.from_defaults(self.mixture)
            )
            return replace(self, checkpoint=defaults).refresh(refit)
        fitted = resolve_deferred(calibration)
        if refit is None or "network" in fitted.final.weights:
            return self
        deferred = Deferred(
            lambda: add_network(snapshot.for_prediction, fitted, config)
        )
        return replace(self, checkpoint=replace(checkpoint, calibration=deferred))

    def with_max_held_out(self, max_held_out: int) -> Self:
        """Change the limit on validation rows, which applies from the next flush on."""
        if self.mixture.config.max_held_out == max_held_out:
            return self
        config = replace(self.mixture.config, max_held_out=int(max_held_out))
        return self._with_snapshot(
            Snapshot(replace(self.mixture, config=config), self.buffer)
        )

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map class indices; -1 drops a class. `refresh` must follow."""
        buffer = RowBuffer.from_parts(
            part.relabel(new_indices) for part in self.buffer.parts
        )
        return self._restart(self.mixture.relabel(new_indices), buffer)

    def merge(self, other: Self, class_indices: np.ndarray) -> Self:
        """Add `other`, whose classes have these indices here. `refresh` must follow."""
        stream = self._restart(
            self.mixture.merge(other.mixture, class_indices), self.buffer
        )
        stream = replace(stream, clock=self.clock + other.clock - len(other.buffer))
        if not other.buffer:
            return stream
        # Buffered rows stay rows, since clusters of a few would be coarse.
        return stream.learn(
            LabeledBatch.concatenate(other.buffer.parts).relabel(class_indices)
        )

    def compute_logits(
        self, X: Rows, n_active: int, base_models: BaseModels
    ) -> np.ndarray:
        """Return unnormalized log-probabilities, of shape (n_rows, n_classes)."""
        compute = self.checkpoint.predictor.compute_logits
        if X.shape[0] == 1:  # a stream of single rows cannot afford the loop
            rows = to_dense(X, get_float_dtype(X))
            return compute(rows, self._prototypes, n_active, base_models).T
        blocks = self.iter_blocks(X)
        return np.concatenate(
            [
                compute(rows, self._prototypes, n_active, base_models).T
                for rows in blocks
            ]
        )

    def compute_normality(self, X: Rows) -> np.ndarray:
        """Return a score for each row, which is higher the nearer a cluster is."""
        compute = partial(
            self.checkpoint.predictor.compute_normality, prototypes=self._prototypes
        )
        return np.concatenate([np.empty(0), *map(compute, self.iter_blocks(X))])

    def iter_blocks(self, X: Rows) -> Iterator[np.ndarray]:
        """Yield dense rows, as many at a time as the scorer should get."""
        size = self.scorer.block_rows
        for start in range(0, X.shape[0], size):
            yield to_dense(X[start : start + size], get_float_dtype(X))

    def _with_snapshot(self, snapshot: Snapshot) -> Self:
        checkpoint = replace(self.checkpoint, snapshot=snapshot, n_rows=self.n_rows)
        return replace(self, checkpoint=checkpoint, later=EMPTY_BUFFER)

    def _restart(self, mixture: Mixture, buffer: RowBuffer[LabeledBatch]) -> Self:
        counts = (np.bincount(part.class_indices) for part in buffer.parts)
        n_rows = reduce(add_counts, counts, mixture.n_rows)
        calibration = Calibration.from_defaults(mixture)
        checkpoint = Checkpoint(
            Snapshot(mixture, buffer), n_rows, calibration, 0 * n_rows
        )
        return type(self)(checkpoint, EMPTY_BUFFER, n_rows, self.clock, self.n_batches)

    @property
    def _interval(self) -> float:
        """Nobody reads within a batch, so large batches can afford fresher views.

        So can rows of many features, which take long anyway, and drift requires them.
        """
        mixture = self.checkpoint.snapshot.mixture
        if mixture.clusters.bases or mixture.config.halflife:
            return _SHORT_INTERVAL
        is_large = self.clock >= _LARGE_BATCH_ROWS * self.n_batches
        return _LARGE_BATCH_INTERVAL if is_large else 1

    def _is_checkpoint_due(self, class_indices: np.ndarray) -> bool:
        counts, halflife = self.checkpoint.n_rows, self.mixture.config.halflife
        if len(self.n_rows) > len(counts):
            return True
        if halflife and self.later.n_rows > max(halflife, _MIN_CHECKPOINT_ROWS):
            return True
        before: np.ndarray = counts[class_indices]
        limits: np.ndarray = np.maximum(
            self._interval * _CHECKPOINT_GROWTH * before, _MIN_CHECKPOINT_ROWS
        )
        return bool(
            np.count_nonzero(
                self.n_rows[class_indices] - before > np.minimum(limits, before)
            )
        )

    def _is_refit_due(self) -> bool:
        counts, halflife = self.checkpoint.n_rows, self.mixture.config.halflife
        before = add_counts(self.checkpoint.n_rows_at_refit, 0 * counts)
        growth = 1 + max(self._interval**2, _LARGE_BATCH_INTERVAL)
        has_grown = counts > growth * before
        return bool(
            np.count_nonzero(has_grown)
            >= _REFIT_CLASS_FRACTION * np.count_nonzero(counts)
            or counts @ (counts > 2 * before) >= _REFIT_ROW_FRACTION * counts.sum()
            or (halflife and (counts - before).sum() >= _REFIT_HALFLIVES * halflife)
        )

    @cached_property
    def _prototypes(self) -> Prototypes:
        """The cluster means, the validation rows if they are recent, and `later`.

        Reads along a stream prepare each row once, in an index that one owns at a time.
        """
        scorer, cache = self.scorer, self.checkpoint.cache
        indexed, index = cache.pop("index", (EMPTY_BUFFER, None))
        parts = self.later.get_parts_after(indexed)
        if index is None or parts is None:
            recent = (
                [scorer.mixture.validation.batch] if scorer.calibration.recent else []
            )
            capacity = sum(map(len, recent)) + max(self.capacity, self.later.n_rows)
            index = PrototypeIndex(
                scorer.clusters, scorer.embed(scorer.clusters.means), capacity
            )
            parts = (*recent, *self.later.parts)
        for part in parts:
            index.append(
                part, prepared := scorer.prepare(part.rows), scorer.embed(prepared)
            )
        prototypes = index.get_prototypes()
        cache["index"] = self.later, index
        return prototypes
