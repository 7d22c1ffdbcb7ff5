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
from betahat.trees.depthwise.node import DRAWS, SUM, Cut, Node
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

FEW_ROWS = 32
# A cut is abrupt if the two bins on each side of it differ by this many squared standard errors.
_ABRUPT = 16
# A group's range of the node's rows, and their packed sum.
GROUP = np.dtype([(name, "i8") for name in ("start", "stop", "total")])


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


class Found(NamedTuple):
    # The node's draws times the fall in Gini's impurity; negative if no cut is allowed.
    gain: float
    # Cut i follows bin i, or in a small node the bin of row i.
    position: int
    # The draws of the missing rows, which are no longer in the running sums.
    missing: int
    missing_right: bool


NOT_FOUND = Found(-1.0, 0, 0, False)


@helper
def pack_rows(node: Node, amounts: Array, slots: Array, bins: Bins) -> None:
    scale, pairs = _scale(node), bins.pairs
    for number in range(node.groups):
        group, total = bins.groups[number], 0
        group.start, second = slots[2 * number].start, slots[2 * number + 1].start
        group.stop = slots[2 * number + 2].start
        for at in range(group.start, group.stop):
            row = amounts[index(at)]
            residual = (row[SUM] - row[DRAWS] * node.mean) * scale
            value = row[DRAWS] * (at >= second) if node.histogram_classes else residual
            pairs[index(at)] = pair = pack(value, row[DRAWS])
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
) -> Found:
    """The column has each row's bin, below `size`."""
    running, keys, groups = bins.running[index(part)], bins.keys[index(part)], bins.groups
    cuts, after_missing = size, integer(0)
    if _is_small(node, size, bins.few_rows):
        cuts, after_missing = node.rows, _load_keys(column, rows, keys)
        for number in range(node.groups):
            _sum_by_row(keys, cuts, groups[number], bins.pairs, running[number])
    else:
        for number in range(node.groups):
            _sum_by_bin(column, rows, groups[number], bins.pairs, bins.sums, size, running[number])
    missing = hessian_of(_sum_left(node, running, after_missing)) if after_missing >= 0 else 0
    best = NOT_FOUND
    for side in range(1 + (missing > 0)):
        if side:
            _take_away(running[: node.groups], after_missing, cuts)
        # With only the missing rows on the right, a cut is the first one over again.
        least = min_leaf, max(min_leaf, side * missing + 1)
        # Told that there is just one group, the compiler drops the loops over them.
        if node.groups == 1:
            gain, position = _scan(node, running, cuts, groups, integer(1), least)
        else:
            gain, position = _scan(node, running, cuts, groups, node.groups, least)
        if gain > best.gain:
            best = Found(gain, position, missing, side == 1)
    return best


@helper
def _sum_by_bin(
    column: Array, rows: Array, group: Any, pairs: Ints, sums: Ints, size: int, running: Ints
) -> None:
    for at in range(index(group.start), index(group.stop)):
        sums[column[rows[at]]] += pairs[at]
    carried = eights.zeros()
    for first in range(0, size, LANES):
        within = eights.running_sums(eights.load(sums, first))
        eights.store(sums, first, 0)
        eights.store(running, first, within + carried)
        carried = carried + eights.last_in_all(within)


@helper
def _load_keys(column: Array, rows: Array, keys: Ints) -> int:
    """Returns the position of a row whose value is missing, or -1."""
    # Padding follows every bin.
    eights.store(keys, index(len(rows) & -LANES), KEYS)
    missing = -1
    for at in range(len(rows)):
        keys[at] = key = column[rows[at]]
        missing = missing if key else at
    return missing


@helper
def _sum_by_row(keys: Ints, rows: int, group: Any, pairs: Ints, running: Ints) -> None:
    for first in range(0, rows, LANES):
        own, left = eights.load(keys, first), eights.zeros()
        for at in range(index(group.start), index(group.stop)):
            left = left + ((own >= keys[at]) & pairs[at])
        eights.store(running, first, left)


@helper
def _take_away(running: Ints, position: int, cuts: int) -> None:
    """Take the sums left of one cut from those left of every cut."""
    for number in range(len(running)):
        taken = running[number, index(position)]
        for at in range(0, cuts, LANES):
            eights.store(running, (number, at), eights.load(running, (number, at)) - taken)


@helper
def _scan(
    node: Node, running: Ints, cuts: int, groups: Array, count: int, least: tuple[int, int]
) -> tuple[float, int]:
    """Gini's formula serves a number too: its residuals are one class, and less them another."""
    best, whole, per_draw = no_cuts(), integer(node.draws), 1 / node.draws
    for at in range(0, cuts, LANES):
        left = eights.zeros()
        for number in range(count):
            left = left + eights.load(running, (number, at))
        draws = eights.low_bits(left)
        share = eights.to_singles(draws) * per_draw
        squares = share * 0
        for number in range(count):
            left, total = eights.load(running, (number, at)), groups[number].total
            second = eights.to_singles(eights.low_bits(left >> 32)) - share * gradient_of(total)
            first = eights.to_singles(eights.low_bits(left)) - share * hessian_of(total) - second
            squares = squares + first * first + second * second
        gains = squares / (share * eights.to_singles(whole - draws) * per_draw)
        best = with_cuts(best, at, gains, (draws >= least[0]) & (whole - draws >= least[1]))
    return best_of_lanes(best)


@helper
def describe_cut(node: Node, found: Found, size: int, bins: Bins, part: int) -> Cut:
    """What `search_bins` found in this part."""
    gain, position, missing, missing_right = found
    running, scale = bins.running[index(part)], _scale(node)
    per_gain = 1.0 if node.histogram_classes else 2 * scale * scale
    gain /= node.draws * per_gain
    left, refinable = _sum_left(node, running, position), False
    if _is_small(node, size, bins.few_rows):
        keys = bins.keys[index(part)]
        last_left, first_right = keys[index(position)], size - 1
        for at in range(node.rows):
            first_right = min(first_right, keys[at] + size * (keys[at] <= last_left))
    else:
        last_left, first_right = position, position + 1
        while first_right < size - 1 and _sum_left(node, running, first_right) == left:
            first_right += 1
        around = max(position - 2, 0), position, min(first_right + 1, size - 1)
        noise = max(node.impurity - gain, 0.0) / node.rows
        refinable = _gain_between(node, running, *around) > _ABRUPT * noise * per_gain
    heavier_right = 2 * (hessian_of(left) + missing * (not missing_right)) < node.draws
    missing_right = missing_right if missing else heavier_right
    return Cut(gain, last_left, first_right, 0, 0, missing_right, heavier_right, refinable)


@helper
def _sum_left(node: Node, running: Ints, position: int) -> int:
    total = 0
    for number in range(node.groups):
        total += running[number, index(position)]
    return total


@helper
def _gain_between(node: Node, running: Ints, low: int, cut: int, high: int) -> float:
    """Gini's gain from a cut, on the rows between two others; NaN if a side is empty."""
    at_cut = _sum_left(node, running, cut)
    below = float(hessian_of(at_cut - _sum_left(node, running, low)))
    above = float(hessian_of(_sum_left(node, running, high) - at_cut))
    squares = 0.0
    for number in range(node.groups):
        sums = running[number]
        left, right = sums[index(cut)] - sums[index(low)], sums[index(high)] - sums[index(cut)]
        second = gradient_of(left) * above - gradient_of(right) * below
        first = hessian_of(left) * above - hessian_of(right) * below - second
        squares += first * first + second * second
    return squares / (below * above * (below + above))
