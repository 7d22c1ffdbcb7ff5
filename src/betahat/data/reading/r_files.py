"""Data frames in R's files. rdata parses them, and each column is read here by its class."""

import bz2
import gzip
import lzma
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from betahat.data.column_types import Typed, typed_column
from betahat.data.conversions import categories_to_factor
from betahat.data.factor import MISSING
from betahat.data.reading.columns import blanked, stored_source
from betahat.data.reading.dates import counted_time
from betahat.data.reading.labelled import labelled
from betahat.data.reading.options import Options
from betahat.data.sources import Source
from betahat.runtime.errors import DataError, import_extra, listing, warn

parser = import_extra("rdata.parser._parser", "files")

_DECOMPRESS = {b"\x1f\x8b": gzip.decompress, b"BZ": bz2.decompress, b"\xfd7": lzma.decompress}
_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
# Classes that add nothing to the meaning of the values.
_PLAIN = {"AsIs", "labelled", "numeric", "double", "integer", "character", "logical", "ts", "glue"}


class _RDataParser(import_extra("rdata.parser._xdr", "files").ParserXDR):  # type: ignore[misc]
    """rdata takes ten times as long over strings, since it parses each as it would any object."""

    def _parse_vector_value(self, *references: Any) -> list[Any]:
        items, read, infos = [], self.file.read, {}
        for _ in range(self.parse_int()):
            flags, length = struct.unpack(">ii", read(8))
            # A string, without attributes.
            if flags & 0xFFF == parser.RObjectType.CHAR.value:
                if flags not in infos:
                    infos[flags] = parser.parse_r_object_info(flags)
                value = read(length) if length >= 0 else None
                items.append(parser.RObject(infos[flags], value, None))
            else:
                self.file.seek(-8, 1)
                items.append(self.parse_R_object(*references))
        return items


def read(file: Path, options: Options) -> Source:
    content = file.read_bytes()
    content = _DECOMPRESS.get(content[:2], bytes)(content)
    body = content[5:] if content.startswith(b"RD") else content
    if body.startswith(b"X\n"):
        altreps = parser.DEFAULT_ALTREP_MAP
        # A last item of four bytes is looked at as one of eight.
        padded = memoryview(body[2:] + bytes(4))
        parsed = _RDataParser(
            padded, expand_altrep=True, altrep_constructor_dict=altreps
        ).parse_all()
    else:
        parsed = parser.parse_rdata_binary(memoryview(body))
    # In the C locale, R calls its encoding ASCII, whatever its strings hold.
    native = (parsed.extra.encoding or "utf-8").replace("ANSI_X3.4-1968", "utf-8")
    encoding = options.encoding or native
    objects = _objects(parsed.object, file.stem, encoding)
    frames = {n: item for n, item in objects if "data.frame" in _attribute(item, "class", encoding)}
    if not frames:
        raise DataError("it holds no data frame. In R, save as.data.frame() of the object.")
    if len(frames) > 1 and options.sheet is None:
        raise DataError(f"it holds several tables ({listing(frames)}). Choose one with sheet=.")
    return _table(frames[options.sheet_among(list(frames), "table")], options, encoding)


def _objects(node: Any, name: str, encoding: str) -> list[tuple[str, Any]]:
    """Those of a workspace or a named list, or the only one."""
    if node.info.type.name == "LIST":
        return list(_pairs(node))
    if node.info.type.name == "VEC" and "data.frame" not in _attribute(node, "class", encoding):
        return list(zip(_attribute(node, "names", encoding), node.value, strict=False))
    return [(name, node)]


def _pairs(node: Any) -> Iterator[tuple[str, Any]]:
    while node is not None and node.info.type.name == "LIST":
        yield (node.tag.referenced_object or node.tag).value.value.decode(), node.value[0]
        node = node.value[1]


def _attribute(node: Any, name: str, encoding: str) -> list[Any]:
    found = dict(_pairs(node.attributes)).get(name)
    is_vector = found is not None and found.info.type.name in ("STR", "INT", "REAL")
    return _vector(found, encoding).to_list() if is_vector else []


def _vector(node: Any, encoding: str) -> Any:
    if node.info.type.name != "STR":
        return typed_column("", node.value)
    # Two flags say that a string is in Latin-1, or in UTF-8.
    marked, strings = {0: encoding, 4: "cp1252", 8: "utf-8"}, node.value
    texts = [None if s.value is None else s.value.decode(marked[s.info.gp & 12]) for s in strings]
    return pl.Series(texts, dtype=pl.String)


def _table(frame: Any, options: Options, encoding: str) -> Source:
    named = zip(_attribute(frame, "names", encoding), frame.value, strict=True)
    found = [(name or "", _column(name or "", node, options, encoding)) for name, node in named]
    if others := [name for name, column in found if column is None]:
        warn(f"Columns of lists, matrices or unknown classes were left out: {listing(others)}.")
    kept = [(name, column) for name, column in found if column is not None]
    if options.row_names:
        labels = _attribute(frame, "row.names", encoding)
        # R stores the row names 1 to n as NA and -n.
        labels = list(range(1, abs(labels[1]) + 1)) if labels[:1] == [None] else labels
        kept.insert(0, (options.row_names, pl.Series(labels)))
    return stored_source([name for name, _ in kept], [column for _, column in kept], options)


def _column(name: str, node: Any, options: Options, encoding: str) -> Typed | None:
    attribute = partial(_attribute, node, encoding=encoding)
    is_vector = node.info.type.name in ("LGL", "INT", "REAL", "STR")
    if not is_vector or np.prod(attribute("dim")[1:]) > 1:
        return None
    values, classes = _vector(node, encoding), set(attribute("class"))
    if "factor" in classes:
        # addNA() makes a level of NA.
        levels = ["<NA>" if level is None else level for level in attribute("levels")]
        codes = (values - 1).fill_null(MISSING).to_numpy()
        return categories_to_factor(name, levels, codes, "ordered" in classes)
    if "integer64" in classes:
        whole = node.value.view(np.int64)
        return typed_column(name, np.ma.masked_equal(whole, np.iinfo(np.int64).min))
    if "Date" in classes:
        return counted_time(values.cast(pl.Float64).floor() * 86_400, "date")
    if "POSIXct" in classes:
        return counted_time(values, "instant").dt.replace_time_zone("UTC")
    if classes & {"difftime", "ITime"}:
        seconds = values.cast(pl.Float64) * _SECONDS[(attribute("units") or ["secs"])[0]]
        return counted_time(seconds, "clock" if classes & {"hms", "ITime"} else "span")
    if "haven_labelled" not in classes:
        return values if classes <= _PLAIN else None
    values = blanked(values, values.is_in(attribute("na_values")))
    if ends := attribute("na_range"):
        values = blanked(values, values.is_between(*ends))
    labels = dict(_pairs(node.attributes)).get("labels")
    names = _attribute(labels, "names", encoding) if labels else []
    return labelled(name, values, dict(zip(attribute("labels"), names, strict=True)), options)
