import numpy as np
import pytest
from matplotlib.figure import Figure

import betahat as bh

IRIS = bh.dataset("iris")


def test_each_panel_shows_its_own_two_columns():
    ax, names = Figure().add_subplot(), ["Petal.Width", "Sepal.Length", "Sepal.Width"]
    bh.explore(IRIS).plot("pairs", ax=ax, columns=names, by="Species")
    corner = ax.child_axes[6]
    assert len(ax.child_axes) == 9
    assert (corner.get_xlabel(), corner.get_ylabel()) == (names[0], names[2])
    points = np.vstack([group.get_offsets() for group in corner.collections])
    np.testing.assert_array_equal(points, IRIS[names[0], names[2]])
    assert [text.get_text() for text in ax.get_legend().texts] == list(
        IRIS["Species"].unique().sort()
    )


def test_columns_that_it_cannot_show_are_named():
    with pytest.raises(bh.DataError, match="Species"):
        bh.explore(IRIS).plot(
            "pairs", ax=Figure().add_subplot(), columns=["Species", "Petal.Width"]
        )
    with pytest.raises(bh.OptionError, match="from 2"):
        bh.explore(IRIS).plot("pairs", ax=Figure().add_subplot(), columns=["Petal.Width"])
