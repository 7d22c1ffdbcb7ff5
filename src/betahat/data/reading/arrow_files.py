"""Parquet, Arrow and Feather files."""

from pathlib import Path
from typing import Any

from pyarrow import ipc

from betahat.data.arrow_source import ArrowSource
from betahat.data.parquet import matching_files, partition_keys, read_parquet
from betahat.data.reading.columns import stored_source
from betahat.data.reading.options import Options
from betahat.data.sources import Source


def read(file: Path, options: Options) -> Source:
    """`file` may be a pattern for Parquet files."""
    if not file.exists():
        paths = matching_files(str(file))
        source = read_parquet(paths, partition_keys(str(file), paths))
    elif file.suffix.lower() in (".parquet", ".pq"):
        source = read_parquet([str(file)])
    else:
        source = ArrowSource(_read_ipc(file), exports_arrow=False)
    source.shares_memory = False
    if options == Options():
        return source
    # An index is kept where it is asked for. Its further levels keep their own names.
    index = [name for name in source.index if options.row_names or name in (options.types or ())]
    names = [*index, *source.names]
    columns = list(map(source.typed, names))
    if index and options.row_names:
        names[0] = options.row_names
    return stored_source(names, columns, options)


def _read_ipc(file: Path) -> Any:
    content = bytearray(file.read_bytes())
    if not content.startswith(b"ARROW1"):
        return ipc.open_stream(content).read_all()
    # pandas fails on the schema of its own pd.cut(), so there the type gets a name that it ignores.
    footer = slice(-10 - int.from_bytes(content[-10:-6], "little"), None)
    content[footer] = content[footer].replace(b"pandas.interval", b"pandas.Interval")
    return ipc.open_file(content).read_all()
