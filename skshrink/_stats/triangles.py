"""Batched factorization of small matrices, by stacked matrix products."""

import numpy as np

_DIRECT_SIZE = 8


def compute_whiteners(matrices: np.ndarray) -> np.ndarray:
    """Return the inverse Cholesky factor W of each matrix, so that W'W is its inverse.

    `matrices` is positive definite, of shape (n_matrices, size, size). NumPy has no
    triangular inverse, and its general one is several times slower.
    """
    return _invert_lower(np.linalg.cholesky(matrices))


def _invert_lower(lower: np.ndarray) -> np.ndarray:
    size = lower.shape[-1]
    if size == 1:
        return np.reciprocal(lower, out=lower)
    if size <= _DIRECT_SIZE * _DIRECT_SIZE / max(len(lower), _DIRECT_SIZE):
        lower[:] = np.linalg.inv(lower)
        return lower
    half = size // 2
    top = _invert_lower(lower[:, :half, :half])
    bottom = _invert_lower(lower[:, half:, half:])
    np.negative(bottom @ (lower[:, half:, :half] @ top), out=lower[:, half:, :half])
    return lower
