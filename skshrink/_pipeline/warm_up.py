"""The buffer of the calls that a `StreamPipeline` receives in its warm-up."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._base.buffer import EMPTY_BUFFER, RowBuffer
from .._base.dataframes import (
    is_missing,
    is_series,
    stack_rows,
    take_rows,
    to_array,
    to_list,
)
from .._base.record import Record
from .._tasks.registry import parse_task_ids
from .steps import is_per_row, take_per_row


@dataclass(frozen=True, eq=False)
class LearningCall(Record, saved_as="LearningCall"):
    """One call to a learning method, as the pipeline received it."""

    method: str
    X: Any
    y: Any
    params: dict[str, Any]

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def weights(self) -> np.ndarray:
        return self.params.get("sample_weight", np.ones(self.n_rows))

    def with_params(self, **params: Any) -> Self:
        return replace(self, params=self.params | params)

    def select_rows(self, mask: np.ndarray) -> Self:
        """Keep the rows of a mask."""
        rows = np.flatnonzero(mask)
        y = None if self.y is None else to_array(self.y, "y")[rows]
        params = take_per_row(self.params, rows, self.n_rows)
        return replace(self, X=take_rows(self.X, rows), y=y, params=params)

    def relabel(self, convert: Callable[[Any], np.ndarray]) -> Self:
        call = replace(self, y=convert(self.y))
        declared = self.params.get("classes")
        return call if declared is None else call.with_params(classes=convert(declared))


@dataclass(frozen=True, eq=False)
class WarmUp(Record, saved_as="WarmUp"):
    """The calls so far, buffered so that they can be replayed on refitted steps."""

    step_names: tuple[str, ...]
    buffer: RowBuffer[LearningCall] = EMPTY_BUFFER
    n_rows_fitted: int = 0
    dtypes: tuple[str, ...] = ()  # those of the calls that a refit has included

    @property
    def calls(self) -> tuple[LearningCall, ...]:
        return self.buffer.parts

    @property
    def n_rows(self) -> int:
        return self.buffer.n_rows

    def append_calls(self, *calls: LearningCall) -> Self:
        n_rows = sum(call.n_rows for call in calls)
        return replace(self, buffer=self.buffer.extend(calls, n_rows))

    def concatenate(self) -> tuple[Any, np.ndarray | None, dict[str, Any]]:
        """Return the rows, the targets and the metadata of all the calls as one."""
        X, y = stack_rows([call.X for call in self.calls]), None
        if all(call.y is not None for call in self.calls):
            targets = [to_array(call.y, "y") for call in self.calls]
            is_flat = any(target.ndim < 2 for target in targets)
            y = np.concatenate([t.ravel() if is_flat else t for t in targets])
        params = {k: v for call in self.calls for k, v in call.params.items()}
        for name in params if len(self.calls) > 1 else ():
            default = 1.0 if name.endswith("sample_weight") else None
            parts = [
                (call.params.get(name, default), call.n_rows) for call in self.calls
            ]
            if any(is_per_row(name, *part) for part in parts):
                params[name] = np.concatenate(
                    [_expand_to_rows(name, *part) for part in parts]
                )
        return X, y, params

    def declare_classes(self, classes: np.ndarray) -> Self:
        first = [c.with_params(classes=np.unique(classes)) for c in self.calls[:1]]
        return replace(
            self, buffer=replace(self.buffer, parts=(*first, *self.calls[1:]))
        )

    def rename(self, mapping: Mapping[Any, Any]) -> Self:
        new = dict(mapping.items())

        def convert_labels(labels: Any) -> np.ndarray:
            return np.array([new.get(old, old) for old in _to_label_list(labels)])

        return self._replace_calls(call.relabel(convert_labels) for call in self.calls)

    def keep_classes(self, classes: np.ndarray) -> Self:
        """Drop the rows, and the declarations, of all other classes."""

        def convert_labels(labels: Any) -> np.ndarray:
            return np.ravel(labels)[np.isin(np.ravel(labels), classes)]

        calls = (
            call.select_rows(np.isin(np.ravel(call.y), classes)) for call in self.calls
        )
        return self._replace_calls(call.relabel(convert_labels) for call in calls)

    def keep_tasks(self, tasks: list[Any]) -> Self | None:
        """Drop the rows of all other tasks; None if some rows came without an id."""
        if not all("task" in call.params for call in self.calls):
            return None
        calls = []
        for call in self.calls:
            ids, positions = parse_task_ids(call.params["task"], call.n_rows)
            calls.append(
                call.select_rows(np.array([id_ in tasks for id_ in ids])[positions])
            )
        return self._replace_calls(calls)

    def remove_rows(self, removed: LearningCall) -> Self:
        """Subtract the weights of the `removed` rows from those of equal rows."""
        X, y, _ = self.append_calls(removed).concatenate()
        keys = list(
            zip(
                _get_row_keys(X),
                [None] * X.shape[0] if y is None else _to_label_list(y),
            )
        )
        weights = np.concatenate([call.weights for call in self.calls])
        before, indices_by_key = weights.copy(), defaultdict(list)
        for index, key in enumerate(keys[: self.n_rows]):
            indices_by_key[key].append(index)
        for row, (key, weight) in enumerate(zip(keys[self.n_rows :], removed.weights)):
            remainder = weight
            for index in indices_by_key[key]:
                subtracted = min(remainder, weights[index])
                weights[index], remainder = (
                    weights[index] - subtracted,
                    remainder - subtracted,
                )
            if remainder > 1e-9 * weight:
                raise ValueError(f"Row {row} of X is not among the rows learned.")
        kept = (weights > 1e-9 * before) | (before == 0)
        edges = np.cumsum([call.n_rows for call in self.calls])[:-1]
        parts = zip(self.calls, np.split(weights, edges), np.split(kept, edges))
        return self._replace_calls(
            (
                c if (w == c.weights)[k].all() else c.with_params(sample_weight=w)
            ).select_rows(k)
            for c, w, k in parts
        )

    def _replace_calls(self, calls: Iterable[LearningCall]) -> Self:
        """Keep the calls that still have rows, and make the next call refit."""
        calls = list(calls)
        declared = [c.params["classes"] for c in calls if "classes" in c.params]
        kept = [c for c in dropwhile(lambda c: not c.weights.any(), calls) if c.n_rows]
        edited = type(self)(self.step_names).append_calls(*kept)
        declared = [classes for classes in declared if len(classes)]
        return edited.declare_classes(np.concatenate(declared)) if declared else edited


def _expand_to_rows(name: str, value: Any, n_rows: int) -> np.ndarray:
    is_sequence = is_per_row(name, value, n_rows)
    value = to_array(value, name) if is_series(value, name) else value
    if name == "task" or not (is_sequence or np.isscalar(value)):
        return np.fromiter(value if is_sequence else [value] * n_rows, dtype=object)
    return np.asarray(value) if is_sequence else np.full(n_rows, value)


def _to_label_list(labels: Any) -> list[Any]:
    return to_list(to_array(labels, "y").ravel())


def _get_row_keys(X: Any) -> list[Any]:
    """Return for each row a hashable value that equal rows share."""
    if sparse.issparse(X):
        rows = X.tolil()
        return list(zip(map(tuple, rows.rows), map(tuple, rows.data)))
    rows = to_array(X, "X").reshape(X.shape[0], -1).tolist()
    return [tuple(map(_get_value_key, row)) for row in rows]


def _get_value_key(value: Any) -> Any:
    if is_missing(value):
        return None
    try:
        return float(value)  # pandas may read 7 in one chunk and "7" in another
    except TypeError, ValueError:
        return repr(value)
