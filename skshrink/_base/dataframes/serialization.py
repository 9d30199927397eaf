"""Convert the objects of pandas and pyarrow, which skops cannot save, to built-ins."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa


def decompose(value: Any) -> tuple[str, tuple[Any, ...]] | None:
    """Return a key of `CONSTRUCTORS` and its arguments; None for other objects.

    The arguments may need to be decomposed in turn.
    """
    library = type(value).__module__.partition(".")[0]
    if library == "pandas":
        return _decompose_pandas(value)
    if library == "pyarrow" and isinstance(value, pa.Table):
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, value.schema) as writer:
            writer.write(value)
        return "pyarrow.Table", (stream.getvalue().to_pybytes(),)
    if library == "pyarrow" and isinstance(value, pa.Array | pa.ChunkedArray):
        return "pyarrow.ChunkedArray", (pa.table({"values": value}),)
    return None


def _decompose_pandas(value: Any) -> tuple[str, tuple[Any, ...]] | None:
    match value:
        case pd.DataFrame():
            arrays = [column.array for _, column in value.items()]
            return "pandas.DataFrame", (arrays, value.index, value.columns)
        case pd.Series():
            return "pandas.Series", (value.array, value.index, value.name)
        case pd.Index():
            levels = [value.get_level_values(i).array for i in range(value.nlevels)]
            return "pandas.Index", (levels, list(value.names))
        case pd.Categorical():
            return "pandas.Categorical", (value.codes, value.categories, value.ordered)
        case pd.api.extensions.ExtensionArray(dtype=pd.ArrowDtype()):
            return "pandas.ArrowExtensionArray", (value.__arrow_array__(),)
        case pd.api.extensions.ExtensionArray(dtype=pd.StringDtype()):
            return "pandas.array", (
                value.to_numpy(object, na_value=None),
                str(value.dtype),
            )
        case pd.api.extensions.ExtensionArray():
            dtype = value.dtype
            if type(value) is pd.arrays.NumpyExtensionArray:
                dtype = dtype.numpy_dtype
            is_numpy = isinstance(dtype, np.dtype)
            return "pandas.array", (
                np.asarray(value, dtype if is_numpy else object),
                dtype,
            )
        case pd.Timedelta():
            return "pandas.Timedelta", (value.asm8,)
        case pd.Timestamp():
            return "pandas.Timestamp", (value.asm8, value.tzinfo)
    return ("pandas.NA", ()) if value is pd.NA else None


def _make_frame(arrays: list[Any], index: Any, columns: Any) -> Any:
    series = [_make_series(array, None, None) for array in arrays]
    frame = pd.DataFrame(dict(enumerate(series)), range(len(index)))
    return frame.set_axis(index).set_axis(columns, axis=1)


def _make_series(array: Any, index: Any, name: Any) -> Any:
    return pd.Series(array, index, array.dtype, name)


def _make_index(levels: list[Any], names: list[Any]) -> Any:
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels, names=names)
    return pd.Index(_make_series(levels[0], None, names[0]), tupleize_cols=False)


def _make_timestamp(utc: np.datetime64, zone: Any) -> Any:
    timestamp = pd.Timestamp(utc)
    return timestamp.tz_localize("UTC").tz_convert(zone) if zone else timestamp


CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "pandas.DataFrame": _make_frame,
    "pandas.Series": _make_series,
    "pandas.Index": _make_index,
    "pandas.Categorical": lambda *arguments: pd.Categorical.from_codes(*arguments),
    "pandas.ArrowExtensionArray": lambda values: pd.arrays.ArrowExtensionArray(values),
    "pandas.array": lambda values, dtype: pd.array(values, dtype),
    "pandas.Timedelta": lambda value: pd.Timedelta(value),
    "pandas.Timestamp": _make_timestamp,
    "pandas.NA": lambda: pd.NA,
    "pyarrow.Table": lambda data: pa.ipc.open_stream(data).read_all(),
    "pyarrow.ChunkedArray": lambda table: table.column(0),
}
