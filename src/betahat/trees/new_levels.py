"""Rows with a level that training never saw get the average over the training levels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat.core.marginals import combinations
from betahat.data.factor import Column, Factor
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.seeds import generator
from betahat.runtime.threads import row_ranges

# From columns and their height, an array row for each row.
Predictor: TypeAlias = Callable[[Sequence[Column], int], Floats]

# A row is predicted at no more combinations of levels than this, or than make so many tree visits.
_COMBINATIONS, _TREE_VISITS = 64, 10_000
_BLOCK_VALUES = 4_000_000


class Unseen(NamedTuple):
    rows: Bools
    # Each training level's share of the rows.
    shares: Floats


def averaged(
    predict: Predictor,
    columns: Sequence[Column],
    height: int,
    unseen: Mapping[int, Unseen],
    trees: int,
) -> Floats:
    """What `predict` says of the columns. `unseen` is by a column's position."""
    said = predict(columns, height)
    for rows, by_level, shares in at_each_level(predict, columns, unseen, trees, said.shape[1]):
        said[rows] = shares @ by_level
    return said


def at_each_level(
    predict: Predictor,
    columns: Sequence[Column],
    unseen: Mapping[int, Unseen],
    trees: int,
    outputs: int,
) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Rows with new levels; what is said by row, training level and output; the levels' shares."""
    for features, rows in _patterns(unseen):
        by_factor = [unseen[feature].shares for feature in features]
        codes, shares = combinations(by_factor, max(_COMBINATIONS, _TREE_VISITS // trees))
        size = _BLOCK_VALUES // (len(shares) * (len(columns) + outputs))
        for bounds in row_ranges(len(rows), size):
            some = rows[slice(*bounds)]
            copies = some.repeat(len(shares))
            repeated = [column[copies] for column in columns]
            for feature, levels in zip(features, codes, strict=True):
                repeated[feature] = _with_codes(repeated[feature], np.tile(levels, len(some)))
            yield some, predict(repeated, len(copies)).reshape(len(some), len(shares), -1), shares


def with_drawn_levels(columns: Sequence[Column], unseen: Mapping[int, Unseen]) -> list[Column]:
    """One random training level in place of each new one, for figures that average over rows."""
    drawn = list(columns)
    for feature, (rows, shares) in unseen.items():
        column, stream = columns[feature], generator(0, "levels", feature)
        known = column.codes if isinstance(column, Factor) else column
        codes = np.where(rows, stream.choice(len(shares), len(rows), p=shares), known)
        drawn[feature] = _with_codes(column, codes)
    return drawn


def _patterns(unseen: Mapping[int, Unseen]) -> Iterator[tuple[list[int], Ints]]:
    """Each set of columns that are new together, and its rows."""
    if not unseen:
        return
    is_new, features = np.column_stack([each.rows for each in unseen.values()]), np.array([*unseen])
    rows = np.flatnonzero(is_new.any(axis=1))
    patterns, which = np.unique(is_new[rows], axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        yield features[pattern].tolist(), rows[which.ravel() == number]


def _with_codes(column: Column, codes: Ints) -> Column:
    """An ordered factor is held as the positions of its levels."""
    if isinstance(column, Factor):
        return replace(column, codes=codes.astype(np.int32))
    return codes.astype(np.float64)
