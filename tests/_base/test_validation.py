"""Every missing value becomes NaN, and columns must keep their order."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from skshrink._base import StreamEstimator, check_rows
from skshrink._base.merging import match_features


class FiniteEstimator(StreamEstimator):
    def read_rows(self, X):
        return check_rows(self, X, reset=not self.__sklearn_is_fitted__())


class NanEstimator(FiniteEstimator):
    _allows_nan = True


EXPECTED = np.array([[1, 1, np.nan], [np.nan, 0, np.nan], [3, np.nan, np.nan]])
COLUMNS = {"a": [1, None, 3], "b": [True, False, None], "c": [None] * 3}
MASKED = np.ma.masked_equal(np.nan_to_num(EXPECTED, nan=-9).astype(int), -9)
INPUTS_WITH_MISSING_VALUES = {
    "nan": EXPECTED,
    "sparse": sparse.csr_array(EXPECTED),
    "none": np.where(np.isnan(EXPECTED), None, EXPECTED).tolist(),
    "na_list": np.where(np.isnan(EXPECTED), pd.NA, EXPECTED).tolist(),
    "na_array": np.where(np.isnan(EXPECTED), pd.NA, EXPECTED),
    "masked": MASKED,
    "masked_rows": list(MASKED),
    "pandas": pd.DataFrame(COLUMNS),
    "pandas_objects": pd.DataFrame(np.where(np.isnan(EXPECTED), pd.NA, EXPECTED)),
    "pandas_nullable": pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas_arrow": pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
    "pandas_null_strings": pd.DataFrame(COLUMNS).astype({"c": "string"}),
    "polars": pl.DataFrame(COLUMNS),
    "polars_null_strings": pl.DataFrame(COLUMNS).cast({"c": pl.String}),
    "polars_decimal": pl.DataFrame(COLUMNS).cast({"a": pl.Decimal(9, 2)}),
    "pyarrow": pa.table(COLUMNS),
    "pyarrow_batch": pa.record_batch(COLUMNS),
    "pyarrow_null_strings": pa.table(COLUMNS | {"c": pa.nulls(3, pa.string())}),
}


@pytest.mark.parametrize("container", INPUTS_WITH_MISSING_VALUES)
def test_missing_values_become_nan_or_raise(container):
    model = NanEstimator()
    for _ in range(2):
        rows = model.read_rows(INPUTS_WITH_MISSING_VALUES[container])
        assert_array_equal(rows.toarray() if container == "sparse" else rows, EXPECTED)
    with pytest.raises(ValueError, match="NaN"):
        FiniteEstimator().read_rows(INPUTS_WITH_MISSING_VALUES[container])


@pytest.mark.parametrize("convert", [np.array, pd.DataFrame, sparse.csr_array])
def test_infinity_raises_where_nan_is_allowed(convert):
    with pytest.raises(ValueError, match="infinity"):
        NanEstimator().read_rows(convert(np.array([[np.nan, -np.inf]])))


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_keep_names_and_report_string_columns(make_frame):
    model = NanEstimator()
    model.read_rows(make_frame({"a": [1.0], "b": [2]}))
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="same order"):
        model.read_rows(make_frame({"b": [2], "a": [1.0]}))
    with pytest.raises(ValueError, match=r"'b'.*'x'"):
        model.read_rows(make_frame({"a": [1.0], "b": ["x"]}))
    with pytest.raises(ValueError, match="no columns"):
        NanEstimator().read_rows(make_frame({}))


@pytest.mark.parametrize(
    "names",
    [
        [7, 9],
        range(2),
        [1.5, np.nan],
        pd.MultiIndex.from_tuples([("open", "x"), ("close", "x")]),
        pd.date_range("2020", periods=2),
    ],
)
def test_reordered_columns_raise(names):
    table = pd.DataFrame([[1.0, 2.0]], columns=names)
    model, other = FiniteEstimator(), FiniteEstimator()
    for rows in (table, table.copy(), table.to_numpy()):
        model.read_rows(rows)
    with pytest.raises(ValueError, match="same order"):
        model.read_rows(table.iloc[:, ::-1])
    other.read_rows(table.iloc[:, ::-1])
    with pytest.raises(ValueError, match="same order"):
        match_features(model, other)
    model._reset()
    match_features(model, other)
    with pytest.raises(ValueError, match="same order"):
        model.read_rows(table)


def test_a_wide_sparse_frame_stays_sparse():
    table = pd.DataFrame(np.eye(700, 101)).astype(pd.SparseDtype(float, 0))
    assert_array_equal(FiniteEstimator().read_rows(table).toarray(), np.eye(700, 101))
    empty = pd.DataFrame(np.full((700, 101), np.nan)).astype(pd.SparseDtype(float))
    assert np.isnan(NanEstimator().read_rows(empty)).all()
