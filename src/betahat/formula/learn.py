"""Training: from a formula and a table to a blueprint and its frame."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from betahat.data.factor import Column, Factor, as_factor
from betahat.data.table import Table
from betahat.formula.blueprint import Blueprint, Dropped, Variable
from betahat.formula.contrasts import Contrast, contrast_in_call
from betahat.formula.evaluate import Evaluation
from betahat.formula.frame import Frame, find_gaps, read_weights, refuse_infinite, summed, take_rows
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Call, Name, Node, quoted
from betahat.formula.terms import Terms, expand_formula
from betahat.formula.training_rows import Tally
from betahat.formula.values import Matrix
from betahat.runtime import limits
from betahat.runtime.arrays import Floats, Ints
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
    nodes = terms_nodes(terms)
    table.columns([node.name for node in nodes if isinstance(node, Name)])
    evaluated = [learn_variable(node, table) for node in nodes]
    variables = [variable for variable, _ in evaluated]
    columns = [column for _, column in evaluated]
    case_weights = read_weights(weights, table)
    count = len(terms.variables)
    names = required_names(variables, weights)
    kept, gaps = usable_rows(names, columns, case_weights, table, count if keep_missing else 0)
    dropped = Dropped()
    if kept is not None:
        dropped = count_dropped(names, gaps, table.height, len(kept))
        columns = take_rows(columns, kept)
        case_weights = None if case_weights is None else case_weights[kept]
    if case_weights is not None and not case_weights.any():
        raise no_weight(weights)
    for position, column in enumerate(columns):
        if isinstance(column, Factor):
            # A model that keeps gaps needs no contrasts, so a single level does it no harm.
            is_harmless = keep_missing and np.count_nonzero(column.counts) == 1
            is_checked = position < count and not (table.resampled or is_harmless)
            totals = None if case_weights is None else weight_by_level(column, case_weights)
            bound = bind_levels(variables[position], Tally.of(column), is_checked, dropped, totals)
            variables[position] = bound
            if bound.levels is not column.levels:
                columns[position] = column.with_levels(bound.levels or ())

    response = columns[-1] if terms.response else None
    offset = summed(columns[count : count + len(terms.offsets)])
    blueprint = assemble(terms, variables, contrasts)
    return Frame(
        blueprint, table, tuple(columns[:count]), kept, response, case_weights, offset, dropped
    )


def terms_nodes(terms: Terms) -> list[Node]:
    """The predictors, then the offsets, then any response."""
    return [*terms.variables, *terms.offsets, *([terms.response] if terms.response else [])]


def assemble(
    terms: Terms, variables: list[Variable], contrasts: Mapping[str, Contrast] | None
) -> Blueprint:
    """The blueprint, from a variable for each of `terms_nodes`."""
    count = len(terms.variables)
    return Blueprint(
        variables[-1] if terms.response else None,
        _with_contrasts(variables[:count], contrasts or {}),
        terms.terms,
        terms.intercept,
        tuple(variables[count : count + len(terms.offsets)]),
    )


def with_classes(frame: Frame, levels: tuple[int, ...] | None = None) -> Frame:
    """The frame with its numeric response read as classes: these levels, or those that occur."""
    assert frame.blueprint.response is not None and frame.response is not None
    classes = as_factor(frame.response)
    classes = classes if levels is None else classes.with_levels(levels)
    response = replace(frame.blueprint.response, levels=classes.levels)
    return replace(frame, blueprint=replace(frame.blueprint, response=response), response=classes)


def learn_variable(
    node: Node, table: Table, begin: Callable[[Table], Evaluation] = Evaluation
) -> tuple[Variable, Column]:
    """A variable, as yet without its levels, and its values on the table."""
    if isinstance(node, Name):
        column = table.column(node.name)
        if isinstance(column, Factor):
            begin(table).refuse_stray_text(node.name, column)
        return _bare_variable(node.name), column
    # Evaluate the label, since that is what every prediction will do.
    label, evaluation = str(node), begin(table)
    value = evaluation.variable(parse_expression(label))
    variable = Variable(label, tuple(evaluation.columns), evaluation.state)
    if not isinstance(value, Matrix):
        return variable, value
    if len(value.names) == 1:
        return variable, value.values
    return replace(variable, suffixes=value.names), value.values


@lru_cache(maxsize=50_000)
def _bare_variable(name: str) -> Variable:
    """Shared between fits, since on a wide table making these is much of the work."""
    return Variable(quoted(name), (name,))


def required_names(variables: Sequence[Variable], weights: str | None) -> list[str]:
    return [variable.name for variable in variables] + ([] if weights is None else [weights])


def usable_rows(
    names: Sequence[str],
    columns: list[Column],
    weights: Floats | None,
    table: Table,
    first_required: int,
) -> tuple[Ints | None, dict[int, int]]:
    """The complete rows, or None for all, and the count of gaps by position among the names."""
    columns = columns if weights is None else [*columns, weights]
    gaps = find_gaps(columns, table.height)
    for position in gaps:
        refuse_infinite(names[position], columns[position], table)
    required = {position: gap for position, gap in gaps.items() if position >= first_required}
    if not required:
        return None, {}
    kept = np.flatnonzero(~np.logical_or.reduce(list(required.values())))
    return kept, {position: int(gap.sum()) for position, gap in required.items()}


def count_dropped(names: Sequence[str], gaps: Mapping[int, int], height: int, kept: int) -> Dropped:
    """The record of the dropped rows, which must not be all of them."""
    worst_first = sorted(gaps, key=lambda position: (-gaps[position], position))
    dropped = Dropped(height - kept, {names[position]: gaps[position] for position in worst_first})
    if not kept:
        raise DataError(f"No rows are left: {dropped}. Leave such columns out, or impute them.")
    return dropped


def no_weight(weights: str | None) -> DataError:
    return DataError(f"Every weight in '{weights}' is zero, so there is nothing to fit.")


def weight_by_level(column: Factor, weights: Floats) -> dict[str, float]:
    totals = np.bincount(column.codes + 1, weights, len(column.levels) + 1)[1:]
    return dict(zip(column.names, totals.tolist(), strict=True))


def bind_levels(
    variable: Variable,
    seen: Tally,
    is_checked: bool,
    dropped: Dropped,
    weights: Mapping[str, float] | None,
) -> Variable:
    """The variable with the levels of the complete rows. `is_checked` refuses useless factors."""
    # As in R, a logical keeps both of its levels.
    used = seen if seen.is_logical else seen.without_unused()
    if not used.levels:
        raise DataError(f"'{variable.name}' has no observed values. Leave it out of the formula.")
    node = None if variable.state is None else parse_expression(variable.label)
    named = contrast_in_call(node) if isinstance(node, Call) and node.function == "C" else None
    totals = used.counts if weights is None else np.array([weights.get(n, 0) for n in used.names])
    bound = replace(
        variable,
        levels=used.levels,
        ordered=used.ordered,
        contrast=named or ("poly" if used.ordered else "treatment"),
        commonest=int(np.argmax(used.counts)),
        level_weights=tuple(totals.astype(np.float64).tolist()) if totals.any() else None,
    )
    if is_checked:
        _check_predictor(bound, int(used.counts.sum()), bool(dropped))
    return bound


def _check_predictor(variable: Variable, rows: int, rows_were_dropped: bool) -> None:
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
