"""The linear map from rows to the few inputs on which the networks are trained."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._base.record import Record
from .._stats.scaling import ColumnScaler
from .class_models import ClassModels
from .sampling import multiply_by_pooled

_N_PRINCIPAL, _MAX_DISCRIMINANT = 64, 160
_POWER_STEPS = 3
# Inputs are scaled by this power of their variances: halfway to whitening.
_WHITENING_POWER = -0.25
# When the scaler changes after training, inputs grow by no more than this factor.
_MAX_GROWTH = 2.0


@dataclass(frozen=True, eq=False)
class Projection(Record, saved_as="Projection"):
    """Maps a row, as it was given, to ``(row - center) / scale @ matrix``."""

    center: np.ndarray  # (n_features,)
    scale: np.ndarray
    matrix: np.ndarray  # (n_features, n_components), in float32

    @classmethod
    def fit(
        cls,
        models: ClassModels,
        class_indices: np.ndarray,
        scaler: ColumnScaler,
        rng: np.random.Generator,
    ) -> Self:
        """Take the principal directions, and those that separate `class_indices`.

        Rows of few features keep all their directions.
        """
        clusters = models.clusters
        fractions = clusters.weights / clusters.weights.sum()
        mean = fractions @ clusters.means
        between = (clusters.means - mean) * np.sqrt(fractions)[:, None]

        def multiply(matrix: np.ndarray) -> np.ndarray:
            """Multiply by the covariance of all rows, plus a ridge."""
            within = multiply_by_pooled(clusters, matrix)
            return (
                within
                + between.T @ (between @ matrix)
                + clusters.variance / 10 * matrix
            )

        def normalize(matrix: np.ndarray) -> np.ndarray:
            """Partly whiten the outputs, and give them a mean variance of one."""
            variances, axes = np.linalg.eigh(matrix.T @ multiply(matrix))
            variances = np.maximum(variances, 1e-12 * variances[-1])
            factors: np.ndarray = variances**_WHITENING_POWER
            factors /= np.sqrt(np.mean(variances * factors**2))
            return matrix @ ((axes * factors) @ axes.T)

        if clusters.n_features <= 2 * _N_PRINCIPAL:
            matrix = normalize(np.eye(clusters.n_features))
        else:
            principal = rng.standard_normal((clusters.n_features, _N_PRINCIPAL))
            for _ in range(_POWER_STEPS):
                principal = np.linalg.qr(multiply(principal))[0]
            parts = [principal, _find_discriminant_directions(models, class_indices)]
            matrix = np.hstack([normalize(part) for part in parts if part.size])
        center = scaler.center + scaler.scale * mean
        return cls(center, scaler.scale, matrix.astype(np.float32))

    @np.errstate(over="ignore")
    def adapt_to(
        self, scaler: ColumnScaler, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the A and b of ``scaled_rows @ A + b``, for rows from `scaler`."""
        factors: np.ndarray = np.minimum(scaler.scale / self.scale, _MAX_GROWTH)
        low, high = scaler.bounds
        center: np.ndarray = np.clip(
            (self.center - scaler.center) / scaler.scale, low, high
        )
        offset = -(factors * center) @ self.matrix
        return (factors[:, None] * self.matrix).astype(dtype), offset.astype(dtype)


def _find_discriminant_directions(
    models: ClassModels, class_indices: np.ndarray
) -> np.ndarray:
    """Return the leading directions of linear discriminant analysis, as columns."""
    means, coefficients = (
        values[class_indices] - values[class_indices].mean(axis=0, dtype=float)
        for values in (models.means, models.linear[0])
    )
    separations, axes = np.linalg.eigh(means @ coefficients.T)
    n_kept = int(np.count_nonzero(separations > 1e-4 * separations[-1] + 1e-20))
    kept = slice(len(axes) - min(n_kept, _MAX_DISCRIMINANT), None)
    return coefficients.T @ (axes[:, kept] / np.sqrt(separations[kept]))
