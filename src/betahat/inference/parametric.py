"""The estimates, tests, tables and intervals that every fit with coefficients has."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import polars as pl

from betahat.core.display import Summary, named_values
from betahat.core.numbers import SIGNIFICANCE_CODES
from betahat.core.prediction import PredictionType, typed_predict
from betahat.core.spec import Spec
from betahat.data.table import Data, Table, as_table
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.inference.covariances import Vcov, estimate_covariance
from betahat.inference.protocol import CoefficientProtocol
from betahat.inference.tables import (
    chi_squared,
    coefficient_grid,
    critical_value,
    exponentiated,
    likelihood_columns,
    term_table,
    wald_tests,
)
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, OptionError, counted, listing, warn
from betahat.runtime.limits import require_room
from betahat.runtime.records import checked
from betahat.runtime.threads import serial_blas

Interval: TypeAlias = Literal["confidence", "prediction"]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ParametricFit(CoefficientProtocol):
    _documented = (
        "coef vcov vcov_table with_vcov robust_vcov clusters aliased separated deviance "
        "df_residual log_lik aic bic"
    )
    _plots = "`coefficients`"

    @property
    def estimates(self) -> Floats:
        return np.where(self.is_estimated, self.coefficients.T.ravel(), np.nan)

    @property
    def coef(self) -> dict[str, Any]:
        """The estimates by R's names, NaN where aliased."""
        return dict(zip(self.coefficient_names, self.estimates.tolist(), strict=True))

    @property
    def vcov(self) -> Floats:
        """The covariance of the estimates in the order of `tidy`, NaN where aliased."""
        require_room(self.coefficients.size, self.coefficients.size)
        result, chosen = np.full((self.coefficients.size,) * 2, np.nan), self.chosen_covariance
        with serial_blas:
            matrix = self.covariance if chosen is None else chosen.matrix
        result[np.ix_(self.is_estimated, self.is_estimated)] = matrix
        return result

    @property
    def vcov_table(self) -> pl.DataFrame:
        """`vcov` with its names: `term`, and a column for each coefficient."""
        names = self.coefficient_names
        labels = {".term" if "term" in names else "term": names}
        return pl.DataFrame({**labels, **dict(zip(names, self.vcov, strict=True))})

    def with_vcov(self, vcov: Vcov | None, data: Data = None) -> Self:
        """The same fit, with another covariance for all its errors, tests, intervals and plots.

        `save` and `update` keep it.

        Examples:
            >>> bh.lm("lifeExp ~ year", bh.dataset("gapminder")).with_vcov("~ country").summary()
        """
        if vcov is None:
            return self
        require_room(self.coefficients.size, self.coefficients.size)
        with serial_blas:
            return replace(self, chosen_covariance=estimate_covariance(self, vcov, data))

    def robust_vcov(self, type: Vcov = "HC3", data: Data = None) -> Floats:
        """The matrix that `with_vcov` would use.

        Args:
            type: Any `vcov` that it takes; by default that of `sandwich::vcovHC`.

        Examples:
            >>> bh.lm("medv ~ lstat", bh.dataset("Boston")).robust_vcov("HC1")
        """
        return self.with_vcov(type, data).vcov

    def refit(self, spec: Spec[Self], data: Data) -> Self:
        fit, chosen = super().refit(spec, data), self.chosen_covariance
        if chosen is not None and chosen.request is None:
            warn("The matrix given as vcov does not carry over, so the new fit has its own errors.")
        return fit.with_vcov(None if chosen is None else chosen.request)

    @property
    def vcov_label(self) -> str | None:
        return None if self.chosen_covariance is None else self.chosen_covariance.label

    @property
    def clusters(self) -> dict[str, int]:
        """The number of clusters in each grouping that its errors are clustered by."""
        return {} if self.chosen_covariance is None else dict(self.chosen_covariance.clusters)

    def covariance_notes(self) -> list[str]:
        counts = " and ".join(f"{count:,}" for count in self.clusters.values())
        ending = f" ({counts} clusters)" if counts else ""
        return [f"Standard errors: {self.vcov_label}{ending}"] if self.vcov_label else []

    @property
    def tests_by_wald(self) -> bool:
        """Whether `anova` must use the covariance, since deviances are no guide."""
        return self.chosen_covariance is not None or not self.has_deviance_tests

    def df_for(self, contrasts: Floats | None) -> Any:
        """`contrast_df`, under the covariance in use."""
        chosen = self.chosen_covariance
        return self.contrast_df(contrasts) if chosen is None else chosen.df

    def standard_errors(self) -> Floats:
        return np.sqrt(np.maximum(self.vcov.diagonal(), 0))

    def wald_statistic(self, columns: Ints) -> float:
        """Chi-squared, for the hypothesis that these coefficients are all zero."""
        return chi_squared(self.estimates[columns], self.vcov[np.ix_(columns, columns)])

    @property
    def bic_count(self) -> float:
        """The sample size in BIC."""
        return self.nobs

    @property
    def likelihood_columns(self) -> dict[str, Any]:
        counts = self.nobs, self.df_residual, self.parameters
        return likelihood_columns(*counts, self.log_lik, self.deviance, self.bic_count)

    def _glance_with(self, *names: str) -> pl.DataFrame:
        """The columns of the likelihood, and then these attributes."""
        return pl.DataFrame(self.likelihood_columns | {name: getattr(self, name) for name in names})

    @property
    def aic(self) -> float:
        return float(self.likelihood_columns["aic"])

    @property
    def bic(self) -> float:
        return float(self.likelihood_columns["bic"])

    @property
    def fitted(self) -> Floats:
        """The mean of each training row that the fit used."""
        with serial_blas:
            return self._mean(self._linear_predictor(self.training_frame()))

    def tidy(
        self,
        conf_int: bool | Literal["wald"] = False,
        level: float = 0.95,
        vcov: Vcov | None = None,
        *,
        exponentiate: bool = False,
        data: Data = None,
    ) -> pl.DataFrame:
        """A row per coefficient: `term, estimate, std_error, statistic, p_value`; NaN if aliased.

        Args:
            conf_int: Add `conf_low` and `conf_high`. A glm's are by profile likelihood, unless this
                is "wald" or there is a `vcov`.
            exponentiate: Give estimates and limits as odds, rate or hazard ratios.
            data: The training rows, which a loaded fit may need.

        Examples:
            >>> bh.lm("medv ~ .", bh.dataset("Boston")).tidy(conf_int=True, vcov="HC3")
        """
        if (flaw := self.untestable()) is not None:
            warn(f"{flaw} Its standard errors and tests mean nothing.")
        wanted = conf_int is not False and checked("conf_int", conf_int, bool | Literal["wald"])
        fit = self.with_vcov(vcov, data)
        errors, df = fit.standard_errors(), fit.df_for(None)
        columns = wald_tests(self.estimates, errors, df, level if wanted else None)
        if wanted is True and fit.chosen_covariance is None and flaw is None:
            columns |= self._profile_limits(level, data)
        if exponentiate is not False and checked("exponentiate", exponentiate, bool):
            columns = exponentiated(columns, self.link_name, self.blueprint)
        return fit._labelled(columns)

    def _labelled(self, columns: dict[str, Floats]) -> pl.DataFrame:
        return term_table(self.coefficient_names, columns)

    def _profile_limits(self, level: float, data: Data) -> dict[str, Floats]:
        """The limits of the intervals, where they differ from Wald's."""
        return {}

    def brief(self) -> Summary:
        values = named_values(list(self.coefficient_names), self.estimates)
        return Summary(self.heading(), "Coefficients:" if values else "No coefficients", *values)

    def aliasing_notes(self) -> list[str]:
        return [f"Aliased with earlier columns: {listing(self.aliased)}"] if self.aliased else []

    def coefficient_summary(self) -> Summary:
        if not len(self.coefficients):
            return Summary("No coefficients", "")
        title, notes = "Coefficients:", self.aliasing_notes()
        if self.aliased:
            title += f" ({len(self.aliased):,} not defined because of singularities)"
        if (flaw := self.untestable()) is not None:
            notes.append(f"{flaw} Its tests mean nothing.")
        notes += self.covariance_notes()
        df = self.df_for(None)
        tests = wald_tests(self.estimates, self.standard_errors(), df)
        grid = coefficient_grid(self.coefficient_names, tests, "z" if np.isinf(df).all() else "t")
        return Summary(title, grid, "---", SIGNIFICANCE_CODES, *notes, "")

    @typed_predict
    def predict(
        self,
        /,
        data: Data = None,
        type: PredictionType | None = None,
        *,
        interval: Interval | None = None,
        level: float = 0.95,
        **options: Any,
    ) -> Any:
        """One prediction for each row, missing where the row cannot be predicted.

        Args:
            interval: "confidence" for the mean or, with normal errors, "prediction" for a new
                response.
        """
        if checked("interval", interval, Interval | None) is None or options:
            return super().predict(data, type, **options)
        if self._prediction_type(type or self._default_type()) not in ("response", "link"):
            raise OptionError("An interval needs type='response' or type='link'.")
        if (flaw := self.untestable()) is not None:
            warn(f"{flaw} Its intervals mean nothing.")
        frame = self.frame_for(self.table_or_training(data))
        design, chosen = self.link_gradient(frame), self.chosen_covariance
        variance = self._link_variance(design)
        if interval == "prediction":
            variance += self.dispersion * self.unscaled_noise(frame)
        df = self.prediction_df(design) if chosen is None else chosen.df
        middle = self._link(frame)
        margin = critical_value(level, df) * np.sqrt(variance)
        bands = np.column_stack([middle, middle - margin, middle + margin])
        bands = frame.spread(bands if type == "link" else self._mean_bands(bands))
        return pl.DataFrame(bands, ["fit", "lower", "upper"], orient="row", nan_to_null=True)

    def _link_variance(self, design: Design) -> Floats:
        if self.chosen_covariance is None:
            return self.dispersion * self.unscaled_variance(design)
        matrix, variances = np.nan_to_num(self.vcov), np.empty(design.height)
        with serial_blas:
            for rows, columns in design.dense_blocks():
                variances[rows] = np.einsum("ij,ij->j", columns, matrix @ columns)
        return np.where(variances < 0, np.nan, variances)

    def own_frame(self, data: Data = None) -> Frame:
        """The rows that this fit was made from. If they are given, it checks that they are."""
        if data is None:
            return self.training_frame()
        if (frame := self.own_frame_in(as_table(data))) is None:
            self.training_frame(data)  # Names any column that is missing.
            raise DataError(
                f"These are not the {counted(self.nobs, 'row')} that the model was fitted to. "
                "Pass those as data=, or fit it to these."
            )
        return frame

    def own_frame_in(self, table: Table) -> Frame | None:
        """The table's complete rows, if they are those of the fit."""
        if self.training.frame is not None and table is self.training.frame.table:
            return self.training.frame
        if table.height < self.nobs:
            return None
        try:
            frame = self.training_frame(table)
        except DataError:  # It lacks the response or the weights, so it is another table.
            return None
        with np.errstate(all="ignore"):
            return frame if self.was_fitted_to(frame) else None
