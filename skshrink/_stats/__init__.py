"""Streaming covariance statistics, in NumPy and SciPy.

Rows are accumulated in a `SufficientStatistics` (`Moments`, `ColumnMoments` or
`Sketch`), which a shrinkage rule converts to a `Gaussian` or a `Spectrum`. The callers
validate all input.
"""

from .gaussian import Gaussian
from .matrices import Spectrum
from .moments import ColumnMoments, Moments
from .rules import RULE_NAMES, Rule
from .sketch import Sketch
from .sufficient_statistics import NotFiniteError, SufficientStatistics

__all__ = [
    "RULE_NAMES",
    "ColumnMoments",
    "Gaussian",
    "Moments",
    "NotFiniteError",
    "Rule",
    "Sketch",
    "Spectrum",
    "SufficientStatistics",
]
