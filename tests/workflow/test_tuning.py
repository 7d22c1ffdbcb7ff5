import sys

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh
from betahat.workflow.tuning import trials

BOSTON, BIOPSY = bh.dataset("Boston"), bh.dataset("biopsy").drop("ID")
KNN = bh.KNN("medv ~ lstat + rm + nox")


@pytest.mark.parametrize(
    ("spec", "grid"),
    [
        (KNN, {"k": [1, 4, 20], "scale": [True, False]}),
        (bh.Tree("medv ~ ."), {"cp": [0.1, 0.01, 0.001]}),
        (bh.Boost("medv ~ ."), {"rounds": [3, 10]}),
        (bh.Glmnet("medv ~ ."), {"lambdas": [1.0, 0.1], "alpha": [0.5, 1]}),
        (bh.LM("medv ~ ."), {"formula": ["medv ~ lstat", "log(medv) ~ .", "medv ~ poly(rm, 2)"]}),
        (bh.Pipeline(bh.PCA(), KNN), {"components": [1, 2], "k": [3, 9]}),
    ],
)
def test_each_score_is_that_of_cv_on_the_same_folds(spec, grid):
    fit = bh.Tuned(spec, grid, folds=3, seed=4).fit(BOSTON)
    runs = [bh.cv(spec.with_options(**setting), BOSTON, 3, seed=4) for setting in fit.settings]
    assert_close(fit.results["rmse"], [run.scores["rmse"] for run in runs], rtol=1e-6)
    assert_close(fit.results["std_error"], [run.std_errors["rmse"] for run in runs], rtol=1e-5)
    assert fit.best_params == fit.settings[fit.results["rmse"].arg_min()]
    assert fit.best.spec == spec.with_options(**fit.best_params)
    np.testing.assert_array_equal(fit.predict(BOSTON), fit.best.spec.fit(BOSTON).predict())


def test_one_fit_serves_a_whole_path(monkeypatch):
    fits, fit_frame = [], bh.KNN.fit_frame
    monkeypatch.setattr(bh.KNN, "fit_frame", lambda *both: fits.append(1) or fit_frame(*both))
    bh.Tuned(bh.Pipeline(bh.Scale(), KNN), {"k": range(1, 30)}, folds=4).fit(BOSTON)
    assert len(fits) == 4 + 1


def test_batches_change_nothing(monkeypatch):
    spec = bh.Tuned(KNN, {"scale": [True, False, True], "k": [5]})
    whole = spec.fit(BOSTON).results
    monkeypatch.setattr(trials, "_BATCH_VALUES", 1)
    assert spec.fit(BOSTON).results.equals(whole)


@pytest.mark.parametrize("metric", ["auc", "accuracy", "error", "brier", None])
def test_each_metric_is_taken_in_its_own_direction(metric):
    formulas = ["class ~ V9", "class ~ V1 + V2"]
    fit = bh.Tuned(bh.KNN("class ~ ."), {"formula": formulas}, metric=metric).fit(BIOPSY)
    assert fit.best_params == {"formula": "class ~ V1 + V2"}
    assert fit.metric == (metric or "error")


def test_one_standard_error_rule():
    ks = list(range(1, 60, 3))
    fit = bh.Tuned(KNN, {"k": ks}, rule="1se").fit(BOSTON)
    best = fit.results.sort("rmse").row(0, named=True)
    near = fit.results.filter(pl.col("rmse") <= best["rmse"] + best["std_error"])
    assert fit.best_params["k"] == near["k"].max() > best["k"]
    formulas = [f"medv ~ poly(lstat, {degree})" for degree in range(1, 8)]
    fit = bh.Tuned(bh.LM("medv ~ ."), {"formula": formulas}, rule="1se").fit(BOSTON)
    assert 0 < formulas.index(fit.best_params["formula"]) < fit.results["rmse"].arg_min()


def test_formulas_are_scored_on_the_same_rows():
    spec = bh.GLM("class ~ V1", family="binomial")
    tuned = bh.Tuned(spec, {"formula": ["class ~ V1", "class ~ V1 + V6"]})
    expected = bh.cv(spec, BIOPSY.drop_nulls(), 5).scores["log_loss"]
    assert_close(tuned.fit(BIOPSY).scores[0], expected)
    assert "16 rows dropped" in str(bh.cv(tuned, BIOPSY, 3))


@pytest.mark.parametrize("model", [bh.KNN, bh.SVM, bh.Glmnet, bh.Tree])
def test_default_search_space(model):
    fit = bh.Tuned(model("medv ~ lstat + rm"), folds=2).fit(BOSTON[:200])
    assert fit.results.height > 3
    assert fit.results["failure"].is_null().all()


@pytest.mark.parametrize("search", ["random", "bayes"])
def test_searches_are_seeded_and_find_the_valley(search):
    grid = {"k": bh.Between(1, 200, log=True), "scale": [True, False]}
    spec = bh.Tuned(KNN, grid, search=search, trials=14, folds=3)
    fit = spec.fit(BOSTON)
    assert fit.results.select("k", "scale").n_unique() == fit.results.height == 14
    assert fit.best_params["scale"]
    assert 2 <= fit.best_params["k"] <= 20
    assert spec.fit(BOSTON).results.equals(fit.results)
    assert spec.with_options(seed=1).fit(BOSTON).settings != fit.settings


