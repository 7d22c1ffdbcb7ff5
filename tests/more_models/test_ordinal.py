import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("more_models")
HOUSING, WINE = r_table(R["housing"]), r_table(R["wine"]["data"])
RADIAL = bh.dataset("Boston").filter(pl.col("rad").is_between(3, 6))
CASES = [*((case, HOUSING) for case in R["satisfaction"]), (R["radial"], RADIAL)]


@pytest.mark.parametrize(("case", "data"), CASES, ids=["logit", "probit", "cloglog", "offset"])
def test_agrees_with_clm(case, data):
    fit = bh.ordinal(case["formula"], data, link=case["link"], weights=case["weights"])
    assert fit.coef == pytest.approx(case["coef"], rel=1e-7)
    assert fit.thresholds == pytest.approx(case["thresholds"], rel=1e-7)
    assert_close(fit.vcov, case["vcov"], 1e-6)
    assert_close([fit.log_lik, fit.aic, fit.bic], [case["log_lik"], case["aic"], case["bic"]])
    assert_close(bh.anova(fit, type=2)["statistic"], case["dropped"], 1e-6)
    assert_close(fit.proportionality()["statistic"], case["score_tests"], 1e-6)
    if "offset" not in case["formula"]:
        assert_close(fit.predict(data[:5], type="prob"), case["shares"], 1e-7)


def test_polr_signs_and_clustered_errors():
    fit = bh.ordinal("rating ~ temp + contact", WINE)
    assert_close(list(fit.coef.values()), R["wine"]["coef"], 1e-6)
    assert_close(list(fit.thresholds.values()), R["wine"]["thresholds"], 1e-6)
    # polr's information is a numerical derivative.
    assert_close(fit.tidy(vcov="~ judge")["std_error"], R["wine"]["clustered"], 1e-4)
    assert bh.linear_hypothesis(fit, "temp").df == 1
    assert fit.proportionality()["df"].to_list() == [3, 3, 6]


def test_two_classes_are_logistic_regression():
    data = bh.dataset("Smarket")
    fit = bh.ordinal("Direction ~ Lag1 + Volume", data)
    glm = bh.glm("Direction ~ Lag1 + Volume", data, family="binomial")
    assert_close(fit.predict(type="response"), glm.predict(), 1e-7)
    assert_close(bh.vif(fit)["vif"], bh.vif(glm)["vif"], 1e-6)
    with pytest.raises(bh.DataError, match="one threshold"):
        fit.proportionality()


def test_text_is_not_put_in_alphabetical_order():
    text = HOUSING.with_columns(pl.col("Sat").cast(pl.String))
    with pytest.raises(bh.DataError, match=r"order.*factor\(Sat, levels"):
        bh.ordinal("Sat ~ Infl", text)
    fit = bh.ordinal(
        "factor(Sat, levels = c('Low', 'Medium', 'High')) ~ Infl", text, weights="Freq"
    )
    assert fit.thresholds == bh.ordinal("Sat ~ Infl", HOUSING, weights="Freq").thresholds


def test_aliased_and_constant_columns_have_no_estimate():
    data = RADIAL.with_columns(twice=2 * pl.col("crim") + 1, same=0.1)
    fit, plain = bh.ordinal("rad ~ crim + twice + same", data), bh.ordinal("rad ~ crim", data)
    assert fit.aliased == ["twice", "same"]
    assert_close(fit.tidy().drop_nans()[:, 1:], plain.tidy()[:, 1:])
    assert bh.ordinal("rad ~ 1", data).deviance == pytest.approx(fit.null_deviance)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separation_is_named(link):
    data = WINE.with_columns(best=(pl.col("rating") == "5") & (pl.int_range(pl.len()) % 2 == 0))
    with pytest.warns(bh.SeparationWarning, match="bestTRUE"):
        assert bh.ordinal("rating ~ temp + best", data, link=link).separated == ("bestTRUE",)
    with pytest.warns(bh.SeparationWarning, match="x"):
        fit = bh.ordinal("y ~ x", {"x": np.arange(30.0), "y": np.arange(30) // 10}, link=link)
    assert list(fit.predict()) == list(np.arange(30) // 10)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_strong_effect_is_not_separation(link):
    stream = np.random.default_rng(0)
    x = stream.normal(size=5000)
    y = np.digitize(200 * x + stream.logistic(size=5000), [-50, 50])
    fit = bh.ordinal("y ~ x", {"x": x, "y": y}, link=link)
    assert fit.converged and not fit.separated and fit.coef["x"] > 50


def test_rare_levels_in_rare_classes_converge_quickly():
    stream = np.random.default_rng(1)
    g, x = stream.geometric(0.25, 1500), stream.normal(size=1500)
    y = (x + 3 * (g > 18) + stream.normal(size=1500) / 2).round().clip(-4, 4)
    with pytest.warns(bh.SeparationWarning):
        fit = bh.ordinal("y ~ x + factor(g)", {"x": x, "g": g, "y": y})
    assert fit.converged and fit.iterations < 35 and "x" not in fit.separated


def test_marginal_effects_agree_with_r():
    found = bh.marginal_effects(bh.ordinal("rating ~ contact + temp", WINE)).table
    assert_close(found["estimate"], R["wine"]["slopes"]["estimate"], 1e-5)
    # R differentiates numerically, twice.
    assert_close(found["std_error"], R["wine"]["slopes"]["std.error"], 1e-4)
