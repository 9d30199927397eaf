"""A weight for each feature, so that irrelevant ones do not decide the distances.

The weights are those of diagonal neighborhood components analysis. They divide the
scaler's scales, and so apply to the clustering, the kernels and the network alike.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._base.batch import LabeledBatch
from .._stats.scaling import OUTLIER_THRESHOLD, ColumnScaler, compute_robust_scales
from .groups import sum_groups
from .optimize import minimize_bounded

#: The most rows that a fit uses.
MAX_SAMPLE_ROWS = 1024
_MIN_ROWS, _MAX_CANDIDATES = 128, 512
# An F statistic must exceed 1 by so many of its standard deviations.
_MIN_SIGNIFICANCE = 3
# Of the logarithm of a squared weight, about its start.
_PRIOR_STD = 3.0
_MAX_STEPS = 12
# Sums of the weighted variances: the fit's start, and those tried for no weights.
_INITIAL_TOTAL, _UNWEIGHTED_TOTALS = 8, (4, 12, 36)
# Weights are not needed if informative features have this fraction of the variance.
_MAX_INFORMATIVE = 0.8
_MIN_WEIGHT = 0.01
# Rows that arrived within this fraction of a class's rows may be near copies.
_MIN_LAG_FRACTION = 1 / 32
# Bounds the loss of a row with a wrong label, in units of its class's frequency.
_MIN_PROBABILITY = 0.02


@dataclass(frozen=True, eq=False)
class Neighbors:
    """The leave-one-out classification of the rows `queries`, by all rows."""

    sample: LabeledBatch  # centered
    queries: slice
    min_lags: np.ndarray  # (n_rows,)

    def compute_loss(self, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's loss, and the gradient of their sum in log(`factors`).

        `factors`, of shape (n_features,), multiply the squared differences.
        """
        rows, factors = self.sample.rows, factors.astype(np.float32)
        own, squares = rows[self.queries], rows * rows
        kernel = (own * (2 * factors)) @ rows.T
        kernel -= squares @ factors
        kernel += self._exclusions
        kernel -= kernel.max(axis=1, keepdims=True)
        np.exp(np.maximum(kernel, -30, out=kernel), out=kernel)
        totals = kernel.sum(axis=1)
        proba = np.vecdot(kernel, self._matches) / totals
        floored = proba + _MIN_PROBABILITY * self._matches.mean(axis=1)
        # The derivative in each squared distance; a query's sum to zero.
        kernel *= self._matches - proba[:, None]
        kernel /= (totals * floored)[:, None]
        products: np.ndarray = np.vecdot(own, kernel @ rows, axis=0)
        slopes = kernel.sum(axis=0) @ squares - 2 * products
        return -np.log(floored, dtype=float), (factors * slopes).astype(float)

    def compute_best_losses(
        self, factors: np.ndarray, multiples: tuple[int, ...]
    ) -> np.ndarray:
        """Return each query's loss under the best of these `multiples` of `factors`."""
        return min((self.compute_loss(factors * m)[0] for m in multiples), key=np.sum)

    @cached_property
    def _exclusions(self) -> np.ndarray:
        times, min_lags = self.sample.times, self.min_lags[self.queries, None]
        is_near = np.abs(times[self.queries, None] - times) <= min_lags
        return np.where(is_near, np.float32(-1e30), np.float32(0))

    @cached_property
    def _matches(self) -> np.ndarray:
        classes = self.sample.class_indices
        return (classes[self.queries, None] == classes).astype(np.float32)


