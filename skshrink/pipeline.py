"""A pipeline that learns from a stream."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import wraps
from inspect import signature
from numbers import Integral
from typing import Any, Self, cast

from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ._base import StreamEstimator, check_number, check_weights
from ._base.callbacks import with_reporter
from ._base.dataframes import as_table
from ._base.merging import check_same_type
from ._pipeline.progress import Progress
from ._pipeline.routing import (
    add_partial_fit,
    add_step_prefixes,
    drop_callback_metadata,
    is_routing,
)
from ._pipeline.steps import is_fitted, restore_snapshot, take_snapshot
from ._pipeline.warm_up import LearningCall

_WARM_UP_ROWS = 2000


def _final_step_has(method: str) -> Callable[[Pipeline], bool]:
    def check(self: Pipeline) -> bool:
        getattr(self.steps[-1][1] if self.steps else None, method)  # gives the cause
        return True

    return check


def _parent_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(super(StreamPipeline, self), method)


def _atomic[Method: Callable[..., Any]](method: Method) -> Method:
    """Do for the steps too what `atomic` does for one estimator."""

    @wraps(method)
    def with_rollback(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = take_snapshot(self)
        try:
            return method(self, *args, **kwargs)
        except BaseException:
            restore_snapshot(before)
            raise

    return cast(Method, with_rollback)


class StreamPipeline(Pipeline, StreamEstimator):
    """A :class:`~sklearn.pipeline.Pipeline` with `partial_fit`.

    A scaler or PCA that kept adapting would move the inputs under a model that
    must not forget. So transformers are fitted on the start of the stream and
    then left alone, while the final step goes on learning.

    Until `warm_up_rows` have arrived the pipeline keeps them. Each time their
    number doubles, and once more at the end, it refits the transformers and
    trains the final step from scratch on the kept rows. It can predict from the first
    row on, and the final step always matches the transformers. `fit_task` ends the
    warm-up, so that the task's predictions never change.

    Steps that are already fitted, frozen or stateless only transform. If all of
    them are, as after `fit`, there is no warm-up. A
    :class:`~skshrink.preprocessing.TableEncoder` always learns new categories.

    Read more in the :doc:`user guide </guide/pipelines>`.

    Parameters
    ----------
    steps : list of (str, estimator)
        Transformers, then an estimator with `partial_fit`. The transformers need
        no `partial_fit` of their own.
    warm_up_rows : int, default=2000
        Rows to fit the transformers on. All of the batch that reaches this
        number is used.
    transform_input : sequence of str, default=("X_val",)
        Metadata to transform like `X`, as in :class:`~sklearn.pipeline.Pipeline`.
    memory : str or joblib.Memory, default=None
        As in :class:`~sklearn.pipeline.Pipeline`; only `fit` uses it.
    verbose : bool, default=False
        As in :class:`~sklearn.pipeline.Pipeline`; only `fit` uses it.

    See Also
    --------
    make_stream_pipeline : Build one without naming the steps.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skshrink import OnlineDiscriminantAnalysis, StreamPipeline
    >>> X, y = load_wine(return_X_y=True)
    >>> model = StreamPipeline(
    ...     [("scale", StandardScaler()), ("classify", OnlineDiscriminantAnalysis())]
    ... )
    >>> for row in range(len(X)):
    ...     model = model.partial_fit(X[[row]], y[[row]])
    >>> model.score(X, y) > 0.95
    True
    """

    _progress: Progress
    _shows_progress = False  # `verbose` prints the time of each step, as in `Pipeline`

    def __init__(
        self,
        steps: list[tuple[str, Any]],
        *,
        warm_up_rows: int = _WARM_UP_ROWS,
        transform_input: Sequence[str] | None = ("X_val",),
        memory: Any = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            steps, transform_input=transform_input, memory=memory, verbose=verbose
        )
        self.warm_up_rows = warm_up_rows

    def __getitem__(self, ind: Any) -> Any:
        """Return a step, or a pipeline of a slice of the steps."""
        part = super().__getitem__(ind)
        if isinstance(ind, slice):
            part.warm_up_rows = self.warm_up_rows
        return part

    @available_if(_final_step_has("partial_fit"))
    @_atomic
    @with_reporter
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        task: Any = None,
        **params: Any,
    ) -> Self:
        """Transform a batch and pass it to the final step's `partial_fit`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, in any form that the first step accepts.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            Targets.
        classes : array-like of shape (n_classes,), default=None
            For the final step, if given.
        sample_weight : array-like of shape (n_samples,), default=None
            For the final step and, in the warm-up, each transformer that takes it.
        task : hashable or array-like of shape (n_samples,), default=None
            For the final step, if given.
        **params : dict
            For the final step or, as ``step__name``, for the step of that name. With
            metadata routing, all but `classes` goes to the steps that request it.

        Returns
        -------
        self : object
            This pipeline.
        """
        params |= {"classes": classes, "task": task}
        return self._learn("partial_fit", X, y, sample_weight, params)

    @available_if(_final_step_has("fit_task"))
    @_atomic
    @with_reporter
    def fit_task(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        task: Any = None,
        **params: Any,
    ) -> Self:
        """End the warm-up, and pass a whole task to the final step's `fit_task`.

        The parameters, and their routing, are those of :meth:`partial_fit`.
        """
        return self._learn("fit_task", X, y, sample_weight, params | {"task": task})

    @_atomic
    @with_reporter
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Reset and fit every step, as a plain pipeline does.

        Without metadata routing, `sample_weight` and `task` need no step prefix.
        """
        return self._reset_and_fit("fit", X, y, params)

    @available_if(_parent_has("fit_transform"))
    @_atomic
    @with_reporter
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Reset, fit every step and return the transformed rows."""
        return self._reset_and_fit("fit_transform", X, y, params)

    @available_if(_final_step_has("fit_predict"))
    @_atomic
    @with_reporter
    def fit_predict(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Reset, fit every step and return the final step's labels."""
        return self._reset_and_fit("fit_predict", X, y, params)

    @available_if(_final_step_has("predict"))
    def predict(self, X: Any, **params: Any) -> Any:
        """Transform the rows, and return the final step's `predict`."""
        return self._call_final_step("predict", X, **params)

    @available_if(_final_step_has("predict_proba"))
    def predict_proba(self, X: Any, **params: Any) -> Any:
        """Transform the rows, and return the final step's `predict_proba`."""
        return self._call_final_step("predict_proba", X, **params)

    @available_if(_final_step_has("predict_log_proba"))
    def predict_log_proba(self, X: Any, **params: Any) -> Any:
        """Transform the rows, and return the final step's `predict_log_proba`."""
        return self._call_final_step("predict_log_proba", X, **params)

    @available_if(_final_step_has("decision_function"))
    def decision_function(self, X: Any, **params: Any) -> Any:
        """Transform the rows, and return the final step's `decision_function`."""
        return self._call_final_step("decision_function", X, **params)

    @available_if(_final_step_has("score_samples"))
    def score_samples(self, X: Any, **params: Any) -> Any:
        """Transform the rows, and return the final step's `score_samples`."""
        return self.steps[-1][1].score_samples(self._transform_input(X), **params)

    @available_if(_final_step_has("typicality"))
    def typicality(self, X: Any, **params: Any) -> Any:
        """Transform the rows, and return the final step's `typicality`."""
        return self.steps[-1][1].typicality(self._transform_input(X), **params)

    @available_if(_parent_has("transform"))
    def transform(self, X: Any, **params: Any) -> Any:
        """Transform the rows with every step, the final one too."""
        self._current_progress.check_columns(self, X)
        return super().transform(X, **params)

    @available_if(_final_step_has("score"))
    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any
    ) -> float:
        """Score with the final step, which gets `task` with or without routing."""
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        return self._call_final_step("score", X, y, **params)

    @available_if(_final_step_has("rename_classes"))
    @_atomic
    def rename_classes(self, mapping: Mapping[Any, Any]) -> Self:
        """Call the final step's `rename_classes`, and relabel a warm-up's rows too."""
        self.steps[-1][1].rename_classes(mapping)
        return self._edit_warm_up(lambda warm_up: warm_up.rename(mapping))

    @available_if(_final_step_has("drop_classes"))
    @_atomic
    def drop_classes(self, labels: ArrayLike) -> Self:
        """Call the final step's `drop_classes`, and drop a warm-up's rows of them.

        The transformers keep what they learned from those rows, category names
        included, unless the warm-up refits them.
        """
        self.steps[-1][1].drop_classes(labels)
        return self._edit_warm_up(lambda warm_up: warm_up.keep_classes(self.classes_))

    @available_if(_final_step_has("drop_task"))
    @_atomic
    def drop_task(self, task: Any) -> Self:
        """Call the final step's `drop_task`, and drop a warm-up's rows of that task.

        If some of those rows came without an id, all go, and the warm-up ends.
        """
        final = self.steps[-1][1]
        final.drop_task(task)
        return self._edit_warm_up(lambda warm_up: warm_up.keep_tasks(final.tasks_))

    @available_if(_final_step_has("remove"))
    @_atomic
    def remove(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Transform rows, pass them to the final step's `remove`, and keep no copy.

        The rows, labels and weights must be those that were learned. What the
        transformers have learned stays, unless the warm-up refits them.
        """
        self._current_progress.check_rows_can_be_removed(self)
        X, final = as_table(X), self.steps[-1][1]
        labels = {"y": y} if "y" in signature(final.remove).parameters else {}
        final.remove(
            self._transform_input(deepcopy(X)), **labels, sample_weight=sample_weight
        )
        weights = check_weights(sample_weight, X.shape[0], reset=False)
        params = {} if weights is None else {"sample_weight": weights}
        removed = LearningCall("remove", X, labels.get("y"), params)
        return self._edit_warm_up(lambda warm_up: warm_up.remove_rows(removed))

    @available_if(_final_step_has("merge"))
    @_atomic
    def merge(self, other: Self) -> Self:
        """Add what the final step of another pipeline has learned.

        Parameters
        ----------
        other : StreamPipeline
            Its transformers must be the same, in their parameters and in what they
            have learned. It is left unchanged.

        Returns
        -------
        self : object
            The pipeline of both sets of rows. Either may have been unfitted.
        """
        check_same_type(self, other)
        if other.__sklearn_is_fitted__():
            self._progress = self._current_progress.merge(
                self, other._current_progress, other
            )
        self.steps[-1][1].merge(other.steps[-1][1])
        return self

    def get_metadata_routing(self) -> Any:
        """Return the routing of a plain pipeline, and that of `partial_fit`."""
        return add_partial_fit(super().get_metadata_routing(), self.steps)

    @property
    def _current_progress(self) -> Progress:
        """The state; that of no rows, for steps that were fitted elsewhere or never."""
        return self.__dict__.get("_progress") or Progress()

    def _copy_mutable_attributes(self) -> dict[str, Any]:
        return {"steps": [(name, copy(step)) for name, step in self.steps]}

    def _reset_and_fit(
        self, method: str, X: Any, y: Any, params: dict[str, Any]
    ) -> Any:
        params = params if is_routing() else add_step_prefixes(self.steps, params)
        result = getattr(super(), method)(X, y, **params)
        self._progress = Progress.from_fitted(self, X)
        return result

    def _learn(
        self, method: str, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> Self:
        X, first = as_table(X), "_progress" not in self.__dict__
        if not X.shape:
            raise ValueError(f"X must be a table of rows; got {X.item()!r}.")
        if first:
            # A plain pipeline's errors for bad names, and for a class as a step.
            steps = [(n, s if isinstance(s, type) else None) for n, s in self.steps]
            Pipeline(steps).fit(X)
        if type(self.warm_up_rows) is not int or self.warm_up_rows < 1:
            check_number(self.warm_up_rows, "warm_up_rows", Integral, min_val=1)
        params["sample_weight"] = check_weights(
            sample_weight, X.shape[0], reset=first and not is_fitted(self.steps[-1][1])
        )
        params = {name: value for name, value in params.items() if value is not None}
        params = drop_callback_metadata(self, params)
        progress = Progress.start(self, X) if first else self._progress
        self._progress = progress.learn(
            self, LearningCall(method, X, y, params), first=first
        )
        return self

    def _transform_input(self, X: Any) -> Any:
        if "_progress" not in self.__dict__:
            check_is_fitted(self)
        return self._current_progress.transform(self, X)

    def _call_final_step(self, method: str, X: Any, *y: Any, **params: Any) -> Any:
        if params and is_routing():
            self._current_progress.check_columns(self, X)
            return getattr(super(), method)(X, *y, **params)
        return getattr(self.steps[-1][1], method)(
            self._transform_input(X), *y, **params
        )

    def _edit_warm_up(self, edit: Callable[[Any], Any]) -> Self:
        if self._current_progress.warm_up is not None:
            self._progress = replace(
                self._progress, warm_up=edit(self._progress.warm_up)
            )
        return self


def make_stream_pipeline(
    *steps: Any, warm_up_rows: int = _WARM_UP_ROWS
) -> StreamPipeline:
    """Build a :class:`StreamPipeline`, naming each step after its class.

    Parameters
    ----------
    *steps : estimators
        Transformers, then an estimator with `partial_fit`.
    warm_up_rows : int, default=2000
        Rows to fit the transformers on.

    Returns
    -------
    pipeline : StreamPipeline
        The unfitted pipeline.

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skshrink import OnlineShrinkageCovariance, make_stream_pipeline
    >>> model = make_stream_pipeline(StandardScaler(), OnlineShrinkageCovariance())
    >>> list(model.named_steps)
    ['standardscaler', 'onlineshrinkagecovariance']
    """
    return StreamPipeline(make_pipeline(*steps).steps, warm_up_rows=warm_up_rows)
