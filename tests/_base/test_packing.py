import numpy as np
import pytest

from skshrink._base.packing import is_safe_to_square


@pytest.mark.parametrize(
    "value",
    [0.0, -5e-324, 1.0, -(2.0**496.9), 2.0**497, -1.7e308, np.inf, -np.inf, np.nan],
)
def test_the_check_on_bytes_agrees_with_arithmetic(value):
    packed = np.array([1.0, value, 2.0], "<f8").tobytes()
    assert is_safe_to_square(packed) == (abs(value) < 2.0**497)
