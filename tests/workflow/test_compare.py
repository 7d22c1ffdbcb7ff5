from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh
from betahat.data.table import as_table
from betahat.runtime.threads import thread_count
from betahat.workflow.comparing.screening import screen

BOSTON, BIOPSY, CARS = map(bh.dataset, ["Boston", "biopsy", "Cars93"])
SMALL = BOSTON.select("medv", "rm", "lstat")[::5]
SHARED = {"null", "ridge", "lasso", "tree", "forest", "boost", "svm", "knn", "stack"}


@pytest.fixture(scope="module")
def boston():
    return bh.compare("medv ~ .", BOSTON, folds=5)


def test_default_models_best_first(boston):
    table = boston.table
    assert set(table["model"]) == SHARED | {"lm", "gam"}
    assert table["rmse"].is_sorted()
    assert table["model"][-1] == "null"
    assert table["rmse"][0] < 3.6
    assert boston.best.nobs == 506
    assert not boston.notes
    assert boston.validations["lm"].scores == bh.cv(bh.LM("medv ~ ."), BOSTON, 5).scores
    assert boston.validations["knn"].chosen.height == 5
    assert_close(table["difference"], table["rmse"] - table["rmse"][0], atol=1e-12)
    assert "null" not in boston.tied


def test_the_stack_is_fitted_from_the_predictions_at_hand(boston, tmp_path):
    fit = boston.fit("stack")
    relearned = boston.validations["stack"].spec.fit(BOSTON)
    assert_close(fit.predict(BOSTON), relearned.predict(BOSTON))
    fit.save(tmp_path / "stack.bh")
    new = BOSTON[:3].with_columns(rm=None)
    bounds = bh.load(tmp_path / "stack.bh").predict(new, interval="prediction")
    assert (bounds["lower"] < bounds["fit"]).all() and (bounds["fit"] < bounds["upper"]).all()
    with pytest.raises(bh.OptionError, match=r"No model 'stak'.*stack"):
        boston.fit("stak")


def test_a_simple_model_that_ties_is_named():
    specs = {"curve": bh.KNN("medv ~ lstat", k=15), "line": bh.LM("medv ~ lstat")}
    result = bh.compare(specs, SMALL, folds=3)
    assert (result.winner[0], result.simplest) == ("curve", "line")
    assert "To take it: .fit('line')" in str(result)
    assert result.fit("line").coef == bh.lm("medv ~ lstat", SMALL).coef


def test_paired_differences():
    specs = {"two": "rm + lstat", "twin": "rm + lstat + indus", "one": "rm"}
    specs = {name: bh.LM(f"medv ~ {terms}") for name, terms in specs.items()}
    result = bh.compare(specs, BOSTON, folds=11, metric="mae")
    y, table = BOSTON["medv"].to_numpy(), result.table
    by_fold = [
        np.bincount(run.folds, np.abs(y - run.predictions)) / 46
        for run in result.validations.values()
    ]
    assert_close(
        table["difference_se"], [np.std(f - by_fold[0], ddof=1) / 11**0.5 for f in by_fold]
    )
    assert table["tied"].to_list() == [True, True, False]
    assert f"Cannot be told apart from it: {table['model'][1]}." in str(result)


def test_all_models_are_scored_on_the_same_rows():
    specs = {"tree": bh.Tree("class ~ V1 + V6"), "knn": bh.KNN("class ~ V1 + V6")}
    first, second = bh.compare(specs, BIOPSY, metric="auc").validations.values()
    assert first.scores["auc"] >= second.scores["auc"]
    np.testing.assert_array_equal(first.folds, second.folds)
    assert (first.folds >= 0).sum() == 683


def test_identifier_and_gaps_in_biopsy():
    result = bh.compare("class ~ .", BIOPSY, folds=3)
    assert set(result.table["model"]) == SHARED | {"glm", "lda"}
    assert list(result.suspects) == ["ID"]
    assert "'ID' looks like an identifier" in str(result)
    assert all((run.folds >= 0).all() for run in result.validations.values())
    assert result.table["accuracy"][0] > 0.95


