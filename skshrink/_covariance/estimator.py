"""The state of `OnlineShrinkageCovariance`: how it is stored, extended and read."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from .._base import Rows, atomic_fit, check_rows, check_weights
from .._base.dataframes import get_learned_columns
from .._base.packing import Packed, pack_rows
from .._base.record import to_plain
from .._base.validation import check_finite
from .._stats import Gaussian
from .._stats.missing_values import check_incomplete_rows
from .._stats.rules import EPS, get_relative_precision
from .._stats.target_matrix import TargetMatrix
from .._stats.targets import ShrinkageConfig
from .base import StreamCovariance
from .buffered import BufferedHistory
from .params import CovarianceParams, check_square
from .times import check_times, compute_decay, is_duration
from .window import Window

get_param_values = itemgetter(*CovarianceParams._fields)
_TARGET_INDEX = CovarianceParams._fields.index("target")
_MAX_RECENT_ROWS = 48


class BufferedCovariance(StreamCovariance):
    """An estimator with the parameters of `CovarianceParams`."""

    shrinkage: Any
    halflife: Any
    max_rank: int | None
    n_jobs: int | None

    _learned: ClassVar[tuple[str, ...]] = (
        "_state",
        "_recent",
        "_max_recent",
        "_checked",
        "_rounding",
        "_now",
    )
    _state: BufferedHistory
    # Single rows appended since `_state`, and their maximum count. Building a record
    # for each would dominate the cost of a row.
    _recent: tuple[Packed, ...] = ()
    _max_recent: int = 0
    _checked: tuple[Any, ...]  # the parameters' values when the state was last written
    _rounding: float = EPS  # the relative precision of the coarsest dtype so far
    _now: Any = None  # with a halflife that is a duration, the latest time, in an array

    @property
    def _allows_nan(self) -> bool:  # type: ignore[override]
        return self.max_rank is None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_checked" in state:  # by name, so that parameters can be added
            state["_checked"] = to_plain(CovarianceParams(*self._checked)._asdict())
        if "_state" in state and isinstance(self._state.history, Window):
            # Flush, so that no row that has left the window is saved.
            state["_state"] = to_plain(BufferedHistory(self._stream.flushed))
            state["_recent"] = ()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if checked := self.__dict__.get("_checked"):
            self._checked = tuple(CovarianceParams(**checked))

    @property
    def _stream(self) -> BufferedHistory:
        return self._state.with_recent_rows(self._recent)

    def _store(self, stream: BufferedHistory, params: CovarianceParams) -> None:
        self._state, self._recent, self._checked = stream, (), tuple(params)
        # The single-row path checks neither feature names nor times.
        can_buffer = "feature_names_in_" not in self.__dict__ and self._now is None
        free_rows = stream.capacity - stream.buffer.n_rows if can_buffer else 0
        self._max_recent = min(free_rows, _MAX_RECENT_ROWS)

    def _check_rows(self, X: ArrayLike, *, reset: bool) -> Rows:
        """Validate `X`. Infinity is detected in the sums, which saves a pass."""
        rows = check_rows(self, X, reset=reset, finite=False)
        if self.max_rank is not None:
            why = "Missing values cannot be combined with max_rank."
            check_finite(rows, allow_nan=False, reason=why)
        return rows

    def _check_scoring_rows(self, X: ArrayLike) -> Rows:
        self._check_fitted()
        return self._check_rows(X, reset=False)

    def _compute_distances(self, rows: Rows) -> np.ndarray:
        return np.concatenate(
            self._score_in_threads(BufferedHistory.compute_distances, rows)
        )

    def _compute_log_densities(self, rows: Rows) -> np.ndarray:
        return np.concatenate(
            self._score_in_threads(BufferedHistory.compute_log_densities, rows)
        )

    def _compute_total_score(self, rows: Rows) -> float:
        return sum(self._score_in_threads(BufferedHistory.compute_total_score, rows))

    def _score_in_threads(self, method: Callable[..., Any], rows: Rows) -> list[Any]:
        config = self._get_config()
        return self._stream.score_in_threads(method, rows, config, self.n_jobs)

    def _check_params(self) -> CovarianceParams:
        """Return the parameters, and validate them if they have changed."""
        params = CovarianceParams(*get_param_values(self.__dict__))
        checked = self.__dict__.get("_checked")
        if not isinstance(params.target, str):
            params = params.parse_target(checked and checked[_TARGET_INDEX])
        if params != checked:
            params.check()
            if checked is not None:
                initial = CovarianceParams(*checked)
                self._check_unchanged(initial.structure, params.structure)
        return params

    def _get_config(self) -> ShrinkageConfig:
        self._check_fitted()
        params = CovarianceParams(*self._checked)
        if self.shrinkage is not params.shrinkage:
            params = params._replace(shrinkage=self.shrinkage)
            params.check()
        return ShrinkageConfig(params.rule, params.target, self._rounding)

    def _get_estimate(self) -> Gaussian:
        config = self._get_config()
        return self._stream.estimate(config)

    def _get_full_estimate(self) -> Gaussian:
        estimate = self._get_estimate()
        check_square(self.n_features_in_, "mahalanobis and score do not need it.")
        return estimate

    @atomic_fit
    def _partial_fit(
        self, X: ArrayLike, y: Any, sample_weight: Any, times: Any
    ) -> Self:
        params, is_first = self._check_params(), "_state" not in self.__dict__
        rows = self._check_rows(X, reset=is_first)
        n_rows, n_features = rows.shape
        weights = check_weights(sample_weight, n_rows, reset=is_first)
        if not n_rows:
            return self
        if is_first:
            if isinstance(params.target, TargetMatrix):
                params.target.check_columns(n_features, get_learned_columns(self))
            self._state = BufferedHistory(params.make_empty_history(n_features))
        if self._allows_nan:
            check_incomplete_rows(rows, weights)
        if times is not None or is_duration(self.halflife):
            weights = self._decay_weights(weights, times, X, n_rows)
        is_recent = n_rows == 1 and len(self._recent) < self._max_recent
        can_buffer = is_recent or (not is_first and n_rows <= self._state.capacity)
        if not (can_buffer and (packed := pack_rows(rows, weights))):
            history = params.extend(self._stream.flushed, rows, weights)
            self._store(BufferedHistory(history), params)
        elif is_recent and params == self._checked:
            self._recent += (packed,)
        else:
            self._store(self._stream.append_batches((packed,), n_rows), params)
        if (rounding := get_relative_precision(rows.dtype)) > self._rounding:
            self._rounding = rounding
        return self

    def _decay_weights(
        self, weights: Any, times: Any, X: Any, n_rows: int
    ) -> np.ndarray:
        """Advance to the latest of `times`, and return the decayed `weights`."""
        if not is_duration(self.halflife):
            raise ValueError(
                f"times requires a halflife that is a duration, such as "
                f"datetime.timedelta(days=30); got halflife={self.halflife!r}."
            )
        times = check_times(times, X, n_rows)
        self._advance_time(times.max(keepdims=True))
        decay = compute_decay(times, self._now, self.halflife)
        return decay if weights is None else decay * weights

    def _advance_time(self, now: np.ndarray) -> None:
        """Decay the statistics to `now`, if that is later than `_now`."""
        if self._now is None:
            self._now = now
        elif now > self._now:
            history: Any = self._stream.flushed
            decay = compute_decay(self._now, now, self.halflife)[0]
            self._state = BufferedHistory(history.scale_weights(decay))
            self._recent, self._now = (), now
