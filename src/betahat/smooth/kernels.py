"""The loops behind splines of one covariate."""

import numpy as np

from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import helper, kernel


@helper
def _interval(knots: Floats, guide: Ints, cells_per_unit: float, x: float) -> int:
    """The last knot at or below x, short of the very last. x lies within the knots."""
    cell = min(int((x - knots[0]) * cells_per_unit), len(guide) - 2)
    low, high = guide[cell], guide[cell + 1]
    while high - low > 1:
        middle = (low + high + 1) >> 1
        low, high = (middle, high) if knots[middle] <= x else (low, middle - 1)
    return int(low + (high - low) * (knots[high] <= x))


@kernel(reorder=True, allocates=False)
def hermite(knots: Floats, guide: Ints, table: Floats, x: Floats, out: Floats) -> None:
    """Cubics through the values and slopes at the knots, and straight lines beyond them.

    `table` has the functions' values and then their slopes, knot by knot. `guide` has the interval
    at each bound of equal cells. `out` gets a row for each function.
    """
    count, first, last = np.uint64(len(out)), knots[0], knots[-1]
    cells_per_unit = (len(guide) - 1) / (last - first)
    for row in range(len(x)):
        inside = min(max(x[row], first), last)
        at = _interval(knots, guide, cells_per_unit, inside)
        width, beyond = knots[at + 1] - knots[at], x[row] - inside
        t = (inside - knots[at]) / width
        right = t * t * (3 - 2 * t)
        left_slope = width * t * (1 - t) * (1 - t) + min(beyond, 0.0)
        right_slope = width * t * t * (t - 1) + max(beyond, 0.0)
        start = np.uint64(2 * at) * count
        for column in range(count):
            place = start + column
            out[column, row] = (
                (1 - right) * table[place]
                + left_slope * table[place + count]
                + right * table[place + count + count]
                + right_slope * table[place + count + count + count]
            )


@kernel(allocates=False)
def add_cubed_distances(knots: Floats, weights: Floats, values: Floats, slopes: Floats) -> None:
    """Add the sum of weight |x - knot|³ and its slope, at each of the sorted knots, in linear time.

    The moments of the knots behind x move along with it, once from each end.
    """
    count = len(knots)
    for direction in (1, -1):
        at = 0 if direction == 1 else count - 1
        total = first = second = third = 0.0
        for _ in range(count - 1):
            total += weights[at]
            gap = abs(knots[at + direction] - knots[at])
            third += gap * (3 * second + gap * (3 * first + gap * total))
            second += gap * (2 * first + gap * total)
            first += gap * total
            at += direction
            values[at] += third
            slopes[at] += 3 * direction * second
