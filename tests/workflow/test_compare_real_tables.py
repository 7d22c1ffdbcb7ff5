"""What real tables do to a comparison: thin levels, leaks, exposures, dates and new rows."""

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.data.table import as_table

MATRIX_MODELS = ["ridge", "lasso", "svm", "knn"]


def tickets(rows, effect, seed=0):
    stream = np.random.default_rng(seed)
    x, ticket = stream.normal(size=rows), stream.integers(0, rows // 4, rows)
    y = x + effect * stream.normal(size=rows)[ticket] + stream.normal(size=rows) / 2
    return pl.DataFrame({"y": y, "x": x, "ticket": [f"T{k}" for k in ticket]})


def losses(result):
    return dict(result.table.select("model", result.metric).rows())


@pytest.mark.parametrize("response", ["y", "y > 0", "cut(y, 3)"])
def test_thin_levels_of_noise_cost_nothing(response):
    data = tickets(400, effect=0)
    plain, noisy = (losses(bh.compare(f"{response} ~ {x}", data, 3)) for x in ("x", "x + ticket"))
    assert plain.keys() == noisy.keys()
    for name in plain.keys() - {"tree", "forest", "boost", "knn"}:
        assert noisy[name] < 1.03 * plain[name], name


def test_thin_levels_of_noise_cost_neighbors_little_on_average():
    """Noise passes for signal in about one fit of twenty, and is then a whole dimension."""
    specs = bh.KNN("y > 0 ~ x", k=30), bh.Pipeline(bh.EncodeLevels(), bh.KNN("y > 0 ~ .", k=30))
    tables = [tickets(400, 0, seed) for seed in range(8)]
    plain, noisy = (sum(bh.cv(spec, d, 3).scores["brier"] for d in tables) for spec in specs)
    assert noisy < 1.03 * plain


def test_thin_levels_with_signal_are_used(tmp_path):
    data = tickets(600, effect=1)
    result = bh.compare("y ~ .", data, folds=5)
    assert max(losses(result)[name] for name in ["lm", *MATRIX_MODELS]) < 0.85
    assert "thin levels of 'ticket'" in str(result)
    result.best.save(tmp_path / "best.bh")
    best, new = bh.load(tmp_path / "best.bh"), {"x": [0.0, 0.0], "ticket": ["T1", "unheard"]}
    with pytest.warns(bh.BetahatWarning, match="'ticket' in 1 row .'unheard'") as caught:
        assert best.predict(new)[1] == pytest.approx(data["y"].mean(), abs=0.3)
    assert len(caught) == 1
    assert np.isnan(best.predict(new, new_levels="missing")).tolist() == [False, True]
    with pytest.raises(bh.DataError, match="unheard"):
        best.predict(new, new_levels="error")
    assert result.best.predict() == pytest.approx(best.predict(data))


def test_thin_levels_alone():
    assert not bh.compare("y ~ ticket", tickets(200, effect=0), folds=3).skipped


def test_thousands_of_levels_do_not_look_slow():
    frame = bh.LM("y ~ .").prepare(as_table(tickets(20_000, effect=1)))
    bare = bh.CVGlmnet("y ~ .")
    encoded = bh.Pipeline(bh.EncodeLevels(), bare)
    assert encoded.estimated_seconds(frame) < bare.estimated_seconds(frame) / 100


def test_level_means_are_cross_fitted():
    fit = bh.Pipeline(bh.EncodeLevels(), bh.LM("y ~ .")).fit(tickets(2000, effect=0.5))
    held_out = bh.cv(fit.spec, tickets(2000, effect=0.5)).scores["rmse"]
    assert fit.model.glance()["sigma"][0] == pytest.approx(held_out, rel=0.03)
    with pytest.raises(bh.OptionError, match="no factor 'tiket'"):
        bh.Pipeline(bh.EncodeLevels(["tiket"]), bh.LM("y ~ .")).fit(tickets(100, 0))


LOGISTIC = bh.GLM("y > 0 ~ x + zone", family="binomial")


@pytest.mark.parametrize(
    "spec",
    [
        LOGISTIC,
        bh.Multinom(LOGISTIC.formula),
        bh.Tuned(LOGISTIC, {"link": ["logit", "probit"]}),
        bh.Pipeline(bh.Impute(), bh.Scale(), LOGISTIC),
        bh.Cutoff(LOGISTIC),
        bh.Tree(LOGISTIC.formula),
    ],
    ids=lambda spec: type(spec).__name__,
)
def test_every_winner_predicts_classes_for_new_levels(spec, tmp_path):
    data = tickets(150, 0).with_columns(zone=np.tile(list("abc"), 50))
    best = bh.compare({"only": spec}, data, folds=3).best
    best.save(tmp_path / "best.bh")
    new = {"x": [-3.0, 3.0], "zone": ["a", "elsewhere"]}
    for fit in (best, bh.load(tmp_path / "best.bh"), best.update()):
        with pytest.warns(bh.BetahatWarning, match="elsewhere") as caught:
            assert fit.predict(new).tolist() == [False, True]
        assert len(caught) == 1
        assert fit.predict(new, "prob", new_levels="missing").null_count().row(0) == (1, 1)
    assert best.importance()["term"][0] == "x"


def test_the_winner_is_fitted_with_its_groups():
    gapminder = bh.dataset("gapminder")
    spec = bh.Tuned(bh.KNN("lifeExp ~ log(pop) + log(gdpPercap) + year"), {"k": [3, 60]})
    best = bh.compare({"knn": spec}, gapminder, folds=3, groups="country").best
    assert best.best_params == best.update(data=gapminder[24:]).best_params == {"k": 60}


def test_columns_that_give_the_response_together_are_named():
    stream = np.random.default_rng(0)
    data = pl.DataFrame({name: stream.normal(size=400) for name in "abcd"})
    total = data.with_columns(y=pl.col("a") + pl.col("b") + pl.col("c") / 20)
    result = bh.compare("y ~ .", total, folds=3)
    assert set(result.suspects) == {"a", "b", "c"}
    assert "near perfect" in str(result)
    larger = data.with_columns(y=pl.col("a") > pl.col("b"))
    assert set(bh.compare("y ~ .", larger, folds=3).suspects) == {"a", "b"}


@pytest.mark.parametrize("refund", [np.linspace(1, 9, 200), np.tile(["cash", "card"], 100)])
def test_a_column_that_gives_the_response_by_its_gaps_is_named(refund):
    data = tickets(200, 0).select("x", left=pl.col("y") > 0)
    data = data.with_columns(refund=pl.when("left").then(pl.Series(refund)))
    with pytest.warns(bh.BetahatWarning, match="'refund'.*whether it is missing"):
        assert list(bh.compare("left ~ .", data, folds=3).suspects) == ["refund"]


@pytest.mark.parametrize("offset", ["log(years)", "log_years"])
def test_an_exposure_brings_count_models(offset):
    stream = np.random.default_rng(0)
    x, years = stream.normal(size=400), stream.uniform(0.1, 3, 400)
    claims = stream.poisson(years * np.exp(0.7 + 0.4 * x))
    data = {"claims": claims, "x": x, "years": years, "log_years": np.log(years)}
    result = bh.compare(f"claims ~ x + offset({offset})", data, folds=3)
    counting = {"null", "poisson", "negative_binomial", "ridge", "lasso", "boost"}
    assert set(result.validations) == counting | {"gam", "stack"}
    assert set(result.skipped) == {"lm", "tree", "forest", "svm", "knn"}
    assert all("offset" in reason for reason in result.skipped.values())
    new = {"x": [0.0, 0.0], "years": [1.0, 2.0], "log_years": np.log([1.0, 2.0])}
    assert result.best.predict(new) == pytest.approx(np.exp(0.7) * np.array([1, 2]), rel=0.1)
    rate = result.validations["null"].spec.fit(data).predict(new)
    assert rate == pytest.approx(claims.sum() / years.sum() * np.array([1, 2]))


@pytest.mark.parametrize("formula", ["cbind(a, b) ~ x", "a ~ x + offset(b)", "a ~ 1"])
def test_every_model_is_run_or_named(formula):
    stream = np.random.default_rng(0)
    data = {"a": stream.poisson(5, 60), "b": stream.poisson(5, 60), "x": stream.normal(size=60)}
    result = bh.compare(formula, data, folds=2)
    assert {*result.validations, *result.skipped} >= {"tree", "forest", "boost", *MATRIX_MODELS}


def test_date_order_is_noted_where_it_matters():
    days = pl.date_range(pl.date(2020, 1, 1), pl.date(2021, 8, 22), eager=True)
    steady = tickets(600, 0).with_columns(day=days)
    drifting = steady.with_columns(pl.col("y") + 3 * np.sin(np.arange(600) / 50))
    specs = {"knn": bh.KNN("y ~ x + day", k=10)}
    assert "give time='day'" in str(bh.compare(specs, drifting))
    assert "give time='day'" in str(bh.compare(specs, drifting.reverse()))
    assert not bh.compare(specs, drifting, time="day").notes
    assert not bh.compare(specs, steady).notes


def test_an_identifier_is_no_response():
    with pytest.raises(bh.DataError, match="93 classes in 93 rows"):
        bh.compare("Make ~ Price", bh.dataset("Cars93"))


@pytest.mark.filterwarnings("ignore:Check these predictors")
def test_no_model_that_counts_votes_gives_a_probability_of_zero():
    rows = {"x": np.r_[0:40, 100:180] * 1.0, "y": ["a"] * 40 + ["b"] * 80}
    runs, new = bh.compare("y ~ x", rows, folds=2).validations, {"x": [179.0]}
    specs = {name: runs[name].spec for name in ("tree", "forest")}
    specs["knn"] = runs["knn"].spec.inner.with_options(k=5)
    # All say "b". Of the rows or votes that are added, a third say "a".
    expected = {"tree": 2 / 3 / 82, "forest": 41 / 122 / 101, "knn": 1 / 3 / 6}
    for name, spec in specs.items():
        assert spec.fit(rows).predict(new, "prob")[0, "a"] == pytest.approx(expected[name])
        assert type(spec)("y ~ x").fit(rows).predict(new, "prob")[0, "a"] == 0


def test_censored_times_are_compared():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    rows = {"x": x, "time": rng.exponential(np.exp(-x)), "status": rng.random(200) < 0.7}
    specs = {"cox": bh.Cox("Surv(time, status) ~ x"), "null": bh.Null("Surv(time, status) ~ 1")}
    assert bh.compare(specs, rows, folds=3).winner[0] == "cox"


def test_a_random_walk_in_date_order_is_noted_though_its_score_is_near_perfect():
    days = np.datetime64("2020-01-01") + np.arange(1500)
    rows = {"day": days, "y": np.cumsum(np.random.default_rng(1).normal(size=1500))}
    result = bh.compare({"knn": bh.KNN("y ~ day")}, rows, folds=3)
    assert result.table[0, "r_squared"] > 0.99
    assert any("in the order of 'day'" in note for note in result.notes)


def test_the_dot_offers_the_seasons_of_a_date(tmp_path):
    stream = np.random.default_rng(0)
    at = np.datetime64("2022-01-01T00", "ms") + stream.integers(17_000, size=400) * 3_600_000
    rows = pl.DataFrame({"at": at}).with_columns(y=pl.col("at").dt.weekday() // 6 * 5.0)
    rows = rows.with_columns(pl.col("y") + stream.normal(size=400))
    result = bh.compare("y ~ .", rows.with_columns(rows["at"].clone().scatter(0, None)), folds=3)
    assert "factor(month(at)), factor(wday(at)), factor(hour(at))" in str(result)
    assert losses(result)["lasso"] < 1.2
    result.best.save(tmp_path / "best.bh")
    new = {"at": np.array(["2023-03-04", "2023-03-06"], "datetime64[ms]")}
    assert bh.load(tmp_path / "best.bh").predict(new) == pytest.approx([5, 0], abs=0.8)


def test_one_wild_value_sinks_no_model():
    rows = tickets(300, 0).select("y", year=pl.col("x") + 2010)
    result = bh.compare("y ~ .", rows.with_columns(rows["year"].clone().scatter(7, 0)), folds=3)
    assert "wild values in 'year'" in str(result)
    assert all(losses(result)[name] < 0.6 for name in ["lm", *MATRIX_MODELS])
    assert losses(result)["null"] > 1.1


def test_the_tree_keeps_a_split_that_changes_no_class():
    stream = np.random.default_rng(0)
    x = stream.random(1000)
    rows = {"x": x, "y": stream.random(1000) < np.where(x > 0.5, 0.3, 0.02)}
    frame = bh.Tree("y ~ x").prepare(as_table(rows))
    fit = bh.Tree.candidates("y ~ x", frame)["tree"].spec.fit(rows)
    shares = [rows["y"][x < 0.5].mean(), rows["y"][x > 0.5].mean()]
    assert fit.predict({"x": [0.2, 0.8]}, "response") == pytest.approx(shares, abs=0.03)
    assert fit.cp_table["cv_error"][0] == pytest.approx(1, abs=0.01)
