"""Factors with many levels, and levels that training never saw."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

MODELS = {
    "tree": partial(bh.tree, cp="cv", folds=5, level_means=True),
    "forest": partial(bh.forest, trees=60),
    "boost": partial(bh.boost, learning_rate=0.2),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
pytestmark = pytest.mark.filterwarnings("ignore:Levels that the model")


def table_of(rows, levels, spread=0.0, slope=1.0):
    """`effect` is the level's true one, with this standard deviation."""
    stream = np.random.default_rng(levels)
    x, z, noise = stream.normal(size=(3, rows))
    codes = stream.integers(levels, size=rows)
    effect = stream.normal(0, spread, levels)[codes]
    y = slope * x + np.sin(2 * z) + effect + 0.7 * noise
    return pl.DataFrame({"x": x, "z": z, "g": codes.astype(str), "effect": effect, "y": y})


def loss(fit, table):
    if fit.classes is None:
        return np.mean(np.square(fit.predict(table) - table["y"].to_numpy()))
    truth = table["y"].to_numpy()[:, None] == np.array(fit.classes)
    return np.mean(np.square(fit.predict(table, "prob").to_numpy() - truth))


@every_model
@pytest.mark.parametrize("levels", [2, 12, 40, 2000])
@pytest.mark.parametrize(
    "response", [pl.col("y"), pl.col("y") > 0, pl.col("y").clip(-1, 1).round().cast(str)]
)
def test_levels_of_noise_cost_nothing(model, levels, response):
    table = table_of(6000, levels).with_columns(response)
    with_it, without = (model(f, table[:2000]) for f in ("y ~ x + z + g", "y ~ x + z"))
    assert loss(with_it, table[2000:]) < 1.03 * loss(without, table[2000:])


@every_model
@pytest.mark.parametrize("levels", [2, 3, 5, 8, 30, 400, 1704])
def test_levels_of_noise_cost_a_real_table_nothing(model, levels):
    table = bh.dataset("gapminder")
    stream = np.random.default_rng(levels)
    codes = stream.integers(levels, size=len(table))
    table = table.select(pl.exclude("lifeExp"), y="lifeExp", noise=codes.astype(str))
    table = table[stream.permutation(len(table))]
    columns = "y ~ continent + year + pop + gdpPercap"
    with_it, without = (model(f, table[:1100]) for f in (f"{columns} + noise", columns))
    assert loss(with_it, table[1100:]) < 1.03 * loss(without, table[1100:])


def test_few_levels_of_noise_seldom_pass_for_signal():
    table, kept = table_of(600, 1), 0
    for seed in range(60):
        g = np.random.default_rng(seed).integers(2 + seed % 7, size=600).astype(str)
        kept += not bh.forest("y ~ x + z + g", table.with_columns(g=g), trees=1).level_means
    assert kept <= 2


SIGNALS = {
    "with a number": lambda a, b, c, x, z: a * x,
    "with a curve": lambda a, b, c, x, z: a * np.cos(2 * x),
    "with two numbers": lambda a, b, c, x, z: 2 * a * np.sign(x * z),
    "with a factor": lambda a, b, c, x, z: a * b,
    "with two factors": lambda a, b, c, x, z: a * b * c,
    "in the spread": lambda a, b, c, x, z: (a + 1) * np.sin(1e4 * x),
}


@every_model
@pytest.mark.parametrize("signal", SIGNALS)
def test_a_factor_without_a_mean_effect_is_told_from_noise(model, signal):
    stream = np.random.default_rng(1)
    (a, b, c, d), (x, z, e) = stream.choice([-1, 1], (4, 2000)), stream.normal(size=(3, 2000))
    table = pl.DataFrame({"a": a, "b": b, "c": c, "d": d}).cast(pl.String)
    fit = model("y ~ .", table.with_columns(x=x, z=z, y=x + SIGNALS[signal](a, b, c, x, z) + e / 3))
    left_out = {"abcd"[means.position] for means in fit.level_means}
    assert "d" in left_out
    assert not left_out & set({"with a factor": "ab", "with two factors": "abc"}.get(signal, "a"))


