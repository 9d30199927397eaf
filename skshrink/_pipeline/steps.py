"""Inspect, fit and reset a step, including the estimators nested in it."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from .._base import StreamEstimator
from .._base.dataframes import (
    as_table,
    get_column_names,
    is_series,
    take_columns,
    take_rows,
)

_CONTAINERS = Pipeline | FeatureUnion | ColumnTransformer


def get_active_steps(steps: Any) -> list[tuple[str, Any]]:
    """Omit the entries that are None, "passthrough" or "drop"."""
    return [(s[0], s[1]) for s in steps if not isinstance(s[1], str | None)]


def get_children(step: Any) -> list[tuple[str, Any]]:
    """Return the named parts that do a composite's work."""
    if isinstance(step, Pipeline):
        return get_active_steps(step.steps)
    if isinstance(step, FeatureUnion):
        return get_active_steps(step.transformer_list)
    if isinstance(step, ColumnTransformer):  # fits clones, and none for no columns
        fitted = getattr(step, "transformers_", [])
        if isinstance(step.remainder, str):  # whose columns may warn when they are read
            fitted = [entry for entry in fitted if entry[0] != "remainder"]
        return get_active_steps(entry for entry in fitted if np.size(entry[2]))
    return []


def iter_leaves(name: str, step: Any) -> Iterator[tuple[str, Any]]:
    """Yield the estimators in `step` that are not composites, with their paths."""
    if not isinstance(step, _CONTAINERS):
        yield name, step
    for child_name, child in get_children(step):
        yield from iter_leaves(f"{name}__{child_name}", child)


