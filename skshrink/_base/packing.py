"""Small batches of rows as bytes, for buffers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .blocks import WeightedRows, to_array

#: A small batch as bytes: the rows, or the rows and their weights. Bytes are immutable,
#: and much faster than small arrays to create, concatenate and pickle.
type Packed = bytes | tuple[bytes, bytes]

PACKED_DTYPE = np.dtype("<f8")
_MAX_ABS_VALUE = 2.0**497
_IS_TOO_LARGE = bytes(top_byte & 0x7F >= 0x5F for top_byte in range(256))


def is_safe_to_square(packed: bytes) -> bool:
    """Test whether all float64 values in `packed` are finite and below 2**497.

    The top byte of a float64 holds the sign and the exponent's first seven bits. NumPy
    is several times slower on one row.
    """
    return 1 not in packed[7::8].translate(_IS_TOO_LARGE)


def pack_rows(rows: Any, weights: np.ndarray | None) -> Packed | None:
    """Copy `rows` and `weights` to bytes; return None if their moments may overflow."""
    values = to_array(rows).astype(PACKED_DTYPE, copy=False)
    packed = values.tobytes()
    if not is_safe_to_square(packed) and (abs(values) >= _MAX_ABS_VALUE).any():
        return None
    if weights is None:
        return packed
    packed_weights = weights.astype(PACKED_DTYPE, copy=False).tobytes()
    return (packed, packed_weights) if is_safe_to_square(packed_weights) else None


def unpack_rows(batches: Sequence[Any], n_features: int) -> WeightedRows:
    """Concatenate packed `batches` into rows (n_rows, n_features) and weights."""
    if tuple not in set(map(type, batches)):
        return _join_floats(batches).reshape(-1, n_features), None
    one = np.ones(1, PACKED_DTYPE).tobytes()
    rows, weights = zip(
        *(
            batch
            if type(batch) is tuple
            else (batch, one * (len(batch) // 8 // n_features))
            for batch in batches
        )
    )
    return _join_floats(rows).reshape(-1, n_features), _join_floats(weights)


def _join_floats(parts: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(parts), PACKED_DTYPE)
