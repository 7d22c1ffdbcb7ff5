import numpy as np
import pytest

from betahat.numerics import distances
from betahat.numerics import lower_bounds as screen
from betahat.numerics.distances import run_distances, tile_distances
from betahat.numerics.lower_bounds import screen_tile
from betahat.runtime.kernel import kernel
from betahat.runtime.lanes import DOUBLES, SINGLES, store


@kernel
def exact_three_ways(rows, points, columns, panels, out):
    for i in range(len(rows)):
        for j in range(len(points)):
            out[0, i, j] = distances.squared_distance(rows, i, points, j)
        for panel in range(len(panels)):
            start = panel * DOUBLES
            store(out, (1, i, start), run_distances(rows, i, columns, start))
            store(out, (2, i, start), tile_distances(rows, i, panels, panel)[0])


@kernel
def screened(points, rows, out):
    for i in range(len(rows)):
        for panel in range(len(points.panels)):
            store(out, (i, panel * SINGLES), screen_tile(points, rows, i, panel)[0])


def plain(rows, points):
    return ((rows[:, None] - points) ** 2).sum(axis=2)


def test_exact_distances_lose_nothing_to_an_offset():
    stream = np.random.default_rng(0)
    rows, points = (1.7e12 + stream.integers(100, size=(count, 5)) for count in (7, 70))
    order, out = np.arange(70), np.zeros((3, 7, 70 + DOUBLES))
    columns, panels = (
        np.pad(points.T, [(0, 0), (0, DOUBLES)]).copy(),
        distances.in_panels(points, order),
    )
    exact_three_ways(rows, points, columns, panels, out)
    for way in out:
        np.testing.assert_array_equal(way[:, :70], plain(rows, points))


@pytest.mark.parametrize("width", [1, 3, 40, 700])
def test_screen_is_a_close_lower_bound(width):
    stream = np.random.default_rng(width)
    points = stream.normal(size=(100, width)) * 10 ** stream.uniform(-4, 4, (100, 1))
    queries = points[:50] * (1 + 1e-6 * stream.normal(size=(50, width)))
    center, scale = np.zeros(width), np.ones(width)
    rows, norms = screen.screen_rows(queries, center, scale)
    out = np.zeros((50, 100 + SINGLES), dtype=np.float32)
    screened(screen.screen_points(points, center, scale), rows, out)
    shortfall = plain(queries, points) - (out[:, :100].astype(float) + norms[:, None])
    lengths = (queries**2).sum(axis=1)[:, None] + (points**2).sum(axis=1)
    assert (shortfall >= 0).all()
    assert (shortfall <= 2 * screen.rounding_margin(width) * lengths).all()
