"""The loops that fill, unfold and sum matrices of distances.

A *condensed* matrix lists the pairs (0, 1), (0, 2), ... (1, 2), ..., as R and SciPy do.
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.distances import TILE_ROWS, tile_rows
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, filled, greater, lesser, load, store, where

# What is added up over the columns. SQUARES are rounded as R rounds them, so that distances tie
# exactly where R's do; FUSED ones are quicker, and must not be missing. SHARED counts the columns.
FUSED, SQUARES, ABSOLUTE, LARGEST, GOWER, SHARED = range(6)
_SQUARE_TILE = 64


class PairInputs(NamedTuple):
    points: Floats
    # The same again.
    panels: Floats
    term: int
    # Whether each pair's columns must be counted.
    has_gaps: bool
    takes_root: bool
    unit: float


@helper
def pair_offset(row: int, size: int) -> int:
    """The pair (row, later) stands at this offset plus `later` in a condensed matrix."""
    return (row * (2 * size - row - 3) >> 1) - 1


@kernel
def fill_distances(rows: PairInputs, first: int, last: int, condensed: bool, out: Floats) -> None:
    """From the rows `first` to `last`: to all later rows, into a whole condensed matrix, or else to
    every row, one after another. A run of points stays in the cache while those rows visit it.
    """
    size, width = rows.points.shape
    run = max(1, min(512, 32_768 // width) // DOUBLES) * DOUBLES
    sums, counts = np.empty((TILE_ROWS, run)), np.empty((TILE_ROWS, run))
    for run_start in range(first - first % DOUBLES if condensed else 0, size, run):
        stop = min(run_start + run, size)
        for top in range(first, min(last, stop - 1) if condensed else last, TILE_ROWS):
            begin = max(run_start, top - top % DOUBLES) if condensed else run_start
            _sum_terms(rows, rows.term, top, begin, stop, sums)
            if rows.has_gaps:
                _sum_terms(rows, integer(SHARED), top, begin, stop, counts)
            for row in range(top, min(top + TILE_ROWS, last)):
                start = max(begin, row + 1) if condensed else begin
                offset = pair_offset(row, size) if condensed else (row - first) * size
                own = sums[row - top, start - begin : stop - begin]
                if rows.has_gaps:
                    _make_up_for_gaps(rows, counts[row - top, start - begin :], own)
                _finish(rows, own, out[offset + start : offset + stop])


@helper(inline=False)
def _sum_terms(rows: PairInputs, term: int, top: int, begin: int, stop: int, out: Floats) -> None:
    """From a tile of rows to the points from `begin`, which starts a panel, to `stop`."""
    x, (i, j, k, m) = rows.points, tile_rows(top, len(rows.points))
    for start in range(begin, stop, DOUBLES):
        a = b = c = d = filled(0.0)
        for column in range(x.shape[1]):
            others = load(rows.panels, (index(start) // DOUBLES, column, 0))
            a, b = _plus(a, others - x[i, column], term), _plus(b, others - x[j, column], term)
            c, d = _plus(c, others - x[k, column], term), _plus(d, others - x[m, column], term)
        store(out, (0, start - begin), a)
        store(out, (1, start - begin), b)
        store(out, (2, start - begin), c)
        store(out, (3, start - begin), d)


@helper
def _plus(total: Any, gap: Any, term: int) -> Any:
    """`greater` gives its second argument where the first is NaN, so a missing gap adds nothing."""
    if term == FUSED:
        return total + gap * gap
    if term == SQUARES:
        return total + greater(gap * gap, 0.0)
    if term == SHARED:
        return total + where(gap >= -np.inf, filled(1.0), 0.0)
    size = greater(gap, greater(0.0 - gap, 0.0))
    if term == LARGEST:
        return greater(size, total)
    # Gower's numbers lie within 1 of each other, and the codes of different levels do not.
    return total + (lesser(size, 1.0) if term == GOWER else size)


@helper
def _make_up_for_gaps(rows: PairInputs, counts: Floats, sums: Floats) -> None:
    """As in R, a sum is scaled up for the columns that it lacks. None in common gives 0 / 0."""
    whole = 1.0 if rows.term >= LARGEST else float(rows.points.shape[1])
    most = 1.0 if rows.term == LARGEST else np.inf
    for place in range(len(sums)):
        sums[place] /= min(counts[place], most) / whole


@helper
def _finish(rows: PairInputs, sums: Floats, out: Floats) -> None:
    if rows.takes_root:
        for place in range(len(out)):
            out[place] = np.sqrt(sums[place]) * rows.unit
    else:
        again = rows.unit if rows.term <= SQUARES else 1.0
        for place in range(len(out)):
            out[place] = sums[place] * rows.unit * again


@kernel(allocates=False)
def compare_triangles(
    square: Floats, first: int, last: int
) -> tuple[float, int, int, float, float]:
    """In some rows, right of the diagonal: the entry most unlike its mirror image, as a difference,
    a row and a column; and the least and the greatest entry.
    """
    worst, worst_row, worst_column, least, most = 0.0, 0, 0, 0.0, 0.0
    for left in range(first, len(square), _SQUARE_TILE):
        for row in range(first, last):
            for column in range(max(left, row + 1), min(left + _SQUARE_TILE, len(square))):
                upper, lower = square[index(row), index(column)], square[index(column), index(row)]
                least, most = upper if upper < least else least, upper if upper > most else most
                if upper != lower and (upper == upper or lower == lower):
                    gap = abs(upper - lower) if upper == upper and lower == lower else np.inf
                    if gap > worst:
                        worst, worst_row, worst_column = gap, row, column
    return worst, worst_row, worst_column, least, most


@kernel(allocates=False)
def unfold(condensed: Floats, first: int, out: Floats) -> None:
    """Rows of the square matrix, from `first` on."""
    count, size = out.shape
    for earlier in range(first + count):
        offset = pair_offset(earlier, size)
        for row in range(max(first, earlier + 1), first + count):
            out[row - first, earlier] = condensed[offset + row]
    for row in range(first, first + count):
        later, target = condensed[pair_offset(row, size) + row + 1 :], out[row - first, row + 1 :]
        out[row - first, row] = 0.0
        for place in range(len(target)):
            target[place] = later[place]


@kernel(allocates=False)
def sum_by_cluster(distances: Floats, labels: Ints, sums: Floats) -> None:
    """Add each row's distances to its row of `sums`, which has a column per cluster."""
    # Rows take turns, so that no sum waits for the one before it.
    for other in range(len(labels)):
        label = index(labels[other])
        for row in range(len(distances)):
            sums[row, label] += distances[row, other]
