"""The missForest method (Stekhoven and Bühlmann 2012): each column in turn from the others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Literal, TypeAlias

import numpy as np

from betahat.data.factor import Column, Factor, is_missing
from betahat.runtime.arrays import Array, Bools, Floats, Ints
from betahat.runtime.progress import progress
from betahat.runtime.records import require
from betahat.runtime.seeds import task_seeds
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.trees import out_of_bag
from betahat.trees.bagging import Bag, Sampler, bootstrap_of, forest_rule, grow_bag
from betahat.trees.column_models import ColumnModel, batches, with_values
from betahat.trees.depthwise.growing import as_target
from betahat.trees.depthwise.node import TreeResponse
from betahat.trees.features import level_positions
from betahat.trees.level_means import encode, feature_levels, learn_level_means, unseen_features
from betahat.trees.new_levels import Unseen, averaged
from betahat.trees.nodes import as_prediction
from betahat.trees.routing import sum_trees
from betahat.trees.search.binning import bin_columns

# Which forests to keep for new rows: those of the columns that had gaps, or one for every column.
Keep: TypeAlias = Literal["none", "needed", "all"]

MOST_ITERATIONS = 10
# With fewer observed values, the usual leaves of five would leave little to split.
_FEW_ROWS = 20


def learn(
    models: list[ColumnModel], columns: Sequence[Column], trees: int, seed: int, keep: Keep
) -> tuple[list[ColumnModel], list[Column], int]:
    """The models with their forests, the filled columns, and the iterations that gave them.

    It stops when neither the numbers nor the levels change less than they did the time before,
    and returns what it had then. It stops sooner if both change less than the two halves of each
    forest disagree: another sweep would mostly draw the forests' own noise again.
    """
    sweeper = _Iteration(models, columns, trees, seed, keep != "none")
    order = _sweep_order(models)
    incomplete = [at for at in order if models[at].missing]
    iterations, last_change = 1, np.full(2, np.inf)
    # One incomplete column has nothing to settle with.
    most = MOST_ITERATIONS if len(incomplete) > 1 else 1
    with progress("Imputing", most * len(incomplete)) as advance:
        for iteration in range(1, most + 1):
            before = list(sweeper.models), list(sweeper.current)
            for at in incomplete:
                sweeper.refit(at, iteration)
                advance(1)
            change = _change(before[1], sweeper.current, sweeper.gaps, incomplete)
            if not (change < last_change).any():
                sweeper.models, sweeper.current = before
                break
            iterations, last_change = iteration, change
            if trees > 1 and (change <= _change(*sweeper.halves, sweeper.gaps, incomplete)).all():
                break
        for at in order if keep == "all" else ():
            if not models[at].missing:
                sweeper.refit(at, 0)
                advance(1)
    return sweeper.models, sweeper.current, iterations


class _Iteration:
    """The columns as they are filled so far, and their models."""

    def __init__(
        self,
        models: list[ColumnModel],
        columns: Sequence[Column],
        trees: int,
        seed: int,
        keeps: bool,
    ) -> None:
        self.models, self.trees, self.seed, self.keeps_forests = list(models), trees, seed, keeps
        self.gaps, self.current = _start(models, columns)
        # The columns as each half of their latest forest would fill them.
        self.halves = list(self.current), list(self.current)

    def refit(self, at: int, iteration: int) -> None:
        column, gaps, trees = self.current[at], self.gaps[at], self.trees
        target, others = as_target(column), _predictors(self.models, self.current, at)
        means, predictors = learn_level_means(
            others, target, np.where(gaps, 0.0, 1.0), None, self.seed
        )
        seeds = task_seeds(self.seed, 2 * trees, "impute", iteration, at)
        bag, rows = _grow(predictors, target, gaps, seeds), np.flatnonzero(gaps)
        parts = [bag.ensemble.trees(*span) for span in row_ranges(trees, -(-trees // 2))]
        sums = [sum_trees(part, [each[rows] for each in predictors], len(rows)) for part in parts]
        self.current[at] = _with_means(column, gaps, np.sum(sums, axis=0) / trees)
        for half, part, total in zip(self.halves, parts, sums, strict=False):
            half[at] = _with_means(column, gaps, total / len(part))
        if self.keeps_forests:
            error = _oob_error(bag, predictors, target, gaps)
            self.models[at] = replace(
                self.models[at], forest=bag.ensemble, oob_error=error, level_means=means
            )


def fill(
    models: Sequence[ColumnModel],
    columns: Sequence[Column],
    unseen: Mapping[int, Bools],
    sweeps: int,
) -> list[Column]:
    """Start from the means and modes, and apply the forests a fixed number of times.

    `unseen` marks, by a column's position, its new levels. A column in which nothing is filled
    comes back as the same object.
    """
    gaps, current = _start(models, columns)
    for at, is_new in unseen.items():
        gaps[at] &= ~is_new
    for at in _sweep_order(models) * sweeps:
        if models[at].forest is not None and gaps[at].any():
            means = _predict(models, current, unseen, at, np.flatnonzero(gaps[at]))
            current[at] = _with_means(current[at], gaps[at], means)
    return current


def _predict(
    models: Sequence[ColumnModel],
    columns: Sequence[Column],
    unseen: Mapping[int, Bools],
    of: int,
    rows: Ints,
) -> Floats:
    forest, means = models[of].forest, models[of].level_means
    assert forest is not None
    used = [at for at, model in enumerate(models) if model.informative and at != of]
    new = {
        position: Unseen(unseen[at][rows], models[at].shares)
        for position, at in enumerate(used)
        if at in unseen
    }
    features = encode(means, [column[rows] for column in _predictors(models, columns, of)], new)
    to_average = unseen_features(means, len(used), new)
    totals = averaged(partial(sum_trees, forest), features, len(rows), to_average, len(forest))
    return totals / len(forest)


def check_forests(models: Sequence[ColumnModel]) -> None:
    for model in models:
        if model.forest is not None:
            others = (other for other in models if other.informative and other is not model)
            levels = [0 if other.ordered else len(other.levels or ()) for other in others]
            require(len(model.forest) > 0, "forest")
            model.forest.check_against(
                feature_levels(model.level_means, levels), len(model.levels or ())
            )


def _start(
    models: Sequence[ColumnModel], columns: Sequence[Column]
) -> tuple[list[Bools], list[Column]]:
    """Each column's gaps, and the column with its mean or mode in them."""

    def start(model: ColumnModel, column: Column) -> tuple[Bools, Column]:
        gaps = is_missing(column)
        stays = model.usual is None or not np.count_nonzero(gaps)
        return gaps, column if stays else with_values(column, gaps, model.usual or 0)

    parts = batches(len(columns), len(columns[0]) if columns else 0)
    started = list(chain(*parallel_map(lambda p: list(map(start, models[p], columns[p])), parts)))
    return [gaps for gaps, _ in started], [column for _, column in started]


