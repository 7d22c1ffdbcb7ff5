"""Classes that show users only their documented names, in completion, `help()` and errors."""

import inspect
from collections.abc import Callable
from difflib import get_close_matches
from functools import cached_property, wraps
from typing import Any, ClassVar

import polars as pl

from betahat.core.docstrings import document_method, public_names
from betahat.data.result_table import printed_whole
from betahat.runtime.errors import OptionError, listing
from betahat.runtime.r_habits import our_option

_published: set[tuple[type, str]] = set()


def is_ours(kind: type) -> bool:
    """False for a user's own subclass, which is left as it was written."""
    return kind.__module__.startswith("betahat.")


def shown_names(kind: type) -> set[str]:
    theirs = (base for base in kind.__mro__[:-1] if not is_ours(base))
    own = (name for base in theirs for name in (*vars(base), *inspect.get_annotations(base)))
    return {*public_names(kind), *own}


class _ShowsPublicNames(type):
    def __dir__(cls) -> list[str]:
        """`help()` lists what this gives."""
        shown = shown_names(cls)
        return [name for name in super().__dir__() if name in shown and not name.startswith("__")]


class PublicFace(metaclass=_ShowsPublicNames):
    # The public names that a class adds. The manual lists them, and completion offers no others.
    _documented: ClassVar[str] = ""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__signature__ = None  # type: ignore[attr-defined]
        for name in public_names(cls):
            owners = [base for base in cls.__mro__ if name in vars(base)]
            if owners and is_ours(owners[0]) and (owners[0], name) not in _published:
                _published.add((owners[0], name))
                _publish(name, owners)

    def __dir__(self) -> list[str]:
        shown = shown_names(type(self))
        return [name for name in super().__dir__() if name in shown or name.startswith("__")]


def _publish(name: str, owners: list[type]) -> None:
    """Complete a public attribute of the first class, which overrides those of the others."""
    member = vars(owners[0])[name]
    if inspect.isfunction(member):
        document_method([vars(base)[name] for base in owners])
        setattr(owners[0], name, _explaining_options(_tabulating(member)))
    elif isinstance(member, property):
        setattr(owners[0], name, member.getter(_tabulating(member.fget)))
    elif isinstance(member, cached_property):
        member.func = _tabulating(member.func)


def _tabulating(function: Any) -> Any:
    """Tables to read print whole. Those that give back the caller's rows are declared otherwise."""
    returned = function.__annotations__.get("return")
    return printed_whole(function) if returned in (pl.DataFrame, pl.DataFrame | None) else function


def option_names(method: Callable[..., Any]) -> list[str]:
    """Those of its documented signature."""
    return [name for name in inspect.signature(method).parameters if name != "self"]


class UnknownOption(OptionError):
    """Its arguments are the method's name, the wrong option, and each of the right ones."""

    def __str__(self) -> str:
        method, name, *known = self.args
        names = [option for option in dict.fromkeys(known) if option != "options"]
        nearest = get_close_matches(our_option(name, names) or name, names, n=1)
        meant = f" Did you mean '{nearest[0]}'?" if nearest else ""
        takes = listing(names, 20) or "none"
        return f"{method} has no option '{name}'.{meant} It takes: {takes}."


def _explaining_options(method: Callable[..., Any]) -> Callable[..., Any]:
    """Python's own error for a wrong keyword does not list the right ones."""

    @wraps(method)
    def explaining(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except TypeError:
            known = option_names(method)
            for name in () if "options" in known else options.keys() - known:
                raise UnknownOption(method.__name__, name, *known) from None
            raise

    return explaining
