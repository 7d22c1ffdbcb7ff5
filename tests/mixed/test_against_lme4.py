"""Estimates, tests and intervals, against lme4, lmerTest and glmmTMB."""

import pytest
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("mixed")
TABLES = {"d": r_table(R["data"]), **{name: bh.dataset(name) for name in ("sleepstudy", "cbpp")}}
SLOPES = "Reaction ~ Days + (Days | Subject)"
HERDS = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
pytestmark = pytest.mark.filterwarnings("error::betahat.ConvergenceWarning")


def assert_estimates(fit, known, rtol):
    assert fit.coef == pytest.approx(known["coef"], rel=rtol)
    assert_close(fit.variances["sd"], known["sd"], rtol, atol=1e-6)
    assert_close(fit.correlations["correlation"], known["correlation"], atol=10 * rtol)
    assert_close(fit.predict()[:8], known["fitted"], rtol)
    assert fit.df_residual == known["df_residual"]


def linear_fit(known):
    weights = "w" if known["weighted"] else None
    return bh.lmer(known["formula"], TABLES[known["table"]], reml=known["reml"], weights=weights)


@pytest.mark.parametrize("known", R["linear"], ids=lambda known: known["formula"])
def test_lmer(known):
    fit = linear_fit(known)
    assert_estimates(fit, known, 1e-5)
    assert_close([fit.log_lik, fit.aic, fit.bic], [known[k] for k in ("log_lik", "aic", "bic")])
    assert_close(fit.tidy()["std_error"], known["errors"], 1e-5)
    assert_close(fit.tidy()["df"], known["df"], 3e-4)
    for column, name in (("estimate", "modes"), ("std_error", "mode_errors")):
        values = fit.random_effects[column]
        assert_close([values.min(), values.max()], known[name], 1e-5)


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("known", R["linear"][2:4], ids=lambda known: known["formula"])
def test_terms_are_tested_as_in_lmertest(known, kind):
    table, tests = bh.anova(linear_fit(known), type=kind), known["anova"][kind - 1]
    assert table["df"].to_list() == tests["NumDF"]
    assert_close(table["sum_sq"], tests["Sum Sq"], 1e-5)
    assert_close(table["statistic"], tests["F value"], 1e-5)
    assert_close(table["df_residual"], tests["DenDF"], 3e-4)
    assert_close(table["p_value"], tests["Pr(>F)"], 1e-3)


@pytest.mark.parametrize("known", R["generalised"], ids=lambda known: known["formula"])
def test_glmer(known):
    options = {name: known[name] for name in ("family", "link", "quadrature")}
    fit = bh.glmer(known["formula"], TABLES[known["table"]], **options)
    assert_estimates(fit, known, 1e-4)
    assert_close(fit.tidy()["std_error"], known["errors"], 1e-3)
    # With quadrature, lme4 leaves out the saturated likelihood, which is one for binary rows.
    if known["quadrature"] == 1 or fit.classes:
        assert_close([fit.log_lik, fit.aic], [known["log_lik"], known["aic"]], 1e-7)


def test_negative_binomial():
    known = R["negative_binomial"]
    fit = bh.glmer("pmin(count, 20) ~ x + (1 | a)", TABLES["d"], family="negative_binomial")
    assert_estimates(fit, known, 1e-3)
    assert_close(fit.theta, known["theta"], 1e-3)
    assert_close([fit.log_lik, fit.aic], [known["log_lik"], known["aic"]], 1e-6)


def test_gamma():
    fit, known = bh.glmer("size ~ x + (1 | a)", TABLES["d"], family="gamma"), R["gamma"]
    assert_close(fit.estimates, known["coef"], 1e-4)
    assert_close(fit.tidy()["std_error"], known["errors"], 1e-3)
    assert_close(fit.variances["sd"], [known["sd"], known["sigma"]], 1e-4)
    assert_close(fit.log_lik, known["log_lik"], 1e-8)


def test_models_are_compared_by_maximum_likelihood():
    large = bh.lmer(SLOPES, TABLES["sleepstudy"])
    table, known = bh.anova(large, large.update(". ~ Days + (1 | Subject)")), R["between"]
    assert table["parameters"].to_list() == known["npar"]
    assert_close(table["aic"], known["AIC"])
    assert_close(table[1, "statistic"], known["Chisq"][1], 1e-8)
    assert_close(table[1, "p_value"], known["Pr(>Chisq)"][1], 1e-6)


def test_a_glmers_terms_have_walds_tests():
    table = bh.anova(bh.glmer(HERDS, TABLES["cbpp"]), type=2)
    assert_close(table[0, "statistic"], R["wald"]["Chisq"], 1e-3)


def test_profile_intervals():
    table = bh.lmer(SLOPES, TABLES["sleepstudy"]).variance_intervals()
    assert_close(table["conf_low", "conf_high"][[0, 1, 3, 2]], R["profile"], 2e-4)
    herds = bh.glmer(HERDS, TABLES["cbpp"]).variance_intervals()
    assert_close(herds["conf_low", "conf_high"].row(0), R["herd_profile"], 1e-3)


def test_fitted_values_and_residuals_have_the_groups_effects():
    slopes, herds = bh.lmer(SLOPES, TABLES["sleepstudy"]), bh.glmer(HERDS, TABLES["cbpp"])
    assert_close(slopes.fitted[:3], [253.663656, 273.329918, 292.996179], 1e-5)
    assert_close(slopes.residuals[:3], [-4.1036558, -14.6252175, -42.1955792], 1e-4)
    assert_close(herds.fitted[:3], [0.308164724, 0.141773370, 0.125985555], 1e-3)
    assert_close(herds.residuals[:3], [-1.437707824, 0.988471952, 2.356688258], 1e-3)
