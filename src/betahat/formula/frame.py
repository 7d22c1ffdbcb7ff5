"""The model frame: a formula's variables, evaluated on the rows that a model can use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from betahat.data.factor import MISSING, Column, Factor, as_factor, is_missing
from betahat.data.scans import all_finite
from betahat.data.table import Table
from betahat.formula.blueprint import Blueprint, Dropped, Variable
from betahat.formula.evaluate import Evaluation
from betahat.formula.parser import parse_expression
from betahat.formula.stray_text import expect_numbers
from betahat.formula.values import Matrix
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError, FormulaError, listing
from betahat.runtime.threads import map_columns

if TYPE_CHECKING:
    from betahat.formula.design import Design


@dataclass(frozen=True, eq=False)
class Frame:
    """Predictors, response, weights and offset, row for row.

    A predictor is a factor under the blueprint's levels, a float column, or a matrix with a column
    per suffix. Predictors may share memory with the caller's frame, and may be read-only.
    """

    blueprint: Blueprint
    table: Table
    predictors: tuple[Column, ...]
    # The positions in `table` of these rows; None if they are all of its rows.
    kept: Ints | None = None
    # Numbers (two columns for `cbind`) or a factor. None when predicting.
    response: Column | None = None
    weights: Floats | None = None
    offset: Floats | None = None
    dropped: Dropped = field(default_factory=Dropped)

    @property
    def height(self) -> int:
        return self.table.height if self.kept is None else len(self.kept)

    @property
    def rows(self) -> Ints:
        """The positions in `table` of these rows."""
        return np.arange(self.table.height) if self.kept is None else self.kept

    @property
    def used_table(self) -> Table:
        """The table without the rows that were left out."""
        return self.table if self.kept is None else self.table.take(self.kept, resampled=False)

    @cached_property
    def y(self) -> Floats:
        """The response as a new float array; for a factor, the codes."""
        assert self.response is not None
        values = self.response.codes if isinstance(self.response, Factor) else self.response
        y = np.array(values, dtype=np.float64)
        return y[:, 0] if y.shape[1:] == (1,) else y

    def means(self) -> tuple[Floats, Floats | None]:
        """`y` and the weights, with `cbind(successes, failures)` as a share weighted by trials."""
        if self.y.ndim == 1:
            return self.y, self.weights
        trials = self.y.sum(axis=1)
        shares = self.y[:, 0] / np.where(trials > 0, trials, 1)
        return shares, trials if self.weights is None else trials * self.weights

    @cached_property
    def design(self) -> "Design":
        from betahat.formula.design import Design

        return Design(self.blueprint.layout, self.predictors, self.height)

    def take(self, positions: Ints) -> "Frame":
        """Some of these rows, under the same blueprint."""
        return replace(
            self,
            predictors=tuple(take_rows(self.predictors, positions)),
            kept=positions if self.kept is None else self.kept[positions],
            response=None if self.response is None else self.response[positions],
            weights=None if self.weights is None else self.weights[positions],
            offset=None if self.offset is None else self.offset[positions],
        )

    def spread(self, values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """Values for these rows, placed among all of the table's rows."""
        return spread_rows(values, self.kept, self.table.height, fill)

    def __getstate__(self) -> dict[str, object]:
        """A design holds addresses, which mean nothing in another process."""
        return {name: value for name, value in vars(self).items() if name != "design"}


def take_rows(columns: Sequence[Column], positions: Ints) -> list[Column]:
    return map_columns(itemgetter(positions), columns, len(positions))


def spread_rows(values: np.ndarray, kept: Ints | None, height: int, fill: float) -> np.ndarray:
    """Values for the kept rows, placed among all the rows. None keeps them all."""
    if kept is None:
        return values
    result = np.full((height, *values.shape[1:]), fill, dtype=values.dtype)
    result[kept] = values
    return result


