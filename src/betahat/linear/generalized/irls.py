"""Fisher scoring for a generalised linear model.

The start, the stopping rule and the weights behind the standard errors are those that R documents,
so wherever R converges the numbers are R's, down to the count of iterations.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.linear.algebra.least_squares import Solution, has_gram, solve
from betahat.linear.algebra.rows import Batch, Rows
from betahat.linear.algebra.triangular import invert_upper
from betahat.linear.generalized.descent import USUAL_FLOOR, Descent, descend, relative_change
from betahat.linear.generalized.edge import along_edge, is_near_edge
from betahat.linear.generalized.families import Family, OneSidedGaussian
from betahat.linear.generalized.links import Means
from betahat.runtime.arrays import Bools, Floats, Ints
from betahat.runtime.errors import DataError

_ALIASING_TOLERANCE = 1e-11
_SEPARATION_PROBES = 6
# A finite estimate stops moving. Under separation, some linear predictors never do.
_STILL_MOVING = 0.01
# Nor does the variance of an infinite estimate stop growing, until the weights behind it underflow.
_STILL_GROWING, _BOUNDLESS = 2, 1e12
# Of a typical linear predictor. On the edge, rounding could carry a mean out of range.
_NEAR_EDGE, _ON_EDGE = 1e-5, 1e-11
# Twice the iterations that R allows.
_CRAWLING = 50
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


def problem_at(
    family: Family, batch: Batch, predictor: Floats, means: Means, is_start: bool
) -> tuple[Floats, Floats]:
    """The regression that gives the step; from the first guess, the coefficients themselves."""
    weights, response = working(family, batch, means)
    if is_start:
        response += predictor if batch.offset is None else predictor - batch.offset
    return weights, response


def _problem(family: Family, coefficients: Floats | None, batch: Batch) -> tuple[Floats, Floats]:
    predictor = family.predictor(coefficients, batch)
    means = family.link.inverse(predictor)
    return problem_at(family, batch, predictor, means, coefficients is None)


def _sums(
    family: Family, coefficients: Floats | None, with_gram: bool, batch: Batch
) -> tuple[float, Floats | float]:
    with np.errstate(all="ignore"):
        predictor = family.predictor(coefficients, batch)
        means = family.link.inverse(predictor)
        total = family.deviance(batch, means)
        if not with_gram or total == np.inf:
            return total, 0.0
        problem = problem_at(family, batch, predictor, means, coefficients is None)
        return total, batch.design.gram(*problem)


class Iterate(NamedTuple):
    coefficients: Floats
    objective: float
    gram: Floats | None


@dataclass(frozen=True, eq=False)
class Scored:
    """A fitted model. Its coefficients are for the shifted design, and zero where aliased."""

    coefficients: Floats
    deviance: float
    # Where the weights of `solution` were taken; None for the family's first guess.
    weights_at: Floats | None
    solution: Solution
    # From the first iteration, which settles the rank.
    first: Solution
    iterations: int
    converged: bool
    at_edge: bool = False
    across_pole: bool = False


class Scoring:
    """One pass over the rows gives both the deviance at a point and the next step from it.

    With `kept`, only those columns are fitted.
    """

    def __init__(
        self, rows: Rows, family: Family, tolerance: float = 1e-8, kept: Ints | None = None
    ) -> None:
        self.rows, self.family, self.tolerance = rows, family, tolerance
        self._nearly_done = self._left_range = False
        self._kept, self._floor = kept, USUAL_FLOOR

    def fit(self, max_iterations: int = 100) -> Scored:
        scored = self._fit(max_iterations)
        if scored.deviance < USUAL_FLOOR:
            # The units of the response or of the weights may be all that makes it small.
            (unit,) = self.rows.total(partial(_poor_deviance, self.family))
            if 0 < unit < USUAL_FLOOR:
                self._floor, self._nearly_done = unit, False
                scored = replace(self._fit(max_iterations), first=scored.first)
        if self._is_across_pole(scored.coefficients):
            return self._on_one_side_if_better(scored, max_iterations)
        return scored

    def _on_one_side_if_better(self, scored: Scored, max_iterations: int) -> Scored:
        """A step that jumps the link's pole lands by chance among many minima."""
        scoring = Scoring(self.rows, OneSidedGaussian(self.family.link), self.tolerance, self._kept)
        scoring._floor = self._floor
        with suppress(DataError):  # The responses lie on both sides.
            other = scoring._fit(max_iterations)
            if other.deviance < scored.deviance * (1 - _DISTINCT):
                scored = replace(other, first=scored.first)
        return replace(scored, across_pole=self._is_across_pole(scored.coefficients))

    def _is_across_pole(self, coefficients: Floats) -> bool:
        signs = partial(_sign_counts, self.family, coefficients)
        return self.family.has_pole and all(self.rows.total(signs))

    def _fit(self, max_iterations: int) -> Scored:
        guessed, gram = self._measure(None)
        first = self._latest = self._solve(None, gram)
        self._kept = first.kept
        start = self._allowed_start(first.coefficients)
        if self._is_settled(guessed, start.objective):
            return Scored(start.coefficients, start.objective, None, first, first, 1, True)
        path = self.descend(start, max_iterations - 1)
        last, weights_at = path.last, path.previous.coefficients
        at_edge = self._is_near_edge(last.coefficients)
        if at_edge and (self._left_range or self._is_near_edge(last.coefficients, _ON_EDGE)):
            return self._by_newton(start, first)
        if not path.converged and path.iterations >= _CRAWLING:
            return self._by_newton(start if self.family.has_edge else last, first)
        return Scored(
            last.coefficients,
            last.objective,
            weights_at,
            self._latest,
            first,
            1 + path.iterations,
            path.converged,
            at_edge,
        )

    def _by_newton(self, start: Iterate, first: Solution) -> Scored:
        best, steps, converged = along_edge(
            self.rows, self.family, start.coefficients, first.kept, self._floor
        )
        at_edge = self._is_near_edge(best)
        total, gram = self._measure(best)
        return Scored(best, total, best, self._solve(best, gram), first, steps, converged, at_edge)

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
            return point.coefficients  # Jammed. No step ends the descent.
        solution = self._latest = self._solve(point.coefficients, point.gram)
        gain = np.square(solution.r @ solution.coefficients[solution.kept]).sum()
        # If this step should be the last, the next pass need not prepare another.
        self._nearly_done = self._is_settled(point.objective + gain, point.objective)
        return point.coefficients + solution.coefficients

    def _is_settled(self, before: float, after: float) -> bool:
        return relative_change(before, after, self._floor) < self.tolerance

    def _is_near_edge(self, coefficients: Floats, share: float = _NEAR_EDGE) -> bool:
        return is_near_edge(self.rows, self.family, coefficients, share)

    def _measure(self, coefficients: Floats | None) -> tuple[float, Floats | None]:
        with_gram = has_gram(self.rows) and not self._nearly_done
        total, gram = self.rows.total(partial(_sums, self.family, coefficients, with_gram))
        self._left_range |= total == np.inf
        return total, gram if isinstance(gram, np.ndarray) and total < np.inf else None

    def _solve(self, coefficients: Floats | None, gram: Floats | None) -> Solution:
        problem = partial(_problem, self.family, coefficients)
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

    def separated_columns(self, scored: Scored) -> Ints:
        """The columns whose estimates are running off to infinity, if any."""
        before, after = scored.weights_at, scored.coefficients
        if scored.at_edge:
            return np.empty(0, dtype=np.int64)
        for probe in range(_SEPARATION_PROBES + 1):
            if probe:
                point = self.evaluate(after)
                if point.objective > scored.deviance + 1e-6 * (scored.deviance + self._floor):
                    break
                before, after = after, self.propose(point)
            if (
                before is None
                or not self.rows.total(partial(_fleeing_count, self.family, after - before))[0]
            ):
                return np.empty(0, dtype=np.int64)
        first, fitted, probed = map(self._variances, (scored.first, scored.solution, self._latest))
        return scored.first.kept[(probed > _STILL_GROWING * fitted) | (probed > _BOUNDLESS * first)]

    def _variances(self, solution: Solution) -> Floats:
        variances = np.full(self.rows.layout.width, np.inf)
        with np.errstate(over="ignore"):
            inverse = invert_upper(solution.unshifted_r(self.rows.shift))
            variances[solution.kept] = np.square(inverse).sum(axis=1)
        return variances[self._kept]


def intercept_deviance(rows: Rows, family: Family, tolerance: float) -> float:
    """Of the intercept and the offset alone; infinite if they cannot keep the means in range."""
    try:
        return Scoring(rows.intercept_only(), family, tolerance).fit().deviance
    except DataError:
        return np.inf


def _poor_deviance(family: Family, batch: Batch) -> tuple[float]:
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


def is_fleeing(family: Family, batch: Batch, moves: Floats) -> Bools:
    """Whether a step still moves each row towards a mean that no finite predictor reaches."""
    towards = moves * family.boundary(batch.y) > _STILL_MOVING
    return towards if batch.weights is None else towards & (batch.weights > 0)


def _fleeing_count(family: Family, step: Floats, batch: Batch) -> tuple[int]:
    return (int(np.count_nonzero(is_fleeing(family, batch, batch.design.times(step)))),)
