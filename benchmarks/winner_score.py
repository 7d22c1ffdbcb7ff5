"""The bias of `compare`'s corrected score, against the winner's score on fresh rows.

    python -m benchmarks.winner_score [--tables 100] [SCENARIO ...]

Each scenario draws many tables of 200 rows. The bias is in standard errors of the winner's score,
and is negative where the score flatters. How well the true model does on a table, against fresh
rows, is luck that has mean zero; it is taken out, which leaves far less noise in the estimate.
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


SCENARIOS = {
    "default-noise": Scenario(DEFAULT, nothing, "rmse"),
    "default-signal": Scenario(DEFAULT, curved, "rmse"),
    "default-classes-noise": Scenario(DEFAULT, nothing, "log_loss"),
    "default-classes-signal": Scenario(DEFAULT, curved, "log_loss"),
    "lines-noise": Scenario(LINES, nothing, "rmse"),
    "lines-signal": Scenario(LINES, shared, "rmse"),
    "knn-noise": Scenario(NEIGHBORS, nothing, "rmse"),
    "knn-signal": Scenario(NEIGHBORS, shared, "rmse"),
    "knn-accuracy-noise": Scenario(NEIGHBORS, nothing, "accuracy"),
    "knn-accuracy-signal": Scenario(NEIGHBORS, curved, "accuracy"),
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
    # The true model's accuracy says too little of another model's luck to be of use.
    return table, truth, 0.0 if scenario.metric == "accuracy" else ideal.value


def errors(scenario, seed):
    """Of the winner's own score and of the corrected one; and the standard error."""
    stream, metric = np.random.default_rng([seed, 1]), scenario.metric
    table, _, ideal = draw(scenario, ROWS, stream)
    fresh, truth, fresh_ideal = draw(scenario, FRESH_ROWS, stream)
    result = bh.compare(scenario.models, table, metric=metric)
    actual = SCORES[metric].compute(truth, result.best.predict_for_scoring(as_table(fresh))).value
    scores = np.array([result.table[0, metric], result.corrected_scores[metric]])
    excess = SCORES[metric].sign * (scores - actual - (ideal - fresh_ideal))
    return *excess, result.table[0, f"{metric}_se"]


def report(name, results):
    own, corrected, std_error = np.transpose(results)
    own, corrected = own / std_error.mean(), corrected / std_error.mean()
    noise = corrected.std() / len(results) ** 0.5
    print(f"| {name} | {own.mean():.2f} | {corrected.mean():.2f} ± {noise:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=SCENARIOS, help=", ".join(SCENARIOS))
    parser.add_argument("--tables", type=int, default=100)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bh.BetahatWarning)
    print("| scenario | own score | corrected |\n|---|---|---|")
    for name in arguments.scenarios:
        report(name, [errors(SCENARIOS[name], seed) for seed in range(arguments.tables)])
