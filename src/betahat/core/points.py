"""Rows as points in space, for the models that measure distances and angles between them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import numpy as np

from betahat.core.capabilities import COMMON_TASKS, task_of
from betahat.data.factor import Column, Factor
from betahat.formula.blueprint import Blueprint, Variable
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.formula.layout import Layout, Shape, shared_layout
from betahat.numerics.moments import ColumnMoments, point_moments
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError, FormulaError, listing, warn
from betahat.runtime.kernel import kernel
from betahat.runtime.limits import require_room
from betahat.runtime.seeds import generator
from betahat.runtime.threads import parallel_map, row_ranges

_BLOCK_VALUES = 1 << 16
_LEAST_BLOCK_ROWS = 512
# A factor with more levels is stored as its code, or key. Saved points depend on this, so it cannot
# change.
_MOST_SPELLED_LEVELS = 32


class PointEncoding:
    """The columns that a blueprint's terms give. There is no intercept among them.

    With `as_in_r`, they are those of R's model matrix, where the first factor has a column for each
    level and the others have contrasts. Otherwise no level is special: every factor has a column
    for each level, except an ordered one, which is its rank.

    A point does not spell out the indicators of a factor with many levels. It ends with a *key* for
    each such factor: which of its indicators is 1, counted from 0, or -1 if none is.
    """

    def __init__(self, blueprint: Blueprint, *, as_in_r: bool = False) -> None:
        terms = blueprint.terms
        if not terms:
            raise FormulaError("This model needs at least one predictor to the right of '~'.")
        shapes = [v.shape if as_in_r else _even(v) for v in blueprint.variables]
        self._layout = layout = shared_layout(tuple(shapes), terms, False)
        keyed = _keyed_terms(layout)
        # For each keyed variable, how many of its first levels have no indicator.
        self._skipped = {terms[t][0]: int(layout.codings[t] == ["treatment"]) for t in keyed}
        for index, skipped in self._skipped.items():
            shapes[index] = shapes[index]._replace(names=shapes[index].names[: 1 + skipped])
        # In this layout, each keyed factor has one column.
        self._short = short = shared_layout(tuple(shapes), terms, False)
        self.width, self.stored, self.keys = layout.width, short.width, len(keyed)
        # For each of a point's values, its column in the short layout, and its first in the full.
        self._order = np.argsort(np.isin(short.assign - 1, keyed), kind="stable")
        lost = (layout.bounds - short.bounds)[short.assign - 1]
        self._starts = self._order + lost[self._order]
        # For each column, which of a point's values holds it.
        self.source: Ints = np.repeat(
            np.argsort(self._order), np.diff([*sorted(self._starts), self.width])
        )
        is_factor = [len(term) == 1 and bool(shapes[term[0]].contrast) for term in terms]
        # The values that code a factor, which are never scaled.
        self.coded: Bools = np.repeat(is_factor, np.diff(short.bounds))[self._order]
        self.is_key: Bools = np.arange(self.stored) >= self.stored - self.keys

    @property
    def names(self) -> tuple[str, ...]:
        return self._layout.names

    def points(self, frame: Frame) -> Floats:
        """A new array with a row for each of the frame's, in the columns' own units.

        A new level has no indicator, and so is equally far from every training level.
        """
        require_room(frame.height, self.stored)
        predictors = [self._for_design(frame, index) for index in range(len(frame.predictors))]
        shares = {
            index: np.zeros(len(frame.blueprint.variables[index].level_names))
            for index in frame.unseen.keys() - self._skipped.keys()
        }
        design = Design.averaging(self._short, predictors, frame.height, shares)
        points = np.empty((frame.height, self.stored))

        def fill(rows: tuple[int, int]) -> None:
            columns = np.ascontiguousarray(design.rows(*rows).to_array().T)
            _copy_rows(columns[self._order] if self.keys else columns, points[slice(*rows)])

        size = max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // max(self.stored, 1))
        parallel_map(fill, row_ranges(frame.height, size))
        for place, (index, skipped) in enumerate(self._skipped.items(), -self.keys):
            points[:, place] = np.maximum(cast(Factor, frame.predictors[index]).codes - skipped, -1)
        return points

    def _for_design(self, frame: Frame, index: int) -> Column:
        column = frame.predictors[index]
        if not isinstance(column, Factor):
            return column
        if index in self._skipped:
            return replace(column, codes=np.zeros_like(column.codes))
        if self._short.variables[index].contrast:
            return column
        ranks = np.arange(1.0, len(column.levels) + 1)
        return np.append(ranks, ranks @ frame.blueprint.variables[index].shares)[column.codes]

    def matrix(self, points: Floats) -> Any:
        """Points with all their columns: as they are or, if they have keys, as a sparse array."""
        if not self.keys:
            return points
        from scipy.sparse import csr_array

        keys, values = points[:, -self.keys :], points.copy()
        values[:, -self.keys :] = keys >= 0
        columns = np.tile(self._starts.astype(np.int32), (len(points), 1))
        columns[:, -self.keys :] += np.maximum(keys, 0).astype(np.int32)
        bounds = np.arange(0, points.size + 1, self.stored, dtype=np.int32)
        return csr_array((values.ravel(), columns.ravel(), bounds), (len(points), self.width))

    def column(self, points: Floats, column: int) -> Floats:
        """One column of `matrix(points)`."""
        place = self.source[column]
        values = points[:, place]
        return 1.0 * (values == column - self._starts[place]) if self.is_key[place] else values

    def moments(self, points: Floats, counts: Floats | None = None) -> ColumnMoments:
        """`point_moments`, which must be finite."""
        with np.errstate(over="ignore", invalid="ignore"):
            found = point_moments(points, counts)
        for column in self._starts[~(np.isfinite(found.means) & np.isfinite(found.sd))]:
            raise DataError(f"The values of '{self.names[column]}' are too large. Rescale them.")
        return found

    def scale(self, sd: Floats) -> Floats:
        """What standardises each column: 1 if it codes a factor, and 0 if it is constant."""
        with np.errstate(divide="ignore"):
            return np.where(self.coded, 1.0, np.where(sd > 0, 1 / sd, 0.0))

    def report_constants(self, scale: Floats, frame: Frame) -> None:
        constant = [f"'{self.names[column]}'" for column in self._starts[scale == 0]]
        if constant and not frame.table.resampled:
            warn(f"A constant column cannot be scaled, and is ignored: {listing(constant)}.")


# Fitting and predicting both need it, and with thousands of columns it takes a while to make.
encoding_of = lru_cache(maxsize=8)(PointEncoding)


def averaged_over_levels(
    frame: Frame, compute: Callable[[Frame], Floats], most: int = 1024
) -> Floats:
    """`compute(frame)`, where a row with new levels gets its average over the training levels.

    Past `most` combinations of levels, a Latin hypercube sample of that many stands for them.
    """
    values = compute(frame)
    if not frame.unseen:
        return values
    values, factors = values.copy(), np.array(list(frame.unseen))
    patterns, owners = np.unique(
        np.array(list(frame.unseen.values())).T, axis=0, return_inverse=True
    )
    for number in np.flatnonzero(patterns.any(axis=1)):
        rows, new = np.flatnonzero(owners == number), factors[patterns[number]].tolist()
        part, values[rows] = replace(frame.take(rows), unseen={}), 0
        shares = [frame.blueprint.variables[index].shares for index in new]
        for codes, share in zip(*_level_combinations(shares, most), strict=True):
            columns = list(part.predictors)
            for index, code in zip(new, codes, strict=True):
                filled = np.full(len(rows), code, dtype=np.int32)
                columns[index] = replace(cast(Factor, columns[index]), codes=filled)
            values[rows] += share * compute(replace(part, predictors=tuple(columns)))
    return values


def _level_combinations(shares: list[Floats], most: int) -> tuple[Ints, Floats]:
    """A row of codes for each combination, and its weight."""
    sizes = [len(each) for each in shares]
    if math.prod(sizes) <= most:
        codes = np.indices(sizes).reshape(len(sizes), -1)
        return codes.T, np.prod(
            [each[own] for each, own in zip(shares, codes, strict=True)], axis=0
        )
    stream = generator(0, "new levels")
    drawn = [each.cumsum().searchsorted((stream.permutation(most) + 0.5) / most) for each in shares]
    return np.transpose(drawn), np.full(most, 1 / most)


@kernel(allocates=False)
def _copy_rows(columns: Floats, points: Floats) -> None:
    """NumPy takes several times as long to transpose a few columns."""
    for row in range(len(points)):
        for column in range(len(columns)):
            points[row, column] = columns[column, row]


def reading_seconds(rows: int, width: int) -> float:
    """Roughly what it takes to turn a table into points, to fit and to predict."""
    return 1e-3 + width * (1.5e-5 + 1e-8 * rows)


def suits_points(frame: Frame) -> bool:
    """For `compare`: whether there are predictors, one response column and no offset."""
    return bool(frame.blueprint.terms) and frame.offset is None and task_of(frame) in COMMON_TASKS


def _even(variable: Variable) -> Shape:
    if not variable.is_factor:
        return variable.shape
    if variable.ordered:
        return Shape(variable.label, variable.suffixes, None)
    return Shape(variable.label, variable.level_names, "indicators")


def _keyed_terms(layout: Layout) -> list[int]:
    """Those that are a factor of many levels, coded by indicators, and in no interaction."""
    interacting = {index for term in layout.terms if len(term) > 1 for index in term}
    return [
        position
        for position, (term, codings) in enumerate(zip(layout.terms, layout.codings, strict=True))
        if codings in (["indicators"], ["treatment"])
        and term[0] not in interacting
        and len(layout.variables[term[0]].names) > _MOST_SPELLED_LEVELS
    ]
