"""The reference grid of Lenth (2016, "Least-squares means: the R package lsmeans")."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from betahat.core.fit import Fit
from betahat.data.factor import Column, Factor
from betahat.data.table import Data, Table, as_table
from betahat.formula.frame import Frame, replay_variable
from betahat.formula.new_levels import Rule, applying
from betahat.inference.delegation import final_model
from betahat.inference.marginal.averages import Averager, Averages
from betahat.inference.marginal.grid import Axis, ModelColumns, crossed
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError, listing

_MOST_GRID_ROWS = 5_000_000
_NEW_GROUP = "a group that training did not see"


class ReferenceGrid:
    """Every combination of the values that the columns take in marginal means."""

    def __init__(self, averager: Averager, data: Data, at: Mapping[str, Any] | None) -> None:
        self.averager, fit = averager, averager.fit
        self.has_rows = data is not None or fit.training.frame is not None
        rows = fit.training_frame(data).counted().used_table if self.has_rows else None
        if rows is not None and not rows.height:
            raise DataError("The data have no complete rows.")
        self.columns = ModelColumns(fit, rows)
        self._axes = self.columns.given(at)
        self._given = frozenset(name for name, axis in self._axes.items() if len(axis) == 1)
        self._terms = _columns_by_term(final_model(fit))

    def axis(self, column: str) -> Axis:
        if column not in self._axes:
            self._axes[column] = self._usual_axis(column)
        return self._axes[column]

    def _usual_axis(self, column: str) -> Axis:
        """A new group has no random effect, and the average of the absorbed effects."""
        if column in self.columns.groupings:
            return Axis.of(column, Factor(np.zeros(1, np.int32), (_NEW_GROUP,)))
        if (levels := self.columns.levels(column)) is not None:
            return levels
        values = self.columns.observed(column)
        ends = np.unique([values.min(), values.max()])
        # As in emmeans, a predictor with two values is a factor.
        is_factor = column in self.columns.predictors and np.isin(values, ends).all()
        return Axis.of(column, ends if is_factor else values.mean(keepdims=True))

    def means(self, shown: Sequence[str], only_differences: bool = False) -> Averages:
        """At each cell of these columns. If `only_differences` count, the rows may be lacking."""
        for name in set(shown).intersection(self.columns.groupings):
            raise OptionError(f"'{name}' only groups the rows of this model, so it has no means.")
        names, fit = self.columns.names, self.averager.fit
        skips = only_differences and not self.has_rows and not fit.blueprint.parts
        if skips := skips and final_model(fit) is fit:
            needed = {name for term in self._terms if term.intersection(shown) for name in term}
            names = tuple(name for name in names if name in needed)
        others = [self.axis(name) for name in names if name not in shown]
        cells = crossed([self.axis(name) for name in shown])
        count = len(cells[0]) if cells else 1
        positions, weights = self._averaging_rows(others, count)
        groups = np.arange(count).repeat(len(weights))
        values: dict[str, Column] = {axis.column: axis.values[groups] for axis in cells}
        values |= {a.column: a.values[np.tile(positions[a.column], count)] for a in others}
        table = as_table({" ": groups}).with_columns(values)
        with applying(Rule("average", is_explicit=True)):
            if skips:
                frame = _frame_of_some_columns(fit, table)
                return self.averager.sums_of_frame(frame, groups, np.tile(weights, count))
            return self.averager.sums(table, groups, np.tile(weights, count))

    def _averaging_rows(self, axes: Sequence[Axis], cells: int) -> tuple[dict[str, Any], Floats]:
        """Positions along the axes, and weights, that give the mean over their combinations."""
        sizes = {axis.column: len(axis) for axis in axes}
        varying = frozenset(name for name, size in sizes.items() if size > 1)
        is_sum_of_terms = self.averager.inference is not None and self.averager.scale == "link"
        # A step of a pipeline may have mixed the columns.
        if is_sum_of_terms and frozenset().union(*self._terms) <= set(self.columns.names):
            multiples = _inclusion_exclusion(term & varying for term in self._terms)
        else:
            multiples = {varying: 1}
        heights = {subset: prod(sizes[name] for name in subset) for subset in multiples}
        if (height := cells * sum(heights.values())) > _MOST_GRID_ROWS:
            raise DataError(
                f"The grid of levels has {height:,} rows, past the limit of {_MOST_GRID_ROWS:,}. "
                "Hold some factors at one level with at=, or use average_predictions."
            )
        positions: dict[str, list[Any]] = {name: [] for name in sizes}
        for subset, height in heights.items():
            stride = 1
            for name, size in sizes.items():
                size = size if name in subset else 1
                positions[name].append(np.arange(height) // stride % size)
                stride *= size
        shares = [multiples[subset] / height for subset, height in heights.items()]
        joined = {name: np.concatenate(parts) for name, parts in positions.items()}
        return joined, np.repeat(shares, list(heights.values()))

    def notes(self, shown: Sequence[str]) -> list[str]:
        hidden = (n for n in self.columns.names if n not in (*shown, *self.columns.groupings))
        axes = [self.axis(name) for name in hidden]
        averaged = [axis.labels.name for axis in axes if len(axis) > 1]
        held = [f"{axis.column} = {axis.short_texts[0]}" for axis in axes if len(axis) == 1]
        notes = [
            averaged and f"Averaged over the levels of: {listing(averaged)}.",
            held and f"At {listing(held)}.",
            self.interaction_note(shown),
        ]
        return [note for note in notes if note]

    def interaction_note(self, shown: Sequence[str]) -> str | None:
        joint = (term for term in self._terms if term.intersection(shown))
        partners = {name for term in joint for name in term}.difference(shown, self._given)
        if not partners:
            return None
        return (
            f"The effect of {':'.join(shown)} depends on {listing(sorted(partners))}, and these "
            "means average over that interaction. To see it, use marginal_means with by= or at=."
        )


def _columns_by_term(fit: Fit) -> list[frozenset[str]]:
    """The linear predictor of a new group is a sum of functions of these sets of columns."""
    blueprint = fit.blueprint
    terms = [*blueprint.terms, *(p.variables for p in blueprint.parts if p.kind == "smooth")]
    terms += [term for p in blueprint.parts if p.kind == "endogenous" for term in p.terms]
    variables = [[blueprint.variables[at] for at in term] for term in terms]
    variables += [[offset] for offset in blueprint.offsets]
    return [frozenset(name for v in term for name in v.columns) for term in variables]


def _inclusion_exclusion(terms: Iterable[frozenset[str]]) -> dict[frozenset[str], int]:
    """A sum of terms has the same mean over a whole grid as this sum of its means over small ones.

    In each small grid some factors vary, and the others keep their first level. So the work does
    not grow with the product of all the factors' sizes.
    """

    def subsets(whole: frozenset[str]) -> list[frozenset[str]]:
        sizes = range(len(whole) + 1)
        return [frozenset(part) for size in sizes for part in combinations(sorted(whole), size)]

    closure = dict.fromkeys(part for term in (frozenset[str](), *terms) for part in subsets(term))
    multiples: Counter[frozenset[str]] = Counter()
    for whole in closure:
        for part in subsets(whole):
            multiples[part] += (-1) ** (len(whole) - len(part))
    return {part: multiple for part, multiple in multiples.items() if multiple}


def _frame_of_some_columns(fit: Fit, table: Table) -> Frame:
    """Variables whose columns are absent are zero, or at their first level."""
    predictors: list[Column] = []
    for variable in fit.blueprint.variables:
        if all(name in table for name in variable.columns):
            predictors.append(replay_variable(variable, table))
        elif variable.levels is not None:
            predictors.append(Factor(np.zeros(table.height, np.int32), variable.levels))
        else:
            predictors.append(np.zeros((table.height, len(variable.suffixes))))
    return Frame(fit.blueprint, table, tuple(predictors))
