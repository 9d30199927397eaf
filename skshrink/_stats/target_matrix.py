"""A shrinkage target that the user gives as a matrix."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._base import blocks
from .._base.dataframes import (
    Names,
    fill_masked,
    get_column_names,
    to_numeric,
    to_numeric_matrix,
)
from .._base.packing import PACKED_DTYPE
from .._base.record import Record

TARGET_NAMES = ("auto", "identity", "diagonal")
# For asymmetry and negative eigenvalues, at unit diagonal. It admits float32 rounding.
_TOLERANCE = 1e-6


@dataclass(frozen=True, repr=False)
class TargetMatrix(Record, saved_as="TargetMatrix"):
    """An immutable copy of a target T, which is hashed and compared by value."""

    packed: bytes  # the values as given, in row-major order
    n_features: int
    names: Names | None

    def __repr__(self) -> str:
        checksum = zlib.crc32(repr(self.names).encode(), zlib.crc32(self.packed))
        return f"<{self.n_features}x{self.n_features} matrix, checksum {checksum:08x}>"

    @property
    def values(self) -> np.ndarray:
        return np.frombuffer(self.packed, PACKED_DTYPE).reshape(self.n_features, -1)

    @cached_property
    def exponent(self) -> int:
        return math.frexp(abs(self.values).max())[1]

    @cached_property
    def normalized(self) -> np.ndarray:
        """T / 2**exponent, exactly symmetric; its squares do not overflow."""
        half: np.ndarray = np.ldexp(self.values, -self.exponent - 1)
        return half + half.T

    @cached_property
    def correlation_eigenvalues(self) -> np.ndarray:
        """The eigenvalues of T at unit diagonal, smallest first."""
        return np.linalg.eigvalsh(_standardize(self.normalized))

    def check(self) -> None:
        """Raise `ValueError` unless T is finite, symmetric and semi-definite."""
        values = self.values
        if not np.isfinite(values).all():
            raise ValueError("target contains NaN, infinity or a missing value.")
        correlations = _standardize(np.ldexp(values, -self.exponent))
        asymmetry: np.ndarray = abs(correlations - correlations.T)
        if asymmetry.max() > _TOLERANCE:
            i, j = divmod(int(asymmetry.argmax()), self.n_features)
            raise ValueError(
                f"target must be symmetric; got target[{i}, {j}]={values[i, j]} and "
                f"target[{j}, {i}]={values[j, i]}."
            )
        eigenvalues = self.correlation_eigenvalues
        if eigenvalues[0] < -_TOLERANCE * eigenvalues[-1]:
            raise ValueError(
                "target must be positive semi-definite; it has a negative eigenvalue."
            )

    def check_columns(self, n_features: int, names: Names | None) -> None:
        """Raise `ValueError` unless T matches the columns of X; None matches any."""
        if n_features != self.n_features:
            raise ValueError(
                f"target has shape {self.values.shape}, but X has {n_features} "
                f"features; expected shape {(n_features, n_features)}."
            )
        for index, (actual, expected) in enumerate(zip(self.names or (), names or ())):
            if actual != expected:
                raise ValueError(
                    f"target must have the columns of X, in the same order; column "
                    f"{index} is {actual!r} in target and {expected!r} in X."
                )


def parse_target_matrix(target: Any, previous: Any = None) -> TargetMatrix:
    """Validate and copy an array-like or a frame; return `previous` if it is equal."""
    if isinstance(target, TargetMatrix):
        return target
    try:
        if (names := get_column_names(target)) is None:
            values = to_numeric(np.asarray(fill_masked(target)))
        else:
            values = blocks.to_array(to_numeric_matrix(target, names))
    except (TypeError, ValueError) as error:
        raise ValueError(_describe_invalid_target(f"{target!r:.60}")) from error
    if values.ndim != 2 or not 0 < len(values) == values.shape[1]:
        actual = f"shape {values.shape}" if values.ndim else repr(target)
        raise ValueError(_describe_invalid_target(actual))
    values = np.ascontiguousarray(values, PACKED_DTYPE)
    if (
        isinstance(previous, TargetMatrix)
        and (previous.n_features, previous.names) == (len(values), names)
        and previous.packed.startswith(values.data)  # compares without a copy
    ):
        return previous
    matrix = TargetMatrix(values.tobytes(), len(values), names)
    matrix.check()
    return matrix


def _describe_invalid_target(actual: str) -> str:
    return (
        f"target must be one of {', '.join(map(repr, TARGET_NAMES))}, or a dense "
        f"square matrix of real numbers; got {actual}."
    )


@np.errstate(over="ignore")
def _standardize(matrix: np.ndarray) -> np.ndarray:
    """Scale to a diagonal of 1, 0 or -1, so that checks ignore the columns' scales."""
    variances = abs(matrix.diagonal())
    std_devs: np.ndarray = np.sqrt(np.where(variances > 0, variances, 1.0))
    scaled: np.ndarray = matrix / std_devs / std_devs[:, np.newaxis]
    return np.clip(scaled, -2, 2)  # finite, and still indefinite
