"""An exponential for kernels. Unlike the C library's, it vectorises."""

import math
from typing import Any

import numpy as np

from betahat.runtime.kernel import helper
from betahat.runtime.lanes import shifted_bits

LOG2_E = 1 / math.log(2)
# The polynomial that equals 2 ** x at nine Chebyshev nodes from -1/2 to 1/2, highest power first.
# It is as accurate there as a Taylor series with two more terms.
_NODES = np.sin(np.pi * np.arange(-4, 5) / 9) / 2
_SERIES = np.append(np.linalg.solve(np.vander(_NODES), np.exp2(_NODES))[:-1], 1.0)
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
