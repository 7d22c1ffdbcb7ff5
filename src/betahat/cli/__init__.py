"""The `betahat` command. Numerical code is imported only once a command runs."""

import gc
import io
import sys
import warnings
from functools import cache, partial

from betahat.cli.commands import COMMANDS
from betahat.cli.parsing import parse
from betahat.runtime.errors import BetahatError, BetahatWarning

_ERROR, _INTERRUPTED = 2, 130


def main() -> None:
    # A pipe would get the locale's encoding, which on Windows lacks most characters.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = _run(sys.argv[1:])
    # Every file is closed by now, and Python's last collections would take a fifth of a small fit.
    gc.freeze()
    sys.exit(status)


def _run(words: list[str]) -> int:
    once = cache(partial(_complain, words, "Warning"))
    warnings.simplefilter("always", BetahatWarning)
    warnings.showwarning = lambda message, *_, **__: once(str(message))
    try:
        parse(words)()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BetahatError as error:
        _complain(words, "Error", str(error))
    except MemoryError:
        advice = "Try fewer rows, or a smaller formula."
        _complain(words, "Error", f"There is not enough memory. {advice}")
    else:
        return 0
    return _ERROR


def _complain(words: list[str], kind: str, message: str) -> None:
    from betahat.cli.advice import in_flags
    from betahat.core.display import printable

    if words[0] in COMMANDS:
        message = in_flags(words[0], message)
    print(printable(f"{kind}: {message}"), file=sys.stderr)
