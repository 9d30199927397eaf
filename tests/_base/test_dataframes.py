"""Every library and dtype, with a missing value, against the equivalent NumPy input."""

import pickle
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial

import dask.dataframe as dd
import narwhals as nw
import narwhals.stable.v1 as nw_v1
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from skshrink import (
    OnlineDiscriminantAnalysis,
    OnlineShrinkageCovariance,
    PCPClassifier,
    make_stream_pipeline,
)
from skshrink._base import Labels, StreamEstimator, check_rows, check_weights
from skshrink.evaluation import permute_features, split_by_column
from skshrink.preprocessing import TableEncoder

pytestmark = pytest.mark.filterwarnings("error")


def make_pandas_series(values, dtype):
    return pd.Series(values, dtype=object).astype(dtype)


def make_polars_series(values, dtype):
    return pl.Series(values).cast(dtype)


def make_arrow_array(values, dtype):
    if pa.types.is_dictionary(dtype):
        return make_arrow_array(values, dtype.value_type).dictionary_encode()
    return pa.array(values).cast(dtype)


def make_arrow_backed_series(values, dtype):
    return pd.Series(pd.arrays.ArrowExtensionArray(make_arrow_array(values, dtype)))


def make_factories(pandas=(), polars=(), arrow=()):
    """Map test ids to functions that build a series from a list with None in it."""
    groups = [
        ("pandas", make_pandas_series, pandas),
        ("polars", make_polars_series, polars),
        ("pyarrow", make_arrow_array, arrow),
        ("arrow_backed", make_arrow_backed_series, arrow),
    ]
    return {
        f"{library}-{dtype}": partial(make_series, dtype=dtype)
        for library, make_series, dtypes in groups
        for dtype in dtypes
    }


def make_dictionary_type(value_type):
    return pa.dictionary(pa.int32(), value_type)


NUMBERS = make_factories(
    pandas=[
        *["float16", "float32", "float64", "Float32", "Int8", "UInt64", "object"],
        pd.SparseDtype(float),
    ],
    polars=[
        *[pl.Int8, pl.Int64, pl.UInt8, pl.UInt64, pl.Float16, pl.Float32, pl.Float64],
        pl.Decimal(30, 2),
    ],
    arrow=[
        *[pa.int8(), pa.int64(), pa.uint64(), pa.float16(), pa.float32()],
        *[pa.decimal128(30, 2), pa.decimal256(40, 2)],
    ],
) | {"pandas-sparse-int": lambda v: pd.Series(v).astype(pd.SparseDtype(int, np.nan))}
BOOLEANS = make_factories(["boolean", "object"], [pl.Boolean], [pa.bool_()])
NUMBER_CATEGORIES = make_factories(
    pandas=[
        pd.CategoricalDtype(pd.Index([0, 1], dtype="int64")),
        pd.CategoricalDtype(pd.Index([1, 0], dtype="uint8"), ordered=True),
        pd.CategoricalDtype([0.0, 1.0]),
    ],
    arrow=[make_dictionary_type(pa.int64()), make_dictionary_type(pa.float32())],
) | {
    f"pandas-category-{dtype}": lambda values, dtype=dtype: pd.Series(
        pd.Categorical.from_codes(
            [-1 if value is None else value for value in values],
            pd.Index([0, 1]).astype(dtype),
        )
    )
    for dtype in ["int64", "uint8", "float32", "bool", "Int64"]
}
STRINGS = make_factories(
    pandas=["str", "string[python]", "object", "category"],
    polars=[pl.String, pl.Categorical, pl.Enum(["b", "a"])],
    arrow=[pa.string(), pa.large_string(), make_dictionary_type(pa.string())],
) | {
    "pyarrow-string_view": lambda values: pa.array(values, pa.string_view()),
    "pyarrow-from-polars": lambda v: pl.Series(v, dtype=pl.Categorical).to_arrow(),
    "pyarrow-view-dictionary": lambda values: pa.chunked_array(
        pl.Series(values, dtype=pl.Categorical)
    ),
    "pyarrow-null-in-dictionary": lambda v: pa.array(v).dictionary_encode("encode"),
}
DATES = make_factories(
    pandas=["datetime64[s]", "datetime64[ns]", "datetime64[us, UTC]", "object"],
    polars=[pl.Date, pl.Datetime("ns"), pl.Datetime("us", "Europe/Oslo")],
    arrow=[pa.date32(), pa.date64(), pa.timestamp("ns"), pa.timestamp("s", "UTC")],
)
DURATIONS = make_factories(
    ["timedelta64[ns]", "object"], [pl.Duration("ns")], [pa.duration("ns")]
)
NUMERIC = {
    f"{group}-{name}": factory
    for group, factories in [
        ("number", NUMBERS),
        ("boolean", BOOLEANS),
        ("category", NUMBER_CATEGORIES),
    ]
    for name, factory in factories.items()
}
#: Each entry: a series factory, and two values of its dtype.
SCALARS = {name: (factory, [0, 1]) for name, factory in NUMERIC.items()} | {
    f"{group}-{name}": (factory, values)
    for group, factories, values in [
        ("string", STRINGS, ["a", "b"]),
        ("date", DATES, [datetime(2024, 1, 1), datetime(2024, 3, 2)]),
        ("duration", DURATIONS, [timedelta(seconds=1), timedelta(days=2)]),
    ]
    for name, factory in factories.items()
}


