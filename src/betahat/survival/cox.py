"""Cox's (1972) proportional hazards model, by Newton's method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.core.display import Summary
from betahat.core.fit import Training
from betahat.core.numbers import format_number
from betahat.core.spec import Capabilities, Model, fit_function
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.formula.levels import group
from betahat.inference.protocol import ParametricFit
from betahat.inference.sandwich import RowScores
from betahat.numerics.step_halving import descend
from betahat.numerics.triangular import ordered_cholesky
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import ConvergenceWarning, DataError, SeparationWarning, listing, warn
from betahat.runtime.records import require
from betahat.survival.partial_likelihood import PartialLikelihood, RiskSums

# Of a column's sum of squares about its mean.
_ALIASING_TOLERANCE = 1e-11
_TOLERANCE, _MOST_ITERATIONS = 1e-11, 50
# Of the linear predictor. After convergence, only an infinite estimate still moves it this much.
_STILL_MOVING = 0.01


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CoxFit(ParametricFit, tag="cox.fit"):
    """It predicts the hazard relative to a row with `centre` in its numeric columns."""

    centre: Floats
    inverse_information: Floats
    events: int

    @property
    def covariance(self) -> Floats:
        return self.inverse_information

    @property
    def link_name(self) -> str:
        return "log"

    @property
    def likelihood_columns(self) -> dict[str, Any]:
        bic = self.deviance + np.log(self.events) * self.parameters
        return super().likelihood_columns | {"bic": bic}

    def link_gradient(self, frame: Frame) -> Design:
        return frame.design.shifted(self.centre)

    def _mean(self, predictor: Floats) -> Floats:
        return np.exp(predictor.clip(-700, 700))

    def row_scores(self, frame: Frame) -> RowScores:
        likelihood = _likelihood(frame, self.centre)
        residuals = likelihood.score_residuals(likelihood.at(self.coefficients))
        return RowScores(
            Design.of_columns(list(residuals.T), frame.height), np.ones((1, frame.height))
        )

    def submodel_deviances(self, frame: Frame, subsets: Sequence[Ints]) -> list[float]:
        likelihood = _likelihood(frame, self.centre)
        return [_maximise(likelihood, columns)[0].objective for columns in subsets]

    def was_fitted_to(self, frame: Frame) -> bool:
        deviance = _likelihood(frame, self.centre).at(self.coefficients).objective
        return super().was_fitted_to(frame) and self.has_deviance(deviance)

    def glance(self) -> pl.DataFrame:
        own = {"null_deviance": self.null_deviance, "events": self.events}
        return pl.DataFrame(self.likelihood_columns | own)

    def summary(self) -> Summary:
        gain = format_number(self.null_deviance - self.deviance)
        test = f"Likelihood ratio test: {gain} on {self.parameters} df, from {self.events:,} events"
        return Summary(self.heading(), self.coefficient_summary(), test)

    def check(self) -> None:
        super().check()
        require(
            self.coefficients.ndim == 1 and self.centre.shape == self.coefficients.shape, "centre"
        )
        require(self.inverse_information.shape == (len(self.kept),) * 2, "covariance")
        require(self.classes is None and self.events > 0, "response")


@dataclass(frozen=True, kw_only=True, repr=False)
class Cox(Model[CoxFit], tag="cox"):
    """Proportional hazards for `Surv(time, status)`, as R's `coxph` with Efron's ties.

    Each level of `strata(g)` has a baseline hazard of its own.
    """

    capabilities = Capabilities(
        tasks=("survival",), parts=("strata",), intercept=False, offset=True, link=True
    )

    def fit_frame(self, frame: Frame) -> CoxFit:
        if not frame.y[:, 1].any():
            raise DataError("Every row is censored, so there is no event to learn from.")
        layout, centre = frame.blueprint.layout, np.zeros(frame.design.width)
        centre[layout.numeric_columns] = [column.mean() for column in frame.design.numeric]
        likelihood = _likelihood(frame, centre)
        null = likelihood.at(np.zeros(layout.width))
        squares = np.square(likelihood.x).sum(axis=0) * likelihood.is_event.mean()
        information = likelihood.score_and_information(null)[1]
        kept = ordered_cholesky(information, _ALIASING_TOLERANCE * squares)[1]
        best, inverse, step = _maximise(likelihood, kept)
        is_moving = np.abs(step) * np.ptp(likelihood.x, axis=0) > _STILL_MOVING
        if separated := tuple(np.array(layout.names, object)[is_moving]):
            warn(f"No finite estimate exists for {listing(separated)}.", SeparationWarning)
        return CoxFit(
            spec=self,
            training=Training.of(frame),
            coefficients=best.coefficients,
            kept=kept,
            log_lik=-best.objective / 2,
            deviance=best.objective,
            null_deviance=null.objective,
            separated=separated,
            centre=centre,
            inverse_information=inverse,
            events=int(likelihood.is_event.sum()),
        )


def _likelihood(frame: Frame, centre: Floats) -> PartialLikelihood:
    strata = [frame.predictors[part.group or 0] for part in frame.blueprint.parts]
    codes = group(*strata).codes if strata else np.zeros(frame.height, np.int32)
    offset = 0.0 if frame.offset is None else frame.offset - frame.offset.mean()
    return PartialLikelihood(frame.design.shifted(centre).to_array(), frame.y, offset, codes)


def _maximise(likelihood: PartialLikelihood, columns: Ints) -> tuple[RiskSums, Floats, Floats]:
    """Over these columns: the maximum, the inverse information there, and Newton's next step."""

    def newton(point: RiskSums) -> tuple[Floats, Floats]:
        (score, information), step = likelihood.score_and_information(point), np.zeros(width)
        inverse = np.asarray(np.linalg.inv(information[np.ix_(columns, columns)]), np.float64)
        step[columns] = inverse @ score[columns]
        return inverse, step

    width = likelihood.x.shape[1]
    found = descend(
        likelihood.at(np.zeros(width)),
        lambda point: point.coefficients + newton(point)[1],
        likelihood.at,
        tolerance=_TOLERANCE,
        max_iterations=_MOST_ITERATIONS,
    )
    if not found.converged:
        warn(f"The fit did not converge in {found.iterations} iterations.", ConvergenceWarning)
    return found.last, *newton(found.last)


cox = fit_function(Cox, "cox")
