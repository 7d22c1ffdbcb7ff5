"""Training: from a formula and a table to a blueprint and its frame."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from betahat.data.factor import Column, Factor, as_factor, is_missing
from betahat.data.table import Table
from betahat.formula.blueprint import Blueprint, Dropped, Variable
from betahat.formula.contrasts import Contrast, contrast_in_call
from betahat.formula.evaluate import Evaluation, refuse_stray_text
from betahat.formula.frame import Frame, find_gaps, read_weights, refuse_infinite, summed
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Call, Name, Node
from betahat.formula.terms import Terms, expand_formula
from betahat.formula.values import Matrix
from betahat.runtime import limits
from betahat.runtime.arrays import Ints
from betahat.runtime.errors import DataError, OptionError, suggestion

# A factor is an identifier if it has this many levels, and nine for every ten rows.
_IDENTIFIER_LEVELS = 20
_IDENTIFIER_LEVELS_IF_ASKED_FOR = 100


def formula_terms(formula: str, table: Table, weights: str | None = None) -> Terms:
    """Expand a formula over a table. `.` leaves out the weights and the reserved columns."""
    names = table.names
    if table.reserved or weights is not None:
        names = tuple(name for name in names if name not in table.reserved and name != weights)
    terms = expand_formula(formula, names)
    for name in terms.removed:
        table.require(name)
    return terms


def learn(
    formula: str,
    table: Table,
    *,
    weights: str | None = None,
    keep_missing: bool = False,
    contrasts: Mapping[str, Contrast] | None = None,
) -> Frame:
    """Evaluate a formula on training rows, and record all that it takes to do so again.

    As in R, transforms learn from every observed value, and then incomplete rows are dropped.
    With `keep_missing`, only a missing response, weight or offset drops a row.
    """
    terms = formula_terms(formula, table, weights)
    if table.height == 0:
        raise DataError("The data have no rows.")
    nodes = [*terms.variables, *terms.offsets, *([terms.response] if terms.response else [])]
    table.columns([node.name for node in nodes if isinstance(node, Name)])
    evaluated = [_evaluate(node, table) for node in nodes]
    variables = [variable for variable, _ in evaluated]
    columns = [column for _, column in evaluated]
    case_weights = read_weights(weights, table)
    if weights is not None and case_weights is not None:
        variables.append(Variable(weights, (weights,)))
        columns.append(case_weights)

    count = len(terms.variables)
    kept, dropped = _usable_rows(variables, columns, table, count if keep_missing else 0)
    if kept is not None:
        columns = [column[kept] for column in columns]
        case_weights = None if case_weights is None else case_weights[kept]
    if case_weights is not None and not case_weights.any():
        raise DataError(f"Every weight in '{weights}' is zero, so there is nothing to fit.")
    for position, column in enumerate(columns):
        if isinstance(column, Factor):
            variables[position], columns[position] = _bind_levels(variables[position], column)
            if position < count and not table.resampled:
                _check_predictor(variables[position], column, bool(dropped))

    offsets = slice(count, count + len(terms.offsets))
    blueprint = Blueprint(
        variables[offsets.stop] if terms.response else None,
        _with_contrasts(variables[:count], contrasts or {}),
        terms.terms,
        terms.intercept,
        tuple(variables[offsets]),
    )
    response = columns[offsets.stop] if terms.response else None
    offset = summed(columns[offsets])
    return Frame(
        blueprint, table, tuple(columns[:count]), kept, response, case_weights, offset, dropped
    )


def with_classes(frame: Frame, levels: tuple[int, ...] | None = None) -> Frame:
    """The frame with its numeric response read as classes: these levels, or those that occur."""
    assert frame.blueprint.response is not None and frame.response is not None
    classes = as_factor(frame.response)
    classes = classes if levels is None else classes.with_levels(levels)
    response = replace(frame.blueprint.response, levels=classes.levels)
    return replace(frame, blueprint=replace(frame.blueprint, response=response), response=classes)


def _evaluate(node: Node, table: Table) -> tuple[Variable, Column]:
    if isinstance(node, Name):
        column = table.column(node.name)
        if isinstance(column, Factor):
            refuse_stray_text(node.name, column, table)
        return Variable(str(node), (node.name,)), column
    # Evaluate the label, since that is what every prediction will do.
    label, evaluation = str(node), Evaluation(table)
    value = evaluation.variable(parse_expression(label))
    variable = Variable(label, tuple(evaluation.columns), evaluation.state)
    if not isinstance(value, Matrix):
        return variable, value
    if len(value.names) == 1:
        return variable, value.values
    return replace(variable, suffixes=value.names), value.values


def _usable_rows(
    variables: list[Variable], columns: list[Column], table: Table, first_required: int
) -> tuple[Ints | None, Dropped]:
    gaps = find_gaps(columns, table.height)
    for position in gaps:
        refuse_infinite(variables[position].name, columns[position], table)
    required = {position: gap for position, gap in gaps.items() if position >= first_required}
    if not required:
        return None, Dropped()
    kept = np.flatnonzero(~np.logical_or.reduce(list(required.values())))
    counts = {variables[position].name: int(gap.sum()) for position, gap in required.items()}
    dropped = Dropped(table.height - len(kept), dict(sorted(counts.items(), key=lambda c: -c[1])))
    if not len(kept):
        raise DataError(f"No rows are left: {dropped}. Leave such columns out, or impute them.")
    return kept, dropped


def _bind_levels(variable: Variable, column: Factor) -> tuple[Variable, Factor]:
    # As in R, a logical keeps both of its levels.
    used = column if column.is_logical else column.without_unused()
    if not used.levels:
        raise DataError(f"'{variable.name}' has no observed values. Leave it out of the formula.")
    node = None if variable.state is None else parse_expression(variable.label)
    named = contrast_in_call(node) if isinstance(node, Call) and node.function == "C" else None
    bound = replace(
        variable,
        levels=used.levels,
        ordered=used.ordered,
        contrast=named or ("poly" if used.ordered else "treatment"),
        commonest=int(np.argmax(used.counts)),
    )
    return bound, used


def _check_predictor(variable: Variable, column: Factor, rows_were_dropped: bool) -> None:
    count = len(variable.level_names)
    way_out = f"Leave it out of the formula, as in '. - {variable.label}'."
    if count == 1:
        among = " among the complete rows" if rows_were_dropped else ""
        raise DataError(
            f"'{variable.name}' has only one level{among} ('{variable.level_names[0]}'), "
            f"so it cannot explain anything. {way_out}"
        )
    least = _IDENTIFIER_LEVELS if variable.state is None else _IDENTIFIER_LEVELS_IF_ASKED_FOR
    if count < least:
        return
    rows = len(column) - int(is_missing(column).sum())
    if count > 0.9 * rows:
        raise DataError(
            f"'{variable.name}' looks like an identifier: it has {count:,} levels in "
            f"{rows:,} rows. {way_out}"
        )
    if count > limits.LEVELS:
        raise DataError(
            f"'{variable.name}' has {count:,} levels, past the limit of {limits.LEVELS:,}. "
            + way_out
        )


def _with_contrasts(
    variables: list[Variable], contrasts: Mapping[str, Contrast]
) -> tuple[Variable, ...]:
    for name, contrast in contrasts.items():
        factors = {v.name: position for position, v in enumerate(variables) if v.is_factor}
        if name not in factors:
            raise OptionError(f"The formula has no factor '{name}'. {suggestion(name, factors)}")
        variables[factors[name]] = replace(variables[factors[name]], contrast=contrast)
    return tuple(variables)
