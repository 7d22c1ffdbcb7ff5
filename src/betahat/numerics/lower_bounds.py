"""A fast lower bound on squared distances, which rules most pairs out."""

from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.distances import tile_products
from betahat.runtime.arrays import Array, Floats, aligned, frozen
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import SINGLES, load

# Covers products that underflow.
_LEAST_MARGIN = 1e-36
# A greater norm may have overflowed. It becomes NaN, which rules nothing out.
_MOST_NORM = 1e36


class Screen(NamedTuple):
    """Points in float32, for lower bounds on distances at the price of a matrix product.

    With `rows, norms = screen_rows(queries, ...)`, made with the same centre and scale,

        screen_tile(screen, rows, i, panel)[0] + norms[i]

    is at most the exact distance from query i to each of the panel's points, and falls short of it
    by at most `2 * rounding_margin(width) * (|query|² + |point|²)`. That holds in the coordinates
    `(x - center) * scale`, so centre on the data, and scale them to within 1e-15 and 1e15.
    """

    panels: Array
    # Each point's squared length, less its share of the margin. Infinite past the last point.
    norms: Array


def rounding_margin(width: int) -> float:
    """Twice the unit roundoff of float32 for each term of the sum, and for rounding the inputs."""
    return (width + 8) * 2.0**-23


def screen_points(points: Floats, center: Floats, scale: Floats) -> Screen:
    count = -(-len(points) // SINGLES)
    panels = aligned(count, points.shape[1], SINGLES, dtype=np.float32, zeroed=False)
    norms = np.full(count * SINGLES, np.inf, dtype=np.float32)
    panels[-1:] = 0
    margin = rounding_margin(points.shape[1])
    _round(frozen(points), frozen(center), frozen(scale), -2.0, margin, panels, norms)
    return Screen(panels, norms)


def screen_rows(
    queries: Floats, center: Floats, scale: Floats, factor: float = 1.0
) -> tuple[Array, Array]:
    """Queries times `factor` in float32, and their squared lengths less a share of the margin."""
    rows = np.empty((*queries.shape, 1), dtype=np.float32)
    norms = np.empty(len(queries), dtype=np.float32)
    margin = rounding_margin(queries.shape[1])
    _round(frozen(queries), frozen(center), frozen(scale), factor, margin, rows, norms)
    return rows.reshape(queries.shape), norms


@kernel(allocates=False)
def _round(
    points: Floats,
    center: Floats,
    scale: Floats,
    factor: float,
    margin: float,
    panels: Array,
    norms: Array,
) -> None:
    width = np.uint64(panels.shape[2])
    for row in range(len(points)):
        panel, place, norm = np.uint64(row) // width, np.uint64(row) % width, 0.0
        for column in range(points.shape[1]):
            value = (points[row, column] - center[column]) * scale[column]
            panels[panel, column, place] = factor * value
            norm += value * value
        norms[row] = norm * (1 - margin) - _LEAST_MARGIN if norm <= _MOST_NORM else np.nan


@helper
def screen_tile(screen: Screen, rows: Array, first: int, panel: int) -> Any:
    """For each row of a tile, lanes of its lower bounds, less its own norm; see `Screen`."""
    norms = load(screen.norms, panel * SINGLES)
    return tile_products(rows, first, screen.panels, panel, rows.shape[1], norms)
