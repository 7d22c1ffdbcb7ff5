"""Penalised IRLS (proximal Newton) for several neighbouring lambdas at once.

They share one Hessian, taken near the middle one, and each pass over the rows serves them all by
matrix products. Each fit has its own exact score, so sharing changes the steps and not the answer.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from betahat.linear.penalized.inner_solvers import InnerSolver
from betahat.linear.penalized.objectives import Objective
from betahat.linear.penalized.parameters import Parameters
from betahat.numerics.step_halving import descend
from betahat.runtime.arrays import Floats

_MOST_RESCALING = 4.0
# A lone lambda gets a new Hessian unless its steps shrink at least this fast.
_FAST_PROGRESS = 3e-2


class PathFits(NamedTuple):
    """A row of coefficients and of scores for each lambda."""

    coefficients: Floats
    scores: Floats
    deviances: Floats
    objective: float = 0.0


class PenalizedIRLS:
    def __init__(
        self,
        objective: Objective,
        used: Parameters,
        penalties: tuple[Floats, Floats],
        lambdas: Floats,
        solver: InnerSolver,
        new_solver: Callable[[Floats], InnerSolver],
        tolerance: float,
    ) -> None:
        self.objective, self.used, self.lambdas = objective, used, lambdas
        self.lasso, self.ridge = penalties
        self.solver, self.new_solver, self.tolerance = solver, new_solver, tolerance
        self.iterations = self._age = 0
        # Each fit's curvature along its last step, over that of the shared Hessian.
        self._hessian_scales = np.ones((len(lambdas), 1))
        self._gains = (0.0, 0.0)
        # The last point, the step proposed from it, and the Hessian times that step.
        self._last: tuple[PathFits, Floats, Floats] | None = None
        self._final: PathFits | None = None
        self._floor, self._solved = 0.0, False

    def fit(self, start: Floats, max_iterations: int, worst_start: float) -> PathFits | None:
        """None if it does not converge, or if a deviance at the start passes `worst_start`."""
        first = self.evaluate(start)
        if not np.isfinite(first.objective) or first.deviances.max() > worst_start:
            return None
        # Changes are relative to the objective plus this, since an exact fit leaves none.
        self._floor = 1e-4 * (first.objective or 1)
        path = descend(
            first,
            self.propose,
            self.evaluate,
            tolerance=self.tolerance / len(self.lambdas) / 10,
            max_iterations=max_iterations,
            floor=self._floor,
        )
        self.iterations = path.iterations
        return path.last if path.converged and self._solved else None

    def evaluate(self, coefficients: Floats) -> PathFits:
        if self._final is not None:
            return self._final
        deviances, scores = self.objective.measure(self.used, coefficients, self.used)
        total = float((deviances + self._penalties(coefficients)).sum())
        return PathFits(coefficients, scores, deviances, total if np.isfinite(total) else np.inf)

    def propose(self, point: PathFits) -> Floats:
        self._adapt(point)
        hessian_scales = self._hessian_scales
        moved, scores = point.coefficients.copy(), point.scores / hessian_scales
        lambdas = self.lambdas / hessian_scales[:, 0]
        sizes = point.deviances + self._penalties(point.coefficients) + 1e-7 * self._floor
        self._solved = self.solver.solve(
            moved, scores, lambdas, 1e-3 * self.tolerance * sizes.min(), False
        )
        scores *= hessian_scales
        step = moved - point.coefficients
        curvatures = np.vecdot(step, point.scores - scores)
        gain = ((curvatures + self.lambdas * (np.square(step) @ self.ridge)) / sizes).max()
        self._last = point, step, (point.scores - scores) / hessian_scales
        self._gains = self._gains[1], gain
        if self._solved and gain < self.tolerance:
            # So short a step needs no pass to check it.
            deviances = point.deviances - np.vecdot(step, point.scores + scores)
            self._final = PathFits(moved, scores, deviances, point.objective)
        return moved

    def _adapt(self, point: PathFits) -> None:
        if self._last is None or self.objective.is_quadratic:
            return
        if len(self.lambdas) == 1:
            self._age += 1
            earlier, latest = self._gains
            # A Hessian costs about a pass for every fifty parameters.
            if self._age > min(len(self.used) / 50, 4) and latest > _FAST_PROGRESS * earlier:
                self.solver, self._age = self.new_solver(point.coefficients[0]), 0
                self._hessian_scales[:] = 1
                return
        before, proposed, hessian_step = self._last
        step = point.coefficients - before.coefficients
        # `descend` may have taken only part of the step.
        share = np.vecdot(step, hessian_step) / (np.vecdot(proposed, hessian_step) + 1e-300)
        expected = share * np.vecdot(step, hessian_step)
        found = np.vecdot(step, before.scores - point.scores)
        known = expected > 1e-20 * point.deviances
        ratios = (found[known] / expected[known]).clip(1 / _MOST_RESCALING, _MOST_RESCALING)
        self._hessian_scales[known, 0] = ratios

    def _penalties(self, coefficients: Floats) -> Floats:
        sizes = 2 * np.abs(coefficients) @ self.lasso + np.square(coefficients) @ self.ridge
        return self.lambdas * sizes
