"""The linear model with a random intercept, by penalised least squares.

The fixed effects and the residual variance are profiled out, which leaves a search over theta, the
ratio of the two standard deviations (Bates, Mächler, Bolker and Walker 2015, "Fitting linear
mixed-effects models using lme4").
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar

from betahat.core.display import Summary, frame_grid
from betahat.core.fit import Training
from betahat.core.numbers import format_number
from betahat.core.spec import Capabilities, Model, fit_function
from betahat.formula.blueprint import Blueprint
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.inference.protocol import ParametricFit
from betahat.regression.least_squares import LeastSquares, gram_of, response_less_offset, solve
from betahat.regression.rows import Batch, Rows
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, FormulaError, OptionError
from betahat.runtime.records import checked, require

_ALIASING_TOLERANCE = 1e-7
_LOG_THETA_RANGE = -14.0, 12.0


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LmerFit(ParametricFit, tag="lmer.fit"):
    """`deviance` is the criterion that was minimised: REML's, or minus twice the log-likelihood."""

    spec: "Lmer"
    fixed_covariance: Floats
    theta: float
    # The conditional mode at each level of the grouping.
    modes: Floats

    predict_options = ("random",)
    _documented = "variances"

    @property
    def covariance(self) -> Floats:
        return self.fixed_covariance

    @property
    def parameters(self) -> int:
        return super().parameters + 2

    @property
    def model_kind(self) -> str:
        return "lmer by REML" if self.spec.reml else "lmer"

    def gain_over(self, other: Self) -> float:
        if self.spec.reml:
            raise OptionError("REML cannot compare fixed effects. Fit both with reml=False.")
        return super().gain_over(other) * self.dispersion

    @property
    def variances(self) -> pl.DataFrame:
        sd = np.sqrt(self.dispersion) * np.array([self.theta, 1])
        group = self.blueprint.parts[0].label.rpartition("| ")[2][:-1]
        labels = {"group": [group, "Residual"], "term": ["(Intercept)", None]}
        return pl.DataFrame(labels | {"variance": sd**2, "sd": sd})

    def _link(self, frame: Frame, random: bool = True) -> Floats:
        if not checked("random", random, bool):
            return super()._link(frame)
        predictor = frame.joint_design().times(np.append(self.coefficients, self.modes))
        return predictor if frame.offset is None else predictor + frame.offset

    def _predict(self, frame: Frame, random: bool = True) -> Floats:
        return self._link(frame, random)

    def link_gradient(self, frame: Frame) -> Design:
        raise self._lacks("intervals for its predictions")

    def _linear_predictor(self, frame: Frame) -> Floats:
        return Batch(frame.design, np.empty(0), offset=frame.offset).predictor(self.coefficients)

    def glance(self) -> pl.DataFrame:
        own = {"sigma": self.dispersion**0.5, "singular": self.theta == 0}
        return pl.DataFrame(self.likelihood_columns | own)

    def summary(self) -> Summary:
        criterion = "REML criterion" if self.spec.reml else "Deviance"
        return Summary(
            self.heading(),
            f"{criterion}: {format_number(self.deviance, 5)}",
            "",
            frame_grid(self.variances),
            "",
            self.coefficient_summary(),
        )

    def check(self) -> None:
        super().check()
        _require_one_intercept(self.blueprint)
        width = self.blueprint.joint_layout.width - self.blueprint.layout.width
        require(self.coefficients.ndim == 1 and self.modes.shape == (width,), "effects")
        require(self.fixed_covariance.shape == (len(self.kept),) * 2, "covariance")
        require(self.classes is None and self.dispersion > 0, "response")


@dataclass(frozen=True, kw_only=True, repr=False)
class Lmer(Model[LmerFit], tag="lmer"):
    """A linear model with one random intercept, written `(1 | group)` as in lme4."""

    reml: bool = True

    capabilities = Capabilities(tasks=("regression",), parts=("random",), offset=True, link=True)

    def fit_frame(self, frame: Frame) -> LmerFit:
        _require_one_intercept(frame.blueprint)
        profile = _Profile(frame, self.reml)
        found = minimize_scalar(profile.criterion, bounds=_LOG_THETA_RANGE, options={"xatol": 1e-9})
        is_singular = profile.criterion(_LOG_THETA_RANGE[0]) <= found.fun + 1e-9
        log_theta = _LOG_THETA_RANGE[0] if is_singular else found.x
        solution, criterion, dispersion = profile.solve(log_theta)
        coefficients, width = profile.rows.unshift(solution.coefficients), profile.fixed
        coefficients[:1] += profile.centre
        kept = solution.kept[solution.kept < width]
        root, diagonal = (part[: len(kept)] for part in solution.factor.inverse())
        return LmerFit(
            spec=self,
            training=Training.of(frame),
            coefficients=coefficients[:width],
            kept=kept,
            log_lik=-criterion / 2,
            deviance=criterion,
            null_deviance=np.nan,
            dispersion=dispersion,
            fixed_covariance=dispersion * (root @ root.T + np.diag(diagonal)),
            theta=0.0 if is_singular else float(np.exp(log_theta)),
            modes=coefficients[width:],
        )


def _require_one_intercept(blueprint: Blueprint) -> None:
    if [(part.intercept, part.terms) for part in blueprint.parts] != [(True, ())]:
        raise FormulaError("lmer needs exactly one random term, of the form (1 | group).")


class _Profile:
    """The criterion as a function of log theta, from one pass over the rows."""

    def __init__(self, frame: Frame, reml: bool) -> None:
        design, self.fixed, self.reml = frame.joint_design(), frame.design.width, reml
        self.sizes = design.cross(np.ones(frame.height))[self.fixed :]
        if not 1 < len(self.sizes) < frame.height:
            raise DataError("A random intercept needs at least two groups, and fewer than rows.")
        y = response_less_offset(Batch.of(frame))[1]
        self.centre = float(y.mean()) * frame.blueprint.intercept
        self.y = y - self.centre
        self.rows = Rows(Batch(design, self.y), design.layout, frame.height, design.centering())
        (self.gram,) = self.rows.total(partial(gram_of, response_less_offset))

    def solve(self, log_theta: float) -> tuple[LeastSquares, float, float]:
        """The penalised solution, the criterion and the residual variance."""
        theta_squared = np.exp(2 * log_theta)
        penalty = np.append(np.zeros(self.fixed), np.full(len(self.sizes), 1 / theta_squared))
        solution = solve(
            self.rows, response_less_offset, _ALIASING_TOLERANCE, gram=self.gram, penalty=penalty
        )
        df, determinant = self.rows.height, np.log1p(self.sizes * theta_squared).sum()
        if self.reml:
            df -= len(solution.kept) - len(self.sizes)
            determinant = solution.factor.log_determinant + 2 * log_theta * len(self.sizes)
        rss = self.y @ self.y - solution.effects @ solution.effects
        if not (df > 0 and rss > 1e-12 * (self.y @ self.y)):
            raise DataError("The model fits the response exactly, so it has no variance to share.")
        return (
            solution,
            float(determinant + df * (1 + np.log(2 * np.pi * rss / df))),
            float(rss / df),
        )

    def criterion(self, log_theta: float) -> float:
        return self.solve(log_theta)[1]


lmer = fit_function(Lmer, "lmer")
