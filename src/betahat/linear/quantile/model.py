"""Linear quantile regression (Koenker and Bassett 1978)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities
from betahat.core.display import Grid, Summary, frame_grid
from betahat.core.fit_function import fit_function
from betahat.core.numbers import format_numbers
from betahat.core.prediction import PredictionType, typed_predict
from betahat.core.spec import Model
from betahat.core.training import Training
from betahat.data.factor import Column
from betahat.data.table import Data, Table
from betahat.formula.contrasts import Contrast
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.formula.quadratic_forms import quadratic_forms
from betahat.inference.parametric import ParametricFit
from betahat.inference.sandwich import RowScores
from betahat.inference.tables import term_table
from betahat.linear.quantile.problem import DensityMethod, QuantileProblem, check_loss
from betahat.numerics.triangular import invert_upper, ordered_cholesky
from betahat.regression.least_squares import response_less_offset
from betahat.regression.rows import Batch
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import OptionError, listing
from betahat.runtime.records import OpenShare, Record, require
from betahat.runtime.threads import parallel_map, serial_blas

# The rows that have a density must leave this share of each column, or no error can be estimated.
_LEAST_PIVOT = 1e-11


@dataclass(frozen=True, eq=False)
class QuantileErrors(Record, tag="quantile_regression.errors"):
    """Over the coefficients that are not aliased, quantile after quantile. NaN if unknown."""

    # The inverse of the triangular factor of X'fX, for the rows' densities f.
    inverse_factor: Floats
    # The covariance is this times its transpose.
    root: Floats


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class QuantileFit(ParametricFit, tag="quantile_regression.fit"):
    """With several quantiles, `coefficients` has a column for each.

    `deviance` is the check loss, summed over the rows and the quantiles.
    """

    spec: "QuantileRegression"
    # For each quantile: the check loss, and that of the intercept alone.
    losses: Floats
    null_losses: Floats
    # They cost more than the fit, so they wait until asked for. Set when saving.
    saved_errors: QuantileErrors | None = None

    usual_new_levels = "error"
    has_deviance_tests = False
    _documented = "quantiles at fitted residuals"
    _plots = "`coefficients` across several quantiles"

    @property
    def quantiles(self) -> tuple[float, ...]:
        return self.spec.quantiles

    def at(self, quantile: float) -> Self:
        """The fit of just one quantile.

        Args:
            quantile: One of `quantiles`.

        Examples:
            >>> boston = bh.dataset("Boston")
            >>> bh.quantile_regression("medv ~ rm", boston, quantile=[0.1, 0.9]).at(0.9)
        """
        if quantile not in self.quantiles:
            raise OptionError(
                f"This fit has the quantiles {listing(self._labels)}, not {quantile}."
            )
        at, rank, errors = self.quantiles.index(quantile), len(self.kept), self.saved_errors
        own, chosen = slice(at * rank, (at + 1) * rank), self.chosen_covariance
        return replace(
            self,
            spec=self.spec.with_options(quantile=quantile),
            coefficients=self._by_quantile[:, at].copy(),
            saved_errors=errors
            and QuantileErrors(errors.inverse_factor[own, own], errors.root[own]),
            chosen_covariance=chosen and replace(chosen, matrix=chosen.matrix[own, own]),
            **_loss_fields(self.losses[[at]], self.null_losses[[at]], (quantile,), self.nobs),
        )

    @property
    def _is_several(self) -> bool:
        return self.coefficients.ndim > 1

    @property
    def _by_quantile(self) -> Floats:
        return self.coefficients.reshape(len(self.coefficients), -1)

    @property
    def _labels(self) -> list[str]:
        return [f"q{quantile}" for quantile in self.quantiles]

    @property
    def coef(self) -> dict[Any, Any]:
        """The estimates by R's names, NaN where aliased. Of several quantiles, those of each."""
        return {q: self.at(q).coef for q in self.quantiles} if self._is_several else super().coef

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        names = self.blueprint.layout.names
        several = (f"{label}:{name}" for label in self._labels for name in names)
        return tuple(several) if self._is_several else names

    @property
    def model_kind(self) -> str:
        return "quantile regression"

    @property
    def df_residual(self) -> int:
        return self.nobs - len(self.kept)

    @property
    def test_df(self) -> float:
        return self.df_residual

    @property
    def robust_df(self) -> float:
        return self.df_residual

    @property
    def bands(self) -> tuple[str, ...]:
        return () if self._is_several or self.untestable() else ("confidence",)

    @cached_property
    def _errors(self) -> QuantileErrors:
        with serial_blas:
            return self.saved_errors or _estimate_errors(self.training_frame(), self.spec)

    @property
    def covariance(self) -> Floats:
        return self._errors.root @ self._errors.root.T

    @cached_property
    def r_factor(self) -> Floats:
        return invert_upper(self._errors.inverse_factor)

    def unscaled_variance(self, design: Design) -> Floats:
        return quadratic_forms(design, self._padded(self._errors.root, 0))

    def untestable(self) -> str | None:
        if self.chosen_covariance is not None or np.isfinite(self._errors.root).all():
            return None
        advice = " Try se='kernel', or bootstrap." if self.spec.se == "nid" else ""
        return f"The response has too few distinct values near the quantile for a density.{advice}"

    def row_scores(self, frame: Frame) -> RowScores:
        residuals = self._residuals(frame).T
        # A row that is fitted exactly has half of each side's slope, whatever its rounding.
        is_exact = np.abs(residuals) <= 1e-9 * self.null_losses[:, None] / self.nobs
        slopes = np.array(self.quantiles)[:, None] - np.where(is_exact, 0.5, residuals < 0)
        return RowScores(frame.design, Batch.of(frame).weighted(slopes))

    def link_gradient(self, frame: Frame) -> Design:
        if self._is_several:
            raise OptionError("This needs a fit of one quantile. Take one, as in fit.at(0.5).")
        return frame.design

    def deviance_on(self, frame: Frame) -> float:
        losses = check_loss(self._residuals(frame), np.array(self.quantiles)).sum(axis=1)
        return float(Batch.of(frame).weighted(losses).sum())

    def _each_predictor(self, frame: Frame) -> Floats:
        return frame.with_offset(frame.design.times(self._by_quantile).T).T

    def _residuals(self, frame: Frame) -> Floats:
        return frame.y[:, None] - self._each_predictor(frame)

    def _linear_predictor(self, frame: Frame) -> Floats:
        """Of several quantiles, scores and plots take the one nearest the median."""
        return self._each_predictor(frame)[:, np.argmin(np.abs(np.array(self.quantiles) - 0.5))]

    @property
    def fitted(self) -> Floats:
        """For each training row that the fit used; a column for each of several quantiles."""
        values = self._each_predictor(self.training_frame())
        return values if self._is_several else values[:, 0]

    @property
    def residuals(self) -> Floats:
        return (self.training_frame().y - self.fitted.T).T

    @typed_predict
    def predict(
        self, /, data: Data = None, type: PredictionType | None = None, **options: Any
    ) -> Any:
        """One prediction per row; for several quantiles, a table with a column for each."""
        if not self._is_several or type is not None or options:
            return super().predict(data, type, **options)
        return pl.DataFrame(self._quantile_columns(self.table_or_training(data)), nan_to_null=True)

    def _quantile_columns(self, table: Table) -> dict[str, Floats]:
        frame = self.frame_for(table)
        self._warn_if_undetermined(frame)
        return dict(zip(self._labels, frame.spread(self._each_predictor(frame)).T, strict=True))

    def _row_results(self, table: Table) -> dict[str, Column]:
        each = self._quantile_columns(table) if self._is_several else {}
        return {**super()._row_results(table), **each}

    def _labelled(self, columns: dict[str, Floats]) -> pl.DataFrame:
        names = self.blueprint.layout.names
        table = term_table(names * len(self.quantiles), columns)
        quantiles = pl.Series("quantile", np.repeat(self.quantiles, len(names)))
        return table.insert_column(0, quantiles) if self._is_several else table

    def glance(self) -> pl.DataFrame:
        """A row for each quantile. `pseudo_r_squared` is Koenker and Machado's (1999)."""
        if self._is_several:
            return pl.concat(self.at(quantile).glance() for quantile in self.quantiles)
        explained = 1 - self.deviance / self.null_deviance if self.null_deviance else np.nan
        own = {"quantile": self.quantiles[0], "pseudo_r_squared": explained}
        return pl.DataFrame(own | self.likelihood_columns)

    def brief(self) -> Summary:
        if not self._is_several:
            return super().brief()
        names = self.blueprint.layout.names
        columns = [names, *map(format_numbers, self.estimates.reshape(-1, len(names)))]
        grid = Grid(["", *self._labels], list(zip(*columns, strict=True)))
        return Summary(self.heading(), "Coefficients:", grid)

    def summary(self) -> Summary:
        return Summary(self.heading(), self.coefficient_summary(), frame_grid(self.glance()))

    def for_saving(self) -> Self:
        return replace(super().for_saving(), saved_errors=self._errors)

    def check(self) -> None:
        super().check()
        count, errors = len(self.quantiles), self.saved_errors
        size = count * len(self.kept)
        require(self.coefficients.shape[1:] == ((count,) if count > 1 else ()), "coefficients")
        require(self.losses.shape == self.null_losses.shape == (count,), "losses")
        require(self.classes is None and 0 < len(self.kept) <= self.nobs, "response")
        require(errors is not None and errors.inverse_factor.shape == (size, size), "errors")
        require(errors is not None and errors.root.ndim == 2 and len(errors.root) == size, "errors")


