"""Computing one variable of a formula from a table."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from betahat.data.factor import Factor, logical, number_text
from betahat.data.table import Table
from betahat.formula.contrasts import contrast_in_call
from betahat.formula.dates import DATE_PARTS, as_days, level_days, on_the_clock, time_zone
from betahat.formula.functions import COMPARING, FUNCTIONS, apply_operator, apply_prefix
from betahat.formula.levels import to_factor, with_training_levels
from betahat.formula.stray_text import expect_numbers, refuse_stray_text
from betahat.formula.syntax import Call, Chain, Constant, Group, Name, Node, Unary, names_in, walk
from betahat.formula.training_rows import Observed, Tally
from betahat.formula.values import Matrix, State, UnsuitableError, Value, not_empty
from betahat.formula.weights import weights_expression
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError, FormulaError, ModelFileError, suggestion

# Used only where the table has no column of the name.
_BUILT_IN = {"pi": np.pi, "T": True, "F": False, "True": True, "False": False}
_MAKES_LEVELS = {
    "group",
    "factor",
    "as.factor",
    "ordered",
    "as.ordered",
    "as.character",
    "lump",
    "C",
}
_READS_TEXT = _MAKES_LEVELS | {*DATE_PARTS, "as.numeric", "as.double", "as.integer"}


def weight_column(weights: str, table: Table) -> Floats | Factor:
    """The column of that name, or else the value of an expression such as `1 / x^2`."""
    node = Name(weights) if weights in table else weights_expression(weights)
    if isinstance(node, Name):
        return table.column(node.name)
    evaluation = Evaluation(table)
    value = evaluation.variable(node)
    # Folds, blocks and new rows would each learn their own.
    learns = any(isinstance(part, Call) and str(part) in evaluation.state for part in walk(node))
    if learns or isinstance(value, Matrix):
        raise FormulaError(
            f"The weights '{weights}' must be one number for each row, from that row alone. "
            "Compute them as a column first."
        )
    return value


def counted_rows(table: Table, weights: str | None) -> Bools | slice:
    """The rows that a transform learns from: all but those of weight zero."""
    column = None if weights is None else weight_column(weights, table)
    return column != 0 if isinstance(column, np.ndarray) and not column.all() else slice(None)


class Evaluation:
    """Evaluates one variable. In training it fills `state`; afterwards it only reads it.

    A block of the training rows is evaluated with `training`, under the state of all the blocks.
    """

    def __init__(
        self,
        table: Table,
        state: dict[str, Any] | None = None,
        *,
        training: bool = False,
        weights: str | None = None,
    ) -> None:
        self.table, self.weights = table, weights
        self.training = training or state is None
        self.state = {} if state is None else state
        # The columns that the variable reads.
        self.columns: dict[str, None] = {}
        self._undefined: list[tuple[Node, Bools, Floats]] = []

    def variable(self, node: Node) -> Value:
        """One value per row. Where it is undefined: an error in training, and missing later."""
        with np.errstate(all="ignore"):
            value = self._value(node)
        if not self.columns:
            raise FormulaError(f"'{node}' uses no column of the data.")
        if len(value.values if isinstance(value, Matrix) else value) != self.table.height:
            raise FormulaError(f"'{node}' does not give one value per row.")
        if self.training and not isinstance(value, Factor):
            self._refuse_undefined(value.values if isinstance(value, Matrix) else value)
        return value

    def argument(self, node: Node) -> Value:
        """A part of the variable, as a function receives it."""
        with np.errstate(all="ignore"):
            return self._value(node, text_is_meant=True)

    def observed(self, node: Node, values: Floats) -> Observed:
        """An argument over all the training rows, given its values on this table's."""
        return Observed(values[self._counted(len(values))])

    def tally(self, node: Node, column: Factor, *, counted_only: bool = False) -> Tally:
        return Tally.of(column[self._counted(len(column))] if counted_only else column)

    def _counted(self, length: int) -> Bools | slice:
        return counted_rows(self.table, self.weights if length == self.table.height else None)

    def _noted(self, fact: str, find: Callable[[], Any]) -> Any:
        """A fact about the columns' types. It is None in a file from before it was recorded."""
        key = f"column fact: {fact}"
        return _Memory(self, key, Name(fact))(find) if self.training else self.state.get(key)

    def refuse_stray_text(self, name: str, column: Factor) -> None:
        refuse_stray_text(name, column, self.table)

    def _refuse_undefined(self, values: Floats) -> None:
        """Only what reaches the result counts, so `ifelse(x > 0, log(x), 0)` is fine."""
        for node, undefined, argument in self._undefined:
            rows = np.flatnonzero(undefined & ~np.isfinite(values).reshape(len(values), -1).all(1))
            if len(rows):
                where = f"row {self.table.row_number(rows[0]):,}"
                where += f" and {len(rows) - 1:,} more" if len(rows) > 1 else ""
                given = number_text(argument[rows[0] % len(argument)], 7)
                raise DataError(
                    f"{node} is infinite or undefined in {where}, where it is given {given}. "
                    "Remove such rows, or use a transform that allows them."
                )

    def _value(self, node: Node, text_is_meant: bool = False) -> Value:
        try:
            match node:
                case Name(name):
                    return self._column(name, text_is_meant)
                case Constant(value):
                    return _constant(value)
                case Group(inner):
                    return self._value(inner)
                case Unary(operator, operand):
                    return apply_prefix(operator, self._value(operand))
                case Chain():
                    return self._chain(node)
                case Call():
                    return self._call(node)
        except UnsuitableError as error:
            raise DataError(f"Cannot compute {node}: {error}.") from None
        except (DataError, FormulaError):
            raise
        except ValueError as error:
            raise FormulaError(f"Cannot compute {node}: its arguments do not fit.") from error

    def _column(self, name: str, text_is_meant: bool) -> Value:
        key = f"column {name}"
        absent = name not in self.table if self.training else key not in self.state
        if absent and name in _BUILT_IN:
            return _constant(_BUILT_IN[name])
        column = self.table.column(name)
        self.columns[name] = None
        if self.training and not text_is_meant and isinstance(column, Factor):
            self.refuse_stray_text(name, column)
        if not _Memory(self, key, Name(name))(lambda: isinstance(column, Factor)):
            return column if text_is_meant else expect_numbers(name, column, self.table)
        memory = _Memory(self, f"levels {name}", Name(name))
        return with_training_levels(memory, self.table.factor(name))

    def _argument(self, call: Call, node: Node) -> Value:
        value = self._value(node, call.function in _READS_TEXT)
        if (
            call.function in _MAKES_LEVELS
            and isinstance(node, Name)
            and node.name in self.columns
            and isinstance(value, np.ndarray)
            and self._noted("exact levels", lambda: True)
        ):
            return self.table.factor(node.name)
        if call.function in DATE_PARTS and isinstance(value, np.ndarray):
            return self._local_days(node, value)
        return value

    def _local_days(self, node: Node, days: Floats) -> Floats:
        """Instants are read on the clocks of training's zone. Times without one stay as given."""
        if any(isinstance(part, Call) and part.function == "as.Date" for part in walk(node)):
            return days
        own = time_zone(self.table, names_in(node), unless_given="")
        if (trained := self._noted(f"clock of {node}", lambda: own)) is None:
            raise UnsuitableError(f"it needs dates, but {node} holds plain numbers")
        return on_the_clock(days, trained or own) if own else days

    def _with_dates_read(self, node: Chain, left: Value, right: Value) -> list[Value]:
        """The sides of a comparison. Beside a column of dates, text is a date."""
        sides = [left, right]
        if not any(isinstance(side, Factor) and not side.is_logical for side in sides):
            return sides
        if not (
            zone := self._noted(f"zone in {node}", lambda: time_zone(self.table, names_in(node)))
        ):
            return sides
        for at, operand in enumerate((node.first, node.rest[-1][1])):
            if isinstance(side := sides[at], Factor) and any(names_in(operand)):
                sides[at] = side if (days := level_days(side)) is None else days
        has_days = any(isinstance(side, np.ndarray) for side in sides)
        return [as_days(side, zone) for side in sides] if has_days else sides

    def _chain(self, node: Chain) -> Value:
        value = self._value(node.first)
        for operator, operand in node.rest:
            left, right = value, self._value(operand)
            if operator in COMPARING:
                left, right = self._with_dates_read(node, left, right)
            value = apply_operator(operator, left, right)
            self._note_undefined(node, value, [left, right] if operator == "^" else [right, left])
        return value

    def _call(self, node: Call) -> Value:
        if node.function == "C":
            contrast_in_call(node)
            return to_factor(self._argument(node, node.arguments[0][1]))
        function = FUNCTIONS.get(node.function)
        if function is None:
            hint = suggestion(node.function.rpartition(".")[2], FUNCTIONS)
            raise FormulaError(f"Formulas have no function '{node.function}'. {hint}")
        values = [(key, self._argument(node, argument)) for key, argument in node.arguments]
        if node.function == "cbind":
            # Here a name labels a column, and is no parameter.
            values = [(None, value) for _, value in values]
        positional: list[Any] = [value for key, value in values if key is None]
        named = {key.lower().replace(".", "_"): value for key, value in values if key}
        if node.function == "Surv":
            self._note_status_coding(node)
        signature = _signature(function)
        if "remember" in signature.parameters:
            positional.insert(0, _Memory(self, str(node), _first_argument(node)))
        try:
            _bind(signature, positional, named)
        except TypeError as error:
            raise FormulaError(f"Wrong arguments in {node}: {error}.") from None
        result = function(*positional, **named)
        if node.function == "cbind" and isinstance(result, Matrix):
            names = (key or (str(a) if isinstance(a, Name) else "") for key, a in node.arguments)
            return Matrix(result.values, tuple(names))
        if node.function != "ifelse":
            self._note_undefined(node, result, [value for _, value in values])
        return result

    def _note_status_coding(self, node: Call) -> None:
        """Whether 1 is an event depends on the whole column, not on one group's or fold's."""
        source, status = self.table.source, dict(node.arguments).get("event")
        if status is None and len(node.arguments) > 1:
            status = node.arguments[-1][1]
        is_part = self.training and self.table.height < source.height
        if is_part and status and source.positions.keys() >= set(names_in(status)):
            whole = Evaluation(Table(source)).argument(status)
            self.state[str(node)] = isinstance(whole, np.ndarray) and bool((whole == 2).any())

    def _note_undefined(self, node: Node, result: Value, arguments: list[Value]) -> None:
        if not self.training or not isinstance(result, np.ndarray):
            return
        inputs = [
            argument
            for argument in arguments
            if isinstance(argument, np.ndarray) and len(argument) in (1, len(result))
        ]
        undefined = ~np.isfinite(result)
        if len(result) != self.table.height or len(inputs) < len(arguments) or not undefined.any():
            return
        for argument in inputs:
            undefined &= ~np.isnan(argument)
        if not (isinstance(node, Call) and node.function in ("cut", "I", "offset")):
            self._undefined.append((node, undefined, inputs[0]))


