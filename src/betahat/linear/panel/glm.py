"""A generalised linear model with absorbed factors, by IRLS on the within transformation (Stammann
2018, "Fast and feasible estimation of generalized linear models with high-dimensional k-way fixed
effects").
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.core.display import Summary
from betahat.core.numbers import format_number
from betahat.core.training import Training
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.linear.glm import GLM, GeneralizedFit
from betahat.linear.panel.fit import PanelFit
from betahat.linear.panel.kernels import add_effects
from betahat.linear.panel.levels import AbsorbedLevels
from betahat.linear.panel.projection import TOLERANCE
from betahat.linear.panel.within import Within, regress, weighted_squares, without_intercept
from betahat.numerics.step_halving import Descent, descend
from betahat.regression.families import Family, NegativeBinomial
from betahat.regression.goodness import Goodness
from betahat.regression.irls import (
    SEPARATION_PROBES,
    STILL_MOVING,
    is_separating,
    working,
    working_response,
)
from betahat.regression.rows import Batch, Rows
from betahat.regression.theta import Theta, estimate_theta
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.threads import parallel_map, row_ranges

# Far from the minimum, a step need not be exact.
_ROUGH_PROJECTION, _ROUGH_CHANGE = 1e-4, 1e-5
_TASK_ROWS = 1 << 15
_THETA_ROUNDS, _THETA_TOLERANCE = 50, 1e-6


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PanelGLMFit(GeneralizedFit, PanelFit, tag="PanelGLMFit"):
    """What `glm` gives for `y ~ x | firm + year`.

    Examples:
        >>> bh.glm("incidence ~ period | herd", bh.dataset("cbpp"), family="poisson").absorbed
    """

    spec: GLM

    _documented = "pseudo_r_squared"

    @property
    def covariance(self) -> Floats:
        """With fixest's small-sample factor, where no estimated dispersion has one already."""
        is_adjusted = not self.family.estimates_dispersion and self.df_residual > 0
        return super().covariance * ((self.nobs - 1) / self.df_residual if is_adjusted else 1)

    @property
    def pseudo_r_squared(self) -> float:
        """McFadden's, against an intercept alone; NaN where the dispersion is estimated."""
        null_log_lik = self.log_lik - (self.null_deviance - self.deviance) / 2
        return np.nan if self.family.estimates_dispersion else 1 - self.log_lik / null_log_lik

    def glance(self) -> pl.DataFrame:
        return super().glance().with_columns(pseudo_r_squared=self.pseudo_r_squared)

    def summary(self) -> Summary:
        return Summary(
            self.heading(),
            self.coefficient_summary(),
            f"Dispersion of the {self.spec.family} family: {format_number(self.dispersion, 7)}",
            *self._deviance_lines(5),
            *self.problems(),
        )


class _WithinIterate(NamedTuple):
    # Those of the columns, and then the levels' effects.
    coefficients: Floats
    objective: float
    predictor: Floats
    weights: Floats
    residuals: Floats


