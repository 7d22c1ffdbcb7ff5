"""From the command line's words to data and specs."""

import json
from pathlib import Path
from typing import Any

import polars as pl

import betahat as bh
from betahat.core.catalog import model_named
from betahat.core.spec import Spec, task_of
from betahat.data.datasets import dataset_files
from betahat.data.table import Table
from betahat.runtime.errors import DataError, OptionError, suggestion

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def read_data(name: str) -> pl.DataFrame:
    """A file, or else a built-in data set."""
    if Path(name).exists() or Path(name).suffix:
        return bh.read(name)
    if name.casefold() in map(str.casefold, dataset_files()):
        return bh.dataset(name)
    raise DataError(
        f"'{name}' is neither a file nor a built-in data set. {suggestion(name, dataset_files())}"
    )


def option_value(text: str) -> Any:
    """A number, a truth value, a JSON list or dict, or else the text itself."""
    try:
        return json.loads(text)
    except ValueError:
        return _WORDS.get(text.casefold(), text)


def choose_spec(model: str | None, formula: str, settings: list[str], table: Table) -> Spec[Any]:
    """The model named, or the linear model that suits the response."""
    options = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise OptionError(f"--set takes OPTION=VALUE, not '{setting}'.")
        options[name.strip().replace("-", "_")] = option_value(value.strip())
    if "formula" in options:
        raise OptionError("The formula is an argument of its own, not an option for --set.")
    if "family" in options:
        return model_named(model or "glm")(formula, **options)
    if model is None or model == "glm":
        frame = bh.Null(formula).prepare(table)
        if task_of(frame) == "binary" or frame.y.ndim == 2:
            model, options["family"] = "glm", "binomial"
        model = model or ("lm" if task_of(frame) == "regression" else "multinom")
    return model_named(model)(formula, **options)
