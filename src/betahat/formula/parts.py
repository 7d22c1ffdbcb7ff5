"""The parts of a formula beside its fixed terms, written as in lme4, mgcv, fixest and survival.

All parts draw on one list of variables, so they share one mask of usable rows. A model declares the
kinds that it takes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal, NamedTuple, TypeAlias, cast

from betahat.formula.syntax import Call, Chain, Constant, Formula, Group, Name, Node, children
from betahat.runtime.errors import FormulaError
from betahat.runtime.records import Record

PartKind: TypeAlias = Literal["random", "smooth", "absorbed", "endogenous", "instruments", "strata"]


class PartPolicy(NamedTuple):
    noun: str
    # Those that take it.
    models: str
    # Whether its grouping may have any number of levels, even one for nearly every row.
    takes_many_levels: bool = False
    # If so, a new level of its grouping has no effect, and that is no news. Otherwise the model's
    # rule for new levels holds.
    expects_new_levels: bool = False


POLICIES: dict[PartKind, PartPolicy] = {
    "random": PartPolicy(
        "random effects", "lmer or glmer", takes_many_levels=True, expects_new_levels=True
    ),
    "smooth": PartPolicy("smooth terms", "gam"),
    "absorbed": PartPolicy("absorbed factors", "lm or glm", takes_many_levels=True),
    "endogenous": PartPolicy("instruments", "lm"),
    "instruments": PartPolicy("instruments", "lm"),
    "strata": PartPolicy("strata", "cox", takes_many_levels=True),
}
_CALLS: dict[str, PartKind] = {"s": "smooth", "te": "smooth", "ti": "smooth", "strata": "strata"}


@dataclass(frozen=True)
class Part(Record, tag="part"):
    kind: PartKind
    # As a formula writes it.
    label: str
    # Its slopes, covariates or instruments. Each term is positions among the formula's variables.
    terms: tuple[tuple[int, ...], ...] = ()
    intercept: bool = False
    # The position of the factor that groups the rows, or of a smooth's `by`.
    group: int | None = None

    @property
    def variables(self) -> set[int]:
        return {at for term in (*self.terms, (self.group,)) for at in term if at is not None}

    def renumbered(self, positions: Mapping[int, int]) -> "Part":
        terms = tuple(tuple(positions[at] for at in term) for term in self.terms)
        return replace(
            self, terms=terms, group=None if self.group is None else positions[self.group]
        )


class WrittenPart(NamedTuple):
    """A part before its terms are expanded."""

    kind: PartKind
    label: str
    terms: Node
    group: Node | None = None
    # The grouping as written, if a double bar makes each term a part of its own.
    apart_within: str | None = None


def groupings(parts: Sequence[Part]) -> dict[int, PartPolicy]:
    """The positions of the factors that group the rows, with their parts' policies."""
    grouped = (part for part in parts if part.kind != "smooth")
    return {part.group: POLICIES[part.kind] for part in grouped if part.group is not None}


def is_part(node: Node) -> bool:
    """Whether a term is written `(x | g)`, `(x || g)`, `s(x)` or the like."""
    if isinstance(node, Group):
        return isinstance(node.inner, Chain) and node.inner.rest[0][0] in ("|", "||")
    return isinstance(node, Call) and node.function in _CALLS


def inline_parts(node: Node) -> list[WrittenPart]:
    """What a term for which `is_part` holds stands for."""
    if isinstance(node, Call):
        unnamed = [argument for key, argument in node.arguments if key is None]
        if not unnamed:
            raise FormulaError(f"{node} names no column.")
        if node.function == "strata":
            return [WrittenPart("strata", str(node), Constant(1.0), _grouping(unnamed))]
        covariates = Chain(Constant(0.0), tuple(("+", argument) for argument in unnamed))
        return [WrittenPart("smooth", str(node), covariates, dict(node.arguments).get("by"))]
    assert isinstance(node, Group) and isinstance(node.inner, Chain)
    (bar, groups), *further = node.inner.rest
    if further:
        raise FormulaError(f"The random term {node} has more than one bar.")
    # `a/b` is `a` and `a:b`.
    nested = [_operands(factors, ":") for factors in _operands(groups, "/")]
    parts, terms = [], node.inner.first
    for factors in accumulate(nested):
        within = ":".join(map(str, factors))
        label, apart_within = f"({terms} {bar} {within})", within if bar == "||" else None
        parts.append(WrittenPart("random", label, terms, _grouping(factors), apart_within))
    return parts


def uncorrelated(part: Part, within: str, variables: Sequence[Node]) -> list[Part]:
    """`(x || g)` is `(1 | g) + (0 + x | g)`."""
    parts = [replace(part, label=f"(1 | {within})", terms=())] * part.intercept
    for term in part.terms:
        label = f"(0 + {':'.join(str(variables[at]) for at in term)} | {within})"
        parts.append(replace(part, label=label, terms=(term,), intercept=False))
    return parts


def trailing_parts(formula: Formula) -> list[WrittenPart]:
    """Those after the bars of `y ~ x | firm + a^b | price ~ z`."""
    absorbed = [] if formula.absorbed is None else _operands(formula.absorbed, "+")
    parts = [_absorbed_part(node) for node in absorbed if node != Constant(0.0)]
    for kind, node in zip(("endogenous", "instruments"), formula.instruments or (), strict=False):
        terms = Chain(Constant(0.0), (("+", Group(node)),))
        parts.append(WrittenPart(cast(PartKind, kind), str(node), terms))
    return parts


def _absorbed_part(node: Node) -> WrittenPart:
    factors = [each for crossed in _operands(node, ":") for each in _operands(crossed, "^")]
    for factor in factors:
        if isinstance(factor, Call) and factor.function == "offset":
            raise FormulaError(f"{factor} is no factor to absorb. Write it before the bar.")
        if not isinstance(factor, Name | Call):
            raise FormulaError(
                f"'{node}' does not group the rows. Write factors as a + b, and their pairs as a^b."
            )
    return WrittenPart("absorbed", str(node), Constant(1.0), _grouping(factors))


def with_parts(labels: Sequence[str], intercept: bool, parts: Sequence[Part]) -> str:
    """The right side of a formula, from the labels of its fixed terms and offsets."""

    def written(*kinds: PartKind) -> list[str]:
        return [part.label for part in parts if part.kind in kinds]

    fixed = " + ".join([*labels, *written("smooth", "strata", "random")]) or "1"
    trailing = " + ".join(written("absorbed")), " ~ ".join(written("endogenous", "instruments"))
    return " | ".join([fixed + ("" if intercept else " - 1"), *filter(None, trailing)])


def _operands(node: Node, operator: str) -> list[Node]:
    if not (isinstance(node, Chain) and all(each == operator for each, _ in node.rest)):
        return [node]
    return [part for child in children(node) for part in _operands(child, operator)]


def _grouping(factors: Sequence[Node]) -> Node:
    """A variable with a level for each combination of their values, numbers included."""
    function = "factor" if len(factors) == 1 else "group"
    return Call(function, tuple((None, factor) for factor in factors))
