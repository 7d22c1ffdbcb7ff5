"""No fold's base rate is ranked against another's."""

import numpy as np
import pytest

import betahat as bh

STREAM = np.random.default_rng(0)
TIME, SITE = np.arange(2000), np.arange(2000) // 200
X, NOISE = STREAM.normal(size=(2, 2000))
DRIFT = {"t": TIME, "g": SITE, "x": X, "noise": NOISE, "w": STREAM.uniform(0.1, 3, 2000)}
DRIFT["y"] = STREAM.logistic(size=2000) < 1.5 * X + (TIME - 1000) / 400
ROLES = [{"time": "t"}, {"groups": "g"}, {"groups": "g", "folds": 5, "repeats": 2}]


def logistic(formula, **options):
    return bh.GLM(formula, family="binomial", **options)


@pytest.mark.parametrize("roles", [*ROLES, {}, {"folds": "loo"}])
@pytest.mark.parametrize("weights", [None, "w"])
def test_the_null_model_scores_a_half(roles, weights):
    data = {name: values[::10] for name, values in DRIFT.items()}
    result = bh.cv(bh.Null("y ~ 1", weights=weights), data, **roles)
    assert result.scores["auc"] == result.roc().auc == pytest.approx(0.5, abs=1e-9)


@pytest.mark.parametrize("roles", ROLES[:2])
def test_the_area_is_the_mean_of_the_folds_areas(roles):
    result, y = bh.cv(logistic("y ~ x"), DRIFT, **roles), DRIFT["y"]
    folds = [result.folds == fold for fold in range(10)]
    areas = [bh.roc(y[rows], result.predictions[rows]).auc for rows in folds]
    expected = np.average(areas, weights=[y[rows].sum() for rows in folds])
    assert result.scores["auc"] == result.roc().auc == pytest.approx(expected, abs=0.003)
    assert bh.cv(logistic("y ~ noise"), DRIFT, **roles).scores["auc"] == pytest.approx(
        0.5, abs=0.05
    )


def test_a_perfect_ranking_stays_perfect_and_its_threshold_is_a_probability():
    data = DRIFT | {"x": DRIFT["y"] + STREAM.uniform(0, 0.5, 2000)}
    result = bh.cv(bh.Forest("y ~ x", trees=10), data, groups="g")
    assert result.scores["auc"] == 1
    assert result.roc().best_threshold() == pytest.approx(0.5, abs=0.3)
    assert result.roc().calibration().brier == pytest.approx(result.scores["brier"])


def test_leave_one_out_breaks_no_tie_by_the_base_rate():
    areas = []
    for seed in range(8):
        stream = np.random.default_rng(seed)
        data = {"x": stream.normal(size=60), "y": stream.random(60) < 0.5}
        areas.append(bh.cv(bh.KNN("y ~ x", k=3), data, folds="loo").scores["auc"])
    assert np.mean(areas) == pytest.approx(0.5, abs=0.07)


def test_groups_of_one_class_are_still_ranked():
    subject = np.arange(200) // 10
    data = {"id": subject, "y": subject % 2 == 0, "x": X[:200] + 2.0 * (subject % 2 == 0)}
    result = bh.cv(logistic("y ~ x"), data, folds="loo", groups="id")
    assert result.scores["auc"] == pytest.approx(bh.roc(data["y"], data["x"]).auc, abs=0.02)


def test_tuning_and_compare_use_the_same_area():
    grid = {"formula": ["y ~ 1", "y ~ noise"]}
    tuned = bh.Tuned(logistic("y ~ 1"), grid, metric="auc").fit(DRIFT, time="t")
    assert tuned.scores == pytest.approx(0.5, abs=0.05)
    compared = bh.compare({"null": bh.Null("y ~ 1")}, DRIFT, time="t", metric="auc")
    assert compared.table["auc"][0] == 0.5


def test_a_cutoff_learns_nothing_from_base_rates():
    assert np.isinf(bh.Cutoff(bh.Null("y ~ 1")).fit(DRIFT, time="t").threshold)


def test_chances_for_zeros_and_ones_get_the_class_scores():
    numbers = DRIFT | {"y": DRIFT["y"] * 1}
    for spec in (bh.Tree("y ~ x"), bh.Boost("y ~ x", rounds=20)):
        result = bh.cv(spec, numbers, folds=3)
        chances = result.predictions
        assert result.scores["brier"] == pytest.approx(np.mean((chances - numbers["y"]) ** 2))
        assert result.confusion().accuracy == pytest.approx(np.mean((chances > 0.5) == DRIFT["y"]))
        assert result.roc().auc == result.scores["auc"] > 0.65
    assert set(bh.cv(bh.LM("y ~ x + t"), numbers).scores) == {"rmse", "mae", "r_squared"}
    tuned = bh.Tuned(bh.KNN("y ~ x"), {"k": [1, 50]}, metric="accuracy")
    assert tuned.fit(numbers).best_params == {"k": 50}
