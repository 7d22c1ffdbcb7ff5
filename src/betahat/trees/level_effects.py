"""Quick tests of whether, and how, a response differs between the levels of a factor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.core.folds import Folds
from betahat.data.factor import Column, Factor
from betahat.runtime.arrays import Floats, Ints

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
    # The variance between levels, in its standard errors if there were none.
    z: float
    # The variance within levels over that between them: the rows that the overall mean counts as.
    prior_rows: float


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
        return Component(0.0, np.inf)
    weights, total = levels.by_fold(1.0), np.mean(levels.weights * np.square(centred))
    between, count = covariance / (scale @ pairs(weights)), np.square(scale) @ pairs(weights)
    variance = min(variance, _ROBUST_LIMIT * 2 * count * total**2)
    return Component(covariance / variance**0.5, max(float(total / between) - 1, 0.01))


def frequency_z(levels: Levels, centred: Floats) -> float:
    """Whether rare levels differ from common ones, with errors clustered by level."""
    sizes = np.log(np.maximum(levels.totals, _TINY))
    scores = (sizes - np.average(sizes, weights=levels.totals)) * levels.sums(centred)
    return abs(scores.sum()) / max(np.linalg.norm(scores), _TINY)


def slope_component(levels: FoldedLevels, bins: Levels, within: Floats) -> Component:
    """How the slope on a number differs between levels, whose means are out of `within`."""
    products = within * (bins.keys - bins.keys.mean())
    return variance_component(levels, products - products.mean())


def cell_component(levels: FoldedLevels, other: Levels, within: Floats) -> Component:
    """The same for another factor's effects, if there are rows enough for the combinations."""
    size = levels.size * other.size
    if size > len(within):
        return Component(0.0, np.inf)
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
