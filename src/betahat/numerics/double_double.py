"""Sums of products in twice the precision of a float (Ogita, Rump and Oishi 2005).

NumPy's `longdouble` would not do: on Windows and on Apple's processors it is a plain float.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import intrinsic

from betahat.runtime.arrays import Floats
from betahat.runtime.kernel import helper, kernel


@dataclass(frozen=True)
class DoubleDouble:
    """Each value is the exact sum of its two parts."""

    high: Floats
    low: Floats

    def __add__(self, other: "DoubleDouble") -> "DoubleDouble":
        high = self.high + other.high
        from_other = high - self.high
        error = (self.high - (high - from_other)) + (other.high - from_other)
        return DoubleDouble(high, self.low + other.low + error)

    def rounded(self) -> Floats:
        return self.high + self.low


def residuals_of(columns: Floats, coefficients: Floats, response: Floats) -> DoubleDouble:
    """y - X b, where `columns` is X'."""
    high, low = np.array(response), np.zeros(len(response))
    _subtract_products(columns, coefficients, high, low)
    return DoubleDouble(high, low)


def weighted_cross(columns: Floats, weights: Floats, values: DoubleDouble) -> DoubleDouble:
    """X'Wv, where `columns` is X'."""
    sums = np.zeros((2, len(columns)))
    _cross(columns, weights, values.high, values.low, sums)
    return DoubleDouble(*sums)


@intrinsic
def _fused_multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), lambda context, builder, signature, values: builder.fma(*values)


@helper
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    product = a * b
    total = high + product
    from_product = total - high
    error = (high - (total - from_product)) + (product - from_product)
    return total, low + (error + _fused_multiply_add(a, b, -product))


@kernel(allocates=False)
def _subtract_products(columns: Floats, coefficients: Floats, high: Floats, low: Floats) -> None:
    for at in range(len(columns)):
        for row in range(len(high)):
            high[row], low[row] = _add_product(
                high[row], low[row], columns[at, row], -coefficients[at]
            )


@kernel(allocates=False)
def _cross(columns: Floats, weights: Floats, high: Floats, low: Floats, sums: Floats) -> None:
    for row in range(len(high)):
        large, small = _add_product(0.0, weights[row] * low[row], weights[row], high[row])
        for at in range(len(columns)):
            x = columns[at, row]
            sums[0, at], sums[1, at] = _add_product(sums[0, at], sums[1, at] + x * small, x, large)
