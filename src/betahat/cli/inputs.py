"""From the command line's words to data and options."""

import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import betahat as bh
from betahat.data.datasets import dataset_files
from betahat.data.reading import file_source, usable_options
from betahat.data.reading.piped import Piped
from betahat.data.table import Data, Table, is_stream
from betahat.runtime.errors import DataError, OptionError, collect_warnings, suggestion, warn

_WORDS = {"true": True, "false": False, "none": None, "null": None, "\\t": "\t", "tab": "\t"}
STANDARD_INPUT = "standard input"


class Input(NamedTuple):
    data: Data
    # The Python expression that gives the same data.
    code: str


def option_value(text: str) -> Any:
    """A number, a truth value, JSON, a list of numbers such as 1,2,4, or else the text itself."""
    # R users type .5, which is not JSON.
    padded = re.sub(r"(?<!\d)\.", "0.", text) if re.fullmatch(r"[-\d.,e]*\d", text) else text
    for spelling in (padded, f"[{padded}]")[: 1 + ("," in text)]:
        try:
            return json.loads(spelling)
        except (ValueError, RecursionError):
            continue
    return _WORDS.get(text.casefold(), text)


def settings(flag: str, words: Sequence[str] | None) -> dict[str, Any]:
    options = {}
    for word in words or ():
        name, equals, value = word.partition("=")
        if not equals:
            raise OptionError(f"{flag} takes OPTION=VALUE, not '{word}'.")
        # R users type max.depth, and shell users max-depth.
        options[re.sub(r"[-.]", "_", name.strip())] = option_value(value.strip() or value)
    return options


def options_of(
    function: Callable[..., object], flag: str, words: Sequence[str] | None, lists: Sequence[str]
) -> dict[str, Any]:
    """Settings that the function has. For those in `lists`, commas separate the items."""
    options, known = settings(flag, words), _option_names(function)
    for name, value in options.items():
        if name not in known:
            raise OptionError(f"{flag} has no option '{name}'. {suggestion(name, known)}")
        if name in lists and isinstance(value, str):
            options[name] = value.split(",")
    return options


def _option_names(function: Callable[..., object]) -> list[str]:
    return list(inspect.signature(function).parameters)[1:]


def column_names(words: Sequence[str] | None) -> list[str]:
    """Commas separate names, unless a space follows, as in "Price, EUR"."""
    return [name for word in words or () for name in re.split(",(?! )", word)]


def read_options(words: Sequence[str]) -> dict[str, Any]:
    """The options of `read`. Repeating `missing` or `types` adds to them."""
    options: dict[str, Any] = {}
    for word in words:
        ((name, value),) = options_of(bh.read, "--read", [word], lists=()).items()
        text = word.partition("=")[2]
        if name == "missing":
            # Here "null" and "NaN" are spellings in the file, and not values of ours.
            is_json = text.startswith("[") and isinstance(value, list)
            items = value if is_json else map(_missing_code, text.split(","))
            value = [*options.get(name, ()), *items]
        elif name == "types" and isinstance(value, str):
            pairs = (item.rpartition(":") for item in column_names([text]))
            value = {column: kind for column, _, kind in pairs}
        options = with_overrides(options, {name: value})
    return options


def _missing_code(text: str) -> str | float:
    return option_value(text) if re.fullmatch(r"-?[\d.]*\d", text) else text


def with_overrides(options: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Options of `read`. Types are overridden column by column."""
    merged = {**options, **overrides}
    if isinstance(options.get("types"), dict) and isinstance(overrides.get("types"), dict):
        merged["types"] = options["types"] | overrides["types"]
    return merged


def open_data(name: str, given: Mapping[str, Any], **defaults: Any) -> Input:
    """A file, standard input, a Parquet glob, or else a built-in data set."""
    if re.match(r"[^/\\~]+~[^/\\]+$", name) and not os.path.exists(name):  # noqa: PTH110
        raise DataError(f"'{name}' looks like a formula. The data come first, then the formula.")
    streams = is_stream(name)
    names_a_file = name == "-" or Path(name).suffix or Path(name).name != name
    if not streams and (names_a_file or Path(name).is_file()):
        return _open_file(name, given, defaults)
    if not streams and name.casefold() not in map(str.casefold, dataset_files()):
        hint = suggestion(name, dataset_files())
        raise DataError(f"'{name}' is neither a file nor a built-in data set. {hint}")
    if given:
        raise OptionError("--read is for one file, not for a built-in data set or a glob.")
    return Input(name, repr(name)) if streams else Input(bh.dataset(name), f"bh.dataset({name!r})")


def is_file(name: str) -> bool:
    """Or a pipe; not a glob, a folder or a built-in data set."""
    return isinstance(located(name), Piped) or Path(name).expanduser().is_file()


@cache
def located(name: str) -> Any:
    """What to give the reader: the name, or the contents of the pipe that it names."""
    if name == "-":
        return Piped(STANDARD_INPUT, "", sys.stdin.buffer.read() if sys.stdin else b"")
    with suppress(OSError):  # The reader will say what is wrong.
        if (path := Path(name)).is_fifo():
            return Piped(name, path.suffix, path.read_bytes())
    return name


def _open_file(name: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Input:
    path = located(name)
    options = with_overrides(usable_options(path, defaults), given)
    if not options:
        # Unlike a polars frame, a table keeps ordered factors.
        return Input(Table(file_source(path)), repr(path))
    arguments = [repr(path), *(f"{option}={value!r}" for option, value in options.items())]
    with collect_warnings() as messages:
        data = bh.read(path, **options)
    for message in messages:
        # A file need not have the row names that the user did not ask for.
        if "row_names" in given or "no row names" not in message:
            warn(message)
    return Input(data, f"bh.read({', '.join(arguments)})")


def fold_options(
    folds: str, repeats: int, groups: str | None, time: str | None, seed: int
) -> dict[str, Any]:
    count = int(folds) if re.fullmatch(r"-?[0-9]{1,18}", folds) else folds
    return {"folds": count, "repeats": repeats, "groups": groups, "time": time, "seed": seed}
