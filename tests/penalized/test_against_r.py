import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("penalized")
DATA, WIDE = r_table(R["data"]), r_table(R["wide"])
TERMS = "a + b + c + e + g + a:g"
RESPONSES = {"gaussian": "y", "binomial": "two", "poisson": "count", "multinomial": "three"}
SETTINGS = {
    "lasso": (TERMS, {}),
    "ridge": (TERMS, {"alpha": 0}),
    "net": (TERMS, {"alpha": 0.3}),
    "raw": (TERMS, {"alpha": 0.5, "standardize": False}),
    "weighted": (TERMS, {"alpha": 0.5, "weights": "w"}),
    "offset": (TERMS + " + offset(o)", {"alpha": 0.5}),
    "factors": (TERMS, {"alpha": 0.5, "penalty_factor": {"a": 0, "b": 2, "e": np.inf, "a:g": 0.5}}),
    "origin": ("a + b + c + e - 1", {"alpha": 0.5}),
}
PITFALL = {
    "a": [1, 2, 3, 4, 5, 6, 7, 8],
    "b": [30, 10, 40, 10, 50, 90, 20, 60],
    "y": [103, 104, 109, 108, 114, 121, 115, 122],
}


def matrix(coefficients):
    """A row for each class, with an intercept even if the model has none."""
    each = [c for c in coefficients.values() if isinstance(c, dict)] or [coefficients]
    return np.array([list(({"(Intercept)": 0} | one).values()) for one in each])


def assert_same_path(fit, expected):
    assert_close(fit.lambdas[0], expected["first"], 1e-7)
    assert len(fit.lambdas) == expected["count"]
    assert_close(fit.lambdas[[2, 14, 39]], expected["lambdas"], 1e-7)
    assert_close(fit.explained[[2, 14, 39]], expected["explained"], 1e-5, 1e-8)
    for lam, values in zip(fit.lambdas[[2, 14, 39]], expected["coefficients"], strict=True):
        ours = matrix(fit.coef_at(lam))
        theirs = np.reshape(values, ours.shape)
        if len(ours) > 1:
            # An unpenalised column is determined only up to a constant across classes.
            ours, theirs = ours - ours[0], theirs - theirs[0]
        assert_close(ours, theirs, 1e-5, 2e-6)


@pytest.mark.parametrize("case", [name for name in R["paths"] if name.split()[0] in RESPONSES])
def test_path(case):
    family, setting = case.split()
    terms, options = SETTINGS[setting]
    fit = bh.glmnet(f"{RESPONSES[family]} ~ {terms}", DATA, family=family, **options)
    assert_same_path(fit, R["paths"][case])


def test_counts_of_successes_and_failures():
    assert_same_path(bh.glmnet(f"cbind(count, misses) ~ {TERMS}", DATA), R["paths"]["trials"])


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_more_columns_than_rows(alpha):
    assert_same_path(bh.glmnet("y ~ .", WIDE, alpha=alpha), R["paths"][f"wide {alpha}"])


@pytest.mark.parametrize("family", RESPONSES)
def test_cross_validation(family):
    expected, formula = R["validated"][family], f"{RESPONSES[family]} ~ {TERMS}"
    options = {"alpha": 0.8, "weights": "w", "folds": "fold", "lambdas": expected["lambdas"]}
    fit = bh.cv_glmnet(formula, DATA, family=family, **options)
    assert_close(fit.path["mean"], expected["mean"], 1e-5)
    assert_close(fit.path["std_error"], expected["std_error"], 1e-4)
    assert_close([fit.lambda_min, fit.lambda_1se], [expected["lambda_min"], expected["lambda_1se"]])
    assert fit.coef == fit.coef_at(fit.lambda_1se) == fit.coef_at("1se")
    if family != "multinomial":
        assert fit.path["nonzero"].to_list() == expected["nonzero"]


@pytest.mark.parametrize(
    ("options", "lam", "expected"),
    [
        ({"standardize": False}, 2, [99.550394, 1.6830709, 0.12582677]),
        ({}, 1000, [112, 0, 0]),
        ({"alpha": 0}, 2, [100.5071, 1.7041065, 0.098694692]),
        ({"alpha": 0.2}, 2, [100.90584, 1.6741981, 0.091877974]),
    ],
)
def test_intercept_is_free_and_ridge_has_rs_scale(options, lam, expected):
    given = bh.glmnet("y ~ a + b", PITFALL, lambdas=[lam], **options)
    assert_close(list(given.coef.values()), expected, 1e-7)
    off_the_path = bh.glmnet("y ~ a + b", PITFALL, **options).coef_at(lam)
    assert_close(list(off_the_path.values()), expected, 1e-7)


def boston_with_noise(columns):
    boston = bh.dataset("Boston")
    noise = np.random.default_rng(0).normal(size=(boston.height, columns))
    return boston.hstack(pl.DataFrame(noise, [f"noise{at}" for at in range(columns)]))


def test_penalties_rescue_boston_from_noise():
    table = boston_with_noise(350)
    light = bh.CVGlmnet("medv ~ .", folds=5, n_lambdas=30, lambda_min_ratio=1e-2, rule="min")
    ridge = light.with_options(alpha=0, lambda_min_ratio=1e-4)
    specs = {"lm": bh.LM("medv ~ ."), "ridge": ridge, "lasso": light}
    assert bh.compare(specs, table, folds=5).table["model"].to_list() == ["lasso", "ridge", "lm"]
    assert {"rm", "ptratio", "lstat"} <= set(
        light.with_options(rule="1se").fit(table).selected_terms
    )


@pytest.mark.parametrize("alpha", [0, 1])
def test_boston_with_more_noise_than_rows(alpha):
    table = boston_with_noise(1000)
    fit = bh.cv_glmnet("medv ~ .", table, alpha=alpha, folds=3, n_lambdas=20)
    assert fit.path["mean"].min() < (0.5 if alpha else 0.9) * table["medv"].var()
