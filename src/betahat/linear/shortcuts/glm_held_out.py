"""Cross-validating a logistic or Poisson model without fitting each fold from the beginning.

All folds set out from the fit to all the rows, and take Newton's steps together, each with the
curvature that its own training rows have there. They end where a refit would, so nothing leaks. A
fold that does not settle quickly, as when its rows are separated, is left to be refitted.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from betahat.core.fit import Prediction, in_original_units, most_probable
from betahat.core.folds import Folds
from betahat.data.factor import Factor
from betahat.formula.frame import Frame
from betahat.linear.algebra.rows import Batch, Rows
from betahat.linear.generalized.irls import working
from betahat.linear.shortcuts.held_out import (
    can_share_rows,
    fold_grams,
    has_room_for_grams,
    own_predictors,
    solved,
    training_sums,
)
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.folding import folded
from betahat.runtime.threads import row_ranges

if TYPE_CHECKING:
    from betahat.linear.glm import GLM, GLMFit

_CANONICAL_LINKS = {"binomial": "logit", "poisson": "log"}
_MOST_STEPS = 40
_BLOCK_VALUES = 1 << 16
# Of the deviance: with no more than this left to gain, predictions have about ten digits.
_SETTLED = 1e-21
_DEFAULT_EPSILON = 1e-8


def predict_held_out(spec: "GLM", frame: Frame, folds: Folds) -> list[Prediction | None] | None:
    """A prediction for each split that needs no refit."""
    family, rows = spec.response_family, Rows.of(frame)
    if (
        _CANONICAL_LINKS.get(spec.family.removeprefix("quasi")) != family.link.name
        or spec.epsilon > _DEFAULT_EPSILON
        or not can_share_rows(frame, rows, folds)
        or not has_room_for_grams(rows, folds)
    ):
        return None
    fit = spec.fit_frame(frame)
    if fit.problems() or not fit.rank or fit.aliased:
        return None
    predictions: list[Prediction | None] = []
    for assignment in folds.assignment:
        repeat = replace(folds, assignment=assignment[None])
        predictors = own_predictors(frame, rows.shift, _coefficients(fit, rows, repeat), assignment)
        predictions += [_prediction(fit, predictors[repeat.test(one)]) for one in repeat.splits]
    return predictions


def _coefficients(fit: "GLMFit", rows: Rows, folds: Folds) -> Floats:
    """For the shifted design, a column per fold; NaN if it did not settle."""
    frame = fit.training_frame()
    batch = Batch.of(frame)
    weights, residuals = working(fit.family, batch, fit.family.means(fit.coefficients, batch))
    linearised = replace(frame, response=residuals, weights=weights, offset=None)
    grams = training_sums(fold_grams(linearised, rows.shift, folds), folds)
    start = fit.coefficients.copy()
    start[0] += rows.shift @ start
    batch = replace(batch, design=batch.design.shifted(rows.shift))
    moving, gains = np.arange(folds.in_time_order, folds.count), np.inf
    coefficients = np.tile(start[:, None], folds.count)
    for step in range(_MOST_STEPS):
        steps = solved(grams[moving], fit.kept, rows.shift)
        coefficients[:, moving] += steps
        before, gains = gains, (steps * grams[moving, :-1, -1].T).sum(axis=0)
        is_settling = gains < before / 2
        coefficients[:, moving[~is_settling]] = np.nan
        # Each gain is a steady share of the last.
        expected = gains**2 / before if step else gains
        goes_on = is_settling & (expected > _SETTLED * fit.deviance)
        moving, gains = moving[goes_on], gains[goes_on]
        if not len(moving):
            break
        slopes = partial(_slopes, fit, batch, folds, moving, coefficients[:, moving])
        parts = row_ranges(frame.height, _BLOCK_VALUES // len(moving))
        grams[moving, :-1, -1] = folded(slopes, parts, np.add).T
    coefficients[:, moving] = np.nan
    return coefficients


def _slopes(
    fit: "GLMFit", batch: Batch, folds: Folds, moving: Ints, at: Floats, part: tuple[int, int]
) -> Floats:
    """Over a range of rows, the gradient of each moving fold's training likelihood."""
    batch, own = batch.rows(*part), folds.assignment[0, slice(*part), None]
    predictors = batch.design.times(at)
    if batch.offset is not None:
        predictors += batch.offset[:, None]
    residuals = batch.y[:, None] - fit.family.link.inverse(predictors).mean
    residuals *= own < moving if folds.in_time_order else own != moving
    return batch.design.cross(batch.weighted(residuals.T).T)


def _prediction(fit: "GLMFit", predictors: Floats) -> Prediction | None:
    if np.isnan(predictors).any():
        return None
    means = fit.family.link.inverse(predictors)
    if fit.classes is None:
        return Prediction(in_original_units(fit.blueprint, means.mean))
    shares = np.column_stack([means.complement, means.mean])
    return Prediction(shares, Factor(most_probable(shares), fit.classes))
