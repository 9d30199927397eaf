"""Each component score and each fit, against a slow transcription of its formula."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime, minimize
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from skshrink._mixture.histograms import Histograms
from skshrink._mixture.imputation import regress_missing
from skshrink._mixture.prototypes import PrototypeIndex
from skshrink._mixture.recent import RecentKernel
from skshrink._mixture.ridge import Components, make_ridge_objective
from skshrink._mixture.stacking import Comparisons, fit_weights
from tests._mixture.factories import make_batch, make_scorer


def test_linear_and_quadratic_scores_are_gaussian_log_densities(rng):
    class_indices = rng.integers(2, size=3000)
    X = (
        rng.normal(size=(3000, 3)) * (1 + class_indices[:, None])
        + class_indices[:, None]
    )
    scorer = make_scorer(X, class_indices)
    Z = scorer.prepare(X)
    groups = [Z[class_indices == 0], Z[class_indices == 1]]
    own = [np.cov(rows.T, bias=True) for rows in groups]
    pooled = np.average(own, axis=0, weights=np.bincount(class_indices))
    distributions = {
        "quadratic": (own + np.diag(scorer.ridge), 1e-8),
        "linear": ([pooled] * 2, 0.05),
    }
    for name, (covariances, tolerance) in distributions.items():
        logs = [
            multivariate_normal(g.mean(axis=0), c).logpdf(Z[:20])
            for g, c in zip(groups, covariances)
        ]
        assert_allclose(
            np.diff(getattr(scorer.class_models, f"score_{name}")(Z[:20]), axis=0),
            np.diff(logs, axis=0),
            atol=tolerance,
        )


def test_the_ridge_s_gradient_matches_finite_differences(rng):
    X, class_indices = rng.normal(size=(120, 3)), np.arange(120) % 3
    scorer = make_scorer(X + class_indices[:, None] * [1, 0, 0], class_indices)
    clusters = scorer.clusters
    components = Components(
        clusters.means,
        scorer.estimates.covariances,
        clusters.class_indices,
        clusters.fractions,
    )
    objective = make_ridge_objective(
        components, scorer.ridge, make_batch(X[:40] / 2, class_indices[:40])
    )
    point, step = rng.normal(size=5), 0.01
    slopes = [approx_fprime(point, lambda v: objective(v)[0], h) for h in (step, -step)]
    assert_allclose(objective(point)[1], np.mean(slopes, axis=0), rtol=0.01, atol=0.01)


def test_weights_minimize_the_penalized_log_loss(rng):
    class_indices, row_weights = rng.integers(4, size=200), rng.random(200) + 0.5
    scores = rng.normal(size=(3, 4, 200))
    scores[:, class_indices, np.arange(200)] += np.array([[1], [0.5], [-0.8]])
    initial, offsets = np.array([0.3, 0.0, 0.1]), np.log([1, 2, 3, 4])

    def compute_loss(values):
        logits = np.tensordot(values[:3], scores, 1) + (values[3:] + offsets)[:, None]
        losses = logsumexp(logits, axis=0) - logits[class_indices, np.arange(200)]
        return (
            row_weights @ losses + np.sum((values - [*initial, 0, 0, 0, 0]) ** 2) / 0.18
        )

    best = minimize(
        compute_loss, np.zeros(7), bounds=[(0, None)] * 3 + [(None, None)] * 4
    )
    comparisons = Comparisons.select(scores, initial, offsets, class_indices)
    actual = np.concatenate(fit_weights(comparisons, row_weights, initial, offsets))
    assert actual[2] == 0
    assert compute_loss(actual) < best.fun + 0.2


@pytest.mark.parametrize(
    "make_histograms",
    [
        partial(Histograms.from_values, columns=np.arange(3)),
        Histograms.from_missing_values,
    ],
)
def test_a_validation_row_is_scored_as_if_it_had_not_been_counted(rng, make_histograms):
    X, class_indices = rng.exponential(size=(300, 3)), rng.choice([0, 2], 300)
    X[rng.random(X.shape) < 0.1 + 0.1 * class_indices[:, None]] = np.nan
    batch = make_batch(X, class_indices)
    histograms = make_histograms(batch)
    actual = histograms.compute_leave_one_out_scores(batch, 4)
    assert_array_equal(actual[[1, 3]], 0)
    for row in range(5):
        bins = (X[row] > histograms.edges).sum(axis=0)
        counts = histograms.counts.copy()
        counts[class_indices[row], bins, np.arange(3)] -= 1
        expected = replace(histograms, counts=counts).compute_scores(X[[row]], 4)
        assert_allclose(
            np.diff(actual[[0, 2], row]), np.diff(expected[[0, 2], 0]), atol=0.01
        )


def test_the_recent_score_is_a_sum_of_kernels_over_earlier_rows(rng):
    X, class_indices = rng.normal(size=(60, 2)), np.arange(60) // 10 % 2
    batch = make_batch(X, class_indices)
    kernel, fitted_scores = RecentKernel.fit(batch, X, np.ones(2), 2)
    distances = ((X[:-1] - X[-1]) ** 2).sum(axis=1) + 1e-3
    totals = sum(
        kernel.factors[i, j]
        * distances**-power
        * 0.5 ** (np.arange(59, 0, -1) / halflife)
        for i, power in enumerate(kernel.powers)
        for j, halflife in enumerate(kernel.halflives)
    )
    expected = np.log(np.bincount(class_indices[:-1], totals) + kernel.floor)
    clusters = make_scorer(X, class_indices).clusters
    index = PrototypeIndex(clusters, clusters.means, 59)
    prototypes = index.append(batch[:-1], X[:-1], X[:-1]).get_prototypes()
    measured = prototypes.compute_row_distances(
        X[-1:], prototypes.compute_costs(X[-1:])
    )
    assert_allclose(
        kernel.compute_scores(prototypes, measured, 2)[:, 0], expected, atol=1e-6
    )
    assert_allclose(fitted_scores[:, -1], expected, atol=1e-4)


def test_rows_of_one_batch_do_not_score_each_other(rng):
    X, class_indices = rng.normal(size=(60, 2)), np.arange(60) // 10 % 2
    batch = make_batch(X, class_indices, np.zeros(60, int))
    assert RecentKernel.fit(batch, X, np.ones(2), 2) is None


def test_missing_values_are_regressed_on_the_observed_ones(rng):
    roots, observed = rng.normal(size=(6, 9)), np.array([[1, 0, 1, 1, 0, 1]], bool)
    covariance, known, mask = (
        roots @ roots.T,
        rng.normal(size=(1, 6)) * observed,
        observed[0],
    )
    expected = covariance[:, mask] @ np.linalg.solve(
        covariance[mask][:, mask], known[0, mask]
    )
    assert_allclose(
        regress_missing(known, observed, covariance)[0], expected, atol=1e-8
    )
