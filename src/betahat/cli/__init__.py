"""The `betahat` command. Numerical code is imported only once a command runs."""

import sys
import warnings

from betahat.cli.commands import app
from betahat.runtime.errors import BetahatError, BetahatWarning


def main() -> None:
    warnings.simplefilter("always", BetahatWarning)
    warnings.showwarning = lambda message, *_, **__: _complain(f"Warning: {message}")
    try:
        app(prog_name="betahat")
    except BetahatError as error:
        _complain(f"Error: {error}")
        sys.exit(2)


def _complain(message: str) -> None:
    from betahat.core.display import printable

    print(printable(message), file=sys.stderr)
