"""Optimizer steps and their state.

A step works in place and uses the gradient as scratch space: on small batches, passes
over the parameters cost more than the matrix products do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._base.record import Record

MOMENTUM = 0.9
SQUARE_DECAY = 0.999
EPSILON = 1e-8


@dataclass(frozen=True, eq=False)
class OptimizerState(Record, saved_as="OptimizerState"):
    """The state between training calls, with one array for each parameter array.

    `iterate` is the optimizer's current point, and the model uses its running average.
    `velocity` and `square` are decayed sums of the gradients and their squares. The
    initial parameters count as `initial_weight` steps in the average.
    """

    n_steps: int = 0
    iterate: tuple[np.ndarray, ...] = ()
    velocity: tuple[np.ndarray, ...] = ()
    square: tuple[np.ndarray, ...] = ()
    initial_weight: float = 0.0

    def copy_for(self, parameters: Sequence[np.ndarray]) -> Self:
        """Return a writable copy, padded to the shapes of `parameters`."""
        return type(self)(
            self.n_steps,
            pad_arrays(self.iterate, parameters, 1),
            pad_arrays(self.velocity, parameters, 0),
            pad_arrays(self.square, parameters, 0),
            self.initial_weight,
        )


def pad_arrays(
    old: Sequence[np.ndarray], parameters: Sequence[np.ndarray], factor: int
) -> tuple[np.ndarray, ...]:
    """Copy `old` to the shapes of `parameters`, padded with `factor` times them."""
    arrays = []
    for index, parameter in enumerate(parameters):
        if index < len(old) and old[index].shape == parameter.shape:
            arrays.append(np.array(old[index]))
            continue
        arrays.append(factor * np.asarray(parameter))
        if index < len(old):
            arrays[-1][tuple(map(slice, old[index].shape))] = old[index]
    return tuple(arrays)


def apply_adam_step(
    parameter: np.ndarray,
    gradient: np.ndarray,
    velocity: np.ndarray,
    square: np.ndarray,
    learning_rate: float,
    step: int,
) -> None:
    """Take the `step`-th Adam step (Kingma and Ba, 2015), counting from one."""
    velocity *= MOMENTUM
    velocity += gradient
    gradient *= gradient
    # Added here instead of to the root, it also prevents a subnormal `square`.
    gradient += EPSILON**2
    square *= SQUARE_DECAY
    square += gradient
    velocity_total = (1 - MOMENTUM**step) / (1 - MOMENTUM)
    square_total = (1 - SQUARE_DECAY**step) / (1 - SQUARE_DECAY)
    np.sqrt(square, out=gradient)
    np.divide(velocity, gradient, out=gradient)
    gradient *= learning_rate * math.sqrt(square_total) / velocity_total
    parameter -= gradient


def apply_sgd_step(
    parameter: np.ndarray,
    gradient: np.ndarray,
    velocity: np.ndarray,
    square: np.ndarray,
    learning_rate: float,
    step: int,
) -> None:
    """Take a step of gradient descent with momentum."""
    velocity *= MOMENTUM
    velocity += gradient
    np.multiply(velocity, learning_rate, out=gradient)
    parameter -= gradient


def clip_norm(gradients: list[np.ndarray], max_norm: float) -> list[np.ndarray]:
    """Scale `gradients` in place to a joint norm of at most `max_norm`."""
    norm = sum(float(np.vdot(gradient, gradient)) for gradient in gradients) ** 0.5
    for gradient in gradients if norm > max_norm else ():
        gradient *= max_norm / norm
    return gradients


SOLVERS = {"adam": apply_adam_step, "sgd": apply_sgd_step}
