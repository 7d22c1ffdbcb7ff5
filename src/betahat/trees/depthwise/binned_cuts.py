"""A forest's usual search: the bins of a number, for a node whose rows each give one packed pair.

The node's rows make one *group*, whose pairs are residuals and draws. With three classes or more,
each two classes make a group, whose pairs are the draws of the second class and those of both.

A large node sums its pairs by bin. A small one would leave most bins empty, and sorting has too
many branches, so it compares every row's bin with every other's, many at a time.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Ints
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper
from betahat.trees.depthwise.node import DRAWS_WORTH_REFINING, Cut, Node
from betahat.trees.search import eights
from betahat.trees.search.binning import KEYS
from betahat.trees.search.eights import LANES
from betahat.trees.search.packed_sums import (
    UNITS,
    best_of_lanes,
    gradient_of,
    hessian_of,
    no_cuts,
    pack,
    with_cuts,
)

FEW_ROWS = 64
# A cut is abrupt if the two bins on each side of it differ by this many squared standard errors.
_ABRUPT = 16
# A group's range of the node's rows, their packed sum, and that of those with a missing value.
GROUP = np.dtype([(name, "i8") for name in ("start", "stop", "total", "missing")])


class Bins(NamedTuple):
    """Scratch space. The last two have a part to work in, and one for the best search so far."""

    # The most rows that a small node has.
    few_rows: int
    groups: Array
    # One for each of the node's rows.
    pairs: Ints
    # By bin; all zero between searches.
    sums: Ints
    # By group, the sum left of each cut; and for a small node, each row's bin.
    running: Ints
    keys: Ints


@helper
def pack_rows(node: Node, amounts: Array, slots: Array, bins: Bins) -> None:
    scale, pairs = _scale(node), bins.pairs
    for number in range(node.groups):
        group, total = bins.groups[number], 0
        group.start, second = slots[2 * number].start, slots[2 * number + 1].start
        group.stop = slots[2 * number + 2].start
        for at in range(group.start, group.stop):
            row = amounts[index(at)]
            residual = (row.sum - row.draws * node.mean) * scale
            value = row.draws * (at >= second) if node.histogram_classes else residual
            pairs[index(at)] = pair = pack(value, row.draws)
            total += pair
        group.total = total


@helper
def _scale(node: Node) -> float:
    """The units in a residual of one. The absolute residuals sum to no more than this root."""
    return UNITS / math.sqrt(node.weight * node.impurity)


@helper
def _is_small(node: Node, size: int, few_rows: int) -> bool:
    return node.rows <= few_rows and node.rows * node.rows <= 4 * size * node.groups


@helper
def search_bins(
    node: Node, rows: Array, column: Array, size: int, min_leaf: int, bins: Bins, part: int
) -> tuple[float, int, bool]:
    """As `best_of_lanes`, and whether missing values go right. The column's bins are below `size`.

    Cut i follows bin i, or in a small node the bin of row i.
    """
    running, keys, groups = bins.running[index(part)], bins.keys[index(part)], bins.groups
    is_small, missing = _is_small(node, size, bins.few_rows), 0
    if is_small:
        # Padding follows every bin.
        eights.store(keys, index(node.rows & -LANES), KEYS)
        for at in range(len(rows)):
            keys[at] = column[rows[at]]
    for number in range(node.groups):
        group = groups[number]
        if is_small:
            group.missing = _sum_by_row(keys, node.rows, group, bins.pairs, running[number])
        else:
            for at in range(index(group.start), index(group.stop)):
                bins.sums[column[rows[at]]] += bins.pairs[at]
            group.missing = _accumulate(bins.sums, size, running[number])
        missing += hessian_of(group.missing)
    best, position, missing_right = -1.0, integer(0), False
    for side in range(1 + (missing > 0)):
        # With only the missing rows on the right, a cut is the first one over again.
        least = min_leaf, max(min_leaf, side * missing + 1)
        gain, at = _scan(node, running, node.rows if is_small else size, groups, side, least)
        if gain > best:
            best, position, missing_right = gain, at, side == 1
    return best, position, missing_right


@helper
def _accumulate(sums: Ints, size: int, running: Ints) -> int:
    """Move the bins' sums into running sums. Returns the sum of the missing rows."""
    missing, carried = sums[0], eights.zeros()
    for at in range(0, size, LANES):
        within = eights.running_sums(eights.load(sums, at))
        eights.store(sums, at, 0)
        eights.store(running, at, within + carried)
        carried = carried + eights.last_in_all(within)
    return missing


