"""Trees, forests, boosting and imputation. Each answer is a loss on rows that were not fitted."""

import time
from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, Timing, in_r, loss_within, measure
from betahat.runtime.threads import thread_count

TEST_ROWS = 20_000
# A forest's loss is averaged over so many seeds, and may then be this much worse than its rival's.
SEEDS_FOR_MANY_ROWS, SEEDS_FOR_FEW_ROWS, FOREST_WORSE = 3, 10, 0.02


def friedman(rows, columns, *, binary=False, classes=0, test_rows=TEST_ROWS):
    """Friedman's first function and noise columns, as (train, test)."""
    stream = np.random.default_rng(0)
    x = stream.random((columns, rows + test_rows))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    table = {f"x{j}": values for j, values in enumerate(x)}
    if binary:
        y = pl.Series(["no", "yes"], dtype=pl.Enum(["no", "yes"]))[
            (y - 14.4 + 2 * stream.logistic(size=len(y)) > 0).astype(int)
        ]
    else:
        y += stream.normal(size=len(y))
    if classes:
        names = [f"c{k}" for k in range(classes)]
        y = pl.Series(names, dtype=pl.Enum(names))[y.argsort().argsort() * classes // len(y)]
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


def race(job, fit, predict, data, seeds=1):
    """Time the `job`, "fit" or "predict". `fit` takes a table and a seed."""
    train, test = data
    if job == "fit":
        timing = measure(lambda: fit(train, 0))
        model = timing.answer
    else:
        model = fit(train, 0)
        timing = measure(lambda: predict(model, test))
    losses = [loss(predict(model, test), test)]
    losses += [loss(predict(fit(train, seed), test), test) for seed in range(1, seeds)]
    return Timing(timing.seconds, timing.peak_megabytes, np.mean(losses))


def ours(model, job, options, data, seeds=1):
    def fit(train, seed):
        return getattr(bh, model)("y ~ .", train, seed=seed, **options)

    def predict(fitted, table):
        if len(fitted.classes or ()) > 2:
            return fitted.predict(table, type="prob").to_numpy().argmax(axis=1)
        return fitted.predict(table, type="response")

    return race(job, fit, predict, data, seeds)


def like_sklearn(job, model, data, seeds=1):
    def fit(train, seed):
        return model.set_params(random_state=seed).fit(*arrays(train))

    def predict(fitted, table):
        x, _ = arrays(table)
        two = len(getattr(fitted, "classes_", ())) == 2
        return fitted.predict_proba(x)[:, 1] if two else fitted.predict(x)

    return race(job, fit, predict, data, seeds)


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


def forest_of(package, job, options, data, seeds):
    return like_sklearn(job, forest_model(package, options, data[0]), data, seeds)


def with_ranger(options, data, seeds):
    """For classes."""
    grow = f"""ranger(x = x, y = train$y, num.trees = {options["trees"]}, verbose = FALSE,
        num.threads = {thread_count()}, seed = seed)"""
    return in_r(
        {"train": data[0], "test": data[1]},
        f"library(ranger); x <- train[names(train) != 'y']; grow <- function(seed) {grow}",
        "grow(1)",
        f"mean(sapply(1:{seeds}, function(seed) predict(grow(seed), test)$predictions != test$y))",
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
        "mean((predict(result, test) - test$y)^2)",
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
        "num_leaves": options["leaves"],
        "learning_rate": 0.1,
        "min_data_in_leaf": 20,
        "lambda_l2": 1,
        "use_quantized_grad": quantized,
        "num_threads": thread_count(),
        "verbose": -1,
    }

    def fit(train, _):
        return lightgbm.train(parameters, lightgbm.Dataset(*arrays(train)), options["rounds"])

    return race(job, fit, lambda model, table: most_probable(model.predict(arrays(table)[0])), data)


def with_xgboost(job, options, data):
    import xgboost

    classes = class_count(data[0])
    objectives = {0: "reg:squarederror", 2: "binary:logistic"}
    parameters = {
        "objective": objectives.get(classes, "multi:softmax"),
        "num_class": classes if classes > 2 else 0,
        "grow_policy": "lossguide",
        "max_leaves": options["leaves"],
        "max_depth": 0,
        "eta": 0.1,
        "nthread": thread_count(),
    }

    def fit(train, _):
        return xgboost.train(parameters, xgboost.QuantileDMatrix(*arrays(train)), options["rounds"])

    return race(job, fit, lambda model, table: model.inplace_predict(arrays(table)[0]), data)


def tree_job(description, make_data, cp, worse=0.01):
    entrants = {
        "betahat": partial(ours, "tree", "fit", {"cp": cp}),
        "rpart": partial(with_rpart, cp),
    }
    return Job(description, make_data, entrants, loss_within(worse))


def forest_job(description, make_data, targets, job="fit", seeds=SEEDS_FOR_MANY_ROWS, **options):
    entrants = {
        "betahat": partial(ours, "forest", job, options, seeds=seeds),
        "intelex": partial(forest_of, "sklearnex", job, options, seeds=seeds),
    }
    if job == "predict":
        entrants["scikit-learn"] = partial(forest_of, "sklearn", job, options, seeds=seeds)
    if "ranger" in targets:
        entrants["ranger"] = partial(with_ranger, options, seeds=seeds)
    return Job(description, make_data, entrants, loss_within(FOREST_WORSE), targets)


def boost_job(description, make_data, targets, job="fit", rounds=200, leaves=31):
    options = {"rounds": rounds, "leaves": leaves, "min_leaf": 20}
    entrants = {
        "betahat": partial(ours, "boost", job, options),
        "lightgbm": partial(with_lightgbm, job, options),
        "xgboost": partial(with_xgboost, job, options),
    }
    if "lightgbm-quantized" in targets:
        entrants["lightgbm-quantized"] = partial(with_lightgbm, job, options, quantized=True)
    return Job(description, make_data, entrants, loss_within(0.03), targets)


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
narrow = partial(friedman, 60_000, 14)
five_classes = partial(narrow, classes=5)
medium = partial(friedman, 10_000, 20)
small = partial(friedman, 500, 10)
wide = partial(friedman, 500, 5_000, test_rows=1_000)
huge = partial(friedman, 500_000, 30, binary=True)
to_predict = partial(friedman, 50_000, 30, binary=True, test_rows=200_000)
INTELEX, LIGHTGBM, XGBOOST = {"intelex": 3}, {"lightgbm-quantized": 2.5}, {"xgboost": 2}

JOBS = {
    "tree": tree_job("one exact tree, cp = 0.0001; 100,000 x 20", tall, 1e-4),
    "tree-small": tree_job("rpart's defaults; 500 x 10", small, 0.01),
    "tree-cv": tree_job("pruned by 10 folds; 10,000 x 20", medium, "cv", worse=0.03),
    "forest": forest_job(
        "100 trees, leaves of 5; 100,000 x 20", tall, INTELEX, trees=100, min_leaf=5
    ),
    "forest-narrow": forest_job("100 trees; 60,000 x 14", narrow, INTELEX, trees=100),
    "forest-classes": forest_job(
        "100 trees; 60,000 x 14, 5 classes", five_classes, INTELEX, trees=100
    ),
    "forest-letters": forest_job(
        "100 trees; 16,000 x 16, 26 classes",
        letters,
        {"ranger": 2},
        seeds=SEEDS_FOR_FEW_ROWS,
        trees=100,
    ),
    "forest-small": forest_job(
        "500 trees; 500 x 10", small, {}, seeds=SEEDS_FOR_FEW_ROWS, trees=500
    ),
    # The job "forest" compares the same forests over several seeds.
    "forest-predict": forest_job(
        "20,000 rows; 100 trees on 100,000",
        tall,
        {"intelex": 2},
        "predict",
        1,
        trees=100,
        min_leaf=5,
    ),
    "boost": boost_job("200 rounds of 31 leaves; 500,000 x 30", huge, LIGHTGBM),
    "boost-48": boost_job("200 rounds of 48 leaves; 60,000 x 14", narrow, LIGHTGBM, leaves=48),
    "boost-127": boost_job("200 rounds of 127 leaves; 100,000 x 20", tall, LIGHTGBM, leaves=127),
    "boost-classes": boost_job(
        "100 rounds; 60,000 x 14, 5 classes", five_classes, LIGHTGBM, rounds=100
    ),
    # On so few rows, rounding gradients at random is a regulariser like `subsample`, so quantized
    # LightGBM would fit another model.
    "boost-small": boost_job("500 rounds; 500 x 10", small, {"lightgbm": 2}, rounds=500),
    "boost-wide": boost_job("50 rounds; 500 x 5,000", wide, {"lightgbm": 2}, rounds=50),
    "boost-predict": boost_job("200,000 rows; 200 rounds", to_predict, XGBOOST, "predict"),
    "boost-predict-127": boost_job(
        "200,000 rows; 200 rounds of 127 leaves", to_predict, XGBOOST, "predict", leaves=127
    ),
    "impute": Job(
        "forest imputation; 5,000 x 12, a tenth missing",
        with_gaps,
        {"betahat": impute_ours, "miceforest": with_miceforest},
        loss_within(0.03),
        {"miceforest": 3},
    ),
}
