"""The search for a cut that forests and boosting share, on sums that are packed in integers.

A row's gradient and hessian (for a forest, its residual and its draws) are rounded and packed in
one word. One addition then serves both, and sums are exact in any order: on any number of threads,
and after histogram subtraction. This is quantized training (Shi et al. 2022).
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.runtime.arrays import Ints
from betahat.runtime.intrinsics import integer
from betahat.runtime.kernel import helper
from betahat.runtime.lanes import greater, largest, lesser
from betahat.trees.search import eights
from betahat.trees.search.eights import LANES

# The gradients' absolute values, and the hessians, each sum to at most about this many units.
UNITS = 2.0**30
# A cut's *score* is one integer: the leading bits of its gain, and in these its position, inverted.
# So the greatest score is the best cut, and the first of those that tie. 0 stands for no cut.
_POSITION_MASK = (1 << 20) - 1
UNBOUNDED = (-np.inf, np.inf)


class GainParameters(NamedTuple):
    """What a cut is judged by, in units."""

    # The hessian that each side must have.
    least: int
    l1: float
    l2: float
    # Promises no penalties and gradients that sum to zero, so that one side tells the gain.
    centered: bool
    # 1 if the right side's step must be at least the left's, -1 if at most, and otherwise 0.
    direction: int


@helper
def pack(gradient: float, hessian: float) -> int:
    """Both are in units. Every row weighs at least one, so only an empty sum weighs none."""
    return (int(np.floor(gradient + 0.5)) << 32) + max(int(hessian + 0.5), 1)


@helper
def gradient_of(total: Any) -> Any:
    return total >> 32


@helper
def hessian_of(total: Any) -> Any:
    return total & 0xFFFFFFFF


@helper
def best_cut_in(
    running: Ints, count: int, missing: int, total: int, terms: GainParameters
) -> tuple[int, bool]:
    """The best cut's score, and whether the missing rows go right of it.

    Entry i of `running` is the sum left of cut i, which includes the `missing` sum. Past `count`,
    it is padded with `total`.
    """
    best, missing_right = integer(0), False
    for side in range(1 + (missing != 0)):
        score = _best_score(running, count, side * missing, total, terms)
        if beats(score, best):
            best, missing_right = score, side == 1
    return best, missing_right


@helper
def position_of(score: int) -> int:
    return ~score & _POSITION_MASK


@helper
def beats(score: int, other: int) -> bool:
    """Of two cuts of the same rows, whatever their positions. Any cut beats none."""
    return score > (other | _POSITION_MASK * (other > 0))


@helper
def _best_score(
    running: Ints, count: int, moved_right: int, total: int, terms: GainParameters
) -> int:
    """The gain rises with the sum of both sides' gradient² / hessian."""
    least, l1, l2, centered, direction = terms
    best, whole = eights.zeros(), eights.zeros() + total
    for at in range(0, count, LANES):
        left = eights.load(running, at) - moved_right
        right = whole - left
        allowed = lesser(hessian_of(left), hessian_of(right)) >= least
        g1, h1 = eights.to_floats(gradient_of(left)), eights.to_floats(hessian_of(left))
        g2, h2 = eights.to_floats(gradient_of(right)), eights.to_floats(hessian_of(right))
        if l1:
            g1 = g1 - lesser(greater(g1, -l1), l1)
            g2 = g2 - lesser(greater(g2, -l1), l1)
        if l2:
            h1, h2 = h1 + l2, h2 + l2
        positions = eights.positions() + at
        if direction:
            # The first cut only sets the missing values apart, and they have no order.
            allowed = allowed & (((g1 * h2 - g2 * h1) * direction >= 0) | (positions < 1))
        squares = g1 * g1 if centered else g1 * g1 * h2 + g2 * g2 * h1
        bits = eights.to_bits(squares / (h1 * h2))
        best = greater(best, ((bits | _POSITION_MASK) ^ positions) & allowed)
    return largest(best)


@helper
def gain_of(left: int, total: int, l1: float, l2: float, bounds: tuple[float, float]) -> float:
    """Twice the fall in the loss from giving each side its own step within the bounds, in units."""
    sides = _gain_of_step(left, l1, l2, bounds) + _gain_of_step(total - left, l1, l2, bounds)
    return max(sides - _gain_of_step(total, l1, l2, bounds), 0.0)


@helper
def newton_step(total: int, l1: float, l2: float) -> float:
    gradient = float(gradient_of(total))
    return (min(max(gradient, -l1), l1) - gradient) / max(hessian_of(total) + l2, 1.0)


@helper
def _gain_of_step(total: int, l1: float, l2: float, bounds: tuple[float, float]) -> float:
    step = min(max(newton_step(total, l1, l2), bounds[0]), bounds[1])
    linear = gradient_of(total) * step + l1 * abs(step)
    return -2 * linear - (hessian_of(total) + l2) * step * step
