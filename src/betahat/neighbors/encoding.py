"""Rows as points in space, for the models that measure distances and angles between them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from betahat.data.factor import Column, Factor
from betahat.formula.blueprint import Blueprint, Variable
from betahat.formula.design import Design, require_room
from betahat.formula.frame import Frame
from betahat.formula.layout import Shape, shared_layout
from betahat.neighbors.distances import frozen
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import FormulaError, listing, warn
from betahat.runtime.kernel import kernel
from betahat.runtime.threads import parallel_map, row_ranges

_BLOCK_VALUES = 1 << 16
_LEAST_BLOCK_ROWS = 512


class Moments(NamedTuple):
    mean: Floats
    # With the divisor n - 1. Exactly zero for a constant column.
    sd: Floats


class Space:
    """The columns that a blueprint's terms give. There is no intercept among them.

    With `as_in_r`, they are those of R's model matrix, where the first factor has a column for each
    level and the others have contrasts. Otherwise no level is special: every factor has a column
    for each level, except an ordered one, which is its rank.
    """

    def __init__(self, blueprint: Blueprint, *, as_in_r: bool = False) -> None:
        if not blueprint.terms:
            raise FormulaError("This model needs at least one predictor to the right of '~'.")
        shapes = tuple(v.shape if as_in_r else _even(v) for v in blueprint.variables)
        self._layout = shared_layout(shapes, blueprint.terms, False)
        self.width = self._layout.width
        is_factor = [len(term) == 1 and bool(shapes[term[0]].contrast) for term in blueprint.terms]
        # The columns that code a factor, which are never scaled.
        self.coded: Bools = np.repeat(is_factor, np.diff(self._layout.bounds))

    @property
    def names(self) -> tuple[str, ...]:
        return self._layout.names

    def points(self, frame: Frame) -> Floats:
        """A new array with a row for each of the frame's, in the columns' own units."""
        require_room(frame.height, self.width)
        predictors = _ranked(self._layout.variables, frame.predictors)
        design = Design(self._layout, predictors, frame.height)
        points = np.empty((frame.height, self.width))

        def fill(rows: tuple[int, int]) -> None:
            _copy_rows(np.ascontiguousarray(design.rows(*rows).to_array().T), points[slice(*rows)])

        size = max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // max(self.width, 1))
        parallel_map(fill, row_ranges(frame.height, size))
        return points

    def scale(self, sd: Floats) -> Floats:
        """What standardises each column: 1 if it codes a factor, and 0 if it is constant."""
        with np.errstate(divide="ignore"):
            return np.where(self.coded, 1.0, np.where(sd > 0, 1 / sd, 0.0))

    def report_constants(self, scale: Floats, frame: Frame) -> None:
        constant = [f"'{self.names[column]}'" for column in np.flatnonzero(scale == 0)]
        if constant and not frame.table.resampled:
            warn(f"A constant column cannot be scaled, and is ignored: {listing(constant)}.")


# Fitting and predicting both need it, and with thousands of columns it takes a while to make.
space_of = lru_cache(maxsize=8)(Space)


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
    return bool(frame.blueprint.terms) and frame.offset is None and frame.y.ndim == 1


def _even(variable: Variable) -> Shape:
    if not variable.is_factor:
        return variable.shape
    if variable.ordered:
        return Shape(variable.label, variable.suffixes, None)
    return Shape(variable.label, variable.level_names, "indicators")  # type: ignore[arg-type]


def _ranked(shapes: Sequence[Shape], predictors: Sequence[Column]) -> list[Column]:
    return [
        np.add(column.codes, 1.0)
        if isinstance(column, Factor) and shape.contrast is None
        else column
        for shape, column in zip(shapes, predictors, strict=True)
    ]


def moments(points: Floats, counts: Floats | None = None) -> Moments:
    """Of each column, when row i stands for `counts[i]` rows. Any units and offset will do."""
    counts = np.ones(len(points)) if counts is None else counts
    total = counts.sum()
    reach, mean, squares = np.zeros((3, points.shape[1]))
    _sum_up(frozen(points), frozen(counts), total, reach, mean, squares)
    return Moments(points[0] + mean, reach * np.sqrt(squares / max(total - 1, 1)))


@kernel
def _sum_up(
    points: Floats, counts: Floats, total: float, reach: Floats, mean: Floats, squares: Floats
) -> None:
    """Measured from the first row, and the squares in units of the farthest value from it."""
    width = points.shape[1]
    for row in range(len(points)):
        share = counts[row] / total
        for column in range(width):
            offset = points[row, column] - points[0, column]
            mean[column] += share * offset
            reach[column] = max(reach[column], abs(offset))
    unit = np.empty(width)
    for column in range(width):
        unit[column] = 1 / max(reach[column], 1e-300)
    for row in range(len(points)):
        for column in range(width):
            deviation = (points[row, column] - points[0, column] - mean[column]) * unit[column]
            squares[column] += counts[row] * deviation * deviation
