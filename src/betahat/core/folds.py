"""Assigning rows to folds. Every loop that holds rows out gets them here, however deeply nested.

That is what carries a table's groups and time order into inner loops.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from betahat.core.copies import grouping_copies
from betahat.data.factor import Column, Factor, as_factor, distinct_numbers, sorted_texts
from betahat.data.sources import PolarsSource
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Bools, Codes, Floats, Ints
from betahat.runtime.errors import DataError, counted
from betahat.runtime.records import Range
from betahat.runtime.seeds import generator

# A count, "loo" for leave-one-out, or the name of a column that assigns each row its fold.
FoldsOption: TypeAlias = Annotated[int, Range(at_least=2)] | str

_QUARTILES = (0.25, 0.5, 0.75)


class Split(NamedTuple):
    repeat: int
    fold: int


class GroupsInTime(NamedTuple):
    """For each row, its stretch of time, and the one fold in which its group is held out."""

    stretch: Codes
    fold: Codes


@dataclass(frozen=True, eq=False)
class Folds:
    # Each row's fold, from 0; one array row per repeat.
    assignment: Codes
    count: int
    # If so, a fold is predicted from the folds before it alone, and fold 0 is never predicted.
    in_time_order: bool = False
    # Set if groups are also kept apart. Then only `train` knows which rows a fold may learn from.
    groups: GroupsInTime | None = None

    @property
    def tested(self) -> int:
        """How many folds of a repeat are held out."""
        return self.count - self.in_time_order

    @cached_property
    def splits(self) -> list[Split]:
        folds = range(self.in_time_order, self.count)
        return [Split(repeat, fold) for repeat in range(len(self.assignment)) for fold in folds]

    def test(self, split: Split) -> Ints:
        return np.flatnonzero(self.assignment[split.repeat] == split.fold)

    def train(self, split: Split) -> Ints:
        if self.groups is not None:
            stretch, fold = self.groups
            return np.flatnonzero((stretch < split.fold) & (fold != split.fold))
        folds = self.assignment[split.repeat]
        return np.flatnonzero(folds < split.fold if self.in_time_order else folds != split.fold)


def fold_column(folds: FoldsOption) -> list[str]:
    """The column that this option names, if any, for `Table.with_roles(reserved=...)`."""
    return [folds] if isinstance(folds, str) and folds != "loo" else []


def most_folds(folds: FoldsOption, frame: Frame) -> int:
    """For estimates of time: at most how many folds this option gives."""
    return frame.height if isinstance(folds, str) else folds


def frame_folds(frame: Frame, folds: FoldsOption, *, repeats: int = 1, seed: int = 0) -> Folds:
    """Folds over a frame's rows, stratified if its response is a factor. Copies stay together."""
    (frame,) = [frame] if fold_column(folds) else grouping_copies([frame])
    strata = frame.response if isinstance(frame.response, Factor) else None
    return make_folds(frame.used_table, folds, strata=strata, repeats=repeats, seed=seed)


