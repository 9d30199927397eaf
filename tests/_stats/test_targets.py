import pytest

from skshrink._stats import Moments
from skshrink._stats.targets import ShrinkageConfig, estimate_covariance
from tests._covariance.oracles import assert_close, compute_covariance, make_skewed_rows


@pytest.mark.parametrize("rule", ["oas", "nonlinear", 0.3])
def test_the_diagonal_target_needs_no_column_moments_for_these_rules(rule):
    X = make_skewed_rows(60, 4) * [1, 10, 100, 1000]
    config = ShrinkageConfig(rule, "diagonal")
    actual = estimate_covariance(Moments.empty(4).add(X), config).covariance
    assert_close(actual, compute_covariance(X, shrinkage=rule, target="diagonal"))
