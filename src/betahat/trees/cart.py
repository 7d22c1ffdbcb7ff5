"""The kernel that grows trees depth first, for a single tree and for forests."""

from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Codes, Floats, Ints
from betahat.runtime.intrinsics import index, random_share
from betahat.runtime.kernel import helper, kernel
from betahat.trees.binned_cuts import Bins
from betahat.trees.binning import Binned, midpoint
from betahat.trees.choosing import COARSE, Candidates, Choice, choose, draw_features
from betahat.trees.nodes import FEATURE_SHIFT, MISSING_RIGHT, NOMINAL, Nodes
from betahat.trees.partition import divide, write_subset
from betahat.trees.splits import COUNT, FIRST_CLASS, SUM, WEIGHT, Node, Search

# The entries of `Work.cursor`: the trees begun, the nodes waiting, and the output used.
BEGUN, WAITING, NODES, SUBSET_BYTES, SHARE_LINES = range(5)
VALUES_PER_CALL = 20_000_000


class Target(NamedTuple):
    # Numbers, or class codes.
    response: Floats
    # Empty if all are one.
    weights: Floats
    # 0 for a number.
    classes: int
    # Empty, or a label for each row. A leaf of numbers keeps that of a random row as its code.
    labels: Codes


class Rule(NamedTuple):
    mtry: int
    min_leaf: int
    min_split: int
    max_depth: int
    # A node whose squared error, or weight misclassified, is no more than this is a leaf.
    least_risk: float = 0.0
    # The share of a node's impurity that a split must remove; negative to allow any split.
    least_gain: float = -1.0
    entropy: bool = False
    # Try every threshold of every feature in turn, and take gains at face value, as CART does.
    exact: bool = False


class Work(NamedTuple):
    """All that a paused kernel needs to go on."""

    cursor: Ints
    # A node is a range of `rows`.
    rows: Array
    spare: Array
    # For each waiting node: its number, its range and its depth.
    stack: Ints
    candidates: Candidates
    # The slot of each class in the current node, or -1; and the class in each slot.
    class_slots: Ints
    slot_classes: Ints
    # Where each tree starts, and each split's gain.
    starts: Ints
    gains: Floats


@kernel(allocates=False)
def grow(
    binned: Binned,
    target: Target,
    rule: Rule,
    samples: Codes,
    seeds: Array,
    work: Work,
    bins: Bins,
    search: Search,
    out: Nodes,
) -> bool:
    """Grow a tree per line of `samples`, which says how often each row was drawn.

    Returns False if it paused, for an interrupt or for room in `out.subsets` or `out.shares`.
    """
    cursor, budget, subset_room = (
        work.cursor,
        VALUES_PER_CALL,
        len(work.candidates.best_order) // 8 + 1,
    )
    while cursor[WAITING] or cursor[BEGUN] < len(samples):
        full = cursor[SUBSET_BYTES] + subset_room > len(out.subsets)
        if budget < 0 or full or cursor[SHARE_LINES] >= len(out.shares):
            return False
        if not cursor[WAITING]:
            _begin_tree(samples[cursor[BEGUN]], binned.varied, work)
        cursor[WAITING] -= 1
        tree, entry = cursor[BEGUN] - 1, work.stack[cursor[WAITING]]
        number, start, stop, depth = entry[0], entry[1], entry[2], entry[3]
        rows, stream = work.rows[start:stop], (number - work.starts[tree]) * (rule.mtry + 1)
        budget -= len(rows) * rule.mtry
        node, risk = _summarize(target, rule, samples[tree], rows, work, search)
        if risk > rule.least_risk and node.draws >= rule.min_split and depth < rule.max_depth:
            if not rule.exact:
                draw_features(work.candidates.features, rule.mtry, seeds[tree], stream)
            choice = choose(binned, node, rows, rule.mtry, work.candidates, bins, search)
            if choice.cut.gain >= 0 and choice.cut.gain > rule.least_gain * node.impurity:
                middle = start + _split(binned, choice, rows, number, work, out)
                # Gini's impurity on two classes is twice the squared error of one of them.
                twice = target.classes > 0 and not node.classes
                work.gains[number] = choice.cut.gain * (1 + twice)
                out.children[number] = cursor[NODES] - work.starts[tree]
                _push(work, cursor[NODES] + 1, middle, stop, depth + 1)
                _push(work, cursor[NODES], start, middle, depth + 1)
                cursor[NODES] += 2
                continue
        picked = rows[int(random_share(seeds[tree], stream + rule.mtry) * len(rows))]
        _make_leaf(target, node, target.response[rows[0]], picked, number, work, search, out)
    work.starts[len(samples)] = cursor[NODES]
    return True


@helper
def _push(work: Work, number: int, start: int, stop: int, depth: int) -> None:
    entry = work.stack[work.cursor[WAITING]]
    entry[0], entry[1], entry[2], entry[3] = number, start, stop, depth
    work.cursor[WAITING] += 1


