"""SHAP values against Shapley's formula, summed over every coalition."""

import math
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from contract.every_spec import make_table

import betahat as bh
from betahat.trees.features import stack
from betahat.trees.nodes import FEATURE_SHIFT, MISSING_RIGHT, NOMINAL

TRAIN, NEW = make_table(90), make_table(4, seed=1)
GAPPY = TRAIN.with_columns(pl.when(pl.int_range(90) % 7 > 0).then(pl.col("x1", "g")))
BOSTON = bh.dataset("Boston")


def shapley(worth, names):
    def share(name, others):
        size, count = len(others), len(names)
        return (worth({*others, name}) - worth({*others})) / count / math.comb(count - 1, size)

    return [
        sum(
            share(name, others)
            for size in range(len(names))
            for others in combinations([other for other in names if other != name], size)
        )
        for name in names
    ]


def by_brute_force(predict, rows, background, names, weights=None):
    def worth_of(row):
        return lambda known: np.average(
            predict(background.with_columns(pl.lit(row[name]).alias(name) for name in known)),
            weights=weights,
        )

    return np.array([shapley(worth_of(row), names) for row in rows.iter_rows(named=True)])


def by_brute_force_in_trees(fit, rows, background):
    """Of the trees' totals, for a model with one output."""
    trees, owners = (
        fit.ensemble,
        [fit.blueprint.variables[at].columns[0] for at in fit.feature_variables],
    )
    bits = np.unpackbits(trees.subsets, bitorder="little")

    def features(data):
        frame = fit.frame_for(fit.table_or_training(data))
        return stack(fit.feature_columns(frame), slice(None), frame.height)

    def goes_right(node, lines):
        code, values = trees.codes[node], lines[trees.codes[node] >> FEATURE_SHIFT]
        if code & NOMINAL:
            return bits[(trees.values[node] + values).astype(int)] > 0
        return np.where(np.isnan(values), code & MISSING_RIGHT > 0, values >= trees.values[node])

    def expected(root, node, row, others, known):
        if not trees.children[node]:
            return trees.values[node]
        left, right = root + trees.children[node], goes_right(node, others)
        share = right.mean() if len(right) else 0.5
        if owners[trees.codes[node] >> FEATURE_SHIFT] in known:
            share = float(goes_right(node, row)[0])
        sides = (left, ~right, 1 - share), (left + 1, right, share)
        return sum(
            w * expected(root, child, row, others[:, at], known) for child, at, w in sides if w
        )

    def worth_of(row, others):
        return lambda known: sum(expected(r, r, row, others, known) for r in trees.starts[:-1])

    others, names = features(background), fit.blueprint.columns
    return np.array([shapley(worth_of(row[:, None], others), names) for row in features(rows).T])


def reloaded(fit, tmp_path):
    fit.save(tmp_path / "model.bh")
    return bh.load(tmp_path / "model.bh")


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x1 + x2 + g",
        "y ~ x1 * x2 * g + w",
        "y ~ (x1 + x2 + g)^2",
        "y ~ ns(x1, 3) * g + poly(x2, 2) + factor(w)",
        "y ~ I(x1 / w) + x1:x2 + offset(2 * w)",
        "y ~ x1 + x2 + (1 | g)",
    ],
)
def test_linear_models_are_exact(formula):
    fit = (bh.lmer if "|" in formula else bh.lm)(formula, TRAIN)
    result = bh.shap(fit, NEW)
    expected = by_brute_force(fit.predict, NEW, TRAIN, result.values.columns)
    np.testing.assert_allclose(result.values, expected, atol=1e-10)
    assert result.exact and result.base == pytest.approx(fit.predict().mean())


def test_a_weighted_glm_is_explained_on_its_link():
    fit = bh.glm("two ~ x1 * g + x2", TRAIN, family="binomial", weights="w")
    result = bh.shap(fit, NEW)
    expected = by_brute_force(
        lambda rows: fit.predict(rows, "link"), NEW, TRAIN, ["x1", "g", "x2"], TRAIN["w"]
    )
    np.testing.assert_allclose(result.values, expected, atol=1e-10)


