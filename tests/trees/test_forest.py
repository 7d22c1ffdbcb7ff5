import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh
from betahat.trees.depthwise import growing

BOSTON, IRIS = bh.dataset("Boston"), bh.dataset("iris")


def test_defaults_are_rs_and_as_good():
    numbers, classes = bh.forest("medv ~ .", BOSTON), bh.forest("Species ~ .", IRIS)
    assert (numbers.mtry, classes.mtry, numbers.n_trees) == (4, 2, 500)
    assert numbers.oob_error < 10.8
    assert classes.oob_error < 0.07
    assert numbers.update(mtry="all", trees=2).mtry == 13
    assert numbers.update(mtry="oob", trees=40).mtry in (2, 4, 8)


@pytest.mark.parametrize("rows", [12, 30, 200])
@pytest.mark.parametrize("classes", [False, True])
def test_bagging_every_row_once_grows_the_exact_tree(rows, classes):
    stream = np.random.default_rng(rows)
    x, z, noise = stream.normal(size=(3, rows))
    y = x + z * z + noise
    x[::5] = np.nan
    table = pl.DataFrame({"x": x, "z": z, "y": y > 1 if classes else y})
    options = {"min_leaf": 3, "max_depth": 1 if classes else 3}
    bagged = bh.forest("y ~ .", table, mtry="all", samples=[np.arange(rows)], **options)
    single = bh.tree("y ~ .", table.cast({"y": pl.Float64}), cp=0, **options)
    assert_close(bagged.predict(type="response"), single.predict(), atol=1e-12)


