"""The loops behind splines of one covariate."""

import numpy as np

from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import kernel


@kernel(allocates=False)
def find_intervals(knots: Floats, guide: Ints, x: Floats, out: Ints) -> None:
    """The interval between knots that is nearest to each x.

    `guide` has the interval at each bound of equal cells, so that little is left to search.
    """
    first, last, one = knots[0], knots[-1], np.uint64(1)
    cells_per_unit = (len(guide) - 1) / (last - first)
    for row in range(len(x)):
        inside = min(max(x[row], first), last)
        cell = np.uint64(max(min(int((inside - first) * cells_per_unit), len(guide) - 2), 0))
        at = np.uint64(guide[cell])
        ahead = np.uint64(guide[cell + one]) - at
        while ahead > one:
            half = ahead >> one
            at += half * np.uint64(knots[at + half] <= inside)
            ahead -= half
        out[row] = at + ahead * np.uint64(knots[at + ahead] <= inside)


@kernel(reorder=True)
def hermite(knots: Floats, tables: Floats, x: Floats, intervals: Ints, out: Floats) -> None:
    """Cubics through the values and slopes at the knots, and straight lines beyond them.

    `tables` and `out` have a row for each function: its value and slope at each knot in turn, and
    its value at each x.
    """
    weights = np.empty((3, len(x)))
    for row in range(len(x)):
        left, right = knots[np.uint64(intervals[row])], knots[np.uint64(intervals[row] + 1)]
        inside, width = min(max(x[row], left), right), right - left
        t, beyond = (inside - left) / width, x[row] - inside
        weights[0, row] = t * t * (3 - 2 * t)
        weights[1, row] = width * t * (1 - t) * (1 - t) + min(beyond, 0.0)
        weights[2, row] = width * t * t * (t - 1) + max(beyond, 0.0)
    for function in range(len(out)):
        table = tables[function]
        for row in range(len(x)):
            at = 2 * intervals[row]
            out[function, row] = (
                (1 - weights[0, row]) * table[np.uint64(at)]
                + weights[1, row] * table[np.uint64(at + 1)]
                + weights[0, row] * table[np.uint64(at + 2)]
                + weights[2, row] * table[np.uint64(at + 3)]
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
