"""Fits to several completed tables as one, by Rubin's (1987) rules."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from betahat.core.display import Summary
from betahat.core.prediction import PredictionType, typed_predict
from betahat.core.spec import Spec
from betahat.data.table import Data, Table
from betahat.formula.frame import Frame
from betahat.inference.anova import wald_table
from betahat.inference.covariances import NeweyWest, Vcov
from betahat.inference.parametric import ParametricFit
from betahat.inference.terms import wald_gains, with_sum_contrasts
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError, collect_warnings, listing, warn
from betahat.runtime.records import UNSAVED, require


def _of_first(name: str) -> Any:
    return property(lambda pooled: getattr(pooled.fits[0], name))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PooledFit(ParametricFit, tag="MultipleImputation.fit"):
    """Its training frame is that of the first completed table."""

    fits: tuple[ParametricFit, ...]
    # How many values of each column were imputed.
    imputed: dict[str, int]
    # The table as it was given.
    incomplete: Table | None = field(default=None, metadata=UNSAVED)

    has_deviance_tests = False
    _documented = "fits imputed completed"

    @classmethod
    def of(
        cls,
        spec: Spec[Any],
        fits: Sequence[ParametricFit],
        imputed: dict[str, int],
        table: Table | None,
    ) -> Self:
        first = fits[0]
        for fit in fits:
            if not np.array_equal(fit.is_estimated, first.is_estimated):
                raise DataError(
                    "Some coefficients are aliased in only some imputations, so they cannot be "
                    f"pooled: {listing(sorted({*fit.aliased} ^ {*first.aliased}))}. Merge rare "
                    "levels, or leave out those terms."
                )
        return cls(
            spec=spec,
            training=first.training,
            coefficients=np.mean([fit.coefficients for fit in fits], axis=0),
            kept=first.kept,
            null_direction=first.null_direction,
            # No likelihood belongs to the pooled estimates.
            log_lik=np.nan,
            deviance=np.nan,
            null_deviance=np.nan,
            dispersion=float(np.mean([fit.dispersion for fit in fits])),
            separated=tuple(dict.fromkeys(name for fit in fits for name in fit.separated)),
            fits=tuple(fits),
            imputed=imputed,
            incomplete=table,
        )

    @property
    def completed(self) -> list[Any]:
        """The completed tables, in the caller's frame type."""
        return [fit.training_frame().table.export() for fit in self.fits]

    # Rubin's rules.

    @cached_property
    def _between(self) -> Floats:
        """The share of the covariance that is due to the gaps."""
        estimates, count = np.array([fit.estimates for fit in self.fits]), len(self.fits)
        deviations = (estimates - estimates.mean(axis=0))[:, self.is_estimated]
        return (1 + 1 / count) / (count - 1) * (deviations.T @ deviations)

    @cached_property
    def covariance(self) -> Floats:
        within = sum(fit.vcov for fit in self.fits) / len(self.fits)
        return np.asarray(within)[np.ix_(self.is_estimated, self.is_estimated)] + self._between

    @cached_property
    def _missing_shares(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return self._padded(self._between.diagonal() / self.covariance.diagonal(), np.nan)

    def contrast_df(self, contrasts: Floats | None) -> Any:
        """Barnard and Rubin's (1999); for several contrasts, at their mean missing share."""
        count, shares = 1, self._missing_shares
        if contrasts is not None:
            lines = np.atleast_2d(contrasts)[:, self.is_estimated]
            total, between = (lines @ each @ lines.T for each in (self.covariance, self._between))
            count, shares = len(lines), np.linalg.lstsq(total, between)[0].diagonal().mean()
        complete = np.mean([fit.df_for(contrasts) for fit in self.fits], axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            observed = (1 - 2 / (complete + 3)) * complete * (1 - shares)
            return 1 / (shares**2 / (count * (len(self.fits) - 1)) + 1 / observed)

    @property
    def test_df(self) -> float:
        """The least of the coefficients'."""
        return float(np.fmin.reduce(self.contrast_df(None), initial=np.inf))

    def _labelled(self, columns: dict[str, Floats]) -> pl.DataFrame:
        df, shares = self.df_for(None) + np.zeros(self.coefficients.size), self._missing_shares
        own = {"pooled_df": df, "fmi": shares + 2 * (1 - shares) / (df + 3)}
        # A mixed model's table has a `df` of its own.
        table = self.fits[0]._labelled(columns | own).drop("df", strict=False)
        return table.rename({"pooled_df": "df"})

    def own_anova(
        self, fits: Sequence[ParametricFit], kind: int, test: Any, data: Data
    ) -> pl.DataFrame | None:
        """Type 3 tests need sum contrasts in each imputation's fit."""
        if kind != 3 or len(fits) > 1:
            return None
        if self.chosen_covariance is not None:
            raise OptionError("Type 3 tests of pooled fits cannot use a given matrix.")
        own = self if data is None else self.with_vcov(self._request or "iid", data)
        recoded = [with_sum_contrasts(fit, None)[0] for fit in own.fits]
        pooled = self.of(self.spec, recoded, self.imputed, self.incomplete)
        return wald_table([(pooled, *term) for term in wald_gains(pooled, 3)], test)

    @property
    def _request(self) -> str | NeweyWest | None:
        chosen = self.fits[0].chosen_covariance
        return None if chosen is None else chosen.request

    def with_vcov(self, vcov: Vcov | None, data: Data = None) -> Self:
        """Each imputation's fit takes it before they are pooled. A matrix is the pooled one."""
        if not isinstance(vcov, str | NeweyWest):
            return super().with_vcov(vcov, data)
        fits = self.fits if data is None else self._fits_to(data)
        with collect_warnings() as messages:
            fits = tuple(fit.with_vcov(vcov) for fit in fits)
        for message in dict.fromkeys(messages):
            warn(message)
        return replace(self, fits=fits, chosen_covariance=None)

    def _fits_to(self, data: Data) -> tuple[ParametricFit, ...]:
        """The seed gives the same imputations again."""
        again: Self = self.spec.fit(data, self.training.groups, self.training.time)
        if not np.allclose(again.coefficients, self.coefficients, rtol=1e-6, atol=0):
            raise DataError("These rows do not give this fit's imputations. Fit it to them again.")
        return again.fits

    def refit(self, spec: Spec[Self], data: Data) -> Self:
        fit = super().refit(spec, self.incomplete if data is None else data)
        return fit.with_vcov(self._request)

    # Predictions are the means of the fits'.

    def table_or_training(self, data: Data) -> Table:
        return super().table_or_training(self.incomplete if data is None else data)

    @typed_predict
    def predict(
        self, /, data: Data = None, type: PredictionType | None = None, **options: Any
    ) -> Any:
        said = super().predict(data, type, **options)
        if options.get("interval") is None or type == "link":
            return said
        means = pl.Series("fit", super().predict(data, "response"), nan_to_null=True)
        return said.replace_column(0, means)

    def _link(self, frame: Frame, **options: Any) -> Floats:
        return np.mean([fit._link(frame, **options) for fit in self.fits], axis=0)

    def _predict(self, frame: Frame, **options: Any) -> Floats:
        return np.mean([fit._predict(frame, **options) for fit in self.fits], axis=0)

    def summed_predictions(
        self, frame: Frame, weights: Floats, scale: Any
    ) -> tuple[Floats, Floats]:
        each = [fit.summed_predictions(frame, weights, scale) for fit in self.fits]
        sums, gradients = zip(*each, strict=True)
        return np.mean(sums, axis=0), np.mean(gradients, axis=0)

    # What the fits have in common.

    predict_options = _of_first("predict_options")
    usual_new_levels = _of_first("usual_new_levels")
    link_name = _of_first("link_name")
    coefficient_names = _of_first("coefficient_names")
    coefficient_terms = _of_first("coefficient_terms")
    is_estimated = _of_first("is_estimated")
    aliased = _of_first("aliased")
    absorbed_levels = _of_first("absorbed_levels")
    df_residual = _of_first("df_residual")
    link_gradient = _of_first("link_gradient")
    unscaled_noise = _of_first("unscaled_noise")
    _mean_bands = _of_first("_mean_bands")
    _default_type = _of_first("_default_type")

    @property
    def coef(self) -> dict[str, Any]:
        return replace(self.fits[0], coefficients=self.coefficients).coef

    @property
    def vcov_label(self) -> str | None:
        return super().vcov_label or self.fits[0].vcov_label

    @property
    def clusters(self) -> dict[str, int]:
        return self.fits[0].clusters if self.chosen_covariance is None else {}

    def glance(self) -> pl.DataFrame:
        own = {"nobs": self.nobs, "m": len(self.fits), "imputed": sum(self.imputed.values())}
        return pl.DataFrame(own | {"df_residual": self.df_residual})

    def heading(self) -> Summary:
        gaps = listing(f"{name} ({count:,})" for name, count in self.imputed.items())
        note = f"Pooled over {len(self.fits):,} imputations of {gaps or 'no missing values'}"
        return Summary(*super().heading().parts, note, "")

    def summary(self) -> Summary:
        most = np.fmax.reduce(self.tidy()["fmi"].to_numpy(), initial=0)
        closing = f"{self.nobs:,} rows; largest fraction of missing information: {most:.2f}"
        return Summary(self.heading(), self.coefficient_summary(), closing)

    def check(self) -> None:
        require(len(self.fits) > 1 and self.classes == self.fits[0].classes, "imputations")
        for fit in self.fits:
            require(fit.blueprint.formula == self.blueprint.formula, "imputations")
            require(fit.blueprint.layout.names == self.blueprint.layout.names, "imputations")
            require(fit.coefficients.shape == self.coefficients.shape, "coefficients")
            require(np.array_equal(fit.kept, self.kept), "columns")
        chosen, direction = self.chosen_covariance, self.null_direction
        require(chosen is None or chosen.matrix.shape == self._between.shape, "covariance")
        require(direction is None or direction.shape == (self.blueprint.layout.width,), "direction")
