"""The loops behind a design's products, in the cell space of `blocks`.

Where a kernel takes several vectors, each is a row of its array.
"""

from typing import NamedTuple

import numpy as np

from betahat.runtime.addresses import codes_at, floats_at
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.kernel import helper, kernel

# So many rows of a few columns and vectors stay in the processor's first-level cache.
_TILE_ROWS = 1024
# Three columns by three vectors fit in the sixteen registers of AVX2.
_Three = tuple[float, float, float]
_Columns = tuple[Floats, Floats, Floats]


class Storage(NamedTuple):
    """Where a design's columns are."""

    # The address of each dense column, and what is subtracted from it.
    numeric: Ints
    shift: Floats
    # For each slot: the address of its codes, the address of its values (0 if they are all one),
    # and the number of its first cell.
    codes: Ints
    values: Ints
    starts: Ints


class BlockIndex(NamedTuple):
    """Which of the stored columns are in use, and their places in cell space."""

    constant: int
    # The dense columns: their positions in the storage, and their places.
    sources: Ints
    places: Ints
    slots: Ints
    # The place of every cell.
    cells: Ints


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


@helper
def _three_columns(
    storage: Storage, sources: Ints, first: int, start: int, count: int
) -> tuple[_Columns, _Three]:
    """Their values and their shifts. The last column stands in for any past the end."""
    last, at, shift = len(sources) - 1, storage.numeric, storage.shift
    a, b, c = sources[first], sources[min(first + 1, last)], sources[min(first + 2, last)]
    values = (
        floats_at(at[a], start, count),
        floats_at(at[b], start, count),
        floats_at(at[c], start, count),
    )
    return values, (shift[a], shift[b], shift[c])


@helper
def _shifted(values: _Columns, shift: _Three, row: int) -> _Three:
    """Never reordered, since regrouping would undo the centring."""
    a, b, c = values
    return a[row] - shift[0], b[row] - shift[1], c[row] - shift[2]


@helper(reorder=True)
def _plus(sums: _Three, x: _Three, by: float) -> _Three:
    return sums[0] + x[0] * by, sums[1] + x[1] * by, sums[2] + x[2] * by


@helper(reorder=True)
def _dot(x: _Three, by: _Three) -> float:
    return x[0] * by[0] + x[1] * by[1] + x[2] * by[2]


@helper
def _three_slopes(coefficients: Floats, places: Ints, first: int) -> _Three:
    """Zeros past the end."""
    left = len(places) - first
    return (
        coefficients[places[first]],
        coefficients[places[first + 1]] if left > 1 else 0.0,
        coefficients[places[first + 2]] if left > 2 else 0.0,
    )


@helper
def _add_three(target: Floats, places: Ints, first: int, sums: _Three) -> None:
    for at in range(min(3, len(places) - first)):
        target[places[first + at]] += sums[at]


@helper
def _slot(
    storage: Storage, index: BlockIndex, slot: int, start: int, count: int
) -> tuple[Codes, Ints, Floats, bool]:
    """Its codes, the place of each code, its values, and whether it has any but ones."""
    values, places = storage.values[slot], index.cells[storage.starts[slot] :]
    codes = codes_at(storage.codes[slot], start, count)
    return codes, places, floats_at(values, start, count), values != 0


@kernel(reorder=True, allocates=False)
def times(
    storage: Storage, index: BlockIndex, start: int, b: Floats, begin: int, end: int, out: Floats
) -> None:
    """X b for each b, on rows `begin` to `end`: three columns by three vectors at a time."""
    grouped, places = len(out) - len(out) % 3, index.places
    for tile in range(begin, end, _TILE_ROWS):
        count = min(_TILE_ROWS, end - tile)
        for vector in range(len(out)):
            _times_categorical(storage, index, start + tile, b[vector], out[vector, tile:][:count])
        for first in range(0, len(places), 3):
            values, shift = _three_columns(storage, index.sources, first, start + tile, count)
            for at in range(0, grouped, 3):
                u, v, w = out[at, tile:], out[at + 1, tile:], out[at + 2, tile:]
                by_u = _three_slopes(b[at], places, first)
                by_v = _three_slopes(b[at + 1], places, first)
                by_w = _three_slopes(b[at + 2], places, first)
                for row in range(count):
                    x = _shifted(values, shift, row)
                    u[row] += _dot(x, by_u)
                    v[row] += _dot(x, by_v)
                    w[row] += _dot(x, by_w)
            for at in range(grouped, len(out)):
                u, by_u = out[at, tile:], _three_slopes(b[at], places, first)
                for row in range(count):
                    u[row] += _dot(_shifted(values, shift, row), by_u)


