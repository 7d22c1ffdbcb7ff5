"""Local regression (Cleveland and Devlin 1988), and its robust form (Cleveland 1979; Cleveland,
Grosse and Shyu 1992). Each prediction is a weighted regression of its own."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Summary
from betahat.core.fit import Fit
from betahat.core.fit_function import fit_function
from betahat.core.numbers import format_number
from betahat.core.prediction import PredictionType, typed_predict
from betahat.core.spec import Model
from betahat.core.training import Training
from betahat.data.table import Data
from betahat.formula.frame import Frame
from betahat.inference.tables import critical_value
from betahat.regression.response import noise_variances
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, FormulaError, counted
from betahat.runtime.records import Positive, Range, checked, require
from betahat.runtime.threads import serial_blas
from betahat.smooth.local_regression import LocalFits, LocalRegression

_MOST_PREDICTORS = 4
_ROBUST_REFITS = 3
# The exact degrees of freedom of the intervals cost the cube of the rows. With more rows than
# this, they are so many that the residual degrees of freedom serve as well.
_EXACT_ROWS = 1000


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LoessFit(Fit, tag="loess.fit"):
    spec: "Loess"
    # The training rows: a row for each predictor, divided by its scale.
    points: Floats
    scales: Floats
    y: Floats
    weights: Floats
    # Each row's weight in the robust form, from 0 to 1.
    robustness: Floats

    _documented = "fitted residuals edf sigma df_residual robustness"
    _plots = "`curve`, with its band"

    @property
    def _smoother(self) -> LocalRegression:
        spec = self.spec
        return LocalRegression(self.points, self.weights, spec.span, spec.degree, self.robustness)

    @property
    def _plain_smoother(self) -> LocalRegression:
        return replace(self._smoother, robustness=1.0)

    def _targets(self, frame: Frame) -> Floats:
        return np.reshape(frame.predictors, (len(self.scales), -1)) / self.scales[:, None]  # type: ignore[arg-type]

    def _predict(self, frame: Frame) -> Floats:
        return self._smoother.fit(self.y, self._targets(frame)).values

    @cached_property
    def _plain(self) -> LocalFits:
        """At the training rows, without the robustness weights."""
        with serial_blas:
            return self._plain_smoother.fit(self.y, self.points)

    @cached_property
    def fitted(self) -> Floats:
        """The fit at each training row that it used."""
        if not self.spec.robust:
            return self._plain.values
        with serial_blas:
            return self._smoother.fit(self.y, self.points).values

    @property
    def residuals(self) -> Floats:
        return self.y - self.fitted

    @property
    def edf(self) -> float:
        """The equivalent number of parameters: the sum of the fitted values' relative variances."""
        return float(self._plain.variances @ self.weights)

    @property
    def df_residual(self) -> float:
        """The expected residual sum of squares, over the variance."""
        return float(len(self.y) - 2 * self._plain.own_shares @ self.weights + self.edf)

    @cached_property
    def sigma(self) -> float:
        """The residual standard error; in the robust form, that of the pseudovalues."""
        residuals = self.residuals
        if self.spec.robust:
            squares = self.weights * residuals**2
            bound = np.square(6 * np.median(np.sqrt(squares))) or np.inf
            slope = np.mean(np.sqrt(self.robustness) * (1 - 5 * squares / bound))
            pseudovalues = self.fitted + self.robustness * residuals / slope
            with serial_blas:
                refitted = self._plain_smoother.fit(pseudovalues, self.points)
            residuals = pseudovalues - refitted.values
        df = self.df_residual
        return float(np.sqrt(self.weights @ residuals**2 / df)) if df > 1e-6 else np.nan

    @cached_property
    def _interval_df(self) -> float:
        """Satterthwaite's, for the residual sum of squares."""
        if len(self.y) > _EXACT_ROWS:
            return self.df_residual
        smoother, roots = self._plain_smoother, np.sqrt(self.weights)
        parts = smoother.blocks(len(self.y))
        operator = np.vstack([smoother.operator(self.points[:, slice(*at)])[0] for at in parts])
        remainder = np.eye(len(self.y)) - roots[:, None] * operator / roots
        return float(self.df_residual**2 / np.square(remainder @ remainder.T).sum())

    @property
    def bands(self) -> tuple[str, ...]:
        return ("confidence",)

    @typed_predict
    def predict(
        self,
        /,
        data: Data = None,
        type: PredictionType | None = None,
        *,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        **options: Any,
    ) -> Any:
        """One prediction for each row, missing where the row cannot be predicted.

        Args:
            interval: "confidence" for the mean, or "prediction" for a new response.

        Examples:
            >>> bh.loess("medv ~ lstat", bh.dataset("Boston")).predict(interval="confidence")
        """
        wanted = checked("interval", interval, Literal["confidence", "prediction"] | None)
        if wanted is None or options:
            return super().predict(data, type, **options)
        self._prediction_type(type)
        frame = self.frame_for(self.table_or_training(data))
        with serial_blas:
            middle, variances, _ = self._smoother.fit(self.y, self._targets(frame))
            if wanted == "prediction":
                variances = variances + noise_variances(self.spec.weights, frame)
            margins = critical_value(level, self._interval_df) * self.sigma * np.sqrt(variances)
        bands = frame.spread(np.column_stack([middle, middle - margins, middle + margins]))
        return pl.DataFrame(bands, ["fit", "lower", "upper"], orient="row", nan_to_null=True)

    def tidy(self) -> pl.DataFrame:
        """A row per predictor, with its range and the `scale` that distances divide it by."""
        names = [variable.name for variable in self.blueprint.variables]
        low, high = self.points.min(axis=1) * self.scales, self.points.max(axis=1) * self.scales
        return pl.DataFrame({"term": names, "min": low, "max": high, "scale": self.scales})

    def glance(self) -> pl.DataFrame:
        names = "nobs", "edf", "df_residual", "sigma"
        return pl.DataFrame({name: getattr(self, name) for name in names})

    def summary(self) -> Summary:
        return Summary(
            self.heading(),
            f"Number of Observations: {self.nobs:,}",
            f"Equivalent Number of Parameters: {format_number(self.edf, 3)}",
            f"Residual {'Scale AdditiveEstimate' if self.spec.robust else 'Standard Error'}: "
            f"{format_number(self.sigma)}",
        )

    def check(self) -> None:
        count = len(self.blueprint.variables)
        require(self.y.ndim == 1 and self.points.shape == (count, len(self.y)), "rows")
        require(self.weights.shape == self.robustness.shape == self.y.shape, "weights")
        require(self.scales.shape == (count,) and 0 < count <= _MOST_PREDICTORS, "scales")
        require(not any(variable.is_factor for variable in self.blueprint.variables), "predictors")
        require(self._plain_smoother.neighbors > 0, "span")


