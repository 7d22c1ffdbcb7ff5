"""Reading a file of new rows as a model's training file was read."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from betahat.cli.inputs import open_data, with_overrides
from betahat.core.fit import Fit
from betahat.data.reading.dates import warn_of_serials
from betahat.data.reading.layout import tidy_text
from betahat.data.reading.options import MISSING_SPELLINGS
from betahat.data.table import Data
from betahat.formula.blueprint import Blueprint
from betahat.runtime.errors import DataError, OptionError


def read_new_rows(fit: Fit, name: str, given: Mapping[str, Any], keep: Sequence[str]) -> Data:
    """With training's options, unless others are `given`, and with training's column types.

    By themselves, a few rows may hold only the levels that look like numbers, such as 007 or TRUE.
    """
    levels = _text_levels(fit.blueprint)
    numbers = [column for column in fit.blueprint.columns if column not in levels]
    types = dict.fromkeys([*keep, *levels], "text") | dict.fromkeys(numbers, "number")
    known = {level for names in levels.values() for level in names}
    options: dict[str, Any] = {"types": types}
    if known & set(MISSING_SPELLINGS):
        options["missing"] = [spelling for spelling in MISSING_SPELLINGS if spelling not in known]
    data = _open(name, given, with_overrides(options, fit.training.read_options))
    if not isinstance(data, pl.DataFrame):
        return data
    for column in (data.get_column(name) for name in numbers if name in data):
        warn_of_serials(column.name, column)
    return data.with_columns(
        _as_trained(data.get_column(column).alias(""), names).alias(column)
        for column, names in levels.items()
        if data.schema.get(column) == pl.String
    )


def _open(name: str, given: Mapping[str, Any], inherited: dict[str, Any]) -> Data:
    """Less the inherited options that this file has no use for."""
    if inherited.get("skip_footer") and Path(name).is_file():
        # Cutting a footer from a file that has none would lose rows.
        with suppress(DataError):
            return _open(name, given, inherited | {"skip_footer": None})
    try:
        return open_data(name, given, **inherited).data
    except OptionError as error:
        # The file is of another format, which is refused before any of it is read.
        unusable = inherited.keys() & set(re.findall(r"(\w+)=", str(error))) - given.keys()
        if not unusable:
            raise
        return _open(name, given, {k: v for k, v in inherited.items() if k not in unusable})


def _text_levels(blueprint: Blueprint) -> dict[str, Sequence[str]]:
    """The columns that held text in training, with their levels."""
    found: dict[str, Any] = {}
    for variable in blueprint.variables:
        for column in variable.columns:
            state = variable.state
            levels = variable.levels if state is None else state.get(f"levels {column}", [()])[0]
            if levels and all(isinstance(level, str) for level in levels):
                found[column] = levels
    return found


def _as_trained(column: pl.Series, levels: Sequence[str]) -> pl.Series:
    """Undo the reader's tidying of text, and see TRUE in true and 7 in 7.0."""
    exact = set(levels)
    alike = {_plain(level): level for level in levels}
    if len(alike) < len(exact):
        alike = {tidy_text(level): level for level in levels}
    strangers = (text for text in column.drop_nulls().unique() if text not in exact)
    renamed = {text: alike.get(text) or alike.get(_plain(text), text) for text in strangers}
    return column.replace(renamed | {text: None for text in renamed if text in MISSING_SPELLINGS})


def _plain(level: str) -> str:
    text = tidy_text(level)
    return text.upper() if text.lower() in ("true", "false") else re.sub(r"^(\d+)\.0$", r"\1", text)
