import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.covariance import OAS, LedoitWolf
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import (
    LinearDiscriminantAnalysis,
    QuadraticDiscriminantAnalysis,
)

from skshrink import OnlineDiscriminantAnalysis, OnlineShrinkageCovariance
from tests._covariance.oracles import assert_close, compute_covariance, make_skewed_rows

rng = np.random.default_rng(0)
y = rng.choice(4, 400, p=[0.1, 0.2, 0.3, 0.4])
X = make_skewed_rows(400, 5) * (1 + y[:, None] / 3) + rng.normal(size=(4, 5))[y]
WEIGHTS = rng.uniform(0.5, 2, 400)


def make(pooling=1.0, priors=None, **params):
    estimator = OnlineShrinkageCovariance(**params) if params else None
    return OnlineDiscriminantAnalysis(
        pooling=pooling, covariance_estimator=estimator, priors=priors
    )


def residuals(X, y):
    return X - np.array([X[y == k].mean(axis=0) for k in range(y.max() + 1)])[y]


MODELS = [
    make(),
    make(0.0),
    make(0.4),
    make(shrinkage="lancewicki", target="diagonal"),
    make(shrinkage="nonlinear"),
    make(shrinkage="oas", max_rank=5),
    make(0.4, max_rank=5),
]


def test_without_shrinkage_it_is_scikit_learns_lda():
    for labels in (y, y % 2):
        ours = make(shrinkage=0.0).fit(X, labels)
        peer = LinearDiscriminantAnalysis(solver="lsqr").fit(X, labels)
        assert_close(ours.predict_proba(X), peer.predict_proba(X))
        for name in ("means_", "priors_", "covariance_"):
            assert_close(getattr(ours, name), getattr(peer, name))
        linear = (X @ ours.coef_.T + ours.intercept_).squeeze()
        assert_close(ours.decision_function(X), linear)
    assert_close(ours.coef_, peer.coef_)


def test_without_pooling_each_class_has_its_own_estimate():
    model = make(0.0, shrinkage="lancewicki").fit(X, y)
    distributions = [
        multivariate_normal(X[y == k].mean(0), compute_covariance(X[y == k]))
        for k in range(4)
    ]
    scores = np.array(
        [distribution.logpdf(X) for distribution in distributions]
    ).T + np.log(np.bincount(y))
    assert_close(model.predict_log_proba(X), log_softmax(scores, axis=1))
    assert_close(
        model.covariance_, [distribution.cov for distribution in distributions]
    )
    assert not hasattr(model, "coef_")
    plain = QuadraticDiscriminantAnalysis().fit(X, y)
    assert np.mean(model.predict(X) == plain.predict(X)) > 0.9


@pytest.mark.parametrize("rule, peer", [("oas", OAS), ("ledoit_wolf", LedoitWolf)])
@pytest.mark.parametrize("target", ["identity", "diagonal"])
def test_the_pooled_covariance_is_the_rule_on_the_residuals(rule, peer, target):
    R = residuals(X, y)
    scale = R.std(axis=0) if target == "diagonal" else np.ones(5)
    expected = peer().fit(R / scale).covariance_ * np.outer(scale, scale)
    assert_close(make(shrinkage=rule, target=target).fit(X, y).covariance_, expected)


@pytest.mark.parametrize("pooling", [1, 0])
@pytest.mark.parametrize("rule", ["lancewicki", "nonlinear"])
def test_the_auto_target_suits_columns_of_different_scales(pooling, rule):
    rows, labels = load_wine(return_X_y=True)
    model = make(pooling, shrinkage=rule).fit(rows[::2], labels[::2])
    assert model.score(rows[1::2], labels[1::2]) > 0.94


def test_the_blend_runs_from_qda_to_lda():
    own, pooled = (make(p, shrinkage=0.1).fit(X, y).covariance_ for p in (0, 1))
    blend = make(0.3, shrinkage=0.1).fit(X, y).covariance_
    assert_close(blend, 0.7 * own + 0.3 * pooled)
    for near, end in [(1e-9, 0), (1 - 1e-9, 1)]:
        first, second = (make(p).fit(X, y).predict_proba(X) for p in (near, end))
        assert_close(first, second, 1e-6)


