"""Multinomial logistic regression (Agresti 2013, chapter 8)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy import special

from betahat.core.capabilities import Capabilities, task_of
from betahat.core.display import Grid, Summary
from betahat.core.fit_function import fit_function
from betahat.core.numbers import SIGNIFICANCE_CODES, format_numbers
from betahat.core.spec import Candidate, Model
from betahat.core.training import Training
from betahat.data.factor import level_names
from betahat.formula.contrasts import Contrast
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.formula.learn import with_numbered_classes
from betahat.inference.iterative import IterativeFit
from betahat.inference.protocol import Scale
from betahat.inference.sandwich import RowScores
from betahat.inference.tables import (
    coefficient_grid,
    term_table,
    wald_tests,
)
from betahat.linear.multinomial_likelihood import (
    MultinomialLikelihood,
    class_scores,
    deviance_and_score,
    pass_seconds,
)
from betahat.numerics.softmax import softmax
from betahat.regression.rows import Batch, Rows
from betahat.runtime import limits
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import (
    FormulaError,
    listing,
)
from betahat.runtime.records import Count, require
from betahat.runtime.threads import serial_blas


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MultinomFit(IterativeFit, tag="multinom.fit"):
    """`coefficients` has a column for each class after the first: its log odds against that."""

    total_weight: float
    # Can cost more than the fit, so it waits until asked for. Set when saving.
    saved_covariance: Floats | None = None

    usual_new_levels = "error"
    if_separated = "For finite estimates, use glmnet."
    if_not_converged = "Raise max_iter."
    _documented = "iterations converged fitted residuals"

    @property
    def levels(self) -> tuple[str, ...]:
        """The names of the classes. The first is the baseline."""
        return level_names(self.classes or ())

    @property
    def df_residual(self) -> int:
        return self.nobs * self.coefficients.shape[1] - self.parameters

    @property
    def bic_count(self) -> float:
        return self.total_weight

    @property
    def link_name(self) -> str:
        return "logit"

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        names = self.blueprint.layout.names
        return tuple(f"{level}:{name}" for level in self.levels[1:] for name in names)

    def _by_class(self, values: Floats) -> Floats:
        return values.reshape(len(self.levels) - 1, -1)

    @property
    def coef(self) -> dict[str, dict[str, float]]:
        """For each class after the first, its estimates by R's names; NaN where aliased."""
        return {
            level: dict(zip(self.blueprint.layout.names, values, strict=True))
            for level, values in zip(
                self.levels[1:], self._by_class(self.estimates).tolist(), strict=True
            )
        }

    @cached_property
    def covariance(self) -> Floats:
        full = self.saved_covariance
        if full is None:
            with serial_blas:
                rows = Rows.of(self.training_frame())
                full = MultinomialLikelihood(rows, len(self.levels), self.kept).covariance(
                    self.coefficients
                )
        return full[np.ix_(self.is_estimated, self.is_estimated)]

    def row_scores(self, frame: Frame) -> RowScores:
        return RowScores(frame.design, Batch.of(frame).weighted(self._residuals(frame).T[1:]))

    def link_gradient(self, frame: Frame) -> Design:
        raise self._lacks("intervals for its predictions")

    def summed_predictions(
        self, frame: Frame, weights: Floats, scale: Scale
    ) -> tuple[Floats, Floats]:
        own = np.eye(len(self.levels))[:, 1:]
        if scale == "link":
            values = self._class_scores(frame)[1:].T
            gradients = [np.kron(unit, frame.design.cross(weights).T) for unit in own[1:]]
        else:
            values, gradients = self._predict(frame), []
            for share, unit in zip(values.T, own, strict=True):
                # The derivative of this class's probability by each class's log odds.
                slopes = share * (unit - values[:, 1:]).T
                parts = [frame.design.cross(weights * slope[:, None]).T for slope in slopes]
                gradients.append(np.hstack(parts))
        return weights.T @ values, np.stack(gradients, axis=1)

    def submodel_deviances(self, frame: Frame, subsets: Sequence[Ints]) -> list[float]:
        rows, classes = Rows.of(frame), len(self.levels)
        return [MultinomialLikelihood(rows, classes, own).maximise().deviance for own in subsets]

    @property
    def fitted(self) -> Floats:
        """The probability of each class, for each training row that the fit used."""
        with serial_blas:
            return self._predict(self.training_frame())

    @property
    def residuals(self) -> Floats:
        """One for a row's own class and zero for the others, less `fitted`."""
        return self._residuals(self.training_frame())

    def _residuals(self, frame: Frame) -> Floats:
        return (frame.y[:, None] == np.arange(len(self.levels))) - self._predict(frame)

    def deviance_on(self, frame: Frame) -> float:
        return deviance_and_score(self.coefficients, Batch.of(frame))[0]

    def _labelled(self, columns: dict[str, Floats]) -> pl.DataFrame:
        names, others = self.blueprint.layout.names, self.levels[1:]
        levels = pl.Series("level", [level for level in others for _ in names], pl.String)
        return term_table(names * len(others), columns).insert_column(0, levels)

    def _link(self, frame: Frame) -> Floats:
        values = self._class_scores(frame)[1:].T
        return values[:, 0] if values.shape[1] == 1 else values

    def _predict(self, frame: Frame) -> Floats:
        return np.ascontiguousarray(softmax(self._class_scores(frame)).T)

    def _class_scores(self, frame: Frame) -> Floats:
        if frame is not self.training.frame:
            self._warn_if_undetermined(frame)
        return class_scores(self.coefficients, frame.design, frame.offset)

    def brief(self) -> Summary:
        columns = [self.levels[1:], *map(format_numbers, self._by_class(self.estimates).T)]
        grid = Grid(["", *self.blueprint.layout.names], list(zip(*columns, strict=True)))
        title = f"Coefficients (against {self.levels[0]}):"
        return Summary(self.heading(), title, grid, "", self._closing_lines())

    def summary(self) -> Summary:
        names, tables = self.blueprint.layout.names, []
        errors = self._by_class(self.standard_errors())
        for level, *own in zip(
            self.levels[1:], self._by_class(self.estimates), errors, strict=True
        ):
            grid = coefficient_grid(names, wald_tests(own[0], own[1], np.inf), "z")
            tables.append(Summary(f"{level} against {self.levels[0]}:", grid, ""))
        return Summary(
            self.heading(),
            *tables,
            SIGNIFICANCE_CODES,
            *self.covariance_notes(),
            "",
            self._closing_lines(),
        )

    def _closing_lines(self) -> Summary:
        return Summary(*self.aliasing_notes(), super()._closing_lines())

    def for_saving(self) -> Self:
        return replace(self, saved_covariance=self.with_vcov("iid").vcov)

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
class Multinom(Model[MultinomFit], tag="multinom"):
    """Multinomial logistic regression, as R's `nnet::multinom`.

    An offset adds to the log odds of every class but the first; `offset(cbind(...))` has a column
    for each class.

    Args:
        weights: A column that says how many cases each row stands for.
        max_iter: The most iterations.

    Returns:
        A fit, whose coefficients are each class's log odds against the first.

    Examples:
        >>> bh.multinom("Species ~ Sepal.Length", bh.dataset("iris")).tidy(exponentiate=True)
    """

    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None
    max_iter: Count = 1000

    keeps_weightless_rows = True
    capabilities = Capabilities(
        tasks=("binary", "multiclass"), offset=True, class_offsets=True, link=True
    )

    def read_response(self, frame: Frame) -> Frame:
        return with_numbered_classes(frame)

    def fit_frame(self, frame: Frame) -> MultinomFit:
        levels, layout = level_names(frame.blueprint.classes or ()), frame.blueprint.layout
        if frame.offset is not None and frame.offset.shape[1:] not in ((), (len(levels),)):
            raise FormulaError(
                f"The offset has {frame.offset.shape[1]} columns, but it needs one, or one for "
                f"each of the classes: {listing(levels)}."
            )
        likelihood = MultinomialLikelihood(Rows.of(frame), len(levels))
        found = likelihood.maximise(self.max_iter)
        return MultinomFit(
            spec=self,
            training=Training.of(frame),
            coefficients=found.coefficients,
            kept=likelihood.solution.kept,
            log_lik=-float(found.deviance) / 2,
            null_direction=likelihood.solution.unit_null_direction(),
            deviance=float(found.deviance),
            null_deviance=_null_deviance(likelihood, frame),
            total_weight=float(likelihood.totals.sum()),
            iterations=found.iterations,
            converged=found.converged,
            separated=tuple(
                f"{levels[1 + at // layout.width]}:{layout.names[at % layout.width]}"
                for at in found.separated
            ),
        ).with_warnings()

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


def _null_deviance(likelihood: MultinomialLikelihood, frame: Frame) -> float:
    totals = likelihood.totals
    if frame.offset is not None:
        rows = likelihood.rows.null_model(frame.blueprint.intercept)
        return float(MultinomialLikelihood(rows, len(totals)).maximise().deviance)
    shares = totals / totals.sum() if frame.blueprint.intercept else 1 / len(totals)
    return float(-2 * special.xlogy(totals, shares).sum())


multinom = fit_function(Multinom, "multinom")
