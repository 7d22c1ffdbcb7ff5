import numpy as np
import polars as pl
import pytest
from scipy import optimize, sparse
from support import assert_close, fixture

import betahat as bh
from betahat.linear.quantile import problem

R = fixture("more_models")
BOSTON = bh.dataset("Boston")


@pytest.mark.parametrize("case", R["quantiles"], ids=lambda case: case["formula"])
def test_agrees_with_rq(case):
    options = {"quantile": case["quantile"], "weights": case["weights"]}
    fit = bh.quantile_regression(case["formula"], BOSTON, **options)
    assert fit.coef == pytest.approx(case["coef"], rel=1e-9)
    assert_close(fit.deviance, case["loss"])
    if case["weights"] is None:  # R leaves the weights out of its likelihood.
        assert_close(fit.aic, case["aic"])
    # R takes 1.5e-8 off each spread between the two quantiles, whatever the units.
    assert_close(fit.tidy()["std_error"], case["nid"], 1e-4)
    assert_close(fit.update(se="kernel").tidy()["std_error"], case["kernel"], 1e-8)


def least_loss(formula, data, quantile):
    """By a general solver, from the dual of the linear program."""
    x, y = bh.model_matrix(formula, data).to_numpy(), data["y"].to_numpy()
    bounds = (quantile - 1, quantile)
    zeros = np.zeros(x.shape[1])
    return -optimize.linprog(-y, A_eq=sparse.csr_array(x.T), b_eq=zeros, bounds=bounds).fun


def hard_table(kind, rows):
    stream = np.random.default_rng(rows)
    x, g = stream.normal(size=rows), stream.geometric(0.6, rows).clip(max=7)
    y = {
        "spread": x + g + np.exp(x) * stream.standard_cauchy(rows),
        "counts": stream.poisson(np.exp(x / 2)),
        "mostly zero": np.maximum(x + stream.normal(size=rows) - 1.5, 0),
        "exact": 2 * x.round() + g,
    }[kind]
    return pl.DataFrame({"x": x if kind == "spread" else x.round(), "g": g, "y": y}).sort("y")


@pytest.mark.parametrize("kind", ["spread", "counts", "mostly zero", "exact"])
@pytest.mark.parametrize("quantile", [0.03, 0.5, 0.8])
@pytest.mark.parametrize("rows", [40, 6000])
def test_reaches_the_minimum(kind, quantile, rows):
    data, formula = hard_table(kind, rows), "y ~ x + factor(g)"
    fit = bh.quantile_regression(formula, data, quantile=quantile)
    assert fit.deviance == pytest.approx(least_loss(formula, data, quantile), rel=1e-9, abs=1e-9)


def test_a_poor_guess_of_the_sides_is_mended(monkeypatch):
    data = hard_table("spread", 20_000)
    expected = bh.quantile_regression("y ~ x + factor(g)", data).coef
    for errors in (0.01, 1e9):
        monkeypatch.setattr(problem, "_BAND_ERRORS", errors)
        assert bh.quantile_regression("y ~ x + factor(g)", data).coef == pytest.approx(expected)


def test_of_equal_solutions_the_lowest_is_taken():
    data = {"y": [4.0, 1, 3, 2, 20, 10], "g": list("aaaabb")}
    assert_close(bh.quantile_regression("y ~ g", data).fitted, [2, 2, 2, 2, 10, 10])


def test_several_quantiles(tmp_path):
    fit = bh.quantile_regression("medv ~ lstat + rm", BOSTON, quantile=[0.25, 0.75])
    fit.save(tmp_path / "fit.bh")
    loaded = bh.load(tmp_path / "fit.bh")
    for quantile in (0.25, 0.75):
        alone = fit.update(quantile=quantile)
        assert fit.coef[quantile] == alone.coef
        assert_close(loaded.predict(BOSTON)[f"q{quantile}"], alone.predict())
        assert_close(fit.tidy().filter(quantile=quantile)[:, 2:], alone.tidy()[:, 1:])
        assert_close(loaded.at(quantile).vcov, alone.vcov)
        assert_close(fit.with_vcov("~ rad").at(quantile).vcov, alone.robust_vcov("~ rad"))
    test = bh.linear_hypothesis(loaded, ["q0.25:lstat = q0.75:lstat", "q0.25:rm = q0.75:rm"])
    assert_close(test.statistic, R["equal_slopes"], 1e-4)
    assert fit.glance()["quantile"].to_list() == [0.25, 0.75]
    assert "q0.75" in str(fit) and "q0.75:rm" in str(fit.summary()) and "q0.25" in fit.augment()
    with pytest.raises(bh.OptionError, match=r"fit\.at"):
        fit.predict(interval="confidence")
    with pytest.raises(bh.OptionError, match="different"):
        fit.update(quantile=[0.5, 0.5])


def test_intervals_and_tests_use_the_sandwich():
    fit = bh.quantile_regression("medv ~ lstat", BOSTON)
    bands = fit.predict({"lstat": [0.0]}, interval="confidence")
    assert_close(bands[0, 1:], fit.tidy(conf_int=True)[0, -2:])
    assert_close(bh.anova(fit)["p_value"][0], fit.tidy()["p_value"][1], 1e-6)


def test_a_response_without_a_density_gets_no_errors():
    fit = bh.quantile_regression("y ~ x", hard_table("mostly zero", 6000), quantile=0.1)
    with pytest.warns(bh.BetahatWarning, match="too few distinct values"):
        assert fit.tidy()["std_error"].is_nan().all()


@pytest.mark.parametrize("formula", ["medv ~ 0", "medv ~ 0 + I(0 * rm)"])
def test_a_model_with_nothing_to_estimate_is_refused(formula):
    with pytest.raises(bh.DataError, match="no intercept"):
        bh.quantile_regression(formula, BOSTON)
