"""The predictor for many rows and many small trees, as boosting has.

Each value is first replaced by its rank among the thresholds that the trees use. That rank and a
row's place in a tree both fit in a byte, so one vector instruction puts a split to 32 rows or more.
"""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from betahat.data.factor import Column
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.trees.features import level_counts, stack
from betahat.trees.nodes import (
    FEATURE_SHIFT,
    MISSING_RIGHT,
    NOMINAL,
    Ensemble,
    Nodes,
    has_bit,
    one_tree,
)
from betahat.trees.search.binning import KEYS, assign_bins

# With fewer, ranking the thresholds and the values costs more than it saves.
_LEAST_ROWS, _LEAST_VISITS, _LEAST_SPLITS_PER_FEATURE = 128, 20_000, 10
_BLOCK_ROWS = 4_096


class _BinnedSplits(NamedTuple):
    # The features that are split on, and for each its levels or else its bins' upper bounds.
    features: Ints
    levels: Ints
    highs: Floats
    # By node: its feature's position among those, and the first bin that goes right.
    lines: Ints
    first_right: Ints


_KNOWN: WeakKeyDictionary[Ensemble, _BinnedSplits | None] = WeakKeyDictionary()


def sum_small_trees(
    trees: Ensemble, columns: Sequence[Column], height: int, outputs: int
) -> Floats | None:
    """As `sum_trees`. None if the trees do not fit in bytes, or would not gain."""
    if height < _LEAST_ROWS or height * len(trees) < _LEAST_VISITS:
        return None
    if trees not in _KNOWN:
        _KNOWN[trees] = _bin_splits(trees, level_counts(columns))
    if (splits := _KNOWN[trees]) is None:
        return None
    used = [columns[feature] for feature in splits.features]
    numeric, nominal = np.flatnonzero(splits.levels == 0), np.flatnonzero(splits.levels)

    def on_block(bounds: tuple[int, int]) -> Floats:
        rows, count = slice(*bounds), bounds[1] - bounds[0]
        bins, totals = np.empty((len(used), count), np.uint8), np.zeros((outputs, count))
        bins[nominal] = stack([used[line] for line in nominal], rows, count)
        assign_bins(splits.highs, numeric, stack([used[at] for at in numeric], rows, count), bins)
        _add_trees(trees.starts, trees.nodes, splits, bins, np.empty(count, np.uint8), totals)
        return totals.T

    return np.concatenate(parallel_map(on_block, row_ranges(height, _BLOCK_ROWS)))


def _bin_splits(trees: Ensemble, all_levels: Ints) -> _BinnedSplits | None:
    if trees.shares.size or np.diff(trees.starts).max() > KEYS:
        return None
    splits = np.flatnonzero(trees.children)
    features, split_lines = np.unique(trees.codes[splits] >> FEATURE_SHIFT, return_inverse=True)
    levels = all_levels[features]
    if len(splits) <= _LEAST_SPLITS_PER_FEATURE * len(features) or levels.max() >= KEYS:
        return None
    highs = np.full((len(features), KEYS), np.inf)
    lines, first_right = np.zeros((2, len(trees.values)), dtype=np.int64)
    lines[splits] = split_lines
    for line in np.flatnonzero(levels == 0):
        own = splits[split_lines == line]
        thresholds = np.union1d(trees.values[own], -np.inf)
        if len(thresholds) >= KEYS:
            return None
        highs[line, : len(thresholds)] = np.nextafter(thresholds, -np.inf)
        first_right[own] = 1 + np.searchsorted(thresholds, trees.values[own])
    return _BinnedSplits(features, levels, highs, lines, first_right)


@kernel(allocates=False)
def _add_trees(
    starts: Ints, nodes: Nodes, splits: _BinnedSplits, bins: Array, places: Array, totals: Floats
) -> None:
    for number in range(len(starts) - 1):
        tree, first = one_tree(nodes, starts, number), starts[number]
        for row in range(len(places)):
            places[row] = 0
        for node in range(len(tree.children)):
            if tree.children[node]:
                line, first_right = splits.lines[first + node], splits.first_right[first + node]
                _split(tree, node, first_right, splits.levels[line], bins[line], places)
        sums = totals[number % len(totals)]
        for row in range(len(places)):
            sums[row] += tree.values[index(places[row])]


@helper
def _split(
    tree: Nodes, node: int, first_right: int, levels: int, keys: Array, places: Array
) -> None:
    """Move the rows that are at a node to its children."""
    left, code = integer(tree.children[node]), tree.codes[node]
    if not code & NOMINAL:
        # Bytes wrap around, so the missing key 0 comes just after the last bin.
        span = KEYS - 1 - first_right + (code & MISSING_RIGHT > 0)
        _move(keys, places, node, first_right, span, left + 1, left)
        return
    for key in range(levels + 1):
        if has_bit(tree.subsets, int(tree.values[node]) + key):
            _move(keys, places, node, key, integer(0), left + 1, node)
    _move(keys, places, node, left, left, left, left)


@helper
def _move(
    keys: Array, places: Array, node: int, first: int, span: int, inside: int, outside: int
) -> None:
    """Move a node's rows by whether their keys lie from `first` to `first + span`."""
    here, low, width = np.uint8(node), np.uint8(first), np.uint8(span)
    if_inside, if_outside = np.uint8(inside), np.uint8(outside)
    for row in range(len(places)):
        moved = if_inside if np.uint8(keys[row] - low) <= width else if_outside
        places[row] = moved if places[row] == here else places[row]
