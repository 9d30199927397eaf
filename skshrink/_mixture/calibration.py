"""What a refit produces: the network, the ridge, and the weights of the scores."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .._base.record import Record
from .histograms import Histograms
from .kernels import KERNELS
from .mixture import Mixture
from .network import DenseNetwork
from .recent import RecentKernel

#: Classes whose shortlist logit is within this of the best are always measured.
MIN_MARGIN = 6.0
_EXTREMES = {"extreme_values": 1.0}
_NETWORK_WEIGHTS = {"network": 0.3, "gated": 0.25}


@dataclass(frozen=True, eq=False)
class Ensemble(Record, saved_as="Ensemble"):
    """Logits are ``log prior + intercepts + sum of weight * score``."""

    weights: dict[str, float]  # by the name of the score
    intercepts: np.ndarray = field(default_factory=lambda: np.empty(0))  # by class


@dataclass(frozen=True, eq=False)
class Calibration(Record, saved_as="Calibration"):
    """The `shortlist` ensemble picks a row's candidate classes, and `final` ranks them.

    The constants that give the weights their meaning are stored too, so that a saved
    model does not depend on the defaults of the release that opens it.
    """

    shortlist: Ensemble
    final: Ensemble
    ridge: np.ndarray  # (n_features,), in typical variances
    inverse_temperature: float  # of the kernels
    margin: float = MIN_MARGIN
    residual_weight: float = 0.4  # of the distance outside a class's basis
    quadratic_ridge_factor: float = 1.0
    network: DenseNetwork | None = None
    histograms: dict[str, Histograms] = field(default_factory=dict)
    recent: RecentKernel | None = None
    damping: float = 1.0  # the factor that `final` includes for dependent rows

    @classmethod
    def from_defaults(cls, mixture: Mixture) -> Self:
        """Return what serves without validation rows, and is the prior with them."""
        if mixture.clusters.bases:
            weights = {"gaussian": 0.12, "heavy_tailed": 0.15, "linear": 0.05}
            ridge, inverse_temperature = 3.0, 30.0
        else:
            weights = {
                "gaussian": 0.05,
                "heavy_tailed": 0.4,
                "linear": 0.1,
                "quadratic": 0.02,
            }
            ridge, inverse_temperature = 0.1, 5.0
        if mixture.config.euclidean:
            weights = {name: weights[name] for name in KERNELS}
        ridges = np.full(mixture.clusters.n_features, ridge)
        return cls(
            Ensemble(_EXTREMES),
            Ensemble(weights | _EXTREMES),
            ridges,
            inverse_temperature,
        )

    def map_ensembles(self, function: Callable[[Ensemble], Ensemble]) -> Self:
        return replace(
            self, shortlist=function(self.shortlist), final=function(self.final)
        )

    def with_network(self, network: DenseNetwork | None, others: Iterable[str]) -> Self:
        """Add the dense network and the scores named `others`, at default weights."""
        final = Ensemble(
            self.final.weights
            | {name: _NETWORK_WEIGHTS.get(name, 0.0) for name in ("network", *others)}
        )
        return replace(
            self,
            shortlist=Ensemble(_EXTREMES | {"network": 1.0}),
            final=final,
            network=network,
        )
