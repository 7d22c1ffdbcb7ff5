"""Choosing a node's split: which features to try, at which resolution, and which wins."""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import index, integer, random_share
from betahat.runtime.kernel import helper
from betahat.trees.binned_cuts import Bins, describe_cut, search_bins
from betahat.trees.binning import KEYS, Binned
from betahat.trees.pairs import UNITS, beats, hessian_of, pack
from betahat.trees.partition import discounted
from betahat.trees.splits import COUNT, SUM, Cut, Node, Search, best_cut, rounded

COARSE = -2


class Candidates(NamedTuple):
    # The features, of which the first are those to try.
    features: Ints
    # Those that the search of bins cannot take.
    deferred: Ints
    # The levels of the best nominal cut, in its order.
    best_order: Array


class Choice(NamedTuple):
    feature: int
    # What to add to the cut's keys to get ranks, or COARSE if they are bins.
    base: int
    cut: Cut


@helper
def draw_features(features: Ints, count: int, seed: int, stream: int) -> None:
    """The first steps of a shuffle."""
    for turn in range(count):
        other = index(turn + int(random_share(seed, stream + turn) * (len(features) - turn)))
        features[turn], features[other] = features[other], features[turn]


@helper
def choose(
    binned: Binned,
    node: Node,
    rows: Array,
    mtry: int,
    candidates: Candidates,
    bins: Bins,
    search: Search,
) -> Choice:
    """The best split on the first `mtry` features. Its gain is negative if there is none.

    A last turn looks again, among exact values, at a doubtful cut between blurred bins.
    """
    best, deferred = _choose_by_bins(binned, node, rows, search.amounts, mtry, candidates, bins)
    best_merit = rounded(best.cut.gain)
    for turn in range(deferred + 1):
        if turn < deferred:
            feature = candidates.deferred[turn]
            base, size = _resolution(binned, feature, rows, node.exact)
            lowest, highest = 1, KEYS
        elif not best.cut.doubtful:
            break
        else:
            feature, cut, line = best.feature, best.cut, binned.rank_lines[index(best.feature)]
            if best.base != COARSE or line < 0 or cut.last_left == 0:
                break
            # Key 1 takes all that is below the cut's two bins, and the last key all that is above.
            lowest, highest = cut.last_left, cut.first_right
            base = binned.first_ranks[line, lowest] - 2
            size = binned.first_ranks[line, highest + 1] - base + 1
        _load_keys(binned, feature, base, size, lowest, highest, rows, search.keys)
        nominal = binned.nominal[index(feature)]
        cut = best_cut(node, search, size, nominal)
        gain = cut.gain
        if nominal and not node.exact:
            gain = discounted(gain, cut.listed, node.impurity / node.rows)
        if rounded(gain) > best_merit and gain >= 0:
            best, best_merit = Choice(feature, base, cut), rounded(gain)
            for at in range(cut.listed if nominal else 0):
                candidates.best_order[at] = search.order[at]
    return best


@helper
def _choose_by_bins(
    binned: Binned,
    node: Node,
    rows: Array,
    amounts: Floats,
    mtry: int,
    candidates: Candidates,
    bins: Bins,
) -> tuple[Choice, int]:
    """The best split among the features that can be searched so, and how many cannot."""
    packable = not node.exact and not node.classes and not node.weighted
    scale = UNITS / np.sqrt(node.weight * node.impurity)
    total = deferred = line = best = best_feature = integer(0)
    best_missing_right = False
    if packable:
        for at in range(node.rows):
            draws = amounts[index(4 * at + COUNT)]
            residual = amounts[index(4 * at + SUM)] - draws * node.mean
            bins.pairs[at] = pair = pack(residual * scale, draws)
            total += pair
        # One row takes up what rounding has left over.
        bins.pairs[0] -= total - hessian_of(total)
        total = hessian_of(total)
    for turn in range(mtry):
        feature = index(candidates.features[turn])
        if not packable or binned.nominal[feature] or _is_crowded(binned, feature, rows):
            candidates.deferred[index(deferred)] = feature
            deferred += 1
            continue
        column, size, least = binned.bins[feature], binned.sizes[feature], int(node.min_leaf)
        found, missing_right = search_bins(column, size, rows, total, least, bins, line)
        if beats(found, best):
            best, best_feature, best_missing_right = found, integer(feature), missing_right
            line = 1 - line
    if not best:
        return Choice(0, COARSE, Cut(-1.0, 0, 0, 0, 0, False, False, False)), deferred
    size = binned.sizes[index(best_feature)]
    cut = describe_cut(best, best_missing_right, size, node, bins, 1 - line, scale)
    return Choice(best_feature, COARSE, cut), deferred


@helper
def _is_crowded(binned: Binned, feature: int, rows: Array) -> bool:
    """Whether, to judge by three of them, the rows share one blurred bin."""
    column = binned.bins[feature]
    key, middle, last = column[rows[0]], rows[index(len(rows) >> 1)], rows[index(len(rows) - 1)]
    shared = (key == column[middle]) & (key == column[last])
    return shared and binned.lows[feature, key] < binned.highs[feature, key]


@helper
def _resolution(binned: Binned, feature: int, rows: Array, exact: bool) -> tuple[int, int]:
    """The base and the number of the keys to search: bins, unless they would hide too much."""
    line, size = binned.rank_lines[index(feature)], binned.sizes[index(feature)]
    if size > KEYS:
        return 0, size
    if line >= 0 and (exact or _is_crowded(binned, index(feature), rows)):
        return 0, binned.first_ranks[line, size]
    return COARSE, size


@helper
def _load_keys(
    binned: Binned,
    feature: int,
    base: int,
    size: int,
    lowest: int,
    highest: int,
    rows: Array,
    keys: Array,
) -> None:
    """Bins; or ranks less `base`, for the rows in the bins from `lowest` to `highest`."""
    column = binned.bins[index(feature)]
    if base == COARSE:
        for at in range(len(rows)):
            keys[at] = column[rows[at]]
        return
    ranks = binned.ranks[index(binned.rank_lines[feature])]
    for at in range(len(rows)):
        key = integer(column[rows[at]])
        if highest == KEYS or index(key - lowest) <= index(highest - lowest):
            keys[at] = ranks[rows[at]] - base
        else:
            keys[at] = (key > 0) + (key > highest) * (size - 2)
