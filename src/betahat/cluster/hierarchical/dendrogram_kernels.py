"""The loops that build a tree in SciPy's format from merges, and that read one."""

import numpy as np

from betahat.cluster.distances.pair_kernels import pair_offset
from betahat.cluster.hierarchical.matrix_kernels import Merges
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.intrinsics import index
from betahat.runtime.kernel import helper, kernel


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


@kernel
def fill_cophenetic(
    merge_heights: Floats, order: Ints, joins: Ints, first: int, last: int, condensed: Floats
) -> None:
    """Two leaves meet at the latest of the merges that stand between them.

    From one leaf to the next, that changes only within the merge that joins the two.
    """
    size = len(order)
    heights = np.empty(size)
    for place in range(first, last):
        within = joins[place - 1] if place > first else size
        for direction in (-1, 1):
            other, latest = place + direction, 0
            while 0 <= other < size:
                latest = max(latest, joins[index(other - (direction > 0))])
                if latest > within:
                    break
                heights[index(order[index(other)])] = merge_heights[index(latest)]
                other += direction
        row = order[place]
        later, target = heights[row + 1 :], condensed[pair_offset(row, size) + row + 1 :]
        for other in range(len(later)):
            target[other] = later[other]
