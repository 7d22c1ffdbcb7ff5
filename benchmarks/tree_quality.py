"""Error on real data, beside ranger and LightGBM: `python -m benchmarks.tree_quality`.

Every model sees the same five folds. The error is the root mean square for a number and the
percentage misclassified for classes; for boosting on classes it is the log loss. In brackets is the
standard error of the paired difference from betahat. It needs R with ranger, mlbench and ISLR.
"""

import argparse
import subprocess
import tempfile
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

import betahat as bh

FOLDS, TREES, ROUNDS = 5, 200, 100
# The R expression for each table, and its response.
TABLES = {
    "Boston": ("MASS::Boston", "medv"),
    "Servo": ("from_mlbench('Servo')", "Class"),
    "Hitters": ("na.omit(ISLR::Hitters)", "Salary"),
    "Carseats": ("ISLR::Carseats", "Sales"),
    "College": ("ISLR::College", "Apps"),
    "Sonar": ("from_mlbench('Sonar')", "Class"),
    "Ionosphere": ("from_mlbench('Ionosphere')[-2]", "Class"),
    "Pima": ("from_mlbench('PimaIndiansDiabetes')", "diabetes"),
    "Glass": ("from_mlbench('Glass')", "Type"),
    "Vehicle": ("from_mlbench('Vehicle')", "Class"),
    "Satellite": ("from_mlbench('Satellite')", "classes"),
}


def with_ranger(name):
    """The table, with its folds and ranger's held-out predictions."""
    source, response = TABLES[name]
    with tempfile.TemporaryDirectory() as folder:
        script = f"""
            from_mlbench <- function(name) get(data(list = name, package = 'mlbench'))
            d <- {source}; y <- d[['{response}']]; x <- d[names(d) != '{response}']
            for (j in which(sapply(x, is.factor))) levels(x[[j]]) <- paste0('l', levels(x[[j]]))
            if (is.factor(y)) levels(y) <- paste0('c', levels(y))
            set.seed(1); fold <- sample(rep_len(1:{FOLDS}, nrow(d))); ranger <- y
            for (k in 1:{FOLDS}) ranger[fold == k] <- predict(
              ranger::ranger(x = x[fold != k, ], y = y[fold != k], num.trees = {TREES}),
              x[fold == k, ])$predictions
            write.csv(cbind(x, y, fold, ranger), '{folder}/table.csv', row.names = FALSE)"""
        subprocess.run(["Rscript", "-e", script], check=True)
        table = pl.read_csv(Path(folder, "table.csv"), infer_schema_length=None)
    return table.drop("fold", "ranger"), table["fold"].to_numpy(), table["ranger"].to_numpy()


def held_out(fit_and_predict, table, folds):
    parts = [
        fit_and_predict(table.filter(folds != k), table.filter(folds == k))
        for k in np.unique(folds)
    ]
    return np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]


def ours(model, kind=None, **options):
    return lambda train, test: np.array(model("y ~ .", train, **options).predict(test, kind))


def with_lightgbm(table):
    levels = {c.name: pl.Enum(c.unique().sort()) for c in table if c.dtype == pl.String}
    classes = len(levels["y"].categories) if "y" in levels else 0
    options = {"objective": "multiclass", "num_class": classes} if classes > 2 else {}
    options = {"objective": "binary" if classes else "l2", "lambda_l2": 1, "verbose": -1, **options}

    def fit_and_predict(train, test):
        train, test = (t.cast(levels).select(pl.all().to_physical()) for t in (train, test))
        factors = [at for at, name in enumerate(train.columns[:-1]) if name in levels]
        rows = lightgbm.Dataset(
            train.drop("y").to_numpy(), train["y"].to_numpy(), categorical_feature=factors
        )
        said = lightgbm.train({**options, "num_threads": 1}, rows, ROUNDS).predict(
            test.drop("y").to_numpy()
        )
        return np.column_stack([1 - said, said]) if classes == 2 else said

    return fit_and_predict


def cells(y, first, *others):
    """Each one's error; after the first, with the standard error of the difference from it."""
    if y.dtype.is_numeric():
        losses = [(said - y.to_numpy()) ** 2 for said in (first, *others)]
        errors = [np.sqrt(loss.mean()) for loss in losses]
        losses = [loss / (2 * errors[0]) for loss in losses]
    else:
        codes = y.cast(pl.Enum(y.unique().sort())).to_physical().to_numpy()
        losses = [
            100.0 * (said != y.to_numpy())
            if said.ndim == 1
            else -np.log(said[range(len(y)), codes])
            for said in (first, *others)
        ]
        errors = [loss.mean() for loss in losses]
    spreads = [f" ({np.std(loss - losses[0]) / len(y) ** 0.5:.2g})" for loss in losses[1:]]
    return [f"{error:.4g}{spread}" for error, spread in zip(errors, ["", *spreads], strict=True)]


def row(name):
    table, folds, by_ranger = with_ranger(name)
    kind = None if table["y"].dtype.is_numeric() else "prob"
    forests = (
        ours(bh.forest, trees=TREES, mtry=int((table.width - 1) ** 0.5)),
        ours(bh.forest, trees=TREES),
    )
    boosters = (
        ours(bh.boost, kind, rounds=ROUNDS, min_leaf=20),
        with_lightgbm(table),
    )
    same, default = (held_out(forest, table, folds) for forest in forests)
    boosted = (held_out(booster, table, folds) for booster in boosters)
    return [name, *cells(table["y"], same, by_ranger, default), *cells(table["y"], *boosted)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    warnings.simplefilter("ignore", bh.BetahatWarning)
    print("| data | forest | ranger | default forest | boost | LightGBM |")
    print("|---" * 6 + "|")
    for table_name in parser.parse_args().tables:
        print("|", " | ".join(row(table_name)), "|", flush=True)
