"""Pairwise moments: for each pair of columns, over the rows that have both."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .._base.record import Record
from .moments import Moments
from .sufficient_statistics import (
    NotFiniteError,
    choose_column_exponents,
    compute_column_max_abs,
)

#: A variance below this fraction of the uncentered mean square is rounding error.
VARIANCE_TOLERANCE = 1e-12
_REFERENCE_ROWS = 15
MATRIX_FIELDS = (
    "weights",
    "inverse_effective_size",
    "means",
    "variances",
    "covariances",
)


@dataclass(frozen=True, eq=False)
class PairMoments(Record, saved_as="PairMoments"):
    """Entry (j, k) of each matrix describes the rows that have both columns.

    Column j is represented as ``(x - reference[j]) / 2**exponent[j]``. The reference is
    a median, because one sentinel value would displace a mean.
    """

    assume_centered: bool
    reference: np.ndarray
    exponent: np.ndarray
    weights: np.ndarray  # sum of w
    inverse_effective_size: np.ndarray  # sum of w^2, over weights^2
    means: np.ndarray  # of column j
    variances: np.ndarray  # of column j
    covariances: np.ndarray

    @classmethod
    def from_rows(
        cls, rows: np.ndarray, weights: np.ndarray | None, assume_centered: bool
    ) -> Self:
        """Compute the moments of dense `rows` (n_rows, n_features) with NaN.

        `weights` is positive, of shape (n_rows,).
        """
        n_rows, p = rows.shape
        missing = np.isnan(rows)
        reference = np.zeros(p) if assume_centered else _estimate_medians(rows, missing)
        deviations = np.subtract(rows, reference, dtype=np.float64)
        np.putmask(deviations, missing, 0.0)
        if (
            exponent := choose_column_exponents(compute_column_max_abs(deviations))
        ).any():
            np.ldexp(deviations, -exponent, out=deviations)

        # All complete columns share column 0 of the mask, which is all true.
        incomplete_columns = np.flatnonzero(missing.any(axis=0))
        present = np.ones((n_rows, len(incomplete_columns) + 1), dtype=bool)
        present[:, 1:] = ~(
            missing if len(incomplete_columns) == p else missing[:, incomplete_columns]
        )
        mask_indices = np.zeros(p, dtype=np.intp)
        mask_indices[incomplete_columns] = np.arange(1, len(incomplete_columns) + 1)

        if weights is None:
            max_weight, scaled, fractions = 1.0, deviations, present.astype(np.float64)
            ones = present.astype(np.float32)  # exact for the row count of a block
            totals = squares = (ones.T @ ones).astype(np.float64)[
                np.ix_(mask_indices, mask_indices)
            ]
        else:
            max_weight = float(weights.max())
            relative = (weights / max_weight)[:, np.newaxis]
            scaled, fractions = deviations * np.sqrt(relative), present * relative
            totals = (fractions.T @ present)[np.ix_(mask_indices, mask_indices)]
            squares = (fractions.T @ fractions)[np.ix_(mask_indices, mask_indices)]
        covariances = divide_or_zero(scaled.T @ scaled, totals)
        means = np.zeros((p, p))
        if not assume_centered:
            means = divide_or_zero((deviations.T @ fractions)[:, mask_indices], totals)
        np.square(deviations, out=deviations)
        mean_squares = divide_or_zero(
            (deviations.T @ fractions)[:, mask_indices], totals
        )
        variances = mean_squares - means * means
        variances[variances <= VARIANCE_TOLERANCE * mean_squares] = 0.0
        return cls(
            assume_centered,
            reference,
            exponent,
            totals * max_weight,
            divide_or_zero(divide_or_zero(squares, totals), totals),
            means,
            variances,
            covariances - means * means.T,
        )

    @classmethod
    def from_complete(cls, moments: Moments) -> Self:
        p = moments.n_features
        exponent = np.broadcast_to(moments.exponent, p).astype(np.int32)
        means = np.ldexp(moments.mean_error, -exponent)
        return cls(
            moments.assume_centered,
            moments.mean,
            exponent,
            np.full((p, p), moments.weight),
            np.full((p, p), moments.inverse_effective_size),
            means[:, np.newaxis].repeat(p, axis=1),
            abs(moments.second.diagonal())[:, np.newaxis].repeat(p, axis=1),
            np.ascontiguousarray(moments.second),
        )

    @cached_property
    def counts(self) -> np.ndarray:
        """The sample size of each pair, defined as in `SufficientStatistics`.

        A pair's effective size is at most its weight's fraction of the largest one, so
        that it decays once a column has stopped.
        """
        sizes = divide_or_zero(self.weights > 0, self.inverse_effective_size)
        fractions = self.weights / (self.weights.max() or 1.0)
        sizes = np.minimum(sizes, fractions * (sizes * fractions).diagonal().max())
        counts = np.where(sizes > self.weights * (1 + 1e-12), sizes, self.weights)
        return counts * self._has_weight

    @property
    def n_samples(self) -> float:
        """The sample size of the most complete column."""
        return float(self.counts.diagonal().max())

    @property
    def _has_weight(self) -> np.ndarray:
        """A mask of the pairs whose weight is not close to underflow."""
        return self.weights > 2.0**-400 * self.weights.max()

    @property
    def mean(self) -> np.ndarray:
        """Each column's mean, and zero for one that has no values."""
        return np.where(self._has_weight.diagonal(), self._means, 0.0)

    @property
    def _means(self) -> np.ndarray:
        offsets: np.ndarray = np.ldexp(self.means.diagonal(), self.exponent)
        return self.reference + offsets

    @property
    def standard_deviations(self) -> np.ndarray:
        return np.ldexp(np.sqrt(self.variances.diagonal()), self.exponent)

    def compute_correlations(self) -> np.ndarray:
        """Return the pairwise correlations; zero where either column is constant."""
        std_devs = np.sqrt(self.variances)
        std_devs[std_devs <= VARIANCE_TOLERANCE * abs(self.means)] = 0.0
        products = std_devs * std_devs.T * self._has_weight
        return np.clip(divide_or_zero(self.covariances, products), -1, 1)

    def scale_weights(self, factor: float) -> Self:
        return replace(self, weights=self.weights * factor)

    def merge(self, other: Self) -> Self:
        """Merge with `other`; negative weights subtract rows."""
        weights = self.weights + other.weights
        a = divide_or_zero(self.weights, weights)
        b = divide_or_zero(other.weights, weights)
        left, right = self._align_with(other, a.diagonal(), b.diagonal())
        mean_difference = right.means - left.means
        weighted_difference = a * b * mean_difference
        half = (
            weighted_difference * mean_difference.T / 2
        )  # added to its transpose, for exact symmetry
        return replace(
            left,
            weights=weights,
            inverse_effective_size=a * a * left.inverse_effective_size
            + b * abs(b) * right.inverse_effective_size,
            means=a * left.means + b * right.means,
            variances=a * left.variances
            + b * right.variances
            + weighted_difference * mean_difference,
            covariances=a * left.covariances + b * right.covariances + (half + half.T),
        )

    def select(self, columns: np.ndarray) -> Self:
        """Select the indices `columns`; -1 adds a column with no observed value."""
        old = columns >= 0
        matrices = {
            name: getattr(self, name)[np.ix_(columns, columns)] * np.outer(old, old)
            for name in MATRIX_FIELDS
        }
        reference = self.reference[columns] * old
        exponent = self.exponent[columns] * old
        return replace(self, reference=reference, exponent=exponent, **matrices)

    def _align_with(
        self, other: Self, a: np.ndarray, b: np.ndarray
    ) -> tuple[Self, Self]:
        """Convert both to one exponent, and the reference nearer their joint mean."""
        mean = a * self._means + b * other._means
        nearer = abs(other.reference - mean) < abs(self.reference - mean)
        reference = np.where(
            (a == 0) | (nearer & (b != 0)), other.reference, self.reference
        )
        parts = [(self, a), (other, b)]
        shifts = [
            np.where(fraction, part.reference - reference, 0.0)
            for part, fraction in parts
        ]
        # An operand of negligible weight must neither set the exponent nor overflow
        # under it.
        sizes = [
            np.maximum(abs(fraction) ** 0.5, 2.0**-250)
            * np.maximum(part._magnitude, abs(shift))
            for (part, fraction), shift in zip(parts, shifts)
        ]
        if not np.isfinite(size := np.maximum(*sizes)).all():
            raise NotFiniteError
        exponent = choose_column_exponents(size)
        return (
            self._with_reference(reference, shifts[0], exponent),
            other._with_reference(reference, shifts[1], exponent),
        )

    @property
    def _magnitude(self) -> np.ndarray:
        size = self.variances.diagonal() ** 0.5 + abs(self.means.diagonal())
        return np.ldexp(size, self.exponent)

    def _with_reference(
        self, reference: np.ndarray, shift: np.ndarray, exponent: np.ndarray
    ) -> Self:
        moved = self
        if (change := (self.exponent - exponent)[:, np.newaxis]).any():
            moved = replace(
                self,
                means=np.ldexp(self.means, change),
                variances=np.ldexp(self.variances, 2 * change),
                covariances=np.ldexp(self.covariances, change + change.T),
            )
        means = moved.means + np.ldexp(shift, -exponent)[:, np.newaxis]
        return replace(moved, reference=reference, exponent=exponent, means=means)


def _estimate_medians(rows: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Return each column's median over a subsample, or zero if it is all missing."""
    sample = np.sort(rows[:: len(rows) // _REFERENCE_ROWS + 1], axis=0)  # NaN goes last
    n_values = len(sample) - np.isnan(sample).sum(axis=0)
    medians = sample[n_values // 2, np.arange(rows.shape[1])].astype(np.float64)
    if len(sample) < len(rows):
        for j in np.flatnonzero((n_values < 3) & ~missing.all(axis=0)):
            observed: np.ndarray = ~missing[:, j]
            values = np.sort(rows[observed, j])
            medians[j] = values[len(values) // 2]
    return np.where(np.isnan(medians), 0.0, medians)


def divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with zero where the denominator is not positive."""
    divisor: np.ndarray = np.where(denominator > 0, denominator, np.inf)
    return numerator / divisor
