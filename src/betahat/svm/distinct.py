"""The distinct training rows, in an order that the data's layout does not affect.

An iterative solver's path depends on the order of the rows. This order looks random, but follows
from the standardised values alone: not from the order of rows or columns, nor from their units.
"""

from typing import NamedTuple

import numpy as np

from betahat.core.points import PointEncoding
from betahat.formula.frame import Frame
from betahat.numerics.duplicates import Repeats, find_repeats
from betahat.numerics.moments import ColumnMoments, point_moments
from betahat.runtime.arrays import Floats, frozen
from betahat.runtime.kernel import kernel
from betahat.runtime.seeds import generator
from betahat.runtime.threads import row_ranges

# Rows are ranked by their distance from here, where symmetric rows are not equally far.
_OFF_CENTER = 0.37


class DistinctRows(NamedTuple):
    # A new array, in the columns' own units.
    points: Floats
    responses: Floats
    repeats: Repeats
    moments: ColumnMoments


def distinct_rows(encoding: PointEncoding, frame: Frame) -> DistinctRows:
    points = encoding.points(frame)
    repeats = find_repeats(points, frame.y)
    ranks, responses = np.zeros(len(points)), frame.y[:, None]
    found, of_responses = encoding.moments(points), point_moments(responses)
    _add_distances(frozen(points), found.means, found.sd, ranks)
    _add_distances(frozen(responses), of_responses.means, of_responses.sd, ranks)
    # In float32, the rounding that a change of units brings is lost.
    ranked = np.argsort(ranks[repeats.firsts].astype(np.float32), kind="stable")
    repeats = repeats.reordered(generator(0, "rows").permutation(ranked))
    firsts = repeats.firsts
    # In place, by quarters of the columns, as a second copy would set the fit's peak of memory.
    for part in row_ranges(encoding.stored, -(-encoding.stored // 4)):
        points[: len(firsts), slice(*part)] = points[firsts, slice(*part)]
    points = points[: len(firsts)]
    return DistinctRows(points, frame.y[firsts], repeats, point_moments(points, repeats.counts))


@kernel(reorder=True, allocates=False)
def _add_distances(points: Floats, mean: Floats, sd: Floats, ranks: Floats) -> None:
    for row in range(len(points)):
        total = 0.0
        for column in range(len(mean)):
            unit = sd[column] if sd[column] > 0 else 1.0
            total += ((points[row, column] - mean[column]) / unit + _OFF_CENTER) ** 2
        ranks[row] += total
