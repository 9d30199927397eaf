"""The one adapter for pandas, polars, pyarrow and narwhals frames and series.

narwhals identifies containers and dtypes. Both results are cached, and values are read
from the native object: wrapping a frame takes longer than learning a row, and fails on
duplicate column names.
"""

from .backends import get_native_dtypes, to_native
from .frames import ColumnArrays, split_columns, to_numeric_matrix
from .indexing import as_table, take_columns, take_rows
from .names import (
    Names,
    check_same_columns,
    find_columns,
    get_column_names,
    get_learned_columns,
    set_columns,
)
from .series import is_series, to_array
from .stacking import stack_rows
from .values import (
    NUMERIC_KINDS,
    fill_masked,
    is_missing,
    normalize_text,
    to_list,
    to_numeric,
)

__all__ = [
    "NUMERIC_KINDS",
    "ColumnArrays",
    "Names",
    "as_table",
    "check_same_columns",
    "fill_masked",
    "find_columns",
    "get_column_names",
    "get_learned_columns",
    "get_native_dtypes",
    "is_missing",
    "is_series",
    "normalize_text",
    "set_columns",
    "split_columns",
    "stack_rows",
    "take_columns",
    "take_rows",
    "to_array",
    "to_list",
    "to_native",
    "to_numeric",
    "to_numeric_matrix",
]
