import pickle

import numpy as np
import polars as pl
import pytest
from contract.every_spec import TRAIN
from support import assert_close, fixture, r_table

import betahat as bh
from betahat.runtime.executor import use_executor
from betahat.workflow.multiple_imputation.pooled import PooledFit

AT = pl.int_range(pl.len())
GAPPY = TRAIN.with_columns(
    pl.when(AT % 4 > 0).then("x1"), pl.when(AT % 7 > 0).then("g"), firm=AT // 4
)


def pooled(spec, data=GAPPY, **options):
    return bh.MultipleImputation(spec, **{"m": 4, "iterations": 3} | options).fit(data)


def test_pooling_is_mices():
    expected, spec = fixture("pooling"), bh.LM("chl ~ age + bmi")
    fits = [spec.fit(r_table(table)) for table in expected.pop("completed")]
    table = PooledFit.of(bh.MultipleImputation(spec), fits, {}, None).tidy(conf_int=True)
    for name, values in expected.items():
        assert_close(table[name], values, rtol=1e-8)


def simulated(kind, stream, rows=200):
    """Whether x is missing depends on the response, so that the complete rows mislead."""
    x, z, noise = stream.normal(size=(3, rows))
    x = (x > 0) * 1.0 if kind == "binary" else x + z / 2
    y = x / 2 + z + noise
    gaps = stream.random(rows) < 1 / (1 + np.exp(0.5 - y))
    return {"y": y, "z": z, "x": np.where(gaps, np.nan, np.exp(x) if kind == "log" else x)}


def slopes(kind, term, repeats):
    stream, spec = np.random.default_rng(0), bh.LM(f"y ~ {term} + z")
    specs = (bh.MultipleImputation(spec, seed=seed) for seed in range(repeats))
    return pl.concat(each.fit(simulated(kind, stream)).tidy(conf_int=True)[1] for each in specs)


def test_intervals_cover():
    found = slopes("binary", "x", 1000)
    assert abs(found["estimate"].mean() - 0.5) < 0.03
    assert 0.93 <= ((found["conf_low"] < 0.5) & (found["conf_high"] > 0.5)).mean() <= 0.97


def test_gaps_beyond_the_known_values_leave_no_bias():
    assert abs(slopes("log", "log(x)", 150)["estimate"].mean() - 0.5) < 0.03


def test_a_table_without_gaps_gives_the_plain_fit():
    spec = bh.LM("y ~ x1 + g")
    assert_close(pooled(spec, TRAIN).vcov, spec.fit(TRAIN).vcov)


def test_completed_tables_keep_what_was_known_and_draw_what_is_possible():
    cars = bh.dataset("Cars93").with_columns(pl.when(AT % 5 > 0).then(pl.col("Type", "Price")))
    fit = pooled(bh.LM("log(Price) ~ Luggage.room + Type + Weight"), cars)
    assert fit.nobs == 93 and fit.imputed == {"Luggage.room": 11, "Type": 19, "Price": 19}
    first, second, *_ = fit.completed
    known = cars["Price"].is_not_null()
    assert first["Price"].filter(known).equals(cars["Price"].filter(known))
    assert (first["Price"] > 0).all() and (first["Luggage.room"] % 1 == 0).all()
    assert first["Type"].null_count() == 0 and not first.equals(second)


def test_no_row_needs_to_be_complete():
    data = TRAIN.with_columns(
        pl.when(at != AT % 3).then(name) for at, name in enumerate(["x1", "x2", "w"])
    )
    assert pooled(bh.LM("y ~ x1 + x2 + w"), data).coef["x1"] == pytest.approx(2, abs=0.25)


def test_every_imputation_has_the_same_basis():
    first, second, *_ = pooled(bh.LM("y ~ poly(x1, 2)")).fits
    np.testing.assert_equal(first.blueprint.variables[0].state, second.blueprint.variables[0].state)


