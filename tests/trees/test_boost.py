import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

BOSTON, IRIS = bh.dataset("Boston"), bh.dataset("iris")
STEP = pl.DataFrame({"a": [0] * 4 + [1] * 4, "b": [0, 1] * 4, "y": [2] * 4 + [10] * 4})
ONE_ROUND = {"rounds": 1, "learning_rate": 1, "l2": 0}


def test_learns_on_eight_rows_and_matches_columns_by_name():
    assert_close(bh.boost("y ~ .", STEP, **ONE_ROUND).predict(STEP["b", "a"]), STEP["y"])
    assert_close(bh.boost("y ~ .", STEP).predict(), STEP["y"], rtol=0.02)


def test_one_round_is_a_regression_tree():
    table = BOSTON.with_columns(pl.col("rm", "lstat").round(0))
    formula = "medv ~ rm + lstat + ptratio + factor(rad)"
    boosted = bh.boost("medv ~ rm + lstat + ptratio", table, max_depth=3, min_leaf=7, **ONE_ROUND)
    single = bh.tree(formula + " - factor(rad)", table, max_depth=3, min_leaf=7, cp=0)
    assert_close(boosted.predict(), single.predict(), rtol=1e-5)
    assert_close(boosted.tidy()["importance"], single.tidy()["importance"], rtol=1e-5)


def test_penalties_shrink_the_step():
    # Each leaf's gradients sum to 16, and its hessians to 4.
    fit = bh.boost("y ~ a", STEP, rounds=1, learning_rate=0.5, l1=4, l2=2)
    assert_close(fit.predict()[[0, -1]], [5, 7])


@pytest.mark.parametrize(
    ("option", "allows", "forbids"),
    [("min_gain", 127, 129), ("min_child_weight", 4, 4.1), ("min_leaf", 4, 5)],
)
def test_limits_on_a_split(option, allows, forbids):
    assert np.ptp(bh.boost("y ~ a", STEP, **ONE_ROUND, **{option: allows}).predict()) > 0
    with pytest.warns(bh.BetahatWarning, match=option):
        assert np.ptp(bh.boost("y ~ a", STEP, **ONE_ROUND, **{option: forbids}).predict()) == 0


def test_leaves_depth_and_columns_are_limited():
    assert bh.boost("medv ~ .", BOSTON, rounds=2, leaves=5).nodes(1)["leaf"].sum() == 5
    assert bh.boost("medv ~ .", BOSTON, rounds=2, max_depth=2).nodes(1)["depth"].max() == 2
    fit = bh.boost("medv ~ .", BOSTON, rounds=8, colsample=0.15)
    assert all(fit.nodes(tree)["term"].drop_nulls().n_unique() <= 2 for tree in range(8))


@pytest.mark.parametrize("subsample", [1, 0.5])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "multinomial"])
def test_the_training_loss_is_that_of_the_predictions(family, subsample):
    table = bh.dataset("Cars93").drop("Make", "Model", "Manufacturer")
    response = {"binomial": "Origin", "multinomial": "Type"}.get(family, "Horsepower")
    fit = bh.boost(f"{response} ~ .", table, rounds=12, family=family, subsample=subsample)
    for rounds in (3, 12):
        if fit.classes:
            truth = [fit.classes.index(label) for label in table[response]]
            loss = -np.log(fit.predict(type="prob", rounds=rounds).to_numpy()[range(93), truth])
        else:
            y, mean = table[response].to_numpy(), fit.predict(rounds=rounds)
            loss = (
                (y - mean) ** 2 if family == "gaussian" else 2 * (y * np.log(y / mean) - y + mean)
            )
        assert fit.history["train_loss"][rounds - 1] == pytest.approx(loss.mean(), rel=1e-8)
    assert fit.history["held_out_loss"].null_count() == fit.rounds == 12


def test_poisson_offset_is_read_from_new_rows():
    table = {"n": [3, 9, 4, 21], "x": [0, 0, 1, 1], "t": [10, 40, 8, 50]}
    fit = bh.boost("n ~ x + offset(log(t))", table, family="poisson", rounds=300)
    assert_close(fit.predict({"x": [1, 1], "t": [10, 100]}), [250 / 58, 2500 / 58], rtol=1e-5)


