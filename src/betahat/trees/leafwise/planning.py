"""What one thread does between the steps of a boosting tree: it decides, and writes the nodes.

In a symmetric tree all the leaves of a level split on one feature, as in CatBoost (Prokhorenkova et
al. 2018), though each at its own cut; one that cannot waits for the next level. Path smoothing is
like the hierarchical shrinkage of Agarwal et al. (2022).
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper
from betahat.trees.leafwise.histograms import ScaledPenalties, newton_step, order_levels
from betahat.trees.leafwise.shared_state import IN_BAG, Shards, SharedState, recount
from betahat.trees.nodes import Nodes, split_code
from betahat.trees.search.binning import Binned
from betahat.trees.search.packed_sums import hessian_of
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
    # The share of a row's chance to be drawn that follows the size of its gradient.
    by_gradient: float
    colsample: float
    # A node's step is shrunk to its parent's, as if it had so many more rows that agreed with that.
    path_smoothing: float
    # By feature: 1 if the prediction must not fall as it rises, -1 if it must not rise, or 0.
    directions: Ints


class TreeData(NamedTuple):
    """One tree's data. Held-out and out-of-bag rows get scores, but enter no histogram."""

    pairs: Ints
    # Empty if the leaves' values are yet to be replaced.
    scores: Floats
    features: Ints
    seed: int
    symmetric: bool
    # The mean size of the gradients, in units.
    usual_gradient: float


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
    sample: TreeData,
    shared: SharedState,
    shards: Shards,
    out: Nodes,
) -> int:
    """What follows the step that is just done. `bounds` are the layout's."""
    progress, recounts = shared.progress[0], len(shared.histograms) == 1
    if progress.step == COUNT:
        return SEARCH
    if progress.step == SEARCH:
        if not sample.symmetric:
            for leaf in (progress.smaller, progress.larger):
                _choose_feature(options, len(sample.features), shared, leaf, leaf + 1)
    else:
        if progress.step == BEGIN:
            _start_root(progress, shared.leaves[0], shards.totals)
        _size_new_leaves(progress, shared.leaves, shared.cuts, shared.ranges, recounts)
        _set_steps(objective, options, progress, shared.leaves)
        if progress.leaves < options.leaves and can_split(options, shared.leaves[progress.larger]):
            return SEARCH if recounts else COUNT
    best = _best_leaf(shared.cuts, progress.leaves)
    level_is_done = sample.symmetric and shared.cuts[best].merit <= objective.min_gain
    if level_is_done and progress.leaves < options.leaves:
        _choose_feature(options, len(sample.features), shared, integer(0), progress.leaves)
        best = _best_leaf(shared.cuts, progress.leaves)
    if progress.leaves < options.leaves and shared.cuts[best].merit > objective.min_gain:
        _write_split(binned, bounds, sample.pairs, best, shared, shards, out)
        cut = shared.cuts[best]
        progress.direction = options.directions[cut.feature] * (cut.last_left > 0)
        _add_children(progress, shared.leaves, best, cut.left)
        return DIVIDE
    for leaf in range(progress.leaves):
        _write_leaf(objective, options, shared.leaves[leaf], out)
        shared.gains[shared.leaves[leaf].node] = 0
    return UPDATE


@helper
def _start_root(progress: Any, root: Any, totals: Ints) -> None:
    progress.leaves = 1
    root.node = root.depth = root.histogram = root.total = 0
    root.step, root.lowest, root.highest = 0.0, -np.inf, np.inf
    for shard in range(len(totals)):
        root.total += totals[shard]


@helper
def _size_new_leaves(
    progress: Any, leaves: Array, cuts: Array, ranges: Array, recounts: bool
) -> None:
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
    leaves[progress.smaller].histogram = 0 if recounts else right


@helper
def _set_steps(
    objective: ScaledPenalties, options: TreeOptions, progress: Any, leaves: Array
) -> None:
    """Of the two children, or of the root as both. The left one still has its parent's."""
    left, right = leaves[progress.parent], leaves[progress.leaves - 1]
    above, lowest, highest = left.step, left.lowest, left.highest
    for leaf in (left, right):
        step = newton_step(leaf.total, objective.l1, objective.l2)
        step += (above - step) * options.path_smoothing / max(options.path_smoothing + leaf.rows, 1)
        leaf.step, leaf.lowest, leaf.highest = min(max(step, lowest), highest), lowest, highest
    if progress.direction:
        # All that descends from one child stays on its own side of the middle.
        lower, upper = (left, right) if progress.direction > 0 else (right, left)
        lower.highest = upper.lowest = middle = (left.step + right.step) / 2
        lower.step, upper.step = min(lower.step, middle), max(upper.step, middle)


@helper
def _choose_feature(
    options: TreeOptions, drawn: int, shared: SharedState, first: int, stop: int
) -> None:
    """Give a range of the leaves their cuts on the one feature that gains most over them all."""
    best, highest = integer(0), 0.0
    for at in range(drawn):
        merit = 0.0
        for leaf in range(first, stop):
            if can_split(options, shared.leaves[index(leaf)]):
                merit += shared.candidates[index(leaf), at].merit
        if merit > highest:
            best, highest = at, merit
    for leaf in range(first, stop):
        if highest and can_split(options, shared.leaves[leaf]):
            shared.cuts[leaf] = shared.candidates[leaf, best]


@helper
def _best_leaf(cuts: Array, leaves: int) -> int:
    best = integer(0)
    for leaf in range(leaves):
        best = leaf if cuts[leaf].merit > cuts[best].merit else best
    return best


@helper
def _write_split(
    binned: Binned,
    bounds: Ints,
    pairs: Ints,
    parent: int,
    shared: SharedState,
    shards: Shards,
    out: Nodes,
) -> None:
    progress, leaf, cut = shared.progress[0], shared.leaves[parent], shared.cuts[parent]
    feature, missing_right, order = cut.feature, cut.missing_right > 0, shards.order[0]
    size, nominal = binned.sizes[feature], binned.nominal[feature]
    running = shared.histograms[leaf.histogram][bounds[feature] : bounds[feature + 1]]
    if len(shared.histograms) == 1:
        recount(binned.bins[feature], pairs, shared, parent, running)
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
    step = min(max(objective.step_unit * leaf.step, -options.longest_step), options.longest_step)
    out.children[leaf.node] = out.codes[leaf.node] = 0
    out.values[leaf.node] = options.learning_rate * step
