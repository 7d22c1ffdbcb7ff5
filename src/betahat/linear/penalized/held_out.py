"""Scoring a whole sequence of linear fits on the rows that a fold held out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.data.factor import MISSING, Factor, as_factor
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.linear.penalized.losses import Loss
from betahat.linear.penalized.parameters import Parameters
from betahat.regression.cross_products import SquaredErrors
from betahat.regression.rows import Batch, Rows, row_weights
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError

# Roughly where a NumPy call on the rows lasts as long as handing over Python's lock.
_LIGHT_WORK = 60_000
_SAMPLED_ROWS = 4_096


class FoldScore(NamedTuple):
    weight: float
    # For each fit, the weighted sum over the held-out rows.
    deviances: Floats


def is_light(frame: Frame, outputs: int = 1) -> bool:
    """Whether a fold's steps are so short that threads would only wait for one another."""
    return frame.height * outputs * (frame.blueprint.layout.width + 30) < _LIGHT_WORK


def weighted_to(frame: Frame, train: Ints) -> Rows:
    """The frame's rows, with a weight of zero for all but these. So no fold copies the table."""
    batch, weights = Batch.of(frame), np.zeros(frame.height)
    weights[train] = row_weights(batch)[train]
    return replace(Rows.of(frame), source=replace(batch, weights=weights))


def score_fold(
    frame: Frame,
    train: Ints,
    test: Ints,
    loss: Loss,
    parameters: Ints,
    coefficients: Floats,
    squared_errors: SquaredErrors | None = None,
) -> FoldScore:
    """`squared_errors`, if given, spares least squares a pass over the rows."""
    batch = Batch.of(frame)
    weight = float(row_weights(batch)[test].sum())
    if shares := _shares_if_lacking(frame, train, test):
        batch = replace(batch, design=_averaging(frame, shares))
    elif squared_errors is not None:
        return FoldScore(weight, squared_errors(parameters, coefficients))
    used = Parameters(batch.design.layout, loss.outputs, parameters)
    total = np.zeros(len(coefficients))
    for start, stop in used.blocks(batch, len(coefficients)):
        held = test[slice(*test.searchsorted([start, stop]))] - start
        if len(held):
            block = batch.rows(start, stop)
            predictors = used.predictors(block, coefficients).take(held, axis=2)
            total += loss.held_out_deviance(block.y[held], predictors) @ row_weights(block)[held]
    return FoldScore(weight, total)


def _averaging(frame: Frame, shares: dict[int, Floats]) -> Design:
    """As in `predict`, a level with no share in training is the average of those that have one."""
    predictors = list(frame.predictors)
    for at, of_levels in shares.items():
        factor = as_factor(predictors[at])
        codes = np.where(of_levels[factor.codes] > 0, factor.codes, MISSING)
        predictors[at] = replace(factor, codes=codes)
    return Design.averaging(frame.blueprint.layout, predictors, frame.height, shares)


def _shares_if_lacking(frame: Frame, train: Ints, test: Ints) -> dict[int, Floats]:
    """The levels' shares in training, for each factor with a level that only the test rows have."""

    def totals(factor: Factor, rows: Ints) -> Floats:
        weights = None if frame.weights is None else frame.weights[rows]
        return np.bincount(factor.codes[rows], weights, len(factor.levels)).astype(np.float64)

    shares, sample = {}, train[:: 1 + len(train) // _SAMPLED_ROWS]
    for at, column in enumerate(frame.predictors):
        if isinstance(column, Factor) and not totals(column, sample).all():
            trained = totals(column, train)
            if totals(column, test)[trained == 0].any():
                shares[at] = trained / trained.sum()
    return shares


def pooled(scores: list[FoldScore], count: int) -> tuple[Floats, Floats]:
    """The mean over all held-out rows, and its standard error from the spread between folds.

    A fold with fewer than `count` fits stays at its last.
    """
    if not scores:
        raise DataError("No fold has rows with weight both to learn from and to hold out.")
    weights = np.array([score.weight for score in scores])
    sums = np.array([score.deviances.take(np.arange(count), mode="clip") for score in scores])
    mean = sums.sum(axis=0) / weights.sum()
    spread = weights @ np.square(sums / weights[:, None] - mean) / weights.sum()
    return mean, np.sqrt(spread / (len(scores) - 1 or np.nan))
