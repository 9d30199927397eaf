"""Shrinkage covariance that learns from a stream."""

from collections.abc import Hashable, Sequence
from datetime import timedelta
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ._base import atomic, atomic_fit, check_rows, check_weights
from ._base.callbacks import CALLBACKS_KEY
from ._base.dataframes import find_columns, get_learned_columns, set_columns
from ._base.merging import check_same_settings, check_same_type, match_features
from ._base.packing import PACKED_DTYPE, is_safe_to_square
from ._covariance import removal
from ._covariance.buffered import BufferedHistory
from ._covariance.estimator import BufferedCovariance, get_param_values
from ._covariance.params import CovarianceParams, check_square
from ._covariance.reindex import reindex
from ._covariance.times import compute_decay
from ._stats import SufficientStatistics
from ._stats.missing_values import count_pairs
from ._stats.rules import get_relative_precision
from ._stats.running import RunningStatistics
from ._stats.target_matrix import TargetMatrix

__all__ = ["OnlineShrinkageCovariance"]


class OnlineShrinkageCovariance(BufferedCovariance):
    """Shrinkage covariance from a stream, equal to the batch estimate.

    Use it where :class:`~sklearn.covariance.LedoitWolf` would do, but the rows arrive
    over time, carry weights, have missing values, or do not fit in memory. The result
    does not depend on the batch sizes, and memory does not grow with the number of
    rows. NaN, nulls and masked entries are missing values.

    Read more in the :doc:`user guide </guide/covariance>`.

    Parameters
    ----------
    shrinkage : {"lancewicki", "ledoit_wolf", "oas", "nonlinear"} or float, \
            default="lancewicki"
        How far to move the sample covariance toward the target.

        - "lancewicki" is the distribution-free rule of [1]_, on the unbiased
          covariance. It is the most accurate when there are few rows.
        - "ledoit_wolf", "oas" and a float from 0 to 1 equal scikit-learn's
          :class:`~sklearn.covariance.LedoitWolf`, :class:`~sklearn.covariance.OAS`
          and :class:`~sklearn.covariance.ShrunkCovariance`.
        - "nonlinear" shrinks each eigenvalue by its own amount [2]_.

        It may be changed at any time, and applies at once to all rows seen.

    target : {"auto", "identity", "diagonal"} or array-like of shape \
            (n_features, n_features), default="auto"
        The matrix to shrink toward.

        - "identity" shrinks toward the mean variance, as [1]_ does.
        - "diagonal" standardizes the columns, applies the rule and scales back; it
          takes three times the memory.
        - "auto" is the identity while that distorts no column's variance, and moves
          gradually to shrinking the correlations alone. With `max_rank`, or a rule that
          equals scikit-learn's, it is always the identity.
        - A symmetric positive semi-definite matrix is used as given, in the scale of
          the data, and is copied when learning begins. A DataFrame must have the
          columns of `X`, in order. It excludes "nonlinear", `max_rank` and `reindex`.

    assume_centered : bool, default=False
        Take the mean to be zero instead of estimating it.

    store_precision : bool, default=True
        If False, `precision_` is None and `get_precision` gives the matrix. Either
        way, nothing is inverted until it is needed.

    halflife : float or timedelta, default=None
        Exponential decay: a row's weight halves with each `halflife` later rows, or
        each time that this duration passes.

    window : int, default=None
        Use exactly the last `window` rows, which are kept in memory.

    max_rank : int, default=None
        Keep only this many principal directions, in O(n_features * max_rank) memory,
        and give all others their mean variance. The result is exact while the centered
        rows have at most this rank. Missing values raise ValueError.

    n_jobs : int, default=None
        Number of threads that share a large batch, to learn or to score it. None means
        1 outside a :func:`joblib.parallel_config` context, and -1 all processors.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The weighted mean.

    covariance_ : ndarray of shape (n_features, n_features)
        The shrunk covariance.

    precision_ : ndarray of shape (n_features, n_features)
        Its inverse, or its pseudo-inverse where it is singular.

    correlation_ : ndarray of shape (n_features, n_features)
        The correlations of `covariance_`.

    pair_counts_ : ndarray of shape (n_features, n_features)
        The number of rows that have both columns; with weights or `halflife`, their
        sample size, which decays once a column has stopped.

    target_ : {"identity", "diagonal", "matrix"}
        The target in use. A blend under "auto" counts as "diagonal".

    shrinkage_ : float
        The weight of the target. For "nonlinear", that of the nearest linear rule.

    n_samples_seen_ : int
        Rows learned less rows removed, whatever their weights and ages.

    n_features_in_ : int
        Number of features.

    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features, if they were all strings.

    References
    ----------
    .. [1] T. Lancewicki, B. Goodrich and I. Arel, "Sequential Covariance-Matrix
       Estimation with Application to Mitigating Catastrophic Forgetting", 2015.
    .. [2] O. Ledoit and M. Wolf, "Quadratic shrinkage for large covariance
       matrices", 2022.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.covariance import LedoitWolf
    >>> from skshrink import OnlineShrinkageCovariance
    >>> X = np.random.default_rng(0).normal(size=(100, 3)) * [1, 2, 3]
    >>> model = OnlineShrinkageCovariance(shrinkage="ledoit_wolf")
    >>> for batch in np.split(X, 20):
    ...     model = model.partial_fit(batch)
    >>> np.allclose(model.covariance_, LedoitWolf().fit(X).covariance_)
    True
    """

    def __init__(
        self,
        *,
        shrinkage: str | float = "lancewicki",
        target: str | ArrayLike = "auto",
        assume_centered: bool = False,
        store_precision: bool = True,
        halflife: float | timedelta | np.timedelta64 | None = None,
        window: int | None = None,
        max_rank: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.shrinkage = shrinkage
        self.target = target
        self.assume_centered = assume_centered
        self.store_precision = store_precision
        self.halflife = halflife
        self.window = window
        self.max_rank = max_rank
        self.n_jobs = n_jobs

    @atomic_fit
    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
    ) -> Self:
        """Reset the fitted state, and learn from `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to learn. They are read in blocks, so a memory map may be of any size.

        y : None
            Ignored.

        sample_weight : array-like of shape (n_samples,), default=None
            Weights above 1 are counts of repeated rows. Scale importance weights, such
            as volumes, to sum to 1: they then count as their effective sample size.

        times : array-like of shape (n_samples,), default=None
            When each row was observed, in any order, for a `halflife` that is a
            duration. None takes the ``DatetimeIndex`` of `X`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._reset()
        return self._partial_fit(X, y, sample_weight, times)

    def partial_fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Learn from more rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to learn, oldest first.

        y : None
            Ignored.

        sample_weight : array-like of shape (n_samples,), default=None
            As in `fit`. All batches must share one scale of weights.

        times : array-like of shape (n_samples,), default=None
            As in `fit`.

        **params : dict
            Metadata that callbacks request, if metadata routing is enabled.

        Returns
        -------
        self : object
            The updated estimator.
        """
        if (
            len(self._recent) < self._max_recent
            and sample_weight is None
            and times is None
            and type(X) is np.ndarray
            and X.shape == (1, self.n_features_in_)
            and not params
            and CALLBACKS_KEY not in self.__dict__
            and self._checked
            == (
                get_param_values(self.__dict__)
                if type(self.target) is str
                else self._check_params()
            )
        ):
            is_packed = X.dtype == PACKED_DTYPE
            if not is_packed and get_relative_precision(X.dtype) <= self._rounding:
                X, is_packed = X.astype(PACKED_DTYPE), True
            if is_packed and is_safe_to_square(row := X.tobytes()):
                self._recent += (row,)
                return self
        return self._partial_fit(X, y, sample_weight, times, **params)

    @atomic
    def merge(self, other: Self) -> Self:
        """Merge the statistics of another estimator into this one.

        Parameters
        ----------
        other : OnlineShrinkageCovariance
            It is left unchanged. It may differ from this estimator only in
            `shrinkage`, `store_precision` and `n_jobs`. With `window`, or a
            `halflife` in rows, its rows count as the later ones.

        Returns
        -------
        self : object
            The estimator of both sets of rows. Either may have been unfitted.
        """
        check_same_type(self, other)
        params = self._check_params()
        check_same_settings(params.structure, other._check_params().structure)
        if other.__sklearn_is_fitted__():
            history: Any = other._stream.flushed
            is_first = not self.__sklearn_is_fitted__()
            match_features(self, other)
            if other._now is not None:
                self._advance_time(other._now)
                history = history.scale_weights(
                    compute_decay(other._now, self._now, self.halflife)[0]
                )
            merged = history if is_first else self._stream.flushed.merge(history)
            self._store(BufferedHistory(merged), params)
            self._rounding = max(self._rounding, other._rounding)
        return self

    @atomic
    def remove(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Remove previously learned rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to remove.

        sample_weight : array-like of shape (n_samples,), default=None
            The weights that they were learned with.

        Returns
        -------
        self : object
            The estimator of the remaining rows.

        Raises
        ------
        ValueError
            If rounding would leave fewer than about six digits of what remains, as
            after a huge outlier, or with `halflife`, `window` or `max_rank`.
        """
        self._check_fitted()
        params = self._check_params()
        why = "which has already decayed, dropped or compressed the rows"
        params.check_unset("remove", "halflife", "window", "max_rank", why=why)
        rows = check_rows(self, X, reset=False)
        weights = check_weights(sample_weight, rows.shape[0], reset=False)
        history: Any = self._stream.flushed
        empty_accumulator = RunningStatistics(params.make_empty_stats(rows.shape[1]))
        remaining = removal.remove(history, empty_accumulator, rows, weights)
        self._store(BufferedHistory(remaining), params)
        return self

    @atomic
    def reindex(self, columns: Sequence[Hashable]) -> Self:
        """Keep, drop and add columns by name.

        Parameters
        ----------
        columns : sequence of shape (n_new_features,)
            The names that later rows will have, in order. A new column counts as
            missing in all rows so far. Columns that were learned without names are
            identified by index.

        Returns
        -------
        self : object
            The estimator of these columns.
        """
        self._check_fitted()
        params = self._check_params()
        params.check_unset(
            "reindex", "max_rank", why="whose directions mix the columns"
        )
        if isinstance(params.target, TargetMatrix):
            raise ValueError(
                "reindex cannot be combined with a matrix target, whose columns are "
                "fixed. Call fit with a target for the new columns."
            )
        learned = get_learned_columns(self) or tuple(range(self.n_features_in_))
        names, indices = find_columns(learned, columns)
        if names != learned:
            empty_accumulator = params.make_empty_history(len(names))
            history = reindex(self._stream, empty_accumulator, indices)
            set_columns(self, len(names), names)
            self._store(BufferedHistory(history), params)
        return self

    @property
    def target_(self) -> str:
        if isinstance(self._get_config().target, TargetMatrix):
            return "matrix"
        return self._get_estimate().target

    @property
    def pair_counts_(self) -> np.ndarray:
        self._check_fitted()
        check_square(self.n_features_in_, "With max_rank, no value is missing.")
        return count_pairs(self._stream.stats)

    @property
    def n_samples_seen_(self) -> int:
        self._check_fitted()
        return self._stream.n_rows


def nested_params(
    estimator: Any, default: CovarianceParams, auto: str = "identity"
) -> CovarianceParams:
    """Check a ``covariance_estimator``; return its parameters, "auto" resolved."""
    if estimator is None:
        return default
    if not isinstance(estimator, OnlineShrinkageCovariance):
        raise TypeError(
            f"covariance_estimator must be an OnlineShrinkageCovariance or None; got "
            f"{estimator!r}."
        )
    params = estimator._check_params()
    if isinstance(params.target, TargetMatrix):
        raise ValueError(
            "covariance_estimator must not have a matrix target; set "
            "covariance_estimator__target to 'auto', 'identity' or 'diagonal'."
        )
    for name in ("assume_centered", "halflife", "window"):
        if getattr(params, name) not in (None, False):
            raise ValueError(
                f"covariance_estimator must not set {name}: the estimator that uses it "
                f"estimates the means and weights the rows itself."
            )
    return params._replace(target=auto) if params.target == "auto" else params


def from_summary(
    params: CovarianceParams, stats: SufficientStatistics, n_rows: int | None = None
) -> OnlineShrinkageCovariance:
    """Return an estimator that has learned the rows of `stats`."""
    fitted = OnlineShrinkageCovariance(**params._asdict())
    n_rows = round(stats.n_samples) if n_rows is None else n_rows
    fitted._store(
        BufferedHistory(RunningStatistics(stats, params.halflife_in_rows, n_rows)),
        params.parse_target(),
    )
    fitted.n_features_in_ = stats.n_features
    return fitted
