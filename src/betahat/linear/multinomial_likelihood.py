"""The multinomial logit's likelihood (Agresti 2013, chapter 8), and its maximum by L-BFGS. The
first class is the baseline.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from betahat.formula.design import Design
from betahat.formula.layout import Layout
from betahat.numerics.lbfgs import information_factor, lbfgs, minimise
from betahat.numerics.softmax import softmax, softmax_in_place
from betahat.numerics.triangular import invert_upper
from betahat.regression.least_squares import LeastSquares, solve, zero_response
from betahat.regression.rows import Batch, Rows, log_odds_offset, row_weights
from betahat.runtime import limits
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError
from betahat.runtime.threads import check_cancelled, row_ranges

_ALIASING_TOLERANCE = 1e-7
_DENSE_BLOCK_VALUES = 1 << 18
_CACHED_VALUES = 1 << 15
# In units of deviance, for rows of average weight one.
_TOLERANCE = 1e-9
# An estimate whose variance has grown this much since the start is infinite by separation.
_SEPARATION_INFLATION = 1e7


def class_scores(coefficients: Floats, design: Design, offset: Floats | None) -> Floats:
    """A row of log odds against the baseline for each class, the baseline included."""
    scores = design.times(np.pad(coefficients, ((0, 0), (1, 0)))).T
    if offset is not None:
        scores[1:] += log_odds_offset(offset).T
    return scores


def _later_shares(coefficients: Floats, batch: Batch) -> Floats:
    """A row of probabilities for each class after the first."""
    return softmax(class_scores(coefficients, batch.design, batch.offset))[1:]


def _totals(count: int, batch: Batch) -> tuple[Floats, int, Floats | float]:
    """The weight of each class, the number of observations, and the weighted sum of the offset."""
    weights = row_weights(batch)
    totals = np.bincount(batch.y.astype(np.int64), weights, count).astype(np.float64)
    offset = 0.0 if batch.offset is None else weights @ log_odds_offset(batch.offset)
    return totals, int(np.count_nonzero(weights)), offset


def deviance_and_score(coefficients: Floats, batch: Batch) -> tuple[float, Floats]:
    """The deviance and X'(Y - P), by blocks of rows that stay in the cache for both."""
    deviance, score = 0.0, np.zeros(coefficients.shape)
    for part in row_ranges(len(batch.y), max(1024, _CACHED_VALUES // coefficients.shape[1])):
        block = batch.rows(*part)
        residuals = class_scores(coefficients, block.design, block.offset)
        own = block.y.astype(np.int64) * len(block.y) + np.arange(len(block.y))
        observed = residuals.take(own)
        deviance += 2 * block.weighted(softmax_in_place(residuals) - observed).sum()
        residuals.reshape(-1)[own] -= 1
        score -= block.design.cross(block.weighted(residuals[1:]).T)
    return deviance, score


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
    return layout.width > 1.5 * (1 + len(layout.numeric)) + 24


def pass_seconds(layout: Layout, height: int, classes: int) -> tuple[float, float]:
    """Rough costs on one core: of the deviance with its score, and of the information."""
    stored = (1 + len(layout.numeric)) + 2 * len(layout.slots)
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
class MultinomialEstimates:
    # A row per column of the design itself, and a column per class after the first.
    coefficients: Floats
    deviance: float
    iterations: int
    converged: bool
    # The positions, in class after class of coefficients, of those with no finite estimate.
    separated: Ints


class MultinomialLikelihood:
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
        self.solution: LeastSquares = solve(rows, zero_response, _ALIASING_TOLERANCE, kept=columns)
        self.basis = self.solution.orthonormalising() * np.sqrt(self.mean_weight)
        # Never zero, even for a class whose rows all have no weight.
        self._shares = np.maximum(self.totals, self.mean_weight / 2)
        self._shares /= self._shares.sum()
        self._class_root = np.linalg.cholesky(np.diag(1 / self._shares[1:]) + 1 / self._shares[0])
        score, information = pass_seconds(rows.layout, rows.height, classes)
        self.information_cost = information / score

    def coefficients(self, position: Floats) -> Floats:
        """For the shifted design."""
        return self.basis @ (self._class_root @ position.reshape(len(self._class_root), -1)).T

    def position(self, coefficients: Floats) -> Floats:
        """Of coefficients for the design itself."""
        rotated = self.solution.factor.unshifted() @ coefficients[self.solution.kept]
        return np.linalg.solve(self._class_root, rotated.T).ravel() / np.sqrt(self.mean_weight)

    def evaluate(self, position: Floats) -> tuple[float, Floats]:
        deviance, score = self.rows.total(partial(deviance_and_score, self.coefficients(position)))
        score = (self._class_root.T @ score.T @ self.basis).ravel()
        return deviance / self.mean_weight, score / self.mean_weight

    def information(self, position: Floats) -> Floats:
        by_pairs = _is_mostly_cells(self.rows.layout)
        measure = _information_by_pairs if by_pairs else _information_by_products
        (information,) = self.rows.total(partial(measure, self.coefficients(position), self.basis))
        for _ in range(2):
            mixed = self._class_root.T @ information.reshape(len(self._class_root), -1)
            information = mixed.reshape(len(position), len(position)).T
        return information / self.mean_weight

    def maximise(self, max_iterations: int = 1000) -> MultinomialEstimates:
        start = np.zeros((self.rows.layout.width, len(self._class_root)))
        if self.rows.layout.intercept:
            start[0] = np.log(self._shares[1:] / self._shares[0]) - self._mean_offset
        search = lbfgs(
            self.position(start),
            self.information,
            self.information_cost,
            _TOLERANCE,
            max_iterations,
        )
        (found,) = minimise([search], lambda _, positions: map(self.evaluate, positions))
        separated = np.empty(0, dtype=np.int64)
        if found.flat_factor is not None:
            variances = np.square(self._root(found.flat_factor)).sum(axis=1)
            at_start = np.square(self._root(np.eye(len(found.position)))).sum(axis=1)
            separated = np.flatnonzero(variances > _SEPARATION_INFLATION * at_start)
        return MultinomialEstimates(
            self.rows.unshift(self.coefficients(found.position)),
            found.deviance * self.mean_weight,
            found.iterations,
            found.converged,
            separated,
        )

    def covariance(self, coefficients: Floats) -> Floats:
        """Of the coefficients, class after class; zero where aliased."""
        position = self.position(coefficients)
        if not len(position):
            return np.zeros((coefficients.size, coefficients.size))
        root = self._root(information_factor(self.information(position)))
        return root @ root.T

    def _root(self, factor: Floats) -> Floats:
        """A square root of the coefficients' covariance, from a factor of the information."""
        classes, size = len(self._class_root), len(factor)
        mixed = self._class_root @ invert_upper(factor).reshape(classes, -1)
        root = self.rows.unshift(self.basis) @ mixed.reshape(classes, -1, size)
        return root.reshape(-1, size) / np.sqrt(self.mean_weight)
