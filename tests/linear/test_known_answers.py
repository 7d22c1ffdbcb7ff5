"""Worked examples from textbooks, to the digits that R prints."""

import numpy as np
import pytest

import betahat as bh

BOSTON, CARS = bh.dataset("Boston"), bh.dataset("Cars93")
BIOPSY = bh.dataset("biopsy")


def printed(text):
    """Equal to a number that was rounded to these decimals."""
    return pytest.approx(float(text), abs=0.5 * 10.0 ** -len(text.partition(".")[2]), rel=0)


def row(fit, term):
    return fit.tidy().filter(term=term).row(0, named=True)


def test_simple_regression():
    fit = bh.lm("medv ~ lstat", BOSTON)
    assert fit.coef == {"(Intercept)": printed("34.55384"), "lstat": printed("-0.95005")}
    assert fit.tidy()["std_error"].to_list() == [printed("0.56263"), printed("0.03873")]
    glance = fit.glance().row(0, named=True)
    expected = {"sigma": "6.216", "r_squared": "0.5441", "statistic": "601.6", "aic": "3288.975"}
    assert {name: glance[name] for name in expected} == {k: printed(v) for k, v in expected.items()}
    at_five = {"lstat": [5]}
    confidence = tuple(map(printed, ("29.80359", "29.00741", "30.59978")))
    assert fit.predict(at_five, interval="confidence").row(0) == confidence
    assert fit.predict(at_five, interval="prediction").row(0)[1:] == (
        printed("17.565675"),
        printed("42.04151"),
    )


def test_summary_is_laid_out_as_in_r():
    assert str(bh.lm("medv ~ lstat", BOSTON).summary()).splitlines()[3:] == [
        "Residuals:",
        "    Min     1Q Median    3Q    Max",
        "-15.168 -3.990 -1.318 2.034 24.500",
        "",
        "Coefficients:",
        "            Estimate Std. Error t value Pr(>|t|)",
        "(Intercept) 34.55384    0.56263   61.41   <2e-16 ***",
        "lstat       -0.95005    0.03873  -24.53   <2e-16 ***",
        "---",
        "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1",
        "",
        "Residual standard error: 6.216 on 504 degrees of freedom",
        "Multiple R-squared:  0.5441,  Adjusted R-squared:  0.5432",
        "F-statistic: 601.6 on 1 and 504 DF,  p-value: < 2.2e-16",
    ]


@pytest.mark.parametrize(
    ("data", "formula", "expected"),
    [
        ("Boston", "medv ~ .", {"nox": "-17.7666112", "r_squared": "0.7406"}),
        ("Boston", "medv ~ . - age", {"(Intercept)": "36.436927", "adj_r_squared": "0.7343"}),
        ("Boston", "medv ~ lstat * age", {"lstat:age": "0.0041560"}),
        ("Boston", "medv ~ lstat + I(lstat^2)", {"I(lstat^2)": "0.043547"}),
        (
            "Boston",
            "medv ~ poly(lstat, 10)",
            {"poly(lstat, 10)1": "-152.4595", "poly(lstat, 10)2": "64.2272", "r_squared": "0.6867"},
        ),
        ("Boston", "medv ~ log(lstat)", {"(Intercept)": "52.1248", "log(lstat)": "-12.4810"}),
        ("Cars93", "Price ~ Horsepower", {"r_squared": "0.621287", "sigma": "5.976953"}),
        ("Cars93", "Price ~ 0 + Origin", {"r_squared": "0.8068097"}),
        (
            "Cars93",
            'Price ~ relevel(Type, ref = "Van")',
            {"(Intercept)": "19.1000", 'relevel(Type, ref = "Van")Compact': "-0.8875"},
        ),
        (
            "diamonds",
            "log(price) ~ log(carat)",
            {"(Intercept)": "8.448661", "log(carat)": "1.675817"},
        ),
    ],
)
def test_linear_models(data, formula, expected):
    fit = bh.lm(formula, bh.dataset(data))
    found = fit.coef | fit.glance().row(0, named=True)
    assert {name: found[name] for name in expected} == {k: printed(v) for k, v in expected.items()}


def test_update():
    full = bh.lm("medv ~ .", BOSTON)
    assert row(full, "nox")["std_error"] == printed("3.8197437")
    assert full.update(". ~ . - age").coef == bh.lm("medv ~ . - age", BOSTON).coef


def test_ordered_categorical_gets_polynomial_contrasts():
    diamonds = bh.dataset("diamonds").to_pandas()
    diamonds["color"] = diamonds["color"].cat.as_ordered()
    coef = bh.lm("price ~ carat * color", diamonds).coef
    assert (coef["color.L"], coef["color.Q"]) == (printed("-466.32726"), printed("-79.35703"))


def test_three_way_interactions_of_diamonds():
    diamonds = bh.dataset("diamonds")
    assert bh.model_matrix("price ~ . * . * .", diamonds[:1300]).width == 1242


def test_smarket():
    market = bh.dataset("Smarket")
    fit = bh.glm("Direction ~ Lag1 + Lag2 + Lag3 + Lag4 + Lag5 + Volume", market, family="binomial")
    lag = row(fit, "Lag1")
    assert (lag["estimate"], lag["std_error"]) == (printed("-0.073073746"), printed("0.05016739"))
    assert (fit.deviance, fit.null_deviance, fit.aic) == tuple(
        map(printed, ("1727.584", "1731.175", "1741.584"))
    )
    said, truth = fit.predict(type="class"), market["Direction"].to_numpy()
    assert [np.sum((said == a) & (truth == b)) for a in ("Down", "Up") for b in ("Down", "Up")] == [
        145,
        141,
        457,
        507,
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("link", "deviance"), [("logit", "102.8882"), ("probit", "101.9927"), ("cloglog", "127.67816")]
)
def test_biopsy_converges_under_every_link(link, deviance):
    fit = bh.glm("class ~ . - ID", BIOPSY, family="binomial", link=link)
    assert (fit.nobs, fit.converged, fit.deviance) == (683, True, printed(deviance))


def test_null_model_on_biopsy():
    complete = BIOPSY.drop_nulls()
    assert (
        np.sum(bh.null("class ~ . - ID", complete).predict() != complete["class"].to_numpy()) == 239
    )


def test_built_in_data_keep_their_levels():
    assert CARS["AirBags"].dtype.categories.to_list() == [
        "Driver & Passenger",
        "Driver only",
        "None",
    ]
    assert CARS["AirBags"].null_count() == 0
    assert bh.dataset("DIAMONDS")["clarity"].dtype.categories.to_list()[:3] == ["I1", "SI2", "SI1"]
    with pytest.raises(bh.DataError, match="Did you mean 'Boston'"):
        bh.dataset("Bostn")
