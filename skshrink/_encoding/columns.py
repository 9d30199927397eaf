"""The kinds of column, and the choice among them.

Every kind has the same methods. `parse` reads its column once, for `learn` and `write`.
`write` fills the column's outputs `out`, and may add to the table's `spare` outputs.
Errors are raised without the column's name, which `Encoding` prepends.
"""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import filterfalse
from typing import Any, Self

import numpy as np

from .._base.dataframes import ColumnArrays, is_missing, to_list
from .._base.record import Record
from .categories import Categories, count_values
from .dates import Dates
from .unparsable import (
    MISSING_MARKER,
    PLACEHOLDER,
    QUANTITY,
    UNPARSABLE,
    make_value_error,
    parse_values,
)
from .values import SECOND, parse_scalar, parse_value

KINDS = ("number", "date", "unclipped_date", "category", "drop")
# Words among integers, as in 1, 2, 3, "more", are errors below this fraction of rows.
_MIN_WORD_FRACTION = 0.05
_MAX_SMALL_CODE = 10
_MAX_QUANTITY_CATEGORIES = 64


@dataclass(frozen=True, eq=False)
class Numbers(Record, saved_as="NumberColumn"):
    """Numbers, booleans, and durations and clock times in seconds."""

    kind = "number"
    width = 1

    def get_names(self, name: str) -> list[str]:
        return [name]

    def parse(self, table: ColumnArrays, index: int) -> Any:
        values = table.values[index]
        if values.dtype.kind == "m":
            values = values / SECOND
        elif values.dtype.kind not in "biuf" or np.isinf(values).any():
            numbers = parse_values(to_list(values), int | float, "a finite number")
            values = np.array(numbers, dtype=np.float64)
        return values[table.indices[index]] if index in table.indices else values

    def learn(self, parsed: Any) -> Self:
        return self

    def merge(self, other: Self) -> Self:
        return self

    def write(self, parsed: Any, out: np.ndarray, spare: np.ndarray) -> None:
        out[:, 0] = parsed


@dataclass(frozen=True, eq=False)
class Dropped(Record, saved_as="DroppedColumn"):
    """A column that is never read, and has no outputs."""

    kind = "drop"
    width = 0

    def get_names(self, name: str) -> list[str]:
        return []

    def merge(self, other: Self) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class LateColumn(Record, saved_as="UnseenColumn"):
    """A column that was empty in `fit`, and whose first values choose its `content`.

    The first output has a number, or a date's days. Categories are hashed to the
    others, which only format 2 has, or to the table's spare outputs. `markers` are the
    texts, such as "none", that were learned as missing values, and so must stay that.
    """

    width: int = 1
    content: Numbers | Dates | Categories | None = None
    markers: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return "empty" if self.content is None else self.content.kind

    def get_names(self, name: str) -> list[str]:
        return [name, *Categories(n_spare=self.width - 1).get_names(name)]

    def parse(self, table: ColumnArrays, index: int) -> Any:
        """Return the content, inferred from `table` if there is none, and its input."""
        content = self.content or infer_column(table, index, None, max_categories=None)
        if isinstance(content, LateColumn):
            values = map(parse_scalar, to_list(table.values[index]))
            return None, set(filter(None, values))
        if self.content is None and isinstance(content, Categories):
            content = replace(content, n_spare=self.width - 1, markers=self.markers)
        return content, content.parse(table, index)

    def learn(self, parsed: Any) -> Self:
        if parsed[0] is None:
            new = parsed[1].difference(self.markers)
            return replace(self, markers=(*self.markers, *sorted(new))) if new else self
        content = parsed[0].learn(parsed[1])
        return self if content is self.content else replace(self, content=content)

    def merge(self, other: Any) -> Self:
        return replace(self, content=self.content and self.content.merge(other.content))

    def write(self, parsed: Any, out: np.ndarray, spare: np.ndarray) -> None:
        out[:, 0] = np.nan
        # In format 2, a column stays empty until it is learned.
        content: Any = self.content or (parsed[0] if self.width == 1 else None)
        if content is not None:
            own = out[:, 1:] if isinstance(content, Categories) else out[:, :1]
            content.write(parsed[1], own, spare)


