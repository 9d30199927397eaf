"""The moment update: shift two sets of moments to their joint mean, and add them.

Every function accepts leading batch axes, for classes or clusters that are updated
together. With weight fractions a and b, and means that differ by d, the joint
covariance is a C + b C_other + a b d d'; each caller has its own representation of C.
"""

from typing import Any

import numpy as np


def merge_means(
    mean: np.ndarray,
    other_mean: np.ndarray,
    other_fraction: Any,
    mean_error: Any = 0.0,
    other_error: Any = 0.0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the joint mean, its rounding error, and the difference d of the means.

    The means have shape (..., n_features), to which `other_fraction` broadcasts. The
    heavier side should come first: the shorter step loses fewer digits.
    """
    difference = (other_mean - mean) + (other_error - mean_error)
    return *add_exactly(mean, mean_error + other_fraction * difference), difference


def shift_moments(
    third: np.ndarray, fourth: Any, trace: Any, second_d: np.ndarray, d: np.ndarray
) -> tuple[np.ndarray, Any]:
    """Return the means of |y|^2 y and |y|^4 about mean + d, given tr C and C d.

    Vectors have shape (..., n_features), and the others (...). The term d . third is
    the one that the paper's update (29) leaves out.
    """
    squared_norm = np.vecdot(d, d)
    difference: np.ndarray = second_d - third
    linear = 4 * np.vecdot(d, difference)
    return (
        third - 2 * second_d - ((trace + squared_norm).T * d.T).T,
        fourth + linear + squared_norm * (2 * trace + squared_norm),
    )


def add_exactly(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a + b, and its rounding error (Knuth's two-sum)."""
    total = a + b
    rounded_b = total - a
    return total, (a - (total - rounded_b)) + (b - rounded_b)
