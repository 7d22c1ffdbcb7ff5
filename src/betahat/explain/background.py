"""The rows that a prediction is compared with, and the scale on which it is explained."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat.core.fit import Fit
from betahat.core.marginals import (
    REFERENCE_ROWS,
    Marginals,
    combinations,
    reference_rows,
)
from betahat.data.factor import Column
from betahat.data.table import Table
from betahat.explain.dependence import predictions, row_weights
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError
from betahat.runtime.seeds import generator

# For each row of a table, a number per output; NaN where there is none.
Predictor: TypeAlias = Callable[[Table], Floats]


class Attribution(NamedTuple):
    """The base and a row's values add up to its prediction."""

    # By row, column of the blueprint and output.
    values: Floats
    # By output.
    base: Floats


class Background:
    """A distribution of the predictors."""

    # Whether it is that of the fit's own training rows.
    is_training = True

    def sample(self, names: Sequence[str], most: int) -> tuple[dict[str, Column], Floats]:
        """At most so many rows of these columns, and weights that add up to one."""
        raise NotImplementedError


class RowsBackground(Background):
    def __init__(self, table: Table, weights: Floats | None, *, is_training: bool) -> None:
        self.table, self.is_training = table, is_training
        self.weights = np.ones(table.height) if weights is None else weights

    @cached_property
    def _order(self) -> np.ndarray:
        return generator(0, "background").permutation(self.table.height)

    def sample(self, names: Sequence[str], most: int) -> tuple[dict[str, Column], Floats]:
        rows = slice(None) if most >= self.table.height else self._order[:most]
        columns = {name: self.table.column(name)[rows] for name in names}
        return columns, self.weights[rows] / self.weights[rows].sum()


class MarginalsBackground(Background):
    """Independent columns, each distributed as in training."""

    def __init__(self, marginals: Marginals) -> None:
        self.distributions = marginals.distributions()

    def sample(self, names: Sequence[str], most: int) -> tuple[dict[str, Column], Floats]:
        chosen = {name: self.distributions[name] for name in names}
        places, weights = combinations([shares for _, shares in chosen.values()], most)
        return {name: chosen[name][0][at] for name, at in zip(names, places, strict=True)}, weights


def training_background(fit: Fit) -> Background | None:
    """The training rows, or what a saved file keeps of them."""
    if fit.training.frame is not None:
        frame = reference_rows(fit.training.frame)
        return RowsBackground(frame.used_table, frame.row_weights, is_training=True)
    return None if fit.training.marginals is None else MarginalsBackground(fit.training.marginals)


def given_background(fit: Fit, table: Table) -> Background:
    """Those of the rows that the fit can predict."""
    table = table.take(np.sort(generator(0, "given").permutation(table.height)[:REFERENCE_ROWS]))
    weights = row_weights(fit, table)
    rows = np.flatnonzero(~np.isnan(predictor(fit, link=False)(table)[:, 0]) & (weights > 0))
    if not len(rows):
        raise DataError("The background has no row that the model can predict.")
    return RowsBackground(table.take(rows), weights[rows], is_training=False)


def predictor(fit: Fit, *, link: bool) -> Predictor:
    """The link, or else the mean, the positive class's probability, or that of each class."""

    def predict(table: Table) -> Floats:
        if link:
            return np.column_stack([fit.predict_array(table, "link")])
        said = predictions(fit, table)
        return said[:, 1:] if len(fit.classes or ()) == 2 else said

    return predict


def rows_like(table: Table, row: int, columns: Mapping[str, Column]) -> Table:
    """Rows with these columns, and the others of one row of the table."""
    height = len(next(iter(columns.values())))
    return table.take(np.full(height, row)).with_columns(columns)


def shared_out(values: Floats, sources: Sequence[Sequence[str]], names: Sequence[str]) -> Floats:
    """Values by column: each of the given ones goes in equal parts to its source columns."""
    position = {name: at for at, name in enumerate(names)}
    by_column = np.zeros((len(values), len(names), values.shape[2]))
    for at, columns in enumerate(sources):
        for name in columns:
            by_column[:, position[name]] += values[:, at] / len(columns)
    return by_column
