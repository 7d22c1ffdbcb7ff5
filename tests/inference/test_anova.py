import numpy as np
import polars as pl
import pytest
from inference.inference_cases import DATA, R, assert_columns, each, fit_case
from support import assert_close, floats

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
TEST = ["statistic", "p_value"]


def assert_table(table, expected, names, **tolerances):
    """R prints NA or 0 as the gain of a term with no degrees of freedom."""
    assert table["term"].to_list() == expected["rows"]
    tested = (table["df"].fill_null(1) != 0).to_numpy()
    assert_close(table["df"].to_numpy(), floats(expected["columns"][names.index("df")]))
    columns = [floats(column)[tested] for column in expected["columns"]]
    assert_columns(table.filter(tested), names, columns, **tolerances)


@each("linear")
def test_sums_of_squares_are_rs(case):
    fit = fit_case(case)
    assert_table(bh.anova(fit), case["type1"], ["df", "sum_sq", "mean_sq", *TEST])
    assert_table(bh.anova(fit, type=2), case["type2"], ["sum_sq", "df", *TEST])
    last = bh.anova(fit, type=3).filter(~pl.col("term").is_in(["(Intercept)", "Residuals"]))
    assert_table(last, case["type3"], ["df", "sum_sq", None, None, *TEST])


@each("general")
def test_deviances_are_rs(case):
    fit, close = fit_case(case, epsilon=1e-14), {"rtol": 2e-6, "atol": 1e-7}
    tests = ["p_value"] if fit.test_df == np.inf else TEST
    names = ["df", "deviance", "df_residual", "residual_deviance", *tests]
    assert_table(bh.anova(fit), case["type1"], names, **close)
    second = case["type2"]
    if fit.test_df < np.inf:
        second = {"rows": second["rows"][:-1], "columns": [c[:-1] for c in second["columns"]]}
    assert_table(bh.anova(fit, type=2), second, ["deviance", "df", *tests], **close)
    names = ["df", "deviance", None][: len(case["type3"]["columns"])]
    assert_table(bh.anova(fit, type=3), case["type3"], names, **close)


@pytest.mark.parametrize("formula", ["y ~ a * b + x", "y ~ a * c + a * x"])
@pytest.mark.parametrize("contrast", ["sum", "helmert", "poly"])
def test_type_3_ignores_contrasts_and_level_order(formula, contrast):
    expected = bh.anova(bh.lm(formula, DATA), type=3)
    reordered = DATA.with_columns(pl.col("a").cast(pl.String).cast(pl.Enum(["r", "p", "q"])))
    for fit in (bh.lm(formula, DATA, contrasts={"a": contrast}), bh.lm(formula, reordered)):
        assert_close(bh.anova(fit, type=3)[:, 1:], expected[:, 1:], atol=1e-12)


def test_type_3_tests_the_intercept_as_car_does():
    row = bh.anova(bh.lm("y ~ a * b + x", DATA), type=3).select("sum_sq", "df", *TEST).row(0)
    assert_close(row, R["intercept3"])


def test_terms_stay_in_formula_order():
    y = [2.2, 2.9, 4.4, 6.1, 5.8, 8.3, 8.8, 10.4, 10.9]
    table = bh.anova(bh.lm("y ~ x + g", {"x": range(1, 10), "g": list("aaababbbb"), "y": y}))
    assert table["term"].to_list() == ["x", "g", "Residuals"]
    assert_close(table["sum_sq"], [77.748167, 1.2228878, 0.45116773], rtol=1e-7)
    assert_close(table["p_value"][:2], [6.0144621e-08, 0.0068589547], rtol=1e-7)
    assert table["statistic"][2] is None


def test_likelihood_ratio_stands_under_separation():
    fit = bh.glm("y ~ g", {"g": list("aaaaabbb"), "y": [0, 1, 0, 0, 1, 1, 1, 1]}, family="binomial")
    for kind in (1, 2, 3):
        row = bh.anova(fit, type=kind).select("deviance", "p_value").row(-1)
        assert_close(row, [3.8548951, 0.049601028], rtol=1e-7)


def test_submodels_of_a_separated_fit_are_refitted():
    data = DATA.with_columns(yes=pl.when(a="q").then(1).otherwise("yes"))
    fit = bh.glm("yes ~ a + x + z", data, family="binomial")
    expected = [fit.update(f". ~ . - {term}").deviance - fit.deviance for term in "axz"]
    assert fit.separated
    assert_close(bh.anova(fit, type=2)["deviance"], expected, rtol=1e-5)


def test_submodels_of_many_rows_equal_refits():
    diamonds = bh.dataset("diamonds")
    fit = bh.glm("I(price > 2400) ~ cut + table + color + depth", diamonds, family="binomial")
    refits = [fit.update(f". ~ {terms}") for terms in ("cut", "cut + table", ". - depth")]
    assert_close(bh.anova(fit)["residual_deviance"][1:4], [refit.deviance for refit in refits])


