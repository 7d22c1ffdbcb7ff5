"""Training: from a formula and a table to a blueprint and its frame."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from betahat.data.factor import Column, Factor, as_factor
from betahat.data.table import Table
from betahat.formula.blueprint import Blueprint, Dropped, Variable
from betahat.formula.contrasts import Contrast, contrast_in_call
from betahat.formula.evaluate import Evaluation
from betahat.formula.frame import Frame, find_gaps, read_weights, refuse_infinite, summed, take_rows
from betahat.formula.inverse import with_signs
from betahat.formula.parser import parse_expression
from betahat.formula.parts import groupings
from betahat.formula.refusals import (
    UnusableError,
    blame_for_gaps,
    naming_all_refusals,
    sparse_predictors,
)
from betahat.formula.syntax import Call, Name, Node, quoted
from betahat.formula.terms import Terms, expand_formula
from betahat.formula.training_rows import Tally
from betahat.formula.values import Matrix
from betahat.runtime import limits
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, OptionError, listing, suggestion

# A factor is an identifier if it has this many levels, and nine for every ten rows.
_IDENTIFIER_LEVELS = 20
_IDENTIFIER_LEVELS_IF_ASKED_FOR = 100
_MOST_NUMBERED_CLASSES = 100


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
    Rows of weight zero teach nothing, and leave the frame if only they have their level.
    With `keep_missing`, only a missing response, weight or offset drops a row.
    """
    attempt = partial(_learn, table, weights, keep_missing, contrasts)
    return naming_all_refusals(attempt, formula, lambda text: formula_terms(text, table, weights))


def _learn(
    table: Table,
    weights: str | None,
    keep_missing: bool,
    contrasts: Mapping[str, Contrast] | None,
    formula: str,
) -> Frame:
    terms = formula_terms(formula, table, weights)
    if table.height == 0:
        raise DataError("The data have no rows.")
    case_weights, begin = read_weights(weights, table), partial(Evaluation, weights=weights)
    if case_weights is not None and not case_weights.any():
        raise no_weight(weights)
    variables, columns = _learn_variables(terms, table, begin)
    if terms.response:
        variables[-1] = with_signs(variables[-1], begin(table))
    count = len(terms.variables)
    names = required_names(variables, weights)
    kept, gaps = usable_rows(names, columns, case_weights, table, count if keep_missing else 0)
    dropped = Dropped()
    if kept is not None:
        dropped = count_dropped(names, gaps, table.height, len(kept), count)
        columns = take_rows(columns, kept)
        case_weights = None if case_weights is None else case_weights[kept]
    if case_weights is not None and not case_weights.any():
        raise no_weight(weights)

    factors = {at: column for at, column in enumerate(columns) if isinstance(column, Factor)}
    tallies, lost_level = {at: Tally.of(column) for at, column in factors.items()}, []
    for at, column in factors.items():
        totals = None if case_weights is None else weight_by_level(column, case_weights)
        variables[at] = bind_levels(variables[at], tallies[at], totals)
        if (levels := variables[at].levels) is not column.levels:
            known = columns[at] = column.with_levels(levels or ())
            if totals is not None:
                lost_level.append((known.codes < 0) & (column.codes >= 0))
    for at, policy in groupings(terms.parts).items():
        if policy.takes_many_levels:
            del tallies[at]
    refuse_useless_factors(
        variables[:count], tallies, dropped, table.height, keep_missing, table.resampled
    )

    response = columns[-1] if terms.response else None
    offset = summed(columns[count : count + len(terms.offsets)])
    blueprint = assemble(terms, variables, contrasts)
    frame = Frame(
        blueprint, table, tuple(columns[:count]), kept, response, case_weights, offset, dropped
    )
    is_lost = np.logical_or.reduce(lost_level)
    return frame.take(np.flatnonzero(~is_lost)) if is_lost.any() else frame


def _learn_variables(
    terms: Terms, table: Table, begin: Callable[[Table], Evaluation]
) -> tuple[list[Variable], list[Column]]:
    nodes = terms_nodes(terms)
    bare = [node.name for node in nodes if isinstance(node, Name)]
    for name in bare:
        table.require(name)
    with suppress(DataError):  # Each column that cannot be converted is named below.
        table.columns(bare)
    evaluated, reasons = [], {}
    for at, node in enumerate(nodes):
        try:
            evaluated.append(learn_variable(node, table, begin))
        except DataError as error:
            if at >= len(terms.variables) or not isinstance(node, Name):
                raise
            reasons[at] = str(error)
    if reasons:
        raise UnusableError(list(reasons.values()), list(reasons))
    return [variable for variable, _ in evaluated], [column for _, column in evaluated]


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
        terms.parts,
    )


def with_classes(frame: Frame, levels: tuple[int, ...] | None = None) -> Frame:
    """The frame with its numeric response read as classes: these levels, or those that occur."""
    assert frame.blueprint.response is not None and frame.response is not None
    classes, variable = as_factor(frame.response), frame.blueprint.response
    if variable.state is None and np.abs(frame.y).max(initial=0) >= 2**53:
        if variable.name not in frame.table:
            raise DataError(f"Write factor({variable.label}) for classes with such long numbers.")
        classes = frame.used_table.factor(variable.name)
    classes = classes if levels is None else classes.with_levels(levels)
    response = replace(variable, levels=classes.levels)
    return replace(frame, blueprint=replace(frame.blueprint, response=response), response=classes)


