"""Dealing rows into folds. Every loop that holds rows out gets them here, however deeply nested.

That is what carries a table's groups and time order into inner loops.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from betahat.data.factor import Column, Factor, as_factor
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Bools, Codes, Ints
from betahat.runtime.errors import DataError, counted
from betahat.runtime.records import Range
from betahat.runtime.seeds import generator

# A count, "loo" for leave-one-out, or the name of a column that assigns each row its fold.
FoldsOption: TypeAlias = Annotated[int, Range(at_least=2)] | str


class Split(NamedTuple):
    repeat: int
    fold: int


@dataclass(frozen=True, eq=False)
class Folds:
    # Each row's fold, from 0; one line per repeat.
    assignment: Codes
    count: int
    # If so, a fold is predicted from the folds before it alone, and fold 0 is never predicted.
    in_time_order: bool = False

    @cached_property
    def splits(self) -> list[Split]:
        folds = range(self.in_time_order, self.count)
        return [Split(repeat, fold) for repeat in range(len(self.assignment)) for fold in folds]

    def test(self, split: Split) -> Ints:
        return np.flatnonzero(self.assignment[split.repeat] == split.fold)

    def train(self, split: Split) -> Ints:
        folds = self.assignment[split.repeat]
        return np.flatnonzero(folds < split.fold if self.in_time_order else folds != split.fold)


def fold_column(folds: FoldsOption) -> list[str]:
    """The column that this option names, if any, for `Table.with_roles(reserved=...)`."""
    return [folds] if isinstance(folds, str) and folds != "loo" else []


def frame_folds(frame: Frame, folds: FoldsOption, *, repeats: int = 1, seed: int = 0) -> Folds:
    """Folds over a frame's rows, stratified if its response is a factor."""
    table = frame.table if frame.kept is None else frame.table.take(frame.kept, resampled=False)
    strata = frame.response if isinstance(frame.response, Factor) else None
    return make_folds(table, folds, strata=strata, repeats=repeats, seed=seed)


def make_folds(
    table: Table,
    folds: FoldsOption,
    *,
    strata: Factor | None = None,
    repeats: int = 1,
    seed: int = 0,
) -> Folds:
    """Folds over all of a table's rows, keeping its groups together and its time in order."""
    for name in fold_column(folds):
        given = role_codes(table, name, "folds")
        if given.max() == 0:
            raise DataError(f"'{name}' puts every row in the same fold.")
        return Folds(given[None], int(given.max()) + 1, table.time is not None)
    if table.time is not None:
        return _time_folds(role_codes(table, table.time, "time"), folds)
    units = None if table.groups is None else role_codes(table, table.groups, "groups")
    available = table.height if units is None else int(units.max()) + 1
    count = available if isinstance(folds, str) else folds
    if not 2 <= count <= available:
        have = counted(available, "row" if units is None else "group")
        raise DataError(f"Cannot make {max(count, 2):,} folds from {have}. Ask for fewer folds.")
    if count == available:
        return Folds((np.arange(count, dtype=np.int32) if units is None else units)[None], count)
    streams = [generator(seed, "folds", repeat) for repeat in range(repeats)]
    dealt = [_deal(table.height, units, strata, count, stream) for stream in streams]
    return Folds(np.array(dealt, dtype=np.int32), count)


def holdout(table: Table, share: float, *, strata: Column | None = None, seed: int = 0) -> Bools:
    """Mark about `share` of the rows: whole groups, or the latest, if the table has such roles."""
    if table.time is not None:
        moments = role_codes(table, table.time, "time")
        first_held = np.sort(moments)[min(round((1 - share) * table.height), table.height - 1)]
        held = moments >= max(first_held, 1)
    else:
        stream = generator(seed, "holdout")
        units = None if table.groups is None else role_codes(table, table.groups, "groups")
        order = _shuffled_units(table.height, units, strata, stream)
        wanted = min(max(round(share * len(order)), 1), len(order) - 1)
        # Evenly spaced along an order sorted by stratum, so each stratum gives its share.
        spaced = (np.arange(wanted) + stream.random()) * len(order) / max(wanted, 1)
        chosen = np.zeros(len(order), dtype=np.bool_)
        chosen[order[spaced.astype(np.int64)]] = True
        held = chosen if units is None else chosen[units]
    if not held.any():
        raise DataError("There are too few rows, groups or distinct times to hold any out.")
    return held


def role_codes(table: Table, name: str, role: str) -> Codes:
    """The rank of each row's value among the column's distinct values."""
    column = table.column(name)
    if role == "time" and isinstance(column, Factor) and not column.declared:
        raise DataError(f"'{name}' is text, which has no order in time. Make it dates or numbers.")
    values = as_factor(column).without_unused()
    if values.has_missing:
        row = table.row_number(int(np.argmin(values.codes)))
        raise DataError(f"'{name}' gives the {role}, but is missing in row {row:,}.")
    return values.codes


def _time_folds(moments: Codes, folds: FoldsOption) -> Folds:
    """One more block than folds. Rows of the same moment stay together."""
    distinct = int(moments.max()) + 1
    count = distinct if isinstance(folds, str) else folds + 1
    if not 2 <= count <= distinct:
        raise DataError(
            f"Cannot make {max(count - 1, 1):,} folds in time order from "
            f"{counted(distinct, 'distinct time')}. Ask for fewer folds."
        )
    return Folds((moments.astype(np.int64) * count // distinct).astype(np.int32)[None], count, True)


def _shuffled_units(
    height: int, units: Codes | None, strata: Column | None, stream: np.random.Generator
) -> Ints:
    """Rows, or groups, in random order within strata. A group counts as its mean stratum."""
    order = stream.permutation(height if units is None else int(units.max()) + 1)
    if strata is None:
        return order
    keys: Array = strata.codes if isinstance(strata, Factor) else strata
    if units is not None:
        keys = np.bincount(units, keys) / np.bincount(units)
    return order[np.argsort(keys[order], kind="stable")]


def _deal(
    height: int, units: Codes | None, strata: Factor | None, count: int, stream: np.random.Generator
) -> Array:
    order = _shuffled_units(height, units, strata, stream)
    folds = np.empty(len(order), dtype=np.int32)
    folds[order] = np.resize(np.arange(count, dtype=np.int32), len(order))
    return folds if units is None else folds[units]
