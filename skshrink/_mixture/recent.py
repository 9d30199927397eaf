"""Under a half-life, a score from the latest rows: higher the nearer and the newer."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from .._base.batch import LabeledBatch
from .._base.record import Record
from .distances import DiagonalMetric
from .groups import make_sum_matrix, sum_groups
from .optimize import minimize_bounded
from .prototypes import Prototypes

_POWERS = (0.5, 2.0, 5.0)
_HALFLIVES = (1.0, 4.0, 32.0, 256.0)
# Keeps the kernels finite for a row that repeats another.
_MIN_DISTANCE = 1e-3
_PRIOR_STD = 3.0
_MAX_STEPS = 20
_MAX_AGE = 4096


@dataclass(frozen=True, eq=False)
class RecentKernel(Record, saved_as="RecentKernel"):
    """A sum of kernels, each a power of the squared distance that halves with age."""

    scale: np.ndarray  # of each feature in the distance, for unscaled rows
    powers: np.ndarray
    halflives: np.ndarray
    factors: np.ndarray  # (n_powers, n_halflives)
    floor: float  # what every class gets

    @classmethod
    def fit(
        cls, batch: LabeledBatch, keys: np.ndarray, scale: np.ndarray, n_classes: int
    ) -> tuple[Self, np.ndarray] | None:
        """Fit the factors on the latest rows, and return those rows' scores too.

        `keys` are the rows divided by `scale`. Each is scored by the rows from before
        its own batch, as its prediction was. Returns None if most have no such rows.
        """
        is_future = batch.times[:, None] >= batch.batch_times
        if (has_past := ~is_future.all(axis=0)).mean() < 0.5:
            return None
        metric = DiagonalMetric.from_means(keys, np.ones(keys.shape[1], keys.dtype))
        distances = metric.compute_distances(keys[has_past]) + _MIN_DISTANCE
        logs = np.log(distances, dtype=np.float32)
        logs[is_future[:, has_past]] = np.inf
        now: np.ndarray = batch.batch_times[has_past]
        ages = np.subtract(now, batch.times[:, None], dtype=np.float32)
        add = make_sum_matrix(
            batch.class_indices, np.ones(len(ages), np.float32), n_classes
        )
        kernels = []
        for power, halflife in product(_POWERS, _HALFLIVES):
            exponents = logs * -power - ages * (np.log(2).item() / halflife)
            np.maximum(exponents, -80, out=exponents)
            kernels.append(add @ np.exp(exponents, out=exponents))
        sums = np.array(kernels, np.float64)
        medians: np.ndarray = np.maximum(np.median(sums.sum(axis=1), axis=1), 1e-300)
        sums /= medians[:, None, None]
        n_rows, classes = sums.shape[2], batch.class_indices[has_past]
        own = np.vstack(
            [sums[:, classes, np.arange(n_rows)], np.full(n_rows, 1 / n_classes)]
        )
        every = np.vstack([sums.sum(axis=1), np.ones(n_rows)])

        def compute_loss(log_factors: np.ndarray) -> tuple[float, np.ndarray]:
            factors: np.ndarray = np.exp(log_factors)
            correct, total = factors @ own, factors @ every
            penalties: np.ndarray = log_factors / _PRIOR_STD**2
            slopes: np.ndarray = every @ (1 / total) - own @ (1 / correct)
            loss = np.log(total / correct).sum() + log_factors @ penalties / 2
            return loss, factors * slopes + penalties

        start, options = np.zeros(len(own)), {"maxiter": _MAX_STEPS, "gtol": 0.3}
        factors = np.exp(minimize_bounded(compute_loss, start, -30, 30, **options))
        kernel = cls(
            scale,
            np.array(_POWERS),
            np.array(_HALFLIVES),
            (factors[:-1] / medians).reshape(len(_POWERS), -1),
            factors[-1] / n_classes,
        )
        scores = np.zeros((n_classes, len(batch)))
        scores[:, has_past] = np.log(np.tensordot(factors[:-1], sums, 1) + kernel.floor)
        return kernel, scores

    def compute_scores(
        self, prototypes: Prototypes, distances: np.ndarray, n_classes: int
    ) -> np.ndarray:
        """Return each class's log total, given `distances` to the latest rows."""
        logs = np.log(distances + _MIN_DISTANCE, dtype=np.float64)
        ages = prototypes.times[-1] + 1 - prototypes.times
        kernels = np.exp(logs[:, None] * self._exponents)
        kernels *= self._factors_by_age.take(ages, axis=1, mode="clip")
        totals = np.add.reduce(kernels, axis=1).T
        return np.log(
            sum_groups(totals, prototypes.row_classes, n_classes) + self.floor
        )

    @cached_property
    def _factors_by_age(self) -> np.ndarray:
        """The factor on each power, for each age up to where it no longer falls."""
        halvings: np.ndarray = np.arange(_MAX_AGE) / self.halflives[:, None]
        capped: np.ndarray = np.minimum(halvings, 100)
        return self.factors @ np.exp2(-capped)

    @cached_property
    def _exponents(self) -> np.ndarray:
        return -self.powers[:, None]
