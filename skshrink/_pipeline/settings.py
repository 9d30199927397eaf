"""Compare transformers with their earlier selves, or with another pipeline's."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from functools import cache
from inspect import signature
from itertools import islice, zip_longest
from numbers import Number
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn.frozen import FrozenEstimator

from .._base.record import Record, to_plain
from .steps import is_stateless, iter_leaves

type Steps = list[tuple[str, Any]]
type Settings = dict[str, str]

# A vocabulary may be long, and is described with every batch.
_MAX_ITEMS = 256
_SCALAR_TYPES = {bool, int, float, str, type(None)}


def describe_steps(steps: Steps) -> Settings:
    """List the parameters, nested ones too, in a way that survives saving."""
    settings: Settings = {}
    for name, step in steps:
        _describe_into(settings, name, step)
    return settings


def _describe_into(settings: Settings, path: str, value: Any) -> None:
    settings[path] = _format_value(value)
    if not hasattr(type(value), "get_params"):
        return
    for name in _get_parameter_names(value.__class__):
        parameter: Any = getattr(value, name, None)
        if type(parameter) in _SCALAR_TYPES:
            settings[f"{path}__{name}"] = repr(parameter)
            continue
        _describe_into(settings, f"{path}__{name}", parameter)
        if name in ("steps", "transformer_list", "transformers"):
            for child_name, child, *_ in parameter:
                _describe_into(settings, f"{path}__{child_name}", child)


@cache
def _get_parameter_names(cls: Any) -> tuple[str, ...]:
    return tuple(signature(cls).parameters)


def _format_value(value: Any) -> str:
    if hasattr(type(value), "get_params"):
        return type(value).__name__
    if isinstance(value, Number | str | np.dtype | None):
        return repr(value)
    if isinstance(value, set | frozenset):
        value = sorted(map(repr, value)) if len(value) <= _MAX_ITEMS else [len(value)]
    elif isinstance(value, Mapping):
        value = value.items()
    elif isinstance(value, np.ndarray):
        value = value.ravel()
    elif not isinstance(value, list | tuple):
        name = getattr(value, "__name__", type(value).__name__)
        return name if name != "<lambda>" else _format_code(value.__code__)
    return f"{len(value)}: [{', '.join(map(_format_value, islice(value, _MAX_ITEMS)))}]"


def _format_code(code: Any) -> str:
    return _format_value([code.co_code.hex(), code.co_consts, code.co_names])


def find_changed_setting(before: Settings, current: Settings) -> str | None:
    """Name a step or parameter that differs.

    One that only one side has is ignored: a new scikit-learn may add parameters.
    """
    if before == current:
        return None
    for old, new in zip_longest(_get_step_names(before), _get_step_names(current)):
        if old != new:
            return new or old
    shared = before.keys() & current.keys()
    return min((name for name in shared if before[name] != current[name]), default=None)


def _get_step_names(settings: Iterable[str]) -> list[str]:
    return [name for name in settings if "__" not in name]


def find_changed_state(steps: Steps, other_steps: Steps) -> str | None:
    """Name a step whose fitted state differs, among steps of equal settings."""
    for (name, step), (_, other) in zip(steps, other_steps):
        pairs = zip_longest(_iter_states(name, step), _iter_states(name, other))
        for state, other_state in pairs:
            if not _are_equal(state, other_state):
                return (state or other_state)[0]
    return None


def _iter_states(name: str, step: Any, is_frozen: bool = False) -> Iterator[Any]:
    """Yield the path and the fitted state of each leaf of `step`."""
    for path, leaf in iter_leaves(name, step):
        if isinstance(leaf, FrozenEstimator):
            yield from _iter_states(path, leaf.estimator, is_frozen=True)
        elif not is_stateless(leaf):
            # Other private attributes are caches, such as the id of a list of words.
            state = {
                key: value
                for key, value in vars(leaf).items()
                if key.endswith("_") or key == "_state"
            }
            # Unlike a record, its plain form also has the fields that `merge` combines.
            yield path, to_plain(state) if is_frozen else state


def _are_equal(a: Any, b: Any) -> bool:
    """Compare by value, whatever the memory layout; NaN is equal to itself."""
    if a is b:
        return True
    if isinstance(a, np.ndarray | np.generic) and isinstance(
        b, np.ndarray | np.generic
    ):
        if a.shape != b.shape or a.dtype.kind != b.dtype.kind:
            return False
        if a.dtype.kind in "OV":
            return _are_equal(a.tolist(), b.tolist())
        return bool(np.array_equal(a, b, equal_nan=a.dtype.kind in "fcmM"))
    if type(a) is not type(b):
        return False
    if type(a) in _SCALAR_TYPES:
        return a == b or (a != a and b != b)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_are_equal, a, b))
    if isinstance(a, Mapping):
        return a.keys() == b.keys() and all(_are_equal(a[key], b[key]) for key in a)
    if isinstance(a, Record):
        names = [field.name for field in fields(a) if field.compare]
        return all(_are_equal(getattr(a, name), getattr(b, name)) for name in names)
    if sparse.issparse(a):
        return a.shape == b.shape and not (a != b).nnz
    if type(a).__module__.startswith(("sklearn.", "scipy.")) and (
        state := a.__getstate__()
    ):
        return _are_equal(state, b.__getstate__())
    return joblib.hash(a, coerce_mmap=True) == joblib.hash(b, coerce_mmap=True)
