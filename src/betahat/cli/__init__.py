"""The `betahat` command. Numerical code is imported only once a command runs."""

import gc
import io
import re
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
    arguments = sys.argv[1:] or ["help"]
    status = _run([*arguments[1:], "--help"] if arguments[0] == "help" else arguments)
    # Every file is closed by now, and Python's last collections would take a fifth of a small fit.
    gc.freeze()
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    try:
        return app(arguments, prog_name="betahat", standalone_mode=False) or 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BetahatError as error:
        # The one option of the reader that a model's error can name.
        _complain("Error: " + re.sub(r"(?<!--read) day_first=", " --read day_first=", str(error)))
    except MemoryError:
        _complain("Error: There is not enough memory. Try fewer rows, or a smaller formula.")
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "betahat")
        message = error.format_message()
        _complain(f"Error: {message}\n{_advice(message, command)}See: {command} --help")
    return _ERROR


def _advice(message: str, command: str) -> str:
    if "extra argument" in message and command.endswith(("fit", "compare")):
        return 'Put the formula in quotes, as in "y ~ x". '
    unknown = re.match(r"No such option: --([\w.-]+)", message)
    if unknown and command.endswith(("fit", "predict", "pca")):
        return f"If it is an option of the model, write --set {unknown[1]}=VALUE. "
    return ""


def _complain(message: str) -> None:
    from betahat.core.display import printable

    print(printable(message), file=sys.stderr)
