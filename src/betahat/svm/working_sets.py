"""The decomposition method for the SVM's dual, with any kernel (Joachims 1999, "Making large-scale
SVM learning practical").

Each round solves a working set of the worst violators of the KKT conditions by SMO, then updates
every residual in one product. Shrinking sets aside the rows that are unlikely to move again, and
brings them up to date later.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, cast

import numpy as np

from betahat.numerics.distances import in_panels
from betahat.runtime.arrays import Array, Floats, Ints, aligned
from betahat.runtime.errors import DataError
from betahat.runtime.lanes import DOUBLES
from betahat.runtime.threads import row_ranges
from betahat.svm import float32, smo
from betahat.svm.dual import DualProblem, DualSolution, StoppingRule, gains_and_losses
from betahat.svm.kernel_functions import LINEAR, Kernel, fill_kernel_matrix, kernel_expansion

# Their kernel values take 2 MB, and mostly stay in the processor's cache.
_WORKING_ROWS = 512
# The problem is shrunk once no more than this share of its rows is active.
_WORTH_SHRINKING = 0.75
# How far the KKT violation must fall before the working set changes, or shrinking is undone.
_ROUND_PROGRESS = 0.3
_SHRUNK_PROGRESS = 0.02
# The most of a working set that carries over to the next. With none, the rounds zigzag.
_CARRIED_OVER = 0.6
_LIFTED_ROWS = 2048
_STEPS_PER_CALL = 200_000
# The share of the tolerance that float32 may use up.
_ROUNDING_SHARE = 0.1


class _Subproblem(NamedTuple):
    """Some of the problem's rows, with all the other duals held still."""

    rows: Ints
    duals: Floats
    residuals: Floats
    lower: Floats
    upper: Floats

    def take(self, places: Ints) -> "_Subproblem":
        return _Subproblem(*(cast(Array, values)[places] for values in self))


