"""Clustered, Newey-West and given covariances, and all that uses them."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("covariances")
DATA = r_table(R["data"])
FITS = {
    "lm": lambda data=DATA: bh.lm("y ~ x + z + g", data),
    "weighted": lambda data=DATA: bh.lm("y ~ x + z + g", data, weights="w"),
    "logit": lambda data=DATA: bh.glm("yes ~ x + z + g", data, family="binomial"),
}
REQUESTS = {
    "firm": "~ firm",
    "both": "~ firm + year",
    "pair": "~ firm^g",
    "lag": bh.NeweyWest(3),
    "automatic": bh.NeweyWest(time="t"),
    "panel": bh.NeweyWest(2, "year"),
}


@pytest.mark.parametrize("kind", REQUESTS)
@pytest.mark.parametrize("model", FITS)
def test_matrices_are_those_of_sandwich(model, kind):
    assert_close(FITS[model]().with_vcov(REQUESTS[kind]).vcov, R[model][kind], rtol=1e-7)


def test_everything_uses_the_chosen_covariance():
    plain = FITS["lm"]()
    fit, matrix = plain.with_vcov("~ firm"), np.array(R["lm"]["firm"])
    assert fit.tidy(conf_int=True).equals(plain.tidy(conf_int=True, vcov="~ firm"))
    assert_close(fit.tidy()["p_value"], R["p_values"])
    assert_close(fit.glance()["statistic"][0], R["overall"])
    assert "clustered by firm (20 clusters)" in str(fit.summary())
    assert "on 4 and 19 DF" in str(fit.summary())
    assert_close(bh.linear_hypothesis(fit, "x = 0").p_value, R["p_values"][1])
    assert_close(bh.anova(bh.lm("y ~ x", DATA), fit)["statistic"][1], R["nested"])
    band, row = (
        fit.predict({"x": [1], "z": [55], "g": ["b"]}, interval="confidence"),
        [1, 1, 55, 1, 0],
    )
    assert_close(
        band["upper"] - band["fit"], [stats.t.ppf(0.975, 19) * (row @ matrix @ row) ** 0.5]
    )
    assert fit.with_vcov("iid").tidy().equals(plain.tidy())
    assert_close(fit.vcov_table.drop("term").to_numpy(), matrix)
    assert fit.diagnostics().equals(plain.diagnostics())


@pytest.mark.parametrize("kind", [2, 3])
def test_terms_get_wald_tests(kind):
    fit = bh.lm("y ~ x * g", DATA).with_vcov("~ firm")
    assert_close(bh.anova(fit, type=kind)["statistic"], R[f"type{kind}"])


def test_the_models_own_matrix_gives_its_own_tests():
    fit = bh.lm("y ~ x * g", DATA)
    for name in ("statistic", "p_value"):
        assert_close(bh.anova(fit.with_vcov(fit.vcov))[name], bh.anova(fit)[name][:-1])


@pytest.mark.parametrize("vcov", ["~ firm + year", bh.NeweyWest(2), "HC1"])
def test_saving_and_updating_keep_it(tmp_path, vcov):
    for plain in (FITS["logit"](), bh.multinom("g ~ x + z", DATA)):
        fit = plain.with_vcov(vcov)
        fit.save(tmp_path / "fit.bh")
        loaded = bh.load(tmp_path / "fit.bh")
        assert loaded.tidy(conf_int=True).equals(fit.tidy(conf_int=True))
        assert_close(loaded.with_vcov("iid").vcov, plain.vcov)
        assert_close(loaded.with_vcov(vcov, DATA).vcov, fit.vcov)
        assert_close(fit.update(". ~ . - z").vcov, plain.update(". ~ . - z").robust_vcov(vcov))


def test_two_classes_cluster_alike_in_multinom_and_glm():
    fit = bh.multinom("yes ~ x + z + g", DATA).with_vcov("~ firm + year")
    assert_close(fit.vcov, R["logit"]["both"], rtol=1e-3)


@pytest.mark.parametrize("vcov", ["~ firm + year", bh.NeweyWest(2, "t"), bh.NeweyWest(2)])
def test_rows_of_no_weight_do_not_count(vcov):
    is_out = pl.col("firm") <= 2
    data = DATA.with_columns(
        w=pl.when(is_out).then(0).otherwise("w"), year=pl.when(~is_out).then("year")
    )
    with_them, without = (FITS["weighted"](rows) for rows in (data, data.filter(~is_out)))
    assert_close(with_them.robust_vcov(vcov), without.robust_vcov(vcov), rtol=1e-8)


def test_a_cluster_may_be_missing_only_in_a_dropped_row():
    dropped = DATA.with_columns(firm=pl.when(pl.col("x").is_not_null()).then("firm"))
    assert_close(FITS["lm"](dropped).robust_vcov("~ firm"), R["lm"]["firm"])
    used = DATA.with_columns(firm=pl.when(pl.int_range(pl.len()) != 11).then("firm"))
    with pytest.raises(bh.DataError, match=r"'firm' is missing in 1 row .* row 12"):
        FITS["lm"](used).with_vcov("~ firm")


def test_few_clusters_are_warned_of_and_limit_joint_tests():
    with pytest.warns(bh.BetahatWarning, match="only 3 clusters"):
        fit = bh.lm("y ~ x + z + w", DATA).with_vcov("~ g")
    assert np.isnan(fit.glance()["statistic"][0])
    with pytest.raises(bh.DataError, match="too few clusters"):
        bh.linear_hypothesis(fit, ["x", "z", "w"])
    with pytest.raises(bh.DataError, match="at least two clusters"):
        FITS["lm"](DATA.filter(firm=3)).with_vcov("~ firm")


def test_negative_variances_are_mended():
    with pytest.warns(bh.BetahatWarning, match="negative variance"):
        fit = bh.lm("y ~ x + factor(year)", DATA).with_vcov("~ firm + year")
    assert (fit.tidy()["std_error"] > 0).all()


@pytest.mark.parametrize(
    ("vcov", "message"),
    [
        ("firm", "clusters such as '~ firm'"),
        ("~ frim", "no column 'frim'"),
        ("~ firm | year", "Write the clusters"),
        (np.eye(3), "each of the 5 coefficients"),
        (-np.eye(5), "no negative variance"),
        (np.tri(5), "symmetric"),
        (3, "not this int"),
        (bh.NeweyWest(time="x2"), "no column 'x2'"),
    ],
)
def test_bad_requests_name_their_cause(vcov, message):
    with pytest.raises(bh.BetahatError, match=message):
        FITS["lm"]().with_vcov(vcov)
