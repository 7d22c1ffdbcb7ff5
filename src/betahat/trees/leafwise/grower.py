"""The kernel that grows a boosting tree, best-first (Shi 2007): the leaf that gains most is split.

A tree is a hundred short steps, too short to hand each to the thread pool. So every step is cut
into shards, and any number of threads call `grow` at once and claim them. Whoever finishes a step's
last shard plans the next step. A thread that is kept waiting just leaves: one alone does it all.
"""

from betahat.runtime.arrays import Array, Ints
from betahat.runtime.intrinsics import atomic_add, atomic_load, atomic_max, index, random_share
from betahat.runtime.kernel import helper, kernel
from betahat.trees.leafwise.histograms import (
    HistogramLayout,
    ScaledPenalties,
    best_leaf_cut,
    collect,
    count_rows,
)
from betahat.trees.leafwise.planning import (
    BEGIN,
    COUNT,
    DIVIDE,
    SEARCH,
    UPDATE,
    TreeData,
    TreeOptions,
    can_split,
    least_hessian,
    plan,
)
from betahat.trees.leafwise.shared_state import (
    FIRST_CLAIM,
    IN_BAG,
    OUT_OF_BAG,
    SHARDS_DONE,
    STEPS_DONE,
    Shards,
    SharedState,
    add_to_scores,
    recount,
)
from betahat.trees.nodes import Nodes
from betahat.trees.search.binning import KEYS, Binned
from betahat.trees.search.packed_sums import gradient_of, hessian_of, pack
from betahat.trees.search.splitting import divide

_MOST_IDLE_TURNS = 2_000_000


@kernel(allocates=False)
def grow(
    member: int,
    binned: Binned,
    layout: HistogramLayout,
    objective: ScaledPenalties,
    options: TreeOptions,
    sample: TreeData,
    shared: SharedState,
    shards: Shards,
    out: Nodes,
) -> None:
    """Help to grow one tree and to add it to the scores. It is done once every call returns."""
    signals, progress, count = shared.signals, shared.progress[0], len(shards.totals)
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
                _begin(options, sample, shared, shards, shard)
            elif step == COUNT:
                counted = shared.ranges[progress.smaller, shard, IN_BAG]
                rows = shared.rows[counted.start : counted.stop]
                count_rows(binned, layout, rows, sample.pairs, shards.sums[shard])
            elif step == SEARCH:
                _search(binned, layout, objective, options, sample, shared, shards, shard)
            elif step == DIVIDE:
                _divide(binned, shared, out.subsets, shard)
            elif len(sample.scores):
                for leaf in range(progress.leaves):
                    value = out.values[shared.leaves[leaf].node]
                    add_to_scores(sample.scores, shared, leaf, shard, value)
            if atomic_add(signals, SHARDS_DONE, 1) + 1 == number * count:
                if step == UPDATE:
                    atomic_add(signals, STEPS_DONE, -number)
                    return
                progress.step = plan(
                    binned, layout.bounds, objective, options, sample, shared, shards, out
                )
                atomic_add(signals, STEPS_DONE, 1)


@helper
def _begin(
    options: TreeOptions, sample: TreeData, shared: SharedState, shards: Shards, shard: int
) -> None:
    """List a shard's in-bag rows, and then its out-of-bag rows."""
    height, count, sums = len(shared.rows), len(shards.totals), shards.sums[shard]
    start, stop = height * shard // count, height * (shard + 1) // count
    pairs, rows, out_of_bag = (
        sample.pairs[start:stop],
        shared.rows[start:stop],
        shared.spare[start:stop],
    )
    if options.subsample < 1:
        _sample_rows(options, sample, pairs, start)
    total = counted = 0
    for at in range(len(pairs)):
        pair = pairs[at]
        rows[index(counted)] = out_of_bag[index(at - counted)] = start + at
        total, counted = total + pair, counted + (pair != 0)
    for at in range(len(rows) - counted):
        rows[index(counted + at)] = out_of_bag[at]
    # A search clears the sums that it collects, but not those of features that were not drawn.
    if options.colsample < 1:
        for at in range(len(sums)):
            sums[at] = 0
    ranges, shards.totals[shard] = shared.ranges[0, shard], total
    ranges[IN_BAG].start, ranges[IN_BAG].stop = start, start + counted
    ranges[OUT_OF_BAG].start, ranges[OUT_OF_BAG].stop = start + counted, stop


