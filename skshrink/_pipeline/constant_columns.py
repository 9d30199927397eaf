"""Columns that were constant in the warm-up, which a fixed transformer may ignore."""

import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._base.dataframes import get_column_names, is_missing, to_array
from .._base.record import Record

# A column varies once the rows with another value exceed a third by this number.
_MIN_EXCESS_ROWS = 30
# A projection of more columns than this is expected to ignore some.
_MAX_CHECKED_PROJECTION_WIDTH = 32


@dataclass(frozen=True, eq=False)
class ConstantColumns(Record, saved_as="ConstantColumns"):
    """Columns that were constant or, where `values` is NaN, empty."""

    columns: np.ndarray
    values: np.ndarray
    excess: np.ndarray

    @classmethod
    def from_rows(cls, step: Any, X: Any) -> Self | None:
        """Find them in the rows `X` that `step` was fitted on; None if it has none."""
        # A third-party step may drop a column on purpose.
        is_sklearn = type(step).__module__.startswith("sklearn.")
        if not is_sklearn or sparse.issparse(X):
            return None
        if (rows := to_array(X, "X")).ndim != 2:
            return None
        n_columns = rows.shape[1]
        is_constant, values = (
            _find_missing(rows).all(axis=0),
            np.full(n_columns, np.nan),
        )
        is_projection = (
            hasattr(step, "components_") and n_columns > _MAX_CHECKED_PROJECTION_WIDTH
        )
        if rows.dtype.kind in "biuf" and not (is_projection or hasattr(step, "scale_")):
            values = np.fmin.reduce(rows).astype(np.float64)
            is_constant |= values == np.fmax.reduce(rows)
        columns = np.flatnonzero(is_constant)
        if not len(columns):
            return None
        return cls(columns, values[columns], np.zeros(len(columns)))

    def check_batch(self, name: str, step: Any, X: Any) -> Self | None:
        """Raise if a column that `step` ignores varies; return those still constant."""
        if sparse.issparse(X) or np.shape(X)[1:] != (step.n_features_in_,):
            return self  # the step reports a wrong width
        rows = to_array(X, "X")
        block = rows[:, self.columns]
        differs = ~_find_missing(block)
        constants = np.broadcast_to(self.values, differs.shape)
        differs[differs] = block[differs] != constants[differs]
        excess = np.maximum(self.excess + differs.sum(axis=0) - len(rows) / 3, 0)
        is_significant = np.isnan(self.values) | (excess >= _MIN_EXCESS_ROWS)
        varies = differs.any(axis=0) & is_significant
        for index in np.flatnonzero(varies):
            column, row = self.columns[index], rows[[differs[:, index].argmax()]]
            if _is_ignored(step, row, column, self.values[index]):
                label = (get_column_names(X) or range(rows.shape[1]))[column]
                raise _make_ignored_column_error(name, label, self.values[index])
        if varies.all():
            return None
        return type(self)(self.columns[~varies], self.values[~varies], excess[~varies])


def _find_missing(values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        return np.frompyfunc(is_missing, 1, 1)(values).astype(bool)
    return values != values


def _is_ignored(step: Any, row: np.ndarray, column: int, constant: float) -> bool:
    """Return whether changing `column` of `row` leaves the step's output unchanged."""
    pair = np.repeat(row if row.dtype == object else row.astype(np.float64), 2, axis=0)
    value = pair[0, column]
    # A comparison with NaN would mistake a missing-value indicator for the value.
    is_new_number = np.isnan(constant) and isinstance(value, Real)
    pair[1, column] = 2 * abs(value) + 1 if is_new_number else constant
    with warnings.catch_warnings(action="ignore"):  # `pair` has no feature names
        try:
            out = step.transform(pair)
        except ValueError:
            return False
    first, second = out.toarray() if sparse.issparse(out) else to_array(out, "X")
    if first.dtype.kind == "f":
        return np.allclose(first, second, rtol=1e-9, atol=1e-9, equal_nan=True)
    return list(map(str, first)) == list(map(str, second))


def _make_ignored_column_error(name: str, column: Any, constant: float) -> ValueError:
    state = "empty" if np.isnan(constant) else f"at {constant:g}"
    return ValueError(
        f"Step {name!r} ignores column {column!r} of its input, which was {state} "
        f"throughout the warm-up and now varies. To use the column, start again "
        f"without that step, with a larger warm_up_rows, or with the step fitted "
        f"beforehand. To continue without it, leave the column {state}."
    )
