"""Counts and correlations."""

from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, same_numbers


def two_columns(dtype):
    codes = np.random.default_rng(0).integers(10, [30, 60], size=(2_000_000, 2))
    return pl.DataFrame(codes, ["a", "b"]).cast(dtype)


def our_counts(table):
    return lambda: bh.crosstab(table, "a", "b").counts


def polars_counts(table):
    return lambda: table.group_by("a", "b").len().sort("a", "b")["len"].to_numpy()


def counts(description, dtype):
    entrants = {"betahat": our_counts, "polars": polars_counts}
    return Job(description, partial(two_columns, dtype), entrants, same_numbers(0), {"polars": 2})


def related_numbers(rows, columns, missing=0.0):
    stream = np.random.default_rng(0)
    values = stream.normal(size=(rows, columns)) + stream.normal(size=(rows, 1))
    values[stream.random(values.shape) < missing] = np.nan
    return pl.DataFrame(values, nan_to_null=True)


def our_correlations(method, table):
    return lambda: bh.cor(table, method=method).matrix[:30]


def with_numpy(table):
    return lambda: np.corrcoef(table.to_numpy().T)[:30]


def with_polars_ranks(table):
    return lambda: np.corrcoef(table.select(pl.all().rank()).to_numpy().T)[:30]


def with_scipy(table):
    from scipy.stats import rankdata

    return lambda: np.corrcoef(rankdata(table.to_numpy().T, axis=1))[:30]


def with_pandas(method, table):
    frame = table.to_pandas()
    return lambda: frame.corr(method).to_numpy()[:30]


def correlations(description, method, rivals, *shape, **options):
    entrants = {"betahat": partial(our_correlations, method), **rivals}
    data = partial(related_numbers, *shape, **options)
    return Job(description, data, entrants, same_numbers(1e-10), dict.fromkeys(rivals, 2))


NUMPY, RANKERS = {"numpy": with_numpy}, {"polars": with_polars_ranks, "scipy": with_scipy}

JOBS = {
    "crosstab": counts("20 by 50 whole numbers in 2M rows", pl.Int64),
    "crosstab-text": counts("the same as text", pl.String),
    "cor": correlations("200,000 x 30", "pearson", NUMPY, 200_000, 30),
    "cor-wide": correlations("200 x 3,000", "pearson", NUMPY, 200, 3000),
    "cor-missing": correlations(
        "200,000 x 30, pairwise",
        "pearson",
        {"pandas": partial(with_pandas, "pearson")},
        200_000,
        30,
        missing=0.02,
    ),
    "spearman": correlations("200,000 x 30", "spearman", RANKERS, 200_000, 30),
}
