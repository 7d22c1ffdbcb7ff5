"""Intervals for a mixed model's standard deviations and correlations: by profile likelihood (Venzon
and Moolgavkar 1988), and by the parametric bootstrap."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, special

from betahat.formula.frame import Frame
from betahat.mixed.fit import MixedFit
from betahat.mixed.linear_deviance import LinearDeviance
from betahat.mixed.newton import principal_axes
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError, collect_warnings, counted, warn
from betahat.runtime.progress import progress
from betahat.runtime.seeds import generator
from betahat.runtime.threads import check_cancelled

_COMPLEX_STEP = 1e-30
_MOST_DOUBLINGS = 12
# Changes a root of the covariance, and the residual standard deviation, to meet a constraint.
Constraint = Callable[[Array, Any], tuple[Array, Any]]


def bootstrap_limits(fit: MixedFit, frame: Frame, level: float, repeats: int, seed: int) -> Floats:
    fixed, draws = fit._link(frame, random=False), []
    sd = np.sqrt(fit.random_covariance.diagonal())
    units = np.where(sd > 0, sd, 1)
    values, vectors = np.linalg.eigh(fit.random_covariance / units / units[:, None])
    # The symmetric root of the correlations, which is block diagonal as they are.
    root = sd[:, None] * (vectors * np.sqrt(values.clip(0))) @ vectors.T
    levels = [term.levels for term, _ in fit.components]
    with progress("Bootstrap", repeats) as advance, collect_warnings():
        for repeat in range(repeats):
            stream = generator(seed, "mixed bootstrap", repeat)
            normals = root @ stream.standard_normal((len(root), max(levels)))
            effects = np.concatenate(
                [normal[:size] for normal, size in zip(normals, levels, strict=True)]
            )
            try:
                drawn = fit.drawn_response(
                    frame, fixed + fit.random_predictor(frame, effects), stream
                )
                draws.append(fit.spec.fit_frame(replace(frame, response=drawn)).spreads)
            except DataError:
                if repeat + 1 - len(draws) > repeats / 2:
                    raise
            advance(1)
    if len(draws) < repeats:
        warn(f"{counted(repeats - len(draws), 'drawn response')} could not be fitted.")
    # A correlation beside a variance of zero could be anything.
    matrix, tail = np.array(draws), (1 - level) / 2
    low, high = (np.nan_to_num(matrix, nan=end) for end in (-1, 1))
    return np.array([np.quantile(low, tail, axis=0), np.quantile(high, 1 - tail, axis=0)])


def profile_limits(fit: MixedFit, frame: Frame, level: float) -> Floats:
    profile, best = _Profile(fit, frame), fit.by_maximum_likelihood(frame)
    size, estimates = len(fit.components), np.nan_to_num(best.spreads)
    constraints = [partial(_with_sd, at) for at in range(size)] + [
        _with_sigma
    ] * fit.estimates_dispersion
    units = np.append(profile.units, estimates[size : len(constraints)] / 8)
    critical, limits = special.ndtri((1 + level) / 2), []
    with progress("Profiling", len(estimates)) as advance, np.errstate(all="ignore"):
        for at, estimate in enumerate(estimates):
            if at < len(constraints):
                constraint, unit = constraints[at], max(units[at], estimate / 4)
                ends = estimate * 1e-3 * (at >= size), np.inf
            else:
                constraint = partial(_with_correlation, *fit.correlated[at - len(constraints)])
                ends, unit = (-1, 1), 0.4
            excess = partial(profile.excess, constraint, critical)
            limits.append([_crossing(excess, estimate, end, unit, critical) for end in ends])
            advance(1)
    return np.array(limits).T


def _crossing(
    excess: Callable[[float], float], estimate: float, end: float, unit: float, critical: float
) -> float:
    """Where the excess turns positive on the way from the estimate to an end; else that end."""
    inner, known = estimate, {estimate: -critical}
    for doubling in range(_MOST_DOUBLINGS):
        if inner == end:
            break
        outer = estimate + float(np.clip(end - estimate, -unit * 2**doubling, unit * 2**doubling))
        known[outer] = excess(outer)
        if known[outer] > 0:
            return float(
                optimize.brentq(lambda x: known.get(x) or excess(x), inner, outer, xtol=1e-6 * unit)
            )
        inner = end if abs(outer - end) < 1e-9 * unit else outer
    return end


class _Profile:
    """The deviance by ML, least under a constraint.

    Its coordinates are a change to Λ, the model's other parameters and, for a linear model, the log
    of the residual standard deviation. Those of the gamma end with the log of its dispersion.
    """

    def __init__(self, fit: MixedFit, frame: Frame) -> None:
        self.model, found = fit.minimised(frame)
        self.design, self.best = self.model.design, found.point
        self.is_linear = isinstance(self.model, LinearDeviance)
        self.estimates_dispersion = fit.estimates_dispersion
        self.places = np.nonzero(np.equal.outer(self.design.owners, self.design.owners))
        # Away from zero, where the deviance has no slope in Λ.
        self.origin = self.best.axes * np.maximum(self.best.lengths, 0.3)
        self.inverse_rescaling = np.linalg.inv(self.design.rescaling)
        scale = self.best.state.dispersion**0.5 if self.is_linear else 1.0
        self.units = scale * np.linalg.norm(self.design.rescaling, axis=1) / 2
        others = [np.log(scale)] if self.is_linear else self.best.others
        self.start = np.append(np.eye(len(self.origin))[self.places], others)

    def excess(self, constraint: Callable[..., Any], critical: float, value: float) -> float:
        """The root of the likelihood ratio statistic, less its critical value."""
        objective = partial(self._deviance, partial(constraint, value))
        least = optimize.minimize(objective, self.start, jac=True, options={"gtol": 1e-4}).fun
        return float(np.sqrt(np.clip(least - self.best.state.deviance, 0, 1e4)) - critical)

    def _constrained(self, constraint: Constraint, coordinates: Array) -> tuple[Array, Array]:
        """Λ's root and the other parameters. The coordinates may be complex."""
        change, count = np.zeros(self.origin.shape, coordinates.dtype), len(self.places[0])
        change[self.places], others = coordinates[:count], coordinates[count:].copy()
        power = 1 if self.is_linear else 2
        sigma = np.exp(others[-1] / power) if self.estimates_dispersion else 1.0
        root = self.design.rescaling @ self.origin @ change * (sigma if self.is_linear else 1)
        root, sigma = constraint(root, sigma)
        if self.estimates_dispersion:
            others[-1] = power * np.log(sigma)
        return self.inverse_rescaling @ root / (sigma if self.is_linear else 1), others

    def _deviance(self, constraint: Constraint, coordinates: Floats) -> tuple[float, Floats]:
        check_cancelled()
        root, others = self._constrained(constraint, coordinates)
        if not np.isfinite(root).all():
            return np.inf, coordinates
        axes, lengths = principal_axes(root, self.design.blocks)
        state = self.model(axes * lengths, others, self.best.state)
        if not np.isfinite(deviance := state.deviance):
            return np.inf, coordinates
        ratio, by_others = 1.0, state.gradient
        if self.is_linear:  # Undo the profiling of the residual variance.
            ratio, rows = state.dispersion * np.exp(-2 * others[0]), self.model.df
            deviance = deviance + rows * (ratio - 1 - np.log(ratio))
            by_others = [2 * rows * (1 - ratio)]
        inverse = axes / lengths
        by_root = 2 * inverse @ (state.expected - ratio * state.observed) @ inverse.T @ root
        steps = coordinates + 1j * _COMPLEX_STEP * np.eye(len(coordinates))
        moves = (self._constrained(constraint, step) for step in steps)
        slopes = [np.vdot(by_root, moved.imag) + rest.imag @ by_others for moved, rest in moves]
        return deviance, np.array(slopes) / _COMPLEX_STEP


def _length(vector: Array) -> Any:
    """Analytic, as a complex step needs."""
    return np.sqrt(vector @ vector)


def _with_sd(at: int, value: float, root: Array, sigma: Any) -> tuple[Array, Any]:
    root[at] *= value / _length(root[at])
    return root, sigma


def _with_sigma(value: float, root: Array, sigma: Any) -> tuple[Array, Any]:
    return root, value


def _with_correlation(a: int, b: int, value: float, root: Array, sigma: Any) -> tuple[Array, Any]:
    along = root[a] / _length(root[a])
    across = root[b] - (root[b] @ along) * along
    root[b] = _length(root[b]) * (value * along + (1 - value**2) ** 0.5 * across / _length(across))
    return root, sigma
