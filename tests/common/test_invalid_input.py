"""Input of any container or dtype gives the same results as a float64 array."""

import io

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import has_fit_parameter

from skshrink import OnlineDiscriminantAnalysis, StreamPipeline, TableEncoder
from tests.common.subjects import (
    BATCHES,
    COLUMNS,
    X_TEST,
    Y_TEST,
    X,
    accepts_sparse,
    allows_nan,
    compute_outputs,
    compute_reference_outputs,
    every_classifier,
    every_estimator,
    fit_batches,
    parametrize_subjects,
    y,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_read_only(rows):
    rows = rows.copy()
    rows.flags.writeable = False
    return rows


def make_frame(rows):
    return pd.DataFrame(rows, columns=COLUMNS)


def assert_same_outputs(model, convert):
    fit_batches(model, convert=convert)
    actual, expected = (
        compute_outputs(model, convert(X_TEST)),
        compute_reference_outputs(model),
    )
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


CONTAINERS = {
    "list": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    "read_only": make_read_only,
    "uint8": lambda rows: rows.astype(np.uint8),
    "big_endian": lambda rows: rows.astype(">f8"),
    "object": lambda rows: rows.astype(object),
    "pandas": make_frame,
    "nullable": lambda rows: make_frame(rows).astype({"a": "Int64", "b": "Float64"}),
    "polars": lambda rows: pl.DataFrame(rows, COLUMNS, orient="row").cast(
        {"a": pl.Int8}
    ),
}


@every_estimator
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(model, container):
    assert_same_outputs(model, CONTAINERS[container])


@parametrize_subjects(accepts_sparse)
@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.coo_array, np.float16])
def test_sparse_and_half_precision_rows(model, convert):
    assert_same_outputs(model, convert)


@every_estimator
def test_boolean_rows(model):
    expected = compute_outputs(
        fit_batches(clone(model), 1.0 * (X > 10)), 1.0 * (X_TEST > 10)
    )
    assert_allclose(
        compute_outputs(fit_batches(model, X > 10), X_TEST > 10), expected, rtol=1e-6
    )


@parametrize_subjects(lambda model: "assume_centered" in model.get_params())
def test_squares_of_uint8_do_not_wrap(model):
    assert_same_outputs(model.set_params(assume_centered=True), np.uint8)


@every_estimator
def test_a_csv_read_in_chunks(model):
    table = make_frame(X.astype(int)).assign(label=np.array(["a", "b", "c"])[y])
    for chunk in pd.read_csv(io.StringIO(table.to_csv(index=False)), chunksize=200):
        model.partial_fit(chunk[COLUMNS], chunk["label"])
    expected = compute_reference_outputs(model, batches=[slice(200), slice(200, 400)])
    assert_allclose(
        compute_outputs(model, make_frame(X_TEST)), expected, rtol=1e-6, atol=1e-6
    )


# A pipeline's first step decides which columns it accepts, and the encoder takes both.
@parametrize_subjects(
    lambda model: not isinstance(model, StreamPipeline | TableEncoder)
)
@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("value", ["n/a", np.datetime64("2020-01-01")])
def test_a_text_or_date_column_is_named(model, library, value):
    table = library.DataFrame({"size": X[:9, 0], "invalid_column": np.full(9, value)})
    with pytest.raises(ValueError, match="invalid_column"):
        model.partial_fit(table, y[:9])


@parametrize_subjects(allows_nan)
def test_a_missing_value_in_a_nullable_column_is_nan(model):
    def insert_nan(rows):
        return np.where(rows == 3, np.nan, rows)

    fit_batches(
        model, convert=lambda rows: make_frame(insert_nan(rows)).astype("Float64")
    )
    expected = compute_reference_outputs(model, convert=insert_nan)
    assert_allclose(
        compute_outputs(model, make_frame(X_TEST)), expected, rtol=1e-6, atol=1e-6
    )


@parametrize_subjects(lambda model: not allows_nan(model))
def test_a_missing_value_in_a_nullable_column_raises(model):
    table = make_frame(X).astype("Float64")
    model.partial_fit(table[:30], y[:30])
    table.loc[399, "c"] = pd.NA
    with pytest.raises(ValueError, match=r"NaN|<NA>"):
        model.partial_fit(table, y)


# Each entry: scale, offset and dtype. The changed values are exact in that dtype.
AFFINE_TRANSFORMS = {
    "float32_near_1e4": (2.0**-6, 1e4, np.float32),
    "offset_1e9": (1, 1e9, np.float64),
    "huge": (2.0**490, 0, np.float64),
    "tiny": (2.0**-490, 0, np.float64),
}


