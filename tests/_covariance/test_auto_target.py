"""The default target, singular estimates and redundant columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, train_test_split

from skshrink import OnlineShrinkageCovariance
from skshrink.covariance import nested_params
from tests._covariance.oracles import (
    assert_close,
    compute_covariance,
    fit_in_batches,
    make_skewed_rows,
)

each_adaptive_rule = pytest.mark.parametrize("rule", ["lancewicki", "nonlinear"])


def make_white_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def fit_covariance(X, **params):
    return OnlineShrinkageCovariance(**params).fit(X)


@each_adaptive_rule
@pytest.mark.parametrize("shape", [(5, 50), (30, 200), (100, 10), (5000, 3)])
def test_comparable_columns_get_the_papers_estimate(rule, shape):
    X = np.c_[make_white_noise(*shape), np.ones(shape[0])]
    model = fit_covariance(X, shrinkage=rule)
    assert model.target_ == "identity"
    expected = fit_covariance(X, shrinkage=rule, target="identity").covariance_
    assert_array_equal(model.covariance_, expected)


@each_adaptive_rule
@pytest.mark.parametrize("scale", [1e-100, 1e-9, 1e-3, 1e3, 1e9, 1e100])
def test_a_column_scale_distorts_no_variance(rule, scale):
    X = make_white_noise(250, 12) * np.r_[scale, np.ones(11)]
    variances = fit_covariance(X, shrinkage=rule).covariance_.diagonal()
    assert_allclose(variances, X.var(axis=0, ddof=1), rtol=0.2)


@each_adaptive_rule
@pytest.mark.parametrize("sentinel", [-9999, 3.4e38])
@pytest.mark.parametrize("row", [0, 700])
def test_a_sentinel_distorts_no_other_variance(rule, sentinel, row):
    X = make_skewed_rows(900, 5)
    X[row, 0] = sentinel
    model = fit_in_batches(OnlineShrinkageCovariance(shrinkage=rule), X, size=100)
    assert_allclose(model.covariance_.diagonal(), X.var(axis=0), rtol=0.05)


def test_correlations_are_shrunk_by_the_documented_formula():
    X = load_breast_cancer().data[:60]
    R = np.corrcoef(X.T) - np.eye(30)
    intensity = (30 * 29 + (R**2).sum()) / (59 * (R**2).sum())
    expected, std_devs = (1 - intensity) * R + np.eye(30), X.std(axis=0, ddof=1)
    model = fit_in_batches(OnlineShrinkageCovariance(), X)
    assert model.target_ == "diagonal"
    assert model.shrinkage_ == pytest.approx(intensity)
    assert_close(model.correlation_, expected)
    assert_close(model.covariance_ / np.outer(std_devs, std_devs), expected)


@pytest.mark.parametrize(
    "params", [{"shrinkage": "oas"}, {"shrinkage": 0.2}, {"max_rank": 3}], ids=str
)
def test_some_settings_always_use_the_identity_target(params):
    assert (
        fit_covariance(make_white_noise(50, 3) * [1, 1, 1e-6], **params).target_
        == "identity"
    )


def test_a_classifier_gets_the_identity():
    assert nested_params(OnlineShrinkageCovariance(), None).target == "identity"


@each_adaptive_rule
def test_constant_columns_leave_the_default_invertible(rule):
    X = load_digits().data * np.r_[1, 1e-8, np.ones(62)]
    model = fit_covariance(X[:300], shrinkage=rule)
    assert model.target_ == "diagonal"
    assert np.isfinite(model.score(X[300:]))


@pytest.mark.parametrize("seed", range(3))
def test_the_default_serves_scikit_learns_qda_on_sparse_columns(seed):
    X, X_test, y, y_test = train_test_split(
        *load_digits(return_X_y=True), random_state=seed
    )
    model = QuadraticDiscriminantAnalysis(
        solver="eigen", covariance_estimator=OnlineShrinkageCovariance()
    )
    assert model.fit(X, y).score(X_test, y_test) > 0.96


def test_constant_columns_do_not_inflate_a_column_of_another_scale():
    X = make_white_noise(250, 8) * [1e-4, 0, 0, 0, 1, 1, 1, 1]
    assert fit_covariance(X).covariance_[0, 0] == pytest.approx(1e-8, rel=0.2)


@pytest.mark.parametrize("halflife", [None, 40])
@pytest.mark.parametrize("factor", [0, 1])
@pytest.mark.parametrize("decades", [0.6, 4])
def test_distances_after_every_row_on_mixed_scales(halflife, factor, decades):
    X = make_white_noise(330, 128) + factor * make_white_noise(330, 1, seed=1)
    X *= np.logspace(0, decades, 128)
    model = fit_covariance(X[:300], halflife=halflife)
    for n in range(300, 330):
        expected = fit_covariance(X[:n], halflife=halflife)
        assert_close(model.mahalanobis(X[[n]]), expected.mahalanobis(X[[n]]))
        assert n == 300 or "estimate" not in model._stream._memo  # no factorization
        model.partial_fit(X[[n]])


def test_scores_after_every_row_follow_a_change_of_target():
    X = make_white_noise(330, 128)
    X[310, 5] = 300
    model, targets = fit_covariance(X[:300]), []
    for n in range(300, 330):
        expected = fit_covariance(X[:n])
        assert_close(model.score_samples(X[[n]]), expected.score_samples(X[[n]]))
        targets.append(model.partial_fit(X[[n]]).target_)
    assert targets == ["identity"] * 10 + ["diagonal"] * 20


@pytest.mark.parametrize("params", [{}, {"target": "diagonal"}, {"max_rank": 9}])
def test_a_singular_estimate_has_no_density_off_its_support(params):
    X = make_white_noise(200, 3) @ make_white_noise(3, 6, seed=1) + 50
    model = fit_covariance(X[:100], shrinkage=0, **params)
    assert np.isfinite([model.score(X), *model.score_samples(X)]).all()
    X[7, 0] += 0.01
    assert model.score(X) == -np.inf
    assert np.flatnonzero(np.isinf(model.score_samples(X))).tolist() == [7]
    assert np.isfinite(model.mahalanobis(X)).all()


def test_the_density_on_the_support_is_scipys():
    X = make_white_noise(50, 3) @ make_white_noise(3, 6, seed=1)
    distribution = multivariate_normal(
        X.mean(0), compute_covariance(X, shrinkage=0), True
    )
    assert_close(
        fit_covariance(X, shrinkage=0).score_samples(X), distribution.logpdf(X)
    )


def test_a_change_in_a_constant_column_is_off_the_support():
    X = np.c_[make_white_noise(20, 2), np.full(20, 0.1)]
    scores = fit_covariance(X, target="diagonal").score_samples(
        [[0, 0, 0.1], [0, np.nan, 0.2]]
    )
    assert np.isinf(scores).tolist() == [False, True]


@pytest.mark.filterwarnings("ignore")
def test_a_search_does_not_prefer_a_singular_estimate():
    search = GridSearchCV(OnlineShrinkageCovariance(), {"shrinkage": [0, 0.5]})
    assert search.fit(make_white_noise(30, 40)).best_params_ == {"shrinkage": 0.5}


@pytest.mark.parametrize("target", ["auto", "identity", "diagonal"])
@pytest.mark.parametrize(
    "dtype, offset", [("f2", 3), ("f4", 0), ("f4", 300), ("f8", 0), ("f8", 1e10)]
)
@pytest.mark.parametrize("size", [1, 400])
def test_columns_that_differ_by_rounding_are_redundant(target, dtype, offset, size):
    X = make_white_noise(400, 5) + offset
    X = np.c_[X, 1.8 * X[:, 0] + 32, X[:, 1] + X[:, 2]].astype(dtype)
    model = OnlineShrinkageCovariance(shrinkage="nonlinear", target=target)
    merged = OnlineShrinkageCovariance(shrinkage="nonlinear", target=target)
    assert (
        np.linalg.cond(merged.merge(fit_in_batches(model, X, size=size)).covariance_)
        < 1e3
    )


def test_a_small_real_difference_is_kept():
    X = make_white_noise(400, 3)
    X[:, 2] = X[:, 0] + 1e-5 * X[:, 2]
    smallest = np.linalg.eigvalsh(fit_covariance(X, shrinkage="nonlinear").covariance_)[
        0
    ]
    assert smallest == pytest.approx(0.5e-10, rel=0.3)
