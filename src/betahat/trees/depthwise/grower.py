"""The kernel that grows trees depth first. It can pause after any node, and go on from there."""

from typing import Any, NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper, kernel
from betahat.trees.depthwise.binned_cuts import Bins
from betahat.trees.depthwise.choosing import BINS, Choice, SplitCandidates, choose
from betahat.trees.depthwise.node import (
    NO_CUT,
    GrowthRule,
    Node,
    SplitScratch,
    TreeResponse,
    summarize,
)
from betahat.trees.nodes import Nodes, split_code
from betahat.trees.search.binning import Binned
from betahat.trees.search.sorting import shuffle
from betahat.trees.search.splitting import divide, midpoint, write_subset

VALUES_PER_CALL = 20_000_000
# In variances of what is left unexplained.
_CLEAR_GAIN = 10
# The trees begun, the nodes on the stack, and how much of the output is used.
PROGRESS = np.dtype(
    [(name, "i8") for name in ("trees", "waiting", "nodes", "subset_bytes", "share_lines")]
)
# A node's place in the output, its range of `Work.rows`, and its depth.
WAITING = np.dtype([(name, "i8") for name in ("number", "start", "stop", "depth")])


class Work(NamedTuple):
    # One `PROGRESS`.
    progress: Array
    stack: Array
    # All the rows, in the order of their classes; and those that the current tree drew, each once.
    by_class: Ints
    rows: Array
    spare: Array
    # Where each tree starts, and each split's gain.
    starts: Ints
    gains: Floats


@kernel(allocates=False, unroll=False)
def grow(
    binned: Binned,
    target: TreeResponse,
    rule: GrowthRule,
    samples: Codes,
    seeds: Array,
    work: Work,
    candidates: SplitCandidates,
    bins: Bins,
    search: SplitScratch,
    out: Nodes,
) -> bool:
    """Grow a tree per row of `samples`, which says how often each row was drawn.

    Returns False if it paused, for an interrupt or for room in `out.subsets` or `out.shares`.
    """
    progress, budget = work.progress[0], VALUES_PER_CALL
    while progress.waiting or progress.trees < len(samples):
        if budget < 0 or _is_full(out, progress, len(candidates.best_order)):
            return False
        if not progress.waiting:
            _begin_tree(samples[progress.trees], binned.varied, candidates.features, work)
        progress.waiting -= 1
        tree, entry = progress.trees - 1, work.stack[progress.waiting]
        rows, last = work.rows[entry.start : entry.stop], len(candidates.features)
        # Each node has its own stretch of the tree's random numbers.
        seed, stream = seeds[tree], (entry.number - work.starts[tree]) * (last + 1)
        node = summarize(target, rule.entropy, samples[tree], rows, search.amounts, search.slots)
        choice, tried = Choice(0, BINS, NO_CUT), integer(0)
        if _may_split(node, rule, entry.depth):
            while choice.cut.gain < 0 and tried < last:
                first, tried = tried, min(tried + rule.mtry, last)
                if not rule.exact:
                    shuffle(candidates.features, first, tried, seed, stream)
                drawn = candidates.features[first:tried]
                choice = choose(binned, node, rule, rows, drawn, candidates, bins, search)
        budget -= len(rows) * (tried + 1)
        if _is_worthwhile(choice.cut.gain, node, rule, tried):
            # Gini's impurity on two classes is twice the squared error of one of them.
            twice = target.classes > 0 and not node.histogram_classes
            work.gains[entry.number] = choice.cut.gain * (1 + twice)
            _split(binned, choice, candidates.best_order, entry, work, out)
        else:
            _write_leaf(target, node, search.slots, entry.number, progress, out)
    work.starts[len(samples)] = progress.nodes
    return True


@helper
def _may_split(node: Node, rule: GrowthRule, depth: int) -> bool:
    return node.risk > rule.least_risk and node.draws >= rule.min_split and depth < rule.max_depth


@helper
def _is_worthwhile(gain: float, node: Node, rule: GrowthRule, tried: int) -> bool:
    """Where none of the first `mtry` features can split a node, R's forests make it a leaf.

    That smooths noise, but among factors it also drops strong effects. So others are drawn, and
    their split stands if it is clearly more than noise.
    """
    is_clear = gain * node.rows > _CLEAR_GAIN * (node.impurity - gain)
    return gain >= 0 and gain > rule.least_gain * node.impurity and (tried <= rule.mtry or is_clear)


