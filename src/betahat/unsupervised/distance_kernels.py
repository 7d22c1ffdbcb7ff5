"""The loops that fill, unfold and sum matrices of distances.

A *condensed* matrix lists the pairs (0, 1), (0, 2), ... (1, 2), ..., as R and SciPy do.
"""

import numpy as np

from betahat.neighbors.distances import squared_distances_to
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import helper, kernel

EUCLIDEAN, SQUARED, MANHATTAN, MAXIMUM, GOWER = range(5)


@helper
def pair_offset(row: int, size: int) -> int:
    """The pair (row, later) stands at this offset plus `later` in a condensed matrix."""
    return (row * (2 * size - row - 3) >> 1) - 1


@kernel
def fill_distances(
    columns: Floats,
    metric: int,
    has_gaps: bool,
    first: int,
    last: int,
    condensed: bool,
    out: Floats,
) -> None:
    """From the rows `first` to `last`: to all later rows, into a whole condensed matrix, or else to
    every row, one after another. A run of points stays in the cache while those rows visit it.
    """
    width, size = columns.shape
    run = max(128, min(1024, 32_768 // width))
    point, counts = np.empty(width), np.empty(run)
    for begin in range(first + 1 if condensed else 0, size, run):
        stop = min(begin + run, size)
        for row in range(first, min(last, stop - 1) if condensed else last):
            start = max(begin, row + 1) if condensed else begin
            offset = pair_offset(row, size) if condensed else (row - first) * size
            target = out[offset + start : offset + stop]
            for column in range(width):
                point[column] = columns[column, row]
            if metric <= SQUARED and not has_gaps:
                squared_distances_to(point, columns, start, target)
            else:
                _observed_distances(point, columns, start, metric, counts, target)
            if metric == EUCLIDEAN:
                for place in range(len(target)):
                    target[place] = np.sqrt(target[place])


@helper
def _observed_distances(
    point: Floats, columns: Floats, start: int, metric: int, counts: Floats, out: Floats
) -> None:
    """Over the columns that both rows have. As in R, a sum is scaled up for the others."""
    # Gower's numbers lie within 1 of each other, and the codes of different levels do not.
    ceiling = 1.0 if metric == GOWER else np.inf
    for place in range(len(out)):
        out[place] = counts[place] = 0.0
    for column in range(len(point)):
        values, own = columns[column, start:], point[column]
        for place in range(len(out)):
            gap = abs(values[place] - own)
            seen = gap == gap
            gap = (gap if gap < ceiling else ceiling) if seen else 0.0
            total, term = out[place], gap * gap if metric <= SQUARED else gap
            out[place] = (term if term > total else total) if metric == MAXIMUM else total + term
            counts[place] += 1.0 if seen else 0.0
    whole = 1.0 if metric == GOWER else float(len(point))
    for place in range(len(out)):
        # No column in common gives 0 / 0.
        out[place] /= min(counts[place], 1.0) if metric == MAXIMUM else counts[place] / whole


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
        label = np.uint64(labels[other])
        for row in range(len(distances)):
            sums[row, label] += distances[row, other]