@dataclass(frozen=True, kw_only=True, repr=False)
class Loess(Model[LoessFit], tag="loess"):
    """Local regression on one to four numeric predictors, as R's `loess(surface = "direct")`.

    Args:
        span: The share of the rows, nearest first, that each prediction is fitted to.
        degree: That of the local polynomial: 0, 1 or 2.
        robust: Rows far from the curve lose their weight, as under R's `family = "symmetric"`.
        normalize: Divide several predictors by their trimmed standard deviations.

    Returns:
        A fit, which keeps its training rows.

    Examples:
        >>> bh.loess("medv ~ lstat", bh.dataset("Boston"), span=0.5).predict({"lstat": [5, 10]})
    """

    span: Positive = 0.75
    degree: Annotated[int, Range(at_least=0, at_most=2)] = 2
    robust: bool = False
    normalize: bool = True
    weights: str | None = None

    capabilities = Capabilities(tasks=("regression",), keeps_rows=True)

    def fit_frame(self, frame: Frame) -> LoessFit:
        points, y = _predictors(frame), frame.y
        is_scaled = self.normalize and len(points) > 1
        scales = np.array([_trimmed_sd(row) if is_scaled else 1.0 for row in points])
        points /= scales[:, None]
        weights = np.ones(len(y)) if frame.weights is None else frame.weights
        smoother = LocalRegression(points, weights, self.span, self.degree)
        robustness = np.ones(len(y))
        # The farthest neighbour has no weight.
        if smoother.neighbors <= (needed := len(smoother.monomials)):
            raise DataError(
                f"A span of {self.span:g} takes {counted(smoother.neighbors, 'row')}, but each "
                f"local fit needs more than {needed}. Raise the span, or lower the degree."
            )
        for _ in range(_ROBUST_REFITS * self.robust):
            reweighted = replace(smoother, robustness=robustness)
            robustness = _bisquare(y - reweighted.fit(y, points).values, np.ptp(y))
        return LoessFit(
            spec=self,
            training=Training.of(frame),
            points=points,
            scales=scales,
            y=y,
            weights=weights,
            robustness=robustness,
        )

    def search_space(self, frame: Frame) -> dict[str, Any]:
        return {"span": [0.2, 0.3, 0.5, 0.75, 1.0]}

    def estimated_seconds(self, frame: Frame) -> float:
        fits = 1 + _ROBUST_REFITS * self.robust
        return 4e-9 * fits * len(frame.predictors) * frame.height**2


def _predictors(frame: Frame) -> Floats:
    variables = frame.blueprint.variables
    if not 0 < len(variables) <= _MOST_PREDICTORS:
        raise FormulaError(
            f"loess takes one to {_MOST_PREDICTORS} predictors, not {len(variables)}. "
            "For more, use gam."
        )
    for variable, column in zip(variables, frame.predictors, strict=True):
        if not isinstance(column, np.ndarray) or len(variable.suffixes) > 1:
            raise DataError(
                f"loess needs plain numbers, which '{variable.name}' is not. For a curve at each "
                "level of a factor, use fit_by, or gam with s(x, by=)."
            )
        if np.ptp(column) == 0:
            raise DataError(f"'{variable.name}' is constant, so it cannot explain anything.")
    return np.array([np.ravel(column) for column in frame.predictors])  # type: ignore[arg-type]


def _trimmed_sd(values: Floats) -> float:
    """Without a tenth at each end, unless that leaves a constant."""
    cut = -(-len(values) // 10)
    middle = np.sort(values)[cut:-cut]
    return float(np.std(middle if len(middle) and np.ptp(middle) else values, ddof=1))


def _bisquare(residuals: Floats, unit: float) -> Floats:
    """Zero beyond six times the median residual. An exact fit keeps all its weights."""
    bound = 6 * np.median(np.abs(residuals))
    if bound <= 1e-12 * unit:
        return np.ones(len(residuals))
    return np.square(1 - np.minimum(np.square(residuals / bound), 1))


loess = fit_function(Loess, "loess")
