"""A forest's usual search: the bins of a number, for a node whose rows each give one packed pair.

A large node sums its pairs by bin. A small one would leave most bins empty, and sorting has too
many branches, so it compares every row's bin with every other's, many at a time.
"""

from typing import NamedTuple

from betahat.runtime.arrays import Array, Ints
from betahat.runtime.intrinsics import index
from betahat.runtime.kernel import helper
from betahat.trees import eights
from betahat.trees.binning import KEYS
from betahat.trees.eights import LANES
from betahat.trees.pairs import best_cut_in, gain_of, hessian_of, position_of
from betahat.trees.splits import Cut, Node

FEW_ROWS = 32
# A cut is abrupt if the two bins on each side of it differ by this many squared standard errors.
_ABRUPT = 16


class Bins(NamedTuple):
    """Scratch space. The last two have two lines, so that the best search so far can be kept."""

    # One for each of the node's rows.
    pairs: Ints
    # By bin; all zero between searches.
    sums: Ints
    # The sum left of each cut; and for a small node, each row's bin.
    running: Ints
    keys: Ints


@helper
def is_small(rows: int, size: int) -> bool:
    return rows <= FEW_ROWS and rows * rows <= 4 * size


@helper
def search_bins(
    column: Array, size: int, rows: Array, total: int, least: int, bins: Bins, line: int
) -> tuple[int, bool]:
    """As `best_cut_in`. The column has each row's bin, below `size`."""
    running = bins.running[index(line)]
    if is_small(len(rows), size):
        count, missing = (
            len(rows),
            _sum_by_row(column, rows, bins.pairs, bins.keys[index(line)], running),
        )
    else:
        count, missing = size, _sum_by_bin(column, size, rows, bins.pairs, bins.sums, running)
    return best_cut_in(running, count, missing, total, least, 0.0, 0.0, True)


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
    found: int, missing_right: bool, size: int, node: Node, bins: Bins, line: int, scale: float
) -> Cut:
    """What `search_bins` found in this line, from residuals that were packed at this scale."""
    running, keys, position = bins.running[index(line)], bins.keys[index(line)], position_of(found)
    left, total, local_gain = running[index(position)], int(node.draws), 0.0
    if is_small(node.rows, size):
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
        local_gain = gain_of(left - below, above - below, 0.0, 0.0) / (scale * scale)
    left -= missing * missing_right
    heavier_right = 2 * hessian_of(left) < total
    missing_right = missing_right if missing else heavier_right
    gain = gain_of(left, total, 0.0, 0.0) / (scale * scale)
    abrupt = local_gain > _ABRUPT * max(node.impurity - gain, 0.0) / node.rows
    return Cut(gain, 0, 0, last_left, first_right, missing_right, heavier_right, abrupt)
