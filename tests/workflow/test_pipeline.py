import tracemalloc

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

BOSTON, CARS = bh.dataset("Boston"), bh.dataset("Cars93")
TRAIN, TEST = bh.split(BOSTON)


def with_gaps(data, column, every=4):
    return data.with_columns(pl.when(pl.int_range(data.height) % every > 0).then(column))


def test_impute_fills_new_rows_with_the_training_mean():
    train, test = with_gaps(TRAIN, "rm"), with_gaps(with_gaps(TEST, "rm"), "lstat", 3)
    spec = bh.LM("medv ~ log(rm) + lstat")
    fill = [pl.col(name).fill_null(train[name].mean()) for name in ("rm", "lstat")]
    expected = spec.fit(train.with_columns(fill)).predict(test.with_columns(fill))
    fit = bh.Pipeline(bh.Impute(), spec).fit(train)
    assert_close(fit.predict(test.drop("medv")), expected)
    assert fit.transform(test)["rm"].null_count() == 0
    assert fit.augment()["rm"].equals(train["rm"])


@pytest.mark.parametrize("formula", ["medv ~ rm + lstat", "I(medv - lstat) ~ rm + nox + lstat"])
def test_imputation_never_sees_the_response(formula):
    data = with_gaps(BOSTON[:150], "rm")
    spec = bh.Pipeline(bh.Impute("forest", trees=10), bh.LM(formula))
    first, second = (spec.fit(d) for d in (data, data.with_columns(pl.col("medv").reverse())))
    assert first.transform()["rm"].equals(second.transform()["rm"])
    assert first.transform()["rm"].n_unique() > data["rm"].n_unique() + 5


def test_terms_about_gaps_survive_imputation():
    data = with_gaps(BOSTON, "rm")
    asked = bh.Pipeline(bh.Impute(), bh.LM("medv ~ rm + is.na(rm)")).fit(data)
    marked = bh.Pipeline(bh.Impute(indicators=True), bh.LM("medv ~ rm")).fit(data)
    assert "rm_missingTRUE" in marked.model.coef
    assert_close(list(asked.model.coef.values()), list(marked.model.coef.values()))
    assert_close(asked.predict(data), marked.predict(data))


@pytest.mark.parametrize("dtype", [pl.Float64, pl.String])
def test_a_column_without_values_is_left_out_and_named(dtype):
    data = BOSTON.select("medv", "rm", empty=pl.lit(None, dtype))
    with pytest.warns(bh.BetahatWarning, match="empty"):
        fit = bh.Pipeline(bh.Impute(), bh.LM("medv ~ .")).fit(data)
    assert fit.model.coef == bh.lm("medv ~ rm", data).coef


@pytest.mark.parametrize(
    "formula",
    [
        "Price ~ Horsepower + log(Horsepower) * Origin",
        "Price ~ poly(Weight, 2) * Origin + Width + cut(Width, 2)",
        "I(Price / Weight) ~ Weight + Length + offset(Length / 1e5)",
    ],
)
def test_scaling_does_not_change_least_squares(formula):
    fit = bh.Pipeline(bh.Scale(), bh.LM(formula)).fit(CARS[:80])
    assert_close(fit.predict(CARS[80:]), bh.lm(formula, CARS[:80]).predict(CARS[80:]))


def test_scale_gives_coefficients_per_standard_deviation():
    fit = bh.Pipeline(bh.Scale(), bh.LM("medv ~ rm + log(lstat)")).fit(BOSTON)
    expected = bh.lm("medv ~ scale(rm) + scale(log(lstat))", BOSTON).coef
    assert_close(list(fit.model.coef.values()), list(expected.values()))


def test_principal_component_regression():
    axes = bh.pca(TRAIN.drop("medv"), components=3)
    ones = [np.column_stack([np.ones(d.height), axes.transform(d)]) for d in (TRAIN, TEST)]
    expected = ones[1] @ np.linalg.lstsq(ones[0], TRAIN["medv"].to_numpy())[0]
    fit = bh.Pipeline(bh.PCA(components=3), bh.LM("medv ~ .")).fit(TRAIN)
    assert list(fit.model.coef) == ["(Intercept)", "PC1", "PC2", "PC3"]
    assert_close(fit.predict(TEST), expected)
    share = bh.Pipeline(bh.PCA(components=0.6), bh.LM("medv ~ .")).fit(TRAIN)
    assert share.steps[0].pca.components == 3


