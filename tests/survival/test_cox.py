import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh

R = fixture("survival")
TABLES = {name: r_table(columns) for name, columns in R["tables"].items()}
LUNG = TABLES["lung"]
FORMULA = "Surv(time, status) ~ age + sex"


@pytest.fixture(scope="module", params=R["cox"], ids=lambda c: f"{c['formula']} {c['weights']}")
def case(request):
    known = request.param
    options = {name: known[name] for name in ("ties", "weights")}
    return bh.cox(known["formula"], TABLES[known["data"]], **options), known


def test_estimates_and_tests_are_coxphs(case):
    fit, known = case
    assert fit.coef == pytest.approx(known["coef"], rel=1e-7)
    assert_close(fit.tidy()["std_error"], known["errors"], rtol=1e-7)
    assert_close([-fit.null_deviance / 2, fit.log_lik, fit.bic], [*known["log_lik"], known["bic"]])
    assert_close(fit.tests["statistic"], known["tests"], rtol=1e-7)
    assert_close(fit.concordance, known["concordance"][0])
    assert_close(fit.predict(type="link")[:10], known["link"], rtol=1e-7)
    if "sequential" in known:
        assert_close(bh.anova(fit)["statistic"][1:], known["sequential"], rtol=1e-7)


def test_robust_and_clustered_errors_are_coxphs(case):
    fit, known = case
    assert_close(fit.tidy(vcov="HC0")["std_error"], known["robust"], rtol=1e-7)
    if known["cluster"]:
        errors = fit.tidy(vcov=f"~ {known['cluster']}")["std_error"]
        # As vcovCL, with an allowance for few clusters that coxph does not make.
        count = TABLES[known["data"]][known["cluster"]].n_unique()
        assert_close(errors * np.sqrt(1 - 1 / count), known["clustered"], rtol=1e-7)


@pytest.mark.parametrize(
    "kind", ["martingale", "deviance", "score", "dfbeta", "schoenfeld", "scaled_schoenfeld"]
)
def test_residuals_are_coxphs(case, kind):
    fit, known = case
    found = fit.resid(kind)[: len(known[kind])]
    found = found.drop("time") if "schoenfeld" in kind else found
    # Some are exactly zero.
    assert_close(found, known[kind], rtol=1e-7, atol=1e-15)


@pytest.mark.parametrize("transform", ["km", "rank", "identity", "log"])
def test_proportionality_is_cox_zphs(case, transform):
    found, known = case[0].proportionality(transform), case[1]["zph"][transform]
    assert_close(found["statistic"], known["chisq"], rtol=1e-6)
    assert_close(found["df", "p_value"], np.transpose([known["df"], known["p"]]), rtol=1e-6)


def test_curves_are_survfits(case):
    fit, known = case
    curves = fit.survival(TABLES[known["data"]][[0, 19]], known["times"], conf_int=True)
    for row, curve in enumerate(known["curves"]):
        found = curves.filter(row=row)["estimate", "std_error", "conf_low", "conf_high"]
        assert_close(found, np.transpose(list(curve.values())), rtol=1e-7)


def test_a_loaded_fit_gives_curves_and_asks_for_rows_only_for_their_bands(tmp_path):
    fit = bh.cox("Surv(time, status) ~ age + strata(sex)", LUNG)
    fit.save(tmp_path / "m.bh")
    loaded, new = bh.load(tmp_path / "m.bh"), {"age": [50, None, 70], "sex": [1, 1, 2]}
    curves = loaded.survival(new, [0, 300, 5000])
    assert curves.equals(fit.survival(new, [0, 300, 5000]))
    assert curves["estimate"].is_null().to_list() == [0, 0, 1, 1, 1, 1, 0, 0, 1]
    assert curves["estimate"][0] == 1
    with pytest.raises(bh.DataError, match="training rows"):
        loaded.survival(new, 300, conf_int=True)
    banded = loaded.survival(new, 300, conf_int=True, training=LUNG)
    assert banded.equals(fit.survival(new, 300, conf_int=True))
    assert loaded.baseline_hazard["stratum"].unique().sort().to_list() == ["sex=1", "sex=2"]


