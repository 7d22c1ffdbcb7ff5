"""A fitted Cox model: its tests, residuals and predicted curves (Therneau and Grambsch 2000)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import polars as pl
from scipy.special import chdtrc

from betahat.core.concordance import concordance
from betahat.core.display import Summary, frame_grid
from betahat.core.numbers import format_number
from betahat.data.factor import Column, combinations_of
from betahat.data.table import Data, Table
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.inference.iterative import IterativeFit
from betahat.inference.sandwich import RowScores
from betahat.regression.newton import Newton
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.limits import require_room
from betahat.runtime.records import checked, require
from betahat.survival.baseline import Baseline, hazard_variances
from betahat.survival.curves import chi_squared_line, survival_columns
from betahat.survival.partial_likelihood import PartialLikelihood, RiskPoint, Ties
from betahat.survival.proportionality import TimeTransform, proportionality_tests
from betahat.survival.risk_sets import read_times, strata_codes

RowResidual: TypeAlias = Literal["martingale", "deviance"]
ColumnResidual: TypeAlias = Literal["score", "dfbeta", "schoenfeld", "scaled_schoenfeld"]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CoxFit(IterativeFit, tag="cox.fit"):
    """It predicts the hazard relative to a row at `centre`, which has the baseline hazard."""

    ties: Ties
    centre: Floats
    inverse_information: Floats
    events: int
    score_statistic: float
    baseline: Baseline
    # With its standard error. Set when saving, since the rows stay behind.
    saved_concordance: tuple[float, float] | None = None

    separation_cause = "the likelihood rises for ever, which a level with no event can cause"
    _documented = (
        "events null_deviance concordance tests residuals resid proportionality survival "
        "baseline_hazard"
    )
    _plots = "`survival`, `proportionality`"

    @property
    def covariance(self) -> Floats:
        return self.inverse_information

    @property
    def link_name(self) -> str:
        return "log"

    @property
    def bic_count(self) -> float:
        return self.events

    def link_gradient(self, frame: Frame) -> Design:
        return frame.design.shifted(self.centre)

    def _mean(self, predictor: Floats) -> Floats:
        return np.exp(predictor.clip(-700, 700))

    def _likelihood(self, frame: Frame) -> tuple[PartialLikelihood, RiskPoint]:
        likelihood = PartialLikelihood(frame, self.centre, self.ties)
        return likelihood, likelihood.at(self.coefficients)

    def row_scores(self, frame: Frame) -> RowScores:
        likelihood, point = self._likelihood(frame)
        residuals = Design.of_columns(list(likelihood.score_residuals(point)), frame.height)
        return RowScores(residuals, likelihood.weights[None])

    def submodel_deviances(self, frame: Frame, subsets: Sequence[Ints]) -> list[float]:
        likelihood = PartialLikelihood(frame, self.centre, self.ties)
        return [Newton(likelihood, columns).path.last.objective for columns in subsets]

    def deviance_on(self, frame: Frame) -> float:
        return self._likelihood(frame)[1].objective

    @cached_property
    def _concordance(self) -> tuple[float, float]:
        if self.saved_concordance is not None:
            return self.saved_concordance
        frame = self.training_frame()
        strata = combinations_of(strata_codes(frame))[1] if self.blueprint.parts else None
        value, influence = concordance(
            frame.y, self._linear_predictor(frame), frame.weights, strata
        )
        return value, float(np.linalg.norm(influence))

    @property
    def concordance(self) -> float:
        """The share of comparable pairs of training rows that it ranks rightly, within strata."""
        return self._concordance[0]

    @property
    def tests(self) -> pl.DataFrame:
        """Of all the coefficients together: `test, statistic, df, p_value`."""
        df, gain = self.parameters, self.null_deviance - self.deviance
        statistics = np.array([gain, self.wald_statistic(self.kept), self.score_statistic])
        names = {"test": ["Likelihood ratio", "Wald", "Score (log-rank)"]}
        p_values = chdtrc(df, np.maximum(statistics, 0)) if df else np.full(3, np.nan)
        return pl.DataFrame(names | {"statistic": statistics, "df": df, "p_value": p_values})

    @property
    def residuals(self) -> Floats:
        """The martingale residuals, as R's `residuals`."""
        return self.resid()

    def resid(self, type: RowResidual | ColumnResidual = "martingale", data: Data = None) -> Any:
        """An array with a residual per row that was used, or a table with a column per coefficient.

        Args:
            type: "martingale" or "deviance"; for a table, "score", "dfbeta", "schoenfeld" or
                "scaled_schoenfeld". Schoenfeld's have a row per event, in the order of strata and
                time.

        Examples:
            >>> bh.cox("Surv(Reaction) ~ Days", bh.dataset("sleepstudy")).resid("dfbeta")
        """
        kind = checked("type", type, RowResidual | ColumnResidual)
        likelihood, point = self._likelihood(self.own_frame(data))
        if kind in ("martingale", "deviance"):
            status, expected = likelihood.status, likelihood.expected(point)
            if kind == "martingale":
                return status - expected
            squares = -2 * (status - expected + np.log(np.where(status, expected, 1)))
            return np.sign(status - expected) * np.sqrt(np.maximum(squares, 0))
        names, covariance = np.array(self.coefficient_names)[self.kept], self.covariance
        if kind in ("score", "dfbeta"):
            values = likelihood.score_residuals(point)[self.kept]
            values = covariance @ values * likelihood.weights if kind == "dfbeta" else values
            return pl.DataFrame(dict(zip(names, values, strict=True)))
        exits, rows = likelihood.sets.exits, np.flatnonzero(likelihood.status)
        rows = rows[np.argsort(exits[rows], kind="stable")]
        values = likelihood.schoenfeld_residuals(point, likelihood.set_means(point))
        values = values[np.ix_(self.kept, rows)]
        if kind == "scaled_schoenfeld":
            values = len(rows) * covariance @ values + self.coefficients[self.kept, None]
        times = {".time" if "time" in names else "time": likelihood.sets.times[exits[rows]]}
        return pl.DataFrame(times | dict(zip(names, values, strict=True)))

    def proportionality(self, transform: TimeTransform = "km", data: Data = None) -> pl.DataFrame:
        """A table of tests that each term's effect, and all, are constant in time, as `cox.zph`.

        Args:
            transform: The scale of time: "km", "rank", "identity" or "log".

        Examples:
            >>> bh.cox("Surv(Reaction) ~ Days", bh.dataset("sleepstudy")).proportionality("rank")
        """
        frame, transform = self.own_frame(data), checked("transform", transform, TimeTransform)
        return proportionality_tests(frame, *self._likelihood(frame), self.kept, transform)

    def survival(
        self,
        data: Data = None,
        times: Any = None,
        *,
        conf_int: bool = False,
        level: float = 0.95,
        training: Data = None,
    ) -> pl.DataFrame:
        """Each row's chance of lasting beyond each time: a table of `row, time, estimate`.

        Args:
            times: By default those of the events. After the last that was observed, nothing is
                known.
            conf_int: Add `conf_low` and `conf_high`.
            training: The training rows, which a loaded fit needs for that.

        Examples:
            >>> fit = bh.cox("Surv(Reaction) ~ Days", bh.dataset("sleepstudy"))
            >>> fit.survival({"Days": [0, 9]}, times=[250, 300], conf_int=True)
        """
        table = self.table_or_training(data)
        frame = self.frame_for(table)
        at = read_times(self.baseline.event_times if times is None else times)
        require_room(table.height, 6 * len(at))
        risks, strata = self._predict(frame), self.baseline.strata_of(frame)
        hazards = risks[:, None] * self.baseline.at(strata, at)
        columns = {"estimate": np.exp(-hazards)}
        if checked("conf_int", conf_int, bool):
            likelihood, point = self._likelihood(self.own_frame(training))
            x, covariance = self.link_gradient(frame).to_array(), np.nan_to_num(self.vcov)
            variances = hazard_variances(likelihood, point, covariance, x, strata, at)
            columns = survival_columns(columns["estimate"], risks[:, None] ** 2 * variances, level)
        places = {"row": np.arange(table.height).repeat(len(at)), "time": np.tile(at, table.height)}
        values = {name: frame.spread(each).ravel() for name, each in columns.items()}
        return pl.DataFrame(places | values, nan_to_null=True)

    @property
    def baseline_hazard(self) -> pl.DataFrame:
        """`time, hazard`, after any `stratum`: the cumulative hazard where `predict` is one."""
        return self.baseline.table(self.blueprint)

    def _row_results(self, table: Table) -> dict[str, Column]:
        results, frame = super()._row_results(table), self.training.frame
        is_own = frame is not None and table is frame.table
        return results | {"resid": frame.spread(self.residuals)} if frame and is_own else results

    def glance(self) -> pl.DataFrame:
        return self._glance_with("null_deviance", "events", "concordance")

    def summary(self) -> Summary:
        value, error = (format_number(each, 3) for each in self._concordance)
        ratios = self.tidy(conf_int=True, exponentiate=True).rename({"estimate": "hazard_ratio"})
        tests = (
            chi_squared_line(f"{test} test", statistic, df, p_value)
            for test, statistic, df, p_value in self.tests.rows()
            if df
        )
        return Summary(
            self.heading(),
            f"{self.nobs:,} rows, {self.events:,} events",
            "",
            self.coefficient_summary(),
            frame_grid(ratios["term", "hazard_ratio", "conf_low", "conf_high"]),
            "",
            f"Concordance: {value} (standard error {error})",
            *tests,
            *self.problems(),
        )

    def for_saving(self) -> Self:
        return replace(super().for_saving(), saved_concordance=self._concordance)

    def check(self) -> None:
        super().check()
        require(
            self.coefficients.ndim == 1 and self.centre.shape == self.coefficients.shape, "centre"
        )
        require(self.inverse_information.shape == (len(self.kept),) * 2, "covariance")
        require(self.classes is None and self.events > 0 and self.saved_concordance, "response")
        self.baseline.check_against(self.blueprint)
