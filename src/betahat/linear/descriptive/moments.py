"""Covariances and correlations of columns, each pair over the rows that have both."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.threads import parallel_each, parallel_map, row_ranges

_BLOCK_VALUES = 1 << 18
# A pair's rows may leave this little of a column's spread only by rounding.
_LEAST_SPREAD = 1e-13


class Moments(NamedTuple):
    """Each is square: a line and a column for every column of the data."""

    counts: Ints
    covariances: Floats
    # NaN where a column is constant over the pair's rows, or they are fewer than two.
    correlations: Floats


def moments(columns: Sequence[Floats]) -> Moments:
    height, width = len(columns[0]), len(columns)
    centres, gaps = zip(*parallel_map(_centre, columns), strict=True)

    def measure(part: tuple[int, int]) -> list[Floats]:
        block = np.empty((width, part[1] - part[0]))
        for line, column, centre in zip(block, columns, centres, strict=True):
            np.subtract(column[slice(*part)], centre, out=line)
        if not any(gaps):
            products = block @ block.T
            sums, squares = block.sum(axis=1), products.diagonal().copy()
            return [
                products,
                np.full((1, 1), float(block.shape[1])),
                sums[:, None],
                squares[:, None],
            ]
        present = (~np.isnan(block)).astype(np.float64)
        block[present == 0] = 0
        return [block @ block.T, present @ present.T, block @ present.T, block**2 @ present.T]

    totals: list[Floats] = []

    def add(sums: list[Floats]) -> None:
        totals[:] = map(np.add, totals, sums) if totals else sums

    parallel_each(measure, row_ranges(height, max(4 * width, _BLOCK_VALUES // width)), add)
    products, counts, sums, squares = totals
    with np.errstate(divide="ignore", invalid="ignore"):
        products, spreads = products - sums * sums.T / counts, squares - sums**2 / counts
        lengths = np.sqrt(np.where(spreads > _LEAST_SPREAD * squares, spreads, np.nan))
        correlations = (products / (lengths * lengths.T)).clip(-1, 1)
        covariances = products / np.where(counts > 1, counts - 1, np.nan)
    np.fill_diagonal(correlations, correlations.diagonal().round())
    return Moments(
        np.broadcast_to(counts, products.shape).astype(np.int64), covariances, correlations
    )


def _centre(column: Floats) -> tuple[float, bool]:
    """A middle that is exact for a constant column, and whether any value is missing."""
    gaps = np.isnan(column)
    seen = column[~gaps] if gaps.any() else column
    sample = seen[:: max(1, len(seen) // 256)]
    return (float(np.median(sample)) if len(seen) else 0.0), len(seen) < len(column)


def ranks(column: Floats) -> Floats:
    """Tied values share their mean rank, and missing ones stay missing."""
    return pl.Series(column, nan_to_null=True).rank().to_numpy()


def rank_moments(columns: Sequence[Floats]) -> tuple[Moments, np.ndarray]:
    """Spearman's form, and for each pair whether it has ties. Ranks are within the pair's rows."""
    ranked = parallel_map(ranks, columns)
    found = moments(ranked)
    own = found.counts.diagonal()
    has_ties = np.array([_has_ties(column) for column in ranked])
    ties = has_ties[:, None] | has_ties

    def rank_again(pair: tuple[int, int]) -> None:
        both = ~(np.isnan(ranked[pair[0]]) | np.isnan(ranked[pair[1]]))
        shared = [_ranks_among(ranked[at][both]) for at in pair]
        again, cells = moments(shared), (pair, pair[::-1])
        found.covariances[cells], found.correlations[cells] = (
            again.covariances[0, 1],
            again.correlations[0, 1],
        )
        ties[cells] = any(map(_has_ties, shared))

    pairs = combinations(range(len(columns)), 2) if own.min() < len(columns[0]) else ()
    parallel_map(rank_again, [p for p in pairs if 1 < found.counts[p] < max(own[p[0]], own[p[1]])])
    return found, ties


def _ranks_among(earlier: Floats) -> Floats:
    """Ranks within a subset, from ranks in the whole: by counting, with no second sort."""
    # Different mean ranks lie at least one apart.
    places = earlier.astype(np.int64)
    counts = np.bincount(places)
    return (counts.cumsum() - (counts - 1) / 2)[places]


def _has_ties(ranked: Floats) -> bool:
    return bool(np.bincount(ranked[~np.isnan(ranked)].astype(np.int64)).max(initial=0) > 1)
