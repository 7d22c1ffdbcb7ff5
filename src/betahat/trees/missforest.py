"""The missForest method (Stekhoven and Bühlmann 2012): each column in turn from the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from betahat.data.factor import Column, Factor, Level, is_missing, level_names
from betahat.runtime.arrays import Array, Bools, Floats
from betahat.runtime.progress import progress
from betahat.runtime.records import Record, require
from betahat.runtime.seeds import task_seeds
from betahat.runtime.threads import row_ranges
from betahat.trees.bagging import Bag, Sampler, bootstrap_of, forest_rule, grow_bag, out_of_bag
from betahat.trees.depthwise.growing import as_target
from betahat.trees.depthwise.node import Target
from betahat.trees.features import level_positions
from betahat.trees.fit import as_prediction
from betahat.trees.forest_fit import oob_scores
from betahat.trees.nodes import Ensemble
from betahat.trees.routing import sum_trees
from betahat.trees.search.binning import bin_columns

# Which forests to keep for new rows: those of the columns that had gaps, or one for every column.
Keep: TypeAlias = Literal["none", "needed", "all"]

MOST_ITERATIONS = 10
# A factor with more levels than this, or with about one for each row, is no use to a forest.
_MOST_LEVELS = 2_000
_LEAST_IDENTIFIER_LEVELS = 20
# With fewer observed values, the usual leaves of five would leave little to split.
_FEW_ROWS = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnModel(Record):
    """How one column is filled."""

    name: str
    # None for numbers.
    levels: tuple[Level, ...] | None
    ordered: bool
    # The mean, or the mode's code. None if nothing was observed.
    usual: float | None
    # Its gaps in training.
    missing: int
    # Whether it takes part in the forests. Each of them splits on all the others that do.
    informative: bool
    forest: Ensemble | None = None
    oob_error: float = math.nan

    @property
    def filled_by(self) -> str:
        if self.usual is None:
            return "nothing"
        return "forest" if self.forest is not None else "mean" if self.levels is None else "mode"

    def check(self) -> None:
        require(self.missing in range(2**63), "count")
        require(self.usual is not None or not self.informative, "column")
        require(self.informative or self.forest is None, "column")
        if self.usual is not None:
            require(math.isfinite(self.usual), "usual value")
        if self.usual is not None and self.levels is not None:
            require(
                0 <= self.usual < len(self.levels) and len(self.levels) > self.informative, "mode"
            )
            require(len(set(level_names(self.levels))) == len(self.levels), "levels")


def describe(name: str, column: Column) -> ColumnModel:
    """The column's mean or mode. A factor has no unused levels."""
    gaps = is_missing(column)
    observed, usual, informative = column[~gaps], None, False
    if isinstance(observed, Factor) and len(observed):
        usual, count = float(np.argmax(observed.counts)), len(observed.levels)
        identifier = count >= _LEAST_IDENTIFIER_LEVELS and count > 0.9 * len(observed)
        informative = 1 < count <= _MOST_LEVELS and not identifier
    elif not isinstance(observed, Factor) and len(observed):
        informative = bool(np.ptp(observed) > 0)
        usual = float(observed.mean() if informative else observed[0])
    return ColumnModel(
        name=name,
        levels=column.levels if isinstance(column, Factor) else None,
        ordered=isinstance(column, Factor) and column.ordered,
        usual=usual,
        missing=int(gaps.sum()),
        informative=informative,
    )