def _sweep_order(models: Sequence[ColumnModel]) -> list[int]:
    """The columns that forests can fill, the most complete first."""
    useful = [at for at, model in enumerate(models) if model.informative]
    return sorted(useful, key=lambda at: models[at].missing) if len(useful) > 1 else []


def _predictors(models: Sequence[ColumnModel], columns: Sequence[Column], of: int) -> list[Column]:
    return [
        level_positions(column) if isinstance(column, Factor) and model.ordered else column
        for at, (model, column) in enumerate(zip(models, columns, strict=True))
        if model.informative and at != of
    ]


def _with_means(column: Column, gaps: Bools, means: Floats) -> Column:
    """The column with what some trees say on average in its gaps."""
    if not isinstance(column, Factor):
        return with_values(column, gaps, means[:, 0])
    return with_values(column, gaps, as_prediction(means, len(column.levels)).argmax(axis=1))


def _grow(predictors: list[Column], target: TreeResponse, gaps: Bools, seeds: Array) -> Bag:
    observed = np.flatnonzero(~gaps)
    sampler = Sampler(len(gaps), seeds, bootstrap_of(observed))
    min_leaf = 1 if len(observed) < _FEW_ROWS else None
    rule = forest_rule(math.isqrt(len(predictors) + 1), target.classes, min_leaf)
    return grow_bag(bin_columns(predictors, len(gaps), ranked=True), target, rule, sampler)


def _oob_error(bag: Bag, predictors: list[Column], target: TreeResponse, gaps: Bools) -> float:
    means = out_of_bag.predictions(bag.ensemble, bag.in_bag, predictors, len(gaps), target.classes)
    return out_of_bag.scores(means[~gaps], target.response[~gaps], None).error


def _change(
    old: Sequence[Column], new: Sequence[Column], gaps: Sequence[Bools], positions: list[int]
) -> Floats:
    """The numbers' squared change, each in its own standard deviations; and the levels changed."""
    change = np.zeros(2)
    for at in positions:
        before, after = old[at], new[at]
        if isinstance(before, Factor) and isinstance(after, Factor):
            change[1] += np.count_nonzero(before.codes != after.codes)
        elif not isinstance(before, Factor) and not isinstance(after, Factor):
            change[0] += np.sum(np.square((after - before) / after[~gaps[at]].std()))
    return change
