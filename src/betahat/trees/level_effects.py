"""Quick tests of whether, and how, a response differs between the levels of a factor."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.core.folds import Folds, make_folds
from betahat.data.factor import Column, Factor, as_factor
from betahat.data.table import Table
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.seeds import generator
from betahat.trees.depthwise.node import TreeResponse

# Interactions are sought with so many other columns, in so many outcomes.
PARTNERS, _INTERACTING_OUTCOMES = 30, 3
# More classes than this are projected on so many random directions.
_MOST_OUTCOMES = 16
_FOLDS = 10
_BINS, _SAMPLED_ROWS = 16, 2_000
_SWEEPS = 3
# A column enters the additive model if it explains so many times what noise would.
_LEAST_F_RATIO = 3.0
# Levels with more rows than this count about alike in a test, and thinner ones for less.
_THIN_ROWS = 5
_ROBUST_LIMIT = 2.0
_TINY = 1e-9


@dataclass(frozen=True)
class Levels:
    """Each row's level, below `size`, and its weight. The weights average one."""

    keys: Ints
    size: int
    weights: Floats

    @cached_property
    def totals(self) -> Floats:
        return self.sums(1.0)

    def sums(self, values: Floats | float) -> Floats:
        return np.asarray(np.bincount(self.keys, self.weights * values, self.size), np.float64)

    def means(self, values: Floats) -> Floats:
        return self.sums(values) / np.maximum(self.totals, _TINY)


@dataclass(frozen=True)
class FoldedLevels(Levels):
    folds: Folds

    @cached_property
    def _cells(self) -> Levels:
        keys = self.folds.assignment[0] * np.intp(self.size) + self.keys
        return Levels(keys, self.folds.count * self.size, self.weights)

    def by_fold(self, values: Floats | float) -> Floats:
        """A vector of `sums` for each fold."""
        return self._cells.sums(values).reshape(-1, self.size)

    def other_folds(self, values: Floats | float) -> Floats:
        """For each row, its level's sum over the rows that its fold may learn from."""
        count = self.folds.count
        # Not as a total less the fold's own, whose rounding error would betray the fold's rows.
        learns_from = np.tri(count, k=-1) if self.folds.in_time_order else 1 - np.eye(count)
        return (learns_from @ self.by_fold(values)).ravel()[self._cells.keys]


class Component(NamedTuple):
    # Of the hypothesis that there is no variance between levels.
    p_value: float
    # The variance within levels over that between them: the rows that the overall mean counts as.
    prior_rows: float


_NO_COMPONENT = Component(1.0, np.inf)


