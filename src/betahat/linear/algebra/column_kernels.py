"""The loops behind `Columns`."""

import numpy as np

from betahat.formula.design_kernels import Storage
from betahat.runtime.addresses import codes_at, floats_at
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import helper, kernel

# So many rows of a few columns and vectors stay in the processor's first-level cache.
_TILE_ROWS = 1024

_Four = tuple[float, float, float, float]


@helper
def _four_columns(
    storage: Storage, sources: Ints, first: int, start: int, count: int
) -> tuple[tuple[Floats, Floats, Floats, Floats], _Four]:
    """Their values and their shifts. The last column stands in for any past the end."""
    last, at, shift = len(sources) - 1, storage.numeric, storage.shift
    a, b = sources[first], sources[min(first + 1, last)]
    c, d = sources[min(first + 2, last)], sources[min(first + 3, last)]
    values = (
        floats_at(at[a], start, count),
        floats_at(at[b], start, count),
        floats_at(at[c], start, count),
        floats_at(at[d], start, count),
    )
    return values, (shift[a], shift[b], shift[c], shift[d])


@helper
def _shifted(values: tuple[Floats, Floats, Floats, Floats], shift: _Four, row: int) -> _Four:
    """Never reordered, since regrouping would undo the centring."""
    a, b, c, d = values
    return a[row] - shift[0], b[row] - shift[1], c[row] - shift[2], d[row] - shift[3]


@helper(reorder=True)
def _plus(sums: _Four, x: _Four, by: float) -> _Four:
    return sums[0] + x[0] * by, sums[1] + x[1] * by, sums[2] + x[2] * by, sums[3] + x[3] * by


@helper(reorder=True)
def _dot(x: _Four, by: _Four) -> float:
    return x[0] * by[0] + x[1] * by[1] + x[2] * by[2] + x[3] * by[3]


@helper
def _four_at(values: Floats, first: int) -> _Four:
    return values[first], values[first + 1], values[first + 2], values[first + 3]


@helper
def _add_at(target: Floats, first: int, sums: _Four) -> None:
    for at in range(4):
        target[first + at] += sums[at]


@kernel(reorder=True, allocates=False)
def times_numeric(storage: Storage, start: int, sources: Ints, slopes: Floats, out: Floats) -> None:
    """Add X b for each b. The slopes are padded with zeros to a multiple of four columns."""
    grouped = len(out) - len(out) % 3
    for tile in range(0, out.shape[1], _TILE_ROWS):
        count = min(_TILE_ROWS, out.shape[1] - tile)
        for first in range(0, len(sources), 4):
            values, shift = _four_columns(storage, sources, first, start + tile, count)
            for vector in range(0, grouped, 3):
                u, v, w = out[vector, tile:], out[vector + 1, tile:], out[vector + 2, tile:]
                by_u, by_v = _four_at(slopes[vector], first), _four_at(slopes[vector + 1], first)
                by_w = _four_at(slopes[vector + 2], first)
                for row in range(count):
                    x = _shifted(values, shift, row)
                    u[row] += _dot(x, by_u)
                    v[row] += _dot(x, by_v)
                    w[row] += _dot(x, by_w)
            for vector in range(grouped, len(out)):
                u, by_u = out[vector, tile:], _four_at(slopes[vector], first)
                for row in range(count):
                    u[row] += _dot(_shifted(values, shift, row), by_u)


@kernel(allocates=False)
def cross_numeric(storage: Storage, start: int, sources: Ints, given: Floats, out: Floats) -> None:
    """Add X'v for each v, four columns by three vectors at a time. `out` is padded to suit."""
    last = len(given) - 1
    for tile in range(0, given.shape[1], _TILE_ROWS):
        count = min(_TILE_ROWS, given.shape[1] - tile)
        for first in range(0, len(sources), 4):
            values, shift = _four_columns(storage, sources, first, start + tile, count)
            for vector in range(0, len(given), 3):
                u, v = given[vector, tile:], given[min(vector + 1, last), tile:]
                w = given[min(vector + 2, last), tile:]
                by_u = by_v = by_w = (0.0, 0.0, 0.0, 0.0)
                for row in range(count):
                    x = _shifted(values, shift, row)
                    by_u = _plus(by_u, x, u[row])
                    by_v = _plus(by_v, x, v[row])
                    by_w = _plus(by_w, x, w[row])
                _add_at(out[vector], first, by_u)
                _add_at(out[vector + 1], first, by_v)
                _add_at(out[vector + 2], first, by_w)


@helper(reorder=True)
def _plus_square(total: float, x: float, weight: float) -> float:
    return total + x * x * weight


@kernel(allocates=False)
def cross_squares(storage: Storage, start: int, sources: Ints, given: Floats, out: Floats) -> None:
    for at in range(len(sources)):
        values = floats_at(storage.numeric[sources[at]], start, given.shape[1])
        shift = storage.shift[sources[at]]
        for vector in range(len(given)):
            total = 0.0
            for row in range(len(values)):
                total = _plus_square(total, values[row] - shift, given[vector, row])
            out[vector, at] = total


@kernel(allocates=False)
def load_numeric(storage: Storage, start: int, sources: Ints, targets: Ints, block: Floats) -> None:
    for at in range(len(sources)):
        target, shift = block[targets[at]], storage.shift[sources[at]]
        values = floats_at(storage.numeric[sources[at]], start, len(target))
        for row in range(len(target)):
            target[row] = values[row] - shift


@kernel(allocates=False)
def load_coded(
    storage: Storage,
    start: int,
    targets: Ints,
    slots: Ints,
    starts: Ints,
    tables: Floats,
    block: Floats,
) -> None:
    for at in range(len(targets)):
        target, table, slot = block[targets[at]], tables[starts[at] :], slots[at]
        cells = codes_at(storage.cells[slot], start, len(target))
        for row in range(len(target)):
            target[row] = table[np.uint32(cells[row])]
        if storage.values[slot]:
            numbers = floats_at(storage.values[slot], start, len(target))
            for row in range(len(target)):
                target[row] *= numbers[row]


@kernel(allocates=False)
def gather(storage: Storage, start: int, slots: Ints, effects: Floats, out: Floats) -> None:
    count = out.shape[1]
    for slot in slots:
        cells = codes_at(storage.cells[slot], start, count)
        numbers, scaled = floats_at(storage.values[slot], start, count), storage.values[slot] != 0
        for vector in range(len(out)):
            own, target = effects[vector, storage.starts[slot] :], out[vector]
            for row in range(count):
                target[row] += own[np.uint32(cells[row])] * (numbers[row] if scaled else 1.0)


@kernel(allocates=False)
def scatter(
    storage: Storage, start: int, slots: Ints, values: Floats, squared: bool, sums: Floats
) -> None:
    count = values.shape[1]
    for slot in slots:
        cells = codes_at(storage.cells[slot], start, count)
        numbers, scaled = floats_at(storage.values[slot], start, count), storage.values[slot] != 0
        for vector in range(len(values)):
            own, source = sums[vector, storage.starts[slot] :], values[vector]
            for row in range(count):
                entry = numbers[row] if scaled else 1.0
                own[np.uint32(cells[row])] += source[row] * (entry * entry if squared else entry)
