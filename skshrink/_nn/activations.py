"""Activation functions and their derivatives, on arrays of shape (n_rows, n_units)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Activation(NamedTuple):
    """An activation function, with `group_size` preactivations for each output."""

    forward: Callable[[np.ndarray], np.ndarray]
    #: Maps the preactivations and the outputs' gradient to the preactivations'
    #: gradient.
    backward: Callable[[np.ndarray, np.ndarray], np.ndarray]
    group_size: int = 1


def _get_winner_mask(preactivations: np.ndarray) -> np.ndarray:
    """Return a mask of the larger of each pair of units i and i + n_units / 2."""
    first_wins = np.greater_equal(*np.hsplit(preactivations, 2))
    return np.hstack([first_wins, ~first_wins])


ACTIVATIONS = {
    "relu": Activation(
        lambda preactivations: np.maximum(preactivations, 0),
        lambda preactivations, gradient: gradient * (preactivations > 0),
    ),
    "maxout": Activation(
        lambda preactivations: np.maximum(*np.hsplit(preactivations, 2)),
        lambda preactivations, gradient: (
            np.tile(gradient, 2) * _get_winner_mask(preactivations)
        ),
        group_size=2,
    ),
    "lwta": Activation(
        lambda preactivations: preactivations * _get_winner_mask(preactivations),
        lambda preactivations, gradient: gradient * _get_winner_mask(preactivations),
    ),
}