@dataclass(frozen=True, kw_only=True, repr=False)
class QuantileRegression(Model[QuantileFit], tag="quantile_regression"):
    """A linear model of a quantile of the response, solved exactly, as R's `quantreg::rq`.

    Args:
        quantile: A probability, or a list of them.
        se: How the errors, which allow each row its own spread, find the density at the quantile:
            "nid" from fits of two nearby quantiles, or "kernel" from the residuals.
        weights: A column that multiplies the rows' losses.

    Returns:
        A fit. Of several quantiles, `predict` has a column for each.

    Examples:
        >>> fit = bh.quantile_regression("medv ~ lstat", bh.dataset("Boston"), quantile=[0.1, 0.9])
        >>> fit.predict({"lstat": [5, 10]}), fit.tidy()
    """

    quantile: OpenShare | Sequence[OpenShare] = 0.5
    se: DensityMethod = "nid"
    weights: str | None = None
    contrasts: Mapping[str, Contrast] | None = None

    capabilities = Capabilities(tasks=("regression",), offset=True, link=True)

    @property
    def quantiles(self) -> tuple[float, ...]:
        return tuple(self.quantile) if isinstance(self.quantile, Sequence) else (self.quantile,)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(set(self.quantiles)) == len(self.quantiles):
            raise OptionError("quantile must be one number, or a list of different ones.")

    def fit_frame(self, frame: Frame) -> QuantileFit:
        problem = QuantileProblem(frame)
        fits = parallel_map(problem.fit, self.quantiles)
        losses = [
            check_loss(problem.y - fitted @ problem.x, quantile).sum()
            for fitted, quantile in zip(fits, self.quantiles, strict=True)
        ]
        null_losses = [_null_loss(frame, quantile) for quantile in self.quantiles]
        coefficients = np.column_stack([problem.coefficients(fitted) for fitted in fits])
        return QuantileFit(
            spec=self,
            training=Training.of(frame),
            coefficients=coefficients if len(fits) > 1 else coefficients[:, 0],
            kept=problem.solution.kept,
            null_direction=problem.solution.unit_null_direction(),
            **_loss_fields(np.array(losses), np.array(null_losses), self.quantiles, frame.nobs),
        )