class LevelTests:
    """The tests on the rows of a table that have weight.

    `table` has any groups or time, which the folds respect.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        target: TreeResponse,
        weights: Floats | None,
        table: Table | None,
        seed: int,
    ) -> None:
        weights = np.ones(len(target.response)) if weights is None else weights
        self.columns, self.rows = columns, np.flatnonzero(weights)
        self.weights = weights[self.rows] / weights[self.rows].mean()
        # What a barely significant effect is worth falls with the rows, and what one more feature
        # costs does not. So, as with the BIC, more rows need more evidence.
        self.significance = 1 / max(len(self.rows), 100)
        self.folds = _folds(table, self.rows, seed)
        self.groups = None
        if table is not None and table.groups:
            self.groups = as_factor(table.column(table.groups)[self.rows]).codes.astype(np.intp) + 1
        self.outcomes = [standardized(line, self.weights) for line in _outcomes(target, self.rows)]

    @cached_property
    def bins(self) -> list[Levels]:
        return [coarse_bins(column[self.rows], self.weights) for column in self.columns]

    @cached_property
    def strongest(self) -> list[int]:
        """The columns, from the clearest effect of their own to the least clear."""
        strengths = [f_ratio(bins, self.outcomes[0]) for bins in self.bins]
        return np.argsort(strengths, kind="stable")[::-1].tolist()

    def levels(self, at: int) -> FoldedLevels:
        """With room for missing and for new levels."""
        factor = as_factor(self.columns[at])
        keys = factor.codes[self.rows].astype(np.intp) + 1
        return FoldedLevels(keys, len(factor.levels) + 2, self.weights, self.folds)

    def residuals(self, without: Collection[int], outcomes: Sequence[Floats]) -> list[Floats]:
        """For each outcome, from an additive model of the other columns."""
        others = [bins for at, bins in enumerate(self.bins) if at not in without]
        return [additive_residuals(others, outcome) for outcome in outcomes]

    def differs(self, at: int, outcomes: Sequence[Floats]) -> bool:
        """Whether a factor of few levels has an effect on any, with Bonferroni's correction."""
        p_values = (anova_p_value(self.bins[at], self.groups, outcome) for outcome in outcomes)
        return any(p_value < self.significance / len(outcomes) for p_value in p_values)

    def interactions(self, at: int, residuals: Sequence[Floats]) -> Iterator[Component]:
        """Those that are significant, with Bonferroni's correction."""
        levels, outcomes = self.levels(at), some_outcomes(residuals)
        partners = [other for other in self.strongest if other != at][:PARTNERS]
        for outcome in outcomes:
            within = outcome - levels.means(outcome)[levels.keys]
            for other in partners:
                found = self._interaction(levels, other, within)
                if found.p_value < self.significance / (len(outcomes) * len(partners)):
                    yield found

    def _interaction(self, levels: FoldedLevels, other: int, within: Floats) -> Component:
        """The levels' means are out of `within`."""
        bins = self.bins[other]
        if isinstance(self.columns[other], Factor):
            return cell_component(levels, bins, within)
        # How the slope on a number, or its curvature, differs between levels.
        centred = bins.keys - bins.keys.mean()
        shapes = (centred, np.square(centred) - centred.var())
        products = (within * shape for shape in shapes)
        return min(variance_component(levels, each - each.mean()) for each in products)


def some_outcomes(outcomes: Sequence[Floats]) -> Sequence[Floats]:
    return outcomes[:: math.ceil(len(outcomes) / _INTERACTING_OUTCOMES)]


def _folds(table: Table | None, rows: Ints, seed: int) -> Folds:
    if table is not None and (table.groups or table.time):
        own = table.take(rows)
        if own.groups:
            # Folds that also kept time would leave most rows out.
            own.time = None
        # A single group cannot be divided, and says nothing of how groups differ.
        with suppress(DataError):
            return make_folds(own, _FOLDS, seed=seed)
    order = generator(seed, "level means").permutation(len(rows))
    return Folds((order % _FOLDS).astype(np.int32)[None], _FOLDS)


def _outcomes(target: TreeResponse, rows: Ints) -> Floats:
    """Lines of numbers whose means tell the levels apart."""
    response = target.response[rows]
    if target.classes <= 2:
        return response[None]
    if target.classes <= _MOST_OUTCOMES:
        return np.eye(target.classes)[:, response.astype(np.intp)]
    directions = generator(0, "classes").normal(size=(_MOST_OUTCOMES, target.classes))
    return directions[:, response.astype(np.intp)]


def variance_component(levels: FoldedLevels, centred: Floats) -> Component:
    """By the covariance of rows that share a level but no fold, and so no group either.

    Its standard error is the robust one. That can never find a few large effects clear, so it is
    capped at a multiple of the one for equal variances.
    """

    def pairs(by_fold: Floats) -> Floats:
        return np.square(by_fold.sum(axis=0)) - np.square(by_fold).sum(axis=0)

    sums, scale = levels.by_fold(centred), 1 / (levels.totals + _THIN_ROWS)
    covariance, variance = scale @ pairs(sums), 2 * np.square(scale) @ pairs(np.square(sums))
    if covariance <= 0 or variance <= _TINY:
        return _NO_COMPONENT
    by_level, total = scale * pairs(levels.by_fold(1.0)), np.mean(levels.weights * centred**2)
    variance = min(variance, _ROBUST_LIMIT * 2 * (scale @ by_level) * total**2)
    # Among few levels the statistic is skewed, as a chi-square with Satterthwaite's degrees.
    degrees = (scale @ by_level) ** 2 / np.sum(np.square(scale * by_level))
    chi_square = degrees + covariance * math.sqrt(2 * degrees / variance)
    prior_rows = max(float(total * by_level.sum() / covariance) - 1, 0.01)
    return Component(_chi_square_tail(chi_square, max(degrees - 1, 1)), prior_rows)


