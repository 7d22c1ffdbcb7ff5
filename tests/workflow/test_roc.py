import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import assert_close, fixture

import betahat as bh

CASES = fixture("roc")
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
BIOPSY = bh.dataset("biopsy").drop("ID").drop_nulls()


def r_numbers(texts):
    return np.array([np.nan if text is None else float(text) for text in texts])


@each_case
def test_area_interval_and_tests_are_those_of_proc(case):
    curve, other = bh.roc(case["truth"], case["first"]), bh.roc(case["truth"], case["second"])
    assert_close(curve.auc, case["auc"])
    assert_close(curve.auc_std_error**2, case["variance"])
    assert_close(curve.auc_interval(), case["interval"])
    assert_close(curve.auc_interval(0.8), case["interval_80"])
    assert_close(curve.test(other), case["paired"])
    part = bh.roc(case["truth"][: case["part"]], case["second"][: case["part"]])
    assert_close(curve.test(part, paired=False), case["unpaired"])


@each_case
def test_table_and_cheapest_threshold_are_those_of_proc(case):
    curve = bh.roc(case["truth"], case["first"])
    for name, expected in case["table"].items():
        assert_close(curve.table[name], r_numbers(expected), atol=1e-14)
    cheapest = curve.best_threshold(cost_fn=5)
    assert np.isclose(cheapest, r_numbers(case["cheapest"]), rtol=1e-12).any()


def test_a_backwards_score_is_not_turned_round():
    curve = bh.roc([0, 0, 0, 0, 1, 1, 1, 1], [0.9, 0.7, 0.6, 0.3, 0.6, 0.4, 0.2, 0.1])
    assert curve.auc == 0.15625
    assert_close(curve.auc_std_error**2, 0.022786458, rtol=1e-7)
    assert_close(curve.auc_interval(), [0, 0.45211017], rtol=1e-7)
    assert "wrong way round" in str(curve)


def test_biopsy():
    p = bh.glm("class ~ .", BIOPSY, family="binomial").predict()
    assert_close(bh.roc(BIOPSY["class"], p).auc, 0.9963248, rtol=1e-7)
    scores = bh.calibration(BIOPSY["class"], p)
    assert_close(scores.brier, 0.020919, rtol=3e-5)
    assert_close(scores.log_loss, 102.8882 / 2 / 683, rtol=1e-6)


@pytest.mark.parametrize(
    "truth",
    [
        [False, True, False, True],
        ["no", "yes", "no", "yes"],
        np.array([-1, 1, -1, 1]),
        pl.Series(["z", "a", "z", "a"], dtype=pl.Enum(["z", "unused", "a"])),
        pd.Series(pd.Categorical(["z", "a", "z", "a"], ["z", "a"]), index=[3, 2, 1, 0]),
    ],
)
def test_the_second_level_is_positive(truth):
    assert bh.roc(truth, [1, 2, 3, 4]).auc == 0.75


def test_another_class_may_be_named_positive():
    assert bh.roc(list("abab"), [1, 2, 3, 4], positive="a").auc == 0.25
    assert bh.roc(list("abca"), [3, 1, 2, 4], positive="a").classes == ("the rest", "a")


def test_later_changes_to_the_scores_change_nothing():
    score = np.array([1.0, 2, 3, 4])
    curves = [bh.roc([0, 1, 0, 1], given) for given in (score, pl.Series(score), pd.Series(score))]
    score[:] = 0
    assert [curve.auc for curve in curves] == [0.75] * 3


def test_whole_weights_are_repeated_rows():
    stream = np.random.default_rng(0)
    truth, weights = stream.random(80) < 0.4, stream.integers(0, 4, 80)
    score = (truth + stream.normal(size=80)).round(1)
    weighted = bh.roc(truth, score, weights=weights)
    repeated = bh.roc(truth.repeat(weights), score.repeat(weights))
    assert_close(weighted.auc, repeated.auc)
    assert_close(weighted.average_precision, repeated.average_precision)
    assert_close(*(curve.costs(1, 3)["cost"].min() for curve in (weighted, repeated)))


def test_average_precision_and_its_curves():
    curve = bh.roc([1, 0, 1, 0, 0, 1], [6, 5, 4, 4, 2, 1])
    assert_close(curve.average_precision, (1 + 2 / 4 + 3 / 6) / 3)
    assert curve.precision_recall["precision"].to_list() == [1, 0.5, 0.5, 0.4, 0.5]
    assert curve.detection_error.row(0) == (np.inf, 0, 1)


def test_neighbouring_floats_are_told_apart():
    low = 0.3
    curve = bh.roc([0, 1], [low, np.nextafter(low, 1)])
    assert curve.auc == 1
    assert low < curve.best_threshold() <= np.nextafter(low, 1)