@every_estimator
@pytest.mark.parametrize("transform_name", AFFINE_TRANSFORMS)
def test_offsets_and_scales(model, transform_name):
    scale, offset, dtype = AFFINE_TRANSFORMS[transform_name]

    def convert(rows):
        return (rows * scale + offset).astype(dtype)

    if "estimator" in model.get_params():  # a decision tree computes in float32
        model.set_params(estimator=OnlineDiscriminantAnalysis())
    fit_batches(model, convert=convert)
    if isinstance(model, TableEncoder):
        assert_array_equal(model.transform(convert(X_TEST))[:, :6], convert(X_TEST))
        return
    if is_classifier(model):
        assert model.score(convert(X_TEST), Y_TEST) == 1
        return
    plain = fit_batches(clone(model))
    assert_allclose(
        model.covariance_ / scale**2, plain.covariance_, rtol=1e-6, atol=1e-5
    )
    method = "mahalanobis" if hasattr(model, "mahalanobis") else "score_samples"
    assert_allclose(
        getattr(model, method)(convert(X_TEST)), getattr(plain, method)(X_TEST), 1e-5
    )


DEGENERATE = {
    "one_row": (X[:1], y[:1]),
    "two_rows": (X[:2], np.array([0, 1])),
    "one_column": (X[:, :1], y == 0),
    "equal_rows": (np.ones((90, 3)), np.zeros(90, int)),
    "constant_and_repeated_columns": (np.c_[X, X[:, :2], np.full(400, 7)], y),
    "high_dimensional": (np.tile(X[:12], 50), y[:12]),
    "one_class": (X, np.zeros(400, int)),
    "class_of_one_row": (X, np.r_[y[:-1], 3]),
}


@every_estimator
@pytest.mark.parametrize("case", DEGENERATE)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_degenerate_data(model, case, method):
    rows, labels = DEGENERATE[case]
    if "max_iter" in model.get_params():
        model.set_params(max_iter=3)
    getattr(model, method)(rows, labels)
    probes = np.r_[rows[:50], rows[:5] + 1]
    if is_classifier(model):
        assert_array_equal(model.classes_, np.unique(labels))
        assert_allclose(model.predict_proba(probes).sum(axis=1), 1, rtol=1e-6)
        assert len(rows) < 100 or model.score(rows, labels) > 0.9
    else:
        assert np.isfinite(compute_outputs(model, probes)).all()
    if hasattr(model, "get_precision"):
        assert np.isfinite([model.score(rows), *model.precision_.ravel()]).all()


@every_estimator
def test_an_empty_batch_is_a_no_op(model):
    for rows in BATCHES:
        before = joblib.hash(model.partial_fit(X[rows], y[rows]))
        assert joblib.hash(model.partial_fit(X[:0], y[:0])) == before


@every_estimator
def test_an_empty_list_is_a_no_op(model):
    for rows in BATCHES:
        before = joblib.hash(model.partial_fit(X[rows], y[rows]))
        assert joblib.hash(model.partial_fit([], [])) == before


# With halflife or window, a row advances the time whatever its weight.
@parametrize_subjects(
    lambda model: (
        has_fit_parameter(model, "sample_weight")
        and not (getattr(model, "halflife", None) or getattr(model, "window", None))
    )
)
def test_rows_of_zero_weight_have_no_effect(model):
    for rows in BATCHES:
        model.partial_fit(X[rows], y[rows])
        model.partial_fit(1e3 - X[:3], y[:3], sample_weight=np.zeros(3))
    assert_allclose(
        compute_outputs(model), compute_reference_outputs(model), rtol=1e-6, atol=1e-6
    )


NAMES = np.array(["ant", "bumblebee", "cicada"])
LABELS = {
    "strings": lambda y: NAMES[y].tolist(),
    "string_series": lambda y: pd.Series(NAMES[y], dtype="string"),
    "categorical": lambda y: pd.Series(NAMES[y], dtype="category"),
    "polars": lambda y: pl.Series(NAMES[y]),
    "nullable": lambda y: pd.Series(y - 1, dtype="Int64"),
    "floats": lambda y: 10.0 * y,
    "booleans": lambda y: y == 0,
}


@every_classifier
@pytest.mark.parametrize("kind", LABELS)
def test_label_types(model, kind):
    for rows in BATCHES:
        model.partial_fit(X[rows], LABELS[kind](y[rows]))
    expected = np.asarray(LABELS[kind](Y_TEST))
    assert_array_equal(model.classes_, np.unique(expected))
    assert model.predict(X_TEST).tolist() == expected.tolist()
    assert model.score(X_TEST, LABELS[kind](Y_TEST)) == 1


@every_classifier
def test_a_late_label_may_sort_first_be_longer_and_be_undeclared(model):
    model.partial_fit(X[y == 1], ["m"] * (y == 1).sum(), classes=["m", "z"])
    names = np.array(["a long name", "m", "z"])
    for _ in range(2):
        fit_batches(model, X, names[y])
    assert_array_equal(model.classes_, names)
    assert_array_equal(model.predict(X_TEST), names[Y_TEST])
    assert_array_equal(model.predict_proba(X_TEST).argmax(axis=1), Y_TEST)


@every_classifier
def test_labels_as_a_column(model):
    with pytest.warns(DataConversionWarning):
        fit_batches(model, X, y[:, None])
    assert_array_equal(compute_outputs(model), compute_reference_outputs(model))