@helper
def _times_categorical(
    storage: Storage, index: BlockIndex, start: int, b: Floats, out: Floats
) -> None:
    """Write the part of X b that the constant and the slots give."""
    for row in range(len(out)):
        out[row] = b[index.constant]
    for slot in index.slots:
        codes, places, values, scaled = _slot(storage, index, slot, start, len(out))
        for row in range(len(out)):
            out[row] += b[np.uint64(places[np.uint32(codes[row])])] * (
                values[row] if scaled else 1.0
            )


@kernel(allocates=False)
def cross(storage: Storage, index: BlockIndex, start: int, given: Floats, out: Floats) -> None:
    """Add X'v for each v, three columns by three vectors at a time."""
    grouped, places = len(given) - len(given) % 3, index.places
    for tile in range(0, given.shape[1], _TILE_ROWS):
        count = min(_TILE_ROWS, given.shape[1] - tile)
        for at in range(len(given)):
            _cross_categorical(storage, index, start + tile, given[at, tile:][:count], 1, out[at])
        for first in range(0, len(places), 3):
            values, shift = _three_columns(storage, index.sources, first, start + tile, count)
            for at in range(0, grouped, 3):
                u, v, w = given[at, tile:], given[at + 1, tile:], given[at + 2, tile:]
                by_u = by_v = by_w = (0.0, 0.0, 0.0)
                for row in range(count):
                    x = _shifted(values, shift, row)
                    by_u = _plus(by_u, x, u[row])
                    by_v = _plus(by_v, x, v[row])
                    by_w = _plus(by_w, x, w[row])
                _add_three(out[at], places, first, by_u)
                _add_three(out[at + 1], places, first, by_v)
                _add_three(out[at + 2], places, first, by_w)
            for at in range(grouped, len(given)):
                u, by_u = given[at, tile:], (0.0, 0.0, 0.0)
                for row in range(count):
                    by_u = _plus(by_u, _shifted(values, shift, row), u[row])
                _add_three(out[at], places, first, by_u)


@helper(reorder=True)
def _plus_product(total: float, x: float, y: float) -> float:
    return total + x * y


@helper
def _cross_categorical(
    storage: Storage, index: BlockIndex, start: int, vector: Floats, power: int, out: Floats
) -> None:
    """Add the constant's and the slots' part of X'v, with X's entries to the power 1 or 2."""
    total = 0.0
    for row in range(len(vector)):
        total = _plus_product(total, vector[row], 1.0)
    out[index.constant] += total
    for slot in index.slots:
        codes, places, values, scaled = _slot(storage, index, slot, start, len(vector))
        for row in range(len(vector)):
            entry = values[row] if scaled else 1.0
            entry = entry * entry if power == 2 else entry
            out[np.uint64(places[np.uint32(codes[row])])] += vector[row] * entry


@kernel(allocates=False)
def cross_squares(
    storage: Storage, index: BlockIndex, start: int, given: Floats, out: Floats
) -> None:
    """As `cross`, for the squares of X's entries."""
    for vector in range(len(given)):
        _cross_categorical(storage, index, start, given[vector], 2, out[vector])
    for at in range(len(index.sources)):
        values = floats_at(storage.numeric[index.sources[at]], start, given.shape[1])
        shift = storage.shift[index.sources[at]]
        for vector in range(len(given)):
            total = 0.0
            for row in range(len(values)):
                entry = values[row] - shift
                total = _plus_product(total, entry * entry, given[vector, row])
            out[vector, index.places[at]] = total