@pytest.mark.parametrize("stakes", [(1, 1, 0, 0), (1, 4, 0, 0), (3, 1, 0, 0), (1, 1, 2, 0.5)])
def test_cheapest_threshold_of_a_calibrated_classifier(stakes):
    stream = np.random.default_rng(1)
    p = stream.random(400_000)
    cost_fp, _, _, reward_tn = stakes
    found = bh.roc(stream.random(len(p)) < p, p).best_threshold(*stakes)
    assert abs(found - (cost_fp + reward_tn) / sum(stakes)) < 0.02


def test_calibration_bins():
    stream = np.random.default_rng(2)
    p = stream.random(50_000)
    table = bh.calibration(stream.random(len(p)) < p**2, p, bins=5).table
    assert table["count"].to_list() == [10_000] * 5
    assert_close(table["observed"], table["predicted"] ** 2 + 0.2**2 / 12, atol=0.015)
    tied = bh.calibration([0, 1, 1, 1] * 5, [0.5] * 20).table
    # R: prop.test(15, 20, correct = FALSE)
    assert_close(tied.rows(), [(0.5, 0.75, 0.5312991, 0.8881383, 20)], rtol=1e-6)


def test_missing_rows_are_left_out_and_counted():
    with pytest.warns(bh.BetahatWarning, match="2 rows"):
        assert bh.roc([0, 1, None, 1, 0], [1, 2, 3, np.nan, 0]).auc == 1


def test_equal_curves_do_not_differ():
    curve = bh.roc([0, 1, 0, 1], [1, 2, 3, 4])
    assert curve.test(curve) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bh.roc([1, 1, 1], [1, 2, 3]), "only one class"),
        (lambda: bh.roc([True, True], [1, 2]), "only one class"),
        (lambda: bh.roc([0, 1], [1, 2, 3]), "2 values.*has 3"),
        (lambda: bh.roc([0.1, 0.5, 0.7], [0, 1, 1]), "3 classes"),
        (lambda: bh.roc([0, 1], ["a", "b"]), "must be numbers"),
        (lambda: bh.roc([0, 1], [0, np.inf]), "infinite"),
        (lambda: bh.roc([], []), "no rows"),
        (lambda: bh.roc([0, 1], None), "not None"),
        (lambda: bh.roc([0, 1], np.eye(2)), "one dimension"),
        (lambda: bh.roc([0, 1], [0, 1], weights=[1, -1]), "Weights"),
        (lambda: bh.roc(["no", "yes"], [0, 1], positive="Yes"), "Did you mean 'yes'"),
        (lambda: bh.roc([0, 0, 1], [0, 1, 2]).auc_interval(), "two rows"),
        (lambda: bh.roc([0, 1], [0, 1]).best_threshold(-1, 1), "positive amounts"),
        (lambda: bh.roc([0, 1], [0, 1]).best_threshold(np.nan), "finite"),
        (lambda: bh.roc([0, 1] * 2, range(4)).test(bh.roc([1, 0] * 2, range(4))), "same rows"),
        (lambda: bh.calibration([0, 1], [-2, 3]), "between 0 and 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call()


@pytest.mark.parametrize("decimals", [0, 2, 4, 15])
@pytest.mark.parametrize("height", [7, 3_000, 700_000])
def test_any_number_of_distinct_scores(height, decimals):
    stream = np.random.default_rng(height)
    truth = np.arange(height) % 3 == 0
    score = (truth + stream.normal(size=height)).round(decimals)
    negatives, positives = np.sort(score[~truth]), score[truth]
    beaten = sum(np.searchsorted(negatives, positives, side) for side in ("left", "right"))
    curve = bh.roc(truth.astype(int), score)
    assert_close(curve.auc, beaten.mean() / 2 / len(negatives), rtol=1e-12)
    assert curve.table.height == len(np.unique(score)) + 1
    assert_close(
        curve.scored.ranking.contributions[truth] * len(positives),
        beaten / 2 / len(negatives) - curve.auc,
        atol=1e-12,
    )


def test_a_third_class_or_a_second_one_may_come_last():
    truth = np.zeros(300_000, dtype=np.int64)
    truth[-1] = 1
    assert bh.roc(truth, np.arange(len(truth))).auc == 1
    truth[0] = 2
    with pytest.raises(bh.DataError, match="3 classes"):
        bh.roc(truth, np.arange(len(truth)))


def test_a_paired_test_outlives_the_callers_scores():
    truth, score = np.arange(50) % 2, np.random.default_rng(0).normal(size=50)
    first, expected = bh.roc(truth, score), bh.roc(truth, score).test(bh.roc(truth, score**2))
    score **= 2
    assert first.test(bh.roc(truth, score)) == expected
    assert score.flags.writeable
