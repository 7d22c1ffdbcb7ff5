"""A forest's prediction intervals cover at their level."""

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

RESPONSES = {
    "normal": lambda x, stream: x + stream.normal(size=len(x)),
    "heavy": lambda x, stream: x + stream.standard_t(2, len(x)),
    "skewed": lambda x, stream: np.exp(x + stream.normal(size=len(x)) / 2),
}


def covered(fit, table, level):
    _, lower, upper = fit.predict(table, interval="prediction", level=level).to_numpy().T
    return (lower <= table["y"].to_numpy()) & (table["y"].to_numpy() <= upper)


@pytest.mark.parametrize("predictors", [1, 12])
@pytest.mark.parametrize("response", RESPONSES.values(), ids=RESPONSES)
def test_they_cover_overall_and_at_the_edges(response, predictors):
    stream = np.random.default_rng(0)
    x = stream.normal(size=(predictors, 24_000))
    table = pl.DataFrame(
        {f"x{j}": line for j, line in enumerate(x)} | {"y": response(x[0], stream)}
    )
    fit = bh.forest("y ~ .", table[:4000], trees=100)
    for level, within in ((0.5, 0.025), (0.95, 0.012), (0.99, 0.006)):
        assert covered(fit, table[4000:], level).mean() == pytest.approx(level, abs=within)
    for edge in (x[0, 4000:] < -1.65, x[0, 4000:] > 1.65):
        assert covered(fit, table[4000:], 0.95)[edge].mean() > 0.91


def test_a_rare_group_far_out_keeps_its_own_width():
    group = np.r_[np.repeat([1, 2], 20), np.zeros(20_000, int)]
    y = np.array([0, 100, 10_000.0])[group] + np.random.default_rng(0).normal(size=len(group))
    fit = bh.forest("y ~ factor(g)", {"g": group, "y": y}, trees=50)
    found = fit.predict({"g": [1, 2]}, interval="prediction")
    assert (found["upper"] - found["lower"]).is_between(2, 7).all()


def test_many_zeros_give_no_wild_or_negative_bounds():
    stream = np.random.default_rng(0)
    x = stream.normal(size=12_000)
    y = (stream.logistic(size=12_000) < 3 * x - 2) * stream.exponential(size=12_000)
    table = pl.DataFrame({"x": x, "z": stream.normal(size=12_000), "y": y})
    fit = bh.forest("y ~ .", table[:4000], trees=100)
    found = fit.predict(table[4000:], interval="prediction")
    assert found["lower"].min() == 0 and found["upper"].max() < 15
    assert covered(fit, table[4000:], 0.95).mean() > 0.94


def test_a_new_level_may_be_like_any_old_one():
    codes = np.arange(900) % 3
    y = 10.0 * codes + np.random.default_rng(0).normal(size=900)
    fit = bh.forest("y ~ g", {"g": codes.astype(str), "y": y}, trees=30)
    found = fit.predict({"g": ["new"]}, interval="prediction", new_levels="average")
    assert_close(found.row(0), [10, -1.44, 21.44], atol=0.3)
    assert np.isnan(fit.predict_quantiles({"g": ["new"]}, new_levels="missing").row(0)).all()


def test_a_saved_forest_gives_the_same(tmp_path):
    boston = bh.dataset("Boston")
    fit = bh.forest("medv ~ .", boston, trees=30)
    fit.save(tmp_path / "fit.bh")
    bh.load(tmp_path / "fit.bh").save(tmp_path / "again.bh")
    assert bh.load(tmp_path / "again.bh").predict_quantiles(boston).equals(fit.predict_quantiles())


def test_they_need_out_of_bag_rows():
    fit = bh.forest("y ~ x", {"x": [1, 2, 3], "y": [1, 2, 8]}, min_leaf=1, samples=[range(3)])
    with pytest.raises(bh.DataError, match="out of bag"):
        fit.predict(interval="prediction")
