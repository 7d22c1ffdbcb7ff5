"""The generalised linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import polars as pl

from betahat.core.display import Summary
from betahat.core.fit import PredictionType, Training
from betahat.core.numbers import format_number, format_numbers
from betahat.core.spec import Candidate, Capabilities, Model, fit_function, task_of
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.linear.families import Binomial, Family, FamilyName, family_named
from betahat.linear.irls import Scored, Scoring, deviance, linear_predictor, working
from betahat.linear.linear_fit import LinearFit
from betahat.linear.links import LinkName
from betahat.linear.response import read_family_response
from betahat.linear.rows import Batch, Rows
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import (
    ConvergenceWarning,
    OptionError,
    SeparationWarning,
    listing,
    warn,
)
from betahat.runtime.records import OpenShare, Range, require


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GLMFit(LinearFit):
    spec: "GLM"
    # The coefficients behind the weights of `r_factor`: as in R, those of the step before the last.
    # None if the first step was the last.
    weights_at: Floats | None
    iterations: int
    converged: bool
    # The coefficients that have no finite estimate.
    separated: tuple[str, ...] = ()

    @property
    def family(self) -> Family:
        return self.spec.response_family

    @property
    def parameters(self) -> int:
        return self.rank + self.family.extra_parameters

    @property
    def test_df(self) -> float:
        return self.df_residual if self.family.estimates_dispersion else np.inf

    @property
    def df_null(self) -> int:
        return self.nobs - self.blueprint.intercept

    @property
    def residuals(self) -> Floats:
        batch = Batch.of(self.training_frame())
        means = self.family.link.inverse(batch.predictor(self.coefficients))
        squares = batch.weighted(self.family.unit_deviance(batch.y, means))
        return np.copysign(np.sqrt(np.maximum(squares, 0)), self.family.difference(batch.y, means))

    def glance(self) -> pl.DataFrame:
        own = ("null_deviance", "df_null", "dispersion", "converged")
        return pl.DataFrame(self._common_glance() | {name: getattr(self, name) for name in own})

    def _default_type(self) -> PredictionType:
        return "response"

    def _mean(self, predictor: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.family.link.inverse(predictor).mean

    def _predict(self, frame: Frame) -> Floats:
        if self.classes is None:
            return super()._predict(frame)
        means = self.family.link.inverse(self._link(frame))
        return np.column_stack([means.complement, means.mean]).clip(0, 1)

    def _unscaled_noise(self, frame: Frame) -> float:
        raise OptionError("A glm has confidence intervals only. For prediction intervals, use lm.")

    def problems(self) -> list[str]:
        """What is wrong with the fit, in words."""
        if self.separated:
            return [
                f"Separation: no finite estimate exists for {listing(self.separated)}, as some "
                "responses are predicted perfectly. Those estimates and their p-values mean "
                "nothing; deviances still hold. Merge or drop such terms, or use glmnet."
            ]
        if not self.converged:
            return [
                f"The fit did not converge in {self.iterations} iterations. Its best means may lie "
                "at the edge of what the link allows; try the default link, or raise max_iter."
            ]
        return []

    def brief(self) -> Summary:
        return Summary(super().brief(), "", *self._deviance_lines(4), *self.problems())

    def summary(self) -> Summary:
        return Summary(
            self.heading(),
            self._residual_summary("Deviance Residuals:"),
            self._coefficient_summary(),
            f"(Dispersion parameter for {self.spec.family} family taken to be "
            f"{format_number(self.dispersion, 7)})",
            "",
            *self._deviance_lines(5),
            "",
            f"Number of Fisher Scoring iterations: {self.iterations}",
            *self.problems(),
        )

    def _deviance_lines(self, digits: int) -> list[str]:
        texts = format_numbers([self.null_deviance, self.deviance], digits)
        null, residual = (text.rjust(max(map(len, texts))) for text in texts)
        return [
            f"    Null deviance: {null}  on {self.df_null}  degrees of freedom",
            f"Residual deviance: {residual}  on {self.df_residual}  degrees of freedom",
            f"AIC: {format_number(self.aic, digits)}",
        ]

    def check(self) -> None:
        super().check()
        require(
            self.weights_at is None or self.weights_at.shape == self.coefficients.shape, "weights"
        )
        require(self.classes is None or len(self.classes) == 2, "classes")


@dataclass(frozen=True, kw_only=True, repr=False)
class GLM(Model[GLMFit]):
    """A generalised linear model, as R's `glm`.

    A binomial response is two classes, 0 and 1, a share with its trials as `weights`, or
    `cbind(successes, failures)`. Iterations stop when the deviance changes by less than `epsilon`.
    """

    family: FamilyName = "gaussian"
    link: LinkName | None = None
    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None
    epsilon: OpenShare = 1e-8
    max_iter: Annotated[int, Range(at_least=2)] = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        family_named(self.family, self.link)

    @property
    def response_family(self) -> Family:
        return family_named(self.family, self.link)

    @property
    def capabilities(self) -> Capabilities:
        if isinstance(self.response_family, Binomial):
            return Capabilities(tasks=("regression", "binary"), offset=True, link=True, trials=True)
        return Capabilities(tasks=("regression",), offset=True, link=True)

    def read_response(self, frame: Frame) -> Frame:
        return read_family_response(frame, self.response_family, self.family)

    def fit_frame(self, frame: Frame) -> GLMFit:
        weights = frame.means()[1]
        nobs = frame.height if weights is None else int(np.count_nonzero(weights))
        return self.fit_rows(Rows.of(frame), Training(frame.blueprint, nobs, frame.dropped, frame))

    def fit_rows(self, rows: Rows, training: Training) -> GLMFit:
        family, nobs = self.response_family, training.nobs
        scoring = Scoring(rows, family, self.epsilon)
        scored = scoring.fit(self.max_iter)
        df_residual = nobs - len(scored.solution.kept)
        total_weight, total, has_offset = rows.total(_response_sums)
        likelihood_dispersion = family.likelihood_dispersion(scored.deviance, nobs, total_weight)
        mean = total / total_weight if rows.layout.intercept and not has_offset else None
        pearson, saturated, null_deviance = rows.total(
            partial(_closing_sums, family, scored, likelihood_dispersion, mean)
        )
        if rows.layout.intercept and has_offset:
            null_deviance = Scoring(rows.intercept_only(), family, self.epsilon).fit().deviance
        dispersion = pearson / df_residual if df_residual else np.nan
        direction = scored.first.null_direction
        fit = GLMFit(
            spec=self,
            training=training,
            coefficients=rows.unshift(scored.coefficients),
            kept=scored.solution.kept,
            r_factor=scored.solution.unshifted_r(rows.shift),
            null_direction=None if direction is None else rows.unshift(direction),
            deviance=max(scored.deviance, 0.0),
            null_deviance=null_deviance,
            dispersion=dispersion if family.estimates_dispersion else 1.0,
            log_lik=saturated - scored.deviance / (2 * likelihood_dispersion or 1),
            weights_at=None if scored.weights_at is None else rows.unshift(scored.weights_at),
            iterations=scored.iterations,
            converged=scored.converged,
            separated=tuple(rows.layout.names[at] for at in scoring.separated_columns(scored)),
        )
        for problem in fit.problems():
            warn(problem, SeparationWarning if fit.separated else ConvergenceWarning)
        return fit

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        suits = task_of(frame) == "binary" or frame.y.ndim == 2
        return {"glm": Candidate(cls(formula, family="binomial"))} if suits else {}


def _response_sums(batch: Batch) -> tuple[float, float, int]:
    weight = len(batch.y) if batch.weights is None else batch.weights.sum()
    return float(weight), float(batch.weighted(batch.y).sum()), batch.offset is not None


def _closing_sums(
    family: Family, scored: Scored, dispersion: float, mean: float | None, batch: Batch
) -> tuple[float, float, float]:
    """Pearson's statistic, the saturated log-likelihood, and the deviance of a constant mean.

    With no `mean`, that last is the deviance of the offset alone.
    """
    inverse, pearson = family.link.inverse, 0.0
    with np.errstate(all="ignore"):
        if family.estimates_dispersion:
            earlier = inverse(linear_predictor(family, scored.weights_at, batch))
            residuals = working(family, batch, inverse(batch.predictor(scored.coefficients)))[1]
            pearson = float(working(family, batch, earlier)[0] @ residuals**2)
        if mean is not None:
            null_predictor = family.link.forward(np.array([mean]))
        else:
            null_predictor = np.zeros(1) if batch.offset is None else batch.offset
        null_deviance = deviance(family, batch, inverse(null_predictor))
        return pearson, family.saturated_log_lik(batch, dispersion), null_deviance


glm = fit_function(GLM, "glm")
