"""The predictor: sending rows down trees.

A tile of rows goes through one tree at a time, without branches, so that the processor has many
rows in flight and no wrong guesses to undo. For a small tree, it is quicker to test every row at
every split with vector instructions than to follow each row's own path.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from betahat.data.factor import Column
from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.threads import parallel_map, row_ranges, thread_count
from betahat.trees.binned_routing import LEAST_ROWS, BinnedTrees
from betahat.trees.features import stack
from betahat.trees.nodes import FEATURE_SHIFT, NOMINAL, Ensemble, Nodes, has_bit, one_tree

Result = TypeVar("Result")

_BLOCK_VALUES = 1 << 20
_BLOCK_VISITS = 1 << 20
_VISITS_WORTH_THREADS = 40_000
_LEAST_TILE, _MOST_TILE = 256, 8192
# In processor cycles, about: one row's walk; and in a sweep, a node before any of its rows.
_WALK_COST, _NODE_COST = 40, 4
_ROWS_PER_CYCLE, _CYCLES_PER_NOMINAL_ROW = 16, 2
_STEPS_BETWEEN_DROPS = 4
# The lines of the scratch space: the rows of a tile that are to be routed, and by row its leaf;
# during a walk, the rows still on their way, and where each is.
_LISTED, _LEAVES, _WALKING, _PLACES = range(4)
_NOTHING_SKIPPED = np.zeros((0, 0), dtype=np.uint8)


class Block(NamedTuple):
    """Rows to route. If any value is missing, each feature has two lines: one with NaN, which fails
    every threshold, and one with infinity, which passes them all. A split's code picks its line.
    """

    lines: Floats
    # Turns a split's code into its line.
    shift: int

    def of_features(self, first: int, stop: int) -> Floats:
        each = 1 + (self.shift < FEATURE_SHIFT)
        return self.lines[each * first : each * stop]


def as_block(stacked: Floats) -> Block:
    if not stacked.size:
        return Block(np.zeros((1, stacked.shape[1])), FEATURE_SHIFT)
    if not np.isnan(stacked.max()):
        return Block(stacked, FEATURE_SHIFT)
    lines = np.repeat(stacked, 2, axis=0)
    np.fmin(stacked, np.inf, out=lines[1::2])
    return Block(lines, FEATURE_SHIFT - 1)


def map_blocks(
    work: Callable[[Block, slice], Result], columns: Sequence[Column], height: int, trees: int
) -> list[Result]:
    """Call `work` with each block of rows and its range, in parallel."""
    size = min(_BLOCK_VALUES // max(len(columns), 1), _BLOCK_VISITS // max(trees, 1), _MOST_TILE)
    if height * trees > _VISITS_WORTH_THREADS:
        size = min(size, -(-height // thread_count()))

    def on_range(bounds: tuple[int, int]) -> Result:
        rows = slice(*bounds)
        return work(as_block(stack(columns, rows, rows.stop - rows.start)), rows)

    return parallel_map(on_range, row_ranges(height, max(size, _LEAST_TILE // 2)))


def sum_trees(
    ensemble: Ensemble,
    columns: Sequence[Column],
    height: int,
    *,
    outputs: int = 1,
    skipped: Array = _NOTHING_SKIPPED,
) -> Floats:
    """Each row's sum of leaf values, or of class shares; see `add_trees`."""
    has_many_rows = height >= LEAST_ROWS and not len(skipped)
    if has_many_rows and (binned := BinnedTrees.of(ensemble, columns)):
        return binned.totals(columns, height, outputs)
    totals = np.zeros((height, ensemble.shares.shape[1] or outputs))
    map_blocks(
        lambda block, rows: add_trees(ensemble, block, totals[rows], skipped, rows.start),
        columns,
        height,
        len(ensemble),
    )
    return totals


def add_trees(
    ensemble: Ensemble,
    block: Block,
    totals: Floats,
    skipped: Array = _NOTHING_SKIPPED,
    first_row: int = 0,
) -> None:
    """Add what the trees say to `totals`. Trees without shares take its columns in turn.

    `skipped` has a bitset per tree, set for the rows of the table that it must not judge.
    """
    scratch = _scratch(ensemble, block)
    _add_trees(ensemble.starts, ensemble.nodes, block, skipped, first_row, scratch, totals)


def find_leaves(ensemble: Ensemble, block: Block) -> Codes:
    """An array row per tree, with each row's leaf counted from that tree's root."""
    leaves = np.empty((len(ensemble), block.lines.shape[1]), dtype=np.int32)
    _find_leaves(ensemble.starts, ensemble.nodes, block, _scratch(ensemble, block), leaves)
    return leaves


def leaves_of(tree: Ensemble, columns: Sequence[Column], height: int) -> Codes:
    """Each row's leaf in a single tree."""
    return np.concatenate(map_blocks(lambda b, _: find_leaves(tree, b)[0], columns, height, 1))


