"""The error and warning types, and the wording that their messages share."""

import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType, ModuleType
from typing import SupportsIndex


class BetahatError(Exception):
    """The base of every error that betahat raises."""


class FormulaError(BetahatError, ValueError):
    """A formula cannot be read or expanded."""


class DataError(BetahatError, ValueError):
    """The data do not suit what was asked of them."""


class OptionError(BetahatError, ValueError):
    """An option is unknown, or its value is not allowed."""


class ModelFileError(BetahatError):
    """A saved model cannot be opened."""


class BetahatWarning(UserWarning):
    """The base of every warning that betahat gives."""


class ConvergenceWarning(BetahatWarning):
    """A solver stopped before it reached its tolerance."""


class SeparationWarning(BetahatWarning):
    """Some coefficients have no finite estimate."""


class Message(str):
    """A collected warning's text. It remembers its class, so that it can be given again."""

    category: type[BetahatWarning] = BetahatWarning


# Cached properties and context managers stand between betahat's own frames.
_NOT_CALLERS = ("betahat.", "functools", "contextlib")
_collected: ContextVar[list[str] | None] = ContextVar("collected_warnings", default=None)


def warn(message: str, category: type[BetahatWarning] = BetahatWarning) -> None:
    """Warn at the caller's line, or add to the enclosing `collect_warnings`."""
    collected = _collected.get()
    if collected is not None:
        entry = Message(message)
        entry.category = category
        collected.append(entry)
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_NOT_CALLERS):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Gather messages in place of warning. Unlike `warnings.catch_warnings`, safe in threads."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, joined by commas, and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: SupportsIndex, noun: str) -> str:
    """'1 row', '2 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence with the known name nearest to a wrong one, or with the choices."""
    names = list(known)
    folded = {candidate.casefold(): candidate for candidate in names}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    if nearest:
        return f"Did you mean '{folded[nearest[0]]}'?"
    return f"The choices are: {listing(names, 20)}." if names else "There are none."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BetahatError(
            f"This needs the package {module.partition('.')[0]}. "
            f'Install it from the betahat folder with: pip install ".[{extra}]"'
        ) from error
