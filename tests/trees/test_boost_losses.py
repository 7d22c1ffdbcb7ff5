"""The gamma, Tweedie and quantile losses, monotone constraints and class weights."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from support import assert_close

import betahat as bh

BOSTON, CARS = bh.dataset("Boston"), bh.dataset("Cars93")
BIOPSY = bh.dataset("biopsy").drop("ID")


@pytest.mark.parametrize(
    ("options", "response", "loss"),
    [
        ({"family": "gamma"}, "medv", metrics.mean_gamma_deviance),
        (
            {"family": "tweedie", "power": 1.3},
            "zn",
            lambda y, mean: metrics.mean_tweedie_deviance(y, mean, power=1.3),
        ),
        (
            {"family": "quantile", "quantile": 0.8},
            "medv",
            lambda y, said: metrics.mean_pinball_loss(y, said, alpha=0.8),
        ),
    ],
)
def test_the_training_loss_is_that_of_the_predictions(options, response, loss):
    fit = bh.boost(f"{response} ~ .", BOSTON, rounds=20, subsample=0.7, **options)
    losses = fit.history["train_loss"]
    assert losses[-1] == pytest.approx(loss(BOSTON[response], fit.predict()), rel=1e-8)
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize(("family", "power"), [("gamma", 2), ("tweedie", 1.5)])
def test_log_links_solve_their_score_equations_with_an_offset(family, power):
    y, t = np.array([3.0, 9, 4, 21]), np.array([10, 40, 8, 50])
    table = {"y": y, "x": [0, 0, 1, 1], "t": t}
    mean = bh.boost("y ~ x + offset(log(t))", table, family=family, rounds=400).predict()
    assert np.abs(((y - mean) * mean ** (1 - power)).reshape(2, 2).sum(axis=1)).max() < 1e-5
    assert_close(mean[0] / t[0], mean[1] / t[1])


@pytest.mark.parametrize("family", ["gamma", "tweedie", "quantile"])
def test_the_units_of_the_response_do_not_matter(family):
    table = BOSTON.with_columns(tiny=pl.col("medv") * 2.0**-40)
    usual, tiny = (
        bh.boost(f"{y} ~ rm + lstat", table, family=family, rounds=5).predict()
        for y in ("medv", "tiny")
    )
    assert_close(tiny * 2.0**40, usual, rtol=1e-4)


@pytest.mark.parametrize("quantile", [0.03, 0.51, 0.93])
def test_a_leaf_is_the_weighted_quantile_of_its_rows(quantile):
    stream = np.random.default_rng(0)
    y, w = stream.poisson(30, (2, 200)) * [[1], [9]], stream.random((2, 200))
    table = {"y": y.ravel(), "w": w.ravel(), "x": np.arange(400) // 200}
    options = {"family": "quantile", "quantile": quantile, "rounds": 1, "learning_rate": 1}
    expected = np.quantile(y, quantile, axis=1, weights=w, method="inverted_cdf")
    assert_close(bh.boost("y ~ x", table, weights="w", **options).predict({"x": [0, 1]}), expected)


def test_a_quantile_covers_new_rows_whatever_their_spread():
    x, noise = np.random.default_rng(0).normal(size=(2, 12_000))
    table = pl.DataFrame({"x": x, "y": x + np.exp(x) * noise})
    fit = bh.boost("y ~ x", table[:4000], family="quantile", quantile=0.9)
    below = (table["y"].to_numpy() <= fit.predict(table))[4000:]
    assert_close([below[x[4000:] < 0].mean(), below[x[4000:] > 0].mean()], [0.9, 0.9], rtol=0.03)


@pytest.mark.parametrize(
    "options", [{}, {"rounds": 60}, {"rounds": 60, "family": "gamma", "l1": 1}]
)
def test_constraints_hold_for_every_row(options):
    gaps = pl.when(pl.int_range(506) % 7 > 0).then("rm")
    table = BOSTON.with_columns(gaps, town=pl.format("t{}", "tax")).select(
        "town", pl.exclude("town")
    )
    monotone = {"rm": 1, "lstat": -1, "dis": 1}
    fit = bh.boost("medv ~ .", table, monotone=monotone, **options)
    for name, direction in monotone.items():
        grid = table[name].drop_nulls().unique().sort().to_frame()
        rows = table[::25].drop(name).join(grid, how="cross", maintain_order="left_right")
        steps = direction * np.diff(fit.predict(rows).reshape(-1, grid.height))
        assert steps.min() >= 0
        assert name == "dis" or steps.sum(axis=1).mean() > 3


@pytest.mark.parametrize(
    "options",
    [
        {"family": "gamma", "monotone": {"rm": 1}},
        {"family": "tweedie", "power": 1.2},
        {"family": "quantile", "quantile": 0.1},
        {"formula": "chas ~ rm + lstat", "class_weights": {1: 3}},
    ],
)
def test_a_saved_model_keeps_its_options_and_its_rounds(options, tmp_path):
    fit = bh.Boost(**{"formula": "medv ~ rm + lstat", **options}).fit(BOSTON)
    fit.save(tmp_path / "model.bh")
    loaded = bh.load(tmp_path / "model.bh")
    assert (loaded.spec, loaded.rounds) == (fit.spec, fit.rounds)
    assert np.array_equal(loaded.predict(BOSTON, rounds=1), fit.predict(BOSTON, rounds=1))


def test_a_constraint_leaves_missing_values_free():
    table = {"x": [None, 1.0, 2.0] * 20, "y": [9, 1, 2] * 20}
    fit = bh.boost("y ~ x", table, monotone={"x": 1}, rounds=200)
    assert_close(fit.predict()[:3], [9, 1, 2], rtol=1e-4)


def test_class_weights_are_row_weights():
    is_malignant = pl.col("class") == "malignant"
    table = BIOPSY.with_columns(w=1.0 + 4 * is_malignant, flag=is_malignant.cast(int))
    expected = bh.boost("class ~ V1 + V2", table, rounds=9, weights="w").predict(type="response")
    for response, event in (("class", "malignant"), ("flag", 1)):
        fit = bh.boost(f"{response} ~ V1 + V2", table, rounds=9, class_weights={event: 5})
        assert_close(fit.predict(type="response"), expected)


def test_balanced_classes_start_even():
    fit = bh.boost("Type ~ 1", CARS, rounds=1, class_weights="balanced")
    assert_close(fit.predict(type="prob").to_numpy()[0], [1 / 6] * 6, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(Price - 15.9) ~ RPM", {"family": "gamma"}, "above zero, but row 1 has 0"),
        ("I(-Price) ~ RPM", {"family": "tweedie"}, "zero or more"),
        ("Origin ~ RPM", {"family": "quantile"}, "2 classes"),
        ("Price ~ RPM", {"quantile": 0.9}, "family='quantile'"),
        ("Price ~ RPM", {"family": "quantile", "quantile": 90}, "quantile must be"),
        ("Price ~ RPM", {"power": 1.5}, "family='tweedie'"),
        ("Price ~ RPM", {"family": "tweedie", "power": 2}, "below 2"),
        ("Price ~ RPM", {"monotone": {"rpm": 1}}, "Did you mean 'RPM'"),
        ("Price ~ RPM", {"monotone": {"RPM": 2}}, "-1, 0, 1"),
        ("Price ~ RPM", {"monotone": {"RPM": 1}, "family": "quantile"}, "monotone does not"),
        ("Price ~ Type", {"monotone": {"Type": 1}}, "no order"),
        ("Price ~ poly(RPM, 2)", {"monotone": {"poly(RPM, 2)": 1}}, "several columns"),
        ("Price ~ RPM + log(RPM)", {"monotone": {"RPM": 1}}, r"'log\(RPM\)'"),
        ("Type ~ RPM", {"monotone": {"RPM": 1}}, "two classes"),
        ("Price ~ RPM", {"class_weights": "balanced"}, "needs classes"),
        ("Origin ~ RPM", {"class_weights": {"usa": 2}}, "Did you mean 'USA'"),
    ],
)
def test_bad_options_are_named(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.boost(formula, CARS, **options)