def make_frames(series, other):
    """Return frames of `series` and the array `other`, in each container type."""
    columns = {"column": series, "other": other}
    if isinstance(series, pd.Series):
        frames = [pd.DataFrame(columns)]
    elif isinstance(series, pl.Series):
        frames = [pl.DataFrame(columns)]
    else:
        frames = [pa.table(columns), *pa.table(columns).to_batches()]
    return [*frames, nw.from_native(frames[0])]


def make_series_containers(series):
    if isinstance(series, pa.Array):
        series = pa.chunked_array([series[:1], series[1:]])
        return [series.combine_chunks(), *make_series_containers(series)]
    return [series, nw.from_native(series, series_only=True)]


def read_rows(X):
    return check_rows(StreamEstimator(), X, reset=True, finite=False)


@pytest.mark.parametrize("name", NUMERIC)
def test_missing_number_becomes_nan(name):
    series = NUMERIC[name]([1, None, 0])
    for other_dtype in [np.int64, np.uint8, np.float32, bool]:
        for frame in make_frames(series, np.ones(3, other_dtype)):
            assert_array_equal(read_rows(frame), [[1, 1], [np.nan, 1], [0, 1]])


@pytest.mark.parametrize("name", [name for name in SCALARS if name not in NUMERIC])
def test_non_numeric_column_raises_unless_all_missing(name):
    make_series, values = SCALARS[name]
    series = make_series([None, *values])
    dtype = series.dtype if hasattr(series, "dtype") else series.type
    for frame in make_frames(series, np.ones(3)):
        with pytest.raises(ValueError, match="Column 'column'") as error:
            read_rows(frame)
        assert f"dtype {dtype}" in str(error.value)
        assert_array_equal(read_rows(frame[:1]), [[np.nan, 1]])


@pytest.mark.parametrize("name", SCALARS)
@pytest.mark.parametrize("repeat_count", [1, 50, 200])  # one for each conversion path
def test_encoder_output_equals_that_of_python_objects(name, repeat_count):
    make_series, (first, second) = SCALARS[name]
    values = [second, None, first] * repeat_count
    other = np.arange(len(values))
    if name.startswith("category"):
        reference = pd.DataFrame({"column": pd.Categorical(values), "other": other})
    else:
        objects = make_series(values).to_list() if "Oslo" in name else values
        reference = np.array([objects, other.tolist()], dtype=object).T
    expected = TableEncoder().fit_transform(reference)
    for frame in make_frames(make_series(values), other):
        encoder = TableEncoder()
        assert_array_equal(encoder.fit_transform(frame), expected)
        assert_array_equal(encoder.partial_fit_transform(frame), expected)


