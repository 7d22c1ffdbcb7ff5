"""The loops that merge clusters. Each does the steps from `first` to `last`, and can resume.

A merge is recorded as one row from each of its two clusters, and a height.
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.neighbors.distances import run_distances
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.intrinsics import lowest_bit, prefetch
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, false_bits, largest, load, store, where
from betahat.unsupervised.distance_kernels import pair_offset

WARD, SINGLE, COMPLETE, AVERAGE, MCQUITTY, MEDIAN, CENTROID = range(7)
UNKNOWN = -1
_AHEAD = 32
_EVERY_LANE = (1 << DOUBLES) - 1
# Numba would compile a helper once more for each literal that it is handed.
_int64: Any = np.int64


class Merges(NamedTuple):
    left: Ints
    right: Ints
    heights: Floats


@helper
def _first_least(lanes: Any, start: int, least: float, place: int) -> tuple[float, int]:
    """The least value so far and where it first stood, after the lanes from `start` on."""
    if false_bits(lanes < least) != np.uint64(_EVERY_LANE):
        least = 0.0 - largest(0.0 - lanes)
        place = start + lowest_bit(false_bits(lanes > least))
    return least, place


class Matrix(NamedTuple):
    """A cluster goes by its first row. The float arrays have room for lanes past their ends."""

    condensed: Floats
    sizes: Floats
    # The clusters that remain, in order; and for each row 0 if it is one, or else infinity.
    alive: Ints
    gone: Floats
    # The nearest later cluster and its distance; or UNKNOWN, and a bound from below.
    nearest: Ints
    bounds: Floats


@kernel(allocates=False)
def merge_by_matrix(matrix: Matrix, method: int, first: int, last: int, merges: Merges) -> None:
    """Always the closest pair, and of equals the earliest, as in R (Müllner's generic method)."""
    size = len(matrix.alive)
    for step in range(first, last):
        while True:
            height, i = np.inf, _int64(0)
            for start in range(0, size, DOUBLES):
                height, i = _first_least(load(matrix.bounds, start), start, height, i)
            if matrix.nearest[i] != UNKNOWN:
                break
            _find_nearest(matrix, i)
        j = matrix.nearest[i]
        merges.left[step], merges.right[step], merges.heights[step] = i, j, height
        _join(matrix, method, i, j, height, size - step)


@helper
def _find_nearest(matrix: Matrix, row: int) -> None:
    size, least, nearest = len(matrix.alive), np.inf, _int64(UNKNOWN)
    offset = pair_offset(row, size)
    for start in range(row + 1, size, DOUBLES):
        distances = load(matrix.condensed, offset + start) + load(matrix.gone, start)
        least, nearest = _first_least(distances, start, least, nearest)
    matrix.bounds[row], matrix.nearest[row] = least, nearest


@helper
def _join(matrix: Matrix, method: int, i: int, j: int, between: float, count: int) -> None:
    """Cluster i takes in the later cluster j."""
    condensed, sizes, alive, gone, nearest, bounds = matrix
    size, size_i, size_j, kept = len(alive), sizes[i], sizes[j], 0
    row_i, row_j = pair_offset(i, size), pair_offset(j, size)
    for place in range(count):
        # Down a column, every entry is a miss of the cache.
        coming = alive[np.uint64(min(place + _AHEAD, count - 1))]
        if coming < j:
            prefetch(condensed, pair_offset(coming, size) + j)
            prefetch(condensed, pair_offset(coming, size) + i if coming < i else row_i + coming)
        k = alive[np.uint64(place)]
        alive[np.uint64(kept)] = k
        kept += k != j
        if k == i or k == j:  # noqa: SIM109
            continue
        row_k, other = pair_offset(k, size), np.uint64(k)
        to_i = np.uint64(row_k + i if k < i else row_i + k)
        to_j = np.uint64(row_k + j if k < j else row_j + k)
        condensed[to_i] = distance = _updated(
            method, condensed[to_i], condensed[to_j], between, size_i, size_j, sizes[other]
        )
        if k < i and distance < bounds[other]:
            bounds[other], nearest[other] = distance, i
        elif nearest[other] == i or nearest[other] == j:
            nearest[other] = UNKNOWN
    sizes[i] += size_j
    gone[j] = bounds[j] = np.inf
    _find_nearest(matrix, i)


@helper
def _updated(
    method: int, to_i: float, to_j: float, between: float, i: float, j: float, k: float
) -> float:
    """Lance and Williams' distance from a cluster of size k to the union of sizes i and j."""
    if method == COMPLETE:
        return to_i if to_i > to_j else to_j
    if method == SINGLE:
        return to_i if to_i < to_j else to_j
    if method == AVERAGE:
        return (i * to_i + j * to_j) / (i + j)
    if method == WARD:
        return ((i + k) * to_i + (j + k) * to_j - k * between) / (i + j + k)
    if method == MCQUITTY:
        return (to_i + to_j) / 2
    if method == MEDIAN:
        return (to_i + to_j - between / 2) / 2
    return (i * to_i + j * to_j - i * j * between / (i + j)) / (i + j)


class Cloud(NamedTuple):
    """The points that remain, packed into the first slots. Slots past them are at infinity."""

    columns: Floats
    # One point, as a row.
    point: Floats
    # A number for each slot: see each method.
    values: Floats
    row_at: Ints
    slot_of: Ints


@helper
def _take_point(cloud: Cloud, slot: int) -> None:
    for column in range(len(cloud.columns)):
        cloud.point[0, column] = cloud.columns[column, slot]


@helper
def _remove(cloud: Cloud, slot: int, last: int) -> None:
    for column in range(len(cloud.columns)):
        cloud.columns[column, slot] = cloud.columns[column, last]
    cloud.values[slot], cloud.row_at[slot] = cloud.values[last], cloud.row_at[last]
    cloud.slot_of[cloud.row_at[slot]] = slot
    cloud.columns[0, last] = np.inf


@kernel(allocates=False)
def merge_single(cloud: Cloud, first: int, last: int, merges: Merges) -> None:
    """Prim's spanning tree, in squared distances. `values` holds each point's to the tree.

    Joining each point to the one before it, and not to its true neighbour, gives the same clusters.
    """
    for step in range(first, last):
        row, count = merges.right[step - 1] if step else 0, len(cloud.row_at) - step - 1
        _take_point(cloud, cloud.slot_of[row])
        _remove(cloud, cloud.slot_of[row], count)
        cloud.values[count] = least = np.inf
        nearest = _int64(0)
        for start in range(0, count, DOUBLES):
            new, old = (
                run_distances(cloud.point, 0, cloud.columns, start),
                load(cloud.values, start),
            )
            distances = where(new < old, new, old)
            store(cloud.values, start, distances)
            least, nearest = _first_least(distances, start, least, nearest)
        merges.left[step], merges.right[step] = row, cloud.row_at[nearest]
        merges.heights[step] = least


class Chain(NamedTuple):
    """Clusters of which each is the nearest to the one before."""

    rows: Ints
    # By row: the cost of joining the cluster before it, or NaN if it is not in the chain.
    costs: Floats
    # By row: the height at which the cluster was made.
    heights: Floats


@kernel(allocates=False)
def merge_ward(
    cloud: Cloud, chain: Chain, depth: int, first: int, last: int, merges: Merges
) -> int:
    """Nearest-neighbour chains among the means, in squared heights. Returns the chain's length.

    `values` holds one over each cluster's size.
    """
    for step in range(first, last):
        count = len(cloud.row_at) - step
        row, cost = cloud.row_at[0], np.inf
        while True:
            if depth:
                top = chain.rows[depth - 1]
                cost, row = _nearest_mean(cloud, cloud.slot_of[top], count)
                if not (cost < chain.costs[top] and np.isnan(chain.costs[row])):
                    break
            chain.rows[depth], chain.costs[row] = row, cost
            depth += 1
        depth -= 2
        kept, taken = chain.rows[depth], chain.rows[depth + 1]
        # Rounding must not put a merge below those that made its parts.
        height = max(2 * chain.costs[taken], max(chain.heights[kept], chain.heights[taken]))
        merges.left[step], merges.right[step], merges.heights[step] = kept, taken, height
        chain.heights[kept], chain.costs[kept] = height, np.nan
        _pool_means(cloud, cloud.slot_of[kept], cloud.slot_of[taken])
        _remove(cloud, cloud.slot_of[taken], count - 1)
    return depth


@helper
def _nearest_mean(cloud: Cloud, slot: int, count: int) -> tuple[float, int]:
    """The least rise in the sum of squares from joining another cluster, and which that is."""
    _take_point(cloud, slot)
    cloud.columns[0, slot], own, least, nearest = np.inf, cloud.values[slot], np.inf, _int64(0)
    for start in range(0, count, DOUBLES):
        distances = run_distances(cloud.point, 0, cloud.columns, start)
        costs = distances / (load(cloud.values, start) + own)
        least, nearest = _first_least(costs, start, least, nearest)
    cloud.columns[0, slot] = cloud.point[0, 0]
    return least, cloud.row_at[nearest]


@helper
def _pool_means(cloud: Cloud, kept: int, taken: int) -> None:
    own, other = np.rint(1 / cloud.values[kept]), np.rint(1 / cloud.values[taken])
    for column in range(len(cloud.columns)):
        gap = cloud.columns[column, taken] - cloud.columns[column, kept]
        cloud.columns[column, kept] += gap * (other / (own + other))
    cloud.values[kept] = 1 / (own + other)


@kernel(allocates=False)
def number_merges(merges: Merges, parents: Ints, linkage: Floats) -> None:
    """SciPy's format, in which merge m makes cluster n + m. `parents` starts as 0, 1, 2, ..."""
    size = len(linkage) + 1
    for step in range(size - 1):
        one, other = _root(parents, merges.left[step]), _root(parents, merges.right[step])
        parents[one] = parents[other] = size + step
        linkage[step, 0], linkage[step, 1] = min(one, other), max(one, other)
        linkage[step, 2] = merges.heights[step]
        linkage[step, 3] = _leaves(linkage, one) + _leaves(linkage, other)


@helper
def _root(parents: Ints, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@helper
def _leaves(linkage: Floats, node: int) -> int:
    return 1 if node <= len(linkage) else int(linkage[node - len(linkage) - 1, 3])


@kernel(allocates=False)
def arrange(linkage: Floats, starts: Ints, joins: Ints) -> None:
    """Where each node's leaves start, and the merge that joins each leaf to the next."""
    size = len(linkage) + 1
    starts[2 * size - 2] = 0
    for step in range(size - 2, -1, -1):
        left, right = int(linkage[step, 0]), int(linkage[step, 1])
        starts[left] = starts[size + step]
        starts[right] = starts[left] + _leaves(linkage, left)
        joins[starts[right] - 1] = step


@kernel(allocates=False)
def fill_cophenetic(
    linkage: Floats, order: Ints, joins: Ints, first: int, last: int, condensed: Floats
) -> None:
    """Two leaves meet at the latest of the merges that stand between them."""
    size = len(order)
    for place in range(first, last):
        row = order[place]
        offset = pair_offset(row, size)
        for direction in (-1, 1):
            other, latest = place + direction, 0
            while 0 <= other < size:
                latest = max(latest, joins[other - (direction > 0)])
                if order[other] > row:
                    condensed[offset + order[other]] = linkage[latest, 2]
                other += direction
