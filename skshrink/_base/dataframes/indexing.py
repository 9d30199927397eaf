"""Select the rows and columns of arrays, sparse matrices, frames and series."""

from numbers import Number
from typing import Any

import numpy as np
from narwhals.dependencies import get_pyarrow
from numpy.typing import NDArray
from scipy import sparse

from .backends import PANDAS, PYARROW, to_native
from .series import to_array


def as_table(X: Any) -> Any:
    """Return `X` as a native frame or series, a CSR matrix or an array."""
    X, container = to_native(X)
    if hasattr(X, "shape"):
        return X.tocsr() if sparse.issparse(X) else X
    if container.backend is PYARROW:
        return to_array(X, "X")
    objects = np.array(X, dtype=object)  # preserves strings, dicts and ragged lists
    if objects.size and isinstance(objects.flat[0], Number):
        numbers = np.asarray(X)
        return objects if numbers.dtype.kind in "US" else numbers
    return objects


def take_rows(X: Any, rows: NDArray | slice) -> Any:
    """Select rows by position, with a slice or indices of shape (n_selected,)."""
    X, container = to_native(X)
    if isinstance(rows, slice) or container.backend not in (PANDAS, PYARROW):
        return X[rows]
    if container.backend is PYARROW and container.is_frame:
        X = _cast_string_views(X)
    return X.take(rows)


def take_columns(X: Any, columns: int | list[int]) -> Any:
    """Select columns by position; an int gives a result of shape (n_samples,)."""
    X, container = to_native(X)
    if container.backend is PYARROW:
        return X.select(columns) if isinstance(columns, list) else X.column(columns)
    return X.iloc[:, columns] if container.backend is PANDAS else X[:, columns]


def _cast_string_views(table: Any) -> Any:
    """Cast ``string_view``, which polars exports and ``take`` does not support."""
    arrow = get_pyarrow()
    for index, field in enumerate(table.schema):
        if field.type == arrow.string_view():
            column = table.column(index).cast(arrow.large_string())
            table = table.set_column(index, field.name, column)
    return table
