"""The SVM's kernel functions, evaluated a tile of the kernel matrix at a time."""

from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.distances import (
    TILE_ROWS,
    in_panels,
    tile_distances,
    tile_products,
    tile_rows,
)
from betahat.numerics.exponential import LOG2_E, exp2
from betahat.runtime.arrays import Array, Floats, aligned, frozen
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, filled, greater, load, store, where
from betahat.runtime.threads import parallel_map, row_ranges

KINDS = ("linear", "polynomial", "radial", "sigmoid")
# The last is the radial kernel, of points that are `lifted`.
LINEAR, POLYNOMIAL, RADIAL, SIGMOID, LIFTED = range(5)

# Far enough from the end of float64's range that no product becomes slow and subnormal.
_LARGEST_EXPONENT = 500.0
# Up to this gamma times squared length, products lose about 1e-12 of a kernel value.
_NEAR_ORIGIN = 1000.0
# So many values of the rows stay in the cache while the panels visit them.
_CACHED_VALUES = 1 << 15
# Multiplications in a task: enough to be worth a thread, and few enough for Ctrl-C.
_LEAST_WORK, _MOST_WORK, _TASKS = 1 << 22, 1 << 31, 8


class Kernel(NamedTuple):
    kind: int
    gamma: float
    coef0: float
    degree: int
    # How many columns of the points are keys; see `PointEncoding`.
    keys: int

    def for_points(self, points: Floats) -> "Kernel":
        """An equivalent that compares these points with any others, once both are `lifted`.

        Dot products take half the work of differences, but far from the origin they lose digits.
        """
        suits = self.kind == RADIAL and not self.keys
        suits = suits and _exponents(points, self.gamma).max(initial=0) <= _NEAR_ORIGIN
        return self._replace(kind=LIFTED) if suits else self

    def lifted(self, points: Floats, dtype: type = np.float64) -> Array:
        return _lifted(points, self.gamma, dtype) if self.kind == LIFTED else points


@np.errstate(over="ignore")
def _exponents(points: Floats, gamma: float) -> Floats:
    return gamma * np.einsum("ij,ij->i", points, points)


@np.errstate(over="ignore")
def _lifted(points: Floats, gamma: float, dtype: type) -> Array:
    """Such that log K is a dot product, less the last column of each of the two points."""
    result: Array = np.empty((len(points), points.shape[1] + 1), dtype)
    np.multiply(points, np.sqrt(2 * gamma), out=result[:, :-1])
    result[:, -1] = _exponents(points, gamma)
    return result


@helper
def _exp2(power: Any) -> Any:
    return exp2(greater(power, -_LARGEST_EXPONENT))


@helper
def _kernel_values(kernel: Kernel, sums: Any) -> Any:
    """From dot products; for the radial kernel, from squared distances or its logarithm."""
    if kernel.kind == RADIAL or kernel.kind == LIFTED:
        return _exp2(sums * (LOG2_E if kernel.kind == LIFTED else -kernel.gamma * LOG2_E))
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
def _tile(kernel: Kernel, rows: Floats, first: int, panels: Floats, panel: int) -> Any:
    """For each row of a tile, lanes of its kernel values with a panel's points."""
    width = rows.shape[1]
    plain, (i, j, k, m) = width - kernel.keys, tile_rows(first, len(rows))
    if kernel.kind == RADIAL:
        a, b, c, d = tile_distances(rows[:, :plain], first, panels, panel)
    elif kernel.kind == LIFTED:
        last = width - 1
        offsets = 0.0 - load(panels, (panel, last, 0))
        a, b, c, d = tile_products(rows, first, panels, panel, last, offsets)
        a, b, c, d = a - rows[i, last], b - rows[j, last], c - rows[k, last], d - rows[m, last]
    else:
        a, b, c, d = tile_products(rows, first, panels, panel, plain, filled(0.0))
    for key in range(plain, width):
        others = load(panels, (panel, key, 0))
        a = a + _indicator_term(kernel, rows[i, key], others)
        b = b + _indicator_term(kernel, rows[j, key], others)
        c = c + _indicator_term(kernel, rows[k, key], others)
        d = d + _indicator_term(kernel, rows[m, key], others)
    a, b = _kernel_values(kernel, a), _kernel_values(kernel, b)
    return a, b, _kernel_values(kernel, c), _kernel_values(kernel, d)


def fill_kernel_matrix(kernel: Kernel, points: Floats, out: Floats) -> None:
    """`out` is padded to whole panels, both ways."""
    _fill_matrix(kernel, frozen(points), in_panels(points, np.arange(len(points))), out)


@kernel(allocates=False)
def _fill_matrix(kernel: Kernel, rows: Floats, panels: Floats, out: Floats) -> None:
    for first in range(0, len(rows), TILE_ROWS):
        for panel in range(len(panels)):
            tile = _tile(kernel, rows, first, panels, panel)
            for place in range(TILE_ROWS):
                store(out, (first + place, panel * DOUBLES), tile[place])


def kernel_expansion(kernel: Kernel, rows: Floats, duals: Floats, panels: Floats) -> Floats:
    """The kernel expansion `K(panels' points, rows) @ duals`, without ever holding K."""
    rows, outputs = frozen(rows), duals.shape[1]
    padded = np.zeros((len(rows) + TILE_ROWS, outputs))
    padded[: len(rows)] = duals
    sums = aligned(len(panels), outputs, DOUBLES)
    run = TILE_ROWS * (1 + _CACHED_VALUES // TILE_ROWS // rows.shape[1])

    def add_up(span: tuple[int, int]) -> None:
        part = slice(*span)
        for top in range(0, len(rows), run):
            _add_expansion(kernel, rows[top : top + run], padded[top:], panels[part], sums[part])

    work = len(panels) * len(rows) * DOUBLES * (rows.shape[1] + outputs + 10)
    # An even number, so that one thread does not finish alone.
    tasks = max(min(work // _LEAST_WORK, _TASKS), work // _MOST_WORK) // 2 * 2 or 1
    parallel_map(add_up, row_ranges(len(panels), -(-len(panels) // tasks)))
    return sums.transpose(0, 2, 1).reshape(-1, outputs)


@kernel(allocates=False)
def _add_expansion(
    kernel: Kernel, rows: Floats, duals: Floats, panels: Floats, sums: Floats
) -> None:
    for panel in range(len(panels)):
        for first in range(0, len(rows), TILE_ROWS):
            a, b, c, d = _tile(kernel, rows, first, panels, panel)
            four = duals[first:]
            for output in range(duals.shape[1]):
                total = load(sums, (panel, output, 0)) + a * four[0, output] + b * four[1, output]
                store(sums, (panel, output, 0), total + c * four[2, output] + d * four[3, output])
