import warnings

import numpy as np
import polars as pl
import pytest
from support import assert_close, fixture, r_table

import betahat as bh
from betahat.linear.stepwise import forward as forward_module

R = fixture("stepwise")
DATA = r_table(R["data"])
BASIS = "y ~ (a + b + c + e + near + g + h)^2"


def unordered(label):
    """R orders the variables of an interaction by whichever formula it last wrote."""
    return label[:2], frozenset(label[2:].split(":"))


@pytest.mark.parametrize("search", R["searches"], ids=lambda s: " ".join(s["options"].values()))
def test_step_takes_rs_path(search):
    fit = bh.Step(**search["options"]).fit(DATA)
    assert list(map(unordered, fit.steps["step"])) == list(map(unordered, search["steps"]))
    assert_close(fit.steps[search["options"]["criterion"]], search["criterion"], 1e-7)
    assert_close(fit.steps["deviance"], search["deviance"], 1e-7)
    assert list(fit.best.coef) == list(search["coef"])
    assert_close(list(fit.coef.values()), list(dict(search["coef"]).values()), 1e-7)


def test_boston_loses_age_and_indus_and_is_warned_of_optimism():
    fit = bh.step("medv ~ .", bh.dataset("Boston"))
    assert fit.steps["step"].to_list() == ["", "- age", "- indus"]
    assert_close(fit.steps["aic"][-1], 1585.761, 1e-6)
    assert "p-values after selection are optimistic" in str(fit.summary())
    assert fit.predict(interval="confidence").equals(fit.best.predict(interval="confidence"))


def test_rows_stay_fixed_when_an_incomplete_term_leaves():
    gappy = DATA.with_columns(DATA["e"].clone().scatter(range(10), None))
    fit = bh.step("y ~ a + b + e", gappy, criterion="bic")
    assert fit.selected_terms == ("a", "b")
    assert fit.best.nobs == 140
    assert "e (10)" in str(fit)
    assert_close(list(fit.coef.values()), list(bh.lm("y ~ a + b", DATA[10:]).coef.values()))
    assert np.isfinite(fit.predict(DATA.select("a", "b"))).all()


def test_keep_and_start():
    kept = bh.step("y ~ a + b + e * h", DATA, criterion="bic", keep="h:e")
    assert kept.selected_terms == ("a", "b", "e", "h", "e:h")
    started = bh.step("y ~ a + b + e", DATA, start=["e"], criterion="bic")
    assert {"+ a", "+ b", "- e"} <= set(started.steps["step"])
    assert started.update(direction="backward").selected_terms == ()
    with pytest.raises(bh.OptionError, match=r"'nearr'.*'near'"):
        bh.step("y ~ near + a", DATA, keep=["nearr"])


def assert_each_move_is_the_best(fit, names, terms, criterion):
    for term in [*fit.steps["term"][1:], None]:
        movable = terms if fit.spec.direction == "backward" else set(names) - terms
        with warnings.catch_warnings(action="ignore"):
            options = {
                name: criterion(sorted(terms ^ ({name} - {None}))) for name in [None, *movable]
            }
        assert term == min(options, key=options.get)
        terms = terms ^ {term}


@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_glm_search_matches_refitting_when_classes_nearly_separate(direction):
    table = bh.dataset("biopsy").drop("ID").drop_nulls()[::3]
    fit = bh.step("class ~ .", table, family="binomial", direction=direction)
    names = table.columns[:-1]

    def aic(chosen):
        return bh.glm("class ~ " + " + ".join(["1", *chosen]), table, family="binomial").aic

    assert_each_move_is_the_best(fit, names, set(names if direction == "backward" else ()), aic)


def test_without_an_intercept_a_factor_is_recoded_when_the_first_one_leaves():
    """R judges such a move by the old columns, which are not those of the model it then fits."""
    names = ["h", "g", "a", "b", "e"]
    fit = bh.step("y ~ h + g + a + b + e - 1", DATA, direction="backward", criterion="bic")

    def bic(chosen):
        return bh.lm("y ~ " + " + ".join(["0", *chosen]), DATA).bic

    assert_each_move_is_the_best(fit, names, set(names), bic)


@pytest.mark.parametrize("direction", ["both", "forward"])
def test_search_ends_when_one_term_separates_the_classes(direction):
    table = DATA.with_columns(two=pl.col("a") > 0, copy=pl.col("a"))
    with pytest.warns(bh.SeparationWarning):
        fit = bh.step("two ~ b + a + copy + e + g", table, family="binomial", direction=direction)
    assert fit.selected_terms == ("a",)


def test_step_on_bad_input():
    with pytest.raises(bh.DataError, match=r"exactly.*forward"):
        bh.step("y ~ (a + b + c + e)^2", DATA[:9])
    assert bh.step("y ~ (a + b + c + e)^2", DATA[:9], direction="forward").best.df_residual > 0
    assert bh.step("y ~ a + b", DATA.with_columns(y=0.1)).selected_terms == ()
    assert bh.step("y ~ a + k", DATA.with_columns(k=3.0)).selected_terms == ("a",)
    assert bh.step("twin ~ a + b + c + e", DATA).selected_terms == ("a", "c")
    assert bh.step("y ~ 1", DATA).steps.height == 1
    with pytest.raises(bh.OptionError, match="family"):
        bh.Step("count ~ a", family="quasipoisson")


