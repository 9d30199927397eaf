"""Parse a value, independently of the dtype that its reader inferred for the column."""

import math
import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np

from .._base.dataframes import is_missing, normalize_text

#: None is a missing value. Booleans are 0 and 1, and durations are seconds.
type Value = int | float | datetime | str | None

SECOND = np.timedelta64(1, "s")
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR, _DAY = r"[12]\d\d\d", r"\d\d?(st|nd|rd|th|\.)?"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.I | re.A)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?", re.A)
_CLOCK_TIME = re.compile(
    r"([01]?\d|2[0-4]|\d+(?=:.*:)):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?"
    r"\s?([ap]m)?(?:z|[+-]\d\d:\d\d(?<=.{14}))?",
    re.I | re.A,
)
# pandas guesses the order of the fields, so it gets only spellings that determine it.
_UNAMBIGUOUS_DATE = re.compile(
    rf"""([a-z]{{3,9}},?\s)?
    ( {_YEAR}[-/.](0?[1-9]|1[0-2])[-/.]\d\d? | {_DAY}[-/\s]{MONTH},?[-/\s]{_YEAR}
    | {MONTH}\s+{_DAY},?\s(\d\d:\d\d:\d\d\s)?{_YEAR} ) ([T,\s].*)?
    | {_YEAR}([-/](0[1-9]|1[0-2])|-?Q[1-4]) | ({MONTH}[-\s]|(0[1-9]|1[0-2])/){_YEAR}""",
    re.I | re.A | re.X,
)
_DURATION = re.compile(
    r"""-?\d+\sdays?,?\s\+?\d\d?:\d\d:[\d.]+ | P(\d+D)?T([\d.]+[HMS])+
    | -?([\d.]+\s?(days?|hours?|minutes?|min|seconds?|sec)\s?)+ | \d+h(\s?\d+[ms])+""",
    re.A | re.X,
)


def parse_value(value: Any) -> Value:
    """Apply `parse_scalar`, and also parse times, durations and spelled dates."""
    if type(value) is str:
        parsed = _parse_text(value)
    else:
        is_period = type(value).__name__ == "Period"
        parsed = parse_scalar(value.start_time if is_period else value)
    return _parse_temporal_text(parsed) if type(parsed) is str else parsed


def parse_scalar(value: Any) -> Value:
    """Return the canonical form of `value`, so that 7, 7.0 and " 7" are equal."""
    if isinstance(value, str):
        return _parse_text(value)
    if is_missing(value):
        return None
    if isinstance(value, timedelta | np.timedelta64):
        return float(np.timedelta64(getattr(value, "asm8", value)) / SECOND)
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if isinstance(value, Real | Decimal):
        number = float(value)
        if not math.isfinite(number):
            return str(number)
        return int(number) if number.is_integer() else number
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, date | np.datetime64):
        return np.array(value, dtype="M8[us]").item()
    if isinstance(value, bytes):
        return _parse_text(value.decode(errors="backslashreplace"))
    if isinstance(value, time | UUID) or type(value).__name__ in ("Interval", "Period"):
        return _parse_text(str(value))
    raise TypeError(
        f"holds {value!r:.60}, of type {type(value).__name__}. A value must be a "
        f"number, a boolean, text or a date. Convert the column, or set its entry in "
        f"column_kinds to 'drop'."
    )


@lru_cache(maxsize=4096)
def _parse_text(text: str) -> Value:
    text = normalize_text(text)
    if _NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
        return int(text) if text.isdigit() and len(text) < 64 else parse_scalar(number)
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return {"": None, "true": 1, "false": 0}.get(text.lower(), text)


@lru_cache(maxsize=4096)
def _parse_temporal_text(text: str) -> Value:
    """Return a date, or seconds for a time or a duration; otherwise `text`."""
    if match := _CLOCK_TIME.fullmatch(text):
        hours, minutes, seconds, meridiem = match.groups("")
        hour = int(hours) % 12 + 12 * (meridiem[0] in "pP") if meridiem else int(hours)
        return 3600 * hour + 60 * int(minutes) + float(seconds or 0)
    is_date = _UNAMBIGUOUS_DATE.fullmatch(text)
    if is_date or _DURATION.fullmatch(text):
        try:
            import pandas
        except ImportError:
            raise ValueError(
                f"holds {text!r:.60}, which requires pandas to be parsed. Install "
                f"pandas, or parse the column when reading the file."
            ) from None
        with suppress(ValueError):
            parse = pandas.Timestamp if is_date else pandas.Timedelta
            return parse_scalar(parse(text))
    return text
