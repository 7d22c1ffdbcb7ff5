"""The options of `fit` for a paper: other errors, and a table."""

import json

import pytest
from support import assert_close

import betahat as bh

FORMULA = "lifeExp ~ log(gdpPercap) | country + year"


@pytest.mark.parametrize(
    ("text", "vcov"),
    [
        ("HC1", "HC1"),
        ("~ country + year", "~ country + year"),
        ("NeweyWest(2)", bh.NeweyWest(2, "year")),
        ("newey-west", bh.NeweyWest(time="year")),
    ],
)
def test_vcov_is_printed_and_saved(betahat, text, vcov):
    options = "--vcov", text, "--time", "year", "--json", "--save", "fit.bh"
    printed = json.loads(betahat("fit", "gapminder", FORMULA, *options).out)["fit"]["tidy"]
    expected = bh.lm(FORMULA, bh.dataset("gapminder")).with_vcov(vcov)
    assert_close(printed[0]["std_error"], expected.tidy()["std_error"][0])
    assert_close(bh.load("fit.bh").vcov, expected.vcov)


def test_vcov_is_refused_with_its_cause(betahat):
    assert "'~ firm'" in betahat("fit", "gapminder", FORMULA, "--vcov", "country").err
    done = betahat("fit", "gapminder", "lifeExp ~ pop", "--model", "null", "--vcov", "HC1")
    assert done.status == 2 and "coefficients have errors" in done.err


def test_the_table_has_the_chosen_errors(betahat, tmp_path):
    done = betahat("fit", "gapminder", FORMULA, "--vcov", "~ country", "--table", "table.md")
    fit = bh.lm(FORMULA, bh.dataset("gapminder")).with_vcov("~ country")
    written = (tmp_path / "table.md").read_text(encoding="utf-8")
    assert done.status == 0 and f"({fit.tidy()['std_error'][0]:.3f})" in written
    assert written.strip() == bh.regression_table({"lifeExp": fit}).to_markdown().strip()


def test_a_table_of_an_unknown_kind_is_refused_before_the_fit(betahat):
    done = betahat("fit", "gapminder", FORMULA, "--table", "table.pdf")
    assert done.status == 2 and not done.out and ".docx" in done.err
