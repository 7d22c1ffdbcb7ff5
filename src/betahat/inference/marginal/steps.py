"""The two ends of each row's finite difference in a numeric column."""

from collections.abc import Callable
from typing import Any

import numpy as np

from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.formula.blueprint import Variable
from betahat.formula.frame import evaluate_variable
from betahat.inference.marginal.grid import ModelColumns
from betahat.runtime.arrays import Bools, Floats, Ints

# In standard deviations: of the column, and of a transform that a step may move.
_NARROW, _WIDE, _GENTLE = 1e-4, 0.1, 2e-3
_MOST_SHRINKINGS = 16
# Of the value. Below it, rounding would hide a jump.
_LEAST_STEP = 1e-10


def wide_steps(columns: ModelColumns, table: Table, column: str) -> tuple[Floats, Floats]:
    """For a model that may predict in steps, whose derivative is zero or infinite.

    They reach the neighbouring values at least, but do not leave the range of the data.
    """
    x, seen = np.asarray(table.column(column)), columns.observed(column)
    gaps = np.diff(np.unique(seen))
    step = max(_WIDE * seen.std(), np.median(gaps)) if len(gaps) else 0.0
    return np.fmax(x - step, np.minimum(x, seen.min())), np.fmin(
        x + step, np.maximum(x, seen.max())
    )


def narrow_steps(columns: ModelColumns, table: Table, column: str) -> tuple[Floats, Floats]:
    """For a derivative. A step shrinks where a transform is steep, as a logarithm is near zero.

    At a jump, or the end of a transform's domain, the difference takes the other side alone.
    Where neither side has a derivative, the two ends are the same.
    """
    x, seen = np.asarray(table.column(column)), columns.observed(column)
    usual = _NARROW * (seen.std() or np.abs(seen).max() or 1.0)
    transforms = [v for v in columns.readers(column) if v.state is not None]
    changes = [_change_in(variable, columns, table, column) for variable in transforms]

    def is_abrupt(rows: Ints, moves: Floats | float, most: float = _GENTLE) -> Bools:
        found = [~(change(rows, x[rows] + moves) <= most) for change in changes]
        return np.logical_or.reduce([np.zeros(len(rows), np.bool_), *found])

    steps, rows = np.full(len(x), usual), np.flatnonzero(~np.isnan(x))
    for _ in range(_MOST_SHRINKINGS):
        rows = rows[is_abrupt(rows, steps[rows]) | is_abrupt(rows, -steps[rows])]
        if not len(rows):
            return x - steps, x + steps
        steps[rows] = np.maximum(steps[rows] / 10, _LEAST_STEP * np.abs(x[rows]))
    lower, upper = x - steps, x + steps
    for end, side in ((lower, -1), (upper, 1)):
        # Where there is a derivative, a far smaller move makes a far smaller change.
        end[rows] = x[rows] + side * usual * ~is_abrupt(rows, side * usual / 1e4, _GENTLE / 1e3)
    return lower, upper


def _change_in(
    variable: Variable, columns: ModelColumns, table: Table, column: str
) -> Callable[[Ints, Floats], Floats]:
    """By how many standard deviations a variable moves, when some rows get other values."""

    def numbers(rows: Table) -> Any:
        values = evaluate_variable(variable, rows)
        if isinstance(values, Factor):
            values = values.with_levels(variable.levels or ()).codes.astype(np.float64)
        return values.reshape(rows.height, -1)

    before = numbers(table)
    spreads = np.nanstd(before if table is columns.rows else numbers(columns.rows), axis=0)

    def change(rows: Ints, values: Floats) -> Floats:
        after = numbers(table.take(rows, resampled=False).with_columns({column: values}))
        return (np.abs(after - before[rows]) / np.where(spreads > 0, spreads, 1)).max(axis=1)

    return change
