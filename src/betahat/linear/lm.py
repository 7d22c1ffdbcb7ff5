"""The linear model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from betahat.core.display import Summary
from betahat.core.fit import Training
from betahat.core.numbers import format_number, format_p_values
from betahat.core.spec import Candidate, Capabilities, Model, fit_function, task_of
from betahat.formula.contrasts import Contrast
from betahat.formula.frame import Frame, read_weights
from betahat.linear.least_squares import least_squares
from betahat.linear.linear_fit import LinearFit
from betahat.linear.rows import Batch, Rows
from betahat.runtime.arrays import Floats
from betahat.runtime.records import OpenShare, require


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LMFit(LinearFit):
    """`deviance` is the residual sum of squares, and `null_deviance` the total."""

    @property
    def residuals(self) -> Floats:
        return self.training_frame().y - self.fitted

    @property
    def sigma(self) -> float:
        return self.dispersion**0.5

    @property
    def df_model(self) -> int:
        return self.rank - self.blueprint.intercept

    @property
    def r_squared(self) -> float:
        """Measured from the mean; from zero, as in R, if there is no intercept."""
        if self.df_model == 0:
            return 0.0
        return 1 - self.deviance / self.null_deviance if self.null_deviance else np.nan

    @property
    def adj_r_squared(self) -> float:
        if self.df_residual == 0:
            return np.nan
        return 1 - (1 - self.r_squared) * (self.df_model + self.df_residual) / self.df_residual

    def _f_test(self) -> tuple[float, float]:
        if self.df_model == 0 or not self.null_deviance:
            return np.nan, np.nan
        explained = (self.null_deviance - self.deviance) / self.df_model
        statistic = explained / self.dispersion if self.dispersion else np.inf
        return statistic, float(special.fdtrc(self.df_model, self.df_residual, statistic))

    def glance(self) -> pl.DataFrame:
        statistic, p_value = self._f_test()
        own = {name: getattr(self, name) for name in ("r_squared", "adj_r_squared", "sigma")}
        test = {"statistic": statistic, "p_value": p_value}
        return pl.DataFrame({**own, **test, **self._common_glance()})

    def summary(self) -> Summary:
        weighted = getattr(self.spec, "weights", None) is not None
        lines = [
            f"Residual standard error: {format_number(self.sigma)} "
            f"on {self.df_residual} degrees of freedom"
        ]
        if self.df_model:
            statistic, p_value = self._f_test()
            lines += [
                f"Multiple R-squared:  {self.r_squared:.4g},  "
                f"Adjusted R-squared:  {self.adj_r_squared:.4g}",
                f"F-statistic: {statistic:.4g} on {self.df_model} and {self.df_residual} DF,  "
                f"p-value: {format_p_values([p_value], 4)[0]}",
            ]
        if self.df_residual and self.deviance <= 1e-26 * self.null_deviance:
            lines.append("The fit is essentially perfect, so its tests mean nothing.")
        return Summary(
            self.heading(),
            self._residual_summary("Weighted Residuals:" if weighted else "Residuals:"),
            self._coefficient_summary(),
            *lines,
        )

    def _summary_residuals(self) -> Floats:
        weights = self.training_frame().weights
        return self.residuals if weights is None else self.residuals * np.sqrt(weights)

    def _unscaled_noise(self, frame: Frame) -> Floats | float:
        """New rows have the weight in their own column, or one if they have no such column."""
        name = getattr(self.spec, "weights", None)
        weights = read_weights(name, frame.table) if name and name in frame.table else None
        with np.errstate(divide="ignore"):
            return 1.0 if weights is None else 1 / weights[frame.rows]

    def check(self) -> None:
        super().check()
        require(self.classes is None and not self.dispersion < 0, "response")


@dataclass(frozen=True, kw_only=True, repr=False)
class LM(Model[LMFit]):
    """Least squares, as R's `lm`.

    `weights` names a column of precision weights. A column is dropped as aliased if the earlier
    ones leave less than `tol` of its length. `contrasts` maps a factor's name to its contrast.
    """

    weights: str | None = None
    tol: OpenShare = 1e-7
    contrasts: Mapping[str, Contrast] | None = None

    capabilities = Capabilities(tasks=("regression",), offset=True, link=True)

    def fit_frame(self, frame: Frame) -> LMFit:
        return self.fit_rows(Rows.of(frame), Training.of(frame))

    def fit_rows(self, rows: Rows, training: Training) -> LMFit:
        solution, coefficients, rss = least_squares(rows, self.tol)
        nobs, rank = training.nobs, len(solution.kept)
        rss = rss if nobs > rank else 0.0
        # The effects after the intercept's do not depend on the shift.
        effects = (solution.r @ solution.coefficients[solution.kept])[rows.layout.intercept :]
        (log_weights,) = (0.0,) if self.weights is None else rows.total(_log_weights)
        direction = solution.null_direction
        with np.errstate(divide="ignore"):
            log_lik = (log_weights - nobs * (np.log(2 * np.pi * rss / nobs) + 1)) / 2
        return LMFit(
            spec=self,
            training=training,
            coefficients=coefficients,
            kept=solution.kept,
            r_factor=solution.unshifted_r(rows.shift),
            null_direction=None if direction is None else rows.unshift(direction),
            deviance=float(rss),
            null_deviance=float(rss + effects @ effects),
            dispersion=float(rss / (nobs - rank)) if nobs > rank else np.nan,
            log_lik=float(log_lik),
        )

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        suits = task_of(frame) == "regression" and frame.y.ndim == 1
        return {"lm": Candidate(cls(formula))} if suits else {}


def _log_weights(batch: Batch) -> tuple[float]:
    assert batch.weights is not None
    return (float(np.log(batch.weights[batch.weights > 0]).sum()),)


lm = fit_function(LM, "lm")
