"""A fit holds rows out as validation did."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest

import betahat as bh

GAPMINDER = bh.dataset("gapminder")
NEIGHBORS = bh.Tuned(
    bh.KNN("lifeExp ~ log(pop) + log(gdpPercap) + year"), {"k": [1, 3, 10, 30, 99]}
)
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun"]


def test_tuning_keeps_groups_whole():
    assert NEIGHBORS.fit(GAPMINDER).best_params["k"] <= 10
    fit = NEIGHBORS.fit(GAPMINDER, groups="country")
    assert fit.best_params["k"] >= 30
    assert fit.update(seed=1).best_params["k"] >= 30


def test_tuning_scores_the_future():
    fit = NEIGHBORS.fit(GAPMINDER, time="year")
    by_time = bh.cv(fit.best.spec, GAPMINDER, folds=5, time="year")
    assert fit.scores[fit.choice] == pytest.approx(by_time.scores["rmse"])


@pytest.mark.parametrize("function", [bh.lm, bh.glm, bh.cv_glmnet, bh.tree, bh.boost, bh.knn])
def test_the_groups_are_left_out_of_the_dot(function):
    assert {"groups", "time"} <= set(inspect.signature(function).parameters)
    fit = function("lifeExp ~ .", GAPMINDER, groups="country", time="year")
    assert set(fit.blueprint.columns) == {"continent", "year", "pop", "gdpPercap"}


def test_a_stream_leaves_the_groups_out_too():
    streamed = bh.lm("lifeExp ~ .", GAPMINDER.lazy(), groups="country")
    assert streamed.coef == pytest.approx(bh.lm("lifeExp ~ . - country", GAPMINDER).coef)


@pytest.mark.parametrize("data", [GAPMINDER, GAPMINDER.lazy()])
def test_a_role_names_a_column(data):
    with pytest.raises(bh.DataError, match="country"):
        bh.lm("lifeExp ~ year", data, groups="contry")
    with pytest.raises(bh.OptionError, match="time must be text"):
        bh.lm("lifeExp ~ year", data, time=[1, 2])


def by_month(dtype):
    frame = {"month": np.repeat(MONTHS, 5), "y": np.arange(30.0)}
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.DataFrame(frame).astype({"month": dtype})
    return pl.DataFrame(frame).cast({"month": dtype})


@pytest.mark.parametrize(
    "dtype", [pl.String, pl.Categorical, pl.Enum(sorted(MONTHS)), pd.CategoricalDtype(MONTHS)]
)
def test_unordered_levels_are_no_time(dtype):
    with pytest.raises(bh.DataError, match=r"'month'.*no order in time"):
        bh.cv(bh.Null("y ~ 1"), by_month(dtype), folds=5, time="month")
    with pytest.raises(bh.DataError, match=r"'month'.*no order in time"):
        bh.null("y ~ 1", by_month(dtype), time="month")


@pytest.mark.parametrize("dtype", [pl.Enum(MONTHS), pd.CategoricalDtype(MONTHS, ordered=True)])
def test_ordered_levels_are_time(dtype):
    result = bh.cv(bh.Null("y ~ 1"), by_month(dtype), folds=5, time="month")
    assert result.folds.tolist() == np.repeat(np.arange(-1, 5), 5).tolist()
