"""How weights are given: as a column's name, as an expression of columns, or as values."""

from typing import Any

import numpy as np
import polars as pl

from betahat.data.table import Data, Table, as_table, is_stream, must_collect
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Name, Node, names_in
from betahat.runtime.errors import DataError, FormulaError, OptionError

# R's model frame has the same name for it.
_GIVEN_COLUMN = "(weights)"


def weights_expression(weights: str) -> Node:
    """What the text means where no column has it as its name."""
    try:
        return Name(weights) if weights == _GIVEN_COLUMN else parse_expression(weights)
    except FormulaError:
        return Name(weights)


def weight_names(weights: str | None) -> list[str]:
    """The names of all the columns that the weights may come from."""
    return [] if weights is None else [weights, *names_in(weights_expression(weights))]


def weights_if_present(weights: str | None, table: Table) -> str | None:
    """None for new rows that lack what the weights come from."""
    if weights is None or weights in table:
        return weights
    return weights if all(name in table for name in names_in(weights_expression(weights))) else None


def is_values(weights: object) -> bool:
    return isinstance(weights, pl.Expr | list | tuple) or np.ndim(weights) > 0  # type: ignore[arg-type]


def with_weights_as_column(data: Data, options: dict[str, Any]) -> tuple[Data, dict[str, Any]]:
    """Values, or a polars expression, join the table as a column, which the option then names."""
    if not is_values(weights := options.get("weights")):
        return data, options
    if is_stream(data):
        raise must_collect("Giving weights other than by name or as text", data)
    table = as_table(data)
    if isinstance(weights, pl.Expr):
        used = pl.DataFrame(
            [table.series(name) for name in dict.fromkeys(weights.meta.root_names())]
        )
        try:
            weights = used.select(weights).to_series()
        except pl.exceptions.PolarsError as error:
            raise DataError(f"Cannot compute the weights: {error}") from None
    try:
        values = np.array(weights, dtype=np.float64)
    except (TypeError, ValueError):
        raise OptionError("weights must be numbers, a column's name or an expression.") from None
    if values.shape != (table.height,):
        raise DataError(
            f"weights needs one number for each of the {table.height:,} rows, but has the shape "
            f"{values.shape}."
        )
    return table.with_columns({_GIVEN_COLUMN: values}), options | {"weights": _GIVEN_COLUMN}
