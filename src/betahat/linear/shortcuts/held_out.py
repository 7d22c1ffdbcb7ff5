"""Cross-validating least squares without refitting.

A fold's training Gram matrix is the sum of the other folds', and leaving one row out follows from
its leverage. Wherever that might differ from a refit, the answer is NaN, which asks for one.
"""

from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from betahat.core.fit import in_original_units
from betahat.core.folds import Folds
from betahat.formula.frame import Frame
from betahat.linear.algebra.least_squares import (
    gram_of,
    has_gram,
    plain_problem,
    solve,
    unshifted_squares,
)
from betahat.linear.algebra.rows import Batch, Rows
from betahat.linear.shortcuts.subsets import has_fixed_span
from betahat.runtime.arrays import Codes, Floats, Ints
from betahat.runtime.linalg import lapack
from betahat.runtime.threads import check_cancelled, parallel_map, row_ranges

if TYPE_CHECKING:
    from betahat.linear.lm import LM

_GRAM_VALUES = 1 << 25
_LEAST_FOLD_ROWS = 8192
_BLOCK_VALUES = 1 << 17
# Of a column's sum of squares, or of a row's own response. With less left, rounding would show.
_LEAST_REMAINDER = 1e-6
_DEFAULT_TOLERANCE = 1e-7


def predict_held_out(spec: "LM", frame: Frame, folds: Folds) -> Floats | None:
    """A line of held-out means for each repeat; None if the formula allows no shortcut."""
    rows = Rows.of(frame)
    if spec.tol > _DEFAULT_TOLERANCE or not can_share_rows(frame, rows, folds):
        return None
    if folds.count == frame.height and not folds.in_time_order:
        means = [_leaving_one_out(spec, frame)] * len(folds.assignment)
    elif has_room_for_grams(rows, folds):
        repeats = (replace(folds, assignment=line[None]) for line in folds.assignment)
        means = [_by_fold(spec, frame, rows, repeat) for repeat in repeats]
    else:
        return None
    return in_original_units(frame.blueprint, np.array(means))


def can_share_rows(frame: Frame, rows: Rows, folds: Folds) -> bool:
    """Whether every fold can be solved from sums over the one model matrix."""
    is_whole = frame.kept is None and folds.groups is None
    return is_whole and has_fixed_span(frame.blueprint) and has_gram(rows)


def has_room_for_grams(rows: Rows, folds: Folds) -> bool:
    return folds.count * rows.layout.cell_width**2 <= _GRAM_VALUES


def _has_weightless_rows(frame: Frame) -> bool:
    """The other rows need not determine their predictions, unless the rank is full."""
    return frame.weights is not None and not frame.weights.all()


def _leaving_one_out(spec: "LM", frame: Frame) -> Floats:
    fit, batch = spec.fit_frame(frame), Batch.of(frame)
    if fit.aliased and _has_weightless_rows(frame):
        return np.full(frame.height, np.nan)
    left = 1 - batch.weighted(fit.unscaled_variance(frame.design))
    return frame.y - fit.row_parts(batch).response / np.where(left > _LEAST_REMAINDER, left, np.nan)


def _by_fold(spec: "LM", frame: Frame, rows: Rows, folds: Folds) -> Floats:
    with np.errstate(invalid="ignore"):  # `solve` refuses what has overflowed.
        grams = fold_grams(frame, rows.shift, folds)
        whole = grams.sum(axis=0)
    kept = solve(rows, plain_problem, spec.tol, gram=whole).kept
    if not len(kept) or (len(kept) < rows.layout.width and _has_weightless_rows(frame)):
        return np.full(frame.height, np.nan)
    coefficients = solved(training_sums(grams, folds), kept, rows.shift)
    return own_predictors(frame, rows.shift, coefficients, folds.assignment[0])


def training_sums(grams: Floats, folds: Folds) -> Floats:
    """Summed from both ends, since subtracting a fold that holds an outlier would lose digits."""
    training = np.zeros_like(grams)
    for fold in range(1, folds.count):
        training[fold] = training[fold - 1] + grams[fold - 1]
    later = np.zeros_like(grams[0])
    for fold in () if folds.in_time_order else reversed(range(folds.count)):
        training[fold] += later
        later += grams[fold]
    return training


def fold_grams(frame: Frame, shift: Floats, folds: Folds) -> Floats:
    """The Gram matrix of each fold's own rows."""
    parts = row_ranges(frame.height, max(_LEAST_FOLD_ROWS * folds.count, frame.height // 8 + 1))
    return reduce(np.add, parallel_map(partial(_part_grams, frame, shift, folds), parts))


def _part_grams(frame: Frame, shift: Floats, folds: Folds, part: tuple[int, int]) -> Floats:
    assignment = folds.assignment[0, slice(*part)]
    # NumPy sorts small integers by radix.
    order = np.argsort(assignment.astype(np.min_scalar_type(folds.count)), kind="stable")
    whole = Batch.of(frame.take(part[0] + order))
    whole = replace(whole, design=whole.design.shifted(shift))
    ends = np.bincount(assignment, minlength=folds.count).cumsum().tolist()
    batches = (whole.rows(start, stop) for start, stop in pairwise([0, *ends]))
    return np.array([gram_of(plain_problem, batch)[0] for batch in batches])


def solved(grams: Floats, kept: Ints, shift: Floats) -> Floats:
    """A column of coefficients per fold; NaN if its rows leave a column weak, or lack a level."""
    squares = grams.diagonal(axis1=1, axis2=2)[:, :-1]
    raw_squares = unshifted_squares(grams, shift)[:, :-1]
    bounds = np.maximum(_LEAST_REMAINDER * squares, _DEFAULT_TOLERANCE**2 * raw_squares)[:, kept]
    coefficients, pivots = np.zeros((len(shift), len(grams))), np.zeros(bounds.shape)
    for fold, gram in enumerate(grams):
        check_cancelled()
        factor, solution, failed = lapack.dposv(gram[kept][:, kept], gram[kept, -1])
        if not failed:
            coefficients[kept, fold], pivots[fold] = solution, factor.diagonal()
    is_solved = (pivots**2 > bounds).all(axis=1) & np.isfinite(coefficients).all(axis=0)
    return np.where(is_solved, coefficients, np.nan)


def own_predictors(frame: Frame, shift: Floats, coefficients: Floats, assignment: Codes) -> Floats:
    """Each row's linear predictor from the coefficients of its own fold."""
    design = frame.design.shifted(shift)

    def predict(part: tuple[int, int]) -> Floats:
        by_fold = design.rows(*part).times(coefficients)
        return np.take_along_axis(by_fold, assignment[slice(*part), None], axis=1)[:, 0]

    parts = row_ranges(frame.height, _BLOCK_VALUES // coefficients.shape[1])
    means = np.concatenate(parallel_map(predict, parts))
    return means if frame.offset is None else means + frame.offset
