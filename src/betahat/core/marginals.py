"""A summary of the predictors' distribution in training, for a fit that has lost its rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from betahat.core.term_means import term_means
from betahat.data.factor import Column, Factor, Level, level_names
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.records import Record, require
from betahat.runtime.seeds import generator

# The rows that stand for a larger table.
REFERENCE_ROWS = 100_000
# How many values stand for a column. The numbers of a wide table share `_ALL_POINTS`.
_MOST_POINTS, _LEAST_POINTS, _ALL_POINTS = 32, 4, 20_000
# So that single rows' values stay out of a saved file.
_ROWS_PER_POINT = 5
# So many synthetic rows take their correlations from so many real ones, up to so many columns.
_SYNTHETIC_ROWS, _RANKED_ROWS, _MOST_RANKED = 256, 2_000, 1_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Marginals(Record, tag="marginals"):
    """A few values of each column, with their shares, and how the columns go together."""

    names: tuple[str, ...]
    # Column k has the values from starts[k] up to starts[k + 1]: numbers, or a factor's codes.
    starts: Ints
    values: Floats
    shares: Floats
    levels: dict[str, tuple[Level, ...]]
    # See `term_means`.
    means: Floats | None = None
    # For each column, the ranks of some synthetic rows.
    ranks: Array | None = None

    @classmethod
    def of(cls, frame: Frame) -> Self:
        frame, names = reference_rows(frame), frame.blueprint.columns
        table, weights = frame.used_table, frame.row_weights
        most_levels = dict.fromkeys(names, 0)
        for variable in frame.blueprint.variables:
            most_levels |= {
                n: max(most_levels[n], len(variable.level_names)) for n in variable.columns
            }
        points = min(max(_ALL_POINTS // max(len(names), 1), _LEAST_POINTS), _MOST_POINTS)
        points = min(points, 1 + frame.height // _ROWS_PER_POINT)
        levels, found = {}, []
        for name, column in zip(names, columns := table.columns(names), strict=True):
            if isinstance(column, Factor):
                codes, shares = _distribution(column.codes, weights)
                levels[name] = tuple(column.levels[code] for code in codes if code >= 0)
                found.append((np.arange(len(codes)) - (codes[0] < 0), shares))
                continue
            values, shares = _distribution(column, weights)
            # Under `factor(x)`, but not under `cut(x)`, the values are levels that the model holds.
            if np.count_nonzero(~np.isnan(values)) <= most_levels[name]:
                found.append((values, shares))
            else:
                found.append(_binned(values, shares, points, frame.height))
        values, shares = (np.concatenate([[], *(pair[at] for pair in found)]) for at in (0, 1))
        starts = np.cumsum([0, *(len(pair[0]) for pair in found)])
        weights = np.ones(frame.height) if weights is None else weights
        return cls(
            names=names,
            starts=starts,
            values=values,
            shares=shares,
            levels=levels,
            means=term_means(frame),
            ranks=_synthetic_ranks(columns, weights) if len(names) <= _MOST_RANKED else None,
        )

    @cached_property
    def distributions(self) -> dict[str, tuple[Column, Floats]]:
        """Each column's values and their shares."""
        found: dict[str, tuple[Column, Floats]] = {}
        for name, start, stop in zip(self.names, self.starts, self.starts[1:], strict=False):
            values: Column = self.values[start:stop]
            if name in self.levels:
                values = Factor(self.values[start:stop].astype(np.int32), self.levels[name])
            found[name] = values, self.shares[start:stop]
        return found

    def synthetic_rows(self) -> dict[str, Column]:
        """With the columns' distributions and, if they are known, their rank correlations."""
        stream, rows = generator(0, "synthetic"), {}
        for at, (name, (values, shares)) in enumerate(self.distributions.items()):
            ranks = stream.permutation(_SYNTHETIC_ROWS) if self.ranks is None else self.ranks[at]
            rows[name] = values[systematic_sample(shares, _SYNTHETIC_ROWS)[ranks]]
        return rows

    def check(self) -> None:
        if (ranks := self.ranks) is not None:
            shape = len(self.names), _SYNTHETIC_ROWS
            require(ranks.shape == shape and ranks.dtype == np.uint8, "ranks")
        starts, count = self.starts, self.values.size
        require(self.values.shape == self.shares.shape == (count,), "marginals")
        require(starts.shape == (len(self.names) + 1,) and starts[0] == 0, "marginals")
        require(starts[-1] == count and (starts[1:] > starts[:-1]).all(), "marginals")
        require(((self.shares > 0) & (self.shares < 2)).all(), "shares")
        for name, levels in self.levels.items():
            at = self.names.index(name)
            codes = self.values[starts[at] : starts[at + 1]]
            require(((codes >= -1) & (codes < len(levels))).all(), "codes")
            require(len(set(level_names(levels))) == len(levels), "levels")


