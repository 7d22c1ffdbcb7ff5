"""The loops that read columns by their addresses, and multiply blocks of them."""

from typing import Any

import numpy as np

from betahat.neighbors.distances import TILE_ROWS, tile_rows
from betahat.runtime.addresses import floats_at
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import helper, kernel

_FEW_COLUMNS = 128


@kernel(allocates=False)
def load_block(starts: Ints, first: int, center: Floats, factor: Floats, block: Floats) -> None:
    count = block.shape[1]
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


def add_products(by_column: Floats, products: Floats) -> None:
    """Of each column with each. On few columns, BLAS would spend most of its time packing."""
    if len(by_column) <= _FEW_COLUMNS:
        _add_by_tiles(by_column, products)
    else:
        products += by_column @ by_column.T


@kernel(reorder=True, allocates=False)
def _add_by_tiles(by_column: Floats, products: Floats) -> None:
    width = len(by_column)
    for top in range(0, width, TILE_ROWS):
        for left in range(top, width, TILE_ROWS):
            tile = _tile(by_column, tile_rows(top, width), tile_rows(left, width))
            for i in range(top, min(top + TILE_ROWS, width)):
                for j in range(max(left, i), min(left + TILE_ROWS, width)):
                    products[j, i] = products[i, j] = products[i, j] + tile[i - top][j - left]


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
