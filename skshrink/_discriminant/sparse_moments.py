"""Pooled moments of sparse rows, without making them dense."""

import numpy as np
from scipy import sparse

from .._base.batch import LabeledBatch
from .._stats.class_moments import PooledMoments
from .._stats.moment_update import add_exactly


def add_sparse(moments: PooledMoments, batch: LabeledBatch) -> PooledMoments:
    """Accumulate CSR rows of positive weight."""
    present, first, class_indices = np.unique(
        batch.class_indices, return_index=True, return_inverse=True
    )
    rows, p = (
        sparse.csr_array(batch.rows, dtype=np.float64, copy=True),
        batch.rows.shape[1],
    )
    rows.sum_duplicates()
    lengths = np.diff(rows.indptr)
    cells = (
        np.repeat(class_indices, lengths) * p + rows.indices
    )  # of the table of means
    size = len(present) * p

    # Centering after squaring loses digits only where a class stores a value in every
    # row. There the rows can be measured from the first, and stay as sparse.
    full = (
        np.bincount(cells, minlength=size).reshape(-1, p)
        == np.bincount(class_indices)[:, None]
    )
    origins = rows[first].toarray() * full
    rows.data -= origins.ravel()[cells]

    weights, total = np.bincount(class_indices, batch.weights), batch.weights.sum()
    sums = np.bincount(cells, rows.data * np.repeat(batch.weights, lengths), size)
    steps = sums.reshape(-1, p) / weights[:, np.newaxis]
    rows.data *= np.repeat(np.sqrt(batch.weights / total), lengths)
    squares = np.bincount(cells, rows.data * rows.data, size).reshape(-1, p)
    shifts = steps * np.sqrt(weights / total)[:, np.newaxis]
    covariance = (rows.T @ rows).toarray(order="C")
    covariance -= shifts.T @ shifts
    if not np.isfinite(covariance.trace()):
        raise ValueError("X holds values too large to square in float64.")
    inverse_effective_size = float(np.square(batch.weights / total).sum())
    scatters = total * np.maximum(squares - shifts * shifts, 0.0)
    block = PooledMoments.from_covariance(
        covariance,
        weights,
        inverse_effective_size,
        add_exactly(origins, steps),
        scatters,
    )
    return moments.merge(block, present)
