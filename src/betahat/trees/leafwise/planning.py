"""What one thread does between the steps of a boosting tree: it decides, and writes the nodes."""

from typing import Any, NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Ints
from betahat.runtime.intrinsics import integer
from betahat.runtime.kernel import helper
from betahat.trees.leafwise.histograms import ScaledPenalties, order_levels
from betahat.trees.leafwise.shared_state import IN_BAG, Shards, SharedState
from betahat.trees.nodes import Nodes, split_code
from betahat.trees.search.binning import Binned
from betahat.trees.search.packed_sums import hessian_of, newton_step
from betahat.trees.search.splitting import midpoint, write_subset

# The steps: list the rows; then count, search and divide for each split; then update the scores.
BEGIN, COUNT, SEARCH, DIVIDE, UPDATE = range(5)


class TreeOptions(NamedTuple):
    leaves: int
    max_depth: int
    min_leaf: int
    learning_rate: float
    longest_step: float
    subsample: float
    colsample: float


@helper
def can_split(options: TreeOptions, leaf: Any) -> bool:
    return leaf.depth < options.max_depth and leaf.rows >= 2 * options.min_leaf


@helper
def least_hessian(objective: ScaledPenalties, options: TreeOptions, leaf: Any) -> int:
    """For a child. Rows are not counted by key: each stands for its leaf's mean hessian."""
    by_rows = (options.min_leaf - 0.5) * hessian_of(leaf.total) / max(leaf.rows, 1)
    least = max(by_rows * (options.min_leaf > 1), objective.min_child_weight, 1.0)
    return int(np.ceil(min(least, 2.0**32)))


@helper
def plan(
    binned: Binned,
    bounds: Ints,
    objective: ScaledPenalties,
    options: TreeOptions,
    shared: SharedState,
    shards: Shards,
    out: Nodes,
) -> int:
    """What follows the step that is just done. `bounds` are the layout's."""
    progress = shared.progress[0]
    if progress.step == COUNT:
        return SEARCH
    if progress.step == SEARCH:
        _keep_best_cuts(progress, shards.cuts, shared.cuts)
    else:
        if progress.step == BEGIN:
            _start_root(progress, shared.leaves[0], shards.totals)
        _size_new_leaves(progress, shared.leaves, shared.cuts, shared.ranges)
        if progress.leaves < options.leaves and can_split(options, shared.leaves[progress.larger]):
            return COUNT
    best = integer(0)
    for leaf in range(progress.leaves):
        best = leaf if shared.cuts[leaf].merit > shared.cuts[best].merit else best
    if progress.leaves < options.leaves and shared.cuts[best].merit > objective.min_gain:
        _write_split(binned, bounds, best, shared, shards, out)
        _add_children(progress, shared.leaves, best, shared.cuts[best].left)
        return DIVIDE
    for leaf in range(progress.leaves):
        _write_leaf(objective, options, shared.leaves[leaf], out)
        shared.gains[shared.leaves[leaf].node] = 0
    return UPDATE


@helper
def _start_root(progress: Any, root: Any, totals: Ints) -> None:
    progress.leaves = 1
    root.node = root.depth = root.histogram = root.total = 0
    for shard in range(len(totals)):
        root.total += totals[shard]


@helper
def _size_new_leaves(progress: Any, leaves: Array, cuts: Array, ranges: Array) -> None:
    """Count the rows of the two children, or of the root as both, and give them histograms."""
    left, right = progress.parent, progress.leaves - 1
    for leaf in (left, right):
        leaves[leaf].rows, cuts[leaf].merit = 0, 0.0
        for shard in range(ranges.shape[1]):
            counted = ranges[leaf, shard, IN_BAG]
            leaves[leaf].rows += counted.stop - counted.start
    progress.smaller = left if leaves[left].rows < leaves[right].rows else right
    progress.larger = left + right - progress.smaller
    # The larger child's histogram is its parent's, less the smaller's.
    leaves[progress.larger].histogram = leaves[left].histogram
    leaves[progress.smaller].histogram = right


@helper
def _keep_best_cuts(progress: Any, by_shard: Array, cuts: Array) -> None:
    for side in range(2):
        leaf = progress.larger if side else progress.smaller
        for shard in range(len(by_shard)):
            if by_shard[shard, side].merit > cuts[leaf].merit:
                cuts[leaf] = by_shard[shard, side]


@helper
def _write_split(
    binned: Binned, bounds: Ints, parent: int, shared: SharedState, shards: Shards, out: Nodes
) -> None:
    progress, leaf, cut = shared.progress[0], shared.leaves[parent], shared.cuts[parent]
    feature, missing_right, order = cut.feature, cut.missing_right > 0, shards.order[0]
    size, nominal = binned.sizes[feature], binned.nominal[feature]
    running = shared.histograms[leaf.histogram][bounds[feature] : bounds[feature + 1]]
    progress.first_byte = first_byte = progress.subset_bytes
    if nominal:
        value, listed = 8.0 * first_byte, order_levels(leaf, running, order, shards.scores[0])
        progress.subset_bytes = write_subset(
            out.subsets, first_byte, size, order, listed, cut.last_left + 1, missing_right
        )
    elif cut.last_left == 0:
        # Only missing values go left.
        value = -np.inf
    else:
        cut.last_left = key = _middle_of_gap(running, cut.last_left, size)
        value = midpoint(binned.highs[feature, key], binned.lows[feature, key + 1])
    out.children[leaf.node], out.values[leaf.node] = 2 * progress.leaves - 1, value
    out.codes[leaf.node] = split_code(feature, nominal, missing_right)
    shared.gains[leaf.node] = cut.merit


@helper
def _middle_of_gap(running: Ints, last_left: int, size: int) -> int:
    """Out-of-bag rows may lie in the empty bins after a cut, so it moves only to a bin's edge."""
    first_right = last_left + 1
    while first_right < size and running[first_right] == running[last_left]:
        first_right += 1
    return min((last_left + first_right - 1) // 2, size - 2)


@helper
def _add_children(progress: Any, leaves: Array, parent: int, left_total: int) -> None:
    left, right = leaves[parent], leaves[progress.leaves]
    left.node, right.node = 2 * progress.leaves - 1, 2 * progress.leaves
    left.depth = right.depth = left.depth + 1
    left.total, right.total = left_total, left.total - left_total
    progress.parent = parent
    progress.leaves += 1


@helper
def _write_leaf(objective: ScaledPenalties, options: TreeOptions, leaf: Any, out: Nodes) -> None:
    step = objective.step_unit * newton_step(leaf.total, objective.l1, objective.l2)
    step = min(max(step, -options.longest_step), options.longest_step)
    out.children[leaf.node] = out.codes[leaf.node] = 0
    out.values[leaf.node] = options.learning_rate * step
