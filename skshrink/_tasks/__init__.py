"""The task interface that PCP and the baselines share."""

from .classifier import TaskClassifier
from .inputs import ScaledBatch, split_penalty
from .registry import TaskRegistry
from .routing import Assignment, iter_groups, route_by_label, sum_by_label
from .scaler import InputScaler

__all__ = [
    "Assignment",
    "InputScaler",
    "ScaledBatch",
    "TaskClassifier",
    "TaskRegistry",
    "iter_groups",
    "route_by_label",
    "split_penalty",
    "sum_by_label",
]
