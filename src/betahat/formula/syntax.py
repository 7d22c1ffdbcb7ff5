"""The syntax tree of a formula. `str` of a node is R's spelling of it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from betahat.data.factor import number_text

# R's rule, widened to a leading underscore and to combining marks.
NAME_PATTERN = r"(?:[^\W\d]|\.(?!\d))(?:[\w.]|[^\x00-\x7f\s\u2000-\u2bff\u3000-\u303f])*"
CONSTANTS = {"TRUE": True, "FALSE": False, "NA": None, "Inf": float("inf")}

_SYNTACTIC = re.compile(f"(?!_){NAME_PATTERN}")
_RESERVED = {*CONSTANTS, "NULL", "NaN", "if", "else", "for", "in", "while", "repeat", "function"}
_RESERVED |= {"next", "break"}
_UNSPACED = {"/", "^", ":", "%%", "%/%"}


def quoted(name: str) -> str:
    """A column's name as a formula must write it: in backticks unless it is a plain name."""
    if _SYNTACTIC.fullmatch(name) and name not in _RESERVED:
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


@dataclass(frozen=True)
class Name:
    name: str

    def __str__(self) -> str:
        return quoted(self.name)


@dataclass(frozen=True)
class Constant:
    value: float | str | bool | None

    def __str__(self) -> str:
        if isinstance(self.value, float):
            return number_text(self.value)
        if isinstance(self.value, str):
            return json.dumps(self.value, ensure_ascii=False)
        return {True: "TRUE", False: "FALSE", None: "NA"}[self.value]


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[tuple[str | None, "Node"], ...]

    def __str__(self) -> str:
        parts = (f"{quoted(key)} = {node}" if key else str(node) for key, node in self.arguments)
        return f"{self.function}({', '.join(parts)})"


@dataclass(frozen=True)
class Unary:
    operator: str
    operand: "Node"

    def __str__(self) -> str:
        return f"{self.operator}{self.operand}"


@dataclass(frozen=True)
class Group:
    inner: "Node"

    def __str__(self) -> str:
        return f"({self.inner})"


@dataclass(frozen=True)
class Chain:
    """Operators of one precedence, applied from the left. Flat, so a long sum is not deep."""

    first: "Node"
    rest: tuple[tuple[str, "Node"], ...]

    def __str__(self) -> str:
        return str(self.first) + "".join(
            f"{operator}{node}" if operator in _UNSPACED else f" {operator} {node}"
            for operator, node in self.rest
        )


Node: TypeAlias = Name | Constant | Call | Unary | Group | Chain
DOT = Name(".")


@dataclass(frozen=True)
class Formula:
    """`response ~ predictors | absorbed | endogenous ~ instruments`."""

    response: Node | None
    predictors: Node
    absorbed: Node | None = None
    # The endogenous terms, and their instruments.
    instruments: tuple[Node, Node] | None = None

    def __str__(self) -> str:
        parts = self.predictors, self.absorbed, " ~ ".join(map(str, self.instruments or ()))
        return f"{self.response or ''} ~ {' | '.join(str(part) for part in parts if part)}".lstrip()


def children(node: Node) -> list[Node]:
    match node:
        case Call():
            return [argument for _, argument in node.arguments]
        case Chain():
            return [node.first, *(operand for _, operand in node.rest)]
        case Unary(_, inner) | Group(inner):
            return [inner]
    return []


def walk(node: Node) -> Iterator[Node]:
    """An expression and all of its parts, from left to right."""
    yield node
    for child in children(node):
        yield from walk(child)


def names_in(node: Node) -> Iterator[str]:
    return (part.name for part in walk(node) if isinstance(part, Name))


def substitute_dot(node: Node, replacement: Node) -> Node:
    match node:
        case Name("."):
            return replacement
        case Call(function, arguments):
            return Call(function, tuple((k, substitute_dot(v, replacement)) for k, v in arguments))
        case Chain(first, rest):
            operands = tuple((op, substitute_dot(operand, replacement)) for op, operand in rest)
            return Chain(substitute_dot(first, replacement), operands)
        case Unary(operator, operand):
            return Unary(operator, substitute_dot(operand, replacement))
        case Group(inner):
            return Group(substitute_dot(inner, replacement))
    return node
