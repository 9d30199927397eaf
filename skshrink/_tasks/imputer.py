"""Impute a network's missing inputs by regression on the other columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .._base.record import Record
from .._mixture.imputation import regress_missing
from .._stats.matrices import add_to_diagonal

#: Rows with more features would take longer to impute than to train on.
MAX_FEATURES = 1024
#: Later rows would hardly change the moments.
MAX_ROWS = 4096
_RIDGE = 0.05


@dataclass(frozen=True, eq=False)
class Imputer(Record, saved_as="Imputer"):
    """The moments of scaled rows, at a tenth of the size of `PairMoments`."""

    products: np.ndarray  # (n_features, n_features), in float32
    counts: np.ndarray  # (n_features,), of the observed values
    n_rows: int

    @classmethod
    def empty(cls, n_features: int) -> Self:
        products = np.zeros((n_features, n_features), np.float32)
        return cls(products, np.zeros(n_features, np.intp), 0)

    def learn(self, rows: np.ndarray, observed: np.ndarray) -> Self:
        """Add `rows`, which are zero where they are not `observed`."""
        products, counts = rows.T @ rows, observed.sum(axis=0)
        return type(self)(
            self.products + products, self.counts + counts, self.n_rows + len(rows)
        )

    def impute(self, rows: np.ndarray, observed: np.ndarray) -> None:
        """Replace in place the zeros of `rows` that are not `observed`."""
        indices = np.flatnonzero(~observed.all(axis=1))
        known, observed = rows[indices], observed[indices]
        predicted = regress_missing(known, observed, self._second_moment)
        rows[indices] = np.where(observed, known, predicted)

    @cached_property
    def _second_moment(self) -> np.ndarray:
        """Positive definite, since missing values only lower the correlations."""
        factors = (np.maximum(self.counts, 1) ** -0.5).astype(np.float32)
        moment = self.products * np.outer(factors, factors)
        return add_to_diagonal(moment, _RIDGE + len(moment) / self.n_rows)
