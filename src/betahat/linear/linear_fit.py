"""What lm and glm fits share: coefficients, their covariance, and predictions from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import polars as pl
from scipy import special

from betahat.core.display import Grid, Summary, named_values
from betahat.core.fit import Fit, PredictionType
from betahat.core.numbers import SIGNIFICANCE_CODES, format_numbers, format_p_values, stars
from betahat.data.table import Data
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.linear.triangular import invert_upper
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import OptionError, counted, listing, warn
from betahat.runtime.records import OpenShare, checked, require
from betahat.runtime.threads import parallel_map, row_ranges, serial_blas

Interval: TypeAlias = Literal["confidence", "prediction"]

_BLOCK_VALUES = 1 << 18
_QUARTILE_NAMES = ("Min", "1Q", "Median", "3Q", "Max")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LinearFit(Fit):
    # Zero where aliased.
    coefficients: Floats
    # The columns that are not aliased.
    kept: Ints
    # Upper triangular, with R'R = X'WX over the kept columns.
    r_factor: Floats
    # A direction in which the coefficients are not determined; None at full rank.
    null_direction: Floats | None
    deviance: float
    null_deviance: float
    dispersion: float
    log_lik: float
    # Set when saving, since the summary needs it and the rows stay behind.
    residual_quartiles: Floats | None = None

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
    def coef(self) -> dict[str, float]:
        """The estimates by R's names, NaN where aliased."""
        estimates = self._padded(self.coefficients[self.kept])
        return dict(zip(self.blueprint.layout.names, estimates.tolist(), strict=True))

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones determine, and that therefore have no estimate."""
        return np.delete(self.blueprint.layout.names, self.kept).tolist()

    @cached_property
    def inverse_factor(self) -> Floats:
        """R⁻¹, with a row of zeros for each aliased column."""
        inverse = np.zeros((len(self.coefficients), self.rank))
        with serial_blas:
            inverse[self.kept] = invert_upper(self.r_factor)
        return inverse

    @property
    def vcov(self) -> Floats:
        """The covariance of the estimates, NaN where aliased."""
        inverse = self.inverse_factor[self.kept]
        covariance = np.full((len(self.coefficients),) * 2, np.nan)
        covariance[np.ix_(self.kept, self.kept)] = self.dispersion * (inverse @ inverse.T)
        return covariance

    @property
    def fitted(self) -> Floats:
        """The mean of each training row that the fit used."""
        return self._mean(self._linear_predictor(self.training_frame()))

    @property
    def residuals(self) -> Floats:
        """As R's `residuals`: for a glm, the deviance residuals."""
        raise NotImplementedError

    def tidy(self, conf_int: bool = False, level: float = 0.95) -> pl.DataFrame:
        """A row per column of the model matrix; NaN where it is aliased."""
        estimates = self._padded(self.coefficients[self.kept])
        variances = np.einsum("ij,ij->i", self.inverse_factor, self.inverse_factor)
        errors = self._padded(np.sqrt(self.dispersion * variances[self.kept]))
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = estimates / errors
        columns = {
            "term": self.blueprint.layout.names,
            "estimate": estimates,
            "std_error": errors,
            "statistic": statistics,
            "p_value": 2 * special.stdtr(self.test_df, -np.abs(statistics)),
        }
        if conf_int:
            margin = self._critical_value(level) * errors
            columns |= {"conf_low": estimates - margin, "conf_high": estimates + margin}
        return pl.DataFrame(columns, schema_overrides={"term": pl.String})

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
        if self._prediction_type(type) not in ("response", "link"):
            raise OptionError("An interval needs type='response' or type='link'.")
        frame = self.frame_for(self.table_or_training(data))
        variance = self.unscaled_variance(frame.design)
        if interval == "prediction":
            variance += self._unscaled_noise(frame)
        middle = self._link(frame)
        margin = self._critical_value(level) * np.sqrt(self.dispersion * variance)
        bands = np.column_stack([middle, middle - margin, middle + margin])
        if type != "link":
            bands = self._mean(bands)
            bands[:, 1:].sort(axis=1)
        return pl.DataFrame(
            frame.spread(bands), ["fit", "lower", "upper"], orient="row", nan_to_null=True
        )

    def unscaled_variance(self, design: Design) -> Floats:
        """x'(X'WX)⁻¹x for each row x of a design."""

        def squared_lengths(part: tuple[int, int]) -> Floats:
            rotated = design.rows(*part).times(self.inverse_factor)
            return np.einsum("ij,ij->i", rotated, rotated)

        parts = row_ranges(design.height, max(512, _BLOCK_VALUES // (self.rank + 1)))
        return np.concatenate(parallel_map(squared_lengths, parts))

    def _unscaled_noise(self, frame: Frame) -> Floats | float:
        """The variance of a new response about its mean, over the dispersion."""
        raise NotImplementedError

    def _critical_value(self, level: float) -> float:
        return float(special.stdtrit(self.test_df, (1 + checked("level", level, OpenShare)) / 2))

    def _mean(self, predictor: Floats) -> Floats:
        return predictor

    def _predict(self, frame: Frame) -> Floats:
        return self._mean(self._link(frame))

    def _link(self, frame: Frame) -> Floats:
        self._warn_if_undetermined(frame)
        return self._linear_predictor(frame)

    def _linear_predictor(self, frame: Frame) -> Floats:
        predictor = frame.design.times(self.coefficients)
        return predictor if frame.offset is None else predictor + frame.offset

    def _warn_if_undetermined(self, frame: Frame) -> None:
        if self.null_direction is None:
            return
        scale = np.abs(self.null_direction[self.kept]) @ np.linalg.norm(self.r_factor, axis=0)
        count = np.count_nonzero(
            np.abs(frame.design.times(self.null_direction)) > 1e-7 * (scale + 1)
        )
        if count:
            warn(
                "The training data do not determine some of these predictions, which take the "
                f"aliased coefficients as zero: {listing(self.aliased, 4)}."
            )

    def _padded(self, values: Floats) -> Floats:
        result = np.full(len(self.coefficients), np.nan)
        result[self.kept] = values
        return result

    def brief(self) -> Summary:
        coef = self.coef
        values = named_values(list(coef), coef.values())
        return Summary(self.heading(), "Coefficients:" if coef else "No coefficients", *values)

    def _residual_summary(self, title: str) -> Summary | None:
        quartiles = self.for_saving().residual_quartiles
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
        if self.df_residual == 0:
            notes.append(
                f"The fit is exact: {counted(self.nobs, 'row')} leave no degrees of freedom."
            )
        grid = coefficient_grid(self.tidy(), "z" if self.test_df == np.inf else "t")
        return Summary(title, grid, "---", SIGNIFICANCE_CODES, *notes, "")

    def _summary_residuals(self) -> Floats:
        return self.residuals

    def for_saving(self) -> Self:
        if self.training.frame is None:
            return self
        quartiles = np.quantile(self._summary_residuals(), [0, 0.25, 0.5, 0.75, 1])
        return replace(self, residual_quartiles=quartiles)

    def check(self) -> None:
        width = self.blueprint.layout.width
        vectors = (self.coefficients, self.null_direction)
        require(all(v is None or v.shape == (width,) for v in vectors), "coefficients")
        require(np.array_equal(self.kept, np.intersect1d(self.kept, np.arange(width))), "columns")
        require(self.r_factor.shape == (self.rank, self.rank) and self.rank <= self.nobs, "factor")
        require(self.residual_quartiles is None or self.residual_quartiles.shape == (5,), "summary")


def coefficient_grid(table: pl.DataFrame, letter: str) -> Grid:
    """A tidy table as R prints it. Estimates and their errors share one format."""
    values = np.concatenate([table["estimate"].to_numpy(), table["std_error"].to_numpy()])
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    decimals = max(1, 3 - int(np.floor(np.log10(sizes.min())))) if len(sizes) else 1
    both = format_numbers(round(value, decimals) for value in values.tolist())
    columns = (
        table["term"],
        both[: table.height],
        both[table.height :],
        format_numbers(table["statistic"].round(3)),
        format_p_values(table["p_value"]),
        [stars(p_value) for p_value in table["p_value"]],
    )
    header = ["", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)", ""]
    return Grid(header, list(zip(*columns, strict=True)), left=(0, 5))
