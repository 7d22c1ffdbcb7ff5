"""The linear mixed model, with Satterthwaite's (1946) degrees of freedom as in lmerTest
(Kuznetsova, Brockhoff and Christensen 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities, task_of
from betahat.core.display import Grid, Summary
from betahat.core.fit_function import fit_function
from betahat.core.numbers import format_number
from betahat.core.spec import Candidate
from betahat.data.factor import Factor
from betahat.data.table import Data
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.inference.covariances import NeweyWest, Vcov
from betahat.inference.sandwich import RowScores
from betahat.mixed.fit import MixedFit
from betahat.mixed.linear_deviance import LinearDeviance, LinearState, exact_fit
from betahat.mixed.model import MixedModel, explained_variances, shared_fields
from betahat.mixed.newton import CovarianceMinimum, CovarianceSearch
from betahat.mixed.terms import enclosing_levels, random_terms, require_estimable
from betahat.regression.rows import Batch
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, OptionError, collect_warnings
from betahat.runtime.records import require

# A residual sum of squares below this share of least squares' is mostly rounding.
_EXACT_FIT = 1e-13


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LmerFit(MixedFit, tag="lmer.fit"):
    spec: "Lmer"
    # How `fixed_covariance` changes with one standard error of each of some independent parameters.
    covariance_slopes: Floats
    _documented = "residuals"

    @property
    def estimates_dispersion(self) -> bool:
        return True

    @property
    def residuals(self) -> Floats:
        """The response less `fitted`, which has each group's own effects."""
        return self.training_frame().y - self.fitted

    def _predict(self, frame: Frame, random: bool = True) -> Floats:
        return self._link(frame, random)

    def contrast_df(self, contrasts: Floats | None) -> Any:
        if contrasts is None:
            return self._padded(self._satterthwaite(np.eye(len(self.kept))), np.nan)
        weights = np.atleast_2d(contrasts)[:, self.kept]
        # Fai and Cornelius (1996): match the mean of F, as a sum of independent squares of t.
        axes = np.linalg.eigh(weights @ self.fixed_covariance @ weights.T)[1]
        each = self._satterthwaite(axes.T @ weights)
        if len(each) == 1:
            return float(each[0])
        return 2.0 if each.min() <= 2 else float(2 + len(each) / (1 / (each - 2)).sum())

    def _satterthwaite(self, weights: Floats) -> Floats:
        variances = ((weights @ self.fixed_covariance) * weights).sum(axis=-1)
        slopes = ((weights @ self.covariance_slopes) * weights).sum(axis=-1)
        with np.errstate(invalid="ignore"):
            return 2 / np.square(slopes / variances).sum(axis=0)

    def _labelled(self, columns: dict[str, Floats]) -> pl.DataFrame:
        first = {name: columns[name] for name in ("estimate", "std_error")}
        df = np.full(len(self.coefficients), self.df_for(None), np.float64)
        return super()._labelled(first | {"df": df} | columns)

    def with_vcov(self, vcov: Vcov | None, data: Data = None) -> Self:
        if isinstance(vcov, NeweyWest) or (isinstance(vcov, str) and vcov.startswith("HC")):
            raise OptionError(
                "The rows of a group are not independent, so a mixed model's robust errors must "
                f"be clustered, as by vcov='~ {self.terms[-1].group_name.replace(':', '^')}'."
            )
        return super().with_vcov(vcov, data)

    def row_scores(self, frame: Frame) -> RowScores:
        """Of generalised least squares: V⁻¹ times the marginal residuals gives the conditional."""
        residuals = frame.y - self._link(frame)
        return RowScores(frame.design, Batch.of(frame).weighted(residuals)[None])

    def cluster_scales(self, frame: Frame, clusters: Sequence[Factor], counts: Ints) -> Floats:
        for term, cluster in product(self.terms, clusters):
            if enclosing_levels(cluster.codes, term.codes(frame), term) is None:
                raise DataError(
                    f"Each level of '{term.group_name}' must lie within one cluster, since "
                    f"{term.label} makes its rows dependent."
                )
        return super().cluster_scales(frame, clusters, counts)

    @property
    def robust_df(self) -> float:
        return self.df_residual

    def prediction_df(self, design: Design) -> Floats:
        blocks = (self._satterthwaite(columns[self.kept].T) for _, columns in design.dense_blocks())
        return np.nan_to_num(np.concatenate(list(blocks)), nan=np.inf)

    def coefficient_summary(self) -> Summary:
        """With a column of degrees of freedom."""
        parts = super().coefficient_summary().parts
        if isinstance(grid := parts[1], Grid):
            column = ["df", *(f"{df:.2f}" for df in self.tidy()["df"])]
            lines = zip([grid.header, *grid.rows], column, strict=True)
            header, *rows = ([*line[:3], df, *line[3:]] for line, df in lines)
            parts[1] = Grid(header, rows, left=(0, len(header) - 1))
        return Summary(*parts)

    def unscaled_noise(self, frame: Frame) -> Floats:
        return 1 + self.random_variances(frame) / self.dispersion

    def pearson_residuals(self, frame: Frame) -> Floats:
        weights = 1 if frame.weights is None else frame.weights
        return (frame.y - self._link(frame)) * np.sqrt(weights / self.dispersion)

    def by_maximum_likelihood(self, frame: Frame) -> Self:
        if not self.spec.reml:
            return self
        with collect_warnings():
            return self.spec.with_options(reml=False).fit_frame(frame)  # type: ignore[return-value]

    def minimised(self, frame: Frame) -> tuple[LinearDeviance, CovarianceMinimum[LinearState]]:
        return _minimised(frame, reml=False)

    def drawn_response(
        self, frame: Frame, predictor: Floats, stream: np.random.Generator
    ) -> Floats:
        weights = 1 if frame.weights is None else frame.weights
        return stream.normal(predictor, np.sqrt(self.dispersion / weights))

    def _criterion_line(self) -> str:
        if not self.spec.reml:
            return super()._criterion_line()
        return f"REML criterion: {format_number(self.deviance, 6)}"

    def check(self) -> None:
        super().check()
        require(self.covariance_slopes.shape[1:] == self.fixed_covariance.shape, "covariance")
        require(self.classes is None, "response")


