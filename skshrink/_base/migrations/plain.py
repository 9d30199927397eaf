"""Non-mutating edits of the plain form of a saved model."""

from collections.abc import Callable
from typing import Any

from ..record import KIND

type Plain = dict[str, Any]


def make_record(saved_as: str, **fields: Any) -> Plain:
    return {KIND: saved_as, **fields}


def is_record(value: Any, *saved_as: str) -> bool:
    return type(value) is dict and value.get(KIND) in saved_as


def map_records(value: Any, saved_as: str, change: Callable[[Plain], Any]) -> Any:
    """Apply `change` to each `saved_as` record within `value`, innermost first."""
    if type(value) in (tuple, list):
        return type(value)(map_records(item, saved_as, change) for item in value)
    if type(value) is not dict:
        return value
    items = {key: map_records(item, saved_as, change) for key, item in value.items()}
    return change(items) if is_record(items, saved_as) else items


def rename_fields(fields: Plain, **new_names: str) -> Plain:
    return {new_names.get(name, name): value for name, value in fields.items()}
