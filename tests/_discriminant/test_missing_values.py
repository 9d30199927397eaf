import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import log_softmax
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from skshrink import OnlineDiscriminantAnalysis, OnlineShrinkageCovariance
from tests._discriminant.streams import (
    DIGITS,
    LDA,
    MODELS,
    QDA,
    assert_same,
    fit_stream,
    insert_missing,
    make_blobs,
    make_dirty_rows,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
X, y = make_blobs(900)
PROBES = insert_missing(make_blobs(40, seed=1)[0], 0.3)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 900)


@pytest.mark.parametrize("n_rows", [60, 900])  # rows kept whole, and rows summed
def test_the_sums_are_those_of_the_rows_that_have_each_pair(n_rows):
    rows, labels, w = insert_missing(X)[:n_rows], y[:n_rows], WEIGHTS[:n_rows]
    statistics = clone(LDA).fit(rows, labels, w)._state.statistics
    sums = statistics.sums.recenter(statistics.sums.rows, 1.0)
    masked = np.ma.masked_invalid(rows)
    means = np.array([np.ma.average(masked, 0, w * (labels == k)) for k in range(4)])
    deviations, present = np.nan_to_num(rows - means[labels]), ~np.isnan(rows)
    factors = [(present, present), (deviations, deviations), (deviations**2, present)]
    assert bool(statistics.incomplete.summed) == (n_rows > 60)
    assert_allclose(sums.means, means)
    assert_allclose(sums.pooled * w.sum(), [(a.T * w) @ b for a, b in factors])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shared", [False, True])
def test_a_row_is_scored_by_the_marginal_of_its_columns(model, shared):
    model = clone(model).fit(X, y)
    rows = np.where([0, 1, 0, 1, 0], np.nan, X[:40]) if shared else PROBES
    covariances = np.broadcast_to(model.covariance_, (4, 5, 5))
    scores = [
        [
            multivariate_normal(mean[has], cov[np.ix_(has, has)]).logpdf(row[has])
            for mean, cov in zip(model.means_, covariances)
        ]
        for row, has in zip(rows, ~np.isnan(rows))
    ]
    expected = log_softmax(scores + np.log(model.priors_), axis=1)
    assert_allclose(model.predict_log_proba(rows), expected, atol=1e-9)
    assert_allclose(model.predict_proba(np.full((1, 5), np.nan))[0], model.priors_)


def test_transform_fills_a_missing_value_with_its_expectation():
    model, row = clone(LDA).fit(X, y), np.r_[np.nan, X[0, 1:]]
    mean, cov = model.predict_proba([row])[0] @ model.means_, model.covariance_
    expected = mean[0] + cov[0, 1:] @ np.linalg.solve(cov[1:, 1:], (row - mean)[1:])
    assert_allclose(model.transform([row]), model.transform([[expected, *row[1:]]]))
    assert np.isfinite(model.score_samples(PROBES)).all()


@given(
    model=st.sampled_from(MODELS),
    order=st.sampled_from([np.arange(900), np.argsort(y), np.argsort(-y)]),
    cuts=st.sets(st.integers(1, 899), max_size=8),
    merge=st.booleans(),
)
def test_order_batches_and_merging_make_no_difference(model, order, cuts, merge):
    rows, whole = make_dirty_rows(900)[0], clone(model)
    for some in np.split(order, sorted(cuts)):
        part = clone(model) if merge else whole
        part.partial_fit(rows[some], y[some], sample_weight=WEIGHTS[some])
        if merge:
            whole.merge(part)
    assert_same(whole, clone(model).fit(rows, y, WEIGHTS), PROBES)


@pytest.mark.parametrize("model", [LDA, QDA])
@pytest.mark.parametrize("scale", [[1e-6, 1, 1e6, 1, 1], 2.0**490, 2.0**-490])
def test_units_and_offsets_make_no_difference(model, scale):
    rows, offset = make_dirty_rows(900)[0].clip(max=1e4), [0, 0, 0, 0, 1e6]
    moved = clone(model).fit((rows + offset) * scale, y)
    expected = clone(model).fit(rows, y).predict_proba(PROBES)
    assert_allclose(moved.predict_proba((PROBES + offset) * scale), expected, atol=1e-7)


