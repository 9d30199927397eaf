"""The validation set."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skshrink._mixture import MixtureConfig, MixtureStream
from skshrink._mixture.shrinkage import ClusterRule
from skshrink._mixture.validation import compute_keys
from tests._mixture.factories import make_batch


def make_rows(n_rows):
    return np.random.default_rng(0).normal(size=(n_rows, 3))


def learn_batch(batch, size, batch_size):
    config = MixtureConfig(8, size, False, None, ClusterRule(), seed=3)
    stream = MixtureStream.empty(config, batch.n_features, np.float64)
    for start in range(0, len(batch), batch_size):
        stream = stream.learn(batch[start : start + batch_size]).flush()
    return stream.mixture


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=200),
    st.integers(0, 40),
    st.integers(20, 200),
    st.integers(1, 200),
)
def test_the_validation_set_is_bounded_and_no_weight_is_lost(
    class_indices, size, batch_size, n_distinct
):
    class_indices = np.array(class_indices)
    rows = np.resize(make_rows(n_distinct), (len(class_indices), 3))
    mixture = learn_batch(make_batch(rows, class_indices), size, batch_size)
    kept, counts = mixture.validation.batch, np.bincount(class_indices)
    assert len(kept) <= size
    assert_array_equal(mixture.clusters.class_weights > 0, counts > 0)
    held = np.bincount(kept.class_indices, kept.weights, len(counts))
    assert_allclose(mixture.clusters.class_weights + held, counts)


@pytest.mark.parametrize("order", [np.sort, np.random.default_rng(0).permutation])
def test_classes_get_equal_capacity_and_the_latest_rows_are_kept(order):
    class_indices = order(np.repeat([0, 1, 2], [4000, 1000, 1000]))
    validation = learn_batch(
        make_batch(make_rows(6000), class_indices), 400, 500
    ).validation
    assert_array_equal(np.bincount(validation.sampled.class_indices), 100)
    assert np.isin(np.arange(5900, 6000), validation.batch.times).all()


@pytest.mark.parametrize("size", [80, 2048])
def test_all_copies_of_a_sampled_row_add_to_its_weight(size):
    indices = np.random.default_rng(0).permutation(4000) // 4
    batch = make_batch(make_rows(1000)[indices], indices % 2)
    sampled = learn_batch(batch, size, 500).validation.sampled
    assert len(sampled) >= 60
    assert_array_equal(sampled.weights, 4)


def test_keys_ignore_rounding_but_not_an_offset_that_float32_would_lose():
    rows, class_indices = make_rows(2000), np.zeros(2000, int)
    expected = compute_keys(make_batch(rows, class_indices))
    for rounded in np.nextafter(rows, 9), rows.astype(np.float32):
        assert_array_equal(compute_keys(make_batch(rounded, class_indices)), expected)
    for keys in expected, compute_keys(make_batch(rows + 1e12, class_indices)):
        assert_allclose(np.histogram(keys, 4, (0, 1))[0], 500, atol=70)
