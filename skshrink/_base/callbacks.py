"""scikit-learn's callbacks, for every method that learns.

`with_reporter` makes a call the root task. The method reports its loops through the
estimator's `_reporter`, which does nothing when no callback is set.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from inspect import signature
from operator import length_hint
from typing import Any, Self, cast

from sklearn import get_config
from sklearn.callback import (
    AutoPropagatedCallbackMixin,
    CallbackContext,
    CallbackSupportMixin,
    FitCallback,
    ProgressBar,
    with_callbacks,
)

lazy from .progress_bars import create_progress_bars

#: Key of an estimator's ``__dict__`` that exists only while it has callbacks.
CALLBACKS_KEY = "_skl_callbacks"
_PARENT_KEY = "_parent_callback_ctx"
_ROOT_KEYS = ("_callback_fit_ctx", "_skl_callbacks_to_teardown")
_HOOKS = ("on_fit_task_begin", "on_fit_task_end")


@dataclass
class Loop:
    """Iteration indices. They end early, with `stopped` set, if a callback asks."""

    indices: Iterable[int] = ()
    stopped: bool = False

    def __iter__(self) -> Iterator[int]:
        return iter(self.indices)


@dataclass(frozen=True)
class Reporter:
    """Reports one task and its subtasks to the callbacks, if it has a `context`."""

    context: CallbackContext | None = None
    #: The estimator, `X` and `y`.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    #: The metadata for each hook.
    metadata: Mapping[str, Any] = field(default_factory=dict)
    #: Maps a loop's current model to the attributes of a fitted estimator.
    to_attributes: Callable[[Any], Any] = lambda attributes: attributes

    def add_converter(self, convert: Callable[[Any], Any]) -> Self:
        """Return a reporter for a callee, whose models `convert` maps to the caller's.

        The estimator's converter returns a dict of attributes. Converters run only if
        a callback takes a ``fitted_estimator``, and must have no side effects.
        """
        if self.context is None:
            return self
        return replace(self, to_attributes=lambda m: self.to_attributes(convert(m)))

    @contextmanager
    def track_loop(
        self,
        name: str,
        iteration_name: str,
        n_iterations: int,
        get_model: Callable[[], Any] | None = None,
    ) -> Iterator[Loop]:
        """Report a loop as a subtask, and each iteration as a subtask of that.

        `get_model` returns the result of stopping after the current iteration. A loop
        without it has no such result, so it ignores requests to stop.
        """
        if self.context is None or not n_iterations:
            yield Loop(range(n_iterations))
            return
        task, loop = self._begin_subtask(name, n_iterations), Loop()
        unfinished: list[Reporter] = []

        def iterate() -> Iterator[int]:
            for index in range(n_iterations):
                unfinished.append(task._begin_subtask(iteration_name))
                yield index
                if unfinished.pop().end_task(get_model) and get_model:
                    loop.stopped = True
                    return

        loop.indices = iterate()
        yield loop
        if unfinished:  # the caller left the loop with `break`
            loop.stopped = unfinished.pop().end_task(get_model) and bool(get_model)
        task.end_task()

    def call_subestimator(
        self, estimator: Any, method: str, X: Any, y: Any, params: Mapping[str, Any]
    ) -> None:
        """Call a method of `estimator` as a subtask, propagating the callbacks."""
        if self.context is None:
            getattr(estimator, method)(X, y, **params)
            return
        task = replace(self, context=self.context.subcontext("final-estimator"))
        with cast(Any, task.context).propagate_callback_context(estimator):
            task.begin_task()
            getattr(estimator, method)(X, y, **params)
            task.end_task()

    def begin_task(self, get_model: Callable[[], Any] | None = None) -> None:
        self._call_hook("on_fit_task_begin", get_model)

    def end_task(self, get_model: Callable[[], Any] | None = None) -> bool:
        """Return whether a callback requests a stop."""
        return bool(self._call_hook("on_fit_task_end", get_model))

    def _begin_subtask(self, name: str, max_subtasks: int = 0) -> Self:
        assert self.context is not None
        context = self.context.subcontext(name, max_subtasks=max_subtasks)
        subtask = replace(self, context=context)
        subtask.begin_task()
        return subtask

    def _call_hook(self, hook: str, get_model: Callable[[], Any] | None) -> Any:
        return getattr(self.context, f"call_{hook}")(
            **self.arguments,
            metadata=self.metadata[hook],
            reconstruction_attributes=get_model
            and (lambda: self.to_attributes(get_model())),
        )


NULL_REPORTER = Reporter()


class ReporterMixin(CallbackSupportMixin):
    """Callback support for an estimator whose methods have `with_reporter`."""

    #: An instance attribute only during a call that has callbacks.
    _reporter = NULL_REPORTER

    @property
    def _shows_progress(self) -> bool:
        return bool(self.__dict__.get("verbose"))

    def _copy_mutable_attributes(self) -> dict[str, Any]:
        """Return copies of the attributes that later calls modify in place."""
        return {}

    def _init_callback_context(self, *args: Any, **kwargs: Any) -> CallbackContext:
        if (root := self._reporter.context) is None:
            return super()._init_callback_context(*args, **kwargs)
        # The inherited `Pipeline.fit` runs inside the root task.
        return root.subcontext("steps", max_subtasks=kwargs["max_subtasks"])


def with_reporter[Method: Callable[..., Any]](method: Method) -> Method:
    """Run `method(X, y, ...)` as the root task of the estimator's callbacks.

    A nested call belongs to the outer one's task. With metadata routing, `method`
    also accepts the keyword arguments that the callbacks request.
    """
    name, method_signature = method.__name__.lstrip("_"), signature(method)
    parameters = method_signature.parameters
    takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    is_partial = name.startswith("partial_fit")

    @with_callbacks
    def run_root_task(self: Any, *args: Any, **kwargs: Any) -> Any:
        values = dict(zip(list(parameters)[1:], args)) | kwargs
        arguments = {"X": values.pop("X", None), "y": values.pop("y", None)}
        metadata = _route_metadata(self, "partial_fit" if is_partial else "fit", values)
        requested = {key for params in metadata.values() for key in params}
        for key in () if takes_any_keyword else requested - parameters.keys():
            kwargs.pop(key, None)
        context = _create_root_context(
            self, name, not is_partial and self._shows_progress
        )
        reporter = Reporter(context, {"estimator": self, **arguments}, metadata)
        # Hidden, or an inherited scikit-learn method would tear the callbacks down.
        root_state = {key: self.__dict__.pop(key) for key in _ROOT_KEYS}
        try:
            self._reporter = reporter
            resumes = (
                is_partial or name == "fit_task"
            ) and self.__sklearn_is_fitted__()
            reporter.begin_task(self._copy_mutable_attributes if resumes else None)
            result = method(self, *args, **kwargs)
            # A scorer would raise on an empty batch, which is valid input.
            is_empty = _is_empty(arguments["X"])
            reporter.end_task(None if is_empty else self._copy_mutable_attributes)
            return result
        finally:
            self.__dict__.pop("_reporter", None)
            self.__dict__.update(root_state)

    @wraps(method)
    def call_method(self: Any, *args: Any, **kwargs: Any) -> Any:
        # Creating a context takes longer than learning a row does.
        if (
            CALLBACKS_KEY in self.__dict__ or (not is_partial and self._shows_progress)
        ) and self._reporter is NULL_REPORTER:
            return run_root_task(self, *args, **kwargs)
        return method(self, *args, **kwargs)

    return cast(Method, call_method)


def drop_call_state(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `attributes` without the contexts and callbacks of a running call."""
    transient = ("_reporter", _PARENT_KEY, *_ROOT_KEYS)
    kept = {key: value for key, value in attributes.items() if key not in transient}
    if _PARENT_KEY in attributes and (callbacks := kept.pop(CALLBACKS_KEY, None)):
        own = [c for c in callbacks if not isinstance(c, AutoPropagatedCallbackMixin)]
        if own:
            kept[CALLBACKS_KEY] = type(callbacks)(own)
    return kept


