import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import dirichlet_multinomial, multinomial

from skshrink._base.batch import LabeledBatch
from skshrink._tasks import InputScaler
from skshrink._tasks.sentinels import compute_log_bayes_factors

X = np.random.default_rng(0).normal(size=(300, 4))
CLASS_INDICES = (np.arange(300) % 10 == 0).astype(int)


def learn_stream(rows, batch_size=300, scaler=None):
    scaler, rng = scaler or InputScaler.empty(rows.shape[1]), np.random.default_rng(0)
    batch = LabeledBatch.view(
        rows, np.resize(CLASS_INDICES, len(rows)), np.ones(len(rows))
    )
    for block in batch.iter_blocks(batch_size):
        scaler = scaler.learn(block, rng, is_whole=False)
    return scaler


@pytest.mark.parametrize(
    "scale, offset", [(1e-150, 0), (1e150, 0), (1, 1e9), ([1e-3, 1, 1e5, 7], 3)]
)
def test_result_is_invariant_to_scale_and_offset(scale, offset):
    rows = X * scale + offset
    scaled, expected = learn_stream(rows).transform(rows), learn_stream(X).transform(X)
    assert_allclose(scaled, expected, atol=1e-5, rtol=0.15 * np.ndim(scale))
    assert scaled.var(axis=0).mean() == pytest.approx(1, rel=1e-4)


def test_a_sparse_column_is_not_amplified():
    pixels = 255.0 * (np.arange(300)[:, None] < [3, 140])
    assert np.ptp(learn_stream(pixels).transform(pixels), axis=0).std() < 1e-5


def test_an_outlier_neither_flattens_its_column_nor_overflows():
    rows = (np.vstack([X[1:], [3e38, -3e38, 0, 0]]) * [1, 1, 1e-3, 1]).astype(
        np.float32
    )
    scaled = learn_stream(rows).transform(rows)
    assert np.abs(scaled).max() < 1e3
    assert_allclose(scaled[:-1].std(axis=0), 1, rtol=0.2)


def test_a_constant_column_is_ignored_until_it_varies():
    scaler = learn_stream(np.column_stack([X[:, 0], np.full(300, 0.1)]))
    later = X[:, :2] * [1, 1e-6] + [0, 0.1]
    assert_array_equal(scaler.transform(later)[:, 1], 0)
    assert 0.5 < learn_stream(later, scaler=scaler).transform(later)[:, 1].std() < 2


def test_a_stream_buffers_rows_only_until_its_scale_is_fixed():
    scaler = learn_stream(X[1:100], scaler=learn_stream(X[:1]))
    assert len(scaler.buffer) == 100
    scaler = learn_stream(X[100:], scaler=scaler)
    assert scaler.buffer is None
    assert_array_equal(scaler.transform(X), learn_stream(X).transform(X))


@pytest.mark.parametrize("batch_size", [1, 300])
@pytest.mark.parametrize("before", [0, 1e-6, np.nan])
@pytest.mark.parametrize("after", [1, 1e6])
def test_a_variance_shift_rescales_its_column(before, after, batch_size):
    later = X * [1, 1, 1, after]
    scaler = learn_stream(later, batch_size, learn_stream(X * [1, 1, 1, before]))
    scaled = scaler.transform(later)
    assert 0.3 < scaled[:, 3].std() / scaled[:, 0].std() < 3


@pytest.mark.parametrize("batch_size", [1, 300])
@pytest.mark.parametrize("is_first_batch", [False, True])
def test_a_sentinel_is_missing_and_a_distant_class_is_not(batch_size, is_first_batch):
    rows, is_distant = X.copy(), CLASS_INDICES == 1
    rows[1::19, 0], rows[is_distant, 1] = -9999, 5000 + X[is_distant, 1]
    scaler = learn_stream(rows, batch_size, None if is_first_batch else learn_stream(X))
    scaled = scaler.transform(rows)
    assert_array_equal(scaled[1::19, 0], 0)
    assert scaled[is_distant, 1].min() > 2 * scaled[~is_distant, 1].max()


@pytest.mark.parametrize("batch_size", [10, 3000])
def test_values_beyond_a_heavy_tail_are_clipped_monotonically(batch_size):
    rows = np.random.default_rng(0).lognormal(sigma=2, size=(3000, 2))
    rows[::50, 0] = -9999
    values = np.logspace(0, 30, 100)[:, None].repeat(2, axis=1)
    scaled = learn_stream(rows, batch_size).transform(values)
    assert (np.diff(scaled, axis=0) >= 0).all()
    assert scaled.max() < 100


def test_bayes_factor_matches_the_two_distributions():
    counts, priors = np.array([[5, 0, 0], [1, 2, 9]]), np.array([0.1, 0.3, 0.6])
    expected = [
        dirichlet_multinomial(priors, row.sum()).logpmf(row)
        - multinomial(row.sum(), priors).logpmf(row)
        for row in counts
    ]
    assert_allclose(compute_log_bayes_factors(counts, 50 * priors), expected)


def test_missing_values_are_imputed_from_correlated_columns():
    rows = X[:, :1] + 0.1 * X
    is_missing = np.random.default_rng(1).random(X.shape) < 0.2
    scaler = learn_stream(incomplete := np.where(is_missing, np.nan, rows))
    errors = scaler.transform(incomplete) - scaler.transform(rows)
    assert_array_equal(errors[~is_missing], 0)
    assert errors[is_missing].std() < 0.4
