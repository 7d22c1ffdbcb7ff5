"""A fitted generalised additive model. Its covariance is the Bayesian one (Wahba 1983; Marra and
Wood 2012), as mgcv's is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import polars as pl

from betahat.core.display import Summary, named_values
from betahat.core.numbers import SIGNIFICANCE_CODES, format_number
from betahat.core.prediction import PredictionType, typed_predict
from betahat.data.table import Data
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.formula.quadratic_forms import quadratic_forms
from betahat.inference.family_fit import FamilyFit
from betahat.inference.parametric import Interval, ParametricFit
from betahat.inference.sandwich import RowScores
from betahat.inference.tables import (
    coefficient_grid,
    critical_value,
    term_table,
    wald_tests,
)
from betahat.regression.response import noise_variances
from betahat.regression.row_likelihood import RowLikelihood
from betahat.regression.rows import Batch
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError, OptionError
from betahat.runtime.records import checked, require
from betahat.runtime.threads import parallel_map, serial_blas
from betahat.smooth import checks, tables
from betahat.smooth.criteria import inverse_root
from betahat.smooth.passes import parts_of
from betahat.smooth.terms import AdditiveTerms, Smooth

if TYPE_CHECKING:
    from betahat.smooth.gam import GAM


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GAMFit(FamilyFit, tag="gam.fit"):
    """The coefficients are those of the parametric terms, and then those of each smooth."""

    smooth_terms: tuple[Smooth, ...]
    # Over the kept columns: X'WX with `shift` subtracted from X, and the diagonal of the penalty.
    information: Floats
    shift: Floats
    penalty: Floats
    # The degrees of freedom that estimating the smoothing parameters adds; zero under GCV.
    smoothing_df: float
    adj_r_squared: float

    if_not_converged = "Try the family's default link, method='REML', or a lower k."
    _documented = (
        "smooths edf deviance_explained adj_r_squared null_deviance dispersion converged resid "
        "k_check concurvity"
    )
    _plots = "`smooths`, `residuals`"

    @cached_property
    def terms(self) -> AdditiveTerms:
        return AdditiveTerms(self.blueprint, self.smooth_terms)

    # Degrees of freedom.

    @cached_property
    def _shifted_root(self) -> Floats:
        with serial_blas:
            return inverse_root(self.information, self.penalty)

    @cached_property
    def shifted_inverse(self) -> Floats:
        with serial_blas:
            return self._shifted_root @ self._shifted_root.T

    @cached_property
    def influence(self) -> Floats:
        """The map from the unpenalised estimates to the penalised ones."""
        return np.eye(len(self.kept)) - self.shifted_inverse * self.penalty

    @property
    def column_edf(self) -> Floats:
        return self._padded(self.influence.diagonal(), 0)

    @property
    def column_reference_df(self) -> Floats:
        """Those of the fit that is corrected for its own smoothing bias, which tests use."""
        squared = np.einsum("ij,ji->i", self.influence, self.influence)
        return 2 * self.column_edf - self._padded(squared, 0)

    @property
    def edf(self) -> float:
        """The effective degrees of freedom of the whole model."""
        return float(self.influence.trace())

    @property
    def _corrected_edf(self) -> float:
        return min(self.edf + self.smoothing_df, float(self.column_reference_df.sum()))

    @property
    def parameters(self) -> Any:
        return self._corrected_edf + self.family_parameters

    @property
    def mean_parameters(self) -> Any:
        return self.edf

    @property
    def comparison_df(self) -> float:
        """The residual degrees of freedom by which `anova` compares models."""
        return self.nobs - float(self.column_reference_df.sum()) - (self._corrected_edf - self.edf)

    # The protocol.

    @cached_property
    def inverse_factor(self) -> Floats:
        root = self._shifted_root.copy()
        root[:1] -= self.shift @ root
        return self._padded(root, 0)

    def link_gradient(self, frame: Frame) -> Design:
        return self.terms.design(frame)

    def _row_likelihood(self, frame: Frame) -> RowLikelihood:
        return RowLikelihood(self.family, 1.0, Batch.of(frame), self._linear_predictor(frame))

    def row_scores(self, frame: Frame) -> RowScores:
        return RowScores(self.link_gradient(frame), self._row_likelihood(frame).scores[None])

    def leverages(self, frame: Frame) -> Floats:
        weights = self._row_likelihood(frame).weights
        return weights * self.unscaled_variance(self.link_gradient(frame))

    def unscaled_noise(self, frame: Frame) -> Floats | float:
        if self.spec.family != "gaussian" or self.link_name != "identity":
            raise self._lacks("prediction intervals, but confidence intervals only")
        return noise_variances(self.spec.weights, frame)

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.terms.names

    @property
    def coefficient_terms(self) -> Ints:
        return self.terms.layout.assign

    @property
    def bands(self) -> tuple[str, ...]:
        return ("confidence",)

    # Predictions.

    @cached_property
    def _summed(self) -> tuple[AdditiveTerms, Floats]:
        return self.terms.summed(self.coefficients)

    def _linear_predictor(self, frame: Frame) -> Floats:
        terms, coefficients = self._summed
        parts = parallel_map(lambda part: terms.design(part).times(coefficients), parts_of(frame))
        return frame.with_offset(np.concatenate(parts))

    def _are_undetermined(self, frame: Frame, null_direction: Floats) -> Bools:
        terms, direction = self.terms.summed(null_direction)
        sizes = np.sqrt(self.information.diagonal()) * null_direction[self.kept]
        return np.abs(terms.design(frame).times(direction)) > 1e-4 * (np.abs(sizes).max() + 1)

    @typed_predict
    def predict(
        self,
        /,
        data: Data = None,
        type: PredictionType | Literal["terms"] | None = None,
        *,
        interval: Interval | None = None,
        level: float = 0.95,
        **options: Any,
    ) -> Any:
        """One prediction for each row, missing where the row cannot be predicted.

        `type="terms"` gives a table with each term's share of the linear predictor, which the
        intercept and any offset complete. An `interval` adds `<term>_lower` and `<term>_upper`.

        Examples:
            >>> bh.gam("wage ~ s(age)", bh.dataset("Wage")).predict({"age": [30, 50]}, "terms")
        """
        if type != "terms":
            return super().predict(data, type, interval=interval, level=level, **options)
        checked("interval", interval, Literal["confidence"] | None)
        self._refuse_options(options)
        frame = self.frame_for(self.table_or_training(data))
        with serial_blas:
            columns = self._term_values(frame, level if interval else None)
        spread = {name: frame.spread(values) for name, values in columns.items()}
        return pl.DataFrame(spread, nan_to_null=True)

    def _term_values(self, frame: Frame, level: float | None) -> dict[str, Floats]:
        names = [*self.blueprint.term_labels, *(smooth.name for smooth in self.smooth_terms)]
        design, columns = self.link_gradient(frame), {}
        for number, name in enumerate(names, 1):
            is_own = self.coefficient_terms == number
            columns[name] = values = design.times(self.coefficients * is_own)
            if level is not None:
                errors = np.sqrt(quadratic_forms(design, self.covariance_root(is_own)))
                margins = critical_value(level, self.df_for(None)) * errors
                columns |= {f"{name}_lower": values - margins, f"{name}_upper": values + margins}
        return columns

    def covariance_root(self, columns: Bools | slice) -> Floats:
        """Times its transpose, the covariance in use among these columns, and zero elsewhere."""
        own = np.nan_to_num(self.vcov[columns][:, columns])
        spreads = np.sqrt(np.where(own.diagonal() > 0, own.diagonal(), 1))
        values, vectors = np.linalg.eigh(own / np.outer(spreads, spreads))
        root = np.zeros((len(self.coefficients), len(own)))
        root[columns] = spreads[:, None] * vectors * np.sqrt(values.clip(0))
        return root

    # Tables.

    @cached_property
    def smooths(self) -> pl.DataFrame:
        """A row per smooth: `term, edf, ref_df, statistic, p_value`, as in mgcv's summary."""
        with serial_blas:
            return tables.smooth_table(self, self.df_for(None))

    @property
    def deviance_explained(self) -> float:
        return 1 - self.deviance / (self.null_deviance or np.nan)

    def _labelled(self, columns: dict[str, Floats]) -> pl.DataFrame:
        names = self.blueprint.layout.names
        return term_table(names, {name: each[: len(names)] for name, each in columns.items()})

    def glance(self) -> pl.DataFrame:
        own = ["edf", "deviance_explained", "adj_r_squared", "null_deviance", "dispersion"]
        return self._glance_with(*own, "converged", *([] if self.theta is None else ["theta"]))

    def tables(self) -> dict[str, pl.DataFrame]:
        return super().tables() | {"smooths": self.smooths}

    def own_anova(
        self, fits: Sequence[ParametricFit], kind: int, test: Any, data: Data
    ) -> pl.DataFrame:
        """One fit's terms are each tested given all the others, whatever the `kind`."""
        if len(fits) == 1:
            return tables.term_tests(self, test)
        if len(kinds := dict.fromkeys(fit.model_kind for fit in fits)) > 1:
            raise DataError(
                f"Only models of one kind can be compared, not: {'; '.join(kinds)}. "
                "gam also takes a formula without smooths."
            )
        if any(fit.chosen_covariance is not None for fit in fits):
            raise OptionError("Smooths are compared by deviance, which takes no other vcov.")
        return tables.deviance_table(cast("Sequence[GAMFit]", fits), test, data)

    def k_check(self, data: Data = None) -> pl.DataFrame:
        """Whether each basis is large enough, as `k.check`: `term, k, edf, k_index, p_value`.

        A `k_index` well below 1 means that neighbouring residuals are alike. If `edf` is near `k`
        too, fit again with twice the `k`.
        """
        frame = self.own_frame(data)
        residuals = self._residuals(frame)["deviance"]
        found = [checks.residual_pattern(smooth, frame, residuals) for smooth in self.smooth_terms]
        indices, p_values = np.reshape(found, (-1, 2)).T
        sizes = pl.Series("k", [smooth.size for smooth in self.smooth_terms], pl.Int64)
        columns = {"edf": self.smooths["edf"].to_numpy(), "k_index": indices, "p_value": p_values}
        return term_table(self.smooths["term"], columns).insert_column(1, sizes)

    def concurvity(self, data: Data = None) -> pl.DataFrame:
        """The share of each smooth that the rest of the model could stand in for, from 0 to 1.

        In the table, `worst` is over all its possible shapes, and `observed` is for the fitted one.
        """
        with serial_blas:
            return checks.concurvity(self.terms, self.own_frame(data), self.coefficients)

    def _family_line(self) -> str:
        theta = "" if self.theta is None else f" (theta = {format_number(self.theta)})"
        return f"Family: {self.spec.family}{theta}   Link function: {self.link_name}"

    def brief(self) -> Summary:
        edf = [self.column_edf[span].sum() for span in self.terms.spans]
        names = [smooth.name for smooth in self.smooth_terms]
        return Summary(
            self.heading(),
            self._family_line(),
            "",
            "Estimated degrees of freedom:",
            *named_values([*names, "total"], [*edf, self.edf], 3),
            *self.problems(),
        )

    def coefficient_summary(self) -> Summary:
        if not (names := self.blueprint.layout.names):
            return Summary()
        count, df = len(names), self.df_for(None)
        tests = wald_tests(self.estimates[:count], self.standard_errors()[:count], df)
        grid = coefficient_grid(names, tests, "z" if df == np.inf else "t")
        return Summary("Parametric coefficients:", grid, "")

    def _smooth_summary(self) -> Summary:
        if not self.smooth_terms:
            return Summary()
        grid = tables.smooth_grid(self.smooths, self.df_for(None) == np.inf)
        return Summary("Approximate significance of smooth terms:", grid)

    def summary(self) -> Summary:
        return Summary(
            self.heading(),
            self._family_line(),
            "",
            self.coefficient_summary(),
            self._smooth_summary(),
            "---",
            SIGNIFICANCE_CODES,
            *self.covariance_notes(),
            *self.aliasing_notes(),
            "",
            f"R-sq.(adj) = {format_number(self.adj_r_squared, 3)}   "
            f"Deviance explained = {format_number(100 * self.deviance_explained, 3)}%",
            f"Scale est. = {format_number(self.dispersion, 5)}   n = {self.nobs:,}   "
            f"Smoothness by {cast('GAM', self.spec).method}",
            self.untestable(),
            *self.problems(),
        )

    def check(self) -> None:
        self.terms.check()
        super().check()
        count = len(self.kept)
        require(
            self.coefficients.ndim == 1 and self.information.shape == (count, count), "information"
        )
        require(self.shift.shape == self.penalty.shape == (count,), "penalty")
        require(np.isfinite(self._shifted_root).all(), "information")