@helper
def _begin_tree(draws: Codes, features: Ints, work: Work) -> None:
    count, cursor = 0, work.cursor
    for row in range(len(draws)):
        work.rows[index(count)] = row
        count += draws[row] > 0
    for at in range(len(features)):
        work.candidates.features[at] = features[at]
    work.starts[cursor[BEGUN]] = cursor[NODES]
    _push(work, cursor[NODES], 0, count, 0)
    cursor[BEGUN] += 1
    cursor[NODES] += 1


@helper
def _summarize(
    target: Target, rule: Rule, draws: Codes, rows: Array, work: Work, search: Search
) -> tuple[Node, float]:
    """Lay out what each row adds to a tally. Returns the node and its risk.

    Numbers are measured from the first row's, so that a large mean costs no digits. Classes get
    slots as they appear, and count in the sum as 0 for the first row's class and 1 for others.
    """
    amounts, by_class, origin = search.amounts, search.by_class, target.response[rows[0]]
    count = weight = total = squares = 0.0
    present = 0
    for at in range(len(rows)):
        row = rows[at]
        drawn, value = float(draws[row]), target.response[row] - origin
        mass = drawn * target.weights[row] if len(target.weights) else drawn
        if target.classes:
            level = index(int(target.response[row]))
            if work.class_slots[level] < 0:
                work.class_slots[level], work.slot_classes[present] = present, level
                by_class[0, present] = 0
                present += 1
            search.slots[at] = slot = index(work.class_slots[level])
            by_class[0, slot] += mass
            value = 1.0 if slot else 0.0
        amounts[index(4 * at + COUNT)], amounts[index(4 * at + WEIGHT)] = drawn, mass
        amounts[index(4 * at + SUM)] = mass * value
        count, weight = count + drawn, weight + mass
        total, squares = total + mass * value, squares + mass * value * value
    risk = impurity = squares - total * total / weight
    most = sameness = 0.0
    for slot in range(present):
        work.class_slots[work.slot_classes[slot]] = -1
        most, sameness = max(most, by_class[0, slot]), sameness + by_class[0, slot] ** 2
    classes = present if present > 2 or rule.entropy else 0
    if present > 1:
        risk, impurity = weight - most, weight - sameness / weight if classes else impurity
    stride = FIRST_CLASS + (classes + 3) // 4 * 4
    sums = count, weight, total / weight, impurity, len(target.weights) > 0
    return Node(
        len(rows), *sums, classes, stride, float(rule.min_leaf), rule.entropy, rule.exact
    ), risk


@helper
def _split(binned: Binned, choice: Choice, rows: Array, number: int, work: Work, out: Nodes) -> int:
    """Record the split and divide the rows. Returns how many go left."""
    feature, base, cut = choice
    line, first_byte = binned.rank_lines[feature], work.cursor[SUBSET_BYTES]
    last_left, missing_right = cut.last_left, cut.missing_right
    if binned.nominal[feature]:
        out.values[number] = 8 * first_byte
        size, order = binned.sizes[feature], work.candidates.best_order
        work.cursor[SUBSET_BYTES] = write_subset(
            out.subsets, first_byte, size, order, cut.listed, cut.position, cut.heavier_right
        )
    elif last_left == 0:
        out.values[number] = -np.inf
    elif base == COARSE:
        below, above = binned.highs[feature, last_left], binned.lows[feature, cut.first_right]
        out.values[number] = midpoint(below, above)
    else:
        last_left += base
        below, above = binned.values[line, last_left], binned.values[line, cut.first_right + base]
        out.values[number] = midpoint(below, above)
    flags = NOMINAL * binned.nominal[feature] + MISSING_RIGHT * missing_right
    out.codes[number] = feature << FEATURE_SHIFT | flags
    subset = out.subsets[first_byte : work.cursor[SUBSET_BYTES]]
    if base == COARSE:
        return divide(rows, work.spare, binned.bins[feature], last_left, missing_right, subset)
    return divide(rows, work.spare, binned.ranks[line], last_left, missing_right, subset)


@helper
def _make_leaf(
    target: Target,
    node: Node,
    origin: float,
    picked: int,
    number: int,
    work: Work,
    search: Search,
    out: Nodes,
) -> None:
    out.children[number], out.codes[number], out.values[number] = 0, 0, 0.0
    if target.classes == 0:
        out.codes[number] = target.labels[picked] if len(target.labels) else 0
        out.values[number] = origin + node.mean
    elif target.classes == 2:
        out.values[number] = 1 - node.mean if origin else node.mean
    elif node.mean == 0:
        out.codes[number] = int(origin)
    else:
        out.codes[number] = line = work.cursor[SHARE_LINES]
        work.cursor[SHARE_LINES] += 1
        for slot in range(max(node.classes, 2)):
            out.shares[line, work.slot_classes[slot]] = search.by_class[0, slot] / node.weight
