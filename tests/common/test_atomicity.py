"""No error, interrupt, read or mutation of an input corrupts the fitted state."""

import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from inspect import CO_GENERATOR
from pathlib import Path
from threading import Barrier

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

import skshrink
from skshrink import OnlineShrinkageCovariance, StreamPipeline
from tests.common.subjects import (
    BATCHES,
    COLUMNS,
    SUBJECTS,
    X_TEST,
    Y_TEST,
    X,
    allows_nan,
    compute_outputs,
    compute_reference_outputs,
    every_estimator,
    fit_batches,
    get_fitted_attributes,
    parametrize_subjects,
    y,
)


def replace_last(values, last):
    values = np.array(values, dtype=float)
    values.flat[-1] = last
    return values


def generate_invalid_calls(model, n_rows):
    """Yield the arguments of calls that must fail, with the cause to be named."""
    rows, labels = X[:n_rows], y[:n_rows] + 5
    if not allows_nan(model):
        yield {"X": replace_last(rows, np.nan), "y": labels}, "NaN"
    yield {"X": replace_last(rows, np.inf), "y": labels}, r"\binf"
    yield {"X": rows[0], "y": labels[:1]}, r"reshape\(1, -1\)"
    if accepts_sample_weight(model):
        for last, cause in [(-1, "negative"), (np.nan, "NaN")]:
            weights = replace_last(np.ones(n_rows), last)
            yield {"X": rows, "y": labels, "sample_weight": weights}, cause
        yield {"X": rows, "y": labels, "sample_weight": [1] * 999}, "sample_weight"
    if is_classifier(model):
        yield {"X": rows, "y": labels[1:]}, "inconsistent"
        yield {"X": rows, "y": labels + 0.5}, "continuous"
        yield {"X": rows, "y": replace_last(labels, np.nan)}, "NaN"


def accepts_sample_weight(model):
    return isinstance(model, StreamPipeline) or has_fit_parameter(
        model, "sample_weight"
    )


@every_estimator
@pytest.mark.parametrize("n_batches, n_rows", [(2, 2), (2, 400), (5, 2)])
def test_a_failed_call_changes_nothing(model, n_batches, n_rows):
    before = joblib.hash(fit_batches(model, batches=BATCHES[:n_batches]))
    calls = [*generate_invalid_calls(model, n_rows)]
    calls.append(({"X": X[:n_rows, 1:], "y": y[:n_rows]}, "5 features"))
    if is_classifier(model):
        calls.append(({"X": X[:n_rows], "y": y[:n_rows].astype(str)}, "type"))
    for arguments, cause in calls:
        with pytest.raises(ValueError, match=cause):
            model.partial_fit(**arguments)
        assert joblib.hash(model) == before, cause
    fit_batches(model, batches=BATCHES[n_batches:])
    assert_array_equal(compute_outputs(model), compute_reference_outputs(model))


@every_estimator
def test_a_failed_first_call_leaves_the_model_unfitted(model):
    for arguments, cause in generate_invalid_calls(model, 10):
        with pytest.raises(ValueError, match=cause):
            model.partial_fit(**arguments)
        with pytest.raises(NotFittedError):
            check_is_fitted(model)
    low_dimensional = fit_batches(model, X[:, :4])
    expected = fit_batches(clone(model), X[:, :4])
    assert_array_equal(
        compute_outputs(low_dimensional, X_TEST[:, :4]),
        compute_outputs(expected, X_TEST[:, :4]),
    )


@every_estimator
def test_a_failed_fit_keeps_the_fitted_state(model):
    before = compute_outputs(fit_batches(model))
    with pytest.raises(ValueError, match=r"\binf"):
        model.fit(replace_last(X[:, :4], np.inf), y)
    assert_array_equal(compute_outputs(model), before)


