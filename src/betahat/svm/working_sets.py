"""The decomposition method for the SVM's dual, with any kernel (Joachims 1999, "Making large-scale
SVM learning practical").

Each round solves a working set of the worst violators of the KKT conditions by SMO, then updates
every residual in one product. Shrinking sets aside the rows that are unlikely to move again, and
brings them up to date later.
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
from betahat.svm import float32 as float32
from betahat.svm import smo
from betahat.svm.dual import DualProblem, DualSolution, StoppingRule
from betahat.svm.kernel_functions import LINEAR, Kernel, kernel_expansion

# Their kernel values take 2 MB, and mostly stay in the processor's cache.
_WORKING_ROWS = 512
# The problem is shrunk once no more than this share of its rows is active.
_WORTH_SHRINKING = 0.75
# How far the KKT violation must fall before the working set changes, or shrinking is undone.
_ROUND_PROGRESS = 0.3
_SHRUNK_PROGRESS = 0.02
# The most of a working set that carries over to the next. With none, the rounds zigzag.
_CARRIED_OVER = 0.6
_STEPS_PER_CALL = 200_000
# The share of the tolerance that float32 may use up.
_ROUNDING_SHARE = 0.1


@dataclass
class _Subproblem:
    """Some of the problem's rows, with all the other duals held still."""

    problem: DualProblem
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

    def take(self, rows: Ints) -> "_Subproblem":
        return _Subproblem(self.problem.take(rows), self.duals[rows], self.residuals[rows])


