"""Multinomial logistic regression."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy import special

from betahat.core.display import Grid, Summary
from betahat.core.fit import Training
from betahat.core.numbers import SIGNIFICANCE_CODES, format_number, format_numbers
from betahat.core.spec import Candidate, Capabilities, Model, fit_function, task_of
from betahat.data.factor import Factor, level_names
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.formula.learn import with_classes
from betahat.linear.algebra.rows import Batch, Rows
from betahat.linear.coefficients import (
    coefficient_grid,
    critical_value,
    exponentiated,
    interval_columns,
    wald_tests,
)
from betahat.linear.generalized.softmax import (
    Softmax,
    deviance_and_score,
    log_odds,
    pass_seconds,
    probabilities,
)
from betahat.linear.likelihood import LikelihoodFit
from betahat.runtime import limits
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import (
    ConvergenceWarning,
    FormulaError,
    SeparationWarning,
    listing,
    warn,
)
from betahat.runtime.limits import require_room
from betahat.runtime.records import Count, checked, require
from betahat.runtime.threads import serial_blas

_MOST_NUMBERED_CLASSES = 100


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MultinomFit(LikelihoodFit):
    """`coefficients` has a column for each class after the first: its log odds against that."""

    total_weight: float
    iterations: int
    converged: bool
    # The coefficients that have no finite estimate, as "class:term".
    separated: tuple[str, ...] = ()
    # Can cost more than the fit, so it waits until asked for. Set when saving.
    saved_covariance: Floats | None = None

    @property
    def levels(self) -> tuple[str, ...]:
        """The names of the classes. The first is the baseline."""
        return level_names(self.classes or ())

    @property
    def parameters(self) -> int:
        return len(self.kept) * self.coefficients.shape[1]

    @property
    def df_residual(self) -> int:
        return self.nobs * self.coefficients.shape[1] - self.parameters

    @property
    def log_lik(self) -> float:
        return -self.deviance / 2

    @property
    def aic(self) -> float:
        return self.deviance + 2 * self.parameters

    @property
    def bic(self) -> float:
        return self.deviance + float(np.log(self.total_weight)) * self.parameters

    @property
    def coef(self) -> dict[str, dict[str, float]]:
        """For each class after the first, its estimates by R's names; NaN where aliased."""
        return {
            level: dict(zip(self.blueprint.layout.names, values, strict=True))
            for level, values in zip(self.levels[1:], self._estimates().tolist(), strict=True)
        }

    @cached_property
    def vcov(self) -> Floats:
        """The covariance of the estimates in the order of `tidy`, NaN where aliased."""
        if self.saved_covariance is not None:
            return self.saved_covariance
        require_room(self.coefficients.size, self.coefficients.size)
        with serial_blas:
            likelihood = Softmax(Rows.of(self.training_frame()), len(self.levels), self.kept)
            covariance = likelihood.covariance(self.coefficients)
        aliased = np.isnan(self._estimates().ravel())
        covariance[aliased] = covariance[:, aliased] = np.nan
        covariance.setflags(write=False)
        return covariance

    @property
    def fitted(self) -> Floats:
        """The probability of each class, for each training row that the fit used."""
        with serial_blas:
            return self._predict(self.training_frame())

    @property
    def residuals(self) -> Floats:
        """One for a row's own class and zero for the others, less `fitted`."""
        return (self.training_frame().y[:, None] == np.arange(len(self.levels))) - self.fitted

    def deviance_on(self, frame: Frame) -> float:
        return deviance_and_score(self.coefficients, Batch.of(frame))[0]

    def _estimates(self) -> Floats:
        estimates = np.full(self.coefficients.T.shape, np.nan)
        estimates[:, self.kept] = self.coefficients[self.kept].T
        return estimates

    def tidy(
        self, conf_int: bool = False, level: float = 0.95, *, exponentiate: bool = False
    ) -> pl.DataFrame:
        """A row per class and column, with Wald tests. `exponentiate` gives ratios of odds."""
        estimates, errors = self._estimates().ravel(), np.sqrt(self.vcov.diagonal())
        columns = wald_tests(estimates, errors, np.inf)
        if checked("conf_int", conf_int, bool):
            columns |= interval_columns(estimates, critical_value(level, np.inf) * errors)
        if checked("exponentiate", exponentiate, bool):
            columns = exponentiated(columns)
        names, others = self.blueprint.layout.names, self.levels[1:]
        labels = {"level": [c for c in others for _ in names], "term": names * len(others)}
        return pl.DataFrame(labels | columns, schema_overrides=dict.fromkeys(labels, pl.String))

    def glance(self) -> pl.DataFrame:
        names = ("nobs", "df_residual", "log_lik", "aic", "bic", "deviance", "null_deviance")
        return pl.DataFrame({name: getattr(self, name) for name in (*names, "converged")})

    def _link(self, frame: Frame) -> Floats:
        values = self._log_odds(frame)
        return values[:, 0] if values.shape[1] == 1 else values

    def _predict(self, frame: Frame) -> Floats:
        return probabilities(self._log_odds(frame))[0]

    def _log_odds(self, frame: Frame) -> Floats:
        if frame is not self.training.frame:
            self._warn_if_undetermined(frame)
        return log_odds(self.coefficients, frame.design, frame.offset)

    def problems(self) -> list[str]:
        """What is wrong with the fit, in words."""
        if self.separated:
            return [
                f"Separation: no finite estimate exists for {listing(self.separated, 6)}, as some "
                "classes are told apart perfectly. Those estimates and their p-values mean "
                "nothing; deviances and predictions still hold. For finite estimates, use glmnet."
            ]
        stopped = f"The fit did not converge in {self.iterations} iterations. Raise max_iter."
        return [] if self.converged else [stopped]

    def brief(self) -> Summary:
        columns = [self.levels[1:], *map(format_numbers, self._estimates().T)]
        grid = Grid(["", *self.blueprint.layout.names], list(zip(*columns, strict=True)))
        title = f"Coefficients (against {self.levels[0]}):"
        return Summary(self.heading(), title, grid, "", self._closing_lines())

    def summary(self) -> Summary:
        names, tables = self.blueprint.layout.names, []
        errors = np.sqrt(self.vcov.diagonal()).reshape(len(self.levels) - 1, -1)
        for level, *own in zip(self.levels[1:], self._estimates(), errors, strict=True):
            grid = coefficient_grid(names, wald_tests(own[0], own[1], np.inf), "z")
            tables.append(Summary(f"{level} against {self.levels[0]}:", grid, ""))
        return Summary(self.heading(), *tables, SIGNIFICANCE_CODES, "", self._closing_lines())

    def _closing_lines(self) -> Summary:
        return Summary(
            f"Aliased with earlier columns: {listing(self.aliased)}" if self.aliased else None,
            f"Residual Deviance: {format_number(self.deviance, 7)}",
            f"AIC: {format_number(self.aic, 7)}",
            *self.problems(),
        )

    def for_saving(self) -> Self:
        return replace(self, saved_covariance=self.vcov)

    def check(self) -> None:
        super().check()
        width, covariance = self.blueprint.layout.width, self.saved_covariance
        require(len(self.levels) >= 2, "classes")
        require(self.coefficients.shape == (width, len(self.levels) - 1), "coefficients")
        require(
            all(len(v.suffixes) in (1, len(self.levels)) for v in self.blueprint.offsets), "offset"
        )
        size = self.coefficients.size
        require(covariance is not None and covariance.shape == (size, size), "covariance")


