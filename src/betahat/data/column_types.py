"""Where all routes meet: any column of values becomes a polars series, or a factor.

A factor stands for what polars has no type for: levels that are ordered, or that are not text.
Nothing here goes through polars' expression engine, which hangs in a forked process.
"""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from betahat.data.conversions import FEW_TEXTS, categories_to_factor, gathered
from betahat.data.factor import MISSING, Factor, recode, sorted_texts, text_factor
from betahat.runtime.arrays import Array

Typed: TypeAlias = pl.Series | Factor
POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
# As DuckDB counts it.
_DAYS_PER_MONTH = 30


def typed_column(name: str, values: Any) -> Typed:
    """From a list, an array, or a column of polars, pandas or Arrow. It may share their memory."""
    if isinstance(values, pl.Series):
        if type(values.dtype) is pl.Object:
            return _from_objects(name, values.to_list())
        return values if values.name == name else values.alias(name)
    if isinstance(values, Factor):
        return values
    if isinstance(values, np.ndarray):
        return _from_array(name, values)
    if type(values).__module__.startswith("pandas"):
        return _from_pandas(name, values)
    return from_arrow(name, values) if is_arrow(values) else _from_objects(name, list(values))


def is_arrow(values: Any) -> bool:
    return hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")


def _from_objects(name: str, values: list[Any]) -> pl.Series:
    """Numbers mixed with text become text."""
    if not set(map(type, values)) <= {str, int, bool, type(None)}:
        values = list(map(_plain_value, values))
    with suppress(TypeError, ValueError, OverflowError, *POLARS_ERRORS):
        series = pl.Series(name, values, strict=False)
        # polars blanks whatever does not fit the type that it chose.
        if series.null_count() == sum(value is None for value in values):
            return series
    return pl.Series(name, values, dtype=pl.Object)


def _plain_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        # In nanoseconds, a time would come out as a bare count.
        kind = value.dtype.kind
        value = (value.astype(f"{kind}8[us]") if kind in "mM" else value).item()
    if isinstance(value, Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, float):
        return None if value != value else value
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def _from_array(name: str, values: Array) -> pl.Series:
    if values.dtype.kind in "OcTV":
        return _from_objects(name, values.tolist())
    dtype = values.dtype.newbyteorder("=")
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] not in ("ms", "us", "ns"):
        dtype = np.dtype(f"{dtype.kind}8[ms]")
    elif dtype.kind == "f" and dtype.itemsize not in (4, 8):
        dtype = np.dtype(np.float64)
    series = pl.Series(name, np.array(values, dtype), nan_to_null=True)
    if np.ma.is_masked(values):
        return gathered(series, np.where(np.ma.getmask(values), MISSING, np.arange(len(values))))
    return series


def _from_pandas(name: str, values: Any) -> Typed:
    pd = sys.modules["pandas"]
    array, dtype = getattr(values, "array", values), values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return categories_to_factor(name, dtype.categories.tolist(), array.codes, dtype.ordered)
    if isinstance(dtype, pd.ArrowDtype):
        return from_arrow(name, array.__arrow_array__())
    if isinstance(dtype, pd.PeriodDtype):
        return _from_array(name, array.to_timestamp().to_numpy())
    if isinstance(dtype, pd.DatetimeTZDtype):
        instants = _from_array(name, array.tz_convert(None).to_numpy())
        # polars knows only the zones that have a name.
        zone = getattr(dtype.tz, "key", None) or getattr(dtype.tz, "zone", None) or "UTC"
        return instants.cast(pl.Datetime(instants.dtype.time_unit, zone))  # type: ignore[attr-defined]
    if dtype.kind in "fiub" and dtype.name[0].isupper() and hasattr(dtype, "numpy_dtype"):
        filled = array.to_numpy(dtype.numpy_dtype, na_value=0)
        return _from_array(name, np.ma.array(filled, mask=array.isna()))
    if len(array) > FEW_TEXTS and pd.api.types.infer_dtype(array) == "string":
        codes, texts = array.factorize()
        return text_factor(codes, texts.tolist())
    return _from_array(name, np.asarray(array))


