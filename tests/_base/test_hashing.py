import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skshrink._base.hashing import hash_columns, hash_features


def compute_reference_hash(column, width):
    bits = (column + 1) * 0x9E3779B97F4A7C15 % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return (bits >> 32) % width, -1 if bits >> 31 & 1 else 1


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csr_matrix, np.asarray])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, bool])
def test_hashing_is_the_fixed_signed_sum(container, dtype):
    X = np.random.default_rng(0).integers(200, size=(5, 60)).astype(dtype)
    expected = np.zeros((5, 7))
    for column in range(60):
        bucket, sign = compute_reference_hash(column, 7)
        expected[:, bucket] += sign * X[:, column].astype(float)
    rows = container(X)
    hashed = hash_features(rows, 7)
    assert_allclose(hashed.toarray(), expected)
    assert hashed.dtype == (np.float32 if dtype is np.float32 else np.float64)
    assert hashed.nnz <= 5 * 7
    assert_array_equal(sparse.csr_array(rows).toarray(), X)


def test_memory_does_not_depend_on_feature_count():
    row = sparse.csr_array(([2.0], [2**50], [0, 1]), shape=(1, 2**60))
    bucket, sign = compute_reference_hash(2**50, 8)
    assert hash_features(row, 8)[0, bucket] == 2 * sign


@pytest.mark.parametrize("stride", [1, 2048])
def test_strided_columns_are_distributed_uniformly(stride):
    columns, signs = hash_columns(stride * np.arange(64_000), 64)
    assert abs(np.bincount(columns) - 1000).max() < 150
    assert abs(np.bincount(columns, signs)).max() < 150
