"""Absorbed factors and instruments, with clustered errors."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r, same_numbers

SLOPES = "x1 + x2 + x3"


def workers_and_firms(nearby=False, workers=100_000, firms=4_000, years=10):
    """Firms are drawn afresh each year or, with `nearby`, 15% of workers move once, and not far."""
    stream, rows = np.random.default_rng(0), workers * years
    worker, year = np.repeat(np.arange(workers), years), np.tile(np.arange(years), workers)
    firm = stream.integers(firms, size=rows)
    if nearby:
        move = stream.integers(-3, 4, workers) * (stream.random(workers) < 0.15)
        has_moved = year >= stream.integers(1, years, workers)[worker]
        firm = (firm[::years][worker] + move[worker] * has_moved).clip(0, firms - 1)
    effects = stream.normal(size=workers)[worker] + stream.normal(size=firms)[firm] + year / 10
    x1, x2, x3, z, noise = stream.normal(size=(5, rows))
    x1 += effects / 2
    signal = x1 - x2 / 2 + x3 / 4 + effects
    columns = {"x1": x1, "x2": x2, "x3": x3, "z": z, "price": z + noise / 2, "y": signal + noise}
    ids = {"worker": worker, "firm": firm, "year": year}
    table = pl.DataFrame({**columns, **ids, "count": stream.poisson(np.exp(signal / 3))})
    return table[stream.permutation(rows)]


def ours(formula, family, table):
    fit = bh.lm if family is None else partial(bh.glm, family=family)

    def call():
        tidy = fit(formula, table).tidy(vcov="~ firm")
        return np.append(tidy["estimate"], tidy["std_error"])

    return call


def fixest(formula, family, table):
    call = "feols(" if family is None else f"feglm(family = '{family}', "
    return in_r(
        {"d": table},
        "library(fixest); setFixest_nthreads(0); setFixest_notes(FALSE)",
        f"coeftable({call}{formula}, d, vcov = ~firm))",
        "as.vector(result[, 1:2])",
    )


def job(description, make_data, formula, target, family=None):
    entrants = {
        "betahat": partial(ours, formula, family),
        "fixest": partial(fixest, formula, family),
    }
    return Job(description, make_data, entrants, same_numbers(1e-4), {"fixest": target})


JOBS = {
    "absorb": job(
        "lm, 1M rows, 100,000 and 4,000 levels absorbed, clustered errors",
        workers_and_firms,
        f"y ~ {SLOPES} | worker + firm",
        3,
    ),
    "absorb-weak": job(
        "the same with years, where few workers move, and only to nearby firms",
        partial(workers_and_firms, nearby=True),
        f"y ~ {SLOPES} | worker + firm + year",
        10,
    ),
    "absorb-poisson": job(
        "Poisson, 1M rows, 100,000 and 4,000 levels absorbed, clustered errors",
        workers_and_firms,
        f"count ~ {SLOPES} | worker + firm",
        3,
        "poisson",
    ),
    "absorb-iv": job(
        "two-stage least squares, 1M rows, the same factors and errors",
        workers_and_firms,
        f"y ~ {SLOPES} | worker + firm | price ~ z",
        2,
    ),
    "absorb-small": job(
        "lm, 5,000 rows, 500 and 40 levels absorbed, clustered errors",
        partial(workers_and_firms, workers=500, firms=40),
        f"y ~ {SLOPES} | worker + firm",
        2,
    ),
}
