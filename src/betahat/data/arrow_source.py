"""Arrow tables and streams, read column by column so that an unused one cannot matter."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from betahat.data.column_types import Typed, from_arrow
from betahat.data.factor import Column, Factor
from betahat.data.sources import Kind, Source, kind_of
from betahat.runtime.arrays import Ints
from betahat.runtime.errors import DataError

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


class ArrowSource(Source):
    """Rows come back as a pyarrow table if `exports_arrow`, and otherwise as a polars frame.

    An index that pandas stored is no column, as it was none in the frame.
    """

    shares_memory = True

    def __init__(self, table: Any, *, exports_arrow: bool = True) -> None:
        self.table, self.exports_arrow = pa.table(table), exports_arrow
        about, names = self.table.schema.pandas_metadata or {}, self.table.column_names
        stored = about.get("index_columns", ())
        self.index = [name for name in names if name in stored or _UNNAMED_INDEX.fullmatch(name)]
        self._ordered = {
            column["field_name"]: column["metadata"]["ordered"]
            for column in about.get("columns", ())
            if column["pandas_type"] == "categorical"
        }
        types = zip(names, self.table.schema.types, strict=True)
        numbers = {name for name, t in types if pa.types.is_floating(t) or pa.types.is_integer(t)}
        self._plain = dict.fromkeys(sorted(numbers.difference(self._ordered)))
        super().__init__([name for name in names if name not in self.index], self.table.num_rows)

    def typed(self, name: str, rows: slice = slice(None)) -> Typed:
        values = self.table.column(name)[rows]
        if name in self._ordered and pa.types.is_primitive(values.type):
            # Parquet stores categories that are not text as plain values, without their order.
            seen = from_arrow(name, values.dictionary_encode())
            assert isinstance(seen, Factor)
            return replace(seen.with_levels(sorted(seen.levels)), ordered=self._ordered[name])
        return from_arrow(name, values, self.table.field(name).metadata)

    def column(self, name: str) -> Column:
        if name in self._plain:
            return np.asarray(self.table.column(name).to_numpy(), np.float64)
        return super().column(name)

    def kind(self, name: str) -> Kind:
        return "number" if name in self._plain else kind_of(self.typed(name, slice(0)))

    def row_labels(self) -> pl.Series | None:
        levels = [self.table.column(name) for name in self.index]
        if not levels or (len(levels) == 1 and pa.types.is_integer(levels[0].type)):
            return None
        rows = zip(*(level.to_pylist() for level in levels), strict=True)
        return pl.Series([str(row if row[1:] else row[0]) for row in rows], dtype=pl.String)

    def subset(self, rows: Ints) -> Source:
        return ArrowSource(self.table.take(rows), exports_arrow=self.exports_arrow)

    def export(self, rows: Ints | None, names: list[str], added: Mapping[str, pl.Series]) -> Any:
        if not self.exports_arrow:
            return super().export(rows, names, added)
        own = self.table if rows is None else self.table.take(rows)
        new = pl.DataFrame(dict(added)).to_arrow()
        parts = [(new if name in added else own, name) for name in names]
        schema = pa.schema([table.field(name) for table, name in parts])
        return pa.table([table.column(name) for table, name in parts], schema=schema)


def stream_source(data: Any) -> ArrowSource:
    """From anything that speaks the Arrow stream interface, or from DuckDB."""
    library = type(data).__module__.partition(".")[0]
    try:
        table = data.to_arrow_table() if hasattr(data, "to_arrow_table") else pa.table(data)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"{library.lstrip('_')} could not give its rows: {cause}") from error
    return ArrowSource(table, exports_arrow=library == "pyarrow")
