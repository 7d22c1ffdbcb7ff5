"""Trees, forests, boosting and imputation. Each answer is a loss on rows that were not fitted."""

import time
from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, Timing, in_r, loss_within, measure
from betahat.runtime.threads import thread_count

TEST_ROWS = 20_000


def friedman(rows, columns, *, binary=False, levels=0, gaps=0, test_rows=TEST_ROWS):
    """Friedman's first function and noise columns, as (train, test)."""
    stream = np.random.default_rng(0)
    x = stream.random((columns, rows + test_rows))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    if gaps:
        x[stream.random(x.shape) < gaps] = np.nan
    table = {f"x{j}": values for j, values in enumerate(x)}
    if levels:
        names, codes = [f"l{k:04}" for k in range(levels)], stream.integers(levels, size=len(y))
        table["g"] = pl.Series(names, dtype=pl.Enum(names))[codes]
        y += stream.normal(0, 3, levels)[codes]
    if binary:
        y = pl.Series(["no", "yes"], dtype=pl.Enum(["no", "yes"]))[
            (y - 14.4 + 2 * stream.logistic(size=len(y)) > 0).astype(int)
        ]
    else:
        y += stream.normal(size=len(y))
    whole = pl.DataFrame({**table, "y": y})
    return whole[:rows], whole[rows:]


def letters():
    table = bh.dataset("LetterRecognition").rename({"lettr": "y"})
    return table[:16_000], table[16_000:]


def classifies(table):
    return not table["y"].dtype.is_numeric()


def arrays(table):
    """The predictors as one matrix, with levels as codes, and the response."""
    coded = table.select(pl.all().to_physical())
    return coded.drop("y").cast(pl.Float64).to_numpy(), coded["y"].to_numpy()


def loss(predictions, test):
    """Squared error; for classes, of the probability (Brier) or else the share wrong."""
    truth = test["y"].to_physical().to_numpy()
    if class_count(test) > 2:
        return float(np.mean(predictions != truth))
    return float(np.mean((predictions - truth) ** 2))


def race(job, fit, predict, data):
    """Time the `job`: "fit", "predict", or "row" for one row's prediction."""
    train, test = data
    if job == "fit":
        timing = measure(lambda: fit(train))
        model = timing.answer
    else:
        model, rows = fit(train), test[:1] if job == "row" else test
        timing = measure(lambda: predict(model, rows))
    return Timing(timing.seconds, timing.peak_megabytes, loss(predict(model, test), test))


def ours(model, job, options, data):
    def predict(fit, table):
        if len(fit.classes or ()) > 2:
            return fit.predict(table, type="prob").to_numpy().argmax(axis=1)
        return fit.predict(table, type="response")

    return race(job, lambda train: getattr(bh, model)("y ~ .", train, **options), predict, data)


def like_sklearn(job, model, data):
    def predict(fitted, table):
        x, _ = arrays(table)
        two = len(getattr(fitted, "classes_", ())) == 2
        return fitted.predict_proba(x)[:, 1] if two else fitted.predict(x)

    return race(job, lambda train: model.fit(*arrays(train)), predict, data)


def forest_model(package, options, table):
    ensemble, classes = __import__(f"{package}.ensemble").ensemble, classifies(table)
    return (ensemble.RandomForestClassifier if classes else ensemble.RandomForestRegressor)(
        n_estimators=options["trees"],
        max_features="sqrt" if classes else 1 / 3,
        min_samples_leaf=options.get("min_leaf", 1),
        min_samples_split=2 if classes or "min_leaf" in options else 6,
        n_jobs=thread_count(),
        random_state=0,
    )


def forest_of(package, job, options, data):
    return like_sklearn(job, forest_model(package, options, data[0]), data)


def tree_of_sklearn(job, cp, data):
    """Grown and pruned by rpart's rules, as nearly as its options allow."""
    from sklearn import tree

    y = data[0]["y"]
    kind = tree.DecisionTreeClassifier if classifies(data[0]) else tree.DecisionTreeRegressor
    alpha = 0 if classifies(data[0]) else cp * y.var(ddof=0)
    model = kind(min_samples_leaf=7, min_samples_split=20, ccp_alpha=alpha, random_state=0)
    return like_sklearn(job, model, data)


def with_ranger(options, data):
    mtry = "" if classifies(data[0]) else f"mtry = {(data[0].width - 1) // 3},"
    predicted = "predict(result, test)$predictions"
    return in_r(
        {"train": data[0], "test": data[1]},
        "library(ranger); x <- train[names(train) != 'y']",
        f"""ranger(x = x, y = train$y, num.trees = {options["trees"]}, {mtry} verbose = FALSE,
            respect.unordered.factors = 'order', num.threads = {thread_count()}, seed = 1)""",
        f"mean({predicted} != test$y)"
        if classifies(data[0])
        else f"mean(({predicted} - test$y)^2)",
    )


