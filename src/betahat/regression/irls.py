"""Iteratively reweighted least squares (IRLS), or Fisher scoring, for a generalised linear model
(Nelder and Wedderburn 1972).

The start, the stopping rule and the weights behind the standard errors are those that R documents,
so wherever R converges the numbers are R's, down to the count of iterations. Separation (Albert and
Anderson 1984) is found by taking further steps after convergence.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.numerics.step_halving import USUAL_FLOOR, Descent, descend, relative_change
from betahat.regression.boundary import fit_by_log_barrier, is_near_edge
from betahat.regression.families import Family, OneSidedGaussian
from betahat.regression.least_squares import Gram, LeastSquares, has_gram, normal_equations, solve
from betahat.regression.links import Means
from betahat.regression.rows import Batch, Rows
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError

_ALIASING_TOLERANCE = 1e-11
SEPARATION_PROBES = 6
# A finite estimate stops moving. Under separation, some linear predictors never do.
STILL_MOVING = 0.01
# Nor does the variance of an infinite estimate stop growing, until the weights behind it underflow.
_STILL_GROWING, _INFINITE_INFLATION = 2, 1e12
# Of a typical linear predictor. On the edge, rounding could carry a mean out of range.
_NEAR_EDGE, _ON_EDGE = 1e-5, 1e-11
# Twice the iterations that R allows. A fit that takes more is finished by Newton's method.
_SLOW_ITERATIONS = 50
# Two deviances this far apart are not the same minimum.
_DISTINCT = 1e-6


def working_weights(family: Family, batch: Batch, means: Means) -> Floats:
    return batch.weighted(means.slope * (means.slope / family.variance(means)))


def working(family: Family, batch: Batch, means: Means) -> tuple[Floats, Floats]:
    """The working weights and residuals."""
    return working_weights(family, batch, means), family.difference(batch.y, means) / means.slope


def pearson_squares(family: Family, batch: Batch, means: Means, earlier: Means) -> Floats:
    """As in R, under the weights of the step before the last, whose means are `earlier`."""
    residuals = family.difference(batch.y, means) / means.slope
    return working_weights(family, batch, earlier) * residuals**2


def working_response(
    family: Family, batch: Batch, predictor: Floats, means: Means, is_start: bool
) -> tuple[Floats, Floats]:
    """The regression that gives the step; from the first guess, the coefficients themselves."""
    weights, response = working(family, batch, means)
    if is_start:
        response += predictor if batch.offset is None else predictor - batch.offset
    return weights, response


def working_problem(
    family: Family, coefficients: Floats | None, batch: Batch
) -> tuple[Floats, Floats]:
    predictor = family.predictor(coefficients, batch)
    means = family.link.inverse(predictor)
    return working_response(family, batch, predictor, means, coefficients is None)


def _sums(
    family: Family, coefficients: Floats | None, with_gram: bool, batch: Batch
) -> tuple[float, Gram | float]:
    with np.errstate(all="ignore"):
        predictor = family.predictor(coefficients, batch)
        means = family.link.inverse(predictor)
        total = family.deviance(batch, means)
        if not with_gram:
            return total, 0.0
        problem = working_response(family, batch, predictor, means, coefficients is None)
        return total, normal_equations(batch.design, *problem)


class Iterate(NamedTuple):
    coefficients: Floats
    objective: float
    gram: Gram | None


@dataclass(frozen=True, eq=False)
class IRLSFit:
    """A fitted model. Its coefficients are for the shifted design, and zero where aliased."""

    coefficients: Floats
    deviance: float
    # Where the weights of `solution` were taken; None for the family's first guess.
    weights_at: Floats | None
    solution: LeastSquares
    # From the first iteration, which settles the rank.
    first: LeastSquares
    iterations: int
    converged: bool
    at_edge: bool = False
    across_pole: bool = False


class IRLS:
    """One pass over the rows gives both the deviance at a point and the next step from it.

    With `kept`, only those columns are fitted.
    """

    def __init__(
        self, rows: Rows, family: Family, tolerance: float = 1e-8, kept: Ints | None = None
    ) -> None:
        self.rows, self.family, self.tolerance = rows, family, tolerance
        self._nearly_done = self._left_range = False
        self._kept, self._floor = kept, USUAL_FLOOR

    def fit(self, max_iterations: int = 100) -> IRLSFit:
        estimate = self._fit(max_iterations)
        if estimate.deviance < USUAL_FLOOR:
            # The units of the response or of the weights may be all that makes it small.
            (unit,) = self.rows.total(partial(_deviance_scale, self.family))
            if 0 < unit < USUAL_FLOOR:
                self._floor, self._nearly_done = unit, False
                estimate = replace(self._fit(max_iterations), first=estimate.first)
        if self._is_across_pole(estimate.coefficients):
            return self._on_one_side_if_better(estimate, max_iterations)
        return estimate

    def _on_one_side_if_better(self, estimate: IRLSFit, max_iterations: int) -> IRLSFit:
        """A step that jumps the link's pole lands by chance among many minima."""
        irls = IRLS(self.rows, OneSidedGaussian(self.family.link), self.tolerance, self._kept)
        irls._floor = self._floor
        with suppress(DataError):  # The responses lie on both sides.
            other = irls._fit(max_iterations)
            if other.deviance < estimate.deviance * (1 - _DISTINCT):
                estimate = replace(other, first=estimate.first)
        return replace(estimate, across_pole=self._is_across_pole(estimate.coefficients))

    def _is_across_pole(self, coefficients: Floats) -> bool:
        signs = partial(_sign_counts, self.family, coefficients)
        return self.family.has_pole and all(self.rows.total(signs))

    def _fit(self, max_iterations: int) -> IRLSFit:
        guessed, gram = self._measure(None)
        first = self._latest = self._solve(None, gram)
        self._kept = first.kept
        start = self._allowed_start(first.coefficients)
        if self._has_converged(guessed, start.objective):
            return IRLSFit(start.coefficients, start.objective, None, first, first, 1, True)
        path = self.descend(start, max_iterations - 1)
        last, weights_at = path.last, path.previous.coefficients
        at_edge = self._is_near_edge(last.coefficients)
        if at_edge and (self._left_range or self._is_near_edge(last.coefficients, _ON_EDGE)):
            return self._by_newton(start, first)
        if not path.converged and path.iterations >= _SLOW_ITERATIONS:
            return self._by_newton(start if self.family.has_edge else last, first)
        return IRLSFit(
            last.coefficients,
            last.objective,
            weights_at,
            self._latest,
            first,
            1 + path.iterations,
            path.converged,
            at_edge,
        )

    def _by_newton(self, start: Iterate, first: LeastSquares) -> IRLSFit:
        best, steps, converged = fit_by_log_barrier(
            self.rows, self.family, start.coefficients, first.kept, self._floor
        )
        at_edge = self._is_near_edge(best)
        total, gram = self._measure(best)
        return IRLSFit(best, total, best, self._solve(best, gram), first, steps, converged, at_edge)

    def descend(self, start: Iterate, max_iterations: int) -> Descent[Iterate]:
        return descend(
            start,
            self.propose,
            self.evaluate,
            tolerance=self.tolerance,
            max_iterations=max_iterations,
            floor=self._floor,
        )

    def evaluate(self, coefficients: Floats) -> Iterate:
        return Iterate(coefficients, *self._measure(coefficients))

    def propose(self, point: Iterate) -> Floats:
        if self._left_range and self._is_near_edge(point.coefficients):
            # IRLS has stalled at the boundary. A step of zero ends the loop.
            return point.coefficients
        solution = self._latest = self._solve(point.coefficients, point.gram)
        gain = np.square(solution.effects).sum()
        # If this step should be the last, the next pass need not prepare another.
        self._nearly_done = self._has_converged(point.objective + gain, point.objective)
        return point.coefficients + solution.coefficients

    def _has_converged(self, before: float, after: float) -> bool:
        return relative_change(before, after, self._floor) < self.tolerance

    def _is_near_edge(self, coefficients: Floats, share: float = _NEAR_EDGE) -> bool:
        return is_near_edge(self.rows, self.family, coefficients, share)

    def _measure(self, coefficients: Floats | None) -> tuple[float, Gram | None]:
        with_gram = has_gram(self.rows) and not self._nearly_done
        total, gram = self.rows.total(partial(_sums, self.family, coefficients, with_gram))
        self._left_range |= total == np.inf
        return float(total), None if isinstance(gram, float) or total == np.inf else gram

    def _solve(self, coefficients: Floats | None, gram: Gram | None) -> LeastSquares:
        problem = partial(working_problem, self.family, coefficients)
        return solve(self.rows, problem, _ALIASING_TOLERANCE, gram=gram, kept=self._kept)

    def _allowed_start(self, coefficients: Floats) -> Iterate:
        """Where the first step leaves the family's range, R gives up. Start from a constant."""
        point = self.evaluate(coefficients)
        if point.objective < np.inf:
            return point
        total, count = self.rows.total(partial(_guess_sums, self.family))
        constant = self.family.link.forward(np.array([total / count]))[0]
        flat = solve(self.rows, partial(_constant_problem, constant), 0.0, kept=self._kept)
        point = self.evaluate(flat.coefficients)
        if point.objective == np.inf and self.rows.layout.intercept and 0 in flat.kept:
            # An offset may spread the predictors too far. Put their worse end at the constant.
            ends = self.rows.reduce(partial(_predictor_ends, flat.coefficients), np.append)
            first = np.eye(1, len(coefficients))[0]
            moved = (flat.coefficients + (constant - end) * first for end in (min(ends), max(ends)))
            point = min(map(self.evaluate, moved), key=lambda point: point.objective)
        if point.objective == np.inf:
            raise DataError(
                f"No coefficients were found that keep the means in range under the "
                f"{self.family.link.name} link. Use the family's default link, or a log link."
            )
        return point

    def separated_columns(self, estimate: IRLSFit) -> Ints:
        """The columns whose estimates are infinite because of separation, if any."""
        before, after = estimate.weights_at, estimate.coefficients
        if estimate.at_edge:
            return np.empty(0, dtype=np.int64)
        for probe in range(SEPARATION_PROBES + 1):
            if probe:
                point = self.evaluate(after)
                if point.objective > estimate.deviance + 1e-6 * (estimate.deviance + self._floor):
                    break
                before, after = after, self.propose(point)
            if (
                before is None
                or not self.rows.total(partial(_separating_count, self.family, after - before))[0]
            ):
                return np.empty(0, dtype=np.int64)
        first, fitted, probed = map(
            self._variances, (estimate.first, estimate.solution, self._latest)
        )
        return estimate.first.kept[
            (probed > _STILL_GROWING * fitted) | (probed > _INFINITE_INFLATION * first)
        ]

    def _variances(self, solution: LeastSquares) -> Floats:
        variances = np.full(self.rows.layout.width, np.inf)
        with np.errstate(over="ignore"):
            root, diagonal = solution.factor.inverse()
            variances[solution.kept] = np.square(root).sum(axis=1) + diagonal
        return variances[self._kept]


