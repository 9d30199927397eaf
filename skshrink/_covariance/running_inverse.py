"""Distances under a matrix whose diagonal changes, by conjugate gradients."""

import math
from typing import NamedTuple, Self

import numpy as np

#: An inverse update loses about log10(leverage) digits to cancellation.
MAX_LEVERAGE = 1e5
_TOLERANCE = 1e-9  # of the last term, which is then estimated
_MAX_ITERATIONS = 24


class RunningInverse(NamedTuple):
    """The inverse of M = initial matrix + diag(ridge) + steps' steps.

    It equals initial - downdates' downdates.
    """

    ridge: float | np.ndarray
    initial: np.ndarray  # (n_features, n_features), or the diagonal of such a matrix
    downdates: np.ndarray  # (n_steps, n_features)

    def multiply_vector(self, vector: np.ndarray) -> np.ndarray:
        correction = self.downdates.dot(vector).dot(self.downdates)
        return multiply_vector(self.initial, vector) - correction

    def with_step(self, step: np.ndarray) -> Self | None:
        """Apply the Sherman-Morrison formula; return None if it loses precision."""
        solved = self.multiply_vector(step)
        if not 0 <= (leverage := float(solved.dot(step))) < MAX_LEVERAGE:
            return None
        solved /= math.sqrt(1 + leverage)
        downdates = np.concatenate([self.downdates, solved[np.newaxis]])
        return type(self)(self.ridge, self.initial, downdates)

    def compute_distance(
        self, row: np.ndarray, scale: float, ridge: float | np.ndarray
    ) -> float | None:
        """Return the squared distance of `row`; None if the iteration is too slow.

        The matrix is scale * (M - diag(self.ridge)) + diag(ridge). With M as the
        preconditioner, its products follow from the residuals.
        """
        change, residual = ridge - scale * self.ridge, row
        direction, image = self.multiply_vector(row), row  # image = M direction
        if not 0 < (norm := float(row.dot(direction))) < 1e300:
            return None
        distance, min_norm = 0.0, _TOLERANCE * norm
        for _ in range(_MAX_ITERATIONS):
            product = scale * image + change * direction
            step_size = norm / float(direction.dot(product))
            residual = residual - step_size * product
            solved = self.multiply_vector(residual)
            distance += step_size * norm
            previous, norm = norm, float(residual.dot(solved))
            if norm <= min_norm:
                return distance + step_size * norm
            direction = solved + norm / previous * direction
            image = residual + norm / previous * image
        return None


def multiply_vector(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Apply a dense `matrix`, or one that is given by its diagonal."""
    return matrix * vector if matrix.ndim == 1 else matrix.dot(vector)