@pytest.mark.parametrize("few_rows", [0, 10**4], ids=["by bin", "by row"])
@pytest.mark.parametrize("classes", [0, 2, 3, 4, 7])
def test_both_searches_of_bins_find_the_exact_trees_gain(few_rows, classes, monkeypatch):
    monkeypatch.setattr(growing, "FEW_ROWS", few_rows)
    for seed, rows in enumerate([7, 8, 9, 15, 16] * 4):
        stream = np.random.default_rng(seed)
        # The rows that are not drawn give the columns enough bins for a node to count as small.
        x, z, noise = stream.normal(size=(3, 200))
        y = x + z * z + noise
        x[:: 3 + seed] = np.nan
        z[:rows] = z[:rows].round()
        if classes:
            y = (y.argsort().argsort() * classes // len(y)).astype(str)
        table, options = pl.DataFrame({"x": x, "z": z, "y": y}), {"min_leaf": 2, "max_depth": 1}
        bagged = bh.forest("y ~ .", table, mtry="all", samples=[np.arange(rows)], **options)
        single = bh.tree("y ~ .", table[:rows], cp=0, risk="log_loss", **options)
        assert bagged.gains.sum() == pytest.approx(single.gains.sum(), rel=1e-5)


def test_sharp_borders_between_many_classes_are_found_inside_a_bin():
    x, z = np.random.default_rng(0).random((2, 30_000))
    borders = np.array([0.11372, 0.31372, 0.52113, 0.80771])
    table = {"x": x, "z": z, "y": borders.searchsorted(x).astype(str)}
    fit = bh.forest("y ~ .", table, trees=5, mtry="all", max_depth=4)
    new = {"x": np.r_[borders - 3e-4, borders + 3e-4], "z": np.full(8, 0.5)}
    assert "".join(fit.predict(new)) == "01231234"


def test_out_of_bag_means_are_over_the_trees_that_left_a_row_out():
    fit = bh.forest("medv ~ lstat", BOSTON, trees=3)
    each = [bh.forest("medv ~ lstat", BOSTON, samples=[rows]).predict() for rows in fit.samples]
    left_out = np.array([~np.isin(np.arange(506), rows) for rows in fit.samples])
    scored = left_out.any(axis=0)
    expected = (np.array(each) * left_out).sum(axis=0)[scored] / left_out.sum(axis=0)[scored]
    assert np.isnan(fit.oob_predictions[~scored]).all()
    assert_close(fit.oob_predictions[scored], expected)
    assert fit.oob_error == pytest.approx(
        np.mean((expected - BOSTON["medv"].to_numpy()[scored]) ** 2)
    )
    assert fit.history["oob_error"][-1] == pytest.approx(fit.oob_error)


def test_rows_never_out_of_bag_are_not_scored():
    y = np.arange(100.0, 108)
    fit = bh.forest("y ~ x", {"x": y, "y": y}, trees=2)
    held_out = fit.oob_predictions
    assert np.isnan(held_out).any()
    assert 100 <= np.nanmin(held_out) <= np.nanmax(held_out) <= 107
    assert fit.oob_error == pytest.approx(np.nanmean((held_out - y) ** 2))


def test_confusion_agrees_with_the_predictions():
    fit = bh.forest("Species ~ .", IRIS, trees=50)
    wrong = fit.oob_predictions != IRIS["Species"].to_numpy()
    assert fit.oob_error == pytest.approx(wrong.mean())
    assert_close(fit.oob_confusion["class_error"], wrong.reshape(3, 50).mean(axis=1), atol=1e-12)
    assert_close(fit.oob_probabilities.to_numpy().sum(axis=1), np.ones(150))


def test_a_forest_on_its_own_samples_is_the_same_forest(tmp_path):
    table = BOSTON.with_columns(BOSTON["medv"].clone().scatter(3, None))
    fit = bh.forest("medv ~ .", table, trees=10)
    again = fit.update(samples=fit.samples)
    np.testing.assert_array_equal(again.oob_predictions, fit.oob_predictions)
    np.testing.assert_array_equal(again.samples, fit.samples)
    again.save(tmp_path / "forest.bh")
    assert bh.load(tmp_path / "forest.bh").spec == again.spec


@pytest.mark.parametrize("sizes", [[5, 10, 40], {"virginica": 40, "setosa": 5, "versicolor": 0.2}])
@pytest.mark.parametrize("strata", [None, "Species"])
def test_sample_size_by_class(sizes, strata):
    fit = bh.forest("Species ~ .", IRIS, trees=20, sample_size=sizes, strata=strata)
    assert all(list(np.bincount(rows // 50)) == [5, 10, 40] for rows in fit.samples)


def test_rows_are_drawn_in_proportion_to_their_weights():
    table = IRIS.with_columns(w=np.repeat([0, 1, 3], 50))
    drawn = np.bincount(bh.forest("Species ~ .", table, weights="w").samples.ravel() // 50)
    assert_close(drawn / drawn.sum(), [0, 0.25, 0.75], rtol=0.03)


def test_permutation_importance_ignores_noise():
    stream = np.random.default_rng(0)
    table = BOSTON.with_columns(noise=stream.normal(size=506))
    importance = dict(bh.forest("medv ~ .", table, trees=150).importance().iter_rows())
    assert list(importance)[:2] == ["lstat", "rm"]
    assert abs(importance["noise"]) < 0.5


def test_a_factor_of_noise_with_many_levels_does_little_harm():
    stream = np.random.default_rng(0)
    x, z, noise = stream.normal(size=(3, 4000))
    table = {"x": x, "z": z, "g": stream.integers(400, size=4000).astype(str), "y": x * z + noise}
    with_it, without = (bh.forest(f, table, trees=60, mtry=2) for f in ("y ~ .", "y ~ x + z"))
    assert with_it.oob_error < 1.2 * without.oob_error


@pytest.mark.parametrize("levels", [100, 400])
def test_a_factor_with_many_levels_does_as_well_as_its_true_effect(levels, tmp_path):
    stream = np.random.default_rng(0)
    x, z, noise = stream.normal(size=(3, 12_000))
    codes = stream.integers(levels, size=12_000)
    effect = stream.normal(0, 2, levels)[codes]
    table = {"x": x, "z": z, "g": codes.astype(str), "effect": effect, "y": x + effect + noise}
    by_level, by_effect = (bh.forest(f"y ~ x + z + {g}", table, trees=40) for g in ("g", "effect"))
    assert by_level.oob_error == pytest.approx(by_effect.oob_error, rel=0.15)
    by_level.save(tmp_path / "forest.bh")
    assert_close(bh.load(tmp_path / "forest.bh").predict(table), by_level.predict())


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_prediction_intervals_cover_and_follow_the_noise(level):
    stream = np.random.default_rng(0)
    x = stream.random((5, 6000))
    y = 3 * x[0] + (0.2 + 2 * x[1]) * stream.normal(size=6000)
    table = pl.DataFrame({**{f"x{j}": column for j, column in enumerate(x)}, "y": y})
    fit = bh.forest("y ~ .", table[:3000], trees=200)
    _, lower, upper = fit.predict(table[3000:], interval="prediction", level=level).to_numpy().T
    assert np.mean((lower <= y[3000:]) & (y[3000:] <= upper)) == pytest.approx(level, abs=0.035)
    quiet = x[1, 3000:] < 0.3
    assert (upper - lower)[quiet].mean() < 0.7 * (upper - lower)[~quiet].mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mtry": 0}, "mtry"),
        ({"mtry": 5}, "only 4 predictors"),
        ({"sample_size": [5, 5]}, "one for each"),
        ({"sample_size": {"setosa": 5}}, "no size for: versicolor"),
        ({"sample_size": {"setsa": 5}}, "Did you mean 'setosa'"),
        ({"strata": "kind"}, "no column 'kind'"),
        ({"samples": [np.ones(150, dtype=bool)]}, "a count or a flag"),
        ({"samples": [[0, 150]]}, "has 150"),
        ({"samples": [[0, 1]], "trees": 3}, "a sample for each tree"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.forest("Species ~ .", IRIS, **options)


TINY = {"x": [1, 2, 3, 4, 5], "y": [1, 2, 8, 9, 9]}


def test_a_tiny_forest_takes_its_own_samples():
    fit = bh.forest("y ~ x", TINY, min_leaf=1)
    np.testing.assert_array_equal(fit.update(samples=fit.samples).predict(), fit.predict())


@pytest.mark.parametrize("sample", [range(5), np.arange(5.0), pl.Series(range(5))])
def test_samples_come_in_any_container(sample):
    assert list(bh.forest("y ~ x", TINY, min_leaf=1, samples=[sample]).predict()) == TINY["y"]


@pytest.mark.parametrize("samples", [[], [1, 2], [[0.5]], [[np.nan]], [["a"]], 3])
def test_samples_must_be_positions(samples):
    with pytest.raises(bh.OptionError, match="list of row positions"):
        bh.Forest("y ~ x", samples=samples)


@pytest.mark.parametrize(("size", "drawn"), [(1.0, 150), (20.0, 20), ([1.0, 0.5, 1], 76)])
def test_a_float_of_up_to_one_is_a_share(size, drawn, tmp_path):
    bh.forest("Species ~ .", IRIS, trees=2, sample_size=size).save(tmp_path / "fit.bh")
    assert bh.load(tmp_path / "fit.bh").spec.fit(IRIS).samples.shape == (2, drawn)


@pytest.mark.parametrize("size", [0, 2.5, np.nan, [3, -1], {"a": 0}, 2**40])
def test_a_bad_sample_size_is_named(size):
    with pytest.raises(bh.OptionError, match="whole number of rows from 1, or a share"):
        bh.Forest("y ~ x", sample_size=size)


def test_too_few_rows_to_split_are_named_as_the_cause():
    with pytest.warns(bh.BetahatWarning, match="more than five rows"):
        bh.forest("y ~ x", TINY)


def test_a_clear_effect_is_found_when_the_drawn_predictors_cannot_split():
    a, b, c = np.random.default_rng(0).integers(2, size=(3, 400))
    y = 1.0 * a + b + c
    assert_close(
        bh.forest("y ~ .", {"a": a, "b": b, "c": c, "y": y}, mtry=1).predict(), y, atol=1e-12
    )


def test_noise_is_not_chased_when_the_drawn_predictors_cannot_split():
    stream = np.random.default_rng(0)
    table = {f"x{j}": stream.integers(2, size=400) for j in range(6)}
    fit = bh.forest("y ~ .", {**table, "y": stream.normal(size=400)}, mtry=1, trees=50)
    # Splitting on every predictor would give about fifty leaves.
    assert fit.ensemble.is_leaf.sum() / 50 < 25


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_out_of_bag_importance_has_its_expected_value(classes, gaps):
    x, z, noise = np.random.default_rng(0).integers(2, size=(3, 4000))
    y = {0: 3.0 * x + z, 2: x > 0, 4: (2 * x + z).astype(str)}[classes]
    table = {"x": np.where(x & gaps, np.nan, x), "z": z.astype(str), "noise": noise, "y": y}
    found = dict(bh.forest("y ~ .", table, mtry="all", trees=30).importance().iter_rows())
    # Shuffling changes half of a column's values.
    expected = {0: (4.5, 0.5), 2: (0.5, 0), 4: (0.5, 0.5)}[classes]
    assert_close([found["x"], found["z"], found["noise"]], [*expected, 0], rtol=0.03, atol=1e-12)


def test_a_term_of_several_columns_is_shuffled_as_one():
    x, z = np.random.default_rng(0).random((2, 3000))
    fit = bh.forest("y ~ poly(x, 3) + z", {"x": x, "z": z, "y": x}, trees=20)
    for data in (None, {"x": x, "z": z, "y": x}):
        assert fit.importance(data=data).row(0) == ("poly(x, 3)", pytest.approx(1 / 6, rel=0.05))


@pytest.mark.parametrize("seed", range(5))
def test_packed_sums_and_tallies_grow_the_same_forest(seed):
    stream = np.random.default_rng(seed)
    x, z = stream.integers([[200], [3]], size=(2, 400)) * 1.0
    table = {"x": x, "z": z, "y": x / 50 + z + stream.standard_t(2, 400), "w": np.ones(400)}
    x[stream.random(400) < 0.2] = np.nan
    options = {"mtry": "all", "min_leaf": 4, "samples": stream.integers(400, size=(1, 400))}
    rows = pl.DataFrame(table)[options["samples"][0]]
    # With weights, every search is by tallies.
    packed, tallied = (bh.forest("y ~ x + z", table, weights=w, **options) for w in (None, "w"))
    assert_close(packed.predict(rows), tallied.predict(rows))
