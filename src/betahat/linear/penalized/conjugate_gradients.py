"""The elastic net for a Hessian too large to form: orthant-wise Newton steps (Andrew and Gao 2007),
each solved by preconditioned conjugate gradients (Hestenes and Stiefel 1952).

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


class _Orthant(NamedTuple):
    lasso: Floats
    ridge: Floats
    # One over the penalised Hessian's diagonal. A gradient's size is its sum of squares by these.
    preconditioner: Floats
    # Zero where a coefficient stays out.
    signs: Floats
    # The negative gradient of the penalised objective, given those signs.
    gradient: Floats


class _ConjugateState(NamedTuple):
    """The state of conjugate gradients."""

    step: Floats
    # What the step leaves of the gradient, and the size of that.
    residual: Floats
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
        self, coefficients: Floats, scores: Floats, lambdas: Floats, tolerance: float, chained: bool
    ) -> bool:
        lasso, ridge = np.outer(lambdas, self.lasso), np.outer(lambdas, self.ridge)
        preconditioner, sizes = 1 / (self.diagonal + ridge + 1e-300), np.empty(len(lambdas))
        state = _Orthant(lasso, ridge, preconditioner, np.empty_like(lasso), np.empty_like(lasso))
        damping = np.full(len(lambdas), self.damping)
        _pseudo_gradient(state, coefficients, scores, sizes)
        # An outer iteration follows, so three digits of the gain will do.
        enough = np.maximum(1e-3 * sizes, tolerance)
        for _ in range(_MOST_ROUNDS):
            if (sizes <= enough).all():
                break
            # While signs may still change, a round is not worth solving closely.
            goal = np.maximum(enough / 2, sizes / 100) if self.lasso.any() else enough / 2
            step = self._conjugate_gradients(state, damping, sizes * (sizes > enough), goal)
            damping = np.maximum(damping / 4, DAMPING)
            self._move(state, step, coefficients, scores, damping)
            _pseudo_gradient(state, coefficients, scores, sizes)
        self.damping = float(damping.min())
        return bool((sizes <= enough).all())

    def _conjugate_gradients(
        self, state: _Orthant, damping: Floats, sizes: Floats, goal: Floats
    ) -> Floats:
        gradient, ridge = state.gradient, state.ridge + np.outer(damping, self.diagonal)
        search = _ConjugateState(
            np.zeros_like(gradient), gradient.copy(), sizes, gradient * state.preconditioner
        )
        for _ in range(_MOST_CONJUGATE_STEPS):
            if (sizes <= goal).all():
                break
            _conjugate_step(state, ridge, self.times(search.direction), goal, search)
        return search.step

    def _move(
        self, state: _Orthant, step: Floats, coefficients: Floats, scores: Floats, damping: Floats
    ) -> None:
        """By as much of each step as helps. One that had to be shortened gets more damping."""
        for _ in range(_MOST_SHORTENINGS):
            crossing = ((coefficients + step) * state.signs < 0) & (state.lasso > 0)
            move = np.where(crossing, -coefficients, step)
            hessian_step = self.times(move)
            is_worse = (
                np.vecdot(move, state.gradient)
                < np.vecdot(move, hessian_step + state.ridge * move) / 2
            )
            if not is_worse.any():
                break
            step[is_worse] /= 4
            damping[is_worse] = np.maximum(8 * damping[is_worse], _FIRST_DAMPING)
        move[is_worse] = hessian_step[is_worse] = 0
        coefficients += move
        scores -= hessian_step


@kernel(reorder=True, allocates=False)
def _pseudo_gradient(state: _Orthant, coefficients: Floats, scores: Floats, sizes: Floats) -> None:
    for row in range(len(sizes)):
        size = 0.0
        for at in range(scores.shape[1]):
            value, bound = coefficients[row, at], state.lasso[row, at]
            smooth = scores[row, at] - state.ridge[row, at] * value
            orthant = value if value != 0 else smooth if abs(smooth) > bound else 0.0
            sign = 1.0 if orthant > 0 else -1.0 if orthant < 0 else 0.0
            gradient = (smooth - bound * sign) * abs(sign)
            state.signs[row, at], state.gradient[row, at] = sign, gradient
            size += gradient * gradient * state.preconditioner[row, at]
        sizes[row] = size


@kernel(reorder=True, allocates=False)
def _conjugate_step(
    state: _Orthant, ridge: Floats, hessian_step: Floats, goal: Floats, search: _ConjugateState
) -> None:
    """`hessian_step` is the Hessian times the direction, and is overwritten."""
    step, residual, sizes, direction = search
    for row in range(len(sizes)):
        if sizes[row] <= goal[row]:
            continue
        curvature = size = 0.0
        for at in range(hessian_step.shape[1]):
            entry = hessian_step[row, at] + ridge[row, at] * direction[row, at]
            hessian_step[row, at] = entry * abs(state.signs[row, at])
            curvature += entry * direction[row, at]
        # The floor stops a step along a direction of no curvature from being endless.
        length = sizes[row] / max(curvature, DAMPING * sizes[row])
        for at in range(hessian_step.shape[1]):
            step[row, at] += length * direction[row, at]
            residual[row, at] -= length * hessian_step[row, at]
            size += residual[row, at] * residual[row, at] * state.preconditioner[row, at]
        kept, sizes[row] = size / sizes[row], size
        for at in range(hessian_step.shape[1]):
            direction[row, at] = (
                residual[row, at] * state.preconditioner[row, at] + kept * direction[row, at]
            )
