"""The SVM's kernel functions, evaluated a tile of the kernel matrix at a time."""

from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.distances import TILE_ROWS, tile_distances, tile_products, tile_rows
from betahat.numerics.exponential import LOG2_E, exp2
from betahat.runtime.arrays import Floats, aligned, frozen
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, filled, greater, load, store, where
from betahat.runtime.threads import parallel_map, row_ranges

KINDS = ("linear", "polynomial", "radial", "sigmoid")
LINEAR, POLYNOMIAL, RADIAL, SIGMOID = range(4)

# Far enough from the end of float64's range that no product becomes slow and subnormal.
_LARGEST_EXPONENT = 500.0
# Multiplications in a task: enough to be worth a thread, and few enough for Ctrl-C.
_LEAST_WORK, _MOST_WORK, _TASKS = 1 << 23, 1 << 31, 16


class Kernel(NamedTuple):
    kind: int
    gamma: float
    coef0: float
    degree: int
    # How many columns of the points are keys; see `PointEncoding`.
    keys: int


@helper
def _exp2(power: Any) -> Any:
    return exp2(greater(power, -_LARGEST_EXPONENT))


@helper
def _kernel_values(kernel: Kernel, sums: Any) -> Any:
    """From dot products or, for the radial kernel, from squared distances."""
    if kernel.kind == RADIAL:
        return _exp2(sums * (-kernel.gamma * LOG2_E))
    if kernel.kind == LINEAR:
        return sums
    base = sums * kernel.gamma + kernel.coef0
    if kernel.kind == SIGMOID:
        decay = _exp2(where(base > 0.0, base, 0.0 - base) * (-2 * LOG2_E))
        return where(base > 0.0, 1.0 - decay, decay - 1.0) / (1.0 + decay)
    value = base
    for _ in range(1, kernel.degree):
        value = value * base
    return value


@helper
def _indicator_term(kernel: Kernel, own: float, others: Any) -> Any:
    """What the indicators that keys stand for add to distances, or to products."""
    apart, length = others - own, filled(1.0 if own >= 0 else 0.0)
    if kernel.kind == RADIAL:
        return where(apart * apart > 0.0, where(others < 0.0, length, length + 1.0), 0.0)
    return where(apart * apart > 0.0, 0.0, length)


@helper
def fill_tile(
    kernel: Kernel,
    rows: Floats,
    first: int,
    panels: Floats,
    panel: int,
    out: Floats,
    start: int,
) -> None:
    """Write a tile of the kernel matrix to the rows of `out`, from column `start`."""
    width = rows.shape[1]
    plain, (i, j, k, m) = width - kernel.keys, tile_rows(first, len(rows))
    if kernel.kind == RADIAL:
        a, b, c, d = tile_distances(rows[:, :plain], first, panels, panel)
    else:
        a, b, c, d = tile_products(rows, first, panels, panel, plain, filled(0.0))
    for key in range(plain, width):
        others = load(panels, (panel, key, 0))
        a = a + _indicator_term(kernel, rows[i, key], others)
        b = b + _indicator_term(kernel, rows[j, key], others)
        c = c + _indicator_term(kernel, rows[k, key], others)
        d = d + _indicator_term(kernel, rows[m, key], others)
    store(out, (0, start), _kernel_values(kernel, a))
    store(out, (1, start), _kernel_values(kernel, b))
    store(out, (2, start), _kernel_values(kernel, c))
    store(out, (3, start), _kernel_values(kernel, d))


def kernel_expansion(kernel: Kernel, rows: Floats, duals: Floats, panels: Floats) -> Floats:
    """The kernel expansion `K(panels' points, rows) @ duals`, without ever holding K."""
    rows, outputs = frozen(rows), duals.shape[1]
    padded = np.zeros((len(rows) + TILE_ROWS, outputs))
    padded[: len(rows)] = duals
    sums = aligned(len(panels), outputs, DOUBLES)

    def add_up(span: tuple[int, int]) -> None:
        part = slice(*span)
        _add_expansion(kernel, rows, padded, panels[part], aligned(TILE_ROWS, DOUBLES), sums[part])

    per_panel = 1 + len(rows) * DOUBLES * (rows.shape[1] + outputs + 10)
    work = min(max(per_panel * len(panels) // _TASKS, _LEAST_WORK), _MOST_WORK)
    parallel_map(add_up, row_ranges(len(panels), 1 + work // per_panel))
    return sums.transpose(0, 2, 1).reshape(-1, outputs)


@kernel(allocates=False)
def _add_expansion(
    kernel: Kernel, rows: Floats, duals: Floats, panels: Floats, tile: Floats, sums: Floats
) -> None:
    for panel in range(len(panels)):
        for first in range(0, len(rows), TILE_ROWS):
            fill_tile(kernel, rows, first, panels, panel, tile, 0)
            a, b = load(tile, (0, 0)), load(tile, (1, 0))
            c, d = load(tile, (2, 0)), load(tile, (3, 0))
            four = duals[first:]
            for output in range(duals.shape[1]):
                total = load(sums, (panel, output, 0)) + a * four[0, output] + b * four[1, output]
                store(sums, (panel, output, 0), total + c * four[2, output] + d * four[3, output])