@dataclass(frozen=True, kw_only=True, repr=False)
class Multinom(Model[MultinomFit]):
    """Multinomial logistic regression, as R's `nnet::multinom`. The first class is the baseline.

    `weights` names a column that says how many cases each row stands for. An offset adds to the
    log odds of every class but the first; `offset(cbind(...))` has a column for each class.
    """

    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None
    max_iter: Count = 1000

    keeps_weightless_rows = True
    capabilities = Capabilities(
        tasks=("binary", "multiclass"), offset=True, class_offsets=True, link=True
    )

    def read_response(self, frame: Frame) -> Frame:
        """As in R, a few whole numbers are classes."""
        if isinstance(frame.response, Factor) or frame.y.ndim > 1 or (frame.y % 1).any():
            return frame
        return with_classes(frame) if len(np.unique(frame.y)) <= _MOST_NUMBERED_CLASSES else frame

    def fit_frame(self, frame: Frame) -> MultinomFit:
        levels, layout = level_names(frame.blueprint.classes or ()), frame.blueprint.layout
        if frame.offset is not None and frame.offset.shape[1:] not in ((), (len(levels),)):
            raise FormulaError(
                f"The offset has {frame.offset.shape[1]} columns, but it needs one, or one for "
                f"each of the classes: {listing(levels)}."
            )
        likelihood = Softmax(Rows.of(frame), len(levels))
        found = likelihood.maximise(self.max_iter)
        fit = MultinomFit(
            spec=self,
            training=Training.of(frame),
            coefficients=found.coefficients,
            kept=likelihood.span.kept,
            null_direction=likelihood.null_direction(),
            deviance=float(found.deviance),
            null_deviance=_null_deviance(likelihood, frame),
            total_weight=float(likelihood.totals.sum()),
            iterations=found.iterations,
            converged=found.converged,
            separated=tuple(
                f"{levels[1 + at // layout.width]}:{layout.names[at % layout.width]}"
                for at in found.separated
            ),
        )
        for problem in fit.problems():
            warn(problem, SeparationWarning if fit.separated else ConvergenceWarning)
        return fit

    def estimated_seconds(self, frame: Frame) -> float:
        classes = len(frame.blueprint.classes or ())
        score, information = pass_seconds(frame.blueprint.layout, frame.height, classes)
        return 20 * score + min(3 * information, 20 * score)

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        if task_of(frame) != "multiclass":
            return {}
        size = len(frame.blueprint.classes or ()) * frame.blueprint.layout.width
        return {"multinom": Candidate(cls(formula))} if size <= limits.GRAM_COLUMNS else {}


def _null_deviance(likelihood: Softmax, frame: Frame) -> float:
    totals = likelihood.totals
    if frame.offset is not None:
        return float(Softmax(likelihood.rows.intercept_only(), len(totals)).maximise().deviance)
    shares = totals / totals.sum() if frame.blueprint.intercept else 1 / len(totals)
    return float(-2 * special.xlogy(totals, shares).sum())


multinom = fit_function(Multinom, "multinom")
