import math

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

BOSTON = bh.dataset("Boston")
X = np.linspace(0, 5, 501)


def test_bootstrap_errors_approach_the_sandwich():
    spec = bh.LM("medv ~ lstat + rm")
    result, robust = bh.bootstrap(spec, BOSTON, 600), spec.fit(BOSTON).tidy(vcov="HC1")
    table = result.tidy()
    assert table["estimate"].equals(robust["estimate"])
    assert_close(table["std_error"], robust["std_error"], rtol=0.1)
    assert_close(table["conf_high"] - table["conf_low"], 3.92 * robust["std_error"], rtol=0.12)
    assert_close(
        result.tidy(level=0.5)["conf_low"][1], np.quantile(result.replicates["lstat"], 0.25)
    )
    assert_close(result.scores["rmse"], bh.cv(spec, BOSTON).scores["rmse"], rtol=0.02)


def test_bootstrap_scores_are_out_of_bag_and_seeded():
    spec = bh.KNN("medv ~ .", k=1)
    result = bh.bootstrap(spec, BOSTON, 10, seed=3)
    assert result.scores["rmse"] > 4
    assert result.tidy().height == 0
    assert "Out of bag" in str(result)
    assert result.out_of_bag.equals(bh.bootstrap(spec, BOSTON, 10, seed=3).out_of_bag)
    assert result.scores != bh.bootstrap(spec, BOSTON, 10).scores


def test_bootstrap_of_groups_is_not_fooled_by_copies():
    copies = BOSTON[:100].with_row_index("town")[np.arange(100).repeat(9)]
    by_row, by_town = (
        bh.bootstrap(bh.LM("medv ~ rm"), copies, 150, groups=groups).tidy()["std_error"]
        for groups in (None, "town")
    )
    assert_close(by_town / by_row, [3, 3], rtol=0.25)


def test_an_unselected_term_is_zero_and_an_undrawn_level_is_missing():
    result = bh.bootstrap(bh.Step("medv ~ lstat + rm + nox + crim"), BOSTON, 30)
    assert 0 < (result.replicates["crim"] == 0).sum() < 30
    data = {"g": ["b"] * 20 + ["c"] * 20 + ["a"], "y": [10.0] * 20 + [30.0] * 20 + [0.0]}
    # Without the baseline level, gc would be measured from b.
    estimates = bh.bootstrap(bh.LM("y ~ g"), data, 30).replicates["gc"]
    assert 0 < estimates.null_count() < 30
    assert_close(estimates.drop_nulls(), 30)


def test_bootstrap_of_many_classes():
    result = bh.bootstrap(bh.Multinom("Species ~ Sepal.Width"), bh.dataset("iris"), 20)
    assert result.tidy().height == 4
    assert result.tidy()["std_error"].min() > 0
    assert 0.45 < result.scores["accuracy"] < 0.65


def test_failed_resamples_are_counted():
    data = {"x": range(20), "y": ["a"] * 19 + ["b"]}
    assert "resamples failed" in str(bh.bootstrap(bh.KNN("y ~ x"), data, 20))


def test_learning_curve():
    spec = bh.LM("medv ~ .")
    table = bh.learning_curve(spec, BOSTON, [1.0, 30, 0.25], repeats=3).table
    assert table["rows"].to_list() == [30, 101, 405]
    assert table["training"].is_sorted()
    assert table["held_out"].is_sorted(descending=True)
    assert_close(table["held_out"][-1], bh.cv(spec, BOSTON, 5, repeats=3).scores["rmse"])


def test_learning_curve_passes_over_a_size_that_fails():
    curve = bh.learning_curve(bh.KNN("Species ~ .", k=20), bh.dataset("iris"), metric="accuracy")
    assert curve.table["rows"].to_list() == [24, 48, 84, 120]
    assert "Size 0.1 failed" in str(curve)
    with pytest.raises(bh.OptionError, match="training rows"):
        bh.learning_curve(bh.LM("medv ~ ."), BOSTON, [600])


def test_a_line_through_a_parabola():
    result = bh.bias_variance(bh.LM("y ~ x"), lambda x: x**2, X, 2, 400, 300, 0)
    assert result.curves.shape == (300, 501)
    assert result.noise == 4
    assert_close(result.bias_squared, 625 / 180, rtol=0.012)
    assert_close(result.noise + result.bias_squared + result.variance, result.mse)


@pytest.mark.parametrize("spec", [bh.KNN("y ~ x", k=3), bh.Tree("y ~ x"), bh.Null("y ~ x")])
def test_the_parts_add_up_to_the_error_on_new_observations(spec):
    result = bh.bias_variance(spec, math.sin, X, 0.5, 60, 100, 1)
    new = np.sin(X) + np.random.default_rng(0).normal(0, 0.5, result.curves.shape)
    parts = result.noise + result.bias_squared + result.variance
    assert_close(parts, np.mean((new - result.curves) ** 2), rtol=0.02)
    assert_close(result.table["variance"].mean(), result.variance)


def test_the_right_model_has_only_its_known_variance():
    result = bh.bias_variance(bh.LM("y ~ x"), lambda x: 3, pl.Series(X), 1, 200, 400)
    assert result.bias_squared < 1e-4
    assert_close(result.variance, 2 / 200, rtol=0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((bh.LM("y ~ z"), np.sin, X), "no column 'z'"),
        ((bh.LM("y ~ x"), X, X), "must be a function"),
        ((bh.LM("y ~ x"), np.sin, ["a"]), "finite numbers"),
        ((bh.LM("y ~ x"), lambda x: x[1:], X), "one finite number"),
        ((bh.LM("y ~ x"), np.sin, X, -1), "sigma"),
        ((bh.KNN("y > 0 ~ x"), np.sin, X), "predicts the number"),
    ],
)
def test_bad_bias_variance(arguments, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.bias_variance(*arguments)