def _loss_fields(
    losses: Floats, null_losses: Floats, quantiles: tuple[float, ...], nobs: int
) -> dict[str, Any]:
    """The likelihood is the asymmetric Laplace distribution's."""
    levels = np.array(quantiles)
    with np.errstate(divide="ignore"):
        log_lik = nobs * (np.log(levels * (1 - levels) * nobs / losses) - 1)
    totals = {"deviance": losses, "null_deviance": null_losses, "log_lik": log_lik}
    each = {"losses": losses, "null_losses": null_losses}
    return each | {name: float(values.sum()) for name, values in totals.items()}


def _null_loss(frame: Frame, quantile: float) -> float:
    batch = Batch.of(frame)
    weights, y = response_less_offset(batch)
    if frame.blueprint.intercept and weights is None:
        y = y - np.partition(y, rank := int(quantile * len(y)))[rank]
    elif frame.blueprint.intercept:
        y = y - np.quantile(y, quantile, weights=weights, method="inverted_cdf")
    return float(batch.weighted(check_loss(y, quantile)).sum())


def _estimate_errors(frame: Frame, spec: QuantileRegression) -> QuantileErrors:
    """The joint sandwich of Koenker (2005, section 3.2.3)."""
    problem, levels = QuantileProblem(frame), np.array(spec.quantiles)
    x, to_columns = problem.x, problem.to_columns[problem.solution.kept]

    def inverse_factor(quantile: float) -> Floats:
        information = x * problem.densities(quantile, spec.se) @ x.T
        factor, kept = ordered_cholesky(information, _LEAST_PIVOT * information.diagonal())
        is_known = len(kept) == len(x) < frame.nobs
        return invert_upper(factor) if is_known else np.full(information.shape, np.nan)

    factors = np.array(parallel_map(inverse_factor, spec.quantiles))
    roots = to_columns @ factors @ factors.mT @ np.linalg.cholesky(x @ x.T)
    # The signs of the residuals at two quantiles have the covariance of a Brownian bridge.
    bridge = np.linalg.cholesky(np.minimum.outer(levels, levels) - np.outer(levels, levels))

    def by_blocks(multiples: Floats, blocks: Floats) -> Floats:
        return np.einsum("ab,aij->aibj", multiples, blocks).reshape(2 * [len(levels) * len(x)])

    return QuantileErrors(
        by_blocks(np.eye(len(levels)), to_columns @ factors), by_blocks(bridge, roots)
    )


quantile_regression = fit_function(QuantileRegression, "quantile_regression")
