"""The multinomial likelihood, and its maximum. The first class is the baseline."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from betahat.formula.design import Design
from betahat.formula.design_kernels import gather_rows, scatter_rows
from betahat.formula.layout import Layout
from betahat.linear.algebra.least_squares import Solution, design_problem, solve
from betahat.linear.algebra.rows import Batch, Rows, row_weights
from betahat.linear.algebra.triangular import combined_length, invert_upper
from betahat.linear.generalized import softmax_kernels as kernels
from betahat.linear.generalized.quasi_newton import information_factor, minimise
from betahat.runtime import limits
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.threads import check_cancelled, row_ranges

_ALIASING_TOLERANCE = 1e-7
_DENSE_BLOCK_VALUES = 1 << 18
# In units of deviance, for rows of average weight one.
_TOLERANCE = 1e-9
# An estimate whose variance has grown this much since the start is running off to infinity.
_ENDLESS_INFLATION = 1e7


def probabilities(odds: Floats) -> tuple[Floats, Floats]:
    """From log odds: each row's probability of every class, and minus the log of its first."""
    shares = np.empty((len(odds), odds.shape[1] + 1))
    largest, totals = np.empty((2, len(odds)))
    kernels.subtract_largest(odds, shares, largest)
    kernels.normalise(np.exp(shares, out=shares), totals)
    return shares, largest + np.log(totals)


def log_odds_offset(offset: Floats) -> Floats:
    """From one column for all classes but the baseline, or from a column for every class."""
    return offset[:, None] if offset.ndim == 1 else offset[:, 1:] - offset[:, :1]


def log_odds(coefficients: Floats, design: Design, offset: Floats | None) -> Floats:
    values = design.times(coefficients)
    return values if offset is None else values + log_odds_offset(offset)


def _later_shares(coefficients: Floats, batch: Batch) -> Floats:
    """A line of probabilities for each class after the first."""
    return probabilities(log_odds(coefficients, batch.design, batch.offset))[0][:, 1:].T.copy()


def _totals(count: int, batch: Batch) -> tuple[Floats, int, Floats | float]:
    """The weight of each class, the number of observations, and the weighted sum of the offset."""
    weights = row_weights(batch)
    totals = np.bincount(batch.y.astype(np.int64), weights, count).astype(np.float64)
    offset = 0.0 if batch.offset is None else weights @ log_odds_offset(batch.offset)
    return totals, int(np.count_nonzero(weights)), offset


def deviance_and_score(coefficients: Floats, batch: Batch) -> tuple[float, Floats]:
    """X B and X'(Y - P) in cell space, so that each block of rows is loaded once for both."""
    layout, weights = batch.design.layout, row_weights(batch)
    effects, first_cell = layout.to_cells(coefficients), layout.first_cell
    deviance, score = 0.0, np.zeros(effects.shape)
    for rows, block, cells, values in batch.design.blocks():
        residuals = block @ effects[:first_cell]
        gather_rows(cells, values, effects[first_cell:], residuals)
        if batch.offset is not None:
            residuals += log_odds_offset(batch.offset[rows])
        shares, losses = probabilities(residuals)
        kernels.to_residuals(batch.y[rows], weights[rows], shares, residuals, losses)
        deviance += 2 * losses.sum()
        score[:first_cell] += block.T @ residuals
        scatter_rows(cells, values, residuals, score[first_cell:])
    return deviance, layout.from_cells(score)


