"""The SVM's dual, one quadratic program for classification and regression (Cortes and Vapnik 1995).

    minimise   b'Kb / 2 - targets'b + epsilon |b|
    where      sum(b) = 0  and  lower <= b <= upper

The fitted function is `Kb + intercept`. To classify, the targets are -1 and 1, epsilon is 0, and
each row's dual b has its target's sign.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Floats, Ints


class DualProblem(NamedTuple):
    # For Newton's method, they may be a sparse array.
    points: Floats
    targets: Floats
    lower: Floats
    upper: Floats
    epsilon: float

    def take(self, rows: Ints) -> "DualProblem":
        points = self.points.take(rows, axis=0)
        return DualProblem(
            points, self.targets[rows], self.lower[rows], self.upper[rows], self.epsilon
        )

    def gains_and_losses(self, duals: Floats, residuals: Floats) -> tuple[Floats, Floats]:
        """The gain from raising each dual a little, and the loss from lowering it.

        `residuals` are `targets - Kb`. The KKT conditions say that no gain exceeds any loss.
        """
        rise = fall = residuals
        if self.epsilon:
            rise = residuals - np.where(duals < 0, -self.epsilon, self.epsilon)
            fall = residuals - np.where(duals > 0, self.epsilon, -self.epsilon)
        return (
            np.where(duals < self.upper, rise, -np.inf),
            np.where(duals > self.lower, fall, np.inf),
        )

    def intercept(self, duals: Floats, residuals: Floats) -> float:
        """What the rows on the margin agree on, or else the middle of the values that will do."""
        gains, losses = self.gains_and_losses(duals, residuals)
        on_margin = gains[gains == losses]
        return float(on_margin.mean() if len(on_margin) else (gains.max() + losses.min()) / 2)


class StoppingRule(NamedTuple):
    tolerance: float
    steps: int
    # Called often, to show progress and to let an interrupted task stop.
    tick: Callable[[], None]


class DualSolution(NamedTuple):
    duals: Floats
    intercept: float
    # For the linear kernel, `points' duals`.
    weights: Floats | None
    iterations: int
    converged: bool
