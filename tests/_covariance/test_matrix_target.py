"""Shrinkage toward a given matrix."""

import io
import pickle

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from skshrink import (
    ClusterSelectClassifier,
    OnlineDiscriminantAnalysis,
    OnlineOutlierDetector,
    OnlineShrinkageCovariance,
    PCPClassifier,
)
from skshrink.distributed import fit_dask
from tests._covariance.oracles import (
    LINEAR_RULES,
    assert_close,
    fit_in_batches,
    make_skewed_rows,
)

X = make_skewed_rows(60, 4)
TARGET = np.cov(make_skewed_rows(30, 4, seed=1).T)
NAMES = list("abcd")


def compute_expected(X, target, weights=None, rule="lancewicki", centered=False):
    """Return the intensity and the estimate, row by row."""
    weights = np.ones(len(X)) if weights is None else weights
    n = max(weights.sum(), weights.sum() ** 2 / np.sum(weights**2))
    weights = weights * n / weights.sum()
    Y = X if centered else X - weights @ X / n
    dof = n - (rule == "lancewicki" and not centered)
    S = sum(w * np.outer(y, y) for w, y in zip(weights, Y)) / dof  # (2)
    nu = sum(w * (y @ y) ** 2 for w, y in zip(weights, Y))  # (12)
    if rule == "oas":
        variance = (np.sum(S**2) + np.trace(S) ** 2) / (n + 1)
    elif rule == "ledoit_wolf":
        variance = (nu / n - np.sum(S**2)) / n
    else:
        variance = n / (dof**2 * (dof - 1)) * (nu - dof**2 / n * np.sum(S**2))  # (10)
    intensity = min(variance / np.sum((target - S) ** 2), 1)  # (8)
    intensity = intensity if isinstance(rule, str) else rule
    return intensity, (1 - intensity) * S + intensity * target  # (3)


def make_model(target=TARGET, **params):
    return OnlineShrinkageCovariance(target=target, **params)


@pytest.mark.parametrize("rule", LINEAR_RULES)
@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("batch_size", [1, 7, 60])
def test_estimate_equals_the_equations(rule, centered, batch_size):
    model = make_model(shrinkage=rule, assume_centered=centered)
    fit_in_batches(model, X, size=batch_size)
    intensity, expected = compute_expected(X, TARGET, rule=rule, centered=centered)
    assert 0 < intensity < 1
    assert model.target_ == "matrix"
    assert model.shrinkage_ == pytest.approx(intensity, rel=1e-10)
    assert_close(model.covariance_, expected)
    assert_close(model.precision_, np.linalg.inv(expected))


@pytest.mark.parametrize("params", [{}, {"halflife": 20}, {"window": 25}], ids=str)
def test_weights_decay_and_window_apply_across_a_merge(params):
    weights = np.random.default_rng(0).uniform(0, 3, len(X))
    model = fit_in_batches(make_model(**params), X[:40], weights[:40], size=3)
    model.merge(make_model(TARGET.tolist(), **params).fit(X[40:], None, weights[40:]))
    ages = np.arange(len(X))[::-1]
    weights *= 0.5 ** (ages / params.get("halflife", np.inf))
    weights *= ages < params.get("window", np.inf)
    assert_close(model.covariance_, compute_expected(X, TARGET, weights)[1])


def test_remove_leaves_the_estimate_of_the_other_rows():
    model = make_model().fit(X).remove(X[:20])
    assert_close(model.covariance_, compute_expected(X[20:], TARGET)[1])


def test_fit_dask_accepts_a_chunk_of_zero_weight():
    weights = np.repeat([0.0, 1.0, 1.0], 20)
    model = fit_dask(make_model(), da.from_array(X, (20, 4)), sample_weight=weights)
    assert_close(model.covariance_, compute_expected(X[20:], TARGET)[1])


@pytest.mark.parametrize("n_rows", [1, 2])
def test_too_few_rows_for_a_variance_give_the_target(n_rows):
    assert_close(make_model().fit(X[:n_rows]).covariance_, TARGET, tol=1e-15)


