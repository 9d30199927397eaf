import tracemalloc

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from skshrink import OnlineShrinkageCovariance
from tests._covariance.oracles import (
    LINEAR_RULES,
    assert_close,
    compute_covariance,
    fit_in_batches,
)


def make_factor_rows(n, p, rank, noise=0.0):
    rng = np.random.default_rng(0)
    signal = rng.exponential(size=(n, rank)) @ rng.normal(size=(rank, p))
    return signal + noise * rng.normal(size=(n, p))


@pytest.mark.parametrize("rule", LINEAR_RULES)
@pytest.mark.parametrize(
    "extra_params",
    [{}, {"halflife": 70}, {"window": 150}, {"assume_centered": True}],
    ids=str,
)
def test_exact_while_the_rank_suffices(rule, extra_params):
    X = make_factor_rows(200, 260, rank=5)
    model = fit_in_batches(
        OnlineShrinkageCovariance(shrinkage=rule, max_rank=5, **extra_params), X
    )
    assert_close(
        model.covariance_, compute_covariance(X, shrinkage=rule, **extra_params)
    )


def test_truncation_keeps_the_trace_and_the_principal_directions():
    X = make_factor_rows(400, 260, rank=4, noise=0.5)
    model = fit_in_batches(OnlineShrinkageCovariance(max_rank=8), X, size=30)
    C, exact = model.covariance_, compute_covariance(X)
    assert np.trace(C) == pytest.approx(np.trace(exact), rel=1e-12)
    assert np.linalg.norm(C - exact) < 0.01 * np.linalg.norm(exact)
    full = OnlineShrinkageCovariance().fit(X)
    assert model.shrinkage_ == pytest.approx(full.shrinkage_, rel=0.01)
    assert_close(model.precision_, np.linalg.inv(C))
    assert_close(model.score_samples(X), multivariate_normal(X.mean(0), C).logpdf(X))


def test_no_dense_matrix_is_allocated_until_requested():
    X = make_factor_rows(70, 30_000, rank=3, noise=1)
    tracemalloc.start()
    model = fit_in_batches(OnlineShrinkageCovariance(max_rank=5), X, size=10)
    assert np.isfinite([model.score(X), model.shrinkage_, *model.location_]).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    with pytest.raises(ValueError, match="mahalanobis and score do not need it"):
        model.get_precision()
