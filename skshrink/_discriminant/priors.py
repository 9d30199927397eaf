"""The `priors` parameter."""

from typing import Any

import numpy as np

from .._base import Labels, check_option


def check_priors(priors: Any) -> np.ndarray | None:
    """Return the priors as an array, if they are listed."""
    if priors is None:
        return None
    if isinstance(priors, str):
        check_option(priors, "priors", ["uniform"])
        return None
    listed = np.asarray(priors, dtype=np.float64)
    if listed.ndim != 1 or (listed < 0).any() or not 0 < listed.sum() < np.inf:
        raise ValueError(
            f"priors must list a non-negative number for each class, not all zero; "
            f"got {priors!r}."
        )
    return listed


def find_prior_classes(
    listed: np.ndarray, labels: Labels, earlier: np.ndarray | None
) -> np.ndarray | None:
    """Return the class index of each listed prior, or None if they do not match.

    `earlier` is that result from before classes were dropped (-1) or joined, updated.
    """
    if len(listed) == len(labels):
        return labels.order
    if earlier is None or len(earlier) != len(listed):
        return None
    return earlier if earlier.max() + 1 == len(labels) else None


def compute_priors(
    priors: Any, weights: np.ndarray, labels: Labels, earlier: np.ndarray | None
) -> np.ndarray:
    """Return the probability of each class index that `weights` covers."""
    if (listed := check_priors(priors)) is not None:
        if (indices := find_prior_classes(listed, labels, earlier)) is None:
            raise ValueError(
                f"priors has {len(listed)} entries, but there are {len(labels)} "
                f"classes. Pass classes= to partial_fit to declare those to come."
            )
        weights = np.bincount(indices + 1, listed)[1 : len(weights) + 1] * (weights > 0)
        if not weights.any():
            raise ValueError("priors is zero for every class that has had a row.")
    elif priors is not None:
        weights = np.sign(weights)
    return weights / weights.sum()
