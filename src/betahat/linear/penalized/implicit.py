"""The elastic net for a Hessian too large to form: Newton's method by conjugate gradients.

Each round holds the coefficients' signs, and stops at zero any that would change theirs. More
columns than rows can be free at once, so steps are damped, the more after one that overshoots.
Every array has a row for each lambda.
"""

from collections.abc import Callable

import numpy as np

from betahat.linear.penalized.quadratic import DAMPING
from betahat.runtime.arrays import Bools, Floats

_MOST_ROUNDS = 30
_MOST_CONJUGATE_STEPS = 100
_MOST_SHORTENINGS = 8
_FIRST_DAMPING = 1e-2


class ImplicitQuadratic:
    exact = False

    def __init__(
        self, times: Callable[[Floats], Floats], diagonal: Floats, lasso: Floats, ridge: Floats
    ) -> None:
        self.times, self.diagonal, self.lasso, self.ridge = times, diagonal, lasso, ridge
        self.damping = _FIRST_DAMPING if lasso.any() else DAMPING

    def solve(
        self, coefficients: Floats, slopes: Floats, lambdas: Floats, tolerance: float, chained: bool
    ) -> bool:
        lasso, ridge = lambdas[:, None] * self.lasso, lambdas[:, None] * self.ridge
        scales, enough = 1 / (self.diagonal + ridge + 1e-300), np.full(1, tolerance)
        damping = np.full((len(lambdas), 1), self.damping)
        for rounds_left in range(_MOST_ROUNDS, -1, -1):
            smooth = slopes - ridge * coefficients
            signs = np.sign(np.where(coefficients != 0, coefficients, smooth))
            free = (coefficients != 0) | (np.abs(smooth) > lasso)
            pull = (smooth - lasso * signs) * free
            sizes = _dots(pull * scales, pull)
            if rounds_left == _MOST_ROUNDS:
                enough = np.maximum(1e-3 * sizes, tolerance)
            if (sizes <= enough).all() or not rounds_left:
                break
            stiffened = ridge + damping * self.diagonal
            goal = np.maximum(enough / 2, sizes / 100) if self.lasso.any() else enough / 2
            step = self._conjugate_gradients(pull * (sizes > enough), free, stiffened, scales, goal)
            damping = np.maximum(damping / 4, DAMPING)
            for _ in range(_MOST_SHORTENINGS):
                crossing = ((coefficients + step) * signs < 0) & (lasso > 0)
                move = np.where(crossing, -coefficients, step)
                bent = self.times(move)
                is_worse = _dots(move, pull - (bent + ridge * move) / 2) < 0
                if not is_worse.any():
                    break
                step *= np.where(is_worse, 0.25, 1.0)
                damping[is_worse] = np.maximum(8 * damping[is_worse], _FIRST_DAMPING)
            coefficients += move * ~is_worse
            slopes -= bent * ~is_worse
        self.damping = float(damping.min())
        return bool((sizes <= enough).all())

    def _conjugate_gradients(
        self, pull: Floats, free: Bools, ridge: Floats, scales: Floats, enough: Floats
    ) -> Floats:
        step, left, direction = np.zeros_like(pull), pull.copy(), pull * scales
        sizes = _dots(direction, left)
        for _ in range(_MOST_CONJUGATE_STEPS):
            going = sizes > enough
            if not going.any():
                break
            bent = (self.times(direction) + ridge * direction) * free
            # The floor stops a step along a direction of no curvature from being endless.
            length = going * sizes / (np.maximum(_dots(direction, bent), DAMPING * sizes) + 1e-300)
            step += length * direction
            left -= length * bent
            scaled = left * scales
            before, sizes = sizes, _dots(scaled, left)
            direction = scaled + sizes / (before + 1e-300) * direction
        return step


def _dots(left: Floats, right: Floats) -> Floats:
    return np.vecdot(left, right)[:, None]
