"""The other systems in the two papers, for comparison."""

lazy from .competitive import CompetitiveMLPClassifier
lazy from .ewc import EWCClassifier
lazy from .owm import OWMClassifier
lazy from .reservoir import ReservoirClassifier
lazy from .sequential import SequentialShrinkageCovariance

__all__ = [
    "CompetitiveMLPClassifier",
    "EWCClassifier",
    "OWMClassifier",
    "ReservoirClassifier",
    "SequentialShrinkageCovariance",
]