def make_folds(
    table: Table,
    folds: FoldsOption,
    *,
    strata: Factor | None = None,
    repeats: int = 1,
    seed: int = 0,
) -> Folds:
    """Folds over all of a table's rows, keeping its groups together and its time in order.

    Within a resample, which may hold few groups by chance, there are as many as there can be.
    """
    for name in fold_column(folds):
        return _given_folds(table, name)
    groups = _group_codes(table)
    if (moments := _time_codes(table)) is not None:
        in_time = _time_folds(moments, folds, table.resampled)
        return in_time if groups is None else _with_groups_apart(in_time, groups, seed)
    available = table.height if groups is None else int(groups.max()) + 1
    has_own_groups = table.groups != table.given_groups
    count = _fold_count(folds, available, table.resampled or has_own_groups)
    if not 2 <= count <= available:
        have = counted(available, "row" if groups is None else "group")
        way_out = "That is all that a fold had" if table.resampled else "Ask for fewer folds"
        raise DataError(f"Cannot make {max(count, 2):,} folds from {have}. {way_out}.")
    if count == available:
        return Folds((np.arange(count, dtype=np.int32) if groups is None else groups)[None], count)
    assignment = np.empty((repeats, table.height), dtype=np.int32)
    for repeat, line in enumerate(assignment):
        stream = generator(seed, "folds", repeat)
        if groups is None:
            in_turn = np.tile(np.arange(count, dtype=np.int32), -(-len(line) // count))
            line[_shuffled(len(line), strata, stream)] = in_turn[: len(line)]
        else:
            line[:] = _placed(groups, strata, np.ones(count), stream)[groups]
    return Folds(assignment, count)


def holdout(table: Table, share: float, *, strata: Column | None = None, seed: int = 0) -> Bools:
    """Mark about `share` of the rows: whole groups, or the latest, if the table has such roles.

    If it has both, they are the groups that begin latest.
    """
    if table.height < 2:
        raise DataError(f"Cannot hold any out of {counted(table.height, 'row')}.")
    stream, groups = generator(seed, "holdout"), _group_codes(table)
    if (moments := _time_codes(table)) is not None:
        if groups is not None:
            moments = _starting_ranks(groups, moments, stream)[groups]
        first_held = np.sort(moments)[min(round((1 - share) * table.height), table.height - 1)]
        held = moments >= max(first_held, 1)
    elif groups is not None:
        parts = _placed(groups, strata, np.array([1 - share, share]), stream)
        if parts.min() == parts.max():
            parts[np.argmin(np.bincount(groups))] ^= 1
        held = parts[groups] == 1
    else:
        wanted = min(max(round(share * table.height), 1), table.height - 1)
        # Evenly spaced along an order sorted by stratum, so each stratum gives its share.
        order = _shuffled(table.height, strata, stream)
        spaced = (np.arange(wanted) + stream.random()) * table.height / wanted
        held = np.zeros(table.height, dtype=np.bool_)
        held[order[spaced.astype(np.int64)]] = True
    if held.all() or not held.any():
        raise DataError("There are too few groups or distinct times to hold any out.")
    return held


def role_codes(table: Table, name: str, role: str) -> Codes:
    """The rank of each row's value among the column's distinct values."""
    column = table.column(name)
    if role == "time":
        require_time_order(table, name)
    missing = column.codes < 0 if isinstance(column, Factor) else np.isnan(column)
    if missing.any():
        row = table.row_number(int(np.argmax(missing)))
        raise DataError(f"'{name}' gives the {role}, but is missing in row {row:,}.")
    if isinstance(column, Factor):
        return column.without_unused().codes
    is_exact = max(column.max(initial=0), -column.min(initial=0)) < 2**53
    return distinct_numbers(column)[1] if is_exact else table.factor(name).codes


def require_time_order(table: Table, name: str) -> None:
    """Refuse text and unordered categories, whose levels may be merely alphabetical."""
    column = table.column(name)
    if not isinstance(column, Factor) or column.ordered or str not in map(type, column.levels):
        return
    if isinstance(table.source, PolarsSource) and table.source.series(name).dtype == pl.Enum:
        # An Enum has an order, but the factors of R's files are Enums too, sorted by default.
        numbers = [tuple(map(int, re.findall(r"\d+", level))) for level in column.names]
        if column.names != sorted_texts(column.names) or numbers == sorted(set(numbers)):
            return
    kind = "unordered categories, which have" if column.declared else "text, which has"
    raise DataError(
        f"'{name}' holds {kind} no order in time. Make it dates, numbers or ordered categories."
    )


def stable_order(codes: Array) -> Ints:
    """A stable argsort of codes from -1 up. NumPy sorts short integers in linear time."""
    if codes.max(initial=0) < 2**15:
        return np.argsort(codes.astype(np.int16), kind="stable")
    from betahat.core.counting_sort import place_rows

    sizes, order = np.bincount(codes + 1), np.empty(len(codes), dtype=np.int64)
    place_rows(codes.astype(np.int32), sizes.cumsum() - sizes, order)
    return order


def _group_codes(table: Table) -> Codes | None:
    return None if table.groups is None else role_codes(table, table.groups, "groups")


def _time_codes(table: Table) -> Codes | None:
    """The earliest fold may train on a single moment, in which there is no order to keep."""
    if table.time is None:
        return None
    moments = role_codes(table, table.time, "time")
    return None if table.resampled and not moments.any() else moments


def _fold_count(folds: FoldsOption, available: int, lenient: bool) -> int:
    return available if isinstance(folds, str) else min(folds, available) if lenient else folds


def _extremes(codes: Codes, values: Codes) -> tuple[Codes, Codes]:
    """The least and the greatest of the values at each code."""
    least = np.full(codes.max() + 1, values.max())
    greatest = np.zeros_like(least)
    np.minimum.at(least, codes, values)
    np.maximum.at(greatest, codes, values)
    return least, greatest


def _given_folds(table: Table, name: str) -> Folds:
    given, groups = role_codes(table, name, "folds"), _group_codes(table)
    if given.max() == 0:
        raise DataError(f"'{name}' puts every row in the same fold.")
    if groups is not None and not np.array_equal(*_extremes(groups, given)):
        raise DataError(
            f"'{name}' puts rows of one group of '{table.groups}' in different folds. "
            "Give a number of folds instead."
        )
    if table.time is not None:
        first, last = _extremes(given, role_codes(table, table.time, "time"))
        if (first[1:] <= last[:-1]).any():
            raise DataError(
                f"The folds in '{name}' do not follow one another in '{table.time}'. "
                "Give a number of folds instead."
            )
    return Folds(given[None], int(given.max()) + 1, table.time is not None)


def _time_folds(moments: Codes, folds: FoldsOption, lenient: bool) -> Folds:
    """One more stretch than folds. Rows of the same moment stay together."""
    distinct = int(moments.max()) + 1
    count = _fold_count(folds, distinct - 1, lenient) + 1
    if not 2 <= count <= distinct:
        raise DataError(
            f"Cannot make {max(count - 1, 1):,} folds in time order from "
            f"{counted(distinct, 'distinct time')}. Ask for fewer folds."
        )
    return Folds((moments.astype(np.int64) * count // distinct).astype(np.int32)[None], count, True)


def _with_groups_apart(in_time: Folds, groups: Codes, seed: int) -> Folds:
    """Each group is held out in one of its stretches, and predicted from other groups' past."""
    (stretch,) = in_time.assignment
    later = np.flatnonzero(stretch > 0)
    later = later[np.lexsort((stretch[later], groups[later]))]
    present, starts, sizes = np.unique(groups[later], return_index=True, return_counts=True)
    # Evenly spaced, so that groups which last throughout are shared evenly among the folds.
    places = (generator(seed, "folds").permutation(len(present)) + 0.5) / len(present)
    homes = np.zeros(groups.max() + 1, dtype=np.int32)
    homes[present] = stretch[later[starts + (places * sizes).astype(np.int64)]]
    early = np.unique(groups[stretch < homes[present].min()])
    if (homes[early] == homes[present].min()).all():
        # The first fold would have no other group's past to learn from, so some are never held out.
        homes[generator(seed, "spared").permutation(early)[::2]] = 0
    if not homes.any():
        raise DataError(
            "There are too few groups for folds that are both later than their training rows and "
            "of other groups. Give groups= to test on new groups, or time= to test on the future."
        )
    # A stretch in which no group is held out joins the one before.
    used = np.unique(homes[homes > 0])
    renumbered = np.searchsorted(used, np.arange(in_time.count), side="right").astype(np.int32)
    apart = GroupsInTime(renumbered[stretch], renumbered[homes][groups])
    assignment = np.where(stretch == homes[groups], apart.fold, np.int32(0))
    return Folds(assignment[None], len(used) + 1, True, apart)


def _starting_ranks(groups: Codes, moments: Codes, stream: np.random.Generator) -> Codes:
    """Each group's place in the order of first moments, with ties broken at random."""
    starts = _extremes(groups, moments)[0]
    return np.argsort(np.argsort(starts + stream.random(len(starts)))).astype(np.int32)


def _shuffled(height: int, strata: Column | None, stream: np.random.Generator) -> Ints:
    """Rows in random order within strata."""
    order = stream.permutation(height)
    if isinstance(strata, Factor):
        return order[stable_order(strata.codes[order])]
    return order if strata is None else order[np.argsort(strata[order], kind="stable")]


def _placed(
    groups: Codes, strata: Column | None, shares: Floats, stream: np.random.Generator
) -> Codes:
    """Each group's part, such that parts get their shares of the rows and of each stratum."""
    from betahat.core.balancing import place_groups

    rows = np.bincount(groups)
    sizes = rows[:, None] / len(groups)
    if strata is not None:
        if not isinstance(strata, Factor):
            strata = as_factor(np.digitize(strata, np.nanquantile(strata, _QUARTILES)) * 1.0)
        width = len(strata.levels) + 1
        cells = groups.astype(np.int64) * width + strata.codes + 1
        counts = np.bincount(cells, minlength=len(rows) * width).reshape(-1, width)
        sizes = np.column_stack([sizes, counts / np.maximum(counts.sum(axis=0), 1)])
    # Roughly the largest first, which balances best; only roughly, so that seeds differ.
    order = np.argsort(-sizes.max(axis=1) * stream.uniform(0.4, 1, len(rows)))
    parts = np.empty(len(rows), dtype=np.int32)
    place_groups(sizes, order, shares, np.zeros((len(shares), sizes.shape[1])), parts)
    return parts
