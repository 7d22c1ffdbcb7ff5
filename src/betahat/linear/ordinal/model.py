"""Cumulative link models for ordered classes (McCullagh 1980; Agresti 2010, chapter 3)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary, named_values
from betahat.core.fit_function import fit_function
from betahat.core.spec import Model
from betahat.core.training import Training
from betahat.data.factor import level_names
from betahat.data.table import Data
from betahat.formula.contrasts import Contrast
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.formula.learn import with_numbered_classes
from betahat.inference.iterative import IterativeFit
from betahat.inference.protocol import Scale
from betahat.inference.sandwich import RowScores
from betahat.linear.ordinal.likelihood import (
    CumulativeLikelihood,
    OrdinalLink,
    RowDerivatives,
    row_derivatives,
)
from betahat.linear.ordinal.proportionality import score_tests
from betahat.regression.links import link_named
from betahat.regression.rows import Batch
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError, listing
from betahat.runtime.records import require
from betahat.runtime.threads import serial_blas


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class OrdinalFit(IterativeFit, tag="ordinal.fit"):
    """`coefficients` has the slopes and then the thresholds, as do `tidy` and `vcov`.

    A positive slope favours the later classes.
    """

    spec: "Ordinal"
    inverse_information: Floats
    total_weight: float

    usual_new_levels = "error"
    _documented = "thresholds proportionality iterations converged"

    @property
    def coef(self) -> dict[str, float]:
        """The slopes by R's names, NaN where aliased."""
        return dict(list(super().coef.items())[: self._width])

    @property
    def thresholds(self) -> dict[str, float]:
        """The cut between each two neighbouring classes, on the scale of the linear predictor."""
        return dict(list(super().coef.items())[self._width :])

    def proportionality(self, data: Data = None) -> pl.DataFrame:
        """A table of score tests that each term, and all, have the same slopes at every threshold.

        Under the logit link that is the assumption of proportional odds. A small p-value speaks
        against it, and for `multinom`.
        """
        if len(self.thresholds) < 2:
            raise DataError("Two classes have one threshold, so there are no slopes to compare.")
        frame = self.own_frame(data)
        with serial_blas:
            return score_tests(frame, self._derivatives(frame), self.kept)

    @property
    def _width(self) -> int:
        return self.blueprint.layout.width

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return _parameter_names(self.training)

    @property
    def coefficient_terms(self) -> Ints:
        return np.pad(self.blueprint.layout.assign, (0, len(self.coefficients) - self._width))

    @cached_property
    def is_estimated(self) -> Bools:
        marks = np.arange(len(self.coefficients)) >= self._width
        marks[self.kept] = True
        return marks

    @property
    def covariance(self) -> Floats:
        return self.inverse_information

    @property
    def link_name(self) -> str:
        return self.spec.link

    @property
    def model_kind(self) -> str:
        return f"ordinal {self.spec.link}"

    @property
    def bic_count(self) -> float:
        return self.total_weight

    def _derivatives(self, frame: Frame) -> RowDerivatives:
        return row_derivatives(self.spec.link, self.coefficients, Batch.of(frame))

    def row_scores(self, frame: Frame) -> RowScores:
        rows, each = self._derivatives(frame), np.arange(len(self.thresholds))[:, None]
        by_slope = frame.design.to_array().T * -(rows.lower + rows.upper)
        by_threshold = (frame.y == each) * rows.upper + (frame.y == each + 1) * rows.lower
        scores = Design.of_columns([*by_slope, *by_threshold], frame.height)
        return RowScores(scores, np.ones((1, frame.height)))

    def link_gradient(self, frame: Frame) -> Design:
        raise self._lacks("intervals for its predictions")

    def summed_predictions(
        self, frame: Frame, weights: Floats, scale: Scale
    ) -> tuple[Floats, Floats]:
        """On the link's scale, the latent mean as emmeans has it: x'b less the mean threshold."""
        thresholds, predictor = self.coefficients[self._width :], self._link(frame)
        count, totals = len(thresholds), weights.sum(axis=0)[:, None]
        if scale == "link":
            by_threshold = np.repeat(-totals / count, count, axis=1)
            gradients = np.hstack([frame.design.cross(weights).T, by_threshold])
            return ((predictor - thresholds.mean()) @ weights)[:, None], gradients[:, None]
        # Of the cumulative probabilities, from before the first class to after the last.
        cumulative = np.zeros((len(totals), count + 2, len(self.coefficients)))
        densities = link_named(self.spec.link).inverse(thresholds[:, None] - predictor).slope
        for at, density in enumerate(densities):
            cumulative[:, at + 1, : self._width] = -frame.design.cross(weights * density[:, None]).T
            cumulative[:, at + 1, self._width + at] = density @ weights
        return weights.T @ self._mean(predictor), np.diff(cumulative, axis=1)

    def submodel_deviances(self, frame: Frame, subsets: Sequence[Ints]) -> list[float]:
        likelihood = CumulativeLikelihood(frame, self.spec.link)
        return [likelihood.maximise(columns).path.last.objective for columns in subsets]

    def deviance_on(self, frame: Frame) -> float:
        return -2 * Batch.of(frame).weighted(np.log(self._derivatives(frame).probabilities)).sum()

    def _linear_predictor(self, frame: Frame) -> Floats:
        return frame.with_offset(frame.design.times(self.coefficients[: self._width]))

    def _mean(self, predictor: Floats) -> Floats:
        ends = self.coefficients[self._width :] - predictor[:, None]
        below, above, _ = link_named(self.spec.link).inverse(ends)
        # Each difference is taken in the nearer tail, where it keeps its digits.
        inner = np.where(below[:, :-1] > 0.5, -np.diff(above), np.diff(below))
        return np.hstack([below[:, :1], inner, above[:, -1:]])

    def brief(self) -> Summary:
        return Summary(
            self.heading(),
            "Coefficients:" if self.coef else "No coefficients",
            *named_values(list(self.coef), self.coef.values()),
            "",
            "Thresholds:",
            *named_values(list(self.thresholds), self.thresholds.values()),
            "",
            self._closing_lines(),
        )

    def summary(self) -> Summary:
        return Summary(self.heading(), self.coefficient_summary(), self._closing_lines())

    def check(self) -> None:
        count, columns = len(self.classes or ()) - 1, np.arange(self._width)
        require(count > 0 and self.coefficients.shape == (self._width + count,), "coefficients")
        require(np.array_equal(self.kept, np.intersect1d(self.kept, columns)), "columns")
        chosen = self.chosen_covariance
        for matrix in (self.inverse_information, *([chosen.matrix] if chosen else [])):
            require(matrix.shape == (self.parameters,) * 2, "covariance")
        require(self.null_direction is None and self.total_weight > 0, "fit")


