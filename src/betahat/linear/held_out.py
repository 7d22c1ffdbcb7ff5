"""Cross-validating lm and glm without fitting each fold from the beginning.

A fold's cross products are the whole table's less the held-out rows', and leaving one row out
follows from its leverage (Allen 1974). A glm's folds start from the fit to all the rows, and end
where a refit would, so nothing leaks. Wherever the result might differ from a refit's, it is NaN,
which asks for one.
"""

from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from betahat.core.folds import Folds
from betahat.core.prediction import Prediction, in_original_units
from betahat.core.scores import prediction_of
from betahat.formula.blocks import all_blocks
from betahat.formula.blueprint import Variable
from betahat.formula.frame import Frame
from betahat.formula.subsets import has_fixed_span
from betahat.numerics.triangular import invert_upper
from betahat.regression.cross_products import CrossProducts
from betahat.regression.irls import working
from betahat.regression.least_squares import (
    has_gram,
    response_less_offset,
    solve,
    unshifted_squares,
)
from betahat.regression.rows import Batch, Rows
from betahat.regression.submodels import Submodel, fit_submodels
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.linalg import lapack
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges

if TYPE_CHECKING:
    from betahat.linear.glm import GLM, GLMFit
    from betahat.linear.lm import LM

_GRAM_VALUES = 1 << 25
_BLOCK_VALUES = 1 << 17
# Of a column's sum of squares, or of a row's own response. With less left, rounding would show.
_LEAST_REMAINDER = 1e-6
_DEFAULT_TOLERANCE, _DEFAULT_EPSILON = 1e-7, 1e-8
_CANONICAL_LINKS = {"binomial": "logit", "poisson": "log"}
# Of the deviance: with no more than this left to gain, predictions have about ten digits.
_CONVERGED = 1e-19
# A fold that takes more may be separated.
_MOST_ITERATIONS = 12


def lm_held_out(spec: "LM", frame: Frame, folds: Folds) -> Floats | None:
    """A row of held-out means for each repeat; None if the formula allows no shortcut."""
    rows = Rows.of(frame)
    if spec.tol > _DEFAULT_TOLERANCE or not _can_share_rows(frame, rows, folds):
        return None
    if folds.count == frame.height and not folds.in_time_order:
        means = [_leaving_one_out(spec, frame)] * len(folds.assignment)
    elif _has_room_for_grams(rows, folds):
        repeats = (replace(folds, assignment=own[None]) for own in folds.assignment)
        means = [_by_fold(spec, frame, rows, repeat) for repeat in repeats]
    else:
        return None
    return in_original_units(frame.blueprint, np.array(means))


def glm_held_out(spec: "GLM", frame: Frame, folds: Folds) -> list[Prediction | None] | None:
    """A prediction for each split that needs no refit."""
    rows = Rows.of(frame)
    if (
        _CANONICAL_LINKS.get(spec.family.removeprefix("quasi")) != spec.response_family.link.name
        or spec.epsilon > _DEFAULT_EPSILON
        or not _can_share_rows(frame, rows, folds)
        or not _has_room_for_grams(rows, folds)
    ):
        return None
    fit = spec.fit_frame(frame)
    if fit.problems() or not fit.rank or fit.aliased:
        return None
    predictions: list[Prediction | None] = []
    for assignment in folds.assignment:
        repeat = replace(folds, assignment=assignment[None])
        predictors = _own_predictors(frame, rows, _glm_coefficients(fit, rows, repeat), assignment)
        for split in repeat.splits:
            means = fit.family.link.inverse(predictors[repeat.test(split)]).mean
            predictions.append(
                None if np.isnan(means).any() else prediction_of(fit.blueprint, means)
            )
    return predictions


def _can_share_rows(frame: Frame, rows: Rows, folds: Folds) -> bool:
    """Whether every fold can be solved from sums over the one model matrix."""
    is_whole = frame.kept is None and folds.groups is None
    is_plain = not frame.blueprint.parts and has_fixed_span(frame.blueprint)
    return is_whole and is_plain and has_gram(rows)


def _has_room_for_grams(rows: Rows, folds: Folds) -> bool:
    return folds.count * all_blocks(rows.layout).size ** 2 <= _GRAM_VALUES


def _has_weightless_rows(frame: Frame) -> bool:
    """The other rows need not determine their predictions, unless the rank is full."""
    return frame.weights is not None and not frame.weights.all()


