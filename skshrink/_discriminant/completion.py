"""The class moments that rows with missing values would have had without them.

Predicting after every row runs this for every row, so it saves NumPy calls.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from .._base.batch import LabeledBatch
from .._stats.class_moments import PerClassMoments, PooledMoments, pad_classes
from .._stats.correlations import PairwiseCorrelations
from .._stats.pair_moments import divide_or_zero
from .incomplete import ClassPairs, IncompleteRows

# A column that is mostly missing is excluded until its variance has this many degrees
# of freedom.
_MIN_DOF = 5
_TINY = float(np.finfo(np.float64).tiny)


class Completion(NamedTuple):
    """Class means, and the covariance within classes."""

    weights: np.ndarray  # (n_classes,)
    inverse_effective_size: float
    means: np.ndarray  # (n_classes, n_features)
    std_devs: np.ndarray  # (n_features,); zero for an excluded column
    correlations: np.ndarray  # all zero for a column whose `std_devs` is zero
    # Marks the means that no value informs, which are those of all classes together.
    unknown: np.ndarray | None = None


class _CenteredSums(NamedTuple):
    weights: np.ndarray
    total: float
    inverse_effective_size: float
    means: np.ndarray
    observed: np.ndarray | None  # the weight behind each mean; None if none is missing
    pooled: np.ndarray  # as in `ClassSums`, or the scatter alone if none is missing


class ClassSums(NamedTuple):
    """Sums of d = x - origins[class] and m = not missing, which can be recentered.

    The origins are the means of the complete rows, where a class has any.
    """

    weights: np.ndarray  # (n_classes,), without `rows`
    total: float
    inverse_effective_size: float
    origins: np.ndarray  # (n_classes, n_features); NaN without a value
    has_all_origins: bool
    complete_weights: np.ndarray  # (n_classes, 1)
    complete_inverse_size: float
    scatter: np.ndarray  # of d_j d_k, over the complete rows
    rows: LabeledBatch  # incomplete, and not in the sums
    pairs: _PairSums | None

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def from_moments(
        cls, complete: PerClassMoments | PooledMoments, incomplete: IncompleteRows
    ) -> Self:
        p, parts = complete.empty_accumulator.n_features, incomplete.summed
        rows = LabeledBatch.concatenate([LabeledBatch.empty(p), *incomplete.batches])
        n_classes = 1 + max([*parts, rows.class_indices.max(initial=-1)])
        complete_weights = pad_classes(complete.weights, n_classes)
        origins, weights = pad_classes(complete.means, n_classes, p), +complete_weights
        origins[weights == 0] = np.nan
        scatter, complete_inverse_size = complete.compute_scatter()
        total = float(weights.sum()) + sum(part.weight for part in parts.values())
        inverse_size = (
            complete_inverse_size * (float(weights.sum()) / (total or 1)) ** 2
        )
        for index, part in parts.items():
            inverse_size += part.inverse_effective_size * (part.weight / total) ** 2
            if not weights[index]:
                is_observed = part.pairs.weights.diagonal() > 0
                origins[index] = np.where(is_observed, part.pairs.mean, np.nan)
            weights[index] += part.weight
        return cls(
            weights,
            total,
            inverse_size,
            origins,
            not np.isnan(origins).any(),
            complete_weights[:, np.newaxis],
            complete_inverse_size,
            scatter,
            rows,
            _PairSums.from_classes(parts, origins) if parts else None,
        )

    def recenter(self, batch: LabeledBatch, decay: float) -> _CenteredSums:
        """Add `batch` to the sums times `decay`, and center on the joint means.

        `pooled` is divided by the total weight, and `observed` by `decay`.
        """
        indices, rows, pairs = batch.class_indices, batch.rows, self.pairs
        row_weights = batch.weights if decay == 1 else batch.weights / decay
        n_classes, origins = len(self.weights), self.origins
        if n_classes * len(indices) <= 2**16:
            members = (indices == np.arange(n_classes)[:, np.newaxis]) * row_weights
        else:
            entries = row_weights, (indices, np.arange(len(indices)))
            members = sparse.csr_array(entries, (n_classes, len(indices)))
        weights = self.weights + np.bincount(indices, row_weights, n_classes)
        total = sum(weights.tolist()) or 1.0
        fractions = row_weights / total
        inverse_size = self.inverse_effective_size * (self.total / total) ** 2
        inverse_size += float(fractions.dot(fractions))
        if not self.has_all_origins:
            # One of its own values as the origin keeps a constant column exact.
            values = np.full_like(origins, np.nan)
            np.fmax.at(values, indices, rows)
            origins = np.nan_to_num(np.where(np.isnan(origins), values, origins))
        deviations = rows - origins.take(indices, axis=0)
        observed = present = None
        if pairs or math.isnan(np.vdot(deviations, deviations)):
            is_missing = np.isnan(deviations)
            np.putmask(deviations, is_missing, 0.0)
            present = 1.0 - is_missing
            observed = members @ present + self.complete_weights
        sums = members @ deviations
        if pairs:
            observed += pairs.observed
            sums += pairs.totals
        divisors = weights[:, np.newaxis] if observed is None else observed
        steps = sums / np.maximum(divisors, _TINY)
        deviations -= steps.take(indices, axis=0)
        scatter = (steps * self.complete_weights).T.dot(steps)
        scatter += self.scatter
        head = weights * decay, total * decay, inverse_size or 1.0, origins + steps
        if present is None:
            scatter += (deviations.T * row_weights).dot(deviations)
            return _CenteredSums(*head, None, scatter / total)
        deviations *= present
        pooled = np.empty((3, *scatter.shape))
        counts, products, squares = pooled
        weighted = deviations.T * row_weights
        (present.T * row_weights).dot(present, counts)
        weighted.dot(deviations, products)
        (weighted * deviations.T).dot(present, squares)
        counts += self.complete_weights.sum()
        products += scatter
        squares += scatter.diagonal()[:, np.newaxis]
        if pairs:
            shifts = steps.take(pairs.classes, axis=0)[:, :, np.newaxis]
            midpoints = pairs.sums - shifts * pairs.half_counts
            cross = np.add.reduce(midpoints * shifts.mT)
            products -= cross + cross.T
            squares -= 2 * np.add.reduce(midpoints * shifts)
            pooled += pairs.pooled
        if not math.isfinite(products.trace()):
            raise ValueError("X has missing values, and others too large to square.")
        pooled /= total
        return _CenteredSums(*head, observed, pooled)


class _PairSums(NamedTuple):
    """The part of `ClassSums` that comes from the `PairMoments` of some `classes`."""

    classes: np.ndarray
    half_counts: np.ndarray  # of m_j m_k / 2; (len(classes), n_features, n_features)
    sums: np.ndarray  # of d_j m_k
    observed: np.ndarray  # of m_j; (n_classes, n_features)
    totals: np.ndarray  # of d_j
    pooled: np.ndarray  # of m_j m_k, d_j d_k and d_j^2 m_k, over all classes

    @classmethod
    def from_classes(cls, parts: dict[int, ClassPairs], origins: np.ndarray) -> Self:
        classes, p = np.array(list(parts)), origins.shape[1]
        (counts, sums), pooled = np.empty((2, len(parts), p, p)), np.zeros((3, p, p))
        for i, index in enumerate(parts):
            pairs = parts[index].pairs
            exponent = pairs.exponent[:, np.newaxis]
            shifts = np.nan_to_num(pairs.reference - origins[index])[:, np.newaxis]
            means: np.ndarray = np.ldexp(pairs.means, exponent) + shifts
            covariances = np.ldexp(pairs.covariances, exponent + exponent.T)
            variances = np.ldexp(pairs.variances, 2 * exponent)
            counts[i], sums[i] = pairs.weights, pairs.weights * means
            pooled[0] += pairs.weights
            pooled[1] += pairs.weights * covariances + sums[i] * means.T
            pooled[2] += pairs.weights * variances + sums[i] * means
        observed, totals = np.zeros((2, *origins.shape))
        observed[classes], totals[classes] = (
            a.diagonal(0, 1, 2) for a in (counts, sums)
        )
        return cls(classes, counts / 2, sums, observed, totals, pooled)


def complete_class_moments(
    sums: ClassSums, batch: LabeledBatch | None = None, decay: float = 1.0
) -> Completion:
    """Estimate from `sums` times `decay`, and a dense `batch` of their classes."""
    stored = sums.rows if decay == 1 else sums.rows.scale_weights(decay)
    rows = stored if batch is None else LabeledBatch.concatenate([stored, batch])
    weights, total, inverse_size, means, observed, pooled = sums.recenter(rows, decay)
    if observed is None:
        std_devs = np.sqrt(abs(pooled.diagonal()))
        inverse: np.ndarray = 1 / np.where(std_devs, std_devs, np.inf)
        correlations = pooled * inverse * inverse[:, np.newaxis]
        return Completion(weights, inverse_size, means, std_devs, correlations)
    n_samples, n_classes = max(total, 1 / inverse_size), np.count_nonzero(weights)
    fractions, variances = pooled[0].diagonal(), abs(pooled[1].diagonal())
    unknown, max_dof = None, max(n_samples - n_classes, 1e-9)
    if observed.all() and n_samples * min(fractions.tolist()) >= n_classes + _MIN_DOF:
        dof = n_samples * fractions - n_classes
    else:
        dof = n_samples * fractions - np.count_nonzero(observed, axis=0)
        is_usable = (fractions > 0.5) | (dof >= _MIN_DOF)
        means, unknown = _fill_unknown_means(means, observed, is_usable, weights)
        dof = np.where(
            is_usable & (dof > 1e-9), np.minimum(dof, fractions * max_dof), np.inf
        )
    # The class means take a larger part of a column that has fewer values.
    std_devs = np.sqrt(variances * max_dof / dof)
    correlations = np.zeros(pooled.shape[1:])
    result = Completion(weights, inverse_size, means, std_devs, correlations, unknown)
    if not len(varying := std_devs.nonzero()[0]):
        return result
    fractions, products, squares = pooled.take(varying, 1).take(varying, 2)
    roots: np.ndarray = np.sqrt(np.where(squares > 0, squares, np.inf))
    products /= roots * roots.T
    repaired = PairwiseCorrelations.from_pairs(products, fractions, max_dof)
    correlations[varying[:, np.newaxis], varying] = repaired.values
    if repaired.error_variance:
        complete_rows = rows[~np.isnan(rows.rows).any(axis=1)]
        alone = sums._replace(weights=sums.complete_weights[:, 0], pairs=None)
        alone = alone._replace(
            total=float(alone.weights.sum()),
            inverse_effective_size=sums.complete_inverse_size,
        )
        _correct_in_place(result, repaired, alone.recenter(complete_rows, decay))
    return result


def _fill_unknown_means(
    means: np.ndarray, observed: np.ndarray, is_usable: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `Completion.means` and `Completion.unknown`."""
    origin = means[observed.argmax(axis=0), np.arange(len(is_usable))]
    offsets = (observed * (means - origin)).sum(axis=0)
    overall = origin + divide_or_zero(offsets, observed.sum(axis=0))
    unknown = (observed == 0) & is_usable & (weights[:, np.newaxis] > 0)
    means = np.where((observed > 0) & is_usable, means, overall)
    return means, unknown if unknown.any() else None