@dataclass(frozen=True, kw_only=True, repr=False)
class Ordinal(Model[OrdinalFit], tag="ordinal"):
    """Regression of ordered classes, as R's `MASS::polr`: link(P(y <= k)) = threshold[k] - x'b.

    The response is a factor whose levels are in order, or a few whole numbers.

    Args:
        link: "logit" (proportional odds), "probit" or "cloglog" (proportional hazards).
        weights: A column that says how many cases each row stands for.

    Returns:
        A fit. A positive slope favours the later classes, and `tidy()` ends with the thresholds.

    Examples:
        >>> fit = bh.ordinal("cut ~ log(price) + carat", bh.dataset("diamonds")[::50])
        >>> fit.thresholds, fit.proportionality()
    """

    link: OrdinalLink = "logit"
    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None

    capabilities = Capabilities(
        tasks=("binary", "multiclass"), intercept=False, offset=True, link=True
    )

    def read_response(self, frame: Frame) -> Frame:
        frame = with_numbered_classes(frame)
        response = frame.blueprint.response
        assert response is not None
        is_column = response.state is None and not response.ordered
        if is_column and len(response.level_names) > 2 and _is_text(frame, response.name):
            levels = listing((f"'{name}'" for name in response.level_names), 6)
            raise DataError(
                f"'{response.name}' is text, so the order of its classes is not known. Give it, "
                f"lowest first, as in factor({response.label}, levels = c({levels}))."
            )
        return frame

    def fit_frame(self, frame: Frame) -> OrdinalFit:
        training, likelihood = Training.of(frame), CumulativeLikelihood(frame, self.link)
        kept = likelihood.unaliased_columns()
        found = likelihood.maximise(kept)
        null = likelihood.start if frame.offset is None else likelihood.maximise(kept[:0]).path.last
        fields, uncentring = found.fields(_parameter_names(training)), likelihood.uncentring()
        among_free = uncentring[found.free][:, found.free]
        return OrdinalFit(
            spec=self,
            training=training,
            coefficients=uncentring @ fields.pop("coefficients"),
            kept=kept,
            null_deviance=float(null.objective),
            inverse_information=among_free @ fields.pop("inverse_information") @ among_free.T,
            total_weight=float(likelihood.totals.sum()),
            **fields,
        ).with_warnings()


def _is_text(frame: Frame, name: str) -> bool:
    return name in frame.table and frame.table.series(name).dtype in (pl.String, pl.Categorical)


def _parameter_names(training: Training) -> tuple[str, ...]:
    cuts = pairwise(level_names(training.blueprint.classes or ()))
    return (*training.blueprint.layout.names, *map("|".join, cuts))


ordinal = fit_function(Ordinal, "ordinal")
