"""Any batch classifier, refitted on a bounded sample of the stream."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import joblib
import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter
lazy from sklearn.dummy import DummyClassifier

from .._base import (
    Rows,
    StreamClassifier,
    atomic_fit,
    check_number,
    check_size,
    get_float_dtype,
    to_dense,
)
from .._base.batch import LabeledBatch
from .._base.record import Record
from .._mixture.groups import add_counts, rank_within_groups

_BLOCK_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class Reservoir(Record, saved_as="Reservoir"):
    """The rows of lowest random key. Classes get equal capacity, if they fill it."""

    batch: LabeledBatch
    keys: np.ndarray  # (n_kept,)
    max_rows: int
    n_rows: np.ndarray  # (n_classes,), over the whole stream
    totals: np.ndarray  # (n_classes,), the weight of those rows

    def learn(self, new: LabeledBatch) -> Self:
        # A key depends on the row's position alone, so batch sizes do not matter.
        generator = np.random.PCG64(0).advance(int(self.n_rows.sum()))
        keys = np.append(self.keys, np.random.Generator(generator).random(len(new)))
        batch, order = new.copy_after(self.batch), np.argsort(keys)
        ranks = rank_within_groups(batch.class_indices[order])
        order = order[np.argsort(ranks, kind="stable")]
        kept = np.sort(order[: self.max_rows])
        return type(self)(
            batch[kept],
            keys[kept],
            self.max_rows,
            add_counts(self.n_rows, np.bincount(new.class_indices)),
            add_counts(self.totals, np.bincount(new.class_indices, new.weights)),
        )

    @cached_property
    def class_factors(self) -> np.ndarray:
        """The factors on each class's weights that restore the stream's priors."""
        batch = self.batch
        sums = np.bincount(batch.class_indices, batch.weights, len(self.totals))
        totals: np.ndarray = self.totals * len(batch) / self.n_rows.sum()
        return totals / np.where(sums > 0, sums, 1)

    @cached_property
    def cache(self) -> dict[str, Any]:
        return {}


def _get_weight_parameter(estimator: Any) -> str | None:
    """Return the keyword of `fit` that weights the rows of the final step, if any."""
    if isinstance(estimator, Pipeline):
        name, final_step = estimator.steps[-1]
        keyword = _get_weight_parameter(final_step)
        return keyword and f"{name}__{keyword}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _estimator_has_probabilities(self: ReservoirClassifier) -> bool:
    return hasattr(self.estimator, "predict_proba")


class ReservoirClassifier(MetaEstimatorMixin, StreamClassifier):
    """Give any classifier `partial_fit`, by refitting it on a sample of the stream.

    Each label keeps a uniform sample of its rows, whatever their order, and the labels
    share `max_rows` equally as far as they fill it. The classifier is refitted when it
    is next read, so a pass with no reads fits it once.

    Parameters
    ----------
    estimator : classifier
        Cloned for each fit. If it, or the last step of a ``Pipeline``, takes
        ``sample_weight``, the sample is weighted to the stream's class priors;
        otherwise its probabilities are. Seed it for repeatable results.
    max_rows : int, default=2048
        The most rows that are kept.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels seen or declared so far, sorted.
    estimator_ : classifier
        The clone that is fitted on the sample.
    n_features_in_ : int
        Number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Column names, where `X` had them.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from skshrink.baselines import ReservoirClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = ReservoirClassifier(RandomForestClassifier(random_state=0), max_rows=90)
    >>> for label in range(3):
    ...     model = model.partial_fit(X[y == label], y[y == label])
    >>> model.score(X, y) > 0.95
    True
    """

    _state: Reservoir

    def __init__(self, estimator: Any, *, max_rows: int = 2048) -> None:
        self.estimator = estimator
        self.max_rows = max_rows

    @property
    def _allows_nan(self) -> bool:  # type: ignore[override]
        return get_tags(self.estimator).input_tags.allow_nan

    @atomic_fit
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Start again, and sample these rows.

        The parameters are those of :meth:`partial_fit`.
        """
        self._reset()
        self.partial_fit(X, y, sample_weight=sample_weight)
        _ = self.estimator_  # so that the estimator's own errors come now
        return self

    @atomic_fit
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Offer one more batch to the sample.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, which are kept dense.
        y : array-like of shape (n_samples,)
            Their labels; new ones may arrive at any time.
        classes : array-like of shape (n_classes,), default=None
            Labels to list in `classes_` before they arrive. Never required.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row.

        Returns
        -------
        self
        """
        check_number(self.max_rows, "max_rows", Integral, min_val=1)
        if not hasattr(self.estimator, "predict"):
            raise TypeError(f"estimator must be a classifier; got {self.estimator!r}.")
        rows, class_indices, weights = self._check_batch(X, y, sample_weight, classes)
        if sample_weight is not None and not _get_weight_parameter(self.estimator):
            raise ValueError(f"{type(self.estimator).__name__} takes no sample_weight.")
        batch = LabeledBatch.view(rows, class_indices, weights).drop_zero_weights()
        if (state := self.__dict__.get("_state")) is None:
            check_size(
                8 * self.max_rows * batch.n_features,
                f"{self.max_rows:,} rows of {batch.n_features:,} features",
                "Lower max_rows.",
            )
            empty = LabeledBatch.empty(batch.n_features)
            state = Reservoir(
                empty, np.empty(0), self.max_rows, np.empty(0, np.intp), np.empty(0)
            )
        self._check_unchanged({"max_rows": state.max_rows})
        for block in batch.iter_blocks(_BLOCK_ROWS):
            state = state.learn(block)
        self._state = state
        return self

    @property
    def estimator_(self) -> Any:
        """The clone that is fitted on the sample."""
        self._check_fitted()
        cache, digest = self._state.cache, joblib.hash(self.estimator)
        cached_digest, estimator = cache.get("estimator", (None, None))
        if cached_digest != digest:
            estimator = self._fit_estimator()
            cache["estimator"] = digest, estimator
        return estimator

    def _fit_estimator(self) -> Any:
        batch, params = self._state.batch, {}
        # Most classifiers raise on a single class, which is how many streams start.
        if not np.ptp(batch.class_indices):
            labels = self._labels.by_index[batch.class_indices]
            return DummyClassifier().fit(batch.rows, labels)
        if keyword := _get_weight_parameter(self.estimator):
            factors = self._state.class_factors[batch.class_indices]
            batch = batch.scale_weights(factors).canonicalize()
            params[keyword] = batch.weights
        labels = self._labels.by_index[batch.class_indices]
        with config_context(enable_metadata_routing=False):
            return clone(self.estimator).fit(batch.rows, labels, **params)

    def _compute_logits(self, block: Rows) -> np.ndarray:
        model, rows = self.estimator_, to_dense(block, get_float_dtype(block))
        proba = np.zeros((len(rows), len(self._labels)))
        if hasattr(model, "predict_proba"):
            columns = self._labels.get_indices(model.classes_, "estimator_.classes_")
            proba[:, columns] = model.predict_proba(rows)
            if not _get_weight_parameter(self.estimator):
                proba[:, columns] *= self._state.class_factors[columns]
        else:
            columns = self._labels.get_indices(model.predict(rows), "the prediction")
            proba[np.arange(len(rows)), columns] = 1
        with np.errstate(divide="ignore"):
            return np.log(proba)

    predict_proba = available_if(_estimator_has_probabilities)(
        StreamClassifier.predict_proba
    )
    predict_log_proba = available_if(_estimator_has_probabilities)(
        StreamClassifier.predict_log_proba
    )
