import numpy as np
import polars as pl
import pytest
from inference.inference_cases import DATA, R, assert_columns, each, fit_case
from scipy import optimize, special, stats
from support import assert_close, floats

import betahat as bh
from betahat.numerics.studentized_range import StudentizedRange

LIMITS = ["conf_low", "conf_high"]
CUTOFF = special.chdtri(1, 0.05)


@each("linear")
def test_lm_intervals_are_rs(case):
    assert_columns(fit_case(case).tidy(conf_int=True, level=0.9), LIMITS, case["interval"])


@each("general")
def test_profile_intervals_are_rs(case):
    table = fit_case(case, epsilon=1e-14).tidy(conf_int=True)
    if case["interval"] is None:
        assert table["conf_low"].is_nan().equals(table["estimate"].is_nan())
    else:
        errors = (table.select(LIMITS).to_numpy().T - floats(case["interval"])) / table[
            "std_error"
        ].to_numpy()
        assert np.abs(errors).max() < 1e-6


def rise(fit, data, column, slope):
    """Of the deviance of a logistic line, with its slope held at a value."""
    x, signs = data[column].to_numpy() - data[column].median(), 2 * data["y"].to_numpy() - 1
    best = optimize.minimize_scalar(lambda a: np.logaddexp(0, -signs * (a + slope * x)).sum())
    return 2 * best.fun - fit.deviance


@pytest.mark.filterwarnings("ignore::betahat.SeparationWarning")
def test_a_separated_coefficient_is_bounded_on_one_side():
    data = pl.DataFrame({"b": [0, 0, 0, 0, 0, 1, 1, 1], "y": [0, 1, 0, 0, 1, 1, 1, 1]})
    fit = bh.glm("y ~ b", data, family="binomial")
    intercept, slope = fit.tidy(conf_int=True).select(LIMITS).rows()
    assert slope[1] == np.inf
    assert rise(fit, data, "b", slope[0]) == pytest.approx(CUTOFF, rel=1e-5)
    alone = bh.glm("y ~ 1", data[:5], family="binomial").tidy(conf_int=True)
    assert_close(intercept, alone.select(LIMITS).row(0), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::betahat.SeparationWarning")
def test_complete_separation():
    data = pl.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]})
    fit = bh.glm("y ~ x", data, family="binomial")
    intercept, slope = fit.tidy(conf_int=True).select(LIMITS).rows()
    assert (intercept[0], slope[1]) == (-np.inf, np.inf)
    assert rise(fit, data, "x", slope[0]) == pytest.approx(CUTOFF, rel=1e-5)


@pytest.mark.filterwarnings("ignore::betahat.SeparationWarning")
def test_separation_by_a_hair_and_a_coefficient_free_in_both_directions():
    data = pl.DataFrame({"x": [1.0, 2, 3, 4, 4.01, 6, 7], "y": [0, 0, 0, 0, 1, 1, 1]})
    fit = bh.glm("y ~ x", data, family="binomial")
    assert rise(fit, data, "x", fit.tidy(True)["conf_low"][1]) == pytest.approx(CUTOFF, rel=1e-5)
    idle = fit.update(". ~ . + z", data.with_columns(z=np.array([0, 1, 0, 1, 1, 0, 1])))
    assert idle.tidy(conf_int=True).select(LIMITS).row(2) == (-np.inf, np.inf)


def test_a_lopsided_profile_near_separation():
    data = pl.DataFrame({"x": [1.0, 2, 3, 4.01, 4, 6, 7], "y": [0, 0, 0, 0, 1, 1, 1]})
    fit = bh.glm("y ~ x", data, family="binomial")
    for limit in fit.tidy(conf_int=True).select(LIMITS).row(1):
        assert rise(fit, data, "x", limit) == pytest.approx(CUTOFF, rel=1e-5)


@pytest.mark.filterwarnings("ignore::betahat.ConvergenceWarning")
@pytest.mark.parametrize(("y", "missing"), [([0, 0, 1, 3, 2, 6], 4), ([0, 4, 3, 2, 2, 2], 1)])
def test_a_limit_at_the_edge_of_the_range_is_missing(y, missing):
    fit = bh.glm("y ~ x", {"x": range(6), "y": y}, family="poisson", link="identity")
    with pytest.warns(bh.BetahatWarning, match="end of its range"):
        assert np.isnan(fit.tidy(conf_int=True).select(LIMITS).to_numpy()).sum() == missing


def test_odds_ratios_and_wald_intervals():
    fit = bh.glm("yes ~ x + a", DATA, family="binomial")
    plain, ratios = fit.tidy(conf_int=True), fit.tidy(conf_int=True, exponentiate=True)
    names = ["estimate", *LIMITS]
    assert_close(ratios.select(names), np.exp(plain.select(names).to_numpy()))
    assert ratios.drop(names).equals(plain.drop(names))
    wald = fit.tidy(conf_int="wald")
    assert_close(wald["conf_high"], wald["estimate"] + CUTOFF**0.5 * wald["std_error"])


@pytest.mark.parametrize(
    "options", [{"vcov": "HC9"}, {"conf_int": "yes"}, {"conf_int": True, "level": 95}]
)
def test_bad_options(options):
    with pytest.raises(bh.OptionError):
        bh.lm("y ~ x", DATA).tidy(**options)


