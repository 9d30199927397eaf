"""The validation set: a sample of each class's rows, and the stream's latest rows.

A row's key comes from its content, so its copies are all in the sample or all in the
clusters. Rows that arrive together may still be near copies, as in one visit or one
hour. The latest rows have no such neighbors in the clusters, and so reveal that.
"""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

import numpy as np

from .._base.batch import LabeledBatch
from .._base.record import Record
from .groups import add_counts, rank_within_groups

#: Only rows with a lower key are sampled.
MAX_KEY = 0.25
# The latest rows are at most these fractions of the stream, of their class, and of the
# capacity.
_LATEST_STREAM_FRACTION, _LATEST_FRACTION = 1 / 8, 1 / 4


_MIN_LATEST_ROWS = 16
_MIN_EXCESS = 4  # in standard errors


def compute_keys(batch: LabeledBatch) -> np.ndarray:
    """Give each row a number from 0 to 1, which is the same for all its copies.

    Natural copies are independent samples, so they get random keys. So do different
    rows that only rounding gives the same hash.
    """
    hashes = batch.compute_hashes()
    keys: np.ndarray = (hashes >> 11) / 2**53
    if len(np.unique(hashes)) < len(hashes):
        first, groups, _, is_natural = batch.find_copies()
        labeled: np.ndarray = hashes + batch.class_indices.astype(np.uint64)
        _, ties, counts = np.unique(labeled[first], False, True, True)
        is_random = (is_natural | (counts[ties] > 1))[groups]
        keys[is_random] = np.random.default_rng(hashes.sum()).random(is_random.sum())
    return keys


