"""Keep a task's network from following its latest rows, by rehearsing earlier ones.

Nothing is stored for this: the rows come from what the mixture has of the task.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._base.batch import LabeledBatch
from .._mixture import MixtureStream
from .._mixture.groups import add_counts
from .._mixture.mixture import Mixture
from .._mixture.sampling import draw_rows
from .._mixture.validation import compute_keys
from .._stats.scaling import OUTLIER_THRESHOLD
from .._tasks import iter_groups
from .model import TaskModel

# Each label's recent frequency is averaged over about this many rows.
_RECENT_ROWS = 256
# A rare label is rehearsed up to this fraction of the uniform frequency.
_RARE_FRACTION = 1 / 2
# The rows rehearsed for each new one: while a task has too few rows to have trained its
# network, and when its recent labels are wholly unlike its earlier ones.
_EARLY_ROWS, _EARLY_REPEATS = 2048, 8
_MIN_SKEWED_REPEATS, _MAX_SKEWED_REPEATS = 4, 96
_MIN_REHEARSED_ROWS, _MAX_DISTINCT_ROWS = 64, 2048
# Above this skew, an average over earlier batches would not know the latest labels.
_MAX_AVERAGED_SKEW = 0.25
# Real rows are better than drawn ones, so clusters count as at most this many rows.
_MAX_CLUSTERED_ROWS = 64
# The prior sample size with which a label takes the variation of the others.
_PRIOR_ROWS = 10


@dataclass(frozen=True)
class Memory:
    """What `stream` has of a task. `pairs` gives each output's class there, or -1."""

    stream: MixtureStream
    pairs: np.ndarray

    def draw(
        self, task: TaskModel, outputs: np.ndarray, rng: np.random.Generator
    ) -> LabeledBatch:
        """Draw a stored row, or one from a cluster, for each of `outputs`.

        Stored rows with a key below the task's `max_key` are left out of the result.
        """
        stream, mixture, pairs = self.stream, self.stream.mixture, self.pairs[outputs]
        parts = (mixture.validation.batch, *stream.buffer.parts)
        classes = np.concatenate([part.class_indices for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        n_stored = np.bincount(classes, minlength=len(stream.n_rows))[pairs]
        n_clustered = add_counts(mixture.clusters.n_rows, 0 * stream.n_rows)[pairs]
        n_rows = n_stored + np.minimum(n_clustered, _MAX_CLUSTERED_ROWS)
        is_real = rng.random(len(pairs)) * n_rows < n_stored
        order = np.argsort(classes, kind="stable")
        chosen = order[
            _draw_indices(classes[order], weights[order], pairs[is_real], rng)
        ]

        dtype = np.result_type(*(part.rows for part in parts))
        rows = np.empty((len(pairs), len(mixture.scaler.scale)), dtype)
        edges, indices = np.cumsum([0, *map(len, parts)]), np.flatnonzero(is_real)
        for part, selector in iter_groups(np.searchsorted(edges, chosen, "right") - 1):
            rows[indices[selector]] = parts[part].rows[chosen[selector] - edges[part]]
        if not is_real.all():
            rows[~is_real] = draw_from_clusters(mixture, pairs[~is_real], rng)
        batch = LabeledBatch.view(rows, outputs, np.ones(len(rows)))
        _, first, inverse = np.unique(chosen, True, True)
        is_kept = ~is_real
        is_kept[indices] = compute_keys(batch[indices[first]])[inverse] >= task.max_key
        rows, pairs = rows[is_kept], pairs[is_kept]
        rows = _add_pooled_noise(
            rows, pairs, stream.n_rows[pairs], task.scaler.columns.scale, rng
        )
        return LabeledBatch(rows, outputs[is_kept], np.ones(len(rows)))


def draw_from_clusters(
    mixture: Mixture, class_indices: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw an unscaled row of each of `class_indices`, which must have clusters."""
    clusters, scaler = mixture.clusters, mixture.scaler
    chosen = _draw_indices(clusters.class_indices, clusters.weights, class_indices, rng)
    counts = np.bincount(chosen, minlength=len(clusters))
    rows = draw_rows(clusters, clusters.covariances, counts, rng)
    rows = rows[np.argsort(np.argsort(chosen))]
    return scaler.center + scaler.scale * np.clip(rows, *scaler.bounds)


def _draw_indices(
    sorted_classes: np.ndarray,
    weights: np.ndarray,
    class_indices: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw by weight an index into `sorted_classes` for each of `class_indices`."""
    starts, stops = np.searchsorted(sorted_classes, [class_indices, class_indices + 1])
    totals: np.ndarray = np.bincount(sorted_classes, weights)[sorted_classes]
    edges = np.append(0, np.cumsum(weights / totals))
    indices = np.searchsorted(edges, edges[starts] + rng.random(len(starts)), "right")
    return np.clip(indices - 1, starts, stops - 1)


@np.errstate(over="ignore", invalid="ignore")
def _add_pooled_noise(
    rows: np.ndarray,
    class_indices: np.ndarray,
    class_sizes: np.ndarray,
    scale: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Add within-class differences to small classes' rows, against overfitting them."""
    order = np.argsort(class_indices, kind="stable")
    if not len(starts := np.flatnonzero(np.diff(class_indices[order]) == 0)):
        return rows
    starts = rng.choice(starts, len(rows))
    differences = rows[order[starts]] - rows[order[starts + 1]]
    factors = np.sqrt(_PRIOR_ROWS / (_PRIOR_ROWS + class_sizes) / 2).astype(rows.dtype)
    # A missing value or a sentinel must not spread to other rows.
    is_ordinary = np.abs(differences) <= OUTLIER_THRESHOLD * scale
    return rows + factors[:, None] * np.where(is_ordinary, differences, 0)


class ReplayBatch(NamedTuple):
    """New and rehearsed rows, and logit offsets that correct for their label skew."""

    batch: LabeledBatch
    offsets: np.ndarray  # (n_outputs,)
    recent_frequencies: np.ndarray  # (n_outputs,)
    is_skewed: bool


def add_rehearsed_rows(
    task: TaskModel,
    recent: np.ndarray | None,
    batch: LabeledBatch,
    memory: Memory,
    rng: np.random.Generator,
) -> ReplayBatch:
    """Add earlier rows to `batch`, as far as the `recent` frequencies lack them."""
    priors, n_new = task.totals / task.totals.sum(), len(batch)
    totals = np.bincount(batch.class_indices, batch.weights, len(priors))
    decay = max(1 - n_new / _RECENT_ROWS, 0)
    recent = decay * (priors if recent is None else recent)
    recent = add_counts(recent, (1 - decay) * totals / totals.sum())

    is_known = (memory.pairs >= 0) & (priors > 0)
    target = is_known * np.maximum(priors, _RARE_FRACTION / len(priors))
    target /= target.sum() or 1
    sampling_error = np.sqrt(target / _RECENT_ROWS).sum() / 2
    skew = max(np.maximum(target - recent, 0).sum() - sampling_error, 0)
    ratio = _EARLY_ROWS / task.scaler.n_rows
    repeats = np.clip(
        _MAX_SKEWED_REPEATS * ratio, _MIN_SKEWED_REPEATS, _MAX_SKEWED_REPEATS
    )
    n_expected = n_new * max(_EARLY_REPEATS * (ratio >= 1), skew * repeats)
    n_rows, frequencies = int(max(n_expected, _MIN_REHEARSED_ROWS)), recent
    if np.count_nonzero(is_known) > 1 and rng.random() * n_rows < n_expected:
        outputs = rng.choice(len(target), min(n_rows, _MAX_DISTINCT_ROWS), p=target)
        if drawn := memory.draw(task, outputs, rng):
            frequencies = (n_new * recent + n_rows * target) / (n_new + n_rows)
            both = drawn.scale_weights(task.scaler.mean_weight).copy_after(
                batch.copy_dense()
            )
            batch = both[
                np.append(np.arange(n_new), n_new + np.arange(n_rows) % len(drawn))
            ]
    offsets = np.log((frequencies + 1e-12) / (priors + 1e-12)).astype(np.float32)
    return ReplayBatch(batch, offsets, recent, skew > _MAX_AVERAGED_SKEW)
