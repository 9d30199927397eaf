"""Immutable fitted state, and its serialization to built-in types."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from .dataframes.serialization import CONSTRUCTORS, decompose

KIND = "__record__"
#: Filled at import, so a module that defines records must not be imported lazily by
#: the estimator that stores them.
RECORD_TYPES: dict[str, type[Record]] = {}
#: Whether a `Deferred` is saved as None, for its estimator to defer again on loading.
OMITS_DEFERRED = ContextVar("omits_deferred", default=False)
_BUILT_IN_SCALARS = {bool, int, float, str, type(None)}
_CONSTRUCTORS: dict[str, Callable[..., Any]] = CONSTRUCTORS | {
    "dict": lambda keys, values: dict(zip(keys, values)),
    "ndarray": lambda items, shape, dtype: (
        np.fromiter(items, object).astype(dtype).reshape(shape)
    ),
}


@dataclass(frozen=True, eq=False)
class Record:
    """Base of every private state object; subclasses are frozen dataclasses too.

    Nothing writes to a record, or to its arrays, once an estimator holds it. So a
    failed call is undone by keeping the old record, readers need no lock, and a
    ``cached_property`` is never invalidated.

    `saved_as` and the ``__init__`` fields are the saved format; the class's name, its
    module and its caches are not.
    """

    _saved_as: ClassVar[str]

    def __init_subclass__(cls, *, saved_as: str) -> None:
        if RECORD_TYPES.get(saved_as, cls).__module__ != cls.__module__:
            raise TypeError(f"Two records are saved as {saved_as}.")
        cls._saved_as, RECORD_TYPES[saved_as] = saved_as, cls


class Deferred:
    """A record that is computed only when it is first read, or saved."""

    def __init__(self, compute: Callable[[], Any]) -> None:
        self._compute = compute

    def get_result(self) -> Any:
        value = self._compute()
        self._compute = lambda: value  # which releases the inputs
        return value


def resolve_deferred(value: Any) -> Any:
    return value.get_result() if type(value) is Deferred else value


def to_plain(value: Any) -> Any:
    """Replace each record in `value`, and whatever skops cannot save, by a dict."""
    if type(value) is Deferred:
        value = None if OMITS_DEFERRED.get() else value.get_result()
    if isinstance(value, Record):
        saved = {f.name: getattr(value, f.name) for f in fields(value) if f.init}
        return {KIND: value._saved_as, **to_plain(saved)}
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: to_plain(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(to_plain, value))
    if parts := _decompose(value):
        return {KIND: parts[0], "arguments": to_plain(parts[1])}
    return value


def _decompose(value: Any) -> tuple[str, tuple[Any, ...]] | None:
    if type(value) is dict:  # skops converts keys to text, and reads False as True
        return "dict", (list(value), list(value.values()))
    if type(value) is np.ndarray and value.dtype.kind in "OT":
        items = value.ravel().tolist()
        if value.dtype.kind == "T" or not set(map(type, items)) <= _BUILT_IN_SCALARS:
            return "ndarray", (items, value.shape, value.dtype.kind)
    return decompose(value)


def from_plain(value: Any) -> Any:
    """Invert `to_plain`."""
    if type(value) is dict:
        items = {key: from_plain(item) for key, item in value.items()}
        if (kind := items.pop(KIND, None)) in _CONSTRUCTORS:
            return _CONSTRUCTORS[kind](*items["arguments"])
        return items if kind is None else RECORD_TYPES[kind](**items)
    if type(value) in (tuple, list):
        return type(value)(map(from_plain, value))
    return value
