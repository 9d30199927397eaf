"""Fit on data that Dask has spread over processes or machines."""

import pickle
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier

from ._base import StreamEstimator, check_rows, check_weights
from ._base.chunks import ChunkAligner, compute_in_chunk_order
from ._base.dataframes import take_rows
from ._base.labels import check_labels
from ._base.record import OMITS_DEFERRED
from ._covariance.params import CovarianceParams
from .covariance import OnlineShrinkageCovariance, from_summary

__all__ = ["fit_dask"]


_FAN_IN = 4


def fit_dask[Mergeable: StreamEstimator](
    estimator: Mergeable, X: Any, y: Any = None, *, sample_weight: Any = None
) -> Mergeable:
    """Fit a clone of `estimator` on a Dask collection.

    A model is fitted on each chunk on its worker, and the models are merged as a tree,
    in the order of the rows. Only the last one reaches the caller. The work runs on
    the current ``distributed.Client``, or on local threads if there is none.

    Read more in the :doc:`user guide </guide/distributed>`.

    Parameters
    ----------
    estimator : estimator of this package that has `merge`
        Gives the parameters. It is left unchanged, and must not set `window`. The
        transformers of a pipeline must be frozen or stateless.

    X : Dask array or DataFrame of shape (n_samples, n_features)
        Rows to learn. Chunks may be uneven or empty.

    y : Dask array, Dask Series or array-like of shape (n_samples,), default=None
        Labels, for a classifier. They are matched to the rows of `X` by position.

    sample_weight : Dask array, Dask Series, array-like or float, default=None
        Weights of the rows, given in the same way as `y`, or one for all.

    Returns
    -------
    estimator
        The fitted clone. A covariance or a discriminant is the one that `fit` would
        give on all the rows at once.

    Examples
    --------
    >>> import dask.array as da
    >>> from skshrink import OnlineShrinkageCovariance
    >>> from skshrink.distributed import fit_dask
    >>> X = da.random.default_rng(0).normal(size=(10_000, 5), chunks=(1000, 5))
    >>> fit_dask(OnlineShrinkageCovariance(), X).n_samples_seen_
    10000
    """
    import dask  # an extra

    _check_estimator(estimator, y)
    if not dask.is_dask_collection(X) or X.ndim != 2:
        raise TypeError(
            f"X must be a two-dimensional Dask array or a Dask DataFrame; got "
            f"{type(X).__name__}. For data in memory, call fit."
        )
    y = y if is_classifier(estimator) else None
    chunks = ChunkAligner(X, y=y, sample_weight=sample_weight)
    # Counting the rows would read them twice, so first assume aligned chunks.
    part = _fit_tree(estimator, chunks.zip_chunks()) if chunks.are_aligned else None
    part = part or _fit_tree(estimator, chunks.align_chunks())
    if part is None:
        raise ValueError("The chunks changed their lengths from one pass to the next.")
    if not part.has_weight:
        raise ValueError("X has no rows, or every sample_weight is zero.")
    if part.leading_chunks and y is not None:  # no earlier rows to decay
        classes = np.concatenate([chunk.classes for chunk in part.leading_chunks])
        part.model.partial_fit([], [], classes=classes)
    getattr(part.model, "priors_", None)  # raises for priors of other classes
    return part.model


def _check_estimator(estimator: Any, y: Any) -> None:
    if not (isinstance(estimator, StreamEstimator) and hasattr(estimator, "merge")):
        raise TypeError(
            f"fit_dask takes an estimator of this package that has merge; got "
            f"{type(estimator).__name__}."
        )
    if y is None and is_classifier(estimator):
        raise ValueError(f"{type(estimator).__name__} requires y to be passed.")
    for name, value in estimator.get_params().items():
        if name.rpartition("__")[2] == "window" and value is not None:
            raise ValueError(
                f"fit_dask cannot be combined with {name}, whose state is the rows "
                f"themselves. Call fit on the last rows of X."
            )
    clone(estimator).merge(clone(estimator))  # checks the parameters


class _ZeroWeightChunk(NamedTuple):
    """A chunk that no model can start from. It still names classes, and ages rows."""

    first_row: Any
    classes: np.ndarray
    n_rows: int

    def replay(self, model: Any) -> None:
        X = take_rows(self.first_row, np.zeros(self.n_rows, dtype=np.intp))
        model.partial_fit(X, np.resize(self.classes, self.n_rows), sample_weight=0)


class _Part(NamedTuple):
    """A model of some chunks, and the zero-weight chunks that came before its first."""

    model: Any
    has_weight: bool = False
    leading_chunks: tuple[_ZeroWeightChunk, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without running a deferred refit, which a merge would discard."""
        import cloudpickle  # a dependency of Dask

        with OMITS_DEFERRED.set(True):
            return _load_part, (cloudpickle.dumps(tuple(self)),)


def _load_part(content: bytes) -> _Part:
    return _Part(*pickle.loads(content))


def _with_config(task: Callable[..., Any]) -> Callable[..., Any]:
    """Give `task` a first parameter: the scikit-learn configuration to run it with."""

    @wraps(task)
    def run_task(config: dict[str, Any], *arguments: Any) -> Any:
        with config_context(**config):
            return task(*arguments)

    return run_task


def _fit_tree(estimator: Any, chunks: list[tuple[Any, ...]]) -> _Part | None:
    """Return None if a chunk of labels or weights is not as long as its rows."""
    from dask import delayed

    template = delayed(clone(estimator), traverse=False)
    config = delayed(get_config(), traverse=False)  # which is thread-local
    fit_chunk = partial(delayed(_fit_chunk), config, template)
    merge_parts = partial(delayed(_merge_parts), config, template)
    level = [fit_chunk(*chunk) for chunk in chunks]
    while len(level) > 1:
        groups = (level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN))
        level = [merge_parts(*group) for group in groups]
    return compute_in_chunk_order(level[0])


@_with_config
def _fit_chunk(template: Any, X: Any, y: Any, sample_weight: Any) -> _Part | None:
    model, n_rows = clone(template), X.shape[0]
    if any(np.ndim(values) and len(values) != n_rows for values in (y, sample_weight)):
        return None
    weights = check_weights(sample_weight, n_rows, reset=False)
    if not n_rows:
        return _Part(model)
    if weights is None or weights.any():
        return _Part(model.partial_fit(X, y, sample_weight=weights), has_weight=True)
    if isinstance(model, OnlineShrinkageCovariance):
        # Rows of no weight are still counted, and still age the earlier ones.
        params = CovarianceParams(**model.get_params()).parse_target()
        model = from_summary(params, params.make_empty_stats(X.shape[1]), n_rows)
        check_rows(model, X, reset=True)
        return _Part(model)
    classes = np.zeros(1) if y is None else np.unique(check_labels(y))
    return _Part(
        model,
        leading_chunks=(_ZeroWeightChunk(take_rows(X, np.arange(1)), classes, n_rows),),
    )


@_with_config
def _merge_parts(template: Any, *parts: Any) -> _Part | None:
    """Merge into a new estimator: Dask needs the parts again if a worker is lost."""
    if any(part is None for part in parts):
        return None
    merged, has_weight, leading_chunks = clone(template), False, []
    for part in parts:
        for chunk in part.leading_chunks:
            if has_weight:
                chunk.replay(merged)
            else:
                leading_chunks.append(chunk)
        merged.merge(part.model)
        has_weight |= part.has_weight
    return _Part(merged, has_weight, tuple(leading_chunks))
