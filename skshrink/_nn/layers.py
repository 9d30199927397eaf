"""A feed-forward network whose layers may be restricted to input subspaces."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from .._base.record import Record
from .activations import ACTIVATIONS
from .training import Parameters


@dataclass(frozen=True, eq=False)
class Block(Record, saved_as="Block"):
    """The weights ``basis @ coefs``; a `basis` of None is the identity.

    `basis` has shape (n_inputs, rank), and `coefs` (rank, n_outputs).
    """

    basis: np.ndarray | None
    coefs: np.ndarray

    def project(self, inputs: np.ndarray) -> np.ndarray:
        return inputs if self.basis is None else inputs @ self.basis

    def backward(self, gradient: np.ndarray) -> np.ndarray:
        """Back-propagate `gradient` (n_rows, n_outputs) to (n_rows, n_inputs)."""
        gradient = gradient @ self.coefs.T
        return gradient if self.basis is None else gradient @ self.basis.T

    @property
    def n_parameters(self) -> int:
        return self.coefs.size + (0 if self.basis is None else self.basis.size)

    def to_dense(self) -> np.ndarray:
        return self.coefs if self.basis is None else self.basis @ self.coefs


class LayerOutput(NamedTuple):
    """The arrays of one layer in a forward pass; `coordinates` are in its basis."""

    inputs: np.ndarray
    coordinates: np.ndarray
    preactivations: np.ndarray


@dataclass(frozen=True, eq=False)
class Network(Record, saved_as="Network"):
    """Layers from input to output, each with one trainable block and an intercept.

    A layer may also add a block of `frozen`, which is keyed by the layer's index.
    """

    bases: tuple[np.ndarray | None, ...]
    coefs: tuple[np.ndarray, ...]
    intercepts: tuple[np.ndarray, ...]
    activation: str = "relu"
    frozen: Mapping[int, Block] = field(default_factory=dict)

    @classmethod
    def initialize(
        cls, sizes: Sequence[int], rng: np.random.Generator, activation: str = "relu"
    ) -> Self:
        """Initialize dense layers for the input and hidden `sizes`, with no outputs."""
        widths = [ACTIVATIONS[activation].group_size * size for size in sizes[1:]] + [0]
        coefs = tuple(
            rng.standard_normal((n_in, n_out), np.float32) / np.float32(n_in**0.5)
            for n_in, n_out in zip(sizes, widths)
        )
        intercepts = tuple(np.zeros(width, np.float32) for width in widths)
        return cls((None,) * len(coefs), coefs, intercepts, activation)

    @property
    def parameters(self) -> tuple[np.ndarray, ...]:
        return self.coefs + self.intercepts

    def with_parameters(self, parameters: Parameters) -> Self:
        n_layers = len(self.coefs)
        coefs, intercepts = tuple(parameters[:n_layers]), tuple(parameters[n_layers:])
        return type(self)(self.bases, coefs, intercepts, self.activation, self.frozen)

    def with_outputs(self, n_outputs: int) -> Self:
        """Add outputs, all zero, until there are `n_outputs`."""
        if not (n_new := n_outputs - len(self.intercepts[-1])):
            return self
        return replace(
            self,
            coefs=(*self.coefs[:-1], np.pad(self.coefs[-1], [(0, 0), (0, n_new)])),
            intercepts=(*self.intercepts[:-1], np.pad(self.intercepts[-1], (0, n_new))),
        )

    def scale_logits(self, factor: float) -> Self:
        """Multiply the logits by `factor`."""
        return replace(
            self,
            coefs=(*self.coefs[:-1], factor * self.coefs[-1]),
            intercepts=(*self.intercepts[:-1], factor * self.intercepts[-1]),
        )

    def with_layer(self, index: int, block: Block, frozen: Block | None = None) -> Self:
        """Replace a layer's trainable block and its frozen one."""
        bases, coefs = list(self.bases), list(self.coefs)
        bases[index], coefs[index] = block.basis, block.coefs
        blocks = {**self.frozen, index: frozen}
        return replace(
            self,
            bases=tuple(bases),
            coefs=tuple(coefs),
            frozen={key: value for key, value in blocks.items() if value is not None},
        )

    def get_block(self, index: int) -> Block:
        return Block(self.bases[index], self.coefs[index])

    def get_weights(self, index: int) -> np.ndarray:
        """Return the whole weight matrix of a layer."""
        trainable = self.get_block(index).to_dense()
        return (
            trainable + self.frozen[index].to_dense()
            if index in self.frozen
            else trainable
        )

    def forward(self, inputs: np.ndarray) -> list[LayerOutput]:
        """Return each layer's arrays for `inputs` of shape (n_rows, n_features)."""
        steps: list[LayerOutput] = []
        for index, intercept in enumerate(self.intercepts):
            if steps:
                inputs = ACTIVATIONS[self.activation].forward(steps[-1].preactivations)
            coordinates = self.get_block(index).project(inputs)
            preactivations = coordinates @ self.coefs[index]
            if (frozen := self.frozen.get(index)) is not None:
                preactivations += frozen.project(inputs) @ frozen.coefs
            preactivations += intercept
            steps.append(LayerOutput(inputs, coordinates, preactivations))
        return steps

    def compute_logits(self, inputs: np.ndarray) -> np.ndarray:
        return self.forward(inputs)[-1].preactivations

    def backward(
        self, steps: Sequence[LayerOutput], gradient: np.ndarray
    ) -> list[np.ndarray]:
        """Back-propagate the logits' `gradient` to each layer's preactivations."""
        gradients = [gradient]
        for index in range(len(steps) - 1, 0, -1):
            input_gradient = self.get_block(index).backward(gradients[0])
            if index in self.frozen:
                input_gradient += self.frozen[index].backward(gradients[0])
            backward_activation = ACTIVATIONS[self.activation].backward
            gradients.insert(
                0, backward_activation(steps[index - 1].preactivations, input_gradient)
            )
        return gradients

    def compute_loss_and_gradients(
        self,
        inputs: np.ndarray,
        compute_loss: Callable[[np.ndarray], tuple[float, np.ndarray]],
        alpha: float | Sequence[float] = 0.0,
    ) -> tuple[float, list[np.ndarray]]:
        """Return the loss with the L2 penalty `alpha`, and the parameter gradients.

        `compute_loss` maps logits of shape (n_rows, n_outputs) to a loss and its
        gradient. The penalty is scaled as in scikit-learn, and may differ by layer.
        """
        steps = self.forward(inputs)
        loss, gradient = compute_loss(steps[-1].preactivations)
        layer_gradients = self.backward(steps, gradient)
        gradients = [step.coordinates.T @ g for step, g in zip(steps, layer_gradients)]
        alphas = alpha if isinstance(alpha, Sequence) else [alpha] * len(steps)
        for coefs, gradient, layer_alpha in zip(self.coefs, gradients, alphas):
            if decay := float(layer_alpha) / len(inputs):
                loss += decay / 2 * float(np.vdot(coefs, coefs))
                gradient += decay * coefs
        return loss, gradients + [g.sum(axis=0) for g in layer_gradients]
