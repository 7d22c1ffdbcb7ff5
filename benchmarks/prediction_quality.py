"""Held-out loss on real tables, as a share of default CatBoost's.

    python -m benchmarks.prediction_quality [--model boost] [tuning | reporting | TABLE ...]

The loss is squared error or log loss. Defaults are chosen on the tuning tables alone. It needs R
with mlbench, MASS, ISLR, modeldata and survival. The tables and CatBoost's results are kept in
`betahat-quality` in the temporary folder.
"""

import argparse
import json
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import betahat as bh

CACHE = Path(tempfile.gettempdir(), "betahat-quality")
MOST_TRAINING_ROWS, MOST_TEST_ROWS, ROWS_FOR_ONE_SPLIT = 4_000, 6_000, 2_500
# Each table's package, its response, and the columns that are identifiers or give the answer away.
TUNING = {
    "concrete": ("modeldata", "compressive_strength"),
    "Boston": ("MASS", "medv"),
    "deliveries": ("modeldata", "time_to_delivery"),
    "Sacramento": ("modeldata", "price"),
    "Wage": ("ISLR", "wage", "logwage", "region"),
    "hotel_rates": ("modeldata", "avg_price_per_room", "arrival_date"),
    "solder": ("survival", "skips"),
    "mlc_churn": ("modeldata", "churn"),
    "credit_data": ("modeldata", "Status"),
    "cells": ("modeldata", "class", "case"),
    "OJ": ("ISLR", "Purchase"),
    "taxi": ("modeldata", "tip"),
    "Vehicle": ("mlbench", "Class"),
    "hpc_data": ("modeldata", "class"),
}
REPORTING = {
    "ames": ("modeldata", "Sale_Price"),
    "car_prices": ("modeldata", "Price"),
    "College": ("ISLR", "Outstate"),
    "Chicago": ("modeldata", "ridership", "date"),
    "nlschools": ("MASS", "lang"),
    "stackoverflow": ("modeldata", "Salary"),
    "diabetes": ("sklearn", "target"),
    "attrition": ("modeldata", "Attrition"),
    "wa_churn": ("modeldata", "churn"),
    "lending_club": ("modeldata", "Class"),
    "Default": ("ISLR", "default"),
    "PimaIndiansDiabetes2": ("mlbench", "diabetes"),
    "Satellite": ("mlbench", "classes"),
    "DNA": ("mlbench", "Class"),
}
TABLES = TUNING | REPORTING


class Result(NamedTuple):
    """Means over a table's splits. The seconds are the processor's, to fit and to predict."""

    loss: float
    seconds: float


def load(name):
    """The table, with its response as `y` and its factors as text."""
    package, response, *dropped = TABLES[name]
    path = CACHE / f"{name}.csv"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        _export(package, name, path)
    table = pl.read_csv(path, infer_schema_length=None, null_values="NA")
    table = table.drop(dropped).rename({response: "y"})
    return table.rename(lambda column: column.replace(".", "_"))


def _export(package, name, path):
    if package == "sklearn":
        from sklearn import datasets

        getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(path, index=False)
        return
    # The prefix keeps levels that look like numbers from being read as numbers.
    script = f"""
        d <- as.data.frame(get(data({name}, package = '{package}')))
        for (j in which(sapply(d, is.factor))) levels(d[[j]]) <- paste0('l', levels(d[[j]]))
        write.csv(d, '{path.as_posix()}', row.names = FALSE)"""
    subprocess.run(["Rscript", "-e", script], check=True)


def splits(name):
    """Pairs of training and test rows: three folds of a small table, or one split of a large."""
    table = load(name)
    table = table[np.random.default_rng(0).permutation(table.height)]
    if table.height < ROWS_FOR_ONE_SPLIT:
        fold = np.arange(table.height) % 3
        return [(table.filter(fold != k), table.filter(fold == k)) for k in range(3)]
    rows = min(int(0.6 * table.height), MOST_TRAINING_ROWS)
    return [(table[:rows], table[rows : rows + MOST_TEST_ROWS])]


def loss(y, predicted):
    """`predicted` has numbers, or a table of probabilities with a column for each class."""
    if y.dtype.is_numeric():
        return float(np.mean((np.asarray(predicted) - y.to_numpy()) ** 2))
    codes = y.cast(pl.Enum(predicted.columns)).to_physical().to_numpy()
    return float(-np.log(np.maximum(predicted.to_numpy()[range(len(y)), codes], 1e-15)).mean())


def measure(name, fit_and_predict):
    results = []
    for train, test in splits(name):
        start = time.process_time()
        predicted = fit_and_predict(train, test)
        results.append((loss(test["y"], predicted), time.process_time() - start))
    return Result(*np.mean(results, axis=0).tolist())


def ours(fit):
    """From a function of a formula and a table, such as `bh.boost`, to one that `measure` takes."""

    def fit_and_predict(train, test):
        kind = None if train["y"].dtype.is_numeric() else "prob"
        return fit("y ~ .", train).predict(test, type=kind)

    return fit_and_predict


def _catboost(train, test):
    import catboost

    def features(table):
        return table.drop("y").with_columns(pl.col(pl.String).fill_null("NA")).to_pandas()

    is_number = train["y"].dtype.is_numeric()
    model = (catboost.CatBoostRegressor if is_number else catboost.CatBoostClassifier)(
        cat_features=train.drop("y").select(pl.col(pl.String)).columns,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )
    model.fit(features(train), train["y"].to_numpy())
    if is_number:
        return model.predict(features(test))
    return pl.DataFrame(model.predict_proba(features(test)), list(model.classes_), orient="row")


def reference(name):
    """Default CatBoost's result, computed once."""
    path = CACHE / f"{name}.json"
    if not path.exists():
        path.write_text(json.dumps(measure(name, _catboost)))
    return Result(*json.loads(path.read_text()))


def report(names, fit_and_predict):
    print("| table | loss | share of CatBoost's | seconds | CatBoost's |\n" + "|---" * 5 + "|")
    shares = []
    for name in names:
        own, rival = measure(name, fit_and_predict), reference(name)
        shares.append(np.divide(own, rival))
        cells = f"{own.loss:.4g} | {shares[-1][0]:.3f} | {own.seconds:.2f} | {rival.seconds:.2f}"
        print(f"| {name} | {cells} |", flush=True)
    of_loss, of_time = np.exp(np.log(shares).mean(axis=0))
    print(f"Geometric means: {of_loss:.3f} of CatBoost's loss, {1 / of_time:.1f} times as fast.")


MODELS = {"boost": bh.boost, "compare": lambda formula, data: bh.compare(formula, data).best}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["reporting"], help=", ".join(TABLES))
    parser.add_argument("--model", choices=MODELS, default="boost")
    arguments = parser.parse_args()
    halves = {"tuning": TUNING, "reporting": REPORTING}
    chosen = [name for word in arguments.tables for name in halves.get(word, [word])]
    warnings.simplefilter("ignore", bh.BetahatWarning)
    model = ours(MODELS[arguments.model])
    # Compiling and loading the kernels is not timed.
    measure("diabetes", model)
    report(chosen, model)
