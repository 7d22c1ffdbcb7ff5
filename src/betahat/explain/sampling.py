"""Shapley values of any model, from random orders of its columns (Štrumbelj and Kononenko 2014).

A background row turns into the row to explain one column at a time, and each column is credited
with the change. Every order is also taken backwards, which makes the values exact, for those
background rows, where no more than two columns interact (Mitchell et al. 2022).
"""

from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from betahat.core.marginals import systematic_sample
from betahat.data.factor import Column, Factor, as_factor, is_missing
from betahat.data.table import Table
from betahat.explain.background import Attribution, Background, Predictor, rows_like
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.executor import run_each
from betahat.runtime.seeds import generator
from betahat.runtime.threads import row_ranges

# So few columns are taken in every order.
_FEW_COLUMNS = 3
# The background rows are chosen from so many times their number.
_CANDIDATES = 20
_BLOCK_VALUES = 1_000_000


class _Walks(NamedTuple):
    """From each background row to each row of the table, in a few orders each."""

    predict: Predictor
    table: Table
    # The table's rows and then the background's.
    columns: dict[str, Column]
    weights: Floats
    # By background row and order, each column's place in that order.
    ranks: Ints


def sampled_shapley(
    predict: Predictor,
    table: Table,
    background: Background,
    names: Sequence[str],
    samples: int,
    seed: int,
) -> Attribution:
    """It takes about `2 * samples * len(names)` predictions for each row."""
    others, weights, base = _representatives(predict, table, background, names, samples)
    ranks = _ranks(len(names), len(weights), samples // len(weights), seed)
    columns = {name: _joined(table.column(name), others[name]) for name in names}
    values = np.zeros((table.height, len(names), len(base)))

    def add(credited: tuple[Ints, Floats]) -> None:
        values[credited[0]] += credited[1]

    count = table.height * len(weights) * ranks.shape[1]
    blocks = row_ranges(count, _BLOCK_VALUES // (len(names) + 1) ** 2)
    run_each(_credits, _Walks(predict, table, columns, weights, ranks), blocks, add, "Explaining")
    return Attribution(values, base)


def _credits(walks: _Walks, bounds: tuple[int, int]) -> tuple[Ints, Floats]:
    """The rows that some of the walks lead to, and their part in those rows' values."""
    predict, table, columns, weights, ranks = walks
    orders, steps = ranks.shape[1], np.arange(len(columns) + 1)
    row, other, order = np.unravel_index(np.arange(*bounds), (table.height, *ranks.shape[:2]))
    places = ranks[other, order, :, None]
    ends = row[:, None], table.height + other[:, None]
    mixed = {
        name: column[np.where(places[:, at] < steps, *ends).ravel()]
        for at, (name, column) in enumerate(columns.items())
    }
    said = predict(rows_like(table, 0, mixed)).reshape(len(row), len(steps), -1)
    changes = np.take_along_axis(np.diff(_carried(said), axis=1), places, 1)
    firsts = np.flatnonzero(np.diff(row, prepend=-1))
    return row[firsts], np.add.reduceat(changes * (weights[other] / orders)[:, None, None], firsts)


def _representatives(
    predict: Predictor, table: Table, background: Background, names: Sequence[str], count: int
) -> tuple[dict[str, Column], Floats, Floats]:
    """Background rows spread evenly over the predictions, their weights, and their mean one."""
    columns, weights = background.sample(names, _CANDIDATES * count)
    said = predict(rows_like(table, 0, columns))
    rows = np.flatnonzero(~np.isnan(said[:, 0]))
    if not len(rows):
        raise DataError("No background row can be predicted. Pass some that can as background=.")
    if len(rows) > count:
        rows = rows[np.lexsort([said[rows].max(axis=1), said[rows].argmax(axis=1)])]
        rows, weights = rows[systematic_sample(weights[rows], count)], np.ones(len(weights))
    weights = weights[rows] / weights[rows].sum()
    return {name: column[rows] for name, column in columns.items()}, weights, weights @ said[rows]


def _ranks(columns: int, rows: int, pairs: int, seed: int) -> Ints:
    if columns <= _FEW_COLUMNS:
        return np.tile(list(permutations(range(columns))), (rows, 1, 1))
    ranks = generator(seed, "orders").permuted(np.tile(range(columns), (rows, pairs, 1)), axis=2)
    return np.hstack([ranks, columns - 1 - ranks])


def _carried(said: Floats) -> Floats:
    """A mixed row that has no prediction, as outside a transform's domain, keeps the last one."""
    steps = np.where(np.isnan(said[:, :, :1]), 0, np.arange(said.shape[1])[:, None])
    return np.take_along_axis(said, np.maximum.accumulate(steps, axis=1), 1)


def _joined(first: Column, second: Column) -> Column:
    """One column after the other. Levels are matched by name."""
    if isinstance(first, Factor) and not isinstance(second, Factor) and is_missing(first).all():
        first = np.full(len(first), np.nan)
    if not isinstance(first, Factor) and not isinstance(second, Factor):
        return np.concatenate([first, second])
    factors = as_factor(second), as_factor(first)
    levels = {name: level for f in factors for name, level in zip(f.names, f.levels, strict=True)}
    codes = [factor.with_levels(tuple(levels.values())).codes for factor in reversed(factors)]
    return Factor(np.concatenate(codes), tuple(levels.values()), factors[0].ordered)
