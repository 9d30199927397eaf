"""Shared by all estimators: validation, label encoding, rollback and serialization."""

from .classifier import StreamClassifier
from .estimator import StreamEstimator, atomic, atomic_fit, draw_seed, normalize_seed
from .labels import Labels
from .validation import (
    Rows,
    check_number,
    check_option,
    check_rows,
    check_size,
    check_weights,
    get_float_dtype,
    to_dense,
)

__all__ = [
    "Labels",
    "Rows",
    "StreamClassifier",
    "StreamEstimator",
    "atomic",
    "atomic_fit",
    "check_number",
    "check_option",
    "check_rows",
    "check_size",
    "check_weights",
    "draw_seed",
    "get_float_dtype",
    "normalize_seed",
    "to_dense",
]
