"""Smoothing parameters for a quadratic model of the deviance, by Newton's method on REML (Wood
2011) or on GCV and its form for a known scale, UBRE (Craven and Wahba 1979; Wood 2008).

Nothing here sees a row. All derivatives are by the logarithms of the smoothing parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.runtime.arrays import Floats
from betahat.runtime.linalg import lapack
from betahat.runtime.threads import check_cancelled

_MOST_STEPS, _MOST_HALVINGS, _LONGEST_STEP = 200, 12, 4.0
# In units of log-likelihood.
_FLAT, _ROUNDING = 1e-5, 1e-10
# Of the sum of squares that the deviance is a remainder of.
_LEAST_DEVIANCE = 1e-14


@dataclass(frozen=True, eq=False)
class Taylor:
    """A value with its gradient and Hessian."""

    value: float
    gradient: Floats
    hessian: Floats

    def __add__(self, other: "Taylor") -> "Taylor":
        return Taylor(
            self.value + other.value, self.gradient + other.gradient, self.hessian + other.hessian
        )

    def times(self, factor: float, plus: float = 0.0) -> "Taylor":
        return Taylor(factor * self.value + plus, factor * self.gradient, factor * self.hessian)

    def log(self) -> "Taylor":
        relative = self.gradient / self.value
        hessian = self.hessian / self.value - np.outer(relative, relative)
        return Taylor(np.log(self.value), relative, hessian)


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The deviance near some coefficients: `deviance - 2 step'score + step'curvature step`."""

    coefficients: Floats
    deviance: float
    score: Floats
    curvature: Floats
    # The expected curvature. It is the same array under a canonical link.
    information: Floats
    # The gradient, by the coefficients, of the criterion's determinant or trace. It is there
    # because the weights move with the coefficients.
    weight_effect: Floats
    # A row for each penalty.
    diagonals: Floats
    # The number of observations; None if the scale is known.
    count: float | None


def inverse_root(gram: Floats, penalty: Floats) -> Floats:
    """Upper triangular; times its transpose, the inverse of the penalised matrix."""
    factor, failed = lapack.dpotrf(gram + np.diag(penalty))
    if failed:
        raise np.linalg.LinAlgError
    return lapack.dtrtri(factor, overwrite_c=True)[0] if len(factor) else factor


class PenalizedFit:
    """The working model's solution at some smoothing parameters."""

    def __init__(self, model: WorkingModel, log_smoothing: Floats) -> None:
        self.model, self.log_smoothing = model, log_smoothing
        self.penalties = np.exp(log_smoothing)[:, None] * model.diagonals
        self.penalty = self.penalties.sum(axis=0)
        self.root = inverse_root(model.curvature, self.penalty)
        self.inverse = self.root @ self.root.T
        gradient = model.score - self.penalty * model.coefficients
        whitened = gradient @ self.root
        self.step = self.root @ whitened
        # By how much the step lowers the penalised deviance.
        self.gain = float(whitened @ whitened)
        self.coefficients = model.coefficients + self.step
        change = self.step @ (model.curvature @ self.step - 2 * model.score)
        self.deviance = max(model.deviance + change, _LEAST_DEVIANCE * model.deviance, 1e-300)
        self.penalized_deviance = float(self.deviance + self.penalty @ self.coefficients**2)
        # The coefficients' derivatives, as a column for each smoothing parameter.
        self.jacobian = -self.inverse @ (self.penalties * self.coefficients).T

    @property
    def residual_count(self) -> float:
        """The observations that REML has for the scale."""
        return max((self.model.count or 0) - int(np.count_nonzero(self.penalty == 0)), 1)

    @property
    def scale(self) -> float:
        return 1.0 if self.model.count is None else self.penalized_deviance / self.residual_count

    @cached_property
    def expected_inverse(self) -> Floats:
        if self.model.information is self.model.curvature:
            return self.inverse
        root = inverse_root(self.model.information, self.penalty)
        return root @ root.T

    @property
    def edf(self) -> float:
        return float(len(self.penalty) - self.expected_inverse.diagonal() @ self.penalty)

    def _linear(self, weights: Floats) -> Taylor:
        """The product of fixed weights with the step."""
        gradient = weights @ self.jacobian
        half = (self.penalties * (self.inverse @ weights)) @ self.jacobian
        return Taylor(float(weights @ self.step), gradient, np.diag(gradient) - half - half.T)

    def _determinants(self) -> Taylor:
        """The log determinant of the penalised curvature, less that of the penalty."""
        is_penalized, own = self.penalty > 0, self.penalties
        shares = own[:, is_penalized] / self.penalty[is_penalized]
        value = -2 * np.log(self.root.diagonal()).sum() - np.log(self.penalty[is_penalized]).sum()
        gradient = own @ self.inverse.diagonal() - shares.sum(axis=1)
        hessian = np.diag(gradient) - own @ self.inverse**2 @ own.T + shares @ shares.T
        return Taylor(value, gradient, hessian)

    def reml(self) -> Taylor:
        """Minus the log of the restricted likelihood, up to a constant, at the best scale."""
        gradient = self.penalties @ self.coefficients**2
        hessian = np.diag(gradient) + 2 * (self.penalties * self.coefficients) @ self.jacobian
        misfit = Taylor(self.penalized_deviance, gradient, hessian)
        if self.model.count is not None:
            misfit = misfit.log().times(self.residual_count)
        return (misfit + self._determinants() + self._linear(self.model.weight_effect)).times(0.5)

    def gcv(self) -> Taylor:
        """In the units of a log-likelihood."""
        linear = self._linear(-2 * self.penalty * self.coefficients)
        curved = 2 * self.jacobian.T @ self.model.curvature @ self.jacobian
        deviance = Taylor(self.deviance, linear.gradient, linear.hessian + curved)
        inverse, own = self.expected_inverse, self.penalties
        influence = inverse @ self.model.information
        spread = influence @ inverse
        gradient = -own @ spread.diagonal()
        hessian = np.diag(gradient) + 2 * own @ (inverse * spread) @ own.T
        edf = Taylor(influence.trace(), gradient, hessian) + self._linear(self.model.weight_effect)
        if (count := self.model.count) is None:
            return deviance.times(0.5) + edf
        return (deviance.log().times(0.5) + edf.times(-1, count + _ROUNDING).log().times(-1)).times(
            count
        )


