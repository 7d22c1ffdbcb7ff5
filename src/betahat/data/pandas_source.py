"""pandas frames, read column by column so that an unused one cannot matter."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from betahat.data.conversions import categories_to_factor, text_column
from betahat.data.factor import Column
from betahat.data.sources import Kind, Source, by_column
from betahat.runtime.arrays import Floats, Ints

_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_VALUES_WORTH_CONVERTING_UNASKED = 50_000
# Up to this size, copying the whole frame costs less than copying columns one by one.
_VALUES_WORTH_COPYING_UNASKED = 1_000_000


class PandasSource(Source):
    def __init__(self, frame: Any, *, borrowed: bool = False) -> None:
        self._labels = frame.columns.tolist()
        self._by_label = frame.columns.nlevels == 1 and frame.columns.is_unique
        super().__init__(list(map(str, self._labels)), len(frame))
        # Copying on write guards against pandas, but not against writing to an array it wraps.
        self.shares_memory = _COPIES_ON_WRITE and frame.size > _VALUES_WORTH_COPYING_UNASKED
        self.frame = frame if borrowed else frame.copy(deep=not self.shares_memory)

    def values(self, name: str) -> Any:
        at = self.positions[name]
        # By label is twice as quick, but a label with several levels may be a prefix of others.
        return self.frame[self._labels[at]] if self._by_label else self.frame.iloc[:, at]

    @cached_property
    def _types(self) -> dict[str, Any]:
        return dict(zip(self.names, self.frame.dtypes.tolist(), strict=True))

    @cached_property
    def _plain(self) -> set[str]:
        """The columns that are NumPy arrays of numbers."""
        return {n for n, t in self._types.items() if isinstance(t, np.dtype) and t.kind in "fiu"}

    @cached_property
    def _whole(self) -> Floats | None:
        """A short frame of numbers alone converts at once for the price of two columns."""
        is_short = self.height * len(self.names) <= _VALUES_WORTH_CONVERTING_UNASKED
        is_plain = len(self._plain) == len(self.names)
        return by_column(self.frame.to_numpy()) if is_short and is_plain else None

    def column(self, name: str) -> Column:
        if self._whole is not None:
            return self._whole[self.positions[name]]
        # For one row, a cell costs a fraction of what its column does.
        cell = self.frame.iat[0, self.positions[name]] if self.height == 1 else None
        if name in self._plain:
            values = self.values(name).values if cell is None else cell
            return np.ascontiguousarray(values, dtype=np.float64)
        if type(cell) is not str:
            return super().column(name)
        if isinstance(dtype := self._types[name], pd.CategoricalDtype):
            levels = dtype.categories.tolist()
            return categories_to_factor(name, levels, np.array([levels.index(cell)]), dtype.ordered)
        return text_column([cell])

    def kind(self, name: str) -> Kind:
        if name in self._plain:
            return "number"
        is_levels = isinstance(self._types[name], pd.StringDtype | pd.CategoricalDtype)
        return "other" if is_levels else super().kind(name)

    def matrix(self, names: Sequence[str]) -> Floats:
        if not self._plain.issuperset(names):
            return super().matrix(names)
        return by_column(self.frame.iloc[:, [self.positions[name] for name in names]].to_numpy())

    def row_labels(self) -> pl.Series | None:
        index = self.frame.index
        return None if index.dtype.kind in "iu" else pl.Series(map(str, index), dtype=pl.String)

    def subset(self, rows: Ints) -> Source:
        return PandasSource(self.frame.iloc[rows])

    def export(self, rows: Ints | None, names: list[str], added: Mapping[str, pl.Series]) -> Any:
        kept = [self.positions[name] for name in names if name in self.positions]
        result = self.frame.iloc[slice(None) if rows is None else rows, kept].copy()
        for name, series in added.items():
            values: Any = series.to_numpy(writable=True)
            if isinstance(series.dtype, pl.Enum):
                values = pd.Categorical(values, series.dtype.categories.to_list())
            result[self._labels[self.positions[name]] if name in self.positions else name] = values
        return result