@pytest.mark.parametrize("name", NUMERIC)
def test_encoder_fitted_on_numbers_reads_missing_number_as_nan(name):
    encoder = TableEncoder().fit(pd.DataFrame({"column": [1], "other": [1]}))
    for frame in make_frames(NUMERIC[name]([1, None]), np.ones(2, dtype=int)):
        assert_array_equal(encoder.transform(frame), [[1, 1], [np.nan, 1]])


@pytest.mark.parametrize("repeat_count", [1, 200])
@pytest.mark.parametrize(
    "make_series",
    [
        lambda values: make_pandas_series(values, "Int64").astype("category"),
        lambda values: make_pandas_series(values, pd.CategoricalDtype(values[:2])),
        lambda values: pa.array(values).dictionary_encode(),
    ],
)
def test_missing_value_does_not_merge_large_categories(make_series, repeat_count):
    values = [2**60, 2**60 + 1, None] * repeat_count
    for frame in make_frames(make_series(values), np.ones(len(values))):
        assert TableEncoder().fit(frame).categories_ == {"column": values[:2]}


@pytest.mark.parametrize("name", SCALARS)
def test_missing_label_raises(name):
    make_series, values = SCALARS[name]
    for y in make_series_containers(make_series(values * 2)):
        labels, class_indices = Labels.empty().encode(y)
        assert class_indices.tolist() == [0, 1, 0, 1]
    series = make_series([*values, None])
    frame = make_frames(series, np.ones(3))[-1].select("column")
    for y in [*make_series_containers(series), *make_series_containers(series[2:])]:
        for known in (Labels.empty(), labels):
            with pytest.raises(ValueError, match="missing label"):
                known.encode(y)
    with pytest.raises(ValueError, match="missing label"), pytest.warns(match="column"):
        labels.encode(frame)


@pytest.mark.parametrize("name", NUMERIC)
def test_missing_weight_raises(name):
    for weights in make_series_containers(NUMERIC[name]([1, 0])):
        assert check_weights(weights, 2, reset=True).tolist() == [1, 0]
    for weights in make_series_containers(NUMERIC[name]([1, None])):
        with pytest.raises(ValueError, match=r"sample_weight.*missing"):
            check_weights(weights, 2, reset=True)


UNSUPPORTED = {
    "pandas-list": pd.Series([[1], [2]], dtype=pd.ArrowDtype(pa.list_(pa.int8()))),
    "pandas-dict": pd.Series([{"a": 1}, {"a": 2}]),
    "pandas-complex": pd.Series([1j, 2]),
    "polars-int128": pl.Series([1, 2], dtype=pl.Int128),
    "polars-uint128": pl.Series([1, None], dtype=pl.UInt128),
    "polars-list": pl.Series([[1], [2]]),
    "polars-array": pl.Series([[1], [2]], dtype=pl.Array(pl.Int8, 1)),
    "polars-struct": pl.Series([{"a": 1}, {"a": 2}]),
    "pyarrow-list": pa.array([[1], [2]]),
    "pyarrow-list_view": pa.array([[1], [2]], pa.list_view(pa.int8())),
    "pyarrow-struct": pa.array([{"a": 1}, {"a": 2}]),
    "pyarrow-interval": pa.array([(1, 2, 3), None], pa.month_day_nano_interval()),
}
CATEGORIES_ONLY = {
    "pandas-interval": pd.Series(pd.interval_range(0, 2)),
    "pandas-binary": pd.Series([b"a", b"b"]),
    "polars-binary": pl.Series([b"a", b"b"]),
    "pyarrow-binary": pa.array([b"a", b"b"]),
    "pyarrow-large_binary": pa.array([b"a", b"b"], pa.large_binary()),
}


def assert_error_names_column_and_dtype(estimator, series):
    dtype = series.dtype if hasattr(series, "dtype") else series.type
    for frame in make_frames(series, np.ones(len(series))):
        with pytest.raises((TypeError, ValueError), match="Column 'column'") as error:
            estimator.fit(frame)
        assert f"dtype {dtype}" in str(error.value)


