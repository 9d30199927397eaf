"""Scores of rows with missing values, under the marginal of their observed columns.

`rows` has shape (n_rows, n_features), and NaN is a missing value.
"""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from .gaussian import Gaussian
from .matrices import compute_null_tolerance, is_off_support
from .sufficient_statistics import NotFiniteError

# A missingness pattern with at least this many rows is factorized once for all.
_MIN_PATTERN_ROWS = 8
_MAX_STACK_VALUES = 2**19
_LOG_2PI = math.log(2 * math.pi)


def compute_distances(gaussian: Gaussian, rows: np.ndarray) -> np.ndarray:
    """Return squared Mahalanobis distances (n_rows,); zero for an all-NaN row."""
    if (missing := find_missing(rows)) is None:
        return gaussian.compute_distances(rows)
    return _score_marginals(gaussian, rows, missing, densities=False)


def compute_log_densities(gaussian: Gaussian, rows: np.ndarray) -> np.ndarray:
    """Return log-densities, of shape (n_rows,); zero for an all-NaN row."""
    if (missing := find_missing(rows)) is None:
        return gaussian.compute_log_densities(rows)
    return _score_marginals(gaussian, rows, missing, densities=True)


def compute_conditional_scores(gaussian: Gaussian, rows: np.ndarray) -> np.ndarray:
    """Return each value's squared z-score, conditional on the rest of its row.

    It is (P d)_j^2 / P_jj, and zero for a missing value. `gaussian.columns` must be
    None.
    """
    missing = np.isnan(rows)
    deviations, missing_mask = _standardize_observed(gaussian, rows, missing)
    complete, inverse = ~missing_mask.any(axis=1), gaussian.inverse
    scores = np.zeros_like(deviations)
    scores[complete] = (deviations[complete] @ inverse) ** 2 / inverse.diagonal()
    for indices, columns in _iter_pattern_groups(
        ~missing_mask, np.flatnonzero(~complete)
    ):
        entries = indices[:, :, np.newaxis], columns[:, np.newaxis]
        inverses = np.linalg.pinv(
            _take_submatrices(gaussian.dense, columns), hermitian=True
        )
        diagonals = inverses.diagonal(axis1=1, axis2=2)[:, np.newaxis]
        scores[entries] = (deviations[entries] @ inverses) ** 2 / diagonals
    return scores


