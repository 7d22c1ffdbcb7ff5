"""The `betahat` command. Numerical code is imported only once a command runs."""

import gc
import io
import sys
import warnings
from functools import cache

import typer

from betahat.cli.commands import app
from betahat.runtime.errors import BetahatError, BetahatWarning

_ERROR, _INTERRUPTED = 2, 130


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    warnings.simplefilter("always", BetahatWarning)
    once = cache(_complain)
    warnings.showwarning = lambda message, *_, **__: once(f"Warning: {message}")
    status = _run(sys.argv[1:] or ["--help"])
    # Every file is closed by now, and Python's last collections would take a fifth of a small fit.
    gc.freeze()
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    try:
        return app(arguments, prog_name="betahat", standalone_mode=False) or 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BetahatError as error:
        _complain(f"Error: {error}")
    except MemoryError:
        _complain("Error: There is not enough memory. Try fewer rows, or a smaller formula.")
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "betahat")
        _complain(f"Error: {error.format_message()}\nSee: {command} --help")
    return _ERROR


def _complain(message: str) -> None:
    from betahat.core.display import printable

    print(printable(message), file=sys.stderr)
