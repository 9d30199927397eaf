import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tests._discriminant.streams import (
    DIGITS,
    LDA,
    QDA,
    assert_same,
    fit_stream,
    make_blobs,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
X, X_TEST, y, Y_TEST = DIGITS


@pytest.mark.parametrize("value", [-9999, 1e6, 1e12, 1e300])
@pytest.mark.parametrize("rows", [[0], [3], [1346], range(0, 1347, 70)])
def test_outlier_rows_do_no_harm_wherever_they_come(value, rows):
    dirty = X.copy()
    dirty[rows] = value
    model = fit_stream(LDA, dirty, y)
    assert model.score(X_TEST, Y_TEST) > 0.94
    assert_same(model, clone(LDA).fit(dirty[::-1], y[::-1]), X_TEST)
    assert_array_equal(model.class_count_, np.bincount(y))


@pytest.mark.parametrize("value", [-999, -9999, 1e6])
def test_too_many_sentinel_rows_to_retain(value):
    dirty = X.copy()
    dirty[500:600] = value
    model = fit_stream(LDA, dirty, y)
    assert model.score(X_TEST, Y_TEST) > 0.93
    assert model.score(X_TEST[:100], Y_TEST[:100]) > 0.9


@pytest.mark.parametrize("model", [LDA, QDA])
@pytest.mark.parametrize("n_rows, size", [(40, 1), (700, 1), (3000, 3000)])
def test_an_outlier_cell_does_not_cost_its_column(model, n_rows, size):
    rows, labels = make_blobs(n_rows, 2)
    expected = clone(model).fit(rows, labels).score(*make_blobs(2000, 2, seed=1))
    rows[0, 0] = -9999
    model = fit_stream(model, rows, labels, size)
    assert model.score(*make_blobs(2000, 2, seed=1)) > expected - 0.05


def test_an_outlier_in_a_column_that_was_constant_until_then():
    rows, labels = make_blobs(2000)
    rows[:1000, 0], rows[500, 0] = 0, 1e9
    model = fit_stream(LDA, rows, labels)
    assert model.covariance_[0, 0] < 10
    assert_same(model, clone(LDA).fit(rows, labels), rows)


def test_clean_sparse_and_long_tailed_columns_are_left_alone():
    rng = np.random.default_rng(0)
    rare = rng.lognormal(0, 2, (len(y), 20)) * (rng.random((len(y), 20)) < 0.01)
    rows = np.c_[X, rare, rng.lognormal(size=(len(y), 20))]
    means = [rows[y == k].mean(axis=0) for k in range(10)]
    assert_allclose(fit_stream(LDA, rows, y).means_, means, atol=1e-12)


def test_a_small_far_class_and_a_lasting_shift_are_learned():
    rows, labels = make_blobs(1000)
    model = clone(LDA).fit(rows, labels).partial_fit(rows[:3] + 1e4, [7] * 3)
    assert_allclose(model.means_[-1], rows[:3].mean(axis=0) + 1e4)
    rows[-40:] += 1e4
    means = [rows[labels == k].mean(axis=0) for k in range(4)]
    assert_allclose(fit_stream(LDA, rows, labels, 10).means_, means)


@pytest.mark.parametrize("model", [LDA, QDA])
@pytest.mark.parametrize("shift", [1e-30, 1e-12, 1e300])
def test_a_dead_column_that_moves_counts_as_missing(model, shift):
    rng = np.random.default_rng(0)
    train, test = (np.c_[A, 1e-33 * rng.normal(size=(len(A), 2))] for A in (X, X_TEST))
    model, moved, incomplete = clone(model).fit(train, y), test.copy(), test.copy()
    moved[:, -2:], incomplete[:, -2:] = shift, np.nan
    assert_allclose(model.predict_proba(moved), model.predict_proba(incomplete))
    assert_allclose(model.transform(moved), model.transform(incomplete))
    assert model.score(moved, Y_TEST) > model.score(test, Y_TEST) - 0.01
    change = model.score_samples(moved) - model.score_samples(incomplete)
    assert_allclose(change, -10_000)


def test_a_row_that_is_far_in_every_column_goes_to_the_nearest_class():
    model = clone(LDA).fit([[0, 5], [0.1, 5], [1, 5], [1.1, 5]], [0, 0, 1, 1])
    assert_array_equal(model.predict([[-1e6, 5], [1e6, 5]]), [0, 1])


def make_rows_with_sentinels(n_rows, fraction, value, seed=0):
    """Return rows whose first column decides, and a copy with sentinels in it."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=n_rows)
    rows = np.c_[
        rng.normal(size=(n_rows, 2)),
        rng.lognormal(size=n_rows),
        rng.integers(3, size=n_rows),
    ]
    rows[:, 0] += 4 * labels
    has_sentinel = rng.random(rows.shape) < [fraction, 0, fraction / 2, fraction / 2]
    return rows, np.where(has_sentinel, value, rows), labels


@pytest.mark.parametrize("model", [LDA, QDA])
@pytest.mark.parametrize("fraction", [0.002, 0.02, 0.3])
@pytest.mark.parametrize("value", [-9999, 1e30])
def test_a_sentinel_of_any_frequency_is_a_missing_value(model, fraction, value):
    rows, dirty, labels = make_rows_with_sentinels(5000, fraction, value)
    model = fit_stream(model, dirty, labels, 500)
    masked = np.where(dirty == value, np.nan, dirty)
    expected = clone(model).fit(masked, labels)
    assert_same(model, expected, rows[:200])
    assert model.score(dirty, labels) > expected.score(masked, labels) - 0.01
    assert len(pickle.dumps(model)) < 20_000


@given(
    seed=st.integers(0, 99),
    fraction=st.sampled_from([0.003, 0.03, 0.2]),
    size=st.sampled_from([40, 300, 3000]),
    operation=st.sampled_from(["stream", "merge", "remove"]),
)
def test_sentinels_in_any_order(seed, fraction, size, operation):
    rows, dirty, labels = make_rows_with_sentinels(3000, fraction, -9999, seed)
    expected = clone(LDA).fit(dirty[:2000], labels[:2000])
    order = np.argsort(-labels[:2000], kind="stable")
    if operation == "stream":
        model = fit_stream(LDA, dirty[order], labels[order], size)
    elif operation == "merge":
        model = clone(LDA)
        for part in np.split(order, range(size, 2000, size)):
            model.merge(clone(LDA).fit(dirty[part], labels[part]))
    else:
        model = fit_stream(LDA, dirty, labels, size).remove(dirty[2000:], labels[2000:])
    assert_same(model, expected, np.r_[rows[:50], dirty[:200]])


def test_extreme_values_that_mark_a_class_predict_it():
    rows, _, labels = make_rows_with_sentinels(3000, 0, 0)
    is_marked = (labels == 0) & (np.arange(3000) % 20 == 0)
    rows[is_marked, 0] = 9999  # on the side of the other class
    assert not clone(LDA).fit(rows, labels).predict(rows[is_marked]).any()


@pytest.mark.parametrize("model", [LDA, QDA])
@pytest.mark.parametrize("n_rows", [40, 3000])
def test_the_decision_is_monotone_in_a_large_value(model, n_rows):
    rng = np.random.default_rng(0)
    labels, rows = np.arange(n_rows) % 8 == 0, rng.normal(size=(n_rows, 3))
    rows[:, 0] += 10 * labels
    rows[labels, 0] = 10 + 2 * (rows[labels, 0] - 10) / rows[labels, 0].std()
    probes = np.outer([10, 20, 1e3, 1e6, 1e300], [1, 0, 0])
    scores = clone(model).fit(rows, labels).decision_function(probes)
    assert scores[0] > 0
    assert (np.diff(scores) >= 0).all()
