import numpy as np
import pytest

import betahat as bh
from betahat.cluster.kmeans.nearest import nearest_centers
from betahat.numerics.columns import NumericColumns


@pytest.mark.parametrize("width", [1, 7, 300])
@pytest.mark.parametrize("unit", [1e-60, 1e-18, 1, 1e14, 1e19, 1e60])
def test_the_nearest_centre_is_exact_where_float32_cannot_tell(width, unit):
    stream = np.random.default_rng(width)
    centers = stream.normal(size=(11, width))
    centers[:4] += 1e4
    # From clear cases to those a billionth off the middle between two centres.
    pairs, off = stream.integers(11, size=(2, 500)), 10 ** stream.uniform(-9, 0, (500, 1))
    points = (centers[pairs[0]] * (0.5 + off) + centers[pairs[1]] * (0.5 - off)) * unit
    centers *= unit
    found = nearest_centers(NumericColumns(points.T, 500), np.zeros(width), np.ones(width), centers)
    expected = np.square(points[:, None] - centers).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("apart", [0, 300, 1e6, 1e25])
def test_lloyd_ends_with_every_row_at_its_nearest_centre(apart):
    points = np.random.default_rng(0).normal(size=(6000, 3))
    points[1::3] += apart * (1 + points[1::3] * 1e-9)
    fit = bh.kmeans(points, centers=points[:9])
    nearest = np.square(points[:, None] - fit.centers).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(fit.labels, nearest)