@given(
    model=st.sampled_from(MODELS),
    order=st.sampled_from([np.arange(400), np.argsort(y), np.argsort(-y)]),
    cuts=st.sets(st.integers(1, 399), max_size=6),
    merge=st.booleans(),
)
def test_streaming_and_merging_equal_one_batch(model, order, cuts, merge):
    incremental = clone(model)
    for rows in np.split(order, sorted(cuts)):
        part = clone(model) if merge else incremental
        part.partial_fit(X[rows], y[rows], sample_weight=WEIGHTS[rows])
        if merge:
            incremental.merge(part).merge(clone(model))
    batch = clone(model).fit(X, y, WEIGHTS)
    assert_close(incremental.predict_log_proba(X), batch.predict_log_proba(X))
    assert_close(incremental.class_count_, np.bincount(y, WEIGHTS))


@pytest.mark.parametrize("model", MODELS[:3])
def test_by_default_units_and_offsets_make_no_difference(model):
    moved = X * [1e-6, 1, 1e6, 1, 1] + [0, 0, 0, 0, 1e7]
    expected = clone(model).fit(X, y).predict_proba(X)
    assert_close(clone(model).fit(moved, y).predict_proba(moved), expected, 1e-7)


def test_columns_that_a_class_leaves_at_zero_are_skipped_exactly():
    rows = make_skewed_rows(400, 80) * (rng.random((4, 80)) < 0.2)[y]
    model = make(shrinkage="oas").fit(sparse.csr_array(rows), y)
    assert_close(model.covariance_, OAS().fit(residuals(rows, y)).covariance_)
    assert_close(model.means_[2], rows[y == 2].mean(axis=0))
    assert_close(model.predict_proba(sparse.csr_array(rows)), model.predict_proba(rows))


@pytest.mark.parametrize("model", MODELS)
def test_one_row_a_class_gives_the_nearest_mean(model):
    fitted = clone(model).fit(X[:3], ["a", "b", "c"])
    assert list(fitted.predict(X[:3] + 0.01)) == ["a", "b", "c"]


@pytest.mark.parametrize("pooling", [1, 0])
def test_a_column_that_is_constant_within_classes_decides(pooling):
    rows = np.c_[make_skewed_rows(400, 3), y, np.ones(400)]
    assert make(pooling).fit(rows, y).score(rows, y) == 1


def test_one_matrix_serves_all_classes():
    rows, labels = make_skewed_rows(600, 50), np.arange(600) % 200
    assert len(pickle.dumps(make().fit(rows, labels))) < 1.1 * 8 * 50 * (50 + 3 * 200)


def test_priors_follow_the_sorted_classes():
    model = make(priors=[1, 1, 2, 4]).partial_fit(X[y == 3], y[y == 3])
    with pytest.raises(ValueError, match="priors has 4 entries"):
        model.predict(X)
    model.partial_fit(X[y == 0], y[y == 0], classes=range(4))
    assert_allclose(model.priors_, [0.2, 0, 0, 0.8])
    assert set(model.predict(X)) == {0, 3}
    assert_allclose(model.set_params(priors="uniform").priors_, [0.5, 0, 0, 0.5])
    with pytest.raises(ValueError, match="priors is zero"):
        model.set_params(priors=[0, 1, 1, 0]).predict(X)


@pytest.mark.parametrize(
    "model, name",
    [
        (make(1.5), "pooling"),
        (make(priors=[-1, 1, 1, 1]), "priors"),
        (make(priors="flat"), "priors"),
        (make(priors=[1, 1]), "priors"),
        (make(window=5), "window"),
        (OnlineDiscriminantAnalysis(halflife=0), "halflife"),
        (OnlineDiscriminantAnalysis(n_components=4), "n_components"),
        (make(shrinkage="best"), "shrinkage"),
        (
            OnlineDiscriminantAnalysis(covariance_estimator=OAS()),
            "covariance_estimator",
        ),
    ],
)
def test_bad_parameters_are_named(model, name):
    with pytest.raises((TypeError, ValueError), match=name):
        model.fit(X, y)


def test_a_changed_parameter_applies_if_the_state_allows():
    model = make(0.0, shrinkage="oas").fit(X, y)
    model.set_params(pooling=1, covariance_estimator__target="diagonal")
    assert_close(model.predict_proba(X), make().fit(X, y).predict_proba(X))


@pytest.mark.parametrize(
    "name, value",
    [
        ("pooling", 0.5),
        ("halflife", 50),
        ("covariance_estimator__shrinkage", "lancewicki"),
        ("covariance_estimator__max_rank", 2),
    ],
)
def test_a_changed_parameter_raises_if_not(name, value):
    model = make(shrinkage="oas").fit(X, y).set_params(**{name: value})
    with pytest.raises(ValueError, match=f"{name} was changed"):
        model.partial_fit(X, y)


