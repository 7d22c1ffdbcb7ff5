"""Weights as a column, as an expression and as values give the same fit."""

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

DATA = bh.dataset("Boston")["medv", "lstat", "rm", "chas"]
VALUES = 1 / DATA["lstat"].to_numpy() ** 2
NAMED = DATA.with_columns(w=VALUES)
FORMS = [
    "1 / lstat^2",
    VALUES,
    list(VALUES),
    NAMED["w"],
    NAMED["w"].to_pandas(),
    pl.col("lstat") ** -2,
]


@pytest.mark.parametrize("weights", FORMS, ids=lambda form: type(form).__name__)
@pytest.mark.parametrize("model", [bh.lm, bh.quantile_regression, bh.tree])
def test_every_form_gives_the_same_fit(model, weights, tmp_path):
    expected = model("medv ~ .", NAMED, weights="w")
    fit = model("medv ~ .", DATA.to_pandas(), weights=weights)
    assert_close(fit.update(". ~ . - rm").predict(), expected.update(". ~ . - rm").predict())
    fit.save(tmp_path / "fit.bh")
    assert_close(bh.load(tmp_path / "fit.bh").predict(DATA), expected.predict())


def test_an_expression_works_in_folds_and_streams():
    by_text, by_name = (bh.LM("medv ~ poly(rm, 2)", weights=w) for w in ("chas / lstat", "w"))
    data = DATA.with_columns(w=pl.col("chas") / pl.col("lstat"))
    assert bh.cv(by_text, data).scores == pytest.approx(bh.cv(by_name, data).scores)
    assert by_text.fit(data.lazy()).coef == pytest.approx(by_name.fit(data).coef)


def test_a_column_comes_before_an_expression_of_the_same_spelling():
    fit = bh.lm("medv ~ rm", NAMED.rename({"w": "rm / lstat"}), weights="rm / lstat")
    assert fit.coef == bh.lm("medv ~ rm", NAMED, weights="w").coef


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (VALUES[1:], "506 rows"),
        (-VALUES, "not negative"),
        (["a"] * 506, "must be numbers"),
        (np.ones((506, 2)), "one number for each"),
        ("1 / lstatt", "lstat'"),
        ("my weights", "my weights"),
        ("1 / chas", "infinite"),
        ("rm / mean(rm)", "that row alone"),
        (pl.col("size"), "size"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.lm("medv ~ rm", DATA, weights=weights)


def test_new_rows_get_their_weights_from_the_expression():
    by_text, by_name = (bh.lm("medv ~ rm", NAMED, weights=w) for w in ("1 / lstat^2", "w"))
    expected = by_name.predict(NAMED[:3], interval="prediction")
    assert_close(by_text.predict(DATA[:3], interval="prediction"), expected)
