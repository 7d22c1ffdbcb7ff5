"""Minimising a deviance whose information matrix costs many times its gradient.

Steps are quasi-Newton (L-BFGS) around the latest exact information. That is computed again once the
steps since have cost as much as it does, unless they are about to finish. So an easy problem never
pays for it, and a hard one gets Newton's method at about twice the price.
"""

from collections import deque
from typing import NamedTuple, Protocol

import numpy as np

from betahat.linear.algebra.triangular import solve_upper
from betahat.runtime.arrays import Floats
from betahat.runtime.linalg import lapack
from betahat.runtime.progress import progress

_REMEMBERED_STEPS = 20
# What even the exact information would still need.
_NEWTON_STEPS = 3
_MOST_SHORTENINGS = 60
# Along a step with less than this share of the starting curvature, there may be no minimum.
_FLAT = 1e-3
_RIDGE = 1e-13


class Objective(Protocol):
    """In coordinates where the information is roughly the identity."""

    # What `information` costs, in calls of `evaluate`.
    information_cost: float

    def evaluate(self, position: Floats) -> tuple[float, Floats]:
        """The deviance, infinite where it is not allowed, and the score: minus half its slope."""

    def information(self, position: Floats) -> Floats: ...


class Minimum(NamedTuple):
    position: Floats
    deviance: float
    iterations: int
    converged: bool
    # The Cholesky factor of the information, if the surface was so flat that it had to be checked.
    flat_factor: Floats | None = None


def information_factor(objective: Objective, position: Floats) -> Floats:
    """Upper triangular. A slight ridge keeps it defined along directions of no curvature."""
    information, ridge = objective.information(position), _RIDGE
    while ridge < 1:
        factor, failed = lapack.dpotrf(information + ridge * np.eye(len(position)), lower=True)
        if not failed:
            return factor.T
        ridge *= 100
    return np.eye(len(position))


class _Curvature:
    """An inverse of the information: a factor, corrected by the steps taken since."""

    def __init__(self, factor: Floats | None = None) -> None:
        self.factor = factor
        self.age = 0
        self._gains: deque[float] = deque(maxlen=3)
        self._steps: deque[tuple[Floats, Floats, float]] = deque(maxlen=_REMEMBERED_STEPS)

    def learn(self, step: Floats, fall: Floats, gain: float) -> None:
        """Take in that the score fell by this much over a step, which promised this gain."""
        self.age += 1
        self._gains.append(gain)
        if (bend := float(step @ fall)) > 0:
            self._steps.append((step, fall, bend))

    def is_stale(self, gain: float, tolerance: float, cost: float) -> bool:
        """Whether the steps so far, and those still to come at this rate, each cost more."""
        if not cost or self.age < cost:
            return not cost
        rate = min(gain / self._gains[0], 1) ** (1 / len(self._gains))
        return bool(gain * rate ** (cost + _NEWTON_STEPS) > tolerance)

    def step(self, score: Floats) -> Floats:
        result, shares = score.copy(), []
        for step, fall, bend in reversed(self._steps):
            shares.append(step @ result / bend)
            result -= shares[-1] * fall
        if self.factor is not None:
            result = solve_upper(self.factor, solve_upper(self.factor, result, transposed=True))
        elif self._steps:
            _, fall, bend = self._steps[-1]
            result *= bend / (fall @ fall)
        for step, fall, bend in self._steps:
            result += (shares.pop() - fall @ result / bend) * step
        return result


def minimise(
    objective: Objective, start: Floats, tolerance: float, max_iterations: int = 1000
) -> Minimum:
    """Stop when the next step promises to lower the deviance by less than `tolerance`."""
    position, (deviance, score) = start, objective.evaluate(start)
    if deviance == np.inf:
        return Minimum(position, deviance, 0, False)
    curvature, is_flat, is_stuck = _Curvature(), False, False
    cost = objective.information_cost
    with progress("Fitting", max_iterations) as advance:
        for iteration in range(1, max_iterations + 1):
            step = curvature.step(score)
            if (gain := float(score @ step)) < tolerance:
                needs_exact = is_flat or is_stuck
            else:
                needs_exact = is_stuck or curvature.is_stale(gain, tolerance, cost)
            if needs_exact:
                if is_stuck and curvature.factor is not None and not curvature.age:
                    return Minimum(position, deviance, iteration, False, curvature.factor)
                curvature = _Curvature(information_factor(objective, position))
                step = curvature.step(score)
            if (gain := float(score @ step)) < tolerance:
                factor = curvature.factor if is_flat else None
                return Minimum(position + step, max(deviance - gain, 0), iteration, True, factor)
            found = _shortened(objective, position, step, deviance, gain)
            is_stuck = found is None
            if found is not None:
                step, deviance, new_score = found
                is_flat |= bool(step @ (score - new_score) < _FLAT * (step @ step))
                curvature.learn(step, score - new_score, gain)
                position, score = position + step, new_score
            advance(1)
    return Minimum(position, deviance, max_iterations, False)


def _shortened(
    objective: Objective, position: Floats, step: Floats, deviance: float, gain: float
) -> tuple[Floats, float, Floats] | None:
    """As much of the step as helps, with the deviance and score at its end."""
    for _ in range(_MOST_SHORTENINGS):
        reached, score = objective.evaluate(position + step)
        if reached <= deviance * (1 + 1e-14) - 1e-4 * gain:
            return step, reached, score
        # Where a parabola through both ends is lowest.
        share = min(max(gain / (reached - deviance + 2 * gain), 0.1), 0.5)
        step, gain = share * step, share * gain
    return None
