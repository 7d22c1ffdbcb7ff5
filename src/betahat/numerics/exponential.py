"""An exponential for kernels. Unlike the C library's, it vectorises."""

import math
from typing import Any

import numpy as np

from betahat.runtime.kernel import helper
from betahat.runtime.lanes import shifted_bits

LOG2_E = 1 / math.log(2)
_SERIES = np.array([math.log(2) ** power / math.factorial(power) for power in range(10, -1, -1)])
# Adding this rounds to a whole number, and leaves it in the low bits as a float's exponent.
_ROUNDER = 2.0**52 + 1023


@helper
def exp2(power: Any) -> Any:
    """Two to the power of a number or of lanes, to 12 digits. The power must be within 1,022."""
    rounded = power + _ROUNDER
    fraction = power - (rounded - _ROUNDER)
    value = fraction * _SERIES[0] + _SERIES[1]
    for term in range(2, len(_SERIES)):
        value = value * fraction + _SERIES[term]
    return value * shifted_bits(rounded, 52)
