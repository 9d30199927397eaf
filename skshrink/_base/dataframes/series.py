"""Convert a series to a NumPy array in which missing values stay missing."""

from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_polars, get_pyarrow

from .backends import (
    PANDAS,
    POLARS,
    PYARROW,
    DtypeTraits,
    get_columns,
    get_dtype_traits,
    to_native,
)
from .values import NUMERIC_KINDS, to_list

#: From this magnitude, float64 maps different integers to one value.
_MAX_EXACT_INTEGER = 2**53


def is_series(data: Any, name: str) -> bool:
    _, container = to_native(data, name)
    return container.backend is not None and not container.is_frame


def normalize_series(
    series: Any, backend: Any, name: Hashable, *, is_column: bool = False
) -> tuple[Any, DtypeTraits]:
    """Decode a pyarrow dictionary; return the series and the traits of its dtype.

    An unsupported dtype raises a ``ValueError`` with `name`, which is that of a column
    of X if `is_column`, and otherwise that of a parameter.
    """
    dtype = series.type if backend is PYARROW else series.dtype
    traits = get_dtype_traits(dtype, backend)
    if not traits.is_supported:
        subject = f"Column {name!r} of X" if is_column else name
        raise ValueError(
            f"{subject} has dtype {dtype}, which is not supported. Cast it to a "
            f"number of at most 64 bits, a string or a date, or drop it."
        )
    if traits.is_categorical and backend is PYARROW:
        # to_numpy would replace each null with a category.
        decoded = _decode_dictionary(series)
        return normalize_series(decoded, backend, name, is_column=is_column)
    return series, traits


def _decode_dictionary(series: Any) -> Any:
    arrow, dtype = get_pyarrow(), series.type
    if dtype.value_type == arrow.string_view():  # from polars; has no take kernel
        series = series.cast(arrow.dictionary(dtype.index_type, arrow.large_string()))
    return series.cast(series.type.value_type)


def to_array(data: Any, name: str, dtype: Any = None) -> np.ndarray:
    """Apply ``np.asarray`` to a series, a frame or an array-like named `name`.

    A missing value becomes NaN, NaT, None or ``pandas.NA``, depending on the dtype.
    """
    data, container = to_native(data, name)
    if container.is_frame:
        if not data.shape[1]:
            return np.empty(data.shape, dtype)
        matrix = interleave_pandas(data) if container.backend is PANDAS else None
        if matrix is not None and matrix.dtype.kind in NUMERIC_KINDS:
            return np.asarray(matrix, dtype)
        columns = [to_array(c, name) for c in get_columns(data, container.backend)]
        kinds = {column.dtype.kind for column in columns}
        if len(kinds) > 1 and not kinds.issubset(NUMERIC_KINDS):  # no common dtype
            columns = [np.fromiter(to_list(column), object) for column in columns]
        return np.asarray(np.column_stack(columns), dtype)
    if container.backend is PANDAS:  # several times faster than np.asarray
        data = data.to_numpy()
    elif container.backend is not None:
        data, _ = normalize_series(data, container.backend, name)
    return np.asarray(data, dtype)


@np.errstate(invalid="raise")
def interleave_pandas(frame: Any) -> np.ndarray | None:
    """Return ``frame.to_numpy()``, or None if that would overwrite a missing value.

    pandas casts categorical and sparse columns to the common dtype even if that has no
    NaN. The cast is checked, because reading the dtypes is slower than learning a row.
    """
    try:
        matrix: np.ndarray = frame.to_numpy()
    except FloatingPointError:
        return None
    # A cast from NaN to bool sets no floating-point flag. Only extension dtypes hold
    # one, and the public ways to detect those take as long as the conversion.
    may_hide_nan = matrix.dtype.kind == "b" and frame._mgr.any_extension_types
    if may_hide_nan and np.isnan(frame.to_numpy(np.float32)).any():
        return None
    return matrix


def to_exact_array(series: Any, traits: DtypeTraits) -> np.ndarray:
    """Convert a normalized series; integers with nulls are not rounded to floats."""
    values: np.ndarray = series.to_numpy()
    if traits.is_float or values.dtype.kind != "f":
        return values
    if not (np.abs(values) >= np.float64(_MAX_EXACT_INTEGER)).any():
        return values
    return np.array(nw.from_native(series, series_only=True).to_list(), dtype=object)


def split_zoned_times(series: Any, backend: Any) -> tuple[Any, Any] | None:
    """Return a series with a time zone in UTC and in local time; None for others."""
    dtype = series.type if backend is PYARROW else series.dtype
    if not getattr(dtype, "time_zone" if backend is POLARS else "tz", None):
        return None
    local = nw.from_native(series, series_only=True).dt.replace_time_zone(None)
    utc = series.dt.tz_convert(None) if backend is PANDAS else series
    return utc.to_numpy(), local.to_numpy()


def factorize_strings(
    series: Any, backend: Any, traits: DtypeTraits
) -> tuple[Any, np.ndarray] | None:
    """Factorize a normalized series of strings; return None for other series.

    Returns
    -------
    unique_values : ndarray of shape (n_unique,)
        In order of first occurrence. Null is None or the empty string.
    indices : ndarray of shape (n_samples,)
        The index of each row's value in `unique_values`.
    """
    if backend is PANDAS:
        if series.dtype.kind not in "OU":
            return None
        try:
            indices, unique = series.factorize()
        except TypeError, NotImplementedError:  # the caller reports unhashable values
            return None
        return np.append(np.asarray(unique, dtype=object), [None]), indices
    if not (traits.is_string or traits.is_categorical):
        return None
    if backend is PYARROW:
        encoded = series.combine_chunks().dictionary_encode(null_encoding="encode")
        unique = encoded.dictionary.to_numpy(zero_copy_only=False)
        return unique, encoded.indices.to_numpy()
    polars = get_polars()
    strings = series.cast(polars.String).fill_null("")
    unique = strings.unique(maintain_order=True)
    return unique.to_numpy(), strings.cast(polars.Enum(unique)).to_physical().to_numpy()
