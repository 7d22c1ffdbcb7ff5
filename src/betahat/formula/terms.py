"""The term algebra of Wilkinson and Rogers (1973): from a syntax tree to a list of terms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from betahat.formula.parser import parse_formula
from betahat.formula.parts import (
    POLICIES,
    Part,
    PartKind,
    WrittenPart,
    inline_parts,
    is_part,
    trailing_parts,
    uncorrelated,
    with_parts,
)
from betahat.formula.syntax import (
    DOT,
    Call,
    Chain,
    Constant,
    Formula,
    Group,
    Name,
    Node,
    Unary,
    names_in,
    substitute_dot,
)
from betahat.runtime import limits
from betahat.runtime.errors import FormulaError

# Positions in the list of variables, ascending.
Term: TypeAlias = tuple[int, ...]
_TermSet: TypeAlias = dict[Term, None]

_PAIRS = 10 * limits.TERMS


@dataclass(frozen=True)
class Terms:
    """An expanded formula. Variables that no term uses are gone."""

    response: Node | None
    variables: tuple[Node, ...]
    terms: tuple[Term, ...]
    intercept: bool
    offsets: tuple[Node, ...]
    # Names that were only subtracted. They need no values, but a misspelt one is an error.
    removed: tuple[str, ...] = ()
    parts: tuple[Part, ...] = ()

    def __str__(self) -> str:
        labels = [":".join(str(self.variables[index]) for index in term) for term in self.terms]
        return formula_text(
            self.response, [*labels, *map(str, self.offsets)], self.intercept, self.parts
        )


def formula_text(
    response: object, labels: Sequence[str], intercept: bool, parts: Sequence[Part] = ()
) -> str:
    """A formula from its response (or None), the labels of its terms and offsets, and its parts."""
    return f"{response or ''} ~ {with_parts(labels, intercept, parts)}".lstrip()


@lru_cache(maxsize=64)
def expand_formula(text: str, columns: tuple[str, ...]) -> Terms:
    """Expand a formula. `.` stands for the `columns` that have no other role in it."""
    formula = parse_formula(text)
    terms = _expand(formula, [DOT])
    taken = [formula.response] if formula.response else []
    for part in terms.parts:
        # A random slope has a fixed one too.
        own = {part.group} if part.kind == "random" else part.variables
        taken += [terms.variables[at] for at in own if at is not None]
    mentioned = {name for node in taken for name in names_in(node)}
    return _expand(formula, [Name(column) for column in columns if column not in mentioned])


def require_parts(user: str, formula: str, kinds: Sequence[PartKind]) -> None:
    """Refuse a formula that has parts of other kinds than these."""
    for part in expand_formula(formula, (".",)).parts:
        if part.kind not in kinds:
            policy = POLICIES[part.kind]
            raise FormulaError(
                f"{user} takes no {policy.noun}, which {part.label} asks for. Use {policy.models}. "
                "For logic in a term, use I(), as in I(a | b)."
            )


def update_formula(old: str, change: str) -> str:
    """R's `update`: each `.` in `change` stands for that side of `old`."""
    before, after = parse_formula(old), parse_formula(change)
    response = before.response
    if after.response is not None:
        response = substitute_dot(after.response, before.response or DOT)
    predictors = substitute_dot(after.predictors, Group(before.predictors))
    absorbed = before.absorbed
    if after.absorbed is not None:
        absorbed = substitute_dot(after.absorbed, before.absorbed or DOT)
    instruments = after.instruments or before.instruments
    return str(_expand(Formula(response, predictors, absorbed, instruments), [DOT]))


def _expand(formula: Formula, dot: list[Name]) -> Terms:
    expansion, response = _Expansion(dot), formula.response
    terms = expansion.of(formula.predictors)
    intercept, apart = expansion.intercept, {}
    for node, index in expansion.positions.items():
        if is_part(node) or (isinstance(node, Call) and node.function == "offset"):
            apart[index] = node
    for index in apart.keys() & {index for term in terms if len(term) > 1 for index in term}:
        raise FormulaError(f"{apart[index]} cannot be part of an interaction. Add it with '+'.")
    added = [node for index, node in apart.items() if (index,) in terms]
    written = [part for node in filter(is_part, added) for part in inline_parts(node)]
    parts = [
        part for each in (*written, *trailing_parts(formula)) for part in expansion.parts(each)
    ]
    variables = list(expansion.positions)
    # As in R, the response is not a predictor of itself.
    unwanted = {(at,) for at, node in enumerate(variables) if at in apart or node == response}
    ordered = sorted((term for term in terms if term not in unwanted), key=len)
    needed = {index for term in ordered for index in term}.union(*(p.variables for p in parts))
    used = {old: new for new, old in enumerate(sorted(needed))}
    unused = (node for index, node in enumerate(variables) if index not in used)
    return Terms(
        response,
        tuple(variables[index] for index in used),
        tuple(tuple(used[index] for index in term) for term in ordered),
        intercept,
        tuple(node for node in added if not is_part(node)),
        tuple(node.name for node in unused if isinstance(node, Name)),
        tuple(part.renumbered(used) for part in parts),
    )


