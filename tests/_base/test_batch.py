"""`LabeledBatch` behaves as a list of (row, class index, weight), in any layout."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from scipy import sparse

from skshrink._base.batch import LabeledBatch

N_FEATURES, N_CLASSES = 2, 3
CONTAINERS = st.sampled_from([np.asarray, sparse.csr_array])
SEEDS = st.integers(0, 99)


@st.composite
def draw_batches(draw, container=None, min_rows=0):
    """Draw dense and CSR batches and views, with few distinct rows."""
    n_rows = draw(st.integers(min_rows, 12))
    rng = np.random.default_rng(draw(SEEDS))
    dtype = draw(st.sampled_from([np.float32, np.float64, np.int64]))
    rows = rng.integers(2, size=(n_rows, N_FEATURES)).astype(dtype)
    batch = LabeledBatch(
        (container or draw(CONTAINERS))(rows),
        rng.integers(N_CLASSES, size=n_rows),
        rng.choice([0, 0.5, 1, 3], n_rows),
    )
    if draw(st.booleans()):
        batch = LabeledBatch.view(batch.source, batch.class_indices, batch.weights)
        batch = batch[rng.permutation(n_rows)]
    return batch


def list_samples(batch):
    source = batch.source.toarray() if sparse.issparse(batch.source) else batch.source
    rows = source if batch.row_indices is None else source[batch.row_indices]
    columns = map(tuple, rows), batch.class_indices, batch.weights
    return list(zip(*columns, strict=True))


def sum_duplicate_weights(batch):
    totals = Counter()
    for row, class_index, weight in list_samples(batch):
        totals[class_index, row] += weight
    return dict(totals)


def add_arrivals(batch):
    times = np.arange(len(batch))
    return replace(batch, arrivals=np.c_[times, times // 4])


@given(draw_batches(min_rows=1), st.data())
def test_indexing_selects_every_field_alike(batch, data):
    n_rows = len(batch)
    selector = data.draw(
        st.slices(n_rows)
        | arrays(bool, n_rows)
        | arrays(np.intp, st.integers(0, 5), elements=st.integers(0, n_rows - 1))
    )
    samples, indices = list_samples(batch), np.arange(n_rows)[selector]
    selected = add_arrivals(batch)[selector]
    assert list_samples(selected) == [samples[index] for index in indices]
    assert_array_equal(selected.times, indices)
    assert_array_equal(selected.batch_times, indices // 4)
    assert_array_equal(batch.copy_rows(selector), selected.copy_dense().rows)
    if batch.row_indices is not None:
        assert selected.source is batch.source


@given(CONTAINERS, st.data())
def test_concatenate_preserves_order(container, data):
    batches = data.draw(st.lists(draw_batches(container), min_size=1, max_size=4))
    joined = LabeledBatch.concatenate([add_arrivals(batch) for batch in batches])
    assert list_samples(joined) == [s for b in batches for s in list_samples(b)]
    assert joined.times.tolist() == [t for b in batches for t in range(len(b))]


@given(draw_batches(np.asarray, min_rows=1))
def test_concatenate_keeps_arrivals_only_if_every_part_has_them(batch):
    assert LabeledBatch.concatenate([add_arrivals(batch), batch]).arrivals is None
    assert LabeledBatch.concatenate([LabeledBatch.empty(N_FEATURES), batch]) is batch


@given(draw_batches(), st.none() | draw_batches())
def test_copies_do_not_alias_the_source(batch, earlier):
    earlier = None if earlier is None else earlier.copy_dense()
    samples, copied, rows = list_samples(batch), batch.copy_dense(), batch.copy_rows()
    extended = batch.copy_after(earlier)
    source = batch.source
    (source.data if sparse.issparse(source) else source)[...] = 7
    assert list_samples(copied) == samples
    assert (
        list_samples(extended) == (list_samples(earlier) if earlier else []) + samples
    )
    assert_array_equal(rows, copied.rows)
    is_float32 = source.dtype == np.float32
    assert copied.rows.dtype == (np.float32 if is_float32 else np.float64)


@given(draw_batches(), st.sampled_from([0, 0.5, 2]))
def test_scale_weights_and_drop_zero_weights(batch, factor):
    samples = list_samples(batch)
    expected = [(row, c, w * factor) for row, c, w in samples if w * factor]
    assert list_samples(batch.scale_weights(factor).drop_zero_weights()) == expected
    assert list_samples(batch) == samples


@given(draw_batches(), arrays(np.intp, N_CLASSES, elements=st.integers(-1, 3)))
def test_relabel_maps_and_drops_classes(batch, new_indices):
    mapped = [(row, new_indices[c], w) for row, c, w in list_samples(batch)]
    expected = [sample for sample in mapped if sample[1] >= 0]
    assert list_samples(batch.relabel(new_indices)) == expected


@given(draw_batches(), st.integers(1, 15))
def test_iter_blocks_partitions_the_batch(batch, max_rows):
    blocks = list(batch.iter_blocks(max_rows))
    assert all(0 < len(block) <= max_rows for block in blocks)
    assert [s for block in blocks for s in list_samples(block)] == list_samples(batch)


@given(draw_batches(), st.integers(1, 15), SEEDS)
def test_sample_draws_without_replacement(batch, max_rows, seed):
    sample = add_arrivals(batch).sample(max_rows, np.random.default_rng(seed))
    assert len(set(sample.times)) == len(sample) == min(len(batch), max_rows)
    assert list_samples(sample) == list_samples(batch[sample.times])


@given(draw_batches(min_rows=1), SEEDS)
def test_canonicalize_is_invariant_to_order_and_repetition(batch, seed):
    expected = list_samples(batch.canonicalize())
    doubled = np.random.default_rng(seed).permutation(2 * len(batch)) // 2
    assume(batch.weights.any())
    assert list_samples(batch[doubled].scale_weights(0.5).canonicalize()) == expected
    assert sum_duplicate_weights(batch.canonicalize()) == pytest.approx(
        sum_duplicate_weights(batch)
    )


@pytest.mark.parametrize(
    "rows, n_expected",
    [(np.random.default_rng(0).normal(size=(300, 3)), 300), (np.eye(300), 900)],
)
def test_canonicalize_keeps_only_natural_copies(rows, n_expected):
    batch = LabeledBatch(np.tile(rows, (3, 1)), np.zeros(900, int), np.ones(900))
    assert len(batch.canonicalize()) == n_expected


@pytest.mark.parametrize("offset, scale", [(0, 1), (1e12, 1), (0, 1e100), (0, 1e-100)])
def test_only_equal_rows_are_copies(offset, scale):
    rows = offset + scale * np.random.default_rng(0).normal(size=(500, 3))
    batch = LabeledBatch(rows, np.zeros(500, int), np.ones(500))
    assert len(batch.find_copies().first_indices) == 500
