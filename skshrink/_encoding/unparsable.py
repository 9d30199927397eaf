"""Text that belongs in a column of numbers or dates, and so indicates no category."""

import re
from typing import Any

from .._base.dataframes import normalize_text
from .values import MONTH, parse_value

#: What ``pandas.read_csv`` reads as a missing value, and other readers leave as text.
MISSING_MARKER = re.compile(r"#?n/?a|<na>|[+-]?nan|nat|null|none", re.I)
PLACEHOLDER = re.compile(r"[-?.*_\u2013\u2014]+|missing|unknown|nil|n\.a\.?", re.I)
#: A few distinct values of this form are categories, such as "36 months".
QUANTITY = re.compile(r"[-+]?\d[\d.,]*\s[^\s\d]{1,10}")
_FORMULA_ERROR = r"\#[a-z0-9/_]+[!?] | \#+ | err(or|:\d+)? | [+-]?inf(inity)?"
_CURRENCY = r"([A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF)"
_FORMATTED_NUMBER = re.compile(
    rf"""['(]? [-+\u2212]? {_CURRENCY}? \s? [-+\u2212]?
    ( \d{{1,3}} ([.,'\u2019\s]\d{{2,3}})* [.,'\u2019\s]\d{{3}} ([.,]\d+)?  # 1,234.5
    | \d*[.,]\d+ ([eE][-+]?\d+ | \s[^\W\d]{{1,3}})?                  # 1,5 or 1.5 kg
    | \d+ )
    \s? ({_CURRENCY}|%)? [)-]?""",
    re.X,
)
_FORMATTED_DATE = re.compile(
    rf"""([a-z]{{3,9}},?\s)?
    ( \d\d?[-/.]\d\d?[-/.]\d{{4}} | \d\d?([-/])\d\d?\3\d\d | \d\d\.\d\d\.\d\d
    | \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?(st|nd|rd|th|\.)?[-/\s]{MONTH},?[-/\s]\d{{2,4}}
    | {MONTH}\s\d\d?(st|nd|rd|th)?,?\s\d{{4}} | \d+:\d\d )
    ([T,:\s].*)?""",
    re.I | re.X,
)
#: A malformed number or date, or a formula's error.
UNPARSABLE = re.compile(
    f"(?i:{_FORMATTED_DATE.pattern}|{_FORMULA_ERROR})|{_FORMATTED_NUMBER.pattern}", re.X
)


def make_value_error(value: Any, expected: str) -> ValueError:
    """Describe why `value` is not `expected`, and how to read the file correctly."""
    text = normalize_text(str(value))
    is_number = _FORMATTED_NUMBER.fullmatch(text) or QUANTITY.fullmatch(text)
    if _FORMATTED_DATE.fullmatch(text) and isinstance(parse_value(text), str):
        expected = "a valid and unambiguous date or time"
        remedy = "Parse it when reading, as with parse_dates and date_format."
    elif is_number and expected != "a date":
        remedy = "Convert it when reading, as with decimal, thousands or converters."
    else:
        remedy = (
            "Correct it, read it as a missing value with na_values, or skip its line "
            "with skiprows if that is a title or a header."
        )
    return ValueError(
        f"holds {value!r:.60}, which is not {expected}. {remedy} Alternatively, set "
        f"the column's entry in column_kinds to 'category' or 'drop'."
    )


def parse_values(values: list[Any], value_type: Any, expected: str) -> list[Any]:
    """Parse `values`, each of which must be missing or of `value_type`."""
    parsed = list(map(parse_value, values))
    for index, value in enumerate(parsed):
        if isinstance(value, str) and MISSING_MARKER.fullmatch(value):
            parsed[index] = None
        elif value is not None and not isinstance(value, value_type):
            raise make_value_error(values[index], expected)
    return parsed
