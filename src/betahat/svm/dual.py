"""The SVM's dual, one quadratic program for classification and regression (Cortes and Vapnik 1995).

    minimise   b'Kb / 2 - targets'b + epsilon |b|
    where      sum(b) = 0  and  lower <= b <= upper

The fitted function is `Kb + intercept`. To classify, the targets are -1 and 1, epsilon is 0, and
each row's dual b has its target's sign.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Floats
from betahat.runtime.kernel import helper, kernel


class DualProblem(NamedTuple):
    # For Newton's method, they may be a sparse array.
    points: Floats
    targets: Floats
    lower: Floats
    upper: Floats
    epsilon: float

    def intercept(self, duals: Floats, residuals: Floats) -> float:
        """What the rows on the margin agree on, or else the middle of the values that will do."""
        gains, losses = gains_and_losses(duals, residuals, self.lower, self.upper, self.epsilon)
        on_margin = gains[gains == losses]
        return float(on_margin.mean() if len(on_margin) else (gains.max() + losses.min()) / 2)


@helper
def bound_offsets(dual: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    """What a row's gain, and its loss, add to its residual."""
    rise, fall = epsilon if dual < 0 else -epsilon, -epsilon if dual > 0 else epsilon
    return -np.inf if dual >= upper else rise, np.inf if dual <= lower else fall


@kernel
def gains_and_losses(
    duals: Floats, residuals: Floats, lower: Floats, upper: Floats, epsilon: float
) -> Floats:
    """The gain from raising each dual a little, and the loss from lowering it.

    `residuals` are `targets - Kb`. The KKT conditions say that no gain exceeds any loss.
    """
    found = np.empty((2, len(duals)))
    for row in range(len(duals)):
        rise, fall = bound_offsets(duals[row], lower[row], upper[row], epsilon)
        found[0, row], found[1, row] = residuals[row] + rise, residuals[row] + fall
    return found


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
