"""Weighted moments of rows about their mean, which merge exactly."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._base.blocks import to_array
from .._base.record import Record
from .gaussian import Gaussian
from .matrices import Matrix, Spectrum, compute_squared_norms
from .moment_update import add_exactly, merge_means, shift_moments
from .rules import Rule, RuleStatistics, shrink_linearly, shrink_nonlinearly

# Fourth powers of magnitudes between 2**-100 and 2**100 need no rescaling.
SAFE_EXPONENT = 100
_NEGLIGIBLE_FRACTION = 2.0**-500


class NotFiniteError(ValueError):
    """The rows contain NaN or infinity, or their differences overflow."""

    def __init__(
        self, message: str = "X contains values too large for float64."
    ) -> None:
        super().__init__(message)


@dataclass(frozen=True, eq=False)
class SufficientStatistics(Record, saved_as="Summary"):
    """Weighted moments of a set of rows, about their mean.

    With y = (x - mean) / 2**exponent, the moments are weighted means over the rows: of
    y y' (the second, whose representation depends on the subclass), of |y|^2 y
    (`third`, of shape (n_features,)) and of |y|^4 (`fourth`). Exact streaming shrinkage
    needs only the last two beyond a covariance.
    """

    assume_centered: bool  # if true, `mean` is fixed at zero
    weight: float  # sum of w
    inverse_effective_size: float  # sum of w^2, over weight^2
    mean: np.ndarray
    mean_error: np.ndarray  # the rounding error of `mean`; significant at large offsets
    exponent: Any
    third: np.ndarray
    fourth: Any

    @property
    def n_features(self) -> int:
        return len(self.mean)

    @property
    def n_samples(self) -> float:
        """The total weight, or the effective sample size where that is larger."""
        effective_size = 1 / self.inverse_effective_size if self.weight else 0.0
        return (
            effective_size
            if effective_size > self.weight * (1 + 1e-12)
            else self.weight
        )

    @property
    def trace(self) -> float:
        """The weighted mean of |x - mean|^2."""
        return float(np.ldexp(self._trace, 2 * self.exponent))

    @property
    def has_variance(self) -> bool:
        """Whether the rows differ; `trace` may underflow."""
        return self._trace > 0

    @property
    def block_rows(self) -> int:
        """The block size for `add` that is fast in bounded memory."""
        p = self.n_features
        return min(max(2**19 // p, 4096), 16384)

    def add(self, rows: Any, weights: np.ndarray | None = None) -> Self:
        """Accumulate dense or CSR `rows` (n_rows, n_features) of any real dtype.

        `weights` is non-negative, of shape (n_rows,).
        """
        if weights is not None and not weights.all():
            rows, weights = rows[np.flatnonzero(weights)], weights[weights > 0]
        if not rows.shape[0]:
            return self
        with np.errstate(over="ignore", invalid="ignore"):
            if weights is None:
                weight = float(rows.shape[0])
                fractions = np.full(rows.shape[0], 1 / weight)
            else:
                weight = float(weights.sum())
                fractions = weights / weight
            accumulator = self._get_block_accumulator(len(fractions), weight)
            moments = accumulator._compute_block_fields(
                rows, fractions, uniform=weights is None
            )
            inverse_effective_size = float(fractions @ fractions)
            return self.merge(
                replace(
                    accumulator,
                    weight=weight,
                    inverse_effective_size=inverse_effective_size,
                    **moments,
                )
            )

    def merge(self, other: Self) -> Self:
        """Merge with `other`; a negative weight subtracts its rows."""
        weight = self.weight + other.weight
        if not math.isfinite(weight):
            raise ValueError("The sum of sample_weight is too large for float64.")
        if abs(other.weight) <= _NEGLIGIBLE_FRACTION * weight:
            return self
        if self.weight <= _NEGLIGIBLE_FRACTION * weight:
            return other._compress()
        if self.weight < other.weight:
            return other._merge_lighter(self)._compress()
        return self._merge_lighter(other)._compress()

    def scale_weights(self, factor: float) -> Self:
        """Multiply every row's weight by `factor`."""
        return replace(self, weight=self.weight * factor)

    def move_to_origin(self) -> Self:
        """Set the mean to zero; merging such statistics pools their covariances."""
        zeros = np.zeros(self.n_features)
        return replace(self, mean=zeros, mean_error=zeros)

    def estimate(self, rule: Rule, n_means: int | None = None) -> Gaussian:
        """Shrink the covariance; `n_means` is the number of means that were pooled."""
        statistics = self.get_rule_statistics(n_means)
        matrix: Matrix
        if rule == "nonlinear":
            intensity, matrix = self.shrink_spectrum(rule, statistics)
        else:
            intensity, scale, ridge = shrink_linearly(rule, statistics)
            matrix = self.scale_and_add_ridge(scale, ridge)
        return Gaussian(self.mean, matrix, intensity, math.ldexp(1, self.exponent))

    def compute_spectrum(self, rule: Rule) -> Spectrum:
        """Return the axes and variances of ``estimate(rule).covariance``."""
        _, spectrum = self.shrink_spectrum(rule, self.get_rule_statistics())
        scale_factor = math.ldexp(1, self.exponent)
        return (
            spectrum.scale_and_add_ridge(scale_factor * scale_factor, 0.0)
            if self.exponent
            else spectrum
        )

    def get_rule_statistics(self, n_means: int | None = None) -> RuleStatistics:
        """Return the inputs of the linear rules, for rows divided by 2**exponent."""
        return RuleStatistics(
            self.n_samples,
            int(not self.assume_centered) if n_means is None else n_means,
            self.n_features,
            self._trace,
            self._squared_norm,
            self.fourth,
        )

    def shrink_spectrum(
        self, rule: Rule, statistics: RuleStatistics, noise: np.ndarray | None = None
    ) -> tuple[float, Spectrum]:
        """Return the intensity and the shrunk matrix, for rows divided by 2**exponent.

        `noise`, of shape (n_features,), holds the variances of rounding errors. The
        nonlinear rule treats a direction as null if they explain its variance.
        """
        sample = self.eigen
        if rule != "nonlinear":
            intensity, scale, ridge = shrink_linearly(rule, statistics)
            return intensity, sample.scale_and_add_ridge(scale, ridge)
        if not statistics.trace:
            return 0.0, sample
        axes, variances, squares = sample.axes, sample.variances, sample.axes**2
        diagonal = variances @ squares
        if noise is not None:
            variances = np.where(variances > squares @ noise, variances, 0.0)
            order = np.argsort(variances == 0, kind="stable")
            axes, variances = axes[order], variances[order]
        intensity, variances = shrink_nonlinearly(variances, diagonal, statistics)
        return intensity, Spectrum(axes, variances, 0.0)

    def _get_block_accumulator(self, n_rows: int, weight: float) -> Any:
        """Return an instance of the subclass that represents such a block fastest."""
        return self

    def _compute_block_fields(
        self, rows: Any, fractions: np.ndarray, *, uniform: bool
    ) -> dict[str, Any]:
        """Return the fields that hold the mean and the moments of `rows` alone."""
        rows = to_array(rows)
        if self.assume_centered:
            return self._compute_moment_fields(
                rows.astype(np.float64), fractions, uniform=uniform
            )
        deviations, mean, mean_error = center_rows(rows, fractions)
        moments = self._compute_moment_fields(deviations, fractions, uniform=uniform)
        return {"mean": mean, "mean_error": mean_error, **moments}

    def _compute_moment_fields(
        self, deviations: np.ndarray, fractions: np.ndarray, *, uniform: bool
    ) -> dict[str, Any]:
        """Return the moment fields of `deviations`, which may be overwritten.

        `fractions`, of shape (n_rows,), sums to one; `uniform` means that all are
        equal.
        """
        norms, exponent = compute_squared_norms(deviations), 0
        if not is_safe_magnitude(norms.max()):
            exponent = self._choose_exponent(self._compute_max_abs(deviations))
            norms = compute_squared_norms(
                np.ldexp(deviations, -exponent, out=deviations)
            )
        weighted_norms = fractions * norms
        return {
            "exponent": exponent,
            "third": weighted_norms @ deviations,
            "fourth": float(weighted_norms @ norms),
            **self._compute_second_fields(deviations, fractions, uniform=uniform),
        }

    def _merge_lighter(self, other: Self) -> Self:
        """Merge with `other`, whose weight is at most that of `self`."""
        weight = self.weight + other.weight
        a, b = self.weight / weight, other.weight / weight
        mean, mean_error, mean_difference = merge_means(
            self.mean, other.mean, b, self.mean_error, other.mean_error
        )

        exponent = self._choose_exponent(
            a**0.25 * self._magnitude,
            abs(b) ** 0.25 * other._magnitude,
            abs(a * b) ** 0.25 * self._compute_max_abs(mean_difference),
        )
        left, right = self._with_exponent(exponent), other._with_exponent(exponent)
        mean_difference = np.ldexp(mean_difference, -exponent)
        left_third, left_fourth = left._shift_higher_moments(b * mean_difference)
        right_third, right_fourth = right._shift_higher_moments(-a * mean_difference)
        return replace(
            left,
            weight=weight,
            inverse_effective_size=a * a * self.inverse_effective_size
            + b * abs(b) * other.inverse_effective_size,
            mean=mean,
            mean_error=mean_error,
            third=a * left_third + b * right_third,
            fourth=a * left_fourth + b * right_fourth,
            **left._merge_second_fields(right, a, b, mean_difference),
        )

    def _shift_higher_moments(self, d: np.ndarray) -> tuple[np.ndarray, Any]:
        return shift_moments(
            self.third, self.fourth, self._trace, self._multiply_vector(d), d
        )

    @property
    def _magnitude(self) -> Any:
        """The fourth root of the fourth moment, in the scale of the data."""
        return math.ldexp(abs(self.fourth) ** 0.25, self.exponent)

    def _compute_max_abs(self, deviations: np.ndarray) -> Any:
        if not math.isfinite(max_abs := np.abs(deviations).max()):
            raise NotFiniteError
        return float(max_abs)

    def _choose_exponent(self, *magnitudes: Any) -> Any:
        """Choose the power of two that scales deviations of these `magnitudes`."""
        exponent = math.frexp(max(magnitudes))[1] - 1
        return exponent if abs(exponent) >= SAFE_EXPONENT else 0

    def _with_exponent(self, exponent: Any) -> Self:
        if not (shift := self.exponent - exponent):
            return self
        return replace(
            self,
            exponent=exponent,
            third=np.ldexp(self.third, 3 * shift),
            fourth=math.ldexp(self.fourth, 4 * shift),
            **self._scale_second_fields(shift),
        )

    # Subclasses implement the methods below, on the second moment C.

    @property
    def _trace(self) -> float:
        raise NotImplementedError

    @property
    def _squared_norm(self) -> float:
        raise NotImplementedError

    @property
    def eigen(self) -> Spectrum:
        raise NotImplementedError

    def _multiply_vector(self, vector: np.ndarray) -> np.ndarray:
        """Return C @ vector."""
        raise NotImplementedError

    def scale_and_add_ridge(self, scale: float, ridge: float) -> Matrix:
        """Return scale * C + ridge * I."""
        return self.eigen.scale_and_add_ridge(scale, ridge)

    def _compute_second_fields(
        self, deviations: np.ndarray, fractions: np.ndarray, *, uniform: bool
    ) -> dict[str, Any]:
        """Return the fields that hold the C of a block, which may be overwritten."""
        raise NotImplementedError

    def _merge_second_fields(
        self, other: Self, a: float, b: float, mean_difference: np.ndarray
    ) -> dict[str, Any]:
        """Return the fields of a C + b C_other + a b d d'; d is `mean_difference`."""
        raise NotImplementedError

    def _scale_second_fields(self, shift: int) -> dict[str, Any]:
        """Return the fields that hold C * 4**shift."""
        raise NotImplementedError

    def _compress(self) -> Self:
        """Reduce C to its maximum rank after a merge."""
        return self


