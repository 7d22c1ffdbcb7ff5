import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import assert_close, fixture

import betahat as bh

BOSTON = bh.dataset("Boston")


def oracle_table(name):
    table = bh.dataset(name)
    table = table.drop_nulls() if name == "biopsy" else table
    return table.with_columns(w=1 + np.arange(1, table.height + 1) % 3 / 2)


@pytest.mark.parametrize("case", fixture("trees").values(), ids=fixture("trees"))
def test_equals_rpart(case):
    table = oracle_table(case["table"])
    fit = bh.tree(case["formula"], table, **dict(case["options"]))
    nodes = fit.nodes()
    assert sorted(nodes["term"].drop_nulls()) == sorted(case["terms"])
    assert sorted(nodes["n"]) == sorted(case["n"])
    assert_close(sorted(nodes["loss" if fit.classes else "deviance"]), sorted(case["risk"]))
    predictions = fit.predict(table, type="prob" if fit.classes else "response")
    expected = np.array(case["predictions"])
    assert_close(np.reshape(np.array(predictions)[::5], expected.shape), expected, atol=1e-12)
    assert_close(fit.cp_table.to_numpy(), case["cp_table"])


def test_counts_and_rules():
    fit = bh.tree("medv ~ .", BOSTON)
    assert (fit.n_nodes, fit.n_leaves, fit.depth) == (15, 8, 4)
    assert "  2) rm < 6.941  430 17317.32 19.93372\n" in str(fit)
    assert fit.rules(max_depth=1).count("\n") == 2


@pytest.mark.parametrize("classes", [0, 2, 5])
def test_smallest_leaves_interpolate(classes):
    stream = np.random.default_rng(0)
    x, y = stream.normal(size=(2, 3000))
    y = stream.integers(classes, size=3000).astype(str) if classes else 1e9 + y
    table = pl.DataFrame({"x": x, "y": y})
    np.testing.assert_array_equal(bh.tree("y ~ x", table, min_leaf=1, cp=0).predict(), y)


def test_interpolates_where_no_first_split_gains():
    table = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0.0, 1, 1, 0]}
    assert list(bh.tree("y ~ .", table, min_leaf=1, cp=0).predict()) == table["y"]


def test_thresholds_tell_adjacent_floats_apart():
    x = 1e9 + np.spacing(1e9) * np.arange(8)
    fit = bh.tree("y ~ x", {"x": x, "y": np.arange(8.0)}, min_leaf=1, cp=0)
    assert list(fit.predict()) == list(range(8))


def test_a_value_on_the_threshold_goes_right_as_in_rpart():
    fit = bh.tree("y ~ x", {"x": [2, 2, 4, 4], "y": [0.0, 0, 1, 1]}, min_leaf=1)
    assert list(fit.predict({"x": [2.999, 3]})) == [0, 1]


def test_ordered_factors_split_by_order_and_others_by_subset():
    levels, y = ["low", "mid", "high"] * 10, [0.0, 9, 1] * 10
    for ordered, low_and_high_together in ((False, True), (True, False)):
        frame = pd.DataFrame({"g": pd.Categorical(levels, levels[:3], ordered), "y": y})
        low, _, high = bh.tree("y ~ g", frame, max_depth=1).predict(frame[:3])
        assert (low == high) == low_and_high_together


def test_many_levels_split_into_the_best_subset():
    stream = np.random.default_rng(0)
    codes, effects = stream.permutation(np.arange(6000) % 600), stream.integers(2, size=600)
    fit = bh.tree("y ~ g", {"g": codes.astype(str), "y": effects[codes] * 1.0})
    assert fit.n_leaves == 2
    np.testing.assert_array_equal(fit.predict(), effects[codes])


def test_pruning_equals_fitting_at_that_cp():
    largest = bh.tree("medv ~ .", BOSTON, cp=0)
    for cp, splits, _ in largest.cp_table[1::4].iter_rows():
        pruned = largest.prune(cp)
        assert pruned.n_leaves == splits + 1
        assert_close(pruned.predict(), bh.tree("medv ~ .", BOSTON, cp=cp).predict())
    with pytest.raises(bh.OptionError, match="already pruned"):
        largest.prune(0.1).prune(0.01)


def test_pruning_finds_the_cheapest_subtree():
    largest = bh.tree("medv ~ .", BOSTON, cp=0, min_leaf=2)
    children, risks = largest.ensemble.children, largest.figures.risks / largest.figures.risks[0]

    def cheapest(node, cp):
        left = children[node]
        below = cheapest(left, cp) + cheapest(left + 1, cp) if left else np.inf
        return min(risks[node] + cp, below)

    for cp in np.geomspace(1e-5, 0.1, 12):
        _, splits, error = largest.prune(cp).cp_table.row(-1)
        assert error + cp * (splits + 1) == pytest.approx(cheapest(0, cp))


def test_cross_validated_errors_equal_refitting():
    table = BOSTON.with_columns(fold=np.arange(506) % 4)
    fit = bh.tree("medv ~ .", table, cp="cv", folds="fold")
    steps, total = fit.cp_table, BOSTON["medv"].var() * 505
    for step in (1, 3, 7):
        cp = float(np.sqrt(steps["cp"][step] * steps["cp"][step - 1]))
        rmse = bh.cv(bh.Tree("medv ~ .", cp=cp), table, folds="fold").scores["rmse"]
        assert steps["cv_error"][step] == pytest.approx(506 * rmse**2 / total)
    assert fit.cp == steps["cp"][steps["cv_error"].arg_min()]
    assert fit.update(rule="1se").n_leaves < fit.n_leaves


def test_cross_validation_prunes_noise_away():
    x, y = np.random.default_rng(1).normal(size=(2, 600))
    assert bh.tree("y ~ x", {"x": x, "y": y}, cp="cv", rule="1se").n_leaves == 1


def test_unsuitable_criterion_is_refused():
    with pytest.raises(bh.DataError, match=r"gini.*'medv'"):
        bh.tree("medv ~ .", BOSTON, criterion="gini")


def test_pruning_to_a_number_of_leaves():
    fit = bh.tree("medv ~ .", bh.dataset("Boston"), cp=0.001)
    for cp, splits, _ in fit.cp_table.rows():
        pruned = fit.prune(leaves=splits + 1)
        assert pruned.n_leaves == splits + 1
        assert pruned.rules() == fit.prune(cp).rules()
    with pytest.raises(bh.BetahatError, match="smaller cp"):
        fit.prune(leaves=fit.n_leaves + 1)
    with pytest.raises(bh.BetahatError, match="either cp or leaves"):
        fit.prune(0.1, leaves=3)


def test_a_size_that_the_sequence_skips_gives_the_next():
    table = {"a": [0, 0, 1, 1] * 9, "b": [0, 1, 0, 1] * 9, "y": [0, 10, 11, 2] * 9}
    with pytest.warns(bh.BetahatWarning, match="next size, 4"):
        assert bh.tree("y ~ .", table, min_leaf=1, cp=0).prune(leaves=2).n_leaves == 4


def test_the_plot_shows_class_shares():
    figure = bh.tree("Species ~ .", bh.dataset("iris")).plot("tree")
    assert any("0% 91% 9%" in text.get_text() for text in figure.axes[0].texts)
