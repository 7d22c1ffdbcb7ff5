"""Quantile binning: columns as small integer keys, which is all that a split search looks at.

Key 0 is a missing value. A column with at most 255 distinct values, or levels, loses nothing in its
byte. Any other is *quantized*, and may also keep each row's exact rank.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.data.factor import Column, Factor
from betahat.runtime.arrays import Array, Bools, Floats, Ints
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.threads import parallel_map, row_ranges
from betahat.trees.features import level_counts, stack
from betahat.trees.search import eights
from betahat.trees.search.change_points import MOST_CHANGE_POINTS, find_change_points

KEYS = 256
# The share of a quantized column's bins that shrink geometrically towards its extremes, where
# equal counts would lump the most unlike values of a heavy tail together.
_TAIL_SHARE = 0.2
_BATCH_VALUES = 100_000
_LEAST_ROWS_FOR_CHANGE_POINTS = 2_000
_BISECTIONS = 7
# A value's bin is found among so many groups of so many bins.
_GROUP = 16


class Binned(NamedTuple):
    # A vector of bytes per feature; all 0 for a factor with too many levels.
    bins: Array
    # One more than each feature's greatest key.
    sizes: Ints
    nominal: Bools
    # The least and the greatest value in each bin.
    lows: Floats
    highs: Floats
    # Each feature's line in the next three arrays, or -1.
    rank_lines: Ints
    # Each row's rank among the distinct values, from 1; for a factor, its code plus one.
    ranks: Array
    # The value at each rank, and the first rank in each bin.
    values: Floats
    first_ranks: Ints
    # The features that are not the same in every row.
    varied: Ints


class ChangePointData(NamedTuple):
    """A response whose jumps should fall between bins, and the rows that may be consulted."""

    response: Floats
    rows: Ints


def bin_columns(
    columns: Sequence[Column],
    height: int,
    *,
    ranked: bool,
    most: int = KEYS,
    guide: ChangePointData | None = None,
) -> Binned:
    """A quantized number takes at `most` so many keys. With `ranked`, it keeps its ranks too, as a
    factor with many levels always does.
    """
    count, levels = len(columns), level_counts(columns)
    keeps_ranks = np.where(levels > 0, levels >= KEYS, ranked)
    lines = int(keeps_ranks.sum())
    binned = Binned(
        bins=np.zeros((count, height), dtype=np.uint8),
        sizes=levels + 1,
        nominal=levels > 0,
        lows=np.full((count, KEYS), np.inf),
        highs=np.full((count, KEYS), np.inf),
        rank_lines=np.where(keeps_ranks, np.cumsum(keeps_ranks) - 1, -1),
        ranks=np.zeros((lines, height), dtype=np.uint32),
        values=np.zeros((lines, height + 1)),
        first_ranks=np.zeros((lines, KEYS + 1), dtype=np.int64),
        varied=np.zeros(0, dtype=np.int64),
    )
    for feature, column in enumerate(columns):
        if isinstance(column, Factor):
            line = binned.rank_lines[feature]
            (binned.bins[feature] if line < 0 else binned.ranks[line])[:] = column.codes + 1
    numeric = np.flatnonzero(levels == 0)
    guide = guide if height >= _LEAST_ROWS_FOR_CHANGE_POINTS else None

    def bin_batch(batch: tuple[int, int]) -> None:
        features = numeric[slice(*batch)]
        block = stack([columns[feature] for feature in features], slice(None), height)
        _bin_numbers(binned, features, block, ranked, most, guide)

    parallel_map(bin_batch, row_ranges(len(numeric), _BATCH_VALUES // height))
    varied = (binned.bins.min(axis=1) < binned.bins.max(axis=1)) | (levels >= KEYS)
    return binned._replace(varied=np.flatnonzero(varied))


def _bin_numbers(
    binned: Binned,
    features: Ints,
    block: Floats,
    ranked: bool,
    most: int,
    guide: ChangePointData | None,
) -> None:
    # Real values are finite, and NumPy sorts far faster with infinity for the missing than NaN.
    np.fmin(block, np.inf, out=block)
    ascending, height = np.sort(block), block.shape[1]
    most -= 0 if guide is None else MOST_CHANGE_POINTS
    quantized = np.zeros(len(features), dtype=np.bool_)
    _choose_bins(binned, features, ascending, most, np.empty(height, dtype=np.int64), quantized)
    assign_bins(binned.highs, features, block, binned.bins)
    if guide is not None:
        for at in np.flatnonzero(quantized):
            feature, one = features[at], slice(at, at + 1)
            if jumps := find_change_points(block[at], binned.bins[feature], *guide):
                _insert_edges(binned, feature, ascending[at], jumps)
                assign_bins(binned.highs, features[one], block[one], binned.bins)
    if ranked:
        binned.rank_lines[features[~quantized]] = -1
        for at in np.flatnonzero(quantized):
            _assign_ranks(binned, features[at], block[at], ascending[at])


def _assign_ranks(binned: Binned, feature: int, values: Floats, ascending: Floats) -> None:
    line, size = binned.rank_lines[feature], binned.sizes[feature]
    observed = ascending[: ascending.searchsorted(np.inf)]
    is_new = np.concatenate([[True], observed[1:] != observed[:-1]])
    binned.ranks[line][values.argsort()[: len(observed)]] = is_new.cumsum(dtype=np.uint32)
    distinct = observed[is_new]
    binned.values[line, 1 : len(distinct) + 1] = distinct
    binned.first_ranks[line, 1 : size + 1] = 1 + distinct.searchsorted(
        binned.highs[feature, :size], side="right"
    )


def _insert_edges(binned: Binned, feature: int, ascending: Floats, edges: list[float]) -> None:
    """End a bin at each of these values."""
    highs = np.union1d(binned.highs[feature, 1 : binned.sizes[feature]], edges)
    binned.sizes[feature] = size = len(highs) + 1
    binned.highs[feature, 1:size] = highs
    binned.lows[feature, 2:size] = ascending[np.searchsorted(ascending, highs[:-1], side="right")]


@kernel(allocates=False, unroll=False)
def _choose_bins(
    binned: Binned, features: Ints, ascending: Floats, most: int, run_starts: Ints, quantized: Bools
) -> None:
    """Set the bounds of the bins, at the finest resolution that takes at `most` keys."""
    for at in range(len(features)):
        values, feature = ascending[at], features[at]
        lows, highs = binned.lows[feature], binned.highs[feature]
        observed, distinct = _find_runs(values, run_starts)
        quantized[at] = distinct >= KEYS
        fits, too_fine = (most / 2, 128.0 * most) if quantized[at] else (np.inf, np.inf)
        # The last turn lays the bins for good. Without a limit, each value gets its own.
        for turns_left in range(_BISECTIONS * quantized[at], -1, -1):
            resolution = math.sqrt(fits * too_fine) if turns_left else fits
            binned.sizes[feature] = _lay_bins(values, run_starts, observed, resolution, lows, highs)
            if binned.sizes[feature] <= most:
                fits = resolution
            else:
                too_fine = resolution
        for key in range(binned.sizes[feature], KEYS):
            highs[key] = np.inf


@helper
def _find_runs(ascending: Floats, run_starts: Ints) -> tuple[int, int]:
    """Note where each value first occurs. Returns the counts of observed and of distinct values."""
    observed = distinct = start = 0
    while observed < len(ascending) and ascending[observed] < np.inf:
        is_new = observed == 0 or ascending[observed] != ascending[observed - 1]
        run_starts[observed] = start = observed if is_new else start
        distinct += is_new
        observed += 1
    return observed, distinct


@helper
def _lay_bins(
    values: Floats, run_starts: Ints, count: int, resolution: float, lows: Floats, highs: Floats
) -> int:
    """Lay about `resolution` bins, never through equal values. Returns the keys that it takes."""
    tail_density = _TAIL_SHARE / (2 * math.log(count / 3 + 2))
    start, key = 0, 1
    while start < count:
        if key == KEYS:
            return KEYS + 1
        tails = 1 / (start + 3) + 1 / (count - start + 3)
        density = (1 - _TAIL_SHARE) / count + tail_density * tails
        stop = start + max(1, int(1 / (density * resolution) + 0.5))
        if stop < count and run_starts[stop] > start:
            stop = run_starts[stop]
        while stop < count and run_starts[stop] == start:
            stop += 1
        stop = min(stop, count)
        lows[key], highs[key] = values[start], values[stop - 1]
        start, key = stop, key + 1
    return key


def assign_bins(highs: Floats, features: Ints, block: Floats, bins: Array) -> None:
    """Fill some features' `bins` from the block's lines. Missing values are NaN or infinite."""
    _assign_bins(highs, features, block, np.empty(_GROUP), bins)


@kernel(allocates=False)
def _assign_bins(
    all_highs: Floats, features: Ints, block: Floats, group_highs: Floats, all_bins: Array
) -> None:
    """A search in two steps, each among sixteen bounds at once."""
    for at in range(len(features)):
        values, bins, highs = block[at], all_bins[features[at]], all_highs[features[at]]
        highs[0] = -np.inf
        for group in range(_GROUP):
            group_highs[group] = highs[_GROUP * (group + 1) - 1]
        for row in range(len(values)):
            first = _GROUP * min(_count_below(group_highs, 0, values[row]), _GROUP - 1)
            bins[row] = (first + _count_below(highs, first, values[row])) * (values[row] < np.inf)


@helper
def _count_below(bounds: Floats, first: int, value: float) -> int:
    low, high = eights.load(bounds, first) >= value, eights.load(bounds, first + 8) >= value
    return _GROUP - eights.count_true(low) - eights.count_true(high)
