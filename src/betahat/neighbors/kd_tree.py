"""Search in a k-d tree (Friedman, Bentley and Finkel 1977), for points of few dimensions."""

from typing import Any, NamedTuple

import numpy as np

from betahat.neighbors.nearest import OTHER_LEVEL, Nearest, offer
from betahat.numerics.distances import run_distances
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.intrinsics import lowest_bit
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, false_bits, lane, load, where
from betahat.runtime.threads import parallel_map

LEAF_SIZE = 96
# Enough points to be worth a thread.
_BRANCH_SIZE = 32_768
# The fewest points that choose a node's cut.
_SAMPLE = 8
_QUERY_BITS = (1 << 31) - 1
# The columns of `KDTree.nodes`. A leaf's left child is 0, and a right child follows the left.
_START, _STOP, _LEFT, _COLUMN = range(4)


class KDTree(NamedTuple):
    """A node is a range of `order`. The points stay in their own units."""

    order: Ints
    nodes: Ints
    # Values up to the cut go left.
    cuts: Floats
    columns: Floats
    # For each node and column, the least and the greatest value.
    boxes: Floats
    depth: int
    # How many of the last columns are keys. A search gives them a scale of zero.
    keys: int


def build_tree(points: Floats, scale: Floats, keys: int) -> KDTree:
    """The top is split first, and each of its leaves then grows into a branch, on threads."""
    count, width = points.shape
    order, columns = np.arange(count), np.empty((width, count + DOUBLES))
    columns[:, count:] = 0
    top = _split(points, scale, order, 0, count, max(_BRANCH_SIZE, count // 64))
    stubs = np.flatnonzero(top.nodes[:, _LEFT] == 0)

    def grow_branch(stub: int) -> tuple[_Branch, Floats]:
        start, stop = top.nodes[stub, :2].tolist()
        branch = _split(points, scale, order, start, stop, LEAF_SIZE)
        boxes = np.empty((len(branch.nodes), width, 2))
        _fill_leaves(points, order, branch.nodes, columns, boxes)
        _enclose(branch.nodes, boxes)
        return branch, boxes

    branches, boxes = zip(*parallel_map(grow_branch, stubs.tolist()), strict=True)
    first = len(top.nodes)
    for stub, branch in zip(stubs, branches, strict=True):
        lefts = branch.nodes[:, _LEFT]
        lefts += first * (lefts > 0)
        top.nodes[stub], top.cuts[stub] = branch.nodes[0], branch.cuts[0]
        first += len(lefts)
    nodes, cuts, depths = zip(top, *branches, strict=True)
    all_boxes = np.concatenate([np.empty((len(top.nodes), width, 2)), *boxes])
    all_boxes[stubs] = [box[0] for box in boxes]
    _enclose(top.nodes, all_boxes)
    depth = top.depth + max(depths)
    return KDTree(
        order, np.concatenate(nodes), np.concatenate(cuts), columns, all_boxes, depth, keys
    )


class _Branch(NamedTuple):
    nodes: Ints
    cuts: Floats
    depth: int


def _split(points: Floats, scale: Floats, order: Ints, start: int, stop: int, size: int) -> _Branch:
    """Split a range of `order` until no leaf has more than `size` points, unless all are equal."""
    room, used, spare = 16 + 4 * (stop - start) // size, 0, np.empty(stop - start, dtype=np.int64)
    while not used:
        nodes, cuts = np.zeros((room, 4), dtype=np.int64), np.zeros(room)
        nodes[0, :2] = start, stop
        used, depth = _grow(points, scale, order, size, nodes, cuts, np.zeros_like(nodes), spare)
        room *= 4
    return _Branch(nodes[:used], cuts[:used], depth)


@kernel(allocates=False)
def _grow(
    points: Floats,
    scale: Floats,
    order: Ints,
    size: int,
    nodes: Ints,
    cuts: Floats,
    pending: Ints,
    spare: Ints,
) -> tuple[int, int]:
    """Depth first, which keeps points in the cache. Return the nodes (0 if too many) and depth."""
    used, waiting, deepest = 1, 1, 0
    while waiting:
        waiting -= 1
        node, depth = pending[waiting, 0], pending[waiting, 1]
        start, stop, deepest = nodes[node, _START], nodes[node, _STOP], max(deepest, depth)
        if stop - start <= size:
            continue
        if used + 2 > len(nodes):
            return 0, 0
        rows = order[start:stop]
        # A sample chooses the cut, unless its points are all equal.
        for step in (min(len(rows) // _SAMPLE, len(rows) // 64 + 8), 1):
            column, cut = _widest(points, scale, rows, step)
            if column >= 0:
                break
        if column < 0:
            continue
        middle = start + _partition(points, column, cut, rows, spare)
        nodes[node, _LEFT], nodes[node, _COLUMN], cuts[node] = used, column, cut
        nodes[used, _START], nodes[used, _STOP] = start, middle
        nodes[used + 1, _START], nodes[used + 1, _STOP] = middle, stop
        pending[waiting, 0], pending[waiting + 1, 0] = used + 1, used
        pending[waiting, 1] = pending[waiting + 1, 1] = depth + 1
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


@kernel(allocates=False)
def _fill_leaves(points: Floats, order: Ints, nodes: Ints, columns: Floats, boxes: Floats) -> None:
    for node in range(len(nodes)):
        if nodes[node, _LEFT]:
            continue
        for column in range(len(columns)):
            low, high = np.inf, -np.inf
            for position in range(np.uint64(nodes[node, _START]), np.uint64(nodes[node, _STOP])):
                value = columns[column, position] = points[np.uint64(order[position]), column]
                low, high = min(low, value), max(high, value)
            boxes[node, column, 0], boxes[node, column, 1] = low, high


@kernel(allocates=False)
def _enclose(nodes: Ints, boxes: Floats) -> None:
    """Give each node that has children the box around theirs."""
    for node in range(len(nodes) - 1, -1, -1):
        left = nodes[node, _LEFT]
        for column in range(boxes.shape[1] if left else 0):
            boxes[node, column, 0] = min(boxes[left, column, 0], boxes[left + 1, column, 0])
            boxes[node, column, 1] = max(boxes[left, column, 1], boxes[left + 1, column, 1])


def in_leaf_order(tree: KDTree, queries: Floats) -> Ints:
    """An order of the queries in which each finds in the cache what the one before it read."""
    keys = np.zeros(len(queries), dtype=np.int64)
    _locate(tree, queries, keys)
    keys.sort()
    return keys & _QUERY_BITS


@kernel(allocates=False)
def _locate(tree: KDTree, queries: Floats, keys: Ints) -> None:
    """A level at a time for many queries, so that their waits for memory overlap."""
    for first in range(0, len(queries), 256):
        stop, moving = min(first + 256, len(queries)), True
        while moving:
            moving = False
            for query in range(np.uint64(first), np.uint64(stop)):
                node = np.uint64(keys[query])
                left = tree.nodes[node, _LEFT]
                past = queries[query, np.uint64(tree.nodes[node, _COLUMN])] > tree.cuts[node]
                keys[query] = left + past if left else np.int64(node)
                moving |= left > 0
        for query in range(first, stop):
            keys[query] = tree.nodes[keys[query], _START] * (_QUERY_BITS + 1) + query


@helper(reorder=True)
def _box_distance(
    tree: KDTree, node: np.uint64, queries: Floats, query: np.uint64, scale: Floats
) -> float:
    total, boxes = 0.0, tree.boxes
    for column in range(len(scale)):
        value = queries[query, column]
        gap = max(boxes[node, column, 0] - value, value - boxes[node, column, 1], 0.0)
        total += (gap * scale[column]) ** 2
    for key in range(len(scale) - tree.keys, len(scale)):
        if not boxes[node, key, 0] <= queries[query, key] <= boxes[node, key, 1]:
            total += OTHER_LEVEL
    return total


def search_tree(tree: KDTree, queries: Floats, scales: Floats, nearest: Nearest) -> int:
    """`scales` has one row, or one for each query. Return how many leaves were opened."""
    pending, gaps = np.empty(tree.depth + 1, dtype=np.int64), np.empty(tree.depth + 1)
    return _search(tree, queries, scales, nearest, pending, gaps)


@kernel(allocates=False)
def _search(
    tree: KDTree, queries: Floats, scales: Floats, nearest: Nearest, pending: Ints, gaps: Floats
) -> int:
    """Descend to the query's side of each cut. The other side waits, with its distance."""
    nodes, opened, one = tree.nodes, 0, np.uint64(1)
    for position in range(len(queries)):
        query, scale = np.uint64(position), scales[min(position, len(scales) - 1)]
        pending[0], gaps[0], waiting, bound = 0, 0.0, one, np.inf
        while waiting:
            waiting -= one
            node = np.uint64(pending[waiting])
            if gaps[waiting] > bound:
                continue
            if _box_distance(tree, node, queries, query, scale) > bound:
                continue
            while nodes[node, _LEFT]:
                left, column = nodes[node, _LEFT], np.uint64(nodes[node, _COLUMN])
                past = queries[query, column] - tree.cuts[node]
                pending[waiting], gaps[waiting] = left + (past <= 0), (past * scale[column]) ** 2
                node, waiting = np.uint64(left + (past > 0)), waiting + one
            opened += 1
            stop = nodes[node, _STOP]
            for start in range(nodes[node, _START], stop, DOUBLES):
                distances = run_distances(queries, position, tree.columns, start, scale)
                for key in range(len(scale) - tree.keys, len(scale)):
                    apart = load(tree.columns, (key, start)) - queries[query, key]
                    distances = where(apart * apart > 0.0, distances + OTHER_LEVEL, distances)
                bound = _offer_run(nearest, query, distances, tree.order[start:stop], bound)
    return opened


@helper
def _offer_run(
    nearest: Nearest, query: np.uint64, distances: Any, points: Ints, bound: float
) -> float:
    """Offer those of some points that are within `bound`. Return the new bound."""
    near = false_bits(distances > bound)
    while near:
        place = lowest_bit(near)
        near &= near - np.uint64(1)
        if place < len(points):
            bound = offer(nearest, query, lane(distances, place), points[place])
    return bound
