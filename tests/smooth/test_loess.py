import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

X = np.linspace(0, 1, 80)


def test_reproduces_polynomials_of_its_degree_also_beyond_the_data():
    for robust in (False, True):
        fit = bh.loess("y ~ x", {"x": X + 1e6, "y": X**2}, span=0.2, robust=robust)
        assert_close(fit.predict({"x": [1e6 - 1, 1e6 + 0.3]}), [1, 0.09], 1e-5)


def test_robust_form_ignores_an_outlier():
    y = X + np.random.default_rng(0).normal(0, 0.01, 80)
    y[40] = 50
    fit = bh.loess("y ~ x", {"x": X, "y": y}, robust=True)
    assert fit.robustness[40] == 0 and np.abs(fit.fitted - X).max() < 0.02


def test_ties_that_fill_a_neighbourhood_give_their_mean():
    table = pl.DataFrame({"x": np.repeat([0.0, 1.0, 2.0], 20), "y": np.arange(60.0)})
    fit = bh.loess("y ~ x", table, span=0.2)
    assert_close(fit.predict({"x": [0, 1, 2]}), [9.5, 29.5, 49.5])
    assert_close(fit.predict({"x": [0.2, 0.5]}), [9.5, 19.5])


def test_weighted_variance_is_unbiased():
    # The expected residual sum of squares is the sum over responses of what each leaves.
    weights = np.tile([1.0, 9.0, 0.2], 6)
    fits = [
        bh.loess("y ~ x", {"x": X[:18], "y": y, "w": weights}, weights="w")
        for y in np.diag(weights**-0.5)
    ]
    assert_close(sum(fit.sigma**2 for fit in fits), 1)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("wage ~ education", {}, "plain numbers"),
        ("wage ~ 1", {}, "one to 4 predictors"),
        ("wage ~ I(0 * age)", {}, "constant"),
        ("wage ~ age", {"span": 0.001}, "Raise the span"),
        ("wage ~ age", {"degree": 3}, "at most 2"),
    ],
)
def test_bad_input_gets_its_cause(formula, options, cause):
    with pytest.raises(bh.BetahatError, match=cause):
        bh.loess(formula, bh.dataset("Wage"), **options)