@dataclass(frozen=True, eq=False)
class RowSample(Record, saved_as="Sample"):
    """The rows of lowest key. Classes get equal capacity, as far as they fill it."""

    batch: LabeledBatch
    keys: np.ndarray

    @classmethod
    def empty(cls, n_features: int, dtype: np.dtype) -> Self:
        return cls(LabeledBatch.empty(n_features, dtype), np.empty(0))

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def sampled(self) -> LabeledBatch:
        """The rows that are kept for their keys, and not just for being the latest."""
        return self.batch[np.isfinite(self.keys)]

    def keep_latest(self, new: LabeledBatch, size: int) -> tuple[Self, LabeledBatch]:
        """Keep only the latest `size` rows, keyed by age; also return the others."""
        keys = np.append(self.keys, -1.0 * new.times)
        is_kept = np.arange(len(keys)) >= len(keys) - size
        kept = type(self)(self._gather(new, is_kept), keys[is_kept])
        return kept, self._gather(new, ~is_kept)

    def hold_out(
        self, new: LabeledBatch, keys: np.ndarray, size: int, n_clustered: np.ndarray
    ) -> tuple[Self, LabeledBatch]:
        """Keep up to `size` sampled and latest rows; also return those left out.

        `n_clustered` counts each class's rows that were left out earlier. Copies in the
        sample are merged, and the latest rows that are outside it get infinite keys.
        """
        old, keys = self.batch, np.append(self.keys, keys)
        classes = np.append(old.class_indices, new.class_indices)
        times = np.append(old.times, new.times)
        weights = self._merge_copies(new, keys)
        is_distinct = weights > 0
        n_rows = add_counts(n_clustered, np.bincount(classes[is_distinct]))

        n_latest = int(_LATEST_FRACTION * size)
        keys[(keys >= MAX_KEY) | ~is_distinct] = np.inf
        # Each class leaves some rows to its clusters.
        is_sampled = _select_lowest(keys, classes, size - n_latest, (n_rows - 1) // 2)
        n_latest = min(n_latest, int(_LATEST_STREAM_FRACTION * n_rows.sum()))
        latest = np.flatnonzero(is_distinct)[np.argsort(-times[is_distinct])[:n_latest]]
        ranks = rank_within_groups(classes[latest]) + 1
        is_kept = is_sampled.copy()
        is_kept[latest[ranks <= _LATEST_FRACTION * n_rows[classes[latest]]]] = True
        kept, rejected = (
            replace(self._gather(new, mask), weights=weights[mask])
            for mask in (is_kept, is_distinct & ~is_kept)
        )
        return type(self)(kept, np.where(is_sampled, keys, np.inf)[is_kept]), rejected

    def draw_earlier(self, extra: LabeledBatch, size: int) -> LabeledBatch:
        """Return up to `size` distinct shuffled rows, none among its class's latest.

        Rows of `extra` make up for a sample that is too small.
        """
        classes, times = self.batch.class_indices, self.batch.times
        starts, is_latest = (
            np.full(classes.max(initial=0) + 1, np.inf),
            np.isinf(self.keys),
        )
        np.minimum.at(starts, classes[is_latest], times[is_latest])
        earlier, rng = np.flatnonzero(times < starts[classes]), np.random.default_rng(0)
        added = rng.permutation(len(extra))[: max(size - len(earlier), 0)]
        batch = LabeledBatch.concatenate(
            [self.batch[rng.permutation(earlier)[:size]], extra[added]]
        )
        return batch[batch.find_copies().first_indices]

    def relabel(self, new_indices: np.ndarray) -> Self:
        is_kept = new_indices[self.batch.class_indices] >= 0
        return type(self)(self.batch.relabel(new_indices), self.keys[is_kept])

    def _merge_copies(self, new: LabeledBatch, keys: np.ndarray) -> np.ndarray:
        """Return the weights of the old and `new` rows, with 0 for a merged copy."""
        weights = np.append(self.batch.weights, new.weights)
        _, ties, counts = np.unique(keys, False, True, True)
        if (is_tied := (counts[ties] > 1) & (keys < MAX_KEY)).any():
            copies, indices = (
                self._gather(new, is_tied).find_copies(),
                is_tied.nonzero()[0],
            )
            weights[indices] = 0
            weights[indices[copies.first_indices]] = copies.weights
        return weights

    def _gather(self, new: LabeledBatch, mask: np.ndarray) -> LabeledBatch:
        """Select from the old rows followed by the `new`, copying each row once."""
        old, dtype = self.batch, np.result_type(self.batch.rows, new.rows)
        rows = np.empty((np.count_nonzero(mask), old.n_features), dtype)
        first, second = mask[: len(old)].nonzero()[0], mask[len(old) :].nonzero()[0]
        old.rows.astype(dtype, copy=False).take(first, 0, rows[: len(first)], "clip")
        new.rows.astype(dtype, copy=False).take(second, 0, rows[len(first) :], "clip")
        fields = attrgetter("class_indices", "weights", "arrivals")
        others = (np.concatenate(pair)[mask] for pair in zip(fields(old), fields(new)))
        return LabeledBatch(rows, *others)


def _select_lowest(
    keys: np.ndarray, groups: np.ndarray, size: int, limits: np.ndarray
) -> np.ndarray:
    """Mark `size` finite keys: each group's lowest in turn, up to its limit."""
    order = np.argsort(keys, kind="stable")[: np.isfinite(keys).sum()]
    ranks = rank_within_groups(groups[order])
    is_allowed = ranks < limits[groups[order]]
    order, ranks = order[is_allowed], ranks[is_allowed]
    is_selected = np.zeros(len(keys), dtype=bool)
    is_selected[order[np.argsort(ranks, kind="stable")[:size]]] = True
    return is_selected


def reweight_classes(batch: LabeledBatch, totals: np.ndarray) -> np.ndarray:
    """Return row weights that add up, for each class, to its entry in `totals`."""
    classes = batch.class_indices
    sums: np.ndarray = np.bincount(classes, batch.weights)
    return totals[classes] * (batch.weights / sums[classes])


def are_rows_dependent(
    sampled: LabeledBatch,
    distances: np.ndarray,
    latest: LabeledBatch,
    latest_distances: np.ndarray,
) -> bool:
    """Tell whether the `latest` rows are clearly farther from the clusters.

    They are compared with the `sampled` rows of their classes, on log distances.
    """
    n_classes = 1 + max(each.class_indices.max(initial=0) for each in (sampled, latest))
    sizes = np.bincount(sampled.class_indices, minlength=n_classes)
    means = np.bincount(sampled.class_indices, distances, n_classes) / sizes.clip(1)
    is_used = sizes[latest.class_indices] > 1
    if len(classes := latest.class_indices[is_used]) < _MIN_LATEST_ROWS:
        return False
    excess: np.ndarray = latest_distances[is_used] - means[classes]
    # The classes' means have errors too.
    ratios: np.ndarray = np.bincount(classes, minlength=n_classes) / sizes.clip(1)
    variance = excess.var() * (1 + ratios[classes].mean()) / len(classes)
    return bool(excess.mean() > _MIN_EXCESS * variance**0.5)
