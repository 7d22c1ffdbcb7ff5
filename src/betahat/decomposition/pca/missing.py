"""Missing values in PCA, filled or dropped. All of it adds up over blocks of rows."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from betahat.core.analysed_columns import AnalysedColumns
from betahat.data.table import Table
from betahat.formula.blueprint import Dropped
from betahat.numerics.columns import NumericColumns
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError


class ObservedSums(NamedTuple):
    """The count and sum of each variable's observed values."""

    height: int
    counts: Ints
    sums: Floats

    def joined(self, other: "ObservedSums") -> "ObservedSums":
        return ObservedSums(
            self.height + other.height, self.counts + other.counts, self.sums + other.sums
        )

    def means(self, columns: AnalysedColumns, lenient: bool = False) -> Floats:
        if not (lenient or self.counts.all()):
            name = columns.names[int(np.argmin(self.counts))]
            raise DataError(f"'{name}' has no observed values, so it has no mean. Leave it out.")
        return self.sums / np.maximum(self.counts, 1)

    def gaps(self, columns: AnalysedColumns) -> dict[str, int]:
        """How many values each column lacks, the most first."""
        lacking = zip(columns.sources, (self.height - self.counts).tolist(), strict=True)
        return dict(Counter({name: count for name, count in lacking if count}).most_common())


def observe(columns: AnalysedColumns, table: Table) -> ObservedSums:
    return ObservedSums(table.height, *columns.observed(columns.read(table), table))


def measure_block(
    columns: AnalysedColumns,
    means: Floats | None,
    measure: Callable[[NumericColumns, int, int], Any],
    combine: Callable[[Any, Any], Any],
    table: Table,
) -> tuple[Any, Dropped]:
    """Measure a block's rows, filled with `means` or else complete, and count those dropped."""
    if means is not None:
        return columns.read(table).filled(means).reduce(measure, combine), Dropped()
    values, _, dropped = columns.complete(table)
    return values.reduce(measure, combine), dropped


def combine_blocks(
    combine: Callable[[Any, Any], Any], first: tuple[Any, Dropped], second: tuple[Any, Dropped]
) -> tuple[Any, Dropped]:
    causes = Counter(first[1].by_column) + Counter(second[1].by_column)
    dropped = Dropped(first[1].rows + second[1].rows, dict(causes.most_common()))
    return combine(first[0], second[0]), dropped
