"""Reading files."""

import atexit
import gzip
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import Job, in_r, rscript, same_numbers

BLOCK_ROWS = 100_000


def mixed_table(rows=BLOCK_ROWS):
    """12 decimals, 3 whole numbers, 3 factors and an identifier."""
    stream = np.random.default_rng(0)
    columns = {"id": [f"k{number:x}" for number in stream.integers(2**40, size=rows)]}
    columns |= {f"n{j}": stream.integers(10**j, size=rows) for j in (1, 3, 6)}
    columns |= {f"f{k}": [f"level {c}" for c in stream.integers(k, size=rows)] for k in (3, 9, 60)}
    columns |= {f"x{j}": stream.normal(size=rows).round(6) for j in range(12)}
    return pl.DataFrame(columns)


def wide_table(rows=200, width=10_000):
    numbers = np.random.default_rng(0).normal(size=(rows, width)).round(4)
    return pl.DataFrame(numbers, [f"x{j}" for j in range(width)], orient="row")


def with_gaps(table):
    return table.with_columns(pl.when(pl.col("x0") < 2).then(pl.col("f9", "x5", "x11")))


def scratch_file(ending):
    handle, name = tempfile.mkstemp(ending)
    os.close(handle)
    atexit.register(Path(name).unlink)
    return name


def csv_file(megabytes, change=lambda table: table, ending=".csv"):
    block = change(mixed_table())
    header, _, text = block.write_csv(null_value="NA").encode().partition(b"\n")
    name = scratch_file(ending)
    opener = partial(gzip.open, compresslevel=1) if ending.endswith(".gz") else open
    with opener(name, "wb") as file:
        file.write(header + b"\n")
        file.writelines([text] * round(megabytes * 1e6 / len(text)))
    return name


def written(make_table, write, ending):
    name = scratch_file(ending)
    write(make_table(), name)
    return name


def write_labelled(function, table, name):
    import pyreadstat

    getattr(pyreadstat, function)(table.to_pandas(), name)


def write_rds(table, name):
    table.write_csv(name)
    script = f"saveRDS(data.table::fread('{name}', data.table = FALSE), '{name}')"
    rscript("-e", script)


def reading(read, path):
    return lambda: read(path)["x11"].sum()


def with_pandas(function, path):
    import pandas

    return reading(getattr(pandas, function), path)


def with_r(function, path):
    return in_r({}, "", f"{function}('{path}')", "sum(result$x11)")


def job(description, make_file, rivals, targets=None):
    entrants = {"betahat": partial(reading, bh.read), **rivals}
    return Job(description, make_file, entrants, same_numbers(1e-9), targets or {})


def against_polars(description, make_file, **told):
    """polars judges types from its default sample of rows, and is told whatever else it needs."""
    rival = partial(reading, partial(pl.read_csv, **told))
    return job(description, make_file, {"polars": rival}, {"polars": 1 / 1.5})


JOBS = {
    "read": against_polars("a clean CSV of 1 GB, 19 columns", partial(csv_file, 1000)),
    "read-gaps": against_polars(
        "the same with NA in three columns, 250 MB",
        partial(csv_file, 250, with_gaps),
        null_values="NA",
    ),
    "read-gz": against_polars("gzip, 100 MB unpacked", partial(csv_file, 100, ending=".csv.gz")),
    "read-wide": against_polars(
        "a CSV of 200 x 10,000", partial(written, wide_table, pl.DataFrame.write_csv, ".csv")
    ),
    "read-small": against_polars(
        "a CSV of 500 rows",
        partial(written, partial(mixed_table, 500), pl.DataFrame.write_csv, ".csv"),
    ),
    "read-xlsx": job(
        "a workbook of 20,000 rows",
        partial(written, partial(mixed_table, 20_000), pl.DataFrame.write_excel, ".xlsx"),
        {"polars": partial(reading, pl.read_excel)},
    ),
    "read-rds": job(
        "an .rds file of 100,000 rows",
        partial(written, mixed_table, write_rds, ".rds"),
        {"R": partial(with_r, "readRDS")},
    ),
    "read-stata": job(
        "a Stata file of 100,000 rows",
        partial(written, mixed_table, partial(write_labelled, "write_dta"), ".dta"),
        {"pandas": partial(with_pandas, "read_stata")},
    ),
}
