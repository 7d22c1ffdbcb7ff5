"""Linear models for many small groups at once, from one model matrix.

They serve only the ordinary groups. One that lacks a level, is nearly aliased, fits exactly or is
large is left to be fitted by itself, so that every rule for such cases stays in one place.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from betahat.core.spec import Model
from betahat.data.table import Table
from betahat.formula.frame import Frame, replay
from betahat.formula.subsets import has_fixed_columns
from betahat.inference.tables import (
    exponentiated,
    likelihood_columns,
    term_table,
    wald_tests,
)
from betahat.linear.batched.stacks import TASK_VALUES, Grouping, GroupStack
from betahat.linear.fit import RowParts
from betahat.linear.influence import DIAGNOSTICS, influence
from betahat.linear.lm import LM, explained_variance, least_squares_parts, normal_log_lik
from betahat.regression.families import Family, family_named
from betahat.regression.least_squares import response_less_offset
from betahat.runtime.arrays import Array, Bools, Floats, Ints
from betahat.runtime.errors import DataError, collect_warnings
from betahat.runtime.threads import parallel_map, row_ranges

_WIDEST = 48
# Past this many values in a group, the cost of a call of its own no longer matters.
_LARGEST_GROUP_VALUES = 1 << 16


def small_groups(
    spec: Model[Any], table: Table, rows: Ints | range, bounds: Ints
) -> tuple[Frame, Grouping] | None:
    """The frame of all the rows, and the groups whose size suits; None if there are none.

    Group k has the table's rows `rows[bounds[k] : bounds[k + 1]]`. A range has them all.
    """
    try:
        with collect_warnings() as messages:
            frame = spec.prepare(table)
    except DataError:  # Like the cause of a warning, the fault may lie in one group alone.
        return None
    width = frame.blueprint.layout.width
    is_plain = not frame.blueprint.parts and has_fixed_columns(frame.blueprint)
    if messages or not 0 < width <= _WIDEST or not is_plain:
        return None
    grouping = Grouping(np.arange(len(bounds) - 1), rows, bounds)
    if frame.kept is not None:
        places = frame.spread(np.arange(frame.height), -1)[grouping.positions]
        bounds = np.append(0, np.cumsum(places >= 0))[bounds]
        rows = range(frame.height) if isinstance(rows, range) else places[places >= 0]
        grouping = Grouping(grouping.groups, rows, bounds)
    sizes = grouping.sizes
    # With fewer rows, a factor might count as an identifier, or no residual could be studentised.
    has_room = (0.9 * sizes >= width) & (sizes > width + 1)
    grouping = grouping.only(has_room & (sizes * width <= _LARGEST_GROUP_VALUES))
    weights = frame.row_weights
    if weights is not None and len(grouping.groups):
        grouping = grouping.only(grouping.totals(weights[grouping.positions] == 0) == 0)
    return (frame, grouping) if len(grouping.groups) else None


def joined(parts: list[tuple[Array, ...]]) -> list[Any]:
    """The arrays of all stacks, end to end."""
    return list(map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class BatchedFits:
    """The arrays have a row for each of `groups`."""

    family: Family
    frame: Frame
    grouping: Grouping
    coefficients: Floats
    # The diagonal of (X'WX)⁻¹.
    variances: Floats
    deviance: Floats
    dispersion: Floats

    further_residuals: ClassVar[tuple[str, ...]] = ()
    # The values of `conf_int` that ask for Wald's intervals.
    wald_intervals: ClassVar[tuple[bool | str, ...]] = (True, "wald")

    def only(self, wanted: Bools) -> Self | None:
        if wanted.all() or not wanted.any():
            return self if wanted.all() else None
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays: dict[str, Any] = {
            name: v[wanted] for name, v in values.items() if isinstance(v, np.ndarray)
        }
        return replace(self, grouping=self.grouping.only(wanted), **arrays)

    @property
    def groups(self) -> Ints:
        return self.grouping.groups

    @property
    def df_residual(self) -> Ints:
        return self.grouping.sizes - self.coefficients.shape[1]

    def _row_parts(self, stack: GroupStack) -> RowParts:
        raise NotImplementedError

    def tidy(
        self, conf_int: Any = False, level: Any = 0.95, exponentiate: Any = False, **others: Any
    ) -> pl.DataFrame | None:
        if (
            others
            or conf_int not in (False, *self.wald_intervals)
            or type(exponentiate) is not bool
        ):
            return None
        names, estimates = self.frame.blueprint.layout.names, self.coefficients.ravel()
        errors = (np.sqrt(self.variances) * np.sqrt(self.dispersion)[:, None]).ravel()
        df = self.df_residual.repeat(len(names)) if self.family.estimates_dispersion else np.inf
        columns = wald_tests(estimates, errors, df, level if conf_int else None)
        if exponentiate:
            columns = exponentiated(columns, self.family.link.name, self.frame.blueprint)
        terms = pl.Series(names).gather(
            np.tile(np.arange(len(names), dtype=np.uint32), len(self.groups))
        )
        return term_table(terms, columns)

    def coef(self) -> pl.DataFrame:
        names = self.frame.blueprint.layout.names
        return pl.DataFrame(dict(zip(names, self.coefficients.T, strict=True)))

    def _likelihood_columns(self, log_lik: Floats) -> dict[str, Array]:
        parameters = self.coefficients.shape[1] + self.family.extra_parameters
        sizes = self.grouping.sizes
        return likelihood_columns(
            sizes, self.df_residual, parameters, log_lik, self.deviance, sizes
        )

    def row_results(self) -> dict[str, Floats]:
        """What `augment` adds, for all of the table's rows."""
        places, rank = self.frame.rows, self.coefficients.shape[1]
        names = (*DIAGNOSTICS, *self.further_residuals)
        results = {name: np.full(self.frame.table.height, np.nan) for name in names}
        scales = np.array([self.dispersion, self.df_residual, self.deviance])

        def measure(stack: GroupStack) -> None:
            own, rows = self._row_parts(stack), places[stack.grouping.positions]
            dispersion, df, deviance = scales[:, stack.group_range].repeat(
                stack.grouping.sizes, axis=1
            )
            hat = stack.leverages(own.weights)
            df = df if self.family.estimates_dispersion else None
            found = influence(own, hat, rank, dispersion, df, deviance)
            for name, column in results.items():
                column[rows] = found[name]

        self.grouping.each_stack(self.frame, measure)
        return results

    def predict(self, table: Table, groups: Ints, link: bool = False) -> Floats:
        """Means, or linear predictors, for rows that each belong to one of the groups."""
        frame = replay(self.frame.blueprint, table)
        places = np.searchsorted(self.groups, groups[frame.rows])

        def predict(part: tuple[int, int]) -> Floats:
            own = self.coefficients[places[slice(*part)]]
            return np.einsum("ij,ij->i", frame.design.rows(*part).to_array(), own)

        parts = row_ranges(frame.height, TASK_VALUES // self.coefficients.shape[1])
        values = frame.with_offset(np.concatenate(parallel_map(predict, parts)))
        with np.errstate(all="ignore"):
            return frame.spread(values if link else self.family.link.inverse(values).mean)


@dataclass(frozen=True, eq=False)
class BatchedLM(BatchedFits):
    total: Floats

    @classmethod
    def of(cls, spec: LM, frame: Frame, grouping: Grouping) -> Self | None:
        def solve(stack: GroupStack) -> tuple[Array, ...]:
            *found, effects = stack.solve(*response_less_offset(stack.batch), spec.tol)
            return *found, effects[:, -1], effects[:, int(frame.blueprint.intercept) :].sum(axis=1)

        is_ordinary, coefficients, variances, rss, total = joined(grouping.each_stack(frame, solve))
        dispersion = rss / (grouping.sizes - coefficients.shape[1])
        fits = cls(
            family_named("gaussian"),
            frame,
            grouping,
            coefficients,
            variances,
            rss,
            dispersion,
            total,
        )
        return fits.only(is_ordinary)

    def _row_parts(self, stack: GroupStack) -> RowParts:
        return least_squares_parts(
            stack.batch, stack.predictor(self.coefficients[stack.group_range])
        )

    def glance(self) -> pl.DataFrame:
        grouping, weights = self.grouping, self.frame.weights
        logs = 0.0 if weights is None else grouping.totals(np.log(weights[grouping.positions]))
        df_model = self.coefficients.shape[1] - self.frame.blueprint.intercept
        return pl.DataFrame(
            explained_variance(self.deviance, self.total, df_model, self.df_residual)
            | self._likelihood_columns(normal_log_lik(self.deviance, grouping.sizes, logs))
        )
