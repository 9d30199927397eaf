"""How often each class had an extremely low or high value in each feature.

Such values are kept out of Gaussian moments, but may be the signal: a spike, a fraud.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from .._base.record import Record

# The shape of the gamma prior on a class's rate over the common one, where they differ.
_PRIOR_SHAPE = 0.1


@dataclass(frozen=True, eq=False)
class ExtremeCounts(Record, saved_as="ExtremeCounts"):
    """Sparse weights by class and tail; feature j has the tails 2j (low) and 2j + 1."""

    class_indices: np.ndarray  # (n_entries,)
    tails: np.ndarray
    weights: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))

    def __len__(self) -> int:
        return len(self.weights)

    def merge(self, other: Self) -> Self:
        """Add the weights of `other`, which may repeat a class and tail."""
        keys = np.append(*((c.tails << 32) + c.class_indices for c in (self, other)))
        keys, groups = np.unique(keys, return_inverse=True)
        weights = np.bincount(groups, np.append(self.weights, other.weights), len(keys))
        return type(self)(keys & (2**32 - 1), keys >> 32, weights)

    def scale_weights(self, factor: float) -> Self:
        return type(self)(self.class_indices, self.tails, self.weights * factor)

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map each class index through `new_indices`; -1 drops the class."""
        class_indices = new_indices[self.class_indices]
        is_kept = class_indices >= 0
        kept = (each[is_kept] for each in (class_indices, self.tails, self.weights))
        return self.empty().merge(type(self)(*kept))

    def compute_log_ratios(self, tails: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Return (n_classes, n_tails): log(each class's rate / the common one).

        `tails` are sorted and distinct, and `totals` holds each class's weight. Counts
        are Poisson, and a tail's rates are either all equal or drawn from the prior. So
        a sentinel that all classes have alike gives zeros, however few its counts.
        """
        is_used = np.isin(self.tails, tails)
        counts, shape = np.zeros((len(totals), len(tails))), _PRIOR_SHAPE
        columns = np.searchsorted(tails, self.tails[is_used])
        counts[self.class_indices[is_used], columns] = self.weights[is_used]
        expected = np.outer(totals / totals.sum(), counts.sum(axis=0))
        shapes, log_rates = shape + counts, np.log(shape + expected)
        terms: np.ndarray = gammaln(shapes) - shapes * log_rates + expected
        log_odds = (terms + shape * np.log(shape) - gammaln(shape)).sum(axis=0)
        log_ratios: np.ndarray = np.log(shapes) - log_rates
        return np.logaddexp(0, log_odds + log_ratios) - np.logaddexp(0, log_odds)
