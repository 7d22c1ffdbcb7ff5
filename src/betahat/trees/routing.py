"""The predictor: sending rows down trees.

A block of rows goes through one tree at a time, without branches, so that the processor has many
rows in flight and no wrong guesses to undo. Many small trees are left to `binned_routing`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from betahat.data.factor import Column
from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.threads import parallel_map, row_ranges, thread_count
from betahat.trees.binned_routing import sum_small_trees
from betahat.trees.features import stack
from betahat.trees.nodes import FEATURE_SHIFT, NOMINAL, Ensemble, Nodes, has_bit, one_tree

Result = TypeVar("Result")

_BLOCK_VALUES = 1 << 20
_LEAST_ROWS, _USUAL_ROWS, _MOST_ROWS = 128, 4096, 32_768
_VISITS_WORTH_THREADS = 40_000
_PASSES_BETWEEN_DROPS = 2
# The lines of the scratch space: the rows that are to be routed, and by row its leaf;
# during a walk, the rows still on their way, and where each is.
_LISTED, _LEAVES, _WALKING, _PLACES = range(4)
_NOTHING_SKIPPED = np.zeros((0, 0), dtype=np.uint8)
_NO_TOTALS, _NO_LEAVES = np.zeros((0, 1)), np.zeros((0, 0), dtype=np.int32)


class Block(NamedTuple):
    """Rows to route. If any value is missing, each feature has two lines: one with NaN, which fails
    every threshold, and one with infinity, which passes them all. A split's code picks its line.
    """

    lines: Floats
    # Turns a split's code into its line.
    shift: int


def as_block(stacked: Floats) -> Block:
    if not stacked.size:
        return Block(np.zeros((1, stacked.shape[1])), FEATURE_SHIFT)
    if not np.isnan(stacked.max()):
        return Block(stacked, FEATURE_SHIFT)
    lines = np.repeat(stacked, 2, axis=0)
    np.fmin(stacked, np.inf, out=lines[1::2])
    return Block(lines, FEATURE_SHIFT - 1)


def map_blocks(
    work: Callable[[Block, slice], Result],
    columns: Sequence[Column],
    height: int,
    trees: Ensemble,
    most_rows: int = _MOST_ROWS,
) -> list[Result]:
    """Call `work` with each block of rows and its range, in parallel."""
    # A large tree takes more rows at once, since fetching it costs more than fetching them.
    size = max(2 * len(trees.values) // max(len(trees), 1), _USUAL_ROWS)
    size = min(size, most_rows, _BLOCK_VALUES // max(len(columns), 1))
    if height * len(trees) > _VISITS_WORTH_THREADS:
        # So that every thread has as many blocks.
        size = -(-height // (thread_count() * -(-height // (max(size, 1) * thread_count()))))

    def on_range(bounds: tuple[int, int]) -> Result:
        rows = slice(*bounds)
        return work(as_block(stack(columns, rows, rows.stop - rows.start)), rows)

    return parallel_map(on_range, row_ranges(height, max(size, _LEAST_ROWS)))


def sum_trees(
    ensemble: Ensemble,
    columns: Sequence[Column],
    height: int,
    *,
    outputs: int = 1,
    skipped: Array = _NOTHING_SKIPPED,
) -> Floats:
    """Each row's sum of class shares, or of leaf values, which take the outputs in turn.

    `skipped` has a bitset per tree, set for the rows that it must not judge.
    """
    found = None if len(skipped) else sum_small_trees(ensemble, columns, height, outputs)
    if found is not None:
        return found
    totals = np.zeros((height, ensemble.shares.shape[1] or outputs))

    def add_trees(block: Block, rows: slice) -> None:
        _route(ensemble, block, skipped, rows.start, totals[rows], _NO_LEAVES)

    map_blocks(add_trees, columns, height, ensemble)
    return totals


def find_leaves(ensemble: Ensemble, block: Block) -> Codes:
    """An array row per tree, with each row's leaf counted from that tree's root."""
    leaves = np.empty((len(ensemble), block.lines.shape[1]), dtype=np.int32)
    _route(ensemble, block, _NOTHING_SKIPPED, 0, _NO_TOTALS, leaves)
    return leaves


def leaves_of(tree: Ensemble, columns: Sequence[Column], height: int) -> Codes:
    """Each row's leaf in a single tree."""
    return np.concatenate(map_blocks(lambda b, _: find_leaves(tree, b)[0], columns, height, tree))


def _route(ensemble: Ensemble, block: Block, *arguments: Any) -> None:
    scratch = np.empty((4, block.lines.shape[1]), dtype=np.uint32)
    _route_block(ensemble.starts, ensemble.nodes, block, scratch, *arguments)


@kernel(allocates=False, unroll=False)
def _route_block(
    starts: Ints,
    nodes: Nodes,
    block: Block,
    scratch: Array,
    skipped: Array,
    first_row: int,
    totals: Floats,
    leaves: Codes,
) -> None:
    """Fill in `leaves`, or if that is empty add to `totals`."""
    listed, found, count = scratch[_LISTED], scratch[_LEAVES], integer(0)
    for number in range(len(starts) - 1):
        if len(skipped) or number == 0:
            count = _list_rows(skipped, number, first_row, listed)
        tree = one_tree(nodes, starts, number)
        _walk(tree, block, count, scratch)
        if len(leaves):
            for row in range(count):
                leaves[number, row] = found[row]
        else:
            _add_leaves(tree, listed[:count], found, totals, number % totals.shape[1])


@helper
def _walk(tree: Nodes, block: Block, count: int, scratch: Array) -> None:
    """Move the listed rows down two levels at a time, and now and then drop those at a leaf."""
    leaves, rows, places = scratch[_LEAVES], scratch[_WALKING], scratch[_PLACES]
    for at in range(count):
        rows[at], places[at] = scratch[_LISTED, at], 0
    while count:
        for _ in range(_PASSES_BETWEEN_DROPS if tree.children[0] else 0):
            for at in range(count):
                row = integer(rows[at])
                child = step_down(tree, block, integer(places[at]), row)
                places[at] = step_down(tree, block, child, row)
        kept = 0
        for at in range(count):
            row, node = rows[at], places[at]
            leaves[row] = places[index(kept)] = node
            rows[index(kept)] = row
            kept += tree.children[node] != 0
        count = kept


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


@helper
def _list_rows(skipped: Array, tree: int, first: int, rows: Array) -> int:
    count = 0
    for row in range(len(rows)):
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
