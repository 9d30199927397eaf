"""Elastic weight consolidation."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
lazy from scipy.special import softmax

from .._base import check_number, check_option
from .._base.record import Record
from .._nn import SOLVERS, Network, Parameters, Schedule
from .._nn.optimizers import pad_arrays
from .._nn.training import Objective
from .._tasks import ScaledBatch
from ._single_network import SingleNetworkClassifier

_FISHER_ROWS = 2048


def compute_fisher_diagonal(
    network: Network, inputs: np.ndarray, mask: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Average each parameter's squared gradient over rows and predicted labels."""
    steps = network.forward(inputs)
    proba = softmax(steps[-1].preactivations + mask, axis=1)
    # This has the covariance of the logits' gradient under the model's own labels.
    # Drawing a label instead would give a confident row almost always a zero.
    noise = np.sqrt(proba) * rng.choice(np.array([-1, 1], np.float32), proba.shape)
    gradient = noise - proba * noise.sum(axis=1, keepdims=True)
    squares = [g**2 / len(inputs) for g in network.backward(steps, gradient)]
    for_coefs = [(step.inputs**2).T @ square for step, square in zip(steps, squares)]
    return for_coefs + [square.sum(axis=0) for square in squares]


@dataclass(frozen=True, eq=False)
class Fisher(Record, saved_as="Fisher"):
    """Each parameter's Fisher information, as a mean over `n_rows` rows."""

    diagonal: tuple[np.ndarray, ...] = ()
    n_rows: int = 0

    def merge(self, other: Self, memory: float = np.inf) -> Self:
        """Take in `other`, counting this one for at most `memory` rows."""
        fraction = other.n_rows / (min(self.n_rows, memory) + other.n_rows)
        old = pad_arrays(self.diagonal, other.diagonal, 0)
        diagonal = tuple(a + fraction * (b - a) for a, b in zip(old, other.diagonal))
        return type(self)(diagonal, self.n_rows + other.n_rows)


@dataclass(frozen=True, eq=False)
class Consolidation(Record, saved_as="Consolidation"):
    """The parameters as the earlier tasks left them, and how much each one matters."""

    anchors: tuple[np.ndarray, ...] = ()
    earlier: Fisher = Fisher()
    current: Fisher = Fisher()


class EWCClassifier(SingleNetworkClassifier):
    """A perceptron that pulls each weight back as much as earlier tasks need it.

    Elastic weight consolidation (Kirkpatrick et al., 2017) adds a quadratic penalty
    around the weights of the last task boundary, scaled by the diagonal of the Fisher
    information over all earlier rows. Inputs are scaled, and tasks are handled, as in
    :class:`~skshrink.PCPClassifier`; each task's loss covers its own labels only.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 256)
        Width of each hidden layer.
    importance : float, default=10000.0
        Strength of the penalty, the paper's lambda. Zero gives plain fine-tuning.
    solver : {"adam", "sgd"}, default="adam"
        Adam, or gradient descent with momentum 0.9.
    learning_rate_init : float, default=0.001
        Step size.
    batch_size : int, default=64
        Rows in a minibatch.
    max_iter : int, default=10
        Epochs on each task in `fit` and `fit_task`.
    random_state : int, RandomState instance or None, default=None
        Seeds the initial weights and the order of the rows.
    verbose : bool, default=False
        Whether `fit` and `fit_task` show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels seen or declared so far, sorted.
    tasks_ : list
        The task ids, in order of arrival.
    coefs_ : list of ndarray
        Each layer's weights on the scaled inputs.
    loss_curve_ : list of float
        Training loss of each epoch of the latest `fit` or `fit_task`, and then of each
        `partial_fit` call that trained, up to the last 10,000.
    n_iter_ : int
        The number of epochs in the latest call that trained.
    n_features_in_ : int
        Number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Column names, where `X` had them.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skshrink.baselines import EWCClassifier
    >>> X, y = load_digits(n_class=4, return_X_y=True)
    >>> model = EWCClassifier((32,), random_state=0).fit(X, y, task=y // 2)
    >>> model.score(X, y, task=y // 2) > 0.9
    True
    """

    _fixed_parameter_names = ("solver",)

    def __init__(
        self,
        hidden_layer_sizes: Any = (256, 256),
        *,
        importance: float = 10000.0,
        solver: str = "adam",
        learning_rate_init: float = 0.001,
        batch_size: int = 64,
        max_iter: int = 10,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.importance = importance
        self.solver = solver
        self.learning_rate_init = learning_rate_init
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number(self.importance, "importance", min_val=0)
        check_option(self.solver, "solver", SOLVERS)

    def _initialize(self, n_features: int, dtype: np.dtype) -> None:
        super()._initialize(n_features, dtype)
        self._memory = Consolidation()

    def _train(
        self,
        scaled: ScaledBatch,
        schedule: Schedule,
        is_whole: bool,
        task_changed: bool,
        rng: np.random.Generator,
    ) -> tuple[float, ...]:
        if task_changed:
            earlier = self._memory.earlier.merge(self._memory.current)
            self._memory = Consolidation(self._state.network.parameters, earlier)
        losses = super()._train(scaled, schedule, is_whole, task_changed, rng)
        inputs = scaled.sample(_FISHER_ROWS, rng).compute_inputs()
        diagonal = compute_fisher_diagonal(
            self._state.network, inputs, self._make_output_mask(), rng
        )
        # On a stream, rows from long ago were measured at other weights.
        current = self._memory.current.merge(
            Fisher(tuple(diagonal), len(scaled)), memory=_FISHER_ROWS
        )
        self._memory = replace(self._memory, current=current)
        return losses

    def _make_objective(self, scaled: ScaledBatch) -> Objective:
        unpenalized, memory = super()._make_objective(scaled), self._memory
        if not memory.anchors:
            return unpenalized
        anchors = pad_arrays(memory.anchors, self._state.network.parameters, 0)
        strengths = [
            float(self.importance) * fisher
            for fisher in pad_arrays(memory.earlier.diagonal, anchors, 0)
        ]

        def objective(
            parameters: Parameters, rows: np.ndarray
        ) -> tuple[float, Parameters]:
            loss, gradients = unpenalized(parameters, rows)
            for parameter, anchor, k, gradient in zip(
                parameters, anchors, strengths, gradients
            ):
                offset = parameter - anchor
                penalty_gradient = k * offset
                gradient += penalty_gradient
                loss += float(np.vdot(penalty_gradient, offset)) / 2
            return loss, gradients

        return objective