def test_a_factor_that_goes_with_another_column_is_kept():
    table = table_of(1000, 2).with_columns(g=pl.col("x") * 2 + pl.col("g").cast(int) > 0)
    assert bh.forest("y ~ x + z + g", table, trees=5).level_means == ()


@every_model
@pytest.mark.parametrize("slope", [1, 5])
def test_thin_levels_do_nearly_as_well_as_their_true_effect(model, slope, tmp_path):
    table = table_of(8000, 400, spread=1, slope=slope)
    by_level, by_effect = (model(f"y ~ x + z + {g}", table[:4000]) for g in ("g", "effect"))
    assert loss(by_level, table[4000:]) < 1.3 * loss(by_effect, table[4000:])
    by_level.save(tmp_path / "fit.bh")
    assert_close(bh.load(tmp_path / "fit.bh").predict(table), by_level.predict(table))


def test_many_classes_are_told_by_their_levels():
    codes = np.random.default_rng(0).integers(200, size=3000)
    table = pl.DataFrame({"g": codes.astype(str), "y": (codes % 40).astype(str)})
    fit = bh.forest("y ~ g", table[:2000], trees=20)
    assert np.mean(fit.predict(table[2000:]) == table["y"][2000:].to_numpy()) > 0.98


@pytest.mark.parametrize("shape", [pl.col("x"), pl.col("x").abs() - 0.8], ids=["slope", "curve"])
def test_a_factor_that_only_changes_a_numbers_effect_is_kept(shape):
    table = table_of(6000, 40, spread=1).with_columns(y=shape * pl.col("effect"))
    assert loss(bh.boost("y ~ x + g", table[:4000]), table[4000:]) < 0.1 * table["y"].var()


@pytest.mark.parametrize("levels", [6, 20])
def test_factors_that_matter_only_together_are_kept(levels):
    a, b = np.random.default_rng(0).integers(levels, size=(2, 6000))
    y = 3.0 * (a == b) + np.random.default_rng(1).normal(0, 0.1, 6000)
    table = pl.DataFrame({"a": a.astype(str), "b": b.astype(str), "y": y})
    assert loss(bh.forest("y ~ .", table[:4000], trees=30), table[4000:]) < 0.1 * y.var()


def test_the_printout_names_what_was_left_out():
    assert "by chance: g" in str(bh.forest("y ~ x + g", table_of(500, 100), trees=5))


@pytest.mark.parametrize("levels", [6, 50])
def test_one_small_level_with_a_large_effect_is_kept(levels):
    table = table_of(1000, levels)
    rare = table[:4].with_columns(g=pl.lit("999"), y=pl.col("y") + 100)
    assert bh.forest("y ~ x + g", pl.concat([table, rare]), trees=30).predict(rare).min() > 40