@pytest.mark.parametrize("name", UNSUPPORTED)
@pytest.mark.parametrize("row_count", [2, 600])
@pytest.mark.parametrize("estimator", [OnlineShrinkageCovariance(), TableEncoder()])
def test_unsupported_column_raises(name, row_count, estimator):
    series, indices = UNSUPPORTED[name], np.arange(row_count) % 2
    series = series[indices] if isinstance(series, pl.Series) else series.take(indices)
    assert_error_names_column_and_dtype(estimator, series)


@pytest.mark.parametrize("name", CATEGORIES_ONLY)
def test_only_the_encoder_accepts_intervals_and_bytes(name):
    series = CATEGORIES_ONLY[name]
    assert_error_names_column_and_dtype(OnlineShrinkageCovariance(), series)
    for frame in make_frames(series, np.ones(2)):
        assert len(TableEncoder().fit(frame).categories_["column"]) == 2


@pytest.mark.parametrize("name", ["polars-int128", "polars-struct", "pyarrow-interval"])
def test_unsupported_labels_and_weights_raise(name):
    with pytest.raises(ValueError, match="y has dtype"):
        Labels.empty().encode(UNSUPPORTED[name])
    with pytest.raises(ValueError, match="sample_weight has dtype"):
        check_weights(UNSUPPORTED[name], 2, reset=True)


def test_signed_and_unsigned_64_bit_polars_columns_are_combined():
    frame = pl.DataFrame({"a": np.int64([-1]), "b": np.uint64([2**63])})
    assert_array_equal(read_rows(frame), [[-1, 2.0**63]])


def test_run_end_encoded_column_is_decoded():
    table = pa.table({"a": pc.run_end_encode(pa.array([1, 1, None]))})
    assert_array_equal(read_rows(table), [[1], [1], [np.nan]])


def test_labels_without_columns_raise():
    with pytest.raises(ValueError, match="shape"):
        Labels.empty().encode(pd.DataFrame(index=range(3)))


def test_decimals_keep_their_fraction():
    for make_frame in (pd.DataFrame, pl.DataFrame, pa.table):
        frame = make_frame({"a": [Decimal("1.25"), None], "b": [1, 2]})
        assert_array_equal(read_rows(frame), [[1.25, 1], [np.nan, 2]])


def make_pipeline():
    return make_stream_pipeline(
        TableEncoder(), OnlineDiscriminantAnalysis(), warm_up_rows=25
    )


ESTIMATORS = [OnlineDiscriminantAnalysis(), make_pipeline()]


@pytest.mark.parametrize("estimator", [*ESTIMATORS, TableEncoder()])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "make_lazy_frame",
    [
        pl.LazyFrame,
        lambda columns: nw.from_native(pl.LazyFrame(columns)),
        lambda columns: dd.from_pandas(pd.DataFrame(columns)),
    ],
)
def test_lazy_frame_raises(estimator, method, make_lazy_frame):
    with pytest.raises(TypeError, match=r"X is a lazy frame.*Collect it"):
        getattr(clone(estimator), method)(make_lazy_frame({"a": [1, 2]}), [0, 1])


def test_lazy_labels_raise():
    with pytest.raises(TypeError, match="y is a lazy frame"):
        Labels.empty().encode(pl.LazyFrame({"a": [1, 2]}))


def make_columns():
    rng = np.random.default_rng(0)
    return {
        "a": [None, *rng.integers(9, size=39).tolist()],
        "b": rng.normal(size=40).tolist(),
        "label": ["x", "y"] * 20,
        "weight": rng.integers(1, 4, size=40).tolist(),
    }


