"""The trees' own ways to permutation importance (Breiman 2001)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat.core.prediction import Prediction, in_original_units, most_probable
from betahat.data.factor import Column, Factor
from betahat.data.table import Table
from betahat.explain.importance import Shuffles
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.folding import folded
from betahat.runtime.intrinsics import index, integer
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.progress import progress
from betahat.runtime.seeds import task_seeds
from betahat.runtime.threads import row_ranges
from betahat.trees.features import stack
from betahat.trees.new_levels import with_drawn_levels
from betahat.trees.nodes import FEATURE_SHIFT, Nodes, has_bit, one_tree
from betahat.trees.routing import Block, as_block, step_down, sum_trees
from betahat.trees.search.sorting import shuffle

if TYPE_CHECKING:
    from betahat.trees.fit import TreesFit

# A task shuffles trees on about this many rows in all.
_TASK_ROWS = 20_000


class _Truth(NamedTuple):
    y: Floats
    weights: Floats
    classes: int
    # The most probable class of each line of the shares.
    winners: Ints


def shuffled_terms(fit: "TreesFit", table: Table, orders: Sequence[Ints]) -> Shuffles:
    """A `Shuffler` that evaluates the formula once, and skips the terms that no split uses."""
    frame, variables = fit.frame_for(table), fit.feature_variables
    columns = with_drawn_levels(fit.feature_columns(frame), fit.levels_to_average(frame))

    def predict(features: Sequence[Column]) -> Prediction:
        totals = sum_trees(fit.ensemble, features, frame.height, outputs=fit.outputs)
        said = fit.from_totals(totals, frame.offset)
        if fit.classes is None:
            return Prediction(in_original_units(fit.blueprint, said))
        return Prediction(said, Factor(most_probable(said), fit.classes))

    def predictions(variable: int) -> tuple[str, list[Prediction]]:
        found, shuffled = [], list(columns)
        for order in orders:
            for feature in np.flatnonzero(variables == variable):
                shuffled[feature] = columns[feature][order]
            found.append(predict(shuffled))
        return fit.blueprint.variables[variable].name, found

    used = np.unique(variables[fit.ensemble.codes[~fit.ensemble.is_leaf] >> FEATURE_SHIFT])
    return Shuffles(predict(columns), map(predictions, used))


def out_of_bag(fit: "TreesFit", in_bag: Array, seed: int) -> Floats:
    """Breiman's: the mean rise in each tree's error on the rows that it did not draw."""
    ensemble, frame, variables = fit.ensemble, fit.training_frame(), fit.feature_variables
    height, count, shares = frame.height, len(frame.predictors), ensemble.shares
    block = as_block(stack(fit.training_columns(), slice(None), height))
    seeds = task_seeds(seed, len(ensemble), "shuffle")
    truth = _Truth(
        y=frame.y,
        weights=np.ones(height) if frame.weights is None else np.array(frame.weights),
        classes=len(frame.blueprint.classes or ()),
        winners=shares.argmax(axis=1) if shares.size else np.zeros(0, dtype=np.int64),
    )

    def rises_in(trees: tuple[int, int]) -> Floats:
        own, rises = slice(*trees), np.zeros((trees[1] - trees[0], count + 1))
        some = ensemble.starts[trees[0] : trees[1] + 1], ensemble.nodes, in_bag[own], seeds[own]
        scratch = np.empty((2, height + 1), dtype=np.int64), np.empty(count, dtype=np.int64)
        _add_rises(*some, block, variables, truth, *scratch, rises)
        advance(len(rises))
        judged = rises[rises[:, -1] > 0]
        return np.append((judged[:, :-1] / judged[:, -1:]).sum(axis=0), len(judged))

    with progress("Shuffling", len(ensemble)) as advance:
        sums = folded(rises_in, row_ranges(len(ensemble), _TASK_ROWS // height), np.add)
    if not sums[-1]:
        raise DataError("No row was ever out of bag. Pass other rows as data=.")
    return sums[:-1] / sums[-1]


@kernel(allocates=False, unroll=False)
def _add_rises(
    starts: Ints,
    nodes: Nodes,
    in_bag: Array,
    seeds: Array,
    block: Block,
    variables: Ints,
    truth: _Truth,
    lists: Ints,
    last_followed: Ints,
    rises: Floats,
) -> None:
    """An array row per tree: the weighted sum of each variable's rises, and then of the weights.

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
        for variable in range(len(last_followed)):
            last_followed[variable] = -1
        for at in range(count):
            row, donor, node = rows[at], donors[at], integer(0)
            leaf = _shuffled_leaf(tree, block, node, row, row, index(0), variables)
            before = _error(tree, leaf, truth, row)
            rises[number, -1] += truth.weights[row]
            while tree.children[index(node)]:
                variable = _variable_at(tree, node, variables)
                turn, node = step_down(tree, block, node, donor), step_down(tree, block, node, row)
                if turn != node and last_followed[variable] != row:
                    last_followed[variable] = row
                    leaf = _shuffled_leaf(tree, block, turn, row, donor, variable, variables)
                    rise = _error(tree, leaf, truth, row) - before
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
def _error(tree: Nodes, leaf: int, truth: _Truth, row: int) -> float:
    y, value = truth.y[index(row)], tree.values[index(leaf)]
    if not truth.classes:
        return (value - y) * (value - y)
    said = truth.winners[index(tree.codes[index(leaf)])] if truth.classes > 2 else int(value > 0.5)
    return 1.0 if said != y else 0.0
