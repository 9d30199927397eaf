"""The encoding of a column of categories."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from hashlib import blake2b
from itertools import count, repeat
from typing import Any, Self

import numpy as np

from .._base.dataframes import ColumnArrays, to_list
from .._base.record import Record
from .values import parse_scalar

type Category = int | float | str
#: The index in the keys of each value, the row indices if the column is factorized, the
#: known keys and then the new ones, the new categories by key, and the column's index.
type ParsedCategories = tuple[list[int], Any, tuple[Category, ...], dict[Any, Any], int]

_MISSING = -1
# Up to this many rows, a loop is faster than NumPy.
_MAX_ROWS_TO_LOOP = 32
#: The limit of `Categories.late_values`.
_MAX_LATE_VALUES = 10_000
# Saved models depend on this number of outputs for each hashed value.
_N_HASHES = 4
# The spare outputs of a column that has more than `max_categories` values.
_OWN_SPARE_OUTPUTS = 16
# In a column of mostly rare values, the fraction of rows that gets an indicator.
_COMMON_FRACTION = 0.02
# An identifier has this fraction of unique values, among at least this many.
_UNIQUE_FRACTION, _MIN_IDENTIFIER_ROWS = 0.9, 500


@dataclass(frozen=True, eq=False)
class Categories(Record, saved_as="CategoryColumn"):
    """An indicator for each of `values`. Any other value is hashed to spare outputs.

    Those are `n_spare` outputs of its own, or the table's if that is zero. So the
    output for a value is fixed by `fit`, and `late_values` only lists the others.

    `saved_codes`, of shape (n_coded + 1, width), comes from format 2. It has the output
    of `values`, then of the first `late_values`, and last that of unlearned values.
    """

    values: tuple[Category, ...] = ()
    n_spare: int = 0
    is_exact: bool = False
    is_identifier: bool = False
    markers: tuple[str, ...] = ()  # texts that are missing values
    saved_codes: np.ndarray | None = None
    late_values: tuple[Category, ...] = field(default=(), compare=False)

    kind = "category"

    @classmethod
    def from_values(cls, values: list[Any], is_exact: bool, max_width: int) -> Self:
        """Choose the indicators for a column that holds `values`."""
        template = cls(is_exact=is_exact)
        counts: Counter = Counter()
        spellings: dict[Any, Any] = {}
        for value, n_rows in count_values(values).items():
            if (category := template._to_category(value)) is not None:
                key = template._get_key(category)
                counts[spellings.setdefault(key, category)] += n_rows
        ordered = sorted(counts, key=_get_sort_key)
        if len(ordered) <= max_width:
            return replace(template, values=tuple(ordered))
        n_rows, n_unique = counts.total(), list(counts.values()).count(1)
        is_identifier = n_unique >= max(_UNIQUE_FRACTION * n_rows, _MIN_IDENTIFIER_ROWS)
        n_spare = 1 if is_identifier else min(_OWN_SPARE_OUTPUTS, -(-max_width // 2))
        common = sorted(ordered, key=counts.__getitem__, reverse=True)
        common = common[: max_width - n_spare]
        if 2 * sum(map(counts.__getitem__, common)) < n_rows:
            threshold = max(_COMMON_FRACTION * n_rows, 1)
            common = [value for value in common if counts[value] > threshold]
        return cls(tuple(common), n_spare, is_exact, is_identifier)

    @property
    def width(self) -> int:
        return len(self.values) + self.n_spare

    @cached_property
    def _keys(self) -> tuple[Category, ...]:
        categories = self.values + self.late_values
        return tuple(map(str, categories)) if self.is_exact else categories

    @cached_property
    def _index_by_key(self) -> dict[Any, int]:
        return dict(zip(self._keys, count())) | dict.fromkeys(self.markers, _MISSING)

    def get_names(self, name: str) -> list[str]:
        spare = (f"spare{index}" for index in range(self.n_spare))
        return [f"{name}_{value}" for value in (*self.values, *spare)]

    def parse(self, table: ColumnArrays, index: int) -> ParsedCategories:
        values, row_indices = to_list(table.values[index]), table.indices.get(index)
        try:
            indices: Any = list(map(self._index_by_key.get, values))
        except TypeError:
            indices = [None] * len(values)  # `_to_category` names the unhashable value
        new: dict[Any, tuple[int, Category]] = {}
        position = 0
        for _ in range(indices.count(None)):
            position = indices.index(None, position)
            indices[position] = self._look_up(values[position], new)
        return indices, row_indices, self._keys + tuple(new), new, index

    def learn(self, parsed: ParsedCategories) -> Self:
        new, n_free = parsed[3], _MAX_LATE_VALUES - len(self.late_values)
        if self.is_identifier or not (new and n_free):
            return self
        added = [category for _, category in new.values()][:n_free]
        return replace(self, late_values=(*self.late_values, *added))

    def merge(self, other: Self) -> Self:
        known = self._index_by_key
        added = [v for v in other.late_values if self._get_key(v) not in known]
        return replace(self, late_values=(*self.late_values, *added)[:_MAX_LATE_VALUES])

    def write(self, parsed: ParsedCategories, out: np.ndarray, spare: Any) -> None:
        listed, row_indices, keys, _, salt = parsed
        n_coded, codes = len(self.values), self.saved_codes
        if self.n_spare:
            spare = out[:, n_coded:]
        if len(out) <= _MAX_ROWS_TO_LOOP and row_indices is None and codes is None:
            for row, index in enumerate(listed):
                if index >= n_coded:
                    for output, weight in _hash_key(salt, keys[index], spare.shape[1]):
                        spare[row, output] += weight
                elif index >= 0:
                    out[row, index] = 1
            return
        indices = np.array(listed, np.intp)
        if codes is None:
            _write_indicators(indices, row_indices, n_coded, out)
        else:
            n_coded = len(codes) - 1
            indices[indices >= len(self._keys)] = _MISSING
            coded = np.minimum(indices, n_coded)
            out[:] = codes[coded if row_indices is None else coded[row_indices]]
        if len(keys) > n_coded:
            _add_hashes(indices, row_indices, n_coded, keys, salt, spare)

    def _look_up(self, value: Any, new: dict[Any, tuple[int, Category]]) -> int:
        """Return the index of the key of `value`, adding it to `new` if unknown."""
        if (category := self._to_category(value)) is None:
            return _MISSING
        if (index := self._index_by_key.get(key := self._get_key(category))) is None:
            index, _ = new.setdefault(key, (len(self._keys) + len(new), category))
        return index

    def _to_category(self, value: Any) -> Category | None:
        """Convert `value` to a built-in type, or to None if it is missing."""
        if self.is_exact:
            if isinstance(value, str):
                return str(value) or None
            if isinstance(value, bool | np.bool_):
                return bool(value)
            if isinstance(value, bytes):
                return value.decode(errors="backslashreplace") or None
            if type(value).__name__ == "Interval":  # whose ends a NaN casts to floats
                ends = f"{parse_scalar(value.left)}, {parse_scalar(value.right)}"
                return f"{'(['[value.closed_left]}{ends}{')]'[value.closed_right]}"
        parsed = parse_scalar(value)
        if not isinstance(parsed, datetime):
            return parsed
        if parsed.tzinfo:
            parsed = parsed.astimezone(UTC).replace(tzinfo=None)
        return parsed.isoformat()

    def _get_key(self, category: Category) -> Any:
        """An exact category is compared as text, since a chunk may have 7 or "7"."""
        return str(category) if self.is_exact else category


def count_values(values: list[Any]) -> Counter:
    try:
        return Counter(values)
    except TypeError:
        return Counter(map(parse_scalar, values))  # names the unhashable value


def _get_sort_key(category: Category) -> tuple[bool, Any, str]:
    """Order numbers, and numbers in text, by value and before other text."""
    parsed = parse_scalar(category)
    is_text = not isinstance(parsed, int | float)
    return is_text, "" if is_text else parsed, str(category)


def _write_indicators(
    indices: np.ndarray, row_indices: Any, n_coded: int, out: np.ndarray
) -> None:
    if n_coded:
        # A row without an indicator writes zero to the first one.
        is_coded: np.ndarray = indices.view(np.uintp) < n_coded
        offsets: np.ndarray = indices * is_coded * len(out)
        if row_indices is not None:
            offsets, is_coded = offsets[row_indices], is_coded[row_indices]
        _flatten(out)[offsets + np.arange(len(out))] = is_coded


def _add_hashes(
    indices: np.ndarray,
    row_indices: Any,
    n_coded: int,
    keys: Sequence[Category],
    salt: int,
    spare: np.ndarray,
) -> None:
    """Add to `spare` the hash of each row whose index is at least `n_coded`."""
    is_hashed = indices >= n_coded
    if not len(rows := is_hashed.nonzero()[0]):
        return
    hashed_keys = map(keys.__getitem__, indices[rows].tolist())
    outputs, weights = _hash_keys(salt, hashed_keys, spare.shape[1])
    if row_indices is not None:
        rows = is_hashed[row_indices].nonzero()[0]
        ranks: np.ndarray = is_hashed.cumsum() - 1
        selected: np.ndarray = ranks[row_indices[rows]]
        outputs, weights = outputs.take(selected, 0), weights.take(selected, 0)
    offsets: np.ndarray = outputs * len(spare) + rows[:, None]
    np.add.at(_flatten(spare), offsets.ravel(), weights.ravel())


def _flatten(columns: np.ndarray) -> np.ndarray:
    return columns.reshape(-1, order="F", copy=False)


def _hash_keys(salt: int, keys: Iterable[Category], width: int) -> tuple[Any, Any]:
    """Return outputs in ``range(width)`` and weights, of shape (n_keys, n_hashes).

    The weights have a random sign and a magnitude from 1/4 to 3/4, so two keys differ
    even if their outputs collide.
    """
    digests = b"".join(map(_compute_digest, repeat(salt), keys))
    words = np.frombuffer(digests, "<i4").reshape(-1, 2, _N_HASHES)
    weights: np.ndarray = words[:, 1] * 2.0**-32
    return words[:, 0] % np.intp(width), weights + np.copysign(0.25, weights)


@lru_cache(maxsize=4096, typed=True)
def _hash_key(salt: int, key: Category, width: int) -> list[tuple[int, float]]:
    outputs, weights = _hash_keys(salt, [key], width)
    return list(zip(outputs[0].tolist(), weights[0].tolist()))


@lru_cache(maxsize=_MAX_LATE_VALUES, typed=True)
def _compute_digest(salt: int, key: Category) -> bytes:
    text = f"{salt}:{key}".encode(errors="surrogatepass")
    return blake2b(text, digest_size=8 * _N_HASHES).digest()
