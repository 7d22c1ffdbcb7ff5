"""Imputation by chained equations (van Buuren 2007), under models that follow the formula.

Each column with gaps is drawn in turn from the others, the response included. As the analysis must
not be richer than the imputation (Meng 1994), a column is taken on the formula's scale, and the
formula's interactions and groupings are among its predictors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from betahat.data.factor import Column, Factor, is_missing
from betahat.data.table import Table
from betahat.formula.blueprint import Blueprint
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, counted
from betahat.runtime.threads import check_cancelled
from betahat.workflow.multiple_imputation.draws import drawn_levels, drawn_numbers
from betahat.workflow.multiple_imputation.encoded import (
    EncodedColumn,
    encode,
    read_as_levels,
    standardised,
)

# A factor has an indicator for each level if they have so many rows each, within these bounds.
_ROWS_PER_LEVEL, _FEW_LEVELS, _MOST_LEVELS = 10, 12, 50
# Interactions join a column's model while it has so many rows for each predictor.
_ROWS_PER_PREDICTOR = 5


@dataclass(frozen=True, eq=False)
class ChainedEquations:
    table: Table
    # The rows that are filled. Others lack what cannot be imputed.
    rows: Ints
    # The response of a survival or binomial model is not imputed, and has the name "".
    encoded: dict[str, EncodedColumn]
    # The codes of the factors with too many levels for indicators.
    groupings: list[Ints]
    response: str
    interactions: list[tuple[str, ...]]

    @classmethod
    def of(cls, frame: Frame, table: Table, auxiliary: Sequence[str]) -> Self:
        """`frame` has the formula's variables on the rows that have a response."""
        blueprint, response = frame.blueprint, frame.blueprint.response
        assert response is not None
        variables = [*blueprint.variables, *blueprint.offsets]
        is_plain = (
            blueprint.response_kind not in ("survival", "trials") and not response.columns[1:]
        )
        variables += [response] * is_plain
        names = dict.fromkeys([*(name for v in variables for name in v.columns), *auxiliary])
        readers = {name: [v for v in variables if name in v.columns] for name in names}
        columns = {name: read_as_levels(table, name, readers[name]) for name in names}
        most = np.clip(table.height // _ROWS_PER_LEVEL, _FEW_LEVELS, _MOST_LEVELS)
        many = {
            name: column
            for name, column in columns.items()
            if isinstance(column, Factor) and np.count_nonzero(column.counts) > most
        }
        usable = ~np.all([is_missing(column) for column in columns.values()], axis=0)
        if not is_plain:
            usable = np.isin(np.arange(table.height), frame.rows)
        for name in many.keys() & {name for name in names if readers[name]}:
            usable &= ~is_missing(many[name])
        rows = np.flatnonzero(usable)
        encoded = {
            name: encode(name, column[rows], readers[name], table.take(rows))
            for name, column in columns.items()
            if name not in many
        }
        if not is_plain:
            outcome = _outcome(frame)[:, frame.rows.searchsorted(rows)]
            encoded[""] = EncodedColumn(
                standardised(outcome, outcome), rows[:0], np.arange(len(rows))
            )
        groupings = [column.codes[rows].astype(np.int64) + 1 for column in many.values()]
        name = response.columns[0] if is_plain else ""
        interactions = _interactions(blueprint, encoded)
        if blueprint.response_kind == "survival":
            # Each column multiplies the cumulative hazard.
            interactions += [("", other) for other in encoded if other]
        return cls(table, rows, encoded, groupings, name, interactions)

    @property
    def gaps(self) -> dict[str, int]:
        """How many values of each incomplete column are imputed."""
        return {name: len(own.gaps) for name, own in self.encoded.items() if len(own.gaps)}

    def completed(self, iterations: int, stream: np.random.Generator) -> Table:
        """The table with one draw in each gap."""
        current = {name: own.values.copy() for name, own in self.encoded.items()}
        incomplete = {name: self.encoded[name] for name in self.gaps}
        for name, own in incomplete.items():
            current[name][:, own.gaps] = own.values[:, stream.choice(own.seen, len(own.gaps))]
        logits: dict[str, Floats] = {}
        drawn: dict[str, tuple[Ints, Floats | None]] = {}
        # With one incomplete column, each pass is independent of the last.
        for _ in range(iterations if len(incomplete) > 1 else 1):
            for name, own in incomplete.items():
                check_cancelled()
                donors, numbers = self._draw(name, current, logits, stream)
                current[name][:, own.gaps], numbers = own.accept(donors, numbers)
                drawn[name] = donors, numbers
        return self.table.with_columns({name: self._filled(name, *drawn[name]) for name in drawn})

    def _draw(
        self,
        name: str,
        current: dict[str, Floats],
        logits: dict[str, Floats],
        stream: np.random.Generator,
    ) -> tuple[Ints, Floats | None]:
        """For each gap, a row to copy; and for numbers a new value too."""
        # The columns that it interacts with come first, as its spread varies with them too.
        partners = {other for term in self.interactions if name in term for other in term}
        partners -= {name, ""}
        current = {
            other: current[other]
            for other in sorted(current, key=partners.__contains__, reverse=True)
        }
        own, predictors = self.encoded[name], self._predictors(name, current)
        known, wanted = predictors.take(own.seen, 1), predictors.take(own.gaps, 1)
        if own.codes is not None:
            start = logits.setdefault(name, np.zeros((own.codes.max() + 1, len(known))))
            examples = np.empty(len(start), dtype=np.int64)
            examples[own.codes] = own.seen
            return examples[drawn_levels(known, own.codes, wanted, start, stream)], None
        if len(own.seen) <= len(known) + 1:
            raise DataError(
                f"'{name}' has {counted(len(own.seen), 'value')}, too few to impute it from "
                f"{counted(len(known) - 1, 'predictor')}. Leave it out, or some of the others."
            )
        scaling = 1 + sum(len(current[other]) for other in partners)
        numbers, donors = drawn_numbers(known, own.values[0, own.seen], wanted, scaling, stream)
        return own.seen[donors], numbers

    def _predictors(self, name: str, current: dict[str, Floats]) -> Floats:
        own, ones = self.encoded[name], np.ones((1, len(self.rows)))
        parts = [ones, *(values for other, values in current.items() if other != name)]
        room = len(own.seen) // _ROWS_PER_PREDICTOR - sum(map(len, parts))
        # An interaction with this column shows as one with the response (Tilling et al. 2016).
        swapped = (tuple(self.response if n == name else n for n in t) for t in self.interactions)
        for term in (t for t in swapped if name not in t and len(set(t)) == len(t)):
            product = ones
            for other in term:
                product = (product[:, None] * current[other]).reshape(-1, len(self.rows))
            if len(product) <= room:
                parts, room = [*parts, product], room - len(product)
        for groups in self.groupings:
            parts.append(_group_effects(current[name], np.concatenate(parts), groups, own.seen))
        return np.concatenate(parts)

    def _filled(self, name: str, donors: Ints, numbers: Floats | None) -> Column:
        gaps, sources = self.rows[self.encoded[name].gaps], np.arange(self.table.height)
        sources[gaps] = self.rows[donors]
        filled = self.table.column(name)[sources]
        if numbers is not None and not isinstance(filled, Factor):
            filled[gaps] = np.where(np.isnan(numbers), filled[gaps], numbers)
        return filled


def _outcome(frame: Frame) -> Floats:
    """A censored time is its status and its cumulative hazard (White and Royston 2009)."""
    if frame.blueprint.response_kind != "survival":
        return frame.means()[0][None]
    times, status = frame.y[:, -2], frame.y[:, -1]
    _, places, counts = np.unique(times, return_inverse=True, return_counts=True)
    hazards = np.bincount(places, status) / counts[::-1].cumsum()[::-1]
    return np.array([status, hazards.cumsum()[places]])


def _interactions(blueprint: Blueprint, encoded: dict[str, EncodedColumn]) -> list[tuple[str, ...]]:
    terms = (
        tuple(dict.fromkeys(name for at in term for name in blueprint.variables[at].columns))
        for term in blueprint.terms
    )
    return [term for term in dict.fromkeys(terms) if len(term) > 1 and set(term) <= encoded.keys()]


def _group_effects(values: Floats, predictors: Floats, groups: Ints, seen: Ints) -> Floats:
    """For each row, its group's random intercept as the other seen rows give it.

    They are means of the residuals from the slopes within groups, shrunk by the number of rows.
    """
    is_seen = np.zeros(len(groups))
    is_seen[seen] = 1

    def totals(lines: Floats) -> Floats:
        return np.array([np.bincount(groups, line * is_seen)[groups] for line in lines])

    sizes = totals(is_seen[None])[0]
    within = (predictors - totals(predictors) / np.maximum(sizes, 1)) * is_seen
    # The ridge gives no slope to a predictor that is constant within groups.
    slopes = np.linalg.solve(within @ within.T + 1e-4 * np.eye(len(within)), within @ values.T)
    residuals = values - slopes.T @ predictors
    residuals = standardised(residuals, residuals[:, seen])
    sums, others = totals(residuals) - residuals * is_seen, sizes - is_seen
    # The correlation between two rows of one group.
    alike = np.clip((residuals * sums) @ is_seen / max(others @ is_seen, 1), 0.05, 0.999)[:, None]
    return sums / (others + (1 - alike) / alike)
