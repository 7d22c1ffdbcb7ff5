"""The general search for a node's best cut on one feature: any keys, weights and criterion.

Rows are summed into a histogram by key, the keys that occur are listed in order, and the list is
scanned.
"""

import math

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import bits_float, index, integer, lowest_bit
from betahat.runtime.kernel import helper
from betahat.trees.depthwise.node import (
    DRAWS,
    FIRST_CLASS,
    OWN_SLOT,
    SUM,
    TIE_BITS,
    WEIGHT,
    Cut,
    GrowthRule,
    Node,
    SplitScratch,
    rounded,
)
from betahat.trees.search.eights import load_four, store_four
from betahat.trees.search.sorting import sort_by

_MOST_LEVELS_TO_ENUMERATE = 16
_POWER_ITERATIONS = 4


@helper
def best_cut(node: Node, rule: GrowthRule, search: SplitScratch, size: int, nominal: bool) -> Cut:
    """The best cut by `search.keys`, which are below `size`."""
    order, histogram = search.order, search.histogram
    _fill_histogram(node, search.keys, search.amounts, histogram, search.marks)
    listed = _list_keys(size, search.marks, order)
    has_missing = order[0] == 0 and not nominal
    if nominal and listed > 2:
        _order_levels(
            node, rule, histogram, search.slots, order, search.scores, search.axes, listed
        )
    gain, first, position = -1.0, integer(0), integer(0)
    # The missing key goes left with the lowest keys, or else is passed over and so goes right.
    for skipped in range(1 + has_missing):
        found, at = _scan(node, rule, histogram, search.slots, order, skipped, listed)
        if rounded(found) > rounded(gain):
            gain, first, position = found, skipped, at
    last_left, first_right = integer(order[max(position - 1, 0)]), integer(order[position])
    heavier_right = 2 * _clear(node, histogram, order, listed, first, position) < node.weight
    return Cut(
        gain=gain,
        last_left=last_left,
        first_right=first_right,
        position=position,
        listed=listed,
        # If no row here is missing, new rows that are go with the larger child.
        missing_right=first == 1 if has_missing else heavier_right,
        heavier_right=heavier_right,
        refinable=True,
    )


@helper
def _fill_histogram(
    node: Node, keys: Array, amounts: Array, histogram: Floats, marks: Ints
) -> None:
    """Also set a bit for each key that occurs, and one for each word of those bits."""
    for at in range(node.rows):
        key = integer(keys[at])
        start = key * node.stride
        store_four(histogram, start, load_four(histogram, start) + load_four(amounts, (at, 0)))
        if node.histogram_classes:
            slot = integer(amounts[at, OWN_SLOT])
            histogram[index(start + FIRST_CLASS + slot)] += amounts[at, WEIGHT]
        marks[0, index(key >> 6)] |= 1 << (key & 63)
        marks[1, index(key >> 12)] |= 1 << (key >> 6 & 63)


@helper
def _clear(
    node: Node, histogram: Floats, order: Array, listed: int, first: int, stop: int
) -> float:
    """Zero the listed keys' bins. Returns the weight that `order[first:stop]` had."""
    weight = 0.0
    for at in range(listed):
        start = order[at] * node.stride
        weight += histogram[index(start + WEIGHT)] * ((at >= first) & (at < stop))
        # Most bins are only four floats long, and as a whole loop it would become a slower call.
        store_four(histogram, start, 0)
        for quarter in range(1, node.stride >> 2):
            store_four(histogram, start + 4 * quarter, 0)
    return weight


@helper
def _list_keys(size: int, marks: Ints, order: Array) -> int:
    """List the marked keys in ascending order, and clear the marks. Returns how many there are."""
    by_key, by_word = marks[0], marks[1]
    listed = 0
    for group in range((size >> 12) + 1):
        words, by_word[group] = by_word[group], 0
        while words:
            word, words = 64 * group + lowest_bit(words), words & (words - 1)
            bits, by_key[index(word)] = by_key[index(word)], 0
            while bits:
                order[index(listed)], bits = 64 * word + lowest_bit(bits), bits & (bits - 1)
                listed += 1
    return listed


