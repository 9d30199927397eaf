"""The softmax loss."""

import numpy as np


def softmax_cross_entropy(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the mean of the rows' weighted losses, and its gradient in `logits`.

    `logits` has shape (n_rows, n_classes); the class indices `targets` and `weights`
    have shape (n_rows,). The divisor is n_rows, not the total weight, so that a batch
    of low weight takes a small step: normalize the weights to a mean of one over all
    rows. A logit of minus infinity masks its class.
    """
    row_indices = np.arange(len(logits))
    row_factors = (weights / len(logits)).astype(logits.dtype)
    shifted = logits - logits.max(axis=1, keepdims=True)
    gradient = np.exp(shifted)
    totals = gradient.sum(axis=1)
    loss = row_factors @ (np.log(totals) - shifted[row_indices, targets])
    gradient *= (row_factors / totals)[:, None]
    gradient[row_indices, targets] -= row_factors
    return float(loss), gradient
