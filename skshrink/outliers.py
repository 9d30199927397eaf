"""An outlier detector for streams, based on the Mahalanobis distance."""

import math
from dataclasses import replace
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from ._base import StreamEstimator, atomic_fit, check_number, check_rows, to_dense
from ._base.buffer import EMPTY_BUFFER, RowBuffer
from ._base.callbacks import CALLBACKS_KEY
from ._base.dataframes import to_native
from ._base.dataframes.backends import PANDAS
from ._base.packing import PACKED_DTYPE, is_safe_to_square, unpack_rows
from ._covariance.params import CovarianceParams, check_square
from ._outliers.scorer import iter_dense
from ._outliers.state import DetectorState, drop_empty_rows, drop_rare_outliers
from ._stats.rules import get_relative_precision
from ._stats.targets import ShrinkageConfig
from .covariance import OnlineShrinkageCovariance, nested_params

__all__ = ["OnlineOutlierDetector"]

_DEFAULT = CovarianceParams(shrinkage="nonlinear", target="diagonal")


class OnlineOutlierDetector(OutlierMixin, StreamEstimator):
    """Detect rows that break the relations between columns, and identify the column.

    It measures Mahalanobis distances, as :class:`~sklearn.covariance.EllipticEnvelope`
    does, and estimates its threshold from the stream. Columns need no scaling and may
    be discrete. NaN, nulls and masked entries are missing values.

    Read more in the :doc:`user guide </guide/outliers>`.

    Parameters
    ----------
    false_alarm_rate : float, default=0.01
        The fraction of inliers to flag, above 0 and up to 0.5. A change takes effect
        at once, and needs no new fit.

    covariance_estimator : OnlineShrinkageCovariance, default=None
        Gives `shrinkage` and `target`, where "auto" means "diagonal". None is the
        nonlinear rule on standardized columns.

    halflife : float, default=None
        The number of rows after which a row's weight has halved. Every row is then
        learned, so a lasting change becomes normal. With None, faults are not learned
        and keep alarming.

    Attributes
    ----------
    offset_ : float
        Rows whose `score_samples` is below this are flagged.

    location_ : ndarray of shape (n_features,)
        The mean of the learned rows.

    covariance_ : ndarray of shape (n_features, n_features)
        Their shrunk covariance. Scores use a wider one if a column is discrete or
        drifts, and ignore a column that has too few values.

    n_features_in_ : int
        Number of features.

    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features, if they were all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from skshrink.outliers import OnlineOutlierDetector
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 1)) + 0.1 * rng.normal(size=(500, 4))
    >>> detector = OnlineOutlierDetector().fit(X)
    >>> rows = [[2, 2, 2, 2], [1, 1, 0, 1]]
    >>> detector.predict(rows)
    array([ 1, -1])
    >>> int(detector.contributions(rows)[1].argmax())
    2
    """

    _allows_nan = True
    _learned = ("_state", "_initial_params", "_buffer")
    _state: DetectorState
    _initial_params: dict[str, Any]
    _buffer: RowBuffer[bytes] = EMPTY_BUFFER  # the rows of an incomplete group

    def __init__(
        self,
        *,
        false_alarm_rate: float = 0.01,
        covariance_estimator: OnlineShrinkageCovariance | None = None,
        halflife: float | None = None,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.covariance_estimator = covariance_estimator
        self.halflife = halflife

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Discard the fitted state, and learn the inliers of `X`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to learn, oldest first. Up to about a tenth may be outliers.

        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted detector.
        """
        self._reset()
        return self._partial_fit(X, y, trusted=False)

    def partial_fit(
        self, X: ArrayLike, y: Any = None, *, trusted: bool = False, **params: Any
    ) -> Self:
        """Update the model and the threshold; without `halflife`, from inliers only.

        Rows take effect in groups, each a small fraction of those already learned.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to learn, oldest first. A first batch is treated as in `fit`.

        y : None
            Ignored.

        trusted : bool, default=False
            Learn the rows at once, flagged or not, to accept a new regime. Only rare
            outliers among the rows themselves are excluded.

        **params : dict
            Metadata that callbacks request, if metadata routing is enabled.

        Returns
        -------
        self : object
            The updated detector.
        """
        if (
            (state := self.__dict__.get("_state")) is not None
            and self._buffer.n_rows + 1 < state.group_size
            and trusted is False
            and self.covariance_estimator is None
            and self.false_alarm_rate == state.rate
            and self.halflife == state.history.halflife
            and not params
            and CALLBACKS_KEY not in self.__dict__
            and (row := self._pack_row(X))
        ):
            self._buffer = self._buffer.extend((row,), 1)
            return self
        return self._partial_fit(X, y, trusted, **params)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Compute minus each row's Mahalanobis distance, so lower is more unusual.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score. One with missing values gets the score of a complete row
            at the same quantile.

        Returns
        -------
        ndarray of shape (n_samples,)
            The scores.
        """
        self._check_fitted()
        rows: Any = X
        scorer = self._state.scorer
        if not (is_packed := self._pack_row(X)):
            rows = check_rows(self, X, reset=False)
            is_packed = self._pack_row(rows, checked=True)
        if is_packed and (score := scorer.score_row(rows[0])) is not None:
            return np.array([-math.sqrt(score)])
        return -np.sqrt(scorer.compute_scores(rows, get_relative_precision(rows.dtype)))

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Compute `score_samples` less `offset_`, which is negative for an outlier.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            The shifted scores.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Flag outliers.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for an outlier, and 1 for any other row.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def contributions(self, X: ArrayLike) -> Any:
        """Compute each value's squared z-score, conditional on the rest of its row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to explain.

        Returns
        -------
        {ndarray, dataframe} of shape (n_samples, n_features)
            The decrease in squared distance if that value were its conditional mean;
            zero if it is missing. A row's largest identifies the faulty column. A
            dataframe gives one of the same library, with its column names and index.
        """
        self._check_fitted()
        rows = check_rows(self, X, reset=False)
        scorer, rounding = self._state.scorer, get_relative_precision(rows.dtype)
        parts = [
            scorer.compute_contributions(part, rounding) for part in iter_dense(rows)
        ]
        values = np.concatenate([np.empty((0, rows.shape[1])), *parts])
        frame, (backend, _, _) = to_native(X)
        if backend is None:
            return values
        if backend is PANDAS:  # whose names need not be unique strings
            pandas = nw.dependencies.get_pandas()
            return pandas.DataFrame(values, index=frame.index, columns=frame.columns)
        wrapped = nw.from_native(frame, eager_only=True)
        namespace = nw.get_native_namespace(wrapped)
        return nw.from_numpy(values, wrapped.columns, backend=namespace).to_native()

    @property
    def offset_(self) -> float:
        self._check_fitted()
        state = self._state
        if self.false_alarm_rate != state.rate:
            state = replace(state, rate=self._check_rate())
        return -math.sqrt(state.threshold)

    @property
    def location_(self) -> np.ndarray:
        self._check_fitted()
        return self._state.scorer.estimate.location

    @property
    def covariance_(self) -> np.ndarray:
        self._check_fitted()
        return self._state.scorer.estimate.covariance

    def _pack_row(self, X: Any, checked: bool = False) -> bytes | None:
        """Return the bytes of `X` if it is one row that needs no more validation."""
        if (
            type(X) is np.ndarray
            and X.shape == (1, self.n_features_in_)
            and X.dtype == PACKED_DTYPE
            and (checked or "feature_names_in_" not in self.__dict__)
            and is_safe_to_square(row := X.tobytes())
        ):
            return row
        return None

    @atomic_fit
    def _partial_fit(self, X: ArrayLike, y: Any, trusted: bool) -> Self:
        if not isinstance(trusted, (bool, np.bool_)):
            raise TypeError(f"trusted must be True or False; got {trusted!r}.")
        params = nested_params(self.covariance_estimator, _DEFAULT, auto="diagonal")
        rate = self._check_rate()
        fixed_params = {
            "halflife": self.halflife,
            "covariance_estimator__shrinkage": params.shrinkage,
            "covariance_estimator__target": params.target,
        }
        if "_state" not in self.__dict__:
            self._initial_params = fixed_params
            self._state = self._fit_first_batch(X, params, rate, trusted)
            return self
        self._check_unchanged(self._initial_params, fixed_params)
        rows, state, buffer = (
            check_rows(self, X, reset=False),
            self._state,
            self._buffer,
        )
        if not rows.shape[0]:
            return self
        rounding = max(get_relative_precision(rows.dtype), state.rounding)
        if (rate, rounding) != (state.rate, state.rounding):
            state = replace(state, rate=rate, rounding=rounding)
        if trusted:
            state = state.learn_group(unpack_rows(buffer.parts, rows.shape[1])[0])
            rows = drop_rare_outliers(drop_empty_rows(rows), state.config, rate)
            self._state, self._buffer = (
                state.learn_trusted(to_dense(rows)),
                EMPTY_BUFFER,
            )
            return self
        for block in iter_dense(rows):
            while len(block):
                part = block[: max(state.group_size - len(buffer), 1)]
                packed = part.astype(PACKED_DTYPE, copy=False).tobytes()
                block, buffer = block[len(part) :], buffer.extend((packed,), len(part))
                if len(buffer) >= state.group_size:
                    group, _ = unpack_rows(buffer.parts, rows.shape[1])
                    state, buffer = state.learn_group(group), EMPTY_BUFFER
        self._state, self._buffer = state, buffer
        return self

    def _check_rate(self) -> float:
        check_number(
            self.false_alarm_rate,
            "false_alarm_rate",
            min_val=0,
            max_val=0.5,
            include_boundaries="right",
        )
        return float(self.false_alarm_rate)

    def _fit_first_batch(
        self, X: ArrayLike, params: CovarianceParams, rate: float, trusted: bool
    ) -> DetectorState:
        if self.halflife is not None:
            check_number(self.halflife, "halflife", min_val=1)
        if params.max_rank is not None:
            raise ValueError(
                "covariance_estimator must not set max_rank: faults show most in the "
                "directions that it drops."
            )
        rows = drop_empty_rows(check_rows(self, X, reset=True))
        check_square(rows.shape[1], "Select or project the columns first.", 16)
        config = ShrinkageConfig(
            params.rule, params.target, get_relative_precision(rows.dtype)
        )
        halflife = None if self.halflife is None else float(self.halflife)
        if trusted:
            rows = drop_rare_outliers(rows, config, rate)
        is_trusted = np.full(rows.shape[0], trusted)
        return DetectorState.from_rows(rows, is_trusted, rate, config, halflife)
