"""Choosing a node's split: which features to try, at which resolution, and which wins."""

from typing import NamedTuple

from betahat.runtime.arrays import Array, Ints
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper
from betahat.trees.depthwise.binned_cuts import (
    NOT_FOUND,
    Bins,
    describe_cut,
    pack_rows,
    search_bins,
)
from betahat.trees.depthwise.general_cuts import best_cut
from betahat.trees.depthwise.node import NO_CUT, Cut, GrowthRule, Node, SplitScratch, rounded
from betahat.trees.search.binning import KEYS, Binned
from betahat.trees.search.splitting import discounted

# In place of a base: the keys are bins.
BINS = -2


class SplitCandidates(NamedTuple):
    # The features that vary, in the order of their last draw.
    features: Ints
    # Those that the search of bins has left for the general one.
    deferred: Ints
    # The levels of the best nominal cut, in its order.
    best_order: Array


class Choice(NamedTuple):
    feature: int
    # What to add to the cut's keys to get ranks, or BINS.
    base: int
    cut: Cut


class _Keys(NamedTuple):
    """How one search reads a feature: by bins, or by ranks less `base`."""

    feature: int
    base: int
    size: int
    # Only these bins are read by rank. Key 1 takes all below them, and the last key all above.
    lowest_bin: int
    highest_bin: int


@helper
def choose(
    binned: Binned,
    node: Node,
    rule: GrowthRule,
    rows: Array,
    features: Ints,
    candidates: SplitCandidates,
    bins: Bins,
    search: SplitScratch,
) -> Choice:
    """The best split on these features. Its gain is negative if there is none."""
    deferred = candidates.deferred
    best, count = _choose_by_bins(
        binned, node, rule, rows, features, deferred, bins, search.amounts, search.slots
    )
    best_merit = rounded(best.cut.gain)
    # A last turn looks again, among exact values, at a refinable cut between quantized bins. It
    # shares the loop so that the search is compiled only once.
    for turn in range(count + 1):
        if turn < count:
            keys = _usual_keys(binned, deferred[turn], rows, rule.exact)
        elif best.cut.refinable and _can_refine(binned.rank_lines, best):
            keys = _keys_around(binned, best)
        else:
            break
        _load_keys(binned, keys, rows, search.keys)
        nominal = binned.nominal[index(keys.feature)]
        cut = best_cut(node, rule, search, keys.size, nominal)
        gain = cut.gain
        if nominal and not rule.exact:
            gain = discounted(gain, cut.listed, node.impurity / node.rows)
        if rounded(gain) > best_merit and gain >= 0:
            best, best_merit = Choice(keys.feature, keys.base, cut), rounded(gain)
            for at in range(cut.listed if nominal else 0):
                candidates.best_order[at] = search.order[at]
    return best


@helper
def _choose_by_bins(
    binned: Binned,
    node: Node,
    rule: GrowthRule,
    rows: Array,
    features: Ints,
    deferred: Ints,
    bins: Bins,
    amounts: Array,
    slots: Array,
) -> tuple[Choice, int]:
    """The best split among the features that can be searched so, and how many others it defers."""
    packable = not rule.exact and not node.weighted
    if packable:
        pack_rows(node, amounts, slots, bins)
    count = free_part = best_feature = integer(0)
    best = NOT_FOUND
    for turn in range(len(features)):
        feature = index(features[turn])
        if not packable or binned.nominal[feature] or _share_a_bin(binned, feature, rows):
            deferred[index(count)] = feature
            count += 1
            continue
        column, size = binned.bins[feature], binned.sizes[feature]
        found = search_bins(node, rows, column, size, rule.min_leaf, bins, free_part)
        if found.gain > best.gain:
            best, best_feature, free_part = found, integer(feature), 1 - free_part
    if best.gain < 0:
        return Choice(0, BINS, NO_CUT), count
    cut = describe_cut(node, best, binned.sizes[index(best_feature)], bins, 1 - free_part)
    return Choice(best_feature, BINS, cut), count


@helper
def _share_a_bin(binned: Binned, feature: int, rows: Array) -> bool:
    """Whether, to judge by three of them, the rows share one quantized bin."""
    column = binned.bins[feature]
    key, middle, last = column[rows[0]], rows[index(len(rows) >> 1)], rows[index(len(rows) - 1)]
    shared = (key == column[middle]) & (key == column[last])
    return shared and binned.lows[feature, key] < binned.highs[feature, key]


@helper
def _usual_keys(binned: Binned, feature: int, rows: Array, exact: bool) -> _Keys:
    """Bins, unless they would hide too much."""
    line, size, base = binned.rank_lines[index(feature)], binned.sizes[index(feature)], BINS
    if size > KEYS:
        base = 0
    elif line >= 0 and (exact or _share_a_bin(binned, index(feature), rows)):
        base, size = 0, binned.first_ranks[line, size]
    return _Keys(feature, base, size, 0, KEYS)


@helper
def _can_refine(rank_lines: Ints, choice: Choice) -> bool:
    is_quantized = choice.base == BINS and rank_lines[index(choice.feature)] >= 0
    return is_quantized and choice.cut.last_left > 0


@helper
def _keys_around(binned: Binned, choice: Choice) -> _Keys:
    """The ranks in the bins on either side of a cut, from key 2 on."""
    first_ranks = binned.first_ranks[binned.rank_lines[index(choice.feature)]]
    lowest, highest = choice.cut.last_left, choice.cut.first_right
    base = first_ranks[lowest] - 2
    return _Keys(choice.feature, base, first_ranks[highest + 1] - base + 1, lowest, highest)


@helper
def _load_keys(binned: Binned, keys: _Keys, rows: Array, loaded: Array) -> None:
    feature, base, size, lowest, highest = keys
    column = binned.bins[index(feature)]
    if base == BINS:
        for at in range(len(rows)):
            loaded[at] = column[rows[at]]
        return
    ranks = binned.ranks[index(binned.rank_lines[feature])]
    for at in range(len(rows)):
        key = integer(column[rows[at]])
        if highest == KEYS or index(key - lowest) <= index(highest - lowest):
            loaded[at] = ranks[rows[at]] - base
        else:
            loaded[at] = (key > 0) + (key > highest) * (size - 2)
