"""Online clusters of each class's rows, and the classifier that is built on them.

A row goes from `MixtureStream.learn` to `Clusters.add_rows`, which updates the moments.
To predict, `shrink_clusters` applies equation (9) to them, `Scorer.measure` computes
equation (31), and `Predictor.compute_logits` combines that with the network.
"""

from .classifier import MixtureClassifier
from .mixture import MixtureConfig
from .network import NetworkConfig
from .refit import refit_mixture
from .scorer import BaseModels, Measurement, Scorer
from .stream import MixtureStream, Refit

__all__ = [
    "BaseModels",
    "Measurement",
    "MixtureClassifier",
    "MixtureConfig",
    "MixtureStream",
    "NetworkConfig",
    "Refit",
    "Scorer",
    "refit_mixture",
]