def _correct_in_place(
    result: Completion, repaired: PairwiseCorrelations, complete: _CenteredSums
) -> None:
    """Correct the small eigenvalues, as far as the `complete` rows show them."""
    varying = result.std_devs.nonzero()[0]
    block, scales = np.ix_(varying, varying), result.std_devs[varying]
    total, weight = float(result.weights.sum()), float(complete.weights.sum())
    fraction, n_samples = weight / total, max(total, 1 / result.inverse_effective_size)
    n_complete = max(weight, 1 / complete.inverse_effective_size)
    n_complete = min(n_complete, fraction * n_samples)
    covariance, dof = None, n_complete - np.count_nonzero(complete.weights)
    if dof > 1:
        covariance = complete.pooled[block] / scales / scales[:, np.newaxis]
        covariance *= (
            (1 - np.count_nonzero(result.weights) / n_samples) * n_complete / dof
        )
    matrix, projection = repaired.correct_covariance(
        repaired.values, covariance, fraction, dof
    )
    if covariance is not None:
        offsets = (complete.means - result.means)[:, varying] / scales
        offsets -= offsets @ projection
        # A class with few complete rows has a noisy mean of them.
        factors = divide_or_zero(complete.weights, fraction * result.weights).clip(0, 1)
        result.means[:, varying] += factors[:, np.newaxis] * offsets * scales
    roots: np.ndarray = np.sqrt(np.maximum(matrix.values.diagonal(), 1e-12))
    result.std_devs[varying] *= roots
    result.correlations[block] = matrix.values / np.outer(roots, roots)
