"""Splitting rows into blocks, and concatenating blocks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

#: Dense rows of shape (n_rows, n_features), and optional weights of shape (n_rows,).
type WeightedRows = tuple[np.ndarray, np.ndarray | None]


def to_array(block: Any) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def iter_blocks(
    rows: Any, weights: np.ndarray | None, block_size: int
) -> Iterator[tuple[Any, np.ndarray | None]]:
    """Split dense or CSR `rows`, and their `weights`, into blocks of `block_size`."""
    if 0 < rows.shape[0] <= block_size:
        yield rows, weights  # slicing a sparse matrix is slow
        return
    for start in range(0, rows.shape[0], block_size):
        span = slice(start, start + block_size)
        yield rows[span], None if weights is None else weights[span]


def concatenate_rows(batches: Sequence[WeightedRows]) -> WeightedRows:
    """Copy `batches` into one, with C-ordered float64 rows."""
    rows, weights = zip(*batches)
    joined = np.ascontiguousarray(np.concatenate(rows, dtype=np.float64))
    if all(part is None for part in weights):
        return joined, None
    filled = [np.ones(len(r)) if w is None else w for r, w in zip(rows, weights)]
    return joined, np.concatenate(filled)
