import io
import sys
import warnings
from typing import NamedTuple

import polars as pl
import pytest

from betahat import cli


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pl.read_csv(io.StringIO(self.out), null_values="NA")


@pytest.fixture
def betahat(monkeypatch, capfd, tmp_path):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["betahat", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stopped:
            cli.main()
        return Done(stopped.value.code, *capfd.readouterr())

    return run
