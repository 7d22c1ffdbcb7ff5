"""Helpers that tests share."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

FIXTURES = Path(__file__).parent / "fixtures"


@cache
def fixture(name):
    """What `tests/oracle/<name>.R` recorded."""
    return json.loads((FIXTURES / f"{name}.json").read_text(encoding="utf-8"))


def floats(values):
    """R's numbers, where null is NA and infinities are text."""
    return np.array(values, dtype=float)


def assert_close(actual, expected, rtol=1e-9, atol=0.0):
    np.testing.assert_allclose(floats(actual), floats(expected), rtol=rtol, atol=atol)


def r_table(columns):
    """A polars frame from what `as_table` in `oracle/common.R` wrote."""
    return pl.DataFrame(
        pl.Series(name, column["values"], dtype=pl.Enum(column["levels"]))
        if "levels" in column
        else pl.Series(name, column["values"], strict=False)
        for name, column in columns.items()
    )


def run_cli(*arguments, cwd=None):
    command = [sys.executable, "-m", "betahat", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)