@kernel(allocates=False)
def load_columns(storage: Storage, index: BlockIndex, start: int, out: Floats) -> None:
    """Write X', dummies and all. If there are any, `out` must start as zeros."""
    count = out.shape[1]
    for row in range(count):
        out[index.constant, row] = 1.0
    for at in range(len(index.sources)):
        target, shift = out[index.places[at]], storage.shift[index.sources[at]]
        values = floats_at(storage.numeric[index.sources[at]], start, count)
        for row in range(count):
            target[row] = values[row] - shift
    for slot in index.slots:
        codes, places, values, scaled = _slot(storage, index, slot, start, count)
        for row in range(count):
            out[np.uint64(places[np.uint32(codes[row])]), row] = values[row] if scaled else 1.0


@kernel(allocates=False)
def load_rows(
    storage: Storage,
    index: BlockIndex,
    start: int,
    scale: Floats,
    dense: Floats,
    cells: Ints,
    entries: Floats,
) -> None:
    """Some rows times `scale`: the constant and dense columns, and each slot's place and entry."""
    tile = 64
    for first in range(0, len(dense), tile):
        count = min(tile, len(dense) - first)
        rows, factors = dense[first : first + count], scale[first : first + count]
        for row in range(count):
            rows[row, 0] = factors[row]
        for at in range(len(index.sources)):
            values = floats_at(storage.numeric[index.sources[at]], start + first, count)
            shift, target = storage.shift[index.sources[at]], np.uint64(1 + at)
            for row in range(count):
                rows[row, target] = (values[row] - shift) * factors[row]
    for at in range(len(index.slots)):
        codes, places, values, scaled = _slot(storage, index, index.slots[at], start, len(dense))
        for row in range(len(dense)):
            cells[at, row] = places[np.uint32(codes[row])]
            entries[at, row] = scale[row] * (values[row] if scaled else 1.0)


@kernel(reorder=True, allocates=False)
def scatter_rows(cells: Ints, entries: Floats, dense: Floats, sums: Floats) -> None:
    """The products of cells with dense columns: add each row, times its entry, to its cell."""
    for row in range(len(dense)):
        for slot in range(len(cells)):
            cell, entry = np.uint64(cells[slot, row]), entries[slot, row]
            for column in range(dense.shape[1]):
                sums[cell, column] += entry * dense[row, column]


@kernel(allocates=False)
def scatter_pairs(
    cells: Ints, entries: Floats, others: Ints, other_entries: Floats, count: int, sums: Floats
) -> None:
    """The products of cells with other cells. Of a set with itself, each pair of slots once."""
    is_same = cells.ctypes.data == others.ctypes.data
    for first in range(len(cells)):
        for second in range(first if is_same else 0, len(others)):
            for row in range(count):
                left, right = np.uint64(cells[first, row]), np.uint64(others[second, row])
                sums[left, right] += entries[first, row] * other_entries[second, row]


@kernel(allocates=False)
def complete_gram(by_dense: Floats, places: Ints, gram: Floats) -> None:
    """Make the cells' products symmetric, and add every place's with the dense columns."""
    for first in range(len(gram)):
        for second in range(first + 1, len(gram)):
            gram[first, second] = gram[second, first] = gram[first, second] + gram[second, first]
    for first in range(len(gram)):
        for at in range(by_dense.shape[1]):
            gram[first, places[at]] = gram[places[at], first] = by_dense[first, at]


@kernel(allocates=False)
def add_by_group(block: Floats, groups: Codes, multipliers: Floats, sums: Floats) -> None:
    """`block` and `sums` have a row for each column."""
    for column in range(len(block)):
        for row in range(len(groups)):
            sums[column, np.uint32(groups[row])] += multipliers[row] * block[column, row]
