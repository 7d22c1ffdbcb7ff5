"""Absorbed factors and instruments: fixest's numbers, and those of the same model with dummies."""

import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("panels")
DATA = r_table(R["data"])


def fit_case(name):
    options = dict(R["fits"][name]["case"])
    if "family" not in options:
        return bh.lm(options.pop("formula"), DATA, **options)
    return bh.glm(options.pop("formula"), DATA, epsilon=1e-14, **options)


@pytest.mark.parametrize("name", R["fits"])
def test_estimates_are_fixests(name):
    fit, expected = fit_case(name), R["fits"][name]
    assert fit.nobs == expected["nobs"]
    assert [term for term in fit.coef if term not in fit.aliased] == expected["terms"]
    assert_close([fit.coef[term] for term in expected["terms"]], expected["estimates"], rtol=1e-6)
    assert_close(fit.fitted[:12], expected["fitted"], rtol=1e-5)
    if "r2" in expected:
        assert_close([fit.r_squared, fit.adj_r_squared, fit.within_r_squared], expected["r2"])
    if "log_lik" in expected:
        assert_close(fit.log_lik, expected["log_lik"])


@pytest.mark.filterwarnings("ignore:These clusters imply a negative variance")
@pytest.mark.parametrize("vcov", ["iid", "HC1", "~ firm", "~ state", "~ firm + year"])
@pytest.mark.parametrize("name", R["fits"])
def test_errors_and_degrees_of_freedom_are_fixests(name, vcov):
    fit = fit_case(name)
    table = fit.tidy(vcov=vcov).drop_nans("estimate")
    errors, p_values = np.array(R["fits"][name]["tests"][vcov]).T
    if vcov == "iid" and name in ("gamma", "quasi"):
        # fixest corrects for the degrees of freedom twice, as the dispersion has done so already.
        assert_close(table["std_error"] * ((fit.nobs - 1) / fit.df_residual) ** 0.5, errors, 1e-6)
        return
    assert_close(table["std_error"], errors, rtol=1e-6)
    assert_close(table["p_value"], p_values, rtol=1e-4, atol=1e-14)


@pytest.mark.parametrize("name", ["iv", "iv_exact", "iv_two"])
def test_instrument_tests_are_fixests(name):
    found = fit_case(name).instrument_tests.select("statistic", "p_value")
    # With weights, fixest's Sargan statistic is negative.
    count = 3 if name == "iv_two" else len(found)
    assert_close(found.to_numpy()[:count], R["fits"][name]["instruments"][:count], rtol=1e-6)


def test_r_squared_with_instruments_is_of_the_equations_own_residuals():
    fit = fit_case("iv")
    assert_close(fit.r_squared, 1 - fit.residuals.var() / (fit.fitted + fit.residuals).var())


def test_a_logged_response_is_undone_as_with_dummies(tmp_path):
    bh.lm("log(cost) ~ x | g", DATA, weights="w").save(tmp_path / "fit.bh")
    fits = bh.load(tmp_path / "fit.bh"), bh.lm("log(cost) ~ x + g", DATA, weights="w")
    assert_close(*(fit.predict(DATA, smearing=True) for fit in fits))


def test_an_origin_changes_no_instrumented_slope():
    near, far = (bh.lm(f"y ~ I(w + {origin}) | 0 | p ~ z1 + z2", DATA) for origin in (0, 1.7e9))
    assert_close(*(fit.tidy(vcov="~ firm:g")["statistic"][1:] for fit in (near, far)), rtol=1e-6)


def test_sargans_test_under_weights():
    fit = fit_case("iv_two")
    used = fit.augment().drop_nulls(["resid", "z2"])
    auxiliary = bh.lm("resid ~ x + z1 + z2 + z3 + factor(firm) + factor(year)", used, weights="w")
    assert_close(fit.instrument_tests["statistic"][-1], fit.nobs * auxiliary.r_squared)


def test_an_indefinite_covariance_is_warned_of():
    with pytest.warns(bh.BetahatWarning, match="negative eigenvalues"):
        fit_case("wide").with_vcov("~ firm + year")


def test_the_negative_binomial_estimates_theta():
    fit = bh.glm("count ~ x | state + year", DATA, family="negative_binomial")
    assert_close([fit.coef["x"], fit.theta], R["negbin"], rtol=1e-4)


