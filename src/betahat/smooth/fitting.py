"""Penalised IRLS, with the smoothing parameters chosen anew for the working model of each step.

That alone is performance iteration (Gu 1992). Near the end, the working model takes the observed
curvature and the way that its weights move with the coefficients. Its fixed point is then that of
Wood's (2011) nested iteration on the Laplace approximation, at one pass over the rows a step.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from betahat.formula.quadratic_forms import quadratic_forms
from betahat.numerics.step_halving import descend
from betahat.regression.families import Family, Gamma, Gaussian, NegativeBinomial
from betahat.regression.irls import working_response, working_weights
from betahat.regression.least_squares import solve
from betahat.regression.rows import Batch, Rows
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.smooth.criteria import PenalizedFit, WorkingModel, minimize

Method: TypeAlias = Literal["REML", "GCV"]

_ALIASING_TOLERANCE = 1e-6
_MOST_ITERATIONS = 200
# What a step gains for each row, over the scale. Below the first, the working model is made exact,
# and the second ends the iteration.
_NEAR, _TOLERANCE = 1e-4, 3e-9
# How far the log of a smoothing parameter may move from its start.
_REACH = 25.0
# A deviance below this share of the one before it has lost too many digits to be final.
_CANCELLATION = 1e-5
_DIFFERENCE = 1e-3
_THETA_RANGE = (1e-4, 1e7)


class Sums(NamedTuple):
    """One pass. A sum that the pass had no need for is zero."""

    deviance: float
    # X'WX under the expected weights, with the working response as a last column.
    gram: Any = 0.0
    # The observed curvature less the expected.
    excess: Any = 0.0
    weight_effect: Any = 0.0
    # For the gamma family's scale; see `_gamma_count`.
    effective_count: float = 0.0
    # REML as a function of log theta, at three points about the present one.
    by_theta: Any = 0.0


class Point(NamedTuple):
    coefficients: Floats
    # The penalised deviance.
    objective: float
    sums: Sums


@dataclass(frozen=True, eq=False)
class Refinement:
    """What a pass needs of the latest fit to make the working model exact."""

    method: Method
    # The criterion moves with a row's weight by the squared length of its product with this.
    root: Floats
    scale: float
    # Where theta is estimated: the inverse curvature times the weight effect.
    theta_direction: Floats | None


def _differences(family: Family, predictor: Floats) -> Any:
    """The steps for numerical derivatives, which must not cross zero under a power link."""
    is_power = family.link.name in ("identity", "inverse", "1/mu^2", "sqrt")
    return _DIFFERENCE * np.abs(predictor) if is_power else _DIFFERENCE


def _observed_weights(family: Family, batch: Batch, predictor: Floats) -> tuple[Floats, Floats]:
    """Half the deviance's second and third derivatives by each row's linear predictor."""
    step = _differences(family, predictor)
    below, middle, above = (
        family.scores(batch, family.link.inverse(predictor + side * step)) for side in (-1, 0, 1)
    )
    return (below - above) / (2 * step), (2 * middle - below - above) / step**2


def _weight_slopes(family: Family, batch: Batch, predictor: Floats) -> Floats:
    step = _differences(family, predictor)
    below, above = (family.link.inverse(predictor + side * step) for side in (-1, 1))
    change = working_weights(family, batch, above) - working_weights(family, batch, below)
    return change / (2 * step)


def _is_canonical(family: Family) -> bool:
    return family.link.name == family.links[0] and not isinstance(family, NegativeBinomial)


def _working_problem(family: Family, batch: Batch) -> tuple[Floats, Floats]:
    predictor = family.predictor(None, batch)
    return working_response(family, batch, predictor, family.link.inverse(predictor), True)


def _sums(
    family: Family, coefficients: Floats | None, refinement: Refinement | None, batch: Batch
) -> Sums:
    with np.errstate(all="ignore"):
        predictor, design = family.predictor(coefficients, batch), batch.design
        means = family.link.inverse(predictor)
        weights, response = working_response(family, batch, predictor, means, coefficients is None)
        sums = Sums(family.deviance(batch, means), design.gram(weights, response))
        if refinement is None:
            return sums
        if not _is_canonical(family):
            observed, slopes = map(np.nan_to_num, _observed_weights(family, batch, predictor))
            excess = observed - weights
            sums = sums._replace(
                excess=design.gram(excess.clip(0)) - design.gram((-excess).clip(0))
            )
        if _is_canonical(family) or refinement.method == "GCV":
            slopes = np.nan_to_num(_weight_slopes(family, batch, predictor))
        forms = quadratic_forms(design, refinement.root)
        sums = sums._replace(weight_effect=design.cross(slopes * forms))
        if isinstance(family, Gamma) and refinement.method == "REML":
            sums = sums._replace(effective_count=_gamma_count(batch, refinement.scale))
        if refinement.theta_direction is not None:
            moves = design.times(refinement.theta_direction)
            sums = sums._replace(by_theta=_by_theta(family, batch, predictor, forms, moves))
        return sums


def _gamma_count(batch: Batch, scale: float) -> float:
    """The number of Gaussian rows whose likelihood has the same slope in the scale."""
    shapes = (np.ones(1) if batch.weights is None else batch.weights[batch.weights > 0]) / scale
    each = 2 * shapes * (np.log(shapes) - special.digamma(shapes))
    return float(each.sum()) * (len(batch.y) if batch.weights is None else 1)


def _by_theta(
    family: Family, batch: Batch, predictor: Floats, forms: Floats, moves: Floats
) -> Floats:
    assert isinstance(family, NegativeBinomial)
    means, values = family.link.inverse(predictor), []
    for side in (-1, 0, 1):
        near = replace(family, theta=family.theta * np.exp(side * 10 * _DIFFERENCE))
        determinant = forms @ _observed_weights(near, batch, predictor)[0]
        determinant += moves @ near.scores(batch, means)
        misfit = near.deviance(batch, means) - 2 * near.saturated_log_lik(batch, 1.0)
        values.append((misfit + determinant) / 2)
    return np.array(values)


@dataclass(frozen=True, eq=False)
class Estimate:
    # Over the kept columns of the shifted design.
    fit: PenalizedFit
    kept: Ints
    null_direction: Floats | None
    family: Family
    iterations: int
    converged: bool


class PenalizedIRLS:
    def __init__(
        self, rows: Rows, nobs: int, family: Family, diagonals: Floats, method: Method
    ) -> None:
        """A negative binomial family with an infinite theta has it estimated."""
        self.rows, self.nobs, self.method = rows, nobs, method
        self.estimates_theta = isinstance(family, NegativeBinomial) and family.theta == np.inf
        self.family = NegativeBinomial(family.link, 1.0) if self.estimates_theta else family
        self.is_least_squares = isinstance(family, Gaussian) and family.link.name == "identity"
        self.first = Sums(*rows.total(partial(_sums, self.family, None, None)))
        self.start = _balanced_smoothing(self.first.gram.diagonal()[:-1], diagonals)
        self.rank = solve(
            rows,
            partial(_working_problem, self.family),
            _ALIASING_TOLERANCE,
            gram=self.first.gram,
            penalty=np.exp(self.start) @ diagonals,
        )
        self.kept = self.rank.kept
        self.diagonals = diagonals[:, self.kept]
        self.refinement: Refinement | None = None

    def fit(self) -> Estimate:
        criterion = PenalizedFit.reml if self.method == "REML" else PenalizedFit.gcv
        # The first working response is regressed from zero.
        first = self.first._replace(deviance=self.first.gram[-1, -1])
        point = Point(np.zeros(len(self.kept)), np.inf, first)
        log_smoothing, last_move, damping = self.start, np.zeros(len(self.start)), 1.0
        for iteration in range(1, _MOST_ITERATIONS + 1):
            current = self._solved(point, log_smoothing)
            with np.errstate(invalid="ignore"):
                fit = minimize(criterion, current, self.start - _REACH, self.start + _REACH)
            theta_step, theta_gain = self._theta_step(point.sums)
            if converged := self._is_final(fit, iteration) and theta_gain < _TOLERANCE * self.nobs:
                break
            # Steps that go back and forth are shortened until they stop.
            move = fit.log_smoothing - log_smoothing
            is_reversal = (
                self.refinement is not None and move @ last_move < -0.5 * last_move @ last_move
            )
            damping = damping / 2 if is_reversal else min(1.0, damping * 1.2)
            if damping < 1:
                fit = self._solved(point, log_smoothing + damping * move)
            log_smoothing, last_move = fit.log_smoothing, move
            if not self.is_least_squares and (
                self.refinement or fit.gain < _NEAR * self.nobs * fit.scale or iteration > 8
            ):
                self.refinement = self._refinement(fit)
            point = self._next(point, fit, theta_step)
        null_direction = self.rank.null_direction
        return Estimate(fit, self.kept, null_direction, self.family, iteration, converged)

    def _is_final(self, fit: PenalizedFit, iteration: int) -> bool:
        if self.is_least_squares:
            return iteration > 2 or fit.deviance > _CANCELLATION * fit.model.deviance
        rounding = 1e-20 * self.first.gram[-1, -1]
        return (
            self.refinement is not None and fit.gain < _TOLERANCE * self.nobs * fit.scale + rounding
        )

    def _solved(self, point: Point, log_smoothing: Floats) -> PenalizedFit:
        sums, kept = point.sums, self.kept
        information, square = sums.gram[np.ix_(kept, kept)], np.ix_(kept, kept)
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
            try:
                return PenalizedFit(each, log_smoothing)
            except np.linalg.LinAlgError:
                continue
        raise DataError(
            "The model cannot be fitted: its columns are collinear among the rows that carry "
            "weight, as when some responses are predicted perfectly. Use fewer terms or a lower k."
        )

    def _refinement(self, fit: PenalizedFit) -> Refinement:
        root = fit.root if self.method == "REML" else fit.expected_inverse * np.sqrt(fit.penalty)
        direction = self.padded(fit.inverse @ fit.model.weight_effect)
        return Refinement(
            self.method, self.padded(root), fit.scale, direction if self.estimates_theta else None
        )

    def _theta_step(self, sums: Sums) -> tuple[float, float]:
        """Newton's step in log theta, and what it gains."""
        if not np.ndim(sums.by_theta):
            return 0.0, 0.0
        assert isinstance(self.family, NegativeBinomial)
        below, middle, above = sums.by_theta
        slope = (above - below) / (20 * _DIFFERENCE)
        curvature = (above + below - 2 * middle) / (10 * _DIFFERENCE) ** 2
        room = np.log(np.divide(_THETA_RANGE, self.family.theta))
        step = float(np.clip(-slope / max(curvature, abs(slope) / 2, 1e-300), *room))
        return step, abs(step * slope)

    def _next(self, point: Point, fit: PenalizedFit, theta_step: float) -> Point:
        """The step to `fit`, halved until it lowers the penalised deviance."""
        objective = point.objective
        if objective < np.inf:
            objective = point.sums.deviance + fit.penalty @ point.coefficients**2
        evaluate = partial(self._evaluate, fit.penalty)
        start = point._replace(objective=objective)
        point = descend(
            start, lambda _: fit.coefficients, evaluate, tolerance=1e-8, max_iterations=1
        ).last
        if point.objective == np.inf:
            point = evaluate(self._constant_start())
        if point.objective == np.inf:
            raise DataError(
                "No coefficients were found that keep the means in range under the "
                f"{self.family.link.name} link. Use a log link."
            )
        if theta_step and isinstance(self.family, NegativeBinomial):
            self.family = replace(self.family, theta=self.family.theta * np.exp(theta_step))
            return evaluate(point.coefficients)
        return point

    def _evaluate(self, penalty: Floats, coefficients: Floats) -> Point:
        measure = partial(_sums, self.family, self.padded(coefficients), self.refinement)
        sums = Sums(*self.rows.total(measure))
        return Point(coefficients, float(sums.deviance + penalty @ coefficients**2), sums)

    def _constant_start(self) -> Floats:
        """The first guesses' weighted mean, for when the first step leaves the family's range."""
        gram, coefficients = self.first.gram, np.zeros(len(self.kept))
        coefficients[0] = gram[0, -1] / gram[0, 0]
        return coefficients

    def padded(self, values: Floats) -> Floats:
        """With zeros for the aliased columns."""
        result = np.zeros((self.rows.layout.width, *values.shape[1:]))
        result[self.kept] = values
        return result


def _balanced_smoothing(squares: Floats, diagonals: Floats) -> Floats:
    """Where each penalty outweighs the data in about half of its columns."""
    ratios = (
        squares[(own > 0) & (squares > 0)] / own[(own > 0) & (squares > 0)] for own in diagonals
    )
    return np.array([np.log(each).mean() if len(each) else 0.0 for each in ratios])
