"""The encoding of a table: the outputs of its columns, then the spare outputs."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from .._base.dataframes import ColumnArrays
from .._base.record import Record
from .categories import Categories
from .columns import Column, LateColumn, Numbers, infer_column
from .dates import Dates

#: The number of spare outputs if no column is expected to have many more categories.
_MIN_SPARE_OUTPUTS = 8
# Many more are expected if this fraction of the later rows have a new category.
_NEW_CATEGORY_FRACTION = 0.05
_NUMBER_TYPES = {float, int, bool, type(None)}


@dataclass(frozen=True, eq=False)
class Layout(Record, saved_as="TableLayout"):
    """The part of an encoding that `fit` fixes; the tuples have an entry per column."""

    names: tuple[str, ...]
    widths: tuple[int, ...]
    is_number: tuple[bool, ...]
    dropped: tuple[int, ...]
    n_spare: int
    params: dict[str, Any]

    @cached_property
    def spans(self) -> list[slice]:
        """The outputs of each column, and last the spare outputs."""
        edges = accumulate((*self.widths, self.n_spare), initial=0)
        return [slice(start, stop) for start, stop in pairwise(edges)]

    @cached_property
    def encoded(self) -> list[int]:
        return sorted(set(range(len(self.names))).difference(self.dropped))

    @cached_property
    def non_numeric(self) -> list[int]:
        return [index for index in self.encoded if not self.is_number[index]]

    @cached_property
    def has_only_numbers(self) -> bool:
        return all(self.is_number)

    @cached_property
    def number_indices(self) -> tuple[Any, Any]:
        """The columns of numbers, and their outputs."""
        if self.has_only_numbers:
            return slice(None), slice(None)  # which copies nothing
        inputs = np.flatnonzero(self.is_number)
        return inputs, np.array([self.spans[i].start for i in inputs], dtype=np.intp)


@dataclass(frozen=True, eq=False)
class Encoding(Record, saved_as="TableEncoding"):
    """A record for each column, and the positions of their outputs."""

    layout: Layout
    columns: tuple[Column, ...]

    @classmethod
    def from_table(
        cls,
        table: ColumnArrays,
        names: Sequence[str],
        kinds: dict[int, str],
        params: dict[str, Any],
    ) -> Self:
        """Choose the outputs for `table`; `kinds` overrides those that are inferred."""
        columns, n_spare, max_categories = [], 0, int(params["max_categories"])
        for index, name in enumerate(names):
            try:
                column = infer_column(table, index, kinds.get(index), max_categories)
            except (OverflowError, TypeError, ValueError) as error:
                raise _add_column_context(error, name, table, index) from None
            columns.append(column)
            is_categorical = isinstance(column, Categories)
            if is_categorical and column.is_identifier and index not in kinds:
                warnings.warn(
                    f"Column {name!r} has almost no repeated values, like an "
                    f"identifier or free text, so its output is only a hash. Pass "
                    f"column_kinds={{{name!r}: 'drop'}}, or vectorize the column.",
                    stacklevel=2,
                )
            if isinstance(column, LateColumn) or (
                is_categorical and not column.n_spare
            ):
                is_growing = is_categorical and _is_growing(column, table, index)
                n_spare = max(
                    n_spare, max_categories if is_growing else _MIN_SPARE_OUTPUTS
                )
        layout = Layout(
            names=tuple(names),
            widths=tuple(column.width for column in columns),
            is_number=tuple(isinstance(column, Numbers) for column in columns),
            dropped=tuple(index for index, kind in kinds.items() if kind == "drop"),
            n_spare=min(n_spare, max_categories),
            params=params,
        )
        return cls(layout, tuple(columns))

    def get_output_names(self, input_names: Sequence[str]) -> list[str]:
        """Name the outputs; a name that was already used gets a numeric suffix."""
        names = [n for c, i in zip(self.columns, input_names) for n in c.get_names(i)]
        names += [f"spare{index}" for index in range(self.layout.n_spare)]
        reserved, unique = set(names), dict[str, None]()
        for name in names:
            candidate, suffix = name, 1
            while candidate in unique or (suffix > 1 and candidate in reserved):
                candidate = f"{name}_{(suffix := suffix + 1)}"
            unique[candidate] = None
        return list(unique)

    def get_date_spans(self) -> dict[str, float]:
        """Return the learned range of each column of clipped dates, in days."""
        return {
            name: column.last_day - column.first_day
            for name, column in zip(self.layout.names, self.columns)
            if isinstance(column, Dates) and column.last_day >= column.first_day
        }

    def merge(self, other: Self) -> Self:
        """Add what was learned after `fit` by an encoding that gives equal outputs."""
        pairs: Any = zip(self.columns, other.columns)
        return type(self)(self.layout, tuple(a.merge(b) for a, b in pairs))

    def encode(self, table: ColumnArrays, *, learn: bool) -> tuple[Self, np.ndarray]:
        """Return the encoding, extended by `table` if `learn`, and the output."""
        layout, spans = self.layout, self.layout.spans
        columns: Any = self.columns
        out = np.zeros((table.n_rows, spans[-1].stop), order="F")
        spare, has_numbers = out[:, spans[-1]], self._write_numbers(table.values, out)
        try:
            for index in layout.non_numeric if has_numbers else layout.encoded:
                column = columns[index]
                parsed = column.parse(table, index)
                if learn and (column := column.learn(parsed)) is not columns[index]:
                    columns = (*columns[:index], column, *columns[index + 1 :])
                column.write(parsed, out[:, spans[index]], spare)
        except (OverflowError, TypeError, ValueError) as error:
            name = layout.names[index]
            raise _add_column_context(error, name, table, index) from None
        return self if columns is self.columns else type(self)(layout, columns), out

    def _write_numbers(self, values: Any, out: np.ndarray) -> bool:
        """Convert all the columns of numbers at once, if no value needs parsing."""
        if isinstance(values, np.ndarray) and values.dtype.kind in "biufO":
            inputs, outputs = self.layout.number_indices
            block = values[inputs]
            if block.dtype != object or set(map(type, block.flat)) <= _NUMBER_TYPES:
                with suppress(OverflowError):
                    out[:, outputs] = numbers = block.T.astype(np.float64, copy=False)
                    return not np.isinf(numbers).any()
        return False


def _is_growing(column: Categories, table: ColumnArrays, index: int) -> bool:
    """Return whether `table` is sorted by the column, or too short to cover it."""
    listed, row_indices, *_ = column.parse(table, index)
    indices = np.array(listed)[slice(None) if row_indices is None else row_indices]
    observed: np.ndarray = indices[indices >= 0]
    if np.count_nonzero(np.diff(observed)) < max(len(column.values), 1):
        return True  # each category is one run of rows
    earlier, later = np.array_split(observed, 2)
    is_new = np.bincount(earlier, minlength=len(column.values)) == 0
    return bool(np.count_nonzero(is_new[later]) > _NEW_CATEGORY_FRACTION * len(later))


def _add_column_context(
    error: Exception, name: str, table: ColumnArrays, index: int
) -> Exception:
    """Prefix `error` with the column's name, and with its dtype for a type error."""
    if isinstance(error, TypeError):
        return TypeError(f"Column {name!r} (dtype {table.get_dtype(index)}) {error}")
    return ValueError(f"Column {name!r} {error}")
