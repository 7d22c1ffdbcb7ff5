"""The loops behind a design's products. All work in cell space (see `layout`)."""

from typing import NamedTuple

import numpy as np

from betahat.runtime.addresses import codes_at, floats_at
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import helper, kernel


class Storage(NamedTuple):
    """Where a design's columns are."""

    # The address of each numeric column, and what is subtracted from it.
    numeric: Ints
    shift: Floats
    # For each slot: the address of its cells, the address of its values (0 if they are all one),
    # and the position in cell space of its first cell.
    cells: Ints
    values: Ints
    starts: Ints


@kernel(reorder=True)
def sampled_means(numeric: Ints, start: int, count: int, out: Floats) -> None:
    """Rough means, from evenly spaced rows. Centring needs no more."""
    step = max(1, count // 128)
    for column in range(len(numeric)):
        values = floats_at(numeric[column], start, count)
        total, used = 0.0, 0
        for row in range(0, count, step):
            total += values[row] - values[0]
            used += 1
        out[column] = values[0] + total / used


@kernel
def times_vector(storage: Storage, start: int, coefficients: Floats, out: Floats) -> None:
    count = len(out)
    for row in range(count):
        out[row] = coefficients[0]
    for column in range(len(storage.numeric)):
        slope, shift = coefficients[1 + column], storage.shift[column]
        if slope != 0:
            values = floats_at(storage.numeric[column], start, count)
            for row in range(count):
                out[row] += slope * (values[row] - shift)
    for slot in range(len(storage.cells)):
        cells = codes_at(storage.cells[slot], start, count)
        effects = coefficients[storage.starts[slot] :]
        if storage.values[slot]:
            values = floats_at(storage.values[slot], start, count)
            for row in range(count):
                out[row] += effects[np.uint32(cells[row])] * values[row]
        else:
            for row in range(count):
                out[row] += effects[np.uint32(cells[row])]


@helper(reorder=True)
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for row in range(len(left)):
        total += left[row] * right[row]
    return total


@kernel
def cross_vector(storage: Storage, start: int, vector: Floats, out: Floats) -> None:
    count = len(vector)
    # Shifted apart from the sum, where regrouping would undo the centring.
    shifted = np.empty(count)
    for row in range(count):
        shifted[row] = 1.0
    out[0] += dot(shifted, vector)
    for column in range(len(storage.numeric)):
        values, shift = floats_at(storage.numeric[column], start, count), storage.shift[column]
        for row in range(count):
            shifted[row] = values[row] - shift
        out[1 + column] += dot(shifted, vector)
    for slot in range(len(storage.cells)):
        cells = codes_at(storage.cells[slot], start, count)
        sums = out[storage.starts[slot] :]
        if storage.values[slot]:
            values = floats_at(storage.values[slot], start, count)
            for row in range(count):
                sums[np.uint32(cells[row])] += vector[row] * values[row]
        else:
            for row in range(count):
                sums[np.uint32(cells[row])] += vector[row]


@kernel
def load_numeric(storage: Storage, start: int, scale: Floats, block: Floats) -> None:
    """Fill the first columns of a block of rows: the constant and the numbers, times `scale`."""
    tile = 64
    for first in range(0, len(block), tile):
        count = min(tile, len(block) - first)
        rows, factors = block[first : first + count], scale[first : first + count]
        for row in range(count):
            rows[row, 0] = factors[row]
        for column in range(len(storage.numeric)):
            values = floats_at(storage.numeric[column], start + first, count)
            shift, target = storage.shift[column], np.uint64(1 + column)
            for row in range(count):
                rows[row, target] = (values[row] - shift) * factors[row]


@kernel
def load_slots(storage: Storage, start: int, scale: Floats, cells: Ints, values: Floats) -> None:
    """For each slot and row: the cell, counted across slots, and its value times `scale`."""
    count = len(scale)
    for slot in range(len(storage.cells)):
        codes = codes_at(storage.cells[slot], start, count)
        first = storage.starts[slot] - storage.starts[0]
        for row in range(count):
            cells[slot, row] = first + codes[row]
            values[slot, row] = scale[row]
        if storage.values[slot]:
            numbers = floats_at(storage.values[slot], start, count)
            for row in range(count):
                values[slot, row] *= numbers[row]


@kernel(reorder=True)
def scatter_rows(cells: Ints, values: Floats, block: Floats, sums: Floats) -> None:
    """Add each row of the block, times its value, to the sums of its cell."""
    for row in range(len(block)):
        for slot in range(len(cells)):
            cell, value = np.uint64(cells[slot, row]), values[slot, row]
            for column in range(block.shape[1]):
                sums[cell, column] += value * block[row, column]


@kernel(reorder=True)
def gather_rows(cells: Ints, values: Floats, effects: Floats, out: Floats) -> None:
    """Add to each row the effects of its cells, times their values."""
    for row in range(len(out)):
        for slot in range(len(cells)):
            cell, value = np.uint64(cells[slot, row]), values[slot, row]
            for column in range(out.shape[1]):
                out[row, column] += value * effects[cell, column]


@kernel
def scatter_pairs(cells: Ints, values: Floats, count: int, sums: Floats) -> None:
    """The upper triangle of the cells' cross products."""
    for first in range(len(cells)):
        for second in range(first, len(cells)):
            for row in range(count):
                left, right = np.uint64(cells[first, row]), np.uint64(cells[second, row])
                sums[left, right] += values[first, row] * values[second, row]


@kernel
def spread_gram(by_numeric: Floats, pairs: Floats, places: Ints, out: Floats) -> None:
    """Copy the cross products to both triangles of `out`, which starts as zeros."""
    numeric = by_numeric.shape[1]
    for first in range(len(places)):
        row = places[first]
        if row < 0:
            continue
        for second in range(numeric):
            column = places[second]
            if column >= 0:
                out[row, column] = out[column, row] = by_numeric[first, second]
        if first < numeric:
            continue
        for second in range(first, len(places)):
            value, column = pairs[first - numeric, second - numeric], places[second]
            if value != 0 and column >= 0:
                out[row, column] = out[column, row] = value
