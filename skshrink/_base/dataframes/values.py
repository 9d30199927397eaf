"""Missing values and text in Python objects and NumPy arrays."""

import re
import unicodedata
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas

NUMERIC_KINDS = "biuf"
_NO_BREAK_SPACE = re.compile("[\u00a0\u2007\u202f]")
_ZERO_WIDTH_SPACE = re.compile("[\u200b\ufeff]")


def normalize_text(text: str) -> str:
    """Remove invisible differences: padding, special spaces and decomposed accents."""
    if not text.isascii():
        text = _ZERO_WIDTH_SPACE.sub("", _NO_BREAK_SPACE.sub(" ", text))
        text = unicodedata.normalize("NFC", text)
    return text.strip().rstrip("\0")


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, NaT or ``pandas.NA``."""
    if value is None or value is getattr(get_pandas(), "NA", None):
        return True
    return (is_unequal := value != value) is True or is_unequal is np.True_


@cache
def is_numeric_type(value_type: type) -> bool:
    """Return whether all values of `value_type` are real numbers or missing."""
    if issubclass(value_type, np.timedelta64):  # registered as an integer by NumPy
        return False
    is_number = issubclass(value_type, Real | Decimal | np.bool_ | None)
    return is_number or value_type is type(getattr(get_pandas(), "NA", None))


def to_list(values: np.ndarray) -> list[Any]:
    """Convert a vector to a list; ``tolist`` would turn nanoseconds into integers."""
    return list(values) if values.dtype.kind in "Mm" else values.tolist()


def to_numeric(X: Any) -> Any:
    """Cast an object array to float64, with NaN for missing values.

    A numeric array or sparse matrix is returned unchanged.
    """
    if X.dtype.kind in NUMERIC_KINDS:
        return X
    if X.dtype.kind != "O":
        raise ValueError(f"X must hold real numbers; got dtype {X.dtype}.")
    if pandas := get_pandas():  # pandas.NA cannot occur unless pandas is imported
        X = np.where(pandas.isna(X), np.nan, X)
    return X.astype(np.float64)


def fill_masked(X: Any) -> Any:
    """Replace the masked values of an array, or of a list of rows, with NaN."""
    if isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X)):
        X = np.ma.array(X)
    if not np.ma.is_masked(X):
        return X
    return np.where(X.mask, np.nan, X.data)
