"""Cross-validating lm, nested tuning, and `compare`."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, loss_within
from benchmarks.jobs.linear import mixed_table

OUTER, INNER = 5, 4


def our_cv(formula, folds, table):
    return lambda: bh.cv(bh.LM(formula), table, folds).scores["rmse"]


def three_fits(formula, table):
    def fits():
        return [bh.lm(formula, table).glance() for _ in range(3)][-1]["sigma"][0]

    return fits


def cv_job(description, data, formula, folds=10):
    entrants = {"betahat": partial(our_cv, formula, folds), "3 fits": partial(three_fits, formula)}
    return Job(description, data, entrants, loss_within(0.05), {"3 fits": 1})


def curved_table(rows, width):
    """With the outer folds as a column, so that both sides are scored on the same ones."""
    stream = np.random.default_rng(0)
    x = stream.normal(size=(width, rows)) * stream.uniform(0.5, 5, (width, 1))
    z = x / x.std(axis=1, keepdims=True)
    y = np.sin(2 * z[0]) + z[1] * z[2] + z[3] + 0.5 * z[4] + stream.normal(0, 0.5, rows)
    columns = {f"x{j}": values for j, values in enumerate(x)}
    return pl.DataFrame({**columns, "y": y / y.std(), "fold": np.arange(rows) % OUTER})


KS = [1, 3, 5, 8, 12, 20, 30, 50]
LAMBDAS = np.geomspace(0.3, 0.001, 20).tolist()
SVM_GRID = {"cost": [0.5, 2.0, 8.0], "gamma": [0.02, 0.1, 0.5]}
FOREST_GRID = {"mtry": [2, 4, 7], "min_leaf": [2, 10]}
OUR_SEARCHES = {
    "knn": lambda: (bh.Pipeline(bh.Scale(), bh.KNN("y ~ .", scale=False)), {"k": KS}),
    "lasso": lambda: (bh.Glmnet("y ~ ."), {"lambdas": LAMBDAS}),
    "svm": lambda: (bh.SVM("y ~ ."), SVM_GRID),
    "forest": lambda: (bh.Forest("y ~ .", trees=50), FOREST_GRID),
}


def our_nested(model, table):
    spec = bh.Tuned(*OUR_SEARCHES[model](), folds=INNER)
    return lambda: bh.cv(spec, table, folds="fold").scores["rmse"]


def nested_with_sklearn(model, table):
    from sklearn import ensemble, linear_model, neighbors, svm

    estimator, grid = {
        "knn": (neighbors.KNeighborsRegressor(), {"n_neighbors": KS}),
        "lasso": (linear_model.Lasso(), {"alpha": LAMBDAS}),
        "svm": (svm.SVR(), {"C": SVM_GRID["cost"], "gamma": SVM_GRID["gamma"]}),
        "forest": (
            ensemble.RandomForestRegressor(50, random_state=0),
            {"max_features": FOREST_GRID["mtry"], "min_samples_leaf": FOREST_GRID["min_leaf"]},
        ),
    }[model]
    y = table["y"].to_numpy()
    predict = sklearn_nested_search(estimator, grid, "neg_mean_squared_error", table, y)
    return lambda: np.sqrt(np.mean((predict() - y) ** 2))


def sklearn_nested_search(estimator, grid, scoring, table, y):
    from sklearn import model_selection as selection
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    search = selection.GridSearchCV(
        Pipeline([("scale", StandardScaler()), ("model", estimator)]),
        {f"model__{name}": values for name, values in grid.items()},
        cv=selection.KFold(INNER, shuffle=True, random_state=0),
        scoring=scoring,
        n_jobs=-1,
    )
    x = table.drop("y", "fold").to_numpy()
    outer = selection.PredefinedSplit(table["fold"].to_numpy())
    return lambda: selection.cross_val_predict(search, x, y, cv=outer)


def nested_job(model, rows, width):
    return Job(
        f"nested {OUTER} x {INNER}-fold tuning of {model}; {rows:,} x {width}",
        partial(curved_table, rows, width),
        {
            "betahat": partial(our_nested, model),
            "scikit-learn": partial(nested_with_sklearn, model),
        },
        loss_within(0.02),
        {"scikit-learn": 3},
    )


def our_comparison(formula, table):
    def run():
        comparison = bh.compare(formula, table)
        assert comparison.best.nobs == table.height
        return comparison.table[comparison.metric][0]

    return run


def compare_job(name, formula, target):
    description = f"compare on {name}, with the best model refitted; the target is {target}"
    entrants = {"betahat": partial(our_comparison, formula)}
    return Job(description, partial(bh.dataset, name), entrants, loss_within(0))


STACKED = {"lm": bh.LM, "knn": bh.KNN, "svm": bh.SVM}


def held_out_error(fit_and_predict):
    """An entrant that fits to four fifths of the rows, and gives its error on the rest."""

    def entrant(table):
        train, test = (
            table.filter(rows).drop("fold") for rows in (table["fold"] > 0, table["fold"] == 0)
        )
        return lambda: float(np.mean((fit_and_predict(train, test) - test["y"].to_numpy()) ** 2))

    return entrant


def our_stack(train, test):
    return (
        bh.Stack({name: model("y ~ .") for name, model in STACKED.items()}).fit(train).predict(test)
    )


def stack_with_sklearn(train, test):
    from sklearn import ensemble, linear_model, neighbors, pipeline, preprocessing, svm

    models = [linear_model.LinearRegression(), neighbors.KNeighborsRegressor(), svm.SVR()]
    scaled = [pipeline.make_pipeline(preprocessing.StandardScaler(), model) for model in models]
    stack = ensemble.StackingRegressor(list(zip(STACKED, scaled, strict=True)), n_jobs=-1)
    return stack.fit(train.drop("y"), train["y"]).predict(test.drop("y"))


JOBS = {
    "stack": Job(
        "a stack of lm, kNN and an SVM on five folds; 5,000 x 10",
        partial(curved_table, 5_000, 10),
        {"betahat": held_out_error(our_stack), "scikit-learn": held_out_error(stack_with_sklearn)},
        loss_within(0.05),
        {"scikit-learn": 2},
    ),
    "cv-lm": cv_job("10-fold cv of lm; 1M rows", partial(mixed_table, 10**6), "y ~ ."),
    "cv-lm-small": cv_job("the same on Boston", partial(bh.dataset, "Boston"), "medv ~ ."),
    "cv-lm-loo": cv_job(
        "leave-one-out on diamonds", partial(bh.dataset, "diamonds"), "price ~ .", "loo"
    ),
    "nested-knn": nested_job("knn", 5_000, 8),
    "nested-lasso": nested_job("lasso", 5_000, 100),
    "nested-svm": nested_job("svm", 1_200, 10),
    "nested-forest": nested_job("forest", 1_000, 10),
    "compare-boston": compare_job("Boston", "medv ~ .", "5 s"),
    "compare-diamonds": compare_job("diamonds", "price ~ .", "2 minutes"),
}