@pytest.mark.parametrize("background", [None, GAPPY[:12]], ids=["training", "given"])
@pytest.mark.parametrize(
    "spec",
    [
        bh.Tree("y ~ x1 + x2 + g + w", cp=0),
        bh.Forest("y ~ poly(x2, 2) + x1 + g + w", trees=3),
        bh.Boost("two ~ x1 + x2 + g + w", rounds=4),
    ],
    ids=repr,
)
def test_trees_are_exact(spec, background):
    fit, rows = spec.fit(GAPPY), GAPPY[6:9]
    result = bh.shap(fit, rows, background=background)
    reference, kind = GAPPY if background is None else background, "link" if fit.classes else None
    expected = by_brute_force_in_trees(fit, rows, reference) / (1 if fit.classes else fit.n_trees)
    np.testing.assert_allclose(result.values, expected, atol=1e-6)
    np.testing.assert_allclose(result.prediction, fit.predict(rows, kind), atol=1e-10)
    assert result.exact and result.base == pytest.approx(fit.predict(reference, kind).mean())


def test_deep_trees_lose_no_digits():
    fit = bh.forest("medv ~ .", BOSTON, trees=5)
    np.testing.assert_allclose(bh.shap(fit).prediction, fit.predict(), rtol=1e-12)


def test_an_offset_of_boosting_is_a_predictor():
    counts = TRAIN.with_columns(y=pl.col("y").abs().round())
    fit = bh.boost("y ~ x1 + offset(log(w))", counts, family="poisson", rounds=5)
    result, exposure = bh.shap(fit), np.log(counts["w"].to_numpy())
    np.testing.assert_allclose(result.values["w"], exposure - exposure.mean(), atol=1e-12)
    np.testing.assert_allclose(result.prediction, fit.predict(type="link"), atol=1e-10)


def test_sampling_is_exact_for_three_columns_and_close_for_more():
    for formula, tolerance in (("y ~ x1 + x2 + g", 1e-10), ("y ~ x1 + x2 + g + w", 0.06)):
        fit = bh.knn(formula, TRAIN, k=7)
        result = bh.shap(fit, NEW, background=TRAIN)
        expected = by_brute_force(fit.predict, NEW, TRAIN, result.values.columns)
        np.testing.assert_allclose(result.values, expected, atol=tolerance)
        assert not result.exact


def test_wrappers_stay_exact_and_speak_of_the_given_columns():
    spec = bh.LM("y ~ log(w) + x1 + g")
    plain = bh.shap(spec.fit(TRAIN), NEW)
    for wrapped in (bh.Pipeline(bh.Impute(), bh.Scale(), spec), bh.Tuned(spec, {"tol": [1e-7]})):
        result = bh.shap(wrapped.fit(TRAIN), NEW)
        assert result.exact and result.values.columns == ["w", "x1", "g"]
        np.testing.assert_allclose(result.values, plain.values, atol=1e-10)
    rotated = bh.Pipeline(bh.PCA(components=2), bh.LM("y ~ x1 + x2 + w")).fit(TRAIN)
    expected = by_brute_force(rotated.predict, NEW, TRAIN, ["x1", "x2", "w"])
    np.testing.assert_allclose(bh.shap(rotated, NEW, background=TRAIN).values, expected, atol=1e-10)


@pytest.mark.parametrize(
    "spec",
    [
        bh.LM("medv ~ . - rad + factor(rad)"),
        bh.LM("medv ~ rm * lstat * factor(chas) + age", weights="dis"),
        bh.LM("medv ~ ns(lstat, 4) * factor(rad) + log(crim) * cut(age, 3) + offset(log(nox))"),
        bh.Lmer("medv ~ rm + (0 + rm | rad)"),
        bh.Pipeline(bh.Scale(), bh.GLM("medv > 22 ~ (rm + age + tax)^2", family="binomial")),
        bh.Boost("medv ~ .", rounds=9),
        bh.Stack({"lm": bh.LM("medv ~ rm * age"), "knn": bh.KNN("medv ~ lstat + dis")}),
    ],
    ids=repr,
)
def test_a_loaded_model_explains_one_row_as_before(spec, tmp_path):
    fit = spec.fit(BOSTON)
    result = bh.shap(reloaded(fit, tmp_path), BOSTON[7])
    np.testing.assert_allclose(result.values, bh.shap(fit, BOSTON[:9]).values[7], atol=1e-9)


def test_a_sample_of_a_large_table_gives_the_values_of_all_its_rows():
    rows = make_table(3000)
    fit = bh.lm("y ~ ns(x1, 3) * poly(x2, 2)", rows)
    expected = by_brute_force(fit.predict, NEW, rows, ["x1", "x2"])
    np.testing.assert_allclose(bh.shap(fit, NEW).values, expected, atol=1e-10)


