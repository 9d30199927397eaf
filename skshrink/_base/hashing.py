"""Feature hashing of high-dimensional sparse rows, and hashes of whole rows."""

from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from .validation import Rows, get_float_dtype

#: Sparse rows with more features than this are hashed to `HASHED_WIDTH` features.
_MAX_UNHASHED_FEATURES, HASHED_WIDTH = 8192, 2048
# Saved models depend on these constants, which are those of SplitMix64.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def needs_hashing(rows: Rows) -> bool:
    return sparse.issparse(rows) and rows.shape[1] > _MAX_UNHASHED_FEATURES


def hash_columns(columns: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bucket in ``range(width)`` and the sign of each index in `columns`."""
    bits = _mix_bits(columns)
    signs = np.where(bits & 2**31, np.int8(-1), np.int8(1))
    return ((bits >> 32) % width).astype(np.int32), signs


def hash_features(rows: Rows, width: int) -> sparse.csr_array:
    """Hash `rows` of shape (n_samples, n_features) to shape (n_samples, width).

    Each column is added to its bucket with a fixed sign, which keeps inner products
    unbiased. For CSR rows the cost depends only on the number of stored values. The
    result is float32 for float32 input, otherwise float64.
    """
    if not sparse.issparse(rows):
        rows = sparse.csr_array(np.asarray(rows, dtype=get_float_dtype(rows)))
    columns, signs = hash_columns(rows.indices, width)
    values = np.multiply(rows.data, signs, dtype=get_float_dtype(rows))
    hashed = sparse.csr_array(
        (values, columns, rows.indptr.copy()), shape=(rows.shape[0], width)
    )
    hashed.sum_duplicates()
    return hashed


@np.errstate(over="ignore")
def hash_rows(rows: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return a uint64 for each row, from its values rounded to the float `dtype`.

    Two different rows collide with a probability of at most 2^-32, and of about 2^-64
    for continuous values.
    """
    words = np.ascontiguousarray(rows, dtype).view(np.uint32)
    return _mix_bits(np.einsum("ij,j->i", words, _make_factors(words.shape[1])))


@lru_cache(maxsize=4)
def _make_factors(n_words: int) -> np.ndarray:
    return _mix_bits(_mix_bits(np.arange(n_words)))


def _mix_bits(values: np.ndarray) -> np.ndarray:
    bits = (values.astype(np.uint64) + 1) * _INCREMENT
    bits = (bits ^ (bits >> 30)) * _MULTIPLIERS[0]
    return (bits ^ (bits >> 27)) * _MULTIPLIERS[1]
