"""Weighted and penalised least squares, with R's rule for aliased columns (Björck 1996, "Numerical
methods for least squares problems").

The normal equations need one cheap pass and no dummy columns, but square the condition number. So
they are trusted only when well conditioned. Otherwise the rows go through a blocked QR: in a large
problem, those of the nearly collinear columns alone. A factor of many levels is eliminated first.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from betahat.formula.blocks import all_blocks
from betahat.formula.design import Design
from betahat.formula.frame import spread_rows
from betahat.formula.layout import Layout
from betahat.numerics.block_gram import BlockGram, GramFactor, eliminate, unshifted_factor
from betahat.numerics.double_double import DoubleDouble, residuals_of, weighted_cross
from betahat.numerics.triangular import (
    combined_length,
    inflation,
    invert_upper,
    ordered_cholesky,
    qr_triangle,
    skip_aliased,
    solve_upper,
)
from betahat.regression.magnitudes import LARGEST_LENGTH, SMALLEST_LENGTH, require_squarable
from betahat.regression.partial_qr import MOST_INFLATION, partial_qr_factor
from betahat.regression.rows import Batch, Rows, WeightedResponse
from betahat.runtime import limits
from betahat.runtime.arrays import Array, Floats, Ints
from betahat.runtime.errors import DataError, listing
from betahat.runtime.limits import require_room
from betahat.runtime.seeds import generator
from betahat.runtime.threads import check_cancelled, row_ranges

# A pivot this small beside its diagonal entry may be only rounding.
_PIVOT_NOISE = 1e-11
# Of a column's length from zero. A remainder below it may be the rounding of the values themselves.
_VALUE_NOISE = 1e-13
_QR_BLOCK_VALUES = 1 << 17
_EXTENDED_REFINEMENTS = 2
# Rows times columns squared. Below it, a QR of all the columns takes no time to speak of.
_LARGE_QR = 1e8
Gram: TypeAlias = Floats | BlockGram


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """All but `null_direction` refers to the shifted design."""

    # Zero where aliased.
    coefficients: Floats
    kept: Ints
    # Of X'WX plus any penalty, over the kept columns.
    factor: GramFactor
    # A random direction in which the coefficients are not determined; None at full rank.
    null_direction: Floats | None
    # Whether the factor rests on the Gram matrix, rather than on the dense rows.
    from_gram: bool

    def step(self, gradient: Floats, factor: GramFactor) -> Floats:
        """(X'WX)⁻¹ times a vector, over the kept columns."""
        step = np.zeros_like(self.coefficients)
        step[self.kept] = factor.solve(gradient[self.kept])
        return step

    @property
    def effects(self) -> Floats:
        """R b, whose sum of squares is that of the fitted values."""
        return self.factor.times(self.coefficients[self.kept])

    def orthonormalising(self) -> Floats:
        """R⁻¹, with zeros where aliased: the shifted design times this has orthonormal columns."""
        return spread_rows(invert_upper(self.factor.in_order), self.kept, len(self.coefficients), 0)

    def unit_null_direction(self) -> Floats | None:
        """Scaled so that its columns' parts have a total length of one."""
        if (direction := self.null_direction) is None:
            return None
        return direction / combined_length(direction[self.kept], self.factor.unshifted())


def has_gram(rows: Rows) -> bool:
    """Whether the normal equations are the smaller problem. Refuses if neither is small enough."""
    width, split = rows.layout.width, all_blocks(rows.layout).split
    if split is not None and split.rest.size <= limits.GRAM_COLUMNS and width <= rows.height:
        return True
    if min(width, rows.height) > limits.GRAM_COLUMNS or (
        width <= rows.height and all_blocks(rows.layout).size > 1.5 * limits.GRAM_COLUMNS
    ):
        raise DataError(
            f"The model has {width:,} columns, past the limit of {limits.GRAM_COLUMNS:,} for least "
            f"squares. Its widest term is {rows.layout.widest_term}."
        )
    if width > rows.height:
        require_room(rows.height, width)
    return 0 < width <= rows.height


def solve(
    rows: Rows,
    problem: WeightedResponse,
    tol: float,
    *,
    gram: Gram | None = None,
    kept: Ints | None = None,
    penalty: Floats | None = None,
) -> LeastSquares:
    """Solve over the columns that are not aliased, or over `kept` if that is already settled.

    `tol` is that of `aliasing_bounds`. `gram` saves a pass if the caller has the problem's
    `gram_of` already. `penalty` is added to X'WX: a matrix, or its diagonal. It must leave the
    intercept alone.
    """
    factor = None
    if has_gram(rows):
        if gram is None:
            (gram,) = rows.total(partial(gram_of, problem))
        if isinstance(gram, BlockGram):
            if (eliminated := _by_elimination(rows, gram, tol, kept, penalty)) is not None:
                return eliminated
            gram = gram.dense()
        if penalty is not None:
            gram = gram + np.pad(np.diag(penalty) if penalty.ndim == 1 else penalty, (0, 1))
        if np.sqrt(gram.diagonal().max()) + np.abs(rows.shift).max() < LARGEST_LENGTH:
            lengths = np.sqrt(unshifted_squares(gram, rows.shift))
            if kept is None:
                require_squarable(rows, problem, lengths)
            if (solution := _by_cholesky(rows, problem, gram, lengths[:-1], tol, kept)) is not None:
                return solution
            if penalty is None and rows.height * len(gram) ** 2 > _LARGE_QR:
                factor = partial_qr_factor(rows, problem, gram)
    from_gram = factor is not None
    factor = qr_factor(rows, problem) if factor is None else factor
    if penalty is not None:
        values, vectors = np.linalg.eigh(np.diag(penalty) if penalty.ndim == 1 else penalty)
        factor = _merge_factors(factor, np.pad((vectors * np.sqrt(values.clip(0))).T, (0, 1)))
    with np.errstate(over="ignore", invalid="ignore"):
        top = unshifted_factor(factor[:1], np.append(rows.shift, 0))
        lengths = np.sqrt(sum(np.einsum("ij,ij->j", part, part) for part in (top, factor[1:])))
    require_squarable(rows, problem, lengths)
    if kept is None:
        bounds = aliasing_bounds(rows.layout, lengths[:-1], centred_lengths(factor)[:-1], tol)
    else:
        bounds = _only(kept, np.zeros(rows.layout.width))
    return _solution(rows, *skip_aliased(factor, bounds), lengths[:-1], from_gram=from_gram)


def aliasing_bounds(layout: Layout, lengths: Floats, centred: Floats, tol: float) -> Floats:
    """A column is aliased if the earlier ones leave no more of it than this.

    R takes `tol` of its length, and so loses a timestamp, whose length is nearly all origin. Here
    the length is scaled down by the share that each number in the column keeps when centred.
    """
    shares = np.ones(len(lengths))
    if layout.intercept:
        kept_share = np.minimum(centred / np.where(lengths > 0, lengths, 1), 1)
        columns, main_effects = layout.numeric_main_effects
        np.multiply.at(shares, columns, kept_share[main_effects])
    return lengths * np.maximum(tol * shares, min(tol, _VALUE_NOISE))


def centred_lengths(factor: Floats) -> Floats:
    """What an intercept leaves of each column of a triangular factor."""
    return np.sqrt(np.einsum("ij,ij->j", factor[1:], factor[1:]))


def unshifted_squares(gram: Floats, shift: Floats) -> Floats:
    """The diagonal that a Gram matrix with a response, or each of several, has without a shift."""
    squares, sums = gram.diagonal(0, -2, -1).copy(), gram[..., 0, :-1]
    squares[..., :-1] += shift * (2 * sums + shift * gram[..., 0, :1])
    return np.maximum(squares, 0)


def gram_of(problem: WeightedResponse, batch: Batch) -> tuple[Gram]:
    with np.errstate(over="ignore", invalid="ignore"):
        return (normal_equations(batch.design, *problem(batch)),)


def normal_equations(design: Design, weights: Floats | None, response: Floats) -> Gram:
    """X'WX with the response as a last column, by blocks if a factor has many levels."""
    return (design.gram if design.blocks.split is None else design.block_gram)(weights, response)


def _by_elimination(
    rows: Rows, gram: BlockGram, tol: float, kept: Ints | None, penalty: Floats | None
) -> LeastSquares | None:
    """None where a column may be aliased, since R's choice among them needs the columns' order."""
    width = rows.layout.width
    if (kept is not None and len(kept) < width) or (penalty is not None and penalty.ndim > 1):
        return None
    if penalty is not None:
        corner = gram.corner + np.diag(np.append(penalty, 0)[gram.rest])
        gram = replace(gram, diagonal=gram.diagonal + penalty[gram.eliminated], corner=corner)
    squares = gram.joined(gram.diagonal, gram.corner.diagonal())[:-1]
    factor, aliased = eliminate(
        gram, rows.shift, np.maximum(_PIVOT_NOISE * squares, SMALLEST_LENGTH**2)
    )
    is_too_wide = width > limits.GRAM_COLUMNS
    if factor is None or not gram.corner.max() < LARGEST_LENGTH**2:
        if is_too_wide:
            raise DataError(
                f"With {width:,} columns, none may be aliased or extreme in size. Leave out or "
                f"rescale: {listing(rows.layout.names[at] for at in aliased) or 'the largest'}."
            )
        return None
    root, diagonal = factor.shifted_inverse
    variances = np.square(root).sum(axis=1) + diagonal
    # A column's variance is one over what all the other columns leave of it.
    unshifted = 2 * (squares + rows.shift**2 * gram.corner[0, 0])
    is_doubtful = variances * np.maximum(squares / MOST_INFLATION, tol**2 * unshifted) >= 1
    if is_doubtful.any() and not is_too_wide:
        return None
    coefficients = factor.solve(gram.joined(gram.border[:, -1], gram.corner[:-1, -1]))
    return LeastSquares(coefficients, np.arange(width), factor, None, from_gram=True)


def _only(kept: Ints, bounds: Floats) -> Floats:
    """Bounds that no column outside `kept` can pass."""
    result = np.full(len(bounds), np.inf)
    result[kept] = bounds[kept]
    return result


def _by_cholesky(
    rows: Rows,
    problem: WeightedResponse,
    gram: Floats,
    lengths: Floats,
    tol: float,
    settled: Ints | None,
) -> LeastSquares | None:
    squares = gram.diagonal()[:-1]
    noise = _PIVOT_NOISE * squares
    if settled is None:
        least = aliasing_bounds(rows.layout, lengths, np.sqrt(squares), tol)
        bounds = np.maximum(noise, least**2)
    else:
        bounds = _only(settled, noise)
    factor, kept = ordered_cholesky(gram, bounds)
    solution = _solution(rows, factor, kept, lengths, from_gram=True)
    if not inflation(solution.factor.triangle, squares[kept]).max(initial=0) < MOST_INFLATION:
        return None
    if settled is not None:
        return solution if len(kept) == len(settled) else None
    if solution.null_direction is not None and len(kept) < np.count_nonzero(squares):
        # The Gram matrix cannot tell `tol` from rounding, so ask the rows themselves.
        (left,) = rows.total(
            partial(_squared_length, problem, _null_direction(factor, kept, lengths))
        )
        is_aliased = (lengths > 0) & ~np.isin(np.arange(len(lengths)), kept)
        if left > ((least[is_aliased] / lengths[is_aliased]).min(initial=tol) / 10) ** 2:
            return None
    return solution


def _squared_length(problem: WeightedResponse, direction: Floats, batch: Batch) -> tuple[float]:
    weights, squares = problem(batch)[0], batch.design.times(direction) ** 2
    return (float(squares.sum() if weights is None else squares @ weights),)


def _solution(
    rows: Rows, factor: Floats, kept: Ints, lengths: Floats, *, from_gram: bool
) -> LeastSquares:
    width = len(lengths)
    r = factor[:, :-1] if len(kept) == width else factor.take(kept, axis=1)
    coefficients = np.zeros(width)
    coefficients[kept] = solve_upper(r, factor[:, -1])
    direction = rows.unshift(_null_direction(factor, kept, lengths)) if len(kept) < width else None
    return LeastSquares(coefficients, kept, GramFactor(r, rows.shift[kept]), direction, from_gram)


def _null_direction(factor: Floats, kept: Ints, lengths: Floats) -> Floats:
    """For the shifted design."""
    direction = generator(0, "aliased").uniform(1, 2, len(lengths))
    direction /= np.where(lengths > 0, lengths, 1)
    direction[kept] = 0
    direction[kept] = -solve_upper(factor.take(kept, axis=1), factor[:, :-1] @ direction)
    return direction


def qr_factor(rows: Rows, problem: WeightedResponse) -> Floats:
    """The triangular factor of the weighted design, with the response as its last column."""
    return rows.reduce(partial(_qr_factor, problem), _merge_factors)


def _qr_factor(problem: WeightedResponse, batch: Batch) -> Floats:
    design = batch.design
    weights, response = problem(batch)
    factor = np.empty((0, design.width + 1))
    for start, stop in _dense_blocks(design):
        check_cancelled()
        stacked = np.empty((len(factor) + stop - start, design.width + 1), order="F")
        stacked[: len(factor)], block = factor, stacked[len(factor) :]
        block[:, :-1], block[:, -1] = design.rows(start, stop).to_array(), response[start:stop]
        if weights is not None:
            block *= np.sqrt(weights[start:stop])[:, None]
        factor = qr_triangle(stacked)
    return factor


def _dense_blocks(design: Design) -> list[tuple[int, int]]:
    """Each block costs some time for every column, so a wide design is taken whole."""
    return row_ranges(design.height, max(4 * design.width, _QR_BLOCK_VALUES // (design.width + 1)))


def _merge_factors(first: Floats, second: Floats) -> Floats:
    return qr_triangle(np.vstack([first, second]))


def least_squares(rows: Rows, tol: float) -> tuple[LeastSquares, Floats, float]:
    """Regress y less the offset. Returns the solution, refined unshifted coefficients and the RSS.

    Refinement solves again for the residuals, which recovers the digits that the factor lost. After
    a QR of the dense rows, the residuals are taken in extended precision.
    """
    solution = solve(rows, response_less_offset, tol)
    if solution.from_gram:
        gradient, rss = rows.total(partial(_residual_sums, solution.coefficients))
        step = solution.step(gradient, solution.factor)
        solution = replace(solution, coefficients=solution.coefficients + step)
        return solution, rows.unshift(solution.coefficients), max(float(rss - step @ gradient), 0.0)
    coefficients, r = rows.unshift(solution.coefficients), GramFactor(solution.factor.unshifted())
    for _ in range(_EXTENDED_REFINEMENTS):
        sums = partial(_extended_residual_sums, coefficients)
        exact, rss = rows.unshifted().total(sums)
        gradient = exact.rounded()
        step = solution.step(gradient, r)
        coefficients = coefficients + step
    return solution, coefficients, max(float(rss - step @ gradient), 0.0)


def response_less_offset(batch: Batch) -> tuple[Floats | None, Floats]:
    return batch.weights, batch.y if batch.offset is None else batch.y - batch.offset


def zero_response(batch: Batch) -> tuple[Floats | None, Floats]:
    """For the factor of the design alone."""
    return batch.weights, np.zeros(len(batch.y))


def _residual_sums(coefficients: Floats, batch: Batch) -> tuple[Array, float]:
    residuals = batch.y - batch.predictor(coefficients)
    weighted = batch.weighted(residuals)
    return batch.design.cross(weighted), float(weighted @ residuals)


def _extended_residual_sums(coefficients: Floats, batch: Batch) -> tuple[DoubleDouble, float]:
    design, (weights, response) = batch.design, response_less_offset(batch)
    gradient, rss = DoubleDouble(*np.zeros((2, design.width))), 0.0
    for rows, block in design.dense_blocks():
        residuals = residuals_of(
            columns := np.ascontiguousarray(block), coefficients, response[rows]
        )
        own = np.ones(block.shape[1]) if weights is None else np.array(weights[rows])
        gradient += weighted_cross(columns, own, residuals)
        rss += float(own @ residuals.rounded() ** 2)
    return gradient, rss
