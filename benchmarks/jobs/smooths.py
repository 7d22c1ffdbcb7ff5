"""Generalised additive models against mgcv, and loess against R's."""

import os
from functools import partial
from unittest import mock

import numpy as np
import polars as pl
from scipy.special import expit

import betahat as bh
from benchmarks.harness import Job, in_r, same_numbers

# Gu and Wahba's four functions, which mgcv's examples use, and two more.
CURVES = (
    lambda x: 2 * np.sin(np.pi * x),
    lambda x: np.exp(2 * x),
    lambda x: 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10,
    lambda x: 0 * x,
    lambda x: np.cos(9 * x),
    lambda x: 3 * x,
)
COMPARED_ROWS = 1000


def additive_table(rows, columns, family):
    stream = np.random.default_rng(0)
    x = stream.uniform(size=(columns, rows))
    signal = sum(CURVES[at % len(CURVES)](values) for at, values in enumerate(x))
    signal += 4 * np.sin(3 * x[0] * x[1])
    if family == "gaussian":
        y = signal + stream.normal(0, 2, rows)
    else:
        y = stream.binomial(1, expit((signal - signal.mean()) / 2))
    return pl.DataFrame({f"x{at}": values for at, values in enumerate(x)} | {"y": y})


def against_mgcv(description, rows, columns, family="gaussian", formula=None, target=3):
    formula = formula or "y ~ " + " + ".join(f"s(x{at})" for at in range(columns))

    def ours(table):
        return lambda: bh.gam(formula, table, family=family).predict(table[:COMPARED_ROWS])

    def mgcv(call, table):
        setup = "suppressMessages(library(mgcv))"
        timed = call.format(f"{formula}, {family}, d")
        # bam has threads of its own, and is several times slower if BLAS has too.
        with mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):
            return in_r({"d": table}, setup, timed, f"fitted(result)[1:{COMPARED_ROWS}]")

    if rows > 10_000:
        rival, tolerance = "bam(discrete)", 0.02
        call = "bam({}, discrete = TRUE, nthreads = parallel::detectCores())"
    else:
        rival, tolerance, call = "gam", 1e-3, "gam({}, method = 'REML')"
    return Job(
        description,
        partial(additive_table, rows, columns, family),
        {"betahat": ours, rival: partial(mgcv, call)},
        same_numbers(tolerance),
        {rival: target},
    )


def r_loess(table):
    timed = "loess(y ~ x2, d, surface = 'direct')"
    return in_r({"d": table}, "", timed, "fitted(result)")


JOBS = {
    "gam": against_mgcv("six smooths; 500,000 rows", 500_000, 6),
    "gam-logistic": against_mgcv("the same, logistic", 500_000, 6, "binomial"),
    "gam-small": against_mgcv("four smooths; 2,000 rows", 2000, 4, target=10),
    "gam-tensor": against_mgcv(
        "te(k = 8) and a smooth; 500,000 rows",
        500_000,
        3,
        formula="y ~ te(x0, x1, k = 8) + s(x2)",
        target=2,
    ),
    "gam-twenty": against_mgcv("twenty smooths; 100,000 rows", 100_000, 20, target=2),
    "loess": Job(
        "fitted values on 5,000 rows",
        partial(additive_table, 5000, 3, "gaussian"),
        {"betahat": lambda table: lambda: bh.loess("y ~ x2", table).fitted, "R": r_loess},
        same_numbers(1e-8),
        {"R": 2},
    ),
}
