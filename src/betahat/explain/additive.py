"""Exact Shapley values of a sum of terms that each read a few columns.

The worth of a set of columns is the partial dependence on them. Its Möbius transform, the Harsanyi
dividend, is zero for a set that no term reads whole, and a column's Shapley value is an equal share
of the dividend of each set that holds it (Harsanyi 1963). All of it comes from predictions.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from typing import TypeAlias

import numpy as np

from betahat.core.fit import Fit
from betahat.core.marginals import REFERENCE_ROWS
from betahat.core.term_means import MOST_INTERACTING, link_terms
from betahat.data.factor import Column, Factor
from betahat.data.table import Table
from betahat.explain.background import Attribution, Background, Predictor, predictor, rows_like
from betahat.formula.blueprint import Blueprint
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.threads import check_cancelled, row_ranges

Names: TypeAlias = tuple[str, ...]

# Columns that interact are averaged over as many rows as so many predictions allow, when a column
# that enters through a curve is counted as having so many values.
_PREDICTIONS, _CURVE_VALUES, _LEAST_ROWS = 2_000_000, 2_000, 100
_BLOCK_VALUES = 4_000_000


def linear_shapley(fit: Fit, table: Table, background: Background) -> Attribution | None:
    """Of the link of a fit that `has_linear_predictor`."""
    blueprint = fit.blueprint
    terms = [
        tuple(dict.fromkeys(name for variable in term for name in variable.columns))
        for term in link_terms(blueprint)
    ]
    if max(map(len, terms), default=0) > MOST_INTERACTING:
        return None
    predict = predictor(fit, link=fit.spec.capabilities.link)
    found = additive_shapley(
        predict, table, background, blueprint.columns, terms, _linear_columns(blueprint)
    )
    # Where the model cannot predict some mixtures of rows, the terms cannot be told apart.
    size = np.abs(found.values).sum(axis=1) + np.abs(found.base)
    gaps = np.abs(found.values.sum(axis=1) + found.base - predict(table))
    return None if (gaps > 1e-6 * size).any() else found


def _linear_columns(blueprint: Blueprint) -> set[str]:
    """The numbers that enter only as they are, so that the link is a straight line in each."""
    smoothed = {at for part in blueprint.parts if part.kind == "smooth" for at in part.variables}
    curved = [
        variable
        for at, variable in enumerate(blueprint.variables)
        if at in smoothed or variable.is_factor or variable.state is not None
    ]
    return set(blueprint.columns).difference(*(v.columns for v in [*curved, *blueprint.offsets]))


def additive_shapley(
    predict: Predictor,
    table: Table,
    background: Background,
    names: Sequence[str],
    terms: Sequence[Names],
    linear: Collection[str] = (),
) -> Attribution:
    """`terms` holds the columns that each reads. `predict` is straight in the `linear` ones."""
    said = predict(table)
    position = {name: at for at, name in enumerate(names)}
    values = np.zeros((len(names), *said.shape))
    if np.isnan(said[:, 0]).all():
        return Attribution(values.transpose(1, 0, 2), np.full(said.shape[1], np.nan))
    # The columns that are not varied come from the row that rounds least.
    anchor = int(np.nanargmin(np.abs(said[:, 0])))
    model, lines = _Additive(predict, table, anchor, background, linear, said[anchor]), []
    for group in _connected(terms):
        if len(sets := _subsets(group)) == 1 and sets[0][0] in linear:
            lines.append(sets[0][0])
            continue
        for columns, dividend in model.dividends(sets):
            for name in columns:
                values[position[name]] += dividend / len(columns)
    for name, centre, slope in model.slopes(lines):
        np.multiply.outer(
            np.asarray(table.column(name)) - centre, slope, out=values[position[name]]
        )
    return Attribution(values.transpose(1, 0, 2), said[anchor] - values[:, anchor].sum(axis=0))


def _connected(terms: Sequence[Names]) -> list[list[Names]]:
    """The terms in groups that share no column."""
    group_of: dict[str, list[Names]] = {}
    for term in terms:
        met = {id(group_of[name]): group_of[name] for name in term if name in group_of}
        group = [*(other for each in met.values() for other in each), term]
        group_of |= {name: group for other in group for name in other}
    return list({id(group): group for group in group_of.values()}.values())


def _subsets(terms: Sequence[Names]) -> list[Names]:
    """Every set of columns that some term reads whole, the smaller first."""
    found = {
        subset
        for term in terms
        for size in range(len(term))
        for subset in combinations(sorted(term), size + 1)
    }
    return sorted(found, key=lambda subset: (len(subset), subset))


class _Additive:
    """Varies one group of columns at a time. The others stay as in the anchor row."""

    def __init__(
        self,
        predict: Predictor,
        table: Table,
        anchor: int,
        background: Background,
        linear: Collection[str],
        at_anchor: Floats,
    ) -> None:
        self.predict, self.table, self.anchor, self.at_anchor = predict, table, anchor, at_anchor
        self.background, self.linear = background, linear
        self.block_rows = max(_BLOCK_VALUES // len(table.names), 1)

    def _centre_and_step(self, name: str) -> tuple[float, float]:
        columns, weights = self.background.sample([name], REFERENCE_ROWS)
        column = np.asarray(columns[name])
        return float(weights @ column), float(np.abs(column).max()) or 1.0

    def slopes(self, names: Sequence[str]) -> Iterator[tuple[str, float, Floats]]:
        """The mean and slope of columns that enter alone, from a row for each."""
        for start, stop in row_ranges(len(names), self.block_rows) if names else ():
            some = names[start:stop]
            centres, steps = np.array([self._centre_and_step(name) for name in some]).T
            held = np.array([np.asarray(self.table.column(name))[self.anchor] for name in some])
            moved = dict(zip(some, held[:, None] + np.diag(steps), strict=True))
            rises = self.predict(rows_like(self.table, self.anchor, moved)) - self.at_anchor
            yield from zip(some, centres, rises / steps[:, None], strict=True)

    def dividends(self, sets: Sequence[Names]) -> Iterator[tuple[Names, Floats]]:
        """For each row of the table, the dividend of each set of one group."""
        names = [columns[0] for columns in sets if len(columns) == 1]
        others, weights = self.background.sample(names, self._affordable_rows(names, sets))
        found: dict[Names, Floats] = {(): self._dependence({}, (), others, weights)}
        for columns in sets:
            own = {name: self.table.column(name) for name in columns}
            straight = tuple(name for name in columns if name in self.linear)
            rest = {name: column for name, column in others.items() if name not in own}
            smaller = (
                found[s] for size in range(len(columns)) for s in combinations(columns, size)
            )
            found[columns] = self._dependence(own, straight, rest, weights) - sum(smaller)
            yield columns, found[columns]

    def _affordable_rows(self, names: Sequence[str], sets: Sequence[Names]) -> int:
        """It ignores the rows to explain, so that each is explained alike in any table."""
        if len(names) == 1:
            return REFERENCE_ROWS
        sizes = dict.fromkeys(names, 2)
        for name in set(names).difference(self.linear):
            column = self.background.sample([name], REFERENCE_ROWS)[0][name]
            sizes[name] = min(len(_distinct([column], len(column))[0]), _CURVE_VALUES)
        partial = (columns for columns in sets if len(columns) < len(names))
        cost = sum(math.prod(sizes[name] for name in columns) for columns in partial)
        return min(max(_PREDICTIONS // cost, _LEAST_ROWS), REFERENCE_ROWS)

    def _dependence(
        self, own: dict[str, Column], straight: Names, rest: Mapping[str, Column], weights: Floats
    ) -> Floats:
        """For each row's `own` values, the mean prediction over the rows of the `rest`."""
        if straight:
            name, (centre, step) = straight[0], self._centre_and_step(straight[0])
            low, high = (
                self._dependence(own | {name: np.array([at])}, straight[1:], rest, weights)
                for at in (centre, centre + step)
            )
            return low + (high - low) * ((np.asarray(own[name]) - centre) / step)[:, None]
        # A column of one value holds for every row.
        height = max(map(len, own.values()), default=1)
        points, point_of = _distinct([c for c in own.values() if len(c) == height], height)
        rows, row_of = _distinct(list(rest.values()), len(weights))
        shares, means = np.bincount(row_of, weights).astype(np.float64), []
        for start, stop in row_ranges(len(points), self.block_rows // len(rows)):
            check_cancelled()
            at, against = points[start:stop].repeat(len(rows)), np.tile(rows, stop - start)
            columns = {name: column[at % len(column)] for name, column in own.items()}
            columns |= {name: column[against] for name, column in rest.items()}
            said = self.predict(rows_like(self.table, self.anchor, columns))
            means.append(_mean_of_known(said.reshape(stop - start, len(rows), -1), shares))
        return np.concatenate(means)[point_of]


def _distinct(columns: Sequence[Column], height: int) -> tuple[Ints, Ints]:
    """One row for each combination of values, and each row's combination."""
    first, keys = np.zeros(1, dtype=np.int64), np.zeros(height, dtype=np.int64)
    for column in columns:
        values = column.codes if isinstance(column, Factor) else column
        if len(first) > 1:
            values = keys * height + np.unique(values, return_inverse=True)[1]
        _, first, keys = np.unique(values, return_index=True, return_inverse=True)
        if len(first) == height:
            break
    return first, keys


def _mean_of_known(said: Floats, shares: Floats) -> Floats:
    """Mixing rows can leave a transform's domain, as in `log(a - b)`. Such rows are passed over."""
    known = ~np.isnan(said)
    return (shares @ np.where(known, said, 0)) / np.maximum(shares @ known, 1e-300)
