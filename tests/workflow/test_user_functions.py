"""Average precision, gains, and a user's function as a metric or a statistic."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from support import assert_close

import betahat as bh
from betahat.core.ranking import Ranking

BOSTON = bh.dataset("Boston")
DEAR = bh.GLM("medv > 25 ~ lstat", family="binomial")


def test_average_precision_is_among_the_scores():
    run = bh.cv(DEAR, BOSTON, 5)
    expected = metrics.average_precision_score(BOSTON["medv"] > 25, run.predictions)
    assert run.scores["average_precision"] == pytest.approx(expected)


def test_each_rows_part_in_average_precision_is_its_derivative():
    stream = np.random.default_rng(0)
    y, scores, weights = stream.random(30) < 0.4, stream.integers(9, size=30) / 9, stream.random(30)
    ranking, step = Ranking.of(y, scores, weights), 1e-7
    moved = [
        metrics.average_precision_score(y, scores, sample_weight=weights * (1 + step * row))
        for row in np.eye(30)
    ]
    slopes = (np.array(moved) - ranking.average_precision) / step
    assert_close(ranking.by_row(ranking.precision_influences), slopes, atol=1e-6)


def test_gains():
    table = bh.roc([1, 0, 1, 0], [0.9, 0.8, 0.3, 0.1]).gains
    assert_close(
        table["share", "gain", "lift"].to_numpy().T.ravel()[4:], [0.5, 0.5, 1, 1, 2, 1, 4 / 3, 1]
    )


def test_a_function_gets_the_score_and_error_of_its_built_in_twin():
    def mae(y, predicted):
        return np.abs(y - predicted).mean()

    run = bh.cv(bh.LM("medv ~ ."), BOSTON, 11, metric=mae)
    assert run.scores["user_mae"] == pytest.approx(run.scores["mae"])
    assert run.std_errors["user_mae"] == pytest.approx(run.std_errors["mae"])
    weighted = bh.cv(bh.LM("medv ~ rm", weights="age"), BOSTON, metric=metrics.mean_absolute_error)
    assert weighted.scores["mean_absolute_error"] == pytest.approx(weighted.scores["mae"])


@pytest.mark.parametrize(
    ("response", "metric"),
    [
        ("medv", metrics.r2_score),
        ("medv", metrics.median_absolute_error),
        ("medv", lambda y, p: np.corrcoef(y, p)[0, 1]),
        ("medv > 25", metrics.roc_auc_score),
        ("medv > 25", lambda y, p: metrics.f1_score(y, p > 0.5)),
        ("cut(medv, 3)", metrics.log_loss),
    ],
)
def test_which_way_is_better_is_found(response, metric):
    specs = {x: bh.KNN(f"{response} ~ {x}", k=20) for x in ("dis", "lstat")}
    result = bh.compare(specs, BOSTON, 3, metric=metric)
    assert result.table["model"][0] == "lstat"
    assert result.metric in result.corrected_scores and result.metric in str(result)


def test_a_fit_that_a_function_tuned_is_saved(tmp_path):
    fit = bh.Tuned(bh.KNN("medv ~ ."), {"k": [300, 3]}, metric=metrics.r2_score).fit(BOSTON)
    fit.save(tmp_path / "fit.bh")
    loaded = bh.load(tmp_path / "fit.bh")
    assert loaded.best_params == {"k": 3} and loaded.results.equals(fit.results)
    assert str(loaded.own_summary()) == str(fit.own_summary())
    with pytest.raises(bh.OptionError, match="Give metric=r2_score again"):
        loaded.update(data=BOSTON)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (3, "metric must be the name"),
        (lambda y: 1, "metric must take"),
        (lambda y, p: y - p, "return one number"),
        (lambda y, p: 1, "does not tell good predictions"),
    ],
)
def test_a_bad_metric(metric, message):
    with pytest.raises(bh.OptionError, match=message):
        bh.compare({"lm": bh.LM("medv ~ .")}, BOSTON, metric=metric)


def test_the_bootstrap_of_a_mean_has_its_standard_error():
    result = bh.bootstrap(lambda rows: rows["medv"].mean(), BOSTON["medv", "rm"], times=2000)
    _, estimate, std_error, *_ = result.tidy().row(0)
    assert estimate == BOSTON["medv"].mean()
    assert std_error == pytest.approx(BOSTON["medv"].std() / 506**0.5, rel=0.05)
    assert "2,000 resamples" in str(result) and "Out of bag" not in str(result)


def test_a_statistic_sees_the_resamples_that_a_spec_does():
    def slope(rows):
        return {"rm": np.polyfit(rows["rm"], rows["medv"], 1)[0]}

    spec, options = bh.LM("medv ~ rm"), {"times": 20, "seed": 3, "groups": "rad"}
    expected = bh.bootstrap(spec, BOSTON, **options).replicates["rm"]
    assert_close(bh.bootstrap(slope, BOSTON.to_pandas(), **options).replicates["rm"], expected)
    of_fit = bh.bootstrap(spec, BOSTON, statistic=lambda fit: [fit.coef["rm"], 1], **options)
    assert_close(of_fit.replicates["statistic_1"], expected)


def test_a_statistic_that_fails():
    result = bh.bootstrap(lambda rows: 1 / rows["x"].max(), pl.DataFrame({"x": [0, 0, 1]}), 50)
    assert "resamples failed. The first: ZeroDivisionError" in str(result)
    with pytest.raises(bh.OptionError, match="must return a number"):
        bh.bootstrap(lambda rows: "high", BOSTON)
    with pytest.raises(bh.OptionError, match="statistic must be a function"):
        bh.bootstrap(bh.LM("medv ~ rm"), BOSTON, statistic="mean")
