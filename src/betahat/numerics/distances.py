"""Squared Euclidean distances, as sums of squared differences, which lose no digits to an offset.

Work on many pairs goes by tiles: `TILE_ROWS` rows against one *panel*, which is as many points as
a vector has lanes, stored by column.
"""

from typing import Any

import numpy as np

from betahat.runtime.arrays import Array, Floats, Ints, aligned, frozen
from betahat.runtime.kernel import helper, kernel
from betahat.runtime.lanes import DOUBLES, filled, load

TILE_ROWS = 4


@helper(reorder=True)
def squared_distance(
    left: Floats, i: int, right: Floats, j: int, scale: Floats | None = None
) -> float:
    """Between `left[i]` and `right[j]`, with each column's difference times its `scale`."""
    total = 0.0
    for column in range(left.shape[1]):
        difference = left[np.uint64(i), column] - right[np.uint64(j), column]
        if scale is not None:
            difference *= scale[column]
        total += difference * difference
    return total


@helper
def run_distances(
    rows: Floats, i: int, columns: Floats, start: int, scale: Floats | None = None
) -> Any:
    """Lanes of distances from `rows[i]` to points stored by column, from `start` on.

    `columns` needs room for a whole vector past its last point.
    """
    total = filled(0.0)
    for column in range(len(columns)):
        difference = load(columns, (column, start)) - rows[np.uint64(i), column]
        if scale is not None:
            difference = difference * scale[column]
        total = total + difference * difference
    return total


@helper
def tile_rows(first: int, count: int) -> tuple[Any, Any, Any, Any]:
    """The rows of the tile that starts at `first`. Past the end, the last row stands in."""
    last = count - 1
    return (
        np.uint64(first),
        np.uint64(min(first + 1, last)),
        np.uint64(min(first + 2, last)),
        np.uint64(min(first + 3, last)),
    )


@helper
def tile_distances(rows: Floats, first: int, panels: Floats, panel: int) -> Any:
    """For each row of a tile, lanes of its exact distances to a panel's points."""
    i, j, k, m = tile_rows(first, len(rows))
    a = b = c = d = filled(0.0)
    for column in range(rows.shape[1]):
        points = load(panels, (panel, column, 0))
        to_a, to_b = points - rows[i, column], points - rows[j, column]
        to_c, to_d = points - rows[k, column], points - rows[m, column]
        a, b, c, d = a + to_a * to_a, b + to_b * to_b, c + to_c * to_c, d + to_d * to_d
    return a, b, c, d


@helper
def tile_products(
    rows: Array, first: int, panels: Array, panel: int, width: int, start: Any
) -> Any:
    """For each row of a tile, `start` plus its products with a panel, over `width` columns."""
    i, j, k, m = tile_rows(first, len(rows))
    a = b = c = d = start
    for column in range(width):
        points = load(panels, (panel, column, 0))
        a, b = a + points * rows[i, column], b + points * rows[j, column]
        c, d = c + points * rows[k, column], d + points * rows[m, column]
    return a, b, c, d


def in_panels(points: Floats, order: Ints) -> Floats:
    """`points[order]` as panels. Zeros fill the last one up."""
    panels = aligned(-(-len(order) // DOUBLES), points.shape[1], DOUBLES, zeroed=False)
    _transpose(frozen(points), order, panels)
    return panels


@kernel(allocates=False)
def _transpose(points: Floats, order: Ints, panels: Floats) -> None:
    for panel in range(len(panels)):
        for place in range(DOUBLES):
            position = panel * DOUBLES + place
            for column in range(points.shape[1]):
                value = points[np.uint64(order[position]), column] if position < len(order) else 0.0
                panels[panel, column, place] = value
