"""Formula parts and kinds of response, and the two models that use them, against R."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.data.table import as_table
from betahat.formula.frame import replay
from betahat.formula.learn import learn
from betahat.formula.terms import update_formula

STREAM = np.random.default_rng(0)
PANEL = pl.DataFrame(
    {
        "g": STREAM.integers(12, size=96),
        "x": STREAM.normal(size=96),
        "f": STREAM.choice(list("abc"), 96),
        "y": STREAM.normal(50, size=96),
    }
)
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


def test_a_double_bar_makes_each_term_a_part():
    expanded = "y ~ x + (1 | g) + (0 + x | g) + (1 | g:f) + (0 + x | g:f)"
    assert update_formula("y ~ x + (x || g/f)", ". ~ .") == expanded
