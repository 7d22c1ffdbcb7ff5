"""What lm and glm fits share: the factor of X'WX, residuals, and the inference that follows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import polars as pl

from betahat.core.display import Grid, Summary
from betahat.core.numbers import format_numbers
from betahat.data.factor import Column
from betahat.data.table import Data, Table
from betahat.formula.blocks import all_blocks
from betahat.formula.design import Design
from betahat.formula.frame import Frame, replay
from betahat.formula.quadratic_forms import quadratic_forms
from betahat.formula.weights import weights_if_present
from betahat.inference.column_space import ColumnSpace
from betahat.inference.parametric import ParametricFit
from betahat.inference.sandwich import RowScores
from betahat.numerics.block_gram import GramFactor
from betahat.numerics.triangular import combined_length
from betahat.regression.rows import Batch, ResidualType
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.records import checked, require
from betahat.runtime.threads import serial_blas

_QUARTILE_NAMES = ("Min", "1Q", "Median", "3Q", "Max")


class RowParts(NamedTuple):
    """A fit at each of some rows."""

    mean: Floats
    # Those of the last least-squares step; None if they are all one.
    weights: Floats | None
    # The residuals of each `ResidualType`, and the one that R's `residuals` gives.
    deviance: Floats
    pearson: Floats
    working: Floats
    response: Floats
    usual: Floats


class QR(NamedTuple):
    q: Floats
    r: Floats


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LinearFit(ParametricFit):
    # Of X'WX over the kept columns.
    factor: GramFactor
    # Set when saving, since the summary needs it and the rows stay behind.
    residual_quartiles: Floats | None = None

    # The residuals that `augment` gives beside the usual ones.
    further_residuals: ClassVar[tuple[str, ...]] = ()
    usual_new_levels = "error"
    _documented = "fitted resid diagnostics qr"
    _plots = "`diagnostics`, or singly `residuals`, `qq`, `scale_location`, `leverage`"

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def bands(self) -> tuple[str, ...]:
        return ("confidence",) if self.df_residual else ()

    @property
    def studentises(self) -> bool:
        """Whether a studentised residual is scaled by the fit without its row."""
        return True

    @cached_property
    def r_factor(self) -> Floats:
        return self.factor.unshifted()

    @property
    def covariance(self) -> Floats:
        root, diagonal = self.factor.inverse()
        return self.dispersion * (root @ root.T + np.diag(diagonal))

    def standard_errors(self) -> Floats:
        if self.chosen_covariance is not None:
            return super().standard_errors()
        with serial_blas:
            root, diagonal = self.factor.inverse()
        variances = np.einsum("ij,ij->i", root, root) + diagonal
        return self._padded(np.sqrt(self.dispersion) * np.sqrt(variances), np.nan)

    def row_scores(self, frame: Frame) -> RowScores:
        own = self.row_parts(Batch.of(frame))
        return RowScores(
            frame.design, (own.working * (1 if own.weights is None else own.weights))[None]
        )

    def leverages(self, frame: Frame) -> Floats:
        weights = self.row_parts(Batch.of(frame)).weights
        return self.unscaled_variance(frame.design) * (1 if weights is None else weights)

    def column_space(self, frame: Callable[[], Frame]) -> ColumnSpace:
        space = ColumnSpace(
            self.r_factor, self.kept, self.blueprint.layout, self.aliasing_tolerance
        )
        if self.aliased:
            space.place_aliased(frame(), self.row_parts(Batch.of(frame())).weights)
        return space

    @property
    def aliasing_tolerance(self) -> float:
        return 1e-7

    @property
    def effects(self) -> Floats:
        return self.r_factor @ self.coefficients[self.kept]

    def resid(self, type: ResidualType, data: Data = None) -> Floats:
        """An array of residuals, one for each complete row.

        Args:
            type: "deviance", "pearson", "working" or "response".

        Examples:
            >>> bh.lm("medv ~ lstat", bh.dataset("Boston")).resid("pearson")
        """
        with np.errstate(all="ignore"):
            parts = self.row_parts(Batch.of(self.training_frame(data)))
        return getattr(parts, checked("type", type, ResidualType))

    def row_parts(self, batch: Batch) -> RowParts:
        raise NotImplementedError

    def deviance_on(self, frame: Frame) -> float:
        return float(np.square(self.row_parts(Batch.of(frame)).deviance).sum())

    def _is_only_rounding(self) -> bool:
        coefficients = self.coefficients[self.kept]
        coefficients[:1] += self.factor.shift @ coefficients
        effects = self.factor.times(coefficients)
        rounding = 1e-26 * self._total_deviance + 1e-30 * float(effects @ effects)
        return self.dispersion * self.df_residual <= rounding

    def diagnostics(self, data: Data = None) -> pl.DataFrame:
        """What `augment` adds, for the rows used alone: `row` (from 0), `fitted`, `resid`, `hat`,
        `cooks_d`, `std_resid`, `student_resid`.
        """
        from betahat.linear.influence import diagnostics

        frame = self.own_frame(data)
        return pl.DataFrame({"row": frame.rows, **diagnostics(self, frame)}, nan_to_null=True)

    def _row_results(self, table: Table) -> dict[str, Column]:
        """Only the rows that the fit was made from have a leverage and an influence on it."""
        from betahat.linear.influence import diagnostics

        if (frame := self.own_frame_in(table)) is not None:
            return {name: frame.spread(found) for name, found in diagnostics(self, frame).items()}
        results: dict[str, Column] = {"fitted": self._fitted_on(table)}
        if self.has_response(table):
            weights = weights_if_present(self.spec.weights, table)
            frame = replay(self.blueprint, table, with_response=True, weights=weights)
            with np.errstate(all="ignore"):
                results["resid"] = frame.spread(self.row_parts(Batch.of(frame)).usual)
        return results

    def _fitted_on(self, table: Table) -> Floats:
        frame = self.frame_for(table)
        return frame.spread(self._mean(self._link(frame)))

    def qr(self, data: Data = None) -> QR:
        """`q, r` of the model matrix, less aliased columns, with rows times root weights."""
        frame = self.own_frame(data)
        matrix = frame.design.to_array()[:, self.kept]
        if (weights := self.row_parts(Batch.of(frame)).weights) is not None:
            matrix *= np.sqrt(weights)[:, None]
        with serial_blas:
            return QR(*np.linalg.qr(matrix))

    def unscaled_variance(self, design: Design) -> Floats:
        with serial_blas:
            root, diagonal = self.factor.inverse()
        variances = quadratic_forms(design, self._padded(root, 0))
        if self.factor.eliminated is not None:
            # Each row has at most one entry among the eliminated columns.
            variances += design.times(self._padded(np.sqrt(diagonal), 0)) ** 2
        return variances

    def _are_undetermined(self, frame: Frame, null_direction: Floats) -> Bools:
        size = combined_length(null_direction[self.kept], self.r_factor)
        return super()._are_undetermined(frame, null_direction / size)

    def _residual_summary(self, title: str) -> Summary | None:
        quartiles = self._residual_quartiles()
        if quartiles is None:
            return None
        largest = np.abs(quartiles).max()
        rounded = quartiles.round(max(0, round(5 - np.log10(largest)))) if largest else quartiles
        return Summary(title, Grid(_QUARTILE_NAMES, [format_numbers(rounded)], ()), "")

    def _residual_quartiles(self) -> Floats | None:
        if self.training.frame is None:
            return self.residual_quartiles
        residuals = self.row_parts(Batch.of(self.training.frame)).deviance
        return np.quantile(residuals, [0, 0.25, 0.5, 0.75, 1])

    def for_saving(self) -> Self:
        return replace(self, residual_quartiles=self._residual_quartiles())

    def check(self) -> None:
        super().check()
        require(self.coefficients.ndim == 1, "coefficients")
        require(len(self.factor.shift) == self.rank <= self.nobs, "factor")
        require(self.residual_quartiles is None or self.residual_quartiles.shape == (5,), "summary")


def gram_seconds(frame: Frame) -> float:
    """Roughly what one least-squares step costs on one core."""
    layout = frame.blueprint.layout
    numeric = 1 + len(layout.numeric)
    slots = len(layout.slots)
    rank = min(layout.width, frame.height)
    split = all_blocks(layout).split
    rank = rank if split is None else min(rank, split.rest.count)
    per_row = 10 + 2 * numeric + numeric**2 / 40 + slots * (slots + numeric / 4)
    return 3e-4 + 1e-9 * (frame.height * per_row + layout.width * rank * (10 + rank / 30))