class _WithinIRLS:
    def __init__(self, frame: Frame, batch: Batch, family: Family) -> None:
        self.batch, self.family, self.width = batch, family, frame.design.width
        self.tolerance, self.iterations = TOLERANCE, 1
        # Halfway to the overall mean, as in ppmlhdfe (Correia, Guimarães and Zylkin 2020).
        guesses = family.start(batch)
        predictor = family.link.forward((guesses + guesses.mean()) / 2)
        weights, response = working_response(
            family, batch, predictor, family.link.inverse(predictor), True
        )
        self.within = Within(frame, frame.design, response, weights, 0.0)
        self.solution = regress(self.columns, self.within.columns[-1], weights, self.within.bounds)
        self.kept = self.solution.kept

    @property
    def columns(self) -> Floats:
        return self.within.columns[:-1]

    def start(self) -> _WithinIterate:
        """The first step or, if that leaves the family's range, a constant."""
        assert self.within.indicators is not None
        point = self.evaluate(self._step())
        if point.objective == np.inf:
            flat, mean = np.zeros(len(point.coefficients)), self.family.start(self.batch).mean()
            flat[self.width :][self.within.indicators.largest] = self.family.link.forward(mean)
            point = self.evaluate(flat)
        if point.objective == np.inf:
            raise DataError("No coefficients were found that keep the means in range.")
        return point

    def predictor(self, coefficients: Floats, start: int, stop: int) -> Floats:
        """Of these rows, without the offset."""
        assert self.within.indicators is not None
        values = coefficients[: self.width] @ self.columns[:, start:stop]
        add_effects(self.within.indicators.codes, start, coefficients[self.width :], values)
        return values

    def evaluate(self, coefficients: Floats) -> _WithinIterate:
        predictor, weights, residuals = np.empty((3, len(self.batch.y)))
        # The columns have lost their own effects, so the levels take those on.
        shifted = coefficients.copy()
        shifted[self.width :] += coefficients[: self.width] @ self.within.effects[:-1]

        @np.errstate(all="ignore")
        def deviance(part: tuple[int, int]) -> float:
            batch, rows = self.batch.rows(*part), slice(*part)
            values = self.predictor(shifted, *part)
            predictor[rows] = values if batch.offset is None else values + batch.offset
            means = self.family.link.inverse(predictor[rows])
            weights[rows], residuals[rows] = working(self.family, batch, means)
            return float(self.family.deviance(batch, means))

        objective = sum(parallel_map(deviance, row_ranges(len(predictor), _TASK_ROWS)))
        return _WithinIterate(coefficients, objective, predictor, weights, residuals)

    def propose(self, point: _WithinIterate) -> Floats:
        within, self.iterations = self.within, self.iterations + 1
        within.columns[-1], within.effects[-1] = point.residuals, 0
        within.project(point.weights, self.tolerance)
        response = within.columns[-1]
        self.solution = regress(self.columns, response, point.weights, within.bounds, self.kept)
        return point.coefficients + self._step()

    def _step(self) -> Floats:
        slopes = self.solution.coefficients
        return np.append(slopes, self.within.effects_given(slopes))

    def minimise(self, point: _WithinIterate, epsilon: float, most: int) -> Descent[_WithinIterate]:
        for self.tolerance, change in ((_ROUGH_PROJECTION, _ROUGH_CHANGE), (TOLERANCE, epsilon)):
            path = descend(
                point, self.propose, self.evaluate, tolerance=change, max_iterations=most
            )
            point, most = path.last, max(most - path.iterations, 1)
        return path

    def separated(self, path: Descent[_WithinIterate], names: tuple[str, ...]) -> tuple[str, ...]:
        """What still drives some rows towards a mean that no finite predictor reaches."""
        before, after = path.previous, path.last
        for probe in range(SEPARATION_PROBES + 1):
            if probe:
                before, after = after, self.evaluate(self.propose(after))
            if not is_separating(self.family, self.batch, after.predictor - before.predictor).any():
                return ()
        steps = np.abs(after.coefficients - before.coefficients)[: self.width]
        moving = np.flatnonzero(steps * np.ptp(self.columns, axis=1) > STILL_MOVING)
        return tuple(names[at] for at in moving) or ("some absorbed effects",)

    def estimate_theta(
        self, path: Descent[_WithinIterate], spec: GLM
    ) -> tuple[Theta, Descent[_WithinIterate]]:
        """Alternate between theta at fixed means, and the means."""
        family = self.family
        assert isinstance(family, NegativeBinomial)
        for _ in range(_THETA_ROUNDS):
            theta = estimate_theta(
                Rows.of_batch(replace(self.batch, offset=path.last.predictor)), family
            )
            if np.isclose(theta.estimate, family.theta, _THETA_TOLERANCE, 0):
                return theta, path
            self.family = family = replace(family, theta=theta.estimate)
            path = self.minimise(self.evaluate(path.last.coefficients), spec.epsilon, spec.max_iter)
        return theta._replace(converged=False), path


def fit_panel_glm(spec: GLM, frame: Frame) -> PanelGLMFit:
    family = spec.response_family
    if family.has_edge or family.has_pole:
        raise OptionError(
            f"Factors cannot be absorbed under the {family.link.name} link of this family. "
            "Use its default link, or write them as terms."
        )
    boundary = family.boundary(frame.means()[0])
    levels, frame = AbsorbedLevels.informative(without_intercept(frame), boundary)
    batch = replace(Batch.of(frame), design=Design.of_columns([], frame.height))
    irls, theta = _WithinIRLS(frame, batch, family), None
    path = irls.minimise(irls.start(), spec.epsilon, spec.max_iter - 1)
    if isinstance(family, NegativeBinomial) and spec.theta is None:
        theta, path = irls.estimate_theta(path, spec)
    family, last, width, within = irls.family, path.last, irls.width, irls.within
    solution, iterations, weights = irls.solution, irls.iterations, path.previous.weights
    df = frame.height - levels.parameters - len(solution.kept)
    dispersion = weighted_squares(last.residuals, weights) / df if df > 0 else np.nan
    goodness = Goodness(Rows.of_batch(batch), family, intercept=True)
    separated = irls.separated(path, frame.blueprint.layout.names)
    return PanelGLMFit(
        spec=spec,
        training=Training.of(frame),
        coefficients=last.coefficients[:width],
        kept=solution.kept,
        **goodness.fields(last.objective, frame.height),
        dispersion=dispersion if family.estimates_dispersion else 1.0,
        separated=separated,
        levels=within.stated(levels, last.coefficients[width:]),
        triangle=solution.factor.triangle,
        centre=frame.design.cross(weights) / weights.sum(),
        absorbed_columns=within.absorbed,
        score_columns=irls.columns,
        score_multipliers=last.weights * last.residuals,
        iterations=iterations,
        converged=path.converged and (theta is None or theta.converged),
        theta=family.theta,
        theta_std_error=None if theta is None else theta.std_error,
    )
