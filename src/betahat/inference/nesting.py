"""Whether fits can be tested against each other: the same rows, and one model inside the other."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from betahat.data.table import Data, as_table
from betahat.formula.frame import Frame
from betahat.inference.parametric import ParametricFit
from betahat.regression.least_squares import least_squares
from betahat.regression.rows import Batch, Rows, log_odds_offset
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError
from betahat.runtime.seeds import generator

_TOLERANCE = 1e-7


def require_same_rows(fits: Sequence[ParametricFit], data: Data) -> list[Frame]:
    """Each fit's rows. Refuses unless their responses and weights are all the same."""
    if len(counts := dict.fromkeys(f"{fit.nobs:,}" for fit in fits)) > 1:
        dropped = dict.fromkeys(f" {fit.dropped}." for fit in fits if fit.dropped)
        raise DataError(
            f"The models were fitted to different rows ({' and '.join(counts)} of them)."
            f"{''.join(dropped)} Fit them all to the rows that are complete for every one."
        )
    table = None if data is None else as_table(data)
    frames = [fit.own_frame(table).counted() for fit in fits]
    for first, second in pairwise(frames):
        _require_same_rows(first, second)
    return frames


def require_nested(fits: Sequence[ParametricFit], data: Data) -> None:
    """Refuse unless each fit is a special case of the next, or the next of it."""
    for pair in pairwise(zip(fits, require_same_rows(fits, data), strict=True)):
        (small, inner), (large, outer) = sorted(pair, key=lambda entry: len(entry[0].kept))
        if not _contains(outer, inner):
            raise DataError(
                f"The models are not nested: '{small.blueprint.formula}' is not a special case of "
                f"'{large.blueprint.formula}' on the same rows, so no test compares them. "
                "Compare them by AIC, or with betahat.compare."
            )


def _require_same_rows(first: Frame, second: Frame) -> None:
    names = [frame.blueprint.response.name for frame in (first, second) if frame.blueprint.response]
    same_table = first.table.height == second.table.height
    if first.height != second.height or (same_table and (first.rows != second.rows).any()):
        raise DataError(
            "The models were fitted to different rows. Fit them all to the rows that are complete "
            "for every one."
        )
    (y, weights), (other_y, other_weights) = first.means(), second.means()
    if not np.array_equal(y, other_y):
        if names[0] != names[1]:
            raise DataError(f"The models have different responses: {names[0]} and {names[1]}.")
        raise DataError(f"The models were fitted to different rows: their '{names[0]}' differ.")
    if np.any(
        (1 if weights is None else weights) != (1 if other_weights is None else other_weights)
    ):
        raise DataError("The models have different weights, so no test compares them.")


def _contains(outer: Frame, inner: Frame) -> bool:
    """A random predictor of the inner model is one of the outer's only if all of them are."""
    rows, stream = Rows.of(inner), generator(0, "nesting")
    (gram,) = rows.total(lambda batch: (batch.design.gram(),))
    lengths = np.sqrt(gram.diagonal() / inner.height)
    direction = stream.uniform(1, 2, len(lengths)) / np.where(lengths > 0, lengths, 1)
    target = inner.design.shifted(rows.shift).times(direction)
    if inner.offset is not None or outer.offset is not None:
        gap = _offset(inner) - _offset(outer)
        # A gap that is only rounding must not be magnified.
        target += gap / max(float(np.sqrt(np.mean(gap**2))), 1e-6)
    batch = Batch(outer.design, target, outer.means()[1])
    against = Rows(batch, outer.design.layout, outer.height, outer.design.centering())
    rss = least_squares(against, _TOLERANCE / 100)[2]
    return bool(rss <= _TOLERANCE**2 * (batch.weighted(target) @ target))


def _offset(frame: Frame) -> Floats:
    """Of one with a column per class, a random average."""
    if frame.offset is None:
        return np.zeros(1)
    columns = log_odds_offset(frame.offset)
    return np.average(columns, 1, generator(0, "offsets").uniform(1, 2, columns.shape[1]))