@pytest.mark.parametrize(
    "spec",
    [
        bh.GLM("cbind(w, 3 - w) ~ x1 + g", family="binomial"),
        bh.GLM("I(y > 1) ~ x1 * g", family="binomial", weights="w"),
        bh.Multinom("three ~ x1 + g"),
        bh.LM("y ~ x1 + g | firm"),
        bh.LM("y ~ g | x1 ~ I(x1^3)"),
        bh.GAM("y ~ x1 + g + s(x2)"),
        bh.Ordinal("three ~ x1 + g"),
        bh.Lmer("y ~ x1 + g + (1 | firm)"),
        bh.Cox("Surv(exp(-y / 4), y > -1) ~ x1 + g"),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_it_serves_any_fit_with_coefficients(spec):
    fit, whole = pooled(spec), spec.fit(TRAIN.with_columns(firm=AT // 4))
    table, expected = fit.tidy(), whole.tidy()
    assert fit.nobs == whole.nobs and table["term"].equals(expected["term"])
    assert ((table["estimate"] - expected["estimate"]).abs() < 2 * table["std_error"]).all()
    assert table["fmi"].is_between(0, 1).all() and str(fit.summary())


def test_other_covariances_are_pooled_and_saved(tmp_path):
    fit = pooled(bh.LM("y ~ x1 + g"))
    clustered = fit.with_vcov("~ firm")
    within = np.mean([each.with_vcov("~ firm").vcov for each in fit.fits], axis=0)
    between = np.cov([each.estimates for each in fit.fits], rowvar=False)
    assert_close(clustered.vcov, within + 1.25 * between)
    assert clustered.clusters == {"firm": 60} and (clustered.tidy()["df"] < 59).all()
    assert clustered.update().tidy().equals(clustered.tidy())
    fit.save(tmp_path / "fit.bh")
    assert_close(bh.load(tmp_path / "fit.bh").with_vcov("~ firm", GAPPY).vcov, clustered.vcov)


def test_tests_and_intervals_use_the_pooled_errors():
    fit = pooled(bh.LM("y ~ x1 + g"))
    p_value = fit.tidy()["p_value"][2]
    assert bh.linear_hypothesis(fit, "gfir = 0").p_value == pytest.approx(p_value)
    assert bh.anova(fit, type=2)["term"].to_list()[:2] == ["x1", "g"]
    band = fit.predict({"x1": 0, "g": "elm"}, interval="confidence").row(0)
    assert band[0] == pytest.approx(fit.coef["(Intercept)"]) and band[1] < band[0] < band[2]


def test_type_3_tests_pool_the_recoded_fits():
    fit = pooled(bh.LM("y ~ x1 * g"))
    recoded = pooled(bh.LM("y ~ x1 * g", contrasts={"g": "sum"}))
    assert_close(bh.anova(fit, type=3)["p_value"], bh.anova(recoded, type=3)["p_value"], rtol=1e-6)


def test_a_panel_is_imputed_within_its_units():
    whole, spec = bh.dataset("gapminder"), bh.LM("lifeExp ~ log(gdpPercap) | country + year")
    fit = pooled(spec, whole.with_columns(pl.when(AT % 5 > 0).then("gdpPercap")), m=10)
    assert abs(fit.estimates - spec.fit(whole).estimates) < fit.standard_errors()


def test_imputations_can_run_in_other_processes():
    def by_value(work, shared, tasks, deliver):
        for task in tasks:
            deliver(pickle.loads(pickle.dumps(work(pickle.loads(pickle.dumps(shared)), task))))

    spec = bh.LM("y ~ x1 + g")
    with use_executor(by_value):
        fit = pooled(spec)
    assert fit.with_vcov("HC1").tidy().equals(pooled(spec).with_vcov("HC1").tidy())


def test_what_cannot_be_imputed_is_dropped_and_reported():
    data = GAPPY.with_columns(pl.when(AT > 2).then("firm"))
    assert pooled(bh.LM("y ~ x1 + factor(firm)"), data).dropped.rows == 3


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (bh.LM("y ~ x1"), {"m": 1}, "m must be"),
        (bh.LM("y ~ x1"), {"auxiliary": ["nope"]}, "no column 'nope'"),
        (bh.KNN("y ~ x1"), {}, "KNN does not give"),
        (bh.Pipeline(bh.Scale(), bh.LM("y ~ x1")), {}, "Pipeline does not give"),
    ],
)
def test_bad_options_are_named(spec, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        pooled(spec, **options)
