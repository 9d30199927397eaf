"""SciPy's L-BFGS-B, for the small problems of a refit."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.optimize import Bounds, minimize

from .._base.threads import limit_blas_threads

#: Maps a point to the loss and its gradient.
type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def minimize_bounded(
    objective: Objective, start: np.ndarray, low: Any, high: Any, **options: Any
) -> np.ndarray:
    """Return a local minimum of `objective` between `low` and `high`.

    SciPy and NumPy each have a pool of BLAS threads, and alternating between the two
    is several times slower than using one thread.
    """
    with limit_blas_threads():
        bounds = Bounds(low, high)
        return minimize(
            objective,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options=options,
        ).x
