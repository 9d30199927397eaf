"""Rows with the class index and the weight of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from .blocks import to_array
from .hashing import hash_rows
from .record import Record
from .validation import Rows, get_float_dtype, to_dense

type Selector = np.ndarray | slice

_MAX_BLOCK_VALUES = 2**22
_MAX_REPEATED_ROWS, _MAX_COMPARED_ROWS = 2**15, 256
_MIN_EXPECTED_COPIES, _MIN_FREQUENT_FRACTION = 0.05, 0.02


class Copies(NamedTuple):
    """A batch's distinct rows."""

    first_indices: np.ndarray  # (n_distinct,)
    groups: np.ndarray  # (n_rows,), each row's index among the distinct ones
    weights: np.ndarray  # (n_distinct,), summed over the copies
    #: Whether a row is frequent, or its features have so few values that copies occur
    #: by chance. Other copies, such as those of a second epoch, are not new samples.
    is_natural: np.ndarray


@dataclass(frozen=True, eq=False)
class LabeledBatch(Record, saved_as="LabeledBatch"):
    """Dense or CSR rows, each with a class index and a non-negative weight.

    A batch with `row_indices` is a view: it stands for ``source[row_indices]``, and
    indexing it copies no rows. `source` may be the caller's array, so state holds
    only batches that went through `copy_dense`, or that were copied otherwise.
    """

    source: Rows
    class_indices: np.ndarray  # (n_rows,)
    weights: np.ndarray  # (n_rows,)
    #: Of shape (n_rows, 2), where the order of arrival matters: the number of rows that
    #: came before each row, and before its batch.
    arrivals: np.ndarray | None = None
    row_indices: np.ndarray | None = None

    @classmethod
    def empty(cls, n_features: int, dtype: DTypeLike = np.float64) -> Self:
        rows, indices = np.empty((0, n_features), dtype), np.empty(0, np.intp)
        return cls(rows, indices, np.empty(0), np.empty((0, 2), np.intp))

    @classmethod
    def view(cls, rows: Rows, class_indices: np.ndarray, weights: np.ndarray) -> Self:
        return cls(rows, class_indices, weights, None, np.arange(len(class_indices)))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join at least one batch. A single non-empty one is returned as it is."""
        parts = [batch for batch in batches if len(batch.weights)] or batches[:1]
        if len(parts) == 1:
            return parts[0]
        is_dense = isinstance(parts[0].source, np.ndarray)
        stack = np.concatenate if is_dense else sparse.vstack
        arrivals = [part.arrivals for part in parts if part.arrivals is not None]
        return cls(
            stack([part.rows for part in parts]),
            np.concatenate([part.class_indices for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.concatenate(arrivals) if len(arrivals) == len(parts) else None,
        )

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, selector: Selector) -> Self:
        is_view = self.row_indices is not None
        return type(self)(
            self.source if is_view else self.source[selector],
            self.class_indices[selector],
            self.weights[selector],
            None if self.arrivals is None else self.arrivals[selector],
            None if self.row_indices is None else self.row_indices[selector],
        )

    @property
    def rows(self) -> Rows:
        indices = self.row_indices
        return self.source if indices is None else self.source[indices]

    @property
    def n_features(self) -> int:
        return self.source.shape[1]

    @property
    def times(self) -> np.ndarray:
        """The number of rows that came before each row."""
        assert self.arrivals is not None
        return self.arrivals[:, 0]

    @property
    def batch_times(self) -> np.ndarray:
        """The number of rows that could have been learned when each was predicted."""
        assert self.arrivals is not None
        return self.arrivals[:, 1]

    def copy_rows(self, selector: Selector = slice(None)) -> np.ndarray:
        """Return the selected rows as a new dense array of floats."""
        indices = np.arange(len(self)) if self.row_indices is None else self.row_indices
        return to_dense(self.source[indices[selector]], get_float_dtype(self.source))

    def copy_dense(self, dtype: DTypeLike | None = None) -> Self:
        """Return a batch that owns its rows; by default float32 stays float32."""
        dtype = dtype or get_float_dtype(self.source)
        rows = to_array(self.rows).astype(dtype, order="C")
        return type(self)(rows, self.class_indices, self.weights, self.arrivals)

    def copy_after(self, earlier: Self | None) -> Self:
        """Return the rows of `earlier`, which owns them, and then a copy of these."""
        copied = self.copy_dense()
        return copied if earlier is None else self.concatenate([earlier, copied])

    def drop_zero_weights(self) -> Self:
        return self if self.weights.all() else self[np.flatnonzero(self.weights)]

    def scale_weights(self, factors: np.ndarray | float) -> Self:
        weights = self.weights * factors
        return type(self)(
            self.source, self.class_indices, weights, self.arrivals, self.row_indices
        )

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map each class index through `new_indices`; -1 drops the class's rows."""
        class_indices = new_indices[self.class_indices]
        return replace(self, class_indices=class_indices)[class_indices >= 0]

    def sample(self, max_rows: int, rng: np.random.Generator) -> Self:
        """Draw a block of rows without replacement, or return all if they are fewer."""
        size = self._get_block_size(max_rows)
        return self if len(self) <= size else self[rng.choice(len(self), size, False)]

    def iter_blocks(self, max_rows: int) -> Iterator[Self]:
        size = self._get_block_size(max_rows)
        return (self[start : start + size] for start in range(0, len(self), size))

    def compute_hashes(self, dtype: DTypeLike = np.float32) -> np.ndarray:
        """Hash each row; by default, rounding as in a text file changes no hash."""
        blocks = self.iter_blocks(_MAX_REPEATED_ROWS)
        hashes = (hash_rows(to_array(block.rows), dtype) for block in blocks)
        return np.concatenate([np.empty(0, np.uint64), *hashes])

    def find_copies(self) -> Copies:
        """Group the rows that have the same values and class."""
        hashes = self.compute_hashes(get_float_dtype(self.source))
        hashes += self.class_indices.astype(np.uint64)
        _, first, groups = np.unique(hashes, True, True)
        weights = np.bincount(groups, self.weights)
        is_natural = weights > _MIN_FREQUENT_FRACTION * weights.sum()
        rows = self.copy_rows(first[:_MAX_COMPARED_ROWS])
        is_natural |= len(first) * _estimate_copy_rate(rows) > _MIN_EXPECTED_COPIES
        return Copies(first, groups, weights, is_natural)

    def canonicalize(self) -> Self:
        """Sort the rows by their content, and merge copies into weights.

        Training then depends neither on the rows' order nor on whether a row was
        repeated or weighted, whatever random draws it makes. Rows whose copies are
        natural are repeated by their weights instead, up to a bound.
        """
        if not self.weights.any():
            return self
        first, _, weights, is_natural = self.find_copies()
        factor = min(self._get_block_size(_MAX_REPEATED_ROWS) / weights.sum(), 1)
        repeats: np.ndarray = factor * weights * is_natural
        counts = np.maximum(repeats + 1e-6, 1).astype(np.intp)
        order = np.argsort(self.compute_hashes()[first], kind="stable")
        order = order.repeat(counts[order])
        return replace(self[first[order]], weights=(weights / counts)[order])

    def _get_block_size(self, max_rows: int) -> int:
        """Return how many rows to make dense at a time, in bounded memory."""
        return min(max_rows, max(64, _MAX_BLOCK_VALUES // self.n_features))


def _estimate_copy_rate(rows: np.ndarray) -> float:
    """Return the probability that two rows are equal, if features are independent."""
    ordered, indices = np.sort(rows, axis=0), np.arange(len(rows))[:, None]
    is_new_value: np.ndarray = ordered > np.roll(ordered, 1, axis=0)
    n_earlier: np.ndarray = indices - np.maximum.accumulate(indices * is_new_value)
    n_equal_pairs: np.ndarray = 2 * n_earlier.sum(axis=0) + len(rows)
    return float(np.prod(n_equal_pairs / len(rows) ** 2))
