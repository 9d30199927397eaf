"""Regularize a whole task's training with mixup and input noise.

Both are set without reference to the data's scale, and both smooth the logits, so
`fit_inverse_temperature` rescales those afterwards.
"""

import numpy as np

from .._nn import Network, Parameters
from .._nn.training import Objective
from .._tasks import ScaledBatch, split_penalty

_MIXUP_CONCENTRATION = 0.2
_NOISE_PER_MARGIN = 0.35
_MARGIN_QUANTILE = 0.2
_MAX_NOISE = 2.0
_PROBE_NOISE = 0.1
_INVERSE_TEMPERATURES = 2 ** np.linspace(-0.5, 1.5, 9, dtype=np.float32)


def estimate_noise_level(
    network: Network, inputs: np.ndarray, rng: np.random.Generator
) -> float:
    """Return a fraction of the nearer rows' distance to the decision boundary."""
    logits = network.compute_logits(inputs)
    if logits.shape[1] < 2:
        return 0.0
    perturbed = network.compute_logits(
        inputs + _draw_noise(inputs.shape, _PROBE_NOISE, rng)
    )
    # A margin that a common class owes to its prior is no distance in the inputs.
    logits, perturbed = logits - logits.mean(axis=0), perturbed - logits.mean(axis=0)
    top_two = np.argsort(logits, axis=1)[:, -2:]
    margins, perturbed_margins = (
        np.diff(np.take_along_axis(values, top_two, axis=1))
        for values in (logits, perturbed)
    )
    slope = float(np.std(perturbed_margins - margins)) / _PROBE_NOISE
    distance = float(np.quantile(margins, _MARGIN_QUANTILE)) / slope if slope else 0.0
    return min(_NOISE_PER_MARGIN * distance, _MAX_NOISE)


def _draw_noise(
    shape: tuple[int, ...], deviation: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw uniform noise from random bytes; normal draws are slower."""
    size = shape[0] * shape[1]
    noise = rng.bit_generator.random_raw(size // 8 + 1).view(np.int8)[:size]
    return noise.reshape(shape) * np.float32(deviation * 12**0.5 / 256)


def make_regularized_objective(
    network: Network,
    scaled: ScaledBatch,
    alpha: float,
    noise: float,
    rng: np.random.Generator,
) -> Objective:
    """Train on convex combinations of pairs of labeled rows (mixup), plus noise."""
    get_inputs = scaled.cache_inputs()

    def objective(parameters: Parameters, rows: np.ndarray) -> tuple[float, Parameters]:
        partners = rng.permutation(len(rows))
        fractions = rng.beta(_MIXUP_CONCENTRATION, _MIXUP_CONCENTRATION, len(rows))
        inputs = get_inputs(rows)
        others = inputs[partners]
        inputs -= others
        inputs *= fractions.astype(np.float32)[:, None]
        inputs += others
        inputs += _draw_noise(inputs.shape, noise, rng)

        def compute_loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
            own, own_gradient = scaled.compute_loss(logits, rows, fractions)
            other, other_gradient = scaled.compute_loss(
                logits, rows[partners], 1 - fractions
            )
            return own + other, own_gradient + other_gradient

        trial = network.with_parameters(parameters)
        return trial.compute_loss_and_gradients(
            inputs, compute_loss, split_penalty(alpha, trial)
        )

    return objective


def fit_inverse_temperature(
    network: Network, validation: ScaledBatch
) -> tuple[float, float]:
    """Return the lowest loss over multiples of the logits, and that multiple."""
    logits = validation.compute_logits(network)
    return min(
        (validation.compute_loss(k * logits)[0], float(k))
        for k in _INVERSE_TEMPERATURES
    )
