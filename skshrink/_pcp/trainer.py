"""Algorithm 1 of the PCP paper: its shared steps, and its run on a whole task."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._base.batch import LabeledBatch
from .._base.callbacks import Reporter
from .._covariance.params import CovarianceParams
from .._mixture.groups import add_counts
from .._mixture.validation import compute_keys
from .._nn import (
    Block,
    Network,
    OptimizerState,
    Parameters,
    Schedule,
    TrainingResult,
    train,
)
from .._tasks import InputScaler, ScaledBatch
from .directions import (
    MAX_WIDTH,
    compute_free_basis,
    confine_layer,
    estimate_second_moment,
)
from .model import SharedModel, TaskModel
from .regularization import (
    estimate_noise_level,
    fit_inverse_temperature,
    make_regularized_objective,
)

#: The warm-up draws each row this often.
WARM_UP_REPEATS = 8
# On a whole task it has at most so many steps, and this fraction of `max_iter`.
_WARM_UP_STEPS, _WARM_UP_FRACTION = 100, 1 / 8
_MOMENT_ROWS = 2048
_MIN_PROBE_ROWS, PROBE_ROWS = 64, 1024
_MIN_VALIDATION_ROWS, _MAX_VALIDATION_ROWS = 20, 4096
# Fine-tuning on all rows takes so many steps, or this fraction of `max_iter` if fewer.
_FINE_TUNING_STEPS, _FINE_TUNING_FRACTION = 400, 1 / 5
#: The input layer becomes dense once its directions miss this fraction of the rows.
MAX_RESIDUAL_FRACTION = 0.35
# A network that was trained to convergence is about as accurate as the mixture.
_CONVERGED_WEIGHT = 0.5


def select_held_out(
    batch: LabeledBatch, max_key: float, is_known: np.ndarray
) -> np.ndarray:
    """Mark the rows below `max_key`, except in a class that would lose all its rows.

    `is_known` marks the classes that had training rows earlier.
    """
    is_low = compute_keys(batch) < max_key
    has_others = np.bincount(batch.class_indices, ~is_low, len(is_known)) > 0
    return is_low & (is_known | has_others)[batch.class_indices]


@dataclass(frozen=True)
class TaskTrainer:
    """Trains the task at `index` in one call, on batches labeled with its outputs."""

    model: SharedModel
    index: int
    n_outputs: int
    schedule: Schedule
    alpha: float
    private: bool
    covariance: CovarianceParams
    rng: np.random.Generator

    def _open_task(self, batch: LabeledBatch, is_whole: bool) -> TaskModel:
        """Return the task, with the outputs, scale and class totals of `batch` too."""
        is_new = self.index == len(self.model.tasks)
        task = self._create_task() if is_new else self.model.reopen_task(self.index)
        scaler = task.scaler.learn(batch, self.rng, is_whole)
        totals = np.bincount(batch.class_indices, batch.weights, self.n_outputs)
        change = is_whole * _CONVERGED_WEIGHT - task.ensemble_weight
        return replace(
            task,
            scaler=scaler,
            network=task.network.with_outputs(self.n_outputs),
            totals=add_counts(task.totals, totals),
            ensemble_weight=task.ensemble_weight + change * len(batch) / scaler.n_rows,
        )

    def _create_task(self) -> TaskModel:
        """Start from the shared weights, plus random ones in the free directions."""
        sizes, owners = self.model.sizes, self.model.block_owners
        network = Network.initialize(sizes, self.rng)
        for layer, random in enumerate(network.coefs[:-1]):
            shared = self.model.join_blocks(layer, owners)
            assert shared.basis is not None
            if self.private or len(shared.coefs) in (0, len(random)):
                correction = shared.coefs - shared.project(random.T).T
                block = Block(None, random + shared.basis @ correction)
            else:
                free = compute_free_basis(shared.basis)
                block = Block(np.ascontiguousarray(free), free.T @ random)
            network = network.with_layer(layer, block)
        return TaskModel(InputScaler.empty(sizes[0]), network, owners, np.empty(0))

    def _run_epoch(
        self,
        task: TaskModel,
        scaled: ScaledBatch,
        rows: np.ndarray,
        state: OptimizerState | None = None,
        offsets: np.ndarray | float = 0.0,
        average_steps: int | None = None,
    ) -> tuple[TaskModel, TrainingResult]:
        """Pass once over `rows`, which may repeat, with no regularizer but `alpha`."""
        network = self.model.assemble_network(task, len(rows))
        objective = scaled.make_objective(network, self.alpha, offsets)
        schedule = self.schedule.adapt_to_batch(len(rows))
        schedule = replace(
            schedule, average_steps=average_steps or schedule.average_steps
        )
        result = train(
            network.parameters, objective, rows, schedule, self.rng, state=state
        )
        return replace(task, network=network.with_parameters(result.parameters)), result

    def _choose_directions(
        self, task: TaskModel, scaled: ScaledBatch, probe: ScaledBatch
    ) -> TaskModel:
        """Confine each hidden layer to principal components of its input."""
        network, owners = self.model.assemble_network(task), self.model.block_owners
        layers = network.forward(scaled.sample(_MOMENT_ROWS, self.rng).compute_inputs())
        inputs, n_shared = probe.compute_inputs(), [0] * len(layers[:-1])
        for index, layer in enumerate(layers[:-1]):
            if layer.inputs.shape[1] <= MAX_WIDTH:
                network, n_shared[index] = confine_layer(
                    network,
                    index,
                    self.model.join_blocks(index, owners),
                    estimate_second_moment(layer.inputs, self.covariance),
                    lambda trial: probe.compute_loss(trial.compute_logits(inputs))[0],
                    self.private,
                )
        return replace(
            task,
            scaler=task.scaler.fix(),
            network=network,
            dependencies=owners,
            n_shared=tuple(n_shared),
        )

    def _measure_residual(self, task: TaskModel, scaled: ScaledBatch) -> float:
        """Return the fraction of the rows' squared norm that the input layer misses."""
        if (basis := task.network.bases[0]) is None or task.n_shared is None:
            return 0.0
        inputs = scaled.compute_inputs()
        shared = self.model.join_blocks(0, task.dependencies).project(inputs)
        own = inputs @ basis[:, : task.n_shared[0]]
        total, *parts = (np.vecdot(array, array) for array in (inputs, shared, own))
        # Row by row, so that one outlier cannot decide. A typical total is n_features;
        # a row near the center has nothing to miss.
        return float(np.mean((total - sum(parts)) / np.maximum(total, inputs.shape[1])))

    def _make_input_dense(self, task: TaskModel) -> TaskModel:
        """Let a task whose rows have shifted train all directions, privately."""
        network = self.model.assemble_network(task)
        dense = Block(None, network.get_weights(0))
        return replace(task, network=network.with_layer(0, dense))


