"""Profile-likelihood intervals (Venzon and Moolgavkar 1988): where fixing a coefficient costs a
given rise in deviance.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from betahat.formula.frame import Frame
from betahat.inference.column_space import plain_column_space
from betahat.inference.tables import critical_value
from betahat.linear.glm import GLMFit
from betahat.numerics.lbfgs import Minimum
from betahat.regression.boundary import is_near_edge
from betahat.regression.rows import Rows
from betahat.regression.submodels import Submodel, deviances_and_scores, fit_by_irls, fit_submodels
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import listing, warn
from betahat.runtime.progress import progress
from betahat.runtime.threads import serial_blas

_PRECISION = 1e-11
_ACCURACY = 1e-5
_MOST_TRIALS = 60
# How many first steps from the estimate a limit may lie, before it counts as infinite.
_FURTHEST = 200
# Or, for an estimate that is infinite by separation: how far it may move a typical predictor.
_EXTREME = 200
# Of a typical linear predictor. Nearer to the boundary than this, no solver is reliable.
_NEAR_BOUNDARY = 1e-4


def profile_limits(fit: GLMFit, frame: Frame, level: float) -> Floats:
    """A lower and an upper limit for each coefficient that is not aliased; NaN if unsure."""
    cutoff = critical_value(level, np.inf)
    with serial_blas, progress("Profiling", fit.rank) as advance:
        profiles, limits = _Profiles(fit, frame), np.empty((fit.rank, 2))
        for at, column in enumerate(fit.kept.tolist()):
            limits[at] = profiles.limits(column, cutoff)
            advance(1)
    if len(lost := fit.kept[np.isnan(limits).any(axis=1)]):
        names = listing(fit.blueprint.layout.names[at] for at in lost)
        warn(
            f"Some limits for {names} are missing: "
            f"they lie where the {fit.family.link.name} link takes a mean to the end of its range. "
            "Use the family's default link, or conf_int='wald'."
        )
    return limits


class _Profiles:
    def __init__(self, fit: GLMFit, frame: Frame) -> None:
        self.fit, self.frame, self.rows = fit, frame, Rows.of(frame)
        self.centre, self.least, self.root = fit.coefficients, fit.deviance, fit.inverse_factor
        self.is_at_edge = self._is_at_edge(self.centre)
        if fit.is_regular:
            # The fit stopped by R's rule, which on many rows leaves enough to move a limit.
            best = self._minimum(self.centre, self.root)
            self.centre, self.least = best.position, best.deviance
        else:
            self.root = plain_column_space(frame, fit.kept).inverse

    def _minimum(self, origin: Floats, basis: Floats) -> Minimum:
        rows, fit = self.rows, self.fit
        model = Submodel(rows.shifted(origin), rows.shifted(basis), np.zeros(basis.shape[1]))
        tolerance = fit.submodel_tolerance(_PRECISION)
        (found,) = fit_submodels(rows, fit.family, [model], tolerance, is_regular=fit.is_regular)
        return found._replace(position=rows.unshift(found.position))

    def _deviance_at(self, coefficients: Floats) -> float:
        at = self.rows.shifted(coefficients)[None]
        return self.rows.total(partial(deviances_and_scores, self.fit.family, at, []))[0][0]

    def _deviance_by_irls(self, column: int, value: float) -> float:
        fixed = value * np.eye(1, len(self.centre), column)[0]
        rows = self.rows.changed(lambda batch: replace(batch, offset=batch.predictor(fixed)))
        free = np.setdiff1d(self.fit.kept, column)
        return fit_by_irls(rows if 0 in free else rows.unshifted(), self.fit.family, free)[0]

    def _is_at_edge(self, coefficients: Floats) -> bool:
        shifted = self.rows.shifted(coefficients)
        return is_near_edge(self.rows, self.fit.family, shifted, _NEAR_BOUNDARY)

    def limits(self, column: int, cutoff: float) -> tuple[float, float]:
        if self.is_at_edge:
            return np.nan, np.nan
        estimate = self.centre[column]
        step = cutoff * np.linalg.norm(self.fit.inverse_factor[column]) * self.fit.dispersion**0.5
        furthest = _FURTHEST * step
        if is_separated := self.fit.blueprint.layout.names[column] in self.fit.separated:
            values = self.frame.design.times(np.eye(1, len(self.centre), column)[0])
            furthest = abs(estimate) + _EXTREME / np.median(np.abs(values[values != 0]))
            step = abs(estimate) or furthest / _EXTREME
        # How the other coefficients follow this one, and the directions left to them.
        own_row = self.root[column]
        tangent = self.root @ own_row / (own_row @ own_row)
        basis = _orthogonal_to(self.root, own_row)
        low, high = (
            np.inf
            if is_separated and sign * estimate > 0
            else self._distance_to_limit(column, sign * tangent, basis, (cutoff, step, furthest))
            for sign in (-1, 1)
        )
        return estimate - low, estimate + high

    def _distance_to_limit(
        self, column: int, direction: Floats, basis: Floats, search: tuple[float, float, float]
    ) -> float:
        """How far the coefficient can go along a direction that moves it by one, up or down."""
        latest, tangent = self.centre, direction / direction[column]

        def signed_root(distance: float) -> float:
            """The root of the rise in scaled deviance, which is nearly linear in the distance."""
            nonlocal latest
            value = self.centre[column] + direction[column] * distance
            start = latest + (value - latest[column]) * tangent
            if not self.fit.is_regular:
                # Far out, the boundary between the classes matters, and scaling keeps it in place.
                scaled = [b * (value / b[column]) for b in (self.centre, latest) if b[column]]
                start = min(start, value * tangent, *scaled, key=self._deviance_at)
            found = self._minimum(start, basis)
            deviance = found.deviance
            if found.converged:
                latest = found.position
            else:
                deviance = min(deviance, self._deviance_by_irls(column, value))
            return float(np.sqrt(max(deviance - self.least, 0) / self.fit.dispersion))

        distance = _secant_root(signed_root, *search)
        return np.nan if self._is_at_edge(latest) else distance


def _orthogonal_to(basis: Floats, own_row: Floats) -> Floats:
    """The basis with no part along one direction, by a Householder reflection."""
    normal = own_row / np.abs(own_row).max()
    normal[0] += np.copysign(np.linalg.norm(normal), normal[0])
    return basis[:, 1:] - np.outer(basis @ normal, 2 * normal[1:] / (normal @ normal))


def _secant_root(
    signed_root: Callable[[float], float], cutoff: float, step: float, furthest: float
) -> float:
    """Where a function that rises from zero at zero reaches the cutoff; NaN if it jumps past."""
    below, above = 0.0, np.inf
    last, last_root, trial = 0.0, 0.0, step
    for _ in range(_MOST_TRIALS):
        reached = signed_root(trial)
        below, above = (trial, above) if reached < cutoff else (below, trial)
        if below >= furthest:
            return np.inf
        slope = (reached - last_root) / (trial - last)
        guess = trial + (cutoff - reached) / slope if 0 < slope < np.inf else np.nan
        if abs(reached - cutoff) < _ACCURACY:
            return trial if np.isnan(guess) else guess
        if above - below < 1e-9 * below:
            break
        if not below < guess < min(above, 3 * below or np.inf):
            guess = min(2 * below, furthest) if above == np.inf else (below + above) / 2
        last, last_root, trial = trial, reached, guess
    return np.nan
