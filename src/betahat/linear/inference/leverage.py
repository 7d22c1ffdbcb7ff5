"""x'Vx for every row x of a design, at a cost that does not grow with the number of levels."""

import numpy as np

from betahat.formula.design import Design
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.kernel import kernel
from betahat.runtime.limits import GRAM_COLUMNS
from betahat.runtime.threads import parallel_map, row_ranges, serial_blas

_TASK_ROWS = 32_768


def quadratic_forms(design: Design, root: Floats) -> Floats:
    """The squared length of each row of X times `root`.

    A rotation gathers all that the numeric columns touch into as many directions. What is left
    belongs to the cells alone, and is looked up for each pair of them.
    """
    first_cell, out = design.layout.first_cell, np.empty(design.height)
    head, pairs = design.layout.to_cells(root), np.empty((0, 0))
    with serial_blas:
        if first_cell < root.shape[1] and len(head) < min(design.height, GRAM_COLUMNS):
            rotation = np.linalg.qr(head[:first_cell].T)[0]
            rest, head = head[first_cell:], head @ rotation
            rest = rest - head[first_cell:] @ rotation.T
            pairs = rest @ rest.T

        def measure(part: tuple[int, int]) -> None:
            lengths = out[slice(*part)]
            for rows, block, cells, values in design.rows(*part).blocks():
                rotated = block @ head[:first_cell]
                _squared_lengths(rotated, cells, values, head[first_cell:], lengths[rows])
                if len(pairs):
                    _add_pairs(cells, values, pairs, lengths[rows])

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
