"""The `betahat` command. Numerical code is imported only once a command runs."""

import gc
import io
import re
import sys
import warnings
from functools import cache

from betahat.cli.parsing import parse
from betahat.runtime.errors import BetahatError, BetahatWarning

_ERROR, _INTERRUPTED = 2, 130


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    warnings.simplefilter("always", BetahatWarning)
    once = cache(_complain)
    warnings.showwarning = lambda message, *_, **__: once(f"Warning: {message}")
    status = _run(sys.argv[1:])
    # Every file is closed by now, and Python's last collections would take a fifth of a small fit.
    gc.freeze()
    sys.exit(status)


def _run(words: list[str]) -> int:
    try:
        parse(words)()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BetahatError as error:
        # The one option of the reader that a model's error can name.
        _complain("Error: " + re.sub(r"(?<!--read) day_first=", " --read day_first=", str(error)))
    except MemoryError:
        _complain("Error: There is not enough memory. Try fewer rows, or a smaller formula.")
    else:
        return 0
    return _ERROR


def _complain(message: str) -> None:
    from betahat.core.display import printable

    print(printable(message), file=sys.stderr)