def test_all_components_keep_the_model_with_its_factors_and_weights():
    spec = bh.LM("Price ~ Horsepower * Weight + Luggage.room + Origin", weights="Passengers")
    fit = bh.Pipeline(bh.PCA(), spec).fit(CARS)
    assert_close(fit.predict(CARS), spec.fit(CARS).predict())
    assert "Luggage.room (11)" in str(fit)


@pytest.mark.parametrize("selector", [bh.CVGlmnet, bh.Step, bh.Forward])
def test_select_keeps_what_the_selector_keeps(selector):
    fit = bh.Pipeline(bh.Select(selector("medv ~ .")), bh.KNN("medv ~ . - rad")).fit(BOSTON)
    kept = selector("medv ~ . - rad").fit(BOSTON).selected_terms
    assert fit.model.blueprint.term_labels == kept
    assert 0 < len(kept) < 12


@pytest.mark.parametrize("model", [bh.LM, bh.KNN, bh.Forest])
def test_nothing_selected_predicts_the_mean(model):
    spec = bh.Pipeline(bh.Select(bh.Glmnet("medv ~ .", lambdas=[1e3])), model("medv ~ ."))
    with pytest.warns(bh.BetahatWarning, match="kept no predictor"):
        assert_close(spec.fit(BOSTON).predict(TEST), [BOSTON["medv"].mean()] * TEST.height)


def test_all_steps_in_one_file(tmp_path):
    steps = bh.Impute(), bh.Scale(), bh.PCA(components=8), bh.Select(bh.CVGlmnet("medv ~ ."))
    fit = bh.Pipeline(*steps, bh.Tuned(bh.SVM("medv ~ ."), {"cost": [1, 4]})).fit(TRAIN)
    fit.save(tmp_path / "model.bh")
    new = with_gaps(TEST, "rm").drop("medv")
    np.testing.assert_array_equal(bh.load(tmp_path / "model.bh").predict(new), fit.predict(new))
    assert np.isfinite(fit.predict(new)).all()
    assert eval(repr(fit.spec), {name: getattr(bh, name) for name in bh.__all__}) == fit.spec


