"""Scores and projections of rows, from the statistics of a stream."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtri, softmax

from .._base import Rows, to_dense
from .._base.validation import check_finite
from .._stats import Gaussian, Moments, marginals
from .._stats.class_moments import pad_classes
from .._stats.discriminants import (
    DiscriminantConfig,
    LinearDiscriminant,
    QuadraticDiscriminant,
)
from .._stats.extreme_values import compute_ranges
from .._stats.matrices import DenseMatrix, add_to_diagonal, compute_squared_norms
from .._stats.rules import EPS
from .defaults import (
    AUTOMATIC,
    build_hashed_discriminant,
    choose_rule_for_moments,
    compute_hashed_intensity,
)
from .statistics import ClassStatistics

#: A value is extreme this many standard deviations beyond every class's mean, on a side
#: that had extreme values in training. Other sides have `_MARGIN` or more.
MIN_MARGIN, _MARGIN = 25.0, 100.0
# A column is informative at this significance level, or with this mean squared effect.
_SIGNIFICANCE, _MIN_LARGE_EFFECT = 1e-6, 0.25
# Each set of columns that some classes have never had takes a pass over the rows.
_MAX_PATTERNS = 16
# How strongly the typicality falls with the logarithm of the distance from every class.
_DISTANCE_WEIGHT = 5.0
_MAX_FLOAT = np.finfo(np.float64).max


class Axes(NamedTuple):
    """The directions that separate the classes, best first."""

    scalings: np.ndarray  # (n_features, n_axes); within classes, the variance is 1
    variances: np.ndarray  # of the class means along them

    def take_leading(self, n_axes: int) -> Axes:
        """Truncate or pad to `n_axes`, with the variances as fractions of their sum."""
        fractions = pad_classes(self.variances / self.variances.sum(), n_axes)
        scalings = pad_classes(self.scalings.T, n_axes, len(self.scalings))
        return Axes(scalings[:n_axes].T, fractions[:n_axes])


class _PreparedRows(NamedTuple):
    rows: Rows  # extreme values are clipped or NaN
    has_nan: bool = False
    tails: np.ndarray | None = None  # marks the extreme values; (n_rows, 2 n_features)


class Model:
    """LDA or QDA, over the columns that a row has."""

    def __init__(self, statistics: ClassStatistics, config: DiscriminantConfig) -> None:
        self._statistics = statistics
        self._is_text = config.rule == AUTOMATIC and statistics.is_hashed
        if self._is_text:
            intensity = compute_hashed_intensity(self._get_within(), statistics.weights)
            config = config._replace(rule=intensity)
        elif config.rule == AUTOMATIC:
            config = config._replace(rule=choose_rule_for_moments(self._get_within()))
        self._config = config
        self._last_axes: tuple[Any, Any] = None, None

    @cached_property
    def linear(self) -> LinearDiscriminant:
        moments = self._statistics.pooled
        if self._is_text and (within := self._get_within()).has_variance:
            nonzero_weights: Any = self._statistics.nonzero_weights
            is_numeric = nonzero_weights > within.weight / 2
            intensity = float(self._config.rule)
            return build_hashed_discriminant(
                moments.means, moments.weights, within, intensity, is_numeric
            )
        return LinearDiscriminant.from_moments(moments, self._config)

    @cached_property
    def quadratic(self) -> QuadraticDiscriminant | None:
        if self._config.pooling == 1:
            return None
        per_class = self._statistics.per_class
        return QuadraticDiscriminant.from_moments(per_class, self._config)

    def compute_log_likelihoods(self, rows: Rows) -> np.ndarray:
        """Return a column for each class index, up to a constant for each row."""
        return self._score_prepared(self._prepare_rows(rows))

    def project_rows(
        self, rows: Rows, scalings: np.ndarray, priors: np.ndarray
    ) -> np.ndarray:
        """Project `rows`, with each missing value replaced by its expectation."""
        prepared = self._prepare_rows(rows)
        rows, center, offset = prepared.rows, self.linear.center, priors @ self._offsets
        if sparse.issparse(rows):
            return rows @ scalings - (center + offset) @ scalings
        if prepared.has_nan:
            with np.errstate(divide="ignore"):
                logits = self._score_prepared(prepared) + np.log(priors)
            rows = self._impute(rows, softmax(logits, axis=1) @ self._offsets)
        return (rows - center) @ scalings - offset @ scalings

    @np.errstate(over="ignore", invalid="ignore")
    def compute_typicality(self, rows: Rows) -> np.ndarray:
        """Score how much better the nearest class explains a row than all rows do.

        This is the relative Mahalanobis distance, less a little for the plain distance,
        which it ignores where the classes are alike. The classes share the pooled
        covariance, or the widest would accept any distant row.
        """
        linear, is_seen = self.linear, self._statistics.weights > 0
        if self._is_text and is_seen.sum() > 1:  # its linear scores are such a ratio
            scores = linear.compute_log_likelihoods(self._prepare_rows(rows).rows)
            return scores[:, is_seen].max(axis=1)
        rows, has_nan, tails = self._prepare_rows(to_dense(rows))
        scores = (self._score_linear if has_nan else linear.compute_log_likelihoods)(
            rows
        )
        best = np.where(is_seen, scores, -np.inf).argmax(axis=1)
        if has_nan:
            rows = self._impute(rows, self._offsets[best])
        deviations, pooled = rows - linear.center, linear.pooled
        distances = pooled.compute_distances(deviations - self._offsets[best])
        # Off the axes, the distances from the class and from all rows are equal.
        scalings, variances = self._all_axes
        along, nearest = deviations @ scalings, self._offsets @ scalings
        gain = np.square(along) @ (1 / (1 + variances))
        gain -= compute_squared_norms(along - nearest[best])
        gain -= _DISTANCE_WEIGHT * np.log1p(distances / max(pooled.matrix.rank, 1))
        if tails is not None:
            gain -= _MARGIN**2 * tails.sum(axis=1)
        return np.nan_to_num(gain / 2, nan=-_MAX_FLOAT)

    def get_axes(self, priors: np.ndarray, order: np.ndarray) -> Axes:
        """Return the axes for classes of these probabilities.

        On each, the first class in `order` that is off the center is negative.
        """
        cached_key, axes = self._last_axes
        if (key := (priors.tobytes(), order.tobytes())) != cached_key:
            axes = self._compute_axes(priors)
            order = order[np.isin(order, np.flatnonzero(priors))]
            means = (self._offsets[order] - priors @ self._offsets) @ axes.scalings
            first = (abs(means) > 1e-3 * np.sqrt(axes.variances)).argmax(axis=0)
            signs = -np.sign(means[first, np.arange(len(first))])
            axes = axes._replace(scalings=axes.scalings * signs)
            self._last_axes = key, axes
        return axes

    def _get_within(self) -> Moments:
        within = self._statistics.pooled.pool_within_classes()
        assert isinstance(within, Moments)
        return within

    def _compute_axes(self, priors: np.ndarray) -> Axes:
        deviations = self._offsets - priors @ self._offsets
        factor: Any = np.linalg.qr(np.sqrt(priors)[:, None] * deviations, mode="r")
        solved = self.linear.pooled.solve(factor)
        variances, vectors = np.linalg.eigh(factor @ solved.T)
        is_nonzero = variances > 100 * len(variances) * EPS * variances[-1]
        kept = np.flatnonzero(is_nonzero)[::-1]
        scalings = solved.T @ (vectors[:, kept] / np.sqrt(variances[kept]))
        return Axes(scalings, variances[kept])

    @cached_property
    def _all_axes(self) -> Axes:
        weights = self._statistics.weights
        return self._compute_axes(weights / weights.sum())

    @cached_property
    def _offsets(self) -> np.ndarray:
        """The class means, relative to the center."""
        is_seen = self._statistics.weights[:, np.newaxis] > 0
        return np.where(is_seen, self._statistics.pooled.means - self.linear.center, 0)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The range of each column, outside which a value is extreme."""
        moments, within = self._statistics.pooled, self._get_within()
        means, std_devs = moments.means[moments.weights > 0], within.standard_deviations
        low, high = means.min(axis=0), means.max(axis=0)
        margins = np.full((len(low), 2), np.inf)
        if self._config.target != "identity" and within.has_variance:
            # No learned value is more than sqrt(n_samples) from its class's mean.
            margin = std_devs * max(_MARGIN, math.sqrt(within.n_samples))
            margins[:] = (margin + 10 * (high - low))[:, np.newaxis]
        tails = self._statistics.extreme_counts.tails
        margins.flat[tails] = MIN_MARGIN * std_devs[tails // 2]
        low, high = np.clip(
            [low - margins[:, 0], high + margins[:, 1]], -_MAX_FLOAT, _MAX_FLOAT
        )
        return low, high

    @cached_property
    def _is_clipped(self) -> np.ndarray:
        """A mask of the tails in which an extreme value is clipped, and not masked.

        Clipping keeps the decision monotone in an informative column. In another, such
        as one of rounding noise, it would magnify a coefficient that is noise too.
        """
        weights, pooled = self._statistics.weights, self.linear.pooled
        counts = weights * (self._get_within().n_samples / weights.sum())
        precisions = pooled.precision.diagonal()
        # The squared distance of each class from the center, given the other columns.
        effects = np.square(self.linear.coef) / np.where(precisions, precisions, np.inf)
        noise = 1 / np.maximum(counts, 1e-300) - 2 * self.linear.offsets / counts.sum()
        scores = (1 / noise) @ effects
        if self.quadratic is not None:
            variances = np.array(
                [g.covariance.diagonal() for g in self.quadratic.gaussians]
            )
            logs: np.ndarray = np.log(np.maximum(variances, 1e-300))
            logs -= counts @ logs / counts.sum()
            scores += counts @ np.square(logs) / 2
        is_significant = scores > chdtri(2 * np.count_nonzero(weights), _SIGNIFICANCE)
        is_large = weights @ effects > _MIN_LARGE_EFFECT * weights.sum()
        is_clipped = (is_significant | is_large).repeat(2)
        is_clipped[self._statistics.extreme_counts.tails] = False
        return is_clipped

    def _prepare_rows(self, rows: Rows) -> _PreparedRows:
        if not self._statistics.is_dense:
            check_finite(rows, allow_nan=False)
            return _PreparedRows(rows)
        rows = rows.toarray() if sparse.issparse(rows) else rows
        low, high = self._bounds
        if _is_between(rows, low, high):
            return _PreparedRows(rows)
        check_finite(rows, allow_nan=True)
        tails = np.stack([rows < low, rows > high], axis=2).reshape(len(rows), -1)
        if not tails.any():
            return _PreparedRows(rows, True)
        is_masked = (tails & ~self._is_clipped).reshape(len(rows), -1, 2).any(axis=2)
        rows = np.where(is_masked, np.nan, np.clip(rows, low, high))
        return _PreparedRows(rows, bool(np.isnan(rows).any()), tails)

    def _score_prepared(self, prepared: _PreparedRows) -> np.ndarray:
        (rows, has_nan, tails), statistics = prepared, self._statistics
        model = self.quadratic or self.linear
        if statistics.unknown is not None:
            scores = self._score_by_pattern(rows)
        elif not has_nan:
            scores = model.compute_log_likelihoods(rows)
        else:
            is_incomplete = np.isnan(rows).any(axis=1)
            scores = np.empty((len(rows), len(statistics.weights)))
            scores[~is_incomplete] = model.compute_log_likelihoods(rows[~is_incomplete])
            score = self._score_quadratic if self.quadratic else self._score_linear
            scores[is_incomplete] = score(rows[is_incomplete])
        if tails is not None and (counts := statistics.extreme_counts):
            indices = np.unique(counts.tails)
            log_ratios = counts.compute_log_ratios(indices, statistics.weights)
            scores += tails[:, indices] @ log_ratios.T
        return scores

    @cached_property
    def _pooled(self) -> Gaussian:
        return replace(_make_definite(self.linear.pooled), mean=self.linear.center)

    @cached_property
    def _gaussians(self) -> list[Gaussian]:
        assert self.quadratic is not None
        return [_make_definite(gaussian) for gaussian in self.quadratic.gaussians]

    def _impute(self, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Impute each row about its own mean, which is the center plus `offsets`."""
        return marginals.impute_missing_values(self._pooled, rows - offsets) + offsets

    def _score_linear(self, rows: np.ndarray, classes: Any = slice(None)) -> np.ndarray:
        return marginals.compute_log_ratios(self._pooled, rows, self._offsets[classes])

    def _score_quadratic(
        self, rows: np.ndarray, classes: Any = slice(None)
    ) -> np.ndarray:
        indices = np.arange(len(self._gaussians))[classes]
        gaussians = (self._gaussians[index] for index in indices)
        return np.array([_compute_log_densities(g, rows) for g in gaussians]).T

    def _score_by_pattern(self, rows: np.ndarray) -> np.ndarray:
        """Let a class expect, in a column that it never had, what any class has had."""
        patterns, groups, center, std_devs = self._patterns
        scores = np.empty((len(rows), len(groups)))
        for group in np.unique(groups):
            classes, unknown = np.flatnonzero(groups == group), patterns[group]
            z = (rows[:, unknown] - center[unknown]) / std_devs[unknown]
            terms = -z * z / 2 - np.log(math.sqrt(2 * math.pi) * std_devs[unknown])
            common, known = np.nansum(terms, axis=1), np.where(unknown, np.nan, rows)
            if self.quadratic is None:
                common += _compute_log_densities(self._pooled, known)
            score = self._score_quadratic if self.quadratic else self._score_linear
            scores[:, classes] = score(known, classes) + common[:, np.newaxis]
        return scores

    @cached_property
    def _patterns(self) -> tuple[np.ndarray, ...]:
        """The sets of unknown columns, each class's set, and the columns' moments."""
        unknown, weights = self._statistics.unknown, self._statistics.weights
        assert unknown is not None
        fractions = weights[:, np.newaxis] * ~unknown
        fractions /= fractions.sum(axis=0)
        offset = (fractions * self._offsets).sum(axis=0)
        between = np.sqrt((fractions * (self._offsets - offset) ** 2).sum(axis=0))
        std_devs = np.hypot(self._get_within().standard_deviations, between)
        unknown = unknown & (std_devs > 0)
        patterns, groups = np.unique(unknown, axis=0, return_inverse=True)
        groups = groups.ravel()
        # Beyond the limit, the lightest classes use the overall mean.
        heaviest = np.argsort(-np.bincount(groups, weights), kind="stable")
        patterns[heaviest[_MAX_PATTERNS:]] = False
        patterns, merged = np.unique(patterns, axis=0, return_inverse=True)
        return patterns, merged.ravel()[groups], self.linear.center + offset, std_devs


def _make_definite(gaussian: Gaussian) -> Gaussian:
    """Add a tiny ridge to a singular matrix, so that every marginal has a density."""
    if gaussian.matrix.rank == len(gaussian.dense):
        return gaussian
    ridge = 1e-9 * float(gaussian.dense.trace()) or 1.0
    values = add_to_diagonal(gaussian.matrix.to_dense(), ridge)
    return replace(gaussian, matrix=DenseMatrix(values, ridge))


def _compute_log_densities(gaussian: Gaussian, rows: np.ndarray) -> np.ndarray:
    """Score the marginals of the non-constant columns."""
    if (columns := gaussian.columns) is not None:
        gaussian, rows = gaussian.marginalize(columns), rows[:, columns]
    return marginals.compute_log_densities(gaussian, rows)


def _is_between(rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    values = rows if len(rows) < 64 else compute_ranges(rows, skip_nan=False)
    return bool(((values >= low) & (values <= high)).all())
