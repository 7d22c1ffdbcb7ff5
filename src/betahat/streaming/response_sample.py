"""A few rows that tell a model all that it asks about its response.

A model decides from the whole response whether it holds classes, counts or values out of range.
It decides the same from the extremes, the least whole values and one row of each class.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from betahat.data.factor import Factor
from betahat.data.sources import PolarsSource
from betahat.data.table import Table
from betahat.formula.blueprint import Blueprint
from betahat.formula.frame import Frame
from betahat.formula.training_rows import Tally
from betahat.runtime.arrays import Array, Floats

# More than any model takes for numbered classes.
_DISTINCT_VALUES = 256


class ResponseSample(NamedTuple):
    # A row of the response's columns for each row of the sample.
    values: Array
    weights: Array
    # Counted from the first row of the blocks so far.
    rows: Array

    def of_response(self) -> "ResponseSample":
        y = self.values[:, 0]
        counts = y * self.weights
        roughness = np.abs(y - np.rint(y))
        sizes = [
            roughness,
            np.abs(counts - np.rint(counts)),
            self.values.sum(axis=1) * self.weights,
        ]
        chosen = [*map(np.argmin, self.values.T), *map(np.argmax, [*self.values.T, *sizes])]
        if not roughness.any():
            distinct = np.unique(y)[:_DISTINCT_VALUES]
            holders = np.zeros(len(distinct) + 1, dtype=np.int64)
            holders[np.searchsorted(distinct, y)] = np.arange(len(y))
            chosen += holders[:-1].tolist()
        kept = np.unique(chosen)
        return ResponseSample(self.values[kept], self.weights[kept], self.rows[kept])

    def joined(self, later: "ResponseSample") -> "ResponseSample":
        values, weights, rows = (np.concatenate(pair) for pair in zip(self, later, strict=True))
        return ResponseSample(values, weights, rows).of_response()


def sample_frame(blueprint: Blueprint, response: ResponseSample | Tally, weighted: bool) -> Frame:
    """A frame of the response alone, whose rows keep their numbers."""
    values: Floats | Factor
    if isinstance(response, Tally):
        codes = np.flatnonzero(response.counts).astype(np.int32)
        values = Factor(codes, response.levels, response.ordered, response.declared)
        values = values.with_levels(blueprint.classes or ())
        weights = None
        rows = np.arange(len(codes))
    else:
        values = response.values if response.values.shape[1] > 1 else response.values[:, 0].copy()
        weights, rows = response.weights if weighted else None, response.rows
    source = PolarsSource(pl.DataFrame({"row": rows}))
    source.origins = rows
    offset = np.zeros(len(rows)) if blueprint.offsets else None
    return Frame(blueprint, Table(source), (), None, values, weights, offset)
