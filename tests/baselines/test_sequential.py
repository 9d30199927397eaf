import numpy as np
import pytest

from skshrink.baselines import SequentialShrinkageCovariance
from tests._covariance.oracles import (
    assert_close,
    compute_lancewicki_intensity,
    make_skewed_rows,
)

X = make_skewed_rows(60, 5)


def nu(rows):
    return np.sum(np.sum((rows - rows.mean(axis=0)) ** 2, axis=1) ** 2)


def test_the_approximation_drops_exactly_the_last_term_of_equation_23():
    dropped = 0.0
    for n in range(1, len(X)):
        Y, d = X[:n] - X[:n].mean(axis=0), X[n] - X[:n].mean(axis=0)
        dropped += 4 / (n + 1) * d @ Y.T @ np.sum(Y**2, axis=1)
    S = np.cov(X.T)
    intensity = compute_lancewicki_intensity(S, nu(X) + dropped, len(X))
    expected = (1 - intensity) * S + intensity * np.trace(S) / 5 * np.eye(5)

    model = SequentialShrinkageCovariance().fit(X[:7]).partial_fit(X[7:])
    assert 0 < intensity < 1
    assert model.shrinkage_ == pytest.approx(intensity, rel=1e-10)
    assert_close(model.covariance_, expected)
    assert_close(model.get_precision(), np.linalg.inv(expected))
    assert_close(model.location_, X.mean(axis=0))


def test_the_upper_bound_never_shrinks_less_than_the_exact_rule():
    model = SequentialShrinkageCovariance(fourth_moment="upper_bound").fit(X[:2])
    for n in range(3, len(X)):
        exact = compute_lancewicki_intensity(np.cov(X[:n].T), nu(X[:n]), n)
        assert model.partial_fit(X[[n - 1]]).shrinkage_ >= exact - 1e-12
    assert exact < model.shrinkage_ < 1


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_the_scale_makes_no_difference(scale):
    plain, scaled = (SequentialShrinkageCovariance().fit(X * s) for s in (1, scale))
    assert_close(scaled.covariance_ / scale**2, plain.covariance_)
    assert_close(scaled.score(X * scale) + 5 * np.log(scale), plain.score(X))