def test_how_common_a_level_is_can_tell():
    codes = np.r_[np.arange(1000), 1000 + np.arange(1000) // 10]
    y = (codes < 1000) + np.random.default_rng(0).normal(0, 0.3, 2000)
    fit = bh.forest("y ~ g", {"g": codes.astype(str), "y": y}, trees=30)
    assert fit.predict({"g": ["new"]})[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("levels", [30, 1500])
def test_held_out_errors_are_those_of_new_rows(levels):
    table = table_of(12_000, levels, spread=1)
    train, test = table[:4000], table[4000:]
    forest, boost = bh.forest("y ~ x + z + g", train, trees=100), bh.boost("y ~ x + z + g", train)
    assert 0.93 < forest.oob_error / loss(forest, test) < 1.15
    assert 0.9 < boost.glance()["held_out_loss"][0] / loss(boost, test) < 1.3


def test_level_means_never_read_held_out_rows():
    table = table_of(1000, 100, spread=1).with_columns(w=np.arange(1000) % 4)
    changed = table.with_columns(y=pl.when(pl.col("w") > 0).then("y").otherwise(99))
    one, other = (bh.boost("y ~ x + g", d, rounds=5, weights="w") for d in (table, changed))
    assert_close(one.level_means[0].values, other.level_means[0].values)


@every_model
def test_a_level_inside_one_group_says_nothing_of_new_groups(model):
    table = table_of(2000, 200, spread=2).with_columns(home=pl.col("g").cast(int) // 2)
    assert model("y ~ x + g", table, groups="home").level_means[0].width == 0


@every_model
def test_copied_rows_do_not_make_noise_look_like_signal(model):
    table = pl.concat([table_of(500, 400)] * 3)
    assert model("y ~ x + z + g", table).level_means[0].width == 0


def test_rules_name_the_levels():
    codes = np.arange(600) % 6
    table = {"g": np.array(list("abcdef"))[codes], "y": 5.0 * (codes % 2)}
    rules = bh.tree("y ~ g", table, level_means=True).rules()
    assert "g = a, c, e" in rules and "g = b, d, f" in rules


def test_a_bare_tree_splits_on_the_levels_themselves():
    assert bh.tree("y ~ g", table_of(500, 100, spread=1)).level_means == ()


@pytest.mark.parametrize(
    "model", [partial(bh.tree, cp=0, min_leaf=1), MODELS["forest"], MODELS["boost"]]
)
@pytest.mark.parametrize("g", ["g", "ordered(g)"])
def test_a_new_level_is_the_average_of_the_old(model, g):
    stream = np.random.default_rng(0)
    a, b = stream.choice(3, (2, 900), p=[0.6, 0.3, 0.1])
    table = pl.DataFrame({"g": a.astype(str), "h": b.astype(str), "y": 10.0 * a + 4 * b})
    fit = model(f"y ~ {g} + h", table)
    new = {"g": ["new", "new", "2", "2"], "h": ["1", "new", "new", "1"]}
    mean_a, mean_b = 10 * a.mean(), 4 * b.mean()
    assert_close(fit.predict(new), [mean_a + 4, mean_a + mean_b, 20 + mean_b, 24], atol=0.4)


@pytest.mark.parametrize("model", [partial(bh.tree, cp=0), *MODELS.values()], ids=["bare", *MODELS])
def test_a_new_level_among_many_is_not_the_commonest(model):
    table = table_of(4000, 100, spread=1)
    common = table[:2000].with_columns(g=pl.lit("common"), y=pl.col("y") + 30)
    table = pl.concat([common, table[2000:]])
    said = model("y ~ x + g", table).predict(table.with_columns(g=pl.lit("new"))).mean()
    assert table["y"][2000:].mean() - 2 < said < table["y"].mean() + 2


def test_an_unused_column_owes_nothing_to_new_levels():
    table = table_of(600, 8, spread=3)
    fit = bh.tree("y ~ g + z", table.filter(pl.col("g") != "0"))
    assert abs(dict(fit.importance(table.with_columns(z=0.0)).rows())["z"]) < 1e-12


@pytest.mark.parametrize("levels", [3, 60])
def test_imputation_averages_over_a_new_level(levels, tmp_path):
    codes = np.r_[np.zeros(600, int), np.arange(600) % levels]
    y = np.where(codes == 0, 0.0, 10 + codes / levels)
    bh.imputer({"g": codes.astype(str), "y": y}, trees=20).save(tmp_path / "imputer.bh")
    filled = bh.load(tmp_path / "imputer.bh").transform({"g": ["new", "0", "1"], "y": [np.nan] * 3})
    assert filled["g"][0] == "new"
    assert y.mean() - 0.5 < filled["y"][0] < 11
    assert_close(filled["y"][1:], [0, 10 + 1 / levels], atol=0.3)
