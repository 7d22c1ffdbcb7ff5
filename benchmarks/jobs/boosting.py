"""Boosting's other losses, constraints and class weights. Each answer is the loss on new rows."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, Timing, loss_within, measure
from benchmarks.jobs.trees import arrays, friedman
from betahat.runtime.threads import thread_count

ROWS, COLUMNS, ROUNDS = 200_000, 20, 100
EVENT_WEIGHT = 5


def amounts(zeros=False):
    """Skewed amounts; with `zeros`, sums over a Poisson number of claims."""
    stream = np.random.default_rng(1)

    def draw(table):
        mean = np.exp((table["y"].to_numpy() - 14) / 8)
        y = stream.gamma(2 * stream.poisson(mean), 0.5) if zeros else stream.gamma(4, mean / 4)
        return table.with_columns(y=pl.Series(y))

    return [draw(table) for table in friedman(ROWS, COLUMNS)]


def diamonds():
    """Few new rows would judge by chance, so here the loss is that of the training rows."""
    return [bh.dataset("diamonds")[::13].select("carat", "depth", "table", "x", "z", y="price")] * 2


def wages():
    table = bh.dataset("Wage").drop("logwage").rename({"wage": "y"})
    return [table.with_columns(pl.col(pl.String).cast(pl.Categorical))] * 2


def loss(options, y, said):
    from sklearn import metrics

    family = options.get("family")
    if "class_weights" in options:
        return metrics.log_loss(y, said, sample_weight=np.where(y, EVENT_WEIGHT, 1))
    if family == "quantile":
        return metrics.mean_pinball_loss(y, said, alpha=options["quantile"])
    return metrics.mean_tweedie_deviance(y, said, power={"gamma": 2, "tweedie": 1.5}.get(family, 0))


def ours(options, data):
    timing = measure(lambda: bh.boost("y ~ .", data[0], rounds=ROUNDS, min_leaf=20, **options))
    said = timing.answer.predict(data[1], type="response")
    return Timing(timing.seconds, timing.peak_megabytes, loss(options, arrays(data[1])[1], said))


def with_lightgbm(options, data):
    import lightgbm

    directions = options.get("monotone", {})
    parameters = {
        "objective": options.get("family", "l2"),
        "alpha": options.get("quantile", 0.5),
        "lambda_l2": 1,
        "num_threads": thread_count(),
        "verbose": -1,
    }
    if directions:
        names = data[0].drop("y").columns
        parameters["monotone_constraints"] = [directions.get(name, 0) for name in names]
    if "class_weights" in options:
        parameters |= {"objective": "binary", "scale_pos_weight": EVENT_WEIGHT}
    timing = measure(lambda: lightgbm.train(parameters, lightgbm.Dataset(*arrays(data[0])), ROUNDS))
    x, y = arrays(data[1])
    return Timing(timing.seconds, timing.peak_megabytes, loss(options, y, timing.answer.predict(x)))


def job(what, make_data, shape=f"{ROWS:,} x {COLUMNS}", **options):
    entrants = {"betahat": partial(ours, options), "lightgbm": partial(with_lightgbm, options)}
    description = f"{what}; {ROUNDS} rounds, {shape}"
    return Job(description, make_data, entrants, loss_within(0.01), {"lightgbm": 2})


JOBS = {
    "boost-gamma": job("gamma loss", amounts, family="gamma"),
    "boost-tweedie": job("Tweedie loss", partial(amounts, zeros=True), family="tweedie"),
    "boost-quantile": job("the 0.9 quantile", amounts, family="quantile", quantile=0.9),
    "boost-gamma-small": job("gamma loss", diamonds, "4,150 x 5", family="gamma"),
    "boost-quantile-small": job("the median", wages, "3,000 x 9", family="quantile", quantile=0.5),
    "boost-monotone": job(
        "two constraints", partial(friedman, ROWS, COLUMNS), monotone={"x3": 1, "x4": 1}
    ),
    "boost-class-weights": job(
        "class weights",
        partial(friedman, ROWS, COLUMNS, binary=True),
        class_weights={"yes": EVENT_WEIGHT},
    ),
}