@helper
def _is_full(out: Nodes, progress: Any, most_keys: int) -> bool:
    """Whether one more node might not fit."""
    no_bits = progress.subset_bytes + most_keys // 8 >= len(out.subsets)
    return no_bits or progress.share_lines >= len(out.shares)


@helper
def _push(stack: Array, progress: Any, number: int, start: int, stop: int, depth: int) -> None:
    entry = stack[progress.waiting]
    entry.number, entry.start, entry.stop, entry.depth = number, start, stop, depth
    progress.waiting += 1


@helper
def _begin_tree(draws: Codes, varied: Ints, features: Ints, work: Work) -> None:
    progress, count = work.progress[0], 0
    for at in range(len(draws)):
        work.rows[index(count)] = row = index(work.by_class[at])
        count += draws[row] > 0
    # So that no tree depends on the one before it.
    for at in range(len(varied)):
        features[at] = varied[at]
    work.starts[progress.trees] = progress.nodes
    work.stack[0].number, work.stack[0].stop = progress.nodes, count
    work.stack[0].start = work.stack[0].depth = 0
    progress.waiting = 1
    progress.trees += 1
    progress.nodes += 1


@helper
def _split(
    binned: Binned, choice: Choice, order: Array, entry: Any, work: Work, out: Nodes
) -> None:
    """Write the split, and put its children on the stack, the first where `entry` was."""
    number, start, stop, depth = entry.number, entry.start, entry.stop, entry.depth
    progress = work.progress[0]
    first_byte = progress.subset_bytes
    _write_split(binned, choice, order, number, progress, out)
    subset = out.subsets[first_byte : progress.subset_bytes]
    middle = start + _divide(binned, choice, subset, work.rows[start:stop], work.spare)
    out.children[number] = progress.nodes - work.starts[progress.trees - 1]
    _push(work.stack, progress, progress.nodes + 1, middle, stop, depth + 1)
    _push(work.stack, progress, progress.nodes, start, middle, depth + 1)
    progress.nodes += 2


@helper
def _write_split(
    binned: Binned, choice: Choice, order: Array, number: int, progress: Any, out: Nodes
) -> None:
    feature, base, cut = choice
    first_byte, nominal = progress.subset_bytes, binned.nominal[feature]
    if nominal:
        value, size = 8.0 * first_byte, binned.sizes[feature]
        progress.subset_bytes = write_subset(
            out.subsets, first_byte, size, order, cut.listed, cut.position, cut.heavier_right
        )
    elif cut.last_left == 0:
        # Only missing values go left.
        value = -np.inf
    elif base == BINS:
        value = midpoint(
            binned.highs[feature, cut.last_left], binned.lows[feature, cut.first_right]
        )
    else:
        by_rank = binned.values[binned.rank_lines[feature]]
        value = midpoint(by_rank[base + cut.last_left], by_rank[base + cut.first_right])
    out.codes[number], out.values[number] = split_code(feature, nominal, cut.missing_right), value


@helper
def _divide(binned: Binned, choice: Choice, subset: Array, rows: Array, spare: Array) -> int:
    feature, base, cut = choice
    if base == BINS:
        return divide(rows, spare, binned.bins[feature], cut.last_left, cut.missing_right, subset)
    ranks, last_left = binned.ranks[binned.rank_lines[feature]], cut.last_left
    last_left += base if last_left else 0
    return divide(rows, spare, ranks, last_left, cut.missing_right, subset)


@helper
def _write_leaf(
    target: TreeResponse, node: Node, slots: Array, number: int, progress: Any, out: Nodes
) -> None:
    code, value = 0, 0.0
    if target.classes == 0:
        value = node.origin + node.mean
    elif target.classes == 2:
        value = 1 - node.mean if node.origin else node.mean
    elif node.mean == 0:
        # The line of its one class.
        code = int(node.origin)
    else:
        code = progress.share_lines
        progress.share_lines += 1
        for slot in range(max(node.histogram_classes, 2)):
            out.shares[code, slots[slot].code] = slots[slot].weight / node.weight
    out.children[number], out.codes[number], out.values[number] = 0, code, value
