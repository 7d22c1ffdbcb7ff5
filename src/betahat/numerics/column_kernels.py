"""The loops that read columns by their addresses, and multiply blocks of them."""

from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.distances import TILE_ROWS, tile_products, tile_rows
from betahat.runtime.addresses import floats_at
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.intrinsics import index, integer, prefetch
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, filled, load, store, where

# The numbers in a cache line.
_LINE = 8
_RUN = 1024
# The side of a tile of cross products. Its nine sums and its values fit AVX2's sixteen registers.
SIDE = 3


class ColumnReader(NamedTuple):
    """Where some columns lie, and how to turn a value x into (x - center) * factor."""

    starts: Ints
    # The bytes from one row to the next.
    stride: int
    center: Floats
    factor: Floats
    # What a missing value turns into, which may be NaN.
    missing_as: Floats


@helper
def _load_run(reader: ColumnReader, column: int, first: int, count: int, out: Floats) -> None:
    """Some consecutive values of a column, into the start of `out`."""
    address = reader.starts[column] + first * reader.stride
    if reader.stride != 8:
        for row in range(count):
            out[row] = floats_at(address + row * reader.stride, 0, 1)[0]
        address = integer(out.ctypes.data)
    values, whole = floats_at(address, 0, count), count - count % DOUBLES
    center, factor, blank = reader.center[column], reader.factor[column], reader.missing_as[column]
    for row in range(0, whole, DOUBLES):
        lanes = (load(values, row) - center) * factor
        store(out, row, where(lanes >= -np.inf, lanes, blank))
    for row in range(whole, count):
        value = (values[index(row)] - center) * factor
        out[index(row)] = value if value == value else blank


@helper
def fetch_panel(reader: ColumnReader, column: int, first: int) -> None:
    """Start loading one column's share of the panel of rows from `first` on."""
    if reader.stride == 8:
        share = floats_at(reader.starts[column], first, DOUBLES)
    else:
        share = floats_at(reader.starts[0] + first * reader.stride, column * DOUBLES, DOUBLES)
    for line in range(0, DOUBLES, _LINE):
        prefetch(share, line)


@kernel(allocates=False)
def load_block(
    reader: ColumnReader, first_column: int, first: int, count: int, block: Floats
) -> None:
    """`count` rows from `first` on, of as many columns as `block` has rows."""
    for column in range(len(block)):
        _load_run(reader, first_column + column, first, count, block[column])


@kernel
def add_observed(reader: ColumnReader, start: int, stop: int, height: int, found: Floats) -> None:
    """For the columns from `start` to `stop`: counts, sums and squares, in the rows of `found`."""
    # Shifted apart from the sums, where regrouping would undo the centring.
    run = np.empty((1, _RUN))
    for column in range(start, stop):
        for first in range(0, height, _RUN):
            count = min(_RUN, height - first)
            load_block(reader, column, first, count, run)
            totals = _observed_sums(run[0, :count])
            for place in range(3):
                found[place, column] += totals[place]


@helper(reorder=True, inline=False)
def _observed_sums(values: Floats) -> tuple[float, float, float]:
    count = total = squares = 0.0
    for row in range(len(values)):
        seen = values[row] == values[row]
        value = values[row] if seen else 0.0
        count, total, squares = count + seen, total + value, squares + value * value
    return count, total, squares