def _scratch(ensemble: Ensemble, block: Block) -> Array:
    """A large tree takes more rows at once, since fetching it costs more than fetching them."""
    tile = min(max(len(ensemble.values) // max(len(ensemble), 1), _LEAST_TILE), _MOST_TILE)
    return np.empty((4, max(1, min(tile, block.lines.shape[1]))), dtype=np.uint32)


@helper
def _route(tree: Nodes, block: Block, first: int, count: int, scratch: Array) -> None:
    """Find the leaves of the `count` listed rows of the tile that starts at row `first`."""
    tile = min(scratch.shape[1], block.lines.shape[1] - first)
    if tile == 1:
        scratch[_LEAVES, 0] = leaf_below(tree, block, integer(0), first)
    elif len(tree.children) == 1 or _sweep_costs_less(tree, tile, _WALK_COST * count):
        _sweep(tree, block, first, scratch[_LEAVES, :tile])
    else:
        _walk(tree, block, first, count, scratch)


@helper
def _sweep_costs_less(tree: Nodes, tile: int, limit: int) -> bool:
    cost = len(tree.children) * (_NODE_COST + tile // _ROWS_PER_CYCLE)
    if cost <= limit and len(tree.subsets):
        for node in range(len(tree.children)):
            is_nominal = (tree.codes[node] & NOMINAL) * (tree.children[node] > 0)
            cost += _CYCLES_PER_NOMINAL_ROW * tile * is_nominal
    return cost <= limit


@helper
def _sweep(tree: Nodes, block: Block, first: int, places: Array) -> None:
    """Put every split to every row, in the order of the nodes."""
    for row in range(len(places)):
        places[row] = 0
    for node in range(len(tree.children)):
        child, code, threshold = tree.children[node], tree.codes[node], tree.values[node]
        if not child:
            continue
        line, here = block.lines[index(code >> block.shift), first:], np.uint32(node)
        if code & NOMINAL:
            for row in range(len(places)):
                right = has_bit(tree.subsets, int(threshold + line[row]))
                places[row] += (places[row] == here) * (child + right - node)
        else:
            for row in range(len(places)):
                moved = np.uint32(child + (line[row] >= threshold))
                places[row] = moved if places[row] == here else places[row]


@helper
def _walk(tree: Nodes, block: Block, first: int, count: int, scratch: Array) -> None:
    """Move all rows down a level at a time, and now and then drop those that are at a leaf."""
    leaves, rows, places = scratch[_LEAVES], scratch[_WALKING], scratch[_PLACES]
    for at in range(count):
        rows[at], places[at] = scratch[_LISTED, at], 0
    while count:
        for _ in range(_STEPS_BETWEEN_DROPS):
            for at in range(count):
                places[at] = step_down(tree, block, places[at], first + rows[at])
        kept = 0
        for at in range(count):
            row, node = rows[at], places[at]
            leaves[row] = places[index(kept)] = node
            rows[index(kept)] = row
            kept += tree.children[node] != 0
        count = kept


@helper
def leaf_below(tree: Nodes, block: Block, node: int, row: int) -> int:
    while tree.children[index(node)]:
        node = step_down(tree, block, node, row)
    return node


@helper
def step_down(tree: Nodes, block: Block, node: int, row: int) -> int:
    """The child that a row goes to. At a leaf that is not the root, it stays.

    To spare a branch a leaf is tested too, so its code and value are held within bounds.
    """
    code, threshold = tree.codes[index(node)], tree.values[index(node)]
    line = min(index(code >> (block.shift & 3)), index(len(block.lines) - 1))
    value = block.lines[line, index(row)]
    right = int(value >= threshold)
    if len(tree.subsets):
        position = threshold + value if threshold + value > 0 else 0.0
        bit = has_bit(tree.subsets, int(min(position, 8.0 * len(tree.subsets) - 1)))
        right ^= (right ^ bit) & code & NOMINAL
    return max(integer(node), tree.children[index(node)] + right)


@kernel(allocates=False)
def _add_trees(
    starts: Ints,
    nodes: Nodes,
    block: Block,
    skipped: Array,
    first_row: int,
    scratch: Array,
    totals: Floats,
) -> None:
    height, outputs = totals.shape
    for first in range(0, height, scratch.shape[1]):
        count = tile = min(scratch.shape[1], height - first)
        output = integer(0)
        for number in range(len(starts) - 1):
            if len(skipped) or number == 0:
                count = _list_rows(skipped, number, first_row + first, tile, scratch[_LISTED])
            tree = one_tree(nodes, starts, number)
            _route(tree, block, first, count, scratch)
            _add_leaves(tree, scratch[_LISTED, :count], scratch[_LEAVES], totals[first:], output)
            output = output + 1 if output + 1 < outputs else 0


@helper
def _list_rows(skipped: Array, tree: int, first: int, tile: int, rows: Array) -> int:
    count = 0
    for row in range(tile):
        rows[index(count)] = row
        count += 1 - has_bit(skipped[index(tree)], first + row) if len(skipped) else 1
    return count


@helper
def _add_leaves(tree: Nodes, rows: Array, leaves: Array, totals: Floats, output: int) -> None:
    if not len(tree.shares):
        for at in range(len(rows)):
            totals[rows[at], index(output)] += tree.values[leaves[rows[at]]]
        return
    for at in range(len(rows)):
        row, line = rows[at], index(tree.codes[leaves[rows[at]]])
        if line < index(totals.shape[1]):
            totals[row, line] += 1
        else:
            for level in range(totals.shape[1]):
                totals[row, level] += tree.shares[line, level]


@kernel(allocates=False)
def _find_leaves(starts: Ints, nodes: Nodes, block: Block, scratch: Array, leaves: Codes) -> None:
    for first in range(0, leaves.shape[1], scratch.shape[1]):
        count = min(scratch.shape[1], leaves.shape[1] - first)
        for row in range(count):
            scratch[_LISTED, row] = row
        for number in range(len(starts) - 1):
            tree = one_tree(nodes, starts, number)
            _route(tree, block, first, count, scratch)
            for row in range(count):
                leaves[number, first + row] = scratch[_LEAVES, row]
