"""The loops that read columns by their addresses, and multiply blocks of them."""

from typing import Any

import numpy as np

from betahat.neighbors.distances import TILE_ROWS, tile_rows
from betahat.runtime.addresses import floats_at
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.intrinsics import prefetch
from betahat.runtime.kernel import helper, kernel

# The numbers in a cache line.
_LINE = 8


@kernel(allocates=False)
def load_block(
    starts: Ints, first: int, count: int, center: Floats, factor: Floats, block: Floats
) -> None:
    for column in range(len(starts)):
        values, target = floats_at(starts[column], first, count), block[column]
        shift, multiple = center[column], factor[column]
        for row in range(count):
            target[row] = (values[row] - shift) * multiple


@kernel
def column_moments(starts: Ints, count: int, means: Floats, squares: Floats) -> None:
    # Shifted apart from the sums, where regrouping would undo the centring.
    shifted = np.empty(count)
    for column in range(len(starts)):
        values = floats_at(starts[column], 0, count)
        mean = values[0]
        for _ in range(2):
            for row in range(count):
                shifted[row] = values[row] - mean
            total, squares[column] = _sum_and_squares(shifted)
            mean += total / count
        means[column] = mean


@helper(reorder=True, inline=False)
def _sum_and_squares(values: Floats) -> tuple[float, float]:
    total = squares = 0.0
    for row in range(len(values)):
        total += values[row]
        squares += values[row] * values[row]
    return total, squares


@kernel
def add_scatter(
    starts: Ints, start: int, stop: int, shift: Floats, block: Floats, sums: Floats, upper: Floats
) -> None:
    """Add up some rows of x - shift and their cross products, of which only the upper triangle
    is right. `upper` is padded to whole tiles. On few columns, BLAS would mostly be packing.
    """
    width, size = block.shape
    ones = np.ones(width)
    for first in range(start, stop, size):
        load_block(starts, first, min(size, stop - first), shift, ones, block)
        for column in range(width):
            for row in range(stop - first, size):
                block[column, row] = 0
            sums[column] += _sum_and_squares(block[column])[0]
        _add_tiles(block, upper, starts, first + size)


@helper(reorder=True, inline=False)
def _add_tiles(block: Floats, upper: Floats, starts: Ints, coming: int) -> None:
    """Meanwhile the rows from `coming` on are fetched, a few lines for each tile."""
    (width, size), side = block.shape, len(upper) // TILE_ROWS
    lines = width * size // (_LINE * side * (side + 1) // 2) + 1
    column = row = 0
    for top in range(0, width, TILE_ROWS):
        for left in range(top, width, TILE_ROWS):
            for _ in range(lines):
                prefetch(floats_at(starts[min(column, width - 1)], coming, size), row)
                column, row = (column, row + _LINE) if row + _LINE < size else (column + 1, 0)
            tile = _tile(block, tile_rows(top, width), tile_rows(left, width))
            for i in range(TILE_ROWS):
                for j in range(TILE_ROWS):
                    upper[np.uint64(top + i), np.uint64(left + j)] += tile[i][j]


@helper(reorder=True)
def _tile(x: Floats, down: Any, across: Any) -> Any:
    """Four columns against four, so that each value loaded serves four sums."""
    a = b = c = d = (0.0, 0.0, 0.0, 0.0)
    for row in range(x.shape[1]):
        values = x[across[0], row], x[across[1], row], x[across[2], row], x[across[3], row]
        a, b = _plus(a, x[down[0], row], values), _plus(b, x[down[1], row], values)
        c, d = _plus(c, x[down[2], row], values), _plus(d, x[down[3], row], values)
    return a, b, c, d


@helper(reorder=True)
def _plus(sums: Any, factor: float, values: Any) -> Any:
    (a, b, c, d), (w, x, y, z) = sums, values
    return a + factor * w, b + factor * x, c + factor * y, d + factor * z
