"""Construction of a stream's model on the first read, and scoring in blocks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import Rows
from .._stats.discriminants import DiscriminantConfig
from .model import Model
from .shortcut import Shortcut
from .stream import ClassStream

_BLOCK_VALUES = 2**19
_MAX_SHORTCUT_ROWS = 256


def get_model(stream: ClassStream, config: DiscriminantConfig) -> Model:
    return _get_cached(stream, Model, config, lambda: Model(stream.statistics, config))


def compute_log_likelihoods(
    stream: ClassStream, config: DiscriminantConfig, rows: Rows
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' scores, up to a constant for each, and the classes' weights."""
    if (
        config.target == "diagonal"
        and type(rows) is np.ndarray
        and len(rows) <= _MAX_SHORTCUT_ROWS
    ):
        shortcut = _get_cached(
            stream, Shortcut, config, lambda: Shortcut.from_stream(stream, config.rule)
        )
        if shortcut and (scores := shortcut.compute_log_likelihoods(rows)) is not None:
            return scores, shortcut.weights
    scores = map_blocks(get_model(stream, config).compute_log_likelihoods, rows)
    return scores, stream.statistics.weights


def map_blocks(
    function: Callable[[Rows], np.ndarray], rows: Rows, width: int | None = None
) -> np.ndarray:
    """Apply `function`, which allocates `width` values a row, to a block at a time."""
    size = max(_BLOCK_VALUES // (width or rows.shape[1]), 64)
    if rows.shape[0] <= size:
        return function(rows)
    starts = range(0, rows.shape[0], size)
    return np.concatenate([function(rows[i : i + size]) for i in starts])


def _get_cached(
    stream: ClassStream,
    kind: type,
    config: DiscriminantConfig,
    build: Callable[[], Any],
) -> Any:
    cached_config, result = stream.memo.get(kind, (None, None))
    if config != cached_config:
        result = build()
        stream.memo[kind] = config, result
    return result
