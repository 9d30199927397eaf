"""Scoring for classifiers that predict within a given task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from ._base import check_option


@dataclass(frozen=True, eq=False)
class TaskScorer:
    """A scorer that requests `task`; see :func:`make_task_scorer`."""

    score_func: Callable[..., float]
    response_method: str
    sign: int
    kwargs: dict[str, Any]

    def __call__(
        self, estimator: Any, X: ArrayLike, y: ArrayLike, *, task: Any = None
    ) -> float:
        if task is None:
            raise ValueError(
                "This scorer needs task. Pass it, and in a search or cross-validation "
                "call sklearn.set_config(enable_metadata_routing=True) first."
            )
        response = getattr(estimator, self.response_method)(X, task=task)
        if response.shape[1:] == (2,):
            response = response[:, 1]
        return self.sign * float(self.score_func(y, response, **self.kwargs))

    def get_metadata_routing(self) -> MetadataRequest:
        """Tell scikit-learn's routers to pass `task`."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="task", alias=True)
        return request


def make_task_scorer(
    score_func: Callable[..., float],
    *,
    response_method: str = "predict",
    greater_is_better: bool = True,
    **kwargs: Any,
) -> TaskScorer:
    """Make a scorer that passes `task` on to the prediction.

    scikit-learn's own scorers never do, so they measure a model that has to infer
    each row's task. This one requests `task` through metadata routing.

    Parameters
    ----------
    score_func : callable
        A metric, called as ``score_func(y, response, **kwargs)``.
    response_method : {"predict", "predict_proba"}, default="predict"
        What the metric takes. Of two classes' probabilities, it gets the second's.
    greater_is_better : bool, default=True
        False for a loss, whose sign is then flipped.
    **kwargs
        Passed to `score_func`.

    Returns
    -------
    callable
        To be given as ``scoring``, or called as ``scorer(estimator, X, y, task=task)``.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.metrics import f1_score
    >>> from skshrink import PCPClassifier, make_task_scorer
    >>> X, y = load_digits(n_class=4, return_X_y=True)
    >>> model = PCPClassifier((32,), random_state=0).fit(X, y, task=y // 2)
    >>> scorer = make_task_scorer(f1_score, average="macro")
    >>> scorer(model, X, y, task=y // 2) > 0.95
    True
    """
    check_option(response_method, "response_method", ["predict", "predict_proba"])
    return TaskScorer(
        score_func, response_method, 1 if greater_is_better else -1, kwargs
    )
