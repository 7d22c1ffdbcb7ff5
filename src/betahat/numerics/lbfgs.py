"""L-BFGS (Liu and Nocedal 1989), for a deviance whose information costs many times its score.

The steps are preconditioned by the latest exact information. That is computed again once the steps
since have cost as much as it does, unless they are about to finish. So an easy problem never pays
for it, and a hard one gets Newton's method at about twice the price.

Positions are in coordinates where the information is roughly the identity. The score is minus half
the deviance's gradient, and the deviance is infinite where a position is not allowed.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat.numerics.triangular import solve_upper
from betahat.runtime.arrays import Floats
from betahat.runtime.linalg import lapack
from betahat.runtime.threads import check_cancelled

_REMEMBERED_STEPS = 20
# What even the exact information would still need.
_NEWTON_STEPS = 3
_MOST_BACKTRACKS = 60
# Along a step with less than this share of the starting curvature, there may be no minimum.
_FLAT = 1e-3
_RIDGE = 1e-13


class Minimum(NamedTuple):
    position: Floats
    deviance: float
    iterations: int
    converged: bool
    # The Cholesky factor of the information, if the surface was so flat that it had to be checked.
    flat_factor: Floats | None = None


# Yields each position that it needs, and is sent the deviance and the score there.
Search: TypeAlias = Generator[Floats, tuple[float, Floats], Minimum]


def information_factor(information: Floats) -> Floats:
    """Upper triangular. A slight ridge keeps it defined along directions of no curvature."""
    ridge = _RIDGE
    while ridge < 1:
        factor, failed = lapack.dpotrf(information + ridge * np.eye(len(information)), lower=True)
        if not failed:
            return factor.T
        ridge *= 100
    return np.eye(len(information))


class _InverseInformation:
    """An inverse of the information: a factor, corrected by the steps taken since."""

    def __init__(self, factor: Floats | None = None) -> None:
        self.factor = factor
        self.age = 0
        self._gains: deque[float] = deque(maxlen=3)
        self._steps: deque[tuple[Floats, Floats, float]] = deque(maxlen=_REMEMBERED_STEPS)

    def learn(self, step: Floats, score_change: Floats, gain: float) -> None:
        """Take in that the score fell by this much over a step, which promised this gain."""
        self.age += 1
        self._gains.append(gain)
        if (curvature := float(step @ score_change)) > 0:
            self._steps.append((step, score_change, curvature))

    def is_stale(self, gain: float, tolerance: float, cost: float) -> bool:
        """Whether the steps so far, and those still to come at this rate, each cost more."""
        if not cost or self.age < cost:
            return not cost
        rate = min(gain / self._gains[0], 1) ** (1 / len(self._gains))
        return bool(gain * rate ** (cost + _NEWTON_STEPS) > tolerance)

    def step(self, score: Floats) -> Floats:
        result, shares = score.copy(), []
        for step, score_change, curvature in reversed(self._steps):
            shares.append(step @ result / curvature)
            result -= shares[-1] * score_change
        if self.factor is not None:
            result = solve_upper(self.factor, solve_upper(self.factor, result, transposed=True))
        elif self._steps:
            _, score_change, curvature = self._steps[-1]
            result *= curvature / (score_change @ score_change)
        for step, score_change, curvature in self._steps:
            result += (shares.pop() - score_change @ result / curvature) * step
        return result


def minimise(
    searches: Sequence[Search],
    evaluate: Callable[[list[int], list[Floats]], Iterable[tuple[float, Floats]]],
) -> list[Minimum]:
    """Run searches in step, so that one call of `evaluate(numbers, positions)` serves them all."""
    waiting, found = {at: next(search) for at, search in enumerate(searches)}, {}
    while waiting:
        check_cancelled()
        numbers = list(waiting)
        for at, answer in zip(numbers, evaluate(numbers, list(waiting.values())), strict=True):
            try:
                waiting[at] = searches[at].send(answer)
            except StopIteration as stop:
                found[at] = stop.value
                del waiting[at]
    return [found[at] for at in range(len(searches))]


def lbfgs(
    position: Floats,
    information: Callable[[Floats], Floats],
    information_cost: float,
    tolerance: float,
    max_iterations: int,
) -> Search:
    """Stops when the next step promises less than `tolerance`. The cost is in evaluations."""
    deviance, score = yield position
    if deviance == np.inf:
        return Minimum(position, deviance, 0, False)
    inverse, is_flat, is_stuck = _InverseInformation(), False, False
    for iteration in range(1, max_iterations + 1):
        step = inverse.step(score)
        if (gain := float(score @ step)) < tolerance:
            # After a wild step, the secant pairs can promise little although the score is large.
            is_doubtful = inverse.age > 0 and score @ score > tolerance / _FLAT**2
            needs_exact = is_flat or is_stuck or bool(is_doubtful)
        else:
            needs_exact = is_stuck or inverse.is_stale(gain, tolerance, information_cost)
        if needs_exact:
            if is_stuck and inverse.factor is not None and not inverse.age:
                return Minimum(position, deviance, iteration, False, inverse.factor)
            inverse = _InverseInformation(information_factor(information(position)))
            step = inverse.step(score)
        if (gain := float(score @ step)) < tolerance:
            factor = inverse.factor if is_flat else None
            return Minimum(position + step, max(deviance - gain, 0), iteration, True, factor)
        found = yield from _backtrack(position, step, deviance, gain)
        is_stuck = found is None
        if found is not None:
            step, deviance, new_score = found
            is_flat |= bool(step @ (score - new_score) < _FLAT * (step @ step))
            inverse.learn(step, score - new_score, gain)
            position, score = position + step, new_score
    return Minimum(position, deviance, max_iterations, False)


def _backtrack(
    position: Floats, step: Floats, deviance: float, gain: float
) -> Generator[Floats, tuple[float, Floats], tuple[Floats, float, Floats] | None]:
    """A backtracking line search: the step taken, with the deviance and score at its end."""
    for _ in range(_MOST_BACKTRACKS):
        reached, score = yield position + step
        if reached <= deviance * (1 + 1e-14) - 1e-4 * gain:
            return step, reached, score
        # Where a parabola through both ends is lowest.
        share = min(max(gain / (reached - deviance + 2 * gain), 0.1), 0.5)
        step, gain = share * step, share * gain
    return None
