"""Low-rank statistics in O(p r) memory, which keep the r principal directions."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .matrices import Spectrum, compute_squared_norms
from .rules import EPS
from .sufficient_statistics import SufficientStatistics, make_empty_fields

# Up to this feature count, one p x p product is faster than many small compressions.
_MAX_DIRECT_FEATURES = 256


@dataclass(frozen=True, eq=False)
class Sketch(SufficientStatistics, saved_as="Sketch"):
    """The second moment is factor' factor, plus an isotropic residual.

    `discarded` is the residual's trace. The total trace is exact, and so is everything
    else until a direction is discarded. Outside a merge, the rows of `factor` are
    orthogonal, in order of decreasing norm.
    """

    max_rank: int
    factor: np.ndarray  # (rank, n_features)
    discarded: float

    @classmethod
    def empty(
        cls, n_features: int, max_rank: int, assume_centered: bool = False
    ) -> Self:
        return cls(
            **make_empty_fields(n_features, assume_centered),
            max_rank=max_rank,
            factor=np.empty((0, n_features)),
            discarded=0.0,
        )

    @property
    def block_rows(self) -> int:
        if self.n_features <= max(_MAX_DIRECT_FEATURES, self.max_rank):
            return super().block_rows
        return max(self.max_rank, 64)

    @cached_property
    def _variances(self) -> np.ndarray:
        return compute_squared_norms(self.factor)

    @property
    def _residual_variance(self) -> float:
        return self.discarded / max(self.n_features - len(self.factor), 1)

    @property
    def _trace(self) -> float:
        return float(self._variances.sum()) + self.discarded

    @property
    def _squared_norm(self) -> float:
        return (
            float(self._variances @ self._variances)
            + self.discarded * self._residual_variance
        )

    @property
    def eigen(self) -> Spectrum:
        axes = self.factor * self._variances[:, np.newaxis] ** -0.5
        return Spectrum(axes, self._variances, self._residual_variance)

    def _multiply_vector(self, vector: np.ndarray) -> np.ndarray:
        projections = self.factor @ vector
        if not self.discarded:
            return projections @ self.factor
        projections *= 1 - self._residual_variance / self._variances
        return projections @ self.factor + self._residual_variance * vector

    def _compute_second_fields(
        self, deviations: np.ndarray, fractions: np.ndarray, *, uniform: bool
    ) -> dict[str, Any]:
        row_weights: np.ndarray = fractions[0] if uniform else fractions[:, np.newaxis]
        deviations *= np.sqrt(row_weights)
        return {"factor": deviations, "discarded": 0.0}

    def _merge_second_fields(
        self, other: Self, a: float, b: float, mean_difference: np.ndarray
    ) -> dict[str, Any]:
        return {
            "factor": stack_factors(self.factor, other.factor, a, b, mean_difference),
            "discarded": a * self.discarded + b * other.discarded,
        }

    def _scale_second_fields(self, shift: int) -> dict[str, Any]:
        return {
            "factor": np.ldexp(self.factor, shift),
            "discarded": math.ldexp(self.discarded, 2 * shift),
        }

    def _compress(self) -> Self:
        stack = self.factor
        uses_gram = len(stack) <= self.n_features
        variances, vectors = np.linalg.eigh(
            stack @ stack.T if uses_gram else stack.T @ stack
        )
        # Below this, an eigenvalue of the product is rounding noise.
        noise = variances.max(initial=0.0) * len(variances) * EPS
        variances = variances[variances > noise][::-1]
        kept = variances[: self.max_rank]
        leading = vectors.T[::-1][: len(kept)].copy()
        return replace(
            self,
            factor=leading @ stack
            if uses_gram
            else leading * np.sqrt(kept)[:, np.newaxis],
            discarded=self.discarded + float(variances[self.max_rank :].sum()),
        )


def stack_factors(
    left: np.ndarray, right: np.ndarray, a: float, b: float, mean_difference: np.ndarray
) -> np.ndarray:
    """Return an F with F'F = a left'left + b right'right + a b d d'.

    `left` and `right` have n_features columns, and d is `mean_difference`.
    """
    stack = np.empty((len(left) + len(right) + 1, len(mean_difference)))
    np.multiply(left, math.sqrt(a), out=stack[: len(left)])
    np.multiply(right, math.sqrt(b), out=stack[len(left) : -1])
    np.multiply(mean_difference, math.sqrt(a * b), out=stack[-1])
    return stack
