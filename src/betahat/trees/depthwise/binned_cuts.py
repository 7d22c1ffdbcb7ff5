"""A forest's usual search: the bins of a number, for a node whose rows each give one packed pair.

A large node sums its pairs by bin. A small one would leave most bins empty, and sorting has too
many branches, so it compares every row's bin with every other's, many at a time.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Ints
from betahat.runtime.intrinsics import index
from betahat.runtime.kernel import helper
from betahat.trees.depthwise.node import Cut, Node
from betahat.trees.search import eights
from betahat.trees.search.binning import KEYS
from betahat.trees.search.eights import LANES
from betahat.trees.search.packed_sums import (
    UNBOUNDED,
    UNITS,
    GainParameters,
    best_cut_in,
    gain_of,
    hessian_of,
    pack,
    position_of,
)

_FEW_ROWS = 32
# A small node's rows, and the two vectors that pad them.
ROOM_FOR_FEW = _FEW_ROWS + 2 * LANES
# A cut is abrupt if the two bins on each side of it differ by this many squared standard errors.
_ABRUPT = 16


class Bins(NamedTuple):
    """Scratch space. The last two have a line to work in, and one for the best search so far."""

    # One for each of the node's rows.
    pairs: Ints
    # By bin; all zero between searches.
    sums: Ints
    # The sum left of each cut; and for a small node, each row's bin.
    running: Ints
    keys: Ints


@helper
def pack_rows(node: Node, amounts: Array, pairs: Ints) -> None:
    """Pair each row's residual with its draws. The pairs sum to just the node's draws."""
    scale, total = _scale(node), 0
    for at in range(node.rows):
        draws = amounts[at].draws
        pairs[at] = pair = pack((amounts[at].sum - draws * node.mean) * scale, draws)
        total += pair
    # One row takes up what rounding has left over.
    pairs[0] -= total - hessian_of(total)


@helper
def _scale(node: Node) -> float:
    """The units in a residual of one. The absolute residuals sum to no more than this root."""
    return UNITS / np.sqrt(node.weight * node.impurity)


@helper
def _is_small(rows: int, size: int) -> bool:
    return rows <= _FEW_ROWS and rows * rows <= 4 * size


@helper
def search_bins(
    node: Node, rows: Array, column: Array, size: int, min_leaf: int, bins: Bins, line: int
) -> tuple[int, bool]:
    """As `best_cut_in`. The column has each row's bin, below `size`."""
    running, keys = bins.running[index(line)], bins.keys[index(line)]
    if _is_small(len(rows), size):
        cuts, missing = len(rows), _sum_by_row(column, rows, bins.pairs, keys, running)
    else:
        cuts, missing = size, _sum_by_bin(column, size, rows, bins.pairs, bins.sums, running)
    return best_cut_in(
        running, cuts, missing, int(node.draws), GainParameters(min_leaf, 0.0, 0.0, True, 0)
    )


@helper
def _sum_by_bin(
    column: Array, size: int, rows: Array, pairs: Ints, sums: Ints, running: Ints
) -> int:
    """Cut i follows bin i. Returns the sum of the missing rows."""
    for at in range(len(rows)):
        sums[column[rows[at]]] += pairs[at]
    missing, carried = sums[0], eights.zeros()
    for at in range(0, size, LANES):
        within = eights.running_sums(eights.load(sums, at))
        eights.store(sums, at, 0)
        eights.store(running, at, within + carried)
        carried = carried + eights.last_in_all(within)
    return missing


@helper
def _sum_by_row(column: Array, rows: Array, pairs: Ints, keys: Ints, running: Ints) -> int:
    """Cut i follows the bin of row i. Returns the sum of the missing rows."""
    missing = 0
    # Padding follows every bin.
    eights.store(keys, len(rows) // LANES * LANES, KEYS)
    eights.store(keys, len(rows) // LANES * LANES + LANES, KEYS)
    for at in range(len(rows)):
        keys[at] = key = column[rows[at]]
        missing += pairs[at] * (key == 0)
    for first in range(0, len(rows), 2 * LANES):
        own, next_own = eights.load(keys, first), eights.load(keys, first + LANES)
        left = next_left = eights.zeros()
        for at in range(len(rows)):
            left = left + ((own >= keys[at]) & pairs[at])
            next_left = next_left + ((next_own >= keys[at]) & pairs[at])
        eights.store(running, first, left)
        eights.store(running, first + LANES, next_left)
    return missing


@helper
def describe_cut(
    node: Node, score: int, missing_right: bool, size: int, bins: Bins, line: int
) -> Cut:
    """What `search_bins` found in this line."""
    running, position, local_gain = bins.running[index(line)], position_of(score), 0.0
    left, total, per_gain = running[index(position)], int(node.draws), _scale(node) ** 2
    if _is_small(node.rows, size):
        keys = bins.keys[index(line)]
        last_left, first_right, missing = keys[index(position)], size - 1, 0
        for at in range(node.rows):
            first_right = min(first_right, keys[at] + size * (keys[at] <= last_left))
            missing += bins.pairs[at] * (keys[at] == 0)
    else:
        last_left, first_right, missing = position, position + 1, running[0]
        while first_right < size - 1 and running[index(first_right)] == left:
            first_right += 1
        below = running[index(max(position - 2, 0))]
        above = running[index(min(first_right + 1, size - 1))]
        local_gain = gain_of(left - below, above - below, 0.0, 0.0, UNBOUNDED) / per_gain
    left -= missing * missing_right
    gain = gain_of(left, total, 0.0, 0.0, UNBOUNDED) / per_gain
    heavier_right = 2 * hessian_of(left) < total
    return Cut(
        gain=gain,
        last_left=last_left,
        first_right=first_right,
        position=0,
        listed=0,
        missing_right=missing_right if missing else heavier_right,
        heavier_right=heavier_right,
        refinable=local_gain > _ABRUPT * max(node.impurity - gain, 0.0) / node.rows,
    )
