"""A formula's random terms: their groups, their columns, and the checks that data can fit them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.data.factor import Factor
from betahat.formula.blueprint import Blueprint, Variable
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.formula.layout import Layout, shared_layout
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Name, children
from betahat.runtime.arrays import Array, Codes, Floats
from betahat.runtime.errors import DataError, FormulaError, counted


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """`(x | g)`: at each level of a grouping, an effect of each of some columns."""

    label: str
    grouping: Variable
    # The grouping's position among the blueprint's variables.
    group: int
    variables: tuple[Variable, ...]
    layout: Layout

    @property
    def levels(self) -> int:
        return len(self.grouping.levels or ())

    @property
    def width(self) -> int:
        return self.layout.width

    @cached_property
    def group_name(self) -> str:
        factors = children(parse_expression(self.grouping.label))
        return ":".join(node.name if isinstance(node, Name) else str(node) for node in factors)

    def codes(self, frame: Frame) -> Codes:
        """Each row's level; -1 for a new one."""
        factor = frame.predictors[self.group]
        assert isinstance(factor, Factor)
        return factor.codes

    def columns(self, frame: Frame) -> Floats:
        """A row for each column."""
        if not self.variables:
            return np.ones((1, frame.height))
        labels = [variable.label for variable in frame.blueprint.variables]
        places = [labels.index(variable.label) for variable in self.variables]
        shares = {k: self.variables[k].shares for k, at in enumerate(places) if at in frame.unseen}
        predictors = [frame.predictors[at] for at in places]
        return Design.averaging(self.layout, predictors, frame.height, shares).to_array().T


def random_terms(blueprint: Blueprint) -> list[RandomTerm]:
    """Those with the most levels come first, as in lme4. That order keeps the factor sparse."""
    terms = []
    for part in blueprint.parts:
        assert part.group is not None
        used = sorted({at for term in part.terms for at in term})
        variables = tuple(blueprint.variables[at] for at in used)
        own = tuple(tuple(map(used.index, term)) for term in part.terms)
        layout = shared_layout(tuple(variable.shape for variable in variables), own, part.intercept)
        grouping = blueprint.variables[part.group]
        terms.append(RandomTerm(part.label, grouping, part.group, variables, layout))
    return sorted(terms, key=lambda term: -term.levels)


def enclosing_levels(outer: Array, inner: Array, inner_term: RandomTerm) -> Array | None:
    """The outer level of each inner one, if the two groupings are nested."""
    enclosing = np.zeros(inner_term.levels, np.uint32)
    enclosing[inner] = outer
    return enclosing if np.array_equal(enclosing.take(inner), outer) else None


def require_estimable(terms: list[RandomTerm], rows: int, has_residual: bool) -> None:
    """With a residual variance, an effect for every row could not be told from it."""
    if not terms:
        raise FormulaError(
            "A mixed model needs at least one random term, such as (1 | group). "
            "Without one, use lm or glm."
        )
    for term in terms:
        effects = term.levels * term.width
        if not term.width:
            raise FormulaError(f"The random term {term.label} has no columns.")
        # A logical keeps both of its levels, even if one has no rows.
        if term.levels <= 2 and np.count_nonzero(term.grouping.shares) < 2:
            only = term.grouping.level_names[term.grouping.commonest]
            raise DataError(
                f"'{term.group_name}' has only one level ('{only}'), so "
                f"{term.label} has no variance to estimate."
            )
        if has_residual and term.levels >= rows:
            raise DataError(
                f"'{term.group_name}' has a level for every row, so {term.label} cannot be told "
                "from the residual. A grouping's levels must be fewer than rows."
            )
        if effects > rows - has_residual:
            raise DataError(
                f"{term.label} has {effects:,} random effects ({term.width} at each of "
                f"{counted(term.levels, 'level')}) for only {counted(rows, 'row')}, so its "
                "variances cannot be estimated. Use fewer random slopes."
            )


def fixed_part(blueprint: Blueprint, keep_slopes: bool) -> Blueprint:
    """Without the random terms, and without the variables that only they use, or only group by."""
    slopes = [term for part in blueprint.parts for term in part.terms if keep_slopes]
    used = sorted({at for term in (*blueprint.terms, *slopes) for at in term})
    terms = tuple(tuple(map(used.index, term)) for term in blueprint.terms)
    variables = tuple(blueprint.variables[at] for at in used)
    return replace(blueprint, variables=variables, terms=terms, parts=())
