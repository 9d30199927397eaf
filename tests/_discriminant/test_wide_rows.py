import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import HashingVectorizer

from skshrink import make_stream_pipeline
from skshrink._base import hashing
from skshrink._discriminant import layout
from tests._discriminant.streams import LDA, QDA, assert_same, fit_stream

rng = np.random.default_rng(0)
y = np.repeat(np.arange(5), 120)
TEXTS = np.array(
    [
        " ".join(
            [f"own{k}x{i}" for i in rng.integers(8, size=3)]
            + [f"any{i}" for i in rng.zipf(1.5, 4)]
        )
        for k in y
    ]
)
X = HashingVectorizer().transform(TEXTS)


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setattr(layout, "HASHED_WIDTH", 256)


@pytest.mark.parametrize("model, min_score", [(LDA, 0.95), (QDA, 0.8)])
def test_text_at_the_default_width_of_the_vectorizer(model, min_score):
    pipeline = make_stream_pipeline(HashingVectorizer(), model)
    pipeline = fit_stream(pipeline, TEXTS[::2], y[::2], 7)
    assert pipeline.score(TEXTS[1::2], y[1::2]) > min_score
    model = pipeline[-1]
    assert model.n_features_in_ == 2**20
    assert model.transform(X).shape == (600, 4)
    unknown = HashingVectorizer().transform(["any1 any2 other words"])
    assert model.score_samples(unknown) < np.median(model.score_samples(X))
    assert len(pickle.dumps(model)) < 6 * 8 * 256**2


def test_order_merging_and_removal():
    expected = clone(LDA).fit(X[:400], y[:400])
    assert_same(fit_stream(LDA, X[399::-1], y[399::-1], 50), expected, X)
    halves = (clone(LDA).fit(X[i:400:2], y[i:400:2]) for i in range(2))
    assert_same(clone(LDA).merge(next(halves)).merge(next(halves)), expected, X)
    assert_same(clone(LDA).fit(X, y).remove(X[400:], y[400:]), expected, X)


def test_sparse_sums_equal_dense_ones_even_at_a_large_offset():
    rows = rng.normal(size=(600, 200)) * (rng.random((600, 200)) < 0.01)
    rows[:, 0], rows[:, 1] = 1e9 + rng.integers(5, size=600), 0.1 * y
    weights = rng.integers(3, size=600)
    model = clone(LDA).fit(sparse.csr_array(rows), y, weights)
    expected = clone(LDA).fit(rows, y, weights)
    assert_allclose(model.covariance_, expected.covariance_, atol=1e-12)
    assert_allclose(model.means_, expected.means_, atol=1e-12)


def test_a_column_in_large_units_an_outlier_and_a_missing_value_do_no_harm():
    amounts = 1e6 * rng.random((600, 1))
    amounts[10] = np.nan
    rows = sparse.hstack([X, amounts], format="csr")
    rows.data[: rows.indptr[1]] = 1e6
    assert clone(LDA).fit(rows[::2], y[::2]).score(rows[1::2], y[1::2]) > 0.9


def test_hashed_and_plain_rows_do_not_merge(monkeypatch):
    monkeypatch.setattr(hashing, "_MAX_UNHASHED_FEATURES", 10)
    rows = np.eye(20)
    with pytest.raises(ValueError, match="hashed"):
        clone(LDA).fit(rows, y[:20]).merge(clone(LDA).fit(sparse.eye(20), y[:20]))


@pytest.mark.parametrize("scale", [1e-9, 1e-3, 1, 1e6])
def test_a_numeric_column_among_sparse_ones_counts_at_any_scale(scale):
    rng, n_rows = np.random.default_rng(0), 2000
    labels, numbers = rng.integers(2, size=n_rows), rng.normal(size=(n_rows, 3))
    numbers[:, 2] = (numbers[:, 2] + 3 * labels) * scale
    entries = np.ones(n_rows), (np.arange(n_rows), rng.integers(20, size=n_rows))
    ids = sparse.csr_array(entries, shape=(n_rows, 9000))
    rows = sparse.hstack([numbers, ids], format="csr")
    model = clone(LDA).fit(rows[::2], labels[::2])
    assert model.score(rows[1::2], labels[1::2]) > 0.9
