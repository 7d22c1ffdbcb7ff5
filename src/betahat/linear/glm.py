"""The generalised linear model (Nelder and Wedderburn 1972)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, cast

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities, task_of
from betahat.core.display import Summary
from betahat.core.fit_function import fit_function
from betahat.core.folds import Folds
from betahat.core.numbers import format_number, format_numbers
from betahat.core.prediction import Prediction
from betahat.core.spec import Candidate
from betahat.core.training import Training
from betahat.data.table import Data, Table
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.inference.column_space import ColumnSpace
from betahat.inference.family_fit import FamilyFit
from betahat.inference.parametric import ParametricFit
from betahat.linear.fit import LinearFit, RowParts, gram_seconds
from betahat.regression.families import (
    Family,
    FamilyName,
    NegativeBinomial,
)
from betahat.regression.goodness import Goodness
from betahat.regression.irls import IRLS, IRLSFit, pearson_squares, working_weights
from betahat.regression.links import LinkName, Means
from betahat.regression.response import FamilyModel
from betahat.regression.rows import Batch, Rows
from betahat.regression.streamed import RowsModel
from betahat.regression.theta import estimate_theta
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import (
    BetahatWarning,
    ConvergenceWarning,
    warn,
)
from betahat.runtime.records import OpenShare, Positive, Range, require

if TYPE_CHECKING:
    from betahat.linear.batched.glm import BatchedGLM


def generalized_parts(family: Family, batch: Batch, means: Means, earlier: Means) -> RowParts:
    """`earlier` are the means of the step before the last, which give the weights."""
    kinds, weights = family.residuals(batch, means), working_weights(family, batch, earlier)
    own = kinds["deviance"], kinds["pearson"], kinds["working"], kinds["response"]
    return RowParts(means.mean, weights, *own, usual=kinds["deviance"])


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GeneralizedFit(FamilyFit):
    """What follows from a family, with absorbed factors or without."""

    spec: "GLM"
    # Whether some fitted means are at the end of their range, under a link that can reach it.
    at_edge: bool = False
    # Whether the inverse link's pole lies among the rows, where the deviance has many minima.
    across_pole: bool = False
    # A theta that was given has no standard error.
    theta_std_error: float | None = None

    if_separated = "Merge or drop such terms, or use glmnet."
    if_not_converged = "Try the family's default link, or raise max_iter."
    _documented = (
        "null_deviance dispersion iterations converged at_edge across_pole theta_std_error"
    )

    @property
    def df_null(self) -> int:
        return self.nobs - (self.blueprint.intercept or self.blueprint.intercept_absorbed)

    def glance(self) -> pl.DataFrame:
        theta = () if self.theta is None else ("theta", "theta_std_error")
        return self._glance_with("null_deviance", "df_null", "dispersion", "converged", *theta)

    def problems(self) -> dict[str, type[BetahatWarning]]:
        at_edge = (
            f"The best fit under the {self.link_name} link puts some means at the edge of their "
            "range, so its standard errors and p-values do not hold. Try the family's default link."
        )
        across_pole = (
            "The linear predictor changes sign among the rows, so under the inverse link the means "
            "pass through infinity, and other minima may be lower. Try the log link."
        )
        own = at_edge if self.at_edge else across_pole if self.across_pole else None
        return super().problems() or ({own: ConvergenceWarning} if own else {})

    def brief(self) -> Summary:
        return Summary(super().brief(), "", *self._deviance_lines(4), *self.problems())

    def _deviance_lines(self, digits: int) -> list[str]:
        texts = format_numbers([self.null_deviance, self.deviance], digits)
        theta = [] if self.theta is None else [f"Theta: {format_number(self.theta, digits)}"]
        if self.theta_std_error is not None and np.isfinite(self.theta_std_error):
            theta[0] += f"  (Std. Err. {format_number(self.theta_std_error, 3)})"
        null, residual = (text.rjust(max(map(len, texts))) for text in texts)
        return [
            f"    Null deviance: {null}  on {self.df_null}  degrees of freedom",
            f"Residual deviance: {residual}  on {self.df_residual}  degrees of freedom",
            f"AIC: {format_number(self.aic, digits)}",
            *theta,
        ]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GLMFit(GeneralizedFit, LinearFit, tag="glm.fit"):
    # The coefficients behind the weights of `r_factor`: as in R, those of the step before the last.
    # None if the first step was the last.
    weights_at: Floats | None

    further_residuals = ("pearson_resid",)

    @property
    def studentises(self) -> bool:
        return self.family.estimates_dispersion or self.theta is not None

    def row_parts(self, batch: Batch) -> RowParts:
        with np.errstate(all="ignore"):
            means = self.family.link.inverse(batch.predictor(self.coefficients))
            earlier = self.family.means(self.weights_at, batch)
            return generalized_parts(self.family, batch, means, earlier)

    @property
    def is_regular(self) -> bool:
        """If not, its information is no guide to models near it."""
        return self.converged and not (self.separated or self.at_edge)

    def column_space(self, frame: Callable[[], Frame]) -> ColumnSpace:
        return (LinearFit if self.is_regular else ParametricFit).column_space(self, frame)

    def submodel_tolerance(self, share: float) -> float:
        """How much of a submodel's deviance may be left to gain."""
        return 1e-8 * float(np.nan_to_num(self.dispersion)) + share * self.deviance + 1e-300

    def submodel_deviances(self, frame: Frame, subsets: Sequence[Ints]) -> list[float]:
        from betahat.regression.submodels import fit_column_subsets

        rows = Rows.of(frame)
        near = None if self.problems() else rows.shifted(self.coefficients)
        # A tenth of what R's rule for stopping allows.
        fits = fit_column_subsets(rows, self.family, near, subsets, self.submodel_tolerance(1e-9))
        if any(deviance == np.inf for deviance, _ in fits):
            warn("Without one of the terms, no coefficients keep the means in the family's range.")
        return [deviance for deviance, _ in fits]

    def _profile_limits(self, level: float, data: Data) -> dict[str, Floats]:
        from betahat.linear.profile import profile_limits

        low, high = profile_limits(self, self.own_frame(data), level).T.copy()
        return {"conf_low": self._padded(low, np.nan), "conf_high": self._padded(high, np.nan)}

    def summary(self) -> Summary:
        return Summary(
            self.heading(),
            self._residual_summary("Deviance Residuals:"),
            self.coefficient_summary(),
            f"(Dispersion parameter for {self.spec.family} family taken to be "
            f"{format_number(self.dispersion, 7)})",
            "",
            *self._deviance_lines(5),
            "",
            f"Number of Fisher Scoring iterations: {self.iterations}",
            *self.problems(),
        )

    def check(self) -> None:
        super().check()
        require(
            self.weights_at is None or self.weights_at.shape == self.coefficients.shape, "weights"
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class GLM(FamilyModel[GLMFit], RowsModel[GLMFit], tag="glm"):
    """A generalised linear model, as R's `glm`.

    A binomial response is two classes, 0 and 1, a share with its trials as `weights`, or
    `cbind(successes, failures)`. An exposure is written `offset(log(years))`. Factors after a bar
    are absorbed, as in fixest: `"count ~ x | firm + year"`.

    Args:
        family: "gaussian", "binomial", "quasibinomial", "poisson", "quasipoisson",
            "negative_binomial", "gamma" or "inverse_gaussian".
        link: "identity", "log", "logit", "probit", "cloglog", "cauchit", "inverse", "1/mu^2" or
            "sqrt"; by default the family's usual one.
        theta: The negative binomial's shape. By default it is estimated, as by `MASS::glm.nb`.
        epsilon: Iterations stop when the deviance changes by less than this share.
        max_iter: The most iterations.

    Returns:
        A fit, which predicts means. With absorbed factors it is a `PanelGLMFit`.

    Examples:
        >>> fit = bh.glm("class ~ V1 + V3", bh.dataset("biopsy"), family="binomial")
        >>> fit.tidy(conf_int=True, exponentiate=True)
    """

    family: FamilyName = "gaussian"
    link: LinkName | None = None
    weights: str | None = None
    theta: Positive | None = None
    contrasts: Mapping[str, Contrast] | None = None
    epsilon: OpenShare = 1e-8
    max_iter: Annotated[int, Range(at_least=2)] = 100

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            tasks=self.family_tasks, parts=("absorbed",), offset=True, link=True, batches=True
        )

    def fit_frame(self, frame: Frame) -> GLMFit:
        if not frame.blueprint.parts:
            return super().fit_frame(frame)
        from betahat.linear.panel.glm import fit_panel_glm

        # Only the formula's text tells which it is, so type checkers are given the usual one.
        return cast(GLMFit, fit_panel_glm(self, frame).with_warnings())

    def fit_rows(self, rows: Rows, training: Training) -> GLMFit:
        family = self.response_family
        if not isinstance(family, NegativeBinomial) or self.theta is not None:
            fit = self._fit_family(rows, training, family, self.epsilon)
        else:
            theta = estimate_theta(rows, family)
            # As tightly as the alternation with theta would have left it.
            fit = self._fit_family(rows, training, replace(family, theta=theta.estimate), 1e-13)
            converged = fit.converged and theta.converged
            fit = replace(fit, theta_std_error=theta.std_error, converged=converged)
        return fit.with_warnings()

    def _fit_family(self, rows: Rows, training: Training, family: Family, epsilon: float) -> GLMFit:
        nobs, irls = training.nobs, IRLS(rows, family, epsilon)
        estimate = irls.fit(self.max_iter)
        dispersion, df_residual = 1.0, nobs - len(estimate.solution.kept)
        if family.estimates_dispersion:
            dispersion = rows.total(partial(_pearson, family, estimate))[0] / (
                df_residual or np.nan
            )
        return GLMFit(
            spec=self,
            training=training,
            coefficients=rows.unshift(estimate.coefficients),
            kept=estimate.solution.kept,
            factor=estimate.solution.factor,
            null_direction=estimate.first.null_direction,
            dispersion=dispersion,
            **Goodness(rows, family, rows.layout.intercept).fields(estimate.deviance, nobs),
            weights_at=None if estimate.weights_at is None else rows.unshift(estimate.weights_at),
            iterations=estimate.iterations,
            converged=estimate.converged,
            at_edge=estimate.at_edge,
            across_pole=estimate.across_pole,
            separated=tuple(rows.layout.names[at] for at in irls.separated_columns(estimate)),
            theta=family.theta,
        )

    def predict_held_out(self, table: Table, folds: Folds) -> list[Prediction | None] | None:
        from betahat.linear.held_out import glm_held_out

        return glm_held_out(self, self.prepare(table), folds)

    def fit_groups(self, table: Table, rows: Ints | range, bounds: Ints) -> "BatchedGLM | None":
        from betahat.linear.batched.fits import small_groups
        from betahat.linear.batched.glm import BatchedGLM

        family = self.response_family
        if family.has_edge or family.has_pole or isinstance(family, NegativeBinomial):
            return None
        small = small_groups(self, table, rows, bounds)
        return small and BatchedGLM.of(self, *small)

    def estimated_seconds(self, frame: Frame) -> float:
        steps = 30 if self.family == "negative_binomial" else 8
        return steps * (gram_seconds(frame) + 2e-8 * frame.height)

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        suits = task_of(frame) in ("binary", "trials")
        return {"glm": Candidate(cls(formula, family="binomial"))} if suits else {}


@np.errstate(all="ignore")
def _pearson(family: Family, estimate: IRLSFit, batch: Batch) -> tuple[float]:
    means = (family.means(at, batch) for at in (estimate.coefficients, estimate.weights_at))
    return (float(pearson_squares(family, batch, *means).sum()),)


glm = fit_function(GLM, "glm")