@pytest.mark.parametrize("most_stored", [4000, 0])
def test_forward_agrees_with_leaps_run_in_each_fold(most_stored, monkeypatch):
    monkeypatch.setattr(forward_module, "_MOST_COLUMNS_FOR_MOMENTS", most_stored)
    fit, expected = bh.forward(BASIS, DATA, max_steps=12, folds="fold", weights="w"), R["forward"]
    assert fit.steps["term"].to_list() == expected["terms"]
    assert_close(fit.steps["rss"], expected["rss"])
    assert_close(fit.steps["cv_error"], expected["cv_error"])
    assert fit.best_size == 1 + np.argmin(expected["cv_error"])
    assert fit.coef_at(5) == pytest.approx(expected["coef"], rel=1e-9)
    assert_close(
        DATA["w"].to_numpy() @ (DATA["y"].to_numpy() - fit.predict(size=5)) ** 2, fit.rss[5]
    )


def test_forward_rescues_diamonds_from_its_huge_basis():
    diamonds = bh.dataset("diamonds")
    order = np.random.default_rng(0).permutation(diamonds.height)
    train, test = diamonds[order[:1300]], diamonds[order[1300:4000]]
    fit = bh.forward("price ~ . * . * .", train, max_steps=100)
    assert fit.blueprint.layout.width == 1242
    assert (np.diff(fit.steps["rss"]) < 0).all()
    assert fit.steps["cv_error"][-1] > fit.steps["cv_error"][fit.best_size - 1]
    with warnings.catch_warnings(action="ignore"):
        fits = fit, bh.lm("price ~ .", train), bh.lm("price ~ . * . * .", train)
        chosen, plain, full = (np.abs(test["price"] - f.predict(test)).mean() for f in fits)
    assert chosen < plain < full / 10


def test_forward_finds_nothing_in_noise():
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(80, 400)))
    fit = bh.forward("column_0 ~ .", table, max_steps=30)
    assert fit.steps["train_error"][-1] < 0.1 * fit.cv_errors[0]
    assert fit.cv_errors.min() > 0.9 * fit.cv_errors[0]


def test_forward_on_bad_input():
    table = DATA.with_columns(k=3.0, copy=pl.col("a"))
    assert set(bh.forward("y ~ k + a + copy + b", table).steps["term"]) == {"a", "b"}
    flat = bh.forward("k ~ a + b", table)
    assert flat.coef == {"(Intercept)": 3.0}
    assert "Best size: 0" in str(flat.summary())
    assert set(bh.forward("twin ~ a + b + c + e", table).steps["term"]) == {"a", "c"}
    assert bh.forward("y ~ (a + b + c + e)^4", DATA[:8], folds=4).steps.height == 6
    origin = bh.forward("y ~ a + b + offset(o) - 1", DATA).coef_at(2)
    assert origin == pytest.approx(bh.lm("y ~ a + b + offset(o) - 1", DATA).coef)
    with pytest.raises(bh.OptionError, match="at most 2"):
        bh.forward("y ~ a + b", DATA).predict(size=3)


def rare_and_wild(seed, family):
    """A rare level and a heavy tail, where a quadratic says little of what a term will gain."""
    stream = np.random.default_rng(seed)
    a, wild, rare = stream.normal(size=80), stream.standard_t(1.5, 80), np.arange(80) < 3
    signal = a + np.tanh(wild) + 6 * rare - 1
    y = stream.poisson(np.exp(signal)) if family == "poisson" else signal > stream.logistic(size=80)
    return pl.DataFrame({"y": 1.0 * y, "a": a, "wild": wild, "rare": rare, "w": np.arange(80) % 7})


@pytest.mark.filterwarnings("ignore::betahat.SeparationWarning")
@pytest.mark.parametrize(
    ("family", "link"), [("poisson", None), ("binomial", None), ("binomial", "probit")]
)
def test_glm_search_never_prunes_the_best_move(family, link):
    options = {"family": family, "link": link, "weights": "w"}
    for seed in range(12):
        table = rare_and_wild(seed, family)

        def aic(chosen, table=table):
            return bh.glm("y ~ " + " + ".join(["1", *chosen]), table, **options).aic

        fit = bh.step("y ~ a + wild + rare", table, direction="forward", **options)
        assert_each_move_is_the_best(fit, ["a", "wild", "rare"], set(), aic)


@pytest.mark.parametrize("formula", ["y ~ . + offset(x0)", "y ~ . - 1"])
def test_forward_on_a_wide_table_scores_folds_as_refitting_does(formula):
    stream = np.random.default_rng(0)
    table = pl.DataFrame({f"x{at}": stream.normal(3, 1, 40) for at in range(60)}).with_columns(
        g=np.where(np.arange(40) == 1, "lone", stream.choice(["a", "b"], 40)),
        y=pl.col("x1") - pl.col("x2") + stream.normal(size=40),
        w=np.arange(40) % 3,
        fold=np.arange(40) % 4,
    )
    fit = bh.forward(formula, table, folds="fold", weights="w", max_steps=6)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forward_module, "_MOST_COLUMNS_FOR_MOMENTS", 0)
        assert_close(fit.cv_errors, fit.spec.fit(table).cv_errors, 1e-9)
