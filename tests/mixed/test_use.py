"""Predicting, saving, plotting and validating a mixed model, and what it refuses."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import assert_close, fixture, r_table

import betahat as bh
from betahat.cli.fitting import choose_spec
from betahat.data.table import as_table
from betahat.plots import draw_alone
from betahat.workflow.comparing.lineup import default_candidates

SLEEP, TABLE = bh.dataset("sleepstudy"), r_table(fixture("mixed")["data"])


@pytest.fixture(scope="module")
def slopes():
    return bh.lmer("Reaction ~ Days + (Days | Subject)", SLEEP)


@pytest.mark.filterwarnings("error")
def test_a_known_group_gets_its_effects_and_a_new_one_none(slopes, tmp_path):
    slopes.save(tmp_path / "m.bh")
    fit, rows = bh.load(tmp_path / "m.bh"), {"Days": [1, 1], "Subject": ["309", "new"]}
    population = sum(fit.coef.values())
    own = fit.random_effects.filter(level="309")["estimate"].sum()
    assert_close(fit.predict(rows), [population + own, population])
    assert_close(fit.predict(rows, random=False), [population] * 2)
    assert_close(fit.predict({"Days": [1]}, random=False), [population])
    assert fit.tidy().equals(slopes.tidy())
    assert bh.anova(fit, data=SLEEP).equals(bh.anova(slopes))
    with pytest.raises(bh.DataError, match="not the 180 rows"):
        bh.anova(fit, data=SLEEP.with_columns(pl.col("Reaction").reverse()))


def test_intervals_are_the_populations(slopes):
    rows, first = {"Days": [0], "Subject": ["308"]}, slopes.tidy(conf_int=True).row(0, named=True)
    mean = slopes.predict(rows, interval="confidence", random=False)
    assert_close(mean.row(0), [first[name] for name in ("estimate", "conf_low", "conf_high")])
    variance = first["std_error"] ** 2 + slopes.variances["variance"][[0, 2]].sum()
    new = slopes.predict({"Days": [0]}, interval="prediction", random=False)
    assert_close((new["upper"] - new["fit"]) / variance**0.5, [stats.t.ppf(0.975, 17)], 0.07)
    with pytest.raises(bh.OptionError, match="random=False"):
        slopes.predict(rows, interval="confidence")


def test_shares_of_variance():
    fit = bh.lmer("Reaction ~ Days + (1 | Subject)", SLEEP)
    between, within = fit.variances["variance"]
    fixed = np.var(fit.predict(random=False), ddof=1)
    assert_close(fit.icc, between / (between + within))
    shares = np.array([fixed, fixed + between]) / (fixed + between + within)
    assert_close([fit.r_squared_marginal, fit.r_squared_conditional], shares)
    binary = bh.glmer("yes ~ x + (1 | a)", TABLE)
    assert_close(binary.icc, 1 / (1 + np.pi**2 / 3 / binary.variances[0, "variance"]))


def test_the_bootstrap_follows_the_residual_variances_exact_law():
    fit = bh.lmer("Reaction ~ Days + (1 | Subject)", SLEEP)
    _, _, _, sigma, *limits = fit.variance_intervals("bootstrap", 0.8, repeats=200).row(1)
    assert_close(limits, sigma * np.sqrt(stats.chi2.ppf([0.1, 0.9], 161) / 161), 0.02)


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("yes", "binomial"),
        ("cbind(count, w)", "binomial"),
        ("count", "negative_binomial"),
        ("size", "gamma"),
    ],
)
def test_every_family_draws_its_own_responses(response, family):
    link = "log" if family == "gamma" else None
    fit = bh.glmer(f"{response} ~ x + (1 | a)", TABLE, family=family, link=link)
    table = fit.variance_intervals("bootstrap", repeats=15)
    assert (
        (table["conf_low"] < table["estimate"]) & (table["estimate"] < table["conf_high"])
    ).all()


def test_a_random_term_is_tested_against_the_model_without_it():
    mixed, plain = bh.lmer("y ~ x + (1 | a)", TABLE, reml=False), bh.lm("y ~ x", TABLE)
    assert_close(bh.anova(plain, mixed).row(1)[-3:-1], [1, 2 * (mixed.log_lik - plain.log_lik)])
    with pytest.raises(bh.DataError, match="one kind"):
        bh.anova(bh.glm("yes ~ x", TABLE, family="binomial"), bh.lmer("yes ~ x + (1 | a)", TABLE))


@pytest.mark.filterwarnings("ignore:.* clusters")
def test_clustered_errors_are_those_of_generalised_least_squares(slopes):
    # In a balanced design, that is ordinary least squares.
    ours = slopes.tidy(vcov="~ Subject")
    plain = bh.lm("Reaction ~ Days", SLEEP).tidy(vcov="~ Subject")
    assert_close(ours["std_error"], plain["std_error"] * (178 / 179) ** 0.5, 1e-7)
    assert slopes.with_vcov("~ Subject").tidy()["df"].to_list() == [17, 17]
    with pytest.raises(bh.OptionError, match="vcov='~ Subject'"):
        slopes.with_vcov("HC1")
    with pytest.raises(bh.DataError, match="within one cluster"):
        slopes.with_vcov("~ Days")


def test_marginal_means_of_a_split_plot_have_the_plots_df():
    table = SLEEP.with_columns(arm=(pl.col("Subject").to_physical() % 3).cast(pl.String))
    fit = bh.lmer("Reaction ~ arm + Days + (1 | Subject)", table)
    plots = bh.lm("Reaction ~ arm", table.group_by("Subject", "arm").agg(pl.mean("Reaction")))
    ours, theirs = (bh.marginal_means(one, "arm").pairs() for one in (fit, plots))
    assert_close(ours["std_error", "df", "p_value"], theirs["std_error", "df", "p_value"], 1e-4)
    assert_close(bh.marginal_effects(fit, "Days").table["estimate"], [fit.coef["Days"]], 1e-7)


def test_compare_enters_a_random_intercept_for_its_groups():
    table = as_table(TABLE).with_roles(groups="a")
    assert default_candidates("y ~ x", table).specs["lmer"].formula == "y ~ x + (1 | a)"
    assert "glmer" in default_candidates("yes ~ x", table).specs
    assert "lmer" not in default_candidates("y ~ x", as_table(TABLE)).specs


def test_the_command_line_chooses_a_mixed_model():
    for formula, kind in {"y ~ x + (1 | a)": bh.Lmer, "yes ~ x + (1 | a)": bh.Glmer}.items():
        assert isinstance(choose_spec(None, formula, {}, as_table(TABLE), 0)[0], kind)


def test_an_aliased_column_changes_nothing():
    fit, plain = (bh.lmer(f"y ~ {fixed} + f + (1 | a)", TABLE) for fixed in ("x + I(2 * x)", "x"))
    assert fit.aliased == ["I(2 * x)"]
    assert_close(fit.tidy().drop_nans()["df"], plain.tidy()["df"], 1e-6)
    assert_close(bh.anova(fit)["p_value"].drop_nulls(), bh.anova(plain)["p_value"], 1e-5)


def test_validation_gives_new_groups_the_populations_prediction():
    spec = bh.Lmer("Reaction ~ Days + (Days | Subject)")
    known, new = (bh.cv(spec, SLEEP, folds=6, groups=groups) for groups in (None, "Subject"))
    plain = bh.cv(bh.LM("Reaction ~ Days"), SLEEP, folds=6, groups="Subject")
    # In a balanced design, the fixed effects are those of least squares.
    assert_close(new.scores["rmse"], plain.scores["rmse"], 1e-7)
    assert known.scores["rmse"] < 0.7 * new.scores["rmse"]


def test_the_caterpillar_has_every_level_in_order(slopes):
    (ax,) = draw_alone(slopes, "caterpillar", term="Days").axes
    expected = slopes.random_effects.filter(term="Days").sort("estimate", descending=True)
    assert [label.get_text() for label in ax.get_yticklabels()] == expected["level"].to_list()
    assert_close(ax.lines[0].get_xdata(), expected["estimate"])
    with pytest.raises(bh.OptionError, match="'Days' of 'Subject'"):
        draw_alone(slopes, "caterpillar", group="Days")


@pytest.mark.parametrize(
    ("model", "formula", "options", "cause"),
    [
        (bh.lmer, "y ~ x + (1 | one)", {}, "'one' has only one level"),
        (bh.lmer, "y ~ x + (1 | I(x > 99))", {}, "only one level"),
        (bh.lmer, "y ~ x + (1 | row)", {}, "'row' has a level for every row"),
        (bh.lmer, "y ~ x + (x + o | pair)", {}, "270 random effects .* for only 180 rows"),
        (bh.lmer, "y ~ x", {}, "at least one random term"),
        (bh.lmer, "y ~ x + (0 | a)", {}, "no columns"),
        (bh.lmer, "y ~ x + (one | a)", {}, "'one' is constant"),
        (bh.lmer, "I(2 * x) ~ x + (1 | a)", {}, "exactly"),
        (bh.lmer, "pair ~ x + (1 | pair)", {}, "exactly"),
        (bh.lmer, "y ~ a + (x | a)", {}, "already tell the levels of 'a' apart"),
        (bh.lm, "y ~ x + (1 | a)", {}, "no random effects"),
        (bh.glmer, "yes ~ x + (x | a)", {"quadrature": 5}, "one random term of one column"),
        (bh.glmer, "one ~ x + (1 | a)", {"family": "poisson"}, "1 in every row"),
        (bh.glmer, "y ~ x + (1 | a)", {"family": "gaussian"}, "family must be"),
    ],
)
def test_bad_input_names_its_cause(model, formula, options, cause):
    table = TABLE.with_columns(one=1, row=pl.int_range(180), pair=pl.int_range(180) // 2)
    with pytest.raises(bh.BetahatError, match=cause):
        model(formula, table, **options)
