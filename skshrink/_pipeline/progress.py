"""A pipeline's own state, and how a batch goes through its steps."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.feature_selection import SelectFromModel, SelectKBest, SelectPercentile
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder
from sklearn.utils import get_tags

from .._base import StreamEstimator
from .._base.dataframes import (
    Names,
    as_table,
    check_same_columns,
    get_column_names,
    get_native_dtypes,
    take_rows,
    to_native,
)
from .._base.record import Record
from .constant_columns import ConstantColumns
from .routing import call_final_step, route_params, transform_metadata
from .settings import (
    Settings,
    Steps,
    describe_steps,
    find_changed_setting,
    find_changed_state,
)
from .steps import (
    find_encoders,
    fit_if_stateless,
    fit_transform,
    fit_transform_provisionally,
    get_active_steps,
    get_children,
    is_fitted,
    is_incremental,
    is_stateless,
    iter_leaf_inputs,
    iter_leaves,
    reset_step,
    update_and_transform,
)
from .warm_up import LearningCall, WarmUp

# The rows that an outlier detector accepts as inliers at the start of a stream.
_INITIAL_DETECTOR_ROWS = 100


@dataclass(frozen=True, eq=False)
class Progress(Record, saved_as="PipelineProgress"):
    """What a pipeline stores besides its steps, which these methods fit in place.

    `settings` and `columns` describe the transformers and the rows as they were when
    learning began. `constant_columns` has an entry for each transformer, by its path,
    that may ignore a column.
    """

    settings: Settings = field(default_factory=dict)
    columns: Names | None = None
    warm_up: WarmUp | None = None
    constant_columns: dict[str, ConstantColumns] = field(default_factory=dict)

    @classmethod
    def from_fitted(cls, pipeline: Any, X: Any) -> Self:
        return cls(describe_steps(_get_transformers(pipeline)), get_column_names(X))

    @classmethod
    def start(cls, pipeline: Any, X: Any) -> Self:
        """Plan a warm-up, unless every transformer is ready."""
        steps = _get_transformers(pipeline)
        unfitted = [name for name, step in steps if not is_fitted(step)]
        if unfitted and is_fitted(pipeline.steps[-1][1]):
            raise ValueError(
                f"The final step has already learned, but step {unfitted[0]!r} is not "
                f"fitted. Fit that step first, or start from an unfitted final step."
            )
        warm_up = WarmUp(tuple(unfitted)) if unfitted else None
        return replace(cls.from_fitted(pipeline, X), warm_up=warm_up)

    def check_columns(self, pipeline: Any, X: Any) -> None:
        """Raise for reordered columns, unless the first step checks their names.

        The steps check the width, since one may select columns by name.
        """
        if self.columns is not None and not _checks_feature_names(pipeline):
            names = get_column_names(X)
            if names is not None and len(names) == len(self.columns):
                check_same_columns(self.columns, names)

    def transform(self, pipeline: Any, X: Any) -> Any:
        self.check_columns(pipeline, X)
        for _, step in _get_transformers(pipeline):
            X = step.transform(X)
        return X

    def learn(self, pipeline: Any, call: LearningCall, *, first: bool = False) -> Self:
        """Apply one learning call to the steps, and return the state after it."""
        settings = describe_steps(_get_transformers(pipeline))
        if name := find_changed_setting(self.settings, settings):
            raise ValueError(
                f"{name} was changed after learning began, which would move the final "
                f"step's inputs. Set it back to continue, or call fit to start again."
            )
        is_empty = not call.n_rows and (call.y is None or not np.size(call.y))
        if is_empty and is_fitted(pipeline.steps[-1][1]):
            return self._declare_classes(pipeline, call.params.get("classes"))
        self.check_columns(pipeline, call.X)
        if settings != self.settings:  # saved when other parameters were listed
            return replace(self, settings=settings).learn(pipeline, call)
        if self.warm_up is not None:
            progress = self._learn_in_warm_up(pipeline, self.warm_up, call)
            n_rows = self.warm_up.n_rows
            if n_rows < _INITIAL_DETECTOR_ROWS <= n_rows + call.n_rows:
                _check_dates_span_a_day(pipeline)
            return progress
        Xt, constants = _transform_to_learn(
            pipeline, call, self.constant_columns, first
        )
        _train_final_step(pipeline, call, Xt)
        return (
            replace(self, constant_columns=constants) if self.constant_columns else self
        )

    def _declare_classes(self, pipeline: Any, classes: Any) -> Self:
        """Pass on the classes of an empty batch, which only this package accepts."""
        final = pipeline.steps[-1][1]
        if classes is None or not isinstance(final, StreamEstimator):
            return self
        final.partial_fit([], [], classes=classes)
        warm_up = self.warm_up and self.warm_up.declare_classes(final.classes_)
        return replace(self, warm_up=warm_up)

    def _learn_in_warm_up(
        self, pipeline: Any, earlier: WarmUp, call: LearningCall
    ) -> Self:
        is_full = earlier.n_rows + call.n_rows >= pipeline.warm_up_rows
        is_last = is_full or call.method == "fit_task"
        warm_up = earlier.append_calls(call if is_last else deepcopy(call))
        refit = is_last or warm_up.n_rows >= 2 * warm_up.n_rows_fitted
        # If a new dtype makes the refit fail, this call must raise, not all later ones.
        if new_dtypes := _get_dtypes(call.X).difference(warm_up.dtypes):
            refit = True
            warm_up = replace(warm_up, dtypes=(*warm_up.dtypes, *sorted(new_dtypes)))
        if earlier.calls:
            try:
                # A step built with copy=False writes to its input.
                copied = replace(call, X=deepcopy(call.X)) if is_last else call
                Xt, _ = _transform_to_learn(pipeline, copied, {})
            except ValueError:
                if _get_layout(call.X) != _get_layout(earlier.calls[0].X):
                    raise
                # A refit learns a new category, and raises again for invalid rows.
                refit = True
        if not refit:
            _train_final_step(pipeline, call, Xt)
            return replace(self, warm_up=warm_up)
        constants = _replay(pipeline, warm_up, is_last)
        remaining = None if is_last else replace(warm_up, n_rows_fitted=warm_up.n_rows)
        return replace(self, warm_up=remaining, constant_columns=constants)

    def check_rows_can_be_removed(self, pipeline: Any) -> None:
        for name, step in _get_transformers(pipeline):
            for path, leaf in iter_leaves(name, step):
                if isinstance(leaf, TargetEncoder):
                    raise ValueError(
                        f"Rows cannot be removed behind step {path!r}, which encodes "
                        f"the rows that it is fitted on in another way than it does "
                        f"later. Fit it on other rows, and wrap it in FrozenEstimator."
                    )

    def merge(self, pipeline: Any, other: Self, other_pipeline: Any) -> Self:
        """Return the state of two pipelines as one, if their transformers are equal."""
        steps, other_steps = map(_get_transformers, (pipeline, other_pipeline))
        settings = describe_steps(steps)
        name = find_changed_setting(settings, describe_steps(other_steps))
        is_unfitted = not is_fitted(pipeline.steps[-1][1])
        if name is None:
            for (_, step), (_, other_step) in zip(steps, other_steps):
                if is_unfitted and (is_stateless(step) or not is_fitted(step)):
                    step.__dict__ = deepcopy(vars(other_step))
            name = find_changed_state(steps, other_steps)
        if name is not None:
            raise ValueError(
                f"Cannot merge pipelines whose transformers differ, as {name} does. "
                f"Fit them once, and give both pipelines the same FrozenEstimator."
            )
        check_same_columns(self.columns, other.columns)
        for encoder, equal in zip(find_encoders(steps), find_encoders(other_steps)):
            encoder._state = encoder._state.merge(equal._state)
        if is_unfitted:
            return replace(other, settings=settings)
        # A replay needs all the rows that the final step has learned.
        warm_up = None
        if self.warm_up and other.warm_up:
            warm_up = self.warm_up.append_calls(*other.warm_up.calls)
        constants = other.constant_columns | self.constant_columns
        return type(self)(settings, self.columns or other.columns, warm_up, constants)


def _get_transformers(pipeline: Any) -> Steps:
    return get_active_steps(pipeline.steps[:-1])


def _checks_feature_names(step: Any) -> bool:
    while isinstance(step, Pipeline) and (parts := get_children(step)):
        step = parts[0][1]
    ignores_names = isinstance(step, FunctionTransformer)
    return hasattr(step, "feature_names_in_") and not ignores_names


def _get_layout(X: Any) -> tuple:
    return X.shape[1:], get_column_names(X)


def _get_dtypes(X: Any) -> set[str]:
    """Describe each column's name and dtype, or an array's kind of dtype."""
    X, (backend, is_frame, _) = to_native(X)
    if not is_frame:
        return {X.dtype.kind} if isinstance(X, np.ndarray) else set()
    columns = zip(get_column_names(X) or (), get_native_dtypes(X, backend))
    return {f"{name}: {dtype}" for name, dtype in columns}


def _train_final_step(pipeline: Any, call: LearningCall, Xt: Any) -> None:
    call_final_step(pipeline, call.method, Xt, call.y, call.params)


def _transform_to_learn(
    pipeline: Any,
    call: LearningCall,
    constants: dict[str, ConstantColumns],
    first: bool = False,
) -> tuple[Any, dict[str, ConstantColumns]]:
    """Transform a batch; return it, and the columns that are still constant."""
    Xt, routed, remaining = call.X, route_params(pipeline, call.params), {}
    for name, step in _get_transformers(pipeline):
        if first:
            fit_if_stateless(step, Xt, call.y)
        if constants and any(path in constants for path, _ in iter_leaves(name, step)):
            for path, leaf, X_leaf in iter_leaf_inputs(name, step, Xt):
                if path in constants and (
                    after := constants[path].check_batch(path, leaf, X_leaf)
                ):
                    remaining[path] = after
                elif is_incremental(leaf):  # later leaves get its updated output
                    leaf.partial_fit_transform(X_leaf)
        Xt = update_and_transform(step, Xt, routed.transform.get(name, {}))
    return Xt, remaining


def _replay(
    pipeline: Any, warm_up: WarmUp, is_last: bool
) -> dict[str, ConstantColumns]:
    """Refit the warm-up's transformers, and train the final step from scratch."""
    X, y, params = warm_up.concatenate()
    routed, constants = route_params(pipeline, params, fitting=True), {}
    fit = fit_transform if is_last else fit_transform_provisionally
    Xt = deepcopy(X)
    for name, step in _get_transformers(pipeline):
        step_params = routed.get_step_params(name)
        if name not in warm_up.step_names:
            fit_if_stateless(step, Xt, y)
            Xt = as_table(update_and_transform(step, Xt, step_params["transform"]))
            continue
        step_params["fit"] = transform_metadata(pipeline, step_params["fit"], name)
        X_step, Xt = Xt, fit(step, deepcopy(Xt) if is_last else Xt, y, step_params)
        if not is_last:
            continue
        for path, leaf, X_leaf in iter_leaf_inputs(name, step, X_step):
            if not is_stateless(leaf) and not isinstance(leaf, FrozenEstimator):
                _check_has_several_classes(pipeline, warm_up, y, path, leaf)
                if columns := ConstantColumns.from_rows(leaf, X_leaf):
                    constants[path] = columns
    reset_step(pipeline.steps[-1][1])
    start = 0
    for call in warm_up.calls:
        _train_final_step(
            pipeline, call, take_rows(Xt, slice(start, start + call.n_rows))
        )
        start += call.n_rows
    return constants