def test_synthetic_rows_keep_the_correlations():
    fit = bh.Stack({"lm": bh.LM("medv ~ rm * lstat")}, shares={"lm": 1}).fit(BOSTON)
    independent = fit.predict(BOSTON.with_columns(pl.col("rm").mean())).mean()
    mean = fit.predict().mean()
    assert abs(bh.shap(fit, BOSTON[:1]).base - mean) < abs(independent - mean) / 4


def test_a_loaded_tree_can_be_pruned_and_explained(tmp_path):
    fit = bh.tree("medv ~ .", BOSTON)
    result = bh.shap(reloaded(fit, tmp_path).prune(0.05), BOSTON[:5])
    np.testing.assert_allclose(result.values, bh.shap(fit.prune(0.05)).values[:5])


def test_many_classes():
    fit = bh.multinom("three ~ x1 + x2", TRAIN)
    result = bh.shap(fit, NEW)
    assert list(result.explained_class) == list(fit.predict(NEW))
    high = result.for_class("high")
    np.testing.assert_allclose(high.prediction, fit.predict(NEW, "link")[:, 1])
    assert isinstance(high.base, float) and high.scale == "score of high"
    with pytest.raises(bh.OptionError, match="Did you mean 'high'"):
        result.for_class("hihg")


def test_new_levels_and_gaps_follow_predict():
    rows = NEW.with_columns(g=pl.Series(["ash", "elm", None, "oak"]))
    fit = bh.lm("y ~ x1 + g", TRAIN)
    with pytest.raises(bh.DataError, match="'ash' in row 1"):
        bh.shap(fit, rows)
    assert bh.shap(fit, rows[1:]).values.null_count().row(0) == (1, 1)
    for fit in (bh.forest("y ~ x1 + g", TRAIN, trees=5), bh.knn("y ~ x1 + g", TRAIN)):
        with pytest.warns(bh.BetahatWarning, match="'g' in 1 row") as caught:
            result = bh.shap(fit, rows)
        assert len(caught) == 1
        np.testing.assert_allclose(result.prediction, fit.predict(rows, new_levels="average"))


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_mixed_rows_may_leave_a_transforms_domain():
    rows = TRAIN.with_columns(top=pl.col("x1") + pl.col("w"))
    for model in (bh.lm, bh.knn):
        fit = model("y ~ log(top - x1) + x2", rows)
        np.testing.assert_allclose(bh.shap(fit, rows[:9]).prediction, fit.predict(rows[:9]))


def test_reasons_name_the_largest_effects():
    result = bh.shap(bh.lm("y ~ x1 + g", TRAIN), {"x1": [9.0, None], "g": ["oak", "oak"]})
    x1, g = result.values.row(0)
    assert result.reasons().rows() == [("x1", "9.0", x1, "g", "oak", g), (None,) * 6]
    exact = bh.lm("I(2 * x1) ~ x1 + x2", TRAIN)
    assert bh.shap(exact, NEW).reasons(2)["reason_2"].is_null().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 0}, "samples must be"),
        ({"seed": "a"}, "seed must be"),
        ({"background": TRAIN.drop("x1")}, "no column 'x1'"),
        ({"background": TRAIN[:0]}, "background has no row"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.shap(bh.lm("y ~ x1", TRAIN), NEW, **options)


def test_individual_curves_average_to_the_dependence():
    fit = bh.forest("y ~ x1 + x2 + g", TRAIN, trees=5)
    curves = fit.partial_dependence("x1", values=[0, 1], individual=True)
    assert curves.columns == ["row", "x1", "prediction"]
    at_one = curves.filter(x1=1)
    np.testing.assert_allclose(at_one["prediction"], fit.predict(TRAIN.with_columns(x1=1.0)))
    means = fit.partial_dependence("x1", values=[0, 1])["prediction"]
    assert at_one["prediction"].mean() == pytest.approx(means[1])


def test_absorbed_factors_are_exact():
    fit = bh.lm("y ~ x1 + x2 | g + w", TRAIN)
    result = bh.shap(fit, NEW)
    expected = by_brute_force(fit.predict, NEW, TRAIN, result.values.columns)
    np.testing.assert_allclose(result.values, expected, atol=1e-9)
    assert result.exact