@every_estimator
@pytest.mark.parametrize("n_rows", [1, 300])
def test_reordered_columns_raise(model, n_rows):
    table = pd.DataFrame(X, columns=COLUMNS)
    before = joblib.hash(model.partial_fit(table[:30], y[:30]))
    reordered = table[COLUMNS[::-1]][:n_rows]
    with pytest.raises(ValueError, match="same order"):
        model.partial_fit(reordered, y[:n_rows])
    with pytest.raises(ValueError, match="same order"):
        compute_outputs(model, reordered)
    assert joblib.hash(model) == before


def run_with_interrupt(function, at_call):
    """Raise KeyboardInterrupt at call `at_call` into the package; count the calls."""
    package, n_calls = str(Path(skshrink.__file__).parent), 0

    def count_call(stack_frame, event, _):
        nonlocal n_calls
        code = stack_frame.f_code
        is_in_package = (
            code.co_filename.startswith(package) and not code.co_flags & CO_GENERATOR
        )
        if event == "call" and is_in_package:
            n_calls += 1
            if n_calls == at_call:
                raise KeyboardInterrupt

    sys.setprofile(count_call)
    try:
        function()
    finally:
        sys.setprofile(None)
    return n_calls


@every_estimator
@pytest.mark.parametrize("method", ["partial_fit", "fit"])
def test_keyboard_interrupt_rolls_back(model, method):
    if "max_iter" in model.get_params():
        model.set_params(max_iter=2)
    fit_batches(model, batches=BATCHES[:4])

    def make_call(model):
        return lambda: getattr(model, method)(X[:300], y[:300] + 1)

    n_calls = run_with_interrupt(make_call(deepcopy(model)), at_call=None)
    for at_call in np.linspace(1, n_calls, 6).astype(int):
        model = deepcopy(model)  # drops the caches, so every run makes the same calls
        before = joblib.hash(model)
        with pytest.raises(KeyboardInterrupt):
            run_with_interrupt(make_call(model), at_call)
        assert joblib.hash(model) == before
    assert_array_equal(
        compute_outputs(fit_batches(model, batches=BATCHES[4:])),
        compute_reference_outputs(model),
    )


# Under the soft gate, cluster-select rejects these rates before it trains.
@parametrize_subjects(lambda model: "learning_rate_init" in model.get_params())
@pytest.mark.parametrize("rate", [1e12, 1e30, 1e300])
def test_divergence_is_reported_and_changes_nothing(model, rate):
    if "gate" in model.get_params():
        model.set_params(gate="hard")
    expected = compute_outputs(fit_batches(model))
    before = joblib.hash(model.set_params(learning_rate_init=rate))
    with pytest.raises(ValueError, match=r"diverged.*learning_rate_init"):
        model.partial_fit(X, y[::-1])
    assert joblib.hash(model) == before
    assert_array_equal(compute_outputs(model), expected)


@every_estimator
def test_reading_changes_nothing(model):
    for rows in BATCHES:
        before = joblib.hash(model.partial_fit(X[rows], y[rows]))
        compute_outputs(model), get_fitted_attributes(model)
        if hasattr(model, "score"):
            model.score(X_TEST, Y_TEST)
        assert joblib.hash(model) == before
    assert_array_equal(compute_outputs(model), compute_reference_outputs(model))


@every_estimator
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_caller_may_overwrite_its_batch(model, dtype):
    expected = clone(model)
    for rows in BATCHES:
        batch = {"X": X[rows].astype(dtype), "y": y[rows].copy()}
        if accepts_sample_weight(model):
            batch["sample_weight"] = 1.0 + y[rows]
        given = deepcopy(batch)
        expected.partial_fit(**deepcopy(batch))
        model.partial_fit(**given)
        for name, array in given.items():
            assert_array_equal(array, batch[name])
            array[...] = 77
    assert_array_equal(compute_outputs(model), compute_outputs(expected))


@every_estimator
def test_returned_attributes_are_never_mutated(model):
    returned_attributes = []
    for rows in BATCHES:
        attributes = get_fitted_attributes(model.partial_fit(X[rows], y[rows]))
        returned_attributes.append((attributes, joblib.hash(attributes)))
    model.fit(X[:30], y[:30])
    for attributes, digest in returned_attributes:
        assert joblib.hash(attributes) == digest


