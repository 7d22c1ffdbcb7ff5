"""From the command line's words to data and specs."""

import inspect
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import betahat as bh
from betahat.core.catalog import model_named
from betahat.core.spec import Spec, task_of
from betahat.data.datasets import dataset_files
from betahat.data.table import Data, Table, as_table, is_stream
from betahat.formula.frame import Frame
from betahat.runtime.errors import DataError, OptionError, collect_warnings, suggestion, warn
from betahat.runtime.records import field_types

_WORDS = {"true": True, "false": False, "none": None, "null": None, "\\t": "\t", "tab": "\t"}
_STANDARD_INPUT = "-"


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


def open_data(name: str, read_words: Sequence[str] | None, **defaults: Any) -> Input:
    """A file, standard input, a Parquet glob, or else a built-in data set."""
    if re.match(r"[^/\\~]+~[^/\\]+$", name) and not os.path.exists(name):  # noqa: PTH110
        raise DataError(f"'{name}' looks like a formula. The data come first, then the formula.")
    streams = is_stream(name)
    names_a_file = name == _STANDARD_INPUT or Path(name).suffix or Path(name).name != name
    if not streams and (names_a_file or Path(name).is_file()):
        return _open_file(name, _read_options(read_words, defaults))
    if not streams and name.casefold() not in map(str.casefold, dataset_files()):
        hint = suggestion(name, dataset_files())
        raise DataError(f"'{name}' is neither a file nor a built-in data set. {hint}")
    if read_words:
        raise OptionError("--read is for one file, not for a built-in data set or a glob.")
    return Input(name, repr(name)) if streams else Input(bh.dataset(name), f"bh.dataset({name!r})")


def _read_options(words: Sequence[str] | None, defaults: dict[str, Any]) -> dict[str, Any]:
    given = options_of(bh.read, "--read", words, lists=("missing",))
    if isinstance(given.get("types"), str):
        pairs = (item.rpartition(":") for item in column_names([given["types"]]))
        given["types"] = {name: kind for name, _, kind in pairs}
    if isinstance(given.get("types"), dict):
        given["types"] = defaults.get("types", {}) | given["types"]
    return defaults | given


def _open_file(name: str, options: dict[str, Any]) -> Input:
    path = "/dev/stdin" if name == _STANDARD_INPUT else name
    arguments = [repr(path), *(f"{option}={value!r}" for option, value in options.items())]
    with advice_as_flags():
        return Input(bh.read(path, **options), f"bh.read({', '.join(arguments)})")


@contextmanager
def advice_as_flags() -> Iterator[None]:
    """The reader's errors and warnings name its options as they are typed here."""
    try:
        with collect_warnings() as messages:
            yield
    except DataError as error:
        raise DataError(_as_flags(str(error))) from error
    for message in messages:
        warn(_as_flags(message))


def _as_flags(message: str) -> str:
    message = re.sub(r"types=\{'(.*)': '(\w+)'\}", r"types='\1:\2'", message)
    return re.sub(rf"(?<= )({'|'.join(_option_names(bh.read))})=", r"--read \1=", message)


def fold_options(
    folds: str, repeats: int, groups: str | None, time: str | None, seed: int
) -> dict[str, Any]:
    count = int(folds) if re.fullmatch(r"-?[0-9]{1,18}", folds) else folds
    return {"folds": count, "repeats": repeats, "groups": groups, "time": time, "seed": seed}


def with_roles(data: Data, options: Mapping[str, Any], resampling: bool) -> Data:
    """So that `.` passes over the columns of folds and groups in the fit, as it does in `cv`."""
    if not resampling:
        return data if is_stream(data) else as_table(data)
    from betahat.workflow.resampling.plan import table_with_roles

    return table_with_roles(data, options["folds"], options["groups"], options["time"])


def choose_spec(
    model: str | None, formula: str, words: Sequence[str] | None, data: Data, seed: int
) -> Spec[Any]:
    """The model named, or the linear model that suits the response."""
    options = settings("--set", words)
    if "formula" in options:
        raise OptionError("The formula is an argument of its own, not an option for --set.")
    if "family" not in options and (model or "glm").lower() in ("glm", "step"):
        frame = _response_frame(formula, data)
        if task_of(frame) == "binary" or frame.y.ndim == 2:
            options["family"] = "binomial"
        elif model is None:
            model = "lm" if task_of(frame) == "regression" else "multinom"
    chosen = model_named(model or "glm")
    if "seed" in field_types(chosen):
        options.setdefault("seed", seed)
    return chosen(formula, **options)


def _response_frame(formula: str, data: Data) -> Frame:
    if not is_stream(data):
        return bh.Null(formula).prepare(data)
    from betahat.streaming.survey import response_frame

    return response_frame(formula, data)


def tuned(spec: Spec[Any], table: Table, seed: int) -> Spec[Any]:
    """Over the model's usual values for the options that were not set."""
    space = spec.search_space(spec.prepare(table))
    grid = {name: values for name, values in space.items() if name not in spec.changed_options()}
    if not grid:
        raise OptionError(f"{spec!r} has no option left to tune.")
    return bh.Tuned(spec, grid, seed=seed)