def reference_rows(frame: Frame) -> Frame:
    """The rows that count; of a large table, always the same sample."""
    weights = frame.row_weights
    rows = np.arange(frame.height) if weights is None else np.flatnonzero(weights)
    if len(rows) > REFERENCE_ROWS:
        rows = np.sort(generator(0, "reference").choice(rows, REFERENCE_ROWS, replace=False))
    return frame if len(rows) == frame.height else frame.take(rows)


def systematic_sample(weights: Floats, count: int) -> Ints:
    """The positions at evenly spaced shares of the cumulative weight."""
    cumulative = weights.cumsum()
    return cumulative.searchsorted((np.arange(count) + 0.5) / count * cumulative[-1])


def combinations(shares: Sequence[Floats], most: int) -> tuple[Ints, Floats]:
    """Of independent columns' values: a vector of positions per column, and their weights.

    They are all the combinations, or else a Latin hypercube sample.
    """
    sizes = [len(each) for each in shares]
    if math.prod(sizes) <= most:
        codes = np.indices(sizes).reshape(len(sizes), -1)
        return codes, np.prod([each[at] for each, at in zip(shares, codes, strict=True)], axis=0)
    stream = generator(0, "levels")
    sample = [systematic_sample(each, most)[stream.permutation(most)] for each in shares]
    return np.array(sample), np.full(most, 1 / most)


def _distribution(column: np.ndarray, weights: Floats | None) -> tuple[np.ndarray, Floats]:
    """The distinct values in order, with NaN last, and their shares."""
    if weights is None:
        values, counts = np.unique(column, return_counts=True)
        return values, counts / len(column)
    values, places = np.unique(column, return_inverse=True)
    return values, np.bincount(places, weights) / weights.sum()


def _synthetic_ranks(columns: Sequence[Column], weights: Floats) -> Array:
    """Each synthetic row is a random blend of all the rows' ranks, so it keeps their correlations
    and nothing of any one (Iman and Conover 1982).
    """
    rows = systematic_sample(weights, min(len(weights), _RANKED_ROWS))
    scores = np.empty((len(columns), len(rows)))
    for line, column in zip(scores, columns, strict=True):
        values = (column.codes if isinstance(column, Factor) else column)[rows]
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        line[:] = (2 * counts.cumsum() - counts - len(rows))[places]
    # Whole numbers, so that the sums are exact in any order.
    blends = generator(0, "synthetic").integers(-1000, 1001, (len(rows), _SYNTHETIC_ROWS))
    return (scores @ blends).argsort(kind="stable").argsort().astype(np.uint8)


def _binned(values: Floats, shares: Floats, points: int, rows: int) -> tuple[Floats, Floats]:
    """The means of bins of about equal weight, which keep the column's own mean."""
    if len(values) <= points and shares.min() * rows >= _ROWS_PER_POINT:
        return values, shares
    bins = np.where(np.isnan(values), points, ((shares.cumsum() - shares / 2) * points).astype(int))
    mass = np.bincount(bins, shares).astype(np.float64)
    return np.bincount(bins, shares * values)[mass > 0] / mass[mass > 0], mass[mass > 0]
