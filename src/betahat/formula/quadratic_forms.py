"""x'Vx for every row x of a design, at a cost that does not grow with the number of levels."""

import numpy as np

from betahat.formula.design import Design
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import kernel
from betahat.runtime.threads import parallel_map, row_ranges, serial_blas

_TASK_ROWS = 32_768


def quadratic_forms(design: Design, root: Floats) -> Floats:
    """The squared length of each row of X times `root`.

    A rotation gathers all that the dense columns touch into as many directions. What is left
    belongs to the cells alone, and is looked up for each pair of them.
    """
    places, out = design.blocks.dense_places[:-1], np.empty(design.height)
    effects, pairs = np.ascontiguousarray(design.blocks.to_cells(root.T).T), np.empty((0, 0))
    with serial_blas:
        if len(places) < root.shape[1] and len(effects) < min(design.height, 2 * root.shape[1]):
            rotation = np.linalg.qr(effects[places].T)[0]
            rest = effects - effects @ rotation @ rotation.T
            effects, pairs = effects @ rotation, rest @ rest.T

        def measure(part: tuple[int, int]) -> None:
            lengths = out[slice(*part)]
            for rows, dense, cells, entries in design.rows(*part).row_blocks():
                _squared_lengths(dense @ effects[places], cells, entries, effects, lengths[rows])
                if len(pairs):
                    _add_pairs(cells, entries, pairs, lengths[rows])

        if design.height:
            parallel_map(measure, row_ranges(design.height, _TASK_ROWS))
    return out


@kernel(reorder=True)
def _squared_lengths(
    rotated: Floats, cells: Ints, values: Floats, effects: Floats, out: Floats
) -> None:
    for row in range(len(out)):
        for slot in range(len(cells)):
            cell, value = np.uint64(cells[slot, row]), values[slot, row]
            for column in range(rotated.shape[1]):
                rotated[row, column] += value * effects[cell, column]
        total = 0.0
        for column in range(rotated.shape[1]):
            total += rotated[row, column] ** 2
        out[row] = total


@kernel
def _add_pairs(cells: Ints, values: Floats, pairs: Floats, out: Floats) -> None:
    for first in range(len(cells)):
        for second in range(first, len(cells)):
            times = 1.0 if first == second else 2.0
            for row in range(len(out)):
                pair = pairs[np.uint64(cells[first, row]), np.uint64(cells[second, row])]
                out[row] += times * pair * values[first, row] * values[second, row]
