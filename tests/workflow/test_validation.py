import numpy as np
import polars as pl
import pytest
from support import assert_close

import betahat as bh

BOSTON, BIOPSY, IRIS = map(bh.dataset, ["Boston", "biopsy", "iris"])
LOGISTIC = bh.GLM("class ~ V1 + V6", family="binomial")


def by_hand(spec, data, folds, **options):
    predictions = np.full(data.height, np.nan)
    for fold in range(folds.max() + 1):
        fit = spec.fit(data.filter((folds != fold) & (folds >= 0)))
        predictions[folds == fold] = fit.predict(data.filter(folds == fold), **options)
    return predictions


@pytest.mark.parametrize(
    "spec", [bh.LM("medv ~ ."), bh.LM("medv ~ ns(lstat, 4) + scale(rm)"), bh.KNN("medv ~ .")]
)
def test_regression_equals_refitting_by_hand(spec):
    result = bh.cv(spec, BOSTON, folds=11)
    assert_close(result.predictions, by_hand(spec, BOSTON, result.folds))
    y = BOSTON["medv"].to_numpy()
    errors = y - result.predictions
    expected = [
        np.sqrt(np.mean(errors**2)),
        np.abs(errors).mean(),
        1 - np.mean(errors**2) / y.var(),
    ]
    assert_close([result.scores[name] for name in ("rmse", "mae", "r_squared")], expected)
    by_fold = np.bincount(result.folds, np.abs(errors)) / 46
    assert_close(result.std_errors["mae"], by_fold.std(ddof=1) / np.sqrt(11))


def test_two_classes_equal_refitting_by_hand():
    result = bh.cv(LOGISTIC, BIOPSY, folds=5)
    assert_close(result.predictions, by_hand(LOGISTIC, BIOPSY, result.folds))
    used = result.folds >= 0
    assert used.sum() == 683
    assert "16 rows dropped" in str(result)
    p, y = result.predictions[used], (BIOPSY["class"] == "malignant").to_numpy()[used]
    beats = np.sign(p[y][:, None] - p[~y]).mean() / 2 + 0.5
    expected = {
        "accuracy": np.mean((p > 0.5) == y),
        "error": np.mean((p > 0.5) != y),
        "log_loss": -np.log(np.where(y, p, 1 - p)).mean(),
        "brier": np.mean((p - y) ** 2),
        "auc": beats,
        "average_precision": np.mean([y[p >= each].mean() for each in p[y]]),
    }
    assert result.scores == pytest.approx(expected, rel=1e-12)
    assert_close([result.roc().auc, result.calibration().brier], [beats, expected["brier"]])
    assert_close(result.confusion().accuracy, expected["accuracy"])


def test_many_classes():
    result = bh.cv(bh.KNN("Species ~ ."), IRIS, folds=5)
    assert_close(
        result.scores["accuracy"], np.mean(result.predictions == IRIS["Species"].to_numpy())
    )
    areas = [result.roc(name).auc for name in ("setosa", "versicolor", "virginica")]
    assert_close(result.scores["auc"], np.mean(areas))
    with pytest.raises(bh.OptionError, match="positive="):
        result.roc()


def test_leave_one_out_is_the_press_statistic():
    rows = bh.lm("medv ~ lstat + rm", BOSTON).augment()
    result = bh.cv(bh.LM("medv ~ lstat + rm"), BOSTON, folds="loo")
    assert_close(result.scores["rmse"] ** 2, ((rows["resid"] / (1 - rows["hat"])) ** 2).mean())
    assert "Leave-one-out" in str(result)


def test_repeats_and_seeds():
    spec = bh.LM("medv ~ lstat")
    once, repeated = bh.cv(spec, BOSTON), bh.cv(spec, BOSTON, repeats=3)
    assert repeated.predictions.shape == repeated.folds.shape == (506, 3)
    assert_close(repeated.predictions[:, 0], once.predictions)
    errors = BOSTON["medv"].to_numpy()[:, None] - repeated.predictions
    assert_close(repeated.scores["rmse"], np.sqrt(np.mean(errors**2, axis=0)).mean())
    assert bh.cv(spec, BOSTON, seed=1).scores != once.scores


def test_columns_that_steer_the_folds_are_not_predictors():
    data = BOSTON.select("medv", "lstat", fold=np.arange(506) % 4 * 10)
    result = bh.cv(bh.LM("medv ~ ."), data, folds="fold")
    assert result.folds.tolist() == (np.arange(506) % 4).tolist()
    assert_close(result.predictions, by_hand(bh.LM("medv ~ lstat"), data, result.folds))


