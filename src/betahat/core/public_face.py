"""Classes that show users only their documented names, in completion, `help()` and errors."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ClassVar

from betahat.core.docstrings import document_method, public_names
from betahat.runtime.errors import OptionError, listing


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
            method = getattr(cls, name, None)
            if inspect.isfunction(method) and "__signature__" not in vars(method):
                owners = [base for base in cls.__mro__ if name in vars(base)]
                if is_ours(owners[0]):
                    document_method([vars(base)[name] for base in owners])
                    setattr(owners[0], name, _explaining_options(method))

    def __dir__(self) -> list[str]:
        shown = shown_names(type(self))
        return [name for name in super().__dir__() if name in shown or name.startswith("__")]


def option_names(method: Callable[..., Any]) -> list[str]:
    """Those of its documented signature."""
    return [name for name in inspect.signature(method).parameters if name != "self"]


def unknown_option(method: str, name: str, known: Iterable[str]) -> OptionError:
    takes = listing(dict.fromkeys(option for option in known if option != "options"), 20)
    return OptionError(f"{method} has no option '{name}'. It takes: {takes or 'none'}.")


def _explaining_options(method: Callable[..., Any]) -> Callable[..., Any]:
    """Python's own error for a wrong keyword does not list the right ones."""

    @wraps(method)
    def explaining(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except TypeError:
            known = option_names(method)
            for name in () if "options" in known else options.keys() - known:
                raise unknown_option(method.__name__, name, known) from None
            raise

    return explaining
