"""The general search for a node's best split on one feature: any keys, weights and criterion.

Rows are tallied by key, the keys that occur are listed in order, and the list is scanned. A key's
tally is a count, a weight, a weighted sum and a spare; with `Node.classes`, a weight per class
follows. Tallies are all zero between searches.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import (
    add_four,
    bits_float,
    clear_four,
    float_bits,
    index,
    integer,
    lowest_bit,
)
from betahat.runtime.kernel import helper
from betahat.trees.binning import KEYS
from betahat.trees.partition import sort_by

COUNT, WEIGHT, SUM, FIRST_CLASS = 0, 1, 2, 4
# Gains that differ only in these last bits are a tie, which the earlier split wins.
_TIE_BITS = 16
_DRAWS_WORTH_REFINING = 12
_MOST_LEVELS_TO_ENUMERATE = 16


class Node(NamedTuple):
    rows: int
    # The rows, each as often as it was drawn.
    draws: float
    weight: float
    # Of the amounts' sums.
    mean: float
    impurity: float
    # Whether weights differ from draws.
    weighted: bool
    # The classes present, if they are tallied one by one. 0 if the sum tells all, as it does
    # for a number, and for Gini on two classes.
    classes: int
    # The length of a tally.
    stride: int
    min_leaf: float
    entropy: bool
    # Whether to try every subset of a factor's levels where no order of them holds the best.
    exact: bool


class Search(NamedTuple):
    """Scratch space."""

    # For each of the node's rows: the four numbers that it adds, its key, and its class's slot.
    amounts: Floats
    keys: Array
    slots: Array
    tallies: Floats
    # A bit per key.
    marks: Ints
    # The keys that occur, and what they are sorted by.
    order: Array
    scores: Floats
    # By slot: the node's weight, and two vectors to work in.
    by_class: Floats


class Cut(NamedTuple):
    # Negative if no split is allowed.
    gain: float
    # The first `position` of the `listed` keys in `order` go left.
    position: int
    listed: int
    last_left: int
    first_right: int
    missing_right: bool
    heavier_right: bool
    # Whether a cut inside the two keys beside this one might be clearly better.
    doubtful: bool


@helper
def rounded(gain: float) -> int:
    """Orders gains as they are, but for rounding error."""
    return (float_bits(gain) + (1 << (_TIE_BITS - 1))) >> _TIE_BITS


@helper
def best_cut(node: Node, search: Search, size: int, nominal: bool) -> Cut:
    """The best split by `search.keys`, which are below `size`."""
    order, tallies, stride = search.order, search.tallies, node.stride
    listed = _tally(node, search, size)
    has_missing = order[0] == 0 and not nominal
    if nominal and listed > 2:
        _order_levels(node, search, listed)
    gain, position, first = -1.0, 0, 0
    # The missing key goes left with the lowest keys, or else is passed over and so goes right.
    for skipped in range(1 + has_missing):
        found, at = _scan(node, search, skipped, listed)
        if rounded(found) > rounded(gain):
            gain, position, first = found, at, skipped
    last_left, first_right = integer(order[max(position - 1, 0)]), integer(order[position])
    beside = tallies[index(last_left * stride)] + tallies[index(first_right * stride)]
    left_weight, doubtful = 0.0, beside >= _DRAWS_WORTH_REFINING
    for at in range(listed):
        start = order[at] * stride
        left_weight += tallies[index(start + WEIGHT)] * ((at >= first) & (at < position))
        clear_four(tallies, start)
        for quarter in range(1, stride >> 2):
            clear_four(tallies, start + 4 * quarter)
    heavier_right = 2 * left_weight < node.weight
    # If no row here is missing, new rows that are go with the larger child.
    missing_right = first == 1 if has_missing else heavier_right
    return Cut(
        gain, position, listed, last_left, first_right, missing_right, heavier_right, doubtful
    )


@helper
def _tally(node: Node, search: Search, size: int) -> int:
    """Tally the rows, and list the keys that occur in ascending order. Returns how many do."""
    keys, tallies, order, marks = search.keys, search.tallies, search.order, search.marks
    for at in range(node.rows):
        start = keys[at] * node.stride
        add_four(tallies, start, search.amounts, 4 * at)
        if node.classes:
            weight = search.amounts[index(4 * at + WEIGHT)]
            tallies[index(start + FIRST_CLASS + search.slots[at])] += weight
    listed = 0
    if node.rows >= size:
        for key in range(size):
            order[index(listed)] = key
            listed += tallies[index(key * node.stride)] > 0
    elif size > max(KEYS, 512 * node.rows):
        for at in range(node.rows):
            search.scores[at] = order[at] = keys[at]
        sort_by(search.scores, order, node.rows)
        for at in range(node.rows):
            order[index(listed)] = order[at]
            listed += at == 0 or search.scores[at] != search.scores[at - 1]
    else:
        for at in range(node.rows):
            key = integer(keys[at])
            marks[index(key >> 6)] |= 1 << (key & 63)
        for at in range((size + 63) >> 6):
            word, marks[at] = marks[at], 0
            while word:
                order[index(listed)] = 64 * at + lowest_bit(word)
                listed += 1
                word &= word - 1
    return listed


@helper
def _scan(node: Node, search: Search, first: int, listed: int) -> tuple[float, int]:
    """The best gain of sending `order[first:position]` left, and that position."""
    tallies, left = search.tallies, search.by_class[1]
    for slot in range(node.classes):
        left[slot] = 0
    draws = weight = total = 0.0
    best, position = -1, 0
    for at in range(first, listed - 1):
        start = search.order[index(at)] * node.stride
        draws += tallies[index(start + COUNT)]
        weight += tallies[index(start + WEIGHT)]
        if node.classes:
            for slot in range(node.classes):
                left[slot] += tallies[index(start + FIRST_CLASS + slot)]
            gain = _class_gain(node, search.by_class, weight)
        else:
            total += tallies[index(start + SUM)]
            excess = total - weight * node.mean
            gain = excess * excess * node.weight / (weight * (node.weight - weight))
        allowed = (min(draws, node.draws - draws) >= node.min_leaf) & (gain < np.inf)
        merit = rounded(gain) | (int(allowed) - 1)
        position = at + 1 if merit > best else position
        best = max(best, merit)
    return (bits_float(best << _TIE_BITS) if best >= 0 else -1.0), position


@helper
def _class_gain(node: Node, by_class: Floats, weight: float) -> float:
    """The fall in impurity from sending the weights `by_class[1]`, which sum to `weight`, left."""
    rest, gain = node.weight - weight, 0.0
    if node.entropy:
        for slot in range(node.classes):
            left, whole = by_class[1, slot], by_class[0, slot]
            for part, side in ((left, weight), (whole - left, rest)):
                gain += part * np.log(part * node.weight / (side * whole)) if part > 0 else 0.0
        return max(gain, 0.0)
    for slot in range(node.classes):
        excess = by_class[1, slot] * node.weight - weight * by_class[0, slot]
        gain += excess * excess
    return gain / (weight * rest * node.weight)


@helper
def _order_levels(node: Node, search: Search, listed: int) -> None:
    """Put the levels in an order of which some cut is the best subset, or close to it."""
    if node.classes <= 2:
        for at in range(listed):
            start = search.order[at] * node.stride
            sums, weight = search.tallies[index(start + SUM)], search.tallies[index(start + WEIGHT)]
            search.scores[at] = sums / weight
    elif node.exact and listed <= _MOST_LEVELS_TO_ENUMERATE:
        _score_by_best_subset(node, search, listed)
    else:
        _score_by_main_axis(node, search, listed)
    sort_by(search.scores, search.order, listed)


@helper
def _score_by_best_subset(node: Node, search: Search, listed: int) -> None:
    """Try every subset, in Gray's order, which moves one level at a time."""
    tallies, left = search.tallies, search.by_class[1]
    for slot in range(node.classes):
        left[slot] = 0
    draws = weight = 0.0
    best, subset, best_subset = -1, 0, 0
    for step in range(1, 1 << (listed - 1)):
        moved = lowest_bit(step)
        subset ^= 1 << moved
        sign, start = 2 * (subset >> moved & 1) - 1, search.order[moved] * node.stride
        draws += sign * tallies[start + COUNT]
        weight += sign * tallies[start + WEIGHT]
        for slot in range(node.classes):
            left[slot] += sign * tallies[start + FIRST_CLASS + slot]
        merit = rounded(_class_gain(node, search.by_class, weight))
        if merit > best and min(draws, node.draws - draws) >= node.min_leaf:
            best, best_subset = merit, subset
    for at in range(listed):
        search.scores[at] = -(best_subset >> at & 1)


@helper
def _score_by_main_axis(node: Node, search: Search, listed: int) -> None:
    """The first principal component of class shares (Coppersmith, Hong and Hosking 1999)."""
    tallies, by_class = search.tallies, search.by_class
    for slot in range(node.classes):
        by_class[2, slot] = 1 / (1 + slot)
    for _ in range(4):
        centre = 0.0
        for slot in range(node.classes):
            by_class[1, slot], by_class[2, slot] = by_class[2, slot] / node.weight, 0.0
            centre += by_class[1, slot] * by_class[0, slot] / node.weight
        for at in range(listed):
            start, score = search.order[at] * node.stride, 0.0
            for slot in range(node.classes):
                score += by_class[1, slot] * tallies[index(start + FIRST_CLASS + slot)]
            search.scores[at] = score = score / tallies[index(start + WEIGHT)] - centre
            for slot in range(node.classes):
                by_class[2, slot] += score * tallies[index(start + FIRST_CLASS + slot)]
