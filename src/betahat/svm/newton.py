"""The linear SVM, solved by the augmented Lagrangian method with semismooth Newton steps
(Yan and Li 2020, "An efficient augmented Lagrangian method for support vector machine").

Each stage smooths the hinge around the last stage's multipliers, which are the duals. That leaves a
piecewise quadratic in the weights, and only rows in the smoothed zone enter its Hessian. The
penalty parameter grows from stage to stage, so the work hardly depends on the cost or on the
columns' units.
"""

from typing import Any, NamedTuple

import numpy as np

from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.linalg import lapack
from betahat.svm.dual import DualProblem, DualSolution, StoppingRule

_PENALTY_GROWTH = 5.0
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
    multipliers: Floats
    lower: Floats
    upper: Floats
    epsilon: float
    penalty: float


@helper
def _dual(stage: _Stage, row: int, residual: float) -> tuple[float, bool]:
    """Minus the derivative of a row's smoothed loss, and whether it is in the smoothed zone."""
    shifted = stage.multipliers[row] + stage.penalty * residual
    tube = stage.penalty * stage.epsilon
    free = shifted - min(max(shifted, -tube), tube)
    lower, upper = stage.lower[row], stage.upper[row]
    return min(max(free, lower), upper), (abs(shifted) >= tube) & (lower < free) & (free < upper)


@kernel(allocates=False)
def _duals(stage: _Stage, residuals: Floats, duals: Floats, is_smoothed: Bools) -> None:
    for row in range(len(residuals)):
        duals[row], is_smoothed[row] = _dual(stage, row, residuals[row])


@kernel(reorder=True, allocates=False)
def _line_search(
    stage: _Stage, residuals: Floats, changes: Floats, slope: float, curvature: float
) -> float:
    """The best multiple of a step. `slope` and `curvature` are those of the weights' norm."""
    length, low, high = 1.0, 0.0, np.inf
    for _ in range(_LINE_SEARCH_STEPS):
        loss_slope = loss_curvature = 0.0
        for row in range(len(residuals)):
            change = changes[row]
            dual, is_smoothed = _dual(stage, row, residuals[row] - length * change)
            loss_slope += dual * change
            loss_curvature += change * change if is_smoothed else 0.0
        derivative = slope + length * curvature - loss_slope
        if derivative == 0:
            break
        low, high = (low, length) if derivative > 0 else (length, high)
        better = length - derivative / (curvature + stage.penalty * loss_curvature)
        if abs(better - length) <= 1e-3 * length:
            return better
        length = better if low < better < high else min((low + high) / 2, 4 * length)
    return length


def _dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _newton_step(
    points: Floats, is_smoothed: Bools, penalty: float, negative_gradient: Floats
) -> Floats:
    """For the weights and, last, the intercept."""
    width, rows = points.shape[1], is_smoothed.nonzero()[0]
    hessian = np.zeros((width + 1, width + 1))
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = points[rows[start : start + _BLOCK_ROWS]]
        hessian[:-1, :-1] += _dense(block.T @ block)
        hessian[-1, :-1] += np.ones(block.shape[0]) @ block
    hessian[-1, -1] = max(len(rows), 1)
    diagonal = hessian.reshape(-1)[:: width + 2]
    diagonal[:-1] += 1 / penalty
    # Rounding can hide the ridge beside a large sum. A damped step still leads downhill.
    for damping in _DAMPINGS:
        diagonal *= 1 + damping
        _, step, failed = lapack.dposv(hessian, negative_gradient / penalty, lower=True)
        if not failed and np.isfinite(step).all():
            return step
    raise DataError(_TOO_LARGE)


class _NewtonSolver:
    def __init__(self, problem: DualProblem, stopping: StoppingRule) -> None:
        self.problem, self.stopping, self.steps = problem, stopping, 0
        self.weights, self.residuals = np.zeros(problem.points.shape[1]), problem.targets.copy()
        self.duals = np.zeros(len(self.residuals))

    def converge(self) -> bool:
        """Say whether the stages met the tolerance within the limit of steps."""
        _, targets, lower, upper, epsilon = self.problem
        tolerance = self.stopping.tolerance * _EXTRA_PRECISION
        violation = float(np.ptp(targets)) / 2
        typical = _mean_square_length(self.problem.points)
        penalty = min(float((upper - lower).mean()) / (violation or 1), 100 / (typical or 1))
        while self.steps < self.stopping.steps:
            stage = _Stage(self.duals.copy(), lower, upper, epsilon, penalty)
            last_step = self._minimize(stage, max(tolerance, _STAGE_PROGRESS * violation))
            violation = float(np.abs(self.duals - stage.multipliers).max()) / penalty
            if max(violation, last_step) <= tolerance:
                return True
            penalty *= _PENALTY_GROWTH
        return False

    def _minimize(self, stage: _Stage, enough: float) -> float:
        """Take steps until one moves no decision value by more than `enough`. Return its size."""
        points, duals, residuals = self.problem.points, self.duals, self.residuals
        is_smoothed = np.empty(len(duals), dtype=np.bool_)
        _duals(stage, residuals, duals, is_smoothed)
        size = np.inf
        while size > enough and self.steps < self.stopping.steps:
            self.stopping.tick()
            negative_gradient = np.append(duals @ points - self.weights, duals.sum())
            step = _newton_step(points, is_smoothed, stage.penalty, negative_gradient)
            direction = step[:-1]
            changes = points @ direction + step[-1]
            slope, curvature = float(self.weights @ direction), float(direction @ direction)
            length = _line_search(stage, residuals, changes, slope, curvature)
            self.weights += length * direction
            residuals -= length * changes
            _duals(stage, residuals, duals, is_smoothed)
            size, self.steps = max(length, 1) * np.abs(changes).max(), self.steps + 1
        return size


def _mean_square_length(points: Any) -> float:
    values = points if isinstance(points, np.ndarray) else points.data
    total = float(np.vdot(values, values))
    if not np.isfinite(total):
        raise DataError(_TOO_LARGE)
    return total / int(points.shape[0])


def solve_linear(problem: DualProblem, stopping: StoppingRule) -> DualSolution:
    """The points should be centred, apart from sparse indicators."""
    solver = _NewtonSolver(problem, stopping)
    with np.errstate(over="ignore", invalid="ignore"):
        converged = solver.converge()
    duals = _snapped(solver.duals, problem.lower, problem.upper)
    intercept = problem.intercept(duals, problem.targets - problem.points @ solver.weights)
    return DualSolution(duals, intercept, solver.weights, solver.steps, converged)


def _snapped(duals: Floats, lower: Floats, upper: Floats) -> Floats:
    """Duals that only rounding keeps from zero or a bound, put there."""
    noise = 1e-9 * np.abs(duals).max()
    for rest in (0.0, lower, upper):
        duals = np.where(np.abs(duals - rest) <= noise, rest, duals)
    return duals
