"""Solving the dual a part at a time, for any kernel.

A round solves a working set of the most promising rows by SMO, then updates every residual in one
product. Rows that are unlikely to move again are set aside, and brought up to date later.
"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.margins import smo
from betahat.margins.problem import Limits, Problem, Solution
from betahat.margins.similarity import LINEAR, Similarity, expand
from betahat.neighbors.distances import TILE_ROWS, aligned, frozen, in_panels
from betahat.neighbors.lanes import DOUBLES
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError

_WORKING_ROWS = 512
# Up to this many rows are one working set, if the cache can hold them.
_WHOLE_ROWS = 2048
# Rows are set aside once no more than this share is still in play.
_WORTH_SHRINKING = 0.75
# How far the gap must close before a working set is changed, or the rows set aside are seen to.
_ROUND_PROGRESS = 0.3
_SHRUNK_PROGRESS = 0.02
# The most of a working set that carries over to the next. With none, the rounds zigzag.
_KEPT = 0.6
_STEPS_PER_CALL = 200_000


@dataclass
class _Part:
    """Some of the problem's rows, with all the other duals held still."""

    problem: Problem
    duals: Floats
    residuals: Floats
    _panels: Floats | None = None

    @property
    def panels(self) -> Floats:
        if self._panels is None:
            self._panels = in_panels(self.problem.points, np.arange(len(self.duals)))
        return self._panels

    def take(self, rows: Ints) -> "_Part":
        return _Part(self.problem.take(rows), self.duals[rows], self.residuals[rows])


class _Solver:
    def __init__(self, similarity: Similarity, limits: Limits, cache_bytes: float) -> None:
        self.similarity, self.steps_left, self.tick = similarity, limits.steps, limits.tick
        self.storage = np.empty(0)
        # The most rows whose square of kernel values fits in the cache.
        self.capacity = math.isqrt(int(cache_bytes) // 8) // DOUBLES * DOUBLES

    def improve(self, part: _Part, tolerance: float) -> bool:
        """Close the gap between the greatest gain and the least loss; say whether that was done."""
        recent, size = np.empty(0, dtype=np.int64), min(_WORKING_ROWS, self.capacity)
        while True:
            self.tick()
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
            if count <= size:
                self._optimize(part, tolerance)
            elif np.count_nonzero(in_play) <= _WORTH_SHRINKING * count:
                self._shrunk(part, in_play, max(tolerance, _SHRUNK_PROGRESS * gap))
            elif count <= min(_WHOLE_ROWS, self.capacity):
                self._optimize(part, max(tolerance, _ROUND_PROGRESS * gap))
            else:
                rows = _working_set(gains, losses, recent, size)
                recent = self._round(part, rows, max(tolerance / 2, _ROUND_PROGRESS * gap))

    def _round(self, part: _Part, rows: Ints, tolerance: float) -> Ints:
        """Solve a working set. Return its rows on the margin, those that moved most first."""
        chosen = part.take(rows)
        self._optimize(chosen, tolerance)
        part.residuals -= self._effect(part, chosen, rows, part.panels)[: len(part.duals)]
        moves = np.abs(chosen.duals - part.duals[rows])
        part.duals[rows] = chosen.duals
        free = np.flatnonzero(np.equal(*chosen.problem.pulls(chosen.duals, chosen.residuals)))
        return rows[free[np.argsort(-moves[free], kind="stable")]]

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
        needed = tiles * TILE_ROWS * width
        if len(self.storage) < needed:
            # Release the old cache first, so that the two never count against the cap together.
            del self.storage
            self.storage = aligned((needed,))
        slots = self.storage[:needed].reshape(tiles, TILE_ROWS, width)
        cache = smo.Cache(self.similarity, frozen(problem.points), part.panels, slots, slot_of)
        most = min(self.steps_left, _STEPS_PER_CALL)
        self.steps_left -= max(1, smo.optimize(cache, state, problem.epsilon, tolerance, most))
        part.duals, part.residuals = state[smo.DUAL, :count], state[smo.RESIDUAL, :count]


def _working_set(gains: Floats, losses: Floats, recent: Ints, size: int) -> Ints:
    """The greatest gains and least losses, beside some rows from the last round."""
    recent = recent[: int(_KEPT * size)]
    half = (size - len(recent)) // 2
    chosen = np.zeros(len(gains), dtype=np.bool_)
    chosen[recent] = True
    chosen[np.argpartition(gains, -half)[-half:]] = True
    chosen[np.argpartition(losses, half)[:half]] = True
    return np.flatnonzero(chosen)


def solve_dual(
    problem: Problem, similarity: Similarity, limits: Limits, cache_bytes: float
) -> Solution:
    similarity = similarity.for_points(problem.points)
    lifted = problem._replace(points=similarity.lifted(problem.points))
    whole = _Part(lifted, np.zeros(len(problem.targets)), problem.targets.copy())
    solver = _Solver(similarity, limits, cache_bytes)
    with np.errstate(invalid="ignore", over="ignore"):
        converged = solver.improve(whole, limits.tolerance)
    weights = whole.duals @ problem.points if similarity.kind == LINEAR else None
    intercept = problem.intercept(whole.duals, whole.residuals)
    return Solution(whole.duals, intercept, weights, limits.steps - solver.steps_left, converged)
