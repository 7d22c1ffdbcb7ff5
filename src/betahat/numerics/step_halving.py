"""The outer loop of IRLS and of Newton's method: propose a step, and halve it until it helps
(Marschner 2011, "glm2: fitting generalized linear models with convergence problems")."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from betahat.runtime.arrays import Floats
from betahat.runtime.progress import progress

# A change is measured against the deviance plus this, so that an exact fit can converge.
USUAL_FLOOR = 0.1
_MOST_HALVINGS = 40
# A short step says little about the distance left, so a fit that needed one must do better.
_TOLERANCE_AFTER_HALVING = 1e-5


class Point(Protocol):
    @property
    def coefficients(self) -> Floats: ...

    @property
    def objective(self) -> float:
        """Infinite where the coefficients are not allowed."""


PointT = TypeVar("PointT", bound=Point)


@dataclass(frozen=True)
class Descent(Generic[PointT]):
    last: PointT
    # The point from which the last step was proposed.
    previous: PointT
    iterations: int
    converged: bool


def relative_change(before: Any, after: Any, floor: float = USUAL_FLOOR) -> Any:
    """With the usual floor, R's measure of convergence; of one fit, or of many at once."""
    return abs(after - before) / (abs(after) + floor)


def descend(
    start: PointT,
    propose: Callable[[PointT], Floats],
    evaluate: Callable[[Floats], PointT],
    *,
    tolerance: float,
    max_iterations: int,
    floor: float = USUAL_FLOOR,
) -> Descent[PointT]:
    """Minimise from `start`. `propose` is the inner solver: it gives the next coefficients."""
    point = previous = start
    target = tolerance
    with progress("Fitting", max_iterations) as advance:
        for iteration in range(1, max_iterations + 1):
            previous, point = point, evaluate(propose(point))
            for halving in range(_MOST_HALVINGS):
                change = relative_change(previous.objective, point.objective, floor)
                if point.objective <= previous.objective or change < target:
                    break
                target = tolerance * _TOLERANCE_AFTER_HALVING
                # A step that ten halvings did not mend may be too long by many powers of ten.
                share = 1 / 2 if halving < 10 else 1 / 16
                step = point.coefficients - previous.coefficients
                point = evaluate(previous.coefficients + share * step)
            else:
                # No step helps: the minimum, to within rounding, or the edge of what is allowed.
                return Descent(previous, previous, iteration, change < tolerance)
            if change < target:
                return Descent(point, previous, iteration, True)
            advance(1)
    return Descent(point, previous, max_iterations, False)