def test_nested_models():
    small, middle, large = (bh.lm(f"y ~ {terms}", DATA) for terms in ("x", "x + a", "x + a * b"))
    names, nested = ["df_residual", "rss", "df", "sum_sq", *TEST], R["nested"]
    assert_columns(bh.anova(small, middle, large), names, nested["lm"])
    assert_columns(bh.anova(large, small), names, nested["backwards"])
    assert_columns(bh.anova(bh.lm("y ~ offset(x)", DATA), small), names, nested["offset"])
    names, sides = ["df_residual", "residual_deviance", "df", "deviance"], ("x", "x + a + z")
    logits = [bh.glm(f"yes ~ {terms}", DATA, family="binomial") for terms in sides]
    assert_columns(bh.anova(*logits), [*names, "p_value"], nested["logit"])
    quasis = [bh.glm(f"count ~ {t}", DATA, family="quasipoisson", epsilon=1e-14) for t in sides]
    assert_columns(bh.anova(*quasis), [*names, *TEST], nested["quasi"], rtol=1e-7)
    chisq = bh.anova(*quasis, test="chisq")
    assert_columns(chisq, [*names, "p_value"], nested["quasi_chisq"], rtol=1e-7)


def test_boston_needs_the_square():
    line = bh.lm("medv ~ lstat", bh.dataset("Boston"))
    for curve in (line.update(". ~ . + I(lstat^2)"), line.update(". ~ poly(lstat, 2)")):
        row = bh.anova(line, curve).select("sum_sq", "statistic").row(1)
        assert np.round(row, 1).tolist() == [4125.1, 135.2]


def with_gap(column, row):
    return DATA[column].clone().scatter(row, None)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: bh.lm("y ~ z + a", DATA), "not nested"),
        (lambda: bh.lm("y ~ z", DATA), "not nested"),
        (lambda: bh.lm("y ~ 0 + x + z", DATA), "not nested"),
        (lambda: bh.lm("y ~ x + a + offset(z)", DATA), "not nested"),
        (lambda: bh.lm("y ~ x + z", DATA.with_columns(with_gap("z", 4))), r"different rows.*z \(1"),
        (lambda: bh.lm("y ~ x + z", DATA.reverse()), "different rows"),
        (lambda: bh.lm("size ~ x + z", DATA), "different responses"),
        (lambda: bh.lm("y ~ x + z", DATA, weights="w"), "different weights"),
        (lambda: bh.glm("y ~ x + z", DATA), "one kind"),
        (lambda: bh.null("y ~ x", DATA), "takes fits with coefficients"),
    ],
)
def test_unfair_comparisons_are_refused(other, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.anova(bh.lm("y ~ x", DATA), other())


def test_equally_many_but_different_rows_are_refused():
    data = DATA.with_columns(with_gap("x", 0), with_gap("z", 1), y=pl.lit(1.0) + pl.col("yes"))
    with pytest.raises(bh.DataError, match="different rows"):
        bh.anova(bh.lm("y ~ x", data), bh.lm("y ~ z + a", data))


def test_a_loaded_fit_asks_for_rows_only_when_it_needs_them(tmp_path):
    fit = bh.lm("y ~ a * b + x", DATA)
    fit.save(tmp_path / "fit.bh")
    loaded = bh.load(tmp_path / "fit.bh")
    assert bh.anova(loaded, type=2).equals(bh.anova(fit, type=2))
    with pytest.raises(bh.DataError, match="data="):
        bh.anova(loaded, type=3)
    with pytest.raises(bh.DataError, match="not the 72 rows"):
        bh.anova(loaded, type=3, data=DATA.with_columns(pl.col("y").reverse()))
    assert bh.anova(loaded, type=3, data=DATA).equals(bh.anova(fit, type=3))


@pytest.mark.parametrize(("x", "message"), [([1, 2], "exact"), ([1, 2, 4, 7], "perfect")])
def test_a_fit_without_error_has_no_tests(x, message):
    fit = bh.lm("I(2 * x + 0.1) ~ x", {"x": x})
    with pytest.warns(bh.BetahatWarning, match=message):
        table = bh.anova(fit)
    assert table["p_value"].null_count() == 2
    assert table["sum_sq"][0] == pytest.approx(4 * np.var(x) * len(x))


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("terms", ["0", "1"])
def test_models_without_terms(terms, kind):
    assert bh.anova(bh.lm(f"y ~ {terms}", DATA), type=kind)["term"][-1] == "Residuals"
    counts = bh.glm(f"count ~ {terms}", DATA, family="poisson")
    assert bh.anova(counts, type=kind).height == (kind == 1)


def test_bad_options():
    fit = bh.glm("count ~ x", DATA, family="poisson")
    for options in ({"type": 4}, {"test": "t"}, {"test": "F"}):
        with pytest.raises(bh.OptionError):
            bh.anova(fit, **options)
