"""Regression on what the absorbed factors leave of the columns (Frisch and Waugh 1933)."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.linear.panel.levels import AbsorbedLevels, absorbed_factors
from betahat.linear.panel.projection import TOLERANCE, Indicators
from betahat.regression.least_squares import LeastSquares, response_less_offset, solve
from betahat.regression.magnitudes import require_squarable
from betahat.regression.rows import Batch, Rows
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.limits import require_room
from betahat.runtime.threads import map_columns, parallel_map

# Of a column's length about its mean. Where levels are weakly linked, the projection's own error
# can come near this.
_ABSORBED = 1e-6
# Of its length from zero.
_ROUNDING = 1e-13


def without_intercept(frame: Frame) -> Frame:
    """If there are absorbed factors, they stand for it."""
    if not absorbed_factors(frame):
        return frame
    blueprint = replace(frame.blueprint, intercept=False, intercept_absorbed=True)
    return replace(frame, blueprint=blueprint)


class Within:
    """Columns, stored as rows, with the response last.

    Each is its original less the `effects` of its row's levels, so projecting again under other
    weights starts from near the answer. Beside an intercept, it is only less its mean.
    """

    def __init__(
        self, frame: Frame, design: Design, response: Floats, weights: Floats | None, tol: float
    ) -> None:
        factors = absorbed_factors(frame)
        # Sorting the rows takes one thread, so the others copy the columns meanwhile.
        tasks = (lambda: Indicators(factors) if factors else None), lambda: _dense(design, response)
        made: list[Any] = map_columns(operator.call, tasks, frame.height)
        self.indicators: Indicators | None = made[0]
        self.columns: Floats = made[1]
        self.effects = np.zeros((len(self.columns), self.indicators.size if self.indicators else 0))
        self.means = np.zeros(len(self.columns))
        total = frame.height if weights is None else weights.sum()

        @np.errstate(all="ignore")
        def centre(at: int) -> None:
            column = self.columns[at]
            self.means[at] = (column.sum() if weights is None else column @ weights) / total
            column -= self.means[at]

        if factors or frame.blueprint.intercept:
            map_columns(centre, range(frame.blueprint.intercept, len(self.columns)), frame.height)
        self.lengths, origins = self.norms(weights), np.abs(self.means) * np.sqrt(total)
        given = Rows.of_batch(Batch(design, response, weights))
        require_squarable(given, response_less_offset, np.hypot(self.lengths, origins))
        if self.indicators is not None:
            self.effects[:, self.indicators.largest] = self.means[:, None]
            tol = max(tol, _ABSORBED)
        # A column is aliased if the factors and the earlier columns leave no more of it than this.
        self.bounds = np.maximum(tol * self.lengths, _ROUNDING * origins)
        self.project(weights, TOLERANCE)
        self.left = self.norms(weights)
        is_absorbed = (self.left <= self.bounds) & (self.indicators is not None)
        self.absorbed = np.flatnonzero(is_absorbed[:-1])
        self.columns[self.absorbed] = 0

    def norms(self, weights: Floats | None) -> Floats:
        @np.errstate(all="ignore")
        def squares(column: Floats) -> float:
            return weighted_squares(column, weights)

        return np.sqrt(map_columns(squares, self.columns, self.columns.shape[1]))

    def project(self, weights: Floats | None, tolerance: float) -> None:
        if self.indicators is not None:
            self.effects += self.indicators.project_out(self.columns, weights, tolerance)

    def stated(self, levels: AbsorbedLevels, effects: Floats) -> AbsorbedLevels:
        indicators = self.indicators
        return levels if indicators is None else levels.with_effects(effects, indicators.codes)

    def effects_given(self, coefficients: Floats) -> Floats:
        """Of the levels in the response, less these multiples of the first columns."""
        return self.effects[-1] - coefficients @ self.effects[: len(coefficients)]


def _dense(design: Design, response: Floats) -> Floats:
    require_room(design.height, design.width + 1)
    columns = np.empty((design.width + 1, design.height))

    def fill(part: tuple[int, int]) -> None:
        for rows, block in design.rows(*part).dense_blocks(response=response[slice(*part)]):
            columns[:, slice(*part)][:, rows] = block

    parallel_map(fill, design.batches())
    return columns


def weighted_squares(values: Floats, weights: Floats | None) -> float:
    return float(
        values @ values if weights is None else np.einsum("i,i,i", weights, values, values)
    )


def regress(
    columns: Sequence[Floats] | Floats,
    response: Floats,
    weights: Floats | None,
    bounds: Floats,
    kept: Ints | None = None,
) -> LeastSquares:
    """Over the columns of which the earlier ones leave more than their `bounds`, or over `kept`."""
    design = Design.of_columns(list(columns), len(response))
    rows = Rows.of_batch(Batch(design, response, weights))
    is_settled = kept is not None
    while True:
        solution = solve(rows, response_less_offset, _ROUNDING, kept=kept)
        is_aliased = np.abs(solution.factor.triangle.diagonal()) <= bounds[solution.kept]
        if is_settled or not is_aliased.any():
            return solution
        kept = np.delete(solution.kept, np.argmax(is_aliased))