def anova_p_value(levels: Levels, groups: Ints | None, centred: Floats) -> float:
    """Of the analysis of variance. Among few levels it is sharper than `variance_component`."""
    present = np.flatnonzero(levels.totals)
    weighted = levels.weights * centred
    variance = weighted @ weighted / (levels.weights @ levels.weights)
    if variance <= _TINY:
        return 1.0
    if groups is not None:
        # Kish's design effect.
        by_cell = np.bincount(groups * len(present) + present.searchsorted(levels.keys), weighted)
        variance *= np.maximum(by_cell @ by_cell / (weighted @ weighted), 1)
    squares = np.square(levels.sums(centred)[present]) / levels.sums(levels.weights)[present]
    return _chi_square_tail(squares.sum() / variance, max(len(present) - 1, 1))


def _chi_square_tail(statistic: float, degrees: float) -> float:
    """Its cube root is nearly normal (Wilson and Hilferty 1931)."""
    variance = 2 / (9 * degrees)
    return normal_tail((math.cbrt(statistic / degrees) - 1 + variance) / math.sqrt(variance))


def normal_tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2


def frequency_p_value(levels: Levels, centred: Floats) -> float:
    """Whether rare levels differ from common ones, with errors clustered by level."""
    sizes = np.log(np.maximum(levels.totals, _TINY))
    scores = (sizes - np.average(sizes, weights=levels.totals)) * levels.sums(centred)
    return 2 * normal_tail(abs(scores.sum()) / max(np.linalg.norm(scores), _TINY))


def cell_component(levels: FoldedLevels, other: Levels, within: Floats) -> Component:
    """How another factor's effects differ between levels, if the combinations have rows enough."""
    size = levels.size * other.size
    if size > len(within):
        return _NO_COMPONENT
    for margin in (other, levels):
        within = within - margin.means(within)[margin.keys]
    cells = replace(levels, keys=levels.keys * other.size + other.keys, size=size)
    return variance_component(cells, within)


def standardized(values: Floats, weights: Floats) -> Floats:
    centred = values - np.average(values, weights=weights)
    return centred / centred.std() if np.ptp(values) else np.zeros(len(values))


def coarse_bins(column: Column, weights: Floats) -> Levels:
    """A factor's levels or a number's quantiles, with one more for missing values."""
    if isinstance(column, Factor):
        return Levels(column.codes.astype(np.intp) + 1, len(column.levels) + 1, weights)
    sample = np.sort(column[:: 1 + len(column) // _SAMPLED_ROWS])
    bins = min(_BINS, max(2, round(len(column) ** (1 / 3))))
    edges = np.unique(sample[len(sample) * np.arange(1, bins) // bins])
    keys = np.zeros(len(column), dtype=np.uint8)
    for edge in edges:
        keys += column > edge
    keys[np.isnan(column)] = len(edges) + 1
    return Levels(keys.astype(np.intp), len(edges) + 2, weights)


def additive_residuals(columns: Sequence[Levels], centred: Floats) -> Floats:
    """What is left by a step function of each column that clearly matters, by backfitting."""
    residuals = centred.copy()
    for _ in range(_SWEEPS):
        for column in columns:
            if f_ratio(column, residuals) > _LEAST_F_RATIO:
                residuals -= column.means(residuals)[column.keys]
    return residuals


def f_ratio(levels: Levels, centred: Floats) -> float:
    """What the levels' means explain, over what they would of noise."""
    noise = (np.count_nonzero(levels.totals) + 1) * (centred @ centred) / len(centred)
    return float(levels.totals @ np.square(levels.means(centred)) / (noise or 1))
