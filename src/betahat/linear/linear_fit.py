"""What lm and glm fits share: coefficients, their covariance, and predictions from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl

from betahat.core.display import Grid, Summary, named_values
from betahat.core.fit import PredictionType
from betahat.core.numbers import SIGNIFICANCE_CODES, format_numbers
from betahat.data.factor import Column
from betahat.data.table import Data, Table
from betahat.formula.design import Design
from betahat.formula.frame import Frame, spread_rows
from betahat.linear.algebra.rows import Batch
from betahat.linear.algebra.triangular import combined_length, invert_upper
from betahat.linear.coefficients import (
    coefficient_grid,
    critical_value,
    exponentiated,
    interval_columns,
    require_log_ratios,
    term_table,
    wald_tests,
)
from betahat.linear.likelihood import LikelihoodFit
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import OptionError, counted, listing, warn
from betahat.runtime.limits import require_room
from betahat.runtime.records import checked, require
from betahat.runtime.threads import serial_blas

Interval: TypeAlias = Literal["confidence", "prediction"]
RobustType: TypeAlias = Literal["HC0", "HC1", "HC2", "HC3"]
ResidualType: TypeAlias = Literal["deviance", "pearson", "working", "response"]

_QUARTILE_NAMES = ("Min", "1Q", "Median", "3Q", "Max")


class RowParts(NamedTuple):
    """A fit at each of some rows."""

    mean: Floats
    # Those of the last least-squares step; None if they are all one.
    weights: Floats | None
    # The residuals of each `ResidualType`, and the one that R's `residuals` gives.
    deviance: Floats
    pearson: Floats
    working: Floats
    response: Floats
    usual: Floats


class QR(NamedTuple):
    q: Floats
    r: Floats


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LinearFit(LikelihoodFit):
    # Upper triangular, with R'R = X'WX over the kept columns.
    r_factor: Floats
    dispersion: float
    log_lik: float
    # Set when saving, since the summary needs it and the rows stay behind.
    residual_quartiles: Floats | None = None

    # The residuals that `augment` gives beside the usual ones.
    further_residuals: ClassVar[tuple[str, ...]] = ()

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def df_residual(self) -> int:
        return self.nobs - self.rank

    @property
    def parameters(self) -> int:
        """How many the likelihood has."""
        return self.rank + 1

    @property
    def aic(self) -> float:
        return 2 * self.parameters - 2 * self.log_lik

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs)) * self.parameters - 2 * self.log_lik

    @property
    def test_df(self) -> float:
        """The degrees of freedom of its t statistics; infinite if the dispersion is known."""
        return self.df_residual

    @property
    def studentises(self) -> bool:
        """Whether a studentised residual is scaled by the fit without its row."""
        return True

    @property
    def coef(self) -> dict[str, float]:
        """The estimates by R's names, NaN where aliased."""
        estimates = self._padded(self.coefficients[self.kept])
        return dict(zip(self.blueprint.layout.names, estimates.tolist(), strict=True))

    @cached_property
    def inverse_factor(self) -> Floats:
        """R⁻¹, with a row of zeros for each aliased column."""
        with serial_blas:
            inverse = invert_upper(self.r_factor)
        return spread_rows(inverse, self.kept if self.aliased else None, len(self.coefficients), 0)

    @property
    def vcov(self) -> Floats:
        """The covariance of the estimates, NaN where aliased."""
        require_room(len(self.coefficients), len(self.coefficients))
        inverse = self.inverse_factor[self.kept]
        with serial_blas:
            return self._padded_square(self.dispersion * (inverse @ inverse.T))

    def robust_vcov(self, type: RobustType = "HC3", data: Data = None) -> Floats:
        """A covariance that holds whatever each row's variance, as `sandwich::vcovHC`."""
        from betahat.linear.inference.influence import robust_covariance

        kind = checked("vcov", type, RobustType)
        require_room(len(self.coefficients), len(self.coefficients))
        return self._padded_square(robust_covariance(self, self.own_frame(data), kind))

    @property
    def fitted(self) -> Floats:
        """The mean of each training row that the fit used."""
        return self._mean(self._linear_predictor(self.training_frame()))

    @property
    def residuals(self) -> Floats:
        """As R's `residuals`: for a glm, the deviance residuals."""
        return self.row_parts(Batch.of(self.training_frame())).usual

    def resid(self, type: ResidualType, data: Data = None) -> Floats:
        """Residuals of a given type, for the complete rows of `data` or those of training."""
        with np.errstate(all="ignore"):
            parts = self.row_parts(Batch.of(self.training_frame(data)))
        return getattr(parts, checked("type", type, ResidualType))

    def row_parts(self, batch: Batch) -> RowParts:
        raise NotImplementedError

    def deviance_on(self, frame: Frame) -> float:
        residuals = self.row_parts(Batch.of(frame)).deviance
        return float(residuals @ residuals)

    def untestable(self) -> str | None:
        """Why the residuals cannot give the scale that tests need, if so."""
        if self.test_df == 0:
            return f"The fit is exact: {counted(self.nobs, 'row')} leave no degrees of freedom."
        if self.test_df < np.inf and self.dispersion * self.df_residual <= self._rounding():
            return "The fit is essentially perfect: its residuals are only rounding."
        return None

    def _rounding(self) -> float:
        effects = self.r_factor @ self.coefficients[self.kept]
        return 1e-26 * self._total_deviance + 1e-30 * float(effects @ effects)

    def tidy(
        self,
        conf_int: bool | Literal["wald"] = False,
        level: float = 0.95,
        vcov: RobustType | None = None,
        *,
        exponentiate: bool = False,
        data: Data = None,
    ) -> pl.DataFrame:
        """A row per column of the model matrix; NaN where it is aliased.

        A glm's intervals are by profile likelihood, unless `conf_int` is "wald" or `vcov` asks for
        robust errors. `exponentiate` gives odds or rate ratios. A loaded fit may need `data`.
        """
        if (flaw := self.untestable()) is not None:
            warn(f"{flaw} Its standard errors and tests mean nothing.")
        columns, df = self._tests(vcov, data), self.df_for(vcov)
        if conf_int is not False and checked("conf_int", conf_int, bool | Literal["wald"]):
            margins = critical_value(level, df) * columns["std_error"]
            columns |= interval_columns(columns["estimate"], margins)
            if conf_int != "wald" and vcov is None and flaw is None:
                columns |= self._profiled(level, data)
        if exponentiate is not False and checked("exponentiate", exponentiate, bool):
            require_log_ratios(self.spec, self.blueprint)
            columns = exponentiated(columns)
        return term_table(self.blueprint.layout.names, columns)

    def df_for(self, vcov: RobustType | None) -> float:
        """The degrees of freedom of tests with this covariance."""
        return self.test_df

    def _tests(self, vcov: RobustType | None = None, data: Data = None) -> dict[str, Floats]:
        if vcov is None:
            variances = np.einsum("ij,ij->i", self.inverse_factor, self.inverse_factor)[self.kept]
            errors = self._padded(np.sqrt(self.dispersion) * np.sqrt(variances))
        else:
            errors = np.sqrt(np.maximum(self.robust_vcov(vcov, data).diagonal(), 0))
        return wald_tests(self._padded(self.coefficients[self.kept]), errors, self.df_for(vcov))

    def _profiled(self, level: float, data: Data) -> dict[str, Floats]:
        """The limits of the intervals, where they differ from Wald's."""
        return {}

    def diagnostics(self, data: Data = None) -> pl.DataFrame:
        """The columns that `augment` adds, for the rows used alone. `row` counts from 0."""
        from betahat.linear.inference.influence import diagnostics

        frame = self.own_frame(data)
        return pl.DataFrame({"row": frame.rows, **diagnostics(self, frame)}, nan_to_null=True)

    def _row_results(self, table: Table) -> dict[str, Column]:
        """Only the rows that the fit was made from have a leverage and an influence on it."""
        from betahat.linear.inference.influence import diagnostics

        if (frame := self.own_frame_in(table)) is not None:
            return {name: frame.spread(found) for name, found in diagnostics(self, frame).items()}
        results: dict[str, Column] = {"fitted": self._fitted_on(table)}
        if self.has_response(table):
            frame = self.frame_with_response(table)
            with np.errstate(all="ignore"):
                results["resid"] = frame.spread(self.row_parts(Batch.of(frame)).usual)
        return results

    def _fitted_on(self, table: Table) -> Floats:
        frame = self.frame_for(table)
        return frame.spread(self._mean(self._link(frame)))

    def qr(self, data: Data = None) -> QR:
        """The factors of the model matrix, less aliased columns, with rows times root weights."""
        frame = self.own_frame(data)
        matrix = frame.design.to_array()[:, self.kept]
        if (weights := self.row_parts(Batch.of(frame)).weights) is not None:
            matrix *= np.sqrt(weights)[:, None]
        with serial_blas:
            return QR(*np.linalg.qr(matrix))

    def _common_glance(self) -> dict[str, float]:
        names = ("nobs", "df_residual", "log_lik", "aic", "bic", "deviance")
        return {name: getattr(self, name) for name in names}

    def predict(
        self,
        data: Data = None,
        type: PredictionType | None = None,
        *,
        interval: Interval | None = None,
        level: float = 0.95,
        **options: Any,
    ) -> Any:
        """One prediction per row. With `interval`, a table of `fit`, `lower` and `upper`."""
        if checked("interval", interval, Interval | None) is None or options:
            return super().predict(data, type, **options)
        if self._prediction_type(type or self._default_type()) not in ("response", "link"):
            raise OptionError("An interval needs type='response' or type='link'.")
        if (flaw := self.untestable()) is not None:
            warn(f"{flaw} Its intervals mean nothing.")
        frame = self.frame_for(self.table_or_training(data))
        variance = self.unscaled_variance(frame.design)
        if interval == "prediction":
            variance += self.unscaled_noise(frame)
        middle = self._link(frame)
        margin = critical_value(level, self.test_df) * np.sqrt(self.dispersion * variance)
        bands = np.column_stack([middle, middle - margin, middle + margin])
        if type != "link":
            bands = self._mean_bands(bands)
        return pl.DataFrame(
            frame.spread(bands), ["fit", "lower", "upper"], orient="row", nan_to_null=True
        )

    def unscaled_variance(self, design: Design) -> Floats:
        """x'(X'WX)⁻¹x for each row x of a design."""
        from betahat.linear.inference.leverage import quadratic_forms

        return quadratic_forms(design, self.inverse_factor)

    def unscaled_noise(self, frame: Frame) -> Floats | float:
        """The variance of a new response about its mean, over the dispersion."""
        raise NotImplementedError

    def _mean(self, predictor: Floats) -> Floats:
        return predictor

    def _mean_bands(self, bands: Floats) -> Floats:
        """From columns of the linear predictor and its two limits."""
        return bands

    def _predict(self, frame: Frame) -> Floats:
        return self._mean(self._link(frame))

    def _link(self, frame: Frame) -> Floats:
        self._warn_if_undetermined(frame)
        return self._linear_predictor(frame)

    def _linear_predictor(self, frame: Frame) -> Floats:
        predictor = frame.design.times(self.coefficients)
        return predictor if frame.offset is None else predictor + frame.offset

    def _null_direction_size(self) -> float:
        assert self.null_direction is not None
        return combined_length(self.null_direction[self.kept], self.r_factor)

    def _padded(self, values: Floats) -> Floats:
        if len(values) == len(self.coefficients):
            return values
        result = np.full(len(self.coefficients), np.nan)
        result[self.kept] = values
        return result

    def _padded_square(self, values: Floats) -> Floats:
        result = np.full((len(self.coefficients),) * 2, np.nan)
        result[np.ix_(self.kept, self.kept)] = values
        return result

    def brief(self) -> Summary:
        coef = self.coef
        values = named_values(list(coef), coef.values())
        return Summary(self.heading(), "Coefficients:" if coef else "No coefficients", *values)

    def _residual_summary(self, title: str) -> Summary | None:
        quartiles = self._residual_quartiles()
        if quartiles is None:
            return None
        largest = np.abs(quartiles).max()
        rounded = quartiles.round(max(0, round(5 - np.log10(largest)))) if largest else quartiles
        return Summary(title, Grid(_QUARTILE_NAMES, [format_numbers(rounded)], ()), "")

    def _coefficient_summary(self) -> Summary:
        if not len(self.coefficients):
            return Summary("No coefficients", "")
        title, notes = "Coefficients:", []
        if self.aliased:
            title += f" ({len(self.aliased):,} not defined because of singularities)"
            notes.append(f"Aliased with earlier columns: {listing(self.aliased)}")
        if (flaw := self.untestable()) is not None:
            notes.append(f"{flaw} Its tests mean nothing.")
        letter = "z" if self.test_df == np.inf else "t"
        grid = coefficient_grid(self.blueprint.layout.names, self._tests(), letter)
        return Summary(title, grid, "---", SIGNIFICANCE_CODES, *notes, "")

    def _residual_quartiles(self) -> Floats | None:
        if self.training.frame is None:
            return self.residual_quartiles
        residuals = self.row_parts(Batch.of(self.training.frame)).deviance
        return np.quantile(residuals, [0, 0.25, 0.5, 0.75, 1])

    def for_saving(self) -> Self:
        return replace(self, residual_quartiles=self._residual_quartiles())

    def check(self) -> None:
        super().check()
        require(self.coefficients.shape == (self.blueprint.layout.width,), "coefficients")
        require(self.r_factor.shape == (self.rank, self.rank) and self.rank <= self.nobs, "factor")
        require(self.residual_quartiles is None or self.residual_quartiles.shape == (5,), "summary")


def gram_seconds(frame: Frame) -> float:
    """Roughly what one least-squares step costs on one core."""
    layout = frame.blueprint.layout
    numeric, slots, rank = layout.first_cell, len(layout.slots), min(layout.width, frame.height)
    per_row = 10 + 2 * numeric + numeric**2 / 40 + slots * (slots + numeric / 4)
    return 3e-4 + 1e-9 * (frame.height * per_row + layout.width * rank * (10 + rank / 30))
