"""Removing rows, renaming and dropping classes, and forgetting."""

import pickle

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skshrink import OnlineShrinkageCovariance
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
DATA = {"clean": make_blobs(700), "dirty": make_dirty_rows(700)}
X, y = DATA["clean"]
PROBES = insert_missing(make_blobs(40, seed=1)[0], 0.1)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 1, 700)
every_model = pytest.mark.parametrize("model", MODELS)
every_stream = pytest.mark.parametrize("data", DATA)


@given(
    model=st.sampled_from(MODELS),
    data=st.sampled_from(list(DATA)),
    weights=st.sampled_from([np.ones(700), WEIGHTS, WEIGHTS / 1e4]),
    cuts=st.lists(st.integers(0, 600), min_size=2, max_size=4, unique=True).map(sorted),
)
def test_removing_rows_equals_never_having_seen_them(model, data, weights, cuts):
    rows = DATA[data][0]
    model = clone(model).fit(rows, y, weights)
    for some in map(slice, cuts, cuts[1:]):
        model.remove(rows[some], y[some], weights[some])
    rest = np.r_[: cuts[0], cuts[-1] : 700]
    assert_same(model, clone(model).fit(rows[rest], y[rest], weights[rest]), PROBES)


@every_model
@pytest.mark.parametrize("fraction", [0, 0.2])
def test_removal_may_leave_constant_columns_and_empty_classes(model, fraction):
    rows, test, labels, _ = DIGITS
    leaving = (labels == 4) | (np.arange(len(rows)) % 3 == 0)
    rows = insert_missing(np.c_[rows, leaving], fraction)
    model = fit_stream(model, rows, labels).remove(rows[leaving], labels[leaving])
    expected = clone(model).fit(rows[~leaving], labels[~leaving])
    assert_same(model, expected, np.c_[test, np.zeros(len(test))][:50])


@every_model
def test_removal_may_leave_one_row_of_a_class_or_nothing(model):
    leaving = np.flatnonzero(y == 1)[1:]
    model = clone(model).fit(X, y).remove(X[leaving], y[leaving])
    rest = np.delete(X, leaving, 0), np.delete(y, leaving)
    assert_same(model, clone(model).fit(*rest), PROBES)
    with pytest.raises(NotFittedError):
        model.remove(*rest).predict(X)


@every_model
def test_a_removed_outlier_leaves_no_trace(model):
    model = clone(model).fit(X, y).partial_fit([[1e15] * 5], [2])
    model.remove([[1e15] * 5], [2]).remove(X[:0], y[:0])
    assert_same(model, clone(model).fit(X, y), PROBES, 1e-13)
    assert np.float64(1e15).tobytes() not in pickle.dumps(model)


def test_removed_values_are_not_saved():
    saved = pickle.dumps(clone(LDA).fit(X, y).remove(X[:500], y[:500]))
    assert not any(value.tobytes() in saved for value in X[:500].ravel())


@pytest.mark.parametrize("model", [LDA, QDA])
@pytest.mark.parametrize(
    "arguments, cause",
    [
        ((X[:1], [9]), "not one of classes_"),
        ((X[:1], y[:1], [1e4]), "weigh more"),
        ((X[:5] + 50, y[:5]), "variance is negative"),
        ((np.full((1, 5), np.nan), y[:1]), "no such row"),
    ],
)
def test_rows_that_were_not_learned_raise(model, arguments, cause):
    before = joblib.hash(model := clone(model).fit(X, y))
    with pytest.raises(ValueError, match=cause):
        model.remove(*arguments)
    assert joblib.hash(model) == before


@every_model
@pytest.mark.parametrize("size", [1e4, 1e12])
def test_a_remainder_lost_to_cancellation_raises(model, size):
    huge = X[:300] * [size, 1, 1, 1, 1]
    with pytest.raises(ValueError, match="cancellation"):
        clone(model).fit(X, y).partial_fit(huge, y[:300]).remove(huge, y[:300])


@pytest.mark.parametrize(
    "name, params",
    [
        ("halflife", {"halflife": 9}),
        ("max_rank", {"covariance_estimator": OnlineShrinkageCovariance(max_rank=2)}),
    ],
)
def test_remove_names_the_parameter_that_forbids_it(name, params):
    with pytest.raises(ValueError, match=name):
        clone(LDA).set_params(**params).fit(X, y).remove(X[:1], y[:1])


@every_model
@every_stream
@pytest.mark.parametrize("names", [[1, 0, 2, 3], [0, 3, 3, 0], list("dcca")])
def test_renaming_equals_having_learned_the_new_labels(model, data, names):
    rows, renamed = DATA[data][0], np.array(names)[y]
    model = fit_stream(model, rows[:650], y[:650], 50)
    model.rename_classes(dict(enumerate(names))).partial_fit(rows[650:], renamed[650:])
    assert_same(model, clone(model).fit(rows, renamed), PROBES)


