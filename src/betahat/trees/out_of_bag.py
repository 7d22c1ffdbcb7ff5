"""Out-of-bag estimates (Breiman 1996): each tree is judged by the rows that it did not draw.

`in_bag` has a bitset per tree, set for the rows that it drew.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.data.factor import Column
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.threads import row_ranges
from betahat.trees.nodes import Ensemble, as_prediction
from betahat.trees.routing import sum_trees


def out_of_bag_counts(in_bag: Array, height: int) -> Floats:
    """For each row, the number of trees that did not draw it."""
    counts = np.zeros(height)
    # A byte holds the sum of so many bits.
    for first, stop in row_ranges(len(in_bag), 64):
        left_out = np.unpackbits(~in_bag[first:stop], axis=1, count=height, bitorder="little")
        counts += left_out.sum(axis=0, dtype=np.uint8)
    return counts


def as_means(totals: Floats, counts: Floats, classes: int) -> Floats:
    """Predictions from the sums of so many trees; NaN where there are none."""
    return as_prediction(totals / np.where(counts > 0, counts, np.nan)[:, None], classes)


def predictions(
    ensemble: Ensemble, in_bag: Array, columns: Sequence[Column], height: int, classes: int
) -> Floats:
    totals = sum_trees(ensemble, columns, height, skipped=in_bag)
    return as_means(totals, out_of_bag_counts(in_bag, height), classes)


def errors(predicted: Floats, y: Floats) -> Floats:
    """Each row's squared error, or whether its most probable class is wrong."""
    return np.square(predicted - y) if predicted.ndim == 1 else predicted.argmax(axis=1) != y


class Scores(NamedTuple):
    error: float
    # That of the best constant.
    null_error: float
    # By true class and predicted class.
    counts: Ints


def scores(held_out: Floats, y: Floats, weights: Floats | None) -> Scores:
    """Of the rows that have predictions."""
    classes = held_out.shape[1] if held_out.ndim == 2 else 0
    mass = ~np.isnan(held_out[:, 0] if classes else held_out) * (1 if weights is None else weights)
    scored = np.flatnonzero(mass)
    if not len(scored):
        return Scores(np.nan, np.nan, np.zeros((classes, classes), dtype=np.int64))
    held_out, y, shares = held_out[scored], y[scored], mass[scored] / mass.sum()
    error = float(np.average(errors(held_out, y), weights=mass[scored]))
    if not classes:
        variance = shares @ np.square(y - shares @ y) if np.ptp(y) else 0.0
        return Scores(error, float(variance), np.zeros((0, 0), dtype=np.int64))
    truth = y.astype(np.int64)
    counts = np.bincount(truth * classes + held_out.argmax(axis=1), minlength=classes**2)
    return Scores(error, float(1 - np.bincount(truth, shares).max()), counts.reshape(classes, -1))
