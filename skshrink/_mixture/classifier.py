"""The public methods shared by the classifiers that are built on a mixture."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from .._base import StreamClassifier, atomic, check_number, check_size
from .._base.hashing import hash_columns
from .._covariance.params import CovarianceParams
from .bases import MAX_RANK
from .clusters import MIN_UNCALIBRATED_SUBSPACE_FEATURES
from .exports import compute_feature_importances
from .shrinkage import NEIGHBORS, ClusterRule
from .stream import MixtureStream

#: The default budget over all classes.
MAX_CLUSTERS = 768
#: The parameters for a ``covariance_estimator`` of None.
DEFAULT_COVARIANCE = CovarianceParams(target=NEIGHBORS)


def refits_if_read[Method: Callable[..., Any]](method: Method) -> Method:
    """End a method that changes the model with its due refit, once it has been read.

    The result is the same as that of a deferred refit, and `predict` does not pause.
    """

    @wraps(method)
    def with_refit(self: MixtureClassifier, *args: Any, **kwargs: Any) -> Any:
        previous = self._stream.checkpoint if self.__sklearn_is_fitted__() else None
        result = method(self, *args, **kwargs)
        if previous is not None and self._stream.checkpoint is not previous:
            self._stream.checkpoint.prepare_after(previous)
        return result

    return cast(Method, with_refit)


class MixtureClassifier(StreamClassifier):
    """Subclasses supply `_stream` and `_relabel`."""

    _allows_nan = True
    _hashes_sparse_rows = True
    class_weight: Any
    max_held_out: int
    n_features_in_: int

    @property
    def _stream(self) -> MixtureStream:
        raise NotImplementedError

    def _relabel(self, new_indices: np.ndarray) -> None:
        """Map each class index through `new_indices`; -1 drops the class."""
        raise NotImplementedError

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's fraction of the distances between rows."""
        self._check_fitted()
        importances = compute_feature_importances(self._stream.scorer)
        if self._hashed_width:
            buckets = hash_columns(np.arange(self.n_features_in_), self._hashed_width)[
                0
            ]
            importances = importances[buckets]
        return importances / importances.sum()

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Score how much each row is like some known class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher is more familiar. The scale moves as the model learns, so set
            thresholds on `typicality`.
        """
        rows = self._validate_for_prediction(X)
        return self._stream.compute_normality(rows)

    def typicality(self, X: ArrayLike) -> np.ndarray:
        """Estimate the fraction of known rows that `score_samples` puts below each row.

        Rejecting rows below 0.05 loses about 5% of those that are like the stream's.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            Fractions from 0 to 1, among the validation rows.
        """
        scores, checkpoint = self.score_samples(X), self._stream.checkpoint
        if not len(checkpoint.scorer.mixture.validation.sampled):
            raise ValueError(
                "typicality compares rows with validation rows, and there are none. It "
                "needs max_held_out above 0, and a class with several new rows."
            )
        known, fractions = checkpoint.normality_distribution
        return fractions[np.searchsorted(known, scores, side="right")]

    @atomic
    @refits_if_read
    def rename_classes(self, mapping: Mapping[Any, Any]) -> Self:
        """Give classes new labels. Those that end with the same label become one.

        Parameters
        ----------
        mapping : dict
            From old labels to new ones, applied all at once, so labels can be swapped.
            The keys of a `class_weight` dict are renamed too.

        Returns
        -------
        self : object
            The estimator, with its new `classes_`.
        """
        self._check_fitted()
        new_indices = self._rename_labels(mapping)
        if len(self._labels) < len(new_indices):
            self._relabel(new_indices)
        return self

    def _check_class_weight(self) -> None:
        weights = self.class_weight
        if isinstance(weights, Mapping):
            for value in weights.values():
                check_number(value, "class_weight", min_val=0)
        elif not (
            weights is None or (isinstance(weights, str) and weights == "balanced")
        ):
            raise ValueError(
                f'class_weight must be a dict, "balanced" or None; got {weights!r}.'
            )

    def _apply_class_weight(self, scores: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Apply `class_weight` to `scores`, given each class's total weight."""
        if self.class_weight is None:
            return scores
        self._check_class_weight()
        if isinstance(self.class_weight, str):
            weights = 1 / np.where(totals > 0, totals, 1)
        else:
            labels = self._labels.by_index[: len(totals)]
            weights = np.array(
                [self.class_weight.get(label, 1) for label in labels], float
            )
        return scores + np.log(np.maximum(weights, np.finfo(float).tiny))


def make_cluster_rule(params: CovarianceParams) -> ClusterRule:
    return ClusterRule(
        params.rule, params.target, params.max_rank and int(params.max_rank)
    )


def check_mixture_size(n_features: int, n_clusters: int, max_held_out: int) -> None:
    """Raise ValueError for a mixture that could grow past the size limit."""
    is_subspace = n_features >= MIN_UNCALIBRATED_SUBSPACE_FEATURES
    rank, item_size = (MAX_RANK, 4) if is_subspace else (n_features, 8)
    cluster_size = item_size * (rank * rank + 2 * n_features)
    check_size(
        n_clusters * cluster_size + 8 * (max_held_out + MAX_RANK) * n_features,
        f"{n_clusters:,} clusters and max_held_out={max_held_out:,} rows of "
        f"{n_features:,} features",
        "Reduce the features first, or lower max_held_out.",
    )
