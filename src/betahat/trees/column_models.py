"""What an imputer knows of each column, starting with its mean or its mode."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from betahat.data.factor import Column, Factor, Level, level_names
from betahat.runtime.arrays import Array, Bools, Floats, Ints
from betahat.runtime.records import Record, require
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.trees.level_means import LevelMeans
from betahat.trees.nodes import Ensemble

# A factor with more levels than this, or with about one for each row, is no use to a forest.
_MOST_LEVELS = 2_000
_LEAST_IDENTIFIER_LEVELS = 20
_BATCH_VALUES = 200_000


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnModel(Record, tag="imputer.column"):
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
    # What stands for the forest's predictors that have many levels.
    level_means: tuple[LevelMeans, ...] = ()
    # The training rows at each level. Files of version 1 do not have them.
    counts: Ints | None = None

    @property
    def shares(self) -> Floats:
        counts = np.ones(len(self.levels or ())) if self.counts is None else self.counts
        return counts / counts.sum()

    @property
    def filled_by(self) -> str:
        if self.usual is None:
            return "nothing"
        return "forest" if self.forest is not None else "mean" if self.levels is None else "mode"

    def check(self) -> None:
        require(self.missing in range(2**63), "count")
        require(self.usual is not None or not self.informative, "column")
        require(self.informative or self.forest is None, "column")
        if self.counts is not None:
            require(self.counts.shape == (len(self.levels or ()),), "counts")
            require((self.counts > 0).all(), "counts")
        if self.usual is not None:
            require(math.isfinite(self.usual), "usual value")
        if self.usual is not None and self.levels is not None:
            require(
                0 <= self.usual < len(self.levels) and len(self.levels) > self.informative, "mode"
            )
            require(len(set(level_names(self.levels))) == len(self.levels), "levels")


def batches(columns: int, height: int) -> list[slice]:
    """Many short columns, or one long one, to a task."""
    return [slice(*bounds) for bounds in row_ranges(columns, _BATCH_VALUES // max(height, 1))]


def describe(names: Sequence[str], columns: Sequence[Column], height: int) -> list[ColumnModel]:
    """Each column's mean or mode. No factor has unused levels."""
    numbers = [column for column in columns if not isinstance(column, Factor)]
    parts = batches(len(numbers), height) if numbers else []
    figures = chain(*parallel_map(lambda part: _figures(numbers[part]), parts))
    return [
        _describe_levels(name, column)
        if isinstance(column, Factor)
        else _describe_numbers(name, height, *next(figures))
        for name, column in zip(names, columns, strict=True)
    ]


def _figures(columns: Sequence[Floats]) -> list[list[float]]:
    """For each column, the count, sum, least and greatest of its observed values."""
    block = np.array(columns)
    least, greatest = np.fmin.reduce(block, axis=1), np.fmax.reduce(block, axis=1)
    gaps = np.flatnonzero(np.isnan(block))
    block.ravel()[gaps] = 0
    counts = block.shape[1] - np.bincount(gaps // block.shape[1], minlength=len(block))
    return np.column_stack([counts, block.sum(axis=1), least, greatest]).tolist()


def _describe_numbers(
    name: str, height: int, count: float, total: float, least: float, greatest: float
) -> ColumnModel:
    varies = least < greatest
    return ColumnModel(
        name=name,
        levels=None,
        ordered=False,
        usual=total / count if varies else least if count else None,
        missing=height - int(count),
        informative=varies,
    )


def _describe_levels(name: str, column: Factor) -> ColumnModel:
    observed, levels = int(column.counts.sum()), len(column.levels)
    is_identifier = levels >= _LEAST_IDENTIFIER_LEVELS and levels > 0.9 * observed
    return ColumnModel(
        name=name,
        levels=column.levels,
        ordered=column.ordered,
        usual=float(np.argmax(column.counts)) if observed else None,
        missing=len(column) - observed,
        informative=1 < levels <= _MOST_LEVELS and not is_identifier,
        counts=column.counts,
    )


def with_values(column: Column, gaps: Bools, values: Array | float) -> Column:
    """A copy with these numbers, or codes, in its gaps."""
    filled: Array = np.array(column.codes if isinstance(column, Factor) else column)
    filled[gaps.nonzero()] = values
    return replace(column, codes=filled) if isinstance(column, Factor) else filled
