"""Formula parts and kinds of response, and the two models that use them, against R."""

import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture

import betahat as bh
from betahat.data.table import as_table
from betahat.formula.frame import replay
from betahat.formula.learn import learn
from betahat.formula.terms import update_formula

R = fixture("parts")
PANEL = pl.DataFrame(R["panels"][0]["data"])
EVERY_PART = "y ~ x + s(w, by = f, k = 4) + strata(f) + (x | g/f) | g + g^f | w ~ z + I(z^2)"


def test_all_parts_share_one_mask_of_rows():
    table = PANEL.with_columns(w=pl.col("x") ** 2, z=pl.col("x").exp().shift(1))
    table = table.with_columns(g=pl.col("g").shift(-2))
    frame = learn(EVERY_PART, as_table(table))
    assert frame.dropped.rows == 3 and {len(column) for column in frame.predictors} == {93}
    assert frame.blueprint.layout.names == ("(Intercept)", "x")
    assert [(part.kind, part.label) for part in frame.blueprint.parts] == [
        ("smooth", "s(w, by = f, k = 4)"),
        ("strata", "strata(f)"),
        ("random", "(x | g)"),
        ("random", "(x | g:f)"),
        ("absorbed", "g"),
        ("absorbed", "g^f"),
        ("endogenous", "w"),
        ("instruments", "z + I(z^2)"),
    ]
    assert learn(frame.blueprint.formula, as_table(table)).blueprint.parts == frame.blueprint.parts
    assert replay(frame.blueprint, as_table(table)).height == 93


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ x + (1 | g)", ". ~ . + z", "y ~ x + z + (1 | g)"),
        ("y ~ x + (1 | g) + s(z)", ". ~ . - (1 | g)", "y ~ x + s(z)"),
        ("y ~ x | a | p ~ z", "log(.) ~ . - x", "log(y) ~ 1 | a | p ~ z"),
        ("y ~ x | a", ". ~ . | . + b", "y ~ x | a + b"),
    ],
)
def test_update_keeps_the_parts(old, change, new):
    assert update_formula(old, change) == new


def test_a_dot_leaves_out_the_groups():
    assert list(bh.lmer("y ~ . + (1 | g)", PANEL).coef) == ["(Intercept)", "x", "fb", "fc"]


@pytest.mark.parametrize(
    ("model", "formula", "cause"),
    [
        (bh.lm, "y ~ x + (1 | g)", "no random effects"),
        (bh.forest, "y ~ s(x)", "no smooth terms"),
        (bh.knn, "y ~ x | g", "no absorbed factors"),
        (bh.lmer, "y ~ x + f:(1 | g)", "interaction"),
        (bh.lmer, "y ~ x", "one random term"),
        (bh.lmer, "y ~ f + (1 | I(x + y * 1e6))", "fewer than rows"),
        (bh.lm, "Surv(y, x > 0) ~ f", "censored"),
        (bh.glm, "poly(y, 2) ~ f", "several columns"),
        (bh.cox, "y ~ x", "Surv"),
    ],
)
def test_a_model_refuses_what_it_does_not_declare(model, formula, cause):
    with pytest.raises(bh.BetahatError, match=cause):
        model(formula, PANEL)


@pytest.mark.parametrize("which", [0, 1], ids=["REML", "ML"])
@pytest.mark.parametrize("panel", R["panels"], ids=["dense", "eliminated"])
def test_random_intercept_is_lme4s(panel, which):
    known = panel["fits"][which]
    fit = bh.lmer("y ~ x + f + (1 | g)", panel["data"], reml=known["reml"])
    assert_close(list(fit.coef.values()), known["coef"], rtol=1e-6)
    assert_close(fit.tidy()["std_error"], known["errors"], rtol=1e-6)
    assert_close(fit.variances["sd"], known["sd"], rtol=1e-6)
    assert_close([fit.log_lik, fit.aic], [known["log_lik"], known["aic"]])
    assert_close(fit.predict()[:20], known["fitted"], rtol=1e-7)


@pytest.mark.filterwarnings("error")
def test_a_new_group_gets_the_populations_prediction(tmp_path):
    bh.lmer("y ~ x + (1 | g)", PANEL).save(tmp_path / "m.bh")
    fit, rows = bh.load(tmp_path / "m.bh"), {"x": [1.0, 1.0], "g": [2, 99]}
    population = sum(fit.coef.values())
    assert_close(fit.predict(rows, random=False), [population] * 2)
    assert_close(fit.predict(rows), [population + fit.modes[0], population])
    assert "(1 | g)" in fit.update(". ~ . + f", PANEL).blueprint.formula


def test_no_variance_between_groups_is_a_singular_fit():
    fit = bh.lmer("y ~ 1 + (1 | g)", {"y": [1.0, 2, 3] * 4, "g": np.arange(12) // 3})
    assert fit.variances["sd"][0] == 0 and fit.glance()["singular"][0]
