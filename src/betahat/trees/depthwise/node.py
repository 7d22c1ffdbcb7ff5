"""A node as the searches for its split see it, their scratch space, and what they report."""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.intrinsics import float_bits, index
from betahat.runtime.kernel import helper

# What one row adds to a histogram's bin, as one vector.
AMOUNTS = np.dtype([("draws", "f8"), ("weight", "f8"), ("sum", "f8"), ("padding", "f8")])
# Where those are in a bin. A weight for each of the node's `histogram_classes` follows them.
DRAWS, WEIGHT, SUM, FIRST_CLASS = 0, 1, 2, 4
# A class that occurs in the node: its code, its weight there and left of the cut being tried, and
# its part in the direction along which levels are ordered.
SLOT = np.dtype(
    [("code", "i8"), ("weight", "f8"), ("left", "f8"), ("axis", "f8"), ("next_axis", "f8")]
)
# Gains that differ only in these last bits are a tie, which the earlier split wins.
TIE_BITS = 16


class TreeResponse(NamedTuple):
    # Numbers, or class codes.
    response: Floats
    # Empty if all are one.
    weights: Floats
    # 0 for a number.
    classes: int


class GrowthRule(NamedTuple):
    mtry: int
    min_leaf: int
    min_split: int
    max_depth: int
    # A node whose risk is no more than this is a leaf.
    least_risk: float = 0.0
    # The share of a node's impurity that a split must remove; negative to allow any split.
    least_gain: float = -1.0
    entropy: bool = False
    # Try every threshold of every feature in turn, and take gains at face value, as CART does.
    exact: bool = False


class Node(NamedTuple):
    """Each row has a value: its response less `origin`, or 1 if its class is not `origin`."""

    rows: int
    # The rows, each as often as it was drawn.
    draws: float
    weight: float
    # Whether weights differ from draws.
    weighted: bool
    # The first row's response. Measured from it, a large mean costs no digits.
    origin: float
    mean: float
    impurity: float
    # The squared error, or the weight misclassified.
    risk: float
    # 0 if the values' sum tells all, as it does for a number, and for Gini on two classes.
    histogram_classes: int
    # The length of a histogram's bin, a multiple of four.
    stride: int


class SplitScratch(NamedTuple):
    """Scratch space."""

    # For each of the node's rows: its `AMOUNTS`, its key, and its class's slot.
    amounts: Array
    keys: Array
    row_slots: Array
    # A `SLOT` for each class in the node, in order of appearance; and by code, each one's slot.
    slots: Array
    slot_of_class: Ints
    # A bin for each key, and a two-level bitmap of the keys. All are zero between searches.
    histogram: Floats
    marks: Ints
    # The keys that occur, and what they are sorted by.
    order: Array
    scores: Floats


class Cut(NamedTuple):
    # Negative if no split is allowed.
    gain: float
    # For a number: the keys on either side.
    last_left: int
    first_right: int
    # For a factor: the first `position` of the `listed` keys in `SplitScratch.order` go left.
    position: int
    listed: int
    missing_right: bool
    heavier_right: bool
    # Whether a cut inside the two keys beside this one might be clearly better.
    refinable: bool


NO_CUT = Cut(-1.0, 0, 0, 0, 0, False, False, False)


@helper
def rounded(gain: float) -> int:
    """Orders gains as they are, but for rounding error."""
    return (float_bits(gain) + (1 << (TIE_BITS - 1))) >> TIE_BITS


@helper
def summarize(
    target: TreeResponse, entropy: bool, draws: Codes, rows: Array, search: SplitScratch
) -> Node:
    """Fill in the rows' amounts and the classes' slots."""
    slots, slot_of_class, origin = search.slots, search.slot_of_class, target.response[rows[0]]
    count = weight = total = squares = 0.0
    present = 0
    for at in range(len(rows)):
        row, amounts = rows[at], search.amounts[at]
        drawn, value = float(draws[row]), target.response[row] - origin
        mass = drawn * target.weights[row] if len(target.weights) else drawn
        if target.classes:
            code = index(int(target.response[row]))
            if slot_of_class[code] < 0:
                slot_of_class[code], slots[present].code, slots[present].weight = present, code, 0
                present += 1
            search.row_slots[at] = slot = index(slot_of_class[code])
            slots[slot].weight += mass
            value = 1.0 if slot else 0.0
        amounts.draws, amounts.weight, amounts.sum = drawn, mass, mass * value
        count, weight = count + drawn, weight + mass
        total, squares = total + mass * value, squares + mass * value * value
    heaviest, sum_of_squares = _release_slots(slots, present, slot_of_class)
    squared_error = squares - total * total / weight
    separate = present if present > 2 or entropy else 0
    return Node(
        rows=len(rows),
        draws=count,
        weight=weight,
        weighted=len(target.weights) > 0,
        origin=origin,
        mean=total / weight,
        impurity=weight - sum_of_squares / weight if separate > 1 else squared_error,
        risk=weight - heaviest if present > 1 else squared_error,
        histogram_classes=separate,
        stride=FIRST_CLASS + (separate + 3) // 4 * 4,
    )


@helper
def _release_slots(slots: Array, present: int, slot_of_class: Ints) -> tuple[float, float]:
    """Mark every class as having no slot. Returns their greatest weight, and the sum of squares."""
    heaviest = sum_of_squares = 0.0
    for at in range(present):
        slot = slots[at]
        slot_of_class[slot.code] = -1
        heaviest = max(heaviest, slot.weight)
        sum_of_squares += slot.weight * slot.weight
    return heaviest, sum_of_squares