def test_single_high_dimensional_rows_are_scored_with_the_target():
    rows, target = make_skewed_rows(40, 130), np.diag(np.linspace(5, 25, 130))
    model = fit_in_batches(make_model(target).fit(rows[:30]), rows[30:-1])
    covariance = compute_expected(rows[:-1], target)[1]
    expected = multivariate_normal(rows[:-1].mean(axis=0), covariance).logpdf(rows[-1])
    assert model.score(rows[-1:]) == pytest.approx(expected, rel=1e-10)


def test_missing_values_shrink_the_pairwise_covariance():
    rows = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    model = fit_in_batches(make_model(), rows, size=7)
    assert_close(model.covariance_, make_model().fit(rows).covariance_)
    assert_close(model.covariance_, compute_expected(X, TARGET)[1], tol=0.15)
    marginal = multivariate_normal(model.location_[1:], model.covariance_[1:, 1:])
    assert model.score([[np.nan, 1, 2, 3]]) == pytest.approx(marginal.logpdf([1, 2, 3]))
    sample = model.set_params(shrinkage=0.0).covariance_
    assert_close(
        model.set_params(shrinkage=0.5).covariance_, (sample + TARGET) / 2, 0.03
    )


@pytest.mark.parametrize("scale", [1e-150, 1e-40, 1e40, 1e150])
@pytest.mark.parametrize("first_value", [1.0, np.nan])
def test_estimate_scales_with_the_rows_and_the_target(scale, first_value):
    rows = np.vstack([[first_value, 2, 3, 4], X])
    model = fit_in_batches(make_model(TARGET * scale**2), rows * scale, size=7)
    unscaled = make_model().fit(rows)
    assert_close(model.covariance_ / scale**2, unscaled.covariance_)
    assert_close(model.mahalanobis(X * scale), unscaled.mahalanobis(X))


def test_rows_and_target_may_differ_by_more_than_the_float_range():
    small, large = 1e-140, 1e140
    model = make_model(TARGET * large**2).fit(X * small)
    assert_close(model.covariance_ / small**2, np.cov(X.T))
    assert_close(model.set_params(shrinkage=1.0).covariance_ / large**2, TARGET)
    model = make_model(TARGET * small**2).fit(X * large)
    assert_close(model.covariance_ / large**2, compute_expected(X, 0 * TARGET)[1])
    assert_close(model.set_params(shrinkage=1.0).covariance_ / small**2, TARGET)


def test_a_column_of_small_variance_is_not_a_null_direction():
    scales = np.array([1e-8, 1, 1, 1e8])
    model = make_model(TARGET * np.outer(scales, scales), shrinkage=0.3).fit(X * scales)
    expected = make_model(shrinkage=0.3).fit(X).score_samples(X)
    assert_allclose(model.score_samples(X * scales), expected)


@pytest.mark.parametrize("rank", [0, 2])
def test_a_singular_float32_target_is_accepted(rank):
    target = (X[:rank].T @ X[:rank]).astype(np.float32)
    expected = compute_expected(X, target.astype(np.float64))[1]
    assert_close(make_model(target).fit(X).precision_, np.linalg.inv(expected))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (None, "got None"),
        (np.ones(4), r"square matrix.*shape \(4,\)"),
        (np.ones((4, 3)), r"square matrix.*shape \(4, 3\)"),
        (np.eye(3), r"shape \(3, 3\), but X has 4 features"),
        ([[1, 0], [0]], "square matrix"),
        (np.eye(4) * 1j, "real numbers"),
        (pd.DataFrame([NAMES] * 4), "real numbers"),
        (sparse.eye_array(4), "dense"),
        (np.diag([1, 1, 1, np.inf]), "infinity"),
        (np.ma.masked_equal(np.eye(4), 0), "missing value"),
        (np.tri(4), r"symmetric; got target\[0, 1\]=0.0"),
        (np.diag([1e9, 1, 1, -1e-9]), "semi-definite"),
        (np.ones((4, 4)) - np.eye(4) / 2, "semi-definite"),
    ],
)
def test_an_invalid_target_raises(target, message):
    model = make_model(target)
    with pytest.raises(ValueError, match=f"^target.*{message}"):
        model.partial_fit(X)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_column_names_must_match_those_of_the_rows(make_frame):
    model = make_model(make_frame(dict(zip(NAMES, TARGET))))
    frame = pd.DataFrame(X, columns=NAMES)
    for rows in (X, frame):
        fit_in_batches(model.fit(rows[:50]), rows[50:])
        assert_close(model.covariance_, compute_expected(X, TARGET)[1])
    with pytest.raises(ValueError, match="column 2 is 'c' in target and 'd' in X"):
        model.fit(frame[list("abdc")])