Criterion = Callable[[PenalizedFit], Taylor]


def minimize(criterion: Criterion, fit: PenalizedFit, low: Floats, high: Floats) -> PenalizedFit:
    """From `fit`, within bounds on the logarithms of the smoothing parameters."""
    score = criterion(fit)
    for _ in range(_MOST_STEPS):
        check_cancelled()
        step = _newton_step(score, fit.log_smoothing, low, high)
        if not step.any():
            break
        for halving in range(_MOST_HALVINGS):
            try:
                moved = (fit.log_smoothing + step / 2**halving).clip(low, high)
                trial = PenalizedFit(fit.model, moved)
            except np.linalg.LinAlgError:
                continue
            if (trial_score := criterion(trial)).value <= score.value + 1e-14 * abs(score.value):
                break
        else:
            break
        fit, score = trial, trial_score
    return fit


def _newton_step(score: Taylor, at: Floats, low: Floats, high: Floats) -> Floats:
    """The criterion flattens towards both ends. Where it is flat and convex, nothing is left to
    gain; where it is flat and concave, the minimum lies inwards."""
    gradient, step = score.gradient, np.zeros(len(at))
    is_free = np.where(gradient > 0, at > low, at < high) & (np.abs(gradient) > _ROUNDING)
    curvatures = score.hessian.diagonal()
    is_done = (np.abs(gradient) < _FLAT) & (curvatures >= 0)
    if (is_done | ~is_free).all():
        return step
    is_free &= ~is_done | (curvatures > 10 * _FLAT)
    values, vectors = np.linalg.eigh(score.hessian[np.ix_(is_free, is_free)])
    step[is_free] = -vectors @ (gradient[is_free] @ vectors / np.maximum(np.abs(values), _ROUNDING))
    return step * min(1, _LONGEST_STEP / np.abs(step).max())


def uncertainty_edf(fit: PenalizedFit) -> float:
    """The degrees of freedom that estimating the smoothing parameters by REML adds (Wood, Pya and
    Säfken 2016, section 4): through the coefficients, and through their covariance's root."""
    values, vectors = np.linalg.eigh(fit.reml().hessian)
    values, information = values.clip(0), fit.model.information
    moves = fit.jacobian @ vectors[:, values > 0] / np.sqrt(values[values > 0])
    added = float(np.vdot(moves, information @ moves)) / fit.scale
    # A weak prior keeps the variance of a parameter at infinity finite.
    for direction in (vectors / np.sqrt(values + 0.1)).T @ fit.penalties:
        whitened = fit.root.T @ (direction[:, None] * fit.root)
        change = fit.root @ (np.triu(whitened) - np.diag(whitened.diagonal() / 2))
        added += float(np.vdot(change, information @ change))
    return added