class _Expansion:
    """Turns nodes into ordered sets of terms, and numbers the variables as it meets them."""

    def __init__(self, dot: list[Name]) -> None:
        self.dot = dot
        self.positions: dict[Node, int] = {}
        self.intercept = True
        self.subtracting = False
        self.work = 0

    def of(self, node: Node) -> _TermSet:
        match node:
            case Name("."):
                return self._main_effects(self.dot)
            case Name() | Call():
                return self._main_effects([node])
            case Group() if is_part(node):
                return self._main_effects([node])
            case Constant(value) if value in (0, 1):
                self.intercept = bool(value) != self.subtracting
                return {}
            case Group(inner) | Unary("+", inner):
                return self.of(inner)
            case Unary("-", inner):
                return self._apply({}, "-", inner)
            case Chain(first, rest):
                terms = self.of(first)
                for operator, operand in rest:
                    terms = self._apply(terms, operator, operand)
                    self._spend(len(terms), 0)
                return terms
        raise FormulaError(
            f"'{node}' is not a term. Put arithmetic and logic inside I(), as in I(2 * x), "
            "and a column's name in backticks, not quotes."
        )

    def parts(self, written: WrittenPart) -> list[Part]:
        self.intercept = True
        terms = tuple(sorted(self.of(written.terms), key=len))
        group = (
            None if written.group is None else next(iter(self._main_effects([written.group])))[0]
        )
        part = Part(written.kind, written.label, terms, self.intercept, group)
        if written.apart_within is None:
            return [part]
        return uncorrelated(part, written.apart_within, list(self.positions))

    def _main_effects(self, nodes: Sequence[Node]) -> _TermSet:
        self._spend(len(nodes), len(nodes))
        return {(self.positions.setdefault(node, len(self.positions)),): None for node in nodes}

    def _apply(self, left: _TermSet, operator: str, operand: Node) -> _TermSet:
        """Combine, reusing `left`."""
        match operator:
            case "+":
                left |= self.of(operand)
            case "-":
                self.subtracting = not self.subtracting
                for term in self.of(operand):
                    left.pop(term, None)
                self.subtracting = not self.subtracting
            case ":":
                return self._crossed(left, self.of(operand))
            case "*":
                right = self.of(operand)
                left |= right | self._crossed(left, right)
            case "/":
                left |= self._crossed(_merged(left), self.of(operand))
            case "%in%":
                return self._crossed(left, _merged(self.of(operand)))
            case "^":
                return self._power(left, operand)
            case _:
                raise FormulaError(
                    f"'{operator}' does not combine terms. Put arithmetic, comparisons and logic "
                    f"inside I(), as in I(a {operator} b)."
                )
        return left

    def _power(self, base: _TermSet, exponent: Node) -> _TermSet:
        order = exponent.value if isinstance(exponent, Constant) else None
        if not isinstance(order, float) or not order.is_integer() or order < 1:
            raise FormulaError(
                f"'^{exponent}' between terms needs a whole number from 1 up. "
                f"For a power of a column, write I(x^{exponent})."
            )
        terms = base
        for _ in range(min(int(order), len(base) + 1) - 1):
            terms = self._crossed(base, terms)
        return terms

    def _crossed(self, left: _TermSet, right: _TermSet) -> _TermSet:
        self._spend(0, len(left) * len(right))
        return {tuple(sorted({*a, *b})): None for a in left for b in right}

    def _spend(self, terms: int, work: int) -> None:
        self.work += work
        if terms > limits.TERMS or self.work > _PAIRS:
            raise FormulaError(
                f"The formula expands past the limit of {limits.TERMS:,} terms. "
                "Use fewer columns or interactions of lower order."
            )


def _merged(terms: Iterable[Term]) -> _TermSet:
    """The one term that holds every variable of these."""
    variables = {index for term in terms for index in term}
    return {tuple(sorted(variables)): None} if variables else {}
