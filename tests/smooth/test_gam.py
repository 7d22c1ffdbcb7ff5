import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import assert_close, fixture, r_table

import betahat as bh
from betahat.data.table import as_table
from betahat.formula.learn import learn
from betahat.plots import draw_alone
from betahat.smooth import covariates, passes
from betahat.smooth.significance import chi_squared_mixture_tail

DATA = r_table(fixture("smooths")["data"])


def wave(rows, seed=0, noise=0.3):
    stream = np.random.default_rng(seed)
    x, z = stream.uniform(size=(2, rows))
    return pl.DataFrame({"x": x, "z": z, "y": np.sin(6 * x) + stream.normal(0, noise, rows)})


@pytest.mark.parametrize("statistic", [1e-6, 0.5, 7.0, 60.0, 900.0])
@pytest.mark.parametrize("df", [1, 4, 200])
def test_tails_of_equal_weights_are_chi_squared_and_f(statistic, df):
    for residual_df, expected in (
        (np.inf, stats.chi2.sf(statistic, df)),
        (3, stats.f.sf(statistic / df, df, 3)),
        (5000, stats.f.sf(statistic / df, df, 5000)),
    ):
        assert_close(chi_squared_mixture_tail(statistic, np.ones(df), residual_df), expected, 1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_without_smooths_it_is_a_glm(family):
    ours, glm = (fit("count ~ x1 + g", DATA, family=family) for fit in (bh.gam, bh.glm))
    assert_close(ours.tidy()[:, 1:3], glm.tidy()[:, 1:3], 1e-4)
    assert_close([ours.aic, ours.edf], [glm.aic, 4], 1e-7)
    for vcov in ("HC3", "~ id"):
        assert_close(ours.robust_vcov(vcov), glm.robust_vcov(vcov), 1e-3)


def test_select_removes_a_useless_term():
    edf = bh.gam("y ~ s(x) + s(z)", wave(500, seed=2), select=True).smooths["edf"]
    assert edf[0] > 4 and edf[1] < 0.01


def test_a_line_that_stands_twice_is_aliased_once():
    twice, once = bh.gam("y ~ x2 + s(x2)", DATA), bh.gam("y ~ s(x2)", DATA)
    assert twice.aliased == ["s(x2).9"]
    assert_close(twice.predict(), once.predict(), 1e-5)
    nested = bh.gam("u ~ s(x0) + s(x1) + te(x0, x1)", DATA)
    assert len(nested.aliased) == 2 and nested.smooths["p_value"].is_finite().all()


def test_origin_of_the_response_and_of_a_covariate():
    table = wave(400)
    moved = bh.gam("y ~ s(x)", table.with_columns(pl.col("x") + 1e6, pl.col("y") + 1e8))
    assert_close(moved.predict() - 1e8, bh.gam("y ~ s(x)", table).predict(), 0, 1e-5)


def test_exact_line_and_constant():
    table = wave(100)
    for y in (2 * table["x"] + 1, 0 * table["x"] + 3, 0 * table["x"]):
        assert_close(bh.gam("y ~ s(x)", table.with_columns(y=y)).predict(), y, 0, 1e-8)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("u ~ g + s(x1, by=g) + s(x0, x2, k=12) + s(id, bs='re')", "gaussian"),
        ("yes ~ te(x1, x2) + s(x3, bs='cc') + offset(z / 9)", "binomial"),
    ],
)
def test_streams_and_parts_give_the_fit_in_memory(formula, family, tmp_path, monkeypatch):
    table = DATA.with_columns(w=pl.when(pl.int_range(pl.len()) < 50).then(0).otherwise("w"))
    spec = bh.GAM(formula, family=family, weights="w")
    whole = spec.fit(table)
    for at, part in enumerate(table.iter_slices(50)):
        part.write_parquet(tmp_path / f"{at}.parquet")
    monkeypatch.setattr(passes, "_PART_ROWS", 128)
    monkeypatch.setattr(passes, "_HELD_VALUES", 0)
    for source in (table, table.lazy(), str(tmp_path / "*.parquet")):
        fit = spec.fit(source)
        assert_close(fit.predict(table), whole.predict(table), 1e-5)
        assert_close(fit.glance().cast(float), whole.glance().cast(float), 1e-5)


