"""Partial dependence (Friedman 2001) of trees, at many values in one pass over each tree."""

from typing import TYPE_CHECKING

import numpy as np

from betahat.data.table import Table
from betahat.explain.dependence import at_point, means_by_predicting, row_weights
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.trees.features import stack
from betahat.trees.grid_predictions import MOST_VALUES, totals_at_values

if TYPE_CHECKING:
    from betahat.trees.fit import TreesFit

# A task takes so many rows, or fewer if they would have more totals than this.
_TASK_ROWS, _TASK_TOTALS = 1_000, 1_000_000


def means_through_trees(fit: "TreesFit", table: Table, grid: Table) -> Floats:
    """As `means_by_predicting`, on which it falls back if a term mixes in other columns."""
    names, variables = set(grid.names), fit.blueprint.variables
    reads = np.array([not names.isdisjoint(variable.columns) for variable in variables], dtype=bool)
    in_offset = any(names.intersection(offset.columns) for offset in fit.blueprint.offsets)
    if in_offset or not all(names.issuperset(variables[at].columns) for at in reads.nonzero()[0]):
        return means_by_predicting(fit, table, grid)
    frame = fit.frame_for(at_point(table, grid, 0))
    if not frame.height:
        raise DataError("The data have no rows with an offset to average over.")
    one_row = table.take(np.full(grid.height, frame.rows[0]))
    points = fit.frame_for(one_row.with_columns({name: grid.column(name) for name in names}))
    if fit.levels_to_average(frame) or fit.levels_to_average(points):
        return means_by_predicting(fit, table, grid)
    varied = reads[fit.feature_variables]
    values = stack(fit.feature_columns(points), slice(None), grid.height)[varied]
    columns, weights = fit.feature_columns(frame), row_weights(fit, table)[frame.rows]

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
        for some in row_ranges(grid.height, MOST_VALUES)
    ]
    return np.concatenate(sums) / weights.sum()