@pytest.mark.parametrize("model", [LDA, QDA])
def test_one_empty_cell_changes_little(model):
    rows = X.copy()
    rows[5, 2] = np.nan
    assert_same(clone(model).fit(rows, y), clone(model).fit(X, y), PROBES, 0.02)


def test_it_beats_a_median_imputer():
    train, test, labels, expected = DIGITS
    train, test = insert_missing(train), insert_missing(test)
    imputed = make_pipeline(SimpleImputer(strategy="median"), clone(LDA))
    baseline = imputed.fit(train, labels).score(test, expected)
    assert fit_stream(LDA, train, labels).score(test, expected) > baseline


@pytest.mark.parametrize("model", [LDA, QDA])
@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("n_late", [0, 1, 3, 12, 40, 600])
def test_a_late_column_does_no_harm_and_then_helps(model, by_class, n_late):
    rng, (test, expected) = np.random.default_rng(0), make_blobs(2000, seed=2)
    order = np.argsort(y, kind="stable") if by_class else np.arange(900)
    late = y[order] + 0.2 * rng.normal(size=900)
    late[: 900 - n_late] = np.nan
    model = fit_stream(model, np.c_[X[order], late], y[order])
    score = model.score(np.c_[test, expected + 0.2 * rng.normal(size=2000)], expected)
    without = clone(model).fit(X, y).score(test, expected)
    assert score > without + (0.01 if n_late == 600 else -0.02)


def test_many_classes_that_each_lack_other_columns():
    rng, labels = np.random.default_rng(0), np.arange(400) % 40
    rows = 3 * rng.normal(size=(40, 12))[labels] + rng.normal(size=(400, 12))
    incomplete = np.where(rng.random((40, 12))[labels] < 0.15, np.nan, rows)
    assert clone(LDA).fit(incomplete, labels).score(rows, labels) > 0.95


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("n_rows", [1, 2, 5, 30])
@pytest.mark.parametrize("fraction", [0.5, 1])
def test_hardly_any_values(model, n_rows, fraction):
    model = clone(model).fit(insert_missing(X[:n_rows], fraction), y[:n_rows])
    assert_allclose(model.predict_proba(PROBES).sum(axis=1), 1)
    assert np.isfinite(model.transform(PROBES)).all()
    assert np.isfinite(model.score_samples(PROBES)).all()


def test_sparse_rows_may_have_missing_values():
    rows = insert_missing(X)
    model = clone(LDA).fit(sparse.csr_array(rows), y)
    assert_same(model, clone(LDA).fit(rows, y), sparse.csr_array(PROBES))


def test_the_state_does_not_grow_with_the_stream():
    rows, labels = make_blobs(20_000)
    assert (
        len(pickle.dumps(fit_stream(LDA, insert_missing(rows), labels, 500))) < 15_000
    )


def test_what_cannot_be_learned_raises_with_its_cause():
    low_rank = OnlineShrinkageCovariance(max_rank=2)
    with pytest.raises(ValueError, match=r"NaN.*covariance_estimator__max_rank"):
        OnlineDiscriminantAnalysis(covariance_estimator=low_rank).fit(
            insert_missing(X), y
        )
    with pytest.raises(ValueError, match="too large"):
        clone(LDA).fit(1e200 * insert_missing(X[:50]), y[:50])


@pytest.mark.parametrize("model", [LDA, QDA])
@pytest.mark.parametrize("fraction", [0.001, 0.05, 0.2])
@pytest.mark.parametrize("n_features", [3, 10])
def test_missing_values_keep_a_near_collinearity(model, fraction, n_features):
    rng = np.random.default_rng(0)
    labels, rows = rng.integers(2, size=5000), rng.normal(size=(5000, n_features))
    rows = 10 * rng.normal(size=(5000, 1)) + 0.05 * rows
    rows[:, 0] += 0.3 * labels
    model = clone(model).fit(insert_missing(rows[:4000], fraction), labels[:4000])
    expected = clone(model).fit(rows[:4000], labels[:4000])
    test = rows[4000:], labels[4000:]
    assert model.score(*test) > expected.score(*test) - 0.015
