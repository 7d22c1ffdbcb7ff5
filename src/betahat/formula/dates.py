"""Comparing a column of dates with a date that is written as text."""

import datetime as dt
import re
from collections.abc import Iterable
from contextlib import suppress
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from betahat.data.conversions import series_to_column
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.formula.levels import spelled_numbers
from betahat.formula.values import UnsuitableError, Value
from betahat.runtime.arrays import Floats

_YEAR_FIRST = re.compile(r"^(\d{4})[-/](\d\d?)[-/](\d\d?)")


def time_zone(table: Table, names: Iterable[str]) -> str | None:
    """That of the first of these columns to hold dates or times; None if none does."""
    for name in names:
        if name in table.source.positions and isinstance(table.column(name), np.ndarray):
            dtype = table.source.series(name).dtype
            if dtype in (pl.Date, pl.Datetime, pl.Time):
                return getattr(dtype, "time_zone", None) or "UTC"
    return None


def as_days(value: Value, zone: str) -> Value:
    """Text as the days that a column of such dates counts. Numbers are days already."""
    if not isinstance(value, Factor) or value.is_logical:
        return value
    return np.array([*(_days(text, zone) for text in value.names), np.nan])[value.codes]


def as_date(x: Value) -> Value:
    days = as_days(x, "UTC")
    return np.floor(days) if isinstance(days, np.ndarray) else days


def level_days(column: Factor) -> Floats | None:
    """The days behind `factor(day)` or `as.character(day)`; None if its levels are other text."""
    days = spelled_numbers(column)
    return None if np.isnan(days).any() else np.append(days, np.nan)[column.codes]


def _days(text: str, zone: str) -> float:
    padded = _YEAR_FIRST.sub(lambda day: "{}-{:0>2}-{:0>2}".format(*day.groups()), text.strip())
    with suppress(ValueError):
        moment: dt.time | dt.datetime
        if padded[2:3] == ":":
            moment = dt.time.fromisoformat(padded)
        else:
            moment = dt.datetime.fromisoformat(padded)
            own_zone = moment.tzinfo or (dt.UTC if zone == "UTC" else ZoneInfo(zone))
            moment = moment.replace(tzinfo=own_zone).astimezone(dt.UTC).replace(tzinfo=None)
        # By the conversion that columns take, so that equal times give equal bits.
        return float(np.asarray(series_to_column(pl.Series([moment])))[0])
    raise UnsuitableError(f"'{text}' is not a date such as '2024-01-31' or '2024-01-31 14:30'")
