"""Validation of covariance parameters, and the empty state that they define."""

from functools import reduce
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np

from .._base import check_number, check_size
from .._base.threads import run_in_threads, split_work
from .._base.validation import check_finite
from .._stats import targets
from .._stats.gaussian import Gaussian
from .._stats.missing_values import get_complete_stats
from .._stats.moments import ColumnMoments, Moments
from .._stats.rules import RULE_NAMES, Rule
from .._stats.running import RunningStatistics
from .._stats.sketch import Sketch
from .._stats.sufficient_statistics import NotFiniteError, SufficientStatistics
from .._stats.target_matrix import TARGET_NAMES, TargetMatrix, parse_target_matrix
from .times import check_duration, is_duration
from .window import Window

#: The parameters that determine the state's layout; the others may change at any time.
_STRUCTURAL_PARAMETERS = ("target", "assume_centered", "halflife", "window", "max_rank")


class CovarianceParams(NamedTuple):
    """The parameters that private code receives; the defaults are the paper's."""

    shrinkage: Any = "lancewicki"
    target: Any = "identity"
    assume_centered: Any = False
    store_precision: Any = True
    halflife: Any = None
    window: Any = None
    max_rank: Any = None
    n_jobs: Any = None

    @property
    def rule(self) -> Rule:
        return (
            self.shrinkage if isinstance(self.shrinkage, str) else float(self.shrinkage)
        )

    @property
    def structure(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STRUCTURAL_PARAMETERS}

    @property
    def halflife_in_rows(self) -> float | None:
        in_rows = self.halflife is not None and not is_duration(self.halflife)
        return float(self.halflife) if in_rows else None

    def get_nested_params(self) -> dict[str, Any]:
        """Return the parameters with the prefix ``covariance_estimator__``."""
        return {f"covariance_estimator__{k}": v for k, v in self._asdict().items()}

    def parse_target(self, previous: Any = None) -> Self:
        """Replace a matrix `target` by a `TargetMatrix`, reusing an equal `previous`.

        Call it on a user's values first: an array cannot be compared with ``==``.
        """
        if isinstance(self.target, str):
            return self
        return self._replace(target=parse_target_matrix(self.target, previous))

    def check(self) -> None:
        """Raise on an invalid value or combination of values."""
        if isinstance(self.shrinkage, Real):
            check_number(self.shrinkage, "shrinkage", min_val=0, max_val=1)
        elif not (isinstance(self.shrinkage, str) and self.shrinkage in RULE_NAMES):
            raise ValueError(
                f"shrinkage must be one of {', '.join(map(repr, RULE_NAMES))}, or a "
                f"number from 0 to 1; got {self.shrinkage!r}."
            )
        if isinstance(self.target, TargetMatrix):
            self._check_matrix_compatibility()
        elif self.target not in TARGET_NAMES:
            raise ValueError(
                f"target must be one of {', '.join(map(repr, TARGET_NAMES))}, or a "
                f"matrix; got {self.target!r}."
            )
        for name in ("assume_centered", "store_precision"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False; got {value!r}.")
        if is_duration(self.halflife):
            check_duration(self.halflife, "halflife")
            if self.window is not None:
                raise ValueError(
                    f"halflife={self.halflife!r} is a duration, and cannot be combined "
                    f"with window={self.window}, which counts rows. Give halflife in "
                    f"rows, or set window=None."
                )
        elif isinstance(self.halflife, str):
            raise TypeError(
                f"halflife must be a number of rows, or a duration such as "
                f"datetime.timedelta(days=30); got {self.halflife!r}."
            )
        elif self.halflife is not None:
            check_number(
                self.halflife, "halflife", min_val=0, include_boundaries="neither"
            )
        for name in ("window", "max_rank"):
            if (value := getattr(self, name)) is not None:
                check_number(value, name, Integral, min_val=1)
        if self.n_jobs is not None:
            check_number(self.n_jobs, "n_jobs", Integral)
            if self.n_jobs == 0:
                raise ValueError("n_jobs must not be 0; None means one job.")
        if self.max_rank is not None and self.shrinkage == "nonlinear":
            raise ValueError(
                f"shrinkage='nonlinear' requires max_rank=None, got max_rank="
                f"{self.max_rank}: the rule needs every eigenvalue."
            )
        if self.max_rank is not None and self.target == "diagonal":
            raise ValueError(
                f"target='diagonal' requires max_rank=None, got max_rank="
                f"{self.max_rank}: the retained directions depend on the column "
                f"scales. Standardize the columns first."
            )

    def _check_matrix_compatibility(self) -> None:
        if self.shrinkage == "nonlinear":
            raise ValueError(
                "shrinkage='nonlinear' cannot be combined with a matrix target: the "
                "rule keeps the sample eigenvectors. Use a linear rule."
            )
        if self.max_rank is not None:
            raise ValueError(
                f"A matrix target requires max_rank=None, got max_rank="
                f"{self.max_rank}: the estimate is a dense matrix."
            )

    def check_unset(self, method: str, *names: str, why: str) -> None:
        """Raise `ValueError` for `method` if a parameter in `names` is not None."""
        for name in names:
            if (value := getattr(self, name)) is not None:
                raise ValueError(
                    f"{method} cannot be combined with {name}={value!r}, {why}."
                )

    def make_empty_stats(self, n_features: int) -> SufficientStatistics:
        """Return empty statistics; raise if they would exceed the size limit."""
        centered = bool(self.assume_centered)
        if self.max_rank is not None:
            rank = min(int(self.max_rank), n_features)
            description = f"max_rank={self.max_rank} with {n_features:,} features"
            check_size(8 * 4 * rank * n_features, description, "Lower max_rank.")
            return Sketch.empty(n_features, rank, centered)
        if self.target == "diagonal":
            check_square(n_features, "Set max_rank, with target='identity'.", 3)
            return ColumnMoments.empty(n_features, centered)
        check_square(n_features, "Set max_rank to keep only its principal directions.")
        return Moments.empty(n_features, centered)

    def make_empty_history(self, n_features: int) -> RunningStatistics | Window:
        empty_accumulator = RunningStatistics(
            self.make_empty_stats(n_features), self.halflife_in_rows
        )
        if self.window is None:
            return empty_accumulator
        check_size(
            8 * int(self.window) * n_features,
            f"The rows of window={self.window} with {n_features:,} features",
            "Shorten the window, or use halflife, which stores no rows.",
        )
        return Window(empty_accumulator, int(self.window))

    def extend(
        self, history: RunningStatistics | Window, rows: Any, weights: np.ndarray | None
    ) -> RunningStatistics | Window:
        """Accumulate `rows` into `history`; raise on infinity or overflow."""
        if weights is not None or self.halflife or self.window:
            check_finite(rows, allow_nan=True)  # skipped rows never reach the sums
        try:
            history = self._extend_in_threads(history, rows, weights)
        except NotFiniteError:
            check_finite(rows, allow_nan=True)
            raise
        if self.target == "auto" and isinstance(history, RunningStatistics):
            stats = get_complete_stats(history.stats)
            # If one variance overflows, the other columns would round to zero.
            if isinstance(stats, Moments) and stats.exponent > 520:
                raise NotFiniteError
        return history

    def _extend_in_threads(
        self, history: RunningStatistics | Window, rows: Any, weights: np.ndarray | None
    ) -> RunningStatistics | Window:
        spans = split_work(rows.shape[0], history.block_rows, self.n_jobs)
        if len(spans) == 1 or isinstance(history, Window):
            return history.extend(rows, weights)
        empty_accumulator = RunningStatistics(
            self.make_empty_stats(rows.shape[1]), history.halflife
        )

        def compute_stats(span: slice) -> RunningStatistics:
            return empty_accumulator.extend(
                rows[span], None if weights is None else weights[span]
            )

        return reduce(
            RunningStatistics.merge, run_in_threads(compute_stats, spans), history
        )

    def estimate(self, rows: np.ndarray) -> Gaussian:
        """Return the estimate from `rows` alone, of shape (n_rows, n_features)."""
        history = self.make_empty_history(rows.shape[1]).extend(rows, None)
        return targets.estimate_covariance(
            history.stats, targets.ShrinkageConfig(self.rule, self.target)
        )


def check_square(n_features: int, advice: str, n_matrices: int = 1) -> None:
    """Raise `ValueError` if `n_matrices` dense matrices would exceed the size limit."""
    description = f"A full covariance of {n_features:,} features"
    check_size(8 * n_matrices * n_features**2, description, advice)
