"""A first look at a table: one row about each column."""

import sys
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from betahat.data.factor import Factor, sorted_texts
from betahat.data.forks import require_polars_threads
from betahat.data.grouping import sorted_into_groups
from betahat.data.result_table import printed_whole
from betahat.data.table import Data, Table, borrowed_table
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError
from betahat.runtime.records import checked
from betahat.runtime.threads import ROWS_WORTH_THREADS, map_columns

_BARS, _ASCII_BARS = " ▁▂▃▄▅▆▇█", " .:-=+*%#"
_BINS = 8
_TOP_LEVELS = 4
_QUANTILES = {"min": 0.0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1.0}
_SCHEMA = {
    "column": pl.String,
    "type": pl.String,
    "missing": pl.Int64,
    "missing_share": pl.Float64,
    "distinct": pl.Int64,
    **dict.fromkeys(("mean", "sd", *_QUANTILES), pl.Float64),
    "top": pl.String,
    "histogram": pl.String,
}


@printed_whole
def skim(data: Data, by: str | Sequence[str] | None = None) -> pl.DataFrame:
    """Describe each column of a table.

    Args:
        by: One column or several, for a row for each of their groups.

    Returns:
        A table with a row per column: its type, missing share, quantiles (R's default kind) or top
        levels, and a small histogram. For dates, `top` gives the first and the last.

    Examples:
        >>> bh.skim(bh.dataset("iris"), by="Species")
    """
    table, by = borrowed_table(data).borrowed(), checked("by", by, str | Sequence[str] | None)
    keys = list(dict.fromkeys([by] if isinstance(by, str) else by or ()))
    numeric, names = frozenset(table.numeric_names()), table.without(keys).names
    if not keys:
        described = map_columns(partial(_describe, table, numeric), names, table.height)
        return pl.DataFrame(described, _SCHEMA)
    ordered, groups, labels = sorted_into_groups(table, keys)
    bounds = np.searchsorted(groups, np.arange(len(labels[0]) + 1))
    parts = [ordered.take(np.arange(*ends)) for ends in pairwise(bounds)]
    by_column = map_columns(
        lambda n: [_describe(p, numeric, n) for p in parts], names, table.height
    )
    rows = np.tile(np.arange(len(parts)), len(names))
    found = pl.DataFrame([row for own in by_column for row in own], _SCHEMA)
    leading = (key.gather(rows).alias("." * (key.name in _SCHEMA) + key.name) for key in labels)
    return pl.DataFrame([*leading, *found])


def _describe(table: Table, numeric: frozenset[str], name: str) -> dict[str, Any]:
    try:
        column = table.column(name) if name in numeric else None
        row = _numbers(column) if isinstance(column, np.ndarray) else _other(table, name)
    except DataError:
        row = {"type": "other", "missing": table.series(name).null_count()}
    return {"column": name, "missing_share": row["missing"] / max(table.height, 1), **row}


def _other(table: Table, name: str) -> dict[str, Any]:
    series = table.series(name)
    if series.dtype == pl.String and table.height >= ROWS_WORTH_THREADS:
        return _long_text(series)
    column = table.column(name)
    if isinstance(column, Factor):
        kind = "logical" if column.is_logical else "factor" if column.declared else "text"
        tally = np.bincount(column.codes + 1, minlength=len(column.levels) + 1)
        return {"type": kind, "missing": int(tally[0]), **_levels(column.names, tally[1:])}
    row = _numbers(column)
    if not series.dtype.is_temporal():
        return row
    return {key: row.get(key) for key in ("missing", "distinct", "histogram")} | {
        "type": "date" if series.dtype == pl.Date else "time",
        "top": f"{series.min()!s} to {series.max()!s}" if series.count() else None,
    }


def _long_text(series: pl.Series) -> dict[str, Any]:
    """Without a factor, for which a million identifiers would be sorted."""
    require_polars_threads("skim this much text")
    tally = series.to_frame("text").lazy().drop_nulls().group_by("text").len("count").collect()
    counts = dict(tally.top_k(_BINS + 1, by=["count", "text"], reverse=[False, True]).rows())
    names = sorted_texts(list(counts))
    row = _levels(names, np.array([counts[name] for name in names], int))
    return row | {"type": "text", "missing": series.null_count(), "distinct": tally.height}


def _levels(names: Sequence[str], counts: Array) -> dict[str, Any]:
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return {
        "distinct": len(order),
        "top": ", ".join(f"{names[at]} ({counts[at]:,})" for at in order[:_TOP_LEVELS]),
        "histogram": _bars(counts if len(counts) <= _BINS else counts[order[:_BINS]]),
    }


def _numbers(column: Floats) -> dict[str, Any]:
    # One sort serves the quantiles, the distinct values and the histogram. NaN sorts last.
    values = np.sort(column)
    values = values[: np.searchsorted(values, np.nan)]
    row: dict[str, Any] = {"type": "number", "missing": len(column) - len(values), "distinct": 0}
    if not len(values):
        return row
    places = np.array(list(_QUANTILES.values())) * (len(values) - 1)
    low, high = values[np.floor(places).astype(int)], values[np.ceil(places).astype(int)]
    with np.errstate(invalid="ignore", over="ignore"):
        quantiles = np.where(low == high, low, low * (1 - places % 1) + high * (places % 1))
        row["mean"] = values.mean()
        row["sd"] = values.std(ddof=1) if len(values) > 1 else None
        row |= dict(zip(_QUANTILES, quantiles.tolist(), strict=True))
        row["distinct"] = 1 + int(np.count_nonzero(values[1:] != values[:-1]))
        finite = values[np.searchsorted(values, -np.inf, "right") : np.searchsorted(values, np.inf)]
        if len(finite):
            cuts = np.searchsorted(finite, _inner_edges(finite), "right")
            row["histogram"] = _bars(np.diff(cuts, prepend=0, append=len(finite)))
    return row


def _inner_edges(ordered: Floats) -> Floats:
    """A few whole numbers get bins of a whole width, or else even counts would draw a comb."""
    low, high = ordered[0], ordered[-1]
    if high - low < _BINS**2 and (ordered == np.floor(ordered)).all():
        width = np.ceil((high - low + 1) / _BINS)
        return np.arange(low + width - 1, high, width)
    return np.linspace(low, high, _BINS + 1)[1:-1]


def _bars(counts: Array) -> str:
    heights = np.ceil(counts / max(counts.max(initial=0), 1) * (len(_BARS) - 1))
    # On Windows, piped output may be in an encoding that has no such bars.
    is_unicode = (getattr(sys.stdout, "encoding", None) or "utf").lower().startswith("utf")
    return "".join((_BARS if is_unicode else _ASCII_BARS)[height] for height in heights.astype(int))
