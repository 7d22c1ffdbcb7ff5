"""Linkage from a matrix of distances: the generic algorithm of Müllner (2011, "Modern
hierarchical, agglomerative clustering algorithms"), with the updates of Lance and Williams (1967).

A loop does the steps from `first` to `last`, and can resume. A merge is recorded as one row
from each of its two clusters, and a height.
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.cluster.distances.pair_kernels import pair_offset
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.intrinsics import index, integer, lowest_bit, prefetch
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, false_bits, largest, load

WARD, SINGLE, COMPLETE, AVERAGE, CENTROID, MCQUITTY, MEDIAN = range(7)
UNKNOWN = -1
TIED_AS_IN_R = 1_000
_AHEAD = 32
_EVERY_LANE = (1 << DOUBLES) - 1


class Merges(NamedTuple):
    left: Ints
    right: Ints
    heights: Floats


@helper
def first_least(lanes: Any, start: int, least: float, place: int) -> tuple[float, int]:
    """The least value so far and where it first stood, after the lanes from `start` on."""
    if false_bits(lanes < least) != np.uint64(_EVERY_LANE):
        least = 0.0 - largest(0.0 - lanes)
        place = start + lowest_bit(false_bits(lanes > least))
    return least, place


class LinkageState(NamedTuple):
    """A cluster goes by its first row. The float arrays have room for lanes past their ends."""

    condensed: Floats
    sizes: Floats
    # The clusters that remain, in order; and for each row 0 if it is one, or else infinity.
    remaining: Ints
    removed: Floats
    # The nearest later cluster and its distance; or UNKNOWN, and a bound from below.
    nearest: Ints
    bounds: Floats
    # Three rows to gather in.
    room: Floats


def unmerged(condensed: Floats, size: int) -> LinkageState:
    removed = np.zeros(size + DOUBLES)
    removed[size:] = np.inf
    nearest, bounds = np.full(size, UNKNOWN), np.full(size + DOUBLES, np.inf)
    return LinkageState(
        condensed, np.ones(size), np.arange(size), removed, nearest, bounds, np.zeros((3, size))
    )


@kernel(allocates=False)
def find_nearest(matrix: LinkageState, first: int, last: int) -> None:
    size = len(matrix.remaining)
    for row in range(first, last):
        least, nearest, offset = np.inf, integer(UNKNOWN), pair_offset(row, size)
        for start in range(row + 1, size, DOUBLES):
            distances = load(matrix.condensed, offset + start) + load(matrix.removed, start)
            least, nearest = first_least(distances, start, least, nearest)
        matrix.bounds[row], matrix.nearest[row] = least, nearest


@kernel(allocates=False)
def merge(matrix: LinkageState, method: int, first: int, last: int, merges: Merges) -> None:
    """Always the closest pair, and of equals the earliest, as in R (Müllner's generic method)."""
    size = len(matrix.remaining)
    # Under these methods a merge can make a new tie, so R's choice needs each nearest found at
    # once, and not when it is wanted. That can take cubic time.
    is_eager = size <= TIED_AS_IN_R and method in (SINGLE, CENTROID, MEDIAN)
    for step in range(first, last):
        while True:
            height, i = np.inf, integer(0)
            for start in range(0, size, DOUBLES):
                height, i = first_least(load(matrix.bounds, start), start, height, i)
            if matrix.nearest[i] != UNKNOWN:
                break
            find_nearest(matrix, i, i + 1)
        j = matrix.nearest[i]
        merges.left[step], merges.right[step], merges.heights[step] = i, j, height
        union = _Union(method, height, matrix.sizes[i], matrix.sizes[j])
        _join_later(matrix, union, i, j, _join_earlier(matrix, union, i, j), size - step)
        matrix.sizes[i] += matrix.sizes[j]
        matrix.removed[j] = matrix.bounds[j] = np.inf
        matrix.nearest[i] = UNKNOWN
        for row in range(0 if is_eager else i, j if is_eager else i + 1):
            if matrix.nearest[row] == UNKNOWN and not matrix.removed[row]:
                find_nearest(matrix, row, row + 1)


class _Union(NamedTuple):
    """Cluster i taking in the later cluster j."""

    method: int
    between: float
    size_i: float
    size_j: float


@helper
def _join_earlier(matrix: LinkageState, union: _Union, i: int, j: int) -> int:
    """Update the clusters before i, and return their number."""
    condensed, sizes, remaining, _, nearest, bounds, room = matrix
    size, count, to_i, to_j, their_sizes = len(remaining), 0, room[0], room[1], room[2]
    while remaining[index(count)] < i:
        k = remaining[index(count)]
        # Down a column, every entry is a miss of the cache.
        coming = pair_offset(min(remaining[index(min(count + _AHEAD, size - 1))], i), size)
        prefetch(condensed, coming + i)
        prefetch(condensed, coming + j)
        row, at = pair_offset(k, size), index(count)
        to_i[at], to_j[at] = condensed[index(row + i)], condensed[index(row + j)]
        their_sizes[at] = sizes[index(k)]
        count += 1
    _update(union, to_i[:count], to_j, their_sizes)
    for place in range(count):
        k = index(remaining[place])
        condensed[index(pair_offset(remaining[place], size) + i)] = to_i[place]
        if to_i[place] < bounds[k]:
            bounds[k], nearest[k] = to_i[place], i
        elif nearest[k] == i or nearest[k] == j:
            nearest[k] = UNKNOWN
    return count


@helper
def _join_later(
    matrix: LinkageState, union: _Union, i: int, j: int, place: int, count: int
) -> None:
    """Update the row of i, which stands at `place` among `count` clusters, and strike out j.

    Entries for removed clusters are updated too, to no effect, as that is quicker.
    """
    condensed, sizes, remaining, _, nearest, _, room = matrix
    size, to_j = len(remaining), room[1]
    place += 1
    while remaining[index(place)] < j:
        k = remaining[index(place)]
        coming = min(remaining[index(min(place + 2 * _AHEAD, size - 1))], j)
        prefetch(condensed, pair_offset(coming, size) + j)
        to_j[index(k)] = condensed[index(pair_offset(k, size) + j)]
        if nearest[index(k)] == j:
            nearest[index(k)] = UNKNOWN
        place += 1
    row_i, row_j = pair_offset(i, size), pair_offset(j, size)
    _update(union, condensed[row_i + i + 1 : row_i + j], to_j[i + 1 :], sizes[i + 1 :])
    _update(
        union, condensed[row_i + j + 1 : row_i + size], condensed[row_j + j + 1 :], sizes[j + 1 :]
    )
    later = remaining[place:count]
    for at in range(len(later) - 1):
        later[at] = later[at + 1]


@helper(inline=False)
def _update(union: _Union, to_i: Floats, to_j: Floats, sizes: Floats) -> None:
    """Turn distances to i into Lance and Williams' distances to the union."""
    method, between, i, j = union
    if SINGLE <= method <= COMPLETE:
        for at in range(len(to_i)):
            to_i[at] = to_i[at] if (to_i[at] > to_j[at]) == (method == COMPLETE) else to_j[at]
    elif method == WARD:
        for at in range(len(to_i)):
            k = sizes[at]
            to_i[at] = ((i + k) * to_i[at] + (j + k) * to_j[at] - k * between) / (i + j + k)
    else:
        # McQuitty's method is the average, and the median the centroid, of clusters of equal size.
        i, j = (1.0, 1.0) if method >= MCQUITTY else (i, j)
        inward = i * j * between / (i + j) if (method == CENTROID) | (method == MEDIAN) else 0.0
        for at in range(len(to_i)):
            to_i[at] = (i * to_i[at] + j * to_j[at] - inward) / (i + j)
