"""The options of a term written `s()`, `te()` or `ti()`, under mgcv's names and defaults."""

from functools import lru_cache
from math import comb
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Call, Constant, Node
from betahat.runtime.errors import FormulaError, listing

BasisName: TypeAlias = Literal["tp", "cr", "cc", "ps", "re"]

_OPTIONS = {"s": ("k", "bs", "by", "fx"), "te": ("k", "bs", "by", "fx", "d")}
# The penalised functions that `s` has by default, for one, two and more covariates.
_USUAL_PENALIZED = (8, 27, 100)
_USUAL_MARGIN_SIZE = 5


class Margin(NamedTuple):
    """The one basis of `s()`, or one of the bases of a tensor product."""

    basis: BasisName
    # Positions among the term's covariates.
    covariates: range
    size: int
    is_size_given: bool

    @property
    def least_size(self) -> int:
        if self.basis == "tp":
            return null_space_size(len(self.covariates)) + 1
        return 3 if self.basis == "cr" else 4


class SmoothOptions(NamedTuple):
    function: str
    covariates: tuple[str, ...]
    margins: tuple[Margin, ...]
    is_penalized: bool

    @property
    def is_random(self) -> bool:
        return self.margins[0].basis == "re"

    @property
    def name(self) -> str:
        """As mgcv's tables have it."""
        return f"{self.function}({','.join(self.covariates)})"


def derivative_order(dimensions: int) -> int:
    """Of a thin plate penalty: the least that gives a spline continuous first derivatives."""
    return (dimensions + 1) // 2 + 1


def null_space_size(dimensions: int) -> int:
    return comb(derivative_order(dimensions) + dimensions - 1, dimensions)


@lru_cache(maxsize=256)
def smooth_options(label: str) -> SmoothOptions:
    call = parse_expression(label)
    assert isinstance(call, Call)
    covariates = tuple(str(node) for key, node in call.arguments if key is None)
    given = {key: node for key, node in call.arguments if key is not None}
    for node in (node for key, node in call.arguments if not key and isinstance(node, Constant)):
        raise FormulaError(f"In {label}, {node} is no covariate. For a size, write k={node}.")
    is_tensor = call.function != "s"
    known = _OPTIONS["te" if is_tensor else "s"]
    for key in given.keys() - set(known):
        raise FormulaError(f"{label} has no option '{key}'. It takes: {listing(known)}.")

    def option(key: str, kind: type, count: int | None) -> list[Any]:
        return _values(label, key, given[key], kind, count) if key in given else []

    count = len(covariates)
    dimensions = option("d", int, None) or ([1] * count if is_tensor else [count])
    if sum(dimensions) != count or min(dimensions) < 1:
        raise FormulaError(f"In {label}, d must share out the {count} covariates among margins.")
    names, sizes = option("bs", str, len(dimensions)), option("k", int, len(dimensions))
    margins, start = [], 0
    for at, dimension in enumerate(dimensions):
        name: Any = names[at] if names else "cr" if is_tensor and dimension == 1 else "tp"
        size = sizes[at] if sizes else _usual_size(dimension, is_tensor)
        margins.append(Margin(name, range(start, start + dimension), size, bool(sizes)))
        _require_possible(label, margins[-1], is_tensor)
        start += dimension
    return SmoothOptions(call.function, covariates, tuple(margins), not any(option("fx", bool, 1)))


def _usual_size(dimensions: int, is_tensor: bool) -> int:
    if is_tensor:
        return int(_USUAL_MARGIN_SIZE**dimensions)
    return null_space_size(dimensions) + _USUAL_PENALIZED[min(dimensions, 3) - 1]


def _values(label: str, key: str, node: Node, kind: type, count: int | None) -> list[Any]:
    """A constant or `c(...)` of them. One value serves all of `count` margins."""
    is_vector = isinstance(node, Call) and node.function == "c"
    items = [item for _, item in node.arguments] if isinstance(node, Call) and is_vector else [node]
    values = [item.value if isinstance(item, Constant) else None for item in items]
    wanted = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    if not wanted or any(type(value) is not kind for value in wanted):
        noun = {int: "a positive whole number", str: "a name in quotes", bool: "TRUE or FALSE"}
        raise FormulaError(f"In {label}, {key} must be {noun[kind]}, not {node}.")
    if count is not None and len(wanted) not in (1, count):
        raise FormulaError(f"In {label}, {key} needs one value, or one for each margin of te().")
    return wanted * count if count and len(wanted) == 1 else wanted


def _require_possible(label: str, margin: Margin, is_tensor: bool) -> None:
    offered = [name for name in get_args(BasisName) if name != "re" or not is_tensor]
    if margin.basis not in offered:
        raise FormulaError(f"In {label}, bs must be one of: {listing(map(repr, offered))}.")
    if margin.basis not in ("tp", "re") and len(margin.covariates) > 1:
        raise FormulaError(
            f"In {label}, bs='{margin.basis}' is for one covariate. For several, use te()."
        )
    if margin.basis != "re" and margin.size < margin.least_size:
        raise FormulaError(f"In {label}, k must be at least {margin.least_size}.")
