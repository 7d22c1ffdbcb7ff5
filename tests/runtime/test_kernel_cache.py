"""The disk cache, seen from fresh processes that run a small copy of the package."""

import os
import subprocess
import sys

import pytest

from betahat.runtime.kernel import USES_INTERNALS

our_cache = pytest.mark.skipif(not USES_INTERNALS, reason="stock Numba has its own cache")

KERNEL = """
from betahat.constants import ANSWER
from betahat.runtime.kernel import kernel

@kernel
def read(values, index):
    return ANSWER + values[index]
"""
SCRIPT = """
import sys, numpy
from betahat.sample import read
try:
    print(read(numpy.zeros(4)[:2], int(sys.argv[1])), len(read.stats.cache_misses))
except IndexError:
    print("out of bounds")
"""


@pytest.fixture
def package(runtime_alone):
    (runtime_alone / "constants.py").write_text("ANSWER = 1")
    (runtime_alone / "sample.py").write_text(KERNEL)
    return runtime_alone


def run(package, index=0, before="", **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
    command = [sys.executable, "-B", "-c", before + SCRIPT, str(index)]
    return subprocess.check_output(
        command, cwd=package.parent, env=inherited | variables, text=True
    ).strip()


@our_cache
def test_cache_is_reused_until_anything_it_depends_on_changes(package):
    assert run(package) == "1.0 1"
    assert run(package) == "1.0 0"
    assert run(package, index=3, NUMBA_BOUNDSCHECK="1") == "out of bounds"
    (package / "constants.py").write_text("ANSWER = 2")
    assert run(package) == "2.0 1"
    for file in package.glob("__pycache__/*.nb?"):
        file.write_bytes(file.read_bytes()[:20])
    assert run(package) == "2.0 1"


def test_stock_numba_compiles_once_too_until_an_import_changes(package):
    assert [run(package, BETAHAT_STOCK_NUMBA="1") for _ in range(2)] == ["1.0 1", "1.0 0"]
    (package / "constants.py").write_text("ANSWER = 2")
    assert run(package, BETAHAT_STOCK_NUMBA="1") == "2.0 1"


@pytest.mark.parametrize("stock", ["", "1"])
def test_works_where_no_cache_can_be_written(package, stock):
    # A file where each folder should be stops even the superuser.
    blocked = package / "__pycache__"
    blocked.touch()
    homes = {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}
    assert run(package, BETAHAT_STOCK_NUMBA=stock, **homes) == "1.0 1"


@our_cache
def test_processes_that_compile_at_once_keep_each_others_code(package):
    script = "import sys, numpy; from betahat.sample import read\n"
    script += "print(read(numpy.full(2, 7, sys.argv[1]), 0), len(read.stats.cache_misses))"

    def run_together():
        commands = [[sys.executable, "-B", "-c", script, kind] for kind in ("int8", "float64")]
        started = [
            subprocess.Popen(c, cwd=package.parent, stdout=subprocess.PIPE) for c in commands
        ]
        return [process.communicate()[0].split() for process in started]

    assert run_together() == [[b"8", b"1"], [b"8.0", b"1"]]
    assert run_together() == [[b"8", b"0"], [b"8.0", b"0"]]


@our_cache
def test_a_cache_that_another_user_filled_is_read(package):
    read_only = "import pathlib\ndef refuse(*_): raise PermissionError\npathlib.Path.touch = refuse"
    assert [run(package), run(package, before=read_only)] == ["1.0 1", "1.0 0"]


@our_cache
def test_an_interrupt_while_llvm_calls_back_is_not_lost(package):
    before = """
import numpy
from numba.core.codegen import CPUCodeLibrary
from betahat.sample import read
def store(library, code):
    if code and library.name == "read":
        del CPUCodeLibrary._compiled_object
        raise KeyboardInterrupt
CPUCodeLibrary._compiled_object = property(lambda _: None, store)
try:
    read(numpy.zeros(1), 0)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run(package, before=before) == "interrupted\n1.0 1"