def iter_leaf_inputs(name: str, step: Any, X: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield each leaf of a fitted `step`, with its path and its part of `X`."""
    if not isinstance(step, _CONTAINERS):
        yield name, step, X
    parts = get_children(step)
    selections = {n: columns for n, _, columns in getattr(step, "transformers_", ())}
    for index, (child_name, child) in enumerate(parts):
        X_child = X
        if selections:
            X_child = take_columns(X, _find_columns(step, selections[child_name], X))
        yield from iter_leaf_inputs(f"{name}__{child_name}", child, X_child)
        if isinstance(step, Pipeline) and index + 1 < len(parts):
            X = child.transform(X)


def _find_columns(step: ColumnTransformer, selection: Any, X: Any) -> Any:
    """Return the indices in `X` of a name, an index, or a list, mask or slice."""
    fitted_names = list(getattr(step, "feature_names_in_", ()))

    def get_index(key: Any) -> Any:
        return fitted_names.index(key) if isinstance(key, str) else key

    if isinstance(selection, slice):
        stop = get_index(selection.stop)
        stop = stop + 1 if isinstance(selection.stop, str) else stop  # names include it
        selection = slice(get_index(selection.start), stop, selection.step)
    elif np.ndim(selection):
        selection = list(map(get_index, selection))
    else:
        selection = get_index(selection)
    indices = np.arange(step.n_features_in_)[selection]
    if not fitted_names or (names := get_column_names(X)) is None:
        return indices.tolist()
    # As in `ColumnTransformer`, columns that were fitted with names are found by name.
    selected = [fitted_names[index] for index in indices.flat]
    if missing := set(selected).difference(names):
        raise ValueError(f"X lacks the selected columns {sorted(missing)}.")
    return np.reshape(list(map(names.index, selected)), indices.shape).tolist()


def is_incremental(step: Any) -> bool:
    """Return whether `step` keeps learning, without changing earlier outputs."""
    return hasattr(type(step), "partial_fit_transform")


def update_and_transform(step: Any, X: Any, params: dict[str, Any]) -> Any:
    """Transform training rows, which each incremental leaf learns first."""
    if is_incremental(step):
        return step.partial_fit_transform(X, **params)
    if isinstance(step, _CONTAINERS) and any(
        is_incremental(s) for _, s in iter_leaves("", step)
    ):
        for _, leaf, X_leaf in iter_leaf_inputs("", step, X):
            if is_incremental(leaf):
                leaf.partial_fit_transform(X_leaf)
    return step.transform(X, **params)


def find_encoders(steps: list[tuple[str, Any]]) -> list[Any]:
    """Return each `TableEncoder` within `steps` that is not frozen."""
    leaves = (leaf for name, step in steps for _, leaf in iter_leaves(name, step))
    return [s for s in leaves if is_incremental(s) and isinstance(s, StreamEstimator)]


def is_fitted(step: Any) -> bool:
    """Return whether `step` can transform or predict; a stateless one always can."""
    if isinstance(step, Pipeline | FeatureUnion):
        return all(is_fitted(child) for _, child in get_children(step))
    try:
        check_is_fitted(step)
    except NotFittedError:
        return False
    return True


def is_stateless(step: Any) -> bool:
    if isinstance(step, Pipeline | FeatureUnion):
        return all(is_stateless(child) for _, child in get_children(step))
    return not get_tags(step).requires_fit


def fit_if_stateless(step: Any, X: Any, y: Any) -> None:
    """Let a stateless step store its feature names, or it would warn about them."""
    if is_stateless(step):
        step.fit(X, y)


def reset_step(step: Any) -> None:
    """Unfit `step` in place, since the caller may hold a reference to it."""
    is_stream_estimator = isinstance(step, StreamEstimator)
    if isinstance(step, Pipeline | FeatureUnion) and not is_stream_estimator:
        for _, child in get_children(step):
            reset_step(child)
    elif not isinstance(step, FrozenEstimator):
        step.__dict__ = vars(clone(step))


def take_snapshot(pipeline: Any) -> list[tuple[Any, dict[str, Any]]]:
    """Copy the attributes of a pipeline and of every estimator within it."""
    snapshot, stack = {}, [pipeline]
    while stack:
        part = stack.pop()
        attributes = getattr(part, "__dict__", None)
        if type(attributes) is not dict or id(part) in snapshot:
            continue
        snapshot[id(part)] = part, attributes.copy()
        if isinstance(part, _CONTAINERS):
            stack += [child for _, child in get_children(part)]
        elif not isinstance(part, StreamEstimator):  # those fit no parameter in place
            stack += [v for v in attributes.values() if hasattr(v, "get_params")]
    return list(snapshot.values())


def restore_snapshot(snapshot: list[tuple[Any, dict[str, Any]]]) -> None:
    for part, attributes in snapshot:
        part.__dict__ = attributes


def fit_transform(step: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """Fit as a plain pipeline does; `params` has an entry for each method."""
    reset_step(step)
    if hasattr(step, "fit_transform"):
        return as_table(step.fit_transform(X, y, **params["fit"]))
    return as_table(step.fit(X, y, **params["fit"]).transform(X, **params["transform"]))


def fit_transform_provisionally(
    step: Any, X: Any, y: Any, params: dict[str, Any]
) -> Any:
    """Fit on the rows so far, repeating them if there are too few for the step."""
    n_rows = X.shape[0]

    def fit_on_copies(n_copies: int) -> Any:
        if n_copies == 1:
            return fit_transform(step, X, y, params)
        rows = np.tile(np.arange(n_rows), n_copies)
        tiled = {method: take_per_row(p, rows, n_rows) for method, p in params.items()}
        Xt = fit_transform(step, take_rows(X, rows), y if y is None else y[rows], tiled)
        return take_rows(Xt, slice(n_rows))

    needed = max(_get_max_parameter(step, "n_components", "n_clusters"), 2)
    n_copies = -(-needed // max(n_rows, 1))
    with np.errstate(divide="ignore", invalid="ignore"):  # equal rows have no variance
        try:
            return fit_on_copies(n_copies)
        except ValueError:
            if (n_folds := _get_max_parameter(step, "cv")) <= n_copies:
                raise
        return fit_on_copies(n_folds)  # a class had fewer rows than there are folds


def _get_max_parameter(step: Any, *suffixes: str) -> int:
    """Return the largest integer parameter whose name ends in one of `suffixes`."""
    values = [v for name, v in step.get_params().items() if name.endswith(suffixes)]
    return max((int(v) for v in values if isinstance(v, Integral)), default=0)


def is_per_row(name: str, value: Any, n_rows: int) -> bool:
    """Return whether `value` has an entry per row; a tuple may be one task's id."""
    sized = isinstance(value, list | range) or bool(getattr(value, "shape", ()))
    sized = sized or is_series(value, name)  # those of pyarrow have no shape
    is_excluded = name == "classes" or name.endswith("_val")  # as in X_val and y_val
    return sized and not is_excluded and len(value) == n_rows


def take_per_row(params: Any, rows: np.ndarray, n_rows: int) -> dict[str, Any]:
    """Select rows from the metadata that has an entry for each."""

    def take_value(value: Any) -> Any:
        listed = isinstance(value, list | range)
        return [value[row] for row in rows] if listed else take_rows(value, rows)

    return {
        n: take_value(v) if is_per_row(n, v, n_rows) else v for n, v in params.items()
    }
