"""Exact statistics, with a dense second moment."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._base.blocks import to_array
from .gaussian import Gaussian
from .matrices import DenseMatrix, Spectrum, add_to_diagonal, compute_squared_norms
from .moment_update import add_exactly, shift_moments
from .rules import Rule, needs_fourth_moment
from .sketch import Sketch, stack_factors
from .sufficient_statistics import (
    SufficientStatistics,
    choose_column_exponents,
    compute_column_max_abs,
    is_safe_magnitude,
    make_empty_fields,
)

_MIN_UNCENTERED_ROWS = 256
# Below this density, a sparse product is faster than a dense one.
_MAX_SPARSE_DENSITY = 0.04
# Centering the moments loses under three digits while mean^2 / mean(x^2) is below this.
_MAX_MEAN_RATIO = 0.95


@dataclass(frozen=True, eq=False)
class Moments(SufficientStatistics, saved_as="Moments"):
    """The statistics for shrinkage toward a multiple of the identity."""

    second: np.ndarray

    @classmethod
    def empty(cls, n_features: int, assume_centered: bool = False) -> Self:
        return cls(
            **make_empty_fields(n_features, assume_centered),
            second=_make_zero_matrix(n_features),
        )

    @property
    def standard_deviations(self) -> np.ndarray:
        """The standard deviation of each column."""
        return np.ldexp(np.sqrt(abs(self.second.diagonal())), self.exponent)

    @property
    def normal_fourth(self) -> float:
        """The expected value of `fourth` for normally distributed rows."""
        return self._trace**2 + 2 * self._squared_norm

    @property
    def kurtosis(self) -> float:
        """The ratio of `fourth` to its expected value for normally distributed rows."""
        return self.fourth / self.normal_fourth if self.has_variance else 1.0

    def with_covariance(
        self,
        mean: np.ndarray,
        std_devs: np.ndarray,
        correlations: np.ndarray,
        kurtosis: float,
    ) -> Self:
        """Return moments of this type and of unit weight, for a symmetric distribution.

        The diagonal of `correlations` is ignored.
        """
        exponent = self._choose_exponent(self._compute_max_abs(std_devs))
        std_devs = np.ldexp(std_devs, -exponent)
        second = correlations * np.outer(std_devs, std_devs)
        np.fill_diagonal(second, std_devs * std_devs)
        moments = replace(
            self.empty(len(mean), self.assume_centered),
            weight=1.0,
            mean=mean,
            exponent=exponent,
            second=second,
        )
        return replace(moments, fourth=moments._compute_fourth(kurtosis))

    def _compute_fourth(self, kurtosis: float) -> Any:
        return max(kurtosis * self.normal_fourth, self._trace**2)

    def estimate_with_scales(
        self, scales: np.ndarray, rule: Rule, n_means: int | None = None
    ) -> Gaussian:
        """Divide the columns by `scales`, of shape (n_features,), shrink, and rescale.

        Columns with a zero scale are excluded. The fourth moment is exact for
        `ColumnMoments`; otherwise the kurtosis is preserved.
        """
        if not len(varying := np.flatnonzero(scales)):
            zeros = DenseMatrix(np.zeros_like(self.second), 0.0)
            return Gaussian(self.mean, zeros, 1.0, np.ones(self.n_features))
        columns = varying if len(varying) < self.n_features else None
        inverse = np.zeros(self.n_features)
        inverse[varying] = 1 / np.ldexp(scales, -self.exponent)[varying]
        second = np.outer(inverse, inverse)
        second *= self.second
        standardized = replace(
            Moments.empty(len(varying), self.assume_centered),
            weight=self.weight,
            inverse_effective_size=self.inverse_effective_size,
            second=second if columns is None else second[np.ix_(varying, varying)],
        )
        if needs_fourth_moment(rule):
            fourth = self._compute_scaled_fourth(inverse, standardized)
            standardized = replace(standardized, fourth=fourth)
        estimate = standardized.estimate(rule, n_means)
        return replace(estimate, mean=self.mean, scale=scales[varying], columns=columns)

    def _compute_scaled_fourth(
        self, inverse_scales: np.ndarray, scaled: Moments
    ) -> float:
        return float(scaled._compute_fourth(self.kurtosis))

    @property
    def _trace(self) -> float:
        return float(self.second.trace())

    @property
    def _squared_norm(self) -> float:
        return float(np.vdot(self.second, self.second))

    @cached_property
    def eigen(self) -> Spectrum:
        return Spectrum.from_matrix(self.second)

    def _multiply_vector(self, vector: np.ndarray) -> np.ndarray:
        return self.second @ vector

    def scale_and_add_ridge(self, scale: float, ridge: float) -> DenseMatrix:
        return DenseMatrix(add_to_diagonal(scale * self.second, ridge), ridge)

    def _get_block_accumulator(self, n_rows: int, weight: float) -> Any:
        # A small block of low weight stays factored until the merge, which saves passes
        # over the p x p matrix.
        p = self.n_features
        if type(self) is Moments and max(n_rows, 64) < p and weight <= self.weight:
            return Sketch.empty(p, n_rows, self.assume_centered)
        return self

    def _compute_block_fields(
        self, rows: Any, fractions: np.ndarray, *, uniform: bool
    ) -> dict[str, Any]:
        if len(fractions) >= _MIN_UNCENTERED_ROWS and type(self) is Moments:
            if sparse.issparse(rows) and rows.nnz > _MAX_SPARSE_DENSITY * np.prod(
                rows.shape
            ):
                rows = rows.toarray()
            if moments := self._compute_uncentered_block_fields(
                rows, fractions, uniform=uniform
            ):
                return moments
        return super()._compute_block_fields(rows, fractions, uniform=uniform)

    def _compute_uncentered_block_fields(
        self, rows: Any, fractions: np.ndarray, *, uniform: bool
    ) -> dict[str, Any] | None:
        """Center the moments instead of `rows`; return None if that loses precision.

        This saves passes over dense rows, and keeps sparse rows sparse. For rows far
        from the origin, a reference row is subtracted first.
        """
        reference = np.zeros(self.n_features)
        if not self.assume_centered:
            sample = to_array(rows[:16]).astype(np.float64)
            squared_sums = sample.sum(axis=0) ** 2
            if (
                squared_sums > 16 * _MAX_MEAN_RATIO * compute_squared_norms(sample.T)
            ).any():
                rows = to_array(rows)
                reference = rows[fractions.argmax()].astype(np.float64)
                rows = rows - reference
        rows = rows.astype(np.float64, copy=False)
        if sparse.issparse(rows):
            rows = sparse.csr_array(rows)
            norms = (rows * rows).sum(axis=1)
            scaled = sparse.csr_array(rows * np.sqrt(fractions)[:, np.newaxis])
            second = (scaled.T @ scaled).toarray(order="C")
        else:
            second = _compute_weighted_gram(rows, fractions, uniform=uniform)
            norms = compute_squared_norms(rows)
        weighted_norms = fractions * norms
        third, fourth = weighted_norms @ rows, float(weighted_norms @ norms)
        mean = self.mean if self.assume_centered else fractions @ rows
        loses_precision = (mean * mean > _MAX_MEAN_RATIO * second.diagonal()).any()
        if loses_precision or not is_safe_magnitude(norms.max()):
            return None
        # `shift_moments` assumes centered moments; the terms in the mean that it omits
        # are added below.
        squared = float(mean @ mean)
        third, fourth = shift_moments(
            third, fourth, second.trace(), second @ mean, mean
        )
        if squared:
            second -= np.multiply.outer(mean, mean)
        location, rounding = add_exactly(reference, mean)
        return {
            "mean": location,
            "mean_error": rounding,
            "exponent": 0,
            "second": second,
            "third": third + 3 * squared * mean,
            "fourth": float(fourth - 4 * squared * squared),
        }

    def _compute_second_fields(
        self, deviations: np.ndarray, fractions: np.ndarray, *, uniform: bool
    ) -> dict[str, Any]:
        second = _compute_weighted_gram(
            deviations, fractions, uniform=uniform, out=deviations
        )
        return {"second": second}

    def _merge_second_fields(
        self, other: Self | Sketch, a: float, b: float, mean_difference: np.ndarray
    ) -> dict[str, Any]:
        # Scaling after each sum needs one temporary, and keeps symmetry exact.
        if isinstance(other, Sketch):
            stack = stack_factors(
                other.factor[:0], other.factor, 1, b / a, mean_difference * a**0.5
            )
            second = stack.T @ stack
        else:
            second = np.multiply.outer(mean_difference, mean_difference)
            second *= a
            second += other.second
            second *= b / a
        second += self.second
        second *= a
        return {"second": second}

    def _scale_second_fields(self, shift: int) -> dict[str, Any]:
        return {"second": np.ldexp(self.second, 2 * shift)}


@dataclass(frozen=True, eq=False)
class ColumnMoments(Moments, saved_as="ColumnMoments"):
    """The statistics for shrinkage toward the diagonal, on standardized columns.

    The scales are known only at read time, so |y|^2 cannot be summed in advance:
    `third` holds the mean of y_j^2 y_k, and `fourth` that of y_j^2 y_k^2, both of shape
    (n_features, n_features). `exponent` has shape (n_features,).
    """

    @classmethod
    def empty(cls, n_features: int, assume_centered: bool = False) -> Self:
        zeros = _make_zero_matrix(n_features)
        exponent = np.zeros(n_features, dtype=np.int32)
        fields: dict[str, Any] = dict.fromkeys(["second", "third", "fourth"], zeros)
        fields["exponent"] = exponent
        return cls(**make_empty_fields(n_features, assume_centered) | fields)

    @property
    def trace(self) -> float:
        return float(np.ldexp(self.second.diagonal(), 2 * self.exponent).sum())

    @property
    def block_rows(self) -> int:
        return super().block_rows // 4  # a block is stored twice, and read more often

    @property
    def kurtosis(self) -> float:
        """The ratio of `Moments.kurtosis`, for the standardized columns."""
        variances = self.second.diagonal()
        inverse: np.ndarray = np.where(variances > 0, variances, np.inf) ** -0.5
        expected = inverse**2 @ self._compute_fourth(1.0) @ inverse**2
        return (
            self._compute_scaled_fourth(inverse, self) / expected if expected else 1.0
        )

    def _compute_fourth(self, kurtosis: float) -> np.ndarray:
        variances, squares = self.second.diagonal(), np.square(self.second)
        return kurtosis * (np.outer(variances, variances) + 2 * squares)

    def estimate(self, rule: Rule, n_means: int | None = None) -> Gaussian:
        return self.estimate_with_scales(self.standard_deviations, rule, n_means)

    def compute_spectrum(self, rule: Rule) -> Spectrum:
        return Spectrum.from_matrix(self.estimate(rule).covariance)

    def _compute_scaled_fourth(
        self, inverse_scales: np.ndarray, scaled: Moments
    ) -> float:
        squares = inverse_scales**2
        return float(squares @ self.fourth @ squares)

    def _compute_moment_fields(
        self, deviations: np.ndarray, fractions: np.ndarray, *, uniform: bool
    ) -> dict[str, Any]:
        exponent = self._choose_exponent(self._compute_max_abs(deviations))
        if exponent.any():
            np.ldexp(deviations, -exponent, out=deviations)
        weighted = deviations * np.sqrt(fractions)[:, np.newaxis]
        squares = np.multiply(weighted, deviations, out=deviations)
        return {
            "exponent": exponent,
            "second": weighted.T @ weighted,
            "third": squares.T @ weighted,
            "fourth": squares.T @ squares,
        }

    def _shift_higher_moments(self, d: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        variances, d_j = self.second.diagonal(), d[:, np.newaxis]
        scaled = 2 * d_j * self.second
        third = self.third - scaled - np.outer(variances + d * d, d)
        half = (scaled - 2 * self.third + np.outer(variances + d * d / 2, d)) * d
        return third, self.fourth + (half + half.T)

    @property
    def _magnitude(self) -> np.ndarray:
        return np.ldexp(abs(self.fourth.diagonal()) ** 0.25, self.exponent)

    def _compute_max_abs(self, deviations: np.ndarray) -> np.ndarray:
        return compute_column_max_abs(np.atleast_2d(deviations))

    def _choose_exponent(self, *magnitudes: np.ndarray) -> np.ndarray:
        return choose_column_exponents(np.max(magnitudes, axis=0))

    def _with_exponent(self, exponent: np.ndarray) -> Self:
        if not (shift := self.exponent - exponent).any():
            return self
        pairs = np.add.outer(shift, shift)
        return replace(
            self,
            exponent=exponent,
            second=np.ldexp(self.second, pairs),
            third=np.ldexp(self.third, pairs + shift[:, np.newaxis]),
            fourth=np.ldexp(self.fourth, 2 * pairs),
        )


def _compute_weighted_gram(
    rows: np.ndarray,
    fractions: np.ndarray,
    *,
    uniform: bool,
    out: np.ndarray | None = None,
) -> np.ndarray:
    if uniform and len(rows) > rows.shape[1]:
        gram = rows.T @ rows
        gram *= fractions[0]
        return gram
    scaled = np.multiply(rows, np.sqrt(fractions)[:, np.newaxis], out=out)
    return scaled.T @ scaled


def _make_zero_matrix(n_features: int) -> np.ndarray:
    """Return a read-only square matrix of zeros, without allocating it."""
    return np.broadcast_to(0.0, (n_features, n_features))
