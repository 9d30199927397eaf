"""Checks on parameters, rows, weights and sizes."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array, check_scalar
from sklearn.utils.validation import validate_data

from .dataframes import (
    NUMERIC_KINDS,
    Names,
    as_table,
    check_same_columns,
    fill_masked,
    get_column_names,
    get_learned_columns,
    set_columns,
    to_array,
    to_native,
    to_numeric,
    to_numeric_matrix,
)

#: A two-dimensional array or CSR matrix of any real dtype.
type Rows = Any

MAX_STATE_BYTES = 4 * 2**30
_ARRAY_TYPES = (np.ndarray, sparse.csr_array, sparse.csr_matrix)


def check_option(value: Any, name: str, options: Collection[str]) -> None:
    """Raise ``ValueError`` if the parameter `name` is not one of `options`."""
    if not (isinstance(value, str) and value in options):
        choices = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {choices}; got {value!r}.")


def check_number(value: Any, name: str, kind: type = Real, **bounds: Any) -> None:
    """Run ``check_scalar``, and also raise for NaN and infinity."""
    check_scalar(value, name, kind, **bounds)
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite; got {value!r}.")


def check_size(n_bytes: float, description: str, remedy: str) -> None:
    """Raise ``ValueError`` if a planned allocation exceeds `MAX_STATE_BYTES`."""
    if n_bytes > MAX_STATE_BYTES:
        raise ValueError(
            f"{description} would take {n_bytes / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_STATE_BYTES // 2**30} GiB. {remedy}"
        )


def check_rows(
    estimator: BaseEstimator, X: Any, *, reset: bool, finite: bool = True
) -> Rows:
    """Validate `X`, without copying or casting it if it is already numeric.

    Parameters
    ----------
    estimator : estimator
        Holds the number and the names of the features.
    X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
        Input rows.
    reset : bool
        Whether `X` is the first batch, which sets the features and must have rows.
    finite : bool, default=True
        Whether to raise for infinity, and for NaN unless `estimator` allows it. A
        caller that detects both in its own results passes False to save a pass.

    Returns
    -------
    rows : {ndarray, CSR matrix} of shape (n_samples, n_features)
        Real values, with NaN for every missing value.
    """
    if type(X) in _ARRAY_TYPES and _can_skip_validation(estimator, X, reset):
        rows = X
        if reset:
            set_columns(estimator, X.shape[1], None)
    elif (names := get_column_names(X)) is not None:
        if reset or names != get_learned_columns(estimator):
            _check_frame(estimator, X, names, reset)
        rows = to_numeric_matrix(X, names)
    elif type(X) is list and not X and not reset:
        rows = np.empty((0, estimator.n_features_in_))
    else:
        rows = _check_array_like(estimator, X, reset)
    if finite:
        check_finite(rows, allow_nan=estimator._allows_nan)
    return rows


def check_table(estimator: BaseEstimator, X: Any, *, reset: bool) -> Any:
    """Validate `X` as `check_rows` does, but allow values of any type.

    Return a frame or an ndarray of shape (n_samples, n_features).
    """
    if (
        not reset
        and type(X) is np.ndarray
        and _can_skip_validation(estimator, X, reset)
    ):
        return X
    if (names := get_column_names(X)) is not None:
        if reset or names != get_learned_columns(estimator):
            _check_frame(estimator, X, names, reset)
            check_same_columns(get_learned_columns(estimator), names)
        return X
    if type(X) is list and not X and not reset:
        return np.empty((0, estimator.n_features_in_))
    X = check_array(
        X if sparse.issparse(X) else as_table(fill_masked(X)),
        dtype=None,
        ensure_all_finite=False,
        ensure_min_samples=int(reset),
    )
    if reset:
        set_columns(estimator, X.shape[1], None)
    return validate_data(estimator, X, reset=reset, skip_check_array=True)


def _can_skip_validation(estimator: BaseEstimator, X: Rows, reset: bool) -> bool:
    """Return whether ``validate_data``, slower than learning a row, is a no-op."""
    if X.ndim != 2 or X.dtype.kind not in NUMERIC_KINDS:
        return False
    if reset:
        return 0 not in X.shape
    has_names = "feature_names_in_" in estimator.__dict__
    return not has_names and X.shape[1] == estimator.n_features_in_


def _check_frame(estimator: BaseEstimator, X: Any, names: Names, reset: bool) -> None:
    """Store the columns of a first batch, or check `names` against the learned ones."""
    frame, _ = to_native(X)
    if not names:
        raise ValueError("X is a table with no columns; at least one is required.")
    if len(names) == 1 and len(frame):
        _check_separator(frame, str(names[0]))
    if not reset:
        # scikit-learn has its own errors and warnings for names that are strings.
        validate_data(estimator, frame, reset=False, skip_check_array=True)
        learned = get_learned_columns(estimator)
        if learned is not None and _has_string(learned) == _has_string(names):
            check_same_columns(learned, names)
        return
    if not len(frame):
        raise ValueError("X has 0 samples, and the first batch needs at least one.")
    if len({isinstance(name, str) for name in names}) > 1:
        raise TypeError(
            f"Feature names are only supported if all input features have string "
            f"names; got names of types {sorted({type(n).__name__ for n in names})}. "
            f"Convert them with X.columns = X.columns.astype(str)."
        )
    set_columns(estimator, len(names), names)


def _check_separator(frame: Any, name: str) -> None:
    """Raise if the only column, `name`, holds the unsplit lines of a file."""
    for separator in filter(name.__contains__, ";\t|,"):
        # With decimal commas, pandas moves the start of each line to the index.
        if separator in ";\t" or separator in str(to_array(frame[:1], "X")[0, 0]):
            raise ValueError(
                f"X has one column, {name!r:.60}, so its file was probably read with "
                f"the wrong separator. Read it with sep={separator!r}, or rename the "
                f"column."
            )


def _has_string(names: Names) -> bool:
    return any(isinstance(name, str) for name in names)


def _check_array_like(estimator: BaseEstimator, X: Any, reset: bool) -> Rows:
    X = fill_masked(X)
    if reset:
        estimator.__dict__.pop("_column_names", None)
    if type(X) is np.ndarray and X.dtype == object:
        X = to_numeric(X)
    rows = validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse="csr",
        ensure_all_finite=False,
        ensure_min_samples=int(reset),
    )
    return to_numeric(rows)


def check_finite(rows: Rows, *, allow_nan: bool, reason: str = "") -> None:
    """Raise for infinity, and for NaN unless `allow_nan`; `reason` explains NaN."""
    values = rows if isinstance(rows, np.ndarray) else rows.data
    if values.dtype.kind != "f" or _has_finite_norm(values):
        return
    if reason and not allow_nan and np.isnan(values).any():
        raise ValueError(f"Input X contains NaN. {reason}")
    if not allow_nan or np.isinf(values).any():
        assert_all_finite(values, allow_nan=allow_nan, input_name="X")


def _has_finite_norm(values: np.ndarray) -> bool:
    """Test with one BLAS call. False is inconclusive: the squares may overflow."""
    if values.dtype.char not in "fd":
        return False
    if not values.flags.c_contiguous:
        values = values.T
    return values.flags.c_contiguous and math.isfinite(np.vdot(values, values))


def check_weights(
    sample_weight: ArrayLike | None, n_rows: int, *, reset: bool
) -> np.ndarray | None:
    """Return a float64 copy of `sample_weight`, of shape (n_rows,), or None.

    Only a first batch (`reset`) must have a positive weight.
    """
    if sample_weight is None:
        return None
    try:
        weights = to_array(fill_masked(sample_weight), "sample_weight")
        if weights.dtype.kind in "Mmc":
            raise TypeError(f"got dtype {weights.dtype}.")
        weights = to_numeric(weights) if weights.dtype == object else weights
        weights = weights.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}; expected ({n_rows},), "
            f"one weight for each row of X."
        )
    # On one row, `all` and `any` take several times as long as these.
    if not (_has_finite_norm(weights) or np.isfinite(weights).all()):
        raise ValueError("sample_weight contains NaN, infinity or a missing value.")
    if np.count_nonzero(weights < 0):
        raise ValueError(f"sample_weight contains a negative weight: {weights.min()}.")
    if reset and not weights.any():
        raise ValueError(
            "Every sample_weight is zero; the first batch needs a positive weight."
        )
    return weights


def get_float_dtype(rows: Rows) -> np.dtype:
    """Return the compute dtype: float32 for float32 `rows`, otherwise float64."""
    return np.dtype(np.float32 if rows.dtype == np.float32 else np.float64)


def to_dense(block: Rows, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Return a block of validated rows as a C-ordered array, which may be a view."""
    if sparse.issparse(block):
        block = block.toarray()
    return np.ascontiguousarray(block, dtype=dtype)