def _information_by_products(coefficients: Floats, basis: Floats, batch: Batch) -> tuple[Floats]:
    """For all pairs of classes in one matrix product, which needs the rows dense."""
    classes, rank = coefficients.shape[1], basis.shape[1]
    outer, own = np.zeros((classes * rank, classes * rank)), np.zeros((classes * rank, rank))
    for part in row_ranges(len(batch.y), max(512, _DENSE_BLOCK_VALUES // len(outer))):
        check_cancelled()
        block = batch.rows(*part)
        shares = _later_shares(coefficients, block)
        columns = np.multiply(block.design.times(basis).T, np.sqrt(row_weights(block)), order="C")
        products = (shares[:, None] * columns).reshape(len(outer), -1)
        outer -= products @ products.T
        own += products @ columns.T
    information, each = outer.reshape(classes, rank, classes, rank), np.arange(classes)
    information[each, :, each] += own.reshape(classes, rank, rank)
    return (information,)


def _information_by_pairs(coefficients: Floats, basis: Floats, batch: Batch) -> tuple[Floats]:
    """A Gram matrix for each pair of classes, which keeps factors as codes."""
    classes, rank = coefficients.shape[1], basis.shape[1]
    shares = _later_shares(coefficients, batch)
    information = np.empty((classes, rank, classes, rank))
    for first, second in combinations_with_replacement(range(classes), 2):
        check_cancelled()
        sign, other = (1, 1 - shares[first]) if first == second else (-1, shares[second])
        gram = batch.design.gram(batch.weighted(shares[first] * other))
        information[first, :, second] = information[second, :, first] = sign * (
            basis.T @ gram @ basis
        )
    return (information,)


def _is_mostly_cells(layout: Layout) -> bool:
    return layout.width > 1.5 * layout.first_cell + 24


def pass_seconds(layout: Layout, height: int, classes: int) -> tuple[float, float]:
    """Rough costs on one core: of the deviance with its score, and of the information."""
    stored = layout.first_cell + 2 * len(layout.slots)
    size = (classes - 1) * min(layout.width, height)
    score = 15 + 2 * stored + classes * (3 + stored / 12)
    if _is_mostly_cells(layout):
        information = classes * (classes - 1) / 2 * (15 + 2 * stored + stored**2 / 50)
    else:
        information = 2 * size + size**2 / 70
    score_seconds = 1e-9 * (1e5 + height * score + size**2)
    return score_seconds, score_seconds + 1e-9 * (
        height * information + 9 * size**2 + size**3 / 100
    )


@dataclass(frozen=True, eq=False)
class Estimates:
    # A row per column of the design itself, and a column per class after the first.
    coefficients: Floats
    deviance: float
    iterations: int
    converged: bool
    # The positions, in class after class of coefficients, of those with no finite estimate.
    separated: Ints


class Softmax:
    """The deviance per unit of mean weight, over some or all of the design's columns.

    Its coordinates make the information of the class shares alone the identity.
    """

    def __init__(self, rows: Rows, classes: int, columns: Ints | None = None) -> None:
        self.rows = rows
        self.totals, nobs, offset = rows.total(partial(_totals, classes))
        self._mean_offset = offset / self.totals.sum()
        self.mean_weight = self.totals.sum() / nobs
        if (size := (classes - 1) * min(rows.layout.width, nobs)) > limits.GRAM_COLUMNS:
            raise DataError(
                f"{classes:,} classes and {rows.layout.width:,} columns make {size:,} "
                f"coefficients, past the limit of {limits.GRAM_COLUMNS:,}. Use glmnet."
            )
        self.span: Solution = solve(rows, design_problem, _ALIASING_TOLERANCE, kept=columns)
        self.basis = np.zeros((rows.layout.width, len(self.span.kept)))
        self.basis[self.span.kept] = invert_upper(self.span.r) * np.sqrt(self.mean_weight)
        # Never zero, even for a class whose rows all have no weight.
        self._shares = np.maximum(self.totals, self.mean_weight / 2)
        self._shares /= self._shares.sum()
        self._mixing = np.linalg.cholesky(np.diag(1 / self._shares[1:]) + 1 / self._shares[0])
        score, information = pass_seconds(rows.layout, rows.height, classes)
        self.information_cost = information / score

    def coefficients(self, position: Floats) -> Floats:
        """For the shifted design."""
        return self.basis @ (self._mixing @ position.reshape(len(self._mixing), -1)).T

    def position(self, coefficients: Floats) -> Floats:
        """Of coefficients for the design itself."""
        rotated = self.span.unshifted_r(self.rows.shift) @ coefficients[self.span.kept]
        return np.linalg.solve(self._mixing, rotated.T).ravel() / np.sqrt(self.mean_weight)

    def evaluate(self, position: Floats) -> tuple[float, Floats]:
        deviance, score = self.rows.total(partial(deviance_and_score, self.coefficients(position)))
        score = (self._mixing.T @ score.T @ self.basis).ravel()
        return deviance / self.mean_weight, score / self.mean_weight

    def information(self, position: Floats) -> Floats:
        by_pairs = _is_mostly_cells(self.rows.layout)
        measure = _information_by_pairs if by_pairs else _information_by_products
        (information,) = self.rows.total(partial(measure, self.coefficients(position), self.basis))
        for _ in range(2):
            mixed = self._mixing.T @ information.reshape(len(self._mixing), -1)
            information = mixed.reshape(len(position), len(position)).T
        return information / self.mean_weight

    def maximise(self, max_iterations: int = 1000) -> Estimates:
        start = np.zeros((self.rows.layout.width, len(self._mixing)))
        if self.rows.layout.intercept:
            start[0] = np.log(self._shares[1:] / self._shares[0]) - self._mean_offset
        found = minimise(self, self.position(start), _TOLERANCE, max_iterations)
        separated = np.empty(0, dtype=np.int64)
        if found.flat_factor is not None:
            variances = np.square(self._root(found.flat_factor)).sum(axis=1)
            at_start = np.square(self._root(np.eye(len(found.position)))).sum(axis=1)
            separated = np.flatnonzero(variances > _ENDLESS_INFLATION * at_start)
        return Estimates(
            self.rows.unshift(self.coefficients(found.position)),
            found.deviance * self.mean_weight,
            found.iterations,
            found.converged,
            separated,
        )

    def null_direction(self) -> Floats | None:
        """For the design itself, scaled so that its columns' parts have a total length of one."""
        if self.span.null_direction is None:
            return None
        direction = self.rows.unshift(self.span.null_direction)
        r = self.span.unshifted_r(self.rows.shift)
        return direction / combined_length(direction[self.span.kept], r)

    def covariance(self, coefficients: Floats) -> Floats:
        """Of the coefficients, class after class; zero where aliased."""
        position = self.position(coefficients)
        if not len(position):
            return np.zeros((coefficients.size, coefficients.size))
        root = self._root(information_factor(self, position))
        return root @ root.T

    def _root(self, factor: Floats) -> Floats:
        """A square root of the coefficients' covariance, from a factor of the information."""
        classes, size = len(self._mixing), len(factor)
        mixed = self._mixing @ invert_upper(factor).reshape(classes, -1)
        root = self.rows.unshift(self.basis) @ mixed.reshape(classes, -1, size)
        return root.reshape(-1, size) / np.sqrt(self.mean_weight)
