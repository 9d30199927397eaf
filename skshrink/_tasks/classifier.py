"""Base of the networks that learn one task after another."""

from collections.abc import Hashable
from numbers import Integral
from statistics import fmean
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from .._base import (
    Rows,
    StreamClassifier,
    atomic_fit,
    check_number,
    check_size,
    draw_seed,
    get_float_dtype,
    normalize_seed,
    to_dense,
)
from .._base.batch import LabeledBatch
from .._base.classifier import compute_accuracy, log_softmax
from .boundaries import BoundaryDetector
from .registry import TaskRegistry, parse_task_ids
from .routing import Assignment, Routing, iter_groups, route_by_id, sum_by_label

# `loss_curve_` keeps this many calls of a stream, so that its size is bounded.
_MAX_LOSSES = 10_000


class TaskClassifier(StreamClassifier):
    """Sends each row to its task.

    Subclasses supply `_initialize`, `_learn`, `_compute_task_logits` and, for rows
    without a task, `_learn_without_ids` and `_compute_logits`.
    """

    __metadata_request__fit = {"task": True}
    __metadata_request__partial_fit = {"task": True}
    __metadata_request__predict = {"task": True}
    __metadata_request__predict_proba = {"task": True}
    __metadata_request__predict_log_proba = {"task": True}
    __metadata_request__score = {"task": True}

    _learned: ClassVar[tuple[str, ...]] = (
        *StreamClassifier._learned,
        *("_registry", "_boundaries", "_started_with", "_seed", "_n_draws"),
    )
    #: Parameters that shape the state, and so cannot change once learning has begun.
    _fixed_parameter_names: ClassVar[tuple[str, ...]] = ()

    _allows_nan = True

    _started_with: dict[str, Any]
    _registry: TaskRegistry
    _boundaries: BoundaryDetector
    loss_curve_: list[float]
    n_iter_: int

    hidden_layer_sizes: Any
    learning_rate_init: float
    batch_size: int
    max_iter: int
    random_state: Any
    verbose: bool

    @property
    def tasks_(self) -> list[Hashable]:
        """The task ids, in order of arrival."""
        return list(self._registry.ids)

    def _initialize(self, n_features: int, dtype: np.dtype) -> None:
        """Set `_state` to that of a model that has learned no rows."""
        raise NotImplementedError

    def _learn(
        self, part: Assignment, is_whole: bool, rng: np.random.Generator
    ) -> tuple[float, ...]:
        """Learn a whole task or one batch of it; return each epoch's loss."""
        raise NotImplementedError

    def _compute_task_logits(self, task: int, rows: np.ndarray) -> np.ndarray:
        """Return a column for each of the task's labels, in the registry's order."""
        raise NotImplementedError

    def _compute_task_log_proba(self, task: int, block: Rows) -> np.ndarray:
        rows = to_dense(block, get_float_dtype(block))
        return log_softmax(self._compute_task_logits(task, rows), rows.dtype)

    def _compute_block_log_proba(self, block: Rows, **per_row: Any) -> np.ndarray:
        if not per_row:
            return super()._compute_block_log_proba(block)
        # Normalized within the task: a wider row of zeros would be summed in another
        # order, so the last bit would depend on the other tasks' labels.
        result = np.empty((block.shape[0], len(self._labels)))
        for task, rows in iter_groups(per_row["tasks"]):
            result[rows] = sum_by_label(
                self._compute_task_log_proba(task, block[rows]),
                self._registry.labels[task],
                len(self._labels),
            )
        return result

    def _check_parameters(self) -> None:
        for size in self._hidden_sizes:
            check_number(size, "hidden_layer_sizes", Integral, min_val=1)
        check_number(self.batch_size, "batch_size", Integral, min_val=1)
        check_number(self.max_iter, "max_iter", Integral, min_val=1)
        check_number(
            self.learning_rate_init,
            "learning_rate_init",
            min_val=0,
            include_boundaries="neither",
        )

    @property
    def _hidden_sizes(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        return list(sizes) if np.iterable(sizes) else [sizes]

    def _get_fixed_parameters(self) -> dict[str, Any]:
        fixed = {name: getattr(self, name) for name in self._fixed_parameter_names}
        fixed["hidden_layer_sizes"] = tuple(self._hidden_sizes)
        fixed["random_state"] = normalize_seed(self.random_state)
        return fixed

    def _make_rng(self) -> np.random.Generator:
        self._n_draws += 1
        return np.random.default_rng([self._seed, self._n_draws])

    def _validate_batch(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> LabeledBatch:
        """Validate a call, and start the state if it is the first."""
        self._check_parameters()
        is_first_call = not self.__sklearn_is_fitted__()
        if not is_first_call:
            self._check_unchanged(self._started_with, self._get_fixed_parameters())
        batch = LabeledBatch.view(*self._check_batch(X, y, sample_weight, classes))
        if is_first_call:
            sizes = np.array([batch.n_features, *self._hidden_sizes], dtype=float)
            # Training holds about eight float32 arrays of the weights' size.
            check_size(
                32 * sizes[:-1] @ sizes[1:],
                f"Training a network of {batch.n_features:,} inputs",
                "Lower hidden_layer_sizes, or reduce the features first.",
            )
            self._started_with = self._get_fixed_parameters()
            self._registry, self._boundaries = (
                TaskRegistry.empty(),
                BoundaryDetector.empty(),
            )
            self._seed, self._n_draws = draw_seed(self.random_state), 0
            self._initialize(batch.n_features, get_float_dtype(batch.source))
        return batch

    @property
    def _routing(self) -> Routing:
        return Routing(self._registry, self._boundaries)

    def _learn_with_ids(
        self, batch: LabeledBatch, task: Any, is_whole: bool
    ) -> list[float]:
        self._registry, self._boundaries, parts = route_by_id(
            self._routing, batch, task
        )
        losses: list[float] = []
        for part in parts:
            if is_whole:
                part = part._replace(batch=part.batch.canonicalize())
            losses += self._learn(part, is_whole, self._make_rng())
        return losses

    def _learn_without_ids(self, batch: LabeledBatch) -> list[float]:
        raise NotImplementedError

    @atomic_fit
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        task: Any = None,
    ) -> Self:
        """Forget everything, then learn each task in the order it first appears.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row.
        task : hashable or array-like of shape (n_samples,), default=None
            One id for all rows, or one for each. By default all rows are task 0.

        Returns
        -------
        self
        """
        self._reset()
        self.fit_task(X, y, sample_weight=sample_weight, task=task)
        self._check_class_weight_keys()
        return self

    @atomic_fit
    def fit_task(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        task: Any = None,
    ) -> Self:
        """Learn one whole task over several epochs, after the earlier ones.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Labels, which other tasks may share.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row.
        task : hashable or array-like of shape (n_samples,), default=None
            One id for all rows, or one for each. A known id trains that task further.
            By default the rows are a new task, numbered from 0.

        Returns
        -------
        self
        """
        batch = self._validate_batch(X, y, sample_weight)
        task = self._registry.find_unused_id() if task is None else task
        if losses := self._learn_with_ids(batch, task, is_whole=True):
            self.loss_curve_, self.n_iter_ = losses, len(losses)
        return self

    @atomic_fit
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        task: Any = None,
    ) -> Self:
        """Learn from one more batch.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Labels; new ones may arrive at any time.
        classes : array-like of shape (n_classes,), default=None
            Labels to list in `classes_` before they arrive. Never required.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row.
        task : hashable or array-like of shape (n_samples,), default=None
            One id for all rows, or one for each. By default a known label goes to the
            task that last had it, and new labels open a task if they arrive too often
            to have been missed by chance until now. So do labels that had only a few
            rows, once their frequency surges.

        Returns
        -------
        self
        """
        batch = self._validate_batch(X, y, sample_weight, classes)
        if task is not None:
            losses = self._learn_with_ids(batch, task, is_whole=False)
        else:
            batch = batch.drop_zero_weights()
            losses = self._learn_without_ids(batch) if batch else []
        if losses:
            earlier = self.__dict__.get("loss_curve_", [])[1 - _MAX_LOSSES :]
            self.loss_curve_, self.n_iter_ = [*earlier, fmean(losses)], 1
        return self

    def predict_log_proba(self, X: ArrayLike, *, task: Any = None) -> np.ndarray:
        """Estimate the logarithm of each class's probability.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.
        task : hashable or array-like of shape (n_samples,), default=None
            One id for all rows, or one for each. By default any task is possible.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Log-probabilities in the order of `classes_`; minus infinity outside a
            given task's labels.
        """
        if task is None:
            return self._compute_log_proba(X)
        self._check_fitted()
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)  # type: ignore[arg-type]
        ids, positions = parse_task_ids(task, n_rows)
        tasks = np.array(
            [self._registry.get_index(task_id) for task_id in ids], dtype=np.intp
        )
        return self._compute_log_proba(X, tasks=tasks[positions])

    def predict_proba(self, X: ArrayLike, *, task: Any = None) -> np.ndarray:
        """Estimate each class's probability.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.
        task : hashable or array-like of shape (n_samples,), default=None
            One id for all rows, or one for each. By default any task is possible.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities in the order of `classes_`; zero outside a given task's
            labels.
        """
        return np.exp(self.predict_log_proba(X, task=task))

    def predict(self, X: ArrayLike, *, task: Any = None) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.
        task : hashable or array-like of shape (n_samples,), default=None
            One id for all rows, or one for each. By default any task is possible.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        best = self.predict_log_proba(X, task=task).argmax(axis=1)
        return self.classes_[best]

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        task: Any = None,
    ) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.
        y : array-like of shape (n_samples,)
            True labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row.
        task : hashable or array-like of shape (n_samples,), default=None
            One id for all rows, or one for each. By default any task is possible.

        Returns
        -------
        float
            Weighted fraction of the rows predicted correctly.
        """
        predicted = self.predict(X, task=task)
        return compute_accuracy(y, predicted, sample_weight)
