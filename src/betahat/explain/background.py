"""The rows that a prediction is compared with, and the scale on which it is explained."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from betahat.core.fit import Fit
from betahat.core.marginals import REFERENCE_ROWS, Marginals, combinations, reference_rows
from betahat.core.term_means import calibrated
from betahat.data.factor import Column
from betahat.data.table import Table, as_table
from betahat.explain.dependence import predictions, row_weights
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError
from betahat.runtime.seeds import generator

# For each row of a table, a number per output; NaN where there is none.
Predictor: TypeAlias = Callable[[Table], Floats]
Sample: TypeAlias = tuple[dict[str, Column], Floats]

_ROWS_PER_MEAN = 3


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

    def sample(self, names: Sequence[str], most: int) -> Sample:
        """About so many rows of these columns at most. Their weights add up to one."""
        raise NotImplementedError


class RowsBackground(Background):
    is_training = False

    def __init__(self, table: Table, weights: Floats) -> None:
        self.table, self.weights = table, weights

    @cached_property
    def _order(self) -> np.ndarray:
        return generator(0, "background").permutation(self.table.height)

    def sample(self, names: Sequence[str], most: int) -> Sample:
        rows = slice(None) if most >= self.table.height else self._order[:most]
        columns = {name: self.table.column(name)[rows] for name in names}
        return columns, self.weights[rows] / self.weights[rows].sum()


class TrainingBackground(Background):
    """The fit's rows; or, if they are gone or too many, what a saved file keeps of them."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.rows = fit, None
        if fit.training.frame is not None:
            frame = reference_rows(fit.training.frame)
            weights = np.ones(frame.height) if frame.row_weights is None else frame.row_weights
            self.rows = RowsBackground(frame.used_table, weights)

    @cached_property
    def marginals(self) -> Marginals:
        if (marginals := self.fit.training.for_saving().marginals) is None:
            raise DataError("This fit keeps nothing of its training rows. Give background=.")
        return marginals

    def sample(self, names: Sequence[str], most: int) -> Sample:
        if self.rows is not None and most >= self.rows.table.height:
            return self.rows.sample(names, most)
        means = np.ravel([] if self.marginals.means is None else self.marginals.means)
        values, shares = zip(*map(self.marginals.distributions.__getitem__, names), strict=True)
        # Rare levels are drawn more often, so that each combination has rows to bear its weight.
        chances = [(each + 1 / len(each)) / 2 for each in shares]
        places, weights = combinations(chances, max(most, _ROWS_PER_MEAN * len(means)))
        for own, chance, at in zip(shares, chances, places, strict=True):
            weights *= (own / chance)[at]
        columns = {name: own[at] for name, own, at in zip(names, values, places, strict=True)}
        rows = _as_rows(columns)
        return columns, calibrated(self.fit.blueprint, means, rows, weights / weights.sum())

    def synthetic(self) -> Background:
        """Rows like those of training, which are the same once the fit has been saved."""
        rows = _as_rows(self.marginals.synthetic_rows())
        return RowsBackground(rows, np.ones(rows.height))


def _as_rows(columns: Mapping[str, Column]) -> Table:
    height = len(next(iter(columns.values())))
    return as_table({"": np.zeros(height)}).with_columns(columns).without([""])


def given_background(fit: Fit, table: Table) -> Background:
    """Those of the rows that the fit can predict."""
    table = table.take(np.sort(generator(0, "given").permutation(table.height)[:REFERENCE_ROWS]))
    weights = row_weights(fit, table)
    rows = np.flatnonzero(~np.isnan(predictor(fit, link=False)(table)[:, 0]) & (weights > 0))
    if not len(rows):
        raise DataError("The background has no row that the model can predict.")
    return RowsBackground(table.take(rows), weights[rows])


def predictor(fit: Fit, *, link: bool) -> Predictor:
    """The link, or else the mean, the positive class's probability, or that of each class."""
    return partial(_predicted, fit, link)


def _predicted(fit: Fit, link: bool, table: Table) -> Floats:
    if link:
        return np.column_stack([fit.predict_array(table, "link")])
    said = predictions(fit, table)
    return said[:, 1:] if len(fit.classes or ()) == 2 else said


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
