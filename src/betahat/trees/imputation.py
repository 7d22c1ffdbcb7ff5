"""Filling missing values: by forests, or by the mean and the mode."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.result import Result
from betahat.core.storage import Saveable
from betahat.data.factor import Column, Factor, as_factor, is_missing
from betahat.data.table import Data, Table, borrowed_table
from betahat.formula.frame import refuse_infinite
from betahat.formula.stray_text import expect_numbers, refuse_stray_text
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import DataError, counted, listing, warn
from betahat.runtime.records import Count, Seed, checked, require
from betahat.runtime.threads import parallel_map, serial_blas
from betahat.trees import missforest
from betahat.trees.column_models import ColumnModel, batches, describe
from betahat.trees.refill import refill

Method: TypeAlias = Literal["forest", "mean"]

# Past this many columns, only those that had gaps get a forest.
_MOST_SPARE_FORESTS = 100


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Imputer(Result, Saveable, tag="imputer"):
    """What `imputer` gives. A new row's result never depends on the other new rows.

    Examples:
        >>> bh.imputer(bh.dataset("Cars93"), "mean").tidy()
    """

    method: Method
    models: tuple[ColumnModel, ...]
    # The sweeps over the columns that training took.
    iterations: int
    # For each indicator to add: its name, and the column whose gaps it marks.
    indicators: dict[str, str]

    _documented = "method iterations oob_errors transform"

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(model.name for model in self.models)

    @property
    def indicator_names(self) -> tuple[str, ...]:
        return tuple(self.indicators)

    @property
    def oob_errors(self) -> dict[str, float]:
        """For each column with a forest: its mean squared error, or the share misclassified."""
        return {m.name: m.oob_error for m in self.models if not np.isnan(m.oob_error)}

    def transform(self, data: Data) -> Any:
        """The rows with their gaps filled, in the caller's frame type and column types.

        Args:
            data: A table with the columns that were learned from.
        """
        table = borrowed_table(data)
        return refill(data, table, self._filled(table), self._indicators(table))

    def fill(self, table: Table) -> Table:
        """The same for a pipeline."""
        return table.with_columns(self._filled(table) | self._indicators(table))

    def _filled(self, table: Table) -> dict[str, Column]:
        given = _read(table, self.columns)
        known = [_as_trained(*pair, table) for pair in zip(self.models, given, strict=True)]
        unseen = {
            at: is_new
            for at, column in enumerate(known)
            if isinstance(column, Factor)
            and (is_new := is_missing(column) & ~is_missing(given[at])).any()
        }
        values = missforest.fill(self.models, known, unseen, self.iterations)
        return _merged(self.models, given, values)

    def _indicators(self, table: Table) -> dict[str, Column]:
        return {
            name: Factor(is_missing(table.column(source)).astype(np.int32), (False, True))
            for name, source in self.indicators.items()
        }

    def tidy(self) -> pl.DataFrame:
        """A row per column: `column, missing, filled_by, oob_error`."""
        errors = self.oob_errors
        rows = [(m.name, m.missing, m.filled_by, errors.get(m.name)) for m in self.models]
        schema = {"column": str, "missing": int, "filled_by": str, "oob_error": float}
        return pl.DataFrame(rows, schema, orient="row")

    def summary(self) -> Summary:
        by_forests = self.method == "forest"
        return Summary(
            f"Imputation by forests, {counted(self.iterations, 'iteration')}"
            if by_forests
            else "Imputation by the mean and the mode",
            "",
            frame_grid(self.tidy() if by_forests else self.tidy().drop("oob_error")),
            "",
            "oob_error is a mean squared error, or a share misclassified." if by_forests else None,
            f"Indicators: {listing(self.indicators)}" if self.indicators else None,
        )

    def check(self) -> None:
        require(1 <= self.iterations <= missforest.MOST_ITERATIONS, "iterations")
        require(len(set(self.columns)) == len(self.columns), "columns")
        require(set(self.indicators.values()) <= set(self.columns), "indicators")
        missforest.check_forests(self.models)


def impute(
    data: Data,
    method: Method = "forest",
    indicators: bool = False,
    trees: int = 100,
    seed: int = 0,
    *,
    columns: Sequence[str] | None = None,
) -> Any:
    """Fill a table's missing values, once.

    Before a model, use the pipeline step `Impute`, which cannot leak. For coefficients, intervals
    and tests, use `MultipleImputation`.

    Args:
        method: "forest" predicts each column from the others in turn until the values settle
            (missForest). "mean" takes the mean or the mode.
        indicators: Add a logical `<column>_missing` for each distinct pattern of gaps.
        trees: The number in each forest.
        columns: Those to fill and to use; by default all.

    Returns:
        The table in its own frame type. Types and observed cells do not change.

    Examples:
        >>> bh.impute(bh.dataset("Cars93").select("Weight", "Luggage.room"), trees=20)
    """
    table = borrowed_table(data)
    names = _chosen(table, columns)
    fitted, filled = _fit(table, names, method, trees, indicators, seed, "none")
    filled = fitted._filled(table) if filled is None else filled
    return refill(data, table, filled, fitted._indicators(table))


def imputer(
    data: Data,
    method: Method = "forest",
    indicators: bool = False,
    trees: int = 100,
    seed: int = 0,
    *,
    columns: Sequence[str] | None = None,
) -> Imputer:
    """Learn how to fill missing values, to do so in new rows too.

    It shares options with `impute`.

    Returns:
        An imputer, whose `transform` fills rows.

    Examples:
        >>> cars = bh.dataset("Cars93").select("Weight", "Luggage.room")
        >>> bh.imputer(cars, trees=20).transform(cars[:20])
    """
    table = borrowed_table(data)
    names = _chosen(table, columns)
    return fit_imputer(table, names, method=method, trees=trees, indicators=indicators, seed=seed)


def fit_imputer(
    table: Table,
    columns: Sequence[str],
    *,
    method: Method = "forest",
    trees: int = 100,
    indicators: bool = False,
    seed: int = 0,
) -> Imputer:
    """New rows may have gaps anywhere, so outside a fold even complete columns get a forest."""
    spare = not table.resampled and len(columns) <= _MOST_SPARE_FORESTS
    return _fit(table, columns, method, trees, indicators, seed, "all" if spare else "needed")[0]


def _chosen(table: Table, columns: Sequence[str] | None) -> Sequence[str]:
    named = checked("columns", columns, Sequence[str] | None)
    return table.names if named is None else list(dict.fromkeys(named))


def _fit(
    table: Table,
    names: Sequence[str],
    method: Method,
    trees: int,
    indicators: bool,
    seed: int,
    keep: missforest.Keep,
) -> tuple[Imputer, dict[str, Column] | None]:
    """The imputer, and the filled columns if learning has made them."""
    method, trees = checked("method", method, Method), checked("trees", trees, Count)
    indicators, seed = checked("indicators", indicators, bool), checked("seed", seed, Seed)
    if not table.height:
        raise DataError("The data have no rows.")
    given = _read(table, names)
    for name, column in zip(names, given, strict=True):
        if isinstance(column, Factor):
            refuse_stray_text(name, column, table)
    known = [column.without_unused() if isinstance(column, Factor) else column for column in given]
    models = describe(names, known, table.height)
    if empty := [model.name for model in models if model.usual is None]:
        warn(f"With no observed values to learn from, these stay missing: {listing(empty)}.")
    filled, iterations = None, 1
    if method == "forest":
        with serial_blas:
            models, values, iterations = missforest.learn(models, known, trees, seed, keep)
        filled = _merged(models, given, values)
    marked = _distinct_patterns(table, names, given) if indicators else {}
    fitted = Imputer(method=method, models=tuple(models), iterations=iterations, indicators=marked)
    return fitted, filled


def _read(table: Table, names: Sequence[str]) -> list[Column]:
    columns = table.columns(names)
    numbers = [column for column in columns if not isinstance(column, Factor)]
    parts = batches(len(numbers), table.height)
    if any(parallel_map(lambda part: np.isinf(_stacked(numbers[part])).any(), parts)):
        for name, column in zip(names, columns, strict=True):
            refuse_infinite(name, column, table)
    return columns


def _stacked(columns: Sequence[Floats]) -> Floats:
    return columns[0] if len(columns) == 1 else np.array(columns)


def _as_trained(model: ColumnModel, column: Column, table: Table) -> Column:
    """A level that training did not see has no code here, but stays in the result."""
    if model.usual is None:
        return np.full(table.height, np.nan)
    if model.levels is None:
        return expect_numbers(model.name, column, table)
    return as_factor(column).with_levels(model.levels)


def _merged(
    models: Sequence[ColumnModel], given: Sequence[Column], values: Sequence[Column]
) -> dict[str, Column]:
    """The columns that had gaps, with `values` in those alone."""
    merged: dict[str, Column] = {}
    for model, column, filled in zip(models, given, values, strict=True):
        if model.usual is None or filled is column or not (gaps := is_missing(column)).any():
            continue
        if isinstance(filled, Factor):
            filled = _in_gaps(as_factor(column), gaps, filled)
        merged[model.name] = filled
    return merged


def _in_gaps(given: Factor, gaps: Bools, filled: Factor) -> Factor:
    """Each may have levels that the other lacks."""
    if not set(filled.names) <= set(given.names):
        by_name = dict(zip(filled.names + given.names, filled.levels + given.levels, strict=True))
        given = given.with_levels(list(by_name.values()))
    return replace(given, codes=np.where(gaps, filled.with_levels(given.levels).codes, given.codes))


def _distinct_patterns(
    table: Table, names: Sequence[str], columns: Sequence[Column]
) -> dict[str, str]:
    """An indicator for the first column with each pattern of gaps. Constant ones say nothing."""
    first_with: dict[bytes, str] = {}
    for name, gaps in zip(names, map(is_missing, columns), strict=True):
        if gaps.any() and not gaps.all():
            first_with.setdefault(np.packbits(gaps).tobytes(), name)
    indicators: dict[str, str] = {}
    for name in first_with.values():
        label = f"{name}_missing"
        while label in table or label in indicators:
            label = f".{label}"
        indicators[label] = name
    return indicators