class _DecompositionSolver:
    def __init__(
        self, problem: DualProblem, kernel: Kernel, stopping: StoppingRule, cache_bytes: float
    ) -> None:
        self.problem, self.kernel = problem, kernel
        self.steps_left, self.tick = stopping.steps, stopping.tick
        # The square of a working set's kernel values must fit in the cache.
        most = math.isqrt(int(cache_bytes) // 8) // DOUBLES * DOUBLES
        self.size = min(_WORKING_ROWS, most, _padded(len(problem.points)))
        self.storage = aligned(self.size**2, zeroed=False)
        # The rows whose residuals were last updated, and their panels.
        self._panels: tuple[Ints, Floats] | None = None

    def solve(self, tolerance: float) -> DualSolution:
        _, targets, lower, upper, _ = self.problem
        count, steps = len(targets), self.steps_left
        whole = _Subproblem(np.arange(count), np.zeros(count), targets.copy(), lower, upper)
        with np.errstate(invalid="ignore", over="ignore"):
            converged = self.improve(whole, tolerance)
        intercept = self.problem.intercept(whole.duals, whole.residuals)
        return DualSolution(whole.duals, intercept, None, steps - self.steps_left, converged)

    def improve(self, subproblem: _Subproblem, tolerance: float) -> bool:
        """Bring the largest KKT violation within `tolerance`, and say whether that was done."""
        recent = np.empty(0, dtype=np.int64)
        while True:
            self.tick()
            gains, losses = self._gains_and_losses(subproblem)
            top, bottom = gains.max(), losses.min()
            gap, count = top - bottom, len(gains)
            if not np.isfinite(subproblem.residuals).all():
                raise DataError(
                    "The kernel's values overflow. Scale the columns, or lower gamma or the degree."
                )
            if gap <= tolerance or self.steps_left <= 0:
                return bool(gap <= tolerance)
            active = (gains >= bottom) | (losses <= top)
            if count <= self.size:
                self._optimize(subproblem, tolerance)
            elif np.count_nonzero(active) <= _WORTH_SHRINKING * count:
                enough = max(tolerance, _SHRUNK_PROGRESS * gap)
                self._solve_subset(subproblem, np.flatnonzero(active), self.improve, enough)
            else:
                places = _working_set(gains, losses, recent, self.size)
                recent = self._round(subproblem, places, max(tolerance / 2, _ROUND_PROGRESS * gap))

    def _gains_and_losses(self, subproblem: _Subproblem) -> Floats:
        _, duals, residuals, lower, upper = subproblem
        return gains_and_losses(duals, residuals, lower, upper, self.problem.epsilon)

    def _round(self, subproblem: _Subproblem, places: Ints, tolerance: float) -> Ints:
        """Solve a working set. Return its rows on the margin, those that moved most first."""
        changes = self._solve_subset(subproblem, places, self._optimize, tolerance)
        free = np.flatnonzero(np.equal(*self._gains_and_losses(subproblem.take(places))))
        return places[free[np.argsort(-np.abs(changes[free]), kind="stable")]]

    def _solve_subset(
        self,
        subproblem: _Subproblem,
        places: Ints,
        solve: Callable[[_Subproblem, float], object],
        tolerance: float,
    ) -> Floats:
        """Solve some rows by themselves, and bring the others up to date. Return the changes."""
        chosen = subproblem.take(places)
        solve(chosen, tolerance)
        changes = chosen.duals - subproblem.duals[places]
        moved = np.flatnonzero(changes)
        points = self._points(chosen.rows[moved])
        self._update_residuals(points, changes[moved], subproblem, places)
        subproblem.duals[places], subproblem.residuals[places] = chosen.duals, chosen.residuals
        return changes

    def _update_residuals(
        self, points: Floats, changes: Floats, subproblem: _Subproblem, solved: Ints
    ) -> None:
        """Update the residuals, at least outside `solved`, for changes in some points' duals."""
        if self.kernel.kind == LINEAR and not self.kernel.keys:
            points, changes = (changes @ points)[None], np.ones(1)
        # Round after round updates all the rows, so that the same panels serve.
        is_round = len(solved) <= self.size
        places = slice(None) if is_round else np.delete(np.arange(len(subproblem.rows)), solved)
        rows = subproblem.rows if is_round else subproblem.rows[places]
        if self._panels is None or self._panels[0] is not rows:
            self._panels = None  # Freed before the next are made.
            self._panels = rows, self._in_panels(rows)
        effects = kernel_expansion(self.kernel, points, changes[:, None], self._panels[1])
        subproblem.residuals[places] -= effects[: len(rows), 0]

    def _points(self, rows: Ints) -> Array:
        return self.kernel.lifted(self.problem.points.take(rows, axis=0))

    def _in_panels(self, rows: Ints) -> Floats:
        """A few rows at a time, so that the points are not held a third time."""
        panels = aligned(_padded(len(rows)) // DOUBLES, self._points(rows[:1]).shape[1], DOUBLES)
        for start, stop in row_ranges(len(panels), _LIFTED_ROWS // DOUBLES):
            points = self._points(rows[start * DOUBLES : stop * DOUBLES])
            panels[start:stop] = in_panels(points, np.arange(len(points)))
        return panels

    def _fill_matrix(self, points: Array, out: Floats) -> None:
        fill_kernel_matrix(self.kernel, points, out)

    def _optimize(self, subproblem: _Subproblem, tolerance: float) -> None:
        count, width = len(subproblem.rows), _padded(len(subproblem.rows))
        state = aligned(smo.STATE_ROWS, width)
        state[[smo.DUAL, smo.RESIDUAL, smo.LOWER, smo.UPPER], :count] = subproblem[1:]
        matrix = self.storage[: width**2].reshape(width, width)
        most = min(self.steps_left, _STEPS_PER_CALL)
        self._fill_matrix(self._points(subproblem.rows), matrix)
        steps = smo.optimize(matrix[:count], state, self.problem.epsilon, tolerance, most)
        self.steps_left -= max(1, steps)
        subproblem.duals[:], subproblem.residuals[:] = state[[smo.DUAL, smo.RESIDUAL], :count]


class _PrecisionError(Exception):
    """The duals have grown so large that float32's rounding would show."""


class _Float32Solver(_DecompositionSolver):
    def solve(self, tolerance: float) -> DualSolution:
        self.points = self.kernel.lifted(self.problem.points, np.float32)
        self.allowance = _ROUNDING_SHARE * tolerance
        return super().solve(tolerance - self.allowance)

    def _points(self, rows: Ints) -> Array:
        return self.points.take(rows, axis=0)

    def _update_residuals(
        self, points: Floats, changes: Floats, subproblem: _Subproblem, solved: Ints
    ) -> None:
        self._require_precision(subproblem)
        others = np.delete(np.arange(len(subproblem.rows)), solved)
        effects = float32.kernel_expansion(points, changes, self.points, subproblem.rows[others])
        subproblem.residuals[others] -= effects

    def _fill_matrix(self, points: Array, out: Floats) -> None:
        float32.fill_kernel_matrix(points, out)
        out[:, len(points) :] = 0

    def _optimize(self, subproblem: _Subproblem, tolerance: float) -> None:
        super()._optimize(subproblem, tolerance)
        self._require_precision(subproblem)

    def _require_precision(self, subproblem: _Subproblem) -> None:
        error = float32.rounding_error(self.points[subproblem.rows, -1], subproblem.duals)
        if not error <= self.allowance:
            raise _PrecisionError


def _padded(count: int) -> int:
    return count + -count % DOUBLES


def _working_set(gains: Floats, losses: Floats, recent: Ints, size: int) -> Ints:
    """The greatest gains and least losses, beside some rows from the last round."""
    recent = recent[: int(_CARRIED_OVER * size)]
    half = (size - len(recent)) // 2
    chosen = np.zeros(len(gains), dtype=np.bool_)
    chosen[recent] = True
    chosen[np.argpartition(gains, -half)[-half:]] = True
    chosen[np.argpartition(losses, half)[:half]] = True
    return np.flatnonzero(chosen)


def solve_dual(
    problem: DualProblem, kernel: Kernel, stopping: StoppingRule, cache_bytes: float
) -> DualSolution:
    kernel = kernel.for_points(problem.points)
    if float32.is_worthwhile(kernel, problem.points):
        with suppress(_PrecisionError):
            return _Float32Solver(problem, kernel, stopping, cache_bytes).solve(stopping.tolerance)
    return _DecompositionSolver(problem, kernel, stopping, cache_bytes).solve(stopping.tolerance)