def replay(
    blueprint: Blueprint,
    table: Table,
    *,
    keep_missing: bool = False,
    with_response: bool = False,
    weights: str | None = None,
    is_training: bool = False,
) -> Frame:
    """New rows through a blueprint. Rows that lack what is needed are left out of the frame.

    An unseen level is an error, unless its row is left out anyway or the table is the training
    table, where it comes from a row that was dropped.
    """
    absent = [name for name in blueprint.columns if name not in table]
    if len(absent) > 1:
        raise DataError(f"The data lack columns that the model needs: {listing(absent)}.")
    table.columns(blueprint.columns)
    outcome = [blueprint.response] if with_response and blueprint.response else []
    required = [*([] if keep_missing else blueprint.variables), *blueprint.offsets, *outcome]

    @cache
    def excused() -> Bools:
        absent = (is_missing(_evaluated(variable, table)) for variable in required)
        return reduce(np.logical_or, absent, np.full(table.height, is_training))

    predictors = [replay_variable(v, table, excused=excused) for v in blueprint.variables]
    offsets = [replay_variable(variable, table) for variable in blueprint.offsets]
    response = (
        replay_variable(outcome[0], table, stand_in=False, excused=excused) if outcome else None
    )
    case_weights = read_weights(weights, table)
    needed = [*offsets, *(column for column in (response, case_weights) if column is not None)]
    variables = [*blueprint.variables, *blueprint.offsets, *outcome]
    gaps = find_gaps([*predictors, *needed], table.height)
    for position in gaps:
        if position < len(variables):
            refuse_infinite(variables[position].name, [*predictors, *needed][position], table)
    masks = [gap for at, gap in gaps.items() if not keep_missing or at >= len(predictors)]
    frame = Frame(
        blueprint, table, tuple(predictors), None, response, case_weights, summed(offsets)
    )
    return frame.take(np.flatnonzero(~np.logical_or.reduce(masks))) if masks else frame


def _evaluated(variable: Variable, table: Table) -> Column:
    if variable.state is None:
        return table.column(variable.columns[0])
    value = Evaluation(table, variable.state).variable(parse_expression(variable.label))
    column = value.values if isinstance(value, Matrix) else value
    if isinstance(column, Factor):
        return column
    if column.size != table.height * len(variable.suffixes):
        raise DataError(f"{variable.label} does not give the columns it gave in training.")
    return np.where(np.isinf(column), np.nan, column)


def replay_variable(
    variable: Variable,
    table: Table,
    *,
    stand_in: bool = True,
    excused: Callable[[], Bools] | None = None,
) -> Column:
    """One variable on new rows. In a fold, the commonest level stands in for an unseen one.

    In the rows that `excused` marks, an unseen level is missing.
    """
    column = _evaluated(variable, table)
    if variable.levels is None:
        return expect_numbers(variable.name, column, table)
    given = as_factor(column)
    known = given.with_levels(variable.levels)
    if known.codes is given.codes:
        return known
    unseen = (known.codes == MISSING) & (given.codes != MISSING)
    if not unseen.any():
        return known
    if table.resampled and stand_in:
        return replace(known, codes=np.where(unseen, np.int32(variable.commonest), known.codes))
    if excused is not None:
        unseen &= ~excused()
        if not unseen.any():
            return known
    row = int(np.argmax(unseen))
    raise DataError(
        f"'{variable.name}' has the level '{given.names[given.codes[row]]}' in row "
        f"{table.row_number(row):,}, which the model was not trained on. "
        f"It knows: {listing(variable.level_names)}."
    )


def read_weights(name: str | None, table: Table) -> Floats | None:
    if name is None:
        return None
    weights = np.array(expect_numbers(name, table.column(name), table))
    unusable = (weights < 0) | np.isinf(weights)
    if unusable.any():
        row = int(np.argmax(unusable))
        raise DataError(
            f"Weights must be finite and not negative, but '{name}' is {weights[row]:g} "
            f"in row {table.row_number(row):,}."
        )
    return weights


def summed(offsets: list[Column]) -> Floats | None:
    arrays = [np.asarray(offset) for offset in offsets]
    if len({array.shape for array in arrays}) > 1:
        raise FormulaError(
            "The offsets have different numbers of columns, so they cannot be added."
        )
    return np.sum(arrays, axis=0) if arrays else None


def find_gaps(columns: list[Column], height: int) -> dict[int, Bools]:
    """The missing rows of each column that has any missing or infinite value, by its position."""
    plain = {
        position: np.ascontiguousarray(column)
        for position, column in enumerate(columns)
        if isinstance(column, np.ndarray) and column.ndim == 1
    }
    finite = dict(zip(plain, all_finite(list(plain.values()), height).tolist(), strict=True))
    return {
        position: is_missing(column)
        for position, column in enumerate(columns)
        if not (finite[position] if position in finite else _is_whole(column))
    }


def _is_whole(column: Column) -> bool:
    return not column.has_missing if isinstance(column, Factor) else bool(np.isfinite(column).all())


def refuse_infinite(name: str, column: Column, table: Table) -> None:
    if isinstance(column, Factor) or not np.isinf(column).any():
        return
    row = table.row_number(np.argwhere(np.isinf(column))[0][0])
    raise DataError(
        f"'{name}' is infinite in row {row:,}. Correct such values, or make them missing."
    )
