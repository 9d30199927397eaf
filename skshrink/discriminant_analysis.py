"""Linear and quadratic discriminant analysis that learn from a stream."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ._base import Labels, atomic, atomic_fit
from ._base.batch import LabeledBatch
from ._base.merging import check_same_type, match_features
from ._covariance.params import CovarianceParams, check_square
from ._discriminant import layout, removal
from ._discriminant.estimator import DEFAULT_COVARIANCE, DiscriminantBase, compute_log
from ._discriminant.reading import map_blocks
from ._stats.class_moments import pad_classes
from ._stats.rules import needs_fourth_moment
from .covariance import OnlineShrinkageCovariance, nested_params

__all__ = ["OnlineDiscriminantAnalysis"]

# A log-probability this far below another is a probability of zero in float64.
_LOG_UNDERFLOW = 1000.0


class OnlineDiscriminantAnalysis(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, DiscriminantBase
):
    """Linear or quadratic discriminant analysis from a stream.

    Each class is a Gaussian with a shrunk covariance. The result does not depend on
    the order of the rows, so nothing is forgotten, and classes may arrive at any time.
    The linear model is a strong and quick baseline on frozen embeddings.

    NaN is a missing value. Sparse rows of more than 8,192 columns are hashed to 2,048,
    and the attributes then describe those.

    Read more in the :doc:`user guide </guide/discriminant_analysis>`.

    Parameters
    ----------
    pooling : float, default=1.0
        How much of each class's covariance is the one pooled over all classes: 1 is
        LDA, and 0 is QDA. At 1, a single matrix is kept for all classes, unless the
        rule is "lancewicki" or "ledoit_wolf", which need each class's own.

    covariance_estimator : OnlineShrinkageCovariance, default=None
        Gives the `shrinkage`, `target` and `max_rank`. The diagonal target is that of
        the pooled covariance, for every class. None means
        ``OnlineShrinkageCovariance(shrinkage="oas", target="diagonal")``, with which
        the scales of the columns make no difference. It adapts the rule for hashed
        rows, and where one direction holds nearly all the variance. In an estimator
        that is passed, "auto" standardizes the columns as far as the identity target
        would distort their variances.

    priors : array-like of shape (n_classes,) or "uniform", default=None
        Probabilities of the classes, in the order of `classes_`. None takes them from
        the weight that each class has had. After `drop_classes`, the remaining classes
        keep their entries.

    halflife : float, default=None
        After this many more rows, a row has half its weight. None forgets nothing.

    n_components : int, default=None
        Number of columns that `transform` returns. None means one fewer than the
        classes, or the number of features if that is less.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels seen or declared so far, sorted.

    class_count_ : ndarray of shape (n_classes,)
        The weight that each class has had.

    priors_ : ndarray of shape (n_classes,)
        Probabilities of the classes; zero for one that has had no row.

    means_ : ndarray of shape (n_classes, n_features)
        Means of the classes.

    covariance_ : ndarray of shape (n_features, n_features) or \
            (n_classes, n_features, n_features)
        The shrunk covariance: one matrix if `pooling` is 1, or else one a class.

    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        Weights of `decision_function`. Only if `pooling` is 1.

    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        Its constant terms. Only if `pooling` is 1.

    explained_variance_ratio_ : ndarray of shape (n_components,)
        The fraction of the variance between classes in each column of `transform`.

    n_features_in_ : int
        Number of features.

    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features, if they were all strings.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skshrink import OnlineDiscriminantAnalysis
    >>> X, y = load_iris(return_X_y=True)
    >>> model = OnlineDiscriminantAnalysis()
    >>> for label in (2, 0, 1):
    ...     model = model.partial_fit(X[y == label], y[y == label])
    >>> round(model.score(X, y), 2)
    0.98
    """

    def __init__(
        self,
        *,
        pooling: float = 1.0,
        covariance_estimator: OnlineShrinkageCovariance | None = None,
        priors: ArrayLike | str | None = None,
        halflife: float | None = None,
        n_components: int | None = None,
    ) -> None:
        self.pooling = pooling
        self.covariance_estimator = covariance_estimator
        self.priors = priors
        self.halflife = halflife
        self.n_components = n_components

    @atomic_fit
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Reset the fitted state, and learn from `X` and `y`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to learn.

        y : array-like of shape (n_samples,)
            Their labels.

        sample_weight : array-like of shape (n_samples,), default=None
            Weights above 1 are counts of repeated rows. Scale importance weights to
            sum to 1: they then count as their effective sample size.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._reset()
        self.partial_fit(X, y, sample_weight=sample_weight)
        if self.priors is not None:
            self._compute_priors()
        if self.n_components and self.n_components > self._max_components:
            raise ValueError(
                f"n_components={self.n_components}, but {len(self._labels)} classes of "
                f"{self.n_features_in_} features give only {self._max_components}."
            )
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
        """Learn from more rows, of old classes or new.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to learn.

        y : array-like of shape (n_samples,)
            Their labels.

        classes : array-like, default=None
            Labels to list in `classes_` before they have had a row. Never required.

        sample_weight : array-like of shape (n_samples,), default=None
            As in `fit`. All batches must share one scale of weights.

        Returns
        -------
        self : object
            The updated estimator.
        """
        params, known = self._check_params(), self.__dict__.get("_labels")
        rows, class_indices, weights = self._check_batch(X, y, sample_weight, classes)
        if self._labels is not known:
            self._initialize_state(params, hashed=layout.is_hashed(rows, params))
        self._state = self._state.extend(
            self._state.prepare_rows(rows), class_indices, weights
        )
        return self

    @atomic
    def merge(self, other: Self) -> Self:
        """Merge the statistics of another estimator into this one.

        Parameters
        ----------
        other : OnlineDiscriminantAnalysis
            It must have the same `pooling`, `halflife` and kind of
            `covariance_estimator`, and may know other classes. Its rows count as the
            later ones. It is left unchanged.

        Returns
        -------
        self : object
            The estimator of both sets of rows. Either may have been unfitted.
        """
        check_same_type(self, other)
        params = self._check_params()
        other._check_params()
        if not other.__sklearn_is_fitted__():
            return self
        labels = self._labels if self.__sklearn_is_fitted__() else Labels.empty()
        match_features(self, other)
        self._labels, class_indices = labels.encode(other._labels.by_index, "other")
        self._initialize_state(params, hashed=other._state.summed.is_hashed)
        layout.check_same_layout(self._state, other._state)
        self._state = self._state.merge(other._state, class_indices)
        return self

    @atomic
    def remove(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Unlearn rows, as if they had never come, or raise if that is not possible.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows that were learned.

        y : array-like of shape (n_samples,)
            Their labels. A class whose last row goes leaves `classes_`.

        sample_weight : array-like of shape (n_samples,), default=None
            The weights that they were learned with.

        Returns
        -------
        self : object
            The estimator of the other rows; unfitted, if there are none.
        """
        self._check_fitted()
        params, labels, state = self._check_params(), self._labels, self._state
        rows, class_indices, weights = self._check_batch(X, y, sample_weight)
        labels.get_indices(self._labels.by_index, "y")
        batch = LabeledBatch(state.prepare_rows(rows), class_indices, weights)
        self._state = removal.remove(
            state, batch, fourth=needs_fourth_moment(params.rule)
        )
        left = pad_classes(self._state.statistics.weights, len(labels)) > 0
        if not left.any():
            self._reset()
        elif (gone := ~left[class_indices] & (weights > 0)).any():
            self.drop_classes(labels.by_index[class_indices[gone]])
        return self

    @atomic
    def rename_classes(self, mapping: Mapping[Any, Any]) -> Self:
        """Give classes new labels, as if their rows had come with those.

        Parameters
        ----------
        mapping : dict
            The new label for each old one that changes. Classes that end with the
            same label are joined.

        Returns
        -------
        self : object
            The updated estimator.
        """
        self._check_fitted()
        labels, new_indices = self._labels.rename(mapping)
        self._relabel(new_indices, labels)
        return self

    @atomic
    def drop_classes(self, labels: ArrayLike) -> Self:
        """Stop predicting some classes, and delete their statistics.

        Where one matrix is kept for all classes, its variances lose them, to within
        sampling error, and its correlations in part; `remove` is exact.

        Parameters
        ----------
        labels : array-like
            Labels from `classes_`. Some class with rows must remain.

        Returns
        -------
        self : object
            The updated estimator.
        """
        self._check_fitted()
        remaining, new_indices = self._labels.drop(labels)
        self._relabel(new_indices, remaining)
        if not self._state.statistics.weights.any():
            raise ValueError("Cannot drop every class that has had a row.")
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Compute each class's log-probability, up to a constant for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            Scores in the order of `classes_`; for two classes, the second's log-odds.
            A class that cannot be predicted scores far below the rest, but finitely.
        """
        scores = self._joint_log_likelihood(X)
        if (is_impossible := scores == -np.inf).any():
            lowest = scores.min(
                axis=1, keepdims=True, where=~is_impossible, initial=0.0
            )
            scores = np.where(is_impossible, 2 * lowest - _LOG_UNDERFLOW, scores)
        if scores.shape[1] != 2:
            return scores
        negative, positive = scores.T
        return positive - negative

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Score how much each row is like some known class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher is more like a known class. Take a threshold from known rows that
            were not learned.
        """
        return map_blocks(self._get_model().compute_typicality, self._check_rows(X))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Project rows on the directions that best separate the classes.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to project. A missing value counts as what the rest of its row implies.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Centered coordinates, in which the pooled covariance is the identity. Those
            that the classes so far do not yet define are zero.
        """
        model, scalings, priors = (
            self._get_model(),
            self._get_axes().scalings,
            self._compute_priors(),
        )
        return map_blocks(
            lambda b: model.project_rows(b, scalings, priors), self._check_rows(X)
        )

    @property
    def class_count_(self) -> np.ndarray:
        self._check_fitted()
        return self._sort_classes(self._state.statistics.weights)

    @property
    def means_(self) -> np.ndarray:
        self._check_fitted()
        moments = self._state.statistics.pooled
        nonempty: np.ndarray = moments.weights[:, None] > 0
        return self._sort_classes(np.where(nonempty, moments.means, 0.0))

    @property
    def priors_(self) -> np.ndarray:
        return self._sort_classes(self._compute_priors())

    @property
    def covariance_(self) -> np.ndarray:
        model, advice = self._get_model(), "Predicting does not need it."
        if model.quadratic is None:
            check_square(self._state.n_features, advice)
            return model.linear.pooled.covariance
        gaussians = model.quadratic.gaussians
        check_square(self._state.n_features, advice, len(gaussians))
        return self._sort_classes(np.array([g.covariance for g in gaussians]))

    @property
    def coef_(self) -> np.ndarray:
        return _subtract_binary(self._sort_classes(self._get_linear().coef))

    @property
    def intercept_(self) -> np.ndarray:
        intercept = self._sort_classes(self._get_linear().intercept)
        return _subtract_binary(intercept + compute_log(self.priors_))

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        return self._get_axes().variances

    def _get_covariance_params(self) -> CovarianceParams:
        return nested_params(self.covariance_estimator, DEFAULT_COVARIANCE, "auto")


def _subtract_binary(by_class: np.ndarray) -> np.ndarray:
    return np.diff(by_class, axis=0) if len(by_class) == 2 else by_class
