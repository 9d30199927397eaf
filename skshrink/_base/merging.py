"""Compatibility checks for merging two estimators."""

from collections.abc import Mapping
from typing import Any

from .dataframes import check_same_columns, get_learned_columns, set_columns
from .estimator import StreamEstimator


def check_same_type(estimator: StreamEstimator, other: Any) -> None:
    if not isinstance(other, type(estimator)):
        raise TypeError(
            f"merge takes another {type(estimator).__name__}; got "
            f"{type(other).__name__}."
        )


def check_same_settings(
    settings: Mapping[str, Any], other_settings: Mapping[str, Any]
) -> None:
    for name, value in settings.items():
        if other_settings[name] != value:
            raise ValueError(
                f"Cannot merge an estimator with {name}={other_settings[name]!r} into "
                f"one with {name}={value!r}."
            )


def match_features(estimator: StreamEstimator, other: StreamEstimator) -> None:
    """Raise if `other` has other features; an unfitted `estimator` copies them."""
    other_names = get_learned_columns(other)
    if not estimator.__sklearn_is_fitted__():
        set_columns(estimator, other.n_features_in_, other_names)
    if estimator.n_features_in_ != other.n_features_in_:
        raise ValueError(
            f"Cannot merge an estimator of {other.n_features_in_} features into one "
            f"of {estimator.n_features_in_} features."
        )
    check_same_columns(get_learned_columns(estimator), other_names)
