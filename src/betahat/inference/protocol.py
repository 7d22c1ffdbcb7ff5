"""What a fit with coefficients must provide, and all that it then gets.

Every covariance, test and table in this folder is written against `ParametricFit`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, TypeAlias, cast

import numpy as np
import polars as pl

from betahat.core.display import Summary, named_values
from betahat.core.fit import Fit
from betahat.core.numbers import SIGNIFICANCE_CODES
from betahat.core.prediction import PredictionType
from betahat.core.spec import Spec
from betahat.data.factor import Factor
from betahat.data.table import Data, Table, as_table
from betahat.formula.design import Design
from betahat.formula.frame import Frame, spread_rows
from betahat.formula.quadratic_forms import quadratic_forms
from betahat.inference.column_space import ColumnSpace, plain_column_space
from betahat.inference.covariances import Covariance, Vcov, estimate_covariance
from betahat.inference.sandwich import RowScores
from betahat.inference.tables import (
    chi_squared,
    coefficient_grid,
    critical_value,
    exponentiated,
    likelihood_columns,
    term_table,
    wald_tests,
)
from betahat.numerics.triangular import invert_upper
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError, OptionError, counted, listing, warn
from betahat.runtime.limits import require_room
from betahat.runtime.records import checked, require
from betahat.runtime.threads import serial_blas

Interval: TypeAlias = Literal["confidence", "prediction"]
Scale: TypeAlias = Literal["link", "response"]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ParametricFit(Fit):
    """A subclass provides `covariance`. The rest of the protocol is optional, or has a default.

    Vectors over the coefficients take the columns of `coefficients` one after another.
    """

    # A row per column of the model matrix, and zero where aliased.
    coefficients: Floats
    # The columns that are not aliased.
    kept: Ints
    # A direction in which the coefficients are not determined; None at full rank.
    null_direction: Floats | None = None
    log_lik: float
    deviance: float
    null_deviance: float
    dispersion: float = 1.0
    # The coefficients that have no finite estimate.
    separated: tuple[str, ...] = ()
    # From `with_vcov`. It stands in for `covariance` in every test and interval.
    chosen_covariance: Covariance | None = None

    # If so, `effects` give its tests of terms as sums of squares.
    is_least_squares: ClassVar[bool] = False
    # If not, its deviance is no likelihood ratio.
    has_deviance_tests: ClassVar[bool] = True
    # If not, a clustered covariance is mended only where a coefficient's own variance is negative.
    needs_definite_covariance: ClassVar[bool] = False
    has_linear_predictor = True

    _documented = (
        "coef vcov vcov_table with_vcov robust_vcov clusters aliased separated deviance "
        "df_residual log_lik aic bic"
    )

    # The protocol.

    @property
    def covariance(self) -> Floats:
        """Of the coefficients that are not aliased."""
        raise NotImplementedError

    @cached_property
    def r_factor(self) -> Floats:
        """Upper triangular. R'R is the information of the coefficients that are not aliased."""
        lower = np.linalg.cholesky(self.covariance[::-1, ::-1] / self.dispersion)
        return invert_upper(np.asarray(lower[::-1, ::-1], np.float64))

    @cached_property
    def inverse_factor(self) -> Floats:
        """R⁻¹, with zeros where aliased. The bread of a sandwich is this times its transpose."""
        with serial_blas:
            return self._padded(invert_upper(self.r_factor), 0)

    def _padded(self, values: Floats, fill: float) -> Floats:
        size = self.coefficients.size
        places = None if len(values) == size else np.flatnonzero(self.is_estimated)
        return spread_rows(values, places, size, fill)

    def row_scores(self, frame: Frame) -> RowScores:
        """Each row's share of the likelihood's gradient, times the dispersion."""
        raise self._lacks("robust errors")

    def leverages(self, frame: Frame) -> Floats:
        raise self._lacks("leverages, so use HC0 or HC1")

    @property
    def test_df(self) -> float:
        """The degrees of freedom of its t statistics; infinite if the dispersion is known."""
        return np.inf

    def contrast_df(self, contrasts: Floats | None) -> Any:
        """For a test of these combinations together or, with None, of each coefficient."""
        return self.test_df

    def prediction_df(self, design: Design) -> Any:
        """The degrees of freedom of each row's interval, or of all."""
        return self.test_df

    @property
    def robust_df(self) -> float:
        """`test_df` under another covariance than its own, as in `lmtest::coeftest`."""
        return self.test_df if self.is_least_squares else np.inf

    @property
    def mean_parameters(self) -> int:
        """How many were estimated for the means."""
        return int(self.is_estimated.sum())

    def cluster_scales(self, frame: Frame, clusters: Sequence[Factor], counts: Ints) -> Floats:
        """The small-sample factor of each sum over so many clusters, as in `sandwich::vcovCL`."""
        spent = self.mean_parameters if self.is_least_squares else 1
        return counts / (counts - 1) * (self.nobs - 1) / (self.nobs - spent)

    @property
    def absorbed_levels(self) -> dict[str, int]:
        """The number of levels of each absorbed factor."""
        return {}

    def link_gradient(self, frame: Frame) -> Design:
        """The gradient of each row's linear predictor by the coefficients."""
        return frame.design

    def summed_predictions(
        self, frame: Frame, weights: Floats, scale: Scale
    ) -> tuple[Floats, Floats]:
        """Weighted sums of the rows' predictions, a sum for each column of `weights`, and their
        gradients by `estimates`: sums by outputs, and sums by outputs by coefficients.

        There is one output, unless each class has a probability or a linear predictor of its own.
        """
        values, slopes = self._link(frame), weights
        if scale == "response":
            from betahat.regression.links import link_named  # lm runs without SciPy.

            link = link_named(cast(Any, self.link_name))
            values, _, slope = link.inverse(values)
            slopes = weights * slope[:, None]
        return (values @ weights)[:, None], self.link_gradient(frame).cross(slopes).T[:, None]

    def submodel_deviances(self, frame: Frame, subsets: Sequence[Ints]) -> Sequence[float]:
        """The least deviance over each of these sets of columns."""
        raise self._lacks("tests of terms, so use linear_hypothesis")

    def own_anova(
        self, fits: Sequence["ParametricFit"], kind: int, test: str | None, data: Data
    ) -> pl.DataFrame | None:
        """`anova`'s table for fits that include this one, if it has tests of its own."""
        return None

    def column_space(self, frame: Callable[[], Frame]) -> ColumnSpace:
        """It calls `frame` only if it needs the rows, which a loaded fit lacks."""
        space = plain_column_space(frame(), self.kept)
        space.place_aliased(frame(), frame().weights)
        return space

    @property
    def effects(self) -> Floats:
        """The response's part along each kept column in turn."""
        raise NotImplementedError

    def gain_over(self, other: Self) -> float:
        """Twice the log of the likelihood ratio, times the dispersion."""
        return other.deviance - self.deviance

    @property
    def link_name(self) -> str:
        return "identity"

    @property
    def model_kind(self) -> str:
        """Only fits of one kind can be tested against each other."""
        return type(self.spec).__name__.lower()

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return self.blueprint.layout.names

    @property
    def coefficient_terms(self) -> Ints:
        """The term of each coefficient, counting from 1; 0 for an intercept."""
        return np.resize(self.blueprint.layout.assign, self.coefficients.size)

    @property
    def parameters(self) -> int:
        """How many the likelihood has."""
        return int(self.is_estimated.sum())

    @property
    def df_residual(self) -> int:
        return self.nobs - len(self.kept)

    def untestable(self) -> str | None:
        """Why the residuals cannot give the scale that tests need, if so."""
        return None

    def was_fitted_to(self, frame: Frame) -> bool:
        return frame.nobs == self.nobs

    def _lacks(self, what: str) -> OptionError:
        return OptionError(f"A fit of {self.model_kind} has no {what}.")

    # What follows from it.

    @cached_property
    def is_estimated(self) -> Bools:
        marks = np.zeros(self.coefficients.T.shape, dtype=np.bool_)
        marks[..., self.kept] = True
        return marks.ravel()

    @property
    def estimates(self) -> Floats:
        return np.where(self.is_estimated, self.coefficients.T.ravel(), np.nan)

    @property
    def coef(self) -> dict[str, Any]:
        """The estimates by R's names, NaN where aliased."""
        return dict(zip(self.coefficient_names, self.estimates.tolist(), strict=True))

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones determine, and that therefore have no estimate."""
        names = self.blueprint.layout.names
        return [] if len(self.kept) == len(names) else np.delete(names, self.kept).tolist()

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

        `vcov` is "HC0" to "HC3", clusters as "~ firm" or "~ firm + year", `NeweyWest()`, a matrix,
        or "iid" for the model's own. `save` and `update` keep it. A loaded fit needs `data`.

        >>> bh.lm("lifeExp ~ year", bh.dataset("gapminder")).with_vcov("~ country").summary()
        """
        if vcov is None:
            return self
        require_room(self.coefficients.size, self.coefficients.size)
        with serial_blas:
            return replace(self, chosen_covariance=estimate_covariance(self, vcov, data))

    def robust_vcov(self, type: Vcov = "HC3", data: Data = None) -> Floats:
        """The matrix that `with_vcov` would use; by default that of `sandwich::vcovHC`."""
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
    def likelihood_columns(self) -> dict[str, Any]:
        counts = self.nobs, self.df_residual, self.parameters
        return likelihood_columns(*counts, self.log_lik, self.deviance)

    @property
    def aic(self) -> float:
        return float(self.likelihood_columns["aic"])

    @property
    def bic(self) -> float:
        return float(self.likelihood_columns["bic"])

    def tidy(
        self,
        conf_int: bool | Literal["wald"] = False,
        level: float = 0.95,
        vcov: Vcov | None = None,
        *,
        exponentiate: bool = False,
        data: Data = None,
    ) -> pl.DataFrame:
        """A row per coefficient; NaN where it is aliased.

        A glm's intervals are by profile likelihood, unless `conf_int` is "wald" or there is a
        `vcov`, as in `with_vcov`. `exponentiate` gives odds or rate ratios. A loaded fit may need
        `data`.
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

    def unscaled_variance(self, design: Design) -> Floats:
        """The variance of each row's product with the coefficients, over the dispersion."""
        return quadratic_forms(design, self.inverse_factor)

    def unscaled_noise(self, frame: Frame) -> Floats | float:
        """The variance of a new response about its mean, over the dispersion."""
        raise self._lacks("prediction intervals, but confidence intervals only. For those, use lm")

    def _mean(self, predictor: Floats) -> Floats:
        return predictor

    def _mean_bands(self, bands: Floats) -> Floats:
        """From columns of the linear predictor and its two limits."""
        return self._mean(bands)

    def _predict(self, frame: Frame) -> Floats:
        return self._mean(self._link(frame))

    def _link(self, frame: Frame) -> Floats:
        self._warn_if_undetermined(frame)
        return self._linear_predictor(frame)

    def _linear_predictor(self, frame: Frame) -> Floats:
        predictor = self.link_gradient(frame).times(self.coefficients)
        return predictor if frame.offset is None else predictor + frame.offset

    def _null_direction_size(self) -> float:
        """What rounding in the null direction's product with a row is relative to."""
        return 1.0

    def _warn_if_undetermined(self, frame: Frame) -> None:
        if self.null_direction is None:
            return
        drift = np.abs(frame.design.times(self.null_direction))
        if (drift > 1e-7 * self._null_direction_size()).any():
            warn(
                "The training data do not determine some of these predictions, which take the "
                f"aliased coefficients as zero: {listing(self.aliased, 4)}."
            )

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

    def has_deviance(self, deviance: float) -> bool:
        """Whether that is its own, but for rounding. For `was_fitted_to`."""
        return abs(deviance - self.deviance) <= 1e-7 * self.deviance + 1e-12 * self._total_deviance

    @property
    def _total_deviance(self) -> float:
        """What rounding is relative to. The null model may have no means in the family's range."""
        return self.null_deviance if np.isfinite(self.null_deviance) else self.deviance

    def check(self) -> None:
        columns, direction = np.arange(self.blueprint.layout.width), self.null_direction
        require(self.coefficients.shape[:1] == columns.shape, "coefficients")
        require(np.array_equal(self.kept, np.intersect1d(self.kept, columns)), "columns")
        require(direction is None or direction.shape == columns.shape, "null direction")
        if (chosen := self.chosen_covariance) is not None:
            require(chosen.matrix.shape == (self.is_estimated.sum(),) * 2, "covariance")