def test_a_failing_setting_is_reported_and_the_search_goes_on():
    with pytest.warns(bh.BetahatWarning, match="2 of 4 settings failed"):
        fit = bh.Tuned(KNN, {"k": [9999, 5, 0, 50]}).fit(BOSTON)
    assert fit.best_params == {"k": 5}
    assert fit.results["rmse"].is_null().to_list() == [True, False, True, False]
    assert "Failed with k=9999" in str(fit)
    with pytest.warns(bh.BetahatWarning, match="no column 'nope'"):
        fit = bh.Tuned(KNN, {"formula": ["medv ~ nope", "medv ~ rm"]}).fit(BOSTON)
    assert fit.best_params == {"formula": "medv ~ rm"}
    with pytest.raises(bh.DataError, match=r"Every setting failed.*k=9999"):
        bh.Tuned(KNN, {"k": [9999]}).fit(BOSTON)


def test_nested_validation_shows_each_choice():
    spec = bh.Tuned(KNN, {"k": [2, 3, 5, 8]})
    result = bh.cv(spec, BOSTON, folds=4)
    for fold, k in result.chosen.rows():
        fit = spec.fit(BOSTON.filter(result.folds != fold))
        assert fit.best_params == {"k": k}
        held = result.folds == fold
        assert_close(result.predictions[held], fit.predict(BOSTON.filter(held)))
    assert "Chosen inside the folds" in str(result)


@pytest.mark.filterwarnings("ignore:Some classes")
def test_a_class_too_rare_for_the_inner_folds_does_not_stop_the_outer():
    data = {"x": range(30), "y": ["a"] * 28 + ["b"] * 2}
    assert "untried" in str(bh.cv(bh.Tuned(bh.KNN("y ~ x"), {"k": [1, 3]}), data, folds=2))


def test_holdout_and_a_fold_column():
    fit = bh.Tuned(KNN, {"k": [5, 50]}, holdout=0.25).fit(BOSTON)
    train, test = bh.split(BOSTON, 0.25)
    assert_close(
        fit.scores[0], np.sqrt(((test["medv"] - KNN.fit(train).predict(test)) ** 2).mean())
    )
    assert np.isfinite(fit.std_errors).all()
    data = BOSTON.select("medv", "rm", part=np.arange(506) % 2)
    assert bh.Tuned(bh.KNN("medv ~ ."), {"k": [5]}, folds="part").fit(data).blueprint.columns == (
        "rm",
    )


def test_saved_with_ranges_and_arrays(tmp_path):
    grid = {
        "alpha": bh.Between(0.1, 1.0),
        "lambdas": np.array([0.5, 0.1]),
        "penalty_factor": [[1, 2]],
    }
    fit = bh.Tuned(bh.Glmnet("medv ~ rm + lstat"), grid, folds=2).fit(BOSTON)
    fit.save(tmp_path / "model.bh")
    loaded = bh.load(tmp_path / "model.bh")
    assert loaded.spec == fit.spec == eval(repr(fit.spec), {n: getattr(bh, n) for n in bh.__all__})
    assert loaded.results.equals(fit.results)
    assert fit.results.height == 10


def test_options_of_the_model_are_passed_on():
    fit = bh.Tuned(bh.LM("medv ~ ."), {"formula": ["medv ~ rm", "medv ~ lstat"]}).fit(BOSTON)
    assert fit.predict(BOSTON[:2], interval="prediction").columns == ["fit", "lower", "upper"]
    assert "conf_low" in fit.tidy(conf_int=True).columns
    assert bh.Tuned(KNN, {"k": [3]}).fit(BOSTON).update(". ~ . - nox").blueprint.columns == (
        "lstat",
        "rm",
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bh.Tuned(bh.SVM("y ~ x"), {"costs": [1]}), "Did you mean 'cost'"),
        (lambda: bh.Tuned(KNN, {"k": []}), "no values for 'k'"),
        (lambda: bh.Tuned(KNN, {"k": 5}), "list"),
        (lambda: bh.Tuned(KNN, metric="RMSE"), "Did you mean 'rmse'"),
        (lambda: bh.Tuned(KNN, search="genetic"), "'grid', 'random', 'bayes'"),
        (lambda: bh.Tuned("medv ~ ."), "must be a Spec"),
        (lambda: bh.Between(0, 1, log=True), "above zero"),
        (lambda: bh.cv(bh.Tuned(KNN, metric="auc"), BOSTON), "is for classes"),
        (lambda: bh.Tuned(bh.KNN("class ~ ."), metric="mae").fit(BIOPSY), "is for numbers"),
        (lambda: bh.Tuned(bh.Perceptron("class ~ ."), metric="auc").fit(BIOPSY), "probabilities"),
        (lambda: bh.Tuned(KNN, folds=600).fit(BOSTON), "600 folds"),
        (lambda: bh.Tuned(bh.LM("medv ~ .")).fit(BOSTON), "Give a grid"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call()


def test_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(bh.BetahatError, match=r"\.\[bayes\]"):
        bh.cv(bh.Tuned(KNN, search="bayes"), BOSTON)


def test_an_svm_is_tuned_on_its_decisions():
    spec = bh.SVM("class ~ .")
    fit = bh.Tuned(spec, {"cost": [0.01, 1]}).fit(BIOPSY)
    assert_close(fit.results["error"][1], bh.cv(spec, BIOPSY, 5).scores["error"])


def test_a_grid_is_extended_past_its_edge():
    stream = np.random.default_rng(0)
    noise = {"x": stream.normal(size=100), "y": stream.normal(size=100)}
    search = bh.Tuned(bh.KNN("y ~ x"), {"k": [1, 3]})
    assert search.fit(noise).results["k"].to_list() == [1, 3]
    # The next, 81, is more than a fold has, and is dropped without a word.
    assert search.with_options(extend=True).fit(noise).results["k"].to_list() == [1, 3, 9, 27]
