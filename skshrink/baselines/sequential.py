"""The sequential shrinkage estimator, row by row as it was published."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._base import Rows, atomic_fit, check_option, check_rows, to_dense
from .._base.blocks import iter_blocks
from .._base.record import Record
from .._covariance.base import StreamCovariance
from .._covariance.params import check_square
from .._stats import Gaussian, NotFiniteError
from .._stats.matrices import DenseMatrix, add_to_diagonal
from .._stats.sufficient_statistics import SAFE_EXPONENT

_BLOCK_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Recursion(Record, saved_as="Recursion"):
    """The paper's state after n rows. All but the mean is in units of 2**exponent."""

    upper_bound: bool
    n: int
    mean: np.ndarray
    sample: np.ndarray  # S, equation (2)
    exponent: int = 0
    dispersion: float = 0.0  # |T - S|^2
    squared_norm: float = 0.0  # |S|^2
    squared_trace: float = 0.0
    nu: float = 0.0  # stands in for equation (12)

    def with_row(self, row: np.ndarray) -> Self:
        if not self.n:
            return replace(self, n=1, mean=row.copy())
        step = row - self.mean
        old = self._in_unit_for(step)
        n, p, S, d = old.n, len(row), old.sample, np.ldexp(step, -old.exponent)
        d2, dSd, trace = float(d @ d), float(d @ S @ d), float(S.trace())
        keep, cross, new = (n - 1) / n, 2 * (n - 1) / (n * (n + 1)), (d2 / (n + 1)) ** 2

        zeta = (1 - 1 / p) * new + cross * (dSd - trace / p * d2)  # (20)
        phi = n * (n**3 + 1) / (n + 1) ** 4 * d2**2  # (24)
        phi += (n - 1) / (n + 1) ** 2 * (4 * dSd + 2 * d2 * trace)
        nu = old.nu + phi  # (29)
        if self.upper_bound:
            nu += 4 / (n + 1) * math.sqrt((n - 1) * max(dSd, 0) * old.nu)  # (35)
        return replace(
            old,
            n=n + 1,
            mean=old.mean + step / (n + 1),  # (13)
            sample=keep * S + np.outer(d, d) / (n + 1),  # (14)
            dispersion=keep**2 * old.dispersion + zeta,  # (19)
            squared_norm=keep**2 * old.squared_norm + new + cross * dSd,  # (21)
            squared_trace=keep**2 * old.squared_trace
            + new
            + cross * trace * d2,  # (22)
            nu=nu,
        )

    @property
    def intensity(self) -> float:
        """Equation (30)."""
        n, p = self.n, len(self.mean)
        if n <= 2 or self.dispersion <= 0:
            return 1.0
        factor, dof = n / ((n - 1) ** 2 * (n - 2)), (n - 1) ** 2 / n
        of_sample = factor * (self.nu - dof * self.squared_norm)  # (10)
        of_target = factor / p * (self.nu - dof * self.squared_trace)  # (11)
        return min(max((of_sample - of_target) / self.dispersion, 0.0), 1.0)

    @cached_property
    def estimate(self) -> Gaussian:
        """Equation (3), of which (15) to (18) are a rearrangement."""
        ridge = self.intensity * float(self.sample.trace()) / len(self.mean)
        shrunk = add_to_diagonal((1 - self.intensity) * self.sample, ridge)
        unit = math.ldexp(1, self.exponent)
        return Gaussian(self.mean, DenseMatrix(shrunk, ridge), self.intensity, unit)

    def _in_unit_for(self, step: np.ndarray) -> Self:
        """Change the unit if fourth powers of `step` would overflow or underflow."""
        if not math.isfinite(size := np.abs(step).max()):
            raise NotFiniteError
        shift = self.exponent - (math.frexp(size)[1] - 1)
        if not size or abs(shift) < SAFE_EXPONENT or (shift > 0 and self.nu):
            return self
        names = ("dispersion", "squared_norm", "squared_trace", "nu")
        sums: dict[str, Any] = {
            n: math.ldexp(getattr(self, n), 4 * shift) for n in names
        }
        sample = np.ldexp(self.sample, 2 * shift)
        return replace(self, exponent=self.exponent - shift, sample=sample, **sums)


class SequentialShrinkageCovariance(StreamCovariance):
    """The row-by-row shrinkage covariance of Lancewicki, Goodrich and Arel (2015).

    This follows the paper's equations (13) to (24). Its mean and sample covariance are
    exact, but its fourth moment is not, so the shrinkage intensity depends on the order
    of the rows. It is here for comparison: :class:`~skshrink.OnlineShrinkageCovariance`
    computes the same rule exactly, and much faster.

    Parameters
    ----------
    fourth_moment : {"approximate", "upper_bound"}, default="approximate"
        Drop the term of the update that the state cannot give, equation (29), or
        replace it by its upper bound, equation (35).

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The mean.

    covariance_ : ndarray of shape (n_features, n_features)
        The shrunk covariance.

    precision_ : ndarray of shape (n_features, n_features)
        Its inverse, or its pseudo-inverse where it is singular.

    correlation_ : ndarray of shape (n_features, n_features)
        The correlations of `covariance_`.

    shrinkage_ : float
        The intensity, equation (30).

    n_samples_seen_ : int
        Number of rows learned.

    n_features_in_ : int
        Number of features.

    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features, if they were all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from skshrink import OnlineShrinkageCovariance
    >>> from skshrink.baselines import SequentialShrinkageCovariance
    >>> X = np.random.default_rng(0).exponential(size=(30, 5)) * [1, 1, 1, 2, 3]
    >>> exact = OnlineShrinkageCovariance(target="identity")
    >>> for model in SequentialShrinkageCovariance(), exact:
    ...     print(f"{model.fit(X).shrinkage_:.3f}")
    0.142
    0.284
    """

    _state: Recursion

    def __init__(self, *, fourth_moment: str = "approximate") -> None:
        self.fourth_moment = fourth_moment

    @atomic_fit
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Forget everything, and learn the rows of `X` in order.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to learn.

        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._reset()
        return self.partial_fit(X)

    @atomic_fit
    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn more rows, in order.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to learn.

        y : None
            Ignored.

        Returns
        -------
        self : object
            The updated estimator.
        """
        options = ("approximate", "upper_bound")
        check_option(self.fourth_moment, "fourth_moment", options)
        first = not self.__sklearn_is_fitted__()
        rows = check_rows(self, X, reset=first)
        if first:
            p, bound = rows.shape[1], self.fourth_moment == "upper_bound"
            check_square(p, "Use OnlineShrinkageCovariance with max_rank.")
            self._state = Recursion(bound, 0, np.zeros(p), np.zeros((p, p)))
        self._check_unchanged({"fourth_moment": options[self._state.upper_bound]})
        for block, _ in iter_blocks(rows, None, _BLOCK_ROWS):
            for row in to_dense(block):
                self._state = self._state.with_row(row)
        return self

    @property
    def n_samples_seen_(self) -> int:
        self._check_fitted()
        return self._state.n

    def _compute_distances(self, rows: Rows) -> np.ndarray:
        return self._get_estimate().compute_distances(to_dense(rows))

    def _compute_log_densities(self, rows: Rows) -> np.ndarray:
        return self._get_estimate().compute_log_densities(to_dense(rows))

    def _get_estimate(self) -> Gaussian:
        self._check_fitted()
        return self._state.estimate
