"""Moments of labeled rows, by class index."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import compress
from typing import Any, Self

import numpy as np

from .._base.record import Record
from .matrices import standardize_matrix
from .moment_update import merge_means
from .moments import Moments
from .rescale import rescale
from .sufficient_statistics import SAFE_EXPONENT, SufficientStatistics, center_rows


def _iter_runs(class_indices: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Yield each distinct value of the sorted `class_indices`, and its slice."""
    starts = np.flatnonzero(np.diff(class_indices, prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(class_indices)]):
        yield int(class_indices[start]), slice(start, stop)


class _ClassMoments:
    """What both representations derive from their pooled statistics."""

    empty_accumulator: Any
    weights: Any

    def pool_within_classes(self) -> SufficientStatistics:
        raise NotImplementedError

    def compute_scatter(self) -> tuple[np.ndarray, float]:
        """Return the scatter within classes, and the inverse effective sample size."""
        if not self.weights.any():
            return np.zeros((self.empty_accumulator.n_features,) * 2), 1.0
        within = self.pool_within_classes()
        assert isinstance(within, Moments)
        exponents = np.broadcast_to(within.exponent, within.n_features)
        scatter = np.ldexp(
            within.second * within.weight, np.add.outer(exponents, exponents)
        )
        return scatter, within.inverse_effective_size


