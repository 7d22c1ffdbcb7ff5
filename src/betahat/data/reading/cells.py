"""The cells of a regular text file: plain values in their types, and all else as text.

The first rows only suggest each column's type. polars refuses any later value that does not fit.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from betahat.data.reading.layout import Layout
from betahat.data.reading.options import Options
from betahat.runtime.threads import parallel_map

Source: TypeAlias = Path | bytes
Schema: TypeAlias = dict[str, type[pl.DataType]]

_WHOLE = re.compile(r"(-?(0|[1-9][0-9]{0,17})\n)+")
_DECIMAL = re.compile(r"(-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?\n)+")
_TRUTH = re.compile(r"((true|false)\n)+", re.IGNORECASE)
_DATE = re.compile(r"(\d{4}-\d\d-\d\d\n)+")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?\n)+")
_SURE_POINT = re.compile(r"\.(\d\d?|\d{4,})\n")
_TYPED_ATTEMPTS = 3
_BLOCK_BYTES = 1 << 21


@dataclass(frozen=True)
class Hints:
    # By the column's position, as text.
    schema: Schema
    # Only the likely spellings of a missing value, since each one slows polars down.
    missing: list[str]

    @classmethod
    def of(cls, layout: Layout, separator: str, options: Options) -> Self:
        if layout.width == 1:
            # As text, a last NA can be told from an empty line after the table.
            return cls({"0": pl.String}, [])
        rows = [row for row in layout.sample if len(row) == layout.width]
        missing = set(options.missing_texts)
        columns = [
            [row[at] for row in rows if row[at] not in missing] for at in range(layout.width)
        ]
        texts = ["\n".join([*values, ""]) for values in columns]
        decimals = _points_are_decimal("".join(texts), separator, options.decimal)
        schema: Schema = {
            str(at): pl.String if options.type_of(name) == "text" else _type(text, decimals)
            for at, (name, text) in enumerate(zip(layout.names, texts, strict=True))
        }
        likely = missing & {"NA", *(cell for row in rows for cell in row)}
        return cls(schema, sorted(likely - {""}))


def _points_are_decimal(values: str, separator: str, decimal: str | None) -> bool:
    """Beside decimal commas, which go with semicolons, 1.234 may be a whole number."""
    if decimal is not None:
        return decimal == "."
    if re.search(r"\d,\d+\n", values):
        return False
    return separator != ";" or _SURE_POINT.search(values) is not None


def _type(values: str, decimals: bool) -> type[pl.DataType]:
    if _WHOLE.fullmatch(values):
        return pl.Int64
    if decimals and _DECIMAL.fullmatch(values):
        return pl.Float64
    if _MOMENT.fullmatch(values) and values.count("00:00:00") < values.count("\n"):
        return pl.Datetime
    return (
        pl.Date
        if _DATE.fullmatch(values)
        else pl.Boolean
        if _TRUTH.fullmatch(values)
        else pl.String
    )


def read_cells(source: Source, separator: str, skipped: int, hints: Hints) -> pl.DataFrame:
    def parse(schema: Schema, columns: list[int] | None = None) -> pl.DataFrame:
        return pl.read_csv(
            source,
            has_header=False,
            separator=separator,
            skip_lines=skipped,
            schema=schema,
            columns=columns,
            null_values=hints.missing or None,
            raise_if_empty=False,
            glob=False,
        )

    schema = dict(hints.schema)
    all_text: Schema = dict.fromkeys(schema, pl.String)
    for _ in range(_TYPED_ATTEMPTS):
        try:
            cells = parse(schema)
        except pl.exceptions.ComputeError as error:
            culprit = re.search(r"at column '(\d+)'", str(error))
            if culprit is None or schema.get(culprit[1]) == pl.String:
                raise
            schema[culprit[1]] = pl.String
            continue
        whole = [int(at) for at, kind in schema.items() if kind == pl.Int64]
        if not whole or not any(over_bytes(partial(_has_padding, separator), source, overlap=2)):
            return cells
        # polars reads the code 007 as 7 without complaint.
        texts = parse(all_text, whole)
        return cells.with_columns(text for text in texts if text.str.contains(r"^\s*0\d").any())
    return parse(all_text)


def over_bytes(
    function: Callable[[NDArray[np.uint8]], int], source: Source, overlap: int = 0
) -> list[int]:
    """The function's value on each block of a file."""
    content = np.asarray(
        np.memmap(source, mode="r") if isinstance(source, Path) else np.frombuffer(source, "B")
    )
    starts = range(0, len(content), _BLOCK_BYTES)
    return parallel_map(function, [content[at : at + _BLOCK_BYTES + overlap] for at in starts])


def _has_padding(separator: str, block: NDArray[np.uint8]) -> bool:
    """Whether a cell may begin with a zero and another digit."""
    # Line ends, tabs, spaces and quotes all come before the comma in ASCII.
    found = block[:-2] <= ord(",")
    if separator > ",":
        found |= block[:-2] == ord(separator)
    found &= block[1:-1] == ord("0")
    found &= block[2:] - ord("0") < 10
    return bool(found.any())