def chain_of_firms(firms=300):
    """Each worker links a firm to the next alone."""
    stream, worker = np.random.default_rng(0), np.repeat(np.arange(2 * firms), 5)
    firm, year = (
        worker // 2 + (np.arange(len(worker)) % 5 > 2),
        stream.integers(6, size=len(worker)),
    )
    x, noise = stream.normal(size=(2, len(worker)))
    columns = {"x": x + firm / 30, "size": np.sqrt(firm), "y": x + np.sin(firm) + year + noise}
    return pl.DataFrame(columns | {"worker": worker, "firm": firm, "year": year}).with_columns(
        age=pl.col("x") * 2 + pl.col("size"), count=stream.poisson(np.exp(2 + x / 3))
    )


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_weakly_linked_factors_give_the_fit_with_dummies(response, family):
    data, options = chain_of_firms(), {"family": family, "epsilon": 1e-12}
    fit = bh.glm(f"{response} ~ size + x + age | worker + firm + year", data, **options)
    factors = "factor(worker) + factor(firm) + factor(year)"
    dummies = bh.glm(f"{response} ~ x + {factors}", data, **options)
    assert fit.aliased == ["size", "age"]
    assert "Determined by the absorbed factors: size\nAliased with earlier columns: age" in str(
        fit.summary()
    )
    assert_close(fit.coef["x"], dummies.coef["x"], rtol=1e-7)
    assert_close(fit.predict(data), dummies.fitted, atol=1e-6)
    assert_close([fit.log_lik, fit.aic], [dummies.log_lik, dummies.aic])
    assert_close(fit.robust_vcov("HC1")[1, 1], dummies.robust_vcov("HC1")[1, 1], rtol=1e-5)


def test_effects_add_up_to_the_predictions_of_new_rows():
    fit = bh.lm("y ~ x | firm + g^year", DATA)
    effects = {(factor, level): value for factor, level, value in fit.absorbed.iter_rows()}
    expected = 2 * fit.coef["x"] + effects["firm", "3"] + effects["g^year", "b:2004"]
    assert_close(fit.predict({"x": [2], "firm": [3], "g": ["b"], "year": [2004]}), [expected])
    assert effects["g^year", "c:2012"] == 0


def test_dropped_levels_are_named_and_have_no_prediction():
    fit = fit_case("poisson")
    dropped = fit.dropped_levels
    assert dropped.filter(reason="singleton")["level"].to_list() == ["46", "60"]
    assert "6 separated levels of firm: 5, 17" in str(fit.summary())
    assert not fit.absorbed.filter(factor="firm")["level"].is_in(dropped["level"].to_list()).any()
    assert np.isnan(fit.predict()).sum() == len(DATA) - fit.nobs
    with pytest.warns(bh.BetahatWarning, match="21 rows are missing"):
        assert_close(fit.predict(DATA), fit.predict())
    assert np.isnan(fit.predict(DATA, new_levels="average")).sum() == fit.dropped.rows


def test_a_new_level_follows_the_rule():
    fit, new = bh.lm("y ~ x | firm + year", DATA), {"x": [1], "firm": [999], "year": [2003]}
    with pytest.raises(bh.DataError, match="'999'"):
        fit.predict(new)
    assert np.isnan(fit.predict(new, new_levels="missing")).all()
    used = fit.augment().drop_nulls("fitted").with_columns(x=1, year=2003)
    assert_close(fit.predict(new, new_levels="average"), [fit.predict(used).mean()])


def test_singletons_are_dropped_in_turn_and_unlinked_levels_are_warned_of():
    pairs = [("a", 1), ("a", 2), ("b", 2), ("b", 3)] + [("c", 3), ("d", 4)] * 4
    data = pl.DataFrame(pairs, ["worker", "firm"], orient="row").with_columns(
        DATA[10:22, ["y", "x"]]
    )
    fit = bh.lm("y ~ x | worker + firm", data)
    assert fit.nobs == 8
    with pytest.warns(bh.BetahatWarning, match="no chain of rows"):
        fit.predict({"x": [0], "worker": ["c"], "firm": [4]})
    with pytest.raises(bh.DataError, match="No rows are left"):
        bh.lm("y ~ x | worker + firm", data[:4])


def test_separation_by_a_term_is_named():
    data = DATA.with_columns(never=(pl.col("count") == 0) & (pl.col("z1") > 1))
    with pytest.warns(bh.SeparationWarning, match="neverTRUE"):
        fit = bh.glm("count ~ x + never | state + year", data, family="poisson")
    assert fit.separated == ("neverTRUE",)


