"""The maximum of the partial likelihood, by Newton's method with step halving."""

from typing import NamedTuple

import numpy as np

from betahat.numerics.step_halving import descend
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import ConvergenceWarning, warn
from betahat.survival.partial_likelihood import PartialLikelihood, Point

_TOLERANCE, _MOST_ITERATIONS = 1e-11, 50


class Maximum(NamedTuple):
    best: Point
    inverse_information: Floats
    next_step: Floats


def maximise(
    likelihood: PartialLikelihood,
    columns: Ints,
    start: Point,
    derivatives: tuple[Floats, Floats],
) -> Maximum:
    """Over these columns. `derivatives` are the score and the information at `start`."""

    def newton(point: Point) -> tuple[Floats, Floats]:
        score, information = (
            derivatives if point is start else likelihood.score_and_information(point)
        )
        inverse, step = _inverse(information[np.ix_(columns, columns)]), np.zeros(len(score))
        step[columns] = inverse @ score[columns]
        return inverse, step

    found = descend(
        start,
        lambda point: point.coefficients + newton(point)[1],
        likelihood.at,
        tolerance=_TOLERANCE,
        max_iterations=_MOST_ITERATIONS,
    )
    if not found.converged:
        warn(f"The fit did not converge in {found.iterations} iterations.", ConvergenceWarning)
    return Maximum(found.last, *newton(found.last))


def _inverse(information: Floats) -> Floats:
    """Along an infinite estimate the information vanishes, and rounding can make it negative."""
    scale = np.sqrt(np.maximum(np.abs(information.diagonal()), np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(information / scale / scale[:, None])
    root = vectors / np.sqrt(np.maximum(values, np.finfo(float).eps)) / scale[:, None]
    return root @ root.T
