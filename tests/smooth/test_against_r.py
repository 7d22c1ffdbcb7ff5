"""gam against mgcv, and loess against R's, from tests/oracle/smooths.R."""

import numpy as np
import pytest
from scipy import stats
from support import assert_close, fixture, floats, r_table

import betahat as bh

R = fixture("smooths")
DATA, NEW = r_table(R["data"]), r_table(R["new"])


def named(case):
    return " ".join([case["formula"], *map(str, case["options"].values())])


def errors_of(bands, df):
    return (bands["upper"] - bands["fit"]).to_numpy() / stats.t.ppf(0.975, df)


@pytest.fixture(scope="module", params=R["cases"], ids=named)
def fitted(request):
    case = request.param
    data = DATA if case["data"] == "simulated" else bh.dataset(case["data"])
    # A polars Enum has no mark for being ordered.
    formula = case["formula"].replace("~ o +", "~ ordered(o) +").replace("= o)", "= ordered(o))")
    return case, bh.gam(formula, data, **case["options"]), NEW if data is DATA else data[:9]


def test_predictions_and_errors_within_the_data_and_beyond(fitted):
    case, fit, new = fitted
    bands = fit.predict(new, "link", interval="confidence")
    assert np.abs((bands["fit"].to_numpy() - case["link"]) / case["se"]).max() < 1e-3
    assert_close(errors_of(bands, fit.test_df), case["se"], 1e-3)


def test_parametric_terms(fitted):
    case, fit, _ = fitted
    assert_close(fit.tidy()[:, 1:], case["parametric"], 1e-3, 1e-4)


def test_smooth_terms(fitted):
    case, fit, _ = fitted
    edf, ref_df, statistic, p_value = floats(case["tests"]).T
    table = fit.smooths
    assert [name.replace("ordered(o)", "o") for name in table["term"]] == [
        name.replace("/", " / ") for name in case["smooths"]
    ]
    assert_close(table["edf"], edf, 0, 1e-3)
    if case["formula"].count("'re'") > 1:
        # The test of a random effect beside others is the paper's, which is not quite mgcv's.
        assert_close(table["p_value"], p_value, 0.1, 1e-4)
        return
    # Of a term that has vanished, the test depends on where the search stopped.
    is_there = edf > 0.01
    assert_close(table["p_value"].filter(is_there), p_value[is_there], 1e-3, 5e-5)
    if not case["options"].get("select"):
        assert_close(table["ref_df"], ref_df, 0, 1e-3)
        # Ours is the mean of the two statistics behind the p-value, and mgcv's is one of them.
        assert_close(table["statistic"], statistic, 0.1)


def test_measures_of_fit(fitted):
    case, fit, _ = fitted
    found = fit.deviance, fit.deviance_explained, fit.adj_r_squared, fit.dispersion
    assert_close(
        found, [case[key] for key in ("deviance", "explained", "r_squared", "scale")], 1e-4
    )
    if case["options"]["family"] == "inverse_gaussian":
        # mgcv takes the deviance over the scale to be the number of rows, which it is not.
        means, shape = fit.fitted, 1 / (fit.deviance / fit.nobs)
        best = stats.invgauss.logpdf(DATA["size"], means / shape, scale=shape).sum()
        assert best - 0.2 < fit.log_lik < best
        return
    assert_close(fit.log_lik, case["log_lik"], 1e-5)
    # The correction for estimating the smoothness depends a little on the basis's coordinates.
    assert_close(fit.aic, case["aic"], 0, 1e-2 if fit.spec.method == "GCV" else 0.7)


@pytest.fixture(scope="module")
def small():
    return bh.gam("u ~ g + x1 + s(x2)", DATA)


@pytest.fixture(scope="module")
def large():
    return bh.gam("u ~ g + s(x0) + s(x1) + s(x2) + s(I(x0 + x3 / 4))", DATA)


def test_terms(small):
    table, names = small.predict(NEW, "terms", interval="confidence"), ["g", "x1", "s(x2)"]
    assert small.predict(NEW, "terms").columns == names
    assert_close(table[names], R["results"]["terms"], 1e-5)
    margins = table[[f"{name}_upper" for name in names]].to_numpy() - table[names].to_numpy()
    assert_close(margins / stats.t.ppf(0.975, small.df_residual), R["results"]["term_errors"], 1e-5)


def test_anova(small, large):
    table = bh.anova(small)
    assert table["term"].to_list() == ["g", "x1", "s(x2)"]
    assert_close(table[:2, 1:], R["results"]["parametric_tests"], 1e-4)
    df_residual, deviance, df, gain, statistic, _ = R["results"]["between"]
    row = bh.anova(small, large).row(1, named=True)
    assert_close([row["residual_deviance"], row["deviance"]], [deviance, gain], 1e-3)
    assert_close([row["df_residual"], row["df"]], [df_residual, df], 0, 0.2)
    assert_close(row["statistic"] * row["df"], statistic * df, 1e-3)


def test_concurvity_and_k_check(large):
    assert_close(large.concurvity()[:, 1:], R["results"]["concurvity"], 1e-3)
    assert_close(large.k_check()["k_index"], R["results"]["k_index"], 1e-3)


@pytest.mark.parametrize("case", R["loess"], ids=named)
def test_loess(case):
    fit = bh.loess(case["formula"], DATA, **case["options"])
    bands = fit.predict(NEW, interval="confidence")
    assert_close(bands["fit"], case["fit"], 1e-7)
    assert_close(errors_of(bands, case["df"]) / fit.sigma, floats(case["se"]) / case["sigma"], 1e-5)
    if "weights" not in case["options"]:  # R's degrees of freedom take no account of them.
        assert_close([fit.sigma, fit.edf], [case["sigma"], case["enp"]], 1e-7)
