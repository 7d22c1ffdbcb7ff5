"""Time first calls after installing: `python -m benchmarks.compilation [NAME]...`.

Each call runs in a process with an empty cache, and then in a second process, which must compile
nothing. The seconds include starting Python. The calls are a comparison of real data, from Python
and from the command line, and those of `betahat compile`. A missed target exits non-zero.

With `--missed`, it lists the kernels that `betahat compile` leaves out.
"""

import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from numba.core.dispatcher import Dispatcher

import betahat
from betahat.cli.compiling import CALLS

MOST_SECONDS = 10
TARGETS = {"Boston": 8, "Boston, command": 8, "Cars93, command": float("inf")}
COMPARISONS = {
    "Boston": ["-c", "import betahat as bh; bh.compare('medv ~ .', bh.dataset('Boston'))"],
    "Boston, command": ["-m", "betahat", "compare", "Boston", "medv ~ ."],
    # Classes, with factors and gaps.
    "Cars93, command": ["-m", "betahat", "compare", "Cars93", "Origin ~ . - Manufacturer"],
}
ONE_CALL = "import sys; from betahat.cli.compiling import CALLS; CALLS[sys.argv[1]]()"


def run(arguments, cache):
    """The seconds, and how many kernels it added to the cache."""
    before, started = set(Path(cache).rglob("*.nbc")), time.perf_counter()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    seconds, added = time.perf_counter() - started, set(Path(cache).rglob("*.nbc")) - before
    return seconds, sum(".stamp." not in file.name for file in added)


def time_first_calls(names):
    print(f"{'':<22}{'first s':>8} {'compiled':>9}{'second s':>9} {'compiled':>9}")
    missed = []
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            first, second = (
                run(COMPARISONS.get(name, ["-c", ONE_CALL, name]), cache) for _ in "12"
            )
        print(f"{name:<22}", *(f"{s:7.2f} {count:9} " for s, count in (first, second)), flush=True)
        missed += [name] * (first[0] > TARGETS.get(name, MOST_SECONDS) or second[1] > 0)
    return missed


def unused_kernels():
    for call in CALLS.values():
        call()
    for found in pkgutil.walk_packages(betahat.__path__, "betahat."):
        if found.name.endswith("__main__"):
            continue
        for name, value in vars(import_module(found.name)).items():
            is_own = isinstance(value, Dispatcher) and value.__module__ == found.name
            if is_own and not value.overloads and not value.targetoptions["no_cpython_wrapper"]:
                yield f"{found.name}.{name}"


if sys.argv[1:] == ["--missed"]:
    print(*unused_kernels(), sep="\n")
elif missed := time_first_calls(sys.argv[1:] or [*COMPARISONS, *CALLS]):
    sys.exit(f"Missed a target: {', '.join(missed)}")