@dataclass(frozen=True, eq=False)
class PerClassMoments(_ClassMoments, Record, saved_as="PerClass"):
    """One `SufficientStatistics` for each class."""

    empty_accumulator: SufficientStatistics
    group_stats: tuple[SufficientStatistics, ...] = ()

    @property
    def weights(self) -> np.ndarray:
        return np.array([stats.weight for stats in self.group_stats])

    @property
    def means(self) -> np.ndarray:
        return np.array([stats.mean for stats in self.group_stats])

    @property
    def column_scatters(self) -> np.ndarray:
        """The diagonal of `compute_scatter`."""
        zeros = np.zeros(self.empty_accumulator.n_features)
        return sum(map(_compute_column_scatters, self.group_stats), zeros)

    def pool_within_classes(self) -> SufficientStatistics:
        """Return the statistics of the rows' deviations from their class means."""
        centered = (stats.move_to_origin() for stats in self.group_stats)
        return reduce(SufficientStatistics.merge, centered, self.empty_accumulator)

    def add(
        self, rows: np.ndarray, class_indices: np.ndarray, weights: np.ndarray
    ) -> Self:
        """Accumulate `rows`, of shape (n_rows, n_features).

        `class_indices` is sorted and `weights` is positive; both have shape (n_rows,).
        """
        group_stats = self._pad_group_stats(class_indices[-1] + 1)
        uniform = (weights == 1).all()
        for class_index, run in _iter_runs(class_indices):
            block_weights = None if uniform else weights[run]
            group_stats[class_index] = group_stats[class_index].add(
                rows[run], block_weights
            )
        return replace(self, group_stats=tuple(group_stats))

    def merge(self, other: Self, class_indices: np.ndarray) -> Self:
        """Merge `other`, whose class i has the index ``class_indices[i]`` in `self`."""
        group_stats = self._pad_group_stats(class_indices.max(initial=-1) + 1)
        for class_index, stats in zip(class_indices, other.group_stats):
            group_stats[class_index] = group_stats[class_index].merge(stats)
        return replace(self, group_stats=tuple(group_stats))

    def scale_weights(self, factor: float) -> Self:
        """Multiply every row's weight by `factor`."""
        return replace(
            self, group_stats=tuple(s.scale_weights(factor) for s in self.group_stats)
        )

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map class i to ``new_indices[i]``; equal indices merge, and -1 drops."""
        class_indices = new_indices[: len(self.group_stats)]
        kept = tuple(compress(self.group_stats, class_indices >= 0))
        return type(self)(self.empty_accumulator).merge(
            replace(self, group_stats=kept), class_indices[class_indices >= 0]
        )

    def _pad_group_stats(self, n_classes: int) -> list[SufficientStatistics]:
        return [
            *self.group_stats,
            *[self.empty_accumulator] * (n_classes - len(self.group_stats)),
        ]


@dataclass(frozen=True, eq=False)
class PooledMoments(_ClassMoments, Record, saved_as="Pooled"):
    """The weight and mean of each class, and one pooled second moment.

    `scatter` holds the uncentered moments of vectors whose outer products sum to the
    within-class scatter: the rows' weighted deviations, and one vector for each shift
    of a class mean. Its fourth moment is not that of the rows, which would need a
    matrix for each class.
    """

    scatter: SufficientStatistics
    weights: np.ndarray  # (n_classes,)
    inverse_effective_size: float  # as in `SufficientStatistics`, over all rows
    means: np.ndarray  # (n_classes, n_features)
    mean_errors: np.ndarray
    class_scatters: np.ndarray  # each class's part of the scatter's diagonal

    @classmethod
    def empty(cls, empty_accumulator: SufficientStatistics) -> Self:
        no_means = np.empty((0, empty_accumulator.n_features))
        return cls(
            replace(empty_accumulator, assume_centered=True),
            np.empty(0),
            1.0,
            no_means,
            no_means,
            no_means,
        )

    @classmethod
    def from_covariance(
        cls,
        covariance: np.ndarray,
        weights: np.ndarray,
        inverse_effective_size: float,
        means: tuple[np.ndarray, np.ndarray],
        class_scatters: np.ndarray,
    ) -> Self:
        """Build from the pooled `covariance`; `means` has its rounding errors too."""
        exponent = math.frexp(math.sqrt(abs(covariance.diagonal()).max()))[1]
        exponent *= abs(exponent) >= SAFE_EXPONENT
        second = np.ldexp(covariance, -2 * exponent)
        scatter = replace(
            Moments.empty(len(second), assume_centered=True),
            weight=float(weights.sum()),
            exponent=exponent,
            second=second,
            fourth=float(second.trace()) ** 2,
        )
        return cls(scatter, weights, inverse_effective_size, *means, class_scatters)

    @classmethod
    def from_within(
        cls, within: Moments, weights: np.ndarray, means: np.ndarray
    ) -> Self:
        """Invert `pool_within_classes`, with the same variances for every class."""
        scatters = np.outer(weights, np.square(within.standard_deviations))
        size, errors = within.inverse_effective_size, np.zeros_like(means)
        within = replace(within, assume_centered=True)
        return cls(within, weights, size, means, errors, scatters)

    @property
    def column_scatters(self) -> np.ndarray:
        """The diagonal of `compute_scatter`."""
        return _compute_column_scatters(self.scatter)

    @property
    def empty_accumulator(self) -> SufficientStatistics:
        """An instance of the `SufficientStatistics` subclass in use."""
        return self.scatter

    def pool_within_classes(self) -> SufficientStatistics:
        """Return the statistics of the rows' deviations from their class means."""
        weight, p = float(self.weights.sum()), self.scatter.n_features
        factors = np.full(p, math.sqrt(self.scatter.weight) / math.sqrt(weight))
        within = rescale(self.scatter, factors, np.zeros(p))
        return replace(
            within, weight=weight, inverse_effective_size=self.inverse_effective_size
        )

    def add(
        self, rows: np.ndarray, class_indices: np.ndarray, weights: np.ndarray
    ) -> Self:
        """Accumulate `rows`, of shape (n_rows, n_features).

        `class_indices` is sorted and `weights` is positive; both have shape (n_rows,).
        """
        n_rows, p = rows.shape
        # Images and counts often have all-zero columns; skip their products.
        if isinstance(self.scatter, Moments) and n_rows > p > 64 and not rows[0].all():
            nonzero_columns = np.flatnonzero(rows.any(axis=0))
            if 0 < len(nonzero_columns) < 0.85 * p:
                present, local = np.unique(class_indices, return_inverse=True)
                reduced = self.empty(Moments.empty(len(nonzero_columns)))
                reduced = reduced.add(
                    rows.take(nonzero_columns, axis=1), local, weights
                )
                return self.merge(reduced._expand_features(nonzero_columns, p), present)

        runs = dict(_iter_runs(class_indices))
        present = np.array(list(runs))
        totals = np.array([weights[run].sum() for run in runs.values()])
        means, errors = np.empty((2, len(runs), p))
        vectors = np.empty((n_rows + len(runs), p))
        for i, run in enumerate(runs.values()):
            fractions = weights[run] / totals[i]
            _, means[i], errors[i] = center_rows(rows[run], fractions, out=vectors[run])
        if (weights != 1).any():
            vectors[:n_rows] *= np.sqrt(weights)[:, np.newaxis]
        scatters = np.array(
            [np.einsum("ij,ij->j", vectors[r], vectors[r]) for r in runs.values()]
        )
        fractions = weights / totals.sum()
        block = type(self)(
            self.scatter, totals, float(fractions @ fractions), means, errors, scatters
        )
        joint, vectors[n_rows:] = self._merge_class_means(block, present)
        return self._replace_classes(block, present, joint, self.scatter.add(vectors))

    def merge(self, other: Self, class_indices: np.ndarray) -> Self:
        """Merge `other`, whose class i has the index ``class_indices[i]`` in `self`."""
        if not other.weights.any():
            return self
        class_indices = class_indices[: len(other.weights)]
        joint, shift_vectors = self._merge_class_means(other, class_indices)
        scatter = self.scatter.merge(other.scatter).add(
            shift_vectors[shift_vectors.any(axis=1)]
        )
        return self._replace_classes(other, class_indices, joint, scatter)

    def scale_weights(self, factor: float) -> Self:
        """Multiply every row's weight by `factor`."""
        scatter = self.scatter.scale_weights(factor)
        return replace(self, scatter=scatter, weights=self.weights * factor)

    def relabel(self, new_indices: np.ndarray) -> Self:
        """Map class i to ``new_indices[i]``; equal indices merge, and -1 drops.

        The variances lose a dropped class, where it differed from the others. Its part
        of the correlations is not separable, so those of such columns shrink.
        """
        class_indices = new_indices[: len(self.weights)]
        kept = np.flatnonzero((class_indices >= 0) & (self.weights > 0))
        kept = kept[np.argsort(class_indices[kept], kind="stable")]
        empty_accumulator = self.empty(self.scatter.scale_weights(0.0))
        if not len(kept):
            return empty_accumulator
        # Each old class counts as one row, at its mean.
        joined = empty_accumulator.add(
            self.means[kept], class_indices[kept], self.weights[kept]
        )
        within = self.scatter.scale_weights(joined.weights.sum() / self.weights.sum())
        if len(kept) < np.count_nonzero(self.weights) and isinstance(within, Moments):
            # Two standard errors of the change, if the dropped classes are alike.
            odds = self.weights.sum() / joined.weights.sum() - 1
            n_samples = max(self.weights.sum(), 1 / self.inverse_effective_size)
            noise = min(max(2 * math.sqrt(2 * abs(odds) / n_samples), 0.01), 0.25)
            scatters = self.class_scatters[kept].sum(axis=0)
            within = _set_column_scatters(within, scatters, noise)
        scatters = joined.class_scatters.copy()
        np.add.at(scatters, class_indices[kept], self.class_scatters[kept])
        size = self.inverse_effective_size * self.weights.sum() / joined.weights.sum()
        return replace(
            joined,
            scatter=within.merge(joined.scatter),
            inverse_effective_size=min(float(size), 1.0),
            class_scatters=scatters,
        )

    def _merge_class_means(
        self, other: Self, class_indices: np.ndarray
    ) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """Return the merged `_by_class`, and the shift vectors.

        The vectors have shape (len(class_indices), n_features), and their outer
        products sum to the increase in scatter.
        """
        self_weights, means, errors, scatters = (
            _take_classes(values, class_indices) for values in self._by_class
        )
        weights = self_weights + other.weights
        if not math.isfinite(self.weights.sum() + other.weights.sum()):
            raise ValueError("The sum of sample_weight is too large for float64.")
        min_weights = np.minimum(self_weights, other.weights)[:, np.newaxis]
        fraction = min_weights / np.where(weights > 0, weights, 1.0)[:, np.newaxis]
        other_means, other_errors = other.means.copy(), other.mean_errors.copy()
        # `merge_means` takes the heavier mean first.
        swap = other.weights > self_weights
        means[swap], other_means[swap] = other_means[swap], means[swap]
        errors[swap], other_errors[swap] = other_errors[swap], errors[swap]
        *joint, differences = merge_means(
            means, other_means, fraction, errors, other_errors
        )
        shifts: np.ndarray = differences * np.sqrt(min_weights * (1 - fraction))
        with np.errstate(over="ignore"):
            scatters += other.class_scatters + shifts * shifts
        return (weights, *joint, scatters), shifts

    def _replace_classes(
        self,
        other: Self,
        class_indices: np.ndarray,
        joint: tuple[np.ndarray, ...],
        scatter: SufficientStatistics,
    ) -> Self:
        all_indices = np.arange(max(class_indices.max() + 1, len(self.weights)))
        weights, *others = (_take_classes(each, all_indices) for each in self._by_class)
        for values, merged in zip([weights, *others], joint):
            values[class_indices] = merged
        a, b = self.weights.sum() / weights.sum(), other.weights.sum() / weights.sum()
        inverse_effective_size = float(
            a * a * self.inverse_effective_size + b * b * other.inverse_effective_size
        )
        return type(self)(scatter, weights, inverse_effective_size, *others)

    @property
    def _by_class(self) -> tuple[np.ndarray, ...]:
        return self.weights, self.means, self.mean_errors, self.class_scatters

    def _expand_features(self, columns: np.ndarray, n_features: int) -> Self:
        """Embed the features at the indices `columns` of `n_features` zero columns."""

        def expand_columns(values: np.ndarray) -> np.ndarray:
            expanded = np.zeros((*values.shape[:-1], n_features))
            expanded[..., columns] = values
            return expanded

        assert isinstance(self.scatter, Moments)
        zeros, second = np.zeros(n_features), np.zeros((n_features, n_features))
        second[columns] = expand_columns(self.scatter.second)
        scatter = replace(
            self.scatter, mean=zeros, mean_error=zeros, third=zeros, second=second
        )
        by_class = map(expand_columns, self._by_class[1:])
        return type(self)(scatter, self.weights, self.inverse_effective_size, *by_class)