def test_unsupported_combinations_name_both_parameters():
    with pytest.raises(ValueError, match=r"matrix target.*max_rank=2"):
        make_model(max_rank=2).fit(X)
    with pytest.raises(ValueError, match=r"shrinkage='nonlinear'.*matrix target"):
        make_model(shrinkage="nonlinear").fit(X)
    with pytest.raises(ValueError, match=r"shrinkage='nonlinear'.*matrix target"):
        make_model().fit(X).set_params(shrinkage="nonlinear").score(X)
    with pytest.raises(ValueError, match=r"reindex.*matrix target"):
        make_model().fit(X).reindex([0, 1])


@pytest.mark.parametrize(
    "estimator_class",
    [
        ClusterSelectClassifier,
        OnlineDiscriminantAnalysis,
        OnlineOutlierDetector,
        PCPClassifier,
    ],
)
def test_a_covariance_estimator_must_not_have_a_matrix_target(estimator_class):
    with pytest.raises(ValueError, match=r"covariance_estimator.*matrix target"):
        estimator_class(covariance_estimator=make_model()).fit(X, np.arange(60) % 2)


@pytest.mark.parametrize("n_rows", [1, 5])
def test_writing_to_the_target_is_a_parameter_change(n_rows):
    target = TARGET.copy()
    model = fit_in_batches(make_model(target), X[:-n_rows])
    target[-1, -1] += 1
    assert_close(model.covariance_, compute_expected(X[:-n_rows], TARGET)[1])
    with pytest.raises(ValueError, match="target was changed"):
        model.partial_fit(X[-n_rows:])
    model.set_params(target=TARGET).partial_fit(X[-n_rows:])
    assert_close(model.covariance_, compute_expected(X, TARGET)[1])


@pytest.mark.parametrize(
    ("initial", "changed"), [("auto", TARGET), (TARGET, "auto"), (TARGET, 2 * TARGET)]
)
def test_another_target_requires_a_new_fit(initial, changed):
    model, other = make_model(initial).fit(X), make_model(changed).fit(X)
    with pytest.raises(ValueError, match=r"Cannot merge.*target="):
        model.merge(other)
    with pytest.raises(ValueError, match="target was changed"):
        model.set_params(target=changed).partial_fit(X[:1])
    assert_array_equal(model.fit(X).covariance_, other.covariance_)


def copy_with_joblib(model):
    joblib.dump(model, buffer := io.BytesIO())
    return joblib.load(io.BytesIO(buffer.getvalue()))


def copy_with_skops(model):
    return skops.io.loads(skops.io.dumps(model), trusted=[type(model)])


@pytest.mark.parametrize(
    "copy_model",
    [lambda m: pickle.loads(pickle.dumps(m)), copy_with_joblib, copy_with_skops],
)
def test_a_saved_model_continues_to_learn(copy_model):
    model = fit_in_batches(make_model(), X[:30])
    loaded = fit_in_batches(copy_model(model), X[30:])
    assert_array_equal(loaded.covariance_, fit_in_batches(model, X[30:]).covariance_)


def test_grid_search_selects_the_closest_target():
    closest = np.cov(make_skewed_rows(5000, 4).T)
    grid = {"target": ["identity", 9 * closest, closest]}
    search = GridSearchCV(make_model(shrinkage=0.8), grid, error_score="raise").fit(X)
    assert_array_equal(search.best_estimator_.target, closest)


@pytest.mark.parametrize("target", [TARGET, TARGET.tolist(), pd.DataFrame(TARGET)])
def test_clone_and_display_keep_the_target(target):
    model = make_model(target).fit(X)
    assert model.target is target
    assert_array_equal(clone(model).fit(X).covariance_, model.covariance_)
    assert "target=" in repr(model)
    assert "sk-top-container" in model._repr_html_()
