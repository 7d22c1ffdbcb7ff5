"""polars' threads do not survive a fork, and whatever then needs them waits for ever."""

import os
import threading
from functools import cache
from pathlib import Path

import polars as pl

from betahat.runtime.errors import BetahatError

# Linux's mark on a process that was forked, and has not started another program since.
_FORKED_WITHOUT_EXEC = 0x40
_PATIENCE_SECONDS = 3
_FIRST_PROCESS = os.getpid()


def require_polars_threads(doing: str) -> None:
    """Call this before polars reads a file or evaluates an expression."""
    if not _polars_answers(os.getpid()):
        raise BetahatError(
            f"Cannot {doing} here: this process was forked from one that had used polars, whose "
            "threads do not survive that. Do it before the fork, or start processes with "
            "multiprocessing.get_context('spawn')."
        )


@cache
def _polars_answers(process: int) -> bool:
    """It does after a fork too, if the parent had not started its threads."""
    if process == _FIRST_PROCESS and not _is_forked():
        return True
    probe = threading.Thread(target=pl.read_csv, args=[b"a,b\n1,2\n"], daemon=True)
    probe.start()
    probe.join(_PATIENCE_SECONDS)
    return not probe.is_alive()


def _is_forked() -> bool:
    """Also where this module was first imported after the fork."""
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)
