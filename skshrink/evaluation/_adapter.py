"""One way to drive any incremental classifier, whatever its methods take."""

from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from .._base import StreamEstimator


class ClassifierAdapter:
    """A clone of a classifier, called with the arguments that it needs."""

    def __init__(self, estimator: Any, method: str, classes: NDArray) -> None:
        if not hasattr(estimator, method):
            hint = (
                " Use skshrink.StreamPipeline." if type(estimator) is Pipeline else ""
            )
            raise TypeError(
                f"{type(estimator).__name__} has no {method} method, so it cannot "
                f"learn from this stream.{hint}"
            )
        self.estimator = clone(estimator)
        self._learn = getattr(self.estimator, method)
        final = get_final_step(estimator)
        parameters = signature(getattr(final, method)).parameters
        self.takes_task = "task" in parameters
        # Our own estimators are not told which labels are still to come.
        needs_classes = "classes" in parameters and not isinstance(
            final, StreamEstimator
        )
        self._first_call = {"classes": classes} if needs_classes else {}

    def learn(self, X: Any, y: NDArray, task: int | None = None) -> None:
        given = {"task": task} if self.takes_task and task is not None else {}
        self._learn(X, y, **self._first_call, **given)
        self._first_call = {}

    def predict_within(self, X: Any, task: int, labels: NDArray) -> NDArray:
        """Predict for rows whose task, and hence whose set of labels, is known."""
        if self.takes_task:
            return self.estimator.predict(X, task=task)
        # Probabilities saturate at 0 outside the last task; raw scores keep an order.
        if hasattr(self.estimator, "decision_function"):
            scores = self.estimator.decision_function(X)
        else:
            scores = self.estimator.predict_proba(X)
        if scores.ndim == 1:
            scores = np.column_stack([-scores, scores])
        classes = self.estimator.classes_
        allowed = np.flatnonzero(np.isin(classes, labels))
        if allowed.size == 0:
            return self.estimator.predict(X)
        return classes[allowed[scores[:, allowed].argmax(axis=1)]]


def get_final_step(estimator: Any) -> Any:
    """Return the estimator at the end of any nesting of pipelines."""
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    return estimator
