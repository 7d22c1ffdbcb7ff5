"""The loops that merge clusters of points, with no matrix. See `linkage_kernels`."""

from typing import NamedTuple

import numpy as np

from betahat.cluster.hierarchical.matrix_kernels import Merges, first_least
from betahat.numerics.distances import run_distances
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.intrinsics import integer
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, load, store, where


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
        nearest = integer(0)
        for start in range(0, count, DOUBLES):
            new, old = (
                run_distances(cloud.point, 0, cloud.columns, start),
                load(cloud.values, start),
            )
            distances = where(new < old, new, old)
            store(cloud.values, start, distances)
            least, nearest = first_least(distances, start, least, nearest)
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
    cloud.columns[0, slot], own, least, nearest = np.inf, cloud.values[slot], np.inf, integer(0)
    for start in range(0, count, DOUBLES):
        distances = run_distances(cloud.point, 0, cloud.columns, start)
        costs = distances / (load(cloud.values, start) + own)
        least, nearest = first_least(costs, start, least, nearest)
    cloud.columns[0, slot] = cloud.point[0, 0]
    return least, cloud.row_at[nearest]


@helper
def _pool_means(cloud: Cloud, kept: int, taken: int) -> None:
    own, other = np.rint(1 / cloud.values[kept]), np.rint(1 / cloud.values[taken])
    for column in range(len(cloud.columns)):
        gap = cloud.columns[column, taken] - cloud.columns[column, kept]
        cloud.columns[column, kept] += gap * (other / (own + other))
    cloud.values[kept] = 1 / (own + other)
