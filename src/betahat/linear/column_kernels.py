"""The loops behind `Columns`."""

import numpy as np

from betahat.formula.design_kernels import Storage
from betahat.runtime.addresses import codes_at, floats_at
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import kernel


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
