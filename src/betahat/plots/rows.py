"""The rows that a fit is shown on: its own, the caller's, or made-up ones along a column."""

import math
from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.axis import Axis

from betahat.core.fit import Fit
from betahat.core.numbers import format_numbers
from betahat.data.factor import Column, Factor, level_name
from betahat.data.table import Data, Table
from betahat.formula.frame import Frame
from betahat.plots.marks import MOST_GROUPS, commonest, sample_rows
from betahat.plots.style import COLORS, date_axis
from betahat.plots.wording import one_of, shown_note
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError

# In the made-up rows of one plot.
_MOST_VALUES = 1_000_000


def which_rows(data: Data) -> str:
    """A note for plots that flatter a model when they are drawn on its own rows."""
    return "On the training rows" if data is None else "On the rows given"


def scored_rows(fit: Fit, data: Data) -> tuple[Frame, Table]:
    frame = fit.training_frame(data)
    if not frame.height:
        raise DataError("No row is complete enough to plot.")
    return frame, frame.used_table


def model_column(fit: Fit, name: str) -> str:
    return one_of(name, fit.blueprint.columns, "The model does not use a column")


def is_stepped(fit: Fit, table: Table, name: str) -> bool:
    """Whether a column can take only the values that it has, as under `factor()`."""
    if isinstance(table.column(name), Factor):
        return True
    in_factor = any(v.is_factor and name in v.columns for v in fit.blueprint.variables)
    return in_factor and len(np.unique(table.column(name))) <= MOST_GROUPS  # type: ignore[arg-type]


def smooth_columns(fit: Fit, table: Table, count: int) -> list[str]:
    """The model's first columns of numbers."""
    names = (name for name in fit.blueprint.columns if not is_stepped(fit, table, name))
    return [name for name, _ in zip(names, range(count), strict=False)]


def values_along(fit: Fit, table: Table, name: str, count: int) -> Column:
    """Evenly spaced values over a column's range, or its commonest levels in their order."""
    column = table.column(name)
    if isinstance(column, Factor) or is_stepped(fit, table, name):
        return few_values(table, name, MOST_GROUPS)
    return np.linspace(np.nanmin(column), np.nanmax(column), count)


def few_values(table: Table, name: str, most: int = len(COLORS)) -> Column:
    """The commonest levels, or the distinct numbers; of more, three quantiles that occur."""
    column = table.column(name)
    if isinstance(column, Factor):
        return Factor(commonest(column, most), column.levels, column.ordered, column.declared)
    seen = column[~np.isnan(column)]
    if len(distinct := np.unique(seen)) <= most:
        return distinct
    quantiles = np.unique(np.quantile(seen, [0.1, 0.5, 0.9], method="nearest"))
    # In a column of mostly one value, those are all the same.
    return quantiles if len(quantiles) > 1 else distinct[[0, len(distinct) // 2, -1]]


def levels_note(table: Table, name: str, shown: int) -> str:
    column = table.column(name)
    count = int(np.count_nonzero(column.counts)) if isinstance(column, Factor) else 0
    return shown_note(shown, count, "levels", "The commonest")


def affordable_rows(fit: Fit, least: int, most: int) -> int:
    """How many made-up rows to predict: the wider the table, the fewer."""
    return min(max(_MOST_VALUES // max(len(fit.blueprint.columns), 1), least), most)


def is_date(table: Table, name: str) -> bool:
    return table.take(np.arange(0)).series(name).dtype in (pl.Date, pl.Datetime)


def mark_dates(axis: Axis, table: Table, name: str) -> None:
    """Mark an axis in dates, if the column holds them."""
    if is_date(table, name):
        date_axis(axis)


def labels_of(table: Table, name: str, values: Column) -> list[str]:
    """Some values of a column, as text."""
    if isinstance(values, Factor):
        return [values.names[code] for code in values.codes]
    if is_date(table, name):
        return [date_text(days) for days in values]
    short = format_numbers(values) if (values % 1).any() else []
    return short if len(set(short)) == len(values) else list(map(level_name, values.tolist()))


def date_text(days: float) -> str:
    """A time halfway between two days, as a tree's cuts are, is named by the later."""
    if days % 0.5 == 0:
        return str(np.datetime64(math.ceil(days), "D"))
    return str(np.datetime64(round(days * 1440), "m")).replace("T", " ")


def typical_rows(fit: Fit, table: Table, varied: Mapping[str, Column]) -> Table:
    """Rows with these values, and each other column at its median or commonest level."""
    first = np.zeros(len(next(iter(varied.values()))), dtype=np.int64)
    some = table.take(
        sample_rows(table.height, affordable_rows(fit, 1_000, 100_000)), resampled=False
    )
    held = {name: _typical(some.column(name))[first] for name in fit.blueprint.columns}
    return table.take(first, resampled=False).with_columns(held | dict(varied))


def _typical(column: Column) -> Column:
    if isinstance(column, Factor):
        return column[np.flatnonzero(column.codes == np.argmax(column.counts))[:1]]
    seen: Floats = column[~np.isnan(column)]
    # An observed value, so that it is also a level if the formula makes it one.
    return np.sort(seen)[[(len(seen) - 1) // 2]] if len(seen) else column[:1]


def held_note(fit: Fit, varied: int) -> str:
    return "Other columns at their median or mode" if len(fit.blueprint.columns) > varied else ""
