"""pyarrow tables and DuckDB results, read column by column so that an unused one cannot matter."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from betahat.data.conversions import (
    categories_to_factor,
    column_to_series,
    series_to_column,
    unusable,
)
from betahat.data.factor import MISSING, Column, recode
from betahat.data.parquet import is_pandas_index
from betahat.data.sources import Source
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError

_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
# As DuckDB counts it.
_DAYS_PER_MONTH = 30


class ArrowSource(Source):
    """Rows come back as a pyarrow table if `exports_arrow`, and otherwise as a polars frame."""

    shares_memory = True

    def __init__(self, table: Any, *, exports_arrow: bool = True) -> None:
        import pyarrow as pa

        table = pa.table(table)
        indexes = list(filter(is_pandas_index, table.column_names))
        self.table, self.exports_arrow = table.drop_columns(indexes), exports_arrow
        super().__init__(self.table.column_names, table.num_rows)

    def column(self, name: str) -> Column:
        position = self.positions[name]
        return arrow_column(name, self.table.column(position), self.table.field(position).metadata)

    def series(self, name: str) -> pl.Series:
        position = self.positions[name]
        return arrow_series(name, self.table.column(position), self.table.field(position).metadata)

    def numeric_names(self) -> list[str]:
        kinds = self.table.schema.types
        numeric = {code for code, kind in {k.id: k for k in kinds}.items() if is_arrow_number(kind)}
        return [name for name, kind in zip(self.names, kinds, strict=True) if kind.id in numeric]

    def matrix(self, names: Sequence[str]) -> Floats:
        columns = (self.table.column(self.positions[name]) for name in names)
        return np.array([column.to_numpy() for column in columns], dtype=np.float64)

    def subset(self, rows: Ints) -> Source:
        return ArrowSource(self.table.take(rows), exports_arrow=self.exports_arrow)

    def export(self, rows: Ints | None, names: list[str], added: Mapping[str, pl.Series]) -> Any:
        if not self.exports_arrow:
            return super().export(rows, names, added)
        import pyarrow as pa

        own = self.table if rows is None else self.table.take(rows)
        new = pl.DataFrame(dict(added)).to_arrow()
        parts = [(new if name in added else own, name) for name in names]
        schema = pa.schema([table.field(name) for table, name in parts])
        return pa.table([table.column(name) for table, name in parts], schema=schema)


def duckdb_source(result: Any) -> ArrowSource:
    """Through pyarrow, since polars would lose the order of an ENUM and refuse an INTERVAL."""
    import duckdb

    try:
        return ArrowSource(result.to_arrow_table(), exports_arrow=False)
    except ImportError as error:
        raise DataError(
            "DuckDB hands over its results through pyarrow: pip install pyarrow"
        ) from error
    except duckdb.Error as error:
        raise DataError(
            f"DuckDB could not give its result: {str(error).splitlines()[0]}"
        ) from error


def is_arrow_number(kind: Any) -> bool:
    from pyarrow import types

    return types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind)


def arrow_column(name: str, values: Any, metadata: Mapping[bytes, bytes] | None = None) -> Column:
    """A chunked array as a column. A dictionary declares levels, as it does to pandas and R."""
    from pyarrow import types

    if not types.is_dictionary(values.type):
        return series_to_column(arrow_series(name, values))
    # polars marks its own columns, which keep the meaning that they have there.
    marks = b" ".join(metadata or ())
    if b"_PL_CATEGORICAL" in marks:
        return series_to_column(pl.Series(name, values.cast("large_string")).cast(pl.Categorical))
    whole = values.unify_dictionaries().combine_chunks()
    entries = whole.dictionary.to_pylist()
    levels = list(dict.fromkeys(entry for entry in entries if entry is not None))
    position = {level: code for code, level in enumerate(levels)}
    indices = whole.indices.cast("int32").fill_null(MISSING).to_numpy()
    codes = recode(indices, [position.get(entry, MISSING) for entry in entries])
    ordered = values.type.ordered and b"_PL_ENUM" not in marks
    return categories_to_factor(name, levels, codes, ordered)


def arrow_series(
    name: str, values: Any, metadata: Mapping[bytes, bytes] | None = None
) -> pl.Series:
    from pyarrow import types

    if types.is_dictionary(values.type):
        return column_to_series(name, arrow_column(name, values, metadata))
    if types.is_interval(values.type):
        values = _durations(values.combine_chunks())
    try:
        return pl.Series(name, values)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise unusable(name, str(values.type)) from error


def _durations(intervals: Any) -> Any:
    import pyarrow as pa

    count = intervals.offset + len(intervals)
    parts = np.frombuffer(intervals.buffers()[1] or b"", _INTERVAL, count)[intervals.offset :]
    days = parts["months"].astype(np.int64) * _DAYS_PER_MONTH + parts["days"]
    microseconds = days * 86_400_000_000 + parts["nanoseconds"] // 1000
    missing = intervals.is_null().to_numpy(zero_copy_only=False)
    return pa.array(microseconds, pa.duration("us"), mask=missing)
