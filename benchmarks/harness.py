"""Racing betahat against its rivals. Each runs in a process of its own, one after another."""

import ctypes
import importlib
import json
import os
import pickle
import pkgutil
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

LEAST_SECONDS = 1.5
LONG_SECONDS = 10
# What holds Numba, NumPy, OpenBLAS and MKL to AVX2 on a processor that has more.
AVX2 = {
    "NUMBA_CPU_NAME": "znver3",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+sse4.2,+popcnt,+lzcnt,+f16c",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass(frozen=True)
class Timing:
    seconds: float
    # Above what the process held before the call.
    peak_megabytes: float
    answer: Any


@dataclass(frozen=True)
class Job:
    """`make_data()` gives the data. An entrant takes them, prepares whatever is not to be timed,
    and returns the call to time, whose result is its answer; or else a `Timing` of its own.
    """

    description: str
    make_data: Callable[[], Any]
    # The first is betahat.
    entrants: dict[str, Callable[[Any], Callable[[], Any] | Timing]]
    # Takes our answer and a rival's. Says whether ours is as good, and shows the figures.
    agree: Callable[[Any, Any], tuple[bool, str]]
    targets: dict[str, float] = field(default_factory=dict)


def same_numbers(tolerance):
    def agree(ours, theirs):
        ours, theirs = np.ravel(ours), np.ravel(theirs)
        gap = np.abs(ours - theirs).max() / np.abs(theirs).max()
        return gap <= tolerance, f"differ by {gap:.0e}"

    return agree


def loss_within(share):
    """For answers that are a loss: ours may be higher by at most this share."""
    return lambda ours, theirs: (ours <= theirs * (1 + share), f"loss {ours:.5g} v {theirs:.5g}")


def all_jobs():
    folder = Path(__file__).parent / "jobs"
    names = (f"benchmarks.jobs.{module.name}" for module in pkgutil.iter_modules([str(folder)]))
    return {name: job for m in names for name, job in importlib.import_module(m).JOBS.items()}


def _megabytes(key):
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def time_once(call):
    # Freed memory goes back to the system first, or reusing it would not show.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    held, started = _megabytes("VmRSS"), time.perf_counter()
    answer = call()
    return Timing(time.perf_counter() - started, max(0, _megabytes("VmHWM") - held), answer)


def measure(call):
    """The best of several calls, after one to warm up. A long call is timed just once."""
    first = time_once(call)
    if first.seconds > LONG_SECONDS and "numba" not in sys.modules:
        return first
    times, first = [first.seconds], None
    second = time_once(call)
    times.append(second.seconds)
    while sum(times[1:]) < LEAST_SECONDS:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return replace(second, seconds=min(times))


def rscript(*arguments):
    """What it prints. Without R or a package it raises what a failed import does."""
    if not shutil.which("Rscript"):
        raise ModuleNotFoundError("Rscript")
    # R's OpenBLAS can crash when it is held to an older processor, so it chooses for itself.
    environment = {key: value for key, value in os.environ.items() if key != "OPENBLAS_CORETYPE"}
    command = ["Rscript", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        error = ModuleNotFoundError if "no package called" in done.stderr else RuntimeError
        raise error(" ".join(done.stderr.split()))
    return done.stdout


def in_r(tables, setup, timed, answer, repeats=1):
    """Time the R expression `timed`, whose value is `result` in `answer`.

    `tables` maps R names to polars frames. Text columns arrive as factors.
    """
    with tempfile.TemporaryDirectory() as folder:
        reads = ""
        for name, table in tables.items():
            table.write_csv(f"{folder}/{name}.csv")
            reads += f"{name} <- data.table::fread('{folder}/{name}.csv', data.table = FALSE, "
            reads += "stringsAsFactors = TRUE)\n"
        script = f"""{reads}{setup}
            held <- sum(gc(reset = TRUE)[, 2]); times <- c()
            done <- function() sum(times[-1]) >= {LEAST_SECONDS} || max(0, times) > {LONG_SECONDS}
            while (!done()) times <- c(times,
              system.time(for (i in seq_len({repeats})) result <- {{ {timed} }})[["elapsed"]])
            peak <- sum(gc()[, 6]) - held
            jsonlite::write_json(list(min(times) / {repeats}, peak, {answer}),
              '{folder}/timing.json', digits = NA, auto_unbox = TRUE)"""
        Path(folder, "run.R").write_text(script)
        rscript(f"{folder}/run.R")
        return Timing(*json.loads(Path(folder, "timing.json").read_text()))


def run_entrant(job, entrant, avx2):
    """Its timing, or the reason that it could not run."""
    # Where set, these hold code to an older processor, and make a checkout parse its source at
    # every start, which no installed package does.
    slowing = (*AVX2, "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
    environment = {key: value for key, value in os.environ.items() if key not in slowing}
    environment |= AVX2 if avx2 else {}
    # For a rival that needs another version of some package.
    if own := os.environ.get(f"{entrant.upper()}_PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join([own, os.environ.get("PYTHONPATH", "")])
    with tempfile.NamedTemporaryFile() as file:
        command = [sys.executable, "-m", "benchmarks.entrant", job, entrant, file.name]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            return (done.stderr.strip().splitlines() or ["crashed"])[-1]
        return pickle.loads(Path(file.name).read_bytes())


@dataclass
class Race:
    ours: Timing | None = None
    # For each rival that ran and agreed, its time over ours.
    ratios: dict[str, float] = field(default_factory=dict)
    # Whether all that are installed ran, agreed and met their targets.
    passed: bool = True


def race(name, job, rivals, avx2):
    """Run betahat and then `rivals`, and print a line for each."""
    print(f"{name}: {job.description}", flush=True)
    result = Race()
    for entrant in ("betahat", *rivals):
        timing = run_entrant(name, entrant, avx2)
        if isinstance(timing, str):
            print(f"  {entrant:<22} did not run: {timing}", flush=True)
            result.passed &= timing.startswith("ModuleNotFoundError") and entrant != "betahat"
            if result.ours is None:
                break
            continue
        line = f"  {entrant:<22} {timing.seconds:9.4g} s {timing.peak_megabytes:7.0f} MB"
        if result.ours is None:
            result.ours = timing
        else:
            ratio = timing.seconds / result.ours.seconds
            same, figures = job.agree(result.ours.answer, timing.answer)
            line += f" {ratio:7.2f}x  {figures}{'' if same else '  ANSWERS DISAGREE'}"
            if target := job.targets.get(entrant):
                line += f"  target {target:g}x {'met' if ratio >= target else 'MISSED'}"
            result.ratios |= {entrant: ratio} if same else {}
            result.passed &= bool(same) and ratio >= (target or 0)
        print(line, flush=True)
    return result