@pytest.mark.parametrize("scale", [1, 10, 1e3, 1e9])
@pytest.mark.parametrize("fraction", [0, 0.1])
def test_a_dropped_class_leaves_no_variance_and_no_value(scale, fraction):
    rows, dropped = (
        insert_missing(X, fraction),
        make_blobs(300, seed=3)[0] * [scale, 1, 1, 1, 1],
    )
    model = fit_stream(LDA, rows, y).partial_fit(dropped, [9] * 300).drop_classes([9])
    expected = clone(LDA).fit(rows, y)
    assert_allclose(model.means_, expected.means_, atol=0.1)
    variances = (each.covariance_.diagonal() for each in (model, expected))
    assert_allclose(*variances, rtol=0.15)
    assert model.score(X, y) > expected.score(X, y) - 0.06
    saved = pickle.dumps(model)
    assert not any(value.tobytes() in saved for value in dropped.ravel())
    assert_allclose(model.partial_fit(X[:1], [9]).means_[-1], X[0])


def test_dropping_an_ordinary_class_keeps_a_collinearity():
    noise = 0.01 * np.random.default_rng(0).normal(size=700)
    rows = np.c_[X, X[:, 0] + X[:, 1] + noise + 0.1 * y]
    model = clone(LDA).set_params(
        covariance_estimator=OnlineShrinkageCovariance(shrinkage=0.0)
    )
    model.fit(rows, y).drop_classes([1])
    assert np.linalg.eigvalsh(model.covariance_)[0] < 1e-4
    assert model.score(rows[y != 1], y[y != 1]) == 1


def test_listed_priors_follow_dropped_and_joined_classes():
    model = clone(LDA).set_params(priors=[0.1, 0.2, 0.3, 0.4]).fit(X, y)
    assert_allclose(model.drop_classes([1]).priors_, [1 / 8, 3 / 8, 4 / 8])
    model = pickle.loads(pickle.dumps(model.rename_classes({0: 3})))
    assert_allclose(model.priors_, [3 / 8, 5 / 8])
    assert_allclose(model.set_params(priors=[1, 3]).priors_, [0.25, 0.75])


@pytest.mark.parametrize("model", MODELS[1:])
@pytest.mark.parametrize("fraction", [0, 0.2])
def test_dropping_is_exact_where_each_class_has_its_own_moments(model, fraction):
    rows = insert_missing(X, fraction)
    model = fit_stream(model, rows, y).drop_classes(1)
    assert_same(model, clone(model).fit(rows[y != 1], y[y != 1]), PROBES)


def test_some_class_with_rows_must_remain():
    model = clone(LDA).partial_fit(X, y, classes=range(5))
    with pytest.raises(ValueError, match="every class"):
        model.drop_classes(range(4))
    assert_array_equal(model.drop_classes([4]).classes_, range(4))


@every_model
@every_stream
@pytest.mark.parametrize("size", [7, 300])
def test_halflife_is_a_weight_that_halves(model, data, size):
    rows, decaying = DATA[data][0], clone(model).set_params(halflife=150)
    expected = clone(model).fit(rows, y, 0.5 ** (np.arange(700)[::-1] / 150))
    assert_same(fit_stream(decaying, rows, y, size), expected, PROBES)
    early, late = (fit_stream(decaying, rows[r], y[r], size) for r in np.s_[:400, 400:])
    assert_same(early.merge(late), expected, PROBES)


@pytest.mark.parametrize("model", [LDA, QDA])
@every_stream
def test_a_past_that_has_decayed_entirely(model, data):
    rows, model = DATA[data][0], clone(model).set_params(halflife=0.5)
    model.fit(rows, y)
    for _ in range(6):
        model.partial_fit(rows, np.ones(700, int))
    assert (model.predict(PROBES) == 1).all()
    for _ in range(6):
        model.partial_fit(rows, y, sample_weight=np.zeros(700))
    assert np.isfinite(model.decision_function(PROBES)).all()


@pytest.mark.parametrize("seed", range(3))
def test_removal_from_long_tailed_columns(seed):
    rows = np.c_[X, np.random.default_rng(seed).lognormal(size=(700, 5))]
    model = clone(LDA).fit(rows, y).remove(rows[:400], y[:400])
    assert_same(model, clone(LDA).fit(rows[400:], y[400:]), rows)


def test_a_removal_uncovers_an_extreme_value():
    rows, wide = X.copy(), X * [30, 1, 1, 1, 1]
    rows[:2, 0] = 5000, -5000
    model = clone(LDA).fit(np.r_[rows, wide], np.r_[y, y]).remove(wide, y)
    assert model.covariance_[0, 0] < 10
    assert_same(model, clone(LDA).fit(rows, y), PROBES)
