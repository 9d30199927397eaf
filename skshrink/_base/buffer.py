"""Rows that were accepted and are not yet learned."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from .record import Record


@dataclass(frozen=True, eq=False)
class RowBuffer[Part](Record, saved_as="RowBuffer"):
    """An immutable sequence of parts, each of which holds some rows.

    Appending copies no rows. The owner chooses what a part is, and when to flush.
    """

    parts: tuple[Part, ...] = ()
    n_rows: int = 0

    @classmethod
    def from_parts(
        cls, parts: Iterable[Part], count_rows: Callable[[Any], int] = len
    ) -> Self:
        """Collect those of `parts` that have rows."""
        nonempty = tuple(filter(count_rows, parts))
        return cls(nonempty, sum(map(count_rows, nonempty)))

    def __len__(self) -> int:
        return self.n_rows

    def __add__(self, later: Self) -> Self:
        return self.extend(later.parts, later.n_rows)

    def extend(self, parts: tuple[Part, ...], n_rows: int) -> Self:
        """Append `parts`, which hold `n_rows` rows in all."""
        return type(self)(self.parts + parts, self.n_rows + n_rows)

    def compact(self, concatenate: Callable[[Sequence[Part]], Part]) -> Self:
        """Join the parts into one."""
        return type(self)((concatenate(self.parts),), self.n_rows)

    def get_parts_after(self, prefix: Self) -> tuple[Part, ...] | None:
        """Return the parts appended since `prefix`, or None if it is not a prefix.

        Readers use it to extend cached work. Copies of an estimator share caches, and
        may have been given different rows since.
        """
        n_parts = len(prefix.parts)
        return self.parts[n_parts:] if self.parts[:n_parts] == prefix.parts else None


EMPTY_BUFFER: RowBuffer[Any] = RowBuffer()
