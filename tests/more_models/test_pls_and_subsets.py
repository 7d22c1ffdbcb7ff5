from itertools import combinations

import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture

import betahat as bh
from betahat.linear import pls
from betahat.linear.stepwise import branch_and_bound

R = fixture("more_models")
SOME = [0, 39, 52, 70, 83, 91]
BOSTON = bh.dataset("Boston")
CRITERIA = ("rss", "adj_r_squared", "cp", "bic")


@pytest.mark.parametrize("columns_for_gram", [0, 100])
@pytest.mark.parametrize("case", R["pls"])
def test_agrees_with_plsr(case, columns_for_gram, monkeypatch):
    monkeypatch.setattr(pls, "_MOST_COLUMNS_FOR_GRAM", columns_for_gram)
    data, options = bh.dataset(case["data"]), {name: case[name] for name in ("components", "scale")}
    fit = bh.pls(case["formula"], data[: case["rows"]], **options)
    assert_close(fit.tidy()["scaled"][1:], case["scaled"], 1e-8)
    assert_close(fit.explained["x", "y"], np.transpose([case["x"], case["y"]]), 1e-8)
    for count, expected in enumerate(np.transpose(case["predicted"]), 1):
        assert_close(fit.predict(data[SOME], components=count), expected, 1e-8)


@pytest.mark.parametrize("scale", [True, False])
def test_all_components_give_least_squares(scale):
    data = BOSTON.with_columns(twice=2 * pl.col("rm"), same=0.1)
    fit = bh.pls("medv ~ .", data, scale=scale)
    assert fit.components == 13 and fit.coef["same"] == 0
    assert_close(fit.predict(), bh.lm("medv ~ .", BOSTON).predict(), 1e-8)
    with pytest.raises(bh.OptionError, match="at most 15"):
        bh.pls("medv ~ .", data, components=16)


@pytest.mark.parametrize(("spec", "option"), [(bh.PLS, "components"), (bh.BestSubset, "size")])
def test_a_path_scores_as_separate_fits_do(spec, option):
    tuned = bh.Tuned(spec("medv ~ .")).fit(BOSTON)
    alone = bh.Tuned(spec("medv ~ .", **{option: 3}), {"contrasts": [None, {}]}).fit(BOSTON)
    assert tuned.results.height == 13
    assert_close(tuned.results.filter(**{option: 3})[tuned.metric], alone.results[tuned.metric][:1])


@pytest.mark.parametrize("case", R["exhaustive"])
def test_agrees_with_regsubsets(case):
    fit = bh.best_subset(case["formula"], bh.dataset(case["data"]), weights=case["weights"])
    assert fit.steps["terms"].to_list() == case["terms"]
    for name in CRITERIA:
        assert_close(fit.steps[name], case[name], 1e-8)
    assert fit.coef == pytest.approx(case["coef"])
    assert_close(list(fit.best.coef.values()), list(case["coef"].values()), 1e-8)


def test_forward_has_the_same_criteria():
    steps = bh.forward("medv ~ .", BOSTON, max_steps=6).steps
    for name in CRITERIA:
        assert_close(steps[name], R["forward"][name][:6])


@pytest.mark.parametrize(("rows", "intercept"), [(60, 1), (60, 0), (8, 1)])
def test_equals_a_search_of_every_subset(rows, intercept, monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_NODES_PER_CALL", 3)
    stream = np.random.default_rng(rows)
    x = stream.normal(size=(rows, 9)) + 3 * stream.normal(size=(rows, 1))
    x[:, 7], x[:, 8] = x[:, 0] - x[:, 1], 0.1
    y = x[:, 7] + stream.normal(size=rows)
    data = pl.DataFrame(x).with_columns(y=y)

    def rss(columns):
        design = np.column_stack([np.full(rows, intercept), x[:, columns]])
        return np.square(y - design @ np.linalg.lstsq(design, y)[0]).sum()

    steps = bh.best_subset(f"y ~ . + {intercept}", data).steps
    assert steps.height == min(8, rows - 1) - intercept
    assert_close(
        steps["rss"], [min(map(rss, combinations(range(9), k))) for k in steps["size"]], 1e-7
    )


def test_options_and_the_best_model(tmp_path):
    cars, formula = bh.dataset("Cars93"), "log(Price) ~ Horsepower + Origin + Weight + RPM + Length"
    fit = bh.best_subset(formula, cars, criterion="cp", max_size=4)
    assert fit.steps.height == 4 and fit.best_size == fit.steps["cp"].arg_min() + 1
    fit.save(tmp_path / "fit.bh")
    assert_close(bh.load(tmp_path / "fit.bh").best.predict(cars), fit.predict())
    assert fit.update(size=2).coef == fit.coef_at(2)
    with pytest.raises(bh.FormulaError, match=r"50 columns.*forward"):
        bh.best_subset("medv ~ .^2", BOSTON)