@helper
def _sample_rows(options: TreeOptions, sample: TreeData, pairs: Ints, first_row: int) -> None:
    """Clear the pairs of the rows that are not drawn.

    A row that is likelier to be drawn counts for less when it is (Ibragimov and Gusev 2019).
    """
    least, slope = 1 - options.by_gradient, options.by_gradient / sample.usual_gradient
    for at in range(len(pairs)):
        pair, chance = pairs[at], options.subsample
        if slope:
            chance = min(chance * (least + slope * abs(gradient_of(pair))), 1.0)
            weight = options.subsample / chance
            pair = pack(weight * gradient_of(pair), weight * hessian_of(pair)) * (pair != 0)
        pairs[at] = pair * (random_share(sample.seed, first_row + at) < chance)


@helper
def _search(
    binned: Binned,
    layout: HistogramLayout,
    objective: ScaledPenalties,
    options: TreeOptions,
    sample: TreeData,
    shared: SharedState,
    shards: Shards,
    shard: int,
) -> None:
    """Finish the new leaves' histograms on a shard of the features, and find their best cuts."""
    progress, count, drawn = shared.progress[0], len(shards.totals), len(sample.features)
    is_root, recounts = progress.leaves == 1, len(shared.histograms) == 1
    numbers = progress.smaller, progress.larger
    candidates = shared.candidates[progress.smaller], shared.candidates[progress.larger]
    room = shards.order[shard], shards.scores[shard], shards.running[shard]
    smaller, larger = leaves = shared.leaves[progress.smaller], shared.leaves[progress.larger]
    histograms = shared.histograms[smaller.histogram], shared.histograms[larger.histogram]
    least = least_hessian(objective, options, smaller), least_hessian(objective, options, larger)
    for at in range(drawn * shard // count, drawn * (shard + 1) // count):
        feature = index(sample.features[at])
        start, stop = layout.bounds[feature], layout.bounds[feature + index(1)]
        running = histograms[0][start:stop], histograms[1][start:stop]
        if not recounts:
            collect(shards.sums, layout.offsets[feature], running[0], running[1], is_root)
        for side in range(1 if is_root else 2):
            leaf, kept = leaves[side], candidates[side][at]
            if not can_split(options, leaf):
                continue
            if recounts:
                recount(binned.bins[feature], sample.pairs, shared, numbers[side], running[side])
            kind = binned.nominal[feature], options.directions[feature]
            cut = best_leaf_cut(objective, leaf, least[side], running[side], *kind, room)
            kept.feature = feature
            kept.merit, kept.last_left, kept.missing_right, kept.left = cut


@helper
def _divide(binned: Binned, shared: SharedState, subsets: Array, shard: int) -> None:
    """Share a shard's rows between the two new leaves."""
    progress = shared.progress[0]
    cut, subset = shared.cuts[progress.parent], subsets[progress.first_byte : progress.subset_bytes]
    for kind in range(2):
        left = shared.ranges[progress.parent, shard, kind]
        right = shared.ranges[progress.leaves - 1, shard, kind]
        rows, spare = shared.rows[left.start : left.stop], shared.spare[left.start : left.stop]
        if binned.sizes[cut.feature] > KEYS:
            ranks = binned.ranks[binned.rank_lines[cut.feature]]
            stay = divide(rows, spare, ranks, cut.last_left, cut.missing_right > 0, subset)
        else:
            bins = binned.bins[cut.feature]
            stay = divide(rows, spare, bins, cut.last_left, cut.missing_right > 0, subset)
        right.start, right.stop = left.start + stay, left.stop
        left.stop = right.start
