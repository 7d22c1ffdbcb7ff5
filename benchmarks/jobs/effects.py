"""Average marginal effects. Neither side's fit is timed."""

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r, same_numbers

LOGIT = "y ~ x1 * x2 + x3 + log(x4) + f + g"


def logit_table():
    stream, rows = np.random.default_rng(0), 200_000
    x, levels = stream.normal(size=(4, rows)), stream.integers(3, size=(2, rows))
    predictor = x[0] * (1 + x[1] / 2) - x[2] + x[3] + (levels[0] - levels[1]) / 2
    numbers = {"x1": x[0], "x2": x[1], "x3": x[2], "x4": np.exp(x[3])}
    factors = {name: pl.Series(list("abc"))[own] for name, own in zip("fg", levels, strict=True)}
    return pl.DataFrame({**numbers, **factors, "y": 1.0 * (predictor > stream.logistic(size=rows))})


def our_slopes(table):
    fit = bh.glm(LOGIT, table, family="binomial")
    return lambda: (
        bh.marginal_effects(fit).table.sort("term", "contrast")["estimate", "std_error"].to_numpy()
    )


def with_marginaleffects(table):
    setup = f"library(marginaleffects); f <- glm({LOGIT}, binomial, d)"
    answer = "c(rbind(result$estimate, result$std.error))"
    return in_r({"d": table}, setup, "avg_slopes(f, eps = 1e-5)", answer)


JOBS = {
    "marginal-effects": Job(
        "average slopes of a logit, with errors; 200,000 rows, 6 variables",
        logit_table,
        {"betahat": our_slopes, "marginaleffects": with_marginaleffects},
        same_numbers(1e-3),
        {"marginaleffects": 50},
    )
}