@kernel(allocates=False)
def multiply(
    reader: ColumnReader,
    panels: Floats,
    start: int,
    block: Floats,
    room: Floats,
    out: Floats,
    squares: Floats,
) -> None:
    """The rows from `start` on times a matrix, into `out`, and their squared lengths.

    `panels` holds the matrix's columns, and `room` has space for a tile. BLAS would wait
    for each block to load. Here the coming rows are fetched between the tiles.
    """
    width, size = block.shape
    fetches = width * TILE_ROWS // max(len(panels) * DOUBLES, 1) + 1
    for first in range(0, len(out), size):
        count, column, coming = min(size, len(out) - first), 0, start + first + size
        load_block(reader, integer(0), start + first, count, block)
        for panel in range(len(panels)):
            for top in range(0, count, TILE_ROWS):
                for _ in range(fetches):
                    fetch_panel(reader, column, coming)
                    is_last = column + 1 == width
                    column, coming = (0, coming + DOUBLES) if is_last else (column + 1, coming)
                tile = tile_products(block.T, top, panels, panel, width, filled(0.0))
                _store_tile(tile, out, first + top, panel * DOUBLES, room)
        _square_rows(block)
        for row in range(count):
            squares[index(first + row)] = block[0, row]


@helper
def _store_tile(tile: Any, out: Floats, top: int, left: int, room: Floats) -> None:
    """At an edge of `out`, only the part that fits."""
    if top + TILE_ROWS <= len(out) and left + DOUBLES <= out.shape[1]:
        for place in range(TILE_ROWS):
            store(out, (top + place, left), tile[place])
        return
    for place in range(TILE_ROWS):
        store(room, (place, 0), tile[place])
    for column in range(min(DOUBLES, out.shape[1] - left)):
        for place in range(min(TILE_ROWS, len(out) - top)):
            out[index(top + place), index(left + column)] = room[place, column]


@helper
def _square_rows(block: Floats) -> None:
    """Each row's squared length, in place of its first value."""
    for row in range(0, block.shape[1], DOUBLES):
        total = filled(0.0)
        for column in range(len(block)):
            total = total + load(block, (column, row)) * load(block, (column, row))
        store(block, (0, row), total)


@kernel(allocates=False)
def add_scatter(
    reader: ColumnReader, start: int, stop: int, block: Floats, sums: Floats, upper: Floats
) -> None:
    """Add up some rows and their cross products, of which only the upper triangle is right.

    `upper` is padded to whole tiles.
    """
    width, size = block.shape
    for first in range(start, stop, size):
        load_block(reader, integer(0), first, min(size, stop - first), block)
        for column in range(width):
            for row in range(stop - first, size):
                block[column, row] = 0
            sums[column] += _total(block[column])
        _add_tiles(block, upper, reader.starts, first + size)


@helper(reorder=True, inline=False)
def _total(values: Floats) -> float:
    total = 0.0
    for row in range(len(values)):
        total += values[row]
    return total


@helper(reorder=True, inline=False)
def _add_tiles(block: Floats, upper: Floats, starts: Ints, coming: int) -> None:
    """Meanwhile the rows from `coming` on are fetched, a few lines for each tile."""
    (width, size), side = block.shape, len(upper) // SIDE
    lines = width * size // (_LINE * side * (side + 1) // 2) + 1
    column = row = 0
    for top in range(0, width, SIDE):
        for left in range(top, width, SIDE):
            for _ in range(lines):
                prefetch(floats_at(starts[min(column, width - 1)], coming, size), row)
                column, row = (column, row + _LINE) if row + _LINE < size else (column + 1, 0)
            tile = _tile(block, tile_rows(top, width), tile_rows(left, width))
            for i in range(SIDE):
                for j in range(SIDE):
                    upper[index(top + i), index(left + j)] += tile[i][j]


@helper(reorder=True)
def _tile(x: Floats, down: Any, across: Any) -> Any:
    """Three columns against three, so that each value loaded serves three sums."""
    a = b = c = (0.0, 0.0, 0.0)
    for row in range(x.shape[1]):
        values = x[across[0], row], x[across[1], row], x[across[2], row]
        a = _plus(a, x[down[0], row], values)
        b = _plus(b, x[down[1], row], values)
        c = _plus(c, x[down[2], row], values)
    return a, b, c


@helper(reorder=True)
def _plus(sums: Any, factor: float, values: Any) -> Any:
    (a, b, c), (x, y, z) = sums, values
    return a + factor * x, b + factor * y, c + factor * z
