"""A glm whose estimate is on the boundary of the parameter space, as with a probability of one
under a log link.

IRLS stalls at such a boundary, short of the minimum. Newton's method on the deviance plus a
shrinking logarithmic barrier (Fiacco and McCormick 1968) moves along it. With no boundary it is
plain Newton, which also finishes the fits where a link far from the canonical one makes IRLS slow.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.numerics.step_halving import descend
from betahat.regression.families import Family
from betahat.regression.least_squares import solve
from betahat.regression.rows import Batch, Rows
from betahat.runtime.arrays import Floats, Ints

# Of a typical linear predictor: how near the edge a fit ends.
_CLOSEST = 1e-9
_BARRIER_WEIGHTS = 20.0 ** -np.arange(11)
_STEPS = 50
_MOST_OF_GAP = 0.95


class _BarrierIterate(NamedTuple):
    coefficients: Floats
    objective: float


def is_near_edge(rows: Rows, family: Family, coefficients: Floats, share: float) -> bool:
    """Whether some linear predictor is within this share of a typical one from its edge."""
    return family.has_edge and bool(rows.total(partial(_near, family, coefficients, share))[0])


def _near(family: Family, coefficients: Floats, share: float, batch: Batch) -> tuple[bool]:
    predictor = family.predictor(coefficients, batch)
    # Once the columns' centres are put back, the predictor is this uncertain.
    rounding = 1e-13 * np.abs(batch.design.shift) @ np.abs(coefficients)
    nearest = np.abs(_gaps(family, batch, predictor)).min()
    return (bool(nearest < share * np.abs(predictor).mean() + rounding),)


def _gaps(family: Family, batch: Batch, predictor: Floats) -> Floats:
    """Each predictor less its edge; infinite for a row that is not drawn to one."""
    gaps = predictor - family.edge(batch.y)
    return gaps if batch.weights is None else np.where(batch.weights > 0, gaps, np.inf)


def fit_by_log_barrier(
    rows: Rows, family: Family, start: Floats, kept: Ints, floor: float
) -> tuple[Floats, int, bool]:
    """The best coefficients, the steps that they took, and whether those converged."""
    scale = (rows.total(partial(_objective, family, 0.0, start))[0] + floor) / rows.height
    coefficients, steps = start, 0
    for barrier in (scale * _BARRIER_WEIGHTS).tolist():
        evaluate = partial(_evaluate, rows, family, barrier)
        propose = partial(_propose, rows, family, barrier, kept)
        point = evaluate(coefficients)
        path = descend(
            point, propose, evaluate, tolerance=1e-11, max_iterations=_STEPS, floor=floor
        )
        coefficients, steps = path.last.coefficients, steps + path.iterations
        if is_near_edge(rows, family, coefficients, _CLOSEST):
            break
    return coefficients, steps, path.iterations < _STEPS


def _evaluate(rows: Rows, family: Family, barrier: float, coefficients: Floats) -> _BarrierIterate:
    return _BarrierIterate(
        coefficients, *rows.total(partial(_objective, family, barrier, coefficients))
    )


def _propose(
    rows: Rows, family: Family, barrier: float, kept: Ints, point: _BarrierIterate
) -> Floats:
    problem = partial(_newton_problem, family, barrier, point.coefficients)
    step = solve(rows, problem, 0.0, kept=kept).coefficients
    crossed = rows.reduce(partial(_share_of_gap, family, point.coefficients, step), max)
    return point.coefficients + step / max(1, crossed / _MOST_OF_GAP)


def _share_of_gap(family: Family, coefficients: Floats, step: Floats, batch: Batch) -> float:
    """The largest share of its way to the edge that the step takes any row."""
    gaps = _gaps(family, batch, family.predictor(coefficients, batch))
    return float((-batch.design.times(step) / gaps).max())


def _objective(family: Family, barrier: float, coefficients: Floats, batch: Batch) -> tuple[float]:
    with np.errstate(all="ignore"):
        predictor = family.predictor(coefficients, batch)
        gaps = _gaps(family, batch, predictor)
        total = family.deviance(batch, family.link.inverse(predictor))
        return (total - 2 * barrier * float(np.log(np.abs(gaps[np.isfinite(gaps)])).sum()),)


def _newton_problem(
    family: Family, barrier: float, coefficients: Floats, batch: Batch
) -> tuple[Floats, Floats]:
    predictor = family.predictor(coefficients, batch)
    gaps = _gaps(family, batch, predictor)
    # The observed information, by a finite difference, since the expected one is infinite there.
    difference = np.where(np.isfinite(gaps), 1e-4 * gaps, -1e-6 * predictor - 1e-100)
    scores, perturbed = (
        family.scores(batch, family.link.inverse(at)) for at in (predictor, predictor + difference)
    )
    weights = np.abs((scores - perturbed) / difference) + barrier / gaps**2
    return weights, (scores + barrier / gaps) / np.where(weights > 0, weights, np.inf)
