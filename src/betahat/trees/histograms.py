"""Sums of derivatives by key, and the best cut in them.

A row's gradient and hessian are rounded to integers and packed in one word, so that one addition
serves both, and sums are exact in any order: on any number of threads, and after a subtraction.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.kernel import helper
from betahat.trees.binning import KEYS, Binned
from betahat.trees.intrinsics import float_bits, index, prefetch
from betahat.trees.partition import discounted, sort_by

# Rows gathered at a time, and how far ahead of the gathering they are fetched.
CHUNK = 512
_LOOKAHEAD = 24
_POSITION_BITS = 20
# A level's mean is ordered as if it had this many more rows at its node's mean.
_SMOOTHING_ROWS = 10


class Packed(NamedTuple):
    """The bins by row, eight features to a word, and where each feature's sums start."""

    words: Ints
    offsets: Ints
    # The factors with too many levels for a byte.
    wide: Ints


class Objective(NamedTuple):
    """What a gain depends on, beside the sums."""

    # What one unit of the packed integers is worth.
    gradient_unit: float
    hessian_unit: float
    l1: float
    l2: float
    # What one degree of freedom gains on pure noise.
    noise: float


class LeafCut(NamedTuple):
    # The gain, discounted for a factor; not positive if there is no cut.
    merit: float
    # The last key that goes left, or for a factor its position in the order of the levels.
    last_left: int
    missing_right: bool
    # The packed sum on the left.
    left: int


def pack_bins(binned: Binned) -> tuple[Packed, int]:
    """Also the length of a histogram."""
    features, height = binned.bins.shape
    by_row = np.zeros((height, (features + 7) // 8 * 8), dtype=np.uint8)
    for start in range(0, height, 8 * CHUNK):
        by_row[start : start + 8 * CHUNK, :features] = binned.bins[:, start : start + 8 * CHUNK].T
    wide = np.flatnonzero(binned.sizes > KEYS)
    bounds = np.cumsum([KEYS * by_row.shape[1], *binned.sizes[wide]])
    offsets = KEYS * np.arange(features)
    offsets[wide] = bounds[:-1]
    words = by_row.view("<i8").astype(np.int64, copy=False)
    return Packed(words, offsets, wide), int(bounds[-1] + 7) // 8 * 8


@helper
def pack(gradient: float, hessian: float) -> int:
    """Both are in units. Every row weighs at least one, so an empty key is one that weighs none."""
    return (int(np.floor(gradient + 0.5)) << 32) + max(int(hessian + 0.5), 1)


@helper
def hessian_of(total: int) -> int:
    return total & 0xFFFFFFFF


@helper
def unpack(objective: Objective, total: int) -> tuple[float, float]:
    """The gradient and the hessian, with their penalties."""
    gradient = (total >> 32) * objective.gradient_unit
    shrunk = gradient - min(max(gradient, -objective.l1), objective.l1)
    return shrunk, hessian_of(total) * objective.hessian_unit + objective.l2


@helper
def count_rows(
    binned: Binned, packed: Packed, rows: Array, pairs: Ints, gathered: Ints, sums: Ints
) -> None:
    """Add each row's pair to the sums at its keys.

    Cache misses are the cost. So rows are fetched ahead and gathered, and then counted a word at a
    time, which keeps the eight features' sums in the first-level cache.
    """
    words, width = packed.words, packed.words.shape[1]
    for first in range(0, len(rows), CHUNK):
        chunk = rows[first : first + CHUNK]
        for at in range(len(chunk)):
            ahead = np.int64(rows[index(min(first + at + _LOOKAHEAD, len(rows) - 1))])
            prefetch(words, ahead * width)
            prefetch(words, ahead * width + width - 1)
            prefetch(pairs, ahead)
            gathered[index(width), at] = pairs[chunk[at]]
            for word in range(width):
                gathered[word, at] = words[chunk[at], word]
        for word in range(width):
            eight = sums[8 * KEYS * word :]
            for at in range(len(chunk)):
                keys, pair = gathered[word, at], gathered[index(width), at]
                for byte in range(8):
                    # A feature that does not exist would make every row wait on one sum.
                    if 8 * word + byte < len(packed.offsets):
                        eight[index(KEYS * byte + (keys >> 8 * byte & 255))] += pair
        for feature in packed.wide:
            ranks, own = binned.ranks[binned.rank_lines[feature]], sums[packed.offsets[feature] :]
            for at in range(len(chunk)):
                own[ranks[chunk[at]]] += gathered[index(width), at]


@helper
def order_levels(sums: Ints, total: int, rows: int, order: Array, scores: Floats) -> int:
    """List the levels that occur by their smoothed mean gradient. Returns how many do."""
    listed, mean = 0, (total >> 32) / hessian_of(total)
    smoothing = _SMOOTHING_ROWS * hessian_of(total) / rows
    for key in range(len(sums)):
        weight = hessian_of(sums[key])
        order[index(listed)] = key
        scores[index(listed)] = ((sums[key] >> 32) - mean * weight) / (weight + smoothing)
        listed += weight > 0
    sort_by(scores, order, listed)
    return listed


@helper
def best_leaf_cut(
    objective: Objective,
    sums: Ints,
    nominal: bool,
    total: int,
    rows: int,
    least: int,
    order: Array,
    scores: Floats,
    running: Ints,
) -> LeafCut:
    """The best cut of one feature that leaves each side a hessian of `least` units."""
    count = order_levels(sums, total, rows, order, scores) if nominal else len(sums)
    left, missing = 0, 0 if nominal else sums[0]
    for at in range(count):
        left += sums[order[at]] if nominal else sums[at]
        running[at] = left
    best, missing_right = 0, False
    for side in range(1 + (missing != 0)):
        # With the missing rows on the right, a cut after the last key would repeat the first cut.
        found = _scan(objective, running[: count - 1], side * missing, total, least)
        if found > best:
            best, missing_right = found, side == 1
    if best == 0:
        return LeafCut(0.0, 0, False, 0)
    position = ~best & ((1 << _POSITION_BITS) - 1)
    left = running[position] - missing_right * missing
    gradient, hessian = unpack(objective, total)
    gain = _worth(objective, left, total - left) - gradient * gradient / hessian
    if missing == 0:
        # New rows that are missing go with the larger child.
        missing_right = 2 * hessian_of(left) < hessian_of(total)
    merit = discounted(gain, count, objective.noise) if nominal else gain
    return LeafCut(merit, position, missing_right, left)


@helper
def _worth(objective: Objective, left: int, right: int) -> float:
    """Twice the fall in the loss from giving each side its Newton step."""
    (g1, h1), (g2, h2) = unpack(objective, left), unpack(objective, right)
    return (g1 * g1 * h2 + g2 * g2 * h1) / (h1 * h2)


@helper
def _scan(objective: Objective, running: Ints, moved: int, total: int, least: int) -> int:
    """The best worth, with its position in the low bits: a maximum of integers vectorises."""
    best, low_bits = 0, (1 << _POSITION_BITS) - 1
    for at in range(len(running)):
        left = running[at] - moved
        allowed = min(hessian_of(left), hessian_of(total - left)) >= least
        merit = (float_bits(_worth(objective, left, total - left)) | low_bits) ^ at
        best = max(best, merit * allowed)
    return best
