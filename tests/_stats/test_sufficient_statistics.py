"""The unvalidated interface that other estimators build on."""

import numpy as np
import pytest

from skshrink._covariance.params import CovarianceParams
from skshrink.covariance import from_summary
from tests._covariance.oracles import assert_close, compute_covariance, make_skewed_rows

X = make_skewed_rows(50, 5)


@pytest.mark.parametrize("scale", [1, 1e60])
@pytest.mark.parametrize(
    "params", [{}, {"shrinkage": "nonlinear"}, {"target": "diagonal"}, {"max_rank": 5}]
)
def test_statistics_scale_accumulate_and_convert_to_an_estimator(params, scale):
    settings, rows = CovarianceParams(**params), X * scale
    stats = (
        settings.make_empty_stats(5).add(rows[:30]).scale_weights(0.25).add(rows[30:])
    )
    weights = np.repeat([0.25, 1], [30, 20])
    exact = {name: value for name, value in params.items() if name != "max_rank"}
    expected = compute_covariance(X, weights, **exact) * scale**2

    assert stats.weight == weights.sum()
    assert_close(stats.trace, np.trace(np.cov(rows.T, aweights=weights, bias=True)))
    assert_close(stats.compute_spectrum(settings.rule).to_dense(), expected)
    assert_close(from_summary(settings, stats).covariance_, expected)


def test_the_axes_of_a_sketch_are_orthonormal():
    empty = CovarianceParams(max_rank=2).make_empty_stats(5)
    spectrum = empty.add(X[:3]).add(X[3:]).compute_spectrum("oas")
    assert_close(spectrum.axes @ spectrum.axes.T, np.eye(2))
    assert_close(
        2 * spectrum.variances.mean() + 3 * spectrum.residual_variance,
        X.var(axis=0).sum(),
    )