def with_rpart(cp, data):
    """Without the competing and surrogate splits that it would also find by default."""
    options = "cp = 0, xval = 10" if cp == "cv" else f"cp = {cp}, xval = 0"
    timed = f"rpart(y ~ ., train, {options}, maxcompete = 0, maxsurrogate = 0)"
    if cp == "cv":
        timed = f"f <- {timed}; prune(f, f$cptable[which.min(f$cptable[, 'xerror']), 'CP'])"
    return in_r(
        {"train": data[0], "test": data[1]},
        "library(rpart); set.seed(1)",
        timed,
        "mean(predict(result, test, type = 'class') != test$y)"
        if classifies(data[0])
        else "mean((predict(result, test) - test$y)^2)",
        repeats=1 if data[0].height > 1_000 else 100,
    )


def class_count(table):
    return table["y"].n_unique() if classifies(table) else 0


def most_probable(said):
    return said.argmax(axis=1) if said.ndim == 2 else said


def with_lightgbm(job, options, data, quantized=False):
    import lightgbm

    classes = class_count(data[0])
    parameters = {
        "objective": "multiclass" if classes > 2 else "binary" if classes else "l2",
        "num_class": classes if classes > 2 else 1,
        "num_leaves": 31,
        "learning_rate": 0.1,
        "min_data_in_leaf": 20,
        "lambda_l2": 1,
        "use_quantized_grad": quantized,
        "num_threads": thread_count(),
        "verbose": -1,
    }
    factors = [at for at, name in enumerate(data[0].columns) if name == "g"]

    def fit(train):
        rows = lightgbm.Dataset(*arrays(train), categorical_feature=factors)
        return lightgbm.train(parameters, rows, options["rounds"])

    return race(job, fit, lambda model, table: most_probable(model.predict(arrays(table)[0])), data)


def with_xgboost(job, options, data):
    import xgboost

    classes = class_count(data[0])
    objectives = {0: "reg:squarederror", 2: "binary:logistic"}
    parameters = {
        "objective": objectives.get(classes, "multi:softmax"),
        "num_class": classes if classes > 2 else 0,
        "grow_policy": "lossguide",
        "max_leaves": 31,
        "max_depth": 0,
        "eta": 0.1,
        "nthread": thread_count(),
    }

    def fit(train):
        return xgboost.train(parameters, xgboost.QuantileDMatrix(*arrays(train)), options["rounds"])

    return race(job, fit, lambda model, table: model.inplace_predict(arrays(table)[0]), data)


def tree_job(description, make_data, cp, job="fit", worse=0.01):
    entrants = {"betahat": partial(ours, "tree", job, {"cp": cp})}
    if job == "fit":
        entrants["rpart"] = partial(with_rpart, cp)
    if cp != "cv":
        entrants["scikit-learn"] = partial(tree_of_sklearn, job, cp)
    return Job(description, make_data, entrants, loss_within(worse))


def forest_job(description, make_data, job="fit", targets=None, **options):
    entrants = {
        "betahat": partial(ours, "forest", job, options),
        "intelex": partial(forest_of, "sklearnex", job, options),
        "scikit-learn": partial(forest_of, "sklearn", job, options),
    }
    if job == "fit" and "min_leaf" not in options:
        entrants["ranger"] = partial(with_ranger, options)
    return Job(description, make_data, entrants, loss_within(0.06), targets or {})


def boost_job(description, make_data, job="fit", targets=None, rounds=200, quantized=True):
    options = {"rounds": rounds, "min_leaf": 20}
    entrants = {
        "betahat": partial(ours, "boost", job, options),
        "lightgbm": partial(with_lightgbm, job, options),
        "xgboost": partial(with_xgboost, job, options),
    }
    if job == "fit" and quantized:
        entrants["lightgbm-quantized"] = partial(with_lightgbm, job, options, quantized=True)
    return Job(description, make_data, entrants, loss_within(0.03), targets or {})


def with_gaps():
    """Ten related numbers and two factors, a tenth of each missing; and the whole table."""
    stream = np.random.default_rng(0)
    values = np.tanh(stream.normal(size=(12, 3)) @ stream.normal(size=(3, 5_000)))
    values += stream.normal(0, 0.3, values.shape)
    levels = pl.Series(["a", "b", "c"], dtype=pl.Enum(["a", "b", "c"]))
    whole = pl.DataFrame(
        {f"x{j}": levels[np.digitize(x, [-0.5, 0.5])] if j < 2 else x for j, x in enumerate(values)}
    )
    gaps = (column.clone().scatter(stream.choice(5_000, 500, False), None) for column in whole)
    return pl.DataFrame(gaps), whole


