"""What only a process of its own can show."""

import os
import signal
import subprocess
import sys

import pytest
from support import run_cli

import betahat as bh

COMMAND = [sys.executable, "-m", "betahat"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and named pipes")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "compare" in done.stdout and "argparse" in imported
    assert not {"numba", "scipy", "numpy", "polars", "matplotlib"} & imported


def test_a_linear_fit_imports_no_other_model():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "fit", "iris", "Sepal.Width ~ ."]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "betahat.regression" in imported
    assert "betahat.trees" not in imported and "scipy.special" not in imported


def test_version():
    assert run_cli("--version").stdout == f"betahat {bh.__version__}\n"


@posix_only
def test_closed_pipe_is_quiet_and_the_model_is_still_saved(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    for arguments in (["fit", "iris", "Sepal.Width ~ .", "--save", "m"], ["predict", "m", "iris"]):
        done = subprocess.run(
            [*COMMAND, *arguments], stdout=writing, stderr=subprocess.PIPE, cwd=tmp_path, check=True
        )
        assert done.stderr == b""
    os.close(writing)


@posix_only
def test_interrupt_is_quiet(tmp_path):
    os.mkfifo(tmp_path / "slow.csv")
    process = subprocess.Popen(
        [*COMMAND, "explore", tmp_path / "slow.csv"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    # Opening returns once the command is reading.
    with (tmp_path / "slow.csv").open("w"):
        process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 130)


@posix_only
def test_standard_input_under_an_ascii_locale():
    done = subprocess.run(
        [*COMMAND, "fit", "-", "y ~ g"],
        input="y;g\n1,5;é\n2,5;é\n5;ü\n7;ü\n".encode(),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        check=True,
    )
    assert b"4.000" in done.stdout


def test_piped_rows_without_a_header_are_never_shifted(tmp_path):
    def run(*arguments, rows):
        options = {"cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run([*COMMAND, *arguments], input=rows, check=False, **options)

    whole = "1,51,5\n2,32,3\n4,84,8\n7,17,1\n"
    run("fit", "-", "V2 ~ V1 + V3", "--read", "header=false", "--save", "m", rows=whole)
    predicted = run("predict", "m", "-", rows="3,2\n5,6\n").stdout.split()[1:]
    assert list(map(float, predicted)) == pytest.approx([23, 65])
    predicted = run("predict", "m", "-", rows=whole).stdout.split()[1:]
    assert list(map(float, predicted)) == pytest.approx([51, 32, 84, 17])
    refused = run("predict", "m", "-", rows='"3,2\n5,6\n').stderr
    assert refused.startswith("Error: Cannot read standard input: line 1")
