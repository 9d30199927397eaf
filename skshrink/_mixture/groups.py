"""Counts, sums and products over groups of rows, such as classes or clusters."""

from typing import Any

import numpy as np
from scipy import sparse

# Up to this size, building a sparse matrix takes longer than a dense product.
_MAX_DENSE_VALUES = 2**14


def add_counts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Add two vectors by class index; the shorter counts as padded with zeros."""
    if len(first) == len(second):
        return first + second
    if len(first) < len(second):
        first, second = second, first
    total = first.copy()
    total[: len(second)] += second
    return total


def find_runs(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of sorted `groups`, and the edges of their runs."""
    changes: np.ndarray = groups[1:] != groups[:-1]
    edges = np.flatnonzero(np.concatenate([[True], changes, [True]]))
    return (groups[edges[:-1]], edges) if len(groups) else (groups, edges[:1])


def slice_runs(groups: np.ndarray) -> dict[int, slice]:
    """Map each distinct value of sorted `groups` to the slice that holds it."""
    values, edges = (array.tolist() for array in find_runs(groups))
    return dict(zip(values, map(slice, edges, edges[1:])))


def rank_within_groups(groups: np.ndarray) -> np.ndarray:
    """Count, for each entry, the earlier entries of the same group."""
    order = np.argsort(groups, kind="stable")
    ranks, ordered = np.empty(len(groups), np.intp), groups[order]
    ranks[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return ranks


def make_sum_matrix(groups: np.ndarray, factors: np.ndarray, n_groups: int) -> Any:
    """Return the (n_groups, n_rows) matrix that sums rows times their `factors`."""
    if n_groups * len(groups) <= _MAX_DENSE_VALUES:
        return (groups == np.arange(n_groups)[:, None]) * factors
    pointers = np.arange(len(groups) + 1)
    return sparse.csc_array((factors, groups, pointers), (n_groups, len(groups)))


def sum_groups(values: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Sum the rows of `values`, of shape (n_rows, n_columns), within each group."""
    if values.shape[1] == 1:
        return np.bincount(groups, values[:, 0], n_groups)[:, None]
    return make_sum_matrix(groups, np.ones(len(groups)), n_groups) @ values


def add_scatters(matrices: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> None:
    """Add the outer products of each group's rows to its entry of `matrices`.

    Groups of similar size are padded with zeros and multiplied as one stack.
    """
    order = np.argsort(groups, kind="stable")
    distinct, edges = find_runs(groups[order])
    sizes = np.diff(edges)
    octaves = np.frexp(sizes)[1]
    for octave in np.unique(octaves):
        selected = np.flatnonzero(octaves == octave)
        ranks = np.arange(sizes[selected].max())
        stack = rows[order.take(edges[selected, None] + ranks, mode="clip")]
        stack[ranks >= sizes[selected, None]] = 0
        targets: np.ndarray = distinct[selected]
        matrices[targets] += stack.mT.copy() @ stack


def get_diagonals(matrices: np.ndarray) -> np.ndarray:
    """Return a writable view of the diagonals of a stack of matrices."""
    return np.einsum("kii->ki", matrices)


def compute_traces(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("kii->k", matrices)
