"""Solving the dual a part at a time, for any kernel.

A round solves a working set of the most promising rows by SMO, then updates every residual in one
product. Rows that are unlikely to move again are set aside, and brought up to date later.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.numerics.distances import TILE_ROWS, in_panels
from betahat.runtime.arrays import Floats, Ints, aligned, frozen
from betahat.runtime.errors import DataError
from betahat.runtime.lanes import DOUBLES
from betahat.svm import float32 as rough
from betahat.svm import smo
from betahat.svm.dual import Limits, Problem, Solution
from betahat.svm.kernel_functions import LINEAR, Similarity, expand

# Their kernel values take 2 MB, and mostly stay in the processor's cache.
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
# The share of the tolerance that float32 may use up.
_ROUNDING_SHARE = 0.1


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

    def outside(self, rows: Ints) -> Ints:
        return np.delete(np.arange(len(self.duals)), rows)

    def take(self, rows: Ints) -> "_Part":
        return _Part(self.problem.take(rows), self.duals[rows], self.residuals[rows])


class _Solver:
    def __init__(self, similarity: Similarity, limits: Limits, cache_bytes: float) -> None:
        self.similarity, self.steps_left, self.tick = similarity, limits.steps, limits.tick
        self.storage = np.empty(0)
        # The most rows whose square of kernel values fits in the cache.
        self.capacity = math.isqrt(int(cache_bytes) // 8) // DOUBLES * DOUBLES

    def solve(self, problem: Problem, tolerance: float) -> Solution:
        whole = _Part(problem, np.zeros(len(problem.targets)), problem.targets.copy())
        steps = self.steps_left
        with np.errstate(invalid="ignore", over="ignore"):
            converged = self.improve(whole, tolerance)
        intercept = problem.intercept(whole.duals, whole.residuals)
        return Solution(whole.duals, intercept, None, steps - self.steps_left, converged)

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
                rows = np.flatnonzero(in_play)
                self._settle(part, rows, self.improve, max(tolerance, _SHRUNK_PROGRESS * gap))
            elif count <= min(_WHOLE_ROWS, self.capacity):
                self._optimize(part, max(tolerance, _ROUND_PROGRESS * gap))
            else:
                rows = _working_set(gains, losses, recent, size)
                recent = self._round(part, rows, max(tolerance / 2, _ROUND_PROGRESS * gap))

    def _round(self, part: _Part, rows: Ints, tolerance: float) -> Ints:
        """Solve a working set. Return its rows on the margin, those that moved most first."""
        before = part.duals[rows]
        chosen = self._settle(part, rows, self._optimize, tolerance)
        free = np.flatnonzero(np.equal(*chosen.problem.pulls(chosen.duals, chosen.residuals)))
        return rows[free[np.argsort(-np.abs(chosen.duals - before)[free], kind="stable")]]

    def _settle(
        self, part: _Part, rows: Ints, solve: Callable[[_Part, float], object], tolerance: float
    ) -> _Part:
        """Solve some rows by themselves, and bring the others up to date."""
        chosen = part.take(rows)
        solve(chosen, tolerance)
        changes = chosen.duals - part.duals[rows]
        moved = np.flatnonzero(changes)
        self._pass_on(chosen.problem.points.take(moved, axis=0), changes[moved], part, rows)
        part.duals[rows], part.residuals[rows] = chosen.duals, chosen.residuals
        return chosen

    def _pass_on(self, points: Floats, changes: Floats, part: _Part, settled: Ints) -> None:
        """Update the residuals, at least outside `settled`, for changes in some points' duals."""
        if self.similarity.kind == LINEAR and not self.similarity.keys:
            points, changes = (changes @ points)[None], np.ones(1)
        effect = partial(expand, self.similarity, points, changes[:, None])
        if len(settled) <= _WORKING_ROWS:
            part.residuals -= effect(part.panels)[: len(part.duals), 0]
        else:
            others = part.outside(settled)
            part.residuals[others] -= effect(in_panels(part.problem.points, others))[
                : len(others), 0
            ]

    def _cache(self, part: _Part, slots: Floats) -> smo.Cache:
        """An empty one."""
        slot_of = np.append(np.full(len(slots), -1), 0)
        return smo.Cache(self.similarity, frozen(part.problem.points), part.panels, slots, slot_of)

    def _optimize(self, part: _Part, tolerance: float) -> None:
        problem, count = part.problem, len(part.duals)
        width = count + -count % DOUBLES
        state = aligned(smo.STATE_ROWS, width)
        state[smo.DUAL, :count], state[smo.RESIDUAL, :count] = part.duals, part.residuals
        state[smo.LOWER, :count], state[smo.UPPER, :count] = problem.lower, problem.upper
        tiles = -(-count // TILE_ROWS)
        needed = tiles * TILE_ROWS * width
        if len(self.storage) < needed:
            # Release the old cache first, so that the two never count against the cap together.
            del self.storage
            self.storage = aligned(needed, zeroed=False)
        cache = self._cache(part, self.storage[:needed].reshape(tiles, TILE_ROWS, width))
        most = min(self.steps_left, _STEPS_PER_CALL)
        self.steps_left -= max(1, smo.optimize(cache, state, problem.epsilon, tolerance, most))
        part.duals, part.residuals = state[smo.DUAL, :count], state[smo.RESIDUAL, :count]


class _TooRoughError(Exception):
    """The duals have grown so large that float32's rounding would show."""


class _RoughSolver(_Solver):
    """For points that are `rough.rounded`."""

    def __init__(self, similarity: Similarity, limits: Limits, cache_bytes: float) -> None:
        super().__init__(similarity, limits, cache_bytes)
        self.allowance = _ROUNDING_SHARE * limits.tolerance

    def _pass_on(self, points: Floats, changes: Floats, part: _Part, settled: Ints) -> None:
        self._require_precision(part)
        others = part.outside(settled)
        part.residuals[others] -= rough.expand(points, changes, part.problem.points, others)

    def _cache(self, part: _Part, slots: Floats) -> smo.Cache:
        """A full one, which never looks at its points."""
        count, square = len(part.duals), slots.reshape(-1, slots.shape[2])
        rough.fill_square(part.problem.points, square)
        square[:, count:] = 0
        points, panels = frozen(np.empty((count, 0))), np.empty((0, 0, DOUBLES))
        return smo.Cache(self.similarity, points, panels, slots, np.arange(len(slots) + 1))

    def _optimize(self, part: _Part, tolerance: float) -> None:
        super()._optimize(part, tolerance)
        self._require_precision(part)

    def _require_precision(self, part: _Part) -> None:
        if not rough.error(part.problem.points, part.duals) <= self.allowance:
            raise _TooRoughError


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
    if rough.is_worthwhile(similarity, problem.points):
        with suppress(_TooRoughError):
            return _RoughSolver(similarity, limits, cache_bytes).solve(
                problem._replace(points=rough.rounded(similarity, problem.points)),
                limits.tolerance * (1 - _ROUNDING_SHARE),
            )
    lifted = problem._replace(points=similarity.lifted(problem.points))
    return _Solver(similarity, limits, cache_bytes).solve(lifted, limits.tolerance)
