"""Weigh the component scores by logistic regression on the validation rows."""

from typing import NamedTuple, Self

import numpy as np

from .optimize import minimize_bounded

_MAX_RIVALS = 15
#: The prior standard deviation of a weight, and of an intercept, about its start.
PRIOR_STD = 0.3
_MAX_STEPS = 30


class Comparisons(NamedTuple):
    """Each row's own class, which comes first, against its closest rivals."""

    scores: np.ndarray  # (n_components, n_compared, n_rows), less the own class's
    class_indices: np.ndarray  # (n_compared, n_rows)

    @classmethod
    def select(
        cls,
        scores: np.ndarray,
        weights: np.ndarray,
        offsets: np.ndarray,
        targets: np.ndarray,
    ) -> Self:
        """Choose rivals under `weights`, from (n_components, n_classes, n_rows).

        A class whose offset is infinite is no rival.
        """
        logits = np.tensordot(weights.astype(scores.dtype), scores, 1)
        costs, rows = np.ascontiguousarray(-offsets - logits.T), np.arange(len(targets))
        costs[rows, targets] = np.inf
        n_rivals = min(int(np.isfinite(offsets).sum()) - 1, _MAX_RIVALS)
        rivals = np.argpartition(costs, n_rivals - 1)[:, :n_rivals]
        classes = np.vstack([targets, rivals.T])
        selected = scores[:, classes, rows]
        return cls((selected - selected[:, :1]).astype(np.float32), classes)

    def compute_logits(self, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return (n_compared, n_rows), with a maximum of zero for each row.

        `weights` may be for the first components only.
        """
        logits = offsets.astype(np.float32).take(self.class_indices)
        logits += np.tensordot(
            weights.astype(np.float32), self.scores[: len(weights)], 1
        )
        logits -= logits.max(axis=0)
        return logits


def fit_weights(
    comparisons: Comparisons,
    row_weights: np.ndarray,
    initial: np.ndarray,
    offsets: np.ndarray,
    intercept_std: float = PRIOR_STD,
) -> tuple[np.ndarray, np.ndarray]:
    """Return weights of at least zero, and an intercept to add to each of `offsets`."""
    n_components, n_classes = len(initial), len(offsets)
    features = comparisons.scores[:n_components].reshape(n_components, -1)
    classes = comparisons.class_indices.ravel()
    row_weights = row_weights.astype(np.float32)
    start = np.append(initial, np.zeros(n_classes))
    precisions = (
        np.repeat([PRIOR_STD, intercept_std], [n_components, n_classes]) ** -2.0
    )

    def compute_proba(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also return the logarithm of the probability of each row's own class."""
        weights, intercepts = values[:n_components], values[n_components:]
        logits = comparisons.compute_logits(weights, intercepts + offsets)
        proba: np.ndarray = np.exp(np.maximum(logits, -40))  # subnormals are slow
        totals = proba.sum(axis=0)
        return proba / totals, logits[0] - np.log(totals)

    def sum_by_variable(features: np.ndarray, cells: np.ndarray) -> np.ndarray:
        cells = (cells * row_weights).ravel()
        return np.append(features @ cells, np.bincount(classes, cells, n_classes))

    # In units of its own curvature, each variable converges in a few steps.
    proba = compute_proba(start)[0]
    scales = (sum_by_variable(features**2, proba * (1 - proba)) + precisions) ** -0.5

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        errors, log_proba = compute_proba(values := scaled * scales)
        errors[0] -= 1
        penalties: np.ndarray = precisions * (values - start)
        loss = penalties @ (values - start) / 2 - row_weights @ log_proba.astype(float)
        return loss, (sum_by_variable(features, errors) + penalties) * scales

    low = np.repeat([0, -np.inf], [n_components, n_classes])
    options = {"maxiter": _MAX_STEPS, "gtol": 0.3}
    values = scales * minimize_bounded(
        objective, start / scales, low, np.inf, **options
    )
    return values[:n_components], values[n_components:]