def test_cars_with_identifiers_rare_levels_and_a_near_copy():
    with pytest.warns(bh.BetahatWarning, match="'Max.Price' may be a copy"):
        result = bh.compare("Price ~ .", CARS, folds=3)
    assert not result.skipped
    assert {"Make", "Model"}.isdisjoint(result.best.blueprint.columns)


def test_the_saved_best_model_predicts_rows_with_gaps(tmp_path):
    stream = np.random.default_rng(0)
    x = stream.normal(size=100)
    result = bh.compare(
        "y ~ .", {"x": x, "g": list("ab") * 50, "y": x + stream.normal(0, 0.3, 100)}, 3
    )
    assert result.simplest == "lm"
    result.fit("lm").save(tmp_path / "best.bh")
    predictions = bh.load(tmp_path / "best.bh").predict({"x": [None, 1.0], "g": ["a", None]})
    assert_close(predictions, [x.mean(), 1], atol=0.2)


def test_two_numbers_are_classes():
    data = SMALL.with_columns(medv=(pl.col("medv") > 22) * 3 + 2)
    result = bh.compare("medv ~ .", data, folds=3)
    assert "only two values (2 and 5), so it is classified" in str(result)
    assert set(result.best.predict(data, type="class")) == {2, 5}
    data = data.with_columns(pl.col("medv") // 5)
    specs = {"glm": bh.GLM("medv ~ .", family="binomial"), "tree": bh.Tree("medv ~ .")}
    assert bh.compare(specs, data).metric == "log_loss"


def test_copies_and_constants_are_left_out_unless_named():
    data = SMALL.with_columns(
        euros=pl.col("medv") * 0.9, same=pl.lit("a"), empty=None, row_id=pl.int_range(102)
    )
    result = bh.compare("medv ~ .^2", data, folds=2)
    assert list(result.suspects) == ["euros", "same", "empty", "row_id"]
    assert result.best.blueprint.term_labels == ("rm", "lstat", "rm:lstat")
    with pytest.warns(bh.BetahatWarning, match="'euros' looks like a copy"):
        assert bh.compare("medv ~ euros", data, folds=2).table["rmse"][0] < 1e-9
    with pytest.warns(bh.BetahatWarning, match="'euros' looks like a copy"):
        bh.compare({"lm": bh.LM("medv ~ euros")}, data)


def suspects(response, data):
    frame = bh.Null(f"{response} ~ 1").prepare(as_table(data))
    found = screen([name for name in data.columns if name != response], frame)
    return {name: suspect.certain for name, suspect in found.items()}


def test_what_is_and_is_not_suspect():
    logs = SMALL.with_columns(
        log=pl.col("medv").log(), year=pl.int_range(102) + 1900, n=pl.int_range(102)
    )
    assert suspects("medv", logs) == {"log": False, "n": False}
    ill = pl.col("class") == "malignant"
    slips = pl.int_range(699) % 300 == 0
    copies = BIOPSY.drop("ID").with_columns(
        flag=ill, code=ill * 2 + 2, days=ill * 20 + pl.col("V1"), noted=ill ^ slips
    )
    assert suspects("class", copies) == {"flag": True, "code": True, "days": False, "noted": False}
    for name, response in [("diamonds", "price"), ("iris", "Species"), ("gapminder", "lifeExp")]:
        assert suspects(response, bh.dataset(name)) == {}


@pytest.mark.filterwarnings("ignore:Some classes")
@pytest.mark.parametrize("y", [[1.0, 3, 2, 5, 4, 7], list("aabbab"), list("abcabc")])
def test_tiny_tables(y):
    result = bh.compare("y ~ .", {"x": [1, 2, 4, 3, 7, 5], "g": list("uvuvvu"), "y": y}, folds=3)
    assert len(result.validations) >= 7
    assert set(result.skipped) | set(result.validations) >= SHARED
    assert len(result.best.predict()) == 6


def test_models_that_cannot_take_an_offset_stay_out():
    result = bh.compare("medv ~ rm + offset(-lstat)", SMALL, folds=2)
    assert "lm" in result.validations
    assert "tree" not in result.validations
    assert all("offset" in reason for reason in result.skipped.values())


@dataclass(frozen=True, kw_only=True, repr=False)
class Slow(bh.KNN):
    def estimated_seconds(self, frame):
        return 1e4


def test_a_failure_or_a_slow_model_stops_no_other():
    specs = {"slow": Slow("medv ~ ."), "k": bh.KNN("medv ~ .", k=100), "typo": bh.LM("medv ~ room")}
    with pytest.warns(bh.BetahatWarning, match="was skipped"):
        result = bh.compare(specs | {"lm": bh.LM("medv ~ .")}, SMALL, budget=60)
    assert list(result.validations) == ["lm"]
    assert "would take about" in result.skipped["slow"]
    assert "k is 100" in result.skipped["k"]
    assert "no column 'room'" in str(result)


def test_a_spent_budget_leaves_the_baseline():
    result = bh.compare("medv ~ .", SMALL, budget=1e-6)
    assert list(result.validations) == ["null"]
    assert set(result.skipped) >= SHARED - {"null", "stack"}


def test_threads_do_not_matter():
    before, tables = thread_count(), []
    try:
        for threads in (1, 3):
            bh.set_threads(threads)
            tables.append(bh.compare("medv ~ .", SMALL, folds=2).table.drop("seconds"))
    finally:
        bh.set_threads(before)
    assert tables[0].equals(tables[1])


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ("medv ~ .", {"folds": 200}, "200 folds"),
        ("medv ~ .", {"metric": "auc"}, "is for classes"),
        ("medv ~ .", {"budget": 0}, "budget"),
        ("medv ~ room", {}, "no column 'room'"),
        ("medv > 0 ~ .", {}, "only one class"),
        ("I(0 * medv) ~ .", {}, "constant"),
        ("~ rm", {}, "needs a response"),
        ([bh.LM("medv ~ .")], {}, "a dict from names to specs"),
        ({"a": bh.LM("medv ~ room")}, {}, "no column 'room'"),
        ({"a": bh.LM("medv ~ rm"), "b": bh.LM("lstat ~ rm")}, {}, "different things"),
    ],
)
def test_bad_input(models, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.compare(models, SMALL, **options)


def test_fewer_groups_than_the_inner_folds_want():
    data = SMALL.with_columns(site=np.arange(102) % 3)
    spec = bh.Tuned(bh.KNN("medv ~ ."), {"k": [3, 9]})
    assert bh.compare({"knn": spec}, data, folds=3, groups="site").best.nobs == 102
    assert not bh.compare("medv ~ .", data, folds=3, groups="site").skipped


@pytest.mark.filterwarnings("ignore:Check these predictors")
def test_a_stray_word_does_not_pass_for_an_identifier():
    data = SMALL.with_columns(SMALL["rm"].cast(pl.String).scatter(4, "six"))
    result = bh.compare("medv ~ .", data, folds=2)
    assert "'rm' is taken as numbers, and as missing where it has 'six'" in result.notes[0]
    gap = bh.compare("medv ~ .", SMALL.with_columns(SMALL["rm"].clone().scatter(4, None)), folds=2)
    lm, expected = (one.validations["lm"].measure("rmse").value for one in (result, gap))
    assert lm == pytest.approx(expected) and not result.skipped
    assert np.isfinite(result.best.predict(data.with_columns(rm=pl.lit("seven")))).all()
    with pytest.raises(bh.DataError, match="'rm' should hold numbers"):
        bh.compare("medv ~ rm", data)
    # Numbers in another spelling must not be lost with the word.
    with pytest.raises(bh.DataError, match="'rm' should hold numbers"):
        bh.compare("medv ~ .", data.with_columns(data["rm"].clone().scatter(5, "6,5")))


def test_ambiguous_dates_are_left_out_of_the_dot():
    data = SMALL.with_columns(sold=pl.Series([f"6/{13 + at % 9}/14" for at in range(102)]))
    result = bh.compare("medv ~ .", data, folds=2)
    assert "century=" in result.suspects["sold"] and "sold" not in result.best.blueprint.columns


def test_a_model_below_a_beaten_null_model_is_not_tied():
    result = bh.compare("Type ~ Price + Weight + Origin + Luggage.room", CARS, folds=5)
    losses = dict(result.table.select("model", "log_loss").rows())
    assert losses["multinom"] > losses["null"]
    assert {"null", "multinom"}.isdisjoint(result.tied)


def test_wild_losses_do_not_tie_a_model_with_the_best():
    data = SMALL.with_columns(SMALL["rm"].clone().scatter(0, 1e3))
    specs = {"tree": bh.Tree("medv ~ ."), "mean": bh.Null("medv ~ ."), "lm": bh.LM("medv ~ rm")}
    result = bh.compare(specs, data, folds=5)
    assert result.table["model"].to_list() == ["tree", "mean", "lm"]
    assert result.table["difference"][2] < 2.5 * result.table["difference_se"][2]
    assert result.tied == []


def test_repeated_subjects_and_copied_rows_are_named():
    stream = np.random.default_rng(0)
    once = pl.DataFrame({"patient_id": range(30), **{n: stream.normal(size=30) for n in "xy"}})
    data, specs = pl.concat([once] * 3), {"lm": bh.LM("y ~ x")}
    assert "give groups='patient_id'" in str(bh.compare(specs, data))
    assert bh.compare(specs, data).best.augment().columns[:4] == [*data.columns, "fitted"]
    parted = bh.cv(specs["lm"], data.with_columns(f=np.arange(90) // 30), folds="f")
    assert "60 of 90 rows are copies of others, which flatters" in str(parted)
    assert not bh.compare(specs, data, groups="patient_id").notes
    assert not bh.compare(specs, once).notes


def test_a_panel_with_groups_and_time_skips_no_model():
    stream = np.random.default_rng(0)
    data = pl.DataFrame({"id": np.repeat(range(80), 4), "t": np.tile(range(4), 80)})
    data = data.with_columns(x=stream.normal(size=320), y=stream.choice(["a", "b"], 320))
    result = bh.compare("y ~ x", data, folds=3, groups="id", time="t")
    assert not result.skipped
    assert "(80 of them scored)" in str(result)
    assert len(result.best.predict({"x": [0.0, 1.0]})) == 2


def test_a_short_series_skips_no_model():
    data = SMALL[:80].with_columns(
        day=pl.int_range(80), odd_id=pl.Series([()] * 80, dtype=pl.Object)
    )
    assert not bh.compare("medv ~ rm + lstat", data, time="day").skipped


def test_row_names_that_r_wrote_are_left_out():
    sorted_by_class = bh.dataset("iris").with_row_index("X", 1)
    assert suspects("Species", sorted_by_class) == {"X": True}
    assert suspects("Species", sorted_by_class.select("X", "Species")) == {"X": False}


def test_a_trait_of_one_class_in_three_is_no_copy():
    iris = bh.dataset("iris").with_columns(small=(pl.col("Species") == "setosa") * 1.0)
    assert suspects("Species", iris) == {}


def test_a_model_below_a_clear_loser_is_never_advised():
    stream = np.random.default_rng(0)
    x, noise, wild = stream.normal(size=(3, 200))
    # One wild row blunts the paired test of the linear model.
    rows = {"x": x, "wild": np.append(x[:-1] + wild[:-1] / 20, 40), "y": x + noise / 2}
    specs = {k: bh.KNN("y ~ x", k=k) for k in (15, 1)} | {"lm": bh.LM("y ~ wild")}
    result = bh.compare(specs, rows)
    assert result.table["model"].to_list() == ["15", "1", "lm"]
    assert (result.tied, result.simplest) == (["lm"], "15")