@helper
def _sum_by_row(keys: Ints, rows: int, group: Any, pairs: Ints, running: Ints) -> int:
    """For each row, the group's sum up to that row's bin. Returns the sum of the missing rows."""
    missing = 0
    for first in range(0, rows, LANES):
        own, left, missing = eights.load(keys, first), eights.zeros(), 0
        for at in range(index(group.start), index(group.stop)):
            left = left + ((own >= keys[at]) & pairs[at])
            missing += pairs[at] * (keys[at] == 0)
        eights.store(running, first, left)
    return missing


@helper
def _scan(
    node: Node, running: Ints, cuts: int, groups: Array, missing_right: int, least: tuple[int, int]
) -> tuple[float, int]:
    """A gain here is the node's draws times the fall in Gini's impurity.

    To that formula, a number's residuals are a class, and less them is another.
    """
    best, whole, per_draw = no_cuts(), integer(node.draws), 1 / node.draws
    for at in range(0, cuts, LANES):
        left = eights.zeros()
        for number in range(node.groups):
            left = (
                left + eights.load(running, (number, at)) - groups[number].missing * missing_right
            )
        draws = eights.low_bits(left)
        share = eights.to_singles(draws) * per_draw
        squares = share * 0
        for number in range(node.groups):
            left = eights.load(running, (number, at)) - groups[number].missing * missing_right
            total = groups[number].total
            second = eights.to_singles(eights.low_bits(left >> 32)) - share * gradient_of(total)
            first = eights.to_singles(eights.low_bits(left)) - share * hessian_of(total) - second
            squares = squares + first * first + second * second
        gains = squares / (share * eights.to_singles(whole - draws) * per_draw)
        best = with_cuts(best, at, gains, (draws >= least[0]) & (whole - draws >= least[1]))
    return best_of_lanes(best)


@helper
def describe_cut(
    node: Node, found: tuple[float, int, bool], size: int, bins: Bins, part: int
) -> Cut:
    """What `search_bins` found in this part."""
    gain, position, missing_right = found
    running, scale = bins.running[index(part)], _scale(node)
    gain /= node.draws if node.histogram_classes else 2 * node.draws * scale * scale
    left, refinable = _sum_left(node, running, position), False
    if _is_small(node, size, bins.few_rows):
        keys = bins.keys[index(part)]
        last_left, first_right, missing = keys[index(position)], size - 1, 0
        for at in range(node.rows):
            first_right = min(first_right, keys[at] + size * (keys[at] <= last_left))
            missing += bins.pairs[at] * (keys[at] == 0)
    else:
        last_left, first_right, missing = (
            position,
            position + 1,
            _sum_left(node, running, integer(0)),
        )
        while first_right < size - 1 and _sum_left(node, running, first_right) == left:
            first_right += 1
        below = left - _sum_left(node, running, max(position - 2, integer(0)))
        above = _sum_left(node, running, min(first_right + 1, size - 1)) - left
        if node.histogram_classes:
            refinable = hessian_of(below + above) >= 2 * DRAWS_WORTH_REFINING
        else:
            noise = max(node.impurity - gain, 0.0) / node.rows
            refinable = _gain_between(below, above) > _ABRUPT * noise * scale * scale
    heavier_right = 2 * hessian_of(left - missing * missing_right) < node.draws
    missing_right = missing_right if missing else heavier_right
    return Cut(gain, last_left, first_right, 0, 0, missing_right, heavier_right, refinable)


@helper
def _sum_left(node: Node, running: Ints, position: int) -> int:
    total = 0
    for number in range(node.groups):
        total += running[number, index(position)]
    return total


@helper
def _gain_between(first: int, second: int) -> float:
    """The sum of squares between two packed sums; NaN if either is empty."""
    h1, h2 = float(hessian_of(first)), float(hessian_of(second))
    contrast = gradient_of(first) * h2 - gradient_of(second) * h1
    return contrast * contrast / (h1 * h2 * (h1 + h2))
