"""Where other tools go wrong, and where R is silent or gives up."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from support import assert_close

import betahat as bh


def coefficients(fit):
    return list(fit.coef.values())


def test_caret_is_a_power():
    data = {"x": range(1, 9), "y": [2.1, 4.8, 10.3, 16.9, 26.2, 36.7, 50.4, 64.8]}
    assert_close(
        coefficients(bh.lm("y ~ x + I(x^2)", data)), [0.96785714, 0.046428571, 0.99404762], 1e-7
    )


def test_unseen_level_is_refused_and_a_missing_one_is_missing():
    fit = bh.lm(
        "y ~ g", {"g": ["elm", "elm", "fir", "fir", "oak", "oak"], "y": [1, 2, 5, 7, 10, 13]}
    )
    assert_close(fit.predict({"g": ["oak", None]}), [11.5, np.nan])
    with pytest.raises(bh.DataError, match=r"'g'.*'yew'"):
        fit.predict({"g": ["yew"]})


def test_one_missing_value_does_not_poison_a_transform():
    fit = bh.lm("y ~ scale(x)", {"x": [2, 4, None, 7, 11, 12], "y": [1.5, 2.9, 3.3, 4.1, 7.2, 7.4]})
    assert_close([*coefficients(fit), fit.nobs], [4.62, 2.600391, 5], 1e-7)
    assert_close(fit.predict({"x": [5, None]}), [3.2970588, np.nan], 1e-7)


def test_later_aliased_column_has_no_estimate_and_is_named():
    day = np.array([1, 1, 1, 0, 0, 0, 1, 0])
    y = [9.8, 10.4, 10.1, 10.3, 9.7, 10.2, 9.9, 10.5]
    fit = bh.lm("y ~ day + night", {"day": day, "night": 1 - day, "y": y})
    assert_close(coefficients(fit), [10.175, -0.125, np.nan])
    assert_close(fit.tidy()["std_error"], [0.15241118, 0.21554195, np.nan], 1e-7)
    assert fit.df_residual == 6
    assert "Aliased with earlier columns: night" in str(fit.summary())
    with pytest.warns(bh.BetahatWarning, match="do not determine"):
        fit.predict({"day": [1], "night": [1]})


@pytest.mark.parametrize("unit", [1, 1e7, 1e-30, 1e100])
def test_rank_does_not_depend_on_units(unit):
    turnover = np.array([2e7, 5e7, 9e7, 14e7, 3e7, 6e7, 11e7, 16e7]) * unit
    data = {
        "turnover": turnover,
        "listed": [0] * 4 + [1] * 4,
        "y": [1.3, 1.4, 2.0, 2.3, 6.2, 6.7, 7.0, 7.7],
    }
    assert_close(coefficients(bh.lm("y ~ .", data)), [1, 1e-8 / unit, 5])


@pytest.mark.parametrize(
    ("gap", "aliased"), [(1e-4, False), (1e-6, False), (1e-8, True), (0, True)]
)
def test_tol_decides_what_is_aliased(gap, aliased):
    x, noise, y = np.random.default_rng(0).normal(size=(3, 40_000))
    fit = bh.lm("y ~ x + near", {"x": x, "near": x + gap * noise, "y": y})
    assert fit.aliased == (["near"] if aliased else [])


def test_more_columns_than_rows():
    values = np.random.default_rng(0).normal(size=(31, 10))
    fit = bh.lm("y ~ .", {"y": values[0], **{f"x{j}": x for j, x in enumerate(values[1:])}})
    exact = np.linalg.solve(np.column_stack([np.ones(10), *values[1:10]]), values[0])
    assert_close(coefficients(fit), [*exact, *[np.nan] * 21])
    assert fit.df_residual == 0
    assert "no degrees of freedom" in str(fit.summary())


def exact_polynomial_fit(x, y, degree):
    """Gauss-Jordan on the normal equations, in fractions."""
    rows = [
        [Fraction(int(v)) ** k for k in range(degree + 1)] + [Fraction(t)]
        for v, t in zip(x, y, strict=True)
    ]
    system = np.array(rows).T[:-1] @ np.array(rows)
    for k in range(degree + 1):
        pivot = system[k] / system[k, k]
        system -= np.outer(system[:, k], pivot)
        system[k] = pivot
    return system[:, -1].astype(float)


@pytest.mark.parametrize("degree", [2, 5, 8])
def test_ill_conditioned_polynomial_keeps_its_digits(degree):
    x = np.arange(10.0, 41)
    y = np.random.default_rng(0).normal(size=len(x))
    fit = bh.lm(f"y ~ poly(x, {degree}, raw = TRUE)", {"x": x, "y": y}, tol=1e-11)
    assert_close(coefficients(fit), exact_polynomial_fit(x, y, degree), rtol=1e-9)


def test_r_squared_gives_the_model_no_credit_for_an_offset():
    boston = bh.dataset("Boston")
    with_offset, subtracted = (
        bh.lm("medv ~ lstat + offset(rm)", boston),
        bh.lm("I(medv - rm) ~ lstat", boston),
    )
    assert_close(with_offset.glance().row(0), subtracted.glance().row(0))


@pytest.mark.parametrize("response", ["y", "factor(y)", "y == 'yes'", "flag"])
def test_second_level_is_modelled(response):
    y = ["no", "no", "no", "yes", "no", "yes", "no", "yes", "yes", "yes"]
    data = {"x": range(1, 11), "y": y, "flag": [label == "yes" for label in y]}
    fit = bh.glm(f"{response} ~ x", data, family="binomial")
    assert_close(coefficients(fit), [-3.7218817, 0.67670576], 1e-7)
    assert f"Positive class: {'yes' if response in ('y', 'factor(y)') else 'TRUE'}" in str(fit)


def test_offset_is_read_from_new_rows():
    data = {"n": [3, 9, 4, 21, 14, 30], "x": [0, 0, 1, 1, 2, 2], "t": [10, 40, 8, 50, 20, 35]}
    fit = bh.glm("n ~ x + offset(log(t))", data, family="poisson")
    assert_close([fit.null_deviance, fit.deviance], [17.997004, 0.68008449], 1e-7)
    assert_close(fit.predict({"x": [1, 1], "t": [10, 100]}), [4.3530034, 43.530034], 1e-7)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_quasi_separation_names_the_term(link):
    with pytest.warns(bh.SeparationWarning, match="gb"):
        fit = bh.glm(
            "y ~ g",
            {"g": list("aaaaabbb"), "y": [0, 1, 0, 0, 1, 1, 1, 1]},
            family="binomial",
            link=link,
        )
    assert fit.separated == ("gb",)
    assert_close([fit.predict()[0], fit.deviance], [0.4, 6.7301167], 1e-7)


def test_complete_separation():
    with pytest.warns(bh.SeparationWarning):
        fit = bh.glm("y ~ x", {"x": range(10), "y": [0] * 4 + [1] * 6}, family="binomial")
    assert "x" in fit.separated


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_small_separated_cell_in_a_large_table(family):
    stream = np.random.default_rng(0)
    y, g = stream.integers(2, size=50_000), stream.choice(["a", "b"], 50_000)
    y[:2], g[:2] = 0, "z"
    with pytest.warns(bh.SeparationWarning):
        fit = bh.glm("y ~ x + g", {"x": stream.normal(size=50_000), "g": g, "y": y}, family=family)
    assert fit.separated == ("gz",)


@pytest.mark.filterwarnings("error")
def test_a_far_outlier_is_not_separation():
    stream = np.random.default_rng(0)
    x = np.append(stream.normal(size=200), 1e5)
    assert not bh.glm(
        "y ~ x", {"x": x, "y": x + stream.logistic(size=201) > 0}, family="binomial"
    ).separated


@pytest.mark.filterwarnings("error")
def test_converges_where_r_asks_for_starting_values():
    stream = np.random.default_rng(3)
    x = stream.uniform(0, 1, 300)
    y = stream.random(300) < 0.1 * np.exp(2 * x)
    fit = bh.glm("y ~ x", {"x": x, "y": y}, family="binomial", link="log")
    score = (y - fit.fitted) / (1 - fit.fitted)
    assert_close([score.sum(), score @ x], [0, 0], atol=1e-2)


def test_numbers_in_an_object_column_are_numbers():
    frame = pd.DataFrame(
        {"x": pd.Series([1, 2, 2, None, 5, 5], dtype=object), "y": [1.2, 2.1, 2.5, 3.0, 5.4, 4.8]}
    )
    assert_close(coefficients(bh.lm("y ~ x", frame)), [0.32857143, 0.95714286], 1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson"}, "must be zero or more, but row 2 has -1"),
        ({"family": "binomial"}, "between 0 and 1"),
        ({"family": "gamma"}, "above zero"),
        ({"family": "logistic"}, "family must be"),
        ({"family": "poisson", "link": "logit"}, "no logit link"),
        ({"weights": "y"}, "not negative"),
        ({"weights": "zero"}, "Every weight"),
        ({"famly": "poisson"}, "Did you mean 'family'"),
    ],
)
def test_bad_glm_input(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.glm("y ~ x", {"y": [1, -1, 2], "x": [1, 2, 4], "zero": [0, 0, 0]}, **options)


def test_a_wide_design_too_large_to_hold_is_refused():
    h, k = np.random.default_rng(0).integers(900, size=(2, 9000)).astype(str)
    with pytest.raises(bh.DataError, match="dense array of 9,000 rows"):
        bh.lm("y ~ h:k", {"y": np.arange(9000.0), "h": h, "k": k})


@pytest.mark.parametrize(
    "call",
    [
        lambda data: bh.lm("y ~ x", data),
        lambda data: bh.lm("y ~ 0 + x:g", data),
        lambda data: bh.glm("y ~ x", data, family="gamma"),
        lambda data: bh.multinom("g ~ x + y", data),
        lambda data: bh.cv(bh.LM("y ~ x"), data),
        lambda data: bh.fit_by(bh.LM("y ~ x"), data, by="g"),
        lambda data: bh.fit_by(bh.GLM("y ~ x", family="gamma", link="log"), data, by="g"),
    ],
)
@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize(("unit", "size"), [(1e-300, "small"), (1e-160, "small"), (1e160, "large")])
def test_units_whose_squares_no_float_holds_are_refused(call, column, unit, size):
    x, y = np.random.default_rng(0).uniform(1, 2, size=(2, 60))
    data = {"x": x, "y": y, "g": ["a", "b"] * 30}
    with pytest.raises(bh.DataError, match=f"('{column}|response).* too {size}"):
        call(data | {column: data[column] * unit})


@pytest.mark.parametrize(
    ("x_unit", "y_unit", "vcov"), [(1e-100, 1e100, None), (1e100, 1e100, "HC3")]
)
def test_extreme_units_change_no_test(x_unit, y_unit, vcov):
    x, y = np.random.default_rng(0).normal(size=(2, 60))
    plain, scaled = ({"x": x * a, "y": y * b} for a, b in ((1, 1), (x_unit, y_unit)))
    assert_close(*(bh.lm("y ~ x", data).tidy(vcov=vcov)["p_value"] for data in (plain, scaled)))


def test_a_binomial_aic_does_not_round_fractional_weights():
    rows = {
        "x": range(1, 9),
        "y": [0, 0, 1, 0, 1, 0, 1, 1],
        "w": [0.4, 1.3, 0.4, 2, 1.6, 1, 0.7, 1],
    }
    fit = bh.glm("y ~ x", rows, family="binomial", weights="w")
    assert fit.aic == pytest.approx(fit.deviance + 4)
