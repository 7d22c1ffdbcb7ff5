"""Undoing the transform of a response such as `log(price)`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from betahat.formula.blueprint import Variable
from betahat.formula.evaluate import Evaluation
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Call, Chain, Constant, Group, Name, Node, Unary
from betahat.formula.values import numbers
from betahat.runtime.arrays import Floats

Inverse: TypeAlias = Callable[[Floats], Floats]

_OF_FUNCTION: dict[str, Inverse] = {
    "I": np.positive,
    "log": np.exp,
    "log2": np.exp2,
    "log10": partial(np.power, 10.0),
    "log1p": np.expm1,
    "exp": np.log,
    "expm1": np.log1p,
    "sqrt": lambda z: np.maximum(z, 0) ** 2,
    "asinh": np.sinh,
    "asin": lambda z: np.sin(np.clip(z, -np.pi / 2, np.pi / 2)),
}


def _root(power: float, z: Floats) -> Floats:
    return np.maximum(z, 0) ** np.divide(1, power)


# Each solves `x <operator> c = z`, or `c <operator> x = z`, for x.
_OF_LEFT_OPERAND: dict[str, Callable[[float, Floats], Floats]] = {
    "+": lambda c, z: z - c,
    "-": lambda c, z: z + c,
    "*": lambda c, z: z / c,
    "/": lambda c, z: z * c,
    "^": lambda c, z: np.sign(z) * _root(c, np.abs(z)) if c % 2 == 1 else _root(c, z),
}
_OF_RIGHT_OPERAND: dict[str, Callable[[float, Floats], Floats]] = {
    **_OF_LEFT_OPERAND,
    "-": lambda c, z: c - z,
    "/": lambda c, z: c / z,
    "^": lambda c, z: np.log(z) / np.log(c),
}


def response_inverse(response: Variable) -> Inverse | None:
    """The way back to the units of `response.columns[0]`; None if there is none, or no need."""
    if response.state is None or response.is_factor or len(response.columns) != 1:
        return None
    node, steps = parse_expression(response.label), []
    while not isinstance(node, Name):
        peeled = _peel(node, response.state)
        if peeled is None:
            return None
        node = peeled[0]
        steps.append(peeled[1])
        if _negative_key(node) in response.state:
            steps.append(np.negative)

    def undo(values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            for step in steps:
                values = step(values)
        return values

    return undo


def with_signs(response: Variable, evaluation: Evaluation) -> Variable:
    """Note where an even power was taken of negative values, whose root must be negative too."""
    if response.state is None:
        return response
    node, signs = parse_expression(response.label), {}
    evaluation.state.update(response.state)
    while (peeled := _peel(node, response.state)) is not None:
        outer, node = node, peeled[0]
        is_power = isinstance(outer, Chain) and outer.rest[-1][0] == "^"
        if is_power and (_number(outer.rest[-1][1]) or 1) % 2 == 0:  # type: ignore[union-attr]
            seen = evaluation.observed(node, numbers(evaluation.argument(node)))
            if seen.count and seen.extremes[0] < 0 and seen.extremes[1] <= 0:
                signs[_negative_key(node)] = True
    return replace(response, state=response.state | signs)


def _negative_key(node: Node) -> str:
    return f"column fact: {node} is negative"


def is_on_log_scale(response: Variable) -> bool:
    """Whether a difference in the response is the natural logarithm of a ratio."""
    node = parse_expression(response.label)
    while isinstance(node, Call) and node.function == "I":
        node = node.arguments[0][1]
    logarithms = ("log", "log1p", "qlogis")
    return isinstance(node, Call) and node.function in logarithms and len(node.arguments) == 1


def _peel(node: Node, state: dict[str, Any]) -> tuple[Node, Inverse] | None:
    """The operand of the outermost operation, and that operation's inverse."""
    match node:
        case Group(inner):
            return inner, np.positive
        case Unary("-", inner):
            return inner, np.negative
        case Call("scale", ((None, inner), *_)):
            middle, spread = state[str(node)]
            return inner, lambda z: z * spread + middle
        case Call("log", ((None, inner), (_, Constant(float(base))))):
            return inner, partial(np.power, base)
        case Call(function, ((_, inner),)) if function in _OF_FUNCTION:
            return inner, _OF_FUNCTION[function]
        case Chain(first, (*earlier, (operator, last))) if operator in _OF_LEFT_OPERAND:
            left = Chain(first, tuple(earlier)) if earlier else first
            if (constant := _number(last)) is not None:
                return left, partial(_OF_LEFT_OPERAND[operator], constant)
            if (constant := _number(left)) is not None:
                return last, partial(_OF_RIGHT_OPERAND[operator], constant)
    return None


def _number(node: Node) -> float | None:
    match node:
        case Constant(float(value)):
            return value
        case Group(inner):
            return _number(inner)
        case Unary("-", Constant(float(value))):
            return -value
        case Chain(Constant(float(top)), (("/", Constant(float(bottom))),)) if bottom:
            return top / bottom
    return None