def _deviance_scale(family: Family, batch: Batch) -> tuple[float]:
    """Of a constant mean that is half of the response's typical size."""
    half = np.array([np.abs(batch.y).mean() / 2 or 0.5])
    with np.errstate(all="ignore"):
        return (family.deviance(batch, family.link.inverse(family.link.forward(half))),)


def _sign_counts(family: Family, coefficients: Floats, batch: Batch) -> tuple[int, int]:
    predictor = batch.weighted(family.predictor(coefficients, batch))
    return int(np.count_nonzero(predictor < 0)), int(np.count_nonzero(predictor > 0))


def _guess_sums(family: Family, batch: Batch) -> tuple[float, int]:
    return float(family.start(batch).sum()), len(batch.y)


def _predictor_ends(coefficients: Floats, batch: Batch) -> Floats:
    predictor = batch.predictor(coefficients)
    return np.array([predictor.min(), predictor.max()])


def _constant_problem(constant: float, batch: Batch) -> tuple[Floats | None, Floats]:
    target = np.full(len(batch.y), constant)
    return batch.weights, target if batch.offset is None else target - batch.offset


def is_separating(family: Family, batch: Batch, moves: Floats) -> Bools:
    """Whether a step still moves each row towards a mean that no finite predictor reaches."""
    towards = moves * family.boundary(batch.y) > STILL_MOVING
    return towards if batch.weights is None else towards & (batch.weights > 0)


def _separating_count(family: Family, step: Floats, batch: Batch) -> tuple[int]:
    return (int(np.count_nonzero(is_separating(family, batch, batch.design.times(step)))),)
