"""Solving the dual a part at a time, for any kernel.

A round solves a working set of the most promising rows by SMO, then updates every residual in one
product. Rows that are unlikely to move again are set aside, and brought up to date later.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.margins import smo
from betahat.margins.problem import Problem, Solution
from betahat.margins.similarity import LINEAR, Similarity, expand
from betahat.neighbors.distances import TILE_ROWS, aligned, frozen, in_panels
from betahat.neighbors.lanes import DOUBLES
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.threads import check_cancelled

_WORKING_ROWS = 512
_WHOLE_ROWS = 2048
# Rows are set aside once no more than this share is still in play.
_WORTH_SHRINKING = 0.7
# How far the gap must close before a working set is changed, or the rows set aside are seen to.
_ROUND_PROGRESS = 0.1
_SHRUNK_PROGRESS = 0.1
_KEPT = 0.25
_STEPS_PER_CALL = 200_000


@dataclass
class _Part:
    """Some of the problem's rows, with all the other duals held still."""

    problem: Problem
    duals: Floats
    residuals: Floats

    @cached_property
    def panels(self) -> Floats:
        return in_panels(self.problem.points, np.arange(len(self.duals)))

    def take(self, rows: Ints) -> "_Part":
        return _Part(self.problem.take(rows), self.duals[rows], self.residuals[rows])


class _Solver:
    def __init__(self, similarity: Similarity, cache_bytes: float, most_steps: int) -> None:
        self.similarity, self.steps_left = similarity, most_steps
        # The most rows whose square of kernel values, and a spare slot, fit in the cache.
        self.capacity = (math.isqrt(int(cache_bytes) // 8) - TILE_ROWS) // DOUBLES * DOUBLES

    def improve(self, part: _Part, tolerance: float) -> bool:
        """Close the gap between the greatest gain and the least loss; say whether that was done."""
        recent = np.empty(0, dtype=np.int64)
        while True:
            check_cancelled()
            gains, losses = part.problem.pulls(part.duals, part.residuals)
            top, bottom = gains.max(), losses.min()
            gap, count = top - bottom, len(gains)
            if not np.isfinite(part.residuals).all():
                raise DataError(
                    "The kernel's values overflow. Scale the columns, or lower gamma or the degree."
                )
            if gap <= tolerance or self.steps_left <= 0:
                return bool(gap <= tolerance)
            in_play = (gains >= bottom) | (losses <= top)
            if count <= min(_WORKING_ROWS, self.capacity):
                self._optimize(part, tolerance)
            elif np.count_nonzero(in_play) <= _WORTH_SHRINKING * count:
                self._shrunk(part, in_play, max(tolerance, _SHRUNK_PROGRESS * gap))
            elif count <= min(_WHOLE_ROWS, self.capacity):
                self._optimize(part, max(tolerance, _ROUND_PROGRESS * gap))
            else:
                rows = _working_set(gains, losses, recent, min(_WORKING_ROWS, self.capacity))
                chosen = part.take(rows)
                self._optimize(chosen, max(tolerance / 2, _ROUND_PROGRESS * gap))
                moved = np.flatnonzero(chosen.duals != part.duals[rows])
                part.residuals -= self._effect(part, chosen, rows, part.panels)[:count]
                part.duals[rows] = chosen.duals
                g, l = chosen.problem.pulls(chosen.duals, chosen.residuals)
                recent = rows[moved][(g == l)[moved]][: int(_KEPT * len(rows))]

    def _shrunk(self, part: _Part, in_play: Bools, tolerance: float) -> None:
        rows, aside = np.flatnonzero(in_play), np.flatnonzero(~in_play)
        chosen = part.take(rows)
        self.improve(chosen, tolerance)
        panels = in_panels(part.problem.points, aside)
        part.residuals[aside] -= self._effect(part, chosen, rows, panels)[: len(aside)]
        part.duals[rows], part.residuals[rows] = chosen.duals, chosen.residuals

    def _effect(self, part: _Part, chosen: _Part, rows: Ints, panels: Floats) -> Floats:
        """What the changes in `chosen`, which is `part.take(rows)`, do to the panels' points."""
        changes = chosen.duals - part.duals[rows]
        moved = np.flatnonzero(changes)
        points, changes = chosen.problem.points.take(moved, axis=0), changes[moved]
        if self.similarity.kind == LINEAR:
            points, changes = (changes @ points)[None], np.ones(1)
        return expand(self.similarity, points, changes[:, None], panels)[:, 0]

    def _optimize(self, part: _Part, tolerance: float) -> None:
        problem, count, width = part.problem, len(part.duals), len(part.panels) * DOUBLES
        state = aligned((smo.STATE_ROWS, width))
        state[:] = 0
        state[smo.DUAL, :count], state[smo.RESIDUAL, :count] = part.duals, part.residuals
        state[smo.LOWER, :count], state[smo.UPPER, :count] = problem.lower, problem.upper
        tiles = -(-count // TILE_ROWS)
        slot_of = np.full(tiles + 1, -1)
        slot_of[-1] = 0
        slots = aligned((tiles, TILE_ROWS, width))
        cache = smo.Cache(self.similarity, frozen(problem.points), part.panels, slots, slot_of)
        most = min(self.steps_left, _STEPS_PER_CALL)
        self.steps_left -= max(1, smo.optimize(cache, state, problem.epsilon, tolerance, most))
        part.duals, part.residuals = state[smo.DUAL, :count], state[smo.RESIDUAL, :count]


def _working_set(gains: Floats, losses: Floats, recent: Ints, size: int) -> Ints:
    """The greatest gains and least losses, beside some rows from the last round."""
    half = (size - len(recent)) // 2
    chosen = np.zeros(len(gains), dtype=np.bool_)
    chosen[recent] = True
    chosen[np.argpartition(gains, -half)[-half:]] = True
    chosen[np.argpartition(losses, half)[:half]] = True
    return np.flatnonzero(chosen)


def solve_dual(
    problem: Problem, similarity: Similarity, tolerance: float, cache_bytes: float, most_steps: int
) -> Solution:
    whole = _Part(problem, np.zeros(len(problem.targets)), problem.targets.copy())
    solver = _Solver(similarity, cache_bytes, most_steps)
    with np.errstate(invalid="ignore", over="ignore"):
        converged = solver.improve(whole, tolerance)
    duals = whole.duals.copy()
    weights = duals @ problem.points if similarity.kind == LINEAR else None
    intercept = problem.intercept(duals, whole.residuals)
    return Solution(duals, intercept, weights, most_steps - solver.steps_left, converged)
