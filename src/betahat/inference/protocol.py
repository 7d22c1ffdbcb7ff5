"""What a fit with coefficients must provide.

Every covariance, test and table in this folder is written against these methods. `ParametricFit`
adds the public ones that follow from them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, TypeAlias, cast

import numpy as np
import polars as pl

from betahat.core.fit import Fit
from betahat.data.factor import Factor
from betahat.data.table import Data
from betahat.formula.design import Design
from betahat.formula.frame import Frame, spread_rows
from betahat.formula.quadratic_forms import quadratic_forms
from betahat.inference.column_space import ColumnSpace, plain_column_space
from betahat.inference.covariances import Covariance
from betahat.inference.sandwich import RowScores
from betahat.numerics.triangular import invert_upper
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import OptionError, counted, listing, warn
from betahat.runtime.records import require
from betahat.runtime.threads import serial_blas

Scale: TypeAlias = Literal["link", "response"]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CoefficientProtocol(Fit):
    """A subclass provides `covariance` or `inverse_factor`. The rest is optional, or has a default.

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

    # The coefficients.

    @property
    def column_names(self) -> tuple[str, ...]:
        """Those that `kept` counts among."""
        return self.blueprint.layout.names

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return self.column_names

    @property
    def coefficient_terms(self) -> Ints:
        """The term of each coefficient, counting from 1; 0 for an intercept."""
        return np.resize(self.blueprint.layout.assign, self.coefficients.size)

    @cached_property
    def is_estimated(self) -> Bools:
        marks = np.zeros(self.coefficients.T.shape, dtype=np.bool_)
        marks[..., self.kept] = True
        return marks.ravel()

    @property
    def aliased(self) -> list[str]:
        """The columns that earlier ones determine, and that therefore have no estimate."""
        names = self.column_names
        return [] if len(self.kept) == len(names) else np.delete(names, self.kept).tolist()

    def _padded(self, values: Floats, fill: float) -> Floats:
        size = self.coefficients.size
        places = None if len(values) == size else np.flatnonzero(self.is_estimated)
        return spread_rows(values, places, size, fill)

    @property
    def link_name(self) -> str:
        return "identity"

    @property
    def model_kind(self) -> str:
        """Only fits of one kind can be tested against each other."""
        return type(self.spec).__name__.lower()

    @property
    def absorbed_levels(self) -> dict[str, int]:
        """The number of levels of each absorbed factor."""
        return {}

    # Their covariance.

    @property
    def covariance(self) -> Floats:
        """Of the coefficients that are not aliased."""
        root = self.inverse_factor[self.is_estimated]
        return self.dispersion * (root @ root.T)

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

    def row_scores(self, frame: Frame) -> RowScores:
        """Each row's share of the likelihood's gradient, times the dispersion."""
        raise self._lacks("robust errors")

    def leverages(self, frame: Frame) -> Floats:
        raise self._lacks("leverages, so use HC0 or HC1")

    def cluster_scales(self, frame: Frame, clusters: Sequence[Factor], counts: Ints) -> Floats:
        """The small-sample factor of each sum over so many clusters, as in `sandwich::vcovCL`."""
        spent = self.mean_parameters if self.is_least_squares else 1
        return counts / (counts - 1) * (self.nobs - 1) / (self.nobs - spent)

    # Degrees of freedom.

    @property
    def mean_parameters(self) -> int:
        """How many were estimated for the means."""
        return int(self.is_estimated.sum())

    @property
    def estimates_dispersion(self) -> bool:
        return False

    @property
    def family_parameters(self) -> int:
        """Those of the likelihood that say how responses vary about their means."""
        return int(self.estimates_dispersion)

    @property
    def parameters(self) -> int:
        """How many the likelihood has."""
        return self.mean_parameters + self.family_parameters

    @property
    def df_residual(self) -> int:
        return self.nobs - self.mean_parameters

    @property
    def test_df(self) -> float:
        """The degrees of freedom of its t statistics; infinite if the dispersion is known."""
        return max(self.df_residual, 0) if self.estimates_dispersion else np.inf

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

    # Tests of terms.

    def untestable(self) -> str | None:
        """Why the residuals cannot give the scale that tests need, if so."""
        if not self.estimates_dispersion:
            return None
        if self.df_residual <= 0:
            return f"The fit is exact: {counted(self.nobs, 'row')} leave no degrees of freedom."
        if self._is_only_rounding():
            return "The fit is essentially perfect: its residuals are only rounding."
        return None

    def _is_only_rounding(self) -> bool:
        return self.deviance <= 1e-18 * self._total_deviance

    def submodel_deviances(self, frame: Frame, subsets: Sequence[Ints]) -> Sequence[float]:
        """The least deviance over each of these sets of columns."""
        raise self._lacks("tests of terms, so use linear_hypothesis")

    def own_anova(
        self, fits: Sequence[Any], kind: int, test: str | None, data: Data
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

    # Predictions.

    def link_gradient(self, frame: Frame) -> Design:
        """The gradient of each row's linear predictor by the coefficients."""
        return frame.design

    def _linear_predictor(self, frame: Frame) -> Floats:
        return frame.with_offset(self.link_gradient(frame).times(self.coefficients))

    def _link(self, frame: Frame) -> Floats:
        self._warn_if_undetermined(frame)
        return self._linear_predictor(frame)

    def _mean(self, predictor: Floats) -> Floats:
        return predictor

    def _predict(self, frame: Frame) -> Floats:
        return self._mean(self._link(frame))

    def _mean_bands(self, bands: Floats) -> Floats:
        """From columns of the linear predictor and its two limits."""
        return self._mean(bands)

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

    def unscaled_variance(self, design: Design) -> Floats:
        """The variance of each row's product with the coefficients, over the dispersion."""
        return quadratic_forms(design, self.inverse_factor)

    def unscaled_noise(self, frame: Frame) -> Floats | float:
        """The variance of a new response about its mean, over the dispersion."""
        raise self._lacks("prediction intervals, but confidence intervals only. For those, use lm")

    def _are_undetermined(self, frame: Frame, null_direction: Floats) -> Bools:
        return np.abs(frame.design.times(null_direction)) > 1e-7

    def _warn_if_undetermined(self, frame: Frame) -> None:
        direction = self.null_direction
        if direction is not None and self._are_undetermined(frame, direction).any():
            warn(
                "The training data do not determine some of these predictions, which take the "
                f"aliased coefficients as zero: {listing(self.aliased, 4)}."
            )

    # Checks of rows and of files.

    def deviance_on(self, frame: Frame) -> float:
        """Of these rows, at the fitted coefficients."""
        return self.deviance

    def was_fitted_to(self, frame: Frame) -> bool:
        rounding = 1e-7 * self.deviance + 1e-12 * self._total_deviance
        return (
            frame.nobs == self.nobs and not abs(self.deviance_on(frame) - self.deviance) > rounding
        )

    @property
    def _total_deviance(self) -> float:
        """What rounding is relative to. The null model may have no means in the family's range."""
        return self.null_deviance if np.isfinite(self.null_deviance) else self.deviance

    def check(self) -> None:
        columns, direction = np.arange(len(self.column_names)), self.null_direction
        require(self.coefficients.shape[:1] == columns.shape, "coefficients")
        require(np.array_equal(self.kept, np.intersect1d(self.kept, columns)), "columns")
        require(direction is None or direction.shape == columns.shape, "null direction")
        if (chosen := self.chosen_covariance) is not None:
            require(chosen.matrix.shape == (self.is_estimated.sum(),) * 2, "covariance")

    def _lacks(self, what: str) -> OptionError:
        return OptionError(f"A fit of {self.model_kind} has no {what}.")