@pytest.mark.parametrize("name", ["two", "iv", "iv_two", "poisson", "probit"])
def test_a_saved_fit_predicts_without_instruments_and_takes_its_rows_back(name, tmp_path):
    fit = fit_case(name).with_vcov("~ state")
    fit.save(tmp_path / "fit.bh")
    loaded = bh.load(tmp_path / "fit.bh")
    assert str(loaded.summary()) == str(fit.summary())
    new = DATA.filter(pl.col("firm") == int(3 if name == "iv" else fit.absorbed["level"][0])).drop(
        "z1", "z2", "z3"
    )
    assert_close(loaded.predict(new), fit.predict(new))
    assert_close(loaded.robust_vcov("~ firm", DATA), fit.robust_vcov("~ firm"))
    assert_close(fit.update().vcov, fit.vcov)
    with pytest.raises(bh.DataError, match="not the"):
        loaded.with_vcov("HC1", DATA[20:])


def test_tests_of_terms_are_those_with_dummies():
    small, fit = (bh.lm(f"y ~ {terms} | state + year", DATA) for terms in ("x", "x * g"))
    dummies = bh.lm("y ~ factor(state) + factor(year) + x * g", DATA)
    for kind in (1, 2):
        assert_close(
            bh.anova(fit, type=kind)["p_value"], bh.anova(dummies, type=kind)["p_value"][2:-1]
        )
    nested = bh.anova(dummies.update(". ~ . - g - x:g"), dummies)
    assert_close(bh.anova(small, fit)["p_value"][1], nested["p_value"][1])


def test_validation_and_groups_take_no_shortcut_that_forgets_the_factors():
    absorbed, dummies = bh.LM("y ~ x | g"), bh.LM("y ~ x + g")
    data = DATA.drop_nulls()
    assert_close(bh.cv(absorbed, data).predictions, bh.cv(dummies, data).predictions)
    slopes = (
        bh.fit_by(spec, data, by="size").tidy().filter(term="x") for spec in (absorbed, dummies)
    )
    assert_close(*(table["std_error"] for table in slopes))


def test_no_terms_and_rows_of_no_weight():
    fit = bh.lm("y ~ 1 | g", DATA)
    assert_close(fit.absorbed["estimate"], DATA.group_by("g").mean().sort("g")["y"])
    assert "No coefficients" in str(fit.with_vcov("~ firm").summary())
    data = DATA.with_columns(pl.col("w") - 1)
    fits = (bh.lm("y ~ x | firm", rows, weights="w") for rows in (data, data.remove(w=0)))
    assert_close(*(each.robust_vcov("~ firm") for each in fits))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | p + q ~ z1", "do not identify p, q"),
        ("y ~ x | firm | p ~ size", "do not identify p"),
        ("y ~ z1 | p ~ z1", "do not identify p"),
        ("y ~ x + p | p ~ z1", "cannot also be an exogenous"),
        ("y ~ x | firm | size ~ z1", "determine the endogenous size"),
        ("y ~ x | firm + offset(p)", "before the bar"),
        ("y ~ x | firm * year", "pairs as a"),
        ("y ~ I(x * 1e170) | firm", "too large to square"),
        ("y ~ x | p ~ I(z1 * 1e-190)", "z1.* too small to square"),
        ("y ~ x | frim", "no column 'frim'"),
    ],
)
def test_bad_models_name_their_cause(formula, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.lm(formula, DATA)


def test_what_is_not_offered_is_refused():
    fit = fit_case("one")
    for call, message in [
        (lambda: fit.predict(interval="confidence"), "absorbed effects have no errors"),
        (lambda: fit.with_vcov("HC3"), "use HC0 or HC1"),
        (lambda: bh.glm("count ~ x | p ~ z1", DATA, family="poisson"), "takes no instruments"),
        (lambda: bh.glm("count ~ x | g", DATA, family="poisson", link="identity"), "identity link"),
        (lambda: bh.anova(*(bh.lm(f"y ~ p | {f}", DATA) for f in ("g", "year"))), "nothing else"),
        (lambda: bh.step("y ~ x | g", DATA), "takes no absorbed"),
    ]:
        with pytest.raises(bh.BetahatError, match=message):
            call()


def test_average_slopes_do_not_depend_on_a_columns_origin():
    data = DATA.with_columns(pl.col("x") + 100)
    fit = bh.glm("count ~ x + g | firm + year", data, family="poisson").with_vcov("~ firm")
    found = bh.marginal_effects(fit, "x").table.select("estimate", "std_error").row(0)
    expected = np.array(fit.tidy().select("estimate", "std_error").row(0)) * fit.fitted.mean()
    assert_close(found, expected, rtol=1e-4)
    iv = fit_case("iv_two")
    assert_close(bh.marginal_effects(iv, "p").table["std_error"], iv.tidy()["std_error"][:1], 1e-6)
