"""Plain data with declared types: the stuff of options and of saved models."""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, TypeVar

import numpy as np

from betahat.runtime.errors import OptionError

# Field metadata: kept in memory, and left out of a saved file.
UNSAVED = {"saved": False}
TAGS: dict[type, str] = {}
RECORD_TYPES: dict[str, type["Record"]] = {}


class Record:
    """The base of every frozen dataclass that a saved file may hold.

    A file names a record by its tag, as in `class LMFit(LinearFit, tag="lm.fit")`, so the class can
    be renamed or moved. The part before a dot is the public name that imports it, if it has one.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls, tag: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if tag is not None:
            TAGS[cls] = tag
            if RECORD_TYPES.setdefault(tag, cls).__qualname__ != cls.__qualname__:
                raise TypeError(f"two records have the tag {tag}")

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickled arrays are writable, so freeze them again."""
        vars(self).update(state)
        Record.__post_init__(self)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """The record that a file describes."""
        return cls(**fields)

    def for_saving(self) -> Self:
        """The record as it should be written, with whatever must be computed before its rows go."""
        return self

    def check(self) -> None:
        """After loading, `require` all that the code relies on, above all each kernel's indices."""


def require(condition: object, what: str) -> None:
    """For `Record.check`: refuse a file in which `what` is wrong."""
    if not condition:
        raise ValueError(f"inconsistent {what}")


@dataclass(frozen=True)
class Range:
    """Bounds on a number, for use in `Annotated`."""

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def __contains__(self, value: float) -> bool:
        return (
            math.isfinite(value)
            and (self.at_least is None or value >= self.at_least)
            and (self.above is None or value > self.above)
            and (self.at_most is None or value <= self.at_most)
            and (self.below is None or value < self.below)
        )

    def __str__(self) -> str:
        bounds = {name: bound for name, bound in vars(self).items() if bound is not None}
        return " and ".join(f"{name.replace('_', ' ')} {bound:,}" for name, bound in bounds.items())


Count: TypeAlias = Annotated[int, Range(at_least=1)]
Seed: TypeAlias = Annotated[int, Range(at_least=0)]
Positive: TypeAlias = Annotated[float, Range(above=0)]
NonNegative: TypeAlias = Annotated[float, Range(at_least=0)]
Share: TypeAlias = Annotated[float, Range(at_least=0, at_most=1)]
OpenShare: TypeAlias = Annotated[float, Range(above=0, below=1)]


def field_types(record: type) -> dict[str, Any]:
    """The declared type of each field of a dataclass."""
    return _field_types(record)


@cache
def _field_types(record: type) -> dict[str, Any]:
    hints = typing.get_type_hints(record, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(record)}


def checked(name: str, value: Any, hint: Any) -> Any:
    """An option's value as its declared type, or an error that says what is allowed."""
    try:
        return conform(value, hint)
    except (TypeError, ValueError, OverflowError):
        shown = repr(value) if len(repr(value)) < 60 else f"this {type(value).__name__}"
        raise OptionError(f"{name} must be {describe(hint)}, not {shown}.") from None


def conform(value: Any, hint: Any) -> Any:
    """Convert without loss (a list to a tuple, a NumPy number to Python's), or raise TypeError."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(value, np.generic):
        value = value.item()
    if hint is Any or isinstance(hint, TypeVar):
        return value
    if origin is Annotated:
        value = conform(value, arguments[0])
        return _if(value in arguments[1], value)
    if origin is Literal:
        return _if(isinstance(value, str | int) and value in arguments, value)
    if origin in (typing.Union, types.UnionType):
        return _conform_to_any(value, arguments)
    if origin is np.ndarray:
        return _conform_array(value, typing.get_args(arguments[1])[0])
    if origin in (dict, Mapping):
        items = _if(isinstance(value, Mapping), value).items()
        return {conform(key, arguments[0]): conform(item, arguments[1]) for key, item in items}
    if origin is not None and origin.__name__ in ("tuple", "Sequence"):
        return _conform_sequence(value, arguments, origin is not tuple or ... in arguments)
    return _conform_scalar(value, origin or hint)


def _if(condition: bool, value: Any) -> Any:
    if not condition:
        raise TypeError
    return value


def _conform_to_any(value: Any, hints: tuple[Any, ...]) -> Any:
    if type(value) in hints:
        return value
    for hint in hints:
        try:
            return conform(value, hint)
        except (TypeError, ValueError, OverflowError):
            continue
    raise TypeError


def _conform_array(value: Any, dtype: Any) -> Any:
    array = np.asarray(_if(isinstance(value, np.ndarray | list | tuple), value))
    if dtype is not Any:
        array = array.astype(dtype, casting="safe", copy=False)
    # The caller may change an array that is still writable.
    return np.array(array, order="C", copy=True if array.flags.writeable else None)


def _conform_sequence(value: Any, hints: tuple[Any, ...], repeated: bool) -> tuple[Any, ...]:
    items = tuple(_if(isinstance(value, Iterable) and not isinstance(value, str | Mapping), value))
    allowed = typing.get_args(hints[0]) if isinstance(hints[0], types.UnionType) else hints[:1]
    if repeated and set(map(type, items)) <= set(allowed):  # As for a factor's many levels.
        return items
    each = hints[:1] * len(items) if repeated else hints
    return tuple(conform(item, hint) for item, hint in zip(items, each, strict=True))


def _conform_scalar(value: Any, kind: type) -> Any:
    if kind not in (int, float):
        return _if(isinstance(value, kind), value)
    _if(isinstance(value, numbers.Real) and not isinstance(value, bool), value)
    return float(value) if kind is float else _if(int(value) == value, int(value))


_NOUNS = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "True or False",
    type(None): "None",
}


def describe(hint: Any) -> str:
    """A declared type in words."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return f"{describe(arguments[0])} ({arguments[1]})"
    if origin is Literal:
        return ", ".join(map(repr, arguments))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(describe, arguments))
    if origin is np.ndarray:
        return "an array"
    if origin in (dict, Mapping):
        return f"a dict whose values are {describe(arguments[1])}"
    if origin is not None and origin.__name__ in ("tuple", "Sequence"):
        return f"a list in which each item is {describe(arguments[0])}"
    return _NOUNS.get(hint) or f"a {getattr(origin or hint, '__name__', 'value')}"
