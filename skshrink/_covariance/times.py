"""Durations, and the times at which rows were observed."""

import re
from datetime import timedelta
from numbers import Number
from typing import Any

import numpy as np

from .._base.dataframes import to_array


def is_duration(value: Any) -> bool:
    return value is not None and isinstance(value, timedelta | np.timedelta64)


def check_duration(value: Any, name: str) -> np.timedelta64:
    """Return `value` as a timedelta64; it must be positive and of fixed length."""
    duration = np.timedelta64(getattr(value, "asm8", value))  # pandas has nanoseconds
    scale_factor, _ = np.datetime_data(duration.dtype)
    if scale_factor in ("Y", "M", "generic") or not duration > np.timedelta64(0, "s"):
        raise ValueError(
            f"{name} must be a positive duration, in weeks or a shorter unit; got "
            f"{value!r}."
        )
    return duration


def check_times(times: Any, X: Any, n_rows: int) -> np.ndarray:
    """Return `times` as datetime64 of shape (n_rows,); None means the index of `X`."""
    if times is None:
        times = getattr(X, "index", None)
        is_period = hasattr(times, "to_timestamp")
        if not is_period and getattr(getattr(times, "dtype", 0), "kind", 0) != "M":
            raise ValueError(
                "halflife is a duration, so each row needs a time; got times=None. "
                "Pass times, or a DataFrame with a DatetimeIndex."
            )
    # With the base dtype, pandas converts zone-aware times to UTC instead of objects.
    base = getattr(getattr(times, "dtype", None), "base", None)
    times = getattr(times, "asm8", times)
    values = to_array(times, "times") if base is None else np.asarray(times, base)
    try:
        if values.dtype.kind not in "MOU" or isinstance(values.flat[0], Number):
            raise ValueError(f"got {values.flat[0]!r}")
        if values.dtype.kind != "M":
            values = _parse_times(values)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"times must contain dates or times: {error}.") from None
    if values.shape not in ((), (n_rows,)):
        raise ValueError(
            f"times has shape {values.shape}; expected ({n_rows},), one time for each "
            f"row of X."
        )
    if np.isnat(values).any():
        raise ValueError("times contains NaT.")
    values = values.astype(np.promote_types(values.dtype, "datetime64[s]"))
    return np.broadcast_to(values, n_rows)


def _parse_times(values: np.ndarray) -> np.ndarray:
    """Convert strings or objects to datetime64; a period counts from its start."""
    # NumPy would keep only the date of a pandas Period.
    items = [getattr(value, "start_time", value) for value in values.flat]
    parsed = np.array(items, dtype="datetime64[us]").reshape(values.shape)
    for item in items:
        # NumPy would read "20240101" as a year, and wrap it around.
        if isinstance(item, str) and re.match(r"\s*[+-]?\d{5}", item):
            raise ValueError(f"got {str(item)!r}; write dates as 'YYYY-MM-DD'")
    return parsed


def compute_decay(earlier: np.ndarray, now: np.ndarray, halflife: Any) -> Any:
    """Return the factor on a weight from the time `earlier`, at the time `now`."""
    return np.exp2((earlier - now) / check_duration(halflife, "halflife"))
