"""One split into training and test rows."""

from typing import Any

import numpy as np

from betahat.core.folds import holdout
from betahat.data.table import Data, as_table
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
    """`(train, test)`, in the caller's frame type and row order.

    Each level of `strata`, or each stretch of a numeric one, gives its share of the test rows.
    Each of the `groups` stays on one side. With `time`, the test rows are the latest.
    """
    table = as_table(data).with_roles(groups=groups, time=time)
    held = holdout(
        table,
        checked("test", test, OpenShare),
        strata=None if strata is None else table.column(strata),
        seed=checked("seed", seed, Seed),
    )
    return table.take(np.flatnonzero(~held)).export(), table.take(np.flatnonzero(held)).export()