def from_arrow(name: str, values: Any, metadata: Mapping[bytes, bytes] | None = None) -> Typed:
    """`metadata` is that of the column's field."""
    import pyarrow as pa

    values = pa.chunked_array([values] if hasattr(values, "__arrow_c_array__") else values)
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _from_dictionary(name, values, metadata or {})
    extension = _extension(kind, metadata or {})
    if extension and extension[0] == "pandas.period":
        ordinals = values.cast("int64").fill_null(np.iinfo(np.int64).min).to_numpy()
        periods, about = import_module("pandas").PeriodIndex, json.loads(extension[1])
        return _from_pandas(name, periods.from_ordinals(ordinals, freq=about["freq"]))
    if pa.types.is_interval(kind):
        return pl.Series(name, list(map(_duration, values.to_pylist())), pl.Duration("us"))
    if has_offset(kind):
        values = values.cast(pa.timestamp(kind.unit, "UTC"))
    elif pa.types.is_decimal256(kind):
        values = values.cast("float64")
    if not extension and not pa.types.is_union(kind):
        with suppress(pa.ArrowException, *POLARS_ERRORS):
            return pl.Series(name, values)
    return pl.Series(name, values.to_pylist(), pl.Object)


def has_offset(kind: Any) -> bool:
    """Whether an Arrow type has a zone such as +05:30, at which polars panics."""
    return (getattr(kind, "tz", None) or "").startswith(("+", "-"))


def _extension(kind: Any, metadata: Mapping[bytes, bytes]) -> tuple[str, bytes] | None:
    """Its name and parameters. They stay in the metadata until a library registers the type."""
    if hasattr(kind, "extension_name"):
        return kind.extension_name, getattr(kind, "__arrow_ext_serialize__", bytes)()
    name = metadata.get(b"ARROW:extension:name")
    return (name.decode(), metadata.get(b"ARROW:extension:metadata", b"")) if name else None


def _duration(interval: Any) -> timedelta | None:
    if interval is None:
        return None
    days = interval.months * _DAYS_PER_MONTH + interval.days
    return timedelta(days, microseconds=interval.nanoseconds // 1000)


def _from_dictionary(name: str, values: Any, metadata: Mapping[bytes, bytes]) -> Typed:
    """A dictionary declares levels, as it does to pandas and R."""
    # polars marks its own columns, which keep the meaning that they have there.
    marks = b" ".join(metadata)
    if b"_PL_CATEGORICAL" in marks:
        return pl.Series(name, values.cast("large_string")).cast(pl.Categorical)
    orders = [chunk.dictionary.to_pylist() for chunk in values.chunks]
    extension = _extension(values.type.value_type, metadata)
    if extension and extension[0].lower() == "pandas.interval":
        closed = json.loads(extension[1])["closed"]
        start, end = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
        orders = [[f"{start}{v['left']}, {v['right']}{end}" for v in order] for order in orders]
    elif extension or values.type.value_type.num_fields:
        return pl.Series(name, values.to_pylist(), pl.Object)
    levels = common_order(orders)
    position = {None: MISSING, **{level: code for code, level in enumerate(levels)}}
    parts = [np.empty(0, np.int32)]
    for chunk, order in zip(values.chunks, orders, strict=True):
        indices = chunk.indices.cast("int32").fill_null(MISSING).to_numpy()
        parts.append(recode(indices, [position[level] for level in order]))
    ordered = values.type.ordered and b"_PL_ENUM" not in marks
    return categories_to_factor(name, levels, np.concatenate(parts), ordered)


def common_order(orders: Iterable[Sequence[Any]]) -> Sequence[Any]:
    """The longest list of levels, if every other is part of it. Otherwise all of them, sorted."""
    distinct = [
        [level for level in dict.fromkeys(order) if level is not None]
        for order in set(map(tuple, orders))
    ]
    longest = max(distinct, key=len, default=[])
    if all(_is_subsequence(order, longest) for order in distinct):
        return longest
    levels = list(set().union(*distinct))
    return sorted_texts(levels) if isinstance(levels[0], str) else sorted(levels)


def _is_subsequence(part: Iterable[Any], whole: Iterable[Any]) -> bool:
    rest = iter(whole)
    return all(level in rest for level in part)
