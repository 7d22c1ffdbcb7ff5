"""Refusing columns whose squares a float cannot hold, which would otherwise pass for zeros."""

from functools import partial

import numpy as np

from betahat.regression.rows import Batch, Rows, WeightedResponse
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError

SMALLEST_LENGTH, LARGEST_LENGTH = 1e-140, 1e150


def require_squarable(rows: Rows, problem: WeightedResponse, lengths: Floats) -> None:
    """`lengths` are those of the weighted columns and, last, of the response."""
    if not (lengths < LARGEST_LENGTH).all():
        raise _refusal(rows, int(np.argmin(lengths < LARGEST_LENGTH)), "large")
    if lengths.min() >= SMALLEST_LENGTH:
        return

    def are_tiny(columns: Ints) -> bool:
        return bool(rows.total(partial(_has_tiny_values, problem, columns))[0])

    # Most such columns are simply zero, as for an empty cell, and one pass shows that for all.
    if are_tiny(short := np.flatnonzero(lengths < SMALLEST_LENGTH)):
        first = next((column for column in short[:, None] if are_tiny(column)), short)
        raise _refusal(rows, first[0], "small")


def _has_tiny_values(problem: WeightedResponse, columns: Ints, batch: Batch) -> tuple[bool]:
    (weights, response), picks = problem(batch), np.zeros(batch.design.width + 1)
    picks[columns] = 1
    design = batch.design.shifted(np.zeros(batch.design.width))
    sizes = np.abs(design.times(picks[:-1])) + picks[-1] * np.abs(response)
    roots = 1.0 if weights is None else np.sqrt(weights)
    return (bool(((sizes > 0) & (roots > 0) & (sizes * roots < SMALLEST_LENGTH)).any()),)


def _refusal(rows: Rows, column: int, size: str) -> DataError:
    names = (*(f"'{name}'" for name in rows.layout.names), "the response")
    return DataError(
        f"The values of {names[column]} are too {size} to square. Rescale them, or any weights."
    )
