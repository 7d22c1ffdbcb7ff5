"""The linear model, with the summary of Chambers and Hastie (1992, chapter 4)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities, task_of
from betahat.core.display import Summary
from betahat.core.fit_function import fit_function
from betahat.core.folds import Folds
from betahat.core.numbers import format_number, format_p_values
from betahat.core.prediction import PredictionType, typed_predict
from betahat.core.spec import Candidate
from betahat.core.training import Training
from betahat.data.table import Data, Table
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame
from betahat.formula.inverse import response_inverse
from betahat.inference.parametric import Interval, ParametricFit
from betahat.inference.terms import term_gains
from betahat.linear.fit import LinearFit, RowParts, gram_seconds
from betahat.numerics.tails import f_tails
from betahat.regression.least_squares import least_squares
from betahat.regression.rows import Batch, Rows
from betahat.regression.streamed import RowsModel
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.records import OpenShare, checked, require
from betahat.runtime.threads import serial_blas

if TYPE_CHECKING:
    from betahat.linear.batched.fits import BatchedLM


def explained_variance(rss: Any, total: Any, df_model: Any, df_residual: Any) -> dict[str, Any]:
    """R squared and the overall F test, of one fit or of many at once."""
    with np.errstate(divide="ignore", invalid="ignore"):
        unexplained = np.where(df_model > 0, np.divide(rss, total), 1.0)
        dispersion = np.divide(rss, df_residual)
        statistic = np.where(df_model > 0, np.divide(total - rss, df_model) / dispersion, np.nan)
        return {
            "r_squared": 1 - unexplained,
            "adj_r_squared": 1 - unexplained * (df_model + df_residual) / df_residual,
            "sigma": np.sqrt(dispersion),
            "statistic": statistic[()],
            "p_value": f_tails(statistic, df_model, df_residual)[()],
        }


def normal_log_lik(rss: Any, nobs: Any, log_weights: Any) -> Any:
    with np.errstate(divide="ignore"):
        return (log_weights - nobs * (np.log(2 * np.pi * rss / nobs) + 1)) / 2


def least_squares_parts(batch: Batch, mean: Floats) -> RowParts:
    plain = batch.y - mean
    scaled = plain if batch.weights is None else plain * np.sqrt(batch.weights)
    return RowParts(mean, batch.weights, scaled, scaled, plain, plain, plain)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LeastSquaresFit(ParametricFit):
    """`deviance` is the residual sum of squares, and `null_deviance` the total."""

    spec: "LM"
    # Set when saving, if the response is transformed: what smearing needs of the residuals.
    residual_quadrature: Floats | None = None

    _documented = "sigma r_squared adj_r_squared residuals"

    @property
    def residuals(self) -> Floats:
        """The response less `fitted`."""
        frame = self.training_frame()
        return frame.y - self._linear_predictor(frame)

    @property
    def estimates_dispersion(self) -> bool:
        return True

    @property
    def sigma(self) -> float:
        return self.dispersion**0.5

    @property
    def df_model(self) -> int:
        has_constant = self.blueprint.intercept or self.blueprint.intercept_absorbed
        return self.mean_parameters - has_constant

    @property
    def r_squared(self) -> float:
        """Measured from the mean; from zero, as in R, if there is no intercept."""
        return self._explained["r_squared"]

    @property
    def adj_r_squared(self) -> float:
        return self._explained["adj_r_squared"]

    @cached_property
    def _explained(self) -> dict[str, float]:
        found = explained_variance(self.deviance, self.null_deviance, self.df_model, self.test_df)
        return {name: float(value) for name, value in found.items()}

    @typed_predict
    def predict(
        self,
        /,
        data: Data = None,
        type: PredictionType | None = None,
        *,
        interval: Interval | None = None,
        level: float = 0.95,
        scale: Literal["model", "original"] | None = None,
        smearing: bool = False,
        **options: Any,
    ) -> Any:
        """One prediction for each row, missing where the row cannot be predicted.

        Args:
            scale: For a response such as `log(price)`, "model" gives logs, and "original" gives
                median prices.
            smearing: Give mean prices instead, by Duan's correction.

        Examples:
            >>> fit = bh.lm("log(medv) ~ lstat", bh.dataset("Boston"))
            >>> fit.predict({"lstat": [5, 10]}, interval="prediction", scale="original")
        """
        scale = scale and checked("scale", scale, Literal["model", "original"])
        if smearing is False and scale != "original":
            return super().predict(data, type, interval=interval, level=level, **options)
        from betahat.linear.original_scale import on_original_scale

        table = self.table_or_training(data)
        predicted = super().predict(table, type, interval=interval, level=level, **options)
        return on_original_scale(self, table, predicted, interval, scale, smearing)

    @property
    def _sigma_line(self) -> str:
        sigma = format_number(self.sigma)
        return f"Residual standard error: {sigma} on {self.df_residual} degrees of freedom"

    def unscaled_noise(self, frame: Frame) -> Floats | float:
        from betahat.regression.response import noise_variances  # lm runs without SciPy.

        return noise_variances(self.spec.weights, frame)

    def for_saving(self) -> Self:
        fit, response = super().for_saving(), self.blueprint.response
        if self.training.frame is None or response is None or response_inverse(response) is None:
            return fit
        from betahat.linear.original_scale import residual_quadrature

        return replace(fit, residual_quadrature=residual_quadrature(self))

    def check(self) -> None:
        super().check()
        rule = self.residual_quadrature
        require(rule is None or (rule.ndim == 2 and len(rule) == 2), "residuals")
        require(self.classes is None and not self.dispersion < 0, "response")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LMFit(LeastSquaresFit, LinearFit, tag="lm.fit"):
    is_least_squares = True
    _documented = "r_squared_shares"

    @property
    def bands(self) -> tuple[str, ...]:
        has_noise = self.df_residual and self.spec.weights is None
        return ("confidence", "prediction") if has_noise else super().bands

    @property
    def aliasing_tolerance(self) -> float:
        return self.spec.tol

    @cached_property
    def _explained(self) -> dict[str, float]:
        found = super()._explained
        if self.chosen_covariance is None or not self.df_model:
            return found
        ratio = self.wald_statistic(self.kept[self.blueprint.intercept :]) / self.df_model
        p_value = float(f_tails(ratio, self.df_model, self.df_for(None)))
        return found | {"statistic": ratio, "p_value": p_value}

    def r_squared_shares(self, data: Data = None) -> pl.DataFrame:
        """Each term's part in R squared.

        `share` is what it adds to the terms before it; these sum to R squared. `unique` is what it
        adds to all that do not contain it, and `partial` is that over itself plus what is left.
        """
        if not self.null_deviance:
            raise DataError("The response is constant, so there is no variance to share out.")
        with serial_blas:
            in_order, last = term_gains(self, 1), term_gains(self, 2, data)
        unique = np.array([term.gain for term in last])
        return pl.DataFrame(
            {
                "term": pl.Series(self.blueprint.term_labels, dtype=pl.String),
                "df": np.array([term.df for term in in_order], dtype=np.int64),
                "share": np.array([term.gain for term in in_order]) / self.null_deviance,
                "unique": unique / self.null_deviance,
                "partial": unique / np.where(unique > 0, unique + self.deviance, 1),
            }
        )

    def row_parts(self, batch: Batch) -> RowParts:
        return least_squares_parts(batch, batch.predictor(self.coefficients))

    def glance(self) -> pl.DataFrame:
        return pl.DataFrame(self._explained | self.likelihood_columns)

    def summary(self) -> Summary:
        weighted = self.spec.weights is not None
        lines = [self._sigma_line]
        if self.df_model:
            *_, statistic, p_value = self._explained.values()
            lines += [
                f"Multiple R-squared:  {self.r_squared:.4g},  "
                f"Adjusted R-squared:  {self.adj_r_squared:.4g}",
                f"F-statistic: {statistic:.4g} on {self.df_model} and {self.df_for(None):.0f} DF,  "
                f"p-value: {format_p_values([p_value], 4)[0]}",
            ]
        return Summary(
            self.heading(),
            self._residual_summary("Weighted Residuals:" if weighted else "Residuals:"),
            self.coefficient_summary(),
            *lines,
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class LM(RowsModel[LMFit], tag="lm"):
    """Least squares, as R's `lm`.

    As in fixest, `"y ~ x | firm + year"` absorbs factors, and `"y ~ x | firm | price ~ z"`
    instruments `price` by two-stage least squares.

    Args:
        weights: A column, or an expression such as `"1 / x"`, of precision weights.
        tol: A column is dropped as aliased if the earlier ones leave less than this of its length.

    Returns:
        A fit. With absorbed factors or instruments, it is a `PanelLMFit`.

    Examples:
        >>> fit = bh.lm("medv ~ lstat + poly(rm, 2)", bh.dataset("Boston"))
        >>> fit.summary(), fit.tidy(conf_int=True)
    """

    weights: str | None = None
    tol: OpenShare = 1e-7
    contrasts: Mapping[str, Contrast] | None = None

    capabilities = Capabilities(
        tasks=("regression",),
        parts=("absorbed", "endogenous", "instruments"),
        offset=True,
        link=True,
        batches=True,
    )

    def fit_frame(self, frame: Frame) -> LMFit:
        if not frame.blueprint.parts:
            return super().fit_frame(frame)
        from betahat.linear.panel.lm import fit_panel_lm

        # Only the formula's text tells which it is, so type checkers are given the usual one.
        return cast(LMFit, fit_panel_lm(self, frame))

    def fit_rows(self, rows: Rows, training: Training) -> LMFit:
        solution, coefficients, rss = least_squares(rows, self.tol)
        nobs, rank = training.nobs, len(solution.kept)
        rss = rss if nobs > rank else 0.0
        effects = solution.effects
        if rows.layout.intercept:
            # What the mean explains is no part of the total, and the rest does not depend on the
            # shift.
            constant = solution.factor.times(np.eye(1, rank)[0])
            constant /= np.sqrt(constant @ constant)
            effects -= constant * (constant @ effects)
        (log_weights,) = (0.0,) if self.weights is None else rows.total(_log_weights)
        return LMFit(
            spec=self,
            training=training,
            coefficients=coefficients,
            kept=solution.kept,
            factor=solution.factor,
            null_direction=solution.null_direction,
            deviance=float(rss),
            null_deviance=float(rss + effects @ effects),
            dispersion=float(rss / (nobs - rank)) if nobs > rank else np.nan,
            log_lik=float(normal_log_lik(rss, nobs, log_weights)),
        )

    def predict_held_out(self, table: Table, folds: Folds) -> Floats | None:
        from betahat.linear.held_out import lm_held_out

        return lm_held_out(self, self.prepare(table), folds)

    def fit_groups(self, table: Table, rows: Ints | range, bounds: Ints) -> "BatchedLM | None":
        from betahat.linear.batched.fits import BatchedLM, small_groups

        small = small_groups(self, table, rows, bounds)
        return small and BatchedLM.of(self, *small)

    def estimated_seconds(self, frame: Frame) -> float:
        return 1.5 * gram_seconds(frame)

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        suits = task_of(frame) == "regression"
        return {"lm": Candidate(cls(formula))} if suits else {}


def _log_weights(batch: Batch) -> tuple[float]:
    assert batch.weights is not None
    return (float(np.log(batch.weights[batch.weights > 0]).sum()),)


lm = fit_function(LM, "lm")
