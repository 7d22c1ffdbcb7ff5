"""Streaming, against collecting the same files and fitting them in memory."""

import atexit
import shutil
import tempfile

import polars as pl

import betahat as bh
from benchmarks.harness import Job, same_numbers
from benchmarks.larger_than_memory import write_files

FORMULA = "y ~ x + z + region"


def ten_files():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return write_files(folder, 10)


def fitting(load):
    return lambda glob: lambda: bh.lm(FORMULA, load(glob)).coefficients


def predicting(load):
    def prepare(glob):
        fit = bh.lm(FORMULA, glob)
        return lambda: fit.predict(load(glob))[::1000]

    return prepare


LOADS = {"betahat": str, "LazyFrame": pl.scan_parquet, "collected": pl.read_parquet}
JOBS = {
    f"stream-{name}": Job(
        f"{name}; 10M rows in ten Parquet files",
        ten_files,
        {entrant: call(load) for entrant, load in LOADS.items()},
        same_numbers(1e-10),
    )
    for name, call in {"lm": fitting, "predict": predicting}.items()
}