def test_options_reach_the_steps():
    spec = bh.Pipeline(bh.PCA(), bh.Select(bh.CVGlmnet("y ~ .")), bh.KNN("y ~ ."))
    changed = spec.with_options(components=2, scale=False, alpha=0.5, **{"select.rule": "min"})
    selector = bh.CVGlmnet("y ~ .", alpha=0.5, rule="min")
    assert changed == bh.Pipeline(bh.PCA(2), bh.Select(selector), bh.KNN("y ~ .", scale=False))
    assert spec.with_options(**{"pca.scale": False}).steps[0] == bh.PCA(scale=False)
    tuned = bh.Tuned(bh.Pipeline(bh.PCA(), bh.LM("medv ~ ."))).fit(BOSTON)
    assert tuned.best_params["pca.components"] >= 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bh.Pipeline(), "steps and then one spec"),
        (lambda: bh.Pipeline(bh.LM("y ~ x"), bh.Scale()), "steps and then one spec"),
        (lambda: bh.Pipeline(bh.Scale, bh.LM("y ~ x")), "steps and then one spec"),
        (lambda: bh.Pipeline(spec=bh.LM("y ~ x")), "by position"),
        (lambda: bh.Impute("median"), "'forest', 'mean'"),
        (lambda: bh.PCA(components=0), "components"),
        (lambda: bh.Pipeline(bh.PCA(), bh.LM("Price ~ Type")).fit(CARS), "numeric predictors"),
        (
            lambda: bh.Pipeline(bh.Select(bh.LM("medv ~ .")), bh.LM("medv ~ .")).fit(BOSTON),
            "not LM",
        ),
        (lambda: bh.Pipeline(bh.Impute(), bh.LM("medv ~ room")).fit(BOSTON), "no column 'room'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call()


@pytest.mark.parametrize("method", ["mean", "forest"])
def test_numbers_read_as_levels_are_filled_with_a_level(method):
    spec = bh.Pipeline(bh.Impute(method, trees=5), bh.LM("medv ~ rm + factor(rad)"))
    fit = spec.fit(with_gaps(TRAIN, "rad"))
    assert fit.model.coef.keys() == spec.spec.fit(TRAIN).coef.keys()
    assert np.isfinite(fit.predict(TEST.with_columns(rad=None))).all()


def test_scale_passes_over_gaps_and_leaves_a_constant_alone():
    data = {"a": [1e9 + 1, None, 1e9 + 2, 1e9 + 6], "same": [0.1] * 4, "y": [1, 2, 3, 5]}
    scaled = (
        bh.Pipeline(bh.Scale(), bh.Null("y ~ .")).fit(data).transform(data | {"same": [1.1] * 4})
    )
    assert_close(scaled["a"].to_numpy(), np.array([-2, np.nan, -1, 3]) / 7**0.5)
    assert_close(scaled["same"], [1] * 4)


def test_a_column_of_folds_is_neither_filled_nor_scaled():
    stream = np.random.default_rng(0)
    a, b, y = stream.normal(size=(3, 60))
    data = {"a": np.where(a > 1, np.nan, a), "b": b, "y": y, "part": np.arange(60) % 3}
    fit = bh.Pipeline(bh.Impute(), bh.Scale(), bh.CVGlmnet("y ~ .", folds="part")).fit(data)
    assert np.isfinite(fit.predict({"a": [np.nan], "b": [0.0]})).all()


def test_steps_apply_to_each_formula_of_a_grid(tmp_path):
    data = dict(zip("abcy", np.random.default_rng(0).normal(size=(4, 200)), strict=True))
    data["y"] = data["y"] / 10 + data["a"]
    tuned = bh.Tuned(bh.LM("y ~ b"), {"formula": ["y ~ a + b + c", "y ~ a"]})
    expected = bh.Pipeline(bh.Scale(), bh.PCA(components=1), bh.LM("y ~ a")).fit(data)
    fit = bh.Pipeline(bh.Scale(), bh.Pipeline(bh.PCA(components=1), tuned)).fit(data)
    assert fit.coef == pytest.approx(expected.coef)
    fit.save(tmp_path / "fit.bh")
    new = {"a": [0.5, 2.0]}
    assert bh.load(tmp_path / "fit.bh").predict(new) == pytest.approx(expected.predict(new))
    assert "principal component" in str(fit)


def test_imputing_keeps_long_codes_apart():
    codes = [*np.repeat(1_500_000_000_000_000_000 + np.arange(3), 5).tolist(), None]
    data = pl.DataFrame({"id": codes, "y": np.arange(16.0)})
    assert len(bh.Pipeline(bh.Impute(), bh.LM("y ~ factor(id)")).fit(data).coef) == 3


def test_cv_of_a_large_pipeline_holds_under_three_copies():
    stream = np.random.default_rng(0)
    x = np.where(stream.random((40, 60_000)) < 0.05, np.nan, stream.normal(size=(40, 60_000)))
    rows = pl.DataFrame({f"x{at}": line for at, line in enumerate(x)})
    rows = rows.with_columns(y=stream.normal(size=rows.height))
    spec = bh.Pipeline(bh.Impute(), bh.Scale(), bh.PCA(38), bh.LM("y ~ ."))
    bh.cv(spec, rows, folds=2)
    tracemalloc.start()
    try:
        bh.cv(spec, rows, folds=5)
        assert tracemalloc.get_traced_memory()[1] < 3 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "term", ["is.na(lstat)", "as.numeric(text)", "poly(age * is.na(lstat), 2)"]
)
def test_a_term_that_the_filling_rewrites_is_saved_explained_and_updated(term, tmp_path):
    rows = bh.dataset("Boston").with_columns(
        pl.when(pl.col("tax") < 600).then("lstat"),
        text=pl.when(pl.col("age") > 90).then(pl.lit("<5")).otherwise(pl.col("dis").cast(str)),
    )
    fit = bh.Pipeline(bh.Impute(), bh.LM(f"medv ~ rm * lstat + {term}")).fit(rows)
    fit.save(tmp_path / "model.bh")
    loaded = bh.load(tmp_path / "model.bh")
    np.testing.assert_allclose(bh.shap(loaded, rows).prediction, fit.predict(rows))
    assert loaded.importance(rows).equals(fit.importance(rows))
    assert fit.update(". ~ . + nox").blueprint.columns == (*fit.blueprint.columns, "nox")
