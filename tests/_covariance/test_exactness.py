"""However the rows arrive, the estimate equals the batch formula."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import multivariate_normal
from sklearn.covariance import OAS, LedoitWolf, ShrunkCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from skshrink import OnlineShrinkageCovariance
from tests._covariance.oracles import (
    LINEAR_RULES,
    RULES,
    assert_close,
    compute_covariance,
    fit_in_batches,
    make_skewed_rows,
)

X = make_skewed_rows(700, 6)
WEIGHTS = np.random.default_rng(0).choice(
    [0, 0.5, 1, 3], len(X), p=[0.1, 0.3, 0.3, 0.3]
)
WEIGHTS[0] = 1


@pytest.mark.parametrize("assume_centered", [False, True])
@pytest.mark.parametrize("shape", [(80, 5), (10, 70), (9, 1)])
@pytest.mark.parametrize(
    "rule, reference",
    [("ledoit_wolf", LedoitWolf()), ("oas", OAS()), (0.1, ShrunkCovariance())],
)
def test_equals_scikit_learn(rule, reference, shape, assume_centered):
    X, X_test = make_skewed_rows(*shape), make_skewed_rows(400, shape[1], seed=1)
    reference.set_params(assume_centered=assume_centered).fit(X)
    model = OnlineShrinkageCovariance(shrinkage=rule, assume_centered=assume_centered)
    fit_in_batches(model, X)
    assert model.shrinkage_ == pytest.approx(getattr(reference, "shrinkage_", rule))
    for name in ("location_", "covariance_", "precision_"):
        assert_close(getattr(model, name), getattr(reference, name))
    for method in ("mahalanobis", "score"):
        assert_close(getattr(model, method)(X_test), getattr(reference, method)(X_test))
    other = np.eye(shape[1])
    assert_close(model.error_norm(other), reference.error_norm(other))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("target", ["identity", "diagonal"])
@pytest.mark.parametrize(
    "extra_params",
    [
        {},
        {"assume_centered": True},
        {"halflife": 60},
        {"window": 90},
        {"window": 600, "halflife": 300},
    ],
    ids=str,
)
@pytest.mark.parametrize("size, weights", [(1, None), (7, WEIGHTS), (300, WEIGHTS)])
def test_features_combine_at_any_batch_size(rule, target, extra_params, size, weights):
    params = {"shrinkage": rule, "target": target, **extra_params}
    model = fit_in_batches(OnlineShrinkageCovariance(**params), X, weights, size)
    expected = compute_covariance(X, weights, **params)
    assert_close(model.covariance_, expected)
    assert_close(model.precision_, np.linalg.inv(expected))
    assert model.n_samples_seen_ == len(X)


@given(
    cuts=st.sets(st.integers(1, 59), max_size=8),
    order=st.randoms(use_true_random=False),
    params=st.sampled_from([{}, {"target": "diagonal"}, {"max_rank": 6}]),
)
def test_any_merge_order(cuts, order, params):
    rows = X[:60] + np.arange(60)[:, None] / 5  # drift, so that the means differ
    parts = [
        OnlineShrinkageCovariance(**params).fit(part)
        for part in np.split(rows, sorted(cuts))
    ]
    while len(parts) > 1:
        order.shuffle(parts)
        parts.append(parts.pop().merge(parts.pop()))
    expected = compute_covariance(rows, target=params.get("target", "identity"))
    assert_close(parts[0].covariance_, expected)


@pytest.mark.parametrize("params", [{"halflife": 50}, {"window": 550}], ids=str)
def test_merged_rows_count_as_the_later_ones(params):
    parts = [
        OnlineShrinkageCovariance(**params).fit(x) for x in np.split(X, [200, 650])
    ]
    merged = reduce(OnlineShrinkageCovariance.merge, parts)
    assert_close(merged.covariance_, compute_covariance(X, **params))
    assert merged.n_samples_seen_ == len(X)


def test_integer_weights_equal_repeated_rows():
    counts = np.arange(30) % 4
    weighted = OnlineShrinkageCovariance().fit(X[:30], sample_weight=counts)
    assert_close(
        weighted.covariance_, compute_covariance(X[:30].repeat(counts, axis=0))
    )


@pytest.mark.parametrize("total", [1, 1e-200])
def test_small_equal_weights_equal_none(total):
    model = fit_in_batches(OnlineShrinkageCovariance(), X[:30], np.full(30, total / 30))
    assert_close(model.covariance_, compute_covariance(X[:30]))


@pytest.mark.parametrize(
    "params", [{}, {"halflife": 9000}, {"window": 20_000}], ids=str
)
def test_n_jobs_does_not_change_results(params):
    rows, weights = make_skewed_rows(40_000, 3), np.resize(WEIGHTS, 40_000)
    model = OnlineShrinkageCovariance(n_jobs=2, **params).fit(rows, None, weights)
    expected = compute_covariance(rows, weights, **params)
    assert_close(model.covariance_, expected)
    scores = multivariate_normal(model.location_, expected).logpdf(rows)
    assert_close(model.score_samples(rows), scores)
    assert_close(model.score(rows), scores.mean())


@pytest.mark.parametrize("density", [0.02, 0.5])
@pytest.mark.parametrize(
    "params", [{}, {"assume_centered": True}, {"halflife": 99}, {"window": 99}], ids=str
)
def test_sparse_equals_dense(density, params):
    rows = make_skewed_rows(700, 30) * (
        np.random.default_rng(0).random((700, 30)) < density
    )
    model = OnlineShrinkageCovariance(target="identity", **params)
    model.fit(sparse.csc_matrix(rows), sample_weight=WEIGHTS)
    assert_close(model.covariance_, compute_covariance(rows, WEIGHTS, **params))
    assert_close(model.mahalanobis(sparse.csr_array(rows)), model.mahalanobis(rows))


def test_a_large_offset_after_the_first_rows_loses_no_precision():
    rows = make_skewed_rows(400, 3)
    rows[16:] += 1e7
    weights = np.where(np.arange(400) < 16, 1e-20, 1)
    model = OnlineShrinkageCovariance().fit(rows, sample_weight=weights)
    assert_close(model.covariance_, compute_covariance(rows - 1e7, weights))


@pytest.mark.parametrize("rule", LINEAR_RULES)
@pytest.mark.parametrize(
    "params", [{}, {"halflife": 100}, {"assume_centered": True}], ids=str
)
def test_scores_are_exact_after_every_row(rule, params):
    rows, weights = make_skewed_rows(180, 128), WEIGHTS[:180]
    model = OnlineShrinkageCovariance(shrinkage=rule, **params)
    model.fit(rows[:20], sample_weight=weights[:20])
    for n in range(20, 179):
        scores = model.score_samples(rows[n : n + 2])
        if n % 53 == 0:
            expected = compute_covariance(
                rows[:n], weights[:n], shrinkage=rule, **params
            )
            distribution = multivariate_normal(model.location_, expected)
            assert_close(scores, distribution.logpdf(rows[n : n + 2]))
        model.partial_fit(rows[[n]], sample_weight=weights[[n]])


def test_scoring_every_row_rarely_factorizes_and_keeps_results_bit_identical(
    monkeypatch,
):
    rows, sizes = make_skewed_rows(400, 200), []
    for name in ("eigh", "cholesky"):
        function = getattr(np.linalg, name)
        monkeypatch.setattr(
            np.linalg, name, lambda a, f=function: sizes.append(len(a)) or f(a)
        )
    scored, unscored = (OnlineShrinkageCovariance().fit(rows[:100]) for _ in range(2))
    for row in rows[100:, None]:
        scored.mahalanobis(row)
        scored.partial_fit(row)
    assert sizes.count(200) <= 4
    fit_in_batches(unscored, rows[100:])
    assert scored.mahalanobis(rows[:1]) == unscored.mahalanobis(rows[:1])


@pytest.mark.parametrize(
    "rule, spike", [("oas", 1e8), ("oas", 1e100), (1e-9, 1e6), (0, 1)]
)
def test_one_row_scores_as_in_a_large_batch_where_updating_is_unsafe(rule, spike):
    rows = make_skewed_rows(110, 128)
    rows[105] *= spike
    model = OnlineShrinkageCovariance(shrinkage=rule).fit(rows[:100])
    fit_in_batches(model, rows[100:])
    assert_close(model.score_samples(rows[:1]), model.score_samples(rows)[:1], 1e-9)


def test_works_in_scikit_learns_discriminant_analysis():
    y = np.arange(len(X)) % 3
    actual, expected = (
        LinearDiscriminantAnalysis(solver="lsqr", covariance_estimator=estimator).fit(
            X, y
        )
        for estimator in (OnlineShrinkageCovariance(shrinkage="oas"), OAS())
    )
    assert_close(actual.coef_, expected.coef_)


@pytest.mark.parametrize("kind", ["factor", "white", "unequal", "spike"])
@pytest.mark.parametrize("params", [{}, {"halflife": 300}, {"shrinkage": 0}], ids=str)
def test_distances_are_exact_after_every_row(kind, params):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(520, 128))
    if kind in ("factor", "spike"):
        rows += rng.normal(size=(520, 1))
    if kind == "unequal":
        rows *= np.linspace(1, 2, 128)
    rows[450, 0] += 1e4 * (kind == "spike")
    model = OnlineShrinkageCovariance(target="identity", **params).fit(rows[:400])
    for n in range(400, 520):
        distance = model.mahalanobis(rows[[n]])
        if n % 17 == 0:
            deviation = rows[n] - model.location_
            solved = np.linalg.solve(compute_covariance(rows[:n], **params), deviation)
            assert_close(distance, deviation @ solved)
        model.partial_fit(rows[[n]])