def test_linear_hypotheses_are_cars():
    fit, logit = bh.lm("y ~ x + a + z", DATA), bh.glm("yes ~ x + a + z", DATA, family="binomial")
    equations, expected = ["aq = ar", "2 * x + z = 0.5"], R["hypotheses"]
    for name, test in {
        "lm": bh.linear_hypothesis(fit, equations),
        "robust": bh.linear_hypothesis(fit, equations, vcov="HC3"),
        "glm": bh.linear_hypothesis(logit, equations),
    }.items():
        assert_close([test.statistic, test.p_value], expected[name])
        assert "p-value" in str(test)
    matrix = bh.linear_hypothesis(fit, [[0, 0, 1, -1, 0], [0, 2, 0, 0, 1]], [0, 0.5])
    spelt = bh.linear_hypothesis(fit, ["-ar+aq", "x - 1/4 = -z / 2"])
    assert_close([matrix.statistic, spelt.statistic], [expected["lm"][0]] * 2)


def test_a_term_or_an_odd_name_is_a_hypothesis():
    fit = bh.lm("y ~ I(x - z) + I(t == 5) + a", DATA)
    assert bh.linear_hypothesis(fit, "a").p_value == pytest.approx(bh.anova(fit)["p_value"][2])
    for name, p_value in fit.tidy().select("term", "p_value").rows():
        assert bh.linear_hypothesis(fit, name).p_value == pytest.approx(p_value)


def test_only_what_the_data_determine_can_be_tested():
    aliased, plain = bh.lm("y ~ x + z + sum + t", DATA), bh.lm("y ~ x + z + t", DATA)
    for equation in ("x = z", "t = 0"):
        tests = [bh.linear_hypothesis(fit, equation).statistic for fit in (aliased, plain)]
        assert_close(*tests)
    with pytest.raises(bh.DataError, match="aliased coefficients: sum"):
        bh.linear_hypothesis(aliased, "x = 0")


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        ("aqq = 0", "Did you mean 'aq'"),
        ("x * z = 0", "Cannot read"),
        ("x = z = 0", "Cannot read"),
        ("x =", "Cannot read"),
        ("x = x", "says nothing"),
        (["x = 0", "x = 1"], "contradict"),
        ([[1, 0]], "column for each"),
        ([], "column for each"),
    ],
)
def test_bad_hypotheses(hypotheses, message):
    with pytest.raises(bh.OptionError, match=message):
        bh.linear_hypothesis(bh.lm("y ~ x + a + z", DATA), hypotheses)


def test_tukey_is_rs():
    one_way = bh.tukey(bh.lm("y ~ b", DATA), level=0.9)
    cells = bh.tukey(bh.lm("y ~ a * b", DATA), "a:b")
    for table, expected in ((one_way, R["pairwise"]["one_way"]), (cells, R["pairwise"]["cells"])):
        assert table["contrast"].to_list() == expected["rows"]
        assert_columns(table, ["estimate", *LIMITS, "p_value"], expected["columns"], atol=2e-7)


@pytest.mark.filterwarnings("ignore:The effect of a depends on")
def test_adjusted_differences_are_emmeans():
    fits = {
        "adjusted": bh.lm("y ~ a * b + a * x", DATA, weights="w", contrasts={"a": "poly"}),
        "logit": bh.glm("yes ~ x + a + z", DATA, family="binomial"),
    }
    tables = {name: bh.tukey(fit, "a") for name, fit in fits.items()}
    with pytest.warns(bh.BetahatWarning, match="missing: q-p, r-q"):
        tables["empty"] = bh.tukey(bh.lm("y ~ a * c", DATA), "a")
    for name, table in tables.items():
        names = ["estimate", "std_error", "p_value", *LIMITS]
        assert_columns(table, names, R["pairwise"][name]["columns"], atol=2e-7)


def test_tukey_needs_a_factor():
    for formula, term in (("y ~ x", None), ("y ~ x + a", "x")):
        with pytest.raises(bh.OptionError, match="no factor"):
            bh.tukey(bh.lm(formula, DATA), term)


def test_studentized_range():
    # R's ptukey has about six digits, so SciPy's slow integration is the oracle.
    for value, count, df in [(0.5, 5, 3), (3, 60, 40), (6, 60, 2), (6, 500, 1e4), (40, 3, 1)]:
        found = StudentizedRange(count, df).tail(np.array([value]))[0]
        assert found == pytest.approx(stats.studentized_range.sf(value, count, df), abs=1e-9)
    values = np.array([0.1, 2, 5, 9])
    for df in (1, 7, 1e6, np.inf):
        exact = 2 * special.stdtr(df, -values / np.sqrt(2))
        assert_close(StudentizedRange(2, df).tail(values), exact, rtol=1e-8)


@pytest.mark.parametrize(
    ("family", "link", "end"),
    [("gamma", "inverse", np.inf), ("inverse_gaussian", "1/mu^2", np.inf), ("poisson", "sqrt", 0)],
)
def test_an_interval_stops_where_its_link_ends(family, link, end):
    fit = bh.glm("y ~ x", {"x": range(6), "y": [4, 9, 3, 8, 5, 6]}, family=family, link=link)
    middle, lower, upper = fit.predict({"x": [30]}, interval="confidence").row(0)
    assert lower < middle < upper
    assert end in (lower, upper)


def test_the_studentized_range_keeps_falling_in_its_far_tail():
    values = np.array([14.8, 21.6])
    bonferroni = 10 * 2 * stats.t.sf(values, 2992)
    tails = StudentizedRange(5, 2992).tail(values * np.sqrt(2))
    assert (tails <= bonferroni * (1 + 1e-9)).all() and (tails > bonferroni / 2).all()
