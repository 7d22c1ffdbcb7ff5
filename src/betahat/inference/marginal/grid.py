"""The columns that a model reads, and the values to which a question sets them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np
import polars as pl

from betahat.core.fit import Fit
from betahat.data.conversions import column_to_series
from betahat.data.dict_source import as_column, as_series
from betahat.data.factor import Column, Factor, as_factor, level_name, level_names, number_text
from betahat.data.table import Table, as_table
from betahat.formula.blueprint import Variable
from betahat.formula.frame import evaluate_variable
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, OptionError, suggestion
from betahat.runtime.limits import require_room
from betahat.runtime.records import checked

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Axis:
    """Some values of a column. `labels` shows them: as levels, if the formula makes levels."""

    column: str
    values: Column
    labels: pl.Series

    @classmethod
    def of(cls, column: str, values: Column) -> Self:
        return cls(column, values, column_to_series(column, values))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, positions: Ints) -> Self:
        return replace(self, values=self.values[positions], labels=self.labels.gather(positions))

    @cached_property
    def texts(self) -> tuple[str, ...]:
        return level_names(self.labels.to_list())

    @property
    def short_texts(self) -> Sequence[str]:
        is_float = self.labels.dtype.is_float()
        return [number_text(value, 6) for value in self.labels] if is_float else self.texts


def crossed(axes: Sequence[Axis]) -> list[Axis]:
    """The axes, repeated so as to give every combination. The first varies fastest."""
    if len(axes) == 1:
        return list(axes)
    sizes = [len(axis) for axis in axes]
    require_room(prod(sizes), len(sizes))
    places = np.indices(sizes[::-1]).reshape(len(sizes), prod(sizes))[::-1]
    return [axis[at] for axis, at in zip(axes, places, strict=True)]


def listed(option: str, names: Names) -> list[str]:
    names = checked(option, names, Names)
    return list(dict.fromkeys([names] if isinstance(names, str) else names or ()))


class ModelColumns:
    """`rows` tell what values the columns take. Without them, only factors' levels are known."""

    def __init__(self, fit: Fit, rows: Table | None) -> None:
        blueprint, self._rows = fit.blueprint, rows
        parts = [part for part in blueprint.parts if part.kind != "instruments"]
        used = {at for term in blueprint.terms for at in term}
        used |= {at for part in parts for term in part.terms for at in term}
        used |= {part.group for part in parts if part.kind == "smooth" and part.group is not None}
        self.variables = [blueprint.variables[at] for at in sorted(used)]
        # In the formula's order. They leave out offsets, instruments and mere groupings.
        self.predictors = _columns_of(self.variables)
        groups = (blueprint.variables[part.group] for part in parts if part.group is not None)
        others = _columns_of(blueprint.offsets) + self.predictors
        self.groupings = [name for name in _columns_of(groups) if name not in others]
        self.names = blueprint.columns

    @property
    def rows(self) -> Table:
        if self._rows is None:
            raise DataError("This fit does not hold its training rows. Pass them as data=.")
        return self._rows

    @cached_property
    def _known(self) -> dict[str, str]:
        single = (variable for variable in self.variables if len(variable.columns) == 1)
        return {v.label: v.columns[0] for v in single if v.is_factor} | {n: n for n in self.names}

    def find(self, name: str, noun: str = "column") -> str:
        """The column that a name means. A factor may also go by its name in the formula."""
        if name not in self._known:
            raise OptionError(f"The model has no {noun} '{name}'. {suggestion(name, self._known)}")
        return self._known[name]

    def split(self, names: Names, noun: str = "column") -> list[str]:
        """The columns in "a:b" or ["a", "b"]."""
        texts = listed("A column's name", names)
        pieces = ([t] if t in self._known else map(str.strip, t.split(":")) for t in texts)
        return list(dict.fromkeys(self.find(name, noun) for piece in pieces for name in piece))

    def readers(self, column: str) -> list[Variable]:
        return [variable for variable in self.variables if column in variable.columns]

    def factor(self, column: str) -> Variable | None:
        """The factor that is all that the model sees of a column, if there is one."""
        readers = self.readers(column)
        if len(readers) == 1 and readers[0].is_factor and readers[0].columns == (column,):
            return readers[0]
        return next((v for v in readers if v.is_factor and v.state is None), None)

    def levels(self, column: str) -> Axis | None:
        """A value of the column for each of its levels; None if the model takes it as a number."""
        variable = self.factor(column)
        if variable is None:
            values = self.rows.column(column)
            is_factor = isinstance(values, Factor)
            return Axis.of(column, _each(as_factor(values).without_unused())) if is_factor else None
        levels = _each(Factor(np.zeros(0, np.int32), variable.levels or (), variable.ordered))
        if variable.state is None or (self._rows is None and _keeps_levels(variable)):
            return Axis.of(column, levels)
        found = as_factor(evaluate_variable(variable, self.rows)).with_levels(levels.levels)
        codes, firsts = np.unique(found.codes, return_index=True)
        values = self.rows.column(column)[firsts[codes >= 0]]
        name = column if _keeps_levels(variable) else variable.label
        return Axis(
            column, values, column_to_series(name, replace(levels, codes=codes[codes >= 0]))
        )

    def observed(self, column: str) -> Floats:
        """The values of a numeric column that are not missing."""
        values: Any = self.rows.column(column)
        return values[~np.isnan(values)]

    def given(self, at: Mapping[str, Any] | None) -> dict[str, Axis]:
        """The axes of the option `at`, by column."""
        asked = checked("at", at, Mapping[str, Any] | None) or {}
        return {self.find(name): self._given(self.find(name), own) for name, own in asked.items()}

    def _given(self, column: str, values: Any) -> Axis:
        series = as_series(column, values)
        if not len(series) or series.null_count() or series.is_duplicated().any():
            raise OptionError(f"at needs distinct values of '{column}', with none missing.")
        levels, numbers = self.levels(column), as_column(column, series)
        is_number = not isinstance(numbers, Factor) and bool(np.isfinite(numbers).all())
        if levels is None or (is_number and levels.labels.name != column):
            if not is_number and column not in self.groupings:
                raise OptionError(f"at needs finite numbers for '{column}'.")
            return Axis(column, numbers, series)
        names = [level_name(value) for value in series]
        for name in sorted(set(names) - set(levels.texts)):
            hint = suggestion(name, levels.texts)
            raise DataError(f"The model knows no level '{name}' of '{column}'. {hint}")
        return levels[np.array([levels.texts.index(name) for name in names])]


def _columns_of(variables: Iterable[Variable]) -> list[str]:
    return list(dict.fromkeys(name for variable in variables for name in variable.columns))


def _each(factor: Factor) -> Factor:
    return replace(factor, codes=np.arange(len(factor.levels), dtype=np.int32))


def _keeps_levels(variable: Variable) -> bool:
    """Whether a factor's levels are values of its column, as in `factor(x)` but not `cut(x, 3)`."""
    levels = _each(Factor(np.zeros(0, np.int32), variable.levels or ()))
    alone = as_table({variable.columns[0]: column_to_series("", levels)})
    try:
        found = as_factor(evaluate_variable(variable, alone))
    except DataError:
        return False
    return (
        np.array_equal(found.with_levels(levels.levels).codes, levels.codes)
        and not levels.is_logical
    )
