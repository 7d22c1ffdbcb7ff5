"""Small groups of rows, stacked one after another, with a least-squares problem in each."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from betahat.formula.frame import Frame
from betahat.linear.algebra.magnitudes import LARGEST_LENGTH, SMALLEST_LENGTH
from betahat.linear.algebra.rows import Batch
from betahat.linear.shortcuts.stack_kernels import factor_each, solve_each, times_each
from betahat.runtime.arrays import Array, Bools, Floats, Ints
from betahat.runtime.threads import parallel_map

Found = TypeVar("Found")

TASK_VALUES = 1 << 17
# Of a column's length, or the response's. With less left, ten digits are not certain.
LEAST_REMAINDER = 1e-6


class Grouping(NamedTuple):
    """Group `groups[k]` has the frame's rows `rows[bounds[k] : bounds[k + 1]]`."""

    groups: Ints
    rows: Ints | range
    bounds: Ints

    @property
    def sizes(self) -> Ints:
        return np.diff(self.bounds)

    @property
    def positions(self) -> Ints:
        rows = self.rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows

    def only(self, wanted: Bools) -> "Grouping":
        if wanted.all():
            return self
        bounds = np.append(0, self.sizes[wanted].cumsum())
        return Grouping(self.groups[wanted], self.positions[wanted.repeat(self.sizes)], bounds)

    def totals(self, values: Array) -> Floats:
        """The sum in each group of a value for each of `rows`. No group may be empty."""
        return np.add.reduceat(values, self.bounds[:-1], dtype=np.float64)

    def each_stack(self, frame: Frame, work: Callable[["Stack"], Found]) -> list[Found]:
        """Work on a few groups at a time, in parallel."""
        starts = np.arange(0, len(self.rows), TASK_VALUES // (frame.blueprint.layout.width + 1))
        cuts = np.unique(np.append(np.searchsorted(self.bounds, starts), len(self.groups)))
        whole = _whole_batch(frame) if isinstance(self.rows, range) else None

        def work_on(lines: tuple[int, int]) -> Found:
            bounds = self.bounds[lines[0] : lines[1] + 1]
            rows = self.rows[bounds[0] : bounds[-1]]
            if isinstance(rows, range):
                assert whole is not None
                batch = whole.rows(rows.start, rows.stop)
            else:
                batch = Batch.of(frame.take(rows))
            part = Grouping(self.groups[slice(*lines)], rows, bounds - bounds[0])
            columns = np.ascontiguousarray(batch.design.to_array().T)
            with np.errstate(all="ignore"):
                return work(Stack(slice(*lines), part, batch, columns))

        return parallel_map(work_on, pairwise(cuts.tolist()))


def _whole_batch(frame: Frame) -> Batch:
    """Plain numbers are read where they lie, since each stack copies its own."""
    if isinstance(frame.response, np.ndarray) and frame.response.ndim == 1:
        return Batch(frame.design, frame.response, frame.weights, frame.offset)
    return Batch.of(frame)


class Solved(NamedTuple):
    """Each array has a line for every group."""

    # Whether the numbers can be trusted: no column is nearly aliased, nor the fit nearly exact.
    is_ordinary: Bools
    coefficients: Floats
    # The diagonal of (X'WX)⁻¹.
    variances: Floats
    # The squares of the response's parts along each column in turn, and last of what is left.
    squared_effects: Floats


@dataclass(frozen=True, eq=False)
class Stack:
    # Where its groups stand in the whole grouping.
    lines: slice
    grouping: Grouping
    batch: Batch
    # The model matrix, with a line per column.
    columns: Floats

    def predictor(self, coefficients: Floats) -> Floats:
        """X b plus the offset, for a line of coefficients per group."""
        offset = self.batch.offset
        values = np.zeros(len(self.batch.y)) if offset is None else offset.copy()
        times_each(self.columns, coefficients, self.grouping.bounds, values)
        return values

    def solve(self, weights: Floats | None, response: Floats, tol: float = 0.0) -> Solved:
        factors, width = self._factored(weights, response)[1], len(self.columns)
        coefficients, variances = np.zeros((2, len(factors), width))
        inflation = np.zeros(len(factors))
        solve_each(factors, np.empty(width), coefficients, variances, inflation)
        effects = np.square(factors[:, :, -1].T, order="C")
        lengths = np.array(factors.diagonal(axis1=1, axis2=2).T, order="C")
        is_ordinary = (
            (inflation < max(LEAST_REMAINDER, 10 * tol) ** -2)
            & (effects[-1] > LEAST_REMAINDER**2 * effects.sum(axis=0))
            & (lengths.min(axis=0) > SMALLEST_LENGTH)
            & (lengths.max(axis=0) < LARGEST_LENGTH * LEAST_REMAINDER)
        )
        return Solved(is_ordinary, coefficients, variances, effects.T)

    def leverages(self, weights: Floats | None) -> Floats:
        q = self._factored(weights, self.batch.y)[0]
        return np.einsum("ij,ij->j", q, q)

    def _factored(self, weights: Floats | None, response: Floats) -> tuple[Floats, Floats]:
        """Q with a line per column, and each group's R with the response as its last column."""
        roots = 1.0 if weights is None else np.sqrt(weights)
        q, size = self.columns * roots, len(self.columns) + 1
        factors = np.zeros((len(self.grouping.groups), size, size))
        factor_each(q, response * roots, self.grouping.bounds, factors)
        return q, factors
