"""Column names of any hashable type, and their comparison with the learned ones."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from .backends import PANDAS, PYARROW, to_native

type Names = tuple[Hashable, ...]


def get_column_names(X: Any) -> Names | None:
    """Return the column names of a frame, or None for any other input."""
    X, (backend, is_frame, _) = to_native(X)
    if not is_frame:
        return None
    if backend is not PANDAS:
        return tuple(X.schema.names if backend is PYARROW else X.columns)
    columns = X.columns
    if (
        getattr(columns.dtype, "storage", None) == "pyarrow"
        and columns.dtype.kind != "M"
    ):
        columns = columns.array.__arrow_array__().to_numpy()  # much faster to list
    return tuple(columns.tolist())


def check_same_columns(expected: Names | None, actual: Names | None) -> None:
    """Raise ``ValueError`` if the names or their order differ; None matches any."""
    if expected is None or actual is None or expected == actual:
        return
    if len(expected) != len(actual):
        difference = f"There are {len(actual)} features, not {len(expected)}"
    else:
        pairs = enumerate(zip(expected, actual))
        # A NaN name is unequal to itself, but has the same repr.
        mismatches = [(i, a, b) for i, (a, b) in pairs if a != b and repr(a) != repr(b)]
        if not mismatches:
            return
        difference = "Column {0} is {2!r}, not {1!r}".format(*mismatches[0])
    raise ValueError(
        f"The feature names differ from those that were learned. {difference}. The "
        f"columns must be the same, and in the same order."
    )


def get_learned_columns(estimator: Any) -> Names | None:
    """Return the column names that `estimator` was fitted with, or None."""
    string_names = estimator.__dict__.get("feature_names_in_")
    if string_names is None:
        return estimator.__dict__.get("_column_names")
    return tuple(string_names.tolist())


def set_columns(estimator: Any, n_features: int, names: Names | None) -> None:
    """Store `n_features` and `names`; `feature_names_in_` may hold only strings."""
    estimator.n_features_in_ = n_features
    estimator.__dict__.pop("feature_names_in_", None)
    estimator.__dict__.pop("_column_names", None)
    if names is None:
        return
    if all(isinstance(name, str) for name in names):
        estimator.feature_names_in_ = np.array(names, dtype=object)
    else:
        estimator._column_names = names


def find_columns(learned: Names, columns: Any) -> tuple[Names, np.ndarray]:
    """Return `columns` as a tuple, and each one's index in `learned`, or -1."""
    if isinstance(columns, str | set | frozenset) or not np.iterable(columns):
        raise TypeError(f"columns must be a sequence of names; got {columns!r}.")
    names = tuple(columns.tolist() if hasattr(columns, "tolist") else columns)
    for group in (learned, names):
        if duplicates := [name for name, n in Counter(group).items() if n > 1]:
            raise ValueError(f"Several columns are named {duplicates[0]!r}.")
    index_by_name = {name: index for index, name in enumerate(learned)}
    indices = np.array([index_by_name.get(name, -1) for name in names], dtype=np.intp)
    if not (indices >= 0).any():
        raise ValueError(
            f"columns has none of the names that were learned, such as {learned[0]!r}. "
            f"To start again, call fit."
        )
    if len({isinstance(name, str) for name in names}) > 1:
        raise ValueError("The names in columns must all be strings, or none of them.")
    return names, indices
