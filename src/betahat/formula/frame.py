"""The model frame: a formula's variables, evaluated on the rows that a model can use."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from betahat.data.factor import MISSING, Column, Factor, as_factor, is_missing
from betahat.data.scans import all_finite
from betahat.data.table import Table
from betahat.formula.blueprint import Blueprint, Dropped, Variable
from betahat.formula.evaluate import Evaluation, weight_column
from betahat.formula.new_levels import NewLevels, Rule, current_rule, report_new_levels
from betahat.formula.parser import parse_expression
from betahat.formula.parts import groupings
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
    # By a predictor's position, the rows whose level training never saw. Their codes are MISSING.
    unseen: dict[int, Bools] = field(default_factory=dict)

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
        if self.blueprint.response_kind != "trials":
            return self.y, self.weights
        trials = self.y.sum(axis=1)
        shares = self.y[:, 0] / np.where(trials > 0, trials, 1)
        return shares, trials if self.weights is None else trials * self.weights

    @property
    def row_weights(self) -> Floats | None:
        """The weights of `means`."""
        return self.means()[1] if self.blueprint.response_kind == "trials" else self.weights

    @property
    def nobs(self) -> int:
        """As in R, a row of weight zero, or of no trials, is not an observation."""
        weights = self.row_weights
        return self.height if weights is None else int(np.count_nonzero(weights))

    @cached_property
    def design(self) -> "Design":
        """The model matrix, in which a new level is the average of the training levels."""
        from betahat.formula.design import Design

        shares = {at: self.blueprint.variables[at].shares for at in self.unseen}
        return Design.averaging(self.blueprint.layout, self.predictors, self.height, shares)

    def take(self, positions: Ints) -> "Frame":
        """Some of these rows, under the same blueprint."""
        return replace(
            self,
            predictors=tuple(take_rows(self.predictors, positions)),
            kept=positions if self.kept is None else self.kept[positions],
            response=None if self.response is None else self.response[positions],
            weights=None if self.weights is None else self.weights[positions],
            offset=None if self.offset is None else self.offset[positions],
            unseen={at: new for at, rows in self.unseen.items() if (new := rows[positions]).any()},
        )

    def counted(self) -> "Frame":
        """Without the rows of weight zero."""
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def spread(self, values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """Values for these rows, placed among all of the table's rows."""
        return spread_rows(values, self.kept, self.table.height, fill)

    def with_offset(self, predictor: Floats) -> Floats:
        return predictor if self.offset is None else predictor + self.offset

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
    new_levels: NewLevels = "error",
) -> Frame:
    """New rows through a blueprint. Rows that lack what is needed are left out of the frame.

    `new_levels` applies unless an enclosing prediction has a rule. A new level is never refused in
    a row that is left out anyway, nor in the training table, where its row was dropped.
    """
    absent = [name for name in blueprint.columns if name not in table]
    if len(absent) > 1:
        raise DataError(f"The data lack columns that the model needs: {listing(absent)}.")
    table.columns(blueprint.columns)
    outcome = [blueprint.response] if with_response and blueprint.response else []
    variables = [*blueprint.variables, *blueprint.offsets, *outcome]
    count = len(blueprint.variables)
    given = [evaluate_variable(variable, table) for variable in variables]
    case_weights = read_weights(weights, table)
    needed = given if case_weights is None else [*given, case_weights]
    is_left_out = np.zeros(table.height, dtype=np.bool_)
    for at, gap in find_gaps(needed, table.height).items():
        if at < len(variables):
            refuse_infinite(variables[at].name, given[at], table)
        if at >= count or not keep_missing:
            is_left_out |= gap

    rule, columns, unseen = _rule_for(table, new_levels), list(given), {}
    expected = {
        at for at, policy in groupings(blueprint.parts).items() if policy.expects_new_levels
    }
    expected.difference_update(*blueprint.terms if expected else ())
    if is_training and rule.action == "error":
        rule = Rule("missing", is_explicit=True)
    for at, (variable, column) in enumerate(zip(variables, given, strict=True)):
        if not isinstance(column, Factor):
            continue
        columns[at], is_new = _known_levels(variable, column)
        if is_new is None:
            continue
        if case_weights is not None:
            # Training does not keep a level that only rows of weight zero have.
            is_left_out |= is_new & (case_weights == 0)
        if (is_new := is_new & ~is_left_out).any():
            unseen[at] = is_new
            if at in expected:
                continue
            _meet_new_levels(variable, column, is_new, table, rule if at < count else None)
            is_left_out = is_left_out | is_new if rule.action == "missing" else is_left_out
    response = columns[-1] if outcome else None
    offset = summed(columns[count : count + len(blueprint.offsets)])
    frame = Frame(
        blueprint,
        table,
        tuple(columns[:count]),
        None,
        response,
        case_weights,
        offset,
        unseen=unseen,
    )
    return frame.take(np.flatnonzero(~is_left_out)) if is_left_out.any() else frame


def evaluate_variable(variable: Variable, table: Table) -> Column:
    """One variable on new rows. A factor may have levels that training never saw."""
    if variable.is_factor and variable.state is None:
        return table.factor(variable.name)
    column = _evaluated(variable, table)
    return as_factor(column) if variable.is_factor else expect_numbers(variable.name, column, table)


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


def replay_variable(variable: Variable, table: Table) -> Column:
    """One variable on new rows. A new level is missing, unless the rule is to refuse it."""
    column = evaluate_variable(variable, table)
    if not isinstance(column, Factor):
        return column
    known, is_new = _known_levels(variable, column)
    if is_new is not None and is_new.any():
        _meet_new_levels(variable, column, is_new, table, _rule_for(table, "error"))
    return known


def _known_levels(variable: Variable, given: Factor) -> tuple[Factor, Bools | None]:
    """A factor under the training levels, and the rows that have another, if any can."""
    known = given.with_levels(variable.levels or ())
    if known.codes is given.codes:
        return known, None
    return known, (known.codes == MISSING) & (given.codes != MISSING)


def _rule_for(table: Table, default: NewLevels) -> Rule:
    """Chance puts new levels in any fold. They are averaged, and validation has a note on them."""
    rule = current_rule(default)
    return Rule("average", is_explicit=True) if table.resampled and not rule.is_explicit else rule


def _meet_new_levels(
    variable: Variable, given: Factor, is_new: Bools, table: Table, rule: Rule | None
) -> None:
    """Refuse or report the levels of some rows. There is no rule for a new class of a response."""
    if rule is None or rule.action == "error":
        row = int(np.argmax(is_new))
        way_out = " To predict such rows, pass new_levels='average' or 'missing'." if rule else ""
        raise DataError(
            f"'{variable.name}' has the level '{given.names[given.codes[row]]}' in row "
            f"{table.row_number(row):,}, which the model was not trained on. "
            f"It knows: {listing(variable.level_names)}.{way_out}"
        )
    if not rule.is_explicit:
        codes, counts = np.unique(given.codes[is_new], return_counts=True)
        rows = {given.names[code]: int(count) for code, count in zip(codes, counts, strict=True)}
        report_new_levels({variable.name: rows}, rule.action)


def read_weights(name: str | None, table: Table) -> Floats | None:
    if name is None:
        return None
    weights = np.array(expect_numbers(name, weight_column(name, table), table))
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