def draw_missing_values(
    gaussian: Gaussian, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `rows` with each NaN sampled conditionally on the rest of its row.

    `gaussian.columns` must be None.
    """
    missing_mask, p = np.isnan(rows), rows.shape[1]
    cholesky = np.linalg.cholesky(
        gaussian.dense + 1e-12 * gaussian.dense.trace() * np.eye(p)
    )
    unconditional = rng.standard_normal(rows.shape) @ cholesky.T
    # An unconditional sample plus the conditional mean of the difference is a
    # conditional sample.
    differences = np.where(
        missing_mask, 0.0, gaussian.standardize(rows - gaussian.mean) - unconditional
    )
    if not gaussian.is_singular:
        deque(
            _impute_in_place(
                gaussian,
                differences,
                missing_mask,
                np.flatnonzero(~missing_mask.all(axis=1)),
            ),
            0,
        )
    return np.where(
        missing_mask,
        gaussian.mean + gaussian.scale * (unconditional + differences),
        rows,
    )


def impute_missing_values(gaussian: Gaussian, rows: np.ndarray) -> np.ndarray:
    """Return `rows` with each NaN replaced by its conditional mean.

    The matrix of `gaussian` must be positive definite.
    """
    missing, imputed = np.isnan(rows), np.zeros(rows.shape)
    deviations, missing_mask = _standardize_observed(gaussian, rows, missing)
    deque(_impute_in_place(gaussian, deviations, missing_mask, np.arange(len(rows))), 0)
    columns = slice(None) if gaussian.columns is None else gaussian.columns
    imputed[:, columns] = deviations * gaussian.scale
    return np.where(missing, gaussian.mean + imputed, rows)


def compute_log_ratios(
    gaussian: Gaussian, rows: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return the gain in log-density from moving the mean by each of `offsets`.

    The result has shape (n_rows, n_offsets). The matrix must be positive definite.
    """
    deviations, missing_mask = _standardize_observed(gaussian, rows, np.isnan(rows))
    means = gaussian.standardize(offsets)
    coef = means @ gaussian.inverse
    ratios = np.tile(np.vecdot(coef, means) / -2, (len(rows), 1))
    # A missing column takes its part out of each offset's distance.
    for indices, blocks in _impute_in_place(
        gaussian, deviations, missing_mask, np.arange(len(rows))
    ):
        columns = missing_mask[indices[:, 0]].nonzero()[1].reshape(len(indices), -1)
        parts: np.ndarray = coef.T[columns]
        distances = np.vecdot(parts, np.linalg.solve(blocks, parts), axis=1)
        ratios[indices] += distances[:, np.newaxis] / 2
    return ratios + deviations @ coef.T


def find_missing(rows: np.ndarray) -> np.ndarray | None:
    """Return the NaN mask, or None if there is no NaN. Infinity raises."""
    if rows.dtype.kind != "f" or math.isfinite(np.einsum("ij->", rows)):
        return None
    if np.isinf(rows).any():
        raise NotFiniteError
    missing = np.isnan(rows)
    return missing if missing.any() else None


def _standardize_observed(
    gaussian: Gaussian, rows: np.ndarray, missing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the deviations, zero if `missing`, and the mask of their columns."""
    deviations = gaussian.standardize(np.where(missing, 0.0, rows - gaussian.mean))
    return deviations, missing if gaussian.columns is None else missing[
        :, gaussian.columns
    ]


def _score_marginals(
    gaussian: Gaussian, rows: np.ndarray, missing: np.ndarray, *, densities: bool
) -> np.ndarray:
    deviations, missing_mask = _standardize_observed(gaussian, rows, missing)
    n_rows, p = missing_mask.shape
    if n_rows == 1 and not densities and gaussian.matrix.rank == p:
        # Same as below, without the grouping, which would dominate the cost.
        columns = missing_mask[0].nonzero()[0]
        if 2 * len(columns) <= p:
            block = gaussian.inverse.take(columns, axis=0).take(columns, axis=1)
            gradients = (deviations @ gaussian.inverse)[0, columns]
            deviations[0, columns] = -np.linalg.solve(block, gradients)
            return gaussian.matrix.compute_distances(deviations)
    n_missing, singular = missing_mask.sum(axis=1), gaussian.matrix.rank < p
    # Factorize the smaller submatrix: that of the missing or of the observed columns.
    uses_precision = (2 * n_missing <= p) & (not singular)
    squared, log_dets = np.zeros(n_rows), np.zeros(n_rows)
    if uses_precision.any():
        log_dets[uses_precision] = gaussian.matrix.log_det
        # After imputing conditional means, the full distance equals the marginal one.
        for indices, blocks in _impute_in_place(
            gaussian, deviations, missing_mask, np.flatnonzero(uses_precision)
        ):
            if densities:
                log_dets[indices] += np.linalg.slogdet(blocks)[1][:, np.newaxis]
        squared[uses_precision] = gaussian.matrix.compute_distances(
            deviations[uses_precision]
        )
    ranks = p - n_missing
    for indices, columns in _iter_pattern_groups(
        ~missing_mask, np.flatnonzero(~uses_precision)
    ):
        row_indices: np.ndarray = indices[:, :, np.newaxis]
        column_indices: np.ndarray = columns[:, np.newaxis]
        observed = deviations[row_indices, column_indices]
        blocks = _take_submatrices(gaussian.dense, columns)
        if singular:
            squared[indices], log_dets[indices], ranks[indices] = (
                _score_singular_blocks(blocks, observed)
            )
        else:
            squared[indices] = (observed.mT * np.linalg.solve(blocks, observed.mT)).sum(
                axis=1
            )
            if densities:
                log_dets[indices] = np.linalg.slogdet(blocks)[1][:, np.newaxis]
    if not densities:
        return squared
    log_scales = ~missing_mask @ np.log(np.broadcast_to(gaussian.scale, p))
    log_scales *= ranks / np.maximum(p - n_missing, 1)
    result = -(ranks * _LOG_2PI + log_dets + squared) / 2 - log_scales
    return np.where(gaussian.find_changed_constants(rows).any(axis=1), -np.inf, result)


def _impute_in_place(
    gaussian: Gaussian,
    deviations: np.ndarray,
    missing_mask: np.ndarray,
    selected: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Write conditional means into the missing `deviations` of the `selected` rows.

    Yields each group's row indices, and the precision submatrices of its missing
    columns.
    """
    gradients = deviations @ gaussian.inverse
    for indices, columns in _iter_pattern_groups(missing_mask, selected):
        entries = indices[:, :, np.newaxis], columns[:, np.newaxis]
        blocks = _take_submatrices(gaussian.inverse, columns)
        deviations[entries] = -np.linalg.solve(blocks, gradients[entries].mT).mT
        yield indices, blocks


def _score_singular_blocks(
    blocks: np.ndarray, observed: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return distances, log-determinants (infinite off the support) and ranks."""
    variances, axes = np.linalg.eigh(blocks)
    variances, squared_coordinates = variances[:, np.newaxis], (observed @ axes) ** 2
    tolerance = compute_null_tolerance(variances[:, :, -1], blocks.shape[1])
    kept = variances > tolerance[:, :, np.newaxis]
    variances = np.where(kept, variances, 1.0)
    off_support = is_off_support(
        (squared_coordinates * ~kept).sum(axis=2),
        squared_coordinates.sum(axis=2),
        tolerance,
    )
    log_dets = np.where(off_support, np.inf, np.log(variances).sum(axis=2))
    return (
        (squared_coordinates * kept / variances).sum(axis=2),
        log_dets,
        kept.sum(axis=2),
    )


def _take_submatrices(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix.take(columns[:, :, np.newaxis] * len(matrix) + columns[:, np.newaxis])


def _iter_pattern_groups(
    mask: np.ndarray, indices: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Group the rows at `indices` by their pattern in `mask`, skipping empty patterns.

    Yields row indices of shape (n_patterns, n_rows) and column indices of shape
    (n_patterns, n_masked).
    """
    if len(indices) >= _MIN_PATTERN_ROWS:
        bits: np.ndarray = np.packbits(mask[indices], axis=1)
        packed = np.ascontiguousarray(bits)
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, pattern, counts = np.unique(keys, return_inverse=True, return_counts=True)
        for shared in np.flatnonzero(counts >= _MIN_PATTERN_ROWS):
            rows = indices[pattern == shared]
            if len(columns := np.flatnonzero(mask[rows[0]])):
                yield rows[np.newaxis], columns[np.newaxis]
        indices = indices[counts[pattern] < _MIN_PATTERN_ROWS]
    sizes = mask[indices].sum(axis=1)
    for size in set(sizes.tolist()) - {0}:
        rows, step = indices[sizes == size], _MAX_STACK_VALUES // size**2 + 1
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            yield part[:, np.newaxis], np.nonzero(mask[part])[1].reshape(-1, size)