def _is_empty(X: Any) -> bool:
    return X.shape[0] == 0 if hasattr(X, "shape") else length_hint(X, 1) == 0


def _route_metadata(
    estimator: Any, caller: str, values: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Select the metadata for each hook from the arguments of a call."""
    params = {k: v for k, v in values.items() if v is not None and k != "classes"}
    if get_config()["enable_metadata_routing"]:
        router = estimator.get_metadata_routing()
        return router.route_params(caller=caller, params=params)["callback"]
    weights = {key: params[key] for key in params.keys() & {"sample_weight"}}
    return dict.fromkeys(_HOOKS, weights)


def _create_root_context(estimator: Any, name: str, verbose: bool) -> CallbackContext:
    """Set the callbacks up; if `verbose`, with progress bars for this call only."""
    callbacks = list(estimator.__dict__.get(CALLBACKS_KEY, ()))
    try:
        if verbose and not any(isinstance(c, ProgressBar) for c in callbacks):
            estimator.set_callbacks(*callbacks, _VerboseCallback())
        return estimator._init_callback_context(name, max_subtasks=None)
    finally:
        if verbose:
            estimator.set_callbacks(*callbacks)


class _VerboseCallback(FitCallback):
    """Shows a bar for each loop.

    `ProgressBar` cannot serve `verbose`: it must be set on the outermost estimator.
    """

    def __init__(self) -> None:
        self._bars = create_progress_bars()
        self._bar_ids: dict[CallbackContext, Any] = {}

    def setup(self, estimator: Any, context: CallbackContext) -> None:
        self._bars.start()

    def on_fit_task_begin(self, estimator: Any, context: CallbackContext) -> None:
        if total := context.max_subtasks:
            self._bar_ids[context] = self._bars.add_task(context.task_name, total=total)

    def on_fit_task_end(self, estimator: Any, context: CallbackContext) -> None:
        if context.parent in self._bar_ids:
            self._bars.advance(self._bar_ids[context.parent])

    def teardown(self, estimator: Any, context: CallbackContext) -> None:
        self._bars.stop()
