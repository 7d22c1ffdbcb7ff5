"""Parquet files that pandas or R wrote, read as their writers meant them.

polars reads their factors as Categoricals, which have no order. That would change the baseline
level and the positive class, so the order is read with pyarrow, and the column becomes an Enum.
It also reads a pandas index as a column, which `y ~ .` would take for a predictor.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from betahat.runtime.errors import DataError, listing, warn

# The keys that pandas and R leave in a file's metadata.
_WRITERS = {"pandas", "r"}
# Where pyarrow puts a pandas index that has no name.
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_BATCH_ROWS = 1 << 20

Orders = Sequence[tuple[str, ...]]


def is_pandas_index(name: str) -> bool:
    return _PANDAS_INDEX.fullmatch(name) is not None


def read_parquet(path: Path) -> pl.DataFrame:
    frame = pl.read_parquet(path, glob=False)
    types = declared_types([str(path)], frame.schema)
    columns = (column for column in frame if not is_pandas_index(column.name))
    return pl.DataFrame([c.cast(types[c.name]) if c.name in types else c for c in columns])


def declared_types(paths: Sequence[str], schema: Mapping[str, pl.DataType]) -> dict[str, pl.Enum]:
    """An Enum for each Categorical column whose files agree on the order of its levels."""
    names = [name for name, dtype in schema.items() if dtype == pl.Categorical]
    if not names or not all(_WRITERS & pl.read_parquet_metadata(path).keys() for path in paths):
        return {}
    if find_spec("pyarrow") is None:
        warn(
            f"The levels of {listing(names)} are sorted, since reading their declared order from "
            "a Parquet file needs pyarrow: pip install pyarrow"
        )
        return {}
    agreed = {name: _agreed([o for path in paths for o in _orders(path, name)]) for name in names}
    return {name: pl.Enum(order) for name, order in agreed.items() if order}


def _orders(path: str, name: str) -> Orders:
    """The column's lists of levels, which may differ along the file."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, read_dictionary=[name]) as file:
            columns = (batch[name] for batch in file.iter_batches(_BATCH_ROWS, columns=[name]))
            # A column that is empty throughout a file may have no type there.
            typed = (column for column in columns if pa.types.is_dictionary(column.type))
            return list({tuple(column.dictionary.to_pylist()) for column in typed})
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"The column '{name}' of '{path}' is damaged.") from error


def _agreed(orders: Orders) -> tuple[str, ...]:
    """The longest order, if every other is part of it."""
    longest = max(orders, key=len, default=())
    return longest if all(_follows(order, longest) for order in set(orders)) else ()


def _follows(part: Iterable[str], whole: Iterable[str]) -> bool:
    rest = iter(whole)
    return all(level in rest for level in part)
