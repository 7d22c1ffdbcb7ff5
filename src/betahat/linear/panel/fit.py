"""What lm and glm share where factors are absorbed or terms are instrumented."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from betahat.core.display import Summary
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.inference.parametric import ParametricFit
from betahat.inference.sandwich import RowScores
from betahat.linear.panel.levels import AbsorbedLevels, absorbed_factors, absorbed_positions
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, collect_warnings, listing
from betahat.runtime.records import UNSAVED, require


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PanelFit(ParametricFit):
    """The absorbed effects are nuisance parameters: they have estimates, but no errors."""

    levels: AbsorbedLevels
    # R, where R'R is X'WX of the kept columns once the factors are projected out.
    triangle: Floats
    # The columns' means, under those weights.
    centre: Floats
    # The aliased columns that the factors determine by themselves.
    absorbed_columns: Ints
    # A row's score is its entries in these columns times its multiplier.
    score_columns: Floats | None = field(default=None, metadata=UNSAVED)
    score_multipliers: Floats | None = field(default=None, metadata=UNSAVED)

    usual_new_levels = "error"
    has_deviance_tests = False
    needs_definite_covariance = True
    _documented = "absorbed dropped_levels fitted"

    @property
    def absorbed(self) -> pl.DataFrame:
        """`factor, level, estimate`: the effect of each level, on the link's scale."""
        return self.levels.table(self.blueprint).filter(reason="").drop("reason")

    @property
    def dropped_levels(self) -> pl.DataFrame:
        """`factor, level, reason`: the levels that have no effect, and whose rows were dropped."""
        return self.levels.table(self.blueprint).remove(reason="").drop("estimate")

    @property
    def absorbed_levels(self) -> dict[str, int]:
        return dict(zip(absorbed_positions(self.blueprint), self.levels.counts, strict=True))

    @cached_property
    def mean_parameters(self) -> int:
        return len(self.kept) + self.levels.parameters

    @property
    def robust_df(self) -> float:
        return self.test_df

    @cached_property
    def r_factor(self) -> Floats:
        return self.triangle

    def row_scores(self, frame: Frame) -> RowScores:
        fit = self if frame is self.training.frame else self._fitted_again(frame.table)
        assert fit.score_columns is not None and fit.score_multipliers is not None
        intercept = self.blueprint.intercept
        design = Design.of_columns(list(fit.score_columns[intercept:]), frame.height, intercept)
        return RowScores(design, fit.score_multipliers[None])

    def cluster_scales(self, frame: Frame, clusters: Sequence[Factor], counts: Ints) -> Floats:
        """As in fixest: by the fewest clusters, and without the factors nested in any."""
        spent, fewest = self.mean_parameters, counts[: len(clusters)].min()
        for factor, count in zip(absorbed_factors(frame), self.levels.counts, strict=True):
            spent -= (count - 1) * any(_is_nested(factor, outer) for outer in clusters)
        return np.full(len(counts), fewest / (fewest - 1) * (self.nobs - 1) / (self.nobs - spent))

    def own_frame_in(self, table: Table) -> Frame | None:
        if self.training.frame is not None and table is self.training.frame.table:
            return self.training.frame
        try:
            twin = self._fitted_again(table)
        except DataError:
            return None
        rounding = 1e-12 * self._total_deviance
        is_same = twin.nobs == self.nobs and np.isclose(
            twin.deviance, self.deviance, 1e-7, rounding
        )
        return twin.training.frame if is_same else None

    def _fitted_again(self, table: Table) -> Self:
        """Only fitting tells which rows are used, and what the factors leave of their columns."""
        with collect_warnings():
            return self.spec.with_options(formula=self.blueprint.formula).fit(table)

    def link_gradient(self, frame: Frame) -> Design:
        """About the columns' means, since the absorbed effects make up for a change there."""
        if not self.absorbed_levels:
            return frame.design
        centred = frame.design.to_array().T - self.centre[:, None] * self.is_estimated[:, None]
        return Design.of_columns(list(centred), frame.height)

    def _link_variance(self, design: Design) -> Floats:
        if self.absorbed_levels:
            raise self._lacks("intervals for its predictions, as absorbed effects have no errors")
        return super()._link_variance(design)

    def _linear_predictor(self, frame: Frame) -> Floats:
        predictor = frame.design.times(self.coefficients)
        if self.absorbed_levels:
            own = self.training.frame
            is_training = own is not None and frame.table.source is own.table.source
            predictor += self.levels.of_rows(frame, warns=not is_training)
        return frame.with_offset(predictor)

    def heading(self) -> Summary:
        sizes = ", ".join(f"{name} ({count:,})" for name, count in self.absorbed_levels.items())
        lines = [*self.levels.notes(self.blueprint), f"Absorbed: {sizes}"] if sizes else []
        return Summary(super().heading(), *lines, f"Observations: {self.nobs:,}", "")

    def aliasing_notes(self) -> list[str]:
        absorbed = [self.coefficient_names[at] for at in self.absorbed_columns]
        kinds = {
            "Determined by the absorbed factors": absorbed,
            "Aliased with earlier columns": [name for name in self.aliased if name not in absorbed],
        }
        return [f"{kind}: {listing(names)}" for kind, names in kinds.items() if names]

    def check(self) -> None:
        super().check()
        self.levels.require_fits(self.blueprint)
        require(self.coefficients.ndim == 1, "coefficients")
        require(self.centre.shape == self.coefficients.shape, "centre")
        require(self.triangle.shape == (len(self.kept),) * 2, "factor")
        known = np.intersect1d(self.absorbed_columns, range(len(self.centre)))
        require(np.array_equal(self.absorbed_columns, known), "absorbed columns")


def _is_nested(inner: Factor, outer: Factor) -> bool:
    """Whether each level of the inner factor lies within one level of the outer."""
    homes = np.empty(len(inner.levels), np.int32)

    def holds_in(rows: slice) -> bool:
        homes[inner.codes[rows]] = outer.codes[rows]
        return np.array_equal(homes.take(inner.codes[rows]), outer.codes[rows])

    # The first rows are usually enough to show that it does not.
    return inner is outer or (holds_in(slice(10_000)) and holds_in(slice(None)))
