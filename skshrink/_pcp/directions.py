"""Choose a task's directions: lines 6 to 14 of the PCP paper's Algorithm 1."""

from collections.abc import Callable, Iterator

import numpy as np

from .._covariance.params import CovarianceParams
from .._nn import Block, Network

#: Wider layers stay dense: their components would cost more than training does.
MAX_WIDTH = 2048
# The fractions of a layer's input that its directions may miss, tried in turn.
_RESIDUAL_FRACTIONS = (0.2, 0.1, 0.05, 0.02, 0.005, 0.001, 1e-5)
# They exclude a few large components, such as the mean of a hidden layer.
_N_DOMINANT = 8
# The shared weights already serve the used directions in part.
_PRIVATE_RESIDUAL_FACTOR = 2
# The fewest directions that a task reads, that it trains privately, and that it adds
# if it has no private ones. A brief warm-up underestimates what training will need.
_MIN_DIRECTIONS, _MIN_PRIVATE, _MIN_NEW = 64, 48, 16
# Needing more than this fraction of the inputs, and this number, shows a flat spectrum:
# its trailing components matter too.
_FLAT_FRACTION, _FLAT_COUNT = 1 / 3, 128
# How far the projection may raise the validation loss.
_LOSS_RATIO, _LOSS_SLACK = 1.1, 0.02


def estimate_second_moment(
    inputs: np.ndarray, covariance: CovarianceParams
) -> np.ndarray:
    """Estimate the second moment about zero: a layer does not center its inputs."""
    estimate = covariance.estimate(inputs)
    return estimate.covariance + np.outer(estimate.mean, estimate.mean)


def compute_free_basis(used: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the complement of the columns of `used`.

    It spans the range of the projector in equation (7) of the PCP paper.
    """
    return np.linalg.qr(used, mode="complete").Q[:, used.shape[1] :]


def iter_candidate_bases(
    moment: np.ndarray, used: np.ndarray, private: bool
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield ever larger bases for a task, each with its number of free directions.

    The free directions come first. Private ones, within the span of `used`, follow if
    they are allowed or if no direction is free.
    """
    used = used.astype(np.float64)
    spans = compute_free_basis(used), used
    spectra = [np.linalg.eigh(span.T @ moment @ span) for span in spans]
    eigenvalues = np.concatenate([spectrum.eigenvalues for spectrum in spectra])
    total = np.sort(eigenvalues)[:-_N_DOMINANT].sum()

    def select_leading(index: int, fraction: float, min_count: int) -> np.ndarray:
        """Return the fewest components of a span that miss `fraction` of `total`."""
        values, vectors = spectra[index]
        count = int(np.count_nonzero(values.cumsum() > fraction * total))
        return spans[index] @ vectors[:, ::-1][:, : max(count, min_count)]

    min_free = _MIN_DIRECTIONS - used.shape[1] if private else _MIN_NEW
    for fraction in _RESIDUAL_FRACTIONS:
        basis = select_leading(0, fraction, min_free)
        n_free = basis.shape[1]
        if private or not n_free:
            reused = select_leading(
                1, _PRIVATE_RESIDUAL_FACTOR * fraction, _MIN_PRIVATE
            )
            basis = np.hstack([basis, reused])
        yield np.ascontiguousarray(basis, dtype=np.float32), n_free


def confine_layer(
    network: Network,
    layer: int,
    shared: Block,
    moment: np.ndarray,
    compute_loss: Callable[[Network], float],
    private: bool,
) -> tuple[Network, int]:
    """Project a layer on the fewest directions that keep the validation loss.

    Returns the network and the number of free directions that it took. If private
    weights are allowed, a layer that needs many directions stays dense.
    """
    assert shared.basis is not None
    weights = network.get_weights(layer)
    n_in, n_out = weights.shape
    change = weights - shared.to_dense()
    max_loss = _LOSS_RATIO * compute_loss(network) + _LOSS_SLACK
    for basis, n_free in iter_candidate_bases(moment, shared.basis, private):
        # A step multiplies by the basis once and by the coefficients twice.
        is_costly = basis.shape[1] * (n_in + 2 * n_out) >= 2 * n_in * n_out
        is_flat = basis.shape[1] > max(_FLAT_FRACTION * n_in, _FLAT_COUNT)
        if private and (is_costly or is_flat):
            return network.with_layer(layer, Block(None, weights)), 0
        confined = network.with_layer(layer, Block(basis, basis.T @ change), shared)
        if compute_loss(confined) <= max_loss:
            return confined, n_free
    return confined, n_free
