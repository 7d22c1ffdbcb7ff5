import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

SMARKET = bh.dataset("Smarket")
FORMULA = "Direction ~ Lag1 + Lag2 + Lag3 + Lag4 + Lag5 + Volume"
FIT = bh.glm(FORMULA, SMARKET, family="binomial")


@pytest.mark.parametrize("predicted", [FIT.predict(type="class"), FIT.predict() > 0.5])
def test_smarket(predicted):
    result = bh.confusion(SMARKET["Direction"], predicted)
    assert result.table.rows() == [("Down", 145, 457), ("Up", 141, 507)]
    assert_close(result.accuracy, 652 / 1250)
    assert_close([result.precision, result.fdr], [507 / 964, 457 / 964])
    assert_close([result.recall, result.specificity], [507 / 648, 145 / 602])
    assert_close([result.false_omission_rate, result.f1], [141 / 286, 1014 / 1612])
    assert "Positive class: Up" in str(result)


def test_many_classes_take_means():
    result = bh.confusion(list("aaabbc"), list("aabbbb"))
    assert result.counts.tolist() == [[2, 1, 0], [0, 2, 0], [0, 1, 0]]
    assert_close(result.by_class["precision"], [1, 0.5, np.nan])
    assert_close([result.recall, result.precision, result.fdr], [5 / 9, 0.5, 0.5])
    assert_close([result.f1, result.kappa], [(0.8 + 2 / 3) / 3, 5 / 11])
    assert bh.confusion(list("aaabbc"), list("aabbbb"), positive="b").precision == 0.5


def test_declared_order_and_a_class_never_predicted():
    truth = pl.Series(["well", "ill", "ill"], dtype=pl.Enum(["well", "ill"]))
    result = bh.confusion(truth, ["well"] * 3)
    assert (result.positive, result.recall, result.f1) == ("ill", 0, 0)
    assert np.isnan(result.precision)


def test_numbers_logicals_and_weights():
    assert bh.confusion([0, 1, 1], [0.0, 1.0, 0.0]).recall == 0.5
    assert bh.confusion([False, True, True], [0, 1, 0]).recall == 0.5
    assert bh.confusion([0, 1, 1], [False, True, False], weights=[1, 3, 1]).recall == 0.75
    assert bh.confusion(["truth", "x"], ["x", "x"]).table.columns == [".truth", "truth", "x"]


@pytest.mark.parametrize(
    ("truth", "predicted", "message"),
    [
        (["a", "a"], ["a", "b"], "only one class"),
        ([0, 1, 1], [0.0, 0.4, 1.0], "type='class'"),
        (["a", "b"], [0, 1], "not the truth's classes"),
        (["a", "b"], ["a"], "2 values"),
    ],
)
def test_bad_input(truth, predicted, message):
    with pytest.raises(bh.DataError, match=message):
        bh.confusion(truth, predicted)


def test_with_threshold(tmp_path):
    strict = FIT.with_threshold(0.55)
    expected = np.where(FIT.predict() >= 0.55, "Up", "Down")
    np.testing.assert_array_equal(strict.predict(), expected)
    np.testing.assert_array_equal(strict.predict(type="response"), FIT.predict())
    np.testing.assert_array_equal(strict.augment()["fitted"], expected)
    assert set(strict.with_threshold(-np.inf).predict()) == {"Up"}
    strict.save(tmp_path / "model.bh")
    np.testing.assert_array_equal(bh.load(tmp_path / "model.bh").predict(SMARKET), expected)
    assert strict.update(". ~ . - Volume").threshold == 0.55
    assert list(strict.predict(SMARKET[:2].with_columns(Lag1=None))) == [None, None]


def test_threshold_on_a_decision_value():
    fit = bh.perceptron("Direction ~ Today + Lag1", SMARKET.filter(pl.col("Today").abs() > 0.2))
    strict = fit.with_threshold(1.5)
    np.testing.assert_array_equal(strict.predict() == "Up", fit.predict(type="link") >= 1.5)


def test_bad_thresholds():
    with pytest.raises(bh.OptionError, match="from 0 to 1"):
        FIT.with_threshold(30)
    with pytest.raises(bh.DataError, match="numbers"):
        bh.lm("Today ~ Lag1", SMARKET).with_threshold(0.5)
    with pytest.raises(bh.DataError, match="3 classes"):
        bh.null("Species ~ .", bh.dataset("iris")).with_threshold(0.5)


def test_cutoff_is_chosen_on_held_out_rows():
    stream = np.random.default_rng(0)
    x = stream.normal(size=4000)
    data = {"x": x, "y": stream.random(len(x)) < 1 / (1 + np.exp(-2 * x))}
    spec = bh.KNN("y ~ x", k=100)
    fit = bh.Cutoff(spec, cost_fn=4).fit(data)
    assert fit.threshold == bh.cv(spec, data, folds=5).roc().best_threshold(cost_fn=4)
    assert abs(fit.threshold - 0.2) < 0.07
    nested = bh.cv(fit.spec, data, folds=3)
    assert nested.chosen.columns == ["fold", "threshold"]
    assert nested.confusion().recall > bh.cv(spec, data, folds=3).confusion().recall + 0.1
