"""Exact scores after every row, with only periodic factorizations.

Shrinkage changes the whole diagonal with each row, so Sherman-Morrison does not apply.
But a C + b I is diagonal in the eigenbasis of an earlier C, for any a and b, and the k
rows since then enter by the Woodbury identity, in O(p^2 + k^2 p). A distance alone
takes a few products with an earlier inverse, under the diagonal target too.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from .._base.buffer import EMPTY_BUFFER, RowBuffer
from .._base.packing import Packed, unpack_rows
from .._stats.matrices import DenseMatrix, add_to_diagonal
from .._stats.moment_update import shift_moments
from .._stats.moments import Moments
from .._stats.rules import (
    EPS,
    RuleStatistics,
    compute_correlation_intensity,
    shrink_linearly,
)
from .._stats.running import RunningStatistics
from .._stats.sufficient_statistics import is_safe_magnitude
from .._stats.targets import ShrinkageConfig, compute_diagonal_weight
from .running_inverse import MAX_LEVERAGE, RunningInverse, multiply_vector

# Each step outside a dense matrix costs a product for every score.
_MAX_DENSE_STEPS = 4
# The preconditioner's weight on the sample covariance, relative to its ridge.
_MIN_SAMPLE_WEIGHT = 1e-3


class UpdatedMoments(NamedTuple):
    """Moments in an earlier eigenbasis, or by column for the diagonal target.

    C = decay_factor * (base + steps' steps), where `steps` has shape
    (n_steps, n_features).
    """

    weight: float
    inverse_effective_size: float
    mean: np.ndarray  # (2, n_features); offset in the basis and by column
    decay_factor: float
    base: np.ndarray  # the eigenvalues, or a dense matrix
    squares: np.ndarray | None  # of the entries of a dense `base`
    steps: np.ndarray
    variances: np.ndarray  # of the columns, over `decay_factor`
    third: np.ndarray
    statistics: RuleStatistics
    inverse: RunningInverse | None = None  # of C / decay_factor, with a ridge

    @classmethod
    def from_moments(
        cls, moments: Moments, config: ShrinkageConfig, *, dense: bool
    ) -> Self:
        p = moments.n_features
        updated = cls(
            weight=moments.weight,
            inverse_effective_size=moments.inverse_effective_size,
            mean=np.zeros((2, p)),
            decay_factor=1.0,
            base=moments.second if dense else moments.eigen.variances,
            squares=np.square(moments.second) if dense else None,
            steps=np.empty((0, p)),
            variances=moments.second.diagonal(),
            third=moments.third if dense else moments.eigen.axes @ moments.third,
            statistics=moments.get_rule_statistics(),
        )
        if not (coefficients := updated._shrink(config)):
            return updated
        scale, ridge = coefficients
        ridge = ridge / max(scale, _MIN_SAMPLE_WEIGHT)
        if dense:
            matrix = DenseMatrix(add_to_diagonal(updated.base.copy(), ridge), math.inf)
            initial = matrix.inverse()
        else:
            initial = 1 / (updated.base + ridge)
        return updated._replace(inverse=RunningInverse(ridge, initial, updated.steps))

    def with_row(self, row: np.ndarray, weight: float, decay: float) -> Self:
        """Apply equations (13), (14) and (21) to (23), with weights.

        `row` has the shape and the coordinates of `mean`.
        """
        statistics, total = self.statistics, decay * self.weight + weight
        if not weight:
            return self._replace(weight=total)
        a, b = decay * self.weight / total, weight / total
        deviations = row - self.mean
        d = deviations[0]
        second_d = self.decay_factor * (
            multiply_vector(self.base, d) + self.steps.dot(d).dot(self.steps)
        )
        squared, mean_step = float(d.dot(d)), b if statistics.n_means else 0.0
        third, fourth = shift_moments(
            self.third,
            statistics.fourth,
            statistics.trace,
            mean_step * second_d,
            mean_step * d,
        )
        # The row is at residual_fraction * d from the new mean.
        residual_fraction = a if statistics.n_means else 1.0
        gain = b * residual_fraction
        norm = residual_fraction * residual_fraction * squared
        decay_factor = a * self.decay_factor
        inverse_effective_size = a * a * self.inverse_effective_size + b * b
        cross = 2 * a * float(d.dot(second_d)) + gain * squared * squared
        step = deviations * (
            math.sqrt(gain / decay_factor) if decay_factor else math.nan
        )
        base, squares = self.base, self.squares
        steps = np.concatenate([self.steps, step[:1]])
        if squares is not None and len(steps) == _MAX_DENSE_STEPS:
            base = steps.T @ steps.copy()  # a general product, which is faster here
            base += self.base
            squares, steps = np.square(base), steps[:0]
        return type(self)(
            total,
            inverse_effective_size,
            self.mean + mean_step * deviations,
            decay_factor,
            base,
            squares,
            steps,
            self.variances + step[1] ** 2,
            a * third + (b * norm * residual_fraction) * d,
            RuleStatistics(
                max(total, 1 / inverse_effective_size),
                statistics.n_means,
                statistics.n_features,
                a * statistics.trace + gain * squared,
                a * a * statistics.squared_norm + gain * cross,
                a * fourth + b * norm * norm,
            ),
            self.inverse and self.inverse.with_step(step[0]),
        )

    def compute_scores(
        self, rows: np.ndarray, config: ShrinkageConfig, with_log_det: bool
    ) -> tuple[np.ndarray, float] | None:
        """Return the distances of `rows` (n_rows, n_features) and the log-determinant.

        `rows` is in the basis. The log-determinant may be NaN unless `with_log_det` is
        true. Returns None if precision would be lost, or if the basis does not suit the
        target.
        """
        if not (coefficients := self._shrink(config)):
            return None
        rows = rows - self.mean[0]
        if len(rows) == 1 and not with_log_det and self.inverse:
            distance = self.inverse.compute_distance(rows[0], *coefficients)
            if distance is not None:
                return np.array([distance]), math.nan
        if self.squares is not None:
            return None
        return self._score_by_cholesky(rows, *coefficients)

    def _shrink(self, config: ShrinkageConfig) -> tuple[float, Any] | None:
        """Return the a and b that make the estimate a C / decay_factor + diag(b)."""
        statistics = self.statistics
        if not (
            is_safe_magnitude(statistics.trace)
            and math.isfinite(statistics.fourth + statistics.squared_norm)
        ):
            return None
        intensity, scale, ridge = shrink_linearly(config.rule, statistics)
        variances, weight = self.decay_factor * self.variances, 0.0
        if config.chooses_target:
            weight = compute_diagonal_weight(variances, intensity, statistics)
        if self.squares is None:
            scale *= self.decay_factor
            tolerance = 4 * statistics.n_features * EPS * statistics.trace
            is_definite = scale * self.base[-1] + ridge > tolerance
            return (scale, ridge) if is_definite and not weight else None
        if not is_safe_magnitude(variances.min()):
            return None
        intensity = compute_correlation_intensity(
            statistics._replace(squared_norm=self._compute_correlation_norm())
        )
        factor = weight * statistics.bias_correction
        scale = (1 - weight) * scale + factor * (1 - intensity)
        ridges = (1 - weight) * ridge + factor * intensity * variances
        if not (ridges > 4 * len(ridges) ** 2 * EPS * variances).all():
            return None
        return scale * self.decay_factor, ridges

    def _compute_correlation_norm(self) -> float:
        """Return the sum of the squared correlations, for a dense `base`."""
        assert self.squares is not None
        inverse: np.ndarray = 1 / self.variances
        scaled: np.ndarray = self.steps * inverse
        gram = scaled.dot(self.steps.T)
        cross = sum(step.dot(self.base.dot(step)) for step in scaled)
        base_norm = inverse.dot(self.squares.dot(inverse))
        return float(base_norm + 2 * cross + np.vdot(gram, gram))

    def _score_by_cholesky(
        self, rows: np.ndarray, scale: float, ridge: float
    ) -> tuple[np.ndarray, float] | None:
        statistics = self.statistics
        k = len(self.steps)
        diagonal = scale * self.base + ridge
        whitening = 1 / np.sqrt(diagonal)
        stack = np.empty((k + len(rows), statistics.n_features))
        np.multiply(self.steps, whitening * math.sqrt(scale), out=stack[:k])
        np.multiply(rows, whitening, out=stack[k:])
        gram = stack.dot(stack.T)
        on_diagonal = gram.ravel()[:: len(gram) + 1]
        norms = on_diagonal[k:].copy()
        if not (on_diagonal[:k].max(initial=0) < MAX_LEVERAGE and norms.max() < 1e300):
            return None
        # Factorizing with the queries appended also solves for them. Their diagonal
        # block is not read, and is padded only to stay positive definite.
        on_diagonal += 1.0
        on_diagonal[k:] += norms
        lower = np.linalg.cholesky(gram.T)
        distances = norms - np.square(lower[k:, :k]).sum(axis=1)
        log_det = np.log(diagonal).sum() + 2 * np.log(lower.diagonal()[:k]).sum()
        return np.maximum(distances, 0.0), float(log_det)


def compute_updated_scores(
    history: RunningStatistics,
    buffer: RowBuffer[Packed],
    rows: np.ndarray,
    config: ShrinkageConfig,
    with_log_det: bool,
) -> tuple[np.ndarray, float] | None:
    """Score `rows` after `history` and `buffer`; see `UpdatedMoments.compute_scores`.

    Rows are always applied one at a time, so the result is bit-identical for any
    content of the cache.
    """
    base, memo = history.stats, history.memo
    assert isinstance(base, Moments)
    if config not in memo:
        memo[config] = _starts_with_identity(base, config)
    if memo[config] and (
        scores := _score_in_basis(history, buffer, rows, config, with_log_det, False)
    ):
        return scores
    if config.chooses_target and len(rows) == 1 and not with_log_det:
        return _score_in_basis(history, buffer, rows, config, with_log_det, True)
    return None


def _score_in_basis(
    history: RunningStatistics,
    buffer: RowBuffer[Packed],
    rows: np.ndarray,
    config: ShrinkageConfig,
    with_log_det: bool,
    dense: bool,
) -> tuple[np.ndarray, float] | None:
    base, memo = history.stats, history.memo
    assert isinstance(base, Moments)

    def rotate_row(row: np.ndarray) -> Any:
        # A row is often learned just after it was scored.
        key = row.tobytes(), dense
        last, deviations = memo.get("rotated", (None, None))
        if key != last:
            deviation = (row - base.mean) - base.mean_error
            rotated = deviation if dense else base.eigen.axes.dot(deviation)
            deviations = np.array([rotated, deviation])
            memo["rotated"] = key, deviations
        return deviations

    applied, updated = memo.get((config, dense), (EMPTY_BUFFER, None))
    if not applied or (parts := buffer.get_parts_after(applied)) is None:
        parts = buffer.parts
        updated = UpdatedMoments.from_moments(base, config, dense=dense)
    if dense and not updated.inverse:
        memo[config, dense] = buffer, updated
        return None
    decay = history.compute_decay(1)
    new_rows, weights = unpack_rows(parts, base.n_features)
    for i, row in enumerate(new_rows):
        weight = 1.0 if weights is None else float(weights[i])
        updated = updated.with_row(rotate_row(row), weight, decay)
    memo[config, dense] = buffer, updated
    return updated.compute_scores(
        np.array([rotate_row(row)[0] for row in rows]), config, with_log_det
    )


def _starts_with_identity(base: Moments, config: ShrinkageConfig) -> bool:
    if not config.chooses_target:
        return True
    statistics = base.get_rule_statistics()
    intensity, _, _ = shrink_linearly(config.rule, statistics)
    return not compute_diagonal_weight(base.second.diagonal(), intensity, statistics)
