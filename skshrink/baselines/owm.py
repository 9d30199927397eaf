"""Orthogonal weight modification."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import check_number, check_size
from .._base.record import Record
from .._nn import Parameters, Schedule, clip_norm
from .._tasks import ScaledBatch
from ._single_network import SingleNetworkClassifier

_MAX_GRADIENT_NORM = 10.0
# The damping falls to this fraction of its start over a task.
_DAMPING_DECAY = 0.01
# A stream does not say how long its task is; this many rows count as half of one.
_HALF_TASK_ROWS = 10_000


def shrink_projector(projector: np.ndarray, mean: np.ndarray, damping: float) -> None:
    """Take a batch's mean input out of a projector, in place: the PCP paper's (6)."""
    gain = projector @ mean
    projector -= np.outer(gain, gain / (damping + max(float(mean @ gain), 0)))


@dataclass(frozen=True, eq=False)
class Projectors(Record, saved_as="Projectors"):
    """Each layer's projector, intercept included, and the task's rows so far."""

    matrices: tuple[np.ndarray, ...]
    n_rows: int = 0


class OWMClassifier(SingleNetworkClassifier):
    """A perceptron whose updates avoid the inputs that each layer has seen.

    Orthogonal weight modification (Zeng et al., 2019) multiplies each layer's gradient
    by a projector. Once a batch, it takes the batch's mean input ``r`` out of that
    projector: ``k = P r`` and ``P -= k k' / (alpha + r' k)``. Training is by clipped
    gradient descent with momentum. Inputs are scaled, and tasks are handled, as in
    :class:`~skshrink.PCPClassifier`; each task's loss covers its own labels only.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 256)
        Width of each hidden layer.
    damping : float, default=300.0
        The ``alpha`` above at the start of a task, over which it falls a hundredfold.
        Lower values guard old tasks better and leave less room for new ones.
    learning_rate_init : float, default=0.02
        Step size.
    batch_size : int, default=40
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
    >>> from skshrink.baselines import OWMClassifier
    >>> X, y = load_digits(n_class=4, return_X_y=True)
    >>> model = OWMClassifier((32,), random_state=0).fit(X, y, task=y // 2)
    >>> model.score(X, y, task=y // 2) > 0.9
    True
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = (256, 256),
        *,
        damping: float = 300.0,
        learning_rate_init: float = 0.02,
        batch_size: int = 40,
        max_iter: int = 10,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.damping = damping
        self.learning_rate_init = learning_rate_init
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number(self.damping, "damping", min_val=0, include_boundaries="neither")

    def _initialize(self, n_features: int, dtype: np.dtype) -> None:
        sizes = [size + 1 for size in (n_features, *self._hidden_sizes)]
        check_size(
            12.0 * sum(size**2 for size in sizes),
            "The projectors",
            "Reduce the features first, or lower hidden_layer_sizes.",
        )
        super()._initialize(n_features, dtype)
        self._memory = Projectors(tuple(np.eye(n, dtype=np.float32) for n in sizes))

    def _train(
        self,
        scaled: ScaledBatch,
        schedule: Schedule,
        is_whole: bool,
        task_changed: bool,
        rng: np.random.Generator,
    ) -> tuple[float, ...]:
        projectors = tuple(map(np.array, self._memory.matrices))
        n_rows = 0 if is_whole or task_changed else self._memory.n_rows
        half_task = len(scaled) * schedule.max_iter / 2 if is_whole else _HALF_TASK_ROWS
        mask = self._make_output_mask()

        def objective(
            parameters: Parameters, rows: np.ndarray
        ) -> tuple[float, Parameters]:
            nonlocal n_rows
            damping = self.damping * _DAMPING_DECAY ** min(n_rows / half_task / 2, 1)
            n_rows += len(rows)
            network = self._state.network.with_parameters(parameters)
            steps = network.forward(scaled.compute_inputs(rows))
            loss, gradient = scaled.compute_loss(steps[-1].preactivations + mask, rows)
            gradients = []
            for projector, step, by_row in zip(
                projectors, steps, network.backward(steps, gradient)
            ):
                inputs = np.column_stack([step.inputs, np.ones(len(rows), np.float32)])
                shrink_projector(projector, inputs.mean(axis=0), float(damping))
                # Equal to projecting the gradient, and cheaper for a small batch.
                gradients.append((projector @ inputs.T) @ by_row)
            clip_norm(gradients, _MAX_GRADIENT_NORM)
            return loss, [g[:-1] for g in gradients] + [g[-1] for g in gradients]

        losses = self._minimize(objective, scaled, schedule, is_whole, rng)
        self._memory = Projectors(projectors, n_rows)
        return losses
