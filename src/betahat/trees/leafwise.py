"""The kernel that grows a boosting tree, always splitting the leaf that gains most.

A tree is a hundred short steps, too short to hand each to the thread pool. So every step is cut
into shards, and any number of threads call `grow` at once and claim them. Whoever finishes a step's
last shard plans the next step. A thread that is kept waiting just leaves: one alone does it all.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import (
    atomic_add,
    atomic_load,
    atomic_max,
    index,
    integer,
    random_share,
)
from betahat.runtime.kernel import helper, kernel
from betahat.trees.binning import KEYS, Binned, midpoint
from betahat.trees.histograms import (
    Layout,
    Objective,
    best_leaf_cut,
    collect,
    count_rows,
    order_levels,
)
from betahat.trees.nodes import FEATURE_SHIFT, MISSING_RIGHT, NOMINAL, Nodes
from betahat.trees.pairs import hessian_of, newton_step
from betahat.trees.partition import divide, write_subset

# The steps.
_BEGIN, _COUNT, _SEARCH, _DIVIDE, _UPDATE = range(5)
# The entries of `Team.state`. The count of steps done is -1 once the tree is. A split's right child
# is the last leaf, and its left child takes the parent's place.
_STEPS, _STEP, LEAVES, SUBSET_BYTES, _PARENT, _SMALLER, _LARGER, _FIRST_BYTE = range(8)
_FINISHED_SHARDS, FIRST_CLAIM = 8, 16
# The columns of `Team.leaves`; the last four describe the leaf's best cut.
_NODE, _DEPTH, _ROWS, _TOTAL, _SUMS, _FEATURE, _LAST_LEFT, _MISSING_RIGHT, _LEFT = range(9)
LEAF_COLUMNS = 9
_MOST_IDLE_TURNS = 2_000_000


class Recipe(NamedTuple):
    leaves: int
    max_depth: int
    min_leaf: int
    learning_rate: float
    longest_step: float
    subsample: float
    colsample: float


class Sample(NamedTuple):
    """One tree's data. Rows whose pair is 0, or that are not drawn, ride along to get scores."""

    pairs: Ints
    scores: Floats
    features: Ints
    seed: int


class Team(NamedTuple):
    """What the threads share. `state` is all zero when a tree begins."""

    state: Ints
    # By leaf, shard and kind (counted, riding): a range of `rows`.
    ranges: Ints
    rows: Array
    spare: Array
    leaves: Ints
    merits: Floats
    histograms: Ints
    gains: Floats
    # By shard: the rows' sum, a histogram, scratch space, and the best cuts of the two new leaves.
    totals: Ints
    partial: Ints
    order: Array
    scores: Floats
    running: Ints
    found: Ints
    found_merits: Floats


@kernel(allocates=False)
def grow(
    member: int,
    binned: Binned,
    layout: Layout,
    objective: Objective,
    recipe: Recipe,
    sample: Sample,
    team: Team,
    out: Nodes,
) -> None:
    """Help to grow one tree and to add it to the scores. It is done once every call returns."""
    state, shards = team.state, len(team.totals)
    idle = joined = 0
    while idle < _MOST_IDLE_TURNS:
        number = atomic_load(state, _STEPS) + 1
        if number <= 0:
            return
        if number == joined:
            idle += 1
            continue
        idle, joined = 0, number
        for turn in range(shards):
            shard = (member + turn) % shards
            if atomic_max(state, FIRST_CLAIM + shard, number) >= number:
                continue
            step = state[_STEP]
            if step == _BEGIN:
                _begin(recipe, sample, team, shard)
            elif step == _COUNT:
                _count(binned, layout, sample.pairs, team, shard)
            elif step == _SEARCH:
                _search(binned, layout, objective, recipe, sample.features, team, shard)
            elif step == _DIVIDE:
                _divide(binned, team, out, shard)
            else:
                _update(sample.scores, team, out, shard)
            if atomic_add(state, _FINISHED_SHARDS, 1) + 1 == number * shards:
                if step == _UPDATE:
                    atomic_add(state, _STEPS, -number)
                    return
                state[_STEP] = _plan(step, binned, layout, objective, recipe, team, out)
                atomic_add(state, _STEPS, 1)


@helper
def _begin(recipe: Recipe, sample: Sample, team: Team, shard: int) -> None:
    """List a shard's counted rows, and then its riders."""
    height, shards, sums = len(team.rows), len(team.totals), team.partial[shard]
    start, stop = height * shard // shards, height * (shard + 1) // shards
    pairs, rows, riders = sample.pairs[start:stop], team.rows[start:stop], team.spare[start:stop]
    total = counted = 0
    for at in range(len(pairs)):
        pair = pairs[at]
        if recipe.subsample < 1:
            pair *= random_share(sample.seed, start + at) < recipe.subsample
        rows[index(counted)] = riders[index(at - counted)] = start + at
        total, counted = total + pair, counted + (pair != 0)
    # A search clears the sums that it collects, but not those of features that were not drawn.
    for at in range(len(sums) * (recipe.colsample < 1)):
        sums[at] = 0
    for at in range(len(rows) - counted):
        rows[index(counted + at)] = riders[at]
    ranges, team.totals[shard] = team.ranges[0, shard], total
    ranges[0, 0], ranges[0, 1] = start, start + counted
    ranges[1, 0], ranges[1, 1] = start + counted, stop


