"""Concatenate the chunks of a table, whose dtypes may differ.

A chunk in which a column is empty has no influence on that column's dtype. Otherwise
the common dtype preserves every value, and is categorical if the first one is.
"""

from datetime import date, datetime, time
from decimal import Decimal
from itertools import accumulate, chain
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow
from scipy import sparse

from .backends import PANDAS, POLARS, PYARROW, get_columns, get_dtype_traits, to_native
from .names import get_column_names
from .series import to_array
from .values import NUMERIC_KINDS, is_missing


def stack_rows(tables: list[Any]) -> Any:
    """Concatenate `tables`; frames are matched by name to the columns of the first."""
    if len(tables) == 1:
        return tables[0]
    tables, containers = map(list, zip(*map(to_native, tables)))
    backend, is_frame, _ = containers[0]
    if len(set(containers)) == 1:
        if backend is PANDAS:
            return _stack_pandas(tables) if is_frame else _stack_pandas_series(tables)
        if is_frame and any(table.schema != tables[0].schema for table in tables):
            return _stack_by_name(tables, backend)
        if backend is POLARS:
            return get_polars().concat(tables)
        if backend is PYARROW and is_frame:
            return get_pyarrow().concat_tables(tables)
    arrays = [
        table if container.backend is None else to_array(table, "X")
        for table, container in zip(tables, containers)
    ]
    if any(map(sparse.issparse, arrays)):
        return sparse.vstack([sparse.csr_array(array) for array in arrays]).tocsr()
    if len({array.shape[1:] for array in arrays}) > 1:  # token lists of any length
        return np.fromiter(chain(*arrays), dtype=object)
    kinds = {array.dtype.kind for array in arrays}
    has_common_dtype = len(kinds) == 1 or kinds.issubset(NUMERIC_KINDS)
    return np.concatenate(arrays, dtype=None if has_common_dtype else object)


def _stack_pandas(tables: list[Any]) -> Any:
    names = tables[0].columns
    tables = [
        t if t.columns.equals(names) else t.reindex(columns=names) for t in tables
    ]
    stacked = get_pandas().concat(tables, ignore_index=True)
    for index, dtypes in enumerate(zip(*(table.dtypes for table in tables))):
        if len(set(dtypes)) > 1:
            parts = [table.iloc[:, index] for table in tables]
            stacked.isetitem(index, _stack_pandas_series(parts))
    return stacked


def _stack_pandas_series(parts: list[Any]) -> Any:
    offsets = [0, *accumulate(map(len, parts))]
    parts = [p.set_axis(range(i, i + len(p))) for p, i in zip(parts, offsets)]
    parts = [part for part in parts if part.count()] or parts
    is_categorical = parts[0].dtype == "category"
    if is_categorical:  # `concat` would round large integers beside a missing value
        parts = [part.astype(object) for part in parts]
    stacked = get_pandas().concat(parts).reindex(range(offsets[-1]))
    return stacked.astype("category") if is_categorical else stacked


def _stack_by_name(tables: list[Any], backend: Any) -> Any:
    """Concatenate polars frames or pyarrow tables whose schemas differ."""
    library = get_polars() if backend is POLARS else get_pyarrow()
    make_series = library.Series if backend is POLARS else library.array
    chunks = [
        dict(zip(get_column_names(t) or (), get_columns(t, backend))) for t in tables
    ]
    columns = {}
    for name in chunks[0]:
        values: list[Any] = []
        dtypes = []
        for table, chunk in zip(tables, chunks):
            part = _to_objects(chunk[name], backend) if name in chunk else []
            is_empty = all(map(is_missing, part))
            values += [None] * len(table) if is_empty else part
            if not is_empty:
                dtypes.append(
                    chunk[name].dtype if backend is POLARS else chunk[name].type
                )
        if dtypes and get_dtype_traits(dtypes[0], backend).is_categorical:
            series = make_series(_convert_to_common_type(values))
            columns[name] = (
                series.cast(library.String).cast(library.Categorical)
                if backend is POLARS
                else series.dictionary_encode()
            )
        elif len(set(dtypes)) == 1:
            keyword = "dtype" if backend is POLARS else "type"
            columns[name] = make_series(values, **{keyword: dtypes[0]})
        else:
            columns[name] = make_series(_convert_to_common_type(values))
    return library.DataFrame(columns) if backend is POLARS else library.table(columns)


def _to_objects(series: Any, backend: Any) -> list[Any]:
    return series.to_list() if backend is POLARS else series.to_pylist()


def _convert_to_common_type(values: list[Any]) -> list[Any]:
    """Convert to integers, floats or datetimes if all `values` fit, else to text."""
    present = [value for value in values if not is_missing(value)]
    if len(set(map(type, present))) == 1 and not isinstance(present[0], datetime):
        return values
    convert: Any = _to_text
    if all(isinstance(value, int) for value in present):
        convert = int
    elif all(isinstance(value, int | float | Decimal) for value in present):
        convert = float
    elif all(isinstance(value, date) for value in present):
        zones = {getattr(value, "tzinfo", None) for value in present}
        convert = _to_datetime if len(zones) == 1 else _to_text
    return [None if is_missing(value) else convert(value) for value in values]


def _to_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def _to_datetime(value: date) -> datetime:
    return value if isinstance(value, datetime) else datetime.combine(value, time())