class TrainedModel(NamedTuple):
    """`model`, and its version before fine-tuning on the keys below `max_key`."""

    model: SharedModel
    validated: SharedModel
    max_key: float


@dataclass(frozen=True)
class WholeTaskTrainer(TaskTrainer):
    """The converter of `reporter` receives a `TrainedModel`."""

    validation_fraction: float
    reporter: Reporter

    def learn(self, batch: LabeledBatch) -> tuple[TrainedModel, tuple[float, ...]]:
        """Warm up, choose directions, and train within them; also return the losses."""
        task = replace(self._open_task(batch, is_whole=True), max_key=0.0)
        scaled = ScaledBatch(batch, task.scaler)
        is_validation, max_key = self._split_validation(batch)
        rows, validation = np.flatnonzero(~is_validation), scaled[is_validation]
        probe = validation if len(validation) >= _MIN_PROBE_ROWS else scaled
        probe = probe.sample(PROBE_ROWS, self.rng)
        if task.n_shared is None:
            repeats = min(WARM_UP_REPEATS, _WARM_UP_FRACTION * self.schedule.max_iter)
            limit = max(_WARM_UP_STEPS * self.schedule.batch_size, _MOMENT_ROWS)
            draws = self.rng.choice(rows, min(math.ceil(repeats * len(rows)), limit))
            task, _ = self._run_epoch(task, scaled, draws)
            task = self._choose_directions(task, scaled[rows], probe)
        elif self._measure_residual(task, probe) > MAX_RESIDUAL_FRACTION:
            task = self._make_input_dense(task)
        network = self.model.assemble_network(task, len(batch) * self.schedule.max_iter)
        network, scaled = _move_projection_to_inputs(network, scaled, task)

        def to_model(network: Network) -> SharedModel:
            trained = task.network.with_parameters(network.parameters)
            return self.model.with_task(
                self.index, replace(task, network=trained), None, len(batch)
            )

        def to_result(networks: tuple[Network, Network]) -> TrainedModel:
            return TrainedModel(to_model(networks[0]), to_model(networks[1]), max_key)

        reporter = self.reporter.add_converter(to_result)
        networks, losses = self._converge(network, scaled, is_validation, reporter)
        return to_result(networks), losses

    def _split_validation(self, batch: LabeledBatch) -> tuple[np.ndarray, float]:
        """Mark the rows of lowest key, as the mixture does, and return their bound."""
        max_key = min(self.validation_fraction, _MAX_VALIDATION_ROWS / len(batch))
        is_validation = select_held_out(batch, max_key, np.zeros(self.n_outputs, bool))
        if np.count_nonzero(is_validation) < _MIN_VALIDATION_ROWS:
            return np.zeros(len(batch), dtype=bool), 0.0
        return is_validation, max_key

    def _converge(
        self,
        network: Network,
        scaled: ScaledBatch,
        is_validation: np.ndarray,
        reporter: Reporter,
    ) -> tuple[tuple[Network, Network], tuple[float, ...]]:
        """Train until the validation loss stops falling, then fine-tune on all rows.

        Returns the networks after and before fine-tuning, and each epoch's loss.
        """
        validation, max_iter = scaled[is_validation], self.schedule.max_iter
        probe = (validation or scaled).sample(PROBE_ROWS, self.rng).compute_inputs()
        noise = estimate_noise_level(network, probe, self.rng)
        objective = make_regularized_objective(
            network, scaled, self.alpha, noise, self.rng
        )

        def calibrate(parameters: Parameters) -> tuple[float, float]:
            if not validation:
                return math.inf, 1.0
            return fit_inverse_temperature(
                network.with_parameters(parameters), validation
            )

        def to_network(parameters: Parameters, factor: float | None = None) -> Network:
            factor = factor or calibrate(parameters)[1]
            return network.with_parameters(parameters).scale_logits(factor)

        n_final = math.ceil(_FINE_TUNING_STEPS * self.schedule.batch_size / len(scaled))
        n_final = (
            min(n_final, int(_FINE_TUNING_FRACTION * max_iter)) if validation else 0
        )
        parameters, state, losses, stopped = train(
            network.parameters,
            objective,
            np.flatnonzero(~is_validation),
            replace(self.schedule, max_iter=max_iter - n_final),
            self.rng,
            validation_loss=(lambda p: calibrate(p)[0]) if validation else None,
            reporter=reporter.add_converter(lambda p: (to_network(p),) * 2),
        )
        if len(losses) + n_final == max_iter and not stopped:
            warnings.warn(
                f"Training reached max_iter={max_iter} before the loss had stopped "
                f"falling. Raise max_iter to train to convergence.",
                ConvergenceWarning,
                stacklevel=2,
            )
        validated = to_network(parameters, factor := calibrate(parameters)[1])
        if stopped or not validation:
            return (validated, validated), losses
        final = train(
            parameters,
            objective,
            np.arange(len(scaled)),
            replace(self.schedule, max_iter=n_final),
            self.rng,
            state=replace(state, iterate=()),
            reporter=reporter.add_converter(
                lambda p: (to_network(p, factor), validated)
            ),
            loop_name="fine-tuning",
        )
        return (to_network(final.parameters, factor), validated), losses + final.losses


def _move_projection_to_inputs(
    network: Network, scaled: ScaledBatch, task: TaskModel
) -> tuple[Network, ScaledBatch]:
    """Project the inputs outside the network, which keeps its parameters.

    Mixup and noise then apply to their few coordinates, which is far cheaper.
    """
    own, frozen = network.bases[0], network.frozen.get(0)
    if own is None or task.n_shared is None or (frozen and frozen.basis is None):
        return network, scaled
    basis = own[:, : task.n_shared[0]]
    if frozen and frozen.basis is not None:
        padding = [(basis.shape[1], 0), (0, 0)]
        basis = np.hstack([basis, frozen.basis])
        frozen = Block(None, np.pad(frozen.coefs, padding))
    network = network.with_layer(0, Block(basis.T @ own, network.coefs[0]), frozen)
    return network, replace(scaled, basis=np.ascontiguousarray(basis))
