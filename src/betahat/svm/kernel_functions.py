"""An SVM's kernel function, here called its similarity, computed a tile at a time."""

import math
from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.distances import TILE_ROWS, tile_distances, tile_products, tile_rows
from betahat.runtime.arrays import Floats, aligned, frozen
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, filled, load, shifted_bits, store, where
from betahat.runtime.threads import parallel_map, row_ranges

KINDS = ("linear", "polynomial", "radial", "sigmoid")
LINEAR, POLYNOMIAL, RADIAL, SIGMOID = range(4)
# The radial kernel, of points that end with a further column: half of their squared length.
RADIAL_BY_PRODUCTS = 4
# Up to this gamma times squared length, products lose less than 1e-12 of a similarity.
_SAFE_EXPONENT = 1000.0

_LOG2_E = 1 / math.log(2)
# The series of 2 ** x, highest power first. From -1/2 to 1/2 it is good to 1e-14.
_SERIES = np.array([math.log(2) ** power / math.factorial(power) for power in range(11, -1, -1)])
# Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
_ROUNDER = 2.0**52 + 1023
# Far enough from the end of float64's range that no product becomes slow and subnormal.
_MOST_DOUBLINGS = 500.0
# Multiplications in a task: enough to be worth a thread, and few enough for Ctrl-C.
_LEAST_WORK, _MOST_WORK, _TASKS = 1 << 23, 1 << 31, 16


class Similarity(NamedTuple):
    kind: int
    gamma: float
    coef0: float
    degree: int
    # How many columns of the points are keys; see `Space`.
    keys: int

    def for_points(self, points: Floats) -> "Similarity":
        """An equivalent for comparing these points with any others, once they are `lifted`.

        Dot products take half the work of differences, but far from the origin they lose digits.
        """
        if (
            self.kind != RADIAL
            or self.gamma * self._squares(points).max(initial=0) > _SAFE_EXPONENT
        ):
            return self
        return self._replace(kind=RADIAL_BY_PRODUCTS)

    def lifted(self, points: Floats) -> Floats:
        if self.kind != RADIAL_BY_PRODUCTS:
            return points
        return np.concatenate([points, self._squares(points)[:, None] / 2], axis=1)

    def _squares(self, points: Floats) -> Floats:
        plain, keys = np.hsplit(points, [points.shape[1] - self.keys])
        return np.einsum("ij,ij->i", plain, plain) + np.count_nonzero(keys >= 0, axis=1)


@helper
def _two_to_the(power: Any) -> Any:
    power = where(power > -_MOST_DOUBLINGS, power, -_MOST_DOUBLINGS)
    rounded = power + _ROUNDER
    fraction = power - (rounded - _ROUNDER)
    value = filled(_SERIES[0])
    for term in range(1, len(_SERIES)):
        value = value * fraction + _SERIES[term]
    return value * shifted_bits(rounded, 52)


@helper
def _finish(similarity: Similarity, sums: Any, rate: float) -> Any:
    """Similarities from products; or from distances, which times `rate` are powers of two."""
    if similarity.kind == RADIAL or similarity.kind == RADIAL_BY_PRODUCTS:
        return _two_to_the(sums * rate)
    if similarity.kind == LINEAR:
        return sums
    base = sums * similarity.gamma + similarity.coef0
    if similarity.kind == SIGMOID:
        decay = _two_to_the(where(base > 0.0, base, 0.0 - base) * (-2 * _LOG2_E))
        return where(base > 0.0, 1.0 - decay, decay - 1.0) / (1.0 + decay)
    value = base
    for _ in range(1, similarity.degree):
        value = value * base
    return value


@helper
def _key_term(similarity: Similarity, own: float, others: Any) -> Any:
    """What the indicators that keys stand for add to distances, or to products."""
    apart, length = others - own, filled(1.0 if own >= 0 else 0.0)
    if similarity.kind == RADIAL:
        return where(apart * apart > 0.0, where(others < 0.0, length, length + 1.0), 0.0)
    return where(apart * apart > 0.0, 0.0, length)


@helper
def fill_tile(
    similarity: Similarity,
    rows: Floats,
    first: int,
    panels: Floats,
    panel: int,
    out: Floats,
    start: int,
) -> None:
    """Write a tile's similarities to the rows of `out`, from column `start`."""
    width, rate, offsets = rows.shape[1], -similarity.gamma * _LOG2_E, filled(0.0)
    if similarity.kind == RADIAL_BY_PRODUCTS:
        width, rate = width - 1, -2 * rate
        offsets = 0.0 - load(panels, (panel, width, 0))
    plain, (i, j, k, m) = width - similarity.keys, tile_rows(first, len(rows))
    if similarity.kind == RADIAL:
        a, b, c, d = tile_distances(rows[:, :plain], first, panels, panel)
    else:
        a, b, c, d = tile_products(rows, first, panels, panel, plain, offsets)
    for key in range(plain, width):
        others = load(panels, (panel, key, 0))
        a = a + _key_term(similarity, rows[i, key], others)
        b = b + _key_term(similarity, rows[j, key], others)
        c = c + _key_term(similarity, rows[k, key], others)
        d = d + _key_term(similarity, rows[m, key], others)
    if similarity.kind == RADIAL_BY_PRODUCTS:
        a, b, c, d = a - rows[i, width], b - rows[j, width], c - rows[k, width], d - rows[m, width]
    store(out, (0, start), _finish(similarity, a, rate))
    store(out, (1, start), _finish(similarity, b, rate))
    store(out, (2, start), _finish(similarity, c, rate))
    store(out, (3, start), _finish(similarity, d, rate))


def expand(similarity: Similarity, rows: Floats, duals: Floats, panels: Floats) -> Floats:
    """`similarities(panels' points, rows) @ duals`, without ever holding the similarities."""
    rows, outputs = frozen(rows), duals.shape[1]
    padded = np.zeros((len(rows) + TILE_ROWS, outputs))
    padded[: len(rows)] = duals
    sums = aligned(len(panels), outputs, DOUBLES)

    def add_up(span: tuple[int, int]) -> None:
        part = slice(*span)
        _expand(similarity, rows, padded, panels[part], aligned(TILE_ROWS, DOUBLES), sums[part])

    per_panel = 1 + len(rows) * DOUBLES * (rows.shape[1] + outputs + 10)
    work = min(max(per_panel * len(panels) // _TASKS, _LEAST_WORK), _MOST_WORK)
    parallel_map(add_up, row_ranges(len(panels), 1 + work // per_panel))
    return sums.transpose(0, 2, 1).reshape(-1, outputs)


@kernel(allocates=False)
def _expand(
    similarity: Similarity, rows: Floats, duals: Floats, panels: Floats, tile: Floats, sums: Floats
) -> None:
    for panel in range(len(panels)):
        for first in range(0, len(rows), TILE_ROWS):
            fill_tile(similarity, rows, first, panels, panel, tile, 0)
            a, b = load(tile, (0, 0)), load(tile, (1, 0))
            c, d = load(tile, (2, 0)), load(tile, (3, 0))
            four = duals[first:]
            for output in range(duals.shape[1]):
                total = load(sums, (panel, output, 0)) + a * four[0, output] + b * four[1, output]
                store(sums, (panel, output, 0), total + c * four[2, output] + d * four[3, output])
