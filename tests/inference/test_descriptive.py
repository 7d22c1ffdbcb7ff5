import datetime

import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("descriptive")
DATA = r_table(R["data"])


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_correlations_are_rs(method):
    expected = R[method]
    assert_close(bh.cor(DATA, method=method).table[:, 1:], expected["cor"])
    assert_close(bh.cor(DATA, method=method, missing="drop").matrix, expected["complete"])
    assert_close(bh.cov(DATA, method=method, missing="drop")[:, 1:], expected["cov"])
    names = ["estimate", "p_value", "conf_low", "conf_high"][: len(expected["tests"][0])]
    for name, rows in (("tests", 60), ("few", 9), ("some", 14)):
        found = bh.cor(DATA[:rows], method=method).tidy().select(names)
        assert_close(found, expected[name], rtol=1e-8, atol=1e-14)


def test_pairwise_covariance_and_large_means():
    assert_close(bh.cov(DATA)[:, 1:], R["pairwise_cov"])
    assert_close(bh.cor(DATA + 1e8).matrix, R["pearson"]["cor"], rtol=1e-6)


def test_many_blocks():
    diamonds = bh.dataset("diamonds")
    found = bh.cor(diamonds)
    assert found.columns == ("carat", "depth", "table", "price", "x", "y", "z")
    assert_close(found.matrix, np.corrcoef(diamonds.select(found.columns).to_numpy().T))


def test_a_perfect_rank_correlation_has_a_p_value_above_zero_or_the_t_tests():
    assert bh.cor({"x": range(5), "y": range(5)}, method="spearman").tidy()["p_value"][0] == 2 / 120
    close = {"x": range(30), "y": [1, 0, *range(2, 30)]}
    assert 0 < bh.cor(close, method="spearman").tidy()["p_value"][0] < 1e-6


def test_partial_correlation_has_the_regressions_test():
    expected = bh.lm("a ~ b + c + tied", DATA).tidy().select("statistic", "p_value").row(1)
    for found in (bh.cor(DATA, partial=True), bh.cor(DATA, partial=["c", "tied"])):
        assert_close(found.tidy().select("statistic", "p_value").row(0), expected)
        assert "given" in str(found)


def test_undefined_correlations_are_explained():
    with pytest.warns(bh.BetahatWarning, match="do not vary.*flat"):
        assert bh.cor(DATA.with_columns(flat=0.1)).table["flat"].null_count() == 5
    apart = {"x": [1, 2, None, None], "y": [None, None, 1, 2]}
    for method in ("pearson", "spearman"):
        with pytest.warns(bh.BetahatWarning, match="'x' and 'y'"):
            assert bh.cor(apart, method=method).tidy()["estimate"][0] is None
    with pytest.raises(bh.DataError, match="determine twice"):
        bh.cor(DATA.with_columns(twice=2 * pl.col("a")), partial=True)
    with pytest.raises(bh.DataError, match="infinite in row 2"):
        bh.cor({"x": [1, 2, 3], "y": [1, np.inf, 2]})
    with pytest.raises(bh.DataError, match="'Species' should hold numbers"):
        bh.cor(bh.dataset("iris"), ["Sepal.Width", "Species"])


@pytest.mark.filterwarnings("ignore:The smallest expected")
@pytest.mark.parametrize(
    ("name", "columns", "options"),
    [
        ("wide", ("Type", "AirBags"), {}),
        ("square", ("Origin", "Man.trans.avail"), {}),
        ("plain", ("Origin", "Man.trans.avail"), {"correct": False}),
        ("weighted", ("Origin", "DriveTrain"), {"weights": "Passengers"}),
    ],
)
def test_crosstab_is_rs(name, columns, options):
    found, expected = bh.crosstab(bh.dataset("Cars93"), *columns, **options), R[name]
    assert_close([found.statistic, found.df, found.p_value], expected["test"])
    assert_close(found.with_margins()[:, 1:], expected["margins"])
    assert_close(found.proportions("row")[:, 1:], expected["by_row"])
    assert_close(found.residuals[:, 1:], expected["residuals"])
    assert found.table.columns[0] == columns[0]
    assert "X-squared" in str(found)


def test_crosstab_of_awkward_columns():
    days = [datetime.date(2020, 1, day) for day in (2, 1, 2, 1, 3)]
    data = {"day": days, "g": ["Sum", "day", "day", "Sum", None]}
    with pytest.warns(bh.BetahatWarning, match="expected count is 1"):
        found = bh.crosstab(data, "day", "g")
    assert found.with_margins().columns == [".day", "day", "Sum", ".Sum"]
    assert found.row_levels == ("2020-01-01", "2020-01-02")
    assert (found.statistic, found.p_value) == (0, 1)
    assert "1 row dropped" in str(found)
    with pytest.warns(bh.BetahatWarning, match="'x' has only one level"):
        assert bh.crosstab({"x": [1, 1], "y": [1, 2]}, "x", "y").p_value == 1
    with pytest.raises(bh.DataError, match="No row"):
        bh.crosstab({"x": [1, None], "y": [None, 2]}, "x", "y")


def test_crosstab_counts_what_it_drops():
    data = {"a": [1, 1, 2, 2, None, 2], "b": [1, 2, 1, 2, None, 2], "w": [9, 8, 7, 9.5, 1, None]}
    found = bh.crosstab(data, "a", "b", weights="w")
    assert found.counts.tolist() == [[9, 8], [7, 9.5]]
    assert (found.dropped.rows, found.dropped.by_column) == (2, {"a": 1, "b": 1, "w": 1})


@pytest.mark.parametrize("method", ["pearson", "spearman"])
@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("shape", [(30, 300), (30_000, 6)], ids=["wide", "tall"])
def test_tiles_and_blocks_give_pandas_numbers(method, missing, shape):
    stream = np.random.default_rng(0)
    values = stream.normal(size=shape)
    values[:, ::2] = values[:, ::2].round()
    values[stream.random(shape) < missing] = np.nan
    found = bh.cor(pl.DataFrame(values), method=method).matrix
    assert_close(found, pl.DataFrame(values).to_pandas().corr(method), atol=1e-13)
    assert (found == found.T).all()


@pytest.mark.parametrize("unit", [1e-300, 1e-160, 1e160, 1e300])
def test_units_change_no_correlation(unit):
    scaled = DATA.with_columns(pl.col("a") * unit)
    assert_close(bh.cor(scaled).matrix, bh.cor(DATA).matrix)
    assert_close(bh.cov(scaled)["a"][1:] / unit, bh.cov(DATA)["a"][1:])