def test_sampled_knots_change_little_and_ignore_the_order_of_rows(monkeypatch):
    table = wave(6000)
    exact = bh.gam("y ~ s(x)", table).predict(table)
    monkeypatch.setattr(covariates, "_MOST_VALUES", 2500)
    sampled = bh.gam("y ~ s(x)", table).predict(table)
    assert 0 < np.abs(sampled - exact).max() < 0.005
    assert_close(bh.gam("y ~ s(x)", table.reverse()).predict(table), sampled, 0, 1e-8)


def test_new_levels():
    fit = bh.gam("u ~ s(x1, by=g) + s(id, bs='re')", DATA)
    row = DATA[:1].with_columns(id=pl.lit("new"), g=pl.lit("new"))
    terms = fit.predict(row, "terms", new_levels="average").row(0, named=True)
    assert terms["s(id)"] == 0
    known = fit.predict(row.with_columns(g=pl.lit("b")), "terms", new_levels="average")
    assert_close(terms["s(x1):gb"], known["s(x1):gb"][0] * (DATA["g"] == "b").mean())


def test_few_distinct_values_lower_the_default_k():
    wage = bh.dataset("Wage")
    with pytest.warns(bh.BetahatWarning, match="k is lowered from 10 to 7"):
        fit = bh.gam("wage ~ s(year)", wage)
    assert_close(fit.predict(), bh.gam("wage ~ s(year, k=7)", wage).predict())


def test_separation_is_reported():
    table = DATA.with_columns(yes=pl.when(pl.col("g") == "c").then(0).otherwise("yes"))
    with pytest.warns(bh.SeparationWarning):
        assert bh.gam("yes ~ g + s(x2)", table, family="binomial").separated == ("gc",)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ s(g)", "'g' is a factor.*bs='re'"),
        ("y ~ te(x1, g)", "'g' is a factor"),
        ("y ~ s(yes)", "'yes' has only 2 distinct values"),
        ("y ~ s(w, k=6)", "at most 4"),
        ("y ~ s(x1, I(0 * w))", "is constant"),
        ("y ~ te(x0, x1, k=20)", "400 coefficients but only 300 rows"),
        ("y ~ s(x1, k=2)", "at least 3"),
        ("y ~ s(x1, k=3.5)", "whole number"),
        ("y ~ s(x1, k=c(4, 5))", "one value"),
        ("y ~ s(x1, bs='gp')", "bs must be one of"),
        ("y ~ s(x1, x2, bs='cr')", "use te"),
        ("y ~ s(x1, df=4)", "no option 'df'"),
        ("y ~ s(x1, 4)", "k=4"),
        ("y ~ s(x1 + x2)", "inside I"),
        ("y ~ s(poly(x1, 2))", "columns of poly"),
        ("y ~ s(x1) + s(x1, k=5)", "twice"),
        ("y ~ s(x1) + (1 | g)", "no random effects"),
    ],
)
def test_bad_terms_get_their_cause(formula, cause):
    with pytest.raises(bh.BetahatError, match=cause):
        bh.gam(formula, DATA)


def test_anova_refuses_what_it_cannot_compare():
    first = bh.gam("y ~ s(x1)", DATA)
    for other, cause in (
        (bh.gam("y ~ s(x2)", DATA), "not nested"),
        (bh.gam("y ~ s(x1)", DATA[:200]), "different rows"),
        (bh.lm("y ~ x1", DATA), "one kind"),
    ):
        with pytest.raises(bh.DataError, match=cause):
            bh.anova(other, first)