def with_numbered_classes(frame: Frame) -> Frame:
    """For a model that only classifies: as in R, a few whole numbers are classes."""
    if frame.blueprint.response_kind != "numbers" or (frame.y % 1).any():
        return frame
    return with_classes(frame) if len(np.unique(frame.y)) <= _MOST_NUMBERED_CLASSES else frame


def learn_variable(
    node: Node, table: Table, begin: Callable[[Table], Evaluation] = Evaluation
) -> tuple[Variable, Column]:
    """A variable, as yet without its levels, and its values on the table."""
    if isinstance(node, Name):
        column = table.column(node.name)
        if isinstance(column, Factor):
            begin(table).refuse_stray_text(node.name, column)
        return bare_variable(node.name), column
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
def bare_variable(name: str) -> Variable:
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


def count_dropped(
    names: Sequence[str], gaps: Mapping[int, int], height: int, kept: int, predictors: int
) -> Dropped:
    """The record of the dropped rows, which must not be all of them."""
    worst_first = sorted(gaps, key=lambda position: (-gaps[position], position))
    dropped = Dropped(height - kept, {names[position]: gaps[position] for position in worst_first})
    if not kept:
        reason = f"No rows are left: {dropped}."
        sparse = sparse_predictors(dropped, kept, names[:predictors])
        if sparse:
            raise UnusableError([reason], sparse)
        raise DataError(f"{reason} Leave such columns out, or impute them.")
    return dropped


def no_weight(weights: str | None) -> DataError:
    return DataError(f"Every weight in '{weights}' is zero, so there is nothing to fit.")


def weight_by_level(column: Factor, weights: Floats) -> dict[str, float]:
    totals = np.bincount(column.codes + 1, weights, len(column.levels) + 1)[1:]
    return dict(zip(column.names, totals.tolist(), strict=True))


def bind_levels(variable: Variable, seen: Tally, weights: Mapping[str, float] | None) -> Variable:
    """The variable with the levels of the complete rows, given any weights by level."""
    # As in R, a logical keeps both of its levels.
    if weights is not None:
        seen = replace(seen, counts=seen.counts * [weights.get(name, 0) > 0 for name in seen.names])
    used = seen if seen.is_logical else seen.without_unused()
    node = None if variable.state is None else parse_expression(variable.label)
    named = contrast_in_call(node) if isinstance(node, Call) and node.function == "C" else None
    totals = used.counts if weights is None else np.array([weights.get(n, 0) for n in used.names])
    return replace(
        variable,
        levels=used.levels,
        ordered=used.ordered,
        contrast=named or ("poly" if used.ordered else "treatment"),
        commonest=int(np.argmax(used.counts)) if used.levels else 0,
        level_weights=tuple(totals.astype(np.float64).tolist()) if totals.any() else None,
    )


def refuse_useless_factors(
    predictors: list[Variable],
    tallies: Mapping[int, Tally],
    dropped: Dropped,
    height: int,
    keep_missing: bool,
    is_resampled: bool = False,
) -> None:
    """If missing values cost most of the rows, the columns that lack them take the blame."""
    reasons = {}
    for at, variable in enumerate(predictors):
        if variable.levels == ():
            reasons[at] = f"'{variable.name}' has no observed values."
        elif at not in tallies or is_resampled:
            continue
        elif keep_missing and len(variable.level_names) == 1:
            continue  # A model that keeps gaps needs no contrasts, so this does it no harm.
        elif flaw := _flaw(variable, int(tallies[at].counts.sum()), bool(dropped)):
            reasons[at] = flaw
    if not reasons:
        return
    kept = height - dropped.rows
    if (blame := blame_for_gaps(dropped, kept)) is None:
        raise UnusableError(list(reasons.values()), list(reasons))
    if sparse := sparse_predictors(dropped, kept, [variable.name for variable in predictors]):
        # Any that are still useless once the rows are back will be named then.
        useless = listing(f"'{predictors[at].name}'" for at in reasons)
        raise UnusableError(
            [blame, f"In those rows, nothing can be learned from {useless}."], sparse
        )
    raise UnusableError([blame, *reasons.values()], list(reasons))


def _flaw(variable: Variable, rows: int, rows_were_dropped: bool) -> str | None:
    name, count = f"'{variable.name}'", len(variable.level_names)
    if count == 1:
        among = " among the complete rows" if rows_were_dropped else ""
        only = variable.level_names[0]
        return f"{name} has only one level{among} ('{only}'), so it cannot explain anything."
    least = _IDENTIFIER_LEVELS if variable.state is None else _IDENTIFIER_LEVELS_IF_ASKED_FOR
    if count >= least and count > 0.9 * rows:
        return f"{name} looks like an identifier: it has {count:,} levels in {rows:,} rows."
    if count >= least and count > limits.LEVELS:
        return f"{name} has {count:,} levels, past the limit of {limits.LEVELS:,}."
    return None


def _with_contrasts(
    variables: list[Variable], contrasts: Mapping[str, Contrast]
) -> tuple[Variable, ...]:
    for name, contrast in contrasts.items():
        factors = {v.name: position for position, v in enumerate(variables) if v.is_factor}
        if name not in factors:
            raise OptionError(f"The formula has no factor '{name}'. {suggestion(name, factors)}")
        variables[factors[name]] = replace(variables[factors[name]], contrast=contrast)
    return tuple(variables)
