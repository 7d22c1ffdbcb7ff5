"""Search in a k-d tree, for points that spread in few directions."""

from typing import NamedTuple

import numpy as np

from betahat.neighbors.distances import by_column, run_distances
from betahat.neighbors.lanes import DOUBLES, false_bits, lowest_bit, store
from betahat.neighbors.nearest import Nearest, offer
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import helper, kernel

LEAF_SIZE = 32
# The points that choose a node's cut.
_SAMPLE = 8
# The columns of `Tree.nodes`. A leaf's left child is 0, and a right child follows the left.
_START, _STOP, _LEFT, _COLUMN = range(4)


class Tree(NamedTuple):
    """A node is a range of `order`. The points stay in their own units."""

    order: Ints
    nodes: Ints
    # Values up to the cut go left.
    cuts: Floats
    columns: Floats
    # For each node and column, the least and the greatest value.
    boxes: Floats
    depth: int


def build_tree(points: Floats, scale: Floats) -> Tree:
    count = len(points)
    # Room for the worst case. What is never written takes no memory.
    order, nodes = np.arange(count), np.empty((2 * count, 4), dtype=np.int64)
    cuts, spare = np.empty(2 * count), np.empty((3, count), dtype=np.int64)
    used, depth = _grow(points, scale, order, nodes, cuts, spare)
    columns, boxes = by_column(points, order), np.empty((used, points.shape[1], 2))
    _enclose(columns, nodes, boxes)
    return Tree(order, nodes[:used], cuts[:used], columns, boxes, depth)


@kernel(allocates=False)
def _grow(
    points: Floats, scale: Floats, order: Ints, nodes: Ints, cuts: Floats, spare: Ints
) -> tuple[int, int]:
    """Split depth first, so that a subtree's points stay in the cache. Return nodes and depth."""
    pending, depths, right = spare[0], spare[1], spare[2]
    nodes[0, _START], nodes[0, _STOP], pending[0], depths[0] = 0, len(order), 0, 0
    used, waiting, deepest = 1, 1, 0
    while waiting:
        waiting -= 1
        node, depth = pending[waiting], depths[waiting]
        start, stop = nodes[node, _START], nodes[node, _STOP]
        nodes[node, _LEFT], deepest = 0, max(deepest, depth)
        if stop - start <= LEAF_SIZE:
            continue
        rows = order[start:stop]
        column, cut = _widest(points, scale, rows, min(len(rows) // _SAMPLE, len(rows) // 64 + 4))
        if column < 0:
            column, cut = _widest(points, scale, rows, min(len(rows), 1))
        if column < 0:
            continue
        middle = start + _partition(points, column, cut, rows, right)
        nodes[node, _LEFT], nodes[node, _COLUMN], cuts[node] = used, column, cut
        nodes[used, _START], nodes[used, _STOP] = start, middle
        nodes[used + 1, _START], nodes[used + 1, _STOP] = middle, stop
        pending[waiting], pending[waiting + 1] = used + 1, used
        depths[waiting] = depths[waiting + 1] = depth + 1
        used, waiting = used + 2, waiting + 2
    return used, deepest


@helper(inline=False)
def _widest(points: Floats, scale: Floats, rows: Ints, step: int) -> tuple[int, float]:
    """Among every `step`-th row, the column of widest range and a cut at its mean; or -1."""
    widest, chosen, cut = 0.0, -1, 0.0
    count = (len(rows) + step - 1) // step
    for column in range(points.shape[1]):
        low, high, total = np.inf, -np.inf, 0.0
        for sample in range(count):
            value = points[np.uint64(rows[np.uint64(sample * step)]), column]
            low, high, total = min(low, value), max(high, value), total + value
        if (high - low) * scale[column] > widest:
            widest, chosen, mean = (high - low) * scale[column], column, total / count
            cut = mean if low <= mean < high else low
    return chosen, cut


@helper(inline=False)
def _partition(points: Floats, column: int, cut: float, rows: Ints, right: Ints) -> int:
    """Without a branch, and keeping each side's order, so that memory is read forwards."""
    lefts = rights = np.uint64(0)
    for position in range(len(rows)):
        row = rows[position]
        rows[lefts] = right[rights] = row
        goes_left = points[np.uint64(row), np.uint64(column)] <= cut
        lefts += np.uint64(goes_left)
        rights += np.uint64(not goes_left)
    for moved in range(rights):
        rows[lefts + moved] = right[moved]
    return int(lefts)


@kernel
def _enclose(columns: Floats, nodes: Ints, boxes: Floats) -> None:
    for node in range(len(boxes) - 1, -1, -1):
        left = nodes[node, _LEFT]
        for column in range(len(columns)):
            low, high = np.inf, -np.inf
            if left:
                low = min(boxes[left, column, 0], boxes[left + 1, column, 0])
                high = max(boxes[left, column, 1], boxes[left + 1, column, 1])
            else:
                for position in range(nodes[node, _START], nodes[node, _STOP]):
                    value = columns[column, np.uint64(position)]
                    low, high = min(low, value), max(high, value)
            boxes[node, column, 0], boxes[node, column, 1] = low, high


@helper(reorder=True)
def _box_distance(
    boxes: Floats, node: np.uint64, queries: Floats, query: np.uint64, scale: Floats
) -> float:
    total = 0.0
    for column in range(len(scale)):
        value = queries[query, column]
        gap = max(boxes[node, column, 0] - value, value - boxes[node, column, 1], 0.0)
        total += (gap * scale[column]) ** 2
    return total


@kernel
def search_tree(tree: Tree, queries: Floats, scales: Floats, nearest: Nearest) -> int:
    """`scales` has one row, or one for each query. Return how many leaves were opened."""
    nodes, opened, one = tree.nodes, 0, np.uint64(1)
    pending, gaps = np.empty(tree.depth + 1, dtype=np.int64), np.empty(tree.depth + 1)
    distances = np.empty(DOUBLES)
    for position in range(len(queries)):
        query, scale = np.uint64(position), scales[min(position, len(scales) - 1)]
        pending[0], gaps[0], waiting, bound = 0, 0.0, one, np.inf
        while waiting:
            waiting -= one
            node = np.uint64(pending[waiting])
            if gaps[waiting] > bound:
                continue
            if _box_distance(tree.boxes, node, queries, query, scale) > bound:
                continue
            while nodes[node, _LEFT]:
                left, column = nodes[node, _LEFT], np.uint64(nodes[node, _COLUMN])
                past = queries[query, column] - tree.cuts[node]
                pending[waiting], gaps[waiting] = left + (past <= 0), (past * scale[column]) ** 2
                node, waiting = np.uint64(left + (past > 0)), waiting + one
            opened += 1
            stop = nodes[node, _STOP]
            for start in range(nodes[node, _START], stop, DOUBLES):
                lanes = run_distances(queries, position, tree.columns, start, scale)
                store(distances, 0, lanes)
                near = false_bits(lanes > bound)
                near &= (one << np.uint64(min(stop - start, DOUBLES))) - one
                while near:
                    place = lowest_bit(near)
                    near &= near - one
                    if distances[place] <= bound:
                        point = tree.order[np.uint64(start) + place]
                        bound = offer(nearest, query, distances[place], point)
    return opened
