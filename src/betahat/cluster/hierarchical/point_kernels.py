"""Linkage from the points themselves, in linear memory.

Single linkage is Prim's minimum spanning tree (Gower and Ross 1969), and Ward's (1963) is found by
nearest-neighbour chains (Murtagh 1983).
"""

from typing import NamedTuple

import numpy as np

from betahat.cluster.hierarchical.matrix_kernels import Merges, first_least
from betahat.numerics.distances import run_distances
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.intrinsics import integer
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, load, store, where


class ActivePoints(NamedTuple):
    """The points that remain, packed into the first slots. Slots past them are at infinity."""

    columns: Floats
    # One point, as a row.
    point: Floats
    # A number for each slot: see each method.
    values: Floats
    row_at: Ints
    slot_of: Ints


@helper
def _take_point(active: ActivePoints, slot: int) -> None:
    for column in range(len(active.columns)):
        active.point[0, column] = active.columns[column, slot]


@helper
def _remove(active: ActivePoints, slot: int, last: int) -> None:
    for column in range(len(active.columns)):
        active.columns[column, slot] = active.columns[column, last]
    active.values[slot], active.row_at[slot] = active.values[last], active.row_at[last]
    active.slot_of[active.row_at[slot]] = slot
    active.columns[0, last] = np.inf


@kernel(allocates=False)
def merge_single(active: ActivePoints, first: int, last: int, merges: Merges) -> None:
    """Prim's spanning tree, in squared distances. `values` holds each point's to the tree.

    Joining each point to the one before it, and not to its true neighbour, gives the same clusters.
    """
    for step in range(first, last):
        row, count = merges.right[step - 1] if step else 0, len(active.row_at) - step - 1
        _take_point(active, active.slot_of[row])
        _remove(active, active.slot_of[row], count)
        active.values[count] = least = np.inf
        nearest = integer(0)
        for start in range(0, count, DOUBLES):
            new = run_distances(active.point, 0, active.columns, start)
            old = load(active.values, start)
            distances = where(new < old, new, old)
            store(active.values, start, distances)
            least, nearest = first_least(distances, start, least, nearest)
        merges.left[step], merges.right[step] = row, active.row_at[nearest]
        merges.heights[step] = least


class NeighborChain(NamedTuple):
    """Clusters of which each is the nearest to the one before."""

    rows: Ints
    # By row: the cost of joining the cluster before it, or NaN if it is not in the chain.
    costs: Floats
    # By row: the height at which the cluster was made.
    heights: Floats


@kernel(allocates=False)
def merge_ward(
    active: ActivePoints, chain: NeighborChain, depth: int, first: int, last: int, merges: Merges
) -> int:
    """Nearest-neighbour chains among the means, in squared heights. Returns the chain's length.

    `values` holds one over each cluster's size.
    """
    for step in range(first, last):
        count = len(active.row_at) - step
        row, cost = active.row_at[0], np.inf
        while True:
            if depth:
                top = chain.rows[depth - 1]
                cost, row = _nearest_mean(active, active.slot_of[top], count)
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
        _pool_means(active, active.slot_of[kept], active.slot_of[taken])
        _remove(active, active.slot_of[taken], count - 1)
    return depth


@helper
def _nearest_mean(active: ActivePoints, slot: int, count: int) -> tuple[float, int]:
    """The least rise in the sum of squares from joining another cluster, and which that is."""
    _take_point(active, slot)
    active.columns[0, slot], own, least, nearest = np.inf, active.values[slot], np.inf, integer(0)
    for start in range(0, count, DOUBLES):
        distances = run_distances(active.point, 0, active.columns, start)
        costs = distances / (load(active.values, start) + own)
        least, nearest = first_least(costs, start, least, nearest)
    active.columns[0, slot] = active.point[0, 0]
    return least, active.row_at[nearest]


@helper
def _pool_means(active: ActivePoints, kept: int, taken: int) -> None:
    own, other = np.rint(1 / active.values[kept]), np.rint(1 / active.values[taken])
    for column in range(len(active.columns)):
        gap = active.columns[column, taken] - active.columns[column, kept]
        active.columns[column, kept] += gap * (other / (own + other))
    active.values[kept] = 1 / (own + other)