@pytest.mark.parametrize("groups", [None, "country"])
@pytest.mark.parametrize("model", [bh.LM, bh.KNN])
def test_time_order(model, groups):
    data, spec = bh.dataset("gapminder"), model("lifeExp ~ log(gdpPercap)")
    result = bh.cv(spec, data, folds=3, time="year", groups=groups)
    assert np.isnan(result.predictions[data["year"].to_numpy() < 1967]).all()
    for fold in range(3):
        test = data.filter(result.folds == fold)
        train = data.filter(pl.col("year") < test["year"].min())
        train = (
            train.filter(~pl.col("country").is_in(test["country"].to_list())) if groups else train
        )
        assert_close(result.predictions[result.folds == fold], spec.fit(train).predict(test))


def test_a_transformed_response_is_scored_in_its_own_units():
    result = bh.cv(bh.LM("log(medv) ~ lstat"), BOSTON)
    assert_close(
        result.scores["mae"], np.abs(BOSTON["medv"].to_numpy() - result.predictions).mean()
    )


def test_weights_count_and_weight_zero_is_no_row():
    data = BOSTON.with_columns(w=np.arange(506) % 3)
    spec = bh.LM("medv ~ lstat", weights="w")
    result, without = bh.cv(spec, data), bh.cv(spec, data.filter(pl.col("w") > 0))
    assert result.scores == without.scores
    assert result.std_errors == without.std_errors
    assert "169 rows of weight zero" in str(result)
    errors = np.nan_to_num(data["medv"].to_numpy() - result.predictions)
    assert_close(result.scores["mae"], np.average(np.abs(errors), weights=data["w"]))


@pytest.mark.parametrize("folds", [5, "loo"])
def test_a_rare_level_is_handled_and_named(folds):
    result = bh.cv(bh.LM("Price ~ Horsepower + Cylinders"), bh.dataset("Cars93"), folds=folds)
    assert np.isfinite(result.predictions).all()
    assert any("'Cylinders'" in note and "rotary" in note for note in result.notes)


def test_cut_past_its_training_range():
    assert np.isfinite(bh.cv(bh.LM("medv ~ cut(lstat, 3)"), BOSTON).predictions).all()


def test_a_row_without_a_prediction_is_scored_as_the_null_model():
    # Below a training set's mean by too much, the logarithm is undefined.
    data = pl.DataFrame({"x": [-9.0, *range(11)], "y": range(12), "fold": [0, 1, 2] * 4})
    result = bh.cv(bh.LM("y ~ log(scale(x) + 2.7)"), data, folds="fold")
    assert result.predictions[0] == data.filter(pl.col("fold") > 0)["y"].mean()
    assert "no prediction for 1 held-out row" in str(result)


def test_rare_classes():
    x = np.arange(40.0)
    with pytest.raises(bh.DataError, match=r"'b' of 'y' \(1 row\) is too rare"):
        bh.cv(bh.Null("y ~ x"), {"x": x, "y": ["a"] * 39 + ["b"]})
    with pytest.warns(bh.BetahatWarning, match=r"too few rows.*c \(1\)"):
        result = bh.cv(bh.KNN("y ~ x"), {"x": x, "y": ["a"] * 20 + ["b"] * 19 + ["c"]})
    assert result.predictions[-1] == "b"
    assert "counted as missed: c" in str(result)


def test_warnings_in_folds_are_gathered():
    result = bh.cv(bh.GLM("Species ~ Petal.Length", family="binomial"), IRIS[:100], folds=4)
    assert any(note.startswith("In 4 of 4 folds") for note in result.notes)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (bh.LM("medv ~ ."), {"folds": 507}, "507 folds from 506 rows"),
        (bh.LM("medv ~ ."), {"folds": 1}, "at least 2"),
        (bh.LM("medv ~ ."), {"groups": "chas"}, "10 folds from 2 groups"),
        (bh.LM("medv ~ ."), {"groups": "town"}, "no column 'town'"),
        (bh.LM("medv ~ ."), {"repeats": 0}, "repeats"),
        (bh.KNN("medv ~ .", k=500), {}, "k is 500"),
        ("medv ~ .", {}, "Expected a spec"),
    ],
)
def test_bad_input(spec, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.cv(spec, BOSTON, **options)
