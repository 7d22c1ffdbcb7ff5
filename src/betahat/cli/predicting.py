"""A saved model's predictions for a file of new rows."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

import betahat as bh
from betahat.cli.inputs import advice_as_flags, open_data
from betahat.core.fit import Fit
from betahat.data.dict_source import as_series
from betahat.data.reading.dates import warn_of_serials
from betahat.data.reading.layout import tidy_text
from betahat.data.reading.options import MISSING_SPELLINGS
from betahat.data.table import Data, as_table, is_stream
from betahat.formula.blueprint import Blueprint
from betahat.runtime.errors import OptionError


def predict_file(
    model: Path,
    name: str,
    read_words: Sequence[str] | None,
    keep: Sequence[str],
    options: dict[str, Any],
    write: Callable[[pl.DataFrame], None],
) -> None:
    fit = bh.load(model)
    if not isinstance(fit, Fit):
        raise OptionError(f"'{model}' holds a {type(fit).__name__}, not a model of a response.")
    for option in options.keys() & {"data", "fit", "deliver"}:
        raise OptionError(f"predict has no option '{option}'.")
    data = _open_for(fit, name, read_words, keep)
    if is_stream(data) and not keep:
        from betahat.streaming.predicting import each_prediction

        each_prediction(fit, data, lambda block: write(_as_table(block, [])), **options)
        return
    table = as_table(data)
    kept = [table.series(column) for column in dict.fromkeys(keep)]
    write(_as_table(fit.predict(table, **options), kept))


def _as_table(predictions: Any, kept: Sequence[pl.Series]) -> pl.DataFrame:
    if isinstance(predictions, pl.DataFrame):
        is_interval = predictions.columns == ["fit", "lower", "upper"]
        table = predictions.rename({"fit": "prediction"}) if is_interval else predictions
    elif predictions.ndim == 2:
        table = pl.DataFrame(
            predictions,
            [f"prediction_{at + 1}" for at in range(predictions.shape[1])],
            orient="row",
        )
    else:
        table = as_series("prediction", predictions).to_frame()
    for column in kept:
        if column.name in table:
            raise OptionError(f"Cannot keep '{column.name}': a prediction has that name.")
    return pl.DataFrame([*kept, *table.fill_nan(None)])


def _open_for(fit: Fit, name: str, read_words: Sequence[str] | None, keep: Sequence[str]) -> Data:
    """New rows, read as training read its columns, whatever their values look like by themselves.

    A few rows may hold only the levels that look like numbers, such as 007 or TRUE.
    """
    levels = _text_levels(fit.blueprint)
    numbers = [column for column in fit.blueprint.columns if column not in levels]
    types = dict.fromkeys([*keep, *levels], "text") | dict.fromkeys(numbers, "number")
    known = {level for names in levels.values() for level in names}
    missing = [spelling for spelling in MISSING_SPELLINGS if spelling not in known]
    options = {} if len(missing) == len(MISSING_SPELLINGS) else {"missing": missing}
    data = open_data(name, read_words, types=types, **options).data
    if not isinstance(data, pl.DataFrame):
        return data
    with advice_as_flags():
        for column in (data.get_column(name) for name in numbers if name in data):
            warn_of_serials(column.name, column)
    return data.with_columns(
        _as_trained(data.get_column(column).alias(""), names).alias(column)
        for column, names in levels.items()
        if data.schema.get(column) == pl.String
    )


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
