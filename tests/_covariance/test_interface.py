"""Parameters, errors and attributes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.covariance import LedoitWolf
from sklearn.exceptions import NotFittedError

from skshrink import OnlineShrinkageCovariance
from tests._covariance.oracles import (
    assert_close,
    compute_covariance,
    fit_in_batches,
    make_skewed_rows,
)

X = make_skewed_rows(40, 3)
FRAME = pd.DataFrame(X, columns=list("abc"))


@pytest.mark.parametrize(
    "params",
    [
        {"shrinkage": "best"},
        {"shrinkage": 1.5},
        {"shrinkage": np.nan},
        {"target": "unit"},
        {"assume_centered": "yes"},
        {"halflife": 0},
        {"halflife": "30D"},
        {"window": 2.5},
        {"window": 10**10},
        {"max_rank": 0},
        {"n_jobs": 0},
        {"max_rank": 2, "shrinkage": "nonlinear"},
        {"max_rank": 2, "target": "diagonal"},
    ],
    ids=str,
)
def test_invalid_parameters_are_named(params):
    with pytest.raises((TypeError, ValueError)) as error:
        OnlineShrinkageCovariance(**params).fit(X)
    assert all(name in str(error.value) for name in params)


@pytest.mark.parametrize("target", ["identity", "diagonal"])
def test_too_many_features_raise_and_suggest_max_rank(target):
    with pytest.raises(ValueError, match=r"200,000 features.*max_rank"):
        OnlineShrinkageCovariance(target=target).fit(np.zeros((2, 200_000)))


def test_the_rule_may_change_at_any_time():
    model = fit_in_batches(OnlineShrinkageCovariance(), X[:30])
    assert_close(model.covariance_, compute_covariance(X[:30]))
    model.set_params(shrinkage="oas")
    assert_close(model.covariance_, compute_covariance(X[:30], shrinkage="oas"))
    assert_close(
        fit_in_batches(model, X[30:]).covariance_,
        compute_covariance(X, shrinkage="oas"),
    )


@pytest.mark.parametrize(
    "name, value",
    [("target", "diagonal"), ("assume_centered", True), ("halflife", 5), ("window", 5)],
)
def test_changing_a_structural_parameter_raises(name, value):
    model = OnlineShrinkageCovariance().fit(X).set_params(**{name: value})
    with pytest.raises(ValueError, match=f"{name} was changed"):
        model.partial_fit(X[:1])
    with pytest.raises(ValueError, match=f"Cannot merge.*{name}"):
        OnlineShrinkageCovariance().merge(model.fit(X))


@pytest.mark.parametrize(
    "other, message",
    [
        (LedoitWolf(), "merge takes another"),
        (OnlineShrinkageCovariance().fit(X[:, :2]), "2 features"),
        (OnlineShrinkageCovariance().fit(FRAME[list("cba")]), "feature names"),
    ],
)
def test_merge_raises_on_a_mismatch(other, message):
    with pytest.raises((TypeError, ValueError), match=message):
        OnlineShrinkageCovariance().fit(FRAME).merge(other)


def test_merge_accepts_unfitted_estimators_and_does_not_modify_other():
    other = OnlineShrinkageCovariance().fit(FRAME)
    model = OnlineShrinkageCovariance().merge(other).merge(OnlineShrinkageCovariance())
    assert list(model.partial_fit(FRAME).feature_names_in_) == list("abc")
    assert (model.n_samples_seen_, other.n_samples_seen_) == (80, 40)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"assume_centered": True},
        {"target": "diagonal"},
        {"max_rank": 2},
        {"window": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_rows", [1, 5, 600])
@pytest.mark.parametrize("other", [0, np.nan])
def test_infinity_is_named(params, n_rows, other):
    model = OnlineShrinkageCovariance(**params).fit(X * [0, 1, 1])
    before, rows = model.covariance_.copy(), make_skewed_rows(n_rows, 3)
    rows[-1, :2] = -np.inf, 0 if "max_rank" in params else other
    for method in (model.partial_fit, model.fit, model.mahalanobis, model.score):
        with pytest.raises(ValueError, match="infinity"):
            method(rows)
    assert_array_equal(model.covariance_, before)


def test_overflow_raises_in_the_call_that_causes_it():
    model = OnlineShrinkageCovariance().fit(X)
    with pytest.raises(ValueError, match="X contains values too large"):
        model.partial_fit(np.array([[1e200, 0, 0]]))
    with pytest.raises(ValueError, match="X contains values too large"):
        model.partial_fit([[1.7e308] * 3, [-1.7e308] * 3])
    with pytest.raises(ValueError, match="sample_weight is too large"):
        model.partial_fit(X[:2], sample_weight=[1e308, 1e308])
    assert_close(model.covariance_, compute_covariance(X))


def test_weighted_and_unweighted_batches_share_the_buffer():
    model = OnlineShrinkageCovariance().fit(X[:5]).partial_fit(X[5:10])
    fit_in_batches(
        model.partial_fit(X[10:20], None, np.full(10, 3)), X[20:].astype("float32")
    )
    rows = np.concatenate([X[:20], X[20:].astype("float32")])
    assert_close(
        model.covariance_, compute_covariance(rows, np.repeat([1, 3, 1, 1], 10))
    )


def test_store_precision_hides_only_the_attribute():
    model = OnlineShrinkageCovariance(store_precision=False).fit(X)
    assert model.precision_ is None
    assert_close(model.get_precision(), np.linalg.inv(compute_covariance(X)))


def test_writing_to_an_attribute_does_not_affect_results():
    model = OnlineShrinkageCovariance().fit(X[:30])
    before = model.mahalanobis(X)
    for array in (model.location_, model.covariance_, model.precision_):
        array[:] = 0
    assert_array_equal(model.mahalanobis(X), before)
    assert_close(model.partial_fit(X[30:]).covariance_, compute_covariance(X))


def test_no_rows_have_no_distances_and_no_score():
    model = OnlineShrinkageCovariance().fit(X)
    assert model.mahalanobis(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match="no rows"):
        model.score(X[:0])


def test_an_unfitted_estimator_has_no_fitted_attributes():
    model = OnlineShrinkageCovariance()
    assert not any(hasattr(model, name) for name in ("covariance_", "n_samples_seen_"))
    with pytest.raises(NotFittedError):
        model.remove(X)
