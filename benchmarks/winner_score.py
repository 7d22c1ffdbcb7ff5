"""The bias of `compare`'s corrected score, against the winner's score on fresh rows.

    python -m benchmarks.winner_score [--tables N] [SCENARIO ...]

Each scenario draws many tables of 200 rows. On each, the error is the stated score less the
winner's score on fresh rows, signed so that a negative one flatters. The standard error is the true
one: the standard deviation, over the tables, of the error of the winner's own score. The one that
`compare` prints is shown as a share of it.

The true model's error is luck of mean zero, so it serves as a control variate, which takes most of
the noise out of the mean.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

import betahat as bh
from betahat.core.scores import SCORES, Truth, prediction_of
from betahat.data.table import as_table

ROWS, FRESH_ROWS, COLUMNS = 200, 3_000, 12
DEFAULT = "y ~ x0 + x1 + x2 + x3 + x4"
NEIGHBORS = {f"x{j}": bh.KNN(f"y ~ x{j}", k=5, smoothing=1) for j in range(COLUMNS)}
LINES = {f"x{j}": bh.LM(f"y ~ x{j}") for j in range(COLUMNS)}
LOGITS = {f"x{j}": bh.GLM(f"y ~ x{j}", family="binomial") for j in range(COLUMNS)}


def nothing(x):
    return 0 * x[0]


def curved(x):
    return x[0] + np.sin(2 * x[1]) + 0.5 * x[2] * x[3]


def shared(x):
    """Every column matters alike."""
    return x.sum(axis=0) / len(x) ** 0.5


class Scenario(NamedTuple):
    models: object
    signal: object
    metric: str
    tables: int


SCENARIOS = {
    "default-rmse-none": Scenario(DEFAULT, nothing, "rmse", 60),
    "default-rmse-curved": Scenario(DEFAULT, curved, "rmse", 100),
    "default-log_loss-none": Scenario(DEFAULT, nothing, "log_loss", 150),
    "default-log_loss-curved": Scenario(DEFAULT, curved, "log_loss", 100),
    "lines-rmse-none": Scenario(LINES, nothing, "rmse", 400),
    "lines-rmse-weak": Scenario(LINES, shared, "rmse", 400),
    "logits-log_loss-none": Scenario(LOGITS, nothing, "log_loss", 400),
    "logits-log_loss-weak": Scenario(LOGITS, shared, "log_loss", 400),
    "knn-rmse-none": Scenario(NEIGHBORS, nothing, "rmse", 400),
    "knn-rmse-weak": Scenario(NEIGHBORS, shared, "rmse", 400),
    "knn-accuracy-none": Scenario(NEIGHBORS, nothing, "accuracy", 400),
    "knn-accuracy-curved": Scenario(NEIGHBORS, curved, "accuracy", 400),
}


def draw(scenario, rows, stream):
    """A table, its response, and the true model's score on it."""
    x = stream.normal(size=(COLUMNS, rows))
    means = scenario.signal(x)
    if scenario.metric == "rmse":
        y = means + stream.normal(size=rows)
    else:
        means = expit(means)
        y = stream.random(rows) < means
    table = pl.DataFrame({f"x{j}": column for j, column in enumerate(x)} | {"y": y})
    frame = bh.Null("y ~ 1").prepare(as_table(table))
    truth = Truth.of(frame)
    ideal = SCORES[scenario.metric].compute(truth, prediction_of(frame.blueprint, means))
    return table, truth, ideal.value


def simulate(scenario, seed):
    """The comparison; its winner's score on fresh rows; and the true model's error."""
    stream, metric = np.random.default_rng([seed, 1]), scenario.metric
    table, _, ideal = draw(scenario, ROWS, stream)
    fresh, truth, fresh_ideal = draw(scenario, FRESH_ROWS, stream)
    # Five folds are the default for all but the smallest tables.
    folds = 5 if scenario.models is DEFAULT else None
    result = bh.compare(scenario.models, table, folds, metric=metric)
    actual = SCORES[metric].compute(truth, result.best.predict_for_scoring(as_table(fresh))).value
    return result, actual, ideal - fresh_ideal


def errors(result, actual, luck):
    """Of the winner's own score, the corrected one and the true model's; and the printed se."""
    metric = result.metric
    scores = np.array([result.table[0, metric], result.corrected_scores[metric]])
    return *SCORES[metric].sign * (scores - actual), luck, result.table[0, f"{metric}_se"]


def report(name, results):
    own, corrected, luck, printed = np.transpose(results)
    std_error, cells = own.std(ddof=1), []
    for error in (own, corrected):
        slope = np.cov(error, luck)[0, 1] / (luck.var(ddof=1) or 1)
        controlled = (error - slope * luck) / std_error
        cells.append(f"{controlled.mean():.2f} ± {controlled.std(ddof=2) / len(own) ** 0.5:.2f}")
    cells.append(f"{printed.mean() / std_error:.2f}")
    print(f"| {name} | {len(own)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=SCENARIOS, help=", ".join(SCENARIOS))
    parser.add_argument("--tables", type=int, help="in place of each scenario's own number")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bh.BetahatWarning)
    print("| scenario | tables | own score | corrected | printed se |\n" + "|---" * 5 + "|")
    for name in arguments.scenarios:
        seeds = range(arguments.tables or SCENARIOS[name].tables)
        report(name, [errors(*simulate(SCENARIOS[name], seed)) for seed in seeds])
