"""Neural-network maths on plain arrays: layers, loss, optimizers and training."""

from .layers import Block, Network
from .loss import softmax_cross_entropy
from .optimizers import SOLVERS, OptimizerState, clip_norm
from .training import (
    Parameters,
    Schedule,
    TrainingResult,
    split_validation,
    train,
)

__all__ = [
    "SOLVERS",
    "Block",
    "Network",
    "OptimizerState",
    "Parameters",
    "Schedule",
    "TrainingResult",
    "clip_norm",
    "softmax_cross_entropy",
    "split_validation",
    "train",
]
