"""Principal components projection: a network that learns tasks and forgets none."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from ._base import Rows, atomic, check_number, check_option
from ._base.batch import LabeledBatch
from ._covariance.params import CovarianceParams
from ._mixture import MixtureClassifier, MixtureConfig, MixtureStream, Refit
from ._mixture.classifier import (
    DEFAULT_COVARIANCE,
    MAX_CLUSTERS,
    check_mixture_size,
    make_cluster_rule,
    refits_if_read,
)
from ._nn import SOLVERS, Network, Schedule
from ._pcp import (
    Memory,
    SharedModel,
    StreamTrainer,
    TaskInference,
    TaskScorer,
    TrainedModel,
    WholeTaskTrainer,
    draw_from_clusters,
)
from ._pcp.scoring import NETWORK_CONFIG
from ._tasks import Assignment, TaskClassifier, route_by_label, sum_by_label
from .covariance import OnlineShrinkageCovariance, nested_params

_AVERAGE_STEPS = 300
# When new labels open a task, those that had none of so many rows are closed.
_BOUNDARY_ROWS = 256


class PCPClassifier(TaskClassifier, MixtureClassifier):
    """A neural network in which learning one task never changes another.

    Each task takes, in every hidden layer, the principal components of its inputs that
    earlier tasks left free, and trains the shared weights along those directions only.
    It reads what earlier tasks learned, and has its own intercepts and outputs. Given
    its id, a task's predictions stay the same bit for bit while other tasks train.

    Without ids, `partial_fit` finds task boundaries from the labels, and predictions
    combine the networks with online clusters of every label. Plain `fit` is an ordinary
    classifier, whose network leaves only its uncertain rows to the clusters. Inputs
    need no scaling, and NaN means missing.

    Read more in the :doc:`guide </guide/pcp>`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 256)
        Width of each hidden layer.
    covariance_estimator : OnlineShrinkageCovariance, default=None
        Cloned to estimate the principal components and the clusters. By default the
        components use the default rule, and the clusters only their learned ridge.
    private_directions : bool, default=True
        Whether a task also trains a small block of private weights along directions
        that earlier tasks hold. False gives the paper's method, which is smaller and
        less accurate; a task then has private weights only where no direction is free.
    max_held_out : int, default=2048
        The size of the validation set, on which predictions without ids are tuned. With
        0 those are less accurate and there is no `typicality`, but no training row
        outlives a call.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the odds of each class; "balanced" divides them by the class's
        fraction of the stream, or of the task if one is given. It applies when
        predicting, so it may change at any time.
    solver : {"adam", "sgd"}, default="adam"
        Adam, or gradient descent with momentum 0.9.
    alpha : float, default=0.0
        L2 penalty on the weights that a task trains, as strong as ``MLPClassifier``'s.
        It is split among the layers so that none grows while the others shrink.
    batch_size : int, default=128
        Rows in a minibatch.
    learning_rate_init : float, default=0.003
        Step size.
    max_iter : int, default=200
        The most epochs on each task in `fit` and `fit_task`. A task that reaches it
        raises a ``ConvergenceWarning``.
    validation_fraction : float, default=0.1
        Fraction of a whole task's rows, up to 4,096, that chooses the number of
        components and of epochs, and the network's weight without an id; the last
        epochs train on it too. With fewer than 20 such rows, none is held out.
    n_iter_no_change : int, default=5
        Stop after this many epochs without a lower loss, or a few times as many if
        they are short. With ``np.inf``, training runs for `max_iter` epochs.
    random_state : int, RandomState instance or None, default=None
        Seeds all random draws.
    verbose : bool, default=False
        Whether `fit` and `fit_task` show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels seen or declared so far, sorted.
    tasks_ : list
        The task ids, in order of arrival.
    components_ : list of ndarray of shape (n_used, n_inputs)
        The orthonormal directions in use at the input of each hidden layer.
    n_components_ : ndarray of shape (n_tasks, n_hidden_layers)
        How many of those directions each task took.
    n_private_components_ : ndarray of shape (n_tasks, n_hidden_layers)
        How many directions each task trains in private weights.
    n_free_directions_ : ndarray of shape (n_hidden_layers,)
        The directions left for later tasks.
    n_parameters_ : int
        The numbers stored for all tasks' weights, directions and intercepts.
    coefs_ : list of ndarray
        The weights of each layer for the task that learned last, on its scaled inputs,
        with its labels in order of arrival.
    intercepts_ : list of ndarray
        That task's intercepts.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each feature's fraction of the distances between rows, as in
        `ClusterSelectClassifier`. It describes the clusters, and not the networks.
    loss_curve_ : list of float
        Training loss of each epoch of the latest `fit` or `fit_task`, and then of each
        `partial_fit` call that trained, up to the last 10,000.
    n_iter_ : int
        The number of epochs in the latest call that trained.
    n_features_in_ : int
        Number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Column names, where `X` had them.

    See Also
    --------
    ClusterSelectClassifier : For one pass over a stream that has no tasks.
    make_task_scorer : Passes `task` to `predict` under any metric.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_digits
    >>> from skshrink import PCPClassifier
    >>> X, y = load_digits(n_class=4, return_X_y=True)
    >>> model = PCPClassifier(random_state=0).fit_task(X[y < 2], y[y < 2], task="low")
    >>> before = model.predict_proba(X, task="low")
    >>> _ = model.fit_task(X[y >= 2], y[y >= 2], task="high")
    >>> np.array_equal(model.predict_proba(X, task="low")[:, :2], before)
    True
    >>> model.predict(X[:4])
    array([0, 1, 2, 3])
    """

    _learned = (*TaskClassifier._learned, "_inference")
    _fixed_parameter_names = ("solver",)
    _state: SharedModel
    _inference: TaskInference

    def __init__(
        self,
        hidden_layer_sizes: Any = (256, 256),
        *,
        covariance_estimator: OnlineShrinkageCovariance | None = None,
        private_directions: bool = True,
        max_held_out: int = 2048,
        class_weight: dict[Any, float] | str | None = None,
        solver: str = "adam",
        alpha: float = 0.0,
        batch_size: int = 128,
        learning_rate_init: float = 0.003,
        max_iter: int = 200,
        validation_fraction: float = 0.1,
        n_iter_no_change: float = 5,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.covariance_estimator = covariance_estimator
        self.private_directions = private_directions
        self.max_held_out = max_held_out
        self.class_weight = class_weight
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state
        self.verbose = verbose

    @property
    def components_(self) -> list[np.ndarray]:
        """The directions in use at the input of each hidden layer."""
        return self._state.get_used_directions()

    @property
    def n_components_(self) -> np.ndarray:
        """The shared directions that each task took in each hidden layer."""
        return self._state.count_directions()[0]

    @property
    def n_private_components_(self) -> np.ndarray:
        """The directions that each task trains privately in each hidden layer."""
        return self._state.count_directions()[1]

    @property
    def n_free_directions_(self) -> np.ndarray:
        """The directions that no task holds, at the input of each hidden layer."""
        return np.array([p - n for n, p in map(np.shape, self.components_)], int)

    @property
    def n_parameters_(self) -> int:
        """The numbers stored for all tasks' weights, directions and intercepts."""
        return self._state.n_parameters

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights, for the task that learned last."""
        network = self._latest_network
        return [np.array(network.get_weights(i)) for i in range(len(network.coefs))]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's intercepts, for the task that learned last."""
        return list(map(np.array, self._latest_network.intercepts))

    @atomic
    @refits_if_read
    def drop_task(self, task: Hashable) -> Self:
        """Forget a task: its network, its clusters and every row that is kept of it.

        The other tasks' predictions given their ids stay the same bit for bit. So any
        blocks of shared weights that they read from this task stay too.

        Parameters
        ----------
        task : hashable
            One of `tasks_`. Labels that no other task has leave `classes_`.

        Returns
        -------
        self
        """
        self._check_fitted()
        index = self._registry.get_index(task)
        if np.isin(self._inference.tasks, [index, -1]).all():
            raise ValueError(
                "Cannot drop the only task with rows. To start again, call fit."
            )
        own = self._registry.labels[index]
        self._registry = self._registry.drop_task(index)
        self._state = self._state.drop_task(index)
        self._inference = self._inference.drop_task(index)
        orphans = np.setdiff1d(
            own, np.concatenate([*self._registry.labels, self._inference.labels])
        )
        self._labels, new_indices = self._labels.drop(self._labels.by_index[orphans])
        self._relabel(new_indices)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_inference" in state:
            self._set_stream(
                self._stream.complete_migration(NETWORK_CONFIG, self._make_refit())
            )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option(self.solver, "solver", SOLVERS)
        check_scalar(self.private_directions, "private_directions", (bool, np.bool_))
        check_number(self.alpha, "alpha", min_val=0)
        check_number(self.max_held_out, "max_held_out", Integral, min_val=0)
        self._check_class_weight()
        if self.n_iter_no_change != np.inf:
            check_number(self.n_iter_no_change, "n_iter_no_change", Integral, min_val=1)
        check_number(
            self.validation_fraction,
            "validation_fraction",
            min_val=0,
            max_val=1,
            include_boundaries="left",
        )

    def _get_fixed_parameters(self) -> dict[str, Any]:
        covariance = nested_params(self.covariance_estimator, DEFAULT_COVARIANCE)
        return super()._get_fixed_parameters() | covariance.get_nested_params()

    def _initialize(self, n_features: int, dtype: np.dtype) -> None:
        self._state = SharedModel((n_features, *map(int, self._hidden_sizes)))
        covariance = nested_params(self.covariance_estimator, DEFAULT_COVARIANCE)
        check_mixture_size(n_features, MAX_CLUSTERS, self.max_held_out)
        config = MixtureConfig(
            MAX_CLUSTERS,
            int(self.max_held_out),
            False,
            None,
            make_cluster_rule(covariance),
            self._seed,
        )
        stream = MixtureStream.empty(config, n_features, dtype)
        self._inference = TaskInference.from_stream(stream)

    @refits_if_read
    def _learn_with_ids(
        self, batch: LabeledBatch, task: Any, is_whole: bool
    ) -> list[float]:
        losses = super()._learn_with_ids(batch, task, is_whole)
        self._release_rows()
        return losses

    def _learn(
        self, part: Assignment, is_whole: bool, rng: np.random.Generator
    ) -> tuple[float, ...]:
        if is_whole:
            part = part._replace(batch=part.batch[rng.permutation(len(part.batch))])
        self._inference, pairs = self._inference.encode_with_id(
            part.task, part.batch.class_indices
        )
        self._update_clusters(part.batch, pairs, None if is_whole else rng)
        if is_whole:
            return self._train_whole_task(part, rng)
        losses = self._train_on_batch(part, rng)
        self._schedule_refit(pairs)
        return losses

    @refits_if_read
    def _learn_without_ids(self, batch: LabeledBatch) -> list[float]:
        """The clusters learn the batch at once, whichever tasks it has."""
        rng, n_tasks = self._make_rng(), len(self._registry.ids)
        self._redraw_released_rows(rng)
        self._inference, pairs = self._inference.encode_without_id(
            batch.class_indices, self._registry.label_tasks
        )
        self._update_clusters(batch, pairs, rng)
        self._registry, self._boundaries, parts = route_by_label(self._routing, batch)
        self._inference = self._inference.move_pairs(self._registry.label_tasks)
        if len(self._registry.ids) > n_tasks:
            self._state = self._state.close_idle_streams(
                self._state.n_rows - _BOUNDARY_ROWS
            )
        losses = [loss for part in parts for loss in self._train_on_batch(part, rng)]
        self._release_rows()
        self._schedule_refit(pairs)
        return losses

    def _update_clusters(
        self, batch: LabeledBatch, pairs: np.ndarray, rng: np.random.Generator | None
    ) -> None:
        sampler = rng if self._state.has_accurate_stream else None
        batch = replace(batch, class_indices=pairs)
        self._inference = self._inference.learn(batch, self.max_held_out, sampler)

    def _release_rows(self) -> None:
        """With ``max_held_out=0``, keep only the labels of every buffered row."""
        if self.max_held_out:
            return
        self._state = self._state.release_rows()
        if buffer := self._boundaries.buffer:
            buffer = replace(buffer, source=np.empty((len(buffer), 0)))
            self._boundaries = replace(self._boundaries, buffer=buffer)

    def _redraw_released_rows(self, rng: np.random.Generator) -> None:
        """Replace the rows released from a boundary test by draws from the clusters."""
        if (buffer := self._boundaries.buffer) and not buffer.n_features:
            every_pair = np.arange(len(self._inference.labels))
            pairs = self._inference.find_pairs(buffer.class_indices, every_pair)
            buffer, pairs = buffer[pairs >= 0], pairs[pairs >= 0]
            if buffer:
                rows = draw_from_clusters(self._stream.mixture, pairs, rng)
                buffer = replace(buffer, source=rows)
            self._boundaries = replace(self._boundaries, buffer=buffer or None)

    def _prepare_training(
        self, part: Assignment, rng: np.random.Generator
    ) -> tuple[LabeledBatch, dict[str, Any]]:
        """Return the rows, labeled with the task's outputs, and a trainer's fields."""
        schedule = Schedule(
            self.solver,
            float(self.learning_rate_init),
            self.batch_size,
            self.max_iter,
            self.n_iter_no_change,
            average_steps=_AVERAGE_STEPS,
        )
        outputs = self._registry.get_outputs(part.task, part.batch.class_indices)
        return replace(part.batch, class_indices=outputs), {
            "model": self._state,
            "index": part.task,
            "n_outputs": len(part.labels),
            "schedule": schedule,
            "alpha": float(self.alpha),
            "private": self.private_directions,
            "covariance": nested_params(self.covariance_estimator, CovarianceParams()),
            "rng": rng,
        }

    def _train_on_batch(
        self, part: Assignment, rng: np.random.Generator
    ) -> tuple[float, ...]:
        batch, fields = self._prepare_training(part, rng)
        pairs = self._inference.find_task_pairs(part.task, part.labels)
        trainer = StreamTrainer(
            **fields,
            memory=Memory(self._stream, pairs),
            keeps_rows=self.max_held_out > 0,
        )
        self._state, losses = trainer.learn(batch)
        return losses

    def _train_whole_task(
        self, part: Assignment, rng: np.random.Generator
    ) -> tuple[float, ...]:
        batch, fields = self._prepare_training(part, rng)
        # Later, the networks have been fine-tuned on the mixture's validation rows.
        is_only_task = not self._state.tasks and len(self._registry.ids) == 1

        def to_attributes(trained: TrainedModel) -> dict[str, Any]:
            if is_only_task:
                scorer = self._make_scorer(trained.validated)
                refit = scorer.make_own_network_refit(trained.max_key)
            else:
                refit = self._make_scorer(trained.model).make_refit()
            stream = self._stream.flush().refresh(refit)
            inference = replace(self._inference, clusters=stream)
            return {"_state": trained.model, "_inference": inference}

        trainer = WholeTaskTrainer(
            **fields,
            validation_fraction=self.validation_fraction,
            reporter=self._reporter.add_converter(to_attributes),
        )
        trained, losses = trainer.learn(batch)
        self.__dict__.update(to_attributes(trained))
        return losses

    def _make_scorer(self, model: SharedModel) -> TaskScorer:
        tasks, labels = self._inference.tasks, self._inference.labels
        return TaskScorer(model, self._registry, tasks, labels)

    def _make_refit(self) -> Refit:
        # A deferred refit would otherwise keep optimizer states and warm-up rows.
        return self._make_scorer(replace(self._state, streams={})).make_refit()

    def _schedule_refit(self, pairs: np.ndarray) -> None:
        self._set_stream(self._stream.schedule(pairs, self._make_refit))

    @property
    def _stream(self) -> MixtureStream:
        return self._inference.clusters

    def _set_stream(self, stream: MixtureStream) -> None:
        self._inference = replace(self._inference, clusters=stream)

    @property
    def _latest_network(self) -> Network:
        return self._state.assemble_network(self._state.tasks[self._registry.latest])

    def _relabel(self, new_indices: np.ndarray) -> None:
        self._registry = self._registry.relabel(new_indices)
        self._boundaries = self._boundaries.relabel(new_indices)
        self._inference = self._inference.relabel(new_indices)
        self._set_stream(self._stream.flush().refresh(self._make_refit()))

    def _compute_task_logits(self, task: int, rows: np.ndarray) -> np.ndarray:
        if task >= len(self._state.tasks):  # a callback's view of an unfinished call
            return np.zeros((len(rows), len(self._registry.labels[task])))
        logits = self._state.compute_logits(task, rows)
        if self.class_weight is None:
            return logits
        labels, n_labels = self._registry.labels[task], len(self._labels)
        totals = np.bincount(labels, self._state.tasks[task].totals, n_labels)
        return logits + self._apply_class_weight(np.zeros(n_labels), totals)[labels]

    def _compute_logits(self, block: Rows) -> np.ndarray:
        labels, n_labels = self._inference.labels, len(self._labels)
        logits = self._make_scorer(self._state).compute_logits(self._stream, block)
        scores = sum_by_label(logits, labels, n_labels)
        if self.class_weight is None:
            return scores
        totals = self._stream.checkpoint.scorer.clusters.class_weights
        return self._apply_class_weight(scores, np.bincount(labels, totals, n_labels))
