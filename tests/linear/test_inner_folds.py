"""A level that an inner fold lacks gets the average over its training levels, as in `predict`."""

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore:Levels that the model")
FORMULAS = ["y ~ x + g", "y ~ x * g", "y ~ 0 + g + x"]


@pytest.fixture(scope="module")
def table():
    """The reference level is far from the average, and each fold has a level of its own."""
    stream = np.random.default_rng(0)
    fold, codes, x = np.arange(300) % 3, stream.integers(4, size=300), stream.normal(size=300)
    codes = np.where(codes == 3, 3 + fold, codes)
    y = np.array([-3, 1, 2, 0.5, 0, 1])[codes] + x + stream.normal(size=300)
    weights = stream.uniform(0.5, 2, 300)
    return pl.DataFrame({"x": x, "g": codes.astype(str), "y": y, "w": weights, "fold": fold})


def pooled(table, losses):
    parts = [(table.filter(pl.col("fold") != k), table.filter(fold=k)) for k in range(3)]
    return sum(losses(*part) @ part[1]["w"].to_numpy() for part in parts) / table["w"].sum()


def squared_errors(fit, test):
    return np.square(fit.predict(test, new_levels="average") - test["y"].to_numpy())


@pytest.mark.parametrize("formula", FORMULAS)
def test_cv_glmnet_scores_a_fold_as_predict_would(table, formula):
    options = {"lambdas": [0.01], "weights": "w", "tol": 1e-12}
    expected = pooled(table, lambda a, b: squared_errors(bh.glmnet(formula, a, **options), b))
    assert_close(bh.cv_glmnet(formula, table, folds="fold", **options).errors[0], expected, 1e-5)


def test_so_does_a_penalized_logit(table):
    table = table.with_columns(pl.col("y") > 0)
    options = {"lambdas": [0.01], "weights": "w", "family": "binomial", "tol": 1e-12}

    def deviances(train, test):
        chances = bh.glmnet("y ~ x + g", train, **options).predict(test, "prob").to_numpy()
        return -2 * np.log(np.where(test["y"], chances[:, 1], chances[:, 0]))

    fit = bh.cv_glmnet("y ~ x + g", table, folds="fold", **options)
    assert_close(fit.errors[0], pooled(table, deviances), 1e-5)


@pytest.mark.parametrize("formula", FORMULAS)
def test_forward_scores_a_fold_as_predict_would(table, formula):
    expected = pooled(table, lambda a, b: squared_errors(bh.lm(formula, a, weights="w"), b))
    assert_close(bh.forward(formula, table, folds="fold", weights="w").cv_errors[-1], expected)
