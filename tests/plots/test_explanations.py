"""The plots of SHAP values and of partial dependence show the numbers that they stand for."""

import numpy as np
import pytest
from contract.every_spec import NEW, TRAIN
from matplotlib.figure import Figure

import betahat as bh


def drawn(result, kind, **options):
    ax = Figure().add_subplot()
    result.plot(kind, ax=ax, **options)
    assert ax.has_data() and ax.get_title("left")
    return ax


@pytest.fixture(scope="module")
def fit():
    return bh.lm("y ~ x1 * g + x2 + w", TRAIN)


def test_the_waterfall_runs_from_the_base_to_the_prediction(fit):
    result = bh.shap(fit, NEW)
    bars = drawn(result, "waterfall", row=3, top=2).patches
    assert len(bars) == 3 and bars[-1].get_x() == pytest.approx(result.base)
    assert bars[0].get_x() + bars[0].get_width() == pytest.approx(fit.predict(NEW)[3])


def test_points_are_the_values(fit):
    result = bh.shap(fit, NEW)
    swarm = drawn(result, "beeswarm").collections[0].get_offsets()
    np.testing.assert_allclose(swarm[:, 0], result.values["x1"])
    points = drawn(result, "dependence", column="x2", by="x1").collections[0].get_offsets()
    np.testing.assert_allclose(points, np.column_stack([NEW["x2"], result.values["x2"]]))
    drawn(result, "dependence", column="g", by="g")
    drawn(result, "importance")
    with pytest.raises(bh.OptionError, match="row must be"):
        result.plot("waterfall", row=60)


def test_individual_curves_lie_behind_their_mean(fit):
    assert len(drawn(fit, "partial_dependence", column="x1", individual=True).lines) == 61


@pytest.mark.parametrize(("columns", "lines"), [(["x1", "x2"], 0), (["g", "x1"], 3)])
def test_two_columns(fit, columns, lines):
    assert len(drawn(fit, "partial_dependence", column=columns).lines) == lines
    classifier = bh.multinom("three ~ x1 + x2 + g", TRAIN)
    drawn(classifier, "partial_dependence", column=columns, for_class="mid")