def test_splitting_rows_in_time_changes_nothing():
    early = LUNG.with_columns(start=0.0, time=pl.col("time") / 2, status=1)
    late = LUNG.with_columns(start=pl.col("time") / 2)
    split = bh.cox(
        "Surv(start, time, status) ~ age + sex", pl.concat([early, late], how="vertical_relaxed")
    )
    whole = bh.cox(FORMULA, LUNG)
    assert_close(split.tidy().drop("term"), whole.tidy().drop("term"), rtol=1e-8)
    assert_close(split.concordance, whole.concordance)


def test_units_origins_and_rounding_of_times_change_nothing():
    noise = 1 + 1e-13 * np.arange(LUNG.height)
    moved = LUNG.with_columns(time=pl.col("time") * 1e-9 * noise, age=pl.col("age") * 1e6 + 1e12)
    assert_close(
        bh.cox(FORMULA, moved).tidy()["statistic"], bh.cox(FORMULA, LUNG).tidy()["statistic"], 1e-7
    )


def test_a_column_that_is_constant_within_strata_is_aliased():
    assert bh.cox("Surv(time, status) ~ sex + age + strata(sex)", LUNG).aliased == ["sex"]


def test_a_model_without_predictors_has_the_nelson_aalen_curve():
    fit = bh.cox("Surv(time, status) ~ 1", LUNG, ties="breslow")
    table = bh.kaplan_meier("Surv(time, status) ~ 1", LUNG).table
    expected = (table["events"] / table["at_risk"]).filter(table["time"] <= 300).sum()
    assert_close(fit.survival(LUNG[:1], 300)["estimate"], [np.exp(-expected)])
    assert "Concordance: 0.5" in str(fit.summary())


@pytest.mark.filterwarnings("ignore::betahat.ConvergenceWarning")
@pytest.mark.parametrize("column", [pl.col("status") == 1, -pl.col("time")], ids=["level", "order"])
def test_an_infinite_estimate_is_named(column):
    with pytest.warns(bh.SeparationWarning, match="exists for .*late"):
        fit = bh.cox(f"{FORMULA} + late", LUNG.with_columns(late=column.cast(float)))
    assert "late" in fit.separated


def test_cv_and_compare_score_by_concordance():
    formula = "Surv(time, status) ~ age + sex + ph.ecog"
    assert (
        0.58
        < bh.cv(bh.Cox(formula), LUNG).scores["concordance"]
        < bh.cox(formula, LUNG).concordance
    )
    assert bh.cv(bh.Null("Surv(time, status) ~ 1"), LUNG).scores == {"concordance": 0.5}
    comparison = bh.compare(formula, LUNG)
    assert comparison.table["model"].to_list() == ["cox", "null"]
    with pytest.raises(bh.OptionError, match="censored times"):
        bh.compare(formula, LUNG, metric="rmse")


@pytest.mark.parametrize("model", [bh.cox, bh.kaplan_meier])
@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ("time", "Surv"),
        ("Surv(-time, status)", "negative"),
        ("Surv(time, ph.ecog)", "status must be"),
        ("Surv(time, factor(status))", "say which is the event"),
        ("Surv(time, age > 200)", "no event"),
        ("Surv(time, month, status)", "stop later"),
    ],
)
def test_a_bad_response_names_its_cause(model, response, cause):
    with pytest.raises(bh.BetahatError, match=cause):
        model(f"{response} ~ sex", LUNG)


def test_a_group_without_deaths_is_not_read_as_all_deaths():
    censored = LUNG.with_columns(status=pl.when(pl.col("sex") == 2).then(1).otherwise("status"))
    with pytest.warns(bh.BetahatWarning, match="no event"):
        fits = bh.fit_by(bh.Cox("Surv(time, status) ~ age"), censored, by="sex")
    assert list(fits) == [1]