def center_rows(
    rows: np.ndarray, fractions: np.ndarray, out: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the deviations of `rows` in float64, their mean, and its rounding error.

    `rows` has shape (n_rows, n_features); `fractions` (n_rows,) sums to one.
    """
    # Subtracting a row first makes constant columns exactly zero.
    reference = rows[fractions.argmax()].astype(np.float64)
    deviations = np.subtract(rows, reference, out=out, dtype=np.float64)
    step = fractions @ deviations
    deviations -= step
    return deviations, *add_exactly(reference, step)


def make_empty_fields(n_features: int, assume_centered: bool) -> dict[str, Any]:
    """Return the fields of a `SufficientStatistics` with no rows."""
    zeros = np.zeros(n_features)
    return {
        "assume_centered": assume_centered,
        "weight": 0.0,
        "inverse_effective_size": 1.0,
        "mean": zeros,
        "mean_error": zeros,
        "exponent": 0,
        "third": zeros,
        "fourth": 0.0,
    }


def is_safe_magnitude(squared_magnitude: float) -> bool:
    return bool(4.0**-SAFE_EXPONENT < squared_magnitude < 4.0**SAFE_EXPONENT)


def compute_column_max_abs(deviations: np.ndarray) -> np.ndarray:
    """Return each column's largest magnitude; raise if one is not finite."""
    max_abs = np.maximum(deviations.max(axis=0), -deviations.min(axis=0))
    if not np.isfinite(max_abs).all():
        raise NotFiniteError
    return max_abs


def choose_column_exponents(magnitudes: np.ndarray) -> np.ndarray:
    """Choose the power of two that scales each column, given its `magnitudes`."""
    exponents = np.frexp(magnitudes)[1] - 1
    return exponents * (abs(exponents) >= SAFE_EXPONENT)
