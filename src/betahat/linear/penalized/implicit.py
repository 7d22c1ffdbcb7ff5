"""The elastic net for a Hessian too large to form: Newton's method by conjugate gradients.

Each round holds the coefficients' signs, and stops at zero any that would change theirs. More
columns than rows can be free at once, so steps are damped, the more after one that overshoots.
Every array has a row for each lambda.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from betahat.linear.penalized.quadratic import DAMPING
from betahat.runtime.arrays import Floats
from betahat.runtime.kernel import kernel

_MOST_ROUNDS = 30
_MOST_CONJUGATE_STEPS = 100
_MOST_SHORTENINGS = 8
_FIRST_DAMPING = 1e-2


class _Round(NamedTuple):
    lasso: Floats
    ridge: Floats
    # One over the penalised Hessian's diagonal. A pull's size is its sum of squares by these.
    scales: Floats
    # Zero where a coefficient stays out.
    signs: Floats
    # The penalised slopes, given those signs.
    pull: Floats


class _Search(NamedTuple):
    """The state of conjugate gradients."""

    step: Floats
    # What the step leaves of the pull, and the size of that.
    left: Floats
    sizes: Floats
    direction: Floats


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
        lasso, ridge = np.outer(lambdas, self.lasso), np.outer(lambdas, self.ridge)
        scales, sizes = 1 / (self.diagonal + ridge + 1e-300), np.empty(len(lambdas))
        state = _Round(lasso, ridge, scales, np.empty_like(lasso), np.empty_like(lasso))
        damping = np.full(len(lambdas), self.damping)
        _find_pull(state, coefficients, slopes, sizes)
        # An outer iteration follows, so three digits of the gain will do.
        enough = np.maximum(1e-3 * sizes, tolerance)
        for _ in range(_MOST_ROUNDS):
            if (sizes <= enough).all():
                break
            # While signs may still change, a round is not worth solving closely.
            goal = np.maximum(enough / 2, sizes / 100) if self.lasso.any() else enough / 2
            step = self._conjugate_gradients(state, damping, sizes * (sizes > enough), goal)
            damping = np.maximum(damping / 4, DAMPING)
            self._move(state, step, coefficients, slopes, damping)
            _find_pull(state, coefficients, slopes, sizes)
        self.damping = float(damping.min())
        return bool((sizes <= enough).all())

    def _conjugate_gradients(
        self, state: _Round, damping: Floats, sizes: Floats, goal: Floats
    ) -> Floats:
        pull, ridge = state.pull, state.ridge + np.outer(damping, self.diagonal)
        search = _Search(np.zeros_like(pull), pull.copy(), sizes, pull * state.scales)
        for _ in range(_MOST_CONJUGATE_STEPS):
            if (sizes <= goal).all():
                break
            _conjugate_step(state, ridge, self.times(search.direction), goal, search)
        return search.step

    def _move(
        self, state: _Round, step: Floats, coefficients: Floats, slopes: Floats, damping: Floats
    ) -> None:
        """By as much of each step as helps. One that had to be shortened gets more damping."""
        for _ in range(_MOST_SHORTENINGS):
            crossing = ((coefficients + step) * state.signs < 0) & (state.lasso > 0)
            move = np.where(crossing, -coefficients, step)
            bent = self.times(move)
            is_worse = np.vecdot(move, state.pull) < np.vecdot(move, bent + state.ridge * move) / 2
            if not is_worse.any():
                break
            step[is_worse] /= 4
            damping[is_worse] = np.maximum(8 * damping[is_worse], _FIRST_DAMPING)
        move[is_worse] = bent[is_worse] = 0
        coefficients += move
        slopes -= bent


@kernel(reorder=True, allocates=False)
def _find_pull(state: _Round, coefficients: Floats, slopes: Floats, sizes: Floats) -> None:
    for row in range(len(sizes)):
        size = 0.0
        for at in range(slopes.shape[1]):
            value, bound = coefficients[row, at], state.lasso[row, at]
            smooth = slopes[row, at] - state.ridge[row, at] * value
            leaning = value if value != 0 else smooth if abs(smooth) > bound else 0.0
            sign = 1.0 if leaning > 0 else -1.0 if leaning < 0 else 0.0
            pull = (smooth - bound * sign) * abs(sign)
            state.signs[row, at], state.pull[row, at] = sign, pull
            size += pull * pull * state.scales[row, at]
        sizes[row] = size


@kernel(reorder=True, allocates=False)
def _conjugate_step(
    state: _Round, ridge: Floats, bent: Floats, goal: Floats, search: _Search
) -> None:
    """`bent` is the Hessian times the direction, and is overwritten."""
    step, left, sizes, direction = search
    for row in range(len(sizes)):
        if sizes[row] <= goal[row]:
            continue
        curvature = size = 0.0
        for at in range(bent.shape[1]):
            bend = bent[row, at] + ridge[row, at] * direction[row, at]
            bent[row, at] = bend * abs(state.signs[row, at])
            curvature += bend * direction[row, at]
        # The floor stops a step along a direction of no curvature from being endless.
        length = sizes[row] / max(curvature, DAMPING * sizes[row])
        for at in range(bent.shape[1]):
            step[row, at] += length * direction[row, at]
            left[row, at] -= length * bent[row, at]
            size += left[row, at] * left[row, at] * state.scales[row, at]
        kept, sizes[row] = size / sizes[row], size
        for at in range(bent.shape[1]):
            direction[row, at] = left[row, at] * state.scales[row, at] + kept * direction[row, at]
