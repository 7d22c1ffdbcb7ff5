"""Boosting's histograms of gradients and hessians, and the best cut in one.

Only the smaller child of a split is counted. The larger one's histogram is its parent's less its
sibling's: histogram subtraction, as in LightGBM (Ke et al. 2017). A factor's levels are ordered by
their mean gradient, so that the best subset is a cut of that order (Fisher 1958).
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints, aligned
from betahat.runtime.intrinsics import index, integer, prefetch
from betahat.runtime.kernel import helper
from betahat.runtime.lanes import greater, lesser
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.trees.search import eights
from betahat.trees.search.binning import KEYS, Binned
from betahat.trees.search.eights import LANES, padded
from betahat.trees.search.packed_sums import (
    MOST_UNITS,
    best_of_lanes,
    gradient_of,
    hessian_of,
    no_cuts,
    with_cuts,
)
from betahat.trees.search.sorting import sort_by
from betahat.trees.search.splitting import discounted

# The sums of so many words' features about fill the first-level cache.
_WORDS_PER_PASS = 4
_LOOKAHEAD = 32
_TRANSPOSED_ROWS = 8_192
# A level's mean is ordered as if it had this many more rows at its node's mean.
_SMOOTHING_ROWS = 10


class HistogramLayout(NamedTuple):
    # The bins by row, eight features to a word.
    words: Ints
    # Where each feature starts among the sums that rows are counted into: a byte's worth of keys
    # apart, followed by the `wide` factors, which have too many levels for a byte.
    offsets: Ints
    wide: Ints
    length: int
    # Where each feature starts in a leaf's histogram, which has running sums and no gaps.
    bounds: Ints


class ScaledPenalties(NamedTuple):
    """In units of the packed pairs."""

    l1: float
    l2: float
    min_child_weight: float
    min_gain: float
    # What one degree of freedom gains on pure noise.
    noise: float
    # What one unit of a Newton step is worth.
    step_unit: float


class LeafCut(NamedTuple):
    # The gain, discounted for a factor; 0 if there is no cut.
    merit: float
    # The last key that goes left, or for a factor its position in the order of the levels.
    last_left: int
    missing_right: bool
    # The packed sum on the left.
    left: int


def lay_out(binned: Binned) -> HistogramLayout:
    features, height = binned.bins.shape
    words = aligned(height, padded(features) // 8, dtype=np.int64)
    by_row = words.view(np.uint8)

    def transpose(rows: tuple[int, int]) -> None:
        by_row[slice(*rows), :features] = binned.bins[:, slice(*rows)].T

    parallel_map(transpose, row_ranges(height, _TRANSPOSED_ROWS))
    wide, sizes = np.flatnonzero(binned.sizes > KEYS), padded(binned.sizes)
    ends, offsets = np.cumsum([KEYS * by_row.shape[1], *sizes[wide]]), KEYS * np.arange(features)
    offsets[wide] = ends[:-1]
    words = words.view("<i8").astype(np.int64, copy=False)
    return HistogramLayout(words, offsets, wide, int(ends[-1]), np.append(0, np.cumsum(sizes)))


@helper
def count_rows(
    binned: Binned, layout: HistogramLayout, rows: Array, pairs: Ints, sums: Ints
) -> None:
    """Add each row's pair to the sums at its keys.

    With rows fetched ahead, this runs at the processor's limit of one scattered store a cycle.
    """
    words, width, features = layout.words, layout.words.shape[1], len(layout.offsets)
    for first in range(0, width, _WORDS_PER_PASS):
        features_left, own = features - 8 * first, sums[8 * KEYS * first :]
        in_last_word = features_left % 8 if features_left < 8 * _WORDS_PER_PASS else 0
        for at in range(len(rows)):
            row, ahead = rows[at], integer(rows[index(min(at + _LOOKAHEAD, len(rows) - 1))])
            prefetch(words, ahead * width + first)
            prefetch(pairs, ahead)
            pair = pairs[row]
            for word in range(_WORDS_PER_PASS):
                if 8 * word + 8 <= features_left:
                    _count_word(words[row, index(first + word)], pair, own, word, 8)
            if in_last_word:
                _count_word(
                    words[row, index(width - 1)], pair, own, width - 1 - first, in_last_word
                )
    for feature in layout.wide:
        ranks, own = binned.ranks[binned.rank_lines[feature]], sums[layout.offsets[feature] :]
        for at in range(len(rows)):
            own[ranks[rows[at]]] += pairs[rows[at]]


@helper
def _count_word(keys: int, pair: int, sums: Ints, word: int, used: int) -> None:
    for byte in range(8):
        if byte == used:
            break
        sums[index(KEYS * (8 * word + byte) + (keys >> 8 * byte & 255))] += pair


@helper
def collect(by_shard: Ints, offset: int, smaller: Ints, larger: Ints, is_root: bool) -> None:
    """Move one feature's sums from the shards' lines into the smaller child's running sums.

    The larger child holds its parent's, from which they are taken away.
    """
    carried = eights.zeros()
    for at in range(0, len(smaller), LANES):
        sums = eights.zeros()
        for shard in range(len(by_shard)):
            sums = sums + eights.load(by_shard[shard], offset + at)
            eights.store(by_shard[shard], offset + at, 0)
        within = eights.running_sums(sums)
        eights.store(smaller, at, within + carried)
        if not is_root:
            eights.store(larger, at, eights.load(larger, at) - within - carried)
        carried = carried + eights.last_in_all(within)


@helper
def order_levels(leaf: Any, running: Ints, order: Array, scores: Floats) -> int:
    """List the levels that occur by their smoothed mean gradient. Returns how many do."""
    listed, before, mean = integer(0), 0, gradient_of(leaf.total) / hessian_of(leaf.total)
    smoothing = _SMOOTHING_ROWS * hessian_of(leaf.total) / leaf.rows
    for key in range(len(running)):
        own, before = running[key] - before, running[key]
        weight = hessian_of(own)
        order[index(listed)] = key
        scores[index(listed)] = (gradient_of(own) - mean * weight) / (weight + smoothing)
        listed += weight > 0
    sort_by(scores, order, listed)
    return listed


@helper
def best_leaf_cut(
    objective: ScaledPenalties,
    leaf: Any,
    least: int,
    running: Ints,
    nominal: bool,
    direction: int,
    room: tuple[Array, Floats, Ints],
) -> LeafCut:
    """The best cut of one feature that leaves each side a hessian of `least` units."""
    count, missing, total = len(running), running[0], leaf.total
    if nominal:
        order, scores, reordered = room
        count, missing = order_levels(leaf, running, order, scores), 0
        _sum_in_order(running, order, count, reordered)
        running = reordered
    best, position, missing_right = -1.0, integer(0), False
    # The running sums have the missing rows on the left. If there are any, try the right too.
    for side in range(1 + (missing != 0)):
        found, at = _scan(objective, running, count, side * missing, total, least, direction)
        if found > best:
            best, position, missing_right = found, at, side == 1
    if best < 0:
        return LeafCut(0.0, position, missing_right, position)
    left = running[index(position)] - missing_right * missing
    sides = _gain_of_step(objective, leaf, left) + _gain_of_step(objective, leaf, total - left)
    gain = max(sides - _gain_of_step(objective, leaf, total), 0.0)
    if missing == 0:
        # New rows that are missing, or of a level that this leaf lacks, go with the larger child.
        missing_right = 2 * hessian_of(left) < hessian_of(total)
    merit = discounted(gain, count, objective.noise) if nominal else gain
    return LeafCut(merit, position, missing_right, left)


@helper
def _scan(
    objective: ScaledPenalties,
    running: Ints,
    count: int,
    moved_right: int,
    total: int,
    least: int,
    direction: int,
) -> tuple[float, int]:
    """As `best_of_lanes`, up to a factor. Past `count`, `running` is padded with `total`.

    With h1 + h2 = 1, g1² / h1 + g2² / h2 is (g1 + g2)² + (g1 h2 - g2 h1)² / (h1 h2).
    """
    l1, least, best = objective.l1, min(least, MOST_UNITS), no_cuts()
    # With only the missing rows on the right, a cut is the first one over again.
    least_right = max(least, hessian_of(moved_right) + 1)
    scale = 1 / (hessian_of(total) + 2 * objective.l2)
    for at in range(0, count, LANES):
        left = eights.load(running, at) - moved_right
        gradients, hessians = eights.low_bits(left >> 32), eights.low_bits(left)
        rest = hessian_of(total) - hessians
        g1, g2 = eights.to_singles(gradients), eights.to_singles(gradient_of(total) - gradients)
        h1 = eights.to_singles(hessians) * scale + objective.l2 * scale
        h2 = eights.to_singles(rest) * scale + objective.l2 * scale
        if l1:
            g1, g2 = g1 - lesser(greater(g1, -l1), l1), g2 - lesser(greater(g2, -l1), l1)
        contrast, allowed = g1 * h2 - g2 * h1, (hessians >= least) & (rest >= least_right)
        gains = contrast * contrast / (h1 * h2)
        if l1:
            gains = gains + (g1 + g2) * (g1 + g2)
        if direction:
            # The first cut only sets the missing values apart, and they have no order.
            allowed = allowed & ((contrast * direction >= 0) | (eights.positions() + at < 1))
        best = with_cuts(best, at, gains, allowed)
    return best_of_lanes(best)


@helper
def newton_step(total: int, l1: float, l2: float) -> float:
    gradient = float(gradient_of(total))
    return (min(max(gradient, -l1), l1) - gradient) / max(hessian_of(total) + l2, 1.0)


@helper
def _gain_of_step(objective: ScaledPenalties, leaf: Any, total: int) -> float:
    """Twice the fall in the loss from giving these rows their own step within the leaf's bounds."""
    l1, l2 = objective.l1, objective.l2
    step = min(max(newton_step(total, l1, l2), leaf.lowest), leaf.highest)
    linear = gradient_of(total) * step + l1 * abs(step)
    return -2 * linear - (hessian_of(total) + l2) * step * step


@helper
def _sum_in_order(running: Ints, order: Array, count: int, reordered: Ints) -> None:
    """Running sums over the keys in another order, padded with the total."""
    total = 0
    for at in range(count):
        key = order[at]
        total += running[key] - running[index(max(key - 1, 0))] * (key > 0)
        reordered[at] = total
    eights.store(reordered, count, total)
