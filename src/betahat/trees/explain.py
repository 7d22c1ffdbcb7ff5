"""Partial dependence: how a model's mean prediction moves with one column."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl

from betahat.core.fit import Fit
from betahat.data.conversions import column_to_series
from betahat.data.dict_source import as_column
from betahat.data.factor import Column, Factor, level_names
from betahat.data.table import Table, as_table
from betahat.formula.blueprint import Blueprint
from betahat.formula.frame import read_weights, replay_variable
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, suggestion
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges
from betahat.trees.features import feature_columns, feature_variables, split_columns, stack
from betahat.trees.varying import MOST_VALUES, totals_at_values

if TYPE_CHECKING:
    from betahat.trees.fit import TreesFit

# It averages over at most this many rows, evenly spaced.
_AVERAGED_ROWS = 2_000
# A task takes so many of those rows, or fewer if they would have more totals than this.
_TASK_ROWS, _TASK_TOTALS = 1_000, 1_000_000


def partial_dependence(
    fit: Fit, table: Table, name: str, values: Sequence[Any] | None, points: int
) -> pl.DataFrame:
    """The column itself is changed, so every term that reads it follows."""
    if name not in fit.blueprint.columns:
        raise DataError(
            f"The model does not use a column '{name}'. {suggestion(name, fit.blueprint.columns)}"
        )
    if fit.training.frame is not None and table is fit.training.frame.table:
        table = table.take(fit.training.frame.rows, resampled=False)
    if not table.height:
        raise DataError("The data have no rows to average over.")
    grid = _grid(table.column(name), points) if values is None else as_column(name, values)
    if values is not None:
        _replayed(fit.blueprint, name, grid)
    rows = np.linspace(0, table.height - 1, min(table.height, _AVERAGED_ROWS)).astype(np.int64)
    sample = table.take(rows, resampled=False)
    if hasattr(fit, "ensemble") and len(grid) and _stands_alone(name, fit.blueprint):
        by_value = _means_through_trees(cast("TreesFit", fit), sample, name, grid)
    else:
        mean_at = partial(_mean_by_predicting, fit, sample, name, grid)
        by_value = np.array(parallel_map(mean_at, range(len(grid))))
    classes = level_names(fit.classes or ())
    means = np.reshape(by_value, (len(grid), len(classes) or 1)).T
    labels = [f"prob_{level}" for level in classes] if len(classes) > 2 else ["prediction"]
    results = dict(zip(labels, means[-len(labels) :], strict=True))
    if name in results:
        results[f".{name}"] = results.pop(name)
    return pl.DataFrame({name: column_to_series(name, grid), **results})


def _stands_alone(name: str, blueprint: Blueprint) -> bool:
    """Whether the variables that read the column read no other, and none is an offset."""
    in_offset = any(name in offset.columns for offset in blueprint.offsets)
    readers = (variable for variable in blueprint.variables if name in variable.columns)
    return not in_offset and all(variable.columns == (name,) for variable in readers)


def _replayed(blueprint: Blueprint, name: str, grid: Column) -> list[Column]:
    """The features that are made of this column alone. A value that they do not know is refused."""
    readers = [variable for variable in blueprint.variables if variable.columns == (name,)]
    table = as_table({name: column_to_series(name, grid)})
    return split_columns(readers, [replay_variable(variable, table) for variable in readers])


def _weights(fit: Fit, table: Table) -> Floats:
    name = getattr(fit.spec, "weights", None)
    if name is None or name not in table:
        return np.ones(table.height)
    return np.nan_to_num(read_weights(name, table))  # type: ignore[arg-type]


def _with_value(table: Table, name: str, grid: Column, position: int) -> Table:
    return table.with_columns({name: grid[np.full(table.height, position)]})


def _mean_by_predicting(fit: Fit, table: Table, name: str, grid: Column, position: int) -> Floats:
    check_cancelled()
    changed = _with_value(table, name, grid, position)
    predictions = fit.predict_array(changed, "prob" if fit.classes else "response")
    predictions = predictions.reshape(table.height, -1)
    known = ~np.isnan(predictions[:, 0])
    weights = _weights(fit, table)[known]
    return weights @ predictions[known] / weights.sum()


def _means_through_trees(fit: "TreesFit", table: Table, name: str, grid: Column) -> Floats:
    """The same at every value at once, for a column that stands alone."""
    values = stack(_replayed(fit.blueprint, name, grid), slice(None), len(grid))
    frame = fit.frame_for(_with_value(table, name, grid, 0))
    if not frame.height:
        raise DataError("The data have no rows with an offset to average over.")
    reads = np.array([name in variable.columns for variable in fit.blueprint.variables])
    varied = reads[feature_variables(fit.blueprint)]
    columns, weights = feature_columns(frame), _weights(fit, table)[frame.rows]

    def sums_over(task: tuple[slice, slice]) -> Floats:
        some, rows = task
        stacked = stack(columns, rows, rows.stop - rows.start)
        totals = totals_at_values(fit.ensemble, stacked, varied, values[:, some], fit.outputs)
        offset = None if frame.offset is None else frame.offset[rows].repeat(totals.shape[1])
        predictions = fit.from_totals(totals.reshape(-1, fit.outputs), offset)
        return np.tensordot(weights[rows], predictions.reshape(*totals.shape[:2], -1), 1)

    size = min(_TASK_ROWS, _TASK_TOTALS // (MOST_VALUES * fit.outputs))
    parts = [slice(*rows) for rows in row_ranges(frame.height, size)]
    sums = [
        sum(parallel_map(sums_over, [(slice(*some), rows) for rows in parts]))
        for some in row_ranges(len(grid), MOST_VALUES)
    ]
    return np.concatenate(sums) / weights.sum()


def _grid(column: Column, points: int) -> Column:
    """The levels or the values that occur; of many values, some quantiles."""
    if isinstance(column, Factor):
        used = column.without_unused()
        return Factor(np.arange(len(used.levels), dtype=np.int32), used.levels, used.ordered)
    observed = column[~np.isnan(column)]
    distinct = np.unique(observed)
    if len(distinct) <= points:
        return distinct
    return np.unique(np.quantile(observed, np.linspace(0, 1, points), method="nearest"))
