"""What training learned about the columns, as plain data."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Literal, TypeAlias

import numpy as np

from betahat.data.factor import Level, level_names
from betahat.formula.contrasts import Contrast
from betahat.formula.layout import Layout, Shape, shared_layout
from betahat.formula.parser import parse_expression
from betahat.formula.parts import Part, groupings
from betahat.formula.syntax import Call, walk
from betahat.formula.terms import formula_text
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import counted, listing
from betahat.runtime.records import Record, require

ResponseKind: TypeAlias = Literal["numbers", "classes", "ordered", "trials", "survival"]


@dataclass(frozen=True, eq=False)
class Variable(Record, tag="variable"):
    """A column or an expression such as `poly(x, 3)`: numbers, several numbers, or a factor."""

    # As R writes it, backticks included. It parses back to the expression.
    label: str
    # The table's columns that it reads.
    columns: tuple[str, ...]
    # What its transforms learned; None for a bare column.
    state: dict[str, Any] | None = None
    # The suffix of each numeric column's name.
    suffixes: tuple[str, ...] = ("",)
    # None unless it is a factor.
    levels: tuple[Level, ...] | None = None
    ordered: bool = False
    contrast: Contrast = "treatment"
    # The code of the most frequent level.
    commonest: int = 0
    # The training rows' total weight at each level. Files of version 1 do not have it.
    level_weights: tuple[float, ...] | None = None

    @property
    def name(self) -> str:
        """For tables and messages: a bare column without backticks."""
        return self.columns[0] if self.state is None else self.label

    @property
    def is_factor(self) -> bool:
        return self.levels is not None

    @cached_property
    def level_names(self) -> tuple[str, ...]:
        return level_names(self.levels or ())

    @property
    def shares(self) -> Floats:
        """Each level's share of the training rows; equal shares where they are not known."""
        weights = np.array(self.level_weights or [1.0] * len(self.level_names))
        return weights / weights.sum()

    @cached_property
    def shape(self) -> Shape:
        if self.levels is None:
            return Shape(self.label, self.suffixes, None)
        return Shape(self.label, self.level_names, self.contrast)

    def check(self) -> None:
        require(len(self.columns) >= 1 and len(self.suffixes) >= 1, "variable")
        is_basis = self.state is not None and self.levels is None
        require(is_basis or len(self.suffixes) == 1, "variable")
        if self.levels is not None:
            require(0 <= self.commonest < len(self.levels), "levels")
            require(len(set(self.level_names)) == len(self.levels), "levels")
        if (weights := self.level_weights) is not None:
            require(len(weights) == len(self.level_names), "level weights")
            require(min(weights) >= 0 and 0 < sum(weights) < np.inf, "level weights")


@dataclass(frozen=True, eq=False)
class Blueprint(Record, tag="blueprint"):
    """The only road from a table to numbers, in fitting and in predicting."""

    response: Variable | None
    variables: tuple[Variable, ...]
    # Each term is positions in `variables`.
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    offsets: tuple[Variable, ...] = ()
    parts: tuple[Part, ...] = ()
    # If so, factors are coded as beside an intercept, but something else stands for that: a
    # baseline hazard, thresholds or an absorbed factor.
    intercept_absorbed: bool = False

    @cached_property
    def term_labels(self) -> tuple[str, ...]:
        return tuple(":".join(self.variables[i].label for i in term) for term in self.terms)

    @property
    def formula(self) -> str:
        """The formula written out, with no `.`."""
        # A fit with instruments has its endogenous terms among the fixed ones too.
        written = {term for part in self.parts if part.kind == "endogenous" for term in part.terms}
        fixed = zip(self.terms, self.term_labels, strict=True)
        labels = [label for term, label in fixed if term not in written]
        labels += [offset.label for offset in self.offsets]
        intercept = self.intercept or self.intercept_absorbed
        return formula_text(self.response and self.response.label, labels, intercept, self.parts)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The table's columns that a prediction needs."""
        used = (name for variable in self.variables + self.offsets for name in variable.columns)
        return tuple(dict.fromkeys(used))

    @property
    def classes(self) -> tuple[Level, ...] | None:
        """The levels of the response, if it is a factor."""
        return None if self.response is None else self.response.levels

    @cached_property
    def response_kind(self) -> ResponseKind | None:
        """None if there is no response, or if it has several columns that mean nothing together."""
        if self.response is None:
            return None
        if self.response.is_factor:
            return "ordered" if self.response.ordered else "classes"
        if len(self.response.suffixes) == 1:
            return "numbers"
        node = parse_expression(self.response.label)
        if isinstance(node, Call) and node.function == "Surv":
            return "survival"
        calls = (part.function for part in walk(node) if isinstance(part, Call))
        return "trials" if "cbind" in calls and len(self.response.suffixes) == 2 else None

    @cached_property
    def layout(self) -> Layout:
        """The columns of the model matrix of the fixed terms."""
        # A grouping that no term uses may have millions of levels, which need no names here.
        unused = groupings(self.parts).keys() - chain(*self.terms) if self.parts else set()
        shapes = tuple(
            Shape(variable.label, (), "indicators") if at in unused else variable.shape
            for at, variable in enumerate(self.variables)
        )
        return shared_layout(shapes, self.terms, self.intercept, self.intercept_absorbed)

    def check(self) -> None:
        known = range(len(self.variables))
        require(all(term and all(i in known for i in term) for term in self.terms), "terms")
        require(all(i in known for part in self.parts for i in part.variables), "parts")
        require(all(self.variables[i].is_factor for i in groupings(self.parts)), "parts")


@dataclass(frozen=True)
class Dropped(Record, tag="dropped"):
    """How many rows were left out for missing values, and how many each column accounts for."""

    rows: int = 0
    by_column: dict[str, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.rows > 0

    def __str__(self) -> str:
        causes = listing(f"{name} ({count:,})" for name, count in self.by_column.items())
        return f"{counted(self.rows, 'row')} dropped for missing values in: {causes}"


def terms_of(blueprint: Blueprint, columns: Ints) -> tuple[str, ...]:
    """The labels of the terms that these columns belong to, in the formula's order."""
    terms = np.unique(blueprint.layout.assign[columns]).tolist()
    return tuple(blueprint.term_labels[term - 1] for term in terms if term)