@every_estimator
def test_threads_may_read_at_once(model):
    expected, barrier = compute_reference_outputs(model), Barrier(4)
    fit_batches(model)

    def read(_):
        barrier.wait()
        return compute_outputs(model), get_fitted_attributes(model)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            for result, _ in pool.map(read, range(4)):
                assert_array_equal(result, expected)
    finally:
        sys.setswitchinterval(interval)


OTHER_VALUES = {
    "activation": "maxout",
    "covariance_estimator": OnlineShrinkageCovariance(shrinkage=0.9),
    "fourth_moment": "upper_bound",
    "batch_size": 8,
    "class_weight": {0: 1.5},
    "gate": "hard",
    "halflife": 50,
    "hidden_layer_sizes": (8, 8),
    "estimator__max_depth": 2,
    "max_rank": 2,
    "metric": "euclidean",
    "priors": [0.8, 0.1, 0.1],
    "random_state": 1,
    "shrinkage": 0.5,
    "window": 50,
}
SWAPS = {
    "auto": "diagonal",
    "adam": "sgd",
    "sgd": "adam",
    "identity": "diagonal",
    "diagonal": "identity",
}
# These affect only `fit`, several tasks, budgets not yet reached, or reporting.
NO_EFFECT_ON_THIS_STREAM = {
    "importance",
    "max_clusters",
    "max_iter",
    "n_iter_no_change",
    "n_components",
    "n_jobs",
    "private_directions",
    "store_precision",
    "validation_fraction",
    "verbose",
}


def get_other_value(name, value):
    if name == "learning_rate_init" and value == "auto":
        return 0.003
    if name in OTHER_VALUES:
        return OTHER_VALUES[name]
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return SWAPS[value]
    if isinstance(value, float):
        return value / 2 or 0.5
    return 1 if value != 1 else 2


def list_parameter_changes(estimator):
    params = estimator.get_params(deep=False)
    if "estimator" in params:
        params = {"max_rows": estimator.max_rows, "estimator__max_depth": None}
    if isinstance(estimator, StreamPipeline):
        params = {
            "standardscaler__with_mean": True,
            "onlinediscriminantanalysis__pooling": 1.0,
        }
    return {name: get_other_value(name, value) for name, value in params.items()}


@pytest.mark.parametrize(
    "model, name, value",
    [
        pytest.param(subject, name, value, id=f"{subject}-{name}")
        for subject, estimator in SUBJECTS.items()
        for name, value in list_parameter_changes(estimator).items()
    ],
    indirect=["model"],
)
def test_set_params_takes_effect_or_raises_with_the_name(model, name, value):
    noisy = (y + (np.arange(len(y)) % 10 == 0)) % 3  # leaves every network work to do
    unchanged, original = fit_batches(clone(model), y=noisy), model.get_params()[name]
    expected = compute_outputs(unchanged)
    fit_batches(model, y=noisy, batches=BATCHES[:3]).set_params(**{name: value})
    try:
        fit_batches(model, y=noisy, batches=BATCHES[3:])
    except ValueError as error:
        assert name.split("__")[-1] in str(error)  # noqa: PT017
        fit_batches(model.set_params(**{name: original}), y=noisy, batches=BATCHES[3:])
        assert_array_equal(compute_outputs(model), expected)
        return
    if is_classifier(model):
        assert model.score(X_TEST, Y_TEST) > 0.9
    else:
        assert_array_equal(compute_outputs(model), compute_reference_outputs(model))
    if name not in NO_EFFECT_ON_THIS_STREAM:
        changed_hash, unchanged_hash = (
            joblib.hash([compute_outputs(one), getattr(one, "coefs_", None)])
            for one in (model, unchanged)
        )
        assert changed_hash != unchanged_hash