@helper
def _scan(
    node: Node,
    rule: GrowthRule,
    histogram: Floats,
    slots: Array,
    order: Array,
    first: int,
    listed: int,
) -> tuple[float, int]:
    """The best gain of sending `order[first:position]` left, and that position."""
    for slot in range(node.histogram_classes):
        slots[slot].left = 0
    draws = weight = total = 0.0
    best, position = -1, 0
    for at in range(first, listed - 1):
        start = order[index(at)] * node.stride
        draws += histogram[index(start + DRAWS)]
        weight += histogram[index(start + WEIGHT)]
        if node.histogram_classes:
            for slot in range(node.histogram_classes):
                slots[slot].left += histogram[index(start + FIRST_CLASS + slot)]
            gain = _class_gain(node, rule.entropy, slots, weight)
        else:
            total += histogram[index(start + SUM)]
            excess = total - weight * node.mean
            gain = excess * excess * node.weight / (weight * (node.weight - weight))
        allowed = (min(draws, node.draws - draws) >= rule.min_leaf) & (gain < math.inf)
        # -1 unless it is allowed, without a branch.
        merit = rounded(gain) | (int(allowed) - 1)
        position = at + 1 if merit > best else position
        best = max(best, merit)
    return (bits_float(best << TIE_BITS) if best >= 0 else -1.0), position


@helper
def _class_gain(node: Node, entropy: bool, slots: Array, weight: float) -> float:
    """The fall in impurity from sending the slots' `left` weights, which sum to `weight`, left."""
    rest, gain = node.weight - weight, 0.0
    if entropy:
        for slot in range(node.histogram_classes):
            left, whole = slots[slot].left, slots[slot].weight
            for part, side in ((left, weight), (whole - left, rest)):
                gain += part * math.log(part * node.weight / (side * whole)) if part > 0 else 0.0
        return max(gain, 0.0)
    for slot in range(node.histogram_classes):
        excess = slots[slot].left * node.weight - weight * slots[slot].weight
        gain += excess * excess
    return gain / (weight * rest * node.weight)


@helper
def _order_levels(
    node: Node,
    rule: GrowthRule,
    histogram: Floats,
    slots: Array,
    order: Array,
    scores: Floats,
    axes: Floats | None,
    listed: int,
) -> None:
    """Order the levels so that some cut is the best subset (Fisher 1958), or close to it."""
    if axes is None or node.histogram_classes <= 2:
        for at in range(listed):
            start = order[at] * node.stride
            scores[at] = histogram[index(start + SUM)] / histogram[index(start + WEIGHT)]
    elif rule.exact and listed <= _MOST_LEVELS_TO_ENUMERATE:
        subset = _best_subset(node, rule, histogram, slots, order, listed)
        for at in range(listed):
            scores[at] = -(subset >> at & 1)
    else:
        _score_by_main_axis(node, histogram, slots, order[:listed], scores, axes)
    sort_by(scores, order, listed)


@helper
def _best_subset(
    node: Node, rule: GrowthRule, histogram: Floats, slots: Array, order: Array, listed: int
) -> int:
    """A bit for each level that goes left. Gray's order tries them all, one move at a time."""
    for slot in range(node.histogram_classes):
        slots[slot].left = 0
    draws = weight = 0.0
    best, subset, best_subset = -1, 0, 0
    for step in range(1, 1 << (listed - 1)):
        moved = lowest_bit(step)
        subset ^= 1 << moved
        sign, start = 2 * (subset >> moved & 1) - 1, order[index(moved)] * node.stride
        draws += sign * histogram[index(start + DRAWS)]
        weight += sign * histogram[index(start + WEIGHT)]
        for slot in range(node.histogram_classes):
            slots[slot].left += sign * histogram[index(start + FIRST_CLASS + slot)]
        merit = rounded(_class_gain(node, rule.entropy, slots, weight))
        if merit > best and min(draws, node.draws - draws) >= rule.min_leaf:
            best, best_subset = merit, subset
    return best_subset


@helper
def _score_by_main_axis(
    node: Node, histogram: Floats, slots: Array, levels: Array, scores: Floats, axes: Floats
) -> None:
    """The first principal component of class shares (Coppersmith, Hong and Hosking 1999)."""
    classes, axis, next_axis = node.histogram_classes, axes[0], axes[1]
    for slot in range(classes):
        next_axis[slot] = 1 / (1 + slot)
    for _ in range(_POWER_ITERATIONS):
        centre = 0.0
        for slot in range(classes):
            axis[slot], next_axis[slot] = next_axis[slot] / node.weight, 0.0
            centre += axis[slot] * slots[slot].weight / node.weight
        for at in range(len(levels)):
            start, score = levels[at] * node.stride, 0.0
            for slot in range(classes):
                score += axis[slot] * histogram[index(start + FIRST_CLASS + slot)]
            scores[at] = score = score / histogram[index(start + WEIGHT)] - centre
            for slot in range(classes):
                next_axis[slot] += score * histogram[index(start + FIRST_CLASS + slot)]
