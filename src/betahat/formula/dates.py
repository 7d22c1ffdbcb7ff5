"""The parts of a date, and comparing a column of dates with one that is written as text."""

import datetime as dt
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from betahat.data.conversions import series_to_column
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.formula.levels import spelled_numbers
from betahat.formula.values import UnsuitableError, Value, numbers
from betahat.runtime.arrays import Array, Floats

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_YEAR_FIRST = re.compile(r"^(\d{4})[-/](\d\d?)[-/](\d\d?)")


def time_zone(table: Table, names: Iterable[str], unless_given: str = "UTC") -> str | None:
    """That of the first of these columns to hold dates or times; None if none does."""
    for name in names:
        if name in table.source.positions and isinstance(table.column(name), np.ndarray):
            dtype = table.source.series(name).dtype
            if dtype in (pl.Date, pl.Datetime, pl.Time):
                return getattr(dtype, "time_zone", None) or unless_given
    return None


def as_days(value: Value, zone: str) -> Value:
    """Text as the days that a column of such dates counts. Numbers are days already."""
    if not isinstance(value, Factor) or value.is_logical:
        return value
    return np.array([*(_days(text, zone) for text in value.names), np.nan])[value.codes]


def as_date(x: Value) -> Value:
    days = as_days(x, "UTC")
    return np.floor(days) if isinstance(days, np.ndarray) else days


def on_the_clock(days: Floats, zone: str) -> Floats:
    """Instants as the clocks of a zone show them. Offsets change only on a quarter of an hour."""
    known, clock = np.isfinite(days), ZoneInfo(zone)
    quarters, places = np.unique(_milliseconds(days[known]) // 900_000, return_inverse=True)
    offsets = [
        (_EPOCH + dt.timedelta(minutes=15 * quarter)).astimezone(clock).utcoffset()
        for quarter in quarters.tolist()
    ]
    local = days.copy()
    local[known] += (np.array(offsets, "timedelta64[s]") / np.timedelta64(1, "D"))[places]
    return local


def _milliseconds(days: Floats) -> Array:
    """Rounded, since a whole hour is no exact share of a day."""
    return np.round(days * 86_400_000).astype(np.int64)


def _part(of_moments: Callable[[Array], Array]) -> Callable[[Value], Floats]:
    def part(x: Value) -> Floats:
        days = numbers(as_days(x, "UTC"))
        known = np.isfinite(days)
        moments = _milliseconds(np.where(known, days, 0)).view("datetime64[ms]")
        return np.where(known, of_moments(moments), np.nan)

    return part


def _since_1970(moments: Array, unit: str) -> Array:
    return moments.astype(f"datetime64[{unit}]").view(np.int64)


def _day_of(moments: Array, unit: str) -> Array:
    return _since_1970(moments, "D") - _since_1970(moments.astype(f"datetime64[{unit}]"), "D") + 1


# Numbered as in lubridate, where Sunday is 1. 1970 began on a Thursday.
DATE_PARTS = {
    "year": _part(lambda moments: _since_1970(moments, "Y") + 1970),
    "month": _part(lambda moments: _since_1970(moments, "M") % 12 + 1),
    "day": _part(lambda moments: _day_of(moments, "M")),
    "wday": _part(lambda moments: (_since_1970(moments, "D") + 4) % 7 + 1),
    "yday": _part(lambda moments: _day_of(moments, "Y")),
    "hour": _part(lambda moments: _since_1970(moments, "h") % 24),
}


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
