"""From a formula's text to its syntax tree, with R's precedence."""

import re
from functools import lru_cache
from typing import NamedTuple, NoReturn

from betahat.formula.syntax import (
    CONSTANTS,
    NAME_PATTERN,
    Call,
    Chain,
    Constant,
    Formula,
    Group,
    Name,
    Node,
    Unary,
)
from betahat.runtime import limits
from betahat.runtime.errors import FormulaError

_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
      | (?:(?:base|stats|splines)::)?(?P<name>{NAME_PATTERN})
      | (?P<backticked>`(?:[^`\\]|\\.)*`)
      | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<symbol>\|\||%in%|%%|%/%|\*\*|[<>=!]=|[-+*/^:~(),=<>!&|])
      | (?P<end>\Z)
      | (?P<stray>.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}

_NOT, _SIGN, _POWER = 3, 9, 10
_PRECEDENCE = {
    "|": 1,
    "||": 1,
    "&": 2,
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 4),
    **dict.fromkeys("+-", 5),
    **dict.fromkeys("*/", 6),
    **dict.fromkeys(["%in%", "%%", "%/%"], 7),
    ":": 8,
    "^": _POWER,
}
_CONTEXT = 40


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


@lru_cache(maxsize=256)
def parse_formula(text: str) -> Formula:
    """Parse `response ~ predictors`, or `~ predictors`."""
    parser = _Parser(text)
    response = None if parser.token.text == "~" else parser.expression()
    if parser.token.kind == "end":
        parser.fail("expected '~' between the response and the predictors, as in 'y ~ x'")
    parser.expect("~")
    sections = [parser.expression(_PRECEDENCE["|"] + 1)]
    while parser.token.text == "|" and len(sections) < 3:
        parser.advance()
        sections.append(parser.expression(_PRECEDENCE["|"] + 1))
    instruments = None
    if len(sections) == 3 or (len(sections) == 2 and parser.token.text == "~"):
        parser.expect("~")
        instruments = sections.pop(), parser.to_end()
    parser.expect_end()
    return Formula(response, sections[0], sections[1] if sections[1:] else None, instruments)


@lru_cache(maxsize=4096)
def parse_expression(text: str) -> Node:
    """Parse one variable, such as `log(x + 1)`."""
    return _Parser(text).to_end()


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > limits.FORMULA_CHARACTERS:
            raise FormulaError(
                f"The formula is longer than the limit of {limits.FORMULA_CHARACTERS:,} "
                "characters. Use '.' to stand for many columns."
            )
        self.text = text
        self.depth = self.offset = 0
        self.token = _Token("start", "", 0)
        self.advance()

    def advance(self) -> _Token:
        """Move to the next token, and return the one just passed."""
        match = _TOKEN.match(self.text, self.offset)
        assert match is not None and match.lastgroup is not None
        kind, passed, self.offset = match.lastgroup, self.token, match.end()
        self.token = _Token(kind, "^" if match[kind] == "**" else match[kind], match.start(kind))
        if kind == "stray":
            if match[kind] in "`'\"":
                self.fail("this quote is never closed")
            self.fail(f"unexpected {match[kind]!r}. Put a name that contains it in backticks")
        return passed

    def fail(self, problem: str) -> NoReturn:
        position = self.token.position
        start = max(0, position - _CONTEXT)
        excerpt = re.sub(r"[\s\x00-\x1f]", " ", self.text[start : position + _CONTEXT])
        caret = " " * (position - start) + "^"
        raise FormulaError(f"Cannot read the formula: {problem}.\n  {excerpt}\n  {caret}")

    def expect(self, symbol: str) -> None:
        if self.token.text != symbol:
            self._unexpected(f"'{symbol}'")
        self.advance()

    def to_end(self) -> Node:
        node = self.expression()
        self.expect_end()
        return node

    def expect_end(self) -> None:
        if self.token.kind != "end":
            self._unexpected("an operator")

    def _unexpected(self, wanted: str) -> NoReturn:
        kind, text, _ = self.token
        found = "the formula ends" if kind == "end" else f"found '{text[:_CONTEXT]}'"
        hint = ". Put a name with spaces or a leading digit in backticks" if kind == "name" else ""
        self.fail(f"expected {wanted}, but {found}{hint}")

    def expression(self, lowest: int = 0) -> Node:
        outer = self.depth
        self._deepen()
        node = self._operand()
        while (level := _PRECEDENCE.get(self.token.text, -1)) >= lowest:
            self._deepen()
            rest = []
            while _PRECEDENCE.get(self.token.text) == level:
                operator = self.advance().text
                # Powers group from the right.
                rest.append((operator, self.expression(level + (level != _POWER))))
            node = Chain(node, tuple(rest))
        self.depth = outer
        return node

    def _deepen(self) -> None:
        self.depth += 1
        if self.depth > limits.FORMULA_DEPTH:
            self.fail(f"it is nested more deeply than the limit of {limits.FORMULA_DEPTH} levels")

    def _operand(self) -> Node:
        kind, text, _ = self.token
        if kind in ("symbol", "end") and text not in ("+", "-", "!", "("):
            self._unexpected("a name, a number or '('")
        self.advance()
        if kind == "name":
            if self.token.text == "(":
                return Call(text, self._arguments())
            return Constant(CONSTANTS[text]) if text in CONSTANTS else Name(text)
        if kind == "number":
            return Constant(float(text.rstrip("L")))
        if kind != "symbol":
            content = _ESCAPE.sub(_unescape, text[1:-1])
            return Constant(content) if kind == "string" else Name(content)
        if text != "(":
            return Unary(text, self.expression(_NOT if text == "!" else _SIGN))
        inner = self.expression()
        self.expect(")")
        return Group(inner)

    def _arguments(self) -> tuple[tuple[str | None, Node], ...]:
        self.expect("(")
        arguments: list[tuple[str | None, Node]] = []
        while self.token.text != ")":
            if arguments:
                self.expect("," if self.token.kind != "end" else ")")
            node = self.expression()
            if isinstance(node, Name) and self.token.text == "=":
                self.advance()
                arguments.append((node.name, self.expression()))
            else:
                arguments.append((None, node))
        self.advance()
        return tuple(arguments)
