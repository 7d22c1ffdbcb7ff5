"""What trees say of each row at each of many values of some features, in one pass over each tree.

All the rows and all the values start at the root. A split on a varied feature divides the values,
and passes every row both ways. Any other split divides the rows.
"""

from typing import Any

import numpy as np

from betahat.runtime.arrays import Array, Bools, Floats, Ints
from betahat.runtime.intrinsics import index, integer, lowest_bit
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.threads import check_cancelled, row_ranges
from betahat.trees.nodes import FEATURE_SHIFT, Ensemble, Nodes, one_tree
from betahat.trees.routing import Block, as_block, step_down

# A set of values is the bits of one word, with one to spare.
MOST_VALUES = 62
_TREES_PER_CALL = 200
# A node that is waiting: its range of the rows, and its set of values.
_VISIT = np.dtype([(name, "i8") for name in ("node", "start", "stop", "values")])


def totals_at_values(
    ensemble: Ensemble, stacked: Floats, varied: Bools, values: Floats, outputs: int
) -> Floats:
    """By row, value and output. `values` has an array row for each of the varied features."""
    height, count = stacked.shape[1], values.shape[1]
    # The values follow the rows, as further rows of which only the varied features are read.
    lines = np.hstack([stacked, np.zeros((len(stacked), count))])
    lines[varied, height:] = values
    block, rows = as_block(lines), np.arange(height, dtype=np.uint32)
    stack = np.empty(np.diff(ensemble.starts).max(), dtype=_VISIT)
    changes = np.zeros((height, count + 1, outputs))
    for trees in row_ranges(len(ensemble), _TREES_PER_CALL):
        check_cancelled()
        _add_changes(ensemble.starts, ensemble.nodes, trees, block, varied, rows, stack, changes)
    return changes[:, :-1].cumsum(axis=1)


@kernel(allocates=False, unroll=False)
def _add_changes(
    starts: Ints,
    nodes: Nodes,
    trees: tuple[int, int],
    block: Block,
    varied: Bools,
    rows: Array,
    stack: Array,
    changes: Floats,
) -> None:
    """Add how much each row's total changes from the value before to each value."""
    for number in range(trees[0], trees[1]):
        tree, every_value = one_tree(nodes, starts, number), (1 << (changes.shape[1] - 1)) - 1
        waiting = _push(stack, integer(0), integer(0), integer(0), len(rows), every_value)
        while waiting:
            waiting -= 1
            visit = stack[waiting]
            node, start, stop, values = visit.node, visit.start, visit.stop, visit.values
            left = integer(tree.children[node])
            if not left:
                _add_leaf(tree, visit, rows, number % changes.shape[2], changes)
            elif varied[tree.codes[node] >> FEATURE_SHIFT]:
                going_right = _values_going_right(tree, block, node, len(rows), values)
                waiting = _push(stack, waiting, left + 1, start, stop, going_right)
                waiting = _push(stack, waiting, left, start, stop, values ^ going_right)
            else:
                middle = start + _divide_rows(tree, block, node, rows[start:stop])
                waiting = _push(stack, waiting, left + 1, middle, stop, values)
                waiting = _push(stack, waiting, left, start, middle, values)


@helper
def _push(stack: Array, waiting: int, node: int, start: int, stop: int, values: int) -> int:
    """Returns how many wait now. A node that no row or no value reaches does not."""
    visit = stack[index(waiting)]
    visit.node, visit.start, visit.stop, visit.values = node, start, stop, values
    return waiting + ((start < stop) & (values != 0))


@helper
def _values_going_right(tree: Nodes, block: Block, node: int, first_row: int, values: int) -> int:
    going_right = 0
    while values:
        value, values = lowest_bit(values), values & (values - 1)
        child = step_down(tree, block, node, first_row + value)
        going_right |= (child - tree.children[index(node)]) << value
    return going_right


@helper
def _divide_rows(tree: Nodes, block: Block, node: int, rows: Array) -> int:
    """Move the rows that go left to the front. Returns their count."""
    count = 0
    for at in range(len(rows)):
        row = rows[at]
        goes_left = step_down(tree, block, node, integer(row)) == tree.children[index(node)]
        rows[at], rows[index(count)] = rows[index(count)], row
        count += goes_left
    return count


@helper
def _add_leaf(tree: Nodes, visit: Any, rows: Array, output: int, changes: Floats) -> None:
    """The leaf counts from the first value of each run of its values, until the run ends."""
    edges, sign = visit.values ^ (visit.values << 1), 1.0
    value, line = tree.values[visit.node], index(tree.codes[visit.node])
    while edges:
        edge, edges = index(lowest_bit(edges)), edges & (edges - 1)
        for at in range(visit.start, visit.stop):
            row = rows[index(at)]
            if len(tree.shares):
                for level in range(changes.shape[2]):
                    changes[row, edge, level] += sign * tree.shares[line, level]
            else:
                changes[row, edge, index(output)] += sign * value
        sign = -sign
