"""The linear kernel, solved for its weights by the method of multipliers and Newton's method.

Each stage rounds off the loss's corners around the last stage's duals, which leaves a piecewise
quadratic in the weights. Only rows on a rounded corner enter its Hessian. The corners sharpen from
stage to stage, so the work hardly depends on the cost or on the columns' units.
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.linalg import lapack
from betahat.svm.dual import Limits, Problem, Solution

_SHARPENING = 5.0
# A stage ends when a Newton step is this small beside the last stage's violation.
_STAGE_PROGRESS = 0.03
# Near the optimum a further digit costs about one step, so go well past the tolerance.
_EXTRA_PRECISION = 1e-4
# Shares of the Hessian's diagonal, tried in turn.
_DAMPINGS = (1e-14, 1e-11, 1e-8, 1e-5, 1e-2)
_LINE_SEARCH_STEPS = 60
_BLOCK_ROWS = 4096
_TOO_LARGE = "The columns' values are too large to fit as they are. Use scale=True."


class _Stage(NamedTuple):
    anchors: Floats
    lower: Floats
    upper: Floats
    epsilon: float
    sharpness: float


@helper
def _dual(stage: _Stage, row: int, residual: float) -> tuple[float, bool]:
    """The slope of a row's rounded loss, and whether the row is on a corner."""
    pushed = stage.anchors[row] + stage.sharpness * residual
    tube = stage.sharpness * stage.epsilon
    free = pushed - min(max(pushed, -tube), tube)
    lower, upper = stage.lower[row], stage.upper[row]
    return min(max(free, lower), upper), (abs(pushed) >= tube) & (lower < free) & (free < upper)


@kernel(allocates=False)
def _duals(stage: _Stage, residuals: Floats, duals: Floats, curved: Bools) -> None:
    for row in range(len(residuals)):
        duals[row], curved[row] = _dual(stage, row, residuals[row])


@kernel(reorder=True, allocates=False)
def _line_search(
    stage: _Stage, residuals: Floats, changes: Floats, slope: float, curvature: float
) -> float:
    """The best multiple of a step. `slope` and `curvature` are those of the weights' penalty."""
    length, low, high = 1.0, 0.0, np.inf
    for _ in range(_LINE_SEARCH_STEPS):
        pull = bend = 0.0
        for row in range(len(residuals)):
            change = changes[row]
            dual, curved = _dual(stage, row, residuals[row] - length * change)
            pull += dual * change
            bend += change * change if curved else 0.0
        derivative = slope + length * curvature - pull
        if derivative == 0:
            break
        low, high = (low, length) if derivative > 0 else (length, high)
        better = length - derivative / (curvature + stage.sharpness * bend)
        if abs(better - length) <= 1e-3 * length:
            return better
        length = better if low < better < high else min((low + high) / 2, 4 * length)
    return length


def _dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _newton_step(points: Floats, curved: Bools, sharpness: float, descent: Floats) -> Floats:
    """For the weights and, last, the intercept."""
    width, rows = points.shape[1], curved.nonzero()[0]
    hessian = np.zeros((width + 1, width + 1))
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = points[rows[start : start + _BLOCK_ROWS]]
        hessian[:-1, :-1] += _dense(block.T @ block)
        hessian[-1, :-1] += np.ones(block.shape[0]) @ block
    hessian[-1, -1] = max(len(rows), 1)
    diagonal = hessian.reshape(-1)[:: width + 2]
    diagonal[:-1] += 1 / sharpness
    # Rounding can hide the penalty beside a large sum. A damped step still leads downhill.
    for damping in _DAMPINGS:
        diagonal *= 1 + damping
        _, step, failed = lapack.dposv(hessian, descent / sharpness, lower=True)
        if not failed and np.isfinite(step).all():
            return step
    raise DataError(_TOO_LARGE)


class _Solver:
    def __init__(self, problem: Problem, limits: Limits) -> None:
        self.problem, self.limits, self.steps = problem, limits, 0
        self.weights, self.residuals = np.zeros(problem.points.shape[1]), problem.targets.copy()
        self.duals = np.zeros(len(self.residuals))

    def converge(self) -> bool:
        """Say whether the stages met the tolerance within the limit of steps."""
        _, targets, lower, upper, epsilon = self.problem
        tolerance = self.limits.tolerance * _EXTRA_PRECISION
        violation = float(np.ptp(targets)) / 2
        typical = _mean_square_length(self.problem.points)
        sharpness = min(float((upper - lower).mean()) / (violation or 1), 100 / (typical or 1))
        while self.steps < self.limits.steps:
            stage = _Stage(self.duals.copy(), lower, upper, epsilon, sharpness)
            last_step = self._minimize(stage, max(tolerance, _STAGE_PROGRESS * violation))
            violation = float(np.abs(self.duals - stage.anchors).max()) / sharpness
            if max(violation, last_step) <= tolerance:
                return True
            sharpness *= _SHARPENING
        return False

    def _minimize(self, stage: _Stage, enough: float) -> float:
        """Take steps until one moves no decision value by more than `enough`. Return its size."""
        points, duals, residuals = self.problem.points, self.duals, self.residuals
        curved, descent = np.empty(len(duals), dtype=np.bool_), np.empty(len(self.weights) + 1)
        _duals(stage, residuals, duals, curved)
        size = np.inf
        while size > enough and self.steps < self.limits.steps:
            self.limits.tick()
            descent[:-1], descent[-1] = duals @ points - self.weights, duals.sum()
            step = _newton_step(points, curved, stage.sharpness, descent)
            turn = step[:-1]
            changes = points @ turn + step[-1]
            slope, curvature = float(self.weights @ turn), float(turn @ turn)
            length = _line_search(stage, residuals, changes, slope, curvature)
            self.weights += length * turn
            residuals -= length * changes
            _duals(stage, residuals, duals, curved)
            size, self.steps = max(length, 1) * np.abs(changes).max(), self.steps + 1
        return size


def _mean_square_length(points: Any) -> float:
    values = points if isinstance(points, np.ndarray) else points.data
    total = float(np.vdot(values, values))
    if not np.isfinite(total):
        raise DataError(_TOO_LARGE)
    return total / int(points.shape[0])


def solve_linear(problem: Problem, limits: Limits) -> Solution:
    """The points should be centred, apart from sparse indicators."""
    solver = _Solver(problem, limits)
    with np.errstate(over="ignore", invalid="ignore"):
        converged = solver.converge()
    duals = _snapped(solver.duals, problem.lower, problem.upper)
    intercept = problem.intercept(duals, problem.targets - problem.points @ solver.weights)
    return Solution(duals, intercept, solver.weights, solver.steps, converged)


def _snapped(duals: Floats, lower: Floats, upper: Floats) -> Floats:
    """Duals that only rounding keeps from zero or a bound, put there."""
    noise = 1e-9 * np.abs(duals).max()
    for rest in (0.0, lower, upper):
        duals = np.where(np.abs(duals - rest) <= noise, rest, duals)
    return duals
