"""Sums that are packed in integers, on which forests and boosting search for cuts.

A row's gradient and hessian (for a forest, its residual and its draws) are rounded and packed in
one word. One addition then serves both, and sums are exact in any order: on any number of threads,
and after histogram subtraction. This is quantized training (Shi et al. 2022).

Cuts are compared eight at a time in float32. The gradients are first centred on their node's mean,
so that the gains keep their digits.
"""

from typing import Any

from betahat.runtime.intrinsics import float_bits, integer
from betahat.runtime.kernel import helper
from betahat.runtime.lanes import greater, largest, where
from betahat.trees.search import eights

# The gradients' absolute values, and the hessians, each sum to at most about this many units.
UNITS = 2.0**30
MOST_UNITS = 2**31 - 1
# Adding this rounds to a whole number, and leaves it in the float's low bits.
_ROUNDER = 1.5 * 2.0**52


@helper
def pack(gradient: float, hessian: float) -> int:
    """Both are in units. Every row weighs at least one, so only an empty sum weighs none."""
    weight = hessian if hessian > 1 else 1.0
    return (float_bits(gradient + _ROUNDER) << 32) + hessian_of(float_bits(weight + _ROUNDER))


@helper
def gradient_of(total: int) -> int:
    return total >> 32


@helper
def hessian_of(total: int) -> int:
    return total & 0xFFFFFFFF


@helper
def no_cuts() -> Any:
    """For each lane, the greatest gain so far and its cut's position. A negative gain is none."""
    return eights.positions() * 0 - 1, eights.positions()


@helper
def with_cuts(best: Any, first: int, gains: Any, allowed: Any) -> Any:
    """Take in the eight cuts from position `first` on."""
    gains = where(allowed, gains, -1)
    return greater(gains, best[0]), where(gains > best[0], eights.positions() + first, best[1])


@helper
def best_of_lanes(best: Any) -> tuple[float, int]:
    """The greatest gain, and the first position that has it."""
    gain = largest(best[0])
    return gain * 1.0, integer(-largest(where(best[0] >= gain, 0 - best[1], -UNITS)))
