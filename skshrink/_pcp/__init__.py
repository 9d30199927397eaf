"""The internals of `PCPClassifier`."""

from .inference import TaskInference
from .model import SharedModel
from .rehearsal import Memory, draw_from_clusters
from .scoring import TaskScorer
from .stream_trainer import StreamTrainer
from .trainer import TrainedModel, WholeTaskTrainer

__all__ = [
    "Memory",
    "SharedModel",
    "StreamTrainer",
    "TaskInference",
    "TaskScorer",
    "TrainedModel",
    "WholeTaskTrainer",
    "draw_from_clusters",
]