def filling_error(filled, whole):
    """Over the cells that were missing: the squared error of a number, or 1 for a wrong level."""
    errors = [
        (filled[name] - whole[name]) ** 2
        if whole[name].dtype.is_numeric()
        else filled[name].cast(pl.String) != whole[name].cast(pl.String)
        for name in whole.columns
    ]
    return sum(error.sum() for error in errors) / (500 * whole.width)


def impute_ours(data):
    bh.impute(data[0][:200], trees=2)
    return lambda: filling_error(bh.impute(data[0]), data[1])


def with_miceforest(data):
    """miceforest 6.0.5 calls a private method that LightGBM 4.7 changed, so it needs 4.6."""
    import miceforest

    frame, started = data[0].to_pandas(), time.perf_counter()
    kernel = miceforest.ImputationKernel(frame, num_datasets=1, random_state=0)
    kernel.mice(5, num_threads=thread_count())
    filled, seconds = kernel.complete_data(), time.perf_counter() - started
    return Timing(seconds, float("nan"), filling_error(pl.from_pandas(filled), data[1]))


tall = partial(friedman, 100_000, 20)
incomplete = partial(friedman, 100_000, 20, gaps=0.2)
medium = partial(friedman, 10_000, 20)
many_new = partial(friedman, 20_000, 20, test_rows=200_000)
small = partial(friedman, 500, 10)
wide = partial(friedman, 500, 5_000, test_rows=1_000)
many_levels = partial(friedman, 50_000, 10, levels=1_000)
huge = partial(friedman, 500_000, 30, binary=True)
to_predict = partial(friedman, 50_000, 30, binary=True, test_rows=200_000)

JOBS = {
    "tree": tree_job("one exact tree, cp = 0.0001; 100,000 x 20", tall, 1e-4),
    "tree-small": tree_job("rpart's defaults; 500 x 10", small, 0.01),
    "tree-letters": tree_job("cp = 0; 16,000 x 16, 26 classes", letters, 0, worse=0.03),
    "tree-cv": tree_job("pruned by 10 folds; 10,000 x 20", medium, "cv", worse=0.03),
    "tree-predict": tree_job("200,000 rows; cp = 0.0001", many_new, 1e-4, "predict"),
    "forest": forest_job(
        "100 trees, leaves of 5; 100,000 x 20", tall, "fit", {"intelex": 3}, trees=100, min_leaf=5
    ),
    "forest-letters": forest_job(
        "100 trees; 16,000 x 16, 26 classes", letters, "fit", {"ranger": 2}, trees=100
    ),
    "forest-small": forest_job("500 trees; 500 x 10", small, trees=500),
    "forest-wide": forest_job("50 trees; 500 x 5,000", wide, trees=50),
    "forest-levels": forest_job("30 trees; 50,000 x 11, 1,000 levels", many_levels, trees=30),
    "forest-missing": Job(
        "20 trees, leaves of 5; 100,000 x 20, a fifth missing",
        incomplete,
        {
            "betahat": partial(ours, "forest", "fit", {"trees": 20, "min_leaf": 5}),
            "scikit-learn": partial(forest_of, "sklearn", "fit", {"trees": 20, "min_leaf": 5}),
        },
        loss_within(0.06),
    ),
    "forest-predict": forest_job(
        "20,000 rows; 100 trees on 100,000", tall, "predict", {"intelex": 2}, trees=100, min_leaf=5
    ),
    "forest-row": forest_job("one row; 500 trees on 500 x 10", small, "row", trees=500),
    "boost": boost_job(
        "200 rounds of 31 leaves; 500,000 x 30", huge, "fit", {"lightgbm-quantized": 2}
    ),
    # On so few rows, rounding gradients at random is a regulariser like `subsample`, so quantized
    # LightGBM would fit another model.
    "boost-small": boost_job("500 rounds; 500 x 10", small, rounds=500, quantized=False),
    "boost-letters": boost_job(
        "30 rounds; 16,000 x 16, 26 classes", letters, rounds=30, quantized=False
    ),
    "boost-missing": boost_job("200 rounds; 100,000 x 20, a fifth missing", incomplete),
    "boost-wide": boost_job("50 rounds; 500 x 5,000", wide, rounds=50),
    "boost-levels": boost_job("200 rounds; 50,000 x 11, 1,000 levels", many_levels),
    "boost-predict": boost_job("200,000 rows; 200 rounds", to_predict, "predict", {"xgboost": 2}),
    "boost-row": boost_job("one row; 500 rounds on 500 x 10", small, "row", rounds=500),
    "impute": Job(
        "forest imputation; 5,000 x 12, a tenth missing",
        with_gaps,
        {"betahat": impute_ours, "miceforest": with_miceforest},
        loss_within(0.03),
        {"miceforest": 3},
    ),
}