def test_a_failed_merge_changes_nothing():
    model = make().fit(X, y)
    with pytest.raises(ValueError, match=r"Cannot merge.*pooling"):
        model.merge(make(0.0).fit(X, y + 10))
    assert_array_equal(model.classes_, range(4))


def test_too_many_class_matrices_raise_with_a_remedy():
    with pytest.raises(ValueError, match="pooling=1"):
        make(0.0).fit(np.zeros((1000, 2048), np.uint8), np.arange(1000))


def test_overflowing_weights_fail_the_call_that_brings_them():
    with pytest.raises(ValueError, match="sample_weight is too large"):
        make().fit(X, y).partial_fit(X[:2], [0, 1], sample_weight=[1e308, 1e308])


def test_the_size_limit_names_the_estimators_own_parameter():
    with pytest.raises(ValueError, match=r"covariance_estimator=\w+\(.*max_rank"):
        make().fit(np.eye(2, 50_000), [0, 1])


@pytest.mark.parametrize("classes", [[0, 1], [0, 1, 2]])
def test_a_class_with_no_rows_scores_finitely_and_has_no_chance(classes):
    known = y < len(classes) - 1
    model = make().partial_fit(X[known], y[known], classes=classes)
    scores = model.decision_function(X)
    assert np.isfinite(scores).all()
    scores = np.c_[np.zeros(400), scores] if scores.ndim == 1 else scores
    assert_allclose(np.exp(log_softmax(scores, axis=1)), model.predict_proba(X))


def test_transform_is_scikit_learns():
    ours = make(shrinkage=0.0).fit(X, y)
    peer = LinearDiscriminantAnalysis(solver="eigen").fit(X, y)
    expected = (X - X.mean(axis=0)) @ peer.scalings_[:, :3]
    expected *= -np.sign(expected[y == 0].mean(axis=0))
    assert_close(ours.transform(X), expected)
    assert_close(ours.transform(sparse.csr_array(X)), expected)
    assert_close(ours.explained_variance_ratio_, peer.explained_variance_ratio_)
    table = ours.set_params(n_components=2).set_output(transform="pandas").transform(X)
    assert list(table) == [f"onlinediscriminantanalysis{i}" for i in range(2)]
    assert_close(table.to_numpy(), expected[:, :2])
    assert_close(ours.explained_variance_ratio_, peer.explained_variance_ratio_[:2])


@pytest.mark.parametrize("model", MODELS)
def test_transform_has_a_fixed_width_and_ignores_the_order(model):
    incremental = clone(model).set_params(n_components=3)
    for n_axes, label in enumerate([3, 1, 0, 2]):
        projected = incremental.partial_fit(X[y == label], y[y == label]).transform(X)
        assert projected.any(axis=0).tolist() == [i < n_axes for i in range(3)]
    assert_close(projected, clone(model).fit_transform(X, y), 1e-7)


def test_score_samples_is_the_relative_distance_less_a_little_of_the_plain_one():
    model = make(shrinkage=0.0).fit(X, y)
    within, total = map(np.linalg.inv, [model.covariance_, np.cov(X.T, bias=True)])
    own = np.min([cdist(X, [m], "mahalanobis", VI=within) for m in model.means_], 0)
    overall = cdist(X, [X.mean(axis=0)], "mahalanobis", VI=total)
    expected = overall**2 - own**2 - 5 * np.log1p(own**2 / 5)
    assert_close(model.score_samples(X), expected.ravel() / 2)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("n_classes", [1, 3])
@pytest.mark.parametrize("spike", [60, 1e9, 1e300])
def test_a_spike_in_any_column_scores_low(model, n_classes, spike):
    rows, labels = np.random.default_rng(1).normal(size=(300, 5)), y[:300] % n_classes
    rows[:, 0] += 4 * labels
    scores = (
        clone(model).fit(rows, labels).score_samples(np.r_[rows, spike * np.eye(5)])
    )
    assert scores[300:].max() < np.quantile(scores[:300], 0.02)


def test_predict_is_the_best_score_across_blocks_of_many_classes():
    rng = np.random.default_rng(0)
    labels = rng.permutation(3000) % 600
    rows = rng.normal(size=(600, 4))[labels] + 0.1 * rng.normal(size=(3000, 4))
    model = OnlineDiscriminantAnalysis().fit(rows, labels)
    assert np.array_equal(model.predict(rows), model.decision_function(rows).argmax(1))