def test_k_check_finds_a_basis_that_is_too_small():
    table = wave(600).with_columns(y=pl.col("y") + (40 * pl.col("x")).sin())
    small, ample = (bh.gam(f"y ~ s(x, k={k})", table).k_check().row(0, named=True) for k in (6, 40))
    assert small["k_index"] < 0.5 and small["p_value"] == 0 and ample["p_value"] > 0.05


def test_compare_smooths_the_columns_with_enough_values():
    frame = learn("wage ~ year + age + education", as_table(bh.dataset("Wage")))
    (candidate,) = bh.GAM.candidates("", frame).values()
    assert candidate.spec.formula == "wage ~ year + s(age, bs='cr') + education"


def test_summary():
    text = str(bh.gam("wage ~ s(year, k=5) + s(age) + education", bh.dataset("Wage")).summary())
    assert "education5. Advanced Degree" in text and "s(age).1" not in text
    assert "Ref.df" in text and "Deviance explained = 29.3%" in text


def test_plot_has_a_panel_for_each_smooth(tmp_path):
    fit = bh.gam("u ~ g + s(x1, by=g) + te(x0, x2) + s(id, bs='re')", DATA)
    titles = [ax.get_title("left") for ax in draw_alone(fit).axes if ax.get_visible()]
    assert [title.partition(", edf")[0] for title in titles] == fit.smooths["term"].to_list()
    fit.save(tmp_path / "fit.bh")
    (ax,) = draw_alone(bh.load(tmp_path / "fit.bh"), term="s(x1):gb").axes
    x, effect = ax.lines[0].get_data()
    rows = DATA[[0] * len(x)].with_columns(x1=x, g=pl.lit("b"))
    assert_close(effect, fit.predict(rows, "terms")["s(x1):gb"], 0, 1e-9)
    assert len(draw_alone(fit, term="s(x1)").axes) == 3


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0 + s(id, bs='re')"])
def test_summary_of_a_model_with_one_kind_of_term(formula):
    assert "Scale est." in str(bh.gam(formula, DATA).summary())


@pytest.mark.parametrize("link", ["identity", "sqrt"])
def test_means_at_the_edge_of_their_range_are_refused(link):
    table = wave(300).with_columns(y=(pl.col("y") * 4).clip(0).round())
    with pytest.raises(bh.DataError, match="edge of their range"):
        bh.gam("y ~ s(x)", table, family="poisson", link=link)


def test_shap_values_are_the_terms():
    fit = bh.gam("yes ~ g + s(x2) + te(x0, x1, k=3)", DATA, family="binomial")
    shap = bh.shap(fit, DATA)
    assert shap.exact
    assert_close(shap.values["x2"], fit.predict(DATA, "terms")["s(x2)"], 0, 1e-6)


def test_compare_lowers_k_for_many_columns_and_then_stays_out():
    def entry(columns):
        table = pl.DataFrame(np.random.default_rng(0).normal(size=(2000, columns)))
        table = table.with_columns(y=pl.col("column_0") > 0)
        return bh.GAM.candidates("", learn("y ~ .", as_table(table)))

    assert entry(20)["gam"].spec.formula.endswith("s(column_19, bs='cr', k=5)")
    assert not entry(40)


def test_marginal_effects_and_tables_follow_from_the_protocol():
    fit, step = bh.gam("yes ~ g + s(x2) + te(x0, x1, k=3)", DATA, family="binomial"), 1e-5
    below, above = (fit.predict(DATA.with_columns(pl.col("x2") + at)) for at in (-step, step))
    effect = bh.marginal_effects(fit, "x2").table.row(0, named=True)
    assert_close(effect["estimate"], np.mean(above - below) / (2 * step), 1e-4)
    assert 0 < effect["std_error"] < 1
    text = bh.regression_table({"gam": fit}).to_markdown()
    assert "gb" in text and "s(x2).1" not in text
