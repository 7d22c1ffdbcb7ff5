"""What Windows and Apple's processors lack, taken away from a process on this machine."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import betahat as bh

SOURCES = sorted(Path(bh.__file__).parent.rglob("*.py"))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="simulates the other systems")

AS_ON_WINDOWS = """
import os, sys, warnings, numba, polars, scipy.stats, threadpoolctl
for name in ("fork", "register_at_fork", "sched_getaffinity", "sysconf", "mkfifo", "getuid"):
    delattr(os, name)
sys.modules["resource"] = sys.modules["fcntl"] = None
warnings.filterwarnings("error", category=EncodingWarning, module="betahat")

def is_open(path):
    return str(path) in {os.path.realpath(link) for link in os.scandir("/proc/self/fd")}

def refuse(event, arguments):
    is_special = event == "open" and str(arguments[0]).startswith(("/dev/std", "/proc/", "/sys/"))
    if is_special and "maps" not in str(arguments[0]):  # threadpoolctl has a way for each system.
        raise FileNotFoundError(arguments[0])
    if event == "os.rename" and (is_open(arguments[0]) or is_open(arguments[1])):
        raise PermissionError(13, "Access is denied")

sys.addaudithook(refuse)
"""


def as_on_windows(code, *arguments, folder, rows=""):
    return subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", "-c", AS_ON_WINDOWS + code, *arguments],
        input=rows.encode(),
        cwd=folder,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=False,
    )


@linux_only
def test_the_command_line_with_pipes_in_cp1252(tmp_path):
    def betahat(*arguments, rows):
        code = "from betahat.cli import main; main()"
        done = as_on_windows(code, *arguments, folder=tmp_path, rows=rows)
        return (done.stdout + done.stderr).decode()

    rows = "y,市\n1,東京\n2,東京\n5,Łódź\n7,Łódź\n"
    assert "市東京" in betahat("fit", "-", "y ~ 市", "--save", "m.bh", rows=rows)
    assert "Łódź,6" in betahat("predict", "m.bh", "-", "--keep", "市", rows=rows)
    assert "大阪" in betahat("predict", "m.bh", "-", rows="市\n大阪\n")


@linux_only
def test_a_script_prints_its_results_and_replaces_its_files(tmp_path):
    code = """
import betahat as bh
iris = bh.dataset("iris")
print(bh.explore(iris), bh.hclust(iris), bh.tree("Species ~ .", iris).summary())
for _ in range(2):
    bh.lm("Sepal.Width ~ .", iris).save("m.bh")
    fit = bh.load("m.bh")
    bh.regression_table({"β": fit}).save("table.md")
print(fit.summary(), bh.cv(fit.spec, iris))
"""
    done = as_on_windows(code, folder=tmp_path)
    assert done.returncode == 0, done.stderr.decode()
    assert "β" in (tmp_path / "table.md").read_text(encoding="utf-8")


@linux_only
@pytest.mark.parametrize("writer", ["write_csv", "write_parquet", "write_ipc"])
def test_a_file_that_was_read_is_not_kept_open(tmp_path, writer):
    """Windows would let nobody replace or delete it."""
    path = tmp_path / f"table.{writer.removeprefix('write_')}"
    getattr(pl.DataFrame(np.random.default_rng(0).random((50_000, 2)), ["x", "y"]), writer)(path)
    kept = bh.read(path), bh.lm("y ~ x", path)
    opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert str(path) not in " ".join([*opened, Path("/proc/self/maps").read_text()])
    assert kept[0].height == kept[1].nobs


@pytest.mark.parametrize(
    "pattern",
    [
        r"np\.(longdouble|float128|long|ulong)\b|c_u?long\b",
        r"[\"']/(dev|tmp)/",
        r"llvm\.(x86|aarch64)\.|InlineAsm|builder\.asm",
        r"^(import|from) (fcntl|resource|pwd|termios|multiprocessing)\b",
    ],
)
def test_the_source_names_nothing_that_one_system_lacks(pattern):
    found = [file for file in SOURCES if re.search(pattern, file.read_text("utf-8"), re.MULTILINE)]
    assert found == []
