"""The elementary tests, adjusted p-values and `skim` by group."""

import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, floats, r_table

import betahat as bh
from betahat.descriptive import fisher

R = fixture("elementary")
DATA = r_table(R["data"])
CASES = {
    "welch": (bh.t_test, "y ~ g", {}),
    "one": (bh.t_test, "y ~ 1", {"mu": 1, "alternative": "greater"}),
    "pooled": (
        bh.t_test,
        "y ~ g",
        {"equal_var": True, "mu": 0.5, "alternative": "less", "level": 0.9},
    ),
    "paired": (bh.t_test, "y ~ g", {"paired": "id"}),
    "ranks": (bh.wilcox_test, "y ~ g", {"mu": 0.1}),
    "tied": (bh.wilcox_test, "tied ~ g", {}),
    "signed": (bh.wilcox_test, "y ~ g", {"paired": "id", "alternative": "less"}),
    "plain": (
        bh.wilcox_test,
        "y ~ g",
        {"exact": False, "correct": False, "alternative": "greater"},
    ),
    "zeros": (bh.wilcox_test, "tied ~ g", {"paired": "id"}),
    "centre": (bh.wilcox_test, "y ~ 1", {"mu": 1}),
    "kruskal": (bh.kruskal_test, "tied ~ three", {}),
    "shapiro": (bh.shapiro_test, "y ~ 1", {}),
}
pytestmark = pytest.mark.filterwarnings("ignore:The smallest expected count")


def tabulated(counts):
    rows, columns = np.indices(np.shape(counts)).reshape(2, -1)
    return bh.crosstab({"a": rows, "b": columns, "n": np.ravel(counts)}, "a", "b", weights="n")


@pytest.mark.parametrize("case", CASES)
def test_numbers_and_printouts_are_rs(case):
    (test, formula, options), expected = CASES[case], R["tests"][case]
    result = test(formula, DATA, **options)
    for name in ("statistic", "df", "p_value", "conf_low", "conf_high"):
        if expected[name] not in (None, []):
            assert_close(result.tidy()[name], [expected[name]], rtol=1e-7)
    # R names the data, and a lone mean, after the code that gave them.
    lines = (" ".join(line.split()) for line in expected["printed"])
    wanted = [line for line in lines if not line.startswith(("data:", "mean of", "mean diff"))]
    assert set(wanted) <= {" ".join(line.split()) for line in str(result).splitlines()}


@pytest.mark.parametrize("expected", R["fisher"], ids=lambda case: str(np.shape(case["counts"])))
def test_fishers_p_value_is_rs(expected):
    assert_close(tabulated(expected["counts"]).fisher().p_value, expected["p_value"], 1e-8)


def test_fishers_odds_ratio_is_rs():
    table = tabulated(R["fisher"][0]["counts"])
    for result, expected in (
        (table.fisher(), R["fisher"][0]),
        (table.fisher("greater", 0.9), R["one_sided"]),
    ):
        # R's search for these stops at about four digits, of a large limit's reciprocal.
        found = np.array([result.estimate, result.conf_low, result.conf_high])
        wanted = floats([expected[name] for name in ("odds", "conf_low", "conf_high")])
        assert_close(1 / found, 1 / wanted, atol=1e-4)
        assert_close(result.p_value, expected["p_value"])
    assert tabulated(R["fisher"][1]["counts"]).fisher().estimate == np.inf


def test_too_many_tables_are_simulated(monkeypatch):
    monkeypatch.setattr(fisher, "_MOST_PARTIAL_TABLES", 10)
    with pytest.warns(bh.BetahatWarning, match="simulated"):
        result = tabulated(R["fisher"][3]["counts"]).fisher()
    assert "simulated" in result.method
    assert_close(result.p_value, R["fisher"][3]["p_value"], atol=0.005)


@pytest.mark.parametrize("method", R["adjusted"])
def test_adjusted_p_values_are_rs(method):
    for count, expected in zip((None, 15), R["adjusted"][method], strict=True):
        assert_close(bh.p_adjust(R["p"], method, count), expected)


def test_a_row_without_its_partner_is_dropped():
    gappy = DATA.with_columns(y=pl.when((pl.col("id") != 3) | (pl.col("g") == "after")).then("y"))
    result = bh.t_test("y ~ g", gappy.reverse(), paired="id")
    assert_close(result.p_value, bh.t_test("y ~ g", DATA.filter(pl.col("id") != 3), "id").p_value)
    assert result.nobs == 13 and "1 row dropped for lack of a partner" in str(result)


def test_values_serve_as_one_sample():
    assert bh.shapiro_test(DATA["y"].to_numpy()).p_value == bh.shapiro_test("y ~ 1", DATA).p_value


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: bh.t_test("y ~ three", DATA), "two groups, but 'three' has 3"),
        (lambda: bh.t_test("y ~ g + three", DATA), "takes a formula"),
        (lambda: bh.t_test("g ~ 1", DATA), "needs numbers"),
        (lambda: bh.t_test("y ~ g", DATA, paired=True), "names the column"),
        (lambda: bh.t_test("y ~ g", DATA, paired="three"), "does not pair"),
        (lambda: bh.t_test("y ~ g", DATA[:15]), "two values"),
        (lambda: bh.t_test([2.0, 2.0, 2.0]), "does not vary"),
        (lambda: bh.wilcox_test("tied ~ g", DATA, exact=True), "without ties"),
        (lambda: bh.kruskal_test("y ~ 1", DATA), "needs the groups"),
        (lambda: bh.shapiro_test([1.0, 2.0]), "3 to 5,000"),
        (lambda: bh.p_adjust([0.1, 5]), "from 0 to 1"),
        (lambda: bh.p_adjust([0.1, 0.2], n=1), "at least"),
        (lambda: tabulated([[1.5, 2], [3, 4]]).fisher(), "whole counts"),
        (lambda: tabulated([[1, 2, 3], [3, 4, 5]]).fisher("less"), "2 x 2"),
    ],
)
def test_bad_input(ask, message):
    with pytest.raises(bh.BetahatError, match=message):
        ask()


def test_skim_by_group_is_the_skim_of_each():
    cars = bh.dataset("Cars93").select("Origin", "Price", "Type", "Luggage.room")
    cars = cars.with_columns(Origin=pl.when(pl.col("Price") < 40).then("Origin"))
    table = bh.skim(cars, by="Origin")
    assert table["Origin"].to_list() == ["USA", "non-USA", None] * 3
    for (origin,), rows in cars.group_by("Origin"):
        own = table.filter(pl.col("Origin").eq_missing(origin)).drop("Origin")
        assert own.equals(bh.skim(rows.drop("Origin")))
    assert bh.skim(cars[:0], by=["Origin", "Type"]).is_empty()
