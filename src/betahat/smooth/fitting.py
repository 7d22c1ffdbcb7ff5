"""Penalised IRLS, with the smoothing parameters chosen anew for the working model of each step.

That alone is performance iteration (Gu 1992). Near the end, the working model takes the observed
curvature and the way that its weights move with the coefficients. Its fixed point is then that of
Wood's (2011) nested iteration on the Laplace approximation, at one pass over the rows a step.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.formula.frame import spread_rows
from betahat.numerics.step_halving import descend
from betahat.regression.families import Family, Gaussian, NegativeBinomial
from betahat.regression.irls import STILL_MOVING, working_problem
from betahat.regression.least_squares import solve
from betahat.regression.rows import Rows
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.smooth.criteria import PenalizedFit, WorkingModel, minimize
from betahat.smooth.working_sums import THETA_DIFFERENCE, Method, Refinement, Sums, working_sums

_ALIASING_TOLERANCE = 1e-6
_MOST_ITERATIONS, _MOST_PLAIN_ITERATIONS = 200, 8
# What a step gains for each row, over the scale. Below the first, the working model is made exact,
# and the second ends the iteration.
_NEAR, _TOLERANCE = 1e-4, 3e-9
# How far the log of a smoothing parameter may move from its start.
_REACH = 25.0
# A deviance below this share of the one before it has lost too many digits to be final.
_CANCELLATION = 1e-5
_THETA_RANGE = (1e-4, 1e7)


class AdditiveIterate(NamedTuple):
    coefficients: Floats
    # The penalised deviance.
    objective: float
    sums: Sums


@dataclass(frozen=True, eq=False)
class AdditiveEstimate:
    """Vectors are for the design itself, with zeros where aliased."""

    coefficients: Floats
    last_step: Floats
    # The columns by which that step still moved the linear predictor.
    moving: Ints
    # Over the kept columns of the shifted design.
    solution: PenalizedFit
    family: Family
    method: Method
    iterations: int
    converged: bool


class AdditiveIRLS:
    """A negative binomial family with an infinite theta has it estimated."""

    def __init__(
        self, rows: Rows, nobs: int, family: Family, diagonals: Floats, method: Method
    ) -> None:
        self.rows, self.nobs, self.method = rows, nobs, method
        self.estimates_theta = family.theta == np.inf
        self.family = NegativeBinomial(family.link, 1.0) if self.estimates_theta else family
        self.is_least_squares = isinstance(family, Gaussian) and family.link.name == "identity"
        self.first = Sums(*rows.total(partial(working_sums, self.family, None, None)))
        self.start = _balanced_smoothing(self.first.gram.diagonal()[:-1], diagonals)
        first_solution = solve(
            rows,
            partial(working_problem, self.family, None),
            _ALIASING_TOLERANCE,
            gram=self.first.gram,
            penalty=np.exp(self.start) @ diagonals,
        )
        self.kept, self.null_direction = first_solution.kept, first_solution.null_direction
        self.diagonals = diagonals[:, self.kept]
        self.refinement: Refinement | None = None

    def fit(self) -> AdditiveEstimate:
        criterion = PenalizedFit.reml if self.method == "REML" else PenalizedFit.gcv
        # The first working response is regressed from zero.
        first = self.first._replace(deviance=self.first.gram[-1, -1])
        point = AdditiveIterate(np.zeros(len(self.kept)), np.inf, first)
        log_smoothing, last_move, damping = self.start, np.zeros(len(self.start)), 1.0
        for iteration in range(1, _MOST_ITERATIONS + 1):
            fit = self._solved(point, log_smoothing)
            fit = minimize(criterion, fit, self.start - _REACH, self.start + _REACH)
            theta_step, theta_gain = self._theta_step(point.sums)
            if self._is_final(fit, iteration) and theta_gain < _TOLERANCE * self.nobs:
                return self._estimate(fit, fit.coefficients, iteration, converged=True)
            # Steps that go back and forth are shortened until they stop.
            move = fit.log_smoothing - log_smoothing
            is_reversal = self.refinement and move @ last_move < -0.5 * last_move @ last_move
            if (damping := damping / 2 if is_reversal else min(1.0, damping * 1.2)) < 1:
                fit = self._solved(point, log_smoothing + damping * move)
            log_smoothing, last_move = fit.log_smoothing, move
            if self.refinement or self._is_near(fit, iteration):
                self.refinement = self._refinement(fit)
            point = self._next(point, fit, theta_step)
        if self.family.has_edge:
            raise out_of_range(self.family)
        return self._estimate(fit, point.coefficients, _MOST_ITERATIONS, converged=False)

    def _estimate(
        self, fit: PenalizedFit, coefficients: Floats, iterations: int, *, converged: bool
    ) -> AdditiveEstimate:
        step = self._padded(fit.step)
        sizes = np.abs(step) * np.sqrt(self.first.gram.diagonal()[:-1] / self.nobs)
        final, step = self.rows.unshift(self._padded(coefficients)), self.rows.unshift(step)
        moving = np.flatnonzero(sizes >= min(STILL_MOVING, sizes.max()))
        return AdditiveEstimate(
            final, step, moving, fit, self.family, self.method, iterations, converged
        )

    def _is_near(self, fit: PenalizedFit, iteration: int) -> bool:
        is_near = fit.gain < _NEAR * self.nobs * fit.scale or iteration > _MOST_PLAIN_ITERATIONS
        return is_near and not self.is_least_squares

    def _is_final(self, fit: PenalizedFit, iteration: int) -> bool:
        if self.is_least_squares:
            return iteration > 2 or fit.deviance > _CANCELLATION * fit.model.deviance
        least = _TOLERANCE * self.nobs * fit.scale + 1e-20 * self.first.gram[-1, -1]
        return self.refinement is not None and bool(fit.gain < least)

    def _solved(self, point: AdditiveIterate, log_smoothing: Floats) -> PenalizedFit:
        sums, kept, square = point.sums, self.kept, np.ix_(self.kept, self.kept)
        information = sums.gram[square]
        model = WorkingModel(
            point.coefficients,
            float(sums.deviance),
            sums.gram[kept, -1],
            information + sums.excess[square] if np.ndim(sums.excess) else information,
            information,
            sums.weight_effect[kept] if np.ndim(sums.weight_effect) else np.zeros(len(kept)),
            self.diagonals,
            (sums.effective_count or self.nobs) if self.family.estimates_dispersion else None,
        )
        # Far from the solution, the observed curvature may not be positive.
        for each in (model, replace(model, curvature=information)):
            with suppress(np.linalg.LinAlgError):
                return PenalizedFit(each, log_smoothing)
        if self.family.has_edge:
            raise out_of_range(self.family)
        raise DataError(
            "The model cannot be fitted: its columns are collinear among the rows that carry "
            "weight, as when some responses are predicted perfectly. Use fewer terms or a lower k."
        )

    def _refinement(self, fit: PenalizedFit) -> Refinement:
        root = fit.root if self.method == "REML" else fit.expected_inverse * np.sqrt(fit.penalty)
        direction = self._padded(fit.inverse @ fit.model.weight_effect)
        return Refinement(
            self.method, self._padded(root), fit.scale, direction if self.estimates_theta else None
        )

    def _theta_step(self, sums: Sums) -> tuple[float, float]:
        """Newton's step in log theta, and what it gains."""
        if not np.ndim(sums.by_theta):
            return 0.0, 0.0
        assert isinstance(self.family, NegativeBinomial)
        below, middle, above = sums.by_theta
        slope = (above - below) / (2 * THETA_DIFFERENCE)
        curvature = (above + below - 2 * middle) / THETA_DIFFERENCE**2
        room = np.log(np.divide(_THETA_RANGE, self.family.theta))
        step = float(np.clip(-slope / max(curvature, abs(slope) / 2, 1e-300), *room))
        return step, abs(step * slope)

    def _next(
        self, point: AdditiveIterate, fit: PenalizedFit, theta_step: float
    ) -> AdditiveIterate:
        """The step to `fit`, halved until it lowers the penalised deviance."""
        evaluate = partial(self._evaluate, fit.penalty)
        if point.objective == np.inf:
            return self._first_in_range(evaluate(fit.coefficients), fit.penalty)
        start = point._replace(objective=point.sums.deviance + fit.penalty @ point.coefficients**2)
        with np.errstate(invalid="ignore"):
            path = descend(
                start, lambda _: fit.coefficients, evaluate, tolerance=1e-8, max_iterations=1
            )
        if theta_step and isinstance(self.family, NegativeBinomial):
            self.family = replace(self.family, theta=self.family.theta * np.exp(theta_step))
            return evaluate(path.last.coefficients)
        return path.last

    def _first_in_range(self, point: AdditiveIterate, penalty: Floats) -> AdditiveIterate:
        """Where the first step leaves the family's range, start from the first guesses' mean."""
        if point.objective == np.inf:
            constant = self.first.gram[0, -1] / self.first.gram[0, 0]
            point = self._evaluate(penalty, constant * np.eye(1, len(self.kept))[0])
        if point.objective == np.inf:
            raise out_of_range(self.family)
        return point

    def _evaluate(self, penalty: Floats, coefficients: Floats) -> AdditiveIterate:
        measure = partial(working_sums, self.family, self._padded(coefficients), self.refinement)
        sums = Sums(*self.rows.total(measure))
        return AdditiveIterate(coefficients, float(sums.deviance + penalty @ coefficients**2), sums)

    def _padded(self, values: Floats) -> Floats:
        return spread_rows(values, self.kept, self.rows.layout.width, 0)


def out_of_range(family: Family) -> DataError:
    return DataError(
        f"Under the {family.link.name} link, the best fit would put some means at the edge of "
        "their range, or past it. Use a link that cannot, such as the log or the logit."
    )


def _balanced_smoothing(squares: Floats, diagonals: Floats) -> Floats:
    """Where each penalty outweighs the data in about half of its columns."""
    counted = (diagonals > 0) & (squares > 0)
    ratios = np.divide(squares, diagonals, out=np.ones(diagonals.shape), where=counted)
    return np.log(ratios).sum(axis=1) / np.maximum(counted.sum(axis=1), 1)
