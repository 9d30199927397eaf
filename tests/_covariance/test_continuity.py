"""One row, or one missing value, changes the estimate by about what one row should."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skshrink import OnlineShrinkageCovariance
from tests._covariance.oracles import RULES

each_rule = pytest.mark.parametrize("rule", RULES)
each_target = pytest.mark.parametrize("target", ["auto", "identity", "diagonal"])
SHAPES = st.sampled_from([(30, 5), (20, 30), (31, 30), (200, 20)])
SEEDS, LOG_SCALES = st.integers(0, 999), st.sampled_from([0, 0.3, 0.6, 2])


def make_returns(shape, log_scale, seed):
    rng = np.random.default_rng(seed)
    returns = 0.7 * rng.normal(size=(shape[0], 1)) + rng.standard_t(8, shape)
    return returns * rng.lognormal(0, log_scale, shape[1])


def estimate_covariance(X, **params):
    return OnlineShrinkageCovariance(**params).fit(X).covariance_


def compute_change(before, after):
    """Return the norm of the difference, in coordinates that whiten `before`."""
    whitener = np.linalg.inv(np.linalg.cholesky(before))
    return np.linalg.norm(whitener @ (after - before) @ whitener.T)


def compute_row_change(X, **params):
    """Return the largest change from deleting one of the first four rows."""
    before = estimate_covariance(X, **params)
    others = (estimate_covariance(np.delete(X, i, 0), **params) for i in range(4))
    return max(compute_change(before, after) for after in others)


@each_rule
@each_target
@settings(max_examples=10)
@given(shape=SHAPES, log_scale=LOG_SCALES, seed=SEEDS)
def test_one_missing_value(rule, target, shape, log_scale, seed):
    X, params = make_returns(shape, log_scale, seed), {"shrinkage": rule}
    params["target"] = target
    before, limit = estimate_covariance(X, **params), compute_row_change(X, **params)
    X[0, seed % shape[1]] = np.nan
    assert compute_change(before, estimate_covariance(X, **params)) < 2 * limit


@each_rule
@each_target
@settings(max_examples=5)
@given(shape=SHAPES, log_scale=LOG_SCALES, seed=SEEDS)
def test_one_row_among_missing_values(rule, target, shape, log_scale, seed):
    X, params = make_returns(shape, log_scale, seed), {"shrinkage": rule}
    params["target"] = target
    limit = compute_row_change(X, **params)
    X[np.random.default_rng(seed).random(shape) < 0.05] = np.nan
    assert compute_row_change(X, **params) < 2.5 * limit


@pytest.mark.parametrize("rule", ["lancewicki", "nonlinear"])
def test_the_auto_target_moves_gradually_from_identity_to_diagonal(rule):
    X, variances, targets = make_returns((40, 60), 0, 0), [], []
    for scale in np.geomspace(1, 0.01, 200):
        model = OnlineShrinkageCovariance(shrinkage=rule)
        model.fit(X * np.r_[scale, np.ones(59)])
        variances.append(model.covariance_[0, 0] / scale**2)
        targets.append(model.target_)
    assert set(targets) == {"identity", "diagonal"}
    assert abs(np.diff(np.log(variances))).max() < 0.15
    assert max(variances) < 4 * X[:, 0].var()


@pytest.mark.parametrize("seed", range(2))
def test_the_auto_target_adds_no_turnover_of_its_own(seed):
    X, turnover = make_returns((400, 40), 0.4, seed), []
    for target in ("auto", "identity", "diagonal"):
        model = OnlineShrinkageCovariance(halflife=60, target=target).fit(X[:100])
        weights = np.array(
            [model.partial_fit(row).precision_.sum(1) for row in X[100:, None]]
        )
        weights /= weights.sum(axis=1, keepdims=True)
        turnover.append(abs(np.diff(weights, axis=0)).sum(axis=1))
    assert (turnover[0] < 2.5 * np.maximum(*turnover[1:])).all()
