"""What is done with a fitted forest or boosted model: explaining it, and intervals."""

import numpy as np

import betahat as bh
from benchmarks.harness import Job, in_r, loss_within, same_numbers
from benchmarks.jobs.trees import arrays, medium
from betahat.runtime.threads import thread_count

TREES = {"trees": 100}
GRID = np.linspace(0, 1, 50)
AVERAGED_ROWS = 2_000


def our_forest(train):
    return bh.forest("y ~ .", train, **TREES)


def our_boost(train):
    return bh.boost("y ~ .", train, rounds=200)


def their_boost(train):
    from sklearn.ensemble import HistGradientBoostingRegressor

    model = HistGradientBoostingRegressor(max_iter=200, l2_regularization=1, early_stopping=False)
    return model.fit(*arrays(train))


def ranger_call(train, options):
    return f"""ranger::ranger(x = train[names(train) != 'y'], y = train$y, {options},
        num.trees = {TREES["trees"]}, mtry = {(train.width - 1) // 3}, verbose = FALSE,
        num.threads = {thread_count()}, seed = 1)"""


def in_column_order(importance, table):
    by_term = dict(importance.iter_rows())
    return [by_term[name] for name in table.columns[:-1]]


def our_oob_importance(data):
    return lambda: in_column_order(our_forest(data[0]).importance(), data[0])


def oob_importance_with_ranger(data):
    timed = ranger_call(data[0], "importance = 'permutation'")
    return in_r({"train": data[0]}, "", timed, "unname(result$variable.importance)")


def our_importance(data):
    fit = our_boost(data[0])
    return lambda: in_column_order(fit.importance(data=data[1]), data[1])


def importance_with_sklearn(data):
    from sklearn.inspection import permutation_importance

    model, options = their_boost(data[0]), {"scoring": "neg_mean_squared_error", "n_repeats": 3}
    return lambda: permutation_importance(model, *arrays(data[1]), **options).importances_mean


def our_dependence(data):
    fit, rows = our_boost(data[0]), data[0][:AVERAGED_ROWS]
    return lambda: fit.partial_dependence("x0", rows, values=GRID)["prediction"].to_numpy()


def dependence_with_sklearn(data):
    """The exact mean, as ours is. Its "recursion" reads no rows, and only approximates that."""
    from sklearn.inspection import partial_dependence

    model, rows = their_boost(data[0]), data[0][:AVERAGED_ROWS]
    options = {"method": "brute", "custom_values": {0: GRID}}
    return lambda: partial_dependence(model, arrays(rows)[0], [0], **options)["average"]


def interval_score(lower, upper, y):
    """The width, and a penalty for each miss of a 90% interval (Gneiting and Raftery 2007)."""
    return np.mean(upper - lower + 20 * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0)))


def our_intervals(data):
    fit, y = our_forest(data[0]), data[1]["y"].to_numpy()

    def predict():
        _, lower, upper = fit.predict(data[1], interval="prediction", level=0.9)
        return interval_score(lower.to_numpy(), upper.to_numpy(), y)

    return predict


def intervals_with_ranger(data):
    """At the same ranks among the trees' draws: ranger's own for 5% would cover only 88%."""
    tail = (0.05 * (TREES["trees"] + 1) - 1) / (TREES["trees"] - 1)
    return in_r(
        {"train": data[0], "test": data[1]},
        f"fit <- {ranger_call(data[0], 'quantreg = TRUE')}",
        f"""predict(fit, test, type = 'quantiles', quantiles = c({tail}, {1 - tail}),
            num.threads = {thread_count()})$predictions""",
        """mean(result[, 2] - result[, 1] +
            20 * (pmax(result[, 1] - test$y, 0) + pmax(test$y - result[, 2], 0)))""",
    )


JOBS = {
    "forest-importance": Job(
        "100 trees with out-of-bag importance; 10,000 x 20",
        medium,
        {"betahat": our_oob_importance, "ranger": oob_importance_with_ranger},
        same_numbers(0.1),
    ),
    "boost-importance": Job(
        "three shuffles of 20,000 x 20; 200 rounds",
        medium,
        {"betahat": our_importance, "scikit-learn": importance_with_sklearn},
        same_numbers(0.1),
    ),
    "boost-dependence": Job(
        "partial dependence at 50 values over 2,000 rows; 200 rounds",
        medium,
        {"betahat": our_dependence, "scikit-learn": dependence_with_sklearn},
        same_numbers(0.05),
    ),
    "forest-intervals": Job(
        "90% prediction intervals for 20,000 rows; 100 trees on 10,000 x 20",
        medium,
        {"betahat": our_intervals, "ranger": intervals_with_ranger},
        loss_within(0.03),
    ),
}
