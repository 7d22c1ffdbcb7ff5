"""The kernel that grows a boosting tree, always splitting the leaf that gains most.

A tree is a hundred short steps, too short to hand each to the thread pool. So every step is cut
into shards, and any number of threads call `grow` at once and claim them. Whoever finishes a step's
last shard plans the next step. A thread that is kept waiting just leaves: one alone does it all.
"""

from typing import NamedTuple

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.intrinsics import atomic_add, atomic_load, atomic_max, index, random_share
from betahat.runtime.kernel import helper, kernel
from betahat.trees.leafwise.histograms import Layout, Objective, best_leaf_cut, collect, count_rows
from betahat.trees.leafwise.planning import (
    BEGIN,
    COUNT,
    DIVIDE,
    SEARCH,
    UPDATE,
    Recipe,
    can_split,
    least_hessian,
    plan,
)
from betahat.trees.leafwise.team import (
    COUNTED,
    FIRST_CLAIM,
    RIDING,
    SHARDS_DONE,
    STEPS_DONE,
    Shards,
    Team,
)
from betahat.trees.nodes import Nodes
from betahat.trees.search.binning import KEYS, Binned
from betahat.trees.search.splitting import divide

_MOST_IDLE_TURNS = 2_000_000


class Sample(NamedTuple):
    """One tree's data. Rows whose pair is 0, or that are not drawn, ride along to get scores."""

    pairs: Ints
    scores: Floats
    features: Ints
    seed: int


@kernel(allocates=False)
def grow(
    member: int,
    binned: Binned,
    layout: Layout,
    objective: Objective,
    recipe: Recipe,
    sample: Sample,
    team: Team,
    shards: Shards,
    out: Nodes,
) -> None:
    """Help to grow one tree and to add it to the scores. It is done once every call returns."""
    signals, progress, count = team.signals, team.progress[0], len(shards.totals)
    idle = joined = 0
    while idle < _MOST_IDLE_TURNS:
        number = atomic_load(signals, STEPS_DONE) + 1
        if number <= 0:
            return
        if number == joined:
            idle += 1
            continue
        idle, joined = 0, number
        for turn in range(count):
            shard = (member + turn) % count
            if atomic_max(signals, FIRST_CLAIM + shard, number) >= number:
                continue
            step = progress.step
            if step == BEGIN:
                _begin(recipe, sample, team, shards, shard)
            elif step == COUNT:
                counted = team.ranges[progress.smaller, shard, COUNTED]
                rows = team.rows[counted.start : counted.stop]
                count_rows(binned, layout, rows, sample.pairs, shards.sums[shard])
            elif step == SEARCH:
                _search(binned.nominal, layout, objective, recipe, sample, team, shards, shard)
            elif step == DIVIDE:
                _divide(binned, team, out.subsets, shard)
            else:
                _update(sample.scores, team, out.values, shard)
            if atomic_add(signals, SHARDS_DONE, 1) + 1 == number * count:
                if step == UPDATE:
                    atomic_add(signals, STEPS_DONE, -number)
                    return
                progress.step = plan(binned, layout.bounds, objective, recipe, team, shards, out)
                atomic_add(signals, STEPS_DONE, 1)


@helper
def _begin(recipe: Recipe, sample: Sample, team: Team, shards: Shards, shard: int) -> None:
    """List a shard's counted rows, and then its riders."""
    height, count, sums = len(team.rows), len(shards.totals), shards.sums[shard]
    start, stop = height * shard // count, height * (shard + 1) // count
    pairs, rows, riders = sample.pairs[start:stop], team.rows[start:stop], team.spare[start:stop]
    total = counted = 0
    for at in range(len(pairs)):
        pair = pairs[at]
        if recipe.subsample < 1:
            pair *= random_share(sample.seed, start + at) < recipe.subsample
        rows[index(counted)] = riders[index(at - counted)] = start + at
        total, counted = total + pair, counted + (pair != 0)
    for at in range(len(rows) - counted):
        rows[index(counted + at)] = riders[at]
    # A search clears the sums that it collects, but not those of features that were not drawn.
    if recipe.colsample < 1:
        for at in range(len(sums)):
            sums[at] = 0
    ranges, shards.totals[shard] = team.ranges[0, shard], total
    ranges[COUNTED].start, ranges[COUNTED].stop = start, start + counted
    ranges[RIDING].start, ranges[RIDING].stop = start + counted, stop


@helper
def _search(
    nominal: Array,
    layout: Layout,
    objective: Objective,
    recipe: Recipe,
    sample: Sample,
    team: Team,
    shards: Shards,
    shard: int,
) -> None:
    """Finish the new leaves' histograms on a shard of the features, and find their best cuts."""
    progress, count, drawn = team.progress[0], len(shards.totals), len(sample.features)
    is_root, best = progress.leaves == 1, shards.cuts[shard]
    room = shards.order[shard], shards.scores[shard], shards.running[shard]
    smaller, larger = leaves = team.leaves[progress.smaller], team.leaves[progress.larger]
    histograms = team.histograms[smaller.histogram], team.histograms[larger.histogram]
    least = least_hessian(objective, recipe, smaller), least_hessian(objective, recipe, larger)
    best[0].merit = best[1].merit = 0.0
    for at in range(drawn * shard // count, drawn * (shard + 1) // count):
        feature = index(sample.features[at])
        start, stop = layout.bounds[feature], layout.bounds[feature + index(1)]
        running = histograms[0][start:stop], histograms[1][start:stop]
        collect(shards.sums, layout.offsets[feature], running[0], running[1], is_root)
        for side in range(1 if is_root else 2):
            leaf, kept = leaves[side], best[side]
            if not can_split(recipe, leaf):
                continue
            cut = best_leaf_cut(objective, leaf, least[side], running[side], nominal[feature], room)
            if cut.merit > kept.merit:
                kept.feature = feature
                kept.merit, kept.last_left, kept.missing_right, kept.left = cut


@helper
def _divide(binned: Binned, team: Team, subsets: Array, shard: int) -> None:
    """Share a shard's rows between the two new leaves."""
    progress = team.progress[0]
    cut, subset = team.cuts[progress.parent], subsets[progress.first_byte : progress.subset_bytes]
    for kind in range(2):
        left = team.ranges[progress.parent, shard, kind]
        right = team.ranges[progress.leaves - 1, shard, kind]
        rows, spare = team.rows[left.start : left.stop], team.spare[left.start : left.stop]
        if binned.sizes[cut.feature] > KEYS:
            ranks = binned.ranks[binned.rank_lines[cut.feature]]
            stay = divide(rows, spare, ranks, cut.last_left, cut.missing_right, subset)
        else:
            bins = binned.bins[cut.feature]
            stay = divide(rows, spare, bins, cut.last_left, cut.missing_right, subset)
        right.start, right.stop = left.start + stay, left.stop
        left.stop = right.start


@helper
def _update(scores: Floats, team: Team, values: Floats, shard: int) -> None:
    for leaf in range(team.progress[0].leaves):
        value = values[team.leaves[leaf].node]
        for kind in range(2):
            own = team.ranges[leaf, shard, kind]
            rows = team.rows[own.start : own.stop]
            for at in range(len(rows)):
                scores[rows[at]] += value
