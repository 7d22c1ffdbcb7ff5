"""The models within a formula, and the moves between them that respect marginality."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, combinations
from typing import TypeAlias

import numpy as np

from betahat.formula.frame import Frame
from betahat.runtime.arrays import Bools

# Positions among the formula's terms, in the order in which they joined.
Subset: TypeAlias = tuple[int, ...]


class Scope:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.blueprint = frame, frame.blueprint
        self.layout = frame.blueprint.layout
        terms = self.blueprint.terms
        self.everything: Subset = tuple(range(len(terms)))
        positions = {term: at for at, term in enumerate(terms)}
        # For each term, the others that it contains.
        self.margins = [_margins(term, positions) for term in terms]

    def droppable(self, subset: Subset) -> list[int]:
        needed = set().union(*(self.margins[term] for term in subset))
        return [term for term in self.in_order(subset) if term not in needed]

    def addable(self, subset: Subset) -> list[int]:
        present = set(subset)
        return [t for t in self.everything if t not in present and self.margins[t] <= present]

    def in_order(self, subset: Subset) -> list[int]:
        """As a formula orders them: main effects first."""
        return sorted(subset, key=lambda term: len(self.blueprint.terms[term]))

    def with_margins(self, terms: set[int]) -> Subset:
        return tuple(sorted(terms.union(*(self.margins[term] for term in terms))))

    def column_marks(self, subsets: Sequence[Subset]) -> Bools:
        """For each subset, which columns of the whole formula's model matrix belong to it."""
        # The intercept's place is the last.
        present = np.zeros((len(subsets), len(self.everything) + 1), dtype=np.bool_)
        models = np.arange(len(subsets)).repeat([len(subset) for subset in subsets])
        present[models, np.fromiter(chain.from_iterable(subsets), np.int64)] = present[:, -1] = True
        return present[:, self.layout.assign - 1]

    @property
    def has_fixed_columns(self) -> bool:
        """Whether a term has the same columns in every model that can hold it.

        A factor's coding can depend on a term that is not its margin, as it does with no intercept.
        """
        variables, terms = self.blueprint.variables, self.blueprint.terms
        if not self.blueprint.intercept and any(variable.is_factor for variable in variables):
            return False
        known = {(), *terms}
        rests = (
            tuple(i for i in t if i != at) for t in terms for at in t if variables[at].is_factor
        )
        return all(r in known or sum(set(r) <= set(term) for term in terms) == 1 for r in rests)

    def frame_of(self, subset: Subset) -> Frame:
        """The same rows, under the blueprint of a formula with just these terms."""
        terms = [self.blueprint.terms[term] for term in self.in_order(subset)]
        used = {old: new for new, old in enumerate(dict.fromkeys(i for t in terms for i in t))}
        blueprint = replace(
            self.blueprint,
            variables=tuple(self.blueprint.variables[index] for index in used),
            terms=tuple(tuple(sorted(used[index] for index in term)) for term in terms),
        )
        predictors = tuple(self.frame.predictors[index] for index in used)
        return replace(self.frame, blueprint=blueprint, predictors=predictors)


def _margins(term: tuple[int, ...], positions: dict[tuple[int, ...], int]) -> set[int]:
    if 2 ** len(term) > len(positions):
        return {at for other, at in positions.items() if set(other) < set(term)}
    parts = (part for size in range(1, len(term)) for part in combinations(term, size))
    return {positions[part] for part in parts if part in positions}
