"""The training loop that every network in the package uses."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .._base.callbacks import NULL_REPORTER, Reporter
from .optimizers import SOLVERS, OptimizerState

type Parameters = Sequence[np.ndarray]
#: Maps parameters and row indices to the loss and to new arrays of gradients.
type Objective = Callable[[Parameters, np.ndarray], tuple[float, Parameters]]

# Inputs are of about unit scale, so a larger norm indicates divergence.
_MAX_NORM = 1e7
# A few epochs of a few rows are too few steps to detect a plateau.
_MIN_PLATEAU_STEPS, _MAX_PLATEAU_EPOCHS = 300, 30
_AVERAGE_EVERY = 8
_FLUSH_EVERY = 256


@dataclass(frozen=True)
class Schedule:
    """Training hyperparameters. The defaults run one epoch.

    With `average_steps`, the result is a running average of the iterates over about
    that many steps. With `n_iter_no_change`, training stops after that many epochs
    that did not lower the monitored loss by `tol`.
    """

    solver: str = "adam"
    learning_rate: float = 1e-3
    batch_size: int = 128
    max_iter: int = 1
    n_iter_no_change: float | None = None
    tol: float = 1e-4
    average_steps: int = 0
    linear_decay: bool = False

    def get_learning_rate(self, epoch: int) -> float:
        """With `linear_decay`, the rate falls toward zero over `max_iter` epochs."""
        return self.learning_rate * (1 - self.linear_decay * epoch / self.max_iter)

    def adapt_to_batch(self, n_rows: int) -> Self:
        """Return a one-epoch schedule, with a lower rate if `n_rows` < `batch_size`."""
        rate = self.learning_rate * math.sqrt(min(n_rows / self.batch_size, 1))
        return replace(self, learning_rate=rate, max_iter=1)


class TrainingResult(NamedTuple):
    """New parameters, the optimizer state to resume from, and each epoch's loss."""

    parameters: tuple[np.ndarray, ...]
    state: OptimizerState
    losses: tuple[float, ...]
    #: Whether a callback requested a stop.
    stopped: bool


def train(
    parameters: Parameters,
    objective: Objective,
    rows: np.ndarray | Iterator[np.ndarray],
    schedule: Schedule,
    rng: np.random.Generator,
    *,
    state: OptimizerState | None = None,
    validation_loss: Callable[[Parameters], float] | None = None,
    reporter: Reporter = NULL_REPORTER,
    loop_name: str = "training",
) -> TrainingResult:
    """Minimize `objective` over the indices `rows`, without modifying the arguments.

    An iterator gives each epoch its own rows. Rows that fit in one batch keep their
    order. With `validation_loss`, that loss is
    the one monitored, and the parameters are those of its best epoch; the state is
    always the last epoch's. Parameters may have grown since `state` was returned.
    Each epoch is a subtask of `reporter`, whose converter receives the parameters.
    Training that diverges raises ValueError.
    """
    state = (state or OptimizerState()).copy_for(parameters)
    model = _copy_parameters(parameters) if schedule.average_steps else state.iterate
    best_parameters, best_loss = model, math.inf
    improved_epoch, improved_step = 0, state.n_steps
    losses = []
    with reporter.track_loop(
        loop_name, "epoch", schedule.max_iter, lambda: _copy_parameters(best_parameters)
    ) as epochs:
        for epoch in epochs:
            order = rows if isinstance(rows, np.ndarray) else next(rows)
            if len(order) > schedule.batch_size:
                order = rng.permutation(order)
            rate = schedule.get_learning_rate(epoch)
            with np.errstate(all="ignore"):
                state, loss = _run_epoch(state, model, objective, order, schedule, rate)
                _check_divergence(loss, state, schedule)
            losses.append(loss)
            monitored_loss = validation_loss(model) if validation_loss else loss
            if monitored_loss < best_loss - schedule.tol:
                improved_epoch, improved_step = epoch, state.n_steps
            if monitored_loss < best_loss:
                best_loss = monitored_loss
                best_parameters = _copy_parameters(model) if validation_loss else model
            n_epochs, n_steps = epoch - improved_epoch, state.n_steps - improved_step
            if n_epochs >= (schedule.n_iter_no_change or math.inf) and (
                n_steps >= _MIN_PLATEAU_STEPS or n_epochs >= _MAX_PLATEAU_EPOCHS
            ):
                break
    if not schedule.average_steps:
        state = replace(state, iterate=())
    return TrainingResult(best_parameters, state, tuple(losses), epochs.stopped)


def _copy_parameters(parameters: Parameters) -> tuple[np.ndarray, ...]:
    return tuple(map(np.array, parameters))


def _run_epoch(
    state: OptimizerState,
    model: Parameters,
    objective: Objective,
    order: np.ndarray,
    schedule: Schedule,
    learning_rate: float,
) -> tuple[OptimizerState, float]:
    """Pass over `order` once, writing to the arrays of `state` and `model`."""
    update = SOLVERS[schedule.solver]
    # Batches of nearly equal size: a last one of two rows would be a noisy step.
    batches = np.array_split(order, math.ceil(len(order) / schedule.batch_size))
    step = averaged_at = state.n_steps
    last_step, total_loss = step + len(batches), 0.0
    for batch in batches:
        step += 1
        loss, gradients = objective(state.iterate, batch)
        total_loss += loss * len(batch)
        for arrays in zip(state.iterate, gradients, state.velocity, state.square):
            update(*arrays, learning_rate, step)
        if step % _FLUSH_EVERY == 0:
            # An inactive unit's velocity would decay to subnormals, which are slow.
            for velocity in state.velocity:
                velocity[np.abs(velocity) < 1e-20] = 0
        if schedule.average_steps and (step % _AVERAGE_EVERY == 0 or step == last_step):
            # Early iterates are inaccurate, so the horizon starts short.
            horizon = min(schedule.average_steps, state.initial_weight + step / 5)
            weight = -math.expm1((averaged_at - step) / horizon)
            for average, iterate in zip(model, state.iterate):
                average += weight * (iterate - average)
            averaged_at = step
    return replace(state, n_steps=step), total_loss / len(order)


def _check_divergence(loss: float, state: OptimizerState, schedule: Schedule) -> None:
    bounded = all(np.vdot(array, array) < _MAX_NORM**2 for array in state.iterate)
    if not (bounded and math.isfinite(loss)):
        raise ValueError(
            f"Training diverged at a learning rate of {schedule.learning_rate:.3g}, "
            f"and the model was left as it was. Lower learning_rate_init."
        )


def split_validation(
    targets: np.ndarray, fraction: float, rng: np.random.Generator, max_rows: int = 4096
) -> tuple[np.ndarray, np.ndarray]:
    """Split row indices into training and validation; every class stays in training."""
    fraction = min(fraction, max_rows / len(targets))
    order = rng.permutation(len(targets))
    order = order[np.argsort(targets[order], kind="stable")]
    counts = np.bincount(targets)
    starts = np.cumsum(counts) - counts
    is_validation = np.zeros(len(targets), dtype=bool)
    for start, count in zip(starts, counts):
        is_validation[order[start : start + int(fraction * count)]] = True
    return np.flatnonzero(~is_validation), np.flatnonzero(is_validation)
