"""Profile-likelihood intervals: where fixing a coefficient costs a given rise in deviance."""

from collections.abc import Callable

import numpy as np

from betahat.formula.frame import Frame
from betahat.linear.coefficients import critical_value
from betahat.linear.glm import GLMFit
from betahat.linear.inference.submodels import Submodels
from betahat.runtime.arrays import Floats
from betahat.runtime.progress import progress
from betahat.runtime.threads import serial_blas

_ACCURACY = 1e-5
_MOST_TRIALS = 60
# How many first steps from the estimate a limit may lie, before it counts as infinite.
_FURTHEST = 200


def profile_limits(fit: GLMFit, frame: Frame, level: float) -> Floats:
    """A lower and an upper limit for each coefficient that is not aliased."""
    cutoff = critical_value(level, np.inf)
    with serial_blas, progress("Profiling", fit.rank) as advance:
        profiles, limits = _Profiles(fit, frame), np.empty((fit.rank, 2))
        for at, column in enumerate(fit.kept.tolist()):
            limits[at] = profiles.limits(column, cutoff)
            advance(1)
    return limits


class _Profiles:
    def __init__(self, fit: GLMFit, frame: Frame) -> None:
        self.fit, self.frame, self.submodels = fit, frame, Submodels(fit, frame)
        self.centre, self.least = fit.coefficients, fit.deviance
        self.is_regular = fit.converged and not fit.separated
        if self.is_regular:
            # The fit stopped by R's rule, which on many rows leaves enough to move a limit.
            best = self.submodels.near(self.centre, fit.inverse_factor)
            self.centre = self.centre + fit.inverse_factor @ best.position
            self.least = best.deviance

    def limits(self, column: int, cutoff: float) -> tuple[float, float]:
        if self.fit.blueprint.layout.names[column] in self.fit.separated:
            return self._one_sided(column, cutoff)
        root, estimate = self.fit.inverse_factor, self.centre[column]
        length = float(np.linalg.norm(root[column]))
        first_step = cutoff * length * self.fit.dispersion**0.5
        # How the other coefficients follow this one, and the directions left to them.
        tangent = root @ root[column] / length**2
        basis = root @ np.linalg.qr(root[column, :, None], mode="complete")[0][:, 1:]

        def reach(sign: int) -> float:
            position = None

            def height(distance: float) -> float:
                nonlocal position
                if self.is_regular:
                    origin = self.centre + sign * distance * tangent
                    found = self.submodels.near(origin, basis, position)
                    if found.converged:
                        position = found.position
                        return self._height(found.deviance)
                return self._height_afresh(column, estimate + sign * distance)

            return _crossing(height, cutoff, first_step)

        return estimate - reach(-1), estimate + reach(1)

    def _one_sided(self, column: int, cutoff: float) -> tuple[float, float]:
        """An estimate that runs off to infinity can only be bounded on its other side."""
        estimate = self.centre[column]
        sign, size = (1 if estimate > 0 else -1), abs(estimate)
        values = self.frame.design.times(np.eye(1, len(self.centre), column)[0])
        # Further than this past zero, every row that it touches would be at an extreme.
        furthest = size + 30 / (np.median(np.abs(values[values != 0])))

        def height(distance: float) -> float:
            return self._height_afresh(column, estimate - sign * distance)

        limit = estimate - sign * _crossing(height, cutoff, size, furthest)
        return (limit, np.inf) if sign > 0 else (-np.inf, limit)

    def _height_afresh(self, column: int, value: float) -> float:
        fixed = np.where(np.arange(len(self.centre)) == column, value, 0.0)
        return self._height(self.submodels.afresh(self.fit.kept[self.fit.kept != column], fixed))

    def _height(self, deviance: float) -> float:
        """The root of the rise in scaled deviance, which is nearly linear in the coefficient."""
        return float(np.sqrt(max(deviance - self.least, 0) / self.fit.dispersion))


def _crossing(
    height: Callable[[float], float], cutoff: float, step: float, furthest: float | None = None
) -> float:
    """Where a function that rises from zero at zero reaches the cutoff: secants, kept bracketed."""
    furthest = furthest or _FURTHEST * step
    below, above = 0.0, np.inf
    last, last_height, trial = 0.0, 0.0, step
    for _ in range(_MOST_TRIALS):
        reached = height(trial)
        below, above = (trial, above) if reached < cutoff else (below, trial)
        if below >= furthest:
            return np.inf
        slope = (reached - last_height) / (trial - last)
        guess = trial + (cutoff - reached) / slope if 0 < slope < np.inf else np.nan
        if abs(reached - cutoff) < _ACCURACY:
            return trial if np.isnan(guess) else guess
        if above - below < 1e-9 * below:
            break
        if not below < guess < min(above, 3 * below or np.inf):
            guess = min(2 * below, furthest) if above == np.inf else (below + above) / 2
        last, last_height, trial = trial, reached, guess
    return trial
