"""Marginal means against emmeans, and average slopes and predictions against marginaleffects."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("marginal")
DATA = r_table(R["data"])
NUMBERS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
SPECS = {
    "lm": bh.LM("y ~ a * b + a * x + log(z) + on + factor(k)", weights="w"),
    "spline": bh.LM("log(y) ~ ns(x, 3) * b + poly(z, 2) + a"),
    "logit": bh.GLM("yes ~ a * x + b + I(x^2) + log(z) + on", family="binomial", epsilon=1e-13),
    "poisson": bh.GLM("count ~ a + b * x + offset(log(t))", family="poisson", epsilon=1e-13),
    "gamma": bh.GLM("y ~ a + x", family="gamma", epsilon=1e-13),
    "multinom": bh.Multinom("three ~ a + b + x"),
    "empty": bh.LM("y ~ a * c + x"),
}
MEANS = {
    "one": ("lm", "tukey", {"factors": "a"}),
    "cells": ("lm", "tukey", {"factors": "a:b"}),
    "numbered": ("lm", "sidak", {"factors": "k"}),
    "by": ("lm", "holm", {"factors": "a", "by": "b"}),
    "at": ("lm", "none", {"factors": "a", "by": "x", "at": {"x": [-1, 2]}}),
    "logged": ("spline", "tukey", {"factors": "a", "type": "response"}),
    "link": ("logit", "tukey", {"factors": "a"}),
    "odds": ("logit", "bonferroni", {"factors": "a", "type": "response"}),
    "rates": ("poisson", "tukey", {"factors": "a", "type": "response"}),
    "inverse": ("gamma", "tukey", {"factors": "a", "type": "response"}),
    "classes": ("multinom", "tukey", {"factors": "a"}),
}
EFFECTS = {
    **{name: (name, {}) for name in ("lm", "spline", "logit", "multinom")},
    "poisson": ("poisson", {"variables": ["a", "x"]}),
    "by": ("logit", {"variables": ["x", "on"], "by": ["a", "b"]}),
    "at": ("logit", {"variables": ["x", "b"], "at": {"x": [-1, 1]}}),
    "weighted": ("logit", {"data": DATA[:60], "weights": "w", "vcov": "HC1"}),
}
PREDICTIONS = {
    "all": ("logit", {}),
    "by": ("poisson", {"by": "a"}),
    "at": ("spline", {"at": {"x": [0, 1], "a": ["p", "r"]}}),
    "classes": ("multinom", {"by": "b"}),
}


@cache
def fitted(name):
    return SPECS[name].fit(DATA)


def assert_numbers(table, expected, rtol=2e-6):
    for name in set(NUMBERS).intersection(expected):
        assert_close(table[name], expected[name], rtol=rtol, atol=2e-7)


def assert_rows(result, expected):
    """marginaleffects sorts its rows by name."""
    keys, expected = result.keys, pl.DataFrame(expected, strict=False)
    table = result.table
    if keys:
        table, expected = (each.sort(pl.col(keys).cast(pl.String)) for each in (table, expected))
        assert table.select(keys).rows() == expected.select(keys).rows()
    assert_numbers(table, expected.to_dict(), rtol=3e-5)


@pytest.mark.parametrize("case", MEANS)
def test_means_and_pairs_are_emmeans(case):
    (model, adjust, options), expected = MEANS[case], R["means"][case]
    means = bh.marginal_means(fitted(model), **options)
    pairs, rtol = means.pairs(adjust), 3e-5 if model == "multinom" else 2e-6
    assert_numbers(means.table, expected["means"], rtol)
    assert_numbers(pairs, expected["pairs"], rtol)
    assert pairs["contrast"].to_list() == expected["pairs"]["contrast"]
    for key in set(means.keys) - {"level"}:
        assert means.table[key].to_list() == expected["means"][key]


def test_means_use_the_fits_covariance():
    clustered = fitted("lm").with_vcov("~ firm")
    for means in (
        bh.marginal_means(clustered, "b"),
        bh.marginal_means(fitted("lm"), "b", vcov="~ firm"),
    ):
        assert_close(means.table["std_error"], R["means"]["robust"]["means"]["std_error"], 1e-7)
        assert "clustered by firm" in str(means)


def test_what_cannot_be_estimated_is_missing():
    with pytest.warns(bh.BetahatWarning, match="left missing: q n"):
        means = bh.marginal_means(fitted("empty"), "a:c")
    assert_numbers(means.table, R["means"]["empty"]["means"])
    assert "left missing" in str(means)
    with pytest.warns(bh.BetahatWarning, match="left missing: p m - q n"):
        assert_numbers(means.pairs(), R["means"]["empty"]["pairs"])
    with pytest.warns(bh.BetahatWarning, match="left missing: a q - p, c n - m"):
        effects = bh.marginal_effects(fitted("empty")).table
    assert effects["estimate"].is_null().to_list() == [True, False, True, False]


@pytest.mark.parametrize("spec", [bh.LM("y ~ x + z + twin"), bh.Multinom("three ~ x + z + twin")])
def test_an_aliased_column_spoils_only_its_own_effects(spec):
    with pytest.warns(bh.BetahatWarning, match="left missing"):
        table = bh.marginal_effects(spec.fit(DATA.with_columns(twin=2 * pl.col("z")))).table
    plain = bh.marginal_effects(spec.fit(DATA.with_columns(twin=0.0)), "x").table
    assert table["estimate"].is_null().to_list() == (table["term"] != "x").to_list()
    assert_numbers(table.drop_nulls(), plain.to_dict())


@pytest.mark.parametrize("case", EFFECTS)
def test_effects_are_marginaleffects(case):
    model, options = EFFECTS[case]
    assert_rows(bh.marginal_effects(fitted(model), df=np.inf, **options), R["effects"][case])


@pytest.mark.parametrize("case", PREDICTIONS)
def test_predictions_are_marginaleffects(case):
    model, options = PREDICTIONS[case]
    assert_rows(bh.average_predictions(fitted(model), df=np.inf, **options), R["predictions"][case])


def test_effects_of_a_plain_model_are_its_coefficients():
    fit = bh.lm("y ~ year + a + on", DATA.with_columns(year=2000 + pl.col("t"))).with_vcov("~ firm")
    assert_numbers(bh.marginal_effects(fit).table, fit.tidy(conf_int=True)[1:].to_dict())


def test_slopes_follow_steep_transforms_and_pass_over_jumps():
    rows = DATA.with_columns(z=pl.col("z") ** 6)
    fit = bh.lm("y ~ log(z) + t + I(t >= 3)", rows)
    expected = [fit.coef["log(z)"] * (1 / rows["z"]).mean(), fit.coef["t"]]
    assert_close(bh.marginal_effects(fit).table["estimate"], expected, 1e-5)


def test_rows_with_an_infinite_slope_are_left_out():
    fit, above = bh.lm("y ~ sqrt(t - 1)", DATA), DATA.filter(pl.col("t") > 1)["t"]
    with pytest.warns(bh.BetahatWarning, match=f"undefined in {DATA.height - len(above)} rows"):
        slope = bh.marginal_effects(fit).table["estimate"]
    assert_close(slope, [fit.estimates[1] * (0.5 / (above - 1).sqrt()).mean()], 1e-6)


def test_cut_numbers_are_compared_as_levels():
    fit = bh.lm("y ~ cut(x, 3) + z", DATA)
    table = bh.marginal_effects(fit, "x").table
    assert table["term"].to_list() == ["cut(x, 3)"] * 2
    assert_close(table["estimate"], fit.tidy()["estimate"][1:3])
    assert_close(bh.tukey(fit)["estimate"][:2], table["estimate"])


def test_many_factors_need_no_whole_grid():
    stream = np.random.default_rng(0)
    columns = {f"f{at}": stream.choice(list("abcdefgh"), 900) for at in range(12)}
    fit = bh.lm("y ~ . + f0:f1", {**columns, "y": stream.normal(size=900)})
    shares = {name: 8.0 ** -name.count("f") for name in fit.coef}
    shares |= {name: 1 / 8 ** (1 + name.count(":")) for name in shares if name != "(Intercept)"}
    expected = sum(shares[name] * value for name, value in fit.coef.items())
    assert_close(bh.marginal_means(fit).table["estimate"], [expected])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda spec: bh.Pipeline(bh.Impute(), bh.Scale(), spec),
        lambda spec: bh.Pipeline(bh.PCA(components=2), spec),
        lambda spec: bh.Tuned(spec, {"epsilon": [1e-9, 1e-10]}),
    ],
)
def test_wrappers_answer_in_the_columns_own_units(wrap):
    spec = bh.GLM("yes ~ x + z", family="binomial", epsilon=1e-10)
    plain, wrapped = spec.fit(DATA), wrap(spec).fit(DATA)
    for ask in (bh.marginal_effects, lambda fit: bh.marginal_means(fit, "x", at={"x": [0, 2]})):
        assert_numbers(ask(wrapped).table, ask(plain).table.to_dict(), 1e-4)


def test_models_without_coefficients_give_estimates_alone():
    stream = np.random.default_rng(0)
    x, g = stream.integers(0, 9, 600), stream.choice(["a", "b"], 600)
    fit = bh.tree("y ~ x + g", {"x": x, "g": g, "y": 2.0 * x + 5 * (g == "b")}, cp=0)
    effects, pairs = bh.marginal_effects(fit), bh.marginal_means(fit, "g").pairs()
    assert effects.table.columns == ["term", "contrast", "estimate"] and "alone" in str(effects)
    assert_close(effects.table["estimate"], [2, 5], 1e-6)
    assert pairs.rows() == [("a - b", pytest.approx(-5))]


def test_a_loaded_fit_needs_rows_only_where_they_matter(tmp_path):
    fit = bh.lm("y ~ a + factor(k) * x + ns(z, 2)", DATA)
    fit.save(tmp_path / "fit.bh")
    loaded = bh.load(tmp_path / "fit.bh")
    assert_numbers(bh.tukey(loaded, "a"), bh.tukey(fit, "a").to_dict())
    for ask in (bh.marginal_means, bh.marginal_effects):
        with pytest.raises(bh.DataError, match="data="):
            ask(loaded, "k")
        assert ask(loaded, "k", data=DATA).table.equals(ask(fit, "k").table)


def test_tukey_warns_of_an_interaction_that_it_averages_over(recwarn):
    bh.tukey(fitted("lm"), "k")
    assert not recwarn
    with pytest.warns(bh.BetahatWarning, match="effect of b depends on a"):
        bh.tukey(fitted("lm"), "b")


def test_incomplete_rows_are_left_out_and_a_missing_group_is_kept():
    rows = DATA.with_columns(
        x=pl.when(pl.col("t") > 1).then("x"), estimate=pl.when(pl.col("on") > 0).then("b")
    )
    result = bh.average_predictions(fitted("gamma"), by="estimate", data=rows)
    assert result.table[".estimate"].to_list() == ["u", "v-w", None]
    assert f"without {rows['x'].null_count()} that" in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "X"}, "Did you mean 'x'"),
        ({"at": {"a": "P"}}, "no level 'P' of 'a'"),
        ({"at": {"x": "high"}}, "finite numbers"),
        ({"at": {"x": []}}, "distinct values"),
        ({"by": "nothing"}, "no column 'nothing'"),
        ({"data": DATA[:0]}, "no complete rows"),
        ({"type": "prob"}, "type"),
        ({"df": 0}, "df must"),
    ],
)
def test_bad_questions(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.marginal_effects(fitted("gamma"), **options)


@pytest.mark.parametrize(
    ("ask", "colours"),
    [
        (lambda fit: bh.marginal_means(fit, "a", by="b"), 2),
        (lambda fit: bh.marginal_means(fit), 1),
        (lambda fit: bh.average_predictions(fit, by="a", at={"x": range(-2, 3)}), 3),
        (lambda fit: bh.marginal_effects(fit, "z", at={"x": range(-2, 3)}), 1),
    ],
)
def test_plots_show_the_estimates(ask, colours):
    result, ax = ask(fitted("logit")), Figure().add_subplot()
    result.plot(ax=ax)
    shown = np.concatenate([line.get_ydata() for line in ax.lines[:colours]])
    assert_close(np.sort(shown), result.table["estimate"].sort())
    assert len(ax.collections) == colours


def test_the_plot_of_effects_names_each():
    result, ax = bh.marginal_effects(fitted("gamma")), Figure().add_subplot()
    result.plot(ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a, q - p", "a, r - p", "x"]
    assert_close(ax.lines[0].get_xdata(), result.table["estimate"])


def test_rows_of_weight_zero_do_not_count():
    wild = DATA[:5].with_columns(x=1e6, w=0.0)
    fit = SPECS["lm"].fit(pl.concat([DATA, wild]))
    for ask in (bh.marginal_means, bh.marginal_effects):
        assert_numbers(ask(fit, "a").table, ask(fitted("lm"), "a").table.to_dict())
