"""Missing cells from the principal components, by regularised iterative PCA (Josse and Husson 2012,
"Handling missing values in exploratory multivariate data analysis methods").

Each component is shrunk by the noise's share of its variance. Without that, a row with few observed
values is fitted exactly, and its gaps can be filled with anything.
"""

from collections.abc import Sequence

import numpy as np

from betahat.core.analysed_columns import AnalysedColumns
from betahat.data.table import Table
from betahat.formula.frame import refuse_infinite
from betahat.formula.stray_text import expect_numbers
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, listing
from betahat.runtime.limits import require_room

# Keeps a row solvable where the components leave no noise at all.
_LEAST_NOISE = 1e-10


def require_numbers(columns: AnalysedColumns) -> None:
    if factors := [f"'{factor.name}'" for factor in columns.factors]:
        raise DataError(f"PCA completes only numbers, not {listing(factors)}. Use impute.")


def numbers_with_gaps(columns: AnalysedColumns, table: Table) -> Floats:
    require_numbers(columns)
    numbers = [expect_numbers(name, table.column(name), table) for name in columns.names]
    for name, column in zip(columns.names, numbers, strict=True):
        refuse_infinite(name, column, table)
    return np.array(numbers).T


def with_filled(table: Table, names: Sequence[str], values: Floats, filled: Floats) -> Table:
    """Only the columns that had gaps are replaced, so the others keep their types."""
    gappy = np.flatnonzero(np.isnan(values).any(axis=0)).tolist()
    return table.with_columns({names[at]: np.ascontiguousarray(filled[:, at]) for at in gappy})


def expected_values(standard: Floats, loadings: Floats, variances: Floats, noise: float) -> Floats:
    """For each row with gaps, what the shrunken components give once its gaps hold just that."""
    is_gap, count = np.isnan(standard), len(variances)
    rows, result = np.flatnonzero(is_gap.any(axis=1)), np.where(is_gap, 0.0, standard)
    require_room(len(rows) + len(loadings), count**2)
    signal = 1 - np.clip(noise / np.where(variances > 0, variances, np.inf), _LEAST_NOISE, 1)
    shrunk = loadings * np.sqrt(signal)
    outer = (shrunk[:, :, None] * shrunk[:, None]).reshape(len(shrunk), -1)
    systems = np.eye(count) - (is_gap[rows] @ outer).reshape(-1, count, count)
    scores = np.linalg.solve(systems, (result[rows] @ shrunk)[..., None])[..., 0]
    result[rows] = scores @ shrunk.T
    return result
