"""Marginal means, effects and tables reach every other model through the inference protocol."""

import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("marginal_models")
DATA = r_table(R["data"])
# Each fit, and the options of `marginal_effects`.
CASES = {
    "lmer": (lambda: bh.lmer("y ~ a * x + b + (1 | firm)", DATA), {}),
    "glmer": (lambda: bh.glmer("yes ~ a * x + b + (1 | firm)", DATA, family="binomial"), {}),
    "gam": (
        lambda: bh.gam("yes ~ a + b + x + s(z, by = b)", DATA, family="binomial"),
        {"variables": ["a", "z"]},
    ),
    "absorbed": (lambda: bh.lm("y ~ a * x + b | firm", DATA), {}),
    "absorbed_poisson": (lambda: bh.glm("count ~ a * x + b | firm", DATA, family="poisson"), {}),
    "instruments": (lambda: bh.lm("y ~ a * x | price ~ v", DATA), {"variables": ["a", "price"]}),
    "ordinal": (lambda: bh.ordinal("grade ~ a * x + b", DATA), {}),
    "quantile": (lambda: bh.quantile_regression("y ~ a * x + z", DATA), {}),
    "cox": (lambda: bh.cox("Surv(time, status) ~ a * x + b", DATA), {"type": "link"}),
}


@pytest.mark.parametrize("case", CASES)
def test_means_and_slopes_are_rs(case):
    make, options = CASES[case]
    fit = make()
    means = bh.marginal_means(fit, "a")
    slopes = bh.marginal_effects(fit, **{"variables": ["a", "x"], **options})
    tables = {"means": means.table, "pairs": means.pairs(), "slopes": slopes.table}
    for name, columns in R["cases"][case].items():
        for column, expected in columns.items():
            # The fits themselves agree to about four digits.
            assert_close(np.minimum(tables[name][column], 1e9), expected, rtol=5e-4, atol=5e-5)
    assert bh.regression_table(fit).tidy()["estimate"].equals(fit.tidy()["estimate"])


def test_groupings_and_instruments_have_no_effects():
    fit = bh.lm("y ~ x | firm | price ~ v", DATA)
    assert bh.marginal_effects(fit).table["term"].to_list() == ["x", "price"]
    for ask in (bh.marginal_effects, bh.marginal_means):
        with pytest.raises(bh.OptionError, match="only groups"):
            ask(fit, "firm")
    rows = dict(bh.regression_table(fit, vcov="~ a + firm").table.rows())
    assert rows["Fixed effects: firm"] == rows["Instrumented: price"] == "Yes"
    assert rows["Clusters: firm"] == "16" and "Within R²" in rows


def test_levels_with_absorbed_effects_have_no_errors():
    absorbed, spelt_out = (bh.lm(f"y ~ x + b {end}", DATA) for end in ("| firm", "+ factor(firm)"))
    result = bh.average_predictions(absorbed, "b")
    assert result.table.columns == ["b", "estimate"] and "no errors" in str(result)
    assert_close(result.table["estimate"], bh.average_predictions(spelt_out, "b").table["estimate"])


def test_each_quantile_has_its_column():
    fit = bh.quantile_regression("y ~ x", DATA, quantile=[0.25, 0.75])
    table = bh.regression_table({"q": fit}, fit_statistics="aic").table
    assert table.columns == ["term", "q: 0.25", "q: 0.75"]
    assert table.row(-1) == ("AIC", *(f"{aic:.1f}" for aic in fit.glance()["aic"]))


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_a_column_that_the_factors_absorb_spoils_only_questions_about_it():
    rows = DATA.with_columns(sector=(pl.col("firm") % 3).cast(pl.String))
    plain, fit = (bh.glm(f"count ~ x {s} | firm", rows, family="poisson") for s in ("", "+ sector"))
    effects, slope = bh.marginal_effects(fit).table, bh.marginal_effects(plain).table
    assert_close(effects["estimate"], [*slope["estimate"], None, None], 1e-6)
    assert_close(effects["std_error"], [*slope["std_error"], None, None], 1e-6)
    assert bh.marginal_means(fit, "sector").pairs()["estimate"].is_null().all()
    assert bh.average_predictions(fit, at={"sector": "1"}).table["estimate"].is_null().all()
    by_sector = (bh.average_predictions(f, "sector", {"x": 1}).table for f in (fit, plain))
    assert_close(*(table["estimate"] for table in by_sector), 1e-6)


def test_effects_of_multiple_imputation_are_pooled():
    gappy = DATA.select("y", "b", "z", x=pl.when(pl.col("z") > 0.7).then("x"))
    fit = bh.MultipleImputation(bh.LM("y ~ x + b"), m=5).fit(gappy)
    effects, pooled = bh.marginal_effects(fit).table, fit.tidy()[1:]
    for name in ("estimate", "std_error", "df", "p_value"):
        assert_close(effects[name], pooled[name], 1e-6)
