import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from support import assert_close

import betahat as bh
from betahat.core.scores import Truth
from betahat.workflow.comparing.stack_row import validated_stack
from betahat.workflow.stacking.weights import stacking_weights

BOSTON, IRIS = bh.dataset("Boston"), bh.dataset("iris")


def best_on_simplex(loss, count):
    sums_to_one = {"type": "eq", "fun": lambda w: w.sum() - 1}
    start, bounds = np.full(count, 1 / count), [(0, 1)] * count
    return minimize(loss, start, bounds=bounds, constraints=sums_to_one, tol=1e-12).x


def test_weights_minimise_held_out_squared_error():
    specs = {
        "lm": bh.LM("medv ~ ."),
        "knn": bh.KNN("medv ~ rm + lstat"),
        "mean": bh.Null("medv ~ 1"),
    }
    fit = bh.Stack(specs).fit(BOSTON)
    held_out = np.column_stack([bh.cv(spec, BOSTON, 5).predictions for spec in specs.values()])
    expected = best_on_simplex(
        lambda w: np.mean((held_out @ w - BOSTON["medv"].to_numpy()) ** 2), 3
    )
    assert_close(list(fit.weights.values()), expected, atol=1e-5)
    assert list(fit.members) == ["lm", "knn"]
    mean = sum(fit.weights[name] * specs[name].fit(BOSTON).predict(BOSTON) for name in specs)
    assert_close(fit.predict(BOSTON), mean)


def test_weights_minimise_held_out_log_loss():
    rows = BOSTON.with_columns(pl.col("medv") > 22)
    specs = {x: bh.GLM(f"medv ~ {x}", family="binomial") for x in ("rm", "lstat", "ptratio + tax")}
    shares = np.column_stack([bh.cv(spec, rows, 5).predictions for spec in specs.values()])
    given = np.where(rows["medv"].to_numpy()[:, None], shares, 1 - shares)
    expected = best_on_simplex(lambda w: -np.log(given @ w).mean(), 3)
    assert_close(list(bh.Stack(specs).fit(rows).weights.values()), expected, atol=1e-4)


def test_a_transformed_response_is_averaged_in_its_own_units():
    specs = {x: bh.LM(f"log(medv) ~ {x}") for x in ("rm", "lstat")}
    fit = bh.Stack(specs).fit(BOSTON)
    prices = sum(fit.weights[name] * np.exp(one.predict()) for name, one in fit.members.items())
    assert_close(fit.predict(), np.log(prices))


def test_steps_and_updates_reach_each_formula():
    stack = bh.Stack({"a": bh.LM("medv ~ rm + age"), "b": bh.LM("medv ~ lstat + age")})
    gaps = BOSTON.with_columns(BOSTON["lstat"].clone().scatter(3, None))
    assert stack.fit(gaps).nobs == 505
    assert np.isfinite(bh.Pipeline(bh.Impute(), bh.Scale(), stack).fit(gaps).predict(gaps)).all()
    updated = stack.fit(BOSTON).update(". ~ . - age")
    assert [one.blueprint.columns for one in updated.members.values()] == [("rm",), ("lstat",)]
    assert set(updated.importance()["term"]) == {"rm", "lstat"}


def test_given_shares_are_the_weights():
    specs = {x: bh.LM(f"medv ~ {x}") for x in ("rm", "lstat", "age")}
    fit = bh.Stack(specs, shares={"rm": 1, "age": 3}).fit(BOSTON)
    assert fit.weights == {"rm": 0.25, "lstat": 0, "age": 0.75}
    with pytest.raises(bh.OptionError, match="shares must"):
        bh.Stack(specs, shares={"room": 1})


def test_a_model_that_fails_gets_no_weight():
    stack = bh.Stack({"lm": bh.LM("medv ~ ."), "knn": bh.KNN("medv ~ .", k=500)})
    with pytest.warns(bh.BetahatWarning, match="'knn' has no weight.*k is 500"):
        assert stack.fit(BOSTON).weights == {"lm": 1, "knn": 0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({},), "specs must hold"),
        (([bh.LM("y ~ x")],), "specs must be a dict"),
        (({"a": bh.LM("y ~ x")}, 1), "folds must be"),
        (({"a": bh.LM("y ~ x"), "b": bh.LM("log(y) ~ x")},), "one response"),
        (({"a": bh.Perceptron("y ~ x")},), "'a' gives no probabilities"),
    ],
)
def test_bad_options(arguments, message):
    with pytest.raises(bh.OptionError, match=message):
        bh.Stack(*arguments)


def stack_row(rows, **options):
    specs = {x: bh.LM(f"medv ~ {x}") for x in ("rm", "lstat")}
    return validated_stack(bh.compare(specs, rows, **options).validations)


@pytest.mark.parametrize(
    "options",
    [{"folds": 2}, {"folds": 4}, {"folds": 5, "repeats": 2}, {"folds": "loo"}, {"time": "age"}],
    ids=str,
)
def test_no_fold_has_a_say_in_its_own_weights(options):
    before = stack_row(BOSTON, **options)
    for fold in (0, 1, before.folds.max()):
        held = before.folds == fold
        changed = BOSTON.with_columns(pl.col("medv") + 50 * held.reshape(506, -1)[:, 0])
        found, expected = (
            run.predictions.reshape(506, -1)[:, 0][held.reshape(506, -1)[:, 0]]
            for run in (stack_row(changed, **options), before)
        )
        assert_close(found, expected)


def test_the_stack_beats_members_that_know_different_things():
    single = bh.cv(bh.LM("medv ~ lstat"), BOSTON, 5).scores["rmse"]
    assert stack_row(BOSTON, folds=5).scores["rmse"] < 0.95 * single


@pytest.mark.parametrize("error", [1e30, np.nan])
def test_a_wild_or_failed_member_spoils_no_weight(error):
    truth, tame = Truth("y", np.zeros(50)), np.random.default_rng(0).normal(size=(50, 2))
    found = stacking_weights(truth, np.column_stack([np.full(50, error), tame]))
    assert_close(found, [0, *stacking_weights(truth, tame)])