def _check_dates_span_a_day(pipeline: Any) -> None:
    """Raise if a detector that never accepts a change has seen a constant weekday."""
    final = pipeline.steps[-1][1]
    is_detector = isinstance(final, StreamEstimator) and is_outlier_detector(final)
    if not is_detector or final.halflife is not None:
        return
    for encoder in find_encoders(_get_transformers(pipeline)):
        for column, span in encoder._state.get_date_spans().items():
            if span < 1:
                raise ValueError(
                    f"Column {column!r} spans only {24 * span:.1f} hours in the first "
                    f"rows, so the detector would flag every row of the next days. "
                    f"Pass column_kinds={{{column!r}: 'drop'}} to the encoder, start "
                    f"with a batch that spans a week, or set halflife."
                )


def _check_has_several_classes(
    pipeline: Any, warm_up: WarmUp, y: Any, path: str, leaf: Any
) -> None:
    """Raise if a supervised transformer would be fixed on the rows of one class."""
    selects = isinstance(leaf, SelectKBest | SelectPercentile | SelectFromModel)
    learns_labels = selects or get_tags(leaf).target_tags.required  # unset in selectors
    if learns_labels and is_classifier(pipeline) and len(np.unique(y)) < 2:
        raise ValueError(
            f"Step {path!r} learns from the labels, and the {warm_up.n_rows:,} rows of "
            f"the warm-up are all of one class. Raise warm_up_rows and continue, or "
            f"fit that step beforehand."
        )