@dataclass(frozen=True, kw_only=True, repr=False)
class Lmer(MixedModel[LmerFit], tag="lmer"):
    """A linear mixed model, as lme4's `lmer`, with lmerTest's degrees of freedom.

    Random terms are written `(1 | g)`, `(x | g)`, `(0 + f | g)`, `(x || g)`, `(1 | a/b)` or
    `(1 | a:b)`, and any number of them may be crossed or nested.

    Args:
        weights: A column that each row's residual variance is divided by.
        reml: If False, fit by maximum likelihood.

    Returns:
        A fit, whose `coef` and `vcov` are the fixed effects'. `tidy()` adds Satterthwaite's `df`.

    Examples:
        >>> fit = bh.lmer("Reaction ~ Days + (Days | Subject)", bh.dataset("sleepstudy"))
        >>> fit.variances, fit.random_effects
    """

    reml: bool = True

    capabilities = Capabilities(tasks=("regression",), parts=("random",), offset=True, link=True)

    def fit_frame(self, frame: Frame) -> LmerFit:
        model, found = _minimised(frame, self.reml)
        state = found.point.state
        sigma, covariance = state.dispersion**0.5, state.covariance()
        fields = shared_fields(frame, model.fixed, model.design, found, sigma)
        explained = explained_variances(frame, model.design, found, fields["coefficients"], sigma)
        residual = state.dispersion * (1 if frame.weights is None else np.mean(1 / frame.weights))
        # The residual variance's error is independent of Λ's, once that is profiled.
        slopes = np.concatenate(
            [(found.slopes @ found.spread).T, [covariance * (2 / model.df) ** 0.5]]
        )
        return LmerFit(
            spec=self,
            dispersion=state.dispersion,
            fixed_covariance=model.fixed.covariance(covariance),
            covariance_slopes=model.fixed.covariance(slopes),
            variance_parts=(*explained, float(residual)),
            **fields,
        ).with_warnings()

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        mixed = cls.with_random_term(formula, frame)
        return {"lmer": Candidate(cls(mixed))} if mixed and task_of(frame) == "regression" else {}


def _minimised(frame: Frame, reml: bool) -> tuple[LinearDeviance, CovarianceMinimum[LinearState]]:
    terms = random_terms(frame.blueprint)
    require_estimable(terms, frame.height, has_residual=True)
    model = LinearDeviance(terms, frame, reml)
    found = CovarianceSearch(model, model.design, LinearState.covariance).minimise(np.zeros(0))
    if found.point.state.dispersion * model.df < _EXACT_FIT * model.gram[-1, -1]:
        raise exact_fit()
    return model, found


lmer = fit_function(Lmer, "lmer")
