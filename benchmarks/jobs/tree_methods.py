"""What is done with a fitted forest or boosted model: explaining it, intervals, and loading it."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import betahat as bh
from benchmarks.harness import Job, in_r, loss_within, same_numbers
from benchmarks.jobs.trees import arrays, forest_model, friedman, medium, small
from betahat.runtime.threads import thread_count

TREES = {"trees": 100}
GRID = np.linspace(0, 1, 50)
AVERAGED_ROWS = 2_000


def our_forest(train):
    return bh.forest("y ~ .", train, **TREES)


def our_boost(train):
    return bh.boost("y ~ .", train, rounds=200)


def their_forest(package, train):
    return forest_model(package, TREES, train).fit(*arrays(train))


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
    repeats = 1 if data[0].height > 1_000 else 10
    return in_r({"train": data[0]}, "", timed, "unname(result$variable.importance)", repeats)


def our_importance(data):
    fit = our_boost(data[0])
    return lambda: in_column_order(fit.importance(data=data[1]), data[1])


def importance_with_sklearn(data):
    from sklearn.inspection import permutation_importance

    model, options = their_boost(data[0]), {"scoring": "neg_mean_squared_error", "n_repeats": 3}
    return lambda: permutation_importance(model, *arrays(data[1]), **options).importances_mean


def our_dependence(fit_to, data):
    fit, rows = fit_to(data[0]), data[0][:AVERAGED_ROWS]
    return lambda: fit.partial_dependence("x0", rows, values=GRID)["prediction"].to_numpy()


def dependence_with_sklearn(fit_to, method, data):
    from sklearn.inspection import partial_dependence

    model, rows = fit_to(data[0]), data[0][:AVERAGED_ROWS]
    # Boosting's recursion leaves out the starting score.
    start = data[0]["y"].mean() if method == "recursion" and fit_to is their_boost else 0
    options = {"method": method, "custom_values": {0: GRID}}
    return lambda: start + partial_dependence(model, arrays(rows)[0], [0], **options)["average"]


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


def round_trip(save, load, predict, data):
    def call():
        with tempfile.TemporaryDirectory() as folder:
            save(Path(folder, "model"))
            loaded = load(Path(folder, "model"))
        return np.mean((predict(loaded, data[1][:100]) - data[1]["y"][:100].to_numpy()) ** 2)

    return call


def our_round_trip(data):
    return round_trip(our_forest(data[0]).save, bh.load, lambda fit, rows: fit.predict(rows), data)


def round_trip_with_pickle(data):
    model = their_forest("sklearn", data[0]).set_params(n_jobs=1)
    return round_trip(
        lambda path: path.write_bytes(pickle.dumps(model, protocol=5)),
        lambda path: pickle.loads(path.read_bytes()),
        lambda fit, rows: fit.predict(arrays(rows)[0]),
        data,
    )


def oob_importance_job(shape, make_data, tolerance):
    entrants = {"betahat": our_oob_importance, "ranger": oob_importance_with_ranger}
    description = f"100 trees with out-of-bag importance; {shape}"
    return Job(description, make_data, entrants, same_numbers(tolerance))


def dependence_job(description, ours, rivals):
    """Recursion weighs each branch by its training rows, which only approximates the mean."""
    entrants = {name: partial(dependence_with_sklearn, *rival) for name, rival in rivals.items()}
    return Job(
        f"partial dependence at 50 values over 2,000 rows; {description}",
        medium,
        {"betahat": partial(our_dependence, ours), **entrants},
        same_numbers(0.05),
    )


JOBS = {
    "forest-importance": oob_importance_job("10,000 x 20", medium, 0.1),
    "forest-importance-small": oob_importance_job("500 x 10", small, 0.2),
    "forest-importance-wide": oob_importance_job(
        "500 x 1,000", partial(friedman, 500, 1_000, test_rows=0), 0.2
    ),
    "boost-importance": Job(
        "three shuffles of 20,000 x 20; 200 rounds",
        medium,
        {"betahat": our_importance, "scikit-learn": importance_with_sklearn},
        same_numbers(0.1),
    ),
    "forest-dependence": dependence_job(
        "100 trees",
        our_forest,
        {
            "intelex": (partial(their_forest, "sklearnex"), "brute"),
            "recursion": (partial(their_forest, "sklearn"), "recursion"),
        },
    ),
    "boost-dependence": dependence_job(
        "200 rounds",
        our_boost,
        {"scikit-learn": (their_boost, "brute"), "recursion": (their_boost, "recursion")},
    ),
    "forest-intervals": Job(
        "90% prediction intervals for 20,000 rows; 100 trees on 10,000 x 20",
        medium,
        {"betahat": our_intervals, "ranger": intervals_with_ranger},
        loss_within(0.03),
    ),
    "forest-save": Job(
        "save, load and predict 100 rows; 100 trees on 10,000 x 20",
        medium,
        {"betahat": our_round_trip, "pickle": round_trip_with_pickle},
        loss_within(0.1),
    ),
}
