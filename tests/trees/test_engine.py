"""What a tree, a forest and boosting all promise."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh
from betahat.core import storage
from betahat.data.table import as_table
from betahat.runtime.threads import thread_count
from betahat.trees.depthwise import grower, growing
from betahat.trees.leafwise import shared_state

MODELS = {
    "tree": partial(bh.tree, cp=0, min_leaf=1),
    "forest": partial(bh.forest, trees=8, mtry="all"),
    "boost": partial(bh.boost, rounds=25, learning_rate=0.5, min_leaf=1, l2=0),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def mixed_table(rows, seed=0):
    stream = np.random.default_rng(seed)
    x, codes = stream.normal(size=(9, rows)), stream.integers(300, size=rows)
    y = x[0] * x[1] + codes % 2 + stream.normal(size=rows)
    x[stream.random(x.shape) < 0.1] = np.nan
    numbers = {f"x{j}": column for j, column in enumerate(x)}
    return pl.DataFrame({**numbers, "g": codes.astype(str), "h": (codes % 7).astype(str), "y": y})


@every_model
@pytest.mark.parametrize("like", [0.0, 1.0, 5.0])
def test_missing_values_go_where_they_fit(model, like):
    x = np.tile([1.0, 2, 3, 4, np.nan], 40)
    y = np.where(np.isnan(x), like, x > 2)
    assert_close(model("y ~ x", {"x": x, "y": y}).predict(), y, atol=1e-5)
    levels = [None if np.isnan(value) else f"l{value}" for value in x]
    assert_close(model("y ~ g", {"g": levels, "y": y}).predict(), y, atol=1e-5)


@every_model
@pytest.mark.parametrize("majority", [0, 1])
def test_values_missing_only_in_new_rows_go_with_most(model, majority):
    x = np.where(np.arange(200) < 160, majority, 1 - majority)
    for column in (x, x.astype(str)):
        fit = model("y ~ x", {"x": column, "y": x * 1.0})
        assert fit.predict({"x": [None]})[0] == pytest.approx(majority, abs=1e-5)


@every_model
def test_a_level_predicts_alike_alone_and_among_others(model):
    table = pl.DataFrame({"g": ["ash", "elm", "oak"] * 30, "y": [1, 5, 20] * 30})
    assert model("y ~ g", table).predict(table[2])[0] == pytest.approx(20, abs=1e-4)


@every_model
def test_a_sharp_threshold_is_found_inside_a_bin(model):
    x, z = np.random.default_rng(0).random((2, 30_000))
    fit = model("y ~ .", {"x": x, "z": z, "y": 10.0 * (x > 0.31372)})
    assert_close(fit.predict({"x": [0.3134, 0.3140], "z": [0.5, 0.5]}), [0, 10], atol=0.01)


@every_model
def test_a_heavy_tail_keeps_its_detail(model):
    x = np.random.default_rng(0).lognormal(0, 2, 30_000)
    new = np.quantile(x, [0.99, 0.997, 0.999, 0.9995])
    assert_close(model("y ~ x", {"x": x, "y": x}).predict({"x": new}), new, rtol=0.15)


@every_model
def test_rows_predict_alike_one_by_one_and_in_bulk(model):
    table = mixed_table(3000)
    fit = model("y ~ .", table)
    one_by_one = [fit.predict(table[row])[0] for row in range(0, 3000, 100)]
    np.testing.assert_array_equal(fit.predict()[::100], one_by_one)


@pytest.mark.parametrize(
    "spec",
    [
        bh.Forest("y ~ .", trees=4),
        bh.Boost("y ~ .", rounds=6, early_stopping=3, subsample=0.7, colsample=0.7),
        bh.Boost("h ~ . - g", rounds=2),
        bh.Boost("y ~ .", rounds=3, family="quantile", symmetric=True),
    ],
)
def test_large_fits_are_the_same_on_any_number_of_threads(spec):
    table, before, fits = mixed_table(70_000), thread_count(), []
    try:
        for threads in (1, 2, 5):
            bh.set_threads(threads)
            fits.append(spec.fit(table))
    finally:
        bh.set_threads(before)
    for fit in fits[1:]:
        np.testing.assert_array_equal(fit.ensemble.values, fits[0].ensemble.values)
        assert fit.glance().equals(fits[0].glance())


@pytest.mark.parametrize("options", [{}, {"symmetric": True, "subsample": 0.7, "colsample": 0.6}])
def test_counting_leaves_again_grows_the_trees_that_kept_histograms_do(options, monkeypatch):
    table = mixed_table(22_000).drop("g")
    kept = bh.boost("y ~ .", table, rounds=3, leaves=255, **options)
    monkeypatch.setattr(shared_state, "_MOST_ENTRIES", 0)
    recounted = bh.boost("y ~ .", table, rounds=3, leaves=255, **options)
    np.testing.assert_array_equal(recounted.predict(), kept.predict())


def test_a_large_tree_pauses_for_interrupts(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(growing, "check_cancelled", interrupt)
    x = np.random.default_rng(0).integers(200, size=(41, grower.VALUES_PER_CALL // 300))
    with pytest.raises(KeyboardInterrupt):
        MODELS["tree"]("x0 ~ .", {f"x{j}": column for j, column in enumerate(x)})


@every_model
def test_importance_and_partial_dependence(model):
    x, z = np.random.default_rng(0).integers(1, 5, size=(2, 800))
    g = np.array(["a", "b"] * 400)
    fit = model("y ~ log(x) + z + g", {"x": x, "z": z, "g": g, "y": 2.0 * x + (g == "b")})
    for method in ("gain", "permutation"):
        assert list(fit.importance(method)["term"]) == ["log(x)", "g", "z"]
    by_x, by_g = fit.partial_dependence("x"), fit.partial_dependence("g")
    assert_close(by_x.to_numpy(), [[k, 2 * k + 0.5] for k in range(1, 5)], atol=1e-3)
    assert list(by_g["g"]) == ["a", "b"]
    assert np.diff(by_g["prediction"]) == pytest.approx(1, abs=1e-3)
    with pytest.raises(bh.DataError, match="does not use a column 'y'"):
        fit.partial_dependence("y")


@pytest.mark.parametrize(
    ("spec", "values"), [(bh.Tree("y ~ ."), [0.01, 0.002]), (bh.Boost("y ~ ."), [7, 2])]
)
def test_a_path_equals_separate_fits(spec, values):
    table = as_table(mixed_table(500).drop("g"))
    for value, (on_path, _) in zip(values, spec.predict_path(table, table, values), strict=True):
        assert_close(
            on_path, spec.with_options(**{spec.capabilities.path: value}).fit(table).predict()
        )


@pytest.mark.parametrize("model", [bh.tree, bh.forest, bh.boost])
@pytest.mark.filterwarnings("error")
def test_degenerate_input(model):
    table = pl.DataFrame({"x": np.arange(30.0), "y": np.arange(30.0), "w": 1.0, "none": np.nan})
    assert set(model("y ~ x", table.with_columns(y=0.1)).predict().round(12)) == {0.1}
    assert np.ptp(model("y ~ x + w + none", table).predict()) > 10
    # With no predictors a constant is what was asked for, so there is nothing to warn of.
    assert np.ptp(model("y ~ 1", table).predict()) == 0
    for formula, options in (("y ~ x", {"min_leaf": 16}), ("y ~ w", {})):
        with pytest.warns(bh.BetahatWarning, match="No split was made"):
            fit = model(formula, table, **options)
        assert np.ptp(fit.predict()) == 0
        assert str(fit.summary())
        assert not fit.importance("permutation")["importance"].to_numpy().any()
    with pytest.raises(bh.DataError, match="only one class"):
        model("y ~ x", table.with_columns(y=pl.lit("a")))
    with pytest.raises(bh.DataError, match="Change their units"):
        model("I(y * 1e-200) ~ x", table)
    for weight, message in ((0.0, "Every weight"), (-1.0, "not negative")):
        with pytest.raises(bh.DataError, match=message):
            model("y ~ x", table.with_columns(w=weight), weights="w")


@every_model
def test_rows_of_weight_zero_say_nothing(model):
    x = np.arange(200.0) % 2 + 1
    table = {"x": x, "y": np.where(np.arange(200) < 100, x, 1e6), "w": np.arange(200) // 100 ^ 1}
    assert_close(model("y ~ x", table, weights="w").predict(), x, atol=1e-5)


@every_model
@pytest.mark.parametrize("unit", [2.0**-80, 2.0**80])
def test_units_of_the_response(model, unit):
    table = mixed_table(300).drop("g")
    scaled = model("y ~ .", table.with_columns(pl.col("y") * unit))
    assert_close(scaled.predict() / unit, model("y ~ .", table).predict())


def test_importance_on_rows_that_come_sorted():
    x = np.linspace(0, 1, 20_000)
    fit = MODELS["boost"]("y ~ x", {"x": x, "y": x})
    assert fit.importance("permutation")["importance"][0] == pytest.approx(1 / 6, rel=0.03)


@every_model
@pytest.mark.parametrize(
    "damage",
    [
        lambda trees: {"shares": np.zeros((5, 0))},
        lambda trees: {"children": np.where(trees.children == 3, 1, trees.children)},
        lambda trees: {"children": np.where(trees.children == 1, 10**6, trees.children)},
        lambda trees: {"codes": trees.codes + 400},
        lambda trees: {"codes": trees.codes ^ 1},
        lambda trees: {"subsets": trees.subsets[:-1]},
        lambda trees: {"values": np.where(trees.codes & 1, -1.0, trees.values)},
    ],
)
def test_trees_that_would_lead_out_of_bounds_do_not_load(model, damage, tmp_path, monkeypatch):
    table = {"x": np.arange(60) % 2, "g": list("abc") * 20, "y": np.arange(60.0) % 6}
    fit = model("y ~ .", table)
    damaged = replace(fit.ensemble, **damage(fit.ensemble))
    with pytest.raises(bh.ModelFileError, match="would not open"):
        replace(fit, ensemble=damaged).save(tmp_path / "damaged.bh")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "_decode", lambda *_: None)
        replace(fit, ensemble=damaged).save(tmp_path / "damaged.bh")
    with pytest.raises(bh.ModelFileError, match="inconsistent"):
        bh.load(tmp_path / "damaged.bh")


@every_model
@pytest.mark.parametrize("response", ["y", "I(y > 0)", "h"])
@pytest.mark.parametrize(
    ("terms", "column", "values"),
    [
        ("x0 + x1 + g", "x0", [*np.linspace(2, -2, 70), None, 0.3]),
        ("x0 + x1 + g", "g", ["7", None, "2", "1", "7"]),
        ("poly(z, 2) + cut(z, 3) + x1", "z", [0.2, 0.9, 0.5]),
        ("I(x0 * x1) + x0", "x0", [-1, 1]),
    ],
)
def test_partial_dependence_is_the_mean_prediction(model, response, terms, column, values):
    table = mixed_table(1200).with_columns(z=np.arange(1200) / 1200, w=1 + np.arange(1200) % 3)
    fit = model(f"{response} ~ {terms}", table, weights="w")
    found = fit.partial_dependence(column, values=values).drop(column).to_numpy()
    for value, means in zip(values, found, strict=True):
        changed = table.with_columns(pl.lit(value, table[column].dtype).alias(column))
        said = fit.predict(changed, type="prob" if response == "h" else "response")
        assert_close(means, np.average(said, axis=0, weights=table["w"]), atol=1e-12)


@every_model
@pytest.mark.parametrize("terms", ["h + x0", "h + I(x0 * (h == '1'))"])
def test_partial_dependence_refuses_an_unknown_level(model, terms):
    with pytest.raises(bh.DataError, match="level 'nine'"):
        model(f"y ~ {terms}", mixed_table(100)).partial_dependence("h", values=["1", "nine"])


@every_model
def test_a_factor_of_one_level_is_passed_over(model):
    table = mixed_table(200).drop("g")
    with_it = model("y ~ .", table.with_columns(same=pl.lit("a")))
    np.testing.assert_array_equal(with_it.predict(), model("y ~ .", table).predict())


@pytest.mark.parametrize("model", [bh.tree, bh.forest, bh.boost])
def test_too_many_classes_are_refused_before_memory_is_taken(model):
    codes = np.arange(90_000) % 30_000
    with pytest.raises(bh.DataError, match="dense array"):
        model("y ~ x", {"x": codes, "y": codes.astype(str)})
