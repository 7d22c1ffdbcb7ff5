"""A first look at a table: one row about each column."""

from typing import Any

import numpy as np
import polars as pl

from betahat.data.factor import Factor
from betahat.data.table import Data, Table, as_table
from betahat.runtime.arrays import Array, Floats
from betahat.runtime.errors import DataError
from betahat.runtime.threads import parallel_map

_BARS = " ▁▂▃▄▅▆▇█"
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


def skim(data: Data) -> pl.DataFrame:
    """A row per column: its type, missing share, quantiles or top levels, and a small histogram.

    Quantiles are R's default kind. For dates, `top` gives the first and the last.
    """
    table = as_table(data)
    return pl.DataFrame(parallel_map(lambda name: _describe(table, name), table.names), _SCHEMA)


def _describe(table: Table, name: str) -> dict[str, Any]:
    try:
        column = table.column(name)
    except DataError:
        row: dict[str, Any] = {"type": "other", "missing": table.series(name).null_count()}
    else:
        row = _levels(column) if isinstance(column, Factor) else _numbers(column)
        if row["type"] == "number" and (series := table.series(name)).dtype.is_temporal():
            row = {key: row.get(key) for key in ("missing", "distinct", "histogram")}
            row["type"] = "date" if series.dtype == pl.Date else "time"
            row["top"] = f"{series.min()!s} to {series.max()!s}" if series.count() else None
    return {"column": name, "missing_share": row["missing"] / max(table.height, 1), **row}


def _levels(column: Factor) -> dict[str, Any]:
    counts = column.counts
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return {
        "type": "logical" if column.is_logical else "factor" if column.declared else "text",
        "missing": len(column) - int(counts.sum()),
        "distinct": len(order),
        "top": ", ".join(f"{column.names[at]} ({counts[at]:,})" for at in order[:_TOP_LEVELS]),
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
            edges = np.linspace(finite[0], finite[-1], _BINS + 1)[1:-1]
            cuts = np.searchsorted(finite, edges, "right")
            row["histogram"] = _bars(np.diff(cuts, prepend=0, append=len(finite)))
    return row


def _bars(counts: Array) -> str:
    heights = np.ceil(counts / max(counts.max(initial=0), 1) * (len(_BARS) - 1))
    return "".join(_BARS[height] for height in heights.astype(int))
