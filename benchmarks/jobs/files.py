"""Reading a CSV file, against polars' own reader with its default sample of rows."""

import atexit
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, same_numbers

BLOCK_ROWS = 100_000


def csv_file(megabytes, gaps=False):
    """12 decimals, 3 whole numbers, 3 factors and an identifier."""
    stream = np.random.default_rng(0)
    columns = {"id": [f"k{number:x}" for number in stream.integers(2**40, size=BLOCK_ROWS)]}
    columns |= {f"n{j}": stream.integers(10**j, size=BLOCK_ROWS) for j in (1, 3, 6)}
    columns |= {
        f"f{k}": [f"level {c}" for c in stream.integers(k, size=BLOCK_ROWS)] for k in (3, 9, 60)
    }
    columns |= {f"x{j}": stream.normal(size=BLOCK_ROWS).round(6) for j in range(12)}
    block = pl.DataFrame(columns)
    if gaps:
        block = block.with_columns(pl.when(pl.col("x0") < 2).then(pl.col("f9", "x5", "x11")))
    text = block.write_csv(include_header=False, null_value="NA")
    handle, name = tempfile.mkstemp(".csv")
    atexit.register(Path(name).unlink)
    with os.fdopen(handle, "w") as file:
        file.write(",".join(columns) + "\n")
        file.writelines([text] * round(megabytes * 1e6 / len(text)))
    return name


def reading(read, path):
    return lambda: read(path)["x11"].sum()


def job(description, megabytes, gaps=False):
    rival = partial(pl.read_csv, null_values="NA" if gaps else None)
    return Job(
        description,
        partial(csv_file, megabytes, gaps),
        {"betahat": partial(reading, bh.read), "polars": partial(reading, rival)},
        same_numbers(1e-9),
        {"polars": 1 / 1.5},
    )


JOBS = {
    "read": job("a clean CSV of 1 GB, 19 columns", 1000),
    "read-gaps": job("the same with NA in three columns, 250 MB", 250, gaps=True),
}