type Column = Numbers | Dates | Categories | Dropped | LateColumn


def infer_column(
    table: ColumnArrays, index: int, kind: str | None, max_categories: int | None
) -> Any:
    """Make the record for column `index`, inferring a `kind` of None from its values.

    With `max_categories` None, categories get no indicators.
    """
    if kind == "drop":
        return Dropped()
    values = table.get_column(index)
    if kind is None and _is_empty(values):
        return LateColumn()
    is_exact = kind == "category" or table.is_categorical(index)
    match kind or ("category" if is_exact else _infer_kind(values)):
        case "empty":
            return LateColumn()
        case "number":
            return Numbers()
        case "date" | "unclipped_date" as kind:
            return Dates(is_clipped=kind == "date")
    listed = to_list(values)
    is_exact = is_exact or "Interval" in {t.__name__ for t in set(map(type, listed))}
    if max_categories is None:
        return Categories(is_exact=is_exact)
    return Categories.from_values(listed, is_exact, max_categories)


def _is_empty(values: np.ndarray) -> bool:
    if values.dtype.kind in "fmM":
        return bool(np.isnan(values).all())
    return all(map(is_missing, values))


def _infer_kind(values: np.ndarray) -> str:
    """Unparsable text counts as numbers or dates, so that `parse` raises for it."""
    if values.dtype.kind in "biufmM":
        if values.dtype.kind in "iu" and np.abs(values, dtype=float).max() >= 2.0**53:
            _check_integers_stay_distinct(set(values.tolist()))
        return "date" if values.dtype.kind == "M" else "number"
    counts: Counter = Counter()
    for value, n_rows in count_values(to_list(values)).items():
        counts[parse_value(value)] += n_rows
    del counts[None]
    others = [value for value in counts if not isinstance(value, str)]
    texts = [
        v for v in counts if isinstance(v, str) and not MISSING_MARKER.fullmatch(v)
    ]
    informative = [text for text in texts if not PLACEHOLDER.fullmatch(text)]
    if not informative and not others:
        return "category" if len(texts) > 1 else "empty"

    def count_rows(values: list[Any]) -> int:
        return sum(map(counts.__getitem__, values))

    words = list(filterfalse(UNPARSABLE.fullmatch, informative))
    quantities = list(filter(QUANTITY.fullmatch, words))
    if len(quantities) > max(_MAX_QUANTITY_CATEGORIES, len(words) / 2):
        raise make_value_error(quantities[0], "a number")
    word_fraction = count_rows(words) / count_rows(informative + others)
    if len(words) == len(informative) and _are_codes(others, len(words)):
        is_text = word_fraction >= _MIN_WORD_FRACTION
    else:
        is_text = word_fraction > 0.5 and (len(words) > 1 or not others)
    if is_text:
        return "category"
    _check_integers_stay_distinct({value for value in others if type(value) is int})
    dates = [value for value in others if isinstance(value, datetime)]
    return "date" if 2 * count_rows(dates) > count_rows(others) else "number"


def _are_codes(values: list[Any], n_words: int) -> bool:
    """Return whether `values` could be category codes, beside `n_words` words."""
    if not all(isinstance(value, int) for value in values):
        return False
    are_small = all(0 <= value <= _MAX_SMALL_CODE for value in values)
    return n_words > 1 or len(values) <= 1 or are_small


def _check_integers_stay_distinct(integers: set[int]) -> None:
    integer_by_float: dict[float, int] = {}
    for integer in integers:
        if (other := integer_by_float.setdefault(float(integer), integer)) != integer:
            raise ValueError(
                f"holds {other} and {integer}, which are equal as float64. Set the "
                f"column's entry in column_kinds to 'category', 'drop' or 'number'."
            )
