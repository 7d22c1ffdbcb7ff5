"""Partial dependence (Friedman 2001): how the mean prediction moves with one column, or two."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from betahat.core.fit import Fit
from betahat.data.conversions import column_to_series
from betahat.data.dict_source import as_column
from betahat.data.factor import Column, Factor, as_factor, level_names
from betahat.data.table import Data, Table, as_table
from betahat.formula.frame import evaluate_variable, read_weights
from betahat.formula.weights import weights_if_present
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError, listing, suggestion
from betahat.runtime.executor import run_tasks
from betahat.runtime.records import Count, checked
from betahat.runtime.threads import row_ranges

# From some rows and a grid of values: for each row of the grid, their mean prediction there.
Averager: TypeAlias = Callable[[Any, Table, Table], Floats]

# It averages over at most this many rows, evenly spaced.
_AVERAGED_ROWS = 2_000
_BLOCK_VALUES = 100_000
# Along each column, of one and of two.
_USUAL_POINTS = {1: 50, 2: 15}


def predictions(fit: Fit, table: Table) -> Floats:
    """A column of means, or one per class. Without probabilities, the chosen class gets 1."""
    if fit.classes is None or fit.spec.capabilities.probabilities:
        return np.column_stack([fit.predict_array(table, "prob" if fit.classes else "response")])
    codes = fit.predict_array(table, "class")[:, None]
    return np.where(codes < 0, np.nan, codes == np.arange(len(fit.classes)))


def means_by_predicting(fit: Fit, table: Table, grid: Table) -> Floats:
    curves, weights = _curves(fit, table, grid), row_weights(fit, table)
    with np.errstate(invalid="ignore"):
        return (weights @ np.nan_to_num(curves)) / (weights @ ~np.isnan(curves))


def partial_dependence(
    fit: Fit,
    columns: str | Sequence[str],
    data: Data = None,
    averager: Averager = means_by_predicting,
    /,
    *,
    values: Sequence[Any] | None = None,
    points: int | None = None,
    individual: bool = False,
) -> pl.DataFrame:
    """The mean prediction when every row has each of `values` in the column.

    The column itself is changed, so every term that reads it follows. The values default to a
    factor's levels, or to `points` quantiles; for two columns, `values` holds a list (or None) for
    each. Beside them stands `prediction` (of two classes, the positive one's probability), or
    `prob_<class>` for each class.

    `individual=True` gives each row's own curve (Goldstein et al. 2015) in place of their mean,
    after a column `row` that counts the table's rows from 0.
    """
    names = _model_columns(fit, columns)
    values = checked("values", values, Sequence[Any] | None)
    points = checked("points", points, Count | None) or _USUAL_POINTS[len(names)]
    given = [values] * len(names) if values is None or isinstance(columns, str) else values
    if len(given) != len(names):
        raise OptionError(f"values needs a list, or None, for each of: {listing(names)}.")
    table = fit.training_frame().used_table if data is None else fit.table_or_training(data)
    if not table.height:
        raise DataError("The data have no rows to average over.")
    axes = [
        _axis(table.column(name), points) if own is None else _given_axis(fit, name, own)
        for name, own in zip(names, given, strict=True)
    ]
    # The first column runs fastest.
    places = np.indices([len(axis) for axis in reversed(axes)])[::-1].reshape(len(axes), -1)
    grid = {
        n: column_to_series(n, axis[at]) for n, axis, at in zip(names, axes, places, strict=True)
    }
    rows = np.linspace(0, table.height - 1, min(table.height, _AVERAGED_ROWS)).astype(np.int64)
    classes, count = level_names(fit.classes or ()), places.shape[1]
    # As in a fold, a level that the model has not seen is averaged over.
    some, points_table = table.take(rows), as_table(grid)
    if checked("individual", individual, bool):
        by_point = _curves(fit, some, points_table).swapaxes(0, 1)
        numbers = fit.training_frame().rows[rows] if data is None else rows
        grid = {".row" if "row" in grid else "row": pl.Series(numbers.repeat(count))} | {
            name: axis.gather(np.tile(np.arange(count), len(rows))) for name, axis in grid.items()
        }
    else:
        by_point = averager(fit, some, points_table) if count else np.zeros(0)
    means = np.reshape(by_point, (-1, len(classes) or 1)).T
    labels = [f"prob_{level}" for level in classes] if len(classes) > 2 else ["prediction"]
    for label, mean in zip(labels, means[-len(labels) :], strict=True):
        grid[f".{label}" if label in grid else label] = pl.Series(mean)
    return pl.DataFrame(grid)


def _curves(fit: Fit, table: Table, grid: Table) -> Floats:
    """By point of the grid, row and output."""
    blocks = row_ranges(grid.height, _BLOCK_VALUES // (table.height * len(table.names)))
    return np.concatenate(run_tasks(_at_points, (fit, table, grid), blocks, "Predicting"))


def _at_points(shared: tuple[Fit, Table, Table], bounds: tuple[int, int]) -> Floats:
    fit, table, grid = shared
    points, rows = np.divmod(np.arange(*np.multiply(bounds, table.height)), table.height)
    moved = table.take(rows).with_columns({name: grid.column(name)[points] for name in grid.names})
    return predictions(fit, moved).reshape(-1, table.height, len(fit.classes or [0]))


def row_weights(fit: Fit, table: Table) -> Floats:
    weights = read_weights(weights_if_present(fit.spec.weights, table), table)
    return np.ones(table.height) if weights is None else np.nan_to_num(weights)


def at_point(table: Table, grid: Table, position: int) -> Table:
    """The table with one row of the grid in all of its rows."""
    everywhere = np.full(table.height, position)
    return table.with_columns({name: grid.column(name)[everywhere] for name in grid.names})


def _model_columns(fit: Fit, columns: str | Sequence[str]) -> list[str]:
    names = [columns] if isinstance(columns, str) else checked("columns", columns, Sequence[str])
    if len(set(names)) != len(names) or len(names) not in _USUAL_POINTS:
        raise OptionError("Partial dependence is on one column, or on two different ones.")
    for name in names:
        if name not in fit.blueprint.columns:
            hint = suggestion(name, fit.blueprint.columns)
            raise DataError(f"The model does not use a column '{name}'. {hint}")
    return list(names)


def _axis(column: Column, points: int) -> Column:
    """The levels or the values that occur; of many values, some quantiles."""
    if isinstance(column, Factor):
        used = column.without_unused()
        return Factor(np.arange(len(used.levels), dtype=np.int32), used.levels, used.ordered)
    observed = column[~np.isnan(column)]
    distinct = np.unique(observed)
    if len(distinct) <= points:
        return distinct
    return np.unique(np.quantile(observed, np.linspace(0, 1, points), method="nearest"))


def _given_axis(fit: Fit, name: str, values: Sequence[Any]) -> Column:
    """A level that the model does not know is more likely a slip than a question."""
    axis = as_column(name, checked("values", values, Sequence[Any]))
    alone = as_table({name: column_to_series(name, axis)})
    for variable in fit.blueprint.variables:
        if variable.is_factor and variable.columns == (name,):
            asked = as_factor(evaluate_variable(variable, alone)).without_unused()
            for level in sorted(set(asked.names) - set(variable.level_names)):
                hint = suggestion(level, variable.level_names)
                raise DataError(f"The model knows no level '{level}' of '{variable.name}'. {hint}")
    return axis
