"""Reading a file of new rows as a model's training file was read."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from betahat.cli.inputs import is_file, located, open_data
from betahat.core.fit import Fit
from betahat.data.reading import usable_options
from betahat.data.reading.dates import warn_of_serials
from betahat.data.reading.layout import tidy_text
from betahat.data.reading.options import MISSING_SPELLINGS
from betahat.data.table import Data
from betahat.formula.blueprint import Blueprint
from betahat.runtime.errors import DataError, collect_warnings, listing


def read_new_rows(fit: Fit, name: str, given: Mapping[str, Any], keep: Sequence[str]) -> Data:
    """With training's options, unless others are `given`, and with training's column types.

    By themselves, a few rows may hold only the levels that look like numbers, such as 007 or TRUE.
    """
    levels = _text_levels(fit.blueprint)
    numbers = [column for column in fit.blueprint.columns if column not in levels]
    types = dict.fromkeys([*keep, *levels], "text") | dict.fromkeys(numbers, "number")
    # As "date", any number would be taken for a spreadsheet's count of days.
    types |= dict.fromkeys(fit.training.dates, "auto")
    options: dict[str, Any] = {"keep_empty_rows": True}
    known = {level for names in levels.values() for level in names}
    if known & set(MISSING_SPELLINGS):
        options["missing"] = [spelling for spelling in MISSING_SPELLINGS if spelling not in known]
    options |= fit.training.read_options
    # The file need not have the columns that the model does not use.
    declared = options.get("types", {})
    options["types"] = {column: declared.get(column, kind) for column, kind in types.items()}
    data = _open_aligned(fit, name, given, options)
    if not isinstance(data, pl.DataFrame):
        return data
    for column in (data.get_column(name) for name in numbers if name in data):
        warn_of_serials(column.name, column)
    return data.with_columns(
        _as_trained(data.get_column(column).alias(""), names).alias(column)
        for column, names in levels.items()
        if data.schema.get(column) == pl.String
    )


def _open_aligned(fit: Fit, name: str, given: Mapping[str, Any], options: dict[str, Any]) -> Data:
    """Without a header, the columns must be training's, with or without the response."""
    width, response = fit.training.array_width, fit.blueprint.response
    if not is_file(name):
        return open_data(name, given, **options).data
    header = usable_options(located(name), {**options, **given}).get("header")
    if not (width and response and header is False):
        return _open(name, given, options)
    names = [f"V{at + 1}" for at in range(width)]
    rest = [column for column in names if column not in response.columns]
    # Types go by position, so the columns are counted first.
    with collect_warnings():
        count = _open(name, given, options | {"types": {}}).width
    if count not in (width, len(rest)):
        raise DataError(
            f"The new rows have {count} columns and no header, but training had {width}. "
            f"Give the same columns in order, with or without {listing(response.columns)}."
        )
    position = dict(zip(names if count == width else rest, names, strict=False))
    types = {position[one]: kind for one, kind in options["types"].items() if one in position}
    data = _open(name, given, options | {"types": types})
    return data.rename(dict(zip(data.columns, position, strict=True)))


def _open(name: str, given: Mapping[str, Any], options: dict[str, Any]) -> Data:
    """Cutting a footer from a file that has none would lose rows, so that is tried last."""
    footer = options.get("skip_footer")
    # Where training had a footer, the reader may refuse one; otherwise every row is a row.
    whole = options | {"skip_footer": None if footer else 0}
    try:
        return open_data(name, given, **whole).data
    except DataError:
        return open_data(name, given, **options).data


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
