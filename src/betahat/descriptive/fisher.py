"""Fisher's (1935) exact test of a table of counts, as Freeman and Halton (1951) extend it."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from betahat.descriptive.significance import SignificanceTest
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.errors import OptionError, warn
from betahat.runtime.seeds import generator
from betahat.runtime.threads import check_cancelled, row_ranges

_METHOD = "Fisher's Exact Test for Count Data"
# Tables whose log probabilities differ by less are equally probable.
_TIED = 1e-7
_MOST_PARTIAL_TABLES = 10_000_000
_SIMULATED_TABLES = 100_000
_BLOCK_CELLS = 1 << 20


class _TooManyTablesError(Exception):
    pass


def fisher_test(counts: Ints, name: str, sides: str, level: float, seed: int) -> SignificanceTest:
    result = partial(SignificanceTest, data_name=name, nobs=int(counts.sum()), alternative=sides)
    if counts.shape == (2, 2):
        odds = stats.contingency.odds_ratio(counts)
        low, high = odds.confidence_interval(level, sides)
        return result(
            method=_METHOD,
            p_value=float(stats.fisher_exact(counts, sides).pvalue),
            estimate=float(odds.statistic),
            conf_low=float(low),
            conf_high=float(high),
            null=("odds ratio", 1),
            level=level,
            sample_estimates={"odds ratio": odds.statistic},
        )
    if sides != "two-sided":
        raise OptionError("Only a 2 x 2 table has a one-sided test.")
    try:
        return result(method=_METHOD, p_value=_exact(counts))
    except _TooManyTablesError:
        how = f"simulated p-value (based on {_SIMULATED_TABLES:,} replicates)"
        warn(f"The tables with these margins are too many to list, so this is a {how}.")
        return result(method=f"{_METHOD} with {how}", p_value=_simulated(counts, seed))


def _log_weights(cells: Ints) -> Floats:
    """Given the margins, a table's probability is in proportion to one over these factorials."""
    return -special.gammaln(cells + 1).sum(axis=-1)


def _simulated(counts: Ints, seed: int) -> float:
    draw = stats.random_table(
        counts.sum(axis=1), counts.sum(axis=0), seed=generator(seed, "fisher")
    )
    limit, extreme = _log_weights(counts.ravel()) + _TIED, 0
    for start, stop in row_ranges(_SIMULATED_TABLES, max(_BLOCK_CELLS // counts.size, 1)):
        check_cancelled()
        tables = draw.rvs(stop - start).reshape(stop - start, -1)
        extreme += int(np.count_nonzero(_log_weights(tables) <= limit))
    return (1 + extreme) / (1 + _SIMULATED_TABLES)


class _PartialTables(NamedTuple):
    """The ways to fill some columns. Those with equal row sums and weights are one entry."""

    row_sums: Codes
    log_weights: Floats
    multiplicities: Floats


def _exact(counts: Ints) -> float:
    """The chance of a table no more probable than this one.

    Each half of the columns is filled in every way. Two halves make a table if their row sums add
    up to the margins, so the work is about the square root of the number of tables.
    """
    counts = counts if len(counts) <= counts.shape[1] else counts.T
    margins, totals = counts.sum(axis=1), np.sort(counts.sum(axis=0))
    if len(margins) < 2:
        return 1.0
    halves: list[list[int]] = [[], []]
    for total in totals[::-1].tolist():
        min(halves, key=lambda half: np.log1p(half).sum()).append(total)
    left, right = (_fillings(half, margins) for half in halves)
    limit = _log_weights(counts.ravel()) + _TIED
    constant = special.gammaln(counts.sum() + 1) + _log_weights(margins) + _log_weights(totals)
    # Both halves have every row sum that is possible, so their runs match in reverse order.
    p_value = 0.0
    for own, other in zip(_runs(left), reversed(_runs(right)), strict=True):
        first, second = left.log_weights[own], right.log_weights[other]
        masses = np.logaddexp.accumulate(second + np.log(right.multiplicities[other]))
        reached = np.append(-np.inf, masses)[np.searchsorted(second, limit - first, "right")]
        p_value += left.multiplicities[own] @ np.exp(first + reached - constant)
    return min(float(p_value), 1.0)


def _runs(tables: _PartialTables) -> list[slice]:
    """The entries with each set of row sums."""
    changes = 1 + np.flatnonzero(np.diff(tables.row_sums, axis=0).any(axis=1))
    return [slice(*run) for run in pairwise([0, *changes.tolist(), len(tables.row_sums)])]


def _fillings(totals: Sequence[int], margins: Ints) -> _PartialTables:
    """Of columns with these totals, in the order of their row sums and then their weights."""
    sums, weights, counts = np.zeros((1, len(margins)), np.int32), np.zeros(1), np.ones(1)
    for total in totals:
        check_cancelled()
        columns = _columns(total, margins)
        if len(sums) * len(columns) > _MOST_PARTIAL_TABLES:
            raise _TooManyTablesError
        old, new = np.nonzero((sums[:, None] <= (margins - columns)).all(axis=2))
        sums, weights = sums[old] + columns[new], weights[old] + _log_weights(columns)[new]
        order = np.lexsort((weights, *sums.T))
        sums, weights = sums[order], weights[order]
        differs = np.diff(sums, axis=0).any(axis=1) | (np.diff(weights) > _TIED / 1000)
        firsts = np.flatnonzero(np.append(True, differs))
        sums, weights = sums[firsts], weights[firsts]
        counts = np.add.reduceat(counts[old][order], firsts)
    return _PartialTables(sums, weights, counts)


def _columns(total: int, margins: Ints) -> Any:
    """Every column with this total whose cells are within the margins."""
    columns = np.zeros((1, 0), np.int32)
    for row, margin in enumerate(margins[:-1].tolist()):
        cells = np.arange(min(margin, total) + 1, dtype=np.int32)
        if len(columns) * len(cells) > _MOST_PARTIAL_TABLES:
            raise _TooManyTablesError
        rest = total - columns.sum(axis=1)[:, None] - cells
        old, new = np.nonzero((rest >= 0) & (rest <= margins[row + 1 :].sum()))
        columns = np.column_stack([columns[old], cells[new]])
    return np.column_stack([columns, total - columns.sum(axis=1)]).astype(np.int32)