def test_weights_are_repeated_rows():
    table = IRIS.with_columns(w=np.arange(150) % 3)
    options = {"rounds": 5, "min_child_weight": 8, "l2": 1, "leaves": 4}
    weighted = bh.boost("Sepal.Length ~ .", table, weights="w", **options)
    repeated = IRIS[np.repeat(np.arange(150), table["w"])]
    assert_close(
        weighted.predict(repeated),
        bh.boost("Sepal.Length ~ .", repeated, **options).predict(),
        1e-6,
    )


def test_early_stopping_keeps_the_best_round():
    fit = bh.boost("medv ~ .", BOSTON, rounds=2000, early_stopping=5, learning_rate=0.3)
    assert fit.rounds == 1 + fit.history["held_out_loss"].arg_min()
    assert fit.history.height <= fit.rounds + 5


def test_early_stopping_keeps_groups_together():
    from betahat.data.table import as_table

    x, y = np.random.default_rng(0).normal(size=(2, 150)).repeat(6, axis=1)
    y += 0.01 * np.sin(np.arange(900))
    table = as_table({"x": x, "y": y, "subject": np.arange(900) // 6})
    spec = bh.Boost("y ~ x", min_leaf=1)
    assert spec.fit(table.with_roles(groups="subject")).rounds < 30 < spec.fit(table).rounds


def test_defaults_suit_200_rows():
    rows = np.random.default_rng(0).permutation(506)
    train, test = BOSTON[rows[:200]], BOSTON[rows[200:]]
    boosted, linear = (
        np.var(f("medv ~ .", train).predict(test) - test["medv"].to_numpy())
        for f in (bh.boost, bh.lm)
    )
    assert boosted < 0.75 * linear


def test_a_few_rows_of_a_heavy_tail_do_not_stop_it_too_soon():
    rows = bh.dataset("diamonds").sample(fraction=1, shuffle=True, seed=1)
    new = rows[200:10_200]
    # The bounds are the errors of plain trees after 74, 101 and 111 rounds at a rate of 0.05.
    for seed, bound in enumerate((1158, 1133, 1106)):
        errors = bh.boost("price ~ .", rows[:200], seed=seed).predict(new) - new["price"].to_numpy()
        assert np.sqrt(np.mean(errors**2)) < bound


def test_coarse_bins_do_not_blur_a_large_jump():
    stream = np.random.default_rng(0)
    x = stream.random(8000)
    table = pl.DataFrame({"x": x, "y": 10 * (x > 0.37) + stream.normal(size=8000)})
    errors = bh.boost("y ~ x", table[:4000]).predict(table[4000:]) - 10 * (x[4000:] > 0.37)
    assert np.mean(errors**2) < 0.05


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Species ~ .", {"family": "binomial"}, "3 classes"),
        ("Sepal.Length ~ .", {"family": "binomial"}, "between 0 and 1, but row 1 has 5.1"),
        ("I(-Sepal.Length) ~ Species", {"family": "poisson"}, "zero or more"),
        ("Sepal.Length ~ offset(Sepal.Width)", {}, "name the family"),
        ("Species ~ .", {"subsample": 0}, "subsample"),
        ("Species ~ .", {"early_stopping": False}, "how many rounds"),
    ],
)
def test_bad_input_is_named(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.boost(formula, IRIS, **options)


def test_partial_dependence_keeps_each_rows_offset():
    table = {"n": [3, 9, 4, 21], "x": [0, 0, 1, 1], "t": [10, 40, 8, 50]}
    fit = bh.boost("n ~ x + offset(log(t))", table, family="poisson", rounds=300)
    assert_close(fit.partial_dependence("x")["prediction"], [27 * 12 / 50, 27 * 25 / 58], 1e-5)
    by_time = fit.partial_dependence("t", values=[1])["prediction"]
    assert_close(by_time, [(12 / 50 + 25 / 58) / 2], 1e-5)


def test_a_large_effect_does_not_end_the_search_for_a_small_one():
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    g = np.arange(4000) % 2
    table = pl.DataFrame({"x": x, "g": g, "y": 1e7 * g + np.sin(2 * x) + 0.1 * noise})
    errors = bh.boost("y ~ .", table[:2000]).predict(table[2000:]) - table["y"][2000:].to_numpy()
    assert errors.std() < 0.2


def test_zero_and_one_give_chances_unless_a_family_is_named():
    table = bh.dataset("biopsy").drop("ID").with_columns((pl.col("class") == "malignant").cast(int))
    as_numbers, as_classes = (
        bh.boost(f"{y} ~ .", table, rounds=50) for y in ("`class`", "factor(class)")
    )
    assert_close(as_numbers.predict(), as_classes.predict(type="response"))
    assert as_numbers.update(family="gaussian").family == "gaussian"


def test_early_stopping_keeps_copies_together_but_learns_a_lookup():
    x, y = np.random.default_rng(0).normal(size=(2, 300)).repeat(10, axis=1)
    assert bh.boost("y ~ x", {"x": x, "y": y}).rounds < 30
    assert np.std(bh.boost("y ~ g", {"g": x.astype(str), "y": y}).predict() - y) < 0.1


def test_the_latest_rows_choose_the_rounds_and_are_then_learned():
    t = np.arange(24_000)
    y = (t > 12_000) + 5.0 * (t > 23_000) + np.random.default_rng(0).normal(size=24_000)
    fit = bh.boost("y ~ t", {"t": t, "y": y}, time="t")
    assert fit.glance()["held_out_loss"][0] > 5
    assert fit.predict({"t": [24_000]})[0] > 4


def test_a_symmetric_tree_has_one_predictor_on_each_level():
    options = {"rounds": 1, "max_depth": 3, "min_leaf": 1}
    for symmetric in (True, False):
        nodes = bh.boost("medv ~ .", BOSTON, symmetric=symmetric, **options).nodes()
        assert (nodes.drop_nulls("term").n_unique(["depth", "term"]) == 3) == symmetric


def test_path_smoothing_shrinks_a_step_to_its_parents():
    fit = bh.boost("y ~ a", STEP, path_smoothing=12, **ONE_ROUND)
    assert_close(fit.predict()[[0, -1]], [5, 7])


def test_a_round_of_several_trees_counts_as_one():
    fit = bh.boost("Species ~ .", IRIS)
    assert fit.rounds == 1 + fit.history["held_out_loss"].arg_min() < fit.n_trees / 3
    assert fit.predict(type="prob", rounds=fit.rounds).equals(fit.predict(type="prob"))


def test_coarse_bins_have_other_edges_in_each_phase():
    from betahat.trees.leafwise.schedule import PHASES, coarsened
    from betahat.trees.search.binning import bin_columns

    x = np.random.default_rng(0).normal(size=1000)
    columns = [x, np.where(x > 1, np.nan, x.round(1)), x.round()]
    fine = bin_columns(columns, 1000, ranked=False)
    phases = [coarsened(fine, phase) for phase in range(PHASES)]
    for at, values in enumerate(columns):
        seen = ~np.isnan(values)
        for each in phases:
            keys = each.bins[at]
            assert np.array_equal(keys > 0, seen)
            assert keys.max() + 1 == each.sizes[at] <= 13
            assert (each.lows[at, keys] <= values)[seen].all()
            assert (values <= each.highs[at, keys])[seen].all()
    assert len({each.highs[0, 1] for each in phases}) == PHASES


def test_defaults_learn_a_smooth_function_among_columns_of_noise():
    """Friedman's first function. The noise alone has a variance of 1."""
    x = np.random.default_rng(0).random((10, 6000))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    y += np.random.default_rng(1).normal(size=6000)
    table = pl.DataFrame({f"x{at}": column for at, column in enumerate(x)}).with_columns(y=y)
    assert np.mean((bh.boost("y ~ .", table[:2000]).predict(table[2000:]) - y[2000:]) ** 2) < 1.45


@pytest.mark.parametrize("response", ["price", "color"])
def test_many_rows_are_predicted_as_few_are(response):
    from betahat.trees.binned_routing import sum_small_trees

    rows = bh.dataset("diamonds")[::18].with_columns(pl.col("cut", "clarity").cast(str))
    is_gap = pl.int_range(pl.len()) % 5 == 0
    rows = rows.with_columns(pl.when(~is_gap).then(pl.col(name)) for name in ("carat", "cut"))
    rows = rows.with_columns(pl.col("price") + 3000 * is_gap)
    fit = bh.boost(f"{response} ~ .", rows, rounds=12, leaves=128, min_leaf=2)
    assert sum_small_trees(fit.ensemble, fit.training_columns(), rows.height, 7) is not None
    # Values on a threshold, and missing ones where training had none.
    edges = fit.nodes().filter(term="depth")["threshold"].append(pl.Series([None], dtype=float))
    new = rows.with_columns(depth=edges[np.arange(rows.height) % len(edges)])
    parts = [np.asarray(fit.predict(part, type="link")) for part in new.iter_slices(100)]
    assert np.array_equal(fit.predict(new, type="link"), np.concatenate(parts))
