"""Sorting a table's rows into the groups that some columns make."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from betahat.data.table import Table
from betahat.runtime.arrays import Ints


def sorted_into_groups(table: Table, names: Sequence[str]) -> tuple[Table, Ints, list[pl.Series]]:
    """The rows in the order of their groups, each row's group from 0, and each group's values.

    The first column varies slowest. Rows that lack a value come last, as a group of their own.
    """
    if not names:
        return table, np.zeros(table.height, np.int64), []
    # NumPy sorts narrow integers by radix.
    factors = map(table.factor, reversed(names))
    keys = [f.codes.astype(np.min_scalar_type(len(f.levels))) for f in factors]
    order = np.lexsort(keys)
    is_first = np.arange(table.height) == 0
    for key in keys:
        is_first[1:] |= np.diff(key[order]) != 0
    labels = [table.series(name).gather(order[is_first]) for name in names]
    return table.take(order, resampled=False), is_first.cumsum() - 1, labels