class _Memory(NamedTuple):
    """One entry of an evaluation's state, and the expression that it is learned from."""

    evaluation: Evaluation
    key: str
    subject: Node

    def __call__(self, learn: Callable[[], State]) -> State:
        state = self.evaluation.state
        if self.key not in state:
            if not self.evaluation.training:
                raise ModelFileError(
                    f"The model is damaged: it lacks what '{self.subject}' learned."
                )
            state[self.key] = learn()
        return state[self.key]

    def observed(self, x: Floats) -> Observed:
        return not_empty(self.evaluation.observed(self.subject, x))

    def tally(self, x: Factor, *, counted_only: bool = False) -> Tally:
        return self.evaluation.tally(self.subject, x, counted_only=counted_only)


def _first_argument(call: Call) -> Node:
    """The argument `x`. A call that has none is refused before anything is learned."""
    return next((node for key, node in call.arguments if key in (None, "x", "X")), call)


_signature = cache(inspect.signature)


def _bind(signature: inspect.Signature, positional: list[Any], named: dict[str, Any]) -> None:
    """Complete abbreviated argument names in place, as R does, and check the call."""
    for key in [key for key in named if key not in signature.parameters]:
        matches = [name for name in signature.parameters if name.startswith(key)]
        if len(matches) == 1:
            named[matches[0]] = named.pop(key)
    signature.bind(*positional, **named)


def _constant(value: float | str | bool | None) -> Value:
    if isinstance(value, str):
        return Factor(np.zeros(1, dtype=np.int32), (value,), declared=False)
    if isinstance(value, float):
        return np.array([value])
    return logical(np.array([bool(value)]), np.array([value is None]))