def learn(
    models: list[ColumnModel], columns: Sequence[Column], trees: int, seed: int, keep: Keep
) -> tuple[list[ColumnModel], list[Column], int]:
    """The models with their forests, the filled columns, and the iterations that gave them.

    It stops when neither the numbers nor the levels change less than they did the time before,
    and returns what it had then. It stops sooner if both change less than the two halves of each
    forest disagree: another sweep would mostly draw the forests' own noise again.
    """
    gaps, current = _start(models, columns)
    order = _sweep_order(models)
    incomplete, models = [at for at in order if models[at].missing], list(models)

    # The columns as each half of their latest forest would fill them.
    halves = list(current), list(current)

    def refit(at: int, iteration: int) -> None:
        seeds = task_seeds(seed, 2 * trees, "impute", iteration, at)
        predictors = _predictors(models, current, at)
        target = as_target(current[at])
        bag = _grow(predictors, target, gaps[at], seeds)
        parts = [bag.ensemble.trees(*span) for span in row_ranges(trees, -(-trees // 2))]
        sums = [_sums(part, predictors, gaps[at]) for part in parts]
        current[at] = _with_means(current[at], gaps[at], np.sum(sums, axis=0) / trees)
        for half, part, total in zip(halves, parts, sums, strict=False):
            half[at] = _with_means(current[at], gaps[at], total / len(part))
        if keep != "none":
            error = _oob_error(bag, predictors, target, gaps[at])
            models[at] = replace(models[at], forest=bag.ensemble, oob_error=error)
        advance(1)

    iterations, last_change = 1, np.full(2, np.inf)
    # One incomplete column has nothing to settle with.
    most = MOST_ITERATIONS if len(incomplete) > 1 else 1
    with progress("Imputing", most * len(incomplete)) as advance:
        for iteration in range(1, most + 1):
            before = list(models), list(current)
            for at in incomplete:
                refit(at, iteration)
            change = _change(before[1], current, gaps, incomplete)
            if not (change < last_change).any():
                models, current = before
                break
            iterations, last_change = iteration, change
            if trees > 1 and (change <= _change(*halves, gaps, incomplete)).all():
                break
        for at in order if keep == "all" else ():
            if not models[at].missing:
                refit(at, 0)
    return models, current, iterations


def fill(models: Sequence[ColumnModel], columns: Sequence[Column], sweeps: int) -> list[Column]:
    """Start from the means and modes, and apply the forests a fixed number of times."""
    gaps, current = _start(models, columns)
    pending = [at for at in _sweep_order(models) if gaps[at].any()]
    for at in pending * sweeps:
        if (forest := models[at].forest) is not None:
            sums = _sums(forest, _predictors(models, current, at), gaps[at])
            current[at] = _with_means(current[at], gaps[at], sums / len(forest))
    return current


def check_forests(models: Sequence[ColumnModel]) -> None:
    for model in models:
        if model.forest is not None:
            others = (other for other in models if other.informative and other is not model)
            levels = [0 if other.ordered else len(other.levels or ()) for other in others]
            require(len(model.forest) > 0, "forest")
            model.forest.check_against(np.array(levels, dtype=np.int64), len(model.levels or ()))


def _start(
    models: Sequence[ColumnModel], columns: Sequence[Column]
) -> tuple[list[Bools], list[Column]]:
    gaps = [is_missing(column) for column in columns]
    return gaps, [
        column if model.usual is None else _with_values(column, gap, np.array(model.usual))
        for model, column, gap in zip(models, columns, gaps, strict=True)
    ]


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


def _with_values(column: Column, rows: Bools, values: Floats) -> Column:
    """A copy with numbers, or codes, or the most probable of a column per level, in these rows."""
    filled: Array = np.array(column.codes if isinstance(column, Factor) else column)
    filled[rows] = values.argmax(axis=1) if values.ndim == 2 else values
    return replace(column, codes=filled) if isinstance(column, Factor) else filled


def _sums(forest: Ensemble, predictors: list[Column], gaps: Bools) -> Floats:
    rows = np.flatnonzero(gaps)
    return sum_trees(forest, [other[rows] for other in predictors], len(rows))


def _with_means(column: Column, gaps: Bools, means: Floats) -> Column:
    """The column with what some trees say on average in its gaps."""
    classes = len(column.levels) if isinstance(column, Factor) else 0
    return _with_values(column, gaps, as_prediction(means, classes))


def _grow(predictors: list[Column], target: Target, gaps: Bools, seeds: Array) -> Bag:
    observed = np.flatnonzero(~gaps)
    sampler = Sampler(len(gaps), seeds, bootstrap_of(observed))
    min_leaf = 1 if len(observed) < _FEW_ROWS else None
    rule = forest_rule(math.isqrt(len(predictors) + 1), target.classes, min_leaf)
    return grow_bag(bin_columns(predictors, len(gaps), ranked=True), target, rule, sampler)


def _oob_error(bag: Bag, predictors: list[Column], target: Target, gaps: Bools) -> float:
    means = out_of_bag(bag.ensemble, bag.in_bag, predictors, len(gaps))[~gaps]
    return oob_scores(as_prediction(means, target.classes), target.response[~gaps], None)[0]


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
