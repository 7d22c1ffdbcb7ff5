"""From rows and options to a path of coefficients for the design itself."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat.linear.penalized.losses import Loss
from betahat.linear.penalized.objectives import FromCrossProducts, FromRows, Objective
from betahat.linear.penalized.path import PathSolver, Segment
from betahat.linear.penalized.penalty import Shrinkage
from betahat.linear.penalized.row_space import RowSpace
from betahat.regression.cross_products import CrossProducts
from betahat.regression.rows import Rows
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.progress import progress

# R's rules for ending a default path: it has all but stopped improving, or all but fits exactly.
_LEAST_LAMBDAS = 5
_LEAST_GAIN = 1e-5
_MOST_EXPLAINED = 0.999


class SolvedPath(NamedTuple):
    lambdas: Floats
    # The parameters that are ever nonzero, and the intercepts; then their values at each lambda.
    parameters: Ints
    coefficients: Floats
    # Per unit of weight.
    deviances: Floats
    null_deviance: float
    # The lambda at which it had to stop, if there was one.
    failed_at: float | None


class DefaultLambdas(NamedTuple):
    """Evenly spaced in logs, from the lambda that leaves every column out."""

    length: int
    last_share: float


def objective_of(rows: Rows, loss: Loss) -> Objective:
    if loss.name == "gaussian" and FromCrossProducts.suits(rows):
        return FromCrossProducts(CrossProducts.of(rows), rows.layout)
    return FromRows(rows, loss)


@dataclass(frozen=True)
class PathProblem:
    objective: Objective
    shrinkage: Shrinkage
    tolerance: float
    max_iterations: int

    def path(self, wanted: Floats | DefaultLambdas) -> SolvedPath:
        objective = self.objective
        penalty = self.shrinkage.penalty(objective.variances, objective.loss.outputs)
        solver = PathSolver(objective, penalty, self.tolerance, self.max_iterations)
        lambdas = wanted
        if isinstance(lambdas, DefaultLambdas):
            count = lambdas.length if solver.largest_lambda > 0 else 1
            lambdas = solver.largest_lambda * lambdas.last_share ** np.linspace(0, 1, count)
        space = RowSpace.if_smaller(objective, penalty) if lambdas[-1] > 0 else None
        if space is not None:
            smaller = objective_of(space.rows, objective.loss)
            solver = PathSolver(smaller, space.penalty, self.tolerance, self.max_iterations)
        segments, failed_at = _follow(solver, lambdas, isinstance(wanted, DefaultLambdas))
        if not segments:
            segments = [solver.null._replace(lambdas=np.array([solver.largest_lambda]))]
        lambdas, parameters, coefficients, deviances = _joined(segments, solver.objective)
        if space is not None:
            parameters, coefficients = space.original(parameters, coefficients)
            _unshift(objective, parameters, coefficients)
        return SolvedPath(
            lambdas, parameters, coefficients, deviances, solver.null_deviance, failed_at
        )


def _follow(
    solver: PathSolver, lambdas: Floats, may_end: bool
) -> tuple[list[Segment], float | None]:
    segments: list[Segment] = []
    deviances = np.empty(0)
    with progress("Fitting the path", len(lambdas)) as advance:
        for segment in solver.follow(lambdas):
            earlier, deviances = len(deviances), np.append(deviances, segment.deviances)
            if may_end and (end := _natural_end(solver, deviances)):
                kept = slice(end - earlier)
                last = segment.lambdas[kept], segment.parameters, segment.coefficients[kept]
                return [*segments, Segment(*last, segment.deviances[kept])], None
            segments.append(segment)
            advance(len(segment.lambdas))
    return segments, float(lambdas[len(deviances)]) if len(deviances) < len(lambdas) else None


def _natural_end(solver: PathSolver, deviances: Floats) -> int | None:
    """How many lambdas R would keep, if it would stop among these."""
    family, explained = solver.objective.loss.name, 1 - deviances / (solver.null_deviance or 1)
    lag, scale = (_LEAST_LAMBDAS - 1, 10) if family == "poisson" else (1, 1)
    first = _LEAST_LAMBDAS - 1
    latest = explained[first:]
    gains = latest - explained[first - lag :][: len(latest)]
    least = scale * _LEAST_GAIN * (latest if family in ("gaussian", "poisson") else 1)
    ends = np.flatnonzero((gains < least) | (latest > _MOST_EXPLAINED))
    return first + int(ends[0]) + 1 if len(ends) else None


def _joined(segments: list[Segment], objective: Objective) -> Segment:
    """One segment, for the design itself, without the parameters that are never used."""
    layout = objective.layout
    used = np.zeros(objective.loss.outputs * layout.width, dtype=np.bool_)
    used[:: max(layout.width, 1)] = layout.intercept
    for segment in segments:
        used[segment.parameters] |= segment.coefficients.any(axis=0)
    lambdas = np.concatenate([segment.lambdas for segment in segments])
    parameters, row = np.flatnonzero(used), 0
    coefficients = np.zeros((len(lambdas), len(parameters)))
    for _, chosen, values, _ in segments:
        kept = used[chosen]
        places = parameters.searchsorted(chosen[kept])
        coefficients[row : row + len(values), places] = values[:, kept]
        row += len(values)
    _unshift(objective, parameters, coefficients)
    return Segment(
        lambdas, parameters, coefficients, np.concatenate([s.deviances for s in segments])
    )


def _unshift(objective: Objective, parameters: Ints, coefficients: Floats) -> None:
    if not objective.layout.intercept:
        return
    columns = parameters % objective.layout.width
    intercepts = np.flatnonzero(columns == 0)
    moved = np.add.reduceat(coefficients * objective.shift[columns], intercepts, axis=1)
    coefficients[:, intercepts] += objective.response_shift - moved
    if len(intercepts) > 1:
        # Only their differences matter. As in R, they are made to sum to zero.
        coefficients[:, intercepts] -= coefficients[:, intercepts].mean(axis=1, keepdims=True)
