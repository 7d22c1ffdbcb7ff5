"""One split into training and test rows."""

from typing import Any

import numpy as np

from betahat.core.folds import holdout, role_codes
from betahat.data.table import Data, borrowed_table
from betahat.runtime.errors import warn
from betahat.runtime.records import OpenShare, Seed, checked


def split(
    data: Data,
    test: float = 0.2,
    strata: str | None = None,
    groups: str | None = None,
    seed: int = 0,
    *,
    time: str | None = None,
) -> tuple[Any, Any]:
    """Divide a table's rows into those to train on and those to test on.

    Args:
        test: The test rows' share.
        strata: A column of which each level, or each stretch of numbers, gives its share.
        groups: A column whose groups each stay on one side.
        time: A column by which the test rows, or the test groups' first rows, are the latest.

    Returns:
        `(train, test)`, in the caller's frame type and row order.

    Examples:
        >>> train, test = bh.split(bh.dataset("iris"), test=0.25, strata="Species")
    """
    table = borrowed_table(data).with_roles(groups=groups, time=time)
    held = holdout(
        table,
        checked("test", test, OpenShare),
        strata=None if strata is None else table.column(strata),
        seed=checked("seed", seed, Seed),
    )
    if groups is not None and time is not None:
        moments = role_codes(table, time, "time")
        if moments[~held].max() >= moments[held].min():
            warn(
                f"The groups of '{groups}' overlap in '{time}', so some training rows are no "
                "earlier than test rows. cv keeps both apart."
            )
    return table.take(np.flatnonzero(~held)).export(), table.take(np.flatnonzero(held)).export()
