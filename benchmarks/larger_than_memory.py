"""Fit to 100 million rows of Parquet: `python -m benchmarks.larger_than_memory [MILLIONS]`.

The files go to a temporary folder, about 20 MB a million rows. Each fit runs in a fresh process,
whose whole peak memory is reported, interpreter and libraries included.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.harness import _megabytes

FILE_ROWS = 1_000_000
REGIONS = ["north", "south", "east", "west", "polar"]


def write_file(folder, files, number):
    """y = 1 + 2 x - z + region / 2 + noise. Only the last file has the region 'polar'."""
    stream = np.random.default_rng(number)
    x, z, noise = stream.standard_normal((3, FILE_ROWS), dtype=np.float32)
    region = stream.integers(5 if number == files - 1 else 4, size=FILE_ROWS, dtype=np.int8)
    y = 1 + 2 * x - z + region / np.float32(2) + noise
    table = pl.DataFrame({"y": y, "x": x, "z": z, "region": pl.Series(REGIONS)[region]})
    table.write_parquet(f"{folder}/part-{number:04}.parquet", compression="lz4")


def write_files(folder, files):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(partial(write_file, folder, files), range(files)))
    return f"{folder}/*.parquet"


def described(fit):
    shown = ", ".join(f"{name} {fit.coef[name]:.4f}" for name in ("z", "regionpolar"))
    return f"{fit.nobs:,} rows; {shown}"


JOBS = {
    "lm, glob": lambda glob: described(bh.lm("y ~ x + z + region", glob)),
    "lm, LazyFrame": lambda glob: described(bh.lm("y ~ x + z + region", pl.scan_parquet(glob))),
    "lm with poly, glob": lambda glob: described(bh.lm("y ~ poly(x, 2) + z + region", glob)),
    "pca, glob": lambda glob: f"eigenvalues {bh.pca(glob).eigenvalues['eigenvalue'].to_numpy()}",
}


def measure(name, glob):
    started = time.perf_counter()
    answer = JOBS[name](glob)
    return time.perf_counter() - started, _megabytes("VmHWM"), answer


def main(files=100):
    with tempfile.TemporaryDirectory() as folder:
        glob = write_files(folder, files)
        for name in JOBS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, peak, answer = process.submit(measure, name, glob).result()
            print(f"{name:<20} {seconds:6.1f} s {peak:6.0f} MB  {answer}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
