import numpy as np
import pytest

from skshrink import OnlineShrinkageCovariance
from tests._covariance.oracles import assert_close, compute_covariance, make_skewed_rows


def fit_nonlinear(X):
    return OnlineShrinkageCovariance(shrinkage="nonlinear").fit(X).covariance_


def make_white_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("shape", [(15, 40), (60, 40)])
def test_equals_the_published_formula(shape):
    X = make_skewed_rows(*shape)
    assert_close(fit_nonlinear(X), compute_covariance(X, shrinkage="nonlinear"))


def test_beats_linear_shrinkage_on_a_dispersed_spectrum():
    variances = np.repeat([1.0, 3.0, 10.0], [40, 80, 80])
    X = make_white_noise(600, 200) * np.sqrt(variances)
    errors = [
        OnlineShrinkageCovariance(shrinkage=rule).fit(X).error_norm(np.diag(variances))
        for rule in ("nonlinear", "ledoit_wolf")
    ]
    assert errors[0] < 0.75 * errors[1]


@pytest.mark.parametrize("p", [2, 5, 40])
@pytest.mark.parametrize("n_constant", [0, 7])
def test_white_rows_are_well_conditioned_when_n_is_near_p(p, n_constant):
    for n in range(max(p - 2, 2), p + 4):
        for seed in range(5):
            X = np.c_[make_white_noise(n, p, seed=seed), np.ones((n, n_constant))]
            assert np.linalg.cond(fit_nonlinear(X)) < 100


@pytest.mark.parametrize("n", [10, 45, 500])
def test_repeated_columns_are_well_conditioned_and_keep_the_trace(n):
    X = np.tile(make_white_noise(n, 25), 2)
    assert np.linalg.cond(fit_nonlinear(X)) < 100
    assert np.trace(fit_nonlinear(X)) == pytest.approx(np.trace(np.cov(X.T)))


def test_a_spectrum_over_ten_decades_is_recovered():
    variances = np.logspace(0, 10, 20)
    ratios = (
        np.linalg.eigvalsh(fit_nonlinear(make_white_noise(400, 20) * variances**0.5))
        / variances
    )
    assert 0.5 < ratios.min() < ratios.max() < 2
