"""Predict without a task id, from the mixture and the tasks' networks.

After `fit` on one task, its network is the mixture's network. No task's network can
compare several tasks, and one that learns from a stream lags behind the clusters. There
the mixture trains its own, and the tasks' networks adjust the odds within each task.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .._base import Rows
from .._base.batch import LabeledBatch
from .._base.classifier import log_softmax
from .._mixture import (
    BaseModels,
    Measurement,
    MixtureStream,
    NetworkConfig,
    Refit,
    refit_mixture,
)
from .._mixture.validation import compute_keys
from .._tasks import TaskRegistry, iter_groups, sum_by_label
from .model import SharedModel

NETWORK_CONFIG = NetworkConfig()
# A task's network runs only on the rows for which it is among so many nearest tasks.
_NEAREST_TASKS = 3
# No network puts a label further behind than this, so none has a veto.
_MAX_LOG_ODDS = 12.0


@dataclass(frozen=True)
class TaskScorer:
    """Scores the pairs of `tasks` and `labels`, which are the mixture's classes.

    A deferred refit holds it, so it must not refer to the mixture's stream.
    """

    model: SharedModel
    registry: TaskRegistry
    tasks: np.ndarray  # (n_pairs,)
    labels: np.ndarray  # (n_pairs,)

    def make_refit(self) -> Refit:
        """Return a refit that trains a network on draws, and weighs the tasks' too."""
        has_held_out_rows = any(task.max_key for task in self.model.tasks)
        measured = {"tasks": self._score_held_out} if has_held_out_rows else {}
        return partial(
            refit_mixture, config=NETWORK_CONFIG, base_models=BaseModels(measured)
        )

    def make_own_network_refit(self, max_key: float) -> Refit:
        """Return a refit for a task that has not seen the keys below `max_key`."""
        base_models = BaseModels(network=self._score_first_task, max_key=max_key)
        return partial(refit_mixture, config=NETWORK_CONFIG, base_models=base_models)

    def compute_logits(self, stream: MixtureStream, X: Rows) -> np.ndarray:
        """Return unnormalized log-probabilities, of shape (n_rows, n_pairs)."""
        base_models = BaseModels(network=self._score_first_task)
        calibration, blocks = stream.scorer.calibration, []
        for rows in stream.iter_blocks(X):
            blocks.append(
                stream.compute_logits(rows, NETWORK_CONFIG.n_active, base_models)
            )
            if calibration.network:
                weight = calibration.final.weights.get("tasks", 0.0)
                self._adjust_within_tasks(blocks[-1], rows, weight)
        return np.concatenate(blocks)

    def _adjust_within_tasks(
        self, logits: np.ndarray, rows: np.ndarray, weight: float
    ) -> None:
        """Add the networks to `logits` in place, at `weight` and at their own."""
        own_weights = [task.ensemble_weight for task in self.model.tasks]
        if not (weight or any(own_weights)):
            return
        for task, indices in self._find_near_rows(-logits.T, self.tasks):
            if not (weight or own_weights[task]):
                continue
            pairs, log_proba, log_priors = self._run_task(task, rows[indices])
            cells = indices[:, None], pairs
            adjusted = logits[cells] + weight * _compute_log_ratios(
                log_proba - log_priors
            )
            if own_weight := own_weights[task]:
                # This moves probability among a task's labels, not between tasks.
                total = np.logaddexp.reduce(adjusted, axis=1, keepdims=True)
                adjusted *= 1 - own_weight
                adjusted += own_weight * np.maximum(log_proba, -_MAX_LOG_ODDS)
                adjusted = total + log_softmax(adjusted, adjusted.dtype)
            logits[cells] = adjusted

    def _score_first_task(self, rows: np.ndarray) -> np.ndarray:
        """Return log-likelihoods (n_pairs, n_rows); later pairs tie with the best."""
        pairs, log_proba, log_priors = self._run_task(0, rows)
        log_proba -= log_priors
        scores = log_proba.max(axis=1)[None].repeat(len(self.tasks), axis=0)
        scores[pairs] = log_proba.T
        return scores

    def _score_held_out(self, measurement: Measurement) -> np.ndarray:
        """Return scores (n_pairs, n_rows), which are zero on a task's training rows."""
        scorer, rows, _, distances = measurement
        scores = np.zeros((len(rows), len(self.tasks)))
        keys = compute_keys(
            LabeledBatch(rows, np.zeros(len(rows), int), np.ones(len(rows)))
        )
        cluster_tasks = self.tasks[scorer.clusters.class_indices]
        for task, indices in self._find_near_rows(distances, cluster_tasks):
            if len(indices := indices[keys[indices] < self.model.tasks[task].max_key]):
                pairs, log_proba, log_priors = self._run_task(task, rows[indices])
                scores[indices[:, None], pairs] = _compute_log_ratios(
                    log_proba - log_priors
                )
        return scores.T

    def _run_task(self, task: int, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return a task's pairs, and their log-probabilities and log priors."""
        pairs, outputs = np.flatnonzero(self.tasks == task), self.registry.labels[task]
        labels, totals = self.labels[pairs], self.model.tasks[task].totals
        logits = self.model.compute_logits(task, rows)
        logits = sum_by_label(logits, outputs, outputs.max() + 1)[:, labels]
        log_priors = np.log(np.bincount(outputs, totals)[labels])
        return pairs, log_softmax(logits, np.float64), log_priors

    def _find_near_rows(
        self, costs: np.ndarray, tasks: np.ndarray
    ) -> list[tuple[int, np.ndarray]]:
        """List the tasks of several pairs, each with the rows that it is near to.

        `costs` has shape (len(tasks), n_rows).
        """
        sizes = np.bincount(self.tasks + 1)[1:]
        is_near = np.ones((len(sizes), costs.shape[1]), dtype=bool)
        if len(sizes) > _NEAREST_TASKS:
            lowest = np.full(
                (len(sizes) + 1, costs.shape[1]), np.inf
            )  # NO_TASK is last
            for task, selector in iter_groups(tasks):
                lowest[task] = costs[selector].min(axis=0)
            ordered = np.partition(lowest[:-1], _NEAREST_TASKS - 1, axis=0)
            is_near = lowest[:-1] <= ordered[_NEAREST_TASKS - 1]
        selected = np.flatnonzero(is_near.any(axis=1) & (sizes > 1)).tolist()
        return [(task, np.flatnonzero(is_near[task])) for task in selected]


def _compute_log_ratios(log_likelihoods: np.ndarray) -> np.ndarray:
    """Return the log of each label's probability at equal priors, over its prior."""
    log_proba = log_softmax(log_likelihoods, np.float64)
    return np.maximum(log_proba, -_MAX_LOG_ODDS) + np.log(log_proba.shape[1])
