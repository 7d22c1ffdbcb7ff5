"""Keeping copied rows in one fold, so that no model is tested on a row that it was trained on.

Rows that are equal by chance must not be kept together: holding out all the rows of one pattern and
class would teach a model the opposite class.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from betahat.data.factor import Column, Factor
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Array, Ints

# With fewer distinct rows than this, copies cannot be told from chance.
_LEAST_ROWS = 20
# Fewer copies than this cannot flatter a score by much.
_COPIED_SHARE = 0.01
# A row that makes up more of the table than this is a usual value, such as all zeros.
_USUAL_SHARE = 0.05
# By this factor repeats must exceed what chance explains.
_EXCESS = 4
# More equal counts than this come from a design, not from a table that was stacked.
_MOST_STACKED = 10
_PROBED_ROWS = 4096
_PROBED_COLUMNS = 24
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def with_groups(table: Table, name: str, numbers: Ints) -> Table:
    """The table with groups of our own, in a new column."""
    while name in table:
        name = f".{name}"
    return table.with_columns({name: numbers.astype(np.float64)}).with_roles(groups=name)


def grouping_copies(frames: Sequence[Frame]) -> Sequence[Frame]:
    """Frames of one table, with each copied row in the group of its original.

    The caller's groups or time stand, and a resample has inherited its groups.
    """
    table = frames[0].table
    if table.groups or table.time or table.resampled:
        return frames
    if (originals := copied_rows(table, frames)) is None:
        return frames
    table = with_groups(table, ".original", originals)
    # Each frame has reserved columns of its own.
    return [replace(one, table=table.with_roles(reserved=one.table.reserved)) for one in frames]


def copied_rows(table: Table, frames: Sequence[Frame]) -> Ints | None:
    """For each row the first that equals it in the frames' columns, if many rows are copies."""
    response = frames[0].blueprint.response
    outcome = response.columns if response else ()
    used = [*outcome, *(name for frame in frames for name in frame.blueprint.columns)]
    names = [name for name in dict.fromkeys([*used, table.time]) if name and name in table]
    if len(names) < 2 or table.height < _LEAST_ROWS or _are_distinct(table, names):
        return None
    if len(names) == len(outcome) + 1 and isinstance(table.column(names[-1]), Factor):
        # A lone factor's levels are meant to repeat.
        return None
    hashes = sum(_hashed(table.column(name), at) for at, name in enumerate(names))
    rows, firsts, which, counts = np.unique(hashes, True, True, True)
    is_usual = counts > max(_USUAL_SHARE * table.height, _LEAST_ROWS)
    if len(rows) < _LEAST_ROWS or (counts[~is_usual] - 1).sum() < _COPIED_SHARE * table.height:
        return None
    if not _share_a_count(counts):
        columns = [_hashed(table.column(name)[firsts], at) for at, name in enumerate(names)]
        by_chance = _chance_repeats(rows, columns[: len(outcome)], columns[len(outcome) :])
        if any(np.count_nonzero(counts > 1) < _EXCESS * (expected + 1) for expected in by_chance):
            return None
    return np.where(is_usual[which], np.arange(table.height), firsts[which])


def _are_distinct(table: Table, names: list[str]) -> bool:
    """A quick look, which settles most tables."""
    rows: Ints | slice = slice(None)
    for name in names[:_PROBED_COLUMNS] if table.height > 2 * _PROBED_ROWS else ():
        column = table.column(name)
        if (
            not isinstance(column, Factor)
            and _distinct_share(_hashed(column[:: table.height // 256], 0)) > 0.5
        ):
            # A sample that is drawn by value has a row's copies along with the row.
            limit = np.uint64(2**64 * _PROBED_ROWS // table.height)
            rows = np.flatnonzero(column.view(np.uint64) * _MULTIPLIER < limit)
            break
    hashes: Array = np.zeros(1, dtype=np.uint64)
    for at, name in enumerate(names, 1):
        hashes = hashes + _hashed(table.column(name)[rows], at)
        is_due = at.bit_count() == 1 or at == len(names)
        if is_due and _distinct_share(hashes) > 1 - _COPIED_SHARE / 2:
            return True
    return False


def _distinct_share(hashes: Array) -> float:
    ordered = np.sort(hashes)
    return (1 + np.count_nonzero(ordered[1:] != ordered[:-1])) / len(hashes) if len(hashes) else 0


def _share_a_count(counts: Ints) -> bool:
    """Whether too many rows occur equally often, as when a table was stacked on itself.

    By chance the counts are a mixture of Poissons, whose frequencies times k! are log-convex in k.
    """
    frequencies = np.append(np.bincount(counts), 0).astype(np.float64)
    k = 2 + int(np.argmax(frequencies[2:]))
    fewer, peak, more = frequencies[k - 1 : k + 2]
    bound = (k + 1) / k * (fewer + 2) * (more + 2)
    return bool(k <= _MOST_STACKED and peak > len(counts) / 4 and peak**2 > _EXCESS * bound)


def _chance_repeats(rows: Array, response: list[Array], predictors: list[Array]) -> Iterator[float]:
    """Estimates of how many of the distinct rows chance would repeat. Each errs on the low side."""
    # A response that follows from the predictors would hide rows that differ in one of them.
    inputs, predictors = rows - sum(response), predictors[:_PROBED_COLUMNS]
    yield from (_by_odds(inputs, values) for values in response)
    yield from (_by_odds(inputs - values, values) for values in predictors)
    # Where columns are correlated, the odds of agreeing in one are best taken from rows that are
    # already alike: as in capture and recapture, from those that differ in just one or two.
    alone = [_equal_pairs(rows - values) for values in predictors]
    for a, b in combinations(np.argsort(alone)[-3:], 2):
        both = _equal_pairs(rows - predictors[a] - predictors[b]) - alone[a] - alone[b]
        yield alone[a] * alone[b] / max(both, 1)


def _equal_pairs(hashes: Array) -> float:
    counts = np.unique(hashes, return_counts=True)[1]
    return float((counts * (counts - 1.0)).sum() / 2)


def _by_odds(others: Array, values: Array) -> float:
    """The pairs that differ in one column alone, times the odds of agreeing in it."""
    _, shared, neighbors = np.unique(others, return_inverse=True, return_counts=True)
    _, own, alike = np.unique(values, return_inverse=True, return_counts=True)
    odds = (alike - 1) / np.maximum(len(values) - alike, 1)
    return float(((neighbors[shared] - 1) * odds[own]).sum() / 2)


def _hashed(column: Column, position: int) -> Array:
    """A row's hash is the sum of these over its columns."""
    if isinstance(column, Factor):
        bits = column.codes.astype(np.uint64)
    else:
        bits = np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64)
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits += np.uint64(position + 1)
        bits *= _MULTIPLIER
    return bits ^ bits >> np.uint64(32)
