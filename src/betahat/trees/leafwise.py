"""The kernel that grows a boosting tree, always splitting the leaf that gains most.

A tree is a hundred short steps, too short to hand each to the thread pool. So every step is cut
into shards, and any number of threads call `grow` at once and claim them. Whoever finishes a step's
last shard plans the next step. A thread that is kept waiting just leaves: one alone does it all.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.kernel import helper, kernel
from betahat.trees.binning import KEYS, Binned, midpoint
from betahat.trees.histograms import (
    Objective,
    Packed,
    best_leaf_cut,
    count_rows,
    hessian_of,
    order_levels,
    pack,
    unpack,
)
from betahat.trees.intrinsics import atomic_add, atomic_load, atomic_max, index, random_share
from betahat.trees.nodes import FEATURE_SHIFT, MISSING_RIGHT, NOMINAL, Nodes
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
_MOST_IDLE_TURNS = 300_000


class Recipe(NamedTuple):
    leaves: int
    max_depth: int
    min_leaf: int
    min_child_weight: float
    min_gain: float
    learning_rate: float
    longest_step: float
    subsample: float
    seed: int


class Sample(NamedTuple):
    """One tree's data. Rows without a positive weight only ride along, to get their scores."""

    weights: Floats
    gradients: Floats
    hessians: Floats
    scores: Floats
    features: Ints


class Team(NamedTuple):
    """What the threads share. `state` is all zero when a tree begins."""

    state: Ints
    pairs: Ints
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
    gathered: Ints
    order: Array
    scores: Floats
    running: Ints
    found: Ints
    found_merits: Floats


@kernel(allocates=False)
def grow(
    member: int,
    binned: Binned,
    packed: Packed,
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
                _begin(objective, recipe, sample, team, shard)
            elif step == _COUNT:
                _count(binned, packed, team, shard)
            elif step == _SEARCH:
                _search(binned, packed, objective, recipe, sample.features, team, shard)
            elif step == _DIVIDE:
                _divide(binned, team, out, shard)
            else:
                _update(sample.scores, team, out, shard)
            if atomic_add(state, _FINISHED_SHARDS, 1) + 1 == number * shards:
                if step == _UPDATE:
                    atomic_add(state, _STEPS, -number)
                    return
                state[_STEP] = _plan(step, binned, packed, objective, recipe, team, out)
                atomic_add(state, _STEPS, 1)


@helper
def _begin(objective: Objective, recipe: Recipe, sample: Sample, team: Team, shard: int) -> None:
    """Pack a shard's derivatives, and list its counted rows and then its riders."""
    height, shards = len(team.rows), len(team.totals)
    start, stop = height * shard // shards, height * (shard + 1) // shards
    gradients, hessians = sample.gradients[start:stop], sample.hessians[start:stop]
    pairs, weights = team.pairs[start:stop], sample.weights[start:stop]
    rows, riders = team.rows[start:stop], team.spare[start:stop]
    per_gradient, per_hessian = 1 / objective.gradient_unit, 1 / objective.hessian_unit
    total = counted = 0
    for at in range(len(pairs)):
        counts = weights[at] > 0
        if recipe.subsample < 1:
            counts &= random_share(recipe.seed, start + at) < recipe.subsample
        pairs[at] = pair = pack(gradients[at] * per_gradient, hessians[at] * per_hessian) * counts
        total += pair
    for at in range(len(pairs)):
        rows[index(counted)] = riders[index(at - counted)] = start + at
        counted += pairs[at] != 0
    for at in range(len(rows) - counted):
        rows[index(counted + at)] = riders[at]
    ranges, team.totals[shard] = team.ranges[0, shard], total
    ranges[0, 0], ranges[0, 1] = start, start + counted
    ranges[1, 0], ranges[1, 1] = start + counted, stop


@helper
def _count(binned: Binned, packed: Packed, team: Team, shard: int) -> None:
    sums, bounds = team.partial[shard], team.ranges[team.state[_SMALLER], shard, 0]
    for at in range(len(sums)):
        sums[at] = 0
    rows = team.rows[bounds[0] : bounds[1]]
    count_rows(binned, packed, rows, team.pairs, team.gathered[shard], sums)


@helper
def _can_split(recipe: Recipe, leaf: Ints) -> bool:
    return leaf[_DEPTH] < recipe.max_depth and leaf[_ROWS] >= 2 * recipe.min_leaf


@helper
def _search(
    binned: Binned,
    packed: Packed,
    objective: Objective,
    recipe: Recipe,
    features: Ints,
    team: Team,
    shard: int,
) -> None:
    """Finish the new leaves' histograms on a shard of the features, and find their best cuts."""
    shards, sides = len(team.totals), 1 + (team.state[LEAVES] > 1)
    order, scores, running = team.order[shard], team.scores[shard], team.running[shard]
    team.found_merits[shard, 0] = team.found_merits[shard, 1] = 0.0
    for at in range(len(features) * shard // shards, len(features) * (shard + 1) // shards):
        feature = features[at]
        start, stop = packed.offsets[feature], packed.offsets[feature] + binned.sizes[feature]
        smaller = team.histograms[team.leaves[team.state[_SMALLER], _SUMS], start:stop]
        for other in range(shards):
            part = team.partial[other, start:stop]
            for key in range(len(part)):
                smaller[key] = part[key] + (smaller[key] if other else 0)
        for side in range(sides):
            leaf = team.leaves[team.state[_SMALLER + side]]
            if not _can_split(recipe, leaf):
                continue
            sums, total, rows = team.histograms[leaf[_SUMS], start:stop], leaf[_TOTAL], leaf[_ROWS]
            for key in range(len(sums) * side):
                sums[key] -= smaller[key]
            # Rows are not counted by key. Each is taken to have its leaf's mean hessian.
            least = (recipe.min_leaf - 0.5) * hessian_of(total) / rows * (recipe.min_leaf > 1)
            least = min(max(least, recipe.min_child_weight / objective.hessian_unit, 1.0), 2.0**32)
            nominal, units = binned.nominal[feature], int(np.ceil(least))
            cut = best_leaf_cut(
                objective, sums, nominal, total, rows, units, order, scores, running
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
    packed: Packed,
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
    best = 0
    for leaf in range(state[LEAVES]):
        best = leaf if team.merits[leaf] > team.merits[best] else best
    if state[LEAVES] < recipe.leaves and team.merits[best] > recipe.min_gain:
        _split(binned, packed, best, team, out)
        return _DIVIDE
    for leaf in range(state[LEAVES]):
        node = team.leaves[leaf, _NODE]
        gradient, hessian = unpack(objective, team.leaves[leaf, _TOTAL])
        step = min(max(-gradient / max(hessian, 1e-300), -recipe.longest_step), recipe.longest_step)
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
def _split(binned: Binned, packed: Packed, parent: int, team: Team, out: Nodes) -> None:
    """Write a leaf's best cut as a node, and make two leaves of it."""
    state = team.state
    left, right = team.leaves[parent], team.leaves[state[LEAVES]]
    node, feature, last_left, total = left[_NODE], left[_FEATURE], left[_LAST_LEFT], left[_TOTAL]
    size, nominal = binned.sizes[feature], binned.nominal[feature]
    sums = team.histograms[left[_SUMS], packed.offsets[feature] : packed.offsets[feature] + size]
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
        while first_right < size and sums[first_right] == 0:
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
