"""Missing values in PCA, filled or dropped. All of it adds up over blocks of rows."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from betahat.data.table import Table
from betahat.formula.blueprint import Dropped
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.unsupervised.columns import ChosenColumns
from betahat.unsupervised.values import Values


class Observed(NamedTuple):
    """The sum and count of each variable's observed values, and each column's gaps."""

    sums: Floats
    counts: Ints
    gaps: Counter[str]


def observe(columns: ChosenColumns, table: Table) -> Observed:
    values = columns.read(table)
    gaps = Counter({name: int(gap.sum()) for name, gap in columns.gaps(values, table).items()})
    seen = (column[~np.isnan(column)] for column in values.by_column)
    sums, counts = np.array([(column.sum(), len(column)) for column in seen]).T
    return Observed(sums, counts.astype(np.int64), gaps)


def add_observed(first: Observed, second: Observed) -> Observed:
    return Observed(
        first.sums + second.sums, first.counts + second.counts, first.gaps + second.gaps
    )


def observed_means(
    observed: Observed, columns: ChosenColumns, lenient: bool
) -> tuple[Floats, dict[str, int]]:
    if not (lenient or observed.counts.all()):
        name = columns.names[int(np.argmin(observed.counts))]
        raise DataError(f"'{name}' has no observed values, so it has no mean. Leave it out.")
    return observed.sums / np.maximum(observed.counts, 1), dict(observed.gaps.most_common())


def read_filled(columns: ChosenColumns, means: Floats, table: Table) -> Values:
    """Every row, with `means` in place of what is missing."""
    values = columns.read(table)
    if not columns.gaps(values, table):
        return values
    filled = list(values.by_column)
    for position in values.incomplete():
        filled[position] = np.where(np.isnan(filled[position]), means[position], filled[position])
    return Values(filled, values.height)


def measure_block(
    columns: ChosenColumns,
    means: Floats | None,
    measure: Callable[[Values, int, int], Any],
    combine: Callable[[Any, Any], Any],
    table: Table,
) -> tuple[Any, Dropped]:
    """Measure a block's rows, filled with `means` or else complete, and count those dropped."""
    if means is not None:
        return read_filled(columns, means, table).reduce(measure, combine), Dropped()
    values, _, dropped = columns.complete(table)
    return values.reduce(measure, combine), dropped


def combine_blocks(
    combine: Callable[[Any, Any], Any], first: tuple[Any, Dropped], second: tuple[Any, Dropped]
) -> tuple[Any, Dropped]:
    causes = Counter(first[1].by_column) + Counter(second[1].by_column)
    dropped = Dropped(first[1].rows + second[1].rows, dict(causes.most_common()))
    return combine(first[0], second[0]), dropped