CONTAINERS = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "table": pa.table,
    "record_batch": pa.record_batch,
    "table_from_polars": lambda columns: pa.table(pl.DataFrame(columns)),
    "narwhals_pandas": lambda columns: nw.from_native(pd.DataFrame(columns)),
    "narwhals_polars": lambda columns: nw_v1.from_native(pl.DataFrame(columns)),
    "narwhals_pyarrow": lambda columns: nw.from_native(pa.table(columns)),
}


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_stream_of_frames_equals_stream_of_arrays(estimator, container):
    columns = make_columns()
    frame = CONTAINERS[container](columns)
    X = CONTAINERS[container]({name: columns[name] for name in "ab"})
    X_array = np.array([columns["a"], columns["b"]], dtype=float).T
    model, expected = clone(estimator), clone(estimator)
    for rows in (slice(start, start + 10) for start in range(0, 40, 10)):
        batch = frame[rows]
        model.partial_fit(X[rows], batch["label"], sample_weight=batch["weight"])
        model = pickle.loads(pickle.dumps(model))
        expected.partial_fit(
            X_array[rows], columns["label"][rows], sample_weight=columns["weight"][rows]
        )
    assert model.feature_names_in_.tolist() == ["a", "b"]
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X_array))


@pytest.mark.parametrize("container", CONTAINERS)
def test_warm_up_removes_rows_with_strings_dates_and_missing_values(container):
    columns = make_columns() | {"day": [datetime(2024, 1, 1), None] * 20}
    X, y = CONTAINERS[container](columns)[:20], columns["label"][:20]
    model = make_pipeline().partial_fit(X, y).remove(X[:2], y[:2])
    assert model._progress.warm_up.n_rows == 18


def test_warm_up_raises_for_missing_dictionary_label():
    y = pa.chunked_array([pa.array(["x", "y", None]).dictionary_encode()])
    with pytest.raises(ValueError, match="missing label"):
        make_pipeline().partial_fit(np.eye(3), y)


@pytest.mark.parametrize("container", CONTAINERS)
def test_scenarios_accept_frames(container):
    columns = make_columns()
    frame = CONTAINERS[container](columns)
    tasks = split_by_column(frame, frame["weight"], "label")
    assert [(task.name, task.X_test.shape[1]) for task in tasks] == [("x", 3), ("y", 3)]
    with pytest.raises(ValueError, match="missing label"):
        split_by_column(frame, frame["a"], "label")
    with pytest.raises(ValueError, match="Column 'label'"):
        permute_features(frame, frame["weight"], n_tasks=2)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame([[1, 2.5]], columns=["a", "a"]),
        pd.DataFrame([[1, 2.5]], columns=[7, 7]).convert_dtypes(),
        pd.DataFrame([[1, 2.5]], columns=[("a", 1), ("a", 2)]),
        pa.table([[1], [2.5]], names=["a", "a"]),
        pa.record_batch([[1], [2.5]], names=["a", "a"]),
    ],
)
def test_duplicate_integer_and_tuple_names_are_accepted(frame):
    assert_array_equal(read_rows(frame), [[1, 2.5]])
    assert_array_equal(TableEncoder().fit(frame).transform(frame), [[1, 2.5]])


def test_mixed_string_and_integer_names_raise():
    with pytest.raises(TypeError, match=r"\['int', 'str'\]"):
        read_rows(pd.DataFrame([[1, 2]], columns=["a", 0]))


@pytest.mark.parametrize("estimator", [*ESTIMATORS, PCPClassifier(random_state=0)])
def test_score_raises_for_missing_label_or_weight(estimator):
    X, y = np.eye(3), [0, 1, 1]
    model = clone(estimator).partial_fit(X, y)
    with_null = pa.chunked_array([pa.array([0, 1, None]).dictionary_encode()])
    with pytest.raises(ValueError, match="missing label"):
        model.score(X, with_null)
    with pytest.raises(ValueError, match=r"sample_weight.*missing"):
        model.score(X, y, sample_weight=with_null)


def test_missing_dictionary_task_id_raises():
    task = pa.chunked_array([pa.array(["a", "b", None]).dictionary_encode()])
    with pytest.raises(ValueError, match="missing id"):
        PCPClassifier().partial_fit(np.eye(3), [0, 1, 1], task=task)