@helper
def _count(binned: Binned, layout: Layout, pairs: Ints, team: Team, shard: int) -> None:
    bounds = team.ranges[team.state[_SMALLER], shard, 0]
    rows = team.rows[bounds[0] : bounds[1]]
    count_rows(binned, layout, rows, pairs, team.partial[shard])


@helper
def _can_split(recipe: Recipe, leaf: Ints) -> bool:
    return leaf[_DEPTH] < recipe.max_depth and leaf[_ROWS] >= 2 * recipe.min_leaf


@helper
def _least(objective: Objective, recipe: Recipe, leaf: Ints) -> int:
    """A child's least hessian. Rows are not counted by key: each stands for its leaf's mean."""
    by_rows = (recipe.min_leaf - 0.5) * hessian_of(leaf[_TOTAL]) / max(leaf[_ROWS], 1)
    least = max(by_rows * (recipe.min_leaf > 1), objective.min_child_weight, 1.0)
    return int(np.ceil(min(least, 2.0**32)))


@helper
def _search(
    binned: Binned,
    layout: Layout,
    objective: Objective,
    recipe: Recipe,
    features: Ints,
    team: Team,
    shard: int,
) -> None:
    """Finish the new leaves' histograms on a shard of the features, and find their best cuts."""
    shards, is_root = len(team.totals), team.state[LEAVES] == 1
    order, scores, spare = team.order[shard], team.scores[shard], team.running[shard]
    leaves = team.leaves[team.state[_SMALLER]], team.leaves[team.state[_LARGER]]
    histograms = team.histograms[leaves[0][_SUMS]], team.histograms[leaves[1][_SUMS]]
    least = _least(objective, recipe, leaves[0]), _least(objective, recipe, leaves[1])
    team.found_merits[shard, 0] = team.found_merits[shard, 1] = 0.0
    for at in range(len(features) * shard // shards, len(features) * (shard + 1) // shards):
        feature = index(features[at])
        start, stop = layout.bounds[feature], layout.bounds[feature + index(1)]
        running = histograms[0][start:stop], histograms[1][start:stop]
        collect(team.partial, layout.offsets[feature], running[0], running[1], is_root)
        for side in range(2 - is_root):
            leaf, nominal = leaves[side], binned.nominal[feature]
            if not _can_split(recipe, leaf):
                continue
            total, rows = leaf[_TOTAL], leaf[_ROWS]
            cut = best_leaf_cut(
                objective, running[side], nominal, total, rows, least[side], order, scores, spare
            )
            if cut.merit > team.found_merits[shard, side]:
                found, team.found_merits[shard, side] = team.found[shard, side], cut.merit
                found[_FEATURE], found[_LAST_LEFT] = feature, cut.last_left
                found[_MISSING_RIGHT], found[_LEFT] = cut.missing_right, cut.left


@helper
def _divide(binned: Binned, team: Team, out: Nodes, shard: int) -> None:
    state = team.state
    leaf, subset = (
        team.leaves[state[_PARENT]],
        out.subsets[state[_FIRST_BYTE] : state[SUBSET_BYTES]],
    )
    feature, last_left, missing_right = leaf[_FEATURE], leaf[_LAST_LEFT], leaf[_MISSING_RIGHT]
    for kind in range(2):
        left, right = team.ranges[state[_PARENT], shard], team.ranges[state[LEAVES] - 1, shard]
        start, stop = left[kind, 0], left[kind, 1]
        rows, spare = team.rows[start:stop], team.spare[start:stop]
        if binned.sizes[feature] > KEYS:
            ranks = binned.ranks[binned.rank_lines[feature]]
            middle = start + divide(rows, spare, ranks, last_left, missing_right, subset)
        else:
            bins = binned.bins[feature]
            middle = start + divide(rows, spare, bins, last_left, missing_right, subset)
        left[kind, 1], right[kind, 0], right[kind, 1] = middle, middle, stop


@helper
def _update(scores: Floats, team: Team, out: Nodes, shard: int) -> None:
    for leaf in range(team.state[LEAVES]):
        value, ranges = out.values[team.leaves[leaf, _NODE]], team.ranges[leaf, shard]
        for kind in range(2):
            rows = team.rows[ranges[kind, 0] : ranges[kind, 1]]
            for at in range(len(rows)):
                scores[rows[at]] += value


@helper
def _plan(
    done: int,
    binned: Binned,
    layout: Layout,
    objective: Objective,
    recipe: Recipe,
    team: Team,
    out: Nodes,
) -> int:
    """What follows the step that is `done`."""
    state = team.state
    if done == _COUNT:
        return _SEARCH
    if done == _SEARCH:
        _keep_best_cuts(team)
    elif _meet_new_leaves(recipe, team):
        return _COUNT
    best = integer(0)
    for leaf in range(state[LEAVES]):
        best = leaf if team.merits[leaf] > team.merits[best] else best
    if state[LEAVES] < recipe.leaves and team.merits[best] > objective.min_gain:
        _split(binned, layout, best, team, out)
        return _DIVIDE
    for leaf in range(state[LEAVES]):
        node = team.leaves[leaf, _NODE]
        step = objective.step_unit * newton_step(
            team.leaves[leaf, _TOTAL], objective.l1, objective.l2
        )
        step = min(max(step, -recipe.longest_step), recipe.longest_step)
        out.children[node], out.codes[node], out.values[node] = 0, 0, recipe.learning_rate * step
    return _UPDATE


@helper
def _meet_new_leaves(recipe: Recipe, team: Team) -> bool:
    """Count the rows of the root, or of the two children. Says whether to search them."""
    state, leaves = team.state, team.leaves
    if state[LEAVES] == 0:
        state[LEAVES] = 1
        leaves[0, _NODE] = leaves[0, _DEPTH] = leaves[0, _SUMS] = leaves[0, _TOTAL] = 0
        for shard in range(len(team.totals)):
            leaves[0, _TOTAL] += team.totals[shard]
    left, right = state[_PARENT], state[LEAVES] - 1
    for leaf in (left, right):
        leaves[leaf, _ROWS], team.merits[leaf] = 0, 0.0
        for shard in range(len(team.totals)):
            leaves[leaf, _ROWS] += team.ranges[leaf, shard, 0, 1] - team.ranges[leaf, shard, 0, 0]
    smaller = left if leaves[left, _ROWS] < leaves[right, _ROWS] else right
    state[_SMALLER], state[_LARGER] = smaller, left + right - smaller
    # The larger child's histogram is its parent's, less the smaller's.
    leaves[state[_LARGER], _SUMS] = leaves[left, _SUMS]
    leaves[smaller, _SUMS] = right
    return state[LEAVES] < recipe.leaves and _can_split(recipe, leaves[state[_LARGER]])


@helper
def _keep_best_cuts(team: Team) -> None:
    for side in range(2):
        leaf = team.state[_SMALLER + side]
        for shard in range(len(team.totals)):
            if team.found_merits[shard, side] > team.merits[leaf]:
                team.merits[leaf] = team.found_merits[shard, side]
                for column in range(_FEATURE, LEAF_COLUMNS):
                    team.leaves[leaf, column] = team.found[shard, side, column]


@helper
def _split(binned: Binned, layout: Layout, parent: int, team: Team, out: Nodes) -> None:
    """Write a leaf's best cut as a node, and make two leaves of it."""
    state = team.state
    left, right = team.leaves[parent], team.leaves[state[LEAVES]]
    node, feature, last_left, total = left[_NODE], left[_FEATURE], left[_LAST_LEFT], left[_TOTAL]
    size, nominal = binned.sizes[feature], binned.nominal[feature]
    sums = team.histograms[left[_SUMS], layout.bounds[feature] : layout.bounds[feature + 1]]
    state[_FIRST_BYTE] = first_byte = state[SUBSET_BYTES]
    if nominal:
        order = team.order[0]
        listed = order_levels(sums, total, left[_ROWS], order, team.scores[0])
        out.values[node] = 8 * first_byte
        state[SUBSET_BYTES] = write_subset(
            out.subsets, first_byte, size, order, listed, last_left + 1, left[_MISSING_RIGHT] > 0
        )
    elif last_left == 0:
        out.values[node] = -np.inf
    else:
        first_right = last_left + 1
        while first_right < size and sums[first_right] == sums[last_left]:
            first_right += 1
        # Riders may lie between the keys that were counted, so the cut stays on a bin's edge.
        left[_LAST_LEFT] = last_left = min((last_left + first_right - 1) // 2, size - 2)
        below, above = binned.highs[feature, last_left], binned.lows[feature, last_left + 1]
        out.values[node] = midpoint(below, above)
    flags = NOMINAL * nominal + MISSING_RIGHT * left[_MISSING_RIGHT]
    out.codes[node], team.gains[node] = feature << FEATURE_SHIFT | flags, team.merits[parent]
    out.children[node] = left[_NODE] = 2 * state[LEAVES] - 1
    right[_NODE], left[_DEPTH] = left[_NODE] + 1, left[_DEPTH] + 1
    right[_DEPTH], left[_TOTAL], right[_TOTAL] = left[_DEPTH], left[_LEFT], total - left[_LEFT]
    state[_PARENT] = parent
    state[LEAVES] += 1
