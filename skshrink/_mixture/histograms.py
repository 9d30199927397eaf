"""Naive Bayes on the validation rows: for long tails, zeros and missing values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .._base.batch import LabeledBatch
from .._base.record import Record
from .groups import sum_groups

_N_BINS = 10
# A class's counts are shrunk toward those of all classes by this many rows.
_PRIOR_ROWS = 20


@dataclass(frozen=True, eq=False)
class Histograms(Record, saved_as="Histograms"):
    """How often each class's unscaled rows fell in each bin of some columns.

    A value's bin is the number of `edges` below it. The first edge is minus infinity,
    so the first bin has the missing values; they count only if there is no other edge.
    """

    columns: np.ndarray
    edges: np.ndarray  # (n_edges, n_columns)
    counts: np.ndarray  # (n_classes, n_edges + 1, n_columns)

    @classmethod
    def from_values(cls, batch: LabeledBatch, columns: np.ndarray) -> Self:
        ordered = np.sort(batch.rows[:, columns], axis=0)
        n_observed = len(batch) - np.isnan(ordered).sum(axis=0)
        ranks = np.arange(_N_BINS)[:, None] * n_observed // _N_BINS
        return cls._count(batch, columns, ordered[ranks, np.arange(len(columns))])

    @classmethod
    def from_missing_values(cls, batch: LabeledBatch) -> Self:
        columns = np.flatnonzero(np.isnan(batch.rows).any(axis=0))
        return cls._count(batch, columns, np.empty((0, len(columns))))

    def recount(self, batch: LabeledBatch) -> Self:
        return self._count(batch, self.columns, self.edges[1:])

    def compute_scores(self, rows: np.ndarray, n_classes: int) -> np.ndarray:
        """Return log-likelihood ratios, which are zero for a class with no rows."""
        steps, intercepts = self._coefficients
        return _pad(steps @ self._compare(rows).T + intercepts, n_classes)

    def compute_leave_one_out_scores(
        self, batch: LabeledBatch, n_classes: int
    ) -> np.ndarray:
        """Return the scores of rows that were counted, each left out in turn."""
        is_above, classes = self._compare(batch.rows), batch.class_indices
        steps, intercepts = self._compute_coefficients(1, 0)
        scores = steps @ is_above.T + intercepts
        steps, intercepts = (part[classes] for part in self._compute_coefficients(1, 1))
        scores[classes, np.arange(len(batch))] = (
            np.vecdot(steps, is_above) + intercepts[:, 0]
        )
        return _pad(scores, n_classes)

    @classmethod
    def _count(
        cls, batch: LabeledBatch, columns: np.ndarray, edges: np.ndarray
    ) -> Self:
        edges = np.vstack([np.full(len(columns), -np.inf), edges])
        sizes = np.bincount(batch.class_indices)
        is_above = cls(columns, edges, edges)._compare(batch.rows)
        n_above = sum_groups(is_above, batch.class_indices, len(sizes))
        totals: np.ndarray = sizes[:, None, None] * np.ones(len(columns))
        counts = -np.diff(n_above.reshape(-1, *edges.shape), 1, 1, totals, 0)
        return cls(columns, edges, counts.astype(np.float32))

    def _compare(self, rows: np.ndarray) -> np.ndarray:
        """Tell for each row whether it is above each edge of each column."""
        is_above = rows.take(self.columns, axis=1)[:, None] > self.edges
        return is_above.reshape(len(rows), -1).astype(np.float64)

    @cached_property
    def _coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        return self._compute_coefficients(0, 0)

    def _compute_coefficients(
        self, n_left_out: int, n_left_out_of_class: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how each class's score changes at each edge, and its intercept."""
        counts = self.counts.astype(np.float64)
        sizes = counts[:, :, :1].sum(axis=1, keepdims=True)
        totals: np.ndarray = np.maximum(counts.sum(axis=0) - n_left_out, 0) + 0.5
        ratios: np.ndarray = np.maximum(counts - n_left_out_of_class, 0) / totals
        ratios = ratios * sizes.sum() + _PRIOR_ROWS
        scores = np.log(ratios / (sizes - n_left_out_of_class + _PRIOR_ROWS))
        if len(self.edges) > 1:
            scores[:, 0] = 0
        steps = np.diff(scores, axis=1).reshape(len(scores), -1)
        return steps, scores[:, 0].sum(axis=1, keepdims=True)


def _pad(scores: np.ndarray, n_classes: int) -> np.ndarray:
    n_missing = n_classes - len(scores)
    return np.pad(scores, [(0, n_missing), (0, 0)]) if n_missing else scores
