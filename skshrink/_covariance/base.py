"""The attributes and scoring methods of every covariance estimator."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.covariance import EmpiricalCovariance

from .._base.dataframes import get_learned_columns
from .._base.estimator import StreamEstimator
from .._base.validation import Rows, check_option, check_rows


class StreamCovariance(StreamEstimator, EmpiricalCovariance):
    """Base of the covariance estimators. Subclasses implement `_get_estimate`."""

    def _get_estimate(self) -> Any:
        """Return the `Gaussian` of the rows so far."""
        raise NotImplementedError

    def _get_full_estimate(self) -> Any:
        """Return the estimate, for a caller that builds a dense matrix from it."""
        return self._get_estimate()

    def _compute_distances(self, rows: Rows) -> np.ndarray:
        raise NotImplementedError

    def _compute_log_densities(self, rows: Rows) -> np.ndarray:
        raise NotImplementedError

    def _compute_total_score(self, rows: Rows) -> float:
        return float(self._compute_log_densities(rows).sum())

    def _check_scoring_rows(self, X: ArrayLike) -> Rows:
        self._check_fitted()
        return check_rows(self, X, reset=False)

    @property
    def location_(self) -> np.ndarray:
        return self._get_estimate().location

    @property
    def covariance_(self) -> np.ndarray:
        return self._get_full_estimate().covariance

    @property
    def correlation_(self) -> np.ndarray:
        return self._get_full_estimate().correlation

    @property
    def precision_(self) -> np.ndarray | None:
        self._check_fitted()
        return self.get_precision() if getattr(self, "store_precision", True) else None

    @property
    def shrinkage_(self) -> float:
        return self._get_estimate().intensity

    def get_precision(self) -> np.ndarray:
        """Return the inverse of `covariance_`, or its pseudo-inverse if it has none.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            The precision matrix.
        """
        return self._get_full_estimate().precision

    def to_frame(self, kind: str = "covariance") -> Any:
        """Return a matrix as a pandas DataFrame, labeled with the columns' names.

        Parameters
        ----------
        kind : {"covariance", "correlation", "precision"}, default="covariance"
            The matrix to return.

        Returns
        -------
        DataFrame of shape (n_features, n_features)
            A copy. Columns that were learned without names are numbered.
        """
        check_option(kind, "kind", ("covariance", "correlation", "precision"))
        matrix = getattr(self._get_full_estimate(), kind)
        pandas = import_module("pandas")
        labels = pandas.Index(get_learned_columns(self) or range(len(matrix)))
        return pandas.DataFrame(matrix, labels, labels.copy(), copy=True)

    def mahalanobis(self, X: ArrayLike) -> np.ndarray:
        """Compute squared Mahalanobis distances from `location_`.

        If the estimate is singular, its null space is excluded.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score. If NaN is allowed, each row uses its observed columns.

        Returns
        -------
        ndarray of shape (n_samples,)
            The squared distances.
        """
        return self._compute_distances(self._check_scoring_rows(X))

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Compute each row's Gaussian log-likelihood.

        If the estimate is singular, a row off its support gets minus infinity.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score. If NaN is allowed, each row uses its observed columns.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log-likelihoods; lower is more unusual.
        """
        return self._compute_log_densities(self._check_scoring_rows(X))

    def score(self, X_test: ArrayLike, y: Any = None) -> float:
        """Compute the mean of `score_samples`.

        Parameters
        ----------
        X_test : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.

        y : None
            Ignored.

        Returns
        -------
        float
            The mean Gaussian log-likelihood.
        """
        rows = self._check_scoring_rows(X_test)
        if not rows.shape[0]:
            raise ValueError("X_test has no rows, so it has no mean log-likelihood.")
        return self._compute_total_score(rows) / rows.shape[0]