def _leaving_one_out(spec: "LM", frame: Frame) -> Floats:
    fit, batch = spec.fit_frame(frame), Batch.of(frame)
    if fit.aliased and _has_weightless_rows(frame):
        return np.full(frame.height, np.nan)
    left = 1 - fit.leverages(frame)
    return frame.y - fit.row_parts(batch).response / np.where(left > _LEAST_REMAINDER, left, np.nan)


def _by_fold(spec: "LM", frame: Frame, rows: Rows, folds: Folds) -> Floats:
    whole, *grams = _training_grams(frame, rows, folds)
    kept = solve(rows, response_less_offset, spec.tol, gram=whole).kept
    coefficients = np.zeros((folds.count, rows.layout.width))
    if not len(kept) or (len(kept) < rows.layout.width and _has_weightless_rows(frame)):
        return np.full(frame.height, np.nan)
    coefficients[: folds.in_time_order] = np.nan
    for split, gram in zip(folds.splits, grams, strict=True):
        r = _factor(gram, kept, rows.shift)
        coefficients[split.fold, kept] = (
            np.nan if r is None else lapack.dpotrs(r, gram[kept, -1])[0]
        )
    return _own_predictors(frame, rows, coefficients, folds.assignment[0])


def _glm_coefficients(fit: "GLMFit", rows: Rows, folds: Folds) -> Floats:
    """For the shifted design, a row per fold; NaN if it did not converge."""
    frame, start = fit.training_frame(), rows.shifted(fit.coefficients)
    batch, assignment = Batch.of(frame), folds.assignment[0]
    weights, residuals = working(fit.family, batch, fit.family.means(fit.coefficients, batch))
    response = Variable("residual", ("residual",))
    linearised = replace(
        frame,
        blueprint=replace(frame.blueprint, response=response),
        response=residuals,
        weights=weights,
        offset=None,
    )
    submodels = {}
    for (_, fold), gram in zip(
        folds.splits, _training_grams(linearised, rows, folds)[1:], strict=True
    ):
        if (r := _factor(gram, fit.kept, rows.shift)) is not None:
            basis = invert_upper(r)
            in_training = assignment < fold if folds.in_time_order else assignment != fold
            submodels[fold] = Submodel(start, basis, gram[-1, :-1] @ basis, in_training)
    models, tolerance = list(submodels.values()), _CONVERGED * fit.deviance
    minima = fit_submodels(rows, fit.family, models, tolerance, max_iterations=_MOST_ITERATIONS)
    coefficients = np.full((folds.count, len(start)), np.nan)
    for fold, found in zip(submodels, minima, strict=True):
        if found.converged and found.flat_factor is None:
            coefficients[fold] = found.position
    return coefficients


@np.errstate(over="ignore", invalid="ignore")  # `solve` refuses what has overflowed.
def _training_grams(frame: Frame, rows: Rows, folds: Folds) -> list[Floats]:
    """The Gram matrix of all the rows, and then of each split's training rows."""
    held_out = CrossProducts.by_fold(
        frame, np.append(rows.shift, 0), folds.assignment[0], folds.count
    )
    totals = list(accumulate(held_out))
    if folds.in_time_order:
        return [total.products for total in (totals[-1], *totals[:-1])]
    whole = totals[-1]
    training = (
        whole.less(frame, held) or whole.of_subset(frame, folds.train(split))
        for split, held in zip(folds.splits, held_out, strict=True)
    )
    return [total.products for total in (whole, *training)]


def _factor(gram: Floats, kept: Ints, shift: Floats) -> Floats | None:
    """None if the fold's rows leave a column nearly aliased, or lack a level."""
    check_cancelled()
    squares, raw_squares = gram.diagonal()[kept], unshifted_squares(gram, shift)[kept]
    bounds = np.maximum(_LEAST_REMAINDER * squares, _DEFAULT_TOLERANCE**2 * raw_squares)
    r, failed = lapack.dpotrf(gram[kept][:, kept])
    return r if not failed and (r.diagonal() ** 2 > bounds).all() else None


def _own_predictors(frame: Frame, rows: Rows, coefficients: Floats, assignment: Codes) -> Floats:
    """Each row's linear predictor from the coefficients of its own fold."""
    design = frame.design.shifted(rows.shift)

    def predict(part: tuple[int, int]) -> Floats:
        by_fold = design.rows(*part).times(coefficients.T)
        return np.take_along_axis(by_fold, assignment[slice(*part), None], axis=1)[:, 0]

    parts = row_ranges(frame.height, _BLOCK_VALUES // len(coefficients))
    return frame.with_offset(np.concatenate(parallel_map(predict, parts)))
