"""A node as the searches for its split see it, their scratch space, and what they report."""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.intrinsics import float_bits, index
from betahat.runtime.kernel import helper

# What one row adds to a histogram's bin, as one vector of four; the last is just its class's slot.
# In a bin, a weight for each of the node's `histogram_classes` follows them.
DRAWS, WEIGHT, SUM, OWN_SLOT, FIRST_CLASS = range(5)
# A class that occurs in the node: its code, its first row, and its weight there and left of the cut
# being tried.
SLOT = np.dtype([("code", "i8"), ("start", "i8"), ("weight", "f8"), ("left", "f8")])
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
    # Each two of the `histogram_classes` make a group. Without any, there is one.
    groups: int


class SplitScratch(NamedTuple):
    """Scratch space."""

    # For each of the node's rows: what it adds to a bin, and its key.
    amounts: Floats
    keys: Array
    # A `SLOT` for each class in the node, and two more that start after its last row.
    slots: Array
    # A bin for each key, and a two-level bitmap of the keys. All are zero between searches.
    histogram: Floats
    marks: Ints
    # The keys that occur, and what they are sorted by.
    order: Array
    scores: Floats
    # Two directions among the classes, along which levels are ordered. None without factors or
    # with under three classes, which spares compiling that.
    axes: Floats | None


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


# Apart from its caller, it keeps its sums in registers.
@helper(inline=False)
def summarize(
    target: TreeResponse,
    entropy: bool,
    draws: Codes,
    rows: Array,
    all_amounts: Floats,
    slots: Array,
) -> Node:
    """Fill in the rows' amounts and the classes' slots. The rows are ordered by class."""
    origin = target.response[rows[0]]
    count = weight = total = squares = heaviest = weight_squares = 0.0
    at = present = 0
    while at < len(rows):
        slot, code, own_weight = slots[present], target.response[rows[index(at)]], 0.0
        slot.code, slot.start = code, at
        while at < len(rows):
            row, amounts = rows[index(at)], all_amounts[index(at)]
            if target.classes and target.response[row] != code:
                break
            drawn = float(draws[row])
            value = 1.0 * (present > 0) if target.classes else target.response[row] - origin
            mass = drawn * target.weights[row] if len(target.weights) else drawn
            amounts[DRAWS], amounts[WEIGHT] = drawn, mass
            amounts[SUM], amounts[OWN_SLOT] = mass * value, present
            count, own_weight, at = count + drawn, own_weight + mass, at + 1
            total, squares = total + mass * value, squares + mass * value * value
        slot.weight, weight, present = own_weight, weight + own_weight, present + 1
        heaviest = max(heaviest, own_weight)
        weight_squares += own_weight * own_weight
    slots[present].start = slots[present + 1].start = len(rows)
    squared_error = squares - total * total / weight
    separate = present if present > 2 or entropy else 0
    return Node(
        rows=len(rows),
        draws=count,
        weight=weight,
        weighted=len(target.weights) > 0,
        origin=origin,
        mean=total / weight,
        impurity=weight - weight_squares / weight if separate > 1 else squared_error,
        risk=weight - heaviest if present > 1 else squared_error,
        histogram_classes=separate,
        stride=FIRST_CLASS + (separate + 3 & -4),
        groups=present + 1 >> 1,
    )