class _DecompositionSolver:
    def __init__(self, kernel: Kernel, stopping: StoppingRule, cache_bytes: float) -> None:
        self.kernel, self.steps_left, self.tick = kernel, stopping.steps, stopping.tick
        self.storage = np.empty(0)
        # The most rows whose square of kernel values fits in the cache.
        self.capacity = math.isqrt(int(cache_bytes) // 8) // DOUBLES * DOUBLES

    def solve(self, problem: DualProblem, tolerance: float) -> DualSolution:
        whole = _Subproblem(problem, np.zeros(len(problem.targets)), problem.targets.copy())
        steps = self.steps_left
        with np.errstate(invalid="ignore", over="ignore"):
            converged = self.improve(whole, tolerance)
        intercept = problem.intercept(whole.duals, whole.residuals)
        return DualSolution(whole.duals, intercept, None, steps - self.steps_left, converged)

    def improve(self, subproblem: _Subproblem, tolerance: float) -> bool:
        """Bring the largest KKT violation within `tolerance`, and say whether that was done."""
        recent, size = np.empty(0, dtype=np.int64), min(_WORKING_ROWS, self.capacity)
        while True:
            self.tick()
            gains, losses = subproblem.problem.gains_and_losses(
                subproblem.duals, subproblem.residuals
            )
            top, bottom = gains.max(), losses.min()
            gap, count = top - bottom, len(gains)
            if not np.isfinite(subproblem.residuals).all():
                raise DataError(
                    "The kernel's values overflow. Scale the columns, or lower gamma or the degree."
                )
            if gap <= tolerance or self.steps_left <= 0:
                return bool(gap <= tolerance)
            active = (gains >= bottom) | (losses <= top)
            if count <= size:
                self._optimize(subproblem, tolerance)
            elif np.count_nonzero(active) <= _WORTH_SHRINKING * count:
                rows = np.flatnonzero(active)
                self._solve_subset(
                    subproblem, rows, self.improve, max(tolerance, _SHRUNK_PROGRESS * gap)
                )
            else:
                rows = _working_set(gains, losses, recent, size)
                recent = self._round(subproblem, rows, max(tolerance / 2, _ROUND_PROGRESS * gap))

    def _round(self, subproblem: _Subproblem, rows: Ints, tolerance: float) -> Ints:
        """Solve a working set. Return its rows on the margin, those that moved most first."""
        before = subproblem.duals[rows]
        chosen = self._solve_subset(subproblem, rows, self._optimize, tolerance)
        free = np.flatnonzero(
            np.equal(*chosen.problem.gains_and_losses(chosen.duals, chosen.residuals))
        )
        return rows[free[np.argsort(-np.abs(chosen.duals - before)[free], kind="stable")]]

    def _solve_subset(
        self,
        subproblem: _Subproblem,
        rows: Ints,
        solve: Callable[[_Subproblem, float], object],
        tolerance: float,
    ) -> _Subproblem:
        """Solve some rows by themselves, and bring the others up to date."""
        chosen = subproblem.take(rows)
        solve(chosen, tolerance)
        changes = chosen.duals - subproblem.duals[rows]
        moved = np.flatnonzero(changes)
        self._update_residuals(
            chosen.problem.points.take(moved, axis=0), changes[moved], subproblem, rows
        )
        subproblem.duals[rows], subproblem.residuals[rows] = chosen.duals, chosen.residuals
        return chosen

    def _update_residuals(
        self, points: Floats, changes: Floats, subproblem: _Subproblem, solved: Ints
    ) -> None:
        """Update the residuals, at least outside `solved`, for changes in some points' duals."""
        if self.kernel.kind == LINEAR and not self.kernel.keys:
            points, changes = (changes @ points)[None], np.ones(1)
        effect = partial(kernel_expansion, self.kernel, points, changes[:, None])
        if len(solved) <= _WORKING_ROWS:
            subproblem.residuals -= effect(subproblem.panels)[: len(subproblem.duals), 0]
        else:
            others = subproblem.outside(solved)
            subproblem.residuals[others] -= effect(in_panels(subproblem.problem.points, others))[
                : len(others), 0
            ]

    def _cache(self, subproblem: _Subproblem, slots: Floats) -> smo.KernelRowCache:
        """An empty one."""
        slot_of = np.append(np.full(len(slots), -1), 0)
        return smo.KernelRowCache(
            self.kernel, frozen(subproblem.problem.points), subproblem.panels, slots, slot_of
        )

    def _optimize(self, subproblem: _Subproblem, tolerance: float) -> None:
        problem, count = subproblem.problem, len(subproblem.duals)
        width = count + -count % DOUBLES
        state = aligned(smo.STATE_ROWS, width)
        state[smo.DUAL, :count], state[smo.RESIDUAL, :count] = (
            subproblem.duals,
            subproblem.residuals,
        )
        state[smo.LOWER, :count], state[smo.UPPER, :count] = problem.lower, problem.upper
        tiles = -(-count // TILE_ROWS)
        needed = tiles * TILE_ROWS * width
        if len(self.storage) < needed:
            # Release the old cache first, so that the two never count against the cap together.
            del self.storage
            self.storage = aligned(needed, zeroed=False)
        cache = self._cache(subproblem, self.storage[:needed].reshape(tiles, TILE_ROWS, width))
        most = min(self.steps_left, _STEPS_PER_CALL)
        self.steps_left -= max(1, smo.optimize(cache, state, problem.epsilon, tolerance, most))
        subproblem.duals, subproblem.residuals = (
            state[smo.DUAL, :count],
            state[smo.RESIDUAL, :count],
        )


class _PrecisionError(Exception):
    """The duals have grown so large that float32's rounding would show."""


class _Float32Solver(_DecompositionSolver):
    """For points that are `float32.rounded`."""

    def __init__(self, kernel: Kernel, stopping: StoppingRule, cache_bytes: float) -> None:
        super().__init__(kernel, stopping, cache_bytes)
        self.allowance = _ROUNDING_SHARE * stopping.tolerance

    def _update_residuals(
        self, points: Floats, changes: Floats, subproblem: _Subproblem, solved: Ints
    ) -> None:
        self._require_precision(subproblem)
        others = subproblem.outside(solved)
        subproblem.residuals[others] -= float32.kernel_expansion(
            points, changes, subproblem.problem.points, others
        )

    def _cache(self, subproblem: _Subproblem, slots: Floats) -> smo.KernelRowCache:
        """A full one, which never looks at its points."""
        count, square = len(subproblem.duals), slots.reshape(-1, slots.shape[2])
        float32.fill_kernel_matrix(subproblem.problem.points, square)
        square[:, count:] = 0
        points, panels = frozen(np.empty((count, 0))), np.empty((0, 0, DOUBLES))
        return smo.KernelRowCache(self.kernel, points, panels, slots, np.arange(len(slots) + 1))

    def _optimize(self, subproblem: _Subproblem, tolerance: float) -> None:
        super()._optimize(subproblem, tolerance)
        self._require_precision(subproblem)

    def _require_precision(self, subproblem: _Subproblem) -> None:
        if (
            not float32.rounding_error(subproblem.problem.points, subproblem.duals)
            <= self.allowance
        ):
            raise _PrecisionError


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
    if float32.is_worthwhile(kernel, problem.points):
        with suppress(_PrecisionError):
            return _Float32Solver(kernel, stopping, cache_bytes).solve(
                problem._replace(points=float32.rounded(kernel, problem.points)),
                stopping.tolerance * (1 - _ROUNDING_SHARE),
            )
    return _DecompositionSolver(kernel, stopping, cache_bytes).solve(problem, stopping.tolerance)