def _compute_column_scatters(stats: SufficientStatistics) -> np.ndarray:
    assert isinstance(stats, Moments)
    if not stats.weight:
        return np.zeros(stats.n_features)
    return np.ldexp(stats.weight * stats.second.diagonal(), 2 * stats.exponent)


@np.errstate(all="ignore")
def _set_column_scatters(
    moments: Moments, scatters: np.ndarray, noise: float
) -> Moments:
    """Replace the diagonal, where it changes by more than the relative `noise`.

    Rescaling a column breaks its collinearities, so its correlations shrink to match.
    """
    before = _compute_column_scatters(moments)
    if not np.isfinite(before.sum() + scatters.sum()):
        return moments
    ratios: np.ndarray = np.where(before > 0, scatters / before, 1.0)
    significance = np.clip(abs(ratios - 1) / noise - 1, 0, 1)
    ratios = np.sqrt(significance * ratios + (1 - significance))
    changes: np.ndarray = 1 - np.minimum(ratios, 1 / ratios)
    factors = 1 - changes * changes
    correlations = standardize_matrix(moments.second) * np.outer(factors, factors)
    std_devs = moments.standard_deviations * ratios
    result = moments.with_covariance(moments.mean, std_devs, correlations, 1.0)
    return replace(result, weight=moments.weight)


def _take_classes(by_class: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
    """Copy ``by_class[class_indices]``, with zeros for indices past its end."""
    if not len(by_class):
        return np.zeros((len(class_indices), *by_class.shape[1:]))
    taken = by_class.take(class_indices, axis=0, mode="clip")
    taken[class_indices >= len(by_class)] = 0
    return taken


def pad_classes(by_class: np.ndarray, n_classes: int, *shape: int) -> np.ndarray:
    """Pad `by_class` with zeros at the end, to shape (n_classes, *shape)."""
    missing = np.zeros((max(n_classes - len(by_class), 0), *shape))
    return np.concatenate([by_class.reshape(-1, *shape), missing])
