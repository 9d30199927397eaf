"""Convert a frame to a numeric matrix, or to one array per column."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np
from narwhals.dependencies import get_polars
from scipy import sparse

from .backends import (
    PANDAS,
    POLARS,
    PYARROW,
    get_columns,
    get_dtype_traits,
    get_native_dtypes,
    to_native,
)
from .names import Names
from .series import (
    factorize_strings,
    interleave_pandas,
    normalize_series,
    split_zoned_times,
    to_exact_array,
)
from .values import NUMERIC_KINDS, is_missing, is_numeric_type, to_list, to_numeric

#: Up to this many values, densifying a pandas frame is faster than reading its dtypes.
_MAX_VALUES_TO_DENSIFY = 2**16
#: Up to this many rows, one conversion is faster than one conversion per column.
_MAX_PANDAS_ROWS_AT_ONCE, _MAX_POLARS_ROWS_AT_ONCE = 128, 8
#: From this many rows, a backend finds the unique values faster than a dict does.
_MIN_ROWS_TO_FACTORIZE = 512


@dataclass
class ColumnArrays:
    """The values of a table, column by column.

    Attributes
    ----------
    table : native frame or ndarray of shape (n_rows, n_columns)
        The source of the values.
    n_rows : int
        Number of rows.
    values : sequence of ndarray of shape (n_rows,) or (n_unique,)
        One array per column, or one ndarray of shape (n_columns, n_rows). A column
        that is in `indices` has only its unique values, in order of first occurrence.
    indices : dict of int to ndarray of shape (n_rows,)
        For each factorized column, the index of each row's value in `values`.
    local_times : dict of int to ndarray of shape (n_rows,)
        For each column with a time zone that `values` has in UTC, its local times.
    """

    table: Any
    n_rows: int
    values: Sequence[np.ndarray]
    indices: dict[int, np.ndarray]
    local_times: dict[int, np.ndarray]

    def get_column(self, index: int) -> np.ndarray:
        """Return the values of column `index`, of shape (n_rows,)."""
        return self.values[index][self.indices.get(index, slice(None))]

    def get_dtype(self, index: int) -> Any:
        """Return the native dtype of column `index`."""
        if (dtypes := self._dtypes) is None:
            return self.table.dtype
        return dtypes[index]

    def is_categorical(self, index: int) -> bool:
        """Return whether column `index` has a categorical, enum or dictionary dtype."""
        backend = to_native(self.table)[1].backend
        dtype = self.get_dtype(index)
        return backend is not None and get_dtype_traits(dtype, backend).is_categorical

    @cached_property
    def _dtypes(self) -> list[Any] | None:
        table, (backend, is_frame, _) = to_native(self.table)
        return get_native_dtypes(table, backend) if is_frame else None


def split_columns(
    X: Any,
    names: Sequence[str],
    *,
    expect_numbers: bool = False,
    skipped: Collection[int] = (),
) -> ColumnArrays:
    """Read a frame or a two-dimensional array with columns of any scalar dtype.

    `names` has a name for each column, for error messages. `expect_numbers` only
    selects the conversion that is fastest for numeric columns. The columns whose
    index is in `skipped` may have any dtype, and their values are undefined.
    """
    X, (backend, _, _) = to_native(X)
    n_rows = len(X)
    matrix: Any = None
    if backend is None:
        matrix = X
    elif backend is PANDAS:
        if n_rows <= _MAX_PANDAS_ROWS_AT_ONCE:
            matrix = interleave_pandas(X) if expect_numbers else X.to_numpy(object)
        elif expect_numbers and _has_numpy_numeric_dtypes(X):
            matrix = X.to_numpy()
    elif backend is POLARS and n_rows <= _MAX_POLARS_ROWS_AT_ONCE:
        matrix = _read_polars_rows(X)
    if matrix is not None:
        return ColumnArrays(X, n_rows, matrix.T, {}, {})
    values, indices, local_times = [], {}, {}
    is_long = n_rows >= _MIN_ROWS_TO_FACTORIZE
    for index, series in enumerate(get_columns(X, backend)):
        if index in skipped:
            values.append(np.empty(0))
            continue
        series, traits = normalize_series(series, backend, names[index], is_column=True)
        if traits.is_datetime and (times := split_zoned_times(series, backend)):
            column, local_times[index] = times
        elif is_long and (factorized := factorize_strings(series, backend, traits)):
            column, indices[index] = factorized
        else:
            column = to_exact_array(series, traits)
        values.append(column)
    return ColumnArrays(X, n_rows, values, indices, local_times)


def to_numeric_matrix(frame: Any, names: Names) -> Any:
    """Convert a frame to an array or CSR matrix of shape (n_samples, n_features).

    Missing values become NaN. A column with any other value that is not a real number
    raises a ``ValueError`` with its entry in `names` and its dtype.
    """
    frame, (backend, _, _) = to_native(frame)
    if backend is PANDAS:
        if len(names) * len(frame) > _MAX_VALUES_TO_DENSIFY and _is_sparse(frame):
            return sparse.csr_array(frame.sparse.to_coo())
        matrix = interleave_pandas(frame)
        if matrix is not None and matrix.dtype.kind in NUMERIC_KINDS:
            return matrix
        if matrix is not None and _holds_only_numbers(matrix):
            return to_numeric(matrix)
    elif backend is POLARS and _can_interleave(frozenset(map(type, frame.dtypes))):
        return to_numeric(frame.to_numpy())
    columns = []
    for name, series in zip(names, get_columns(frame, backend)):
        values = normalize_series(series, backend, name, is_column=True)[0].to_numpy()
        if values.dtype.kind not in NUMERIC_KINDS:
            dtype = series.type if backend is PYARROW else series.dtype
            values = _convert_to_float(values, name, dtype)
        columns.append(values)
    return np.stack(columns, axis=1)


def _convert_to_float(values: np.ndarray, name: Hashable, dtype: Any) -> np.ndarray:
    """Convert the column `name`, which must hold only numbers and missing values."""
    if _holds_only_numbers(values):
        return to_numeric(values)
    numbers = []
    for value in to_list(values):
        if is_missing(value):
            value = np.nan
        elif not is_numeric_type(value.__class__):
            raise ValueError(
                f"Column {name!r} of X holds {value!r:.60} (dtype {dtype}), which is "
                f"not a real number. Convert, encode or drop the column."
            )
        numbers.append(value)
    return np.array(numbers, dtype=np.float64)


def _holds_only_numbers(values: np.ndarray) -> bool:
    """Return whether `values` is an object array of numbers, None and NA."""
    if values.dtype.kind != "O":
        return False
    return all(map(is_numeric_type, set(map(type, values.ravel("K").tolist()))))


def _is_sparse(frame: Any) -> bool:
    return all(getattr(dtype, "fill_value", None) == 0 for dtype in frame.dtypes)


def _has_numpy_numeric_dtypes(frame: Any) -> bool:
    return all(isinstance(d, np.dtype) and d.kind in "iuf" for d in set(frame.dtypes))


@cache
def _can_interleave(dtype_classes: frozenset[Any]) -> bool:
    """Return whether these polars dtypes have a numeric supertype that NumPy has."""
    polars = get_polars()
    signed = {polars.Int8, polars.Int16, polars.Int32, polars.Int64}
    unsigned = {polars.UInt8, polars.UInt16, polars.UInt32, polars.UInt64}
    others = {polars.Float32, polars.Float64, polars.Boolean, polars.Null}
    if polars.UInt64 in dtype_classes and signed & dtype_classes:  # gives Int128
        return False
    return dtype_classes <= signed | unsigned | others


def _read_polars_rows(frame: Any) -> np.ndarray | None:
    """Return an object array of the frame's shape; None for an unsupported dtype."""
    dtypes = frame.dtypes
    for dtype in dict(zip(map(type, dtypes), dtypes)).values():
        if not get_dtype_traits(dtype, POLARS).is_supported:
            return None
    return np.fromiter(chain(*frame.rows()), object).reshape(frame.shape)
