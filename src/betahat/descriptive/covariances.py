"""Covariances and correlations of columns, each pair over the rows that have both."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.folding import folded
from betahat.runtime.threads import parallel_map, row_ranges

# A tile of the result, and a block of the rows behind it, stay in the processor's cache.
_TILE_COLUMNS = 256
_BLOCK_VALUES, _LEAST_BLOCK_ROWS = 1 << 17, 2048
_SAMPLED_ROWS = 15
# A pair's rows may leave this little of a column's spread only by rounding.
_LEAST_SPREAD = 1e-13
# Of two. A column beyond it, either way, is rescaled so that a float can hold its squares.
_MOST_EXPONENT = 300


class Pairs(NamedTuple):
    """Each is square: a line and a column for every column of the data."""

    counts: Ints
    # NaN where the rows are fewer than two; a correlation also where a column is constant in them.
    values: Floats


class _Sums(NamedTuple):
    """Over the rows that a pair shares, for some columns down and some across. They broadcast."""

    products: Floats
    counts: Floats
    down: Floats
    across: Floats
    down_squares: Floats
    across_squares: Floats

    def plus(self, other: "_Sums") -> "_Sums":
        return _Sums(*map(np.add, self, other))

    def values(self, standardise: bool) -> Floats:
        products = self.products
        products -= self.down * (self.across / self.counts)
        if not standardise:
            return products / np.where(self.counts > 1, self.counts - 1, np.nan)
        for sums, squares in ((self.down, self.down_squares), (self.across, self.across_squares)):
            spreads = squares - sums * (sums / self.counts)
            products *= np.where(spreads > _LEAST_SPREAD * squares, spreads, np.nan) ** -0.5
        return products.clip(-1, 1, out=products)


def pairwise(columns: Sequence[Floats] | Floats, has_gaps: bool, standardise: bool) -> Pairs:
    """Covariances, or with `standardise` correlations. The columns may be an array's lines."""
    with np.errstate(all="ignore"):
        found, squares = _by_tiles(columns, has_gaps, standardise)
        exponents = np.zeros(len(columns), dtype=np.int64)
        for at in np.flatnonzero(~((squares > 1e-280) & (squares < 1e280))).tolist():
            exponents[at] = np.frexp(np.fmax.reduce(np.abs(columns[at]), initial=0))[1]
        if np.abs(exponents).max() <= _MOST_EXPONENT:
            return found
        scaled = list(map(np.ldexp, columns, -exponents))
        counts, values = _by_tiles(scaled, has_gaps, standardise)[0]
        return Pairs(
            counts, values if standardise else np.ldexp(values, exponents[:, None] + exponents)
        )


def _by_tiles(
    columns: Sequence[Floats] | Floats, has_gaps: bool, standardise: bool
) -> tuple[Pairs, Floats]:
    """Also each column's sum of squares about its centre."""
    height, width, centres = len(columns[0]), len(columns), _centres(columns)
    values, squares = np.empty((width, width)), np.empty(width)
    counts = np.empty(values.shape, np.int64) if has_gaps else np.broadcast_to(height, values.shape)
    tiles = [slice(*part) for part in row_ranges(width, _TILE_COLUMNS)]
    blocks = row_ranges(height, max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // width))

    def measure(down: slice, across: slice, block: tuple[int, int]) -> _Sums:
        first = _centred(columns[down], centres[down], slice(*block))
        second = (
            first if down == across else _centred(columns[across], centres[across], slice(*block))
        )
        return (_sums_with_gaps if has_gaps else _complete_sums)(first, second)

    def fill(tile: tuple[slice, slice]) -> None:
        sums = folded(partial(measure, *tile), blocks, _Sums.plus)
        found = sums.values(standardise)
        if tile[0] == tile[1]:
            squares[tile[0]] = np.broadcast_to(sums.down_squares, found.shape).diagonal()
            found = np.where(np.tri(len(found), dtype=np.bool_), found, found.T)
        _mirror(values, tile, found)
        if has_gaps:
            _mirror(counts, tile, sums.counts)

    parallel_map(fill, combinations_with_replacement(tiles, 2))
    if standardise:
        np.fill_diagonal(values, values.diagonal().round())
    return Pairs(counts, values), squares


def _mirror(matrix: Array, tile: tuple[slice, slice], values: Floats) -> None:
    matrix[tile], matrix[tile[::-1]] = values, values.T


def _centres(columns: Sequence[Floats] | Floats) -> Floats:
    """A value from the middle of each column, so that a constant one becomes exactly zero."""
    step = max(1, len(columns[0]) // _SAMPLED_ROWS)
    samples = np.sort([column[::step] for column in columns], axis=1)
    centres = samples[np.arange(len(samples)), (samples == samples).sum(axis=1) // 2]
    for at in np.flatnonzero(np.isnan(centres)).tolist():
        centres[at] = np.fmin.reduce(columns[at])
    return centres


def _centred(columns: Sequence[Floats] | Floats, centres: Floats, rows: slice) -> Floats:
    if isinstance(columns, np.ndarray):
        return columns[:, rows] - centres[:, None]
    block = np.empty((len(columns), rows.stop - rows.start))
    for line, column, centre in zip(block, columns, centres, strict=True):
        np.subtract(column[rows], centre, out=line)
    return block


def _complete_sums(first: Floats, second: Floats) -> _Sums:
    ones, products = np.ones(first.shape[1]), first @ second.T
    if first is second:
        sums, squares = [first @ ones] * 2, [products.diagonal().copy()] * 2
    else:
        sums = [first @ ones, second @ ones]
        squares = [np.einsum("ij,ij->i", block, block) for block in (first, second)]
    return _Sums(products, ones.sum(), sums[0][:, None], sums[1], squares[0][:, None], squares[1])


def _sums_with_gaps(first: Floats, second: Floats) -> _Sums:
    has_first = _zero_gaps(first)
    has_second = has_first if first is second else _zero_gaps(second)
    down, down_squares = first @ has_second.T, np.square(first) @ has_second.T
    if first is second:
        across, across_squares = down.T, down_squares.T
    else:
        across, across_squares = has_first @ second.T, has_first @ np.square(second).T
    counts = has_first @ has_second.T
    return _Sums(first @ second.T, counts, down, across, down_squares, across_squares)


def _zero_gaps(block: Floats) -> Floats:
    """Returns one where a value was present, and zero elsewhere."""
    gaps = np.isnan(block)
    np.copyto(block, 0, where=gaps)
    return (~gaps).astype(np.float64)
