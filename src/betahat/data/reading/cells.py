"""The cells of a regular text file: plain values in their types, and all else as text.

The first rows only suggest each column's type. polars refuses any later value that does not fit.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from betahat.data.reading.layout import Layout
from betahat.data.reading.options import Options
from betahat.data.reading.text import Bytes, Source, over_bytes
from betahat.runtime.arrays import Bools

# By the column's position, as text.
Schema: TypeAlias = dict[str, pl.DataType]

_TEXT, _WHOLE, _DECIMAL = pl.String(), pl.Int64(), pl.Float64()
_DECIMAL_SHAPE = r"-?(0|[1-9][0-9]{{0,14}})([{mark}][0-9]+)?([eE][-+]?[0-9]+)?"
# Not 1,234, where the mark may be for thousands.
_SURE_MARK = r"[{mark}]((\d\d?|\d{{4,}})\n|(?<=\D0.)|(?<=\d{{4}}.))"
_SHAPES = {
    _WHOLE: r"-?(0|[1-9][0-9]{0,17})",
    pl.Date(): r"\d{4}-\d\d-\d\d",
    pl.Datetime("us"): r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?",
    pl.Boolean(): r"(?i:true|false)",
}
_TYPED_ATTEMPTS = 4
_EXACT_LIMIT = 2.0**53


@dataclass(frozen=True)
class Hints:
    schema: Schema
    # The mark of the columns of decimals, if there can be any.
    decimal: str | None
    # The spellings of a missing value, and those seen so far: each one slows polars down.
    missing: list[str]
    likely_missing: list[str]

    @classmethod
    def of(cls, layout: Layout, separator: str, options: Options, head: bytes) -> Self:
        if layout.width == 1:
            # As text, a last NA can be told from an empty line after the table.
            return cls({"0": _TEXT}, None, [], [])
        rows = [row for row in layout.sample if len(row) == layout.width] or [[""] * layout.width]
        missing = set(options.missing_texts)
        texts = [
            "\n".join([*(cell for cell in column if cell not in missing), ""])
            for column in zip(*rows, strict=True)
        ]
        mark = options.decimal or _decimal_mark("\n" + "".join(texts), separator)
        shapes = _SHAPES | ({_DECIMAL: _DECIMAL_SHAPE.format(mark=mark)} if mark else {})
        patterns = {kind: re.compile(f"(?:{shape}\n)+") for kind, shape in shapes.items()}
        schema = {
            str(at): _TEXT if options.type_of(name) == "text" else _type(text, patterns)
            for at, (name, text) in enumerate(zip(layout.names, texts, strict=True))
        }
        spellings = sorted(missing - {""})
        seen = {cell for row in rows for cell in missing.intersection(row)}
        seen |= {"NA"} if b"NA" in head else set()
        return cls(schema, mark, spellings, [text for text in spellings if text in seen])


def _decimal_mark(values: str, separator: str) -> str | None:
    """Beside commas among digits, or between semicolons, 1.234 may be a whole number."""
    numbers = "\n" + "".join(re.findall(r"(?<=\n)-?\d+[.,]\d+\n", values))
    point, comma = (re.search(_SURE_MARK.format(mark=mark), numbers) for mark in ".,")
    if "," in values and re.search(r"\d,\d+\n", values):
        return "," if comma and not point else None
    return "." if point or separator != ";" else None


def _type(values: str, patterns: dict[pl.DataType, re.Pattern[str]]) -> pl.DataType:
    for kind, pattern in patterns.items():
        if pattern.fullmatch(values):
            # Times that are all midnight may be dates.
            return _TEXT if values.count("00:00:00") == values.count("\n") else kind
    return _TEXT


def read_cells(source: Source, separator: str, skipped: int, hints: Hints) -> pl.DataFrame:
    parse = partial(
        pl.read_csv,
        source,
        has_header=False,
        separator=separator,
        skip_lines=skipped,
        decimal_comma=hints.decimal == ",",
        raise_if_empty=False,
        glob=False,
    )
    schema, mark = hints.schema, hints.decimal
    if mark == "," and any(over_bytes(_has_thousands_point, source, overlap=4)):
        # Among decimal commas, polars would take that for a decimal mark too.
        schema, mark = _retyped(schema, _DECIMAL, _TEXT), None
    cells = _typed_cells(parse, schema, mark, hints)
    whole = [int(at) for at, kind in schema.items() if kind is _WHOLE]
    numbers = [column for column in map(cells.to_series, whole) if column.dtype.is_numeric()]
    # polars reads the code 007 as 7 without complaint, and a long number as the nearest float.
    may_be_codes = bool(numbers) and any(over_bytes(partial(_has_padding, separator), source, 2))
    floats = [column for column in numbers if column.dtype == _DECIMAL]
    cells = cells.with_columns(map(_whole_if_it_is, floats))
    if not may_be_codes and not any(column.abs().ge(_EXACT_LIMIT).any() for column in floats):
        return cells
    texts = parse(schema=dict.fromkeys(schema, _TEXT), columns=whole)
    are_codes = texts.select(pl.all().str.contains(r"^\s*(0\d|[-+]?\d{16})").any()).row(0)
    return cells.with_columns(compress(texts, are_codes))


def _typed_cells(
    parse: Callable[..., pl.DataFrame], schema: Schema, mark: str | None, hints: Hints
) -> pl.DataFrame:
    """Each value that polars refuses loosens the schema."""
    missing = hints.likely_missing
    for _ in range(_TYPED_ATTEMPTS):
        try:
            return parse(schema=schema, null_values=missing or None)
        except pl.exceptions.ComputeError as error:
            found = re.search(r"`([^`]*)` as dtype .* at column '(\d+)'", str(error))
            if found is None or schema[found[2]] is _TEXT:
                raise
        value, at = found.groups()
        if value in hints.missing and value not in missing:
            missing = [*missing, value]
        elif (
            mark and schema[at] is _WHOLE and re.fullmatch(_DECIMAL_SHAPE.format(mark=mark), value)
        ):
            # Where one column has its first decimal late, others are likely to.
            schema = _retyped(schema, _WHOLE, _DECIMAL)
        else:
            schema = schema | {at: _TEXT}
    return parse(schema=dict.fromkeys(schema, _TEXT), null_values=missing or None)


def _retyped(schema: Schema, old: pl.DataType, new: pl.DataType) -> Schema:
    return {at: new if kind is old else kind for at, kind in schema.items()}


def _whole_if_it_is(column: pl.Series) -> pl.Series:
    whole = column.cast(_WHOLE, strict=False)
    return whole if whole.cast(_DECIMAL).equals(column) else column


def _has_padding(separator: str, block: Bytes, room: Bools) -> bool:
    """Whether a cell may begin with a zero and another digit."""
    before, first, second = block[:-2], block[1:-1], block[2:]
    found, test = room[:, :-2]
    # Line ends, tabs, spaces and quotes all come before the comma in ASCII.
    np.less_equal(before, ord("," if separator == "," else '"'), out=found)
    if separator != ",":
        found |= np.equal(before, ord(separator), out=test)
    found &= np.equal(first, ord("0"), out=test)
    found &= np.less(np.subtract(second, ord("0"), out=test.view(np.uint8)), 10, out=test)
    return bool(found.any())


def _has_thousands_point(block: Bytes, room: Bools) -> bool:
    """Whether a point comes before just three digits."""
    points = np.flatnonzero(np.equal(block, ord("."), out=room[0])[:-3])
    digits = block.take(points + np.arange(1, 5)[:, None], mode="clip") - ord("0") < 10
    return bool((digits[:3].all(axis=0) & (~digits[3] | (points + 4 == len(block)))).any())
