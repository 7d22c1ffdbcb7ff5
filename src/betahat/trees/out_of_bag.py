"""Judging each of a forest's trees by the rows that it did not draw.

`in_bag` has a line of bits per tree, set for the rows that it drew.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.data.factor import Column
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.progress import progress
from betahat.runtime.seeds import task_seeds
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.trees.features import stack
from betahat.trees.nodes import FEATURE_SHIFT, Ensemble, Nodes, as_prediction, has_bit, one_tree
from betahat.trees.routing import Block, as_block, leaf_below, step_down, sum_trees
from betahat.trees.search.sorting import shuffle

# A task shuffles trees on about this many rows in all.
_TASK_ROWS = 20_000


def judges(in_bag: Array, height: int) -> Floats:
    """For each row, the number of trees that did not draw it."""
    counts = np.zeros(height)
    # A byte holds the sum of so many bits.
    for first, stop in row_ranges(len(in_bag), 64):
        left_out = np.unpackbits(~in_bag[first:stop], axis=1, count=height, bitorder="little")
        counts += left_out.sum(axis=0, dtype=np.uint8)
    return counts


def as_means(totals: Floats, counts: Floats, classes: int) -> Floats:
    """Predictions from the sums of so many trees; NaN where there are none."""
    return as_prediction(totals / np.where(counts > 0, counts, np.nan)[:, None], classes)


def predictions(
    ensemble: Ensemble, in_bag: Array, columns: Sequence[Column], height: int, classes: int
) -> Floats:
    totals = sum_trees(ensemble, columns, height, skipped=in_bag)
    return as_means(totals, judges(in_bag, height), classes)


def errors(predicted: Floats, y: Floats) -> Floats:
    """Each row's squared error, or whether its most probable class is wrong."""
    return np.square(predicted - y) if predicted.ndim == 1 else predicted.argmax(axis=1) != y


class Scores(NamedTuple):
    error: float
    # That of the best constant.
    null_error: float
    # By true class and predicted class.
    counts: Ints


def scores(held_out: Floats, y: Floats, weights: Floats | None) -> Scores:
    """Of the rows that have predictions."""
    classes = held_out.shape[1] if held_out.ndim == 2 else 0
    mass = ~np.isnan(held_out[:, 0] if classes else held_out) * (1 if weights is None else weights)
    scored = np.flatnonzero(mass)
    if not len(scored):
        return Scores(np.nan, np.nan, np.zeros((classes, classes), dtype=np.int64))
    held_out, y, shares = held_out[scored], y[scored], mass[scored] / mass.sum()
    error = float(np.average(errors(held_out, y), weights=mass[scored]))
    if not classes:
        variance = shares @ np.square(y - shares @ y) if np.ptp(y) else 0.0
        return Scores(error, float(variance), np.zeros((0, 0), dtype=np.int64))
    truth = y.astype(np.int64)
    counts = np.bincount(truth * classes + held_out.argmax(axis=1), minlength=classes**2)
    return Scores(error, float(1 - np.bincount(truth, shares).max()), counts.reshape(classes, -1))


class Truth(NamedTuple):
    y: Floats
    weights: Floats
    classes: int


def importance(
    ensemble: Ensemble,
    in_bag: Array,
    columns: Sequence[Column],
    variables: Ints,
    truth: Truth,
    seed: int,
) -> Floats:
    """Breiman's: the mean rise in a tree's error when a variable is shuffled among its rows.

    `variables` has the variable of each column, in ascending order.
    """
    height, count = len(truth.y), int(variables.max(initial=-1)) + 1
    block = as_block(stack(columns, slice(None), height))
    seeds = task_seeds(seed, len(ensemble), "shuffle")
    winners = ensemble.shares.argmax(axis=1) if ensemble.shares.size else np.zeros(0, np.int64)

    def rises_in(trees: tuple[int, int]) -> Floats:
        own, rises = slice(*trees), np.zeros((trees[1] - trees[0], count + 1))
        scratch = np.empty((2, height + 1), dtype=np.int64), np.empty(count, dtype=np.int64)
        some = ensemble.starts[trees[0] : trees[1] + 1], ensemble.nodes, in_bag[own], seeds[own]
        _add_rises(*some, block, variables, truth, winners, *scratch, rises)
        advance(len(rises))
        return rises[rises[:, -1] > 0]

    with progress("Shuffling", len(ensemble)) as advance:
        by_tree = np.vstack(parallel_map(rises_in, row_ranges(len(ensemble), _TASK_ROWS // height)))
    if not len(by_tree):
        raise DataError("No row was ever out of bag. Pass other rows as data=.")
    return np.mean(by_tree[:, :-1] / by_tree[:, -1:], axis=0)


@kernel(allocates=False)
def _add_rises(
    starts: Ints,
    nodes: Nodes,
    in_bag: Array,
    seeds: Array,
    block: Block,
    variables: Ints,
    truth: Truth,
    winners: Ints,
    lists: Ints,
    last_row: Ints,
    rises: Floats,
) -> None:
    """A line per tree: the weighted sum of each variable's rises, and then of the weights.

    Each row takes the shuffled values from its *donor*. Its leaf changes only with a variable that
    sends the two apart somewhere on its own path, so only those are followed.
    """
    for number in range(len(seeds)):
        tree, rows, donors = one_tree(nodes, starts, number), lists[0], lists[1]
        count = integer(0)
        for row in range(len(truth.y)):
            rows[index(count)] = donors[index(count)] = row
            count += (truth.weights[row] > 0) > has_bit(in_bag[number], row)
        shuffle(donors[:count], integer(0), count, seeds[number], integer(0))
        for variable in range(len(last_row)):
            last_row[variable] = -1
        for at in range(count):
            row, donor, node = rows[at], donors[at], integer(0)
            before = _error(tree, leaf_below(tree, block, node, row), truth, winners, row)
            rises[number, -1] += truth.weights[row]
            while tree.children[index(node)]:
                variable = _variable_at(tree, node, variables)
                turn, node = step_down(tree, block, node, donor), step_down(tree, block, node, row)
                if turn != node and last_row[variable] != row:
                    last_row[variable] = row
                    leaf = _shuffled_leaf(tree, block, turn, row, donor, variable, variables)
                    rise = _error(tree, leaf, truth, winners, row) - before
                    rises[number, variable] += truth.weights[row] * rise


@helper
def _variable_at(tree: Nodes, node: int, variables: Ints) -> int:
    return index(variables[index(tree.codes[index(node)] >> FEATURE_SHIFT)])


@helper
def _shuffled_leaf(
    tree: Nodes, block: Block, node: int, row: int, donor: int, variable: int, variables: Ints
) -> int:
    while tree.children[index(node)]:
        source = donor if _variable_at(tree, node, variables) == variable else row
        node = step_down(tree, block, node, source)
    return node


@helper
def _error(tree: Nodes, leaf: int, truth: Truth, winners: Ints, row: int) -> float:
    """`winners` has the most probable class of each line of shares."""
    y, value = truth.y[index(row)], tree.values[index(leaf)]
    if not truth.classes:
        return (value - y) * (value - y)
    said = winners[index(tree.codes[index(leaf)])] if truth.classes > 2 else int(value > 0.5)
    return 1.0 if said != y else 0.0