def fit_feature_weights(
    sample: LabeledBatch, scaler: ColumnScaler, n_rows: np.ndarray
) -> np.ndarray:
    """Return weights fitted on half of `sample`, or ones unless they help the other.

    `sample` is unscaled and shuffled, and `n_rows` counts each class's rows so far.
    """
    ones, classes = np.ones(sample.n_features), sample.class_indices
    if len(sample) < _MIN_ROWS or not np.ptp(classes):
        return ones
    rows = _scale_rows(sample, scaler)
    centered, variances, significances = _compare_classes(rows, classes)
    # Classes may also differ in a feature's variance.
    others = _compare_classes(np.abs(centered), classes)[2]
    significances = np.maximum(significances, others)
    informative = _compute_informative_fraction(variances, significances)
    if informative >= _MAX_INFORMATIVE:
        return ones
    varying = np.flatnonzero(variances > 1e-10)
    features = varying[np.argsort(-significances[varying])[:_MAX_CANDIDATES]]

    min_lags, half = _MIN_LAG_FRACTION * n_rows[classes], len(sample) // 2
    candidates = replace(sample, source=centered[:, features])
    start: np.ndarray = 1 + significances[features].clip(0)
    start *= _INITIAL_TOTAL / start.sum() / variances[features]
    factors = _fit_factors(Neighbors(candidates, slice(half), min_lags), start)
    # The fit leaves a floor on irrelevant features, and many of them add up.
    if (is_irrelevant := significances[features] <= 0).any():
        parts: np.ndarray = factors * variances[features]
        factors *= np.maximum(1 - 2 * np.median(parts[is_irrelevant]) / parts, 1e-4)

    weighted = Neighbors(candidates, slice(half, None), min_lags)
    unweighted = replace(weighted, sample=replace(sample, source=centered))
    gains = unweighted.compute_best_losses(ones / variances.sum(), _UNWEIGHTED_TOTALS)
    gains -= weighted.compute_best_losses(factors, (1, 2))
    if (gain := gains.sum() / (np.linalg.norm(gains) or 1)) <= 1:
        return ones
    # The gain is in standard errors. A few irrelevant features need little muting.
    floor = max(np.exp(2 - 2 * gain), informative**3, _MIN_WEIGHT)
    # No feature may outgrow its own robust scale, or its values would be extreme.
    limits: np.ndarray = 1 / np.fmax(compute_robust_scales(rows[:, features]), 1e-5)
    ratios: np.ndarray = np.sqrt(factors) / limits
    weights = np.where(variances > 1e-10, floor, 1)
    weights[features] = np.maximum(limits * ratios / ratios.max(), floor)
    return weights


def are_most_informative(sample: LabeledBatch, scaler: ColumnScaler) -> bool:
    """Tell from a few rows that no weights are needed, as for most dense data."""
    if len(sample := sample[:: len(sample) // (3 * _MIN_ROWS) + 1]) < _MIN_ROWS:
        return False
    statistics = _compare_classes(_scale_rows(sample, scaler), sample.class_indices)
    return _compute_informative_fraction(*statistics[1:]) >= _MAX_INFORMATIVE


def _scale_rows(sample: LabeledBatch, scaler: ColumnScaler) -> np.ndarray:
    """Scale the rows, with zeros for missing and extreme values."""
    rows = scaler.transform(sample.rows, np.float32)
    rows[~(np.abs(rows) <= OUTLIER_THRESHOLD)] = 0
    return rows


def _compute_informative_fraction(
    variances: np.ndarray, significances: np.ndarray
) -> float:
    """Return the significant features' fraction of the variance; 1 if none varies."""
    total = variances[variances > 1e-10].sum()
    return float(variances[significances > 0].sum() / total) if total else 1.0


def _compare_classes(
    rows: np.ndarray, class_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return centered rows, their variances, and each F's excess over chance."""
    centered = rows - rows.mean(axis=0)
    variances = np.einsum("ij,ij->j", centered, centered).astype(float) / len(rows)
    _, groups, sizes = np.unique(class_indices, False, True, True)
    between = (1 / sizes) @ sum_groups(centered, groups, len(sizes)) ** 2
    dof = max(len(sizes) - 1, 1)
    statistics: np.ndarray = between / np.maximum(variances, 1e-10) / dof
    return centered, variances, statistics - 1 - _MIN_SIGNIFICANCE * (2 / dof) ** 0.5


def _fit_factors(neighbors: Neighbors, start: np.ndarray) -> np.ndarray:
    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        """The last variable is a factor on all the others."""
        losses, gradient = neighbors.compute_loss(start * np.exp(logs[:-1] + logs[-1]))
        penalties: np.ndarray = logs / _PRIOR_STD**2
        gradient = np.append(gradient, gradient.sum())
        return losses.sum() + logs @ penalties / 2, gradient + penalties

    zeros = np.zeros(len(start) + 1)
    logs = minimize_bounded(objective, zeros, -9, 9, maxfun=_MAX_STEPS)
    return start * np.exp(logs[:-1] + logs[-1])
