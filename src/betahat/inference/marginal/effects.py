"""Average predictions, slopes and contrasts over a table's rows (Arel-Bundock, Greifer and Heiss
2024, "How to interpret statistical models using marginaleffects for R and Python")."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from betahat.core.fit import Fit
from betahat.data.factor import Column
from betahat.data.grouping import sorted_into_groups
from betahat.data.table import Data, Table
from betahat.formula.frame import read_weights
from betahat.inference.covariances import Vcov
from betahat.inference.marginal.averages import Averager, Averages
from betahat.inference.marginal.grid import Axis, ModelColumns, Names, crossed, listed
from betahat.inference.marginal.result import (
    MarginalTable,
    labelled,
    outcome_name,
    report_missing,
    tested,
    with_classes,
    without_unknown_errors,
)
from betahat.inference.marginal.steps import narrow_steps, wide_steps
from betahat.inference.protocol import Scale
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError, collect_warnings, counted, warn
from betahat.runtime.records import OpenShare, checked
from betahat.runtime.threads import parallel_map


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MarginalEffects(MarginalTable):
    """Its keys are `term` and `contrast`, any class, and then the columns of `at` and of `by`."""


def average_predictions(
    fit: Fit,
    by: Names = None,
    at: Mapping[str, Any] | None = None,
    data: Data = None,
    *,
    type: Scale = "response",
    weights: str | None = None,
    vcov: Vcov | None = None,
    level: float = 0.95,
    df: float | None = None,
) -> MarginalTable:
    """The mean prediction over some rows, as `avg_predictions` in R's marginaleffects.

    Args:
        by: Columns whose groups of rows are averaged apart.
        at: Values that every row is given in turn, as `{"age": [30, 50]}`.
        data: The rows to average over; by default the training rows.
        type: "response", the scale of `predict`, or "link".
        weights: A column that weights the rows. The fit's own are not used unless they are named.
        df: Degrees of freedom, in place of the fit's.

    Returns:
        Estimates, with errors by the delta method if the model has coefficients.

    Examples:
        >>> fit = bh.lm("Price ~ Weight * Origin", bh.dataset("Cars93"))
        >>> bh.average_predictions(fit, by="Origin", at={"Weight": [2500, 3500]}).table
    """
    population = _Population(Averager(fit, vcov, data, type), by, at, data, weights)
    averages = population.predictions()
    keys = population.keys(averages, 1)
    result = population.result(keys, averages, level, df)
    table, caveats = without_unknown_errors(fit, result["table"])
    result |= {"table": table, "notes": (*result["notes"], *caveats)}
    return MarginalTable(title="Average predictions", **result)


def marginal_effects(
    fit: Fit,
    variables: Names = None,
    by: Names = None,
    at: Mapping[str, Any] | None = None,
    data: Data = None,
    *,
    type: Scale = "response",
    weights: str | None = None,
    vcov: Vcov | None = None,
    level: float = 0.95,
    df: float | None = None,
) -> MarginalEffects:
    """How the prediction changes with each column, on average over the rows, as `avg_slopes`.

    A number gets its mean slope, through every term that reads it. A factor, or a column of zeros
    and ones, gets the mean difference of each level from the first.

    It shares options with `average_predictions`.

    Args:
        variables: The columns; by default all the predictors.

    Returns:
        Estimates by `term` and `contrast`, with errors if the model has coefficients.

    Examples:
        >>> fit = bh.glm("class ~ V1 + log(V3)", bh.dataset("biopsy"), family="binomial")
        >>> bh.marginal_effects(fit).table
    """
    population = _Population(Averager(fit, vcov, data, type), by, at, data, weights)
    columns = population.columns
    names = [columns.find(name) for name in listed("variables", variables)] or columns.predictors
    if not names:
        raise OptionError("The model has no predictors, so it has no effects.")
    for name in set(names).difference(columns.predictors).intersection(columns.groupings):
        raise OptionError(f"'{name}' only groups the rows of this model, so it has no effect here.")
    found = [row for rows in parallel_map(population.effects, names) for row in rows]
    terms, contrasts, parts = zip(*found, strict=True)
    averages = Averages.joined(parts)
    rows = np.arange(len(found)).repeat(len(parts[0].values))
    labels = pl.Series("term", terms).gather(rows), pl.Series("contrast", contrasts).gather(rows)
    keys = [*labels, *population.keys(averages, len(found))]
    result = population.result(keys, averages, level, df)
    return MarginalEffects(title="Average marginal effects", **result)


class _Population:
    """The rows to average over, sorted into their groups, and the values to set in them."""

    def __init__(
        self,
        averager: Averager,
        by: Names,
        at: Mapping[str, Any] | None,
        data: Data,
        weights: str | None,
    ) -> None:
        self.averager, fit = averager, averager.fit
        given = (
            fit.training_frame().counted().used_table
            if data is None
            else fit.table_or_training(data)
        )
        rows = averager.usable(given) if given.height else given
        if not rows.height:
            raise DataError("The data have no complete rows to average over.")
        self.left_out = given.height - rows.height
        # Whether a column is a switch, and which levels it has, is for the training rows to say.
        own = fit.training.frame
        self.columns = ModelColumns(
            fit, rows if own is None or data is None else own.counted().used_table
        )
        axes = self.columns.given(at)
        self.grid = crossed(list(axes.values()))
        names = [name for name in listed("by", by) if name not in axes]
        self.rows, self.groups, self.by = sorted_into_groups(rows, names)
        cases = read_weights(checked("weights", weights, str | None), self.rows)
        self.weights = np.ones(rows.height) if cases is None else np.nan_to_num(cases)
        self.shares = self._shares(self.weights)

    def _shares(self, weights: Floats) -> Floats:
        """They sum to one in each group, or are NaN if it has no weight."""
        with np.errstate(invalid="ignore"):
            return weights / np.bincount(self.groups, weights)[self.groups]

    def settings(self) -> Iterator[Table]:
        """The rows with each combination of the given values."""
        for position in range(len(self.grid[0]) if self.grid else 1):
            yield self.rows.with_columns({a.column: self._filled(a, position) for a in self.grid})

    def _filled(self, axis: Axis, position: int) -> Column:
        return axis.values[np.full(self.rows.height, position)]

    def mean(self, table: Table) -> Averages:
        return self.averager.sums(table, self.groups, self.shares)

    def predictions(self) -> Averages:
        """In every setting."""
        means, inference = parallel_map(self.mean, list(self.settings())), self.averager.inference
        if inference is not None and len(inference.untraced):
            # The data determine the predictions of the rows as they are.
            observed = self.mean(self.rows).gradients[:, inference.untraced]
            for mean in means:
                mean.gradients[:, inference.untraced] -= observed
        return Averages.joined(means)

    def effects(self, column: str) -> list[tuple[str, str, Averages]]:
        """Each contrast's term and name, and its values in every setting."""
        levels = self.columns.levels(column) or self._switch(column)
        if levels is None:
            slopes = [self._slope(table, column) for table in self.settings()]
            return [(column, "dY/dX", Averages.joined(slopes))]
        # `usable` has given the warnings that these rows call for.
        with collect_warnings():
            first, *others = (self._means_at(levels, at) for at in range(len(levels)))
        return [
            (levels.labels.name, f"{text} - {levels.texts[0]}", means - first)
            for text, means in zip(levels.texts[1:], others, strict=True)
        ]

    def _switch(self, column: str) -> Axis | None:
        values = self.columns.observed(column)
        is_switch = ((values == 0) | (values == 1)).all()
        return Axis.of(column, np.array([0.0, 1.0])) if is_switch else None

    def _means_at(self, axis: Axis, position: int) -> Averages:
        change = {axis.column: self._filled(axis, position)}
        return Averages.joined([self.mean(table.with_columns(change)) for table in self.settings()])

    def _slope(self, table: Table, column: str) -> Averages:
        choose = wide_steps if self.averager.inference is None else narrow_steps
        lower, upper = choose(self.columns, table, column)
        has_slope = upper > lower
        weights = self._shares(self.weights * has_slope) / np.where(has_slope, upper - lower, 1)
        if self.averager.inference is not None and (count := np.count_nonzero(upper == lower)):
            rows = counted(count, "row")
            warn(f"The slope in '{column}' is undefined in {rows}, which its average leaves out.")
        with collect_warnings():
            above, below = (
                self.averager.sums(table.with_columns({column: end}), self.groups, weights)
                for end in (upper, lower)
            )
        return above - below

    def keys(self, averages: Averages, repeats: int) -> list[pl.Series]:
        """For values in the order of repeats, settings, groups and classes."""
        shape = repeats, len(self.grid[0]) if self.grid else 1, int(self.groups[-1]) + 1
        _, setting, group = np.indices(shape).reshape(3, -1)
        keys = [axis.labels.gather(setting) for axis in self.grid]
        keys += [labels.gather(group) for labels in self.by]
        return with_classes(keys, self.averager.classes(averages, len(group)), len(group))

    def result(
        self, keys: list[pl.Series], averages: Averages, level: float, df: float | None
    ) -> dict[str, Any]:
        level, averager = checked("level", level, OpenShare), self.averager
        if df is not None and not (isinstance(df, int | float) and df > 0):
            raise OptionError("df must be a positive number, or infinity for z tests.")
        table = labelled(keys, tested(averages, averager.inference, level, df))
        note = f"Averaged over {counted(self.rows.height, 'row')}"
        note += f", without {self.left_out:,} that cannot be predicted." if self.left_out else "."
        notes = (note, *averager.notes, *report_missing(table))
        outcome = outcome_name(averager.fit, averager.scale)
        return {"table": table, "notes": notes, "outcome": outcome, "level": level}
