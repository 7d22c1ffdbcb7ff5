"""Small groups of rows, stacked one after another, with a least-squares problem in each."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from betahat.formula.frame import Frame
from betahat.linear.batched.kernels import (
    PADDING,
    Answers,
    Problems,
    solve_each,
    times_each,
)
from betahat.regression.magnitudes import LARGEST_LENGTH, SMALLEST_LENGTH
from betahat.regression.rows import Batch
from betahat.runtime.arrays import Array, Bools, Floats, Ints, aligned, frozen
from betahat.runtime.threads import parallel_map

Found = TypeVar("Found")

TASK_VALUES = 1 << 18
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

    def each_stack(self, frame: Frame, work: Callable[["GroupStack"], Found]) -> list[Found]:
        """Work on a few groups at a time, in parallel."""
        starts = np.arange(0, len(self.rows), TASK_VALUES // (frame.blueprint.layout.width + 1))
        cuts = np.unique(np.append(np.searchsorted(self.bounds, starts), len(self.groups)))
        whole = _whole_batch(frame) if isinstance(self.rows, range) else None

        def work_on(group_range: tuple[int, int]) -> Found:
            bounds = self.bounds[group_range[0] : group_range[1] + 1]
            rows = self.rows[bounds[0] : bounds[-1]]
            if isinstance(rows, range):
                assert whole is not None
                batch = whole.rows(rows.start, rows.stop)
            else:
                batch = Batch.of(frame.take(rows))
            part = Grouping(self.groups[slice(*group_range)], rows, bounds - bounds[0])
            columns = np.ascontiguousarray(batch.design.to_array().T)
            with np.errstate(all="ignore"):
                return work(GroupStack(slice(*group_range), part, batch, columns))

        return parallel_map(work_on, pairwise(cuts.tolist()))


def _whole_batch(frame: Frame) -> Batch:
    """Plain numbers are read where they lie, since each stack copies its own."""
    if isinstance(frame.response, np.ndarray) and frame.blueprint.response_kind == "numbers":
        return Batch(frame.design, frame.response, frame.weights, frame.offset)
    return Batch.of(frame)


class Solved(NamedTuple):
    """Each array has a row for every group."""

    # Whether the numbers can be trusted: no column is nearly aliased, nor the fit nearly exact.
    is_ordinary: Bools
    coefficients: Floats
    # The diagonal of (X'WX)⁻¹.
    variances: Floats
    # The squares of the response's parts along each column in turn, and last of what is left.
    squared_effects: Floats


@dataclass(frozen=True, eq=False)
class GroupStack:
    # Where its groups stand in the whole grouping.
    group_range: slice
    grouping: Grouping
    batch: Batch
    # The model matrix, with a row per column.
    columns: Floats

    def predictor(self, coefficients: Floats) -> Floats:
        """X b plus the offset, for a row of coefficients per group."""
        offset = self.batch.offset
        values = np.zeros(len(self.batch.y)) if offset is None else offset.copy()
        times_each(self.columns, coefficients, self.grouping.bounds, values)
        return values

    def solve(self, weights: Floats | None, response: Floats, tol: float = 0.0) -> Solved:
        found = self._answers(weights, response, with_leverages=False)
        effects = np.square(np.vstack([found.effects, found.lengths[-1]]))
        is_ordinary = (
            (found.inflation < max(LEAST_REMAINDER, 10 * tol) ** -2)
            & (effects[-1] > LEAST_REMAINDER**2 * effects.sum(axis=0))
            & (found.lengths.min(axis=0) > SMALLEST_LENGTH)
            & (found.lengths.max(axis=0) < LARGEST_LENGTH * LEAST_REMAINDER)
        )
        return Solved(is_ordinary, found.coefficients, found.variances, effects.T)

    def leverages(self, weights: Floats | None) -> Floats:
        return self._answers(weights, self.batch.y, with_leverages=True).leverages

    def _answers(self, weights: Floats | None, response: Floats, with_leverages: bool) -> Answers:
        (width, height), count = self.columns.shape, len(self.grouping.groups)
        roots = np.ones(height) if weights is None else np.sqrt(weights)
        problems = Problems(self.columns, frozen(response), roots, self.grouping.bounds)
        by_group, by_column = np.zeros((2, count, width)), np.zeros((2 * width + 1, count))
        answers = Answers(
            coefficients=by_group[0],
            variances=by_group[1],
            inflation=np.zeros(count),
            lengths=by_column[width:],
            effects=by_column[:width],
            leverages=np.zeros(height * with_leverages),
        )
        q = aligned(width + 1, (self.grouping.sizes.max() // PADDING + 1) * PADDING)
        solve_each(problems, q, np.empty((width + 1, width + 1)), np.empty(width), answers)
        return answers
